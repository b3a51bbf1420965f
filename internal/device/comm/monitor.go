package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/mk"
)

// A monitor is the host's side of the kernels of one order. It implements [fused.Host]. A kernel that ends well needs nothing
// of it. For one that waits long, a goroutine waits too, so that deaths, stalls and deadlocks are found as for any call.
type monitor struct {
	*Comm
	order   *order
	index   int
	control *fused.Control
	span    mk.Span   // of control
	spans   []mk.Span // the workspaces, but for those that its calls do not borrow

	// Comm.mu guards these.
	cutBy      error
	attended   bool
	toldCounts bool
	captures   uint64
	capturedOn *mk.Stream
	ran        uint64 // how many kernels had run as it closed
	runLimit   uint64 // how many kernels a member that has closed ran
	closer     int    // that member
}

// addMonitor returns an order's monitor, if its calls launch kernels. The caller holds c.mu.
func (c *Comm) addMonitor(o *order) *monitor {
	place, near := c.route.inGroup(o.peer)
	if o.monitor != nil || c.route.device == nil || o.peer != everyone && !near || c.sealed {
		return o.monitor
	}
	index := fused.Collectives
	switch {
	case o.peer == everyone:
	case o == &c.pairs[o.peer].sends:
		index = fused.SendsTo(place)
	default:
		index = fused.RecvsFrom(place)
	}
	o.monitor = &monitor{Comm: c, order: o, index: index, runLimit: math.MaxUint64}
	o.monitor.control, o.monitor.span = c.space.control(index)
	o.monitor.spans = slices.Clone(c.route.spans)
	for i := range o.monitor.spans {
		if o.peer != everyone && i != place && i != c.rank-c.route.first {
			o.monitor.spans[i] = mk.Span{}
		}
	}
	c.monitors = append(c.monitors, o.monitor)
	return o.monitor
}

func (m *monitor) sends() bool { return m.order.peer != everyone && m.index < fused.RecvsFrom(0) }

// prune forgets the calls whose kernels have ended well. The caller holds c.mu.
func (m *monitor) prune() {
	for o := m.order; !m.sealed && len(o.calls) > 0 && o.calls[0].oneKernel && o.calls[0].tag <= m.control.Serial.Load(); {
		o.remove(o.calls[0], true)
	}
}

// lingers reports whether a kernel is running that has waited for long, or given up.
func (m *monitor) lingers() bool { return m.control.Waiting.Load() == m.control.Runs.Load()+1 }

// reached returns the number of the latest collective whose kernel is known to have started.
func (c *Comm) reached() (number uint64, byKernels bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.collectives.monitor
	if m == nil || c.sealed || c.route.protocol != byKernel {
		return 0, false
	}
	return max(m.control.Waiting.Load(), m.control.Runs.Load()) - 1, true
}

// watchEvery is how often the monitors are polled.
const watchEvery = time.Millisecond

// watch makes sure that the monitors are polled while a kernel may run. The caller holds c.mu.
func (c *Comm) watch() {
	if c.watching || c.route.inGo {
		return
	}
	c.watching = true
	go func() {
		for time.Sleep(watchEvery); c.look(); time.Sleep(watchEvery) {
		}
	}()
}

// look reports whether it is to be called again.
func (c *Comm) look() bool {
	c.mu.Lock()
	quiet, failed, replays := c.quiet(), c.failure != nil, c.captured && !c.freeing
	if c.watching = !c.sealed && (!quiet || c.captured); !c.watching {
		c.mu.Unlock()
		c.table.Engine.Ring()
		return false
	}
	for _, m := range c.monitors {
		if run := m.control.Runs.Load(); !m.attended && m.lingers() {
			m.attended = true
			c.running++
			go m.attendRun(run)
		}
	}
	err := c.route.device.Fault()
	c.mu.Unlock()
	// A member that has failed frees its workspace, which no graph must touch from then on.
	if replays {
		err = cmp.Or(err, c.team.Broken())
	}
	if err != nil && !failed {
		_ = c.fail(err) // the streams report it
	}
	c.table.Engine.Ring()
	return true
}

func (m *monitor) attendRun(run uint64) {
	defer m.rest()
	ended := func() bool { return m.control.Runs.Load() != run }
	m.attend(false, ended)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.attended = false
}

// Attend is for a kernel in Go.
func (m *monitor) Attend(late int, ready func() bool) {
	for !ready() {
		m.attend(late < 0, ready)
	}
}

// attend waits until ready, or else releases the kernel.
func (m *monitor) attend(gate bool, ready func() bool) {
	name := func() string { return m.describe(fused.Load(&m.control.Own), m.rank, false) }
	about := func() engine.About {
		var number uint64
		if m.order.peer == everyone && m.route.protocol == byKernel {
			number = m.control.Runs.Load()
		}
		return m.team.About(name(), number, m.route.first+int(m.control.Late.Load()))
	}
	if gate {
		about = nil
	}
	var verdict error
	err := m.team.AwaitOn(context.Background(), doorbell.Collective, about, func() bool {
		if ready() {
			return true
		}
		if !gate {
			verdict = m.verdict(name)
		}
		return verdict != nil
	})
	if err = cmp.Or(verdict, err); isUnmatched(err) {
		m.cut(err)
	} else if err != nil {
		_ = m.fail(err) // the streams report it
	}
}

// Wake is for a kernel in Go.
func (m *monitor) Wake(place int) { m.team.Wake(m.route.first + place) }

// Fail is for a kernel in Go.
func (m *monitor) Fail(cause error, earlier bool) {
	if earlier {
		cause = m.earlierFailure(cause)
	}
	_ = m.fail(cause) // the streams report it
}

