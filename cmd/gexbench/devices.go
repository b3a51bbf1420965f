package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/mk"
)

// device is a communicator on the kind that the user chose.
type device struct {
	kind    *mk.Kind
	comm    *ccl.Comm
	stream  *mk.Stream
	inbound *mk.Stream // for Recv: a ring of Sends that each held the stream of a later Recv would never move
}

// onDevice is one of gex/ccl's collectives. A loop enqueues every iteration and then waits once, as nccl-tests does.
type onDevice[T element] struct {
	deviceBuffers[T]
	*device
	call func(d *onDevice[T]) error
}

// vectorBytes is what nccl-tests aligns each rank's block to.
const vectorBytes = 16

var deviceCollectives = []benchmark{
	{name: "ccl-barrier", doc: "ccl's Barrier", open: openDeviceBarrier, onDevice: true},
	inStream("ccl-broadcast", "ccl's Broadcast from rank 0", broadcasting, func(d *onDevice[byte]) error {
		if d.comm.Rank() == root {
			return ccl.Broadcast(d.comm, d.deviceSrc, root, d.stream)
		}
		return ccl.Broadcast(d.comm, d.deviceDst, root, d.stream)
	}),
	inStream("ccl-allgather", "ccl's AllGather; the size is that of the result", allGathering,
		func(d *onDevice[byte]) error { return ccl.AllGather(d.comm, d.deviceDst, d.deviceSrc, d.stream) }),
	inStream("ccl-alltoall", "ccl's AllToAll; the size is all that a rank sends", transposing,
		func(d *onDevice[byte]) error { return ccl.AllToAll(d.comm, d.deviceDst, d.deviceSrc, d.stream) }),
	inStream("ccl-reduce", "ccl's Reduce to rank 0, float32 sum", reducing, func(d *onDevice[float32]) error {
		return ccl.Reduce(d.comm, d.deviceDst, d.deviceSrc, gex.Sum, root, d.stream)
	}),
	inStream("ccl-allreduce", "ccl's AllReduce, float32 sum", allReducing, func(d *onDevice[float32]) error {
		return ccl.AllReduce(d.comm, d.deviceDst, d.deviceSrc, gex.Sum, d.stream)
	}),
	{name: "ccl-allreduce-by-hand", doc: "an allreduce without ccl: Copy to pinned memory, coll's AllReduce, and Copy back",
		sizes: allReducing.sizes, bus: allReducing.bus, open: openByHand, onDevice: true, overwrites: true},
	inStream("ccl-reducescatter", "ccl's ReduceScatter, float32 sum; the size is that of the source", reduceScattering,
		func(d *onDevice[float32]) error {
			return ccl.ReduceScatter(d.comm, d.deviceDst, d.deviceSrc, gex.Sum, d.stream)
		}),
	inStream("ccl-sendrecv", "Send to the next rank and Recv from the one before", shifting,
		func(d *onDevice[byte]) error {
			rank, ranks := d.comm.Rank(), d.comm.Size()
			return errors.Join(ccl.Send(d.comm, d.deviceSrc, (rank+1)%ranks, d.stream),
				ccl.Recv(d.comm, d.deviceDst, (rank+ranks-1)%ranks, d.inbound))
		}),
}

func inStream[T element](name, doc string, s shape, call func(*onDevice[T]) error) benchmark {
	open := func(ctx context.Context, j *job) (_ operation, err error) {
		d := &onDevice[T]{call: call}
		if d.device, err = j.openDevice(ctx); err != nil {
			return nil, err
		}
		return d, d.allocate(ctx, j, d.kind, s)
	}
	s.sizes.vector = vectorBytes
	return benchmark{name: name, doc: doc, sizes: s.sizes, bus: s.bus, open: open, onDevice: true, overwrites: !s.apart}
}

func (j *job) openKind() (*mk.Kind, error) {
	spec := cmp.Or(j.opts.kind, "host")
	if !strings.Contains(spec, ":") {
		if count, _ := mk.Count(spec); count > 1 { // Open says why there are none
			spec = fmt.Sprintf("%s:%d", spec, j.client.LocalRank()%count)
		}
	}
	kind, err := mk.Open(spec)
	j.closers = append(j.closers, func(context.Context) error { return kind.Close() })
	return kind, err
}

// closeFirst is for what must be given back before its kind is closed.
func (j *job) closeFirst(release func(context.Context) error) {
	j.closers = slices.Insert(j.closers, 0, release)
}

// openDevice is collective.
func (j *job) openDevice(ctx context.Context) (_ *device, err error) {
	d := new(device)
	if d.kind, err = j.openKind(); err != nil {
		return nil, err
	}
	if d.stream, err = d.kind.NewStream(); err != nil {
		return nil, err
	}
	if d.inbound, err = d.kind.NewStream(); err != nil {
		return nil, err
	}
	d.comm, err = ccl.NewComm(ctx, j.team, d.kind)
	j.path = d.comm.Path()
	j.closeFirst(func(ctx context.Context) error {
		return errors.Join(d.comm.Close(ctx), d.stream.Close(), d.inbound.Close())
	})
	return d, err
}

func (d *onDevice[T]) loop(ctx context.Context, n int) error {
	err := d.err
	for i := 0; i < n && err == nil; i++ {
		d.turnTo(i)
		if err = d.call(d); err == nil && (d.opts.sync || i == n-1) {
			err = d.wait(ctx)
		}
	}
	return err
}

func (d *onDevice[T]) wait(ctx context.Context) error {
	if err := d.stream.Sync(ctx); err != nil || !d.shape.apart { // a second Sync would add to the time of the others
		return err
	}
	return d.inbound.Sync(ctx)
}

func openDeviceBarrier(ctx context.Context, j *job) (operation, error) {
	b, err := newBarrier(ctx, j)
	if err != nil {
		return nil, err
	}
	d, err := j.openDevice(ctx)
	b.call = func(ctx context.Context) error { return d.comm.Barrier(ctx, d.stream) }
	return b, err
}
