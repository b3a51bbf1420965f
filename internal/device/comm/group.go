package comm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A group gathers the Sends and Recvs on a stream, which then take their tickets together and share one turn. To its peer
// each is an ordinary message. Comm.mu guards a group while it is open.
type group struct {
	*Comm
	stream  *mk.Stream
	owns    bool // the stream has it as its group
	entries int  // its halves, and the calls that were refused
	halves  []*message
	lanes   []*lane
	calls   uint64 // the stream's, at the first half
	refusal error

	callers []uint64 // the goroutine of each Group that is in it; none while it is being enqueued
	// untold says that a goroutine has had nil for some of its halves, and will not hear from a Group if they are dropped.
	untold bool
}

// A lane is a group's halves of one order, which run one after another. Lanes run side by side.
type lane struct {
	group  *group
	halves []*message
	before *call // the order's call before them, if that had not ended
	gone   error // of the peer's workspace
	doom   error
}

var (
	errNoReturn  = errors.New("its function did not return")
	errOvertaken = fmt.Errorf("%w: another call on the stream came after one of its Sends or Recvs, and has overtaken that: "+
		"make it before or after the Group", errors.ErrUnsupported)
)

// Group calls fn, and enqueues the messages on s that it has made, unless it lies within another Group on s.
func (c *Comm) Group(s *mk.Stream, fn func() error) (err error) {
	if fn == nil {
		return errors.New("the function is nil")
	}
	// Even a group that is refused calls fn, so that its messages keep their places.
	refusal := c.checkStream(s)
	c.mu.Lock()
	if g := c.groups[s]; refusal != nil && g != nil && !g.isOpen() { // a handler must not wait
		c.mu.Unlock()
		return cmp.Or(fn(), refusal)
	}
	g := cmp.Or(c.awaitGroup(s), &group{Comm: c, stream: s})
	g.callers, g.refusal, c.groups[s] = append(g.callers, raw.Goroutine()), cmp.Or(g.refusal, refusal), g
	c.grouped.Store(true)
	var other *group
	if g.refusal == nil && !g.owns {
		if other = g.claim(); other != nil {
			g.refusal = other.errTaken()
		}
	}
	c.mu.Unlock()
	if other != nil {
		other.refuseOther("Group")
	}

	err = errNoReturn
	defer func() { err = g.leave(err) }()
	return fn()
}

// awaitGroup returns a stream's open group, or nil. It waits for one that another goroutine is enqueuing, which can neither
// be joined nor overtaken. The caller holds c.mu.
func (c *Comm) awaitGroup(s *mk.Stream) *group {
	for c.groups[s] != nil && !c.groups[s].isOpen() {
		c.idle.Wait()
	}
	return c.groups[s]
}

// claim makes g its stream's group, or returns the one that is.
func (g *group) claim() (other *group) {
	self, slot := any(g), memkind.GroupOn(g.stream)
	for !slot.CompareAndSwap(nil, &self) {
		if other := groupOn(g.stream); other != nil {
			return other
		}
	}
	g.owns = true
	return nil
}

// groupOn returns a stream's group, of any Comm, or nil.
func groupOn(s *mk.Stream) (g *group) {
	if s != nil {
		if held := memkind.GroupOn(s).Load(); held != nil {
			g, _ = (*held).(*group)
		}
	}
	return g
}

// checkOtherGroup refuses a call within another Comm's group. It would run alone, and might wait for that one's messages.
func (c *Comm) checkOtherGroup(s *mk.Stream, call any) error {
	g := groupOn(s)
	if g == nil || g.Comm == c {
		return nil
	}
	g.refuseOther(call)
	return g.errTaken()
}

func (g *group) errTaken() error {
	return fmt.Errorf("%w: the stream has an open Group of another Comm, that of %s: make the call before or after it, or on another stream",
		errors.ErrUnsupported, g.team.Self())
}

// refuseOther fails the group for another Comm's call. The caller holds no Comm's mu.
func (g *group) refuseOther(call any) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refusal = cmp.Or(g.refusal, fmt.Errorf("%w: a Group takes only calls of the same Comm, and its stream was given the %v of another Comm",
		errors.ErrUnsupported, call))
}

