package mesh

import (
	"context"
	"errors"
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/frame"
	"github.com/gogex/gogex/internal/bootstrap/server"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

// searchDelay is how long a server waits for a rank before it goes looking.
const searchDelay = 100 * time.Millisecond

// hosting is the state of the rank that runs the server.
type hosting struct {
	server  *server.Server
	links   map[int]*link
	awaited map[int]func() // ranks that have neither attached nor gone; each function ends the search for one
	polling bool
}

// host makes this rank the server, which counts every rank as joined that it does not know to have gone.
func (s *session) host() {
	s.hosting = &hosting{links: map[int]*link{}, awaited: map[int]func(){}}
	s.hosting.server = server.New(s.n.size, func(e frame.Envelope) {
		if !is[bootstrap.Welcome](e.Message) && !is[bootstrap.DeathNotice](e.Message) { // the start and departures stand in for these
			s.deliver(e.Rank, e.Message)
		}
	})
	for rank := range s.n.size {
		_ = s.hosting.server.Handle(rank, bootstrap.Join{})
	}
	for _, d := range s.departures {
		s.remove(d)
	}
}

// remove tells the server of a departure. A provisional one waits, or ranks could pass LeaveBarrier before they have heard of it.
func (s *session) remove(d *departure) {
	switch d.Fate { // each rank has joined, and goes once, so the server refuses nothing
	case provisional:
		s.poll()
	case left:
		_ = s.hosting.server.Handle(d.Rank, bootstrap.Leave{})
	default:
		_ = s.hosting.server.Handle(d.Rank, bootstrap.Fail{Cause: d.Cause})
	}
}

func (s *session) takeOver() {
	s.reserve.Close()
	s.host()
	for rank := range s.n.size {
		if rank != s.n.rank && s.gone[rank] == nil {
			ctx, cancel := context.WithCancel(s.ctx)
			s.hosting.awaited[rank] = cancel
			go s.search(ctx, rank)
		}
	}
	s.sweep()
	for _, m := range s.replay {
		s.forward(m)
	}
}

// search finds out what has become of a rank that does not attach.
func (s *session) search(ctx context.Context, rank int) {
	doorbell.Await(ctx.Done(), searchDelay)
	_, reply, err := s.n.ask(ctx, s.n.target(rank), probe{s.join})
	s.n.mu.Lock()
	defer s.n.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case err != nil:
		s.drop(s.broken(rank, err))
		s.sweep()
	case is[bootstrap.Abort](reply):
		s.handle(rank, reply)
	case is[bootstrap.AllLeaving](reply): // the last server went while it was saying so
		s.deliver(bootstrap.Everyone, reply)
		s.drop(&departure{Rank: rank, Fate: left})
	default: // that it has gone, or that this rank has
		s.drop(s.replied(rank, reply))
	}
}

// adopt serves a rank's link, and tells it what it has missed.
func (s *session) adopt(rank int, l *link) {
	s.hosting.links[rank] = l
	for _, d := range s.departures {
		l.send(d)
	}
	if s.abort != nil {
		l.send(*s.abort)
	} else if s.allLeaving {
		l.send(bootstrap.AllLeaving{})
	}
	l.handle = func(m any, err error) {
		switch {
		case is[probe](m):
			l.send(later{})
		case s.over:
		case err == nil && s.gone[rank] == nil:
			s.handle(rank, m)
		case err != nil && !s.allLeaving && (s.gone[rank] == nil || !s.gone[rank].final()):
			s.drop(s.diagnose(rank, l, err))
			delete(s.hosting.links, rank)
			s.sweep()
		}
	}
	s.settle(rank)
}

// handle takes a message from a rank, which may be this one.
func (s *session) handle(from int, message any) {
	if s.abort != nil {
		return
	}
	switch m := message.(type) {
	case bootstrap.Abort:
		printLine(m.Reason) // before any rank exits, at which a launcher may kill the rest
		s.deliver(bootstrap.Everyone, bootstrap.Abort{Code: m.Code})
		s.settle(from)
	case bootstrap.Leave, bootstrap.Fail:
		s.drop(departureOf(from, m))
	case bootstrap.Accuse:
		if m.Rank != bootstrap.Everyone {
			s.accuse(from, &departure{m.Rank, provisional, m.Cause})
			return
		}
		for _, rank := range s.hosting.server.Late(from) {
			s.drop(s.suspect(rank, m.Cause.Err()))
		}
	case retold:
		s.accuse(from, &m.Of)
	default:
		if err := s.hosting.server.Handle(from, m); err != nil {
			s.drop(s.suspect(from, errors.New("it "+err.Error())))
		}
	}
}

// accuse makes the expulsion that a rank asks for. One that an earlier server has confirmed needs no new vote.
func (s *session) accuse(from int, d *departure) {
	switch {
	case d.Rank < 0 || d.Rank >= s.n.size:
		s.drop(s.suspect(from, wire.ErrMalformed))
	case s.allLeaving || s.gone[from] != nil:
	case d.final():
		s.drop(d)
	default:
		s.drop(s.suspect(d.Rank, d.Cause.Err()))
	}
}

// drop tells every rank that one has gone. To that rank itself, this confirms its last message.
func (s *session) drop(d *departure) {
	if d = s.fresh(d); s.over || d == nil {
		return
	}
	if s.abort == nil {
		s.deliver(bootstrap.Everyone, d)
		s.remove(d)
	}
	if l := s.hosting.links[d.Rank]; l != nil {
		l.finish()
	}
	s.settle(d.Rank)
}

// sweep drops the ranks of silent hosts.
func (s *session) sweep() {
	for rank := 0; len(s.silent) > 0 && rank < s.n.size; rank++ {
		if d := s.onSilentHost(rank); d != nil {
			s.drop(d)
		}
	}
}

// settle ends the wait for a rank. A server that leaves or aborts stays until every rank has been told.
func (s *session) settle(rank int) {
	if cancel := s.hosting.awaited[rank]; cancel != nil {
		cancel()
		delete(s.hosting.awaited, rank)
	}
	if len(s.hosting.awaited) == 0 && (s.abort != nil || s.gone[s.n.rank] != nil) {
		s.end()
	}
}

func (s *session) deliver(to int, message any) {
	if to == bootstrap.Everyone {
		encoded := encodeForAll(message)
		for rank, l := range s.hosting.links {
			if s.gone[rank] == nil {
				l.queue.Push(encoded)
			}
		}
	} else if l := s.hosting.links[to]; l != nil {
		l.send(message)
	}
	if to == bootstrap.Everyone || to == s.n.rank {
		s.hear(message)
	}
}
