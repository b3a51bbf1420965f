// Package msg is tagged messages between the members of a team, as with MPI_Send and MPI_Recv.
//
// A receive names a source and a tag, either of which may be a wildcard, and takes the oldest message that matches. A message
// goes to the oldest receive that it matches. So messages from one sender that match one receive arrive in the order sent.
// Ranks are those of the Mailbox's team, tags are not negative, and element types hold no pointers. Any number of goroutines may
// use a Mailbox at once, but no handler.
//
// A message of up to 64 KiB is sent without waiting for its receive, while there is room for it at the receiver. A longer one
// waits for its receive. Each sender has its own room, of 32 MiB divided by the team's size, within 4 KiB and 8 MiB. A message takes
// 256 bytes there, and its length as well if it did not wait. In a team of over 127, that lowers the 64 KiB to a quarter of the room.
// A receive is never held up by messages that it does not match, even when they have filled the room.
package msg

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/group"
	"github.com/gogex/gogex/internal/diag/stall"
)

// The wildcards of a receive or a probe.
const AnySource, AnyTag = -1, -1

// The room for messages that have no receive yet: from all members, and the least and most from one.
const allRoom, leastRoom, mostRoom = 32 << 20, 4 << 10, 8 << 20

// A Mailbox is one member's part in a space of messages, which match only within it.
type Mailbox struct {
	tagged  *match.Tagged
	engine  *engine.Engine
	members *group.Group
	room    int

	parent, team *collective.Team
	handle       *collective.Handle
	toldOfDeath  atomic.Bool

	closer sync.Mutex
	closed bool
}

// Option is an option of Open. There are none at present.
type Option func(*options)

type options struct{ room int }

var errClosed = fmt.Errorf("the mailbox is %w", gex.ErrClosed)

// Open is collective. The Mailbox is independent of t, and lasts until its own Close or the client's.
func Open(ctx context.Context, t *gex.Team, opts ...Option) (*Mailbox, error) {
	if t == nil {
		return nil, errors.New("msg: Open: the team is nil")
	}
	parent := (*collective.Team)(t)
	team, err := parent.Split(ctx, collective.OpenMailbox, 0, parent.Rank())
	if err != nil {
		return nil, err
	}
	m := &Mailbox{engine: team.Engine(), members: team.Members(), parent: parent, team: team}
	if m.handle, err = team.Open(collective.OpenMailbox); err != nil {
		return nil, err
	}
	o := options{room: min(max(allRoom/m.members.Size(), leastRoom), mostRoom)}
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	m.room = o.room
	m.tagged = team.NewTagged(uint64(m.room), m.handle)
	team.SetLayer(collective.Layer{
		Messages: m.tagged, Name: strings.TrimSpace("Mailbox " + stall.Caller()), Leave: m.leave, Settle: m.settleWithClient,
		Doing:   collective.CloseMailbox.String,
		Idle:    func() bool { return true }, // its calls do not pass through the team
		Reached: func() (uint64, bool) { return 0, false },
	})
	// Nobody sends before all can receive. All have come, so this waits only for the network.
	ctx = context.WithoutCancel(ctx)
	if _, err := collective.Exchange(ctx, team, collective.Call{Kind: collective.OpenMailbox}, struct{}{}, nil, nil); err != nil {
		m.tagged.Close(err)
		m.free(ctx)
		return nil, err
	}
	return m, nil
}

// Rank returns this member's rank, which is its rank in the team, or -1 for a nil Mailbox.
func (m *Mailbox) Rank() int {
	if m == nil || m.team == nil {
		return -1
	}
	return m.team.Rank()
}

// Size returns the number of members, or 0 for a nil Mailbox.
func (m *Mailbox) Size() int {
	if m == nil || m.team == nil {
		return 0
	}
	return m.members.Size()
}

// Close is collective. This member's receives that have no match end at once with gex.ErrClosed, and so do later calls. Its
// sends go on until they are received, or until their receiver closes too. Other members' calls that need this one then give
// gex.ErrClosed.
//
// Close itself gives gex.ErrClosed if messages have come that were never received, as the client's Close does for a Mailbox that is
// still open. If ctx ends first, all calls end and the Mailbox is freed all the same. It may be repeated.
func (m *Mailbox) Close(ctx context.Context) error {
	if m == nil || m.team == nil {
		return nil
	}
	if err := m.engine.OutsideHandler(); err != nil {
		return fmt.Errorf("msg: Close: %w", err)
	}
	m.closer.Lock()
	defer m.closer.Unlock()
	if m.closed || m.engine.Stopped() {
		return nil
	}
	m.closed = true
	defer m.free(ctx)
	m.leave()
	err := m.settle(ctx)
	if err != nil {
		m.team.Break(fmt.Errorf("%s gave up Mailbox.Close: %s", m.team.Self(), err.Error()))
	} else if err = m.handle.Barrier(ctx, collective.CloseMailbox); m.handle.Met() && m.isOldNews(err) {
		err = nil
	}
	if err = errors.Join(err, m.shut()); err != nil {
		return fmt.Errorf("msg: Close: %w", err)
	}
	return nil
}

// isOldNews reports whether err is a death, and the program knows of one.
func (m *Mailbox) isOldNews(err error) bool {
	return errors.As(err, new(*gex.PeerError)) && (m.toldOfDeath.Load() || m.parent.Reported())
}

func (m *Mailbox) leave() { m.tagged.Leave(errClosed) }

// settle waits until every live member has left, and no data is under way.
func (m *Mailbox) settle(ctx context.Context) (err error) {
	w := m.engine.MemoryWaiter(ctx, 0)
	defer w.End()
	var late []int
	for seen := m.tagged.Arrivals() - 1; ; {
		if now := m.tagged.Arrivals(); now != seen {
			seen = now
			if late, err = m.tagged.Unsettled(); len(late) == 0 {
				return err
			}
		}
		if err := w.Pause(); errors.Is(err, gex.ErrDeadlock) { // which says who waits for whom
			return err
		} else if err != nil {
			return fmt.Errorf("%w while %s waits for %s", err, m.team.Self(), m.members.Name(late...))
		}
		if wait := w.Listed(); wait != nil {
			wait.Describe(engine.About{Call: m.team.Label("Mailbox.Close"), Late: m.members.JobRanks(late)})
		}
	}
}

func (m *Mailbox) settleWithClient(ctx context.Context) error {
	if err := errors.Join(m.settle(ctx), m.shut()); err != nil {
		return fmt.Errorf("gex: Client.Close: a mailbox was still open: %w", err)
	}
	return nil
}

// shut ends all calls, and reports the messages that are left.
func (m *Mailbox) shut() error {
	unreceived, e := m.tagged.Close(errClosed)
	if unreceived == 0 {
		return nil
	}
	return fmt.Errorf("%s has %w its mailbox with %d of its messages unreceived. The oldest is from %s, with tag %d and %s",
		m.team.Self(), gex.ErrClosed, unreceived, m.members.Name(e.Source), e.Tag, contents(e.Type, e.Bytes))
}

func (m *Mailbox) free(ctx context.Context) {
	m.handle.Release()
	_ = m.team.Close(ctx) // all have met, or else the team is broken and the cause has been returned
}
