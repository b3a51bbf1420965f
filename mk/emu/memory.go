package emu

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A mapping is the State of a Memory: part of an allocation, as one device may use it.
type mapping struct {
	*allocation
	user          *device
	offset, bytes int
	owns          bool // it may be freed
}

// A wrapper is the State of a segment over existing memory.
type wrapper struct {
	device    *device
	destroyed atomic.Bool
}

func (d *device) mappingOf(call string, m mk.Memory) (*mapping, error) {
	mapped, ok := m.State.(*mapping)
	switch {
	case !ok:
		return nil, misuse(call, "the memory is not this class's")
	case mapped.user != d:
		return nil, misuse(call, "address %#x belongs to another kind, %s", m.Addr, mapped.user)
	}
	return mapped, nil
}

// An operand is a span that has been checked.
type operand struct {
	*allocation // nil for ordinary host memory
	bytes       []byte
}

func (o operand) onDevice() bool { return o.allocation != nil && o.origin != pinned }

func (o operand) word() *atomic.Uint64 { return (*atomic.Uint64)(raw.Data(o.bytes)) }

func (d *device) operandOf(call string, s mk.Span) (o operand, err error) {
	o.bytes = s.Memory.Host
	if s.Memory.Host == nil || s.Memory.State != nil || s.Memory.Addr != 0 {
		mapped, err := d.mappingOf(call, s.Memory)
		if err != nil {
			return o, err
		}
		o = operand{mapped.allocation, mapped.data[mapped.offset:][:mapped.bytes]}
	}
	if s.Offset < 0 || s.Bytes < 0 || s.Bytes > len(o.bytes)-s.Offset {
		return o, misuse(call, "%d bytes at offset %d are out of bounds (%d bytes)", s.Bytes, s.Offset, len(o.bytes))
	}
	o.bytes = o.bytes[s.Offset:][:s.Bytes:s.Bytes]
	return o, nil
}

// deviceOperand is operandOf for memory that must be on a device.
func (d *device) deviceOperand(call string, s mk.Span) (operand, error) {
	o, err := d.operandOf(call, s)
	if err == nil && !o.onDevice() {
		err = misuse(call, "host memory was passed as device memory")
	}
	return o, err
}

func alloc(call string, handle mk.Device, from origin, bytes int) (mk.Memory, error) {
	d, err := deviceOf(call, handle)
	if err != nil {
		return mk.Memory{}, err
	}
	a, err := d.allocate(call, from, bytes)
	if err != nil {
		return mk.Memory{}, err
	}
	return a.memory(), nil
}

// claim checks that memory of one of the given origins may be freed, once.
func (d *device) claim(call string, m mk.Memory, inOrder bool, origins ...origin) (*allocation, error) {
	mapped, err := d.mappingOf(call, m)
	switch {
	case err != nil:
		return nil, err
	case !mapped.owns || !slices.Contains(origins, mapped.origin):
		return nil, misuse(call, "address %#x is not from the matching hook", m.Addr)
	case mapped.exports.Load() > 0:
		return nil, misuse(call, "address %#x is still exported", m.Addr)
	case !inOrder && mapped.phase.Load() == promised:
		return nil, mapped.checkLive(call)
	case mapped.claimed.Swap(true):
		return nil, misuse(call, "address %#x has been freed already", m.Addr)
	}
	return mapped.allocation, nil
}

func free(call string, handle mk.Device, m mk.Memory, origins ...origin) error {
	d, err := deviceOf(call, handle)
	if err != nil {
		return err
	}
	a, err := d.claim(call, m, false, origins...)
	if err != nil {
		return err
	}
	return a.giveBack(call)
}

