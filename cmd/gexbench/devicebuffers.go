package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// maxWindows is how many nccl-tests visits in its default loop. More would only take longer to fill.
const maxWindows = 20

// deviceBuffers are a collective's on a device. The shaped ones are where the host fills and checks them. Iterations take
// turns at as many windows as fit, as in nccl-tests, so that a call does not find the last one's data in a cache.
type deviceBuffers[T element] struct {
	shaped[T]
	window[T] // of the iteration in hand
	memory    mk.Buf[T]
	windows   []window[T]
	err       error // of prepare
}

type window[T element] struct{ deviceSrc, deviceDst mk.Buf[T] }

// allocate is collective.
func (d *deviceBuffers[T]) allocate(ctx context.Context, j *job, kind *mk.Kind, s shape) (err error) {
	d.shape = s
	if d.buffers, err = newBuffers[T](ctx, j, false); err != nil {
		return err
	}
	release := func(context.Context) error { return d.memory.Free() }
	if j.opts.memory == "slice" {
		d.memory, err = mk.Alloc[T](kind, len(d.all))
	} else {
		var array *gex.Array[T]
		if array, err = gex.Alloc[T](ctx, j.team, kind, len(d.all)); err == nil {
			d.memory, release = array.Buf(), array.Close
		}
	}
	j.closeFirst(release)
	return err
}

func (d *deviceBuffers[T]) prepare(bytes int, seed uint32) {
	d.shaped.prepare(bytes, seed)
	src, dst := d.offsets()
	d.windows, d.err = d.windows[:0], nil
	for i := range min(maxWindows, d.capacity/bytes) {
		rest := d.memory.Slice(i*bytes/sizeOf[T](), d.memory.Len())
		w := window[T]{rest.Slice(src, src+len(d.src)), rest.Slice(dst, dst+len(d.dst))}
		// The source is written last, since the two may overlap.
		d.windows, d.err = append(d.windows, w), cmp.Or(d.err, mk.Copy(w.deviceDst, mk.Of(d.dst)), mk.Copy(w.deviceSrc, mk.Of(d.src)))
	}
}

// offsets returns where the first window's buffers start. In place, the shorter is this rank's block of the longer.
func (d *deviceBuffers[T]) offsets() (src, dst int) {
	at := place{d.team.Rank(), d.team.Size(), d.block, 1}
	switch first := d.shape.origin(at, 0); {
	case !d.inPlace || first.first == first.end: // a rank that gets no result is checked for an untouched dst
		return 0, d.dstOffset
	case d.shape.shortSrc:
		return at.rank * at.block, 0
	case d.shape.shortDst:
		return 0, at.rank * at.block
	}
	return 0, 0
}

func (d *deviceBuffers[T]) turnTo(iteration int) { d.window = d.windows[iteration%len(d.windows)] }

func (d *deviceBuffers[T]) check(n int) error {
	for i, w := range d.windows[:min(n, len(d.windows))] {
		if err := mk.Copy(mk.Of(d.dst), w.deviceDst); err != nil {
			return err
		}
		if err := d.shaped.check(n); err != nil {
			return fmt.Errorf("window %d: %w", i, err)
		}
	}
	return nil
}
