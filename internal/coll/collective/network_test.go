package collective

import (
	"slices"
	"sync"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A network is in memory, and moves in lockstep: what is sent stays in flight until the next call of step.
type network []*port

type message struct {
	from int
	lane conduit.Lane
	data []byte
	land func() // if it is a write of RDMA
}

// A port is one rank's conduit. Its lanes are never full, and it keeps nothing for a peer.
type port struct {
	network network
	rank    int
	wake    chan struct{}

	mu                sync.Mutex
	inFlight, arrived []message // to this rank
	sent              int
	stopped           bool // it takes no messages, though its adapter works
	adapter
}

func newNetwork(size int) network {
	n := make(network, size)
	for rank := range n {
		n[rank] = &port{network: n, rank: rank, wake: make(chan struct{}, 1)}
	}
	return n
}

// step lets every message in flight arrive, and reports whether there were any. No rank is running.
func (n network) step() bool {
	var receivers []*port
	for _, p := range n {
		p.mu.Lock()
		arriving := p.inFlight
		p.inFlight = nil
		p.mu.Unlock()
		for _, m := range arriving {
			if m.land != nil {
				m.land()
				receivers = append(receivers, n[m.from])
			}
		}
		if len(arriving) > 0 {
			p.mu.Lock()
			p.arrived = append(p.arrived, slices.DeleteFunc(arriving, func(m message) bool { return m.land != nil })...)
			p.mu.Unlock()
			receivers = append(receivers, p)
		}
	}
	for _, p := range receivers { // only now, or what one sends could arrive in the same step
		p.Wake()
	}
	return len(receivers) > 0
}

// takeCounts returns the messages sent since its last call: by all ranks, and by the busiest.
func (n network) takeCounts() (total, most int) {
	for _, p := range n {
		p.mu.Lock()
		total, most, p.sent = total+p.sent, max(most, p.sent), 0
		p.mu.Unlock()
	}
	return total, most
}

func (p *port) Send(peer int, lane conduit.Lane, head []uint64, payload []byte) bool {
	data := raw.Bytes(make([]uint64, len(head)+(len(payload)+7)/8))[:8*len(head)+len(payload)]
	copy(data[copy(data, raw.Bytes(head)):], payload)
	p.mu.Lock()
	p.sent++
	p.mu.Unlock()
	to := p.network[peer]
	to.mu.Lock()
	defer to.mu.Unlock()
	to.inFlight = append(to.inFlight, message{from: p.rank, lane: lane, data: data})
	return true
}

func (p *port) Poll(sink conduit.Sink) bool {
	p.mu.Lock()
	if p.stopped {
		p.mu.Unlock()
		return false
	}
	arrived, done := p.arrived, p.done
	p.arrived, p.done = nil, nil
	p.mu.Unlock()
	for _, d := range done {
		sink.Transferred(d.peer, d.token)
	}
	for _, m := range arrived {
		sink.Deliver(m.from, m.lane, m.data) // it refuses only for want of room to reply
	}
	return len(arrived)+len(done) > 0
}

func (p *port) Wake() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *port) Sleep()          { <-p.wake }
func (*port) CanReply(int) bool { return true }
func (*port) Piece() int        { return 32 << 10 }
func (*port) Arm()              {}
func (*port) Disarm()           {}
func (*port) Close() error      { return nil }

// apart is the neighbours of a rank that has none. Nothing else is asked of it once it has said so.
type apart struct{ Neighbours }

func (apart) Doorbell(int) *doorbell.Doorbell { return nil }

func (apart) Fetch(int, uint32) (info uint64, note []byte, fd int, err error) {
	panic("no rank is a neighbour")
}
