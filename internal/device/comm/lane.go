package comm

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/mk"
)

// A lane is the host's side of the kernels of one order. It implements [fused.Host]. A kernel that ends well needs nothing
// of it. For one that waits long, a goroutine waits too, so that deaths, stalls and deadlocks are found as for any call.
type lane struct {
	*Comm
	order   *order
	index   int
	control *fused.Control
	span    mk.Span // of control

	// Comm.mu guards these.
	cutBy      error
	attended   bool
	captures   uint64
	capturedOn *mk.Stream
	runLimit   uint64 // how many kernels a member that has closed ran
	closer     int    // that member
}

// addLane returns an order's lane, if its calls launch kernels. The caller holds c.mu.
func (c *Comm) addLane(o *order) *lane {
	place, near := c.route.inGroup(o.peer)
	if o.lane != nil || c.route.device == nil || o.peer != everyone && !near || c.sealed {
		return o.lane
	}
	index := fused.Collectives
	switch {
	case o.peer == everyone:
	case o == &c.pairs[o.peer].sends:
		index = fused.SendsTo(place)
	default:
		index = fused.RecvsFrom(place)
	}
	o.lane = &lane{Comm: c, order: o, index: index, runLimit: math.MaxUint64}
	o.lane.control, o.lane.span = c.space.control(index)
	c.lanes = append(c.lanes, o.lane)
	return o.lane
}

// prune forgets the calls whose kernels have ended well. The caller holds c.mu.
func (l *lane) prune() {
	for o := l.order; !l.sealed && len(o.calls) > 0 && o.calls[0].oneKernel && o.calls[0].tag <= l.control.Serial.Load(); {
		o.remove(o.calls[0], true)
	}
}

// lingers reports whether a kernel is running that has waited for long, or given up.
func (l *lane) lingers() bool { return l.control.Waiting.Load() == l.control.Runs.Load()+1 }

// reached returns the number of the latest collective whose kernel is known to have started.
func (c *Comm) reached() (number uint64, byKernels bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.collectives.lane
	if l == nil || c.sealed || c.route.protocol != byKernel {
		return 0, false
	}
	return max(l.control.Waiting.Load(), l.control.Runs.Load()) - 1, true
}

// watchEvery is how often the lanes are polled.
const watchEvery = time.Millisecond