// verdict returns why the kernel that lingers cannot finish, if that is known.
func (m *monitor) verdict(name func() string) error {
	cause := m.control.Cause.Load()
	if cause == 0 && !m.heard.Load() && m.control.Release.Load() == 0 {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	run, own := m.control.Runs.Load(), fused.Load(&m.control.Own)
	switch tag := own[3]; {
	case m.cutBy != nil:
		return m.cutBy
	case m.sealed:
		return errClosed
	case m.control.Waiting.Load() != run+1:
		return nil
	case run >= m.runLimit:
		return m.closedBefore(m.order, m.closer, name)
	case tag < inGraph:
		if err := m.stranded(m.order, tag-1, name); err != nil {
			return err
		}
	}
	switch peer, theirs := m.route.first+int(m.control.Peer.Load()), fused.Load(&m.control.Theirs); {
	case cause == fused.Earlier:
		at := slices.IndexFunc(m.order.calls, func(k *call) bool { return k.tag == own[3] })
		if at >= 0 {
			return m.earlierFailure(memkind.Failure(m.order.calls[at].stream))
		} else if own[3] >= inGraph {
			return m.earlierFailure(cmp.Or(memkind.Failure(m.capturedOn), errors.New("another graph has failed")))
		}
		return nil
	case cause == fused.Counts:
		size := uint64(elem.SizeOf(own[1]))
		return m.team.WrongPart(int(theirs[0]), int(theirs[1]/size), int(theirs[2]), int(theirs[3]/size))
	case cause == fused.Overlap:
		return fmt.Errorf("%w: on %s, a graph and another call of the communicator ran at once: wait for one first",
			errs.ErrMismatch, m.team.Self())
	case cause != fused.Mismatch || own[3] != theirs[3] && max(own[3], theirs[3]) < inGraph: // word of a refusal is on its way
		return nil
	case m.tellCounts(peer, own, theirs):
		return nil
	default:
		alike := m.describe(own, m.rank, false) == m.describe(theirs, peer, false) ||
			m.order.peer != everyone && labelIn(own).describe("", 0, false) == labelIn(theirs).describe("", 0, false)
		return m.team.Mismatch(m.rank, m.describe(own, m.rank, alike)+m.placeOf(own[3]), peer, m.describe(theirs, peer, alike))
	}
}

// placeOf is message.place for the call with a tag. The caller holds c.mu.
func (m *monitor) placeOf(tag uint64) string {
	for _, k := range m.order.calls {
		if own, ok := k.job.(*message); ok && k.tag == tag {
			return own.place()
		}
	}
	return ""
}

// describe names the call that a member's kernel has a signature for.
func (m *monitor) describe(s fused.Signature, member int, withHash bool) (name string) {
	switch peer := m.order.peer; {
	case peer == everyone:
		name = collective.SignatureOf([3]uint64(s[:3])).Describe(withHash)
	case member != m.rank:
		name = labelIn(s).describe("Send", m.rank, withHash)
	case m.sends():
		name = labelIn(s).describe("Send", peer, withHash)
	default:
		name = labelIn(s).describe("Recv", peer, withHash)
	}
	if s[3] >= inGraph {
		name += fmt.Sprintf(" as captured call %d", s[3]-inGraph)
	}
	return name
}

// cut fails the streams of the monitor's calls, and then lets their kernels leave. It may be repeated.
func (m *monitor) cut(cause error) {
	m.cutting.Lock()
	defer m.cutting.Unlock()
	m.mu.Lock()
	if m.sealed {
		m.mu.Unlock()
		return
	}
	m.prune()
	m.cutBy = cmp.Or(m.cutBy, cause)
	calls, capturedOn := slices.Clone(m.order.calls), m.capturedOn
	m.mu.Unlock()

	for _, k := range calls {
		name := k.job.String()
		if own, ok := k.job.(*message); ok && own.group != nil && !isUnmatched(cause) { // any entry may be the cause
			name = "Group"
		}
		m.failCall(k.stream, k.number, name, cause) // none is released yet, so one that has ended meanwhile has ended well
	}
	release := max(m.control.Release.Load(), 1)
	if run, own := m.control.Runs.Load(), fused.Load(&m.control.Own); m.lingers() && own[3] >= inGraph {
		memkind.FailExposed(m.kind, m.blame(capturedOn, m.describe(own, m.rank, false), cause))
		release = run + 1
	}
	m.control.Release.Store(release)
	for _, k := range calls {
		if k.oneKernel {
			k.end(false)
		}
	}
	m.table.Engine.Ring()
}

// seal lets every kernel leave from now on, and parts the Comm from its pinned memory. It may be repeated.
func (c *Comm) seal() {
	c.mu.Lock()
	quiet, replays, failure := c.quiet(), c.captured && !c.replayed && !c.sealed, cmp.Or(c.failure, engine.ErrClientClosed)
	if c.stopWaiting != nil {
		c.stopWaiting()
	}
	c.mu.Unlock()
	if replays { // some may be yet to run, and will do nothing
		memkind.FailExposed(c.kind, fmt.Errorf("ccl: any replay on %s: %w", c.team.Self(), failure))
	}
	if !quiet {
		_ = c.fail(engine.ErrClientClosed) // a Close of its own has failed it before
	}
	c.cutting.Lock()
	c.mu.Lock()
	for _, m := range c.monitors {
		if !c.sealed {
			m.control.Release.Store(math.MaxUint64)
		}
	}
	c.sealed = true
	c.cutting.Unlock()
	c.table.Engine.Ring()
	for c.running > 0 { // a step whose turn is still to come will see the failure, and touch nothing
		c.idle.Wait()
	}
	c.mu.Unlock()
	c.letGoOfPeers()
}
