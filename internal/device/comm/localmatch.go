package comm

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/gogex/gogex/mk"
)

// A localMatcher matches calls as they are made, where both halves are in sight: all of a Family's, or else a member's
// messages to itself. Its lock is taken after Comm.mu.
type localMatcher struct {
	mu          sync.Mutex
	backlogs    map[link][]half         // all Sends or all Recvs, oldest first
	collectives []uint64                // how many each member of a Family has made
	latest      map[*mk.Stream]entrance // a stream's last collective, until all members have made it
}

type link struct{ from, to int }

// A half is a Send or Recv whose match has not been made.
type half struct {
	stream      *mk.Stream
	group       *group
	entry       int
	label       label
	send, waits bool
}

type entrance struct {
	rank   int
	ticket uint64
}

func newLocalMatcher(members int) *localMatcher {
	return &localMatcher{
		backlogs: map[link][]half{}, collectives: make([]uint64, members), latest: map[*mk.Stream]entrance{},
	}
}

// enterMessages enters one message, or those of a group. It enters all of them or none.
func (l *localMatcher) enterMessages(messages ...*message) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	changed := map[link][]half{}
	for _, m := range messages {
		backlog, found := changed[m.link()]
		if !found {
			backlog = l.backlogs[m.link()]
		}
		if len(backlog) == 0 || backlog[0].send == m.sends {
			changed[m.link()] = append(backlog, half{m.stream, m.group, m.entry, m.label, m.sends, !m.sends || m.buf.Len() > eagerBytes})
			continue
		}
		if err := m.checkMatch(backlog[0]); err != nil {
			return err
		}
		changed[m.link()] = backlog[1:]
	}
	for r, backlog := range changed {
		if l.backlogs[r] = backlog; len(backlog) == 0 {
			delete(l.backlogs, r)
		}
	}
	return nil
}

// checkMatch refuses a message that its match would wait for, ahead of it in the same stream, and a group's that differs from it.
func (m *message) checkMatch(h half) error {
	switch {
	case h.stream == nil || m.stream == nil: // one of them was refused
	case h.waits && h.stream == m.stream && (m.group == nil || h.group != m.group):
		err := fmt.Errorf("its match is ahead of it on the same stream, and would wait for it forever, as a Recv or "+
			"a Send of over %d KiB does: use another stream, or put both in one Group", eagerBytes>>10)
		if m.group != nil {
			return fmt.Errorf("%v: %w", m, err)
		}
		return err
	case m.group != nil && h.label != m.label:
		other := message{sends: h.send, group: h.group, entry: h.entry}
		alike := h.label.describe("", 0, false) == m.label.describe("", 0, false)
		return m.team.Mismatch(m.peer, h.label.describe(other.verb(), m.rank, alike)+other.place(), m.rank, m.label.describe(m.verb(), m.peer, alike)+m.place())
	}
	return nil
}

// enterCollective refuses a collective that another member would wait for, ahead of it in the same stream.
func (l *localMatcher) enterCollective(rank int, s *mk.Stream) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ticket := l.collectives[rank]
	if ahead, found := l.latest[s]; found && ahead.ticket >= ticket && s != nil {
		return fmt.Errorf("rank %d's call is ahead of it on the same stream, and would wait for it forever: give "+
			"each member its own stream", ahead.rank)
	}
	l.latest[s] = entrance{rank, ticket}
	l.collectives[rank]++
	if made := slices.Min(l.collectives); made > ticket {
		maps.DeleteFunc(l.latest, func(_ *mk.Stream, e entrance) bool { return e.ticket < made })
	}
	return nil
}

// owed reports whether some call lacks a match that a member may still make.
func (l *localMatcher) owed(closed []bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r, backlog := range l.backlogs {
		if backlog[0].send && !closed[r.to] || !backlog[0].send && !closed[r.from] {
			return true
		}
	}
	most := slices.Max(l.collectives)
	for rank, made := range l.collectives {
		if made < most && !closed[rank] {
			return true
		}
	}
	return false
}

// unmatchedSends counts the latest Sends on a link that have no Recv.
func (l *localMatcher) unmatchedSends(r link) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if backlog := l.backlogs[r]; len(backlog) > 0 && backlog[0].send {
		return uint64(len(backlog))
	}
	return 0
}
