package clique

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
)

const (
	arbiterRank = 0
	// tick is how often, while anything waits, the arbiter is told the time and awaited ranks are pinged.
	tick = firstPatience
)

// A listener is the member's side of the protocol. Its methods do not block.
type listener interface {
	hear(m message)
	waiting() bool
	fail(cause error) // the arbiter will say no more
}

// A courier carries one rank's messages, and on arbiterRank runs the arbiter. Handlers may not send, so they queue
// chores, for a goroutine that exists only while there are any. An idle cache has no goroutine and no timer.
//
// A message is one or more active messages, whose argument is 1 on the last. A ping has no argument.
type courier struct {
	team     *gex.Team
	listener listener
	partial  map[int][]byte // the handler's own: by source

	mu      sync.Mutex // the handler takes it, so no holder calls gex
	chores  []func()
	working bool

	// These belong to the running chore.
	handler *gex.Handler
	arbiter *arbiter // nil on other ranks
	batch   *gex.Batch
	latest  map[int]gex.Event // by rank: the last send
	born    time.Time
	ticking bool
}

// newCourier returns one that only queues, until start.
func newCourier(team *gex.Team, l listener) *courier {
	p := &courier{
		team: team, listener: l, partial: map[int][]byte{}, working: true,
		batch: team.Client().NewBatch(), latest: map[int]gex.Event{}, born: time.Now(),
	}
	if team.Rank() == arbiterRank {
		p.arbiter = newArbiter(team.Size())
	}
	return p
}

func (p *courier) start(h *gex.Handler) {
	p.handler = h
	go p.work()
}

func (p *courier) queue(chore func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.chores = append(p.chores, chore)
	if !p.working {
		p.working = true
		go p.work()
	}
}

func (p *courier) work() {
	for {
		p.mu.Lock()
		chores := p.chores
		p.chores, p.working = nil, len(chores) > 0
		p.mu.Unlock()
		if len(chores) == 0 {
			return
		}
		for _, chore := range chores {
			chore()
		}
		if !p.ticking && (p.listener.waiting() || p.arbiter != nil && p.arbiter.busy()) {
			p.ticking = true
			time.AfterFunc(tick, func() { p.queue(p.watch) })
		}
	}
}

// post sends a message to the arbiter, after all that was posted before. It does not wait.
func (p *courier) post(m message) { p.queue(func() { p.send(envelope{arbiterRank, m}) }) }

func (p *courier) send(envelopes ...envelope) {
	for _, e := range envelopes {
		if e.rank == p.team.Rank() {
			p.queue(func() { p.deliver(e.rank, e.message) })
			continue
		}
		data, err := e.encode()
		if err != nil {
			p.queue(func() { p.lose(e.rank, err) })
			continue
		}
		for ; len(data) > am.MaxMedium; data = data[am.MaxMedium:] {
			p.handler.RequestNBI(p.batch, e.rank, data[:am.MaxMedium], 0)
		}
		p.handler.RequestNBI(p.batch, e.rank, data, 1)
		p.latest[e.rank] = p.batch.Event()
		p.latest[e.rank].Done() // nobody here will poll for what follows, so this hands progress to the background
	}
}

// receive is the handler.
func (p *courier) receive(_ *gex.Handler, m *am.Message) {
	if len(m.Args()) == 0 {
		return
	}
	from := m.Source()
	p.partial[from] = append(p.partial[from], m.Payload()...)
	if m.Args()[0] == 0 {
		return
	}
	data := p.partial[from]
	delete(p.partial, from)
	p.queue(func() {
		if m, err := decode(data); err != nil {
			p.lose(from, err)
		} else {
			p.deliver(from, m)
		}
	})
}

func (p *courier) deliver(from int, m message) {
	if m.Verb >= build {
		p.listener.hear(m)
	} else {
		p.send(p.arbiter.handle(time.Since(p.born), from, m)...)
	}
}

// watch runs at each tick. The runtime finds a silent rank dead only while it owes an answer, hence the pings.
func (p *courier) watch() {
	p.ticking = false
	awaited := map[int]bool{}
	if p.arbiter != nil {
		p.send(p.arbiter.advance(time.Since(p.born))...)
		awaited = p.arbiter.awaited()
	}
	if p.listener.waiting() {
		awaited[arbiterRank] = true
	}
	for rank := range awaited {
		if done, err := p.latest[rank].Test(); done && err == nil {
			p.handler.RequestNBI(p.batch, rank, nil)
			p.latest[rank] = p.batch.Event()
		}
		if done, err := p.latest[rank].Test(); done && err != nil {
			p.lose(rank, err)
		}
	}
}

// lose gives up on a rank that cannot be reached.
func (p *courier) lose(rank int, cause error) {
	if dead, ok := errors.AsType[*gex.PeerError](cause); ok {
		cause = dead
	}
	if rank == arbiterRank {
		p.listener.fail(fmt.Errorf("the arbiter, on rank %d, is gone: %w", rank, cause))
	}
	if p.arbiter != nil {
		p.deliver(rank, message{Verb: leave, Err: cause})
	}
}
