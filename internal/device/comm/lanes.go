package comm

import (
	"cmp"
	"context"
	"slices"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A group's lanes within reach of the kernel are one launch, and each of the others has a goroutine during one step of the
// host. A stream copies in a fixed order, while peers may come in any. So the stream stages all that those lanes send, and
// delivers all that they have received. What cannot be staged is streamed, as relay.go has it.

// stageBytes is the most that a group stages, unless it has a launch too. That would keep the stream from relaying.
const stageBytes = 32 << 20

// A traffic is the job of a group's script, which has an order to itself.
type traffic struct {
	*group
	hosted   []*lane
	launched []*lane
	culprit  *message // the half that had no match, for the stream's error
}

func (t *traffic) String() string {
	if t.culprit != nil {
		return t.culprit.String()
	}
	return "Group"
}

// plan also returns the call of the group's script, if it has one.
func (g *group) plan() (lead *call, p memkind.Plan) {
	t := &traffic{group: g}
	for _, l := range g.lanes {
		for _, m := range l.halves {
			l.doom = cmp.Or(l.doom, m.doom(l.gone))
		}
		if l.doom == nil && l.halves[0].oneKernel {
			t.launched = append(t.launched, l)
		} else {
			t.hosted = append(t.hosted, l)
		}
	}
	if t.hosted == nil {
		p = g.launchOnly(t.launched)
	} else {
		lead = &call{Comm: g.Comm, job: t, order: new(order), stream: g.stream}
		g.mu.Lock()
		for _, l := range t.hosted {
			for _, m := range l.halves {
				m.oneKernel = false
			}
		}
		lead.order.calls = []*call{lead}
		g.pending++
		g.mu.Unlock()
		p = t.plan(lead)
	}
	for _, l := range g.lanes {
		if p.Wait = g.waitBefore(p.Holding, l.before, p.Wait); l.before != nil && l.before.stream == g.stream {
			l.before = nil
		}
	}
	return lead, p
}

func (g *group) markEnqueued() {
	for _, m := range g.halves {
		m.enqueued.Store(true)
	}
	g.table.Engine.Ring()
}

func (g *group) launchEntries(lanes []*lane) int {
	if len(g.halves) <= fused.InlineHalves {
		return 1
	}
	return 2 + len(g.halves)/fused.InlineHalves + len(lanes)
}

func (g *group) launchOnly(lanes []*lane) memkind.Plan {
	return memkind.Plan{Holding: private.NoSteps, Entries: g.launchEntries(lanes), Run: func(t memkind.Turn) {
		g.launch(t, lanes)
		g.markEnqueued()
	}}
}

// launch enqueues the kernel of some lanes, if there are any.
func (g *group) launch(t memkind.Turn, lanes []*lane) {
	if len(lanes) == 0 {
		return
	}
	for i := 0; i < len(lanes) && len(g.halves) > fused.InlineHalves; i++ {
		if m, reader := lanes[i].halves[0], g.tableReader(lanes[i]); reader != 0 {
			m.call.launch(t, fused.Scalars{Shape: fused.Gate, Serial: reader}, memkind.Buf{}, memkind.Buf{})
		}
	}
	t.Launch(func(queue any, failedAt mk.Span, number uint64) error {
		calls := make([][]fused.Call, len(lanes))
		var err error
		add := func(i int, m *message, s fused.Scalars, dst, src memkind.Buf) {
			s.Number = number - 1 // a half that has no match fails the stream, and the others go on
			calls[i] = append(calls[i], fused.Call{Scalars: s, FailedAt: failedAt})
			err = cmp.Or(err, m.complete(&calls[i][len(calls[i])-1], dst, src))
		}
		for i, l := range lanes {
			if l.before != nil {
				add(i, l.halves[0], fused.Scalars{Shape: fused.Gate, Serial: l.before.tag}, memkind.Buf{}, memkind.Buf{})
			}
			for _, m := range l.halves {
				s, dst, src := m.launch()
				add(i, m, s, dst, src)
			}
			l.before = nil
		}
		if err != nil {
			return err
		}
		return g.route.device.LaunchGroup(queue, calls)
	})
	if t.Err() != nil && !t.Ahead() && g.halves[0].tag < inGraph {
		_ = g.fail(t.Err()) // which the call has returned too soon to do
	}
}

// tableReader returns the tag of a call on another stream that may be reading a lane's table, or 0.
func (g *group) tableReader(l *lane) uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	own := l.halves[0]
	for _, k := range slices.Backward(own.order.calls) {
		if m, _ := k.job.(*message); own.tag < inGraph && k.tag < own.tag && m.group != nil && len(m.group.halves) > fused.InlineHalves {
			if k.stream == g.stream {
				break
			}
			return k.tag
		}
	}
	return 0
}

