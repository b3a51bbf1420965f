//go:build linux && !gex_portable

package gpu_test

import (
	"errors"
	"fmt"
	"testing"
	"time"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/mk"
)

func TestBadInput(t *testing.T) {
	eachVendorAndHIP(t, "5", func(b *bench) {
		b.wantText(failure(mk.Open(fmt.Sprintf("%s:%d", b.class, b.devices))), "there is no device")
		b.wantText(failure(mk.Open(b.class+":first")), "not a device's number")

		k := b.open(0)
		s := must(k.NewStream())
		const tooMuch, outOfMemory = 1 << 44, 2
		for _, err := range []error{
			failure(mk.Alloc[byte](k, tooMuch)),
			failure(mk.AllocAsync[byte](s, tooMuch)),
			failure(memkind.NewSegment(k, tooMuch)),
		} {
			b.wantCode(err, outOfMemory)
			b.wantText(err, b.outOfMemory)
			b.wantIs(err, errs.ErrNoMemory)
		}
		if b.double { // a real driver would try to pin it
			err := failure(mk.AllocPinned[byte](k, tooMuch))
			b.wantCode(err, outOfMemory)
			b.wantIs(err, errs.ErrNoMemory)
		}

		buf := b.upload(k, 1)
		b.check(s.Close())
		b.wantIs(mk.CopyAsync(s, buf, mk.Of([]byte{2})), errs.ErrClosed)
		b.check(buf.Free())
		b.wantIs(buf.Free(), errs.ErrClosed)

		segment := must(memkind.NewSegment(k, 0))
		b.wantText(k.Close(), "segment")
		b.check(segment.Destroy())
	})
}

func TestSegmentsAreZeroedAndSynchronous(t *testing.T) {
	eachVendor(t, func(b *bench) {
		k := b.open(0)
		d := b.deviceOf(k)
		made := must(b.hooks.SegmentCreate(mk.SegmentCreateArgs{Device: d, Bytes: 3}))
		b.wantBytes(must(b.wrapPointer(k, made.Addr, 3)), 0, 0, 0)
		own := b.upload(k, 1, 2, 3)
		wrap := func(s mk.Span) error {
			return failure(b.hooks.SegmentCreate(mk.SegmentCreateArgs{Device: d, Bytes: s.Bytes, Wrap: &s}))
		}
		b.check(wrap(b.spanOf(must(b.wrapPointer(k, own.Addr()+1, 2)))))
		b.wantBytes(own, 1, 2, 3)
		for _, address := range []uintptr{made.Addr, own.Addr()} {
			if b.class == "hip" && !b.library.Find("hipPointerSetAttribute").Found() {
				break
			}
			var on uint32
			if b.call(k, b.attribute, uintptr(unsafe.Pointer(&on)), gpu.PointerSyncMemops, address); on != 1 {
				b.Errorf("%#x lacks SYNC_MEMOPS", address)
			}
		}
		b.check(b.hooks.SegmentDestroy(mk.SegmentDestroyArgs{Device: d, Memory: made}))

		s := must(k.NewStream())
		pooled := must(mk.AllocAsync[byte](s, 3))
		b.check(s.Sync(b.Context()), wrap(b.spanOf(pooled)))
		b.wantText(wrap(mk.Span{Memory: mk.Memory{Host: make([]byte, 1)}, Bytes: 1}), "host memory")
	})
}

// The double of HIP lets a stream wait only on memory in which a running kernel would see a change.
func TestCoherentMemory(t *testing.T) {
	eachVendor(t, func(b *bench) {
		k := b.open(0)
		d, s := b.deviceOf(k), must(k.NewStream())
		made := must(b.hooks.SegmentCreate(mk.SegmentCreateArgs{Device: d, Bytes: 8, Coherent: true}))
		b.wantBytes(must(b.wrapPointer(k, made.Addr, 8)), make([]byte, 8)...)
		if b.double {
			pinned := must(mk.AllocPinned[uint64](k, 1)).Local()
			pinned[0] = 0
			wait := map[string]string{"cuda": "cuStreamWaitValue64_v2", "hip": "hipStreamWaitValue64"}[b.class]
			for _, word := range []uintptr{made.Addr, uintptr(unsafe.Pointer(&pinned[0]))} {
				b.call(k, wait, must(b.stream(s)), word, 0, gpu.WaitAtLeast, ^uintptr(0))
			}
		}
		b.check(s.Sync(b.Context()), b.hooks.SegmentDestroy(mk.SegmentDestroyArgs{Device: d, Memory: made}))
	})
}

// sumAcross adds memory of each origin on the last device to some on the first.
func sumAcross(b *bench) {
	k, peer := b.open(0), b.open(b.devices-1)
	s, peerStream := must(k.NewStream()), must(peer.NewStream())
	pooled := must(mk.AllocAsync[byte](peerStream, 2))
	b.check(mk.CopyAsync(peerStream, pooled, mk.Of([]byte{10, 20})), peerStream.Sync(b.Context()))
	sum := b.upload(k, 1, 2)
	wrapped := must(b.wrapPointer(peer, pooled.Addr(), 2))
	for _, source := range []mk.Buf[byte]{b.upload(peer, 100, 200), pooled, wrapped} {
		b.check(mk.ReduceAsync(s, sum, mk.Sum, sum, source))
	}
	b.check(s.Sync(b.Context()), mk.FreeAsync(peerStream, pooled))
	b.wantBytes(sum, 121, 242)
}

