package collective

import (
	"context"
	"errors"
	"fmt"

	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/diag/trace"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

// A Layer is code above this package, such as a communicator, that has a team to itself. It runs a protocol of its own
// between the team's calls.
type Layer struct {
	// Messages is the layer's own, from NewEndpoint or NewTagged.
	Messages interface {
		Serve(c *engine.Call, from int)
	}
	// Doing names the program's call, of which the team's is a step.
	Doing func() string
	// The client is closing. Leave ends the program's calls and never waits. Once every member has done that, Settle waits
	// for those that were made, and Idle reports whether they have ended.
	Leave  func()
	Settle func(ctx context.Context) error
	Idle   func() bool

	// Reached returns the number of its latest collective to start, if those do not pass through the team.
	Reached func() (number uint64, own bool)

	Name string // tells it from the other layers
}

// reached returns the number of the latest call to start, for a stall report.
func (t *Team) reached() uint64 {
	if l := t.layer.Load(); l != nil {
		if number, own := l.Reached(); own {
			return number
		}
	}
	return t.number.Load()
}

// Measure counts and traces a layer's collective that does not pass through the team, while enqueue runs.
func (t *Team) Measure(kind Kind, bytes int, enqueue func() error) error {
	if m := t.job.engine.Meter; m != nil {
		m.Count(engine.Collectives, bytes)
		defer m.End(m.Begin(trace.Collective, t.label(kind.String()), trace.NoPeer, bytes))
	}
	return enqueue()
}

// label adds the layer's name, if there is one, to that of a call.
func (t *Team) label(call string) string {
	if l := t.layer.Load(); l != nil {
		return call + " on " + l.Name
	}
	return call
}

// Label is label once the rank has made more than one layer.
func (t *Team) Label(call string) string {
	if t.job.layers.Load() > 1 {
		return t.label(call)
	}
	return call
}

// doing names the running call for a stall report.
func (t *Team) doing() string {
	if l := t.layer.Load(); l != nil {
		return t.Label(l.Doing())
	}
	return t.signature.Describe(false)
}

// SegmentTable returns the rank's table of segments.
func (t *Team) SegmentTable() *rma.SegmentTable { return t.job.table }

// NoDirect reports whether the rank's settings forbid kernels to read other ranks' memory.
func (t *Team) NoDirect() bool { return t.job.NoDirect }

// SetLayer adds the layer, before any member sends one of its messages. Layers of one name are numbered.
func (t *Team) SetLayer(l Layer) {
	t.job.mu.Lock()
	defer t.job.mu.Unlock()
	if t.job.sites[l.Name]++; t.job.sites[l.Name] > 1 {
		l.Name = fmt.Sprintf("%s #%d", l.Name, t.job.sites[l.Name])
	}
	t.job.layers.Add(1)
	t.layer.Store(&l)
}

// NewEndpoint returns one for a layer's messages, which are dropped once the team has closed.
func (t *Team) NewEndpoint(window uint64) *match.Endpoint {
	return t.newEndpoint(wire.TeamNote, window)
}

// NewTagged is NewEndpoint for messages that match by source and tag. The handle carries the news of closing.
func (t *Team) NewTagged(window uint64, h *Handle) *match.Tagged {
	tagged := match.NewTagged(t.NewEndpoint(window), h.Tell)
	h.OnCounts(tagged.Hear)
	return tagged
}

func (j *Job) serveLayer(c *engine.Call) {
	t, at := j.latestLayer, match.KeyIndex(c)
	if t == nil || at >= len(c.Args) || t.key != c.Args[at] || t.closed.Load() != nil {
		if t, _ = j.addressee(c, at); t == nil {
			return
		}
		j.latestLayer = t
	}
	l := t.layer.Load()
	if from, isMember := t.members.RankOf(c.Peer); isMember && l != nil {
		l.Messages.Serve(c, from)
	} else {
		c.Reject()
	}
}

// Break breaks the team on every member. The others still finish the calls that this one has. It never waits. The
// caller reports the cause.
func (t *Team) Break(cause error) {
	from := t.number.Load()
	if t.calls.Load() == 0 {
		from++
	}
	// The others may not have heard of a death that this member found by its own timeout.
	death := errors.As(cause, new(*errs.PeerError)) && !t.deathAnnounced.Swap(true)
	t.reported.Store(true)
	if t.closed.Load() == nil && (t.markBroken(from, cause) || death) {
		t.announce(from, cause)
	}
}

// Broken returns why the team is closed or broken, even if only from a call that this member has yet to make.
func (t *Team) Broken() error {
	if b := t.broken.Load(); b != nil {
		return errors.Unwrap(b.err)
	}
	return t.Err()
}

// Await makes progress until done, or until the team breaks or ctx ends. Whoever brings done about rings the engine.
// what and member describe the wait. If what is nil, it is an idle one that nobody need hear of.
func (t *Team) Await(ctx context.Context, what func() string, member int, done func() bool) error {
	var about func() engine.About
	if what != nil {
		about = func() engine.About { return t.About(what(), 0, member) }
	}
	return t.AwaitOn(ctx, 0, about, done)
}

// About describes a layer's wait for a member. number is that of a collective, and otherwise 0.
func (t *Team) About(call string, number uint64, member int) engine.About {
	about := engine.About{Call: t.Label(call), Late: []int{t.members.JobRank(member)}, Number: number}
	if number != 0 {
		about.Team = t.key
	}
	return about
}

// Wake rings a neighbour that may be in AwaitOn for doorbell.Collective, or this member's own waits.
func (t *Team) Wake(member int) {
	if member == t.rank {
		t.job.engine.Ring()
	} else {
		t.job.neighbours.Doorbell(t.members.JobRank(member)).Ring(doorbell.Collective)
	}
}

// AwaitOn is Await for a condition that neighbours bring about, and ring this member's doorbell for.
func (t *Team) AwaitOn(ctx context.Context, topics doorbell.Topics, about func() engine.About, done func() bool) error {
	w := t.job.engine.MemoryWaiter(ctx, topics)
	defer w.End()
	w.Unlisted = about == nil
	for !done() {
		if err := t.Broken(); err != nil {
			return err
		}
		if err := w.Pause(); err != nil {
			return err
		}
		if wait := w.Listed(); wait != nil && about != nil {
			wait.Describe(about())
		}
	}
	return nil
}
