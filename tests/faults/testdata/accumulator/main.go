// Accumulator is a job in which all ranks add to rank 0's array, and rank 1 fails in the middle of an accumulate. Its first
// argument is how: kill, stop or pause. Its second is what meets that: accumulate, atomic, or message for an atomic that
// rank 0 does for the last rank, which must then be on another host.
package main

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/tests/internal/must"
)

const (
	n      = 64 << 10
	victim = 1
)

var ones = slices.Repeat([]int64{1}, n)

func main() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		sums, flags := must.Get(gex.Alloc[int64](ctx, c.World(), mk.Host, n)), must.Get(gex.Alloc[uint64](ctx, c.World(), mk.Host, 1))
		switch {
		case os.Args[1] == "pause":
			pause(ctx, c, sums, flags)
		case c.Rank() == victim:
			fail(c, sums, flags)
		default:
			survive(ctx, c, sums, flags)
		}
		return nil
	})
}

// fail has a source whose second half faults, so that it never leaves the accumulate.
func fail(c *gex.Client, sums *gex.Array[int64], flags *gex.Array[uint64]) {
	pages := must.Get(syscall.Mmap(-1, 0, 8*n, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE))
	src := unsafe.Slice((*int64)(unsafe.Pointer(&pages[0])), n)
	copy(src, ones)
	must.Do(syscall.Mprotect(pages[4*n:], syscall.PROT_NONE))
	debug.SetPanicOnFault(true)
	defer func() {
		for rank := range c.Size() {
			must.Do(gex.Store(c, flags.At(rank, 0), 1))
		}
		must.Do(syscall.Kill(os.Getpid(), map[string]syscall.Signal{"kill": syscall.SIGKILL, "stop": syscall.SIGSTOP}[os.Args[1]]))
		select {}
	}()
	must.Do(gex.Accumulate(c, sums.At(0, 0), src, gex.Sum))
}

func survive(ctx context.Context, c *gex.Client, sums *gex.Array[int64], flags *gex.Array[uint64]) {
	must.Get(gex.WaitUntil(ctx, c, flags.At(c.Rank(), 0), gex.GE, 1))
	began := time.Now()
	switch how := os.Args[2]; {
	case how == "accumulate":
		must.Do(gex.Accumulate(c, sums.At(0, 0), ones, gex.Sum))
	case how == "atomic" || c.Rank() == c.Size()-1:
		b := c.NewBatch()
		must.Get(gex.FetchAdd(c, sums.At(0, n/2), 0))
		for i := range n {
			gex.UpdateNBI(b, sums.At(0, i), gex.Sum, 1)
		}
		must.Do(b.Wait(ctx))
	default: // it leaves rank 0's handler to find out
		must.Get(gex.WaitUntil(ctx, c, flags.At(0, 0), gex.EQ, 2))
	}
	if os.Args[2] == "message" && c.Rank() != 0 {
		must.Do(gex.Store(c, flags.At(0, 0), 2))
	}
	fmt.Println("waited", time.Since(began).Milliseconds(), "ms")
	team := must.Get(c.World().Shrink(ctx))
	if must.Do(team.Barrier(ctx)); c.Rank() == 0 {
		fmt.Println("sums", slices.Compact(slices.Clone(sums.Local())), "of", team.Size(), "survivors")
	}
}

// pause has rank 0 stop the victim again and again, at any point, and add while it is stopped and after.
func pause(ctx context.Context, c *gex.Client, sums *gex.Array[int64], flags *gex.Array[uint64]) {
	pid, count := must.Get(coll.BroadcastVal(ctx, c.World(), os.Getpid(), victim)), int64(0)
	for ; c.Rank() != 0 && must.Get(gex.Load(c, flags.At(0, 0))) == 0; count++ {
		must.Do(gex.Accumulate(c, sums.At(0, 0), ones, gex.Sum))
	}
	for round := 0; c.Rank() == 0 && round < 40; round++ {
		time.Sleep(time.Millisecond)
		must.Do(syscall.Kill(pid, syscall.SIGSTOP))
		time.Sleep(time.Millisecond)
		resumed := make(chan error)
		time.AfterFunc(5*time.Millisecond, func() { resumed <- syscall.Kill(pid, syscall.SIGCONT) })
		if count++; os.Args[2] == "accumulate" {
			must.Do(gex.Accumulate(c, sums.At(0, 0), ones, gex.Sum))
		} else {
			for i := range n {
				must.Get(gex.FetchAdd(c, sums.At(0, i), 1))
			}
		}
		must.Do(<-resumed)
	}
	must.Do(gex.Store(c, flags.At(0, 0), 1))
	if total := must.Get(coll.AllReduceVal(ctx, c.World(), count, gex.Sum)); c.Rank() == 0 {
		fmt.Println("lost", total-slices.Min(sums.Local()), "gained", slices.Max(sums.Local())-total)
	}
}
