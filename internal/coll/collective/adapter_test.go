package collective

import (
	"errors"
	"fmt"

	"github.com/gogex/gogex/conduit"
)

const noRDMA = -1

// An adapter gives a port conduit.RDMA. It is as late as that allows: a write reads its source and lands only at the
// network's next step, whatever either rank has done meanwhile. Its fields are under the port's lock.
type adapter struct {
	memlock int
	regions []*region // by key
	dropped map[int]bool
	done    []completion
}

type completion struct {
	peer  int
	token uint32
}

type region struct {
	port   *port
	key    int
	memory []byte // nil once closed
}

func (p *port) Register(m conduit.Memory) (conduit.Registration, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if m.Bytes > p.memlock {
		return nil, errors.New("past the memlock limit")
	}
	r := &region{p, len(p.regions), m.Host}
	p.memlock, p.regions = p.memlock-m.Bytes, append(p.regions, r)
	return r, nil
}

func (r *region) Remote() (addr, key uint64) { return 0, uint64(r.key) }

func (r *region) Close() error {
	r.port.mu.Lock()
	defer r.port.mu.Unlock()
	r.port.memlock, r.memory = r.port.memlock+len(r.memory), nil
	return nil
}

func (p *port) Transfer(peer int, t conduit.Transfer, token uint32) (int, error) {
	to := p.network[peer]
	to.mu.Lock()
	defer to.mu.Unlock()
	if t.Window.Revoked.Load() {
		return 0, conduit.ErrRevoked
	}
	data, r := t.Host[:min(t.Bytes, 100_000)], to.regions[t.Window.Key]
	to.inFlight = append(to.inFlight, message{from: p.rank, land: func() {
		if p.hasDropped(peer) || to.hasDropped(p.rank) {
			return
		}
		to.mu.Lock()
		memory := r.memory
		to.mu.Unlock()
		if memory == nil {
			panic(fmt.Sprintf("rank %d has written to memory that rank %d has deregistered", p.rank, peer))
		}
		copy(memory[t.Offset:][:len(data)], data)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.done = append(p.done, completion{peer, token})
	}})
	return len(data), nil
}

func (p *port) Drop(peer int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dropped == nil {
		p.dropped = map[int]bool{}
	}
	p.dropped[peer] = true
}

func (p *port) hasDropped(peer int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dropped[peer]
}

func (p *port) setStopped(stopped bool) {
	p.mu.Lock()
	p.stopped = stopped
	p.mu.Unlock()
	p.Wake()
}

// limitTo sets how much more can be registered.
func (p *port) limitTo(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.memlock = bytes
}
