package mesh

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/gogex/gogex/internal/sys/machine"
)

// maxAddresses is the most that a rank advertises.
const maxAddresses = 32

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// place is where a rank runs.
type place struct {
	Host      string // equal for the ranks that LocalSize counts
	Network   string // equal for ranks with one loopback interface
	Addresses []netip.Addr
	Proven    netip.Addr // one of them that has carried a connection from or to another host
}

// here resolves no name, since a host's own often stands for a loopback address.
func here() place {
	id := machine.HostID()
	p := place{Host: id.Machine(), Network: id.Network()}
	addresses, _ := machine.Addresses() // with none, only ranks in this network namespace get through
	p.Addresses = slices.DeleteFunc(addresses, netip.Addr.IsLoopback)
	p.Addresses = p.Addresses[:min(len(p.Addresses), maxAddresses)]
	return p
}

func (p place) name() string {
	name, _, _ := strings.Cut(p.Host, "/")
	return name
}

func (p *place) prove(a net.Addr) {
	if address := addressOf(a).Addr(); slices.Contains(p.Addresses, address) {
		p.Proven = address
	}
}

// roster says where every rank listens.
type roster struct {
	Places []place
	Ranks  []byte // for each, an index in Places and a port, so that reading a roster is little more than a copy
}

const entrySize = 4 + 2

func (r *roster) add(place int, port uint16) {
	r.Ranks = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint32(r.Ranks, uint32(place)), port)
}

func (r *roster) index(rank int) int { return int(binary.BigEndian.Uint32(r.Ranks[rank*entrySize:])) }

func (r *roster) port(rank int) uint16 { return binary.BigEndian.Uint16(r.Ranks[rank*entrySize+4:]) }

func (r *roster) place(rank int) *place { return &r.Places[r.index(rank)] }

func (r *roster) fits(size int) bool {
	if r == nil || len(r.Ranks) != size*entrySize {
		return false
	}
	for rank := range size {
		if r.index(rank) >= len(r.Places) {
			return false
		}
	}
	return true
}

// local returns a rank's number among those of its host, and their count.
func (r *roster) local(rank int) (number, count int) {
	same := make([]bool, len(r.Places))
	for i, p := range r.Places {
		same[i] = p.Host == r.place(rank).Host
	}
	for other := range len(r.Ranks) / entrySize {
		if same[r.index(other)] {
			count++
			if other < rank {
				number++
			}
		}
	}
	return number, count
}

// routes lists the ways to a port of another place, the best first. sure says that the first is known to lead there.
func (p place) routes(to place, port uint16) (routes []netip.AddrPort, sure bool) {
	if to.Network == p.Network {
		return []netip.AddrPort{netip.AddrPortFrom(loopback, port)}, true
	}
	for _, a := range to.Addresses {
		switch route := netip.AddrPortFrom(a, port); {
		case slices.Contains(p.Addresses, a): // such as a container bridge's, which every host has
		case a == to.Proven:
			routes, sure = slices.Insert(routes, 0, route), true
		default:
			routes = append(routes, route)
		}
	}
	return routes, sure
}