func (g *group) leave(err error) error {
	g.mu.Lock()
	at := slices.Index(g.callers, raw.Goroutine())
	g.callers, g.refusal = slices.Delete(g.callers, at, at+1), cmp.Or(g.refusal, err)
	last, err := !g.isOpen(), cmp.Or(err, g.refusal)
	if !last && err == nil && len(g.halves) > 0 {
		g.noteNil()
	}
	g.mu.Unlock()
	if !last {
		return err
	}
	defer g.release()
	if err == nil && len(g.halves) > 0 {
		if err = g.check(); err == nil {
			err = g.enqueue()
		}
	}
	for _, m := range g.halves {
		if err != nil && m.tag == 0 {
			m.refuse(g.Comm)
		}
	}
	if err != nil && g.untold {
		g.failStream(err)
	}
	return err
}

func (g *group) isOpen() bool { return len(g.callers) > 0 }

// noteNil precedes a call's return of nil while the group is open.
func (g *group) noteNil() { g.untold = g.untold || !slices.Contains(g.callers, raw.Goroutine()) }

// failStream tells those whom no Group will.
func (g *group) failStream(cause error) {
	_ = memkind.TakeTurn(g.stream, nil, func(at memkind.Place) (memkind.Plan, error) { // a closed stream has nobody to tell
		g.failCall(g.stream, at.Number, "Group", fmt.Errorf("it was shared with another goroutine and has failed, so its messages are lost: %w", cause))
		return memkind.Plan{}, cause
	})
}

// release gives up the stream and the orders at once, when every half has its ticket.
func (g *group) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range g.lanes {
		if o := l.halves[0].order; o.gathered == l {
			o.gathered = nil
		}
	}
	if g.owns {
		memkind.Withhold(g.stream, false)
		memkind.GroupOn(g.stream).Store(nil)
	}
	delete(g.groups, g.stream)
	g.grouped.Store(len(g.groups) > 0)
	g.idle.Broadcast()
}

// failGroup fails a stream's group, if it has one, for a call that was refused. It returns that call's error.
func (c *Comm) failGroup(s *mk.Stream, call any, cause error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if g := c.groups[s]; g != nil && g.isOpen() {
		return g.refuseEntry(call, cause)
	}
	return cause
}

func (g *group) refuseEntry(call any, cause error) error {
	err := fmt.Errorf("entry %d of a Group, %v, was refused: %w", g.entries, call, cause)
	g.refusal, g.entries = cmp.Or(g.refusal, err), g.entries+1
	return err
}

