package comm

import (
	"context"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"slices"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/mk"
)

// A protocol is how the members of a Comm work together. It is the same for all calls, so those that differ still meet.
type protocol uint8

// The protocols, from the quickest.
const (
	byKernel  protocol = iota // one kernel for a call
	byRails                   // kernels within each group, and the team between them
	byStreams                 // scripts that read other members' workspaces
	byProxy                   // scripts that give the team their data
	onHosts                   // every member's kind is the host
)

// The paths, as package ccl names them.
const (
	PathKernel       = "kernel"
	PathHierarchical = "hierarchical"
	PathStreams      = "streams"
	PathProxy        = "proxy"
	PathGoroutine    = "goroutine"
	PathHost         = "host"
)

// A route is what has been chosen for a Comm.
type route struct {
	// All members agree on these.
	protocol protocol
	kernels  bool // all reduce on their devices
	direct   bool // kernels may read other members' memory
	channels int

	// The group is the adjacent members whose workspaces this one maps. It may be empty.
	first      int
	workspaces []memkind.Buf
	spans      []mk.Span
	device     fused.Device // nil unless the protocol has its kernel
	inGo       bool
	relay      fused.Relay // or nil

	holding private.Holding
	ahead   bool // a script can be enqueued all at once
	shy     bool // but a held stream might stop another that it waits for
}

// inGroup returns a member's place in this one's group.
func (r *route) inGroup(member int) (place int, ok bool) {
	return member - r.first, uint(member-r.first) < uint(len(r.workspaces))
}

// Path names the way in which this member's collectives run.
func (c *Comm) Path() string {
	switch r := &c.route; {
	case c.kind == mk.Host:
		return PathHost
	case r.protocol == byKernel:
		return PathKernel
	case r.protocol == byRails:
		return PathHierarchical
	case !r.ahead || r.shy:
		return PathGoroutine
	case r.protocol == byStreams:
		return PathStreams
	}
	return PathProxy
}

// Maps reports whether data goes straight from device to device within this member's group.
func (c *Comm) Maps() bool { return len(c.route.workspaces) > 0 }

// What members tell one another as a Comm is made, in three rounds.
type (
	deviceInfo struct {
		process        uint64
		class          uint32
		index          int
		onHost, direct bool
		fused          bool
		traits         fused.Traits
	}
	mappingInfo struct{ mapped, kernels bool }
)

var thisProcess = rand.Uint64()

func exchange[Info any](ctx context.Context, c *Comm, own Info, failure error) ([]Info, error) {
	return collective.Exchange(ctx, c.team, collective.Call{Kind: collective.NewComm}, own, failure, nil)
}

func all[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}

// chooseRoute is collective. Everything that may wait for the device happens here: loading kernels and mapping peers.
func (c *Comm) chooseRoute(ctx context.Context, best protocol) error {
	own, failure := c.describe()
	devices, err := exchange(ctx, c, own, failure)
	if err != nil {
		return err
	}
	r := &c.route
	r.holding, r.protocol = private.AllSteps, onHosts
	if all(devices, func(d deviceInfo) bool { return d.onHost }) {
		return nil
	}
	group := c.propose(devices, best)
	var address rma.Addr
	if !own.onHost {
		if c.space, failure = takeWorkspace(c, group); failure == nil {
			address = c.space.addr
		}
	}
	addresses, err := exchange(ctx, c, address, failure)
	if err != nil {
		return err
	}
	mapped := c.mapGroup(addresses, group)
	kernels := c.probe(ctx)
	mapped = mapped && (r.protocol != byRails || r.holding == private.EachStep) // which alone can launch between its steps
	mappings, err := exchange(ctx, c, mappingInfo{mapped, kernels}, nil)
	if err != nil {
		return err
	}
	r.kernels = all(mappings, func(m mappingInfo) bool { return m.kernels })
	if !all(mappings, func(m mappingInfo) bool { return m.mapped }) {
		r.protocol, r.workspaces = byProxy, nil
	}
	if r.protocol > byRails {
		r.device = nil
	}
	return nil
}

