// Job runs the scenario that its argument names, on two ranks unless that says otherwise, and prints "ok".
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
	"github.com/gogex/gogex/tests/internal/must"
)

var scenarios = map[string]func(context.Context, *gex.Client) error{
	"stopped-host": func(ctx context.Context, c *gex.Client) error { return roundTrip(ctx, c, mk.Host, 300<<10, true) },
	"stopped-emu": func(ctx context.Context, c *gex.Client) error {
		return roundTrip(ctx, c, must.Get(emu.Open(0, emu.Options{})), 300<<10, true)
	},
	"staged-emu": func(ctx context.Context, c *gex.Client) error {
		return roundTrip(ctx, c, must.Get(emu.Open(0, emu.Options{NoRDMA: true})), 300<<10, false)
	},
	"small":       func(ctx context.Context, c *gex.Client) error { return roundTrip(ctx, c, mk.Host, 1024, false) },
	"large":       func(ctx context.Context, c *gex.Client) error { return roundTrip(ctx, c, mk.Host, 9<<20, false) },
	"closing":     closeUnderTransfers,
	"allocations": allocations,
	"silent":      silentPeer,
	"behind":      behindTransfers,
	"refused":     signalAfterRefusal,
	"third":       thirdRankSeesPuts,
	"flap":        outliveFlap,
}

func main() {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		err := scenarios[os.Args[1]](ctx, c)
		if err == nil && c.Rank() == 0 {
			fmt.Println("ok")
		}
		return err
	})
}

// stopOther stops rank 1's process, and returns a function that lets it go on.
func stopOther(ctx context.Context, c *gex.Client, before func()) (resume func()) {
	pid := []int{os.Getpid()}
	must.Do(coll.Broadcast(ctx, c.World(), pid, 1))
	if c.Rank() != 0 {
		return func() {}
	}
	before()
	must.Do(syscall.Kill(pid[0], syscall.SIGSTOP))
	for !strings.Contains(string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid[0])))), ") T ") {
		time.Sleep(time.Millisecond)
	}
	return func() { must.Do(syscall.Kill(pid[0], syscall.SIGCONT)) }
}

// roundTrip moves data to rank 1 and back in every way. If that rank is stopped meanwhile, only RDMA can.
func roundTrip(ctx context.Context, c *gex.Client, kind *mk.Kind, size int, stopped bool) error {
	a := must.Get(gex.Alloc[byte](ctx, c.World(), kind, size))
	n := min(size, 300<<10)
	far, near := a.At(1, size-n), a.At(0, 0)
	if stopped {
		defer stopOther(ctx, c, func() { must.Get(gex.GetVal(c, far)) })()
	}
	if c.Rank() != 0 {
		return nil
	}
	for _, n := range []int{1, 255, n} {
		sent, got := make([]byte, n), make([]byte, n)
		_, _ = rand.Read(sent)
		err := errors.Join(gex.Put(c, far, sent), gex.Copy(c, near, far, n), gex.PutNB(c, far, got).Wait(ctx),
			gex.CopyNB(c, far, near, n).Wait(ctx), gex.Get(c, got, far))
		if err != nil || !bytes.Equal(got, sent) {
			return fmt.Errorf("%d bytes came back wrong: %v", n, err)
		}
	}
	return nil
}

// closeUnderTransfers closes either end's segment while transfers use it. An adapter that met one would break the
// connection.
func closeUnderTransfers(ctx context.Context, c *gex.Client) error {
	const size = 256 << 10
	for round := range 12 {
		s := must.Get(gex.NewSegment[byte](c, mk.Host, size))
		both := make([]gex.Ptr[byte], 2)
		must.Do(coll.AllGather(ctx, c.World(), both, []gex.Ptr[byte]{s.At(0)}))
		var err error
		var moving sync.WaitGroup
		if c.Rank() == 0 {
			moving.Go(func() {
				for slice := make([]byte, size); err == nil; {
					err = gex.WaitAll(ctx, gex.CopyNB(c, both[1], both[0], size), gex.CopyNB(c, both[0], both[1], size), gex.GetNB(c, slice, both[1]))
				}
			})
		}
		if c.Rank() == round%2 {
			time.Sleep(time.Duration(20+7*round) * time.Millisecond)
			must.Do(s.Close())
		}
		if moving.Wait(); c.Rank() == 0 && !errors.Is(err, gex.ErrClosed) {
			return fmt.Errorf("round %d: got %v, want ErrClosed", round, err)
		}
		must.Do(errors.Join(c.World().Barrier(ctx), s.Close()))
	}
	return nil
}

func allocations(ctx context.Context, c *gex.Client) error {
	a := must.Get(gex.Alloc[uint64](ctx, c.World(), mk.Host, 4096))
	if c.Rank() != 0 {
		return nil
	}
	slice := make([]uint64, 4096)
	if n := testing.AllocsPerRun(200, func() {
		must.Do(gex.PutVal(c, a.At(1, 0), 1))
		must.Get(gex.GetVal(c, a.At(1, 0)))
		must.Get(gex.FetchAdd(c, a.At(1, 0), 1))
		must.Do(gex.PutNB(c, a.At(1, 0), a.Local()).Wait(ctx))
		must.Do(gex.Get(c, slice, a.At(1, 0)))
	}); n != 0 {
		return fmt.Errorf("%v allocations", n)
	}
	return nil
}