// checkNoGroup refuses a collective within a group, which would overtake that one's messages.
func (c *Comm) checkNoGroup(s *mk.Stream, kind collective.Kind) error {
	if err := c.checkOtherGroup(s, kind); err != nil || !c.grouped.Load() {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[s]
	if g == nil || !g.isOpen() {
		return nil
	}
	return g.refuseEntry(kind, fmt.Errorf("%w: a Group takes only Sends and Recvs, so make the call before or after it", errors.ErrUnsupported))
}

// join adds the message to its stream's group, if there is one.
func (m *message) join() (joined bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	g := m.awaitGroup(m.stream)
	l := m.order.gathered
	if l != nil && l.group != g {
		err = fmt.Errorf("a Group on another stream has an earlier %s with peer %d, which this one would overtake: make it after that Group",
			m.verb(), m.peer)
		l.group.refusal = cmp.Or(l.group.refusal, fmt.Errorf("a %v on another stream would have overtaken one of its own", m))
	}
	if g == nil {
		return false, err
	}
	if err == nil && l != nil && len(l.halves) == fused.MaxHalves {
		err = fmt.Errorf("%w: a Group takes %d Sends to a peer, and as many Recvs from it: join some, or use more Groups", errs.ErrBounds, fused.MaxHalves)
	}
	if err == nil && !g.owns { // the group has been refused, and cannot hold back a Sync
		err = g.refusal
	}
	if err != nil {
		return false, g.refuseEntry(m.verb(), err)
	}
	if len(g.halves) == 0 {
		memkind.Withhold(g.stream, true)
		g.calls = memkind.CallsOn(g.stream)
	}
	g.noteNil()
	if l == nil {
		l = &lane{group: g}
		g.lanes = append(g.lanes, l)
	}
	m.group, m.entry, m.order.gathered = g, g.entries, l
	g.entries++
	g.halves, l.halves = append(g.halves, m), append(l.halves, m)
	return true, nil
}

// check refuses what would give a result that depends on the order in which the halves run.
func (g *group) check() error {
	// Addresses only narrow the search: a class may have none.
	sorted := slices.Clone(g.halves)
	slices.SortStableFunc(sorted, func(a, b *message) int { return cmp.Compare(a.buf.Addr(), b.buf.Addr()) })
	for i, a := range sorted {
		for _, b := range sorted[i+1:] {
			if b.buf.Addr()-a.buf.Addr() >= uintptr(a.buf.Len()) {
				break
			}
			if _, overlaps := memkind.StartIn(a.buf, b.buf); overlaps && a.order != b.order && (!a.sends || !b.sends) {
				return fmt.Errorf("the buffers of %v and %v overlap, and they run at once: give each Recv its own", a, b)
			}
		}
	}
	return nil
}

// enqueue is call.enqueue for all the halves.
func (g *group) enqueue() error {
	var offered bool
	var lead *call
	var unfilled error
	admit := func(at memkind.Place) (p memkind.Plan, err error) {
		offered = true
		if memkind.CallsOn(g.stream) != g.calls { // only here can no other goroutine's call get between
			return p, errOvertaken
		}
		for _, m := range g.halves {
			m.number = at.Number
		}
		if at.Capturing {
			return g.capture()
		}
		if unfilled, err = g.takeTickets(); err != nil {
			return p, err
		}
		lead, p = g.plan()
		return p, nil
	}
	try := func() error {
		g.calls++ // the turn is a call too
		return memkind.TakeTurn(g.stream, g.uses(), admit)
	}
	err := try()
	if err != nil && !offered { // a member that has failed or closed may just have freed its workspace
		err = try()
	}
	switch {
	case err != nil && g.halves[0].tag != 0:
		if g.endAll(); lead != nil {
			lead.end(false)
		}
		return g.report(fmt.Errorf("%s could not enqueue a Group: %w", g.team.Self(), err))
	case unfilled != nil:
		return g.report(unfilled)
	}
	return err
}

// uses returns the buffers, and those of the workspaces that are still there.
func (g *group) uses() (uses []memkind.Buf) {
	for _, l := range g.lanes {
		for _, m := range l.halves {
			uses = append(uses, m.buf)
		}
		if place, near := g.route.inGroup(l.halves[0].peer); near {
			if _, l.gone = memkind.Span(g.route.workspaces[place]); l.gone == nil {
				uses = append(uses, g.route.workspaces[g.rank-g.route.first], g.route.workspaces[place])
			}
		}
	}
	return uses
}

func (g *group) capture() (memkind.Plan, error) {
	var gone error
	for _, l := range g.lanes {
		gone = cmp.Or(gone, l.gone)
	}
	calls := make([]*call, len(g.halves))
	for i, m := range g.halves {
		calls[i] = m.call
	}
	if err := g.admitToGraph(gone, calls...); err != nil {
		return memkind.Plan{}, err
	}
	return g.launchOnly(g.lanes), nil
}

// takeTickets is call.takeTicket for all the halves or none.
func (g *group) takeTickets() (unfilled, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.admissible(); err != nil {
		return nil, err
	}
	for _, l := range g.lanes {
		m := l.halves[0]
		if v := m.order.vacancy; v != nil && *v != (vacancy{m.label.describe(m.verb(), m.peer, false), [2]memkind.Buf{m.buf}}) {
			unfilled = g.unfilled(v, m.String())
			return unfilled, unfilled
		}
	}
	var inSight []*message
	for _, m := range g.halves {
		if g.family != nil || m.peer == g.rank {
			inSight = append(inSight, m)
		}
	}
	if err := g.localMatcher.enterMessages(inSight...); err != nil {
		return nil, err
	}
	for _, l := range g.lanes {
		for i, m := range l.halves {
			if m.issue(); i == 0 {
				l.before, m.order.gathered = m.previous, nil
			}
			m.previous = nil
		}
	}
	return nil, nil
}

func (g *group) endAll() {
	for _, m := range g.halves {
		m.end(false)
	}
}