// watch makes sure that the lanes are polled while a kernel may run. The caller holds c.mu.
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
	for _, l := range c.lanes {
		if run := l.control.Runs.Load(); !l.attended && l.lingers() {
			l.attended = true
			c.running++
			go l.attendRun(run)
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

func (l *lane) attendRun(run uint64) {
	defer l.rest()
	ended := func() bool { return l.control.Runs.Load() != run }
	l.attend(false, ended)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.attended = false
}

// Attend is for a kernel in Go.
func (l *lane) Attend(late int, ready func() bool) {
	for !ready() {
		l.attend(late < 0, ready)
	}
}

// attend waits until ready, or else releases the kernel.
func (l *lane) attend(gate bool, ready func() bool) {
	name := func() string { return l.describe(fused.Load(&l.control.Own), l.rank, false) }
	about := func() engine.About {
		var number uint64
		if l.order.peer == everyone && l.route.protocol == byKernel {
			number = l.control.Runs.Load()
		}
		return l.team.About(name(), number, l.route.first+int(l.control.Late.Load()))
	}
	if gate {
		about = nil
	}
	var verdict error
	err := l.team.AwaitOn(context.Background(), doorbell.Collective, about, func() bool {
		if ready() {
			return true
		}
		if !gate {
			verdict = l.verdict(name)
		}
		return verdict != nil
	})
	if err = cmp.Or(verdict, err); isUnmatched(err) {
		l.cut(err)
	} else if err != nil {
		_ = l.fail(err) // the streams report it
	}
}

// Wake is for a kernel in Go.
func (l *lane) Wake(place int) { l.team.Wake(l.route.first + place) }

// Fail is for a kernel in Go.
func (l *lane) Fail(cause error, earlier bool) {
	if earlier {
		cause = l.earlierFailure(cause)
	}
	_ = l.fail(cause) // the streams report it
}

// verdict returns why the kernel that lingers cannot finish, if that is known.
func (l *lane) verdict(name func() string) error {
	cause := l.control.Cause.Load()
	if cause == 0 && !l.heard.Load() && l.control.Release.Load() == 0 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	own := fused.Load(&l.control.Own)
	switch tag := own[3]; {
	case l.cutBy != nil:
		return l.cutBy
	case l.sealed:
		return errClosed
	case !l.lingers():
		return nil
	case l.control.Runs.Load() >= l.runLimit:
		return l.closedBefore(l.order, l.closer, name)
	case tag < inGraph:
		if err := l.stranded(l.order, tag-1, name); err != nil {
			return err
		}
	}
	switch peer, theirs := l.route.first+int(l.control.Peer.Load()), fused.Load(&l.control.Theirs); {
	case cause == fused.Earlier:
		at := slices.IndexFunc(l.order.calls, func(k *call) bool { return k.tag == own[3] })
		if at < 0 {
			return nil
		}
		return l.earlierFailure(memkind.Failure(l.order.calls[at].stream))
	case cause == fused.Overlap:
		return fmt.Errorf("%w: on %s, a graph and another call of the communicator ran at once: wait for one first",
			errs.ErrMismatch, l.team.Self())
	case cause != fused.Mismatch || own[3] != theirs[3] && max(own[3], theirs[3]) < inGraph: // word of a refusal is on its way
		return nil
	default:
		alike := l.describe(own, l.rank, false) == l.describe(theirs, peer, false) ||
			l.order.peer != everyone && labelIn(own).describe("", 0, false) == labelIn(theirs).describe("", 0, false)
		return l.team.Mismatch(l.rank, l.describe(own, l.rank, alike), peer, l.describe(theirs, peer, alike))
	}
}

// describe names the call that a member's kernel has a signature for.
func (l *lane) describe(s fused.Signature, member int, withHash bool) (name string) {
	sends := l.index < fused.RecvsFrom(0)
	switch peer := l.order.peer; {
	case peer == everyone:
		name = collective.SignatureOf([3]uint64(s[:3])).Describe(withHash)
	case member != l.rank:
		name = labelIn(s).describe("Send", l.rank, withHash)
	case sends:
		name = labelIn(s).describe("Send", peer, withHash)
	default:
		name = labelIn(s).describe("Recv", peer, withHash)
	}
	if s[3] >= inGraph {
		name += fmt.Sprintf(" as captured call %d", s[3]-inGraph)
	}
	return name
}

// cut fails the streams of the lane's calls, and then lets their kernels leave. It may be repeated.
func (l *lane) cut(cause error) {
	l.cutting.Lock()
	defer l.cutting.Unlock()
	l.mu.Lock()
	if l.sealed {
		l.mu.Unlock()
		return
	}
	l.prune()
	l.cutBy = cmp.Or(l.cutBy, cause)
	calls := slices.Clone(l.order.calls)
	l.mu.Unlock()

	for _, k := range calls {
		memkind.Fail(k.stream, k.number, l.blame(k.stream, k.job.String(), cause))
	}
	release := max(l.control.Release.Load(), 1)
	if run, own := l.control.Runs.Load(), fused.Load(&l.control.Own); l.lingers() && own[3] >= inGraph {
		memkind.FailExposed(l.kind, l.blame(l.capturedOn, l.describe(own, l.rank, false), cause))
		release = run + 1
	}
	l.control.Release.Store(release)
	for _, k := range calls {
		if k.oneKernel {
			k.end(false)
		}
	}
	l.table.Engine.Ring()
}

// seal lets every kernel leave from now on, and parts the Comm from its pinned memory. It may be repeated.
func (c *Comm) seal() {
	c.mu.Lock()
	quiet := c.quiet()
	c.mu.Unlock()
	if !quiet {
		_ = c.fail(engine.ErrClientClosed) // a Close of its own has failed it before
	}
	c.cutting.Lock()
	c.mu.Lock()
	for _, l := range c.lanes {
		if !c.sealed {
			l.control.Release.Store(math.MaxUint64)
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