// silentPeer asks a stopped rank for an atomic, while its adapter goes on answering puts.
func silentPeer(ctx context.Context, c *gex.Client) error {
	a := must.Get(gex.Alloc[uint64](ctx, c.World(), mk.Host, 256<<10))
	stopOther(ctx, c, func() { must.Get(gex.GetVal(c, a.At(1, 0))) })
	if c.Rank() != 0 {
		return nil
	}
	go func() {
		for slice := make([]uint64, a.Len(1)); gex.Put(c, a.At(1, 0), slice) == nil; {
			time.Sleep(time.Millisecond)
		}
	}()
	_, err := gex.FetchAdd(c, a.At(1, 0), 1)
	return err
}

// behindTransfers asks a running rank for an atomic, behind more RDMA than the adapter moves within the timeout.
func behindTransfers(ctx context.Context, c *gex.Client) error {
	a := must.Get(gex.Alloc[uint64](ctx, c.World(), mk.Host, 512<<10))
	if c.Rank() != 0 {
		return nil
	}
	for range 29 {
		gex.PutNB(c, a.At(1, 0), a.Local())
	}
	_, err := gex.FetchAdd(c, a.At(1, 0), 1)
	return err
}

// signalAfterRefusal closes a segment under puts with signals. Only those that succeed may raise theirs.
func signalAfterRefusal(ctx context.Context, c *gex.Client) error {
	count := must.Get(gex.Alloc[uint64](ctx, c.World(), mk.Host, 1))
	s := must.Get(gex.NewSegment[byte](c, mk.Host, 2<<20))
	target := []gex.Ptr[byte]{s.At(0)}
	must.Do(coll.Broadcast(ctx, c.World(), target, 1))
	if c.Rank() == 1 {
		must.Get(gex.WaitUntil(ctx, c, count.At(1, 0), gex.GE, 1))
		return s.Close()
	}
	var puts []gex.Event
	for slice := make([]byte, 2<<20); len(puts) < 14; {
		puts = append(puts, gex.PutSignalNB(c, target[0], slice, gex.Signal{At: count.At(1, 0), Op: gex.Sum, Value: 1}))
	}
	succeeded := uint64(0)
	for _, put := range puts {
		if put.Wait(ctx) == nil {
			succeeded++
		}
	}
	if raised := must.Get(gex.Load(c, count.At(1, 0))); raised != succeeded {
		return fmt.Errorf("%d puts succeeded, and %d signals were raised", succeeded, raised)
	}
	return nil
}

// thirdRankSeesPuts runs on four ranks, two to a host. Each in turn puts to a rank of the other host, and tells that
// one's neighbour, who reads the word through shared memory.
func thirdRankSeesPuts(ctx context.Context, c *gex.Client) error {
	words := must.Get(gex.Alloc[uint64](ctx, c.World(), mk.Host, 2))
	device := must.Get(gex.Alloc[byte](ctx, c.World(), must.Get(emu.Open(0, emu.Options{})), 2048))
	me, turn := c.Rank(), uint64(0)
	for writer := range 4 {
		for _, target := range []int{writer ^ 2, writer ^ 3} {
			switch turn++; me {
			case writer:
				sent, got := bytes.Repeat([]byte{byte(turn)}, 1024), make([]byte, 1024)
				must.Do(errors.Join(gex.Put(c, device.At(me, 0), sent), gex.Copy(c, device.At(target, 1024), device.At(me, 0), 1024),
					gex.Get(c, got, device.At(target, 1024))))
				if !bytes.Equal(got, sent) {
					return fmt.Errorf("rank %d's device has other data", target)
				}
				must.Get(gex.GetVal(c, words.At(target, 0))) // so that the put knows the way
				must.Do(gex.PutVal(c, words.At(target, 0), turn))
				must.Do(gex.Store(c, words.At(target^1, 1), turn))
				must.Get(gex.WaitUntil(ctx, c, words.At(me, 1), gex.GE, turn))
			case target ^ 1:
				must.Get(gex.WaitUntil(ctx, c, words.At(me, 1), gex.GE, turn))
				if got := must.Get(gex.GetVal(c, words.At(target, 0))); got != turn {
					return fmt.Errorf("rank %d read %d after rank %d's put of %d to rank %d had completed", me, got, writer, turn, target)
				}
				must.Do(gex.Store(c, words.At(writer, 1), turn))
			}
			must.Do(c.World().Barrier(ctx))
		}
	}
	return nil
}

// outliveFlap has the shim take rank 0's link down under puts and atomics. With one adapter to a host, those need no read.
func outliveFlap(ctx context.Context, c *gex.Client) error {
	a := must.Get(gex.Alloc[uint64](ctx, c.World(), mk.Host, 2))
	if c.Rank() != 0 {
		return nil
	}
	const reads, retriesExceeded = 0, 3
	link, count := dl.Global("shim_link"), dl.Global("shim_count")
	for i := range uint64(40) {
		if i == 20 {
			link.Call(0)
			time.AfterFunc(2*time.Second, func() { link.Call(1) })
		}
		must.Do(gex.PutVal(c, a.At(1, 1), i))
		if before := must.Get(gex.FetchAdd(c, a.At(1, 0), 1)); before != i {
			return fmt.Errorf("%d additions made %d", i, before)
		}
	}
	if count.Call(reads) != 0 || count.Call(retriesExceeded) == 0 {
		return fmt.Errorf("%d reads, and the retries ran out %d times", count.Call(reads), count.Call(retriesExceeded))
	}
	return nil
}
