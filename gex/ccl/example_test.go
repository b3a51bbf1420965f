package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/emu"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// upload returns a buffer that lasts until its kind closes.
func upload(kind *mk.Kind, values ...float32) mk.Buf[float32] {
	buf := must(mk.Alloc[float32](kind, len(values)))
	check(mk.Copy(buf, mk.Of(values)))
	return buf
}

func download(buf mk.Buf[float32]) []float32 {
	values := make([]float32, buf.Len())
	check(mk.Copy(mk.Of(values), buf))
	return values
}

// onTwoDevices enqueues each rank's calls from one goroutine, and prints the buffers that they return. Rank 0's buf
// starts as [1 2], and rank 1's as [10 20].
func onTwoDevices(calls func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error)) {
	ctx := context.Background()
	kinds := []*mk.Kind{must(mk.Open("emu:0")), must(mk.Open("emu:1"))}
	comms := must(ccl.InitAll(ctx, kinds...))
	bufs := []mk.Buf[float32]{upload(kinds[0], 1, 2), upload(kinds[1], 10, 20)}
	streams := []*mk.Stream{must(kinds[0].NewStream()), must(kinds[1].NewStream())}
	for rank, c := range comms {
		bufs[rank] = must(calls(c, bufs[rank], streams[rank]))
	}
	for rank, c := range comms {
		check(streams[rank].Sync(ctx))
		fmt.Println(download(bufs[rank]))
		check(c.Close(ctx))
		check(kinds[rank].Close())
	}
}

func ExampleNewComm() {
	gex.Main(func(ctx context.Context, client *gex.Client) error {
		kind := must(mk.Open("emu:0"))
		c, s := must(ccl.NewComm(ctx, client.World(), kind)), must(kind.NewStream())
		gradient := upload(kind, 0.5, 2)
		check(ccl.AllReduce(c, gradient, gradient, gex.Avg, s))
		check(c.Barrier(ctx, s))
		fmt.Println(c.Rank(), "of", c.Size(), download(gradient))
		return errors.Join(c.Close(ctx), kind.Close())
	})
	// Output: 0 of 1 [0.5 2]
}

func ExampleInitAll() {
	ctx := context.Background()
	comms := must(ccl.InitAll(ctx, mk.Host, mk.Host, mk.Host))
	values, streams := []int{1, 2, 3}, make([]*mk.Stream, len(comms))
	for rank, c := range comms {
		streams[rank] = must(mk.Host.NewStream())
		own := mk.Of(values[rank : rank+1])
		check(ccl.AllReduce(c, own, own, gex.Sum, streams[rank]))
	}
	for rank, c := range comms {
		check(errors.Join(streams[rank].Close(), c.Close(ctx)))
	}
	fmt.Println(values)
	// Output: [6 6 6]
}

func ExampleComm_Abort() {
	ctx := context.Background()
	comms, s := must(ccl.InitAll(ctx, mk.Host, mk.Host)), must(mk.Host.NewStream())
	check(ccl.Recv(comms[0], mk.Of(make([]int, 1)), 1, s))
	comms[1].Abort()
	fmt.Println(errors.Is(s.Sync(ctx), gex.ErrClosed))
	fmt.Println(comms[0].Err())
	check(errors.Join(comms[0].Close(ctx), comms[1].Close(ctx), s.Close()))
	// Output:
	// true
	// ccl: Err: the communicator is broken: rank 1 aborted it, so it is closed
}

func ExampleAllReduce() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		return buf, ccl.AllReduce(c, buf, buf, gex.Sum, s)
	})
	// Output:
	// [11 22]
	// [11 22]
}

func ExampleReduce() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		return buf, ccl.Reduce(c, buf, buf, gex.Max, 0, s)
	})
	// Output:
	// [10 20]
	// [10 20]
}

func ExampleReduceScatter() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		own := buf.Slice(c.Rank(), c.Rank()+1)
		return own, ccl.ReduceScatter(c, own, buf, gex.Sum, s)
	})
	// Output:
	// [11]
	// [22]
}

func ExampleBroadcast() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		return buf, ccl.Broadcast(c, buf, 0, s)
	})
	// Output:
	// [1 2]
	// [1 2]
}

func ExampleAllGather() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		return buf, ccl.AllGather(c, buf, buf.Slice(c.Rank(), c.Rank()+1), s)
	})
	// Output:
	// [1 20]
	// [1 20]
}

func ExampleAllToAll() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		return buf, ccl.AllToAll(c, buf, buf, s)
	})
	// Output:
	// [1 10]
	// [2 20]
}

func ExampleSend() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		other := 1 - c.Rank()
		return buf, errors.Join(ccl.Send(c, buf, other, s), ccl.Recv(c, buf, other, s))
	})
	// Output:
	// [10 20]
	// [1 2]
}

func ExampleComm_Group() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
		incoming := must(mk.Alloc[float32](s.Kind(), buf.Len()))
		return incoming, c.Group(s, func() error {
			return errors.Join(ccl.Recv(c, incoming, previous, s), ccl.Send(c, buf, next, s))
		})
	})
	// Output:
	// [10 20]
	// [1 2]
}

func ExampleGather() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		return buf, ccl.Gather(c, buf, buf.Slice(0, 1), 0, s)
	})
	// Output:
	// [1 10]
	// [10 20]
}

func ExampleScatter() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		own := buf.Slice(0, 1)
		return own, ccl.Scatter(c, own, buf, 0, s)
	})
	// Output:
	// [1]
	// [2]
}

func ExampleAllGatherV() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		counts, all := []int{1, 2}, must(mk.Alloc[float32](s.Kind(), 3))
		return all, ccl.AllGatherV(c, all, buf.Slice(0, counts[c.Rank()]), counts, s)
	})
	// Output:
	// [1 10 20]
	// [1 10 20]
}

func ExampleReduceScatterV() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		counts := []int{0, 2}
		own := buf.Slice(0, counts[c.Rank()])
		return own, ccl.ReduceScatterV(c, own, buf, counts, gex.Sum, s)
	})
	// Output:
	// []
	// [11 22]
}

func ExampleAllToAllV() {
	onTwoDevices(func(c *ccl.Comm, buf mk.Buf[float32], s *mk.Stream) (mk.Buf[float32], error) {
		sends := [][]int{{0, 2}, {1, 1}} // by sender, and then by receiver
		expects := []int{sends[0][c.Rank()], sends[1][c.Rank()]}
		dst := must(mk.Alloc[float32](s.Kind(), expects[0]+expects[1]))
		return dst, ccl.AllToAllV(c, dst, expects, buf, sends[c.Rank()], s)
	})
	// Output:
	// [10]
	// [1 2 20]
}
