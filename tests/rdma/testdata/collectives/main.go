// Collectives runs long collectives, checks their results, and prints how rank 0 sent the data of each.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
	"github.com/gogex/gogex/tests/internal/must"
)

// A call has a form for slices and one for devices. Its buffers have a block for each rank, of which it may use one.
type call struct {
	name     string
	onHost   func(dst, src []uint32) error
	onDevice func(dst, src mk.Buf[uint32]) error
	results  int
	want     func(i int) uint32
}

func word(rank, i int) uint32 { return uint32(rank+1)*2654435761 + uint32(i)*uint32(2*rank+3) }

func calls(ctx context.Context, t *gex.Team, c *ccl.Comm, s *mk.Stream, b int) []call {
	type buf = mk.Buf[uint32]
	n, me := t.Size(), t.Rank()
	sum := func(i int) (sum uint32) {
		for rank := range n {
			sum += word(rank, i)
		}
		return sum
	}
	return []call{{
		"allreduce", func(dst, src []uint32) error { return coll.AllReduce(ctx, t, dst, src, gex.Sum) },
		func(dst, src buf) error { return ccl.AllReduce(c, dst, src, gex.Sum, s) }, n * b, sum,
	}, {
		"reducescatter", func(dst, src []uint32) error { return coll.ReduceScatter(ctx, t, dst[:b], src, gex.Sum) },
		func(dst, src buf) error { return ccl.ReduceScatter(c, dst.Slice(0, b), src, gex.Sum, s) },
		b, func(i int) uint32 { return sum(me*b + i) },
	}, {
		"allgather", func(dst, src []uint32) error { return coll.AllGather(ctx, t, dst, src[:b]) },
		func(dst, src buf) error { return ccl.AllGather(c, dst, src.Slice(0, b), s) },
		n * b, func(i int) uint32 { return word(i/b, i%b) },
	}, {
		"alltoall", func(dst, src []uint32) error { return coll.AllToAll(ctx, t, dst, src) },
		func(dst, src buf) error { return ccl.AllToAll(c, dst, src, s) },
		n * b, func(i int) uint32 { return word(i/b, me*b+i%b) },
	}, {
		"broadcast", func(dst, src []uint32) error { copy(dst, src); return coll.Broadcast(ctx, t, dst, 0) },
		func(dst, src buf) error { return errors.Join(mk.Copy(dst, src), ccl.Broadcast(c, dst, 0, s)) },
		n * b, func(i int) uint32 { return word(0, i) },
	}}
}

func main() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		switch os.Args[1] {
		case "allreduce":
			return run(ctx, c, 4<<20/c.Size(), 1)
		case "all":
			return run(ctx, c, 70_001, 5)
		}
		return dieMidway(ctx, c)
	})
}

// run makes the first so many calls, on each sort of memory.
func run(ctx context.Context, c *gex.Client, block, count int) error {
	t, words := c.World(), c.Size()*block
	kind := must.Get(emu.Open(0, emu.Options{}))
	comm, stream := must.Get(ccl.NewComm(ctx, t, kind)), must.Get(kind.NewStream())
	src, dst := make([]uint32, words), make([]uint32, words)
	for i := range src {
		src[i] = word(c.Rank(), i)
	}
	segment := must.Get(gex.Alloc[uint32](ctx, t, mk.Host, 2*words)).Local()
	onDevice := must.Get(mk.Alloc[uint32](kind, 2*words))
	copy(segment[words:], src)
	must.Do(mk.Copy(onDevice.Slice(words, 2*words), mk.Of(src)))
	for _, k := range calls(ctx, t, comm, stream, block)[:count] {
		for _, memory := range []string{"segment", "slice", "device"} {
			before, got := c.Stats(), dst
			switch clear(dst); memory {
			case "segment":
				got = segment[:words]
				must.Do(k.onHost(got, segment[words:]))
			case "slice":
				must.Do(k.onHost(dst, src))
			default:
				must.Do(k.onDevice(onDevice.Slice(0, words), onDevice.Slice(words, 2*words)))
				must.Do(stream.Sync(ctx))
				must.Do(mk.Copy(mk.Of(dst), onDevice.Slice(0, words)))
			}
			for i, w := range got[:k.results] {
				if w != k.want(i) {
					return fmt.Errorf("%s on a %s: word %d is %d, want %d", k.name, memory, i, w, k.want(i))
				}
			}
			if after := c.Stats(); c.Rank() == 0 {
				fmt.Printf("moved %s/%s %d %d\n", k.name, memory, after.RDMA.Bytes-before.RDMA.Bytes, after.IBV.Sent.Bytes-before.IBV.Sent.Bytes)
			}
		}
	}
	return comm.Close(ctx)
}

// dieMidway has rank 1 end once it has written some of an allreduce.
func dieMidway(ctx context.Context, c *gex.Client) error {
	buf := must.Get(gex.Alloc[uint32](ctx, c.World(), mk.Host, 4<<20)).Local()
	if c.Rank() == 1 {
		go func() {
			for c.Stats().RDMA.Bytes < 2<<20 {
				time.Sleep(time.Millisecond)
			}
			must.Do(must.Get(os.FindProcess(os.Getpid())).Kill())
		}()
	}
	var err error
	for err == nil {
		err = coll.AllReduce(ctx, c.World(), buf, buf, gex.Sum)
	}
	if dead, ok := errors.AsType[*gex.PeerError](err); ok && dead.Rank == 1 {
		fmt.Println("rank 1 is named")
	}
	return err
}
