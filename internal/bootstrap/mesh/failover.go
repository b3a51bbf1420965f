package mesh

import (
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
)

// checkTime is how long a server has to answer, once some rank has given it up.
const checkTime = time.Second

// follow makes another rank the server.
func (s *session) follow(rank int, l *link) {
	s.up, s.upRank = l, rank
	s.prepare()
	for _, d := range s.departures {
		if d.expulsion() { // the last server may not have lived to tell its successor
			l.send(retold{*d})
		}
	}
	for _, m := range s.replay {
		l.send(m)
	}
	l.handle = func(m any, err error) {
		if err != nil || is[later](m) {
			s.checking = nil
		}
		if err == nil {
			s.hear(m)
			return
		}
		if s.up = nil; s.over || s.allLeaving {
			s.end()
			return
		}
		if s.gone[rank] == nil {
			s.hear(s.diagnose(rank, l, err))
		}
		if d := s.gone[rank]; d != nil && d.Fate == left {
			s.pass(bootstrap.Refused{Number: 1, Leaver: rank})
		}
		go s.seek()
	}
	go l.pump(&s.n.mu)
}

// prepare has the rank that is next in line keep a descriptor for each other, which its program may otherwise use up.
func (s *session) prepare() {
	if s.up == nil || !s.n.values.KeepGoing {
		return
	}
	for rank := range s.n.rank {
		if rank != s.upRank && s.gone[rank] == nil {
			return
		}
	}
	if !s.reserve.Fill(s.n.size) {
		s.reserve.Release() // the program has more need of the last few
	}
}

// checkServer tests a server that this rank or another has given up. A stopped process keeps its connections, and would
// swallow the very accusation that names it.
func (s *session) checkServer() {
	if s.up == nil || s.over || s.checking != nil {
		return
	}
	l, rank := s.up, s.upRank
	l.send(probe{})
	var timer *time.Timer
	timer = time.AfterFunc(checkTime, func() {
		s.n.mu.Lock()
		defer s.n.mu.Unlock()
		if s.checking != timer {
			return
		}
		if s.checking = nil; !s.allLeaving && l.received() { // the link reports a host that is silent
			s.expelStopped(rank, l)
		}
	})
	s.checking = timer
}

// expelStopped expels a stopped server, once that is sure to read of it if it wakes. It releases the lock for a while.
func (s *session) expelStopped(rank int, l *link) {
	d := departs(rank, expelled, "it does not answer, though its host does; it may be stopped")
	l.send(retold{*d})
	for pause := (backoff{most: 20 * time.Millisecond}); s.up == l && !s.over; {
		if l.received() {
			s.hear(d)
			l.close()
			return
		}
		s.n.mu.Unlock()
		pause.wait(s.ctx)
		s.n.mu.Lock()
	}
}

// seek finds the next server: the lowest rank that lives and has not left.
func (s *session) seek() {
	n := s.n
	n.mu.Lock()
	defer n.mu.Unlock()
	for rank := 0; rank < n.rank && !s.over; rank++ {
		if d := s.onSilentHost(rank); d != nil {
			s.hear(d)
		}
		if s.gone[rank] != nil {
			continue
		}
		n.mu.Unlock()
		l, reply, err := n.ask(s.ctx, n.target(rank), attach{s.join})
		n.mu.Lock()
		switch {
		case l != nil && s.over:
			l.close()
		case l != nil:
			s.follow(rank, l)
			return
		case err != nil:
			s.hear(s.broken(rank, err))
		case is[bootstrap.Abort](reply) || is[bootstrap.AllLeaving](reply):
			s.hear(reply)
			s.end()
		default:
			if s.hear(s.replied(rank, reply)); s.allLeaving {
				s.end()
			}
		}
	}
	if !s.over {
		s.takeOver()
	}
}

// respond answers a rank that seeks a server, or a server that seeks this rank.
func (s *session) respond(l *link, rank int, question any) any {
	switch {
	case s.gone[rank] != nil && (s.gone[rank].final() || !s.expelled):
		return s.gone[rank]
	case is[attach](question) && !s.over && s.hosting != nil && s.hosting.awaited[rank] != nil:
		l.send(admitted{})
		s.adopt(rank, l)
		return nil
	case s.abort != nil:
		return *s.abort
	case s.allLeaving:
		return bootstrap.AllLeaving{}
	case s.over && s.ownDeparture != nil:
		return s.ownDeparture
	case s.expelled:
		return s.gone[s.n.rank]
	}
	s.checkServer() // the caller has lost the server that this rank may still follow
	return later{}
}
