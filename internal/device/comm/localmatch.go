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

// enterMessage refuses a half that its match would wait for, ahead of it in the same stream.
func (l *localMatcher) enterMessage(r link, h half) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch backlog := l.backlogs[r]; {
	case len(backlog) == 0 || backlog[0].send == h.send:
		l.backlogs[r] = append(backlog, h)
	case backlog[0].waits && backlog[0].stream == h.stream && h.stream != nil:
		return fmt.Errorf("its match is ahead of it on the same stream, and would wait for it forever, as a Recv or "+
			"a Send of over %d KiB does: use another stream", eagerBytes>>10)
	case len(backlog) == 1:
		delete(l.backlogs, r)
	default:
		l.backlogs[r] = backlog[1:]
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
