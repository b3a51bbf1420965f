package ibv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/machine"
)

// endpoint implements conduit.Endpoint, conduit.Negotiator, conduit.Linker and conduit.RDMA. It chooses a rank's rails,
// and passes each call to the one that leads to its peer.
type endpoint struct {
	config  options
	prober  *prober // until the rails are chosen
	offers  []card  // the first cards
	refusal error   // of a probe

	rails  []*rail
	routes []*route // by rank; nil for one that it does not reach
}

func encode(card any) []byte {
	encoded, _ := msgpack.Marshal(card) // plain data
	return encoded
}

// decode leaves the zero value for a rank that has no card.
func decode[T any](encoded [][]byte) ([]T, error) {
	cards := make([]T, len(encoded))
	for rank, b := range encoded {
		if len(b) > 0 && msgpack.Unmarshal(b, &cards[rank]) != nil {
			return nil, fmt.Errorf("ibv: rank %d's address is malformed", rank)
		}
	}
	return cards, nil
}

// Card offers every port.
func (e *endpoint) Card() []byte {
	offer := card{Host: machine.HostID().Kernel()}
	for _, p := range e.prober.ports {
		offer.Ports = append(offer.Ports, p.address())
	}
	return encode(offer)
}

// Negotiate probes in its first round, and opens the rails in its second.
func (e *endpoint) Negotiate(ctx context.Context, cards [][]byte) (_ []byte, err error) {
	if e.offers != nil {
		return e.openRails(cards)
	}
	if e.offers, err = decode[card](cards); err != nil {
		return nil, err
	}
	answered, err := e.prober.run(ctx, e.offers)
	if err != nil {
		return nil, err
	}
	s := seat{cpus: machine.CPUs(), getenv: os.Getenv}
	for rank, c := range e.offers {
		if rank == e.config.Rank {
			s.local = s.ranks
		}
		if c.Host == e.offers[e.config.Rank].Host {
			s.ranks++
		}
	}
	var adapters []string
	for _, p := range e.prober.ports {
		adapters = append(adapters, p.port.device.Sysfs)
	}
	return encode(findings{Distances: s.distances(adapters), Answered: answered}), nil
}

func (e *endpoint) openRails(encoded [][]byte) ([]byte, error) {
	pr, me := e.prober, e.config.Rank
	e.prober = nil
	closing := pr.close()
	found, err := decode[findings](encoded)
	if err = errors.Join(err, closing); err != nil {
		return nil, err
	}
	e.refusal = pr.refusal
	for rank := range found {
		if len(found[rank].Distances) != len(e.offers[rank].Ports) { // it has given up
			e.offers[rank].Ports = nil
		}
	}
	joinNetworks(e.offers, found)
	own, config := card{Host: e.offers[me].Host}, e.config
	for i, place := range chooseRails(me, e.offers, found) {
		if i > 0 && pinningLimit() < tight { // each rail counts every segment against it
			break
		}
		c, err := newRail(config, pr.ports[place].port)
		if err != nil && i == 0 {
			return nil, conduit.Unusable(fmt.Errorf("ibv: %w", err))
		} else if err != nil { // the first reaches every peer
			break
		}
		a := c.greeter.address()
		a.Network, config.Secondary = e.offers[me].Ports[place].Network, true
		e.rails, own.Ports = append(e.rails, c), append(own.Ports, a)
	}
	return encode(own), nil
}

// Connect implements conduit.Endpoint.
func (e *endpoint) Connect(_ context.Context, encoded [][]byte) error {
	cards, err := decode[card](encoded)
	if err != nil {
		return err
	}
	e.routes = routesOf(e.config.Rank, cards)
	for rank, c := range cards {
		if len(c.Ports) == 0 || e.routes[rank] != nil { // only Reaches needs the others
			e.offers[rank].Ports = nil
		}
	}
	for _, c := range e.rails {
		c.directory = func(rank int) route { return *e.routes[rank] }
	}
	if len(e.rails) > 1 && !slices.ContainsFunc(e.config.Peers, func(peer int) bool { return e.routes[peer] != nil && e.routes[peer].rail > 0 }) {
		idle := e.rails[1]
		for _, r := range e.routes {
			if r != nil {
				r.rail = 0 // for Drop and Link, which may be asked about any rank
			}
		}
		e.rails = e.rails[:1]
		return idle.Close()
	}
	return nil
}

