package ze

import (
	"fmt"

	"github.com/gogex/gogex/mk"
)

const className = "ze"

func deviceOf(d mk.Device) *device { return d.State.(*device) }

func errNotFromHere(native any) error {
	return fmt.Errorf("cannot wrap a %T: use the functions of package ze", native)
}

// Level Zero has no stream-ordered allocation, and no wait for a whole device.
func init() {
	mk.Register(&mk.Class{
		Name:    className,
		Count:   count,
		Create:  create,
		Destroy: func(a mk.DestroyArgs) error { return deviceOf(a.Device).destroy() },
		Format:  func(d mk.Device) string { return fmt.Sprintf("%s:%d (%s)", className, d.Index, deviceOf(d)) },

		SegmentCreate: func(a mk.SegmentCreateArgs) (mk.Memory, error) {
			return deviceOf(a.Device).createSegment(a.Bytes, a.Wrap)
		},
		SegmentDestroy: func(a mk.SegmentDestroyArgs) error { return deviceOf(a.Device).destroySegment(a.Memory) },

		Alloc:       func(d mk.Device, bytes int) (mk.Memory, error) { return deviceOf(d).alloc(bytes) },
		Free:        func(d mk.Device, m mk.Memory) error { return deviceOf(d).free(m) },
		AllocPinned: func(d mk.Device, bytes int) (mk.Memory, error) { return deviceOf(d).allocPinned(bytes) },
		FreePinned:  func(d mk.Device, m mk.Memory) error { return deviceOf(d).free(m) },
		WrapMemory: func(d mk.Device, native any, bytes int) (mk.Memory, error) {
			return deviceOf(d).wrapMemory(native, bytes)
		},

		Copy: func(d mk.Device, dst, src mk.Span) error { return deviceOf(d).copyNow(dst, src) },
		PeerAccess: func(d, peer mk.Device, m mk.Memory) (mk.Memory, error) {
			return deviceOf(d).peerAccess(deviceOf(peer), m)
		},

		Export:   func(d mk.Device, s mk.Span) (mk.Handle, error) { return deviceOf(d).export(s) },
		Unexport: func(d mk.Device, h mk.Handle) error { return deviceOf(d).unexport(h) },
		Import: func(d mk.Device, h mk.Handle, bytes int) (mk.Span, error) {
			return deviceOf(d).importSpan(h, bytes)
		},
		Unimport: func(d mk.Device, m mk.Memory) error { return deviceOf(d).unimport(m.State.(mapping)) },
		Expose:   func(d mk.Device, s mk.Span) (mk.Exposure, error) { return deviceOf(d).expose(s) },

		StreamCreate:  streamCreate,
		StreamDestroy: func(_ mk.Device, s any) error { return s.(*stream).close() },
		CopyAsync:     func(_ mk.Device, s any, dst, src mk.Span) error { return s.(*stream).copyAsync(dst, src) },
		Reduce:        func(a mk.ReduceArgs) error { return a.Stream.(*stream).reduce(a) },
		Mean:          func(a mk.ReduceArgs) error { return a.Stream.(*stream).reduce(a) },

		EventRecord:     func(_ mk.Device, s any) (any, error) { return s.(*stream).record() },
		EventWait:       func(_ mk.Device, e any) error { return e.(event).wait() },
		EventQuery:      func(_ mk.Device, e any) (bool, error) { return e.(event).query() },
		EventDestroy:    func(d mk.Device, e any) error { return deviceOf(d).events.put(e.(event)) },
		StreamWaitEvent: func(_ mk.Device, s, e any) error { return s.(*stream).waitFor(e.(event)) },

		Hold:        func(_ mk.Device, s any) (any, error) { return s.(*stream).hold() },
		Release:     func(_ mk.Device, e any) error { return e.(event).signal() },
		HoldDestroy: func(d mk.Device, e any) error { return deviceOf(d).events.put(e.(event)) },
	})
}
