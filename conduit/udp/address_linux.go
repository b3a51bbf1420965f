package udp

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxAddresses is the most addresses that a rank advertises.
const maxAddresses = 32

const interfacesDir = "/sys/class/net"

// card is where a rank listens. It travels as the port, little-endian, then the addresses in MessagePack.
type card struct {
	Port      uint16
	Addresses []hostAddress
}

// hostAddress is one of a host's, with the length of its subnet's prefix.
type hostAddress struct {
	Prefix netip.Prefix
	MTU    int
	Index  int // of its interface
	Speed  int // that the interface claims, in Mbit/s; zero if unknown

	// Only its own host knows these, and the last two only if it is to be bound.
	name    string
	virtual bool // as loopback, or a dummy, whose addresses are reached through other interfaces
	shared  bool // another interface is on its subnet, and may answer ARP for it
}

// localAddresses lists the addresses of interfaces that are up and that the filter names. No hostname is resolved,
// since a host's own name often stands for a loopback address.
func localAddresses(filter string) ([]hostAddress, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing network interfaces: %w", err)
	}
	var all, chosen []hostAddress
	var seen []string
	for _, nic := range interfaces {
		addresses, err := nic.Addrs()
		if err != nil || nic.Flags&net.FlagUp == 0 {
			continue
		}
		for _, address := range addresses {
			prefix, err := netip.ParsePrefix(address.String())
			if err != nil || prefix.Addr().Is6() && prefix.Addr().IsLinkLocalUnicast() { // it means nothing on another host
				continue
			}
			seen = append(seen, fmt.Sprintf("%s %v", nic.Name, prefix))
			all = append(all, hostAddress{Prefix: prefix, MTU: nic.MTU, Index: nic.Index, name: nic.Name})
		}
	}
	for _, a := range all {
		if !selects(filter, a.name, a.Prefix.Addr()) {
			continue
		}
		if filter != "" {
			a.shared = slices.ContainsFunc(all, func(b hostAddress) bool { return b.Index != a.Index && b.Prefix.Contains(a.Prefix.Addr()) })
			flags := attribute(a.name, "flags")
			a.virtual = a.Prefix.Addr().IsLoopback() || flags&unix.IFF_LOOPBACK != 0 || flags&(unix.IFF_NOARP|unix.IFF_POINTOPOINT) == unix.IFF_NOARP
		}
		twin := slices.IndexFunc(chosen, func(b hostAddress) bool { return b.Prefix.Addr() == a.Prefix.Addr() })
		if twin < 0 {
			chosen = append(chosen, a)
			continue
		}
		// It can be bound only once, so routes must pick among its interfaces.
		if a.Prefix.Bits() < chosen[twin].Prefix.Bits() {
			chosen[twin] = a
		}
		chosen[twin].virtual = true
	}
	if slices.ContainsFunc(chosen, func(a hostAddress) bool { return a.Index != chosen[0].Index }) { // asking may take a driver some time
		for i := range chosen {
			chosen[i].Speed = attribute(chosen[i].name, "speed")
		}
	}
	switch {
	case len(chosen) > 0:
		// IPv4 first, as its headers are shorter.
		slices.SortStableFunc(chosen, func(a, b hostAddress) int { return a.Prefix.Addr().BitLen() - b.Prefix.Addr().BitLen() })
		return chosen[:min(len(chosen), maxAddresses)], nil
	case filter != "":
		return nil, fmt.Errorf("no interface that is up matches %q (GEX_UDP_INTERFACE); there are: %s", filter, strings.Join(seen, ", "))
	}
	return nil, fmt.Errorf("this host has no address that others could reach; there are: %s", strings.Join(seen, ", "))
}

// attribute returns a number that sysfs has for an interface, or zero.
func attribute(nic, name string) int {
	text, _ := os.ReadFile(filepath.Join(interfacesDir, nic, name))
	n, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 0, 32)
	return int(max(n, 0))
}

func selects(filter, name string, address netip.Addr) bool {
	if filter == "" {
		return !address.IsLoopback()
	}
	for item := range strings.SplitSeq(filter, ",") {
		item = strings.TrimSpace(item)
		subnet, err := netip.ParsePrefix(item)
		if item == name || item == address.String() || err == nil && subnet.Contains(address) {
			return true
		}
	}
	return false
}