// Reaches implements conduit.Endpoint.
func (e *endpoint) Reaches(peer int) error {
	if e.routes[peer] != nil {
		return nil
	}
	var theirs []string
	for _, a := range e.offers[peer].Ports {
		theirs = append(theirs, fmt.Sprintf("%s port %d (%s)", a.Adapter, a.Port, a.Kind))
	}
	if theirs == nil {
		return fmt.Errorf("ibv: rank %d has no adapter that it can use; if it is in a container, give that /dev/infiniband", peer)
	}
	err := fmt.Errorf("ibv: no way was found from rank %d, on %v, to rank %d, which has %s", e.config.Rank, e.rails[0].port, peer, strings.Join(theirs, ", "))
	if e.refusal != nil {
		err = fmt.Errorf("%w: %w", err, e.refusal)
	}
	return conduit.Unusable(fmt.Errorf("%w; check the routes and partitions between them, or choose ports on one network "+
		"with GEX_IBV_DEVICE, GEX_IBV_PORT, GEX_IBV_GID_INDEX and GEX_IBV_PKEY", err))
}

func (e *endpoint) to(rank int) *rail { return e.rails[e.routes[rank].rail] }

// Link names the device, the port and its address.
func (e *endpoint) Link(rank int) string {
	if e.routes == nil || e.routes[rank] == nil {
		return ""
	}
	return e.to(rank).port.String()
}

// Send implements conduit.Conduit, like the next eight.
func (e *endpoint) Send(rank int, lane conduit.Lane, head []uint64, payload []byte) bool {
	return e.to(rank).Send(rank, lane, head, payload)
}

func (e *endpoint) CanReply(rank int) bool { return e.to(rank).CanReply(rank) }
func (e *endpoint) Piece() int             { return piece }
func (e *endpoint) Sleep()                 { sleep(e.rails...) }
func (e *endpoint) Wake()                  { e.rails[0].Wake() }

func (e *endpoint) Drop(rank int) {
	if e.routes[rank] != nil {
		e.to(rank).Drop(rank)
	}
}

func (e *endpoint) Poll(sink conduit.Sink) (worked bool) {
	for _, c := range e.rails {
		worked = c.Poll(sink) || worked
	}
	return worked
}

func (e *endpoint) Arm() {
	for _, c := range e.rails {
		c.Arm()
	}
}

func (e *endpoint) Disarm() {
	for _, c := range e.rails {
		c.Disarm()
	}
}

// Close frees everything. Every registration has been closed.
func (e *endpoint) Close() (err error) {
	if e.prober != nil {
		err = e.prober.close()
	}
	for _, c := range e.rails {
		err = errors.Join(err, c.Close())
	}
	return err
}

// registrations is a segment on each rail. It implements conduit.Registration.
type registrations struct{ each []conduit.Registration }

// Register implements conduit.RDMA.
func (e *endpoint) Register(memory conduit.Memory) (conduit.Registration, error) {
	all := new(registrations)
	for _, c := range e.rails {
		r, err := c.Register(memory)
		if err != nil {
			return nil, errors.Join(err, all.Close())
		}
		all.each = append(all.each, r)
		first, _ := all.each[0].Remote()
		if addr, _ := r.Remote(); addr != first {
			return nil, errors.Join(errors.New("only one of this rank's two adapters takes a dma-buf"), all.Close())
		}
	}
	return all, nil
}

func (all *registrations) Remote() (addr, keys uint64) {
	for i, r := range all.each {
		var key uint64
		addr, key = r.Remote()
		keys |= key << (32 * i)
	}
	return addr, keys
}

func (all *registrations) Close() (err error) {
	for _, r := range all.each {
		err = errors.Join(err, r.Close())
	}
	return err
}

// Transfer implements conduit.RDMA.
func (e *endpoint) Transfer(rank int, t conduit.Transfer, token uint32) (bytes int, err error) {
	if all, onDevice := t.Device.(*registrations); onDevice {
		t.Device = all.each[e.routes[rank].rail]
	}
	return e.to(rank).Transfer(rank, t, token)
}
