package main

import (
	"context"
	"errors"
	"unsafe"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/device/gpu"
)

const (
	chunkBytes = 2 << 20 // a multiple of every driver's granularity
	chunks     = 3
)

// memMap uses memory that is mapped in chunks, as PyTorch's expandable segments are, as a segment and in a collective.
func memMap(ctx context.Context, w *worker) {
	d := must(w.driver())
	if !d.library.Find(d.memory + "AddressReserve").Found() {
		check(skip("the driver cannot map memory in chunks"))
	}
	base, release := d.mapChunks()
	const n = (chunks - 1) * chunkBytes / 4
	b := must(d.wrap(w.kind, base+chunkBytes/2, n)) // which starts and ends inside a chunk
	segment, starts, peer := must(gex.WrapSegment(w.Client, b)), make([]gex.Ptr[float32], 2), 1-w.Rank()
	check(coll.AllGather(ctx, w.World(), starts, []gex.Ptr[float32]{segment.At(0)}))

	w.step("Put across the chunks")
	check(gex.Put(w.Client, starts[peer], numbers(to[float32], n, w.Rank(), 0)))
	check(w.World().Barrier(ctx))
	want := numbers(to[float32], n, peer, 0)
	during("Put", func() { check(holds(b, want)) })
	switch _, mapped := gex.BufOf(w.Client, starts[peer], n); {
	case mapped:
		message{Note: "the peer's chunks were mapped"}.send()
	case w.shared && w.Nbrhd().Size() == w.Size():
		check(errors.New("the driver did not map a peer's chunks on the same device, so transfers go through the host"))
	default:
		message{Note: "the peer's chunks were reached through the host"}.send()
	}

	w.step("AllReduce across the chunks")
	m := w.join(ctx, w.World())
	during("AllReduce", func() {
		check(coll.AllReduce(ctx, m.team, want, want, gex.Sum))
		check(ccl.AllReduce(m.comm, b, b, gex.Sum, m.stream))
		check(m.stream.Sync(ctx))
		check(holds(b, want))
	})
	check(errors.Join(m.close(ctx), w.World().Barrier(ctx), segment.Close()))
	release()
}

// mapChunks reserves a range, and fills it with chunks that other processes may import.
func (d *driver) mapChunks() (base uintptr, release func()) {
	const pinned, bytes = 1, chunks * chunkBytes
	device := int32(must(d.device(d.kind)))
	properties := [8]int32{pinned, gpu.HandleDescriptor, gpu.LocationDevice, device} // a CUmemAllocationProp
	access := gpu.Access{Type: gpu.LocationDevice, Device: device, Flags: gpu.AccessReadWrite}
	var handles [chunks]uintptr
	d.within(func() {
		check(d.call(d.memory+"AddressReserve", uintptr(unsafe.Pointer(&base)), bytes, 0, 0, 0))
		for i := range uintptr(chunks) {
			check(d.call(d.memory+"Create", uintptr(unsafe.Pointer(&handles[i])), chunkBytes, uintptr(unsafe.Pointer(&properties)), 0))
			check(d.call(d.memory+"Map", base+i*chunkBytes, chunkBytes, 0, handles[i], 0))
			check(d.call(d.memory+"SetAccess", base+i*chunkBytes, chunkBytes, uintptr(unsafe.Pointer(&access)), 1))
		}
	})
	return base, func() {
		d.within(func() {
			for i := range uintptr(chunks) {
				check(d.call(d.memory+"Unmap", base+i*chunkBytes, chunkBytes))
				check(d.call(d.memory+"Release", handles[i]))
			}
			check(d.call(d.memory+"AddressFree", base, bytes))
		})
	}
}