func (c *Comm) describe() (deviceInfo, error) {
	own := deviceInfo{process: thisProcess, onHost: c.kind == mk.Host, direct: !c.team.NoDirect()}
	if own.onHost {
		return own, nil
	}
	s, err := c.kind.NewStream() // which loads the kernels
	if err != nil {
		return own, errors.Unwrap(err)
	}
	device, class := memkind.DeviceOf(c.kind), memkind.ClassOf(c.kind)
	own.class, own.index = crc32.ChecksumIEEE([]byte(class.Name)), device.Index
	c.route.relay, _ = device.State.(fused.Relay)
	if d, ok := device.State.(fused.Device); ok && class.StreamCreate != nil && class.AllocPinned != nil {
		own.traits, err = d.Fused() // the class has warned of kernels that did not load
		own.fused, c.route.device, c.route.inGo = err == nil, d, own.traits.InGo
	}
	return own, s.Close()
}

// propose sets the protocol that the devices suggest, and returns the size of the groups that must map one another.
func (c *Comm) propose(devices []deviceInfo, best protocol) (group int) {
	r, own, class := &c.route, devices[c.rank], memkind.ClassOf(c.kind)
	r.direct, r.channels = all(devices, func(d deviceInfo) bool { return d.direct }), fused.MaxChannels
	r.shy = class.Notify == nil
	for member, d := range devices {
		r.channels = min(r.channels, d.traits.Channels)
		r.shy = r.shy || class.QueueDepth != 0 && member != c.rank && d.process == own.process && d.class == own.class && d.index == own.index
	}
	if group = c.team.Group(); group < c.size {
		group = min(group, fused.MaxMembers)
	}
	alike := all(devices, func(d deviceInfo) bool {
		return d.class == own.class && (class.Import != nil || d.process == own.process)
	})
	spins := r.direct && all(devices, func(d deviceInfo) bool { return d.fused })
	for members := range slices.Chunk(devices, group) {
		for i, d := range members {
			spins = spins && (d.traits.GPU == [16]byte{} || all(members[:i], func(e deviceInfo) bool { return e.traits.GPU != d.traits.GPU }))
		}
	}
	switch whole := group == c.size; {
	case !alike || group > fused.MaxMembers:
	case spins && whole && best <= byKernel:
		r.protocol = byKernel
		return group
	case spins && !whole && group > 1 && best <= byRails:
		r.protocol = byRails
		return group
	case whole && best <= byStreams:
		r.protocol = byStreams
		return group
	}
	r.protocol = byProxy
	return 0
}

// mapGroup reports whether this member's kernels reach the workspaces of its group.
func (c *Comm) mapGroup(addresses []rma.Addr, group int) bool {
	if group == 0 {
		return false
	}
	r := &c.route
	r.first = c.rank / group * group
	for _, address := range addresses[r.first:][:group] {
		buf, here := c.table.Buf(address, fused.WorkspaceBytes(group))
		if !here {
			return false
		}
		span, err := memkind.Reach(c.kind, buf)
		if err != nil {
			return false
		}
		r.workspaces, r.spans = append(r.workspaces, buf), append(r.spans, span)
	}
	return true
}

// probe finds out whether scripts can be enqueued all at once, and reports whether they can reduce on the device.
func (c *Comm) probe(ctx context.Context) (kernels bool) {
	r, class := &c.route, memkind.ClassOf(c.kind)
	kernels = class.Reduce != nil && class.StreamCreate != nil
	if !memkind.CopiesAhead(class) {
		return kernels
	}
	scratch, ahead := c.space.scratch(), false
	works := func(otherwise string, run func(t memkind.Turn)) bool {
		err := c.onNewStream(ctx, func(s *mk.Stream) error {
			return memkind.TakeTurn(s, []memkind.Buf{scratch}, func(memkind.Place) (memkind.Plan, error) {
				return memkind.Plan{Run: run, Holding: private.EachStep, Ring: scratch.Len()}, nil
			})
		})
		if err != nil && !errors.Is(err, errors.ErrUnsupported) && ctx.Err() == nil {
			warn.Once("on %s, ccl %s, as a trial failed: %v", c.kind, otherwise, err)
		}
		return err == nil
	}
	if !works("leaves its copies to the stream's goroutine", func(t memkind.Turn) {
		ahead = t.Ahead()
		t.Start(func() error { return nil })()
		t.Deliver(scratch, t.Ring().Slice(0, scratch.Len()))
	}) {
		return kernels
	}
	r.holding, r.ahead = private.EachStep, ahead
	if r.protocol != byStreams || !kernels {
		return kernels
	}
	return works("reduces on the host", func(t memkind.Turn) { // a device may lack exact floats of either width
		for _, number := range []simd.Type{simd.Int32, simd.Float32, simd.Float64} {
			t.Reduce(scratch, []memkind.Buf{scratch}, number, simd.Avg)
		}
	})
}