func (t *traffic) plan(lead *call) memkind.Plan {
	var staged []*message
	rooms, bytes, bounced := make([]int, len(t.halves)), 0, false // where each half lies in the ring
	for _, l := range t.hosted {
		for i := 0; i < len(l.halves) && l.doom == nil && t.kind != mk.Host; i++ {
			m := l.halves[i]
			_, bounces := m.bounces()
			staged, rooms[m.entry], bounced = append(staged, m), bytes, bounced || bounces
			bytes += raw.RoundUp(m.buf.Len(), raw.CacheLine)
		}
	}
	if t.launched == nil && (bounced || bytes > stageBytes) {
		return t.streamed(lead)
	}
	return lead.script(len(staged)+2+t.launchEntries(t.launched), bytes, func(x script) {
		room := func(m *message) memkind.Buf {
			if t.kind == mk.Host {
				return m.buf
			}
			return part(x.Ring(), rooms[m.entry], m.buf.Len())
		}
		for _, m := range staged {
			if m.sends {
				x.Copy(room(m), m.buf)
			}
		}
		t.besideLaunch(x, func() error {
			return t.run(x, func(_ int, m *message) error { return m.transfer(room(m).Local(), 0) })
		})
		for _, m := range staged {
			if !m.sends {
				x.Deliver(m.buf, room(m))
			}
		}
		t.markEnqueued()
	})
}

// besideLaunch has the host do a step while the stream runs the group's kernel.
func (t *traffic) besideLaunch(x script, step func() error) {
	if x.Ahead() || t.launched == nil {
		await := x.Start(step)
		t.launch(x, t.launched)
		await()
		return
	}
	result := make(chan error, 1)
	x.Start(func() error { // here Start returns only when its step has
		go func() { result <- step() }()
		return nil
	})()
	t.launch(x, t.launched)
	x.Start(func() error { return <-result })()
}

// run is the host's step. Each half ends as soon as it has moved, since a call on another stream may be next in its order.
func (t *traffic) run(x script, move func(lane int, m *message) error) error {
	defer func() {
		for _, l := range t.hosted {
			for _, m := range l.halves {
				m.end(false)
			}
		}
	}()
	return x.step(func() error {
		stopped := make([]*message, len(t.hosted))
		failures := errs.AtOnce(len(t.hosted), func(i int) (err error) {
			if stopped[i], err = t.hosted[i].run(func(m *message) error { return move(i, m) }); err != nil && !isUnmatched(err) {
				_ = t.fail(err) // which stops the other lanes
			}
			return err
		})
		if at := slices.IndexFunc(failures, func(err error) bool { return err != nil && !isUnmatched(err) }); at >= 0 {
			return failures[at]
		}
		t.culprit = cmp.Or(stopped...)
		return cmp.Or(failures...)
	})
}

// run returns the half that has failed.
func (l *lane) run(move func(*message) error) (*message, error) {
	first, before := l.halves[0], l.before
	if l.before = nil; l.doom != nil {
		return first, first.firstCause(first.order, first.ticket, first.String, l.doom)
	}
	if before != nil {
		if err := first.await(context.Background(), nil, first.rank, func() bool { return before.ended }); err != nil {
			return first, err
		}
	}
	for _, m := range l.halves {
		if err := move(m); err != nil {
			return m, err
		}
		m.end(true)
	}
	return nil, nil
}