func (b *bench) reach(k *mk.Kind, buf mk.Buf[byte]) error {
	return failure(b.hooks.PeerAccess(b.deviceOf(k), b.deviceOf(buf.Kind()), b.spanOf(buf).Memory))
}

// tryOptionalHooks returns what Hold, AllocAsync, Reduce and PeerAccess say.
func tryOptionalHooks(b *bench) []error {
	k := b.open(0)
	d, s := b.deviceOf(k), must(mk.StreamOf(must(k.NewStream()), b.class))
	span := b.spanOf(b.upload(k, 1))
	hold, holdErr := b.hooks.Hold(d, s)
	if holdErr == nil {
		b.check(b.hooks.Release(d, hold))
	}
	m, allocErr := b.hooks.AllocAsync(d, s, 1)
	if allocErr == nil {
		b.check(b.hooks.FreeAsync(d, s, m))
	}
	reduceErr := b.hooks.Reduce(mk.ReduceArgs{
		Device: d, Stream: s, Dst: span, Sources: []mk.Span{span}, Type: mk.TypeUint8, Op: mk.Sum,
	})
	return []error{holdErr, allocErr, reduceErr, b.reach(k, b.upload(b.open(b.devices-1), 1))}
}

func TestOptionalHooksDoTheWork(t *testing.T) {
	eachVendor(t, func(b *bench) {
		sumAcross(b)
		sumAcross(b) // with other kinds, for which peer access is on already
		results := tryOptionalHooks(b)
		if b.double {
			b.check(results...)
		}
		b.Log("Hold, AllocAsync, Reduce and PeerAccess gave", results)
		b.check(results[2]) // every device runs the kernels
	})
}

func TestLesserDevicesFallBack(t *testing.T) {
	eachDouble(t, "no-pools,no-waits,no-peers,no-kernels", func(b *bench) {
		sumAcross(b)
		for _, err := range tryOptionalHooks(b) {
			b.wantIs(err, errors.ErrUnsupported)
		}
	})
}

func TestAFailedOpenLeavesNothing(t *testing.T) {
	eachDouble(t, "no-streams", func(b *bench) { b.wantText(failure(mk.Open(b.class)), b.outOfMemory) })
}

func TestAFaultFailsTheStream(t *testing.T) {
	eachDouble(t, "faults", func(b *bench) {
		const illegalAddress = 700
		s := must(b.open(0).NewStream())
		b.wantCode(s.Sync(b.Context()), illegalAddress)
		b.wantCode(must(s.Record()).Wait(b.Context()), illegalAddress)
	})
}

func TestPageableMemoryIsReadInTheStreamsOrder(t *testing.T) {
	eachVendor(t, func(b *bench) {
		k := b.open(0)
		s, host := must(k.NewStream()), mk.Of([]byte{0})
		from, to := b.upload(k, 1), b.upload(k, 2)
		b.check(mk.CopyAsync(s, host, from), mk.CopyAsync(s, to, host), s.Sync(b.Context()))
		b.wantBytes(to, 1)
	})
}

func TestHoldsStopOnlyTheirStreams(t *testing.T) {
	eachVendor(t, func(b *bench) {
		k := b.open(0)
		d, buf := b.deviceOf(k), b.upload(k, 0)
		// The second stream reuses the first one's word. The last is the default stream.
		for _, open := range []func() *mk.Stream{
			func() *mk.Stream { return must(k.NewStream()) },
			func() *mk.Stream { return must(k.NewStream()) },
			func() *mk.Stream { return must(b.wrapStream(k, 0)) },
		} {
			stream := open()
			s := must(mk.StreamOf(stream, b.class))
			var holds, events [3]any
			for i := range holds {
				holds[i], events[i] = must(b.hooks.Hold(d, s)), must(b.hooks.EventRecord(d, s))
			}
			stopsBefore := func(i int) {
				b.check(mk.Copy(buf, mk.Of([]byte{byte(i)})))
				b.wantBytes(buf, byte(i))
				time.Sleep(5 * time.Millisecond)
				if must(b.hooks.EventQuery(d, events[i])) {
					b.Errorf("the stream has passed hold %d", i)
				}
			}
			stopsBefore(0)
			b.check(b.hooks.Release(d, holds[2]))
			stopsBefore(0)
			b.check(b.hooks.Release(d, holds[0]), b.hooks.EventWait(d, events[0]))
			stopsBefore(1)
			b.check(b.hooks.Release(d, holds[1]))
			for _, event := range events {
				b.check(b.hooks.EventWait(d, event), b.hooks.EventDestroy(d, event))
			}
			b.check(stream.Close())
		}
	})
}