func segmentCreate(args mk.SegmentCreateArgs) (mk.Memory, error) {
	const call = "SegmentCreate"
	d, err := deviceOf(call, args.Device)
	if err != nil {
		return mk.Memory{}, err
	}
	if args.Wrap == nil {
		return alloc(call, args.Device, segment, args.Bytes)
	}
	o, err := d.deviceOperand(call, *args.Wrap)
	if err = cmp.Or(err, o.checkLive(call)); err != nil {
		return mk.Memory{}, err
	}
	d.count(&d.segments, 1)
	return mk.Memory{State: &wrapper{device: d}}, nil
}

func segmentDestroy(args mk.SegmentDestroyArgs) error {
	const call = "SegmentDestroy"
	if !args.Wrapped {
		return free(call, args.Device, args.Memory, segment)
	}
	d, err := deviceOf(call, args.Device)
	if err != nil {
		return err
	}
	if w, ok := args.Memory.State.(*wrapper); !ok || w.device != d || w.destroyed.Swap(true) {
		return misuse(call, "the memory is not an open, wrapped segment of this kind")
	}
	d.count(&d.segments, -1)
	return nil
}

// wrapMemory takes an address, as [mk.Buf.Addr] gives it, from any kind that is open on the same device.
func wrapMemory(handle mk.Device, native any, bytes int) (mk.Memory, error) {
	const call = "WrapMemory"
	d, err := deviceOf(call, handle)
	if err != nil {
		return mk.Memory{}, err
	}
	addr, ok := native.(uintptr)
	if !ok {
		return mk.Memory{}, misuse(call, "cannot wrap a %T: only a uintptr", native)
	}
	a, offset := findAddress(addr, bytes)
	if a == nil || a.origin == pinned || a.device.index != d.index {
		return mk.Memory{}, misuse(call, "%d bytes at %#x are not within one allocation on %s", bytes, addr, d)
	}
	return mk.Memory{Addr: addr, State: &mapping{allocation: a, user: d, offset: offset, bytes: bytes}}, nil
}

func peerAccess(handle, peerHandle mk.Device, m mk.Memory) (mk.Memory, error) {
	const call = "PeerAccess"
	d, err := deviceOf(call, handle)
	peer, peerErr := deviceOf(call, peerHandle)
	if err = cmp.Or(err, peerErr); err != nil {
		return mk.Memory{}, err
	}
	mapped, err := peer.mappingOf(call, m)
	if err != nil {
		return mk.Memory{}, err
	}
	if !d.reaches(peer) {
		return mk.Memory{}, errors.ErrUnsupported
	}
	m.State = &mapping{allocation: mapped.allocation, user: d, offset: mapped.offset, bytes: mapped.bytes}
	return m, nil
}

// A transfer is a copy that has been checked.
type transfer struct{ dst, src operand }

func (d *device) transferOf(call string, dst, src mk.Span) (transfer, error) {
	to, err := d.operandOf(call, dst)
	from, srcErr := d.operandOf(call, src)
	switch err = cmp.Or(err, srcErr); {
	case err != nil:
	case dst.Bytes != src.Bytes || dst.Bytes == 0:
		err = misuse(call, "cannot copy %d bytes to %d", src.Bytes, dst.Bytes)
	case !to.onDevice() && !from.onDevice():
		err = misuse(call, "both ends are host memory")
	case raw.Overlap(to.bytes, from.bytes):
		err = misuse(call, "the ends overlap")
	}
	return transfer{to, from}, err
}

func (d *device) perform(call string, t transfer) error {
	if err := cmp.Or(d.begin(call, Copies), t.dst.checkLive(call), t.src.checkLive(call)); err != nil {
		return err
	}
	copy(t.dst.bytes, t.src.bytes)
	runtime.KeepAlive(t) // and with it the regions
	return nil
}

func copyNow(handle mk.Device, dst, src mk.Span) error {
	const call = "Copy"
	d, err := deviceOf(call, handle)
	if err != nil {
		return err
	}
	t, err := d.transferOf(call, dst, src)
	if err != nil {
		return err
	}
	return d.perform(call, t)
}
