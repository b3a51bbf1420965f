package gex_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

func sure[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func certainly(err error) { sure(0, err) }

// Rank 0's kernel waits for rank 1's signal, and sets a word for which another stream and the host wait.
func TestKernelsShareDeviceWordsWithStreams(t *testing.T) {
	for _, conduit := range []string{"smp", "udp"} {
		if conduit == "udp" {
			testenv.Linux(t)
		}
		gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
			kind := sure(mk.Open("emu"))
			words, s, other := sure(gex.Alloc[uint64](ctx, c.World(), kind, 3)), sure(kind.NewStream()), sure(kind.NewStream())
			if c.Rank() == 1 {
				time.Sleep(20 * time.Millisecond)
				certainly(gex.SignalAsync(c, s, gex.Signal{At: words.At(0, 0), Op: gex.Sum, Value: 21}))
			} else {
				kernel := sure(kind.LoadKernel(mk.KernelSource{Name: "double", Go: func(_ mk.Grid, w []uint64) {
					for atomic.LoadUint64(&w[0]) == 0 {
						runtime.Gosched()
					}
					atomic.StoreUint64(&w[1], 2*atomic.LoadUint64(&w[0]))
				}}))
				certainly(kernel.Launch(s, mk.Cover(1, 1), words.Buf()))
				certainly(gex.WaitUntilAsync(c, other, words.At(0, 1), gex.NE, 0))
				certainly(gex.CopyAsync(c, other, words.At(0, 2), words.At(0, 1), 1))
				if got := sure(gex.WaitUntil(ctx, c, words.At(0, 2), gex.NE, 0)); got != 42 {
					return fmt.Errorf("the word is %d", got)
				}
			}
			return errors.Join(s.Sync(ctx), other.Sync(ctx), words.Close(ctx), kind.Close())
		}, gextest.WithConfig(gex.Config{Conduit: conduit}))
	}
}

func TestAsyncCallsDoNotWaitForTheDevice(t *testing.T) {
	testenv.Linux(t)
	gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
		kind := sure(mk.Open("emu"))
		a, s, gate := sure(gex.Alloc[uint64](ctx, c.World(), kind, 4)), sure(kind.NewStream()), make(chan struct{})
		me, peer := c.Rank(), 1-c.Rank()
		certainly(gex.PutVal(c, a.At(me, 0), 7))
		certainly(emu.Launch(s, func(*emu.Kernel) error { <-gate; return nil }))
		certainly(gex.CopyAsync(c, s, a.At(peer, 1), a.At(me, 0), 1))
		certainly(gex.CopyIndexedAsync(c, s, []gex.Ptr[uint64]{a.At(peer, 2)}, []gex.Ptr[uint64]{a.At(me, 0)}, 1))
		certainly(gex.SignalAsync(c, s, gex.Signal{At: a.At(peer, 3), Op: gex.Set, Value: 1}))
		certainly(gex.WaitUntilAsync(c, s, a.At(me, 3), gex.EQ, 1))
		for _, want := range [][4]uint64{{7}, {7, 7, 7, 1}} {
			time.Sleep(5 * time.Millisecond)
			var got [4]uint64
			if certainly(gex.Get(c, got[:], a.At(me, 0))); got != want {
				return fmt.Errorf("the memory is %v, want %v", got, want)
			}
			if certainly(c.World().Barrier(ctx)); want[3] == 0 {
				time.Sleep(time.Duration(me) * 50 * time.Millisecond) // so that only its wait holds rank 0's stream
				close(gate)
			}
			certainly(s.Sync(ctx))
		}
		return errors.Join(a.Close(ctx), kind.Close())
	}, gextest.WithConfig(gex.Config{Conduit: "udp"}))
}

func TestAFailedKernelWithholdsLaterCopiesAndSignals(t *testing.T) {
	gextest.Run(t, 1, func(ctx context.Context, c *gex.Client) error {
		kind, cause := sure(mk.Open("emu")), errors.New("a fault")
		words, s := sure(gex.NewSegment[uint64](c, kind, 8)), sure(kind.NewStream())
		certainly(gex.PutVal(c, words.At(0), 7))
		certainly(emu.Launch(s, func(*emu.Kernel) error { return cause }))
		certainly(gex.CopyAsync(c, s, words.At(1), words.At(0), 1))
		certainly(gex.CopyIndexedAsync(c, s, []gex.Ptr[uint64]{words.At(2), words.At(5)}, []gex.Ptr[uint64]{words.At(0), words.At(0)}, 1))
		certainly(gex.SignalAsync(c, s, gex.Signal{At: words.At(7), Op: gex.Set, Value: 1}))
		var got [8]uint64
		err := s.Sync(ctx)
		if certainly(gex.Get(c, got[:], words.At(0))); !errors.Is(err, cause) || got != [8]uint64{7} {
			return fmt.Errorf("the memory is %v, and the stream gave %w", got, err)
		}
		return errors.Join(words.Close(), kind.Close())
	})
}

func TestCopyAsyncNeedsNoPinnedMemory(t *testing.T) {
	gextest.Run(t, 1, func(ctx context.Context, c *gex.Client) error {
		kind := sure(mk.Open("emu"))
		defer sure(emu.Inject(kind, emu.Fault{On: emu.PinnedAllocs}))()
		data, s := sure(gex.NewSegment[int64](c, kind, 2)), sure(kind.NewStream())
		certainly(gex.PutVal(c, data.At(0), 7))
		certainly(errors.Join(gex.CopyAsync(c, s, data.At(1), data.At(0), 1), s.Sync(ctx)))
		if got := sure(gex.GetVal(c, data.At(1))); got != 7 {
			return fmt.Errorf("the copy is %d", got)
		}
		return errors.Join(data.Close(), kind.Close())
	})
}

// bytewise is a class whose Copy lets other goroutines run between two bytes.
var bytewise = sync.OnceValue(func() string {
	var mu sync.Mutex
	bytesOf := func(s mk.Span) []byte {
		if host := s.Host(); host != nil {
			return host
		}
		return s.Memory.State.([]byte)[s.Offset:]
	}
	mk.Register(&mk.Class{
		Name:          "bytewise",
		SegmentCreate: func(a mk.SegmentCreateArgs) (mk.Memory, error) { return mk.Memory{State: make([]byte, a.Bytes)}, nil },
		Copy: func(_ mk.Device, dst, src mk.Span) error {
			for i := range dst.Bytes {
				mu.Lock()
				bytesOf(dst)[i] = bytesOf(src)[i]
				mu.Unlock()
				time.Sleep(10 * time.Microsecond)
			}
			return nil
		},
	})
	return "bytewise"
})

func TestAWaitSeesNoTornWord(t *testing.T) {
	gextest.Run(t, 1, func(ctx context.Context, c *gex.Client) error {
		kind := sure(mk.Open(bytewise()))
		word := sure(gex.NewSegment[uint64](c, kind, 1))
		var stores sync.WaitGroup
		stores.Go(func() {
			for i := range uint64(100) { // 1 and 1<<56 differ in the first byte and the last
				certainly(gex.Store(c, word.At(0), 1<<(i%2*56)))
			}
			certainly(gex.Store(c, word.At(0), 1<<57))
		})
		got := sure(gex.WaitUntil(ctx, c, word.At(0), gex.GT, 1<<56))
		if stores.Wait(); got != 1<<57 {
			return fmt.Errorf("the wait ended on %#x", got)
		}
		return errors.Join(word.Close(), kind.Close())
	})
}

func TestArrayCloseReportsTheStreamThatItGaveUpOn(t *testing.T) {
	gextest.Run(t, 1, func(ctx context.Context, c *gex.Client) error {
		words, s := sure(gex.Alloc[uint64](ctx, c.World(), mk.Host, 1)), sure(mk.Host.NewStream())
		certainly(gex.WaitUntilAsync(c, s, words.At(0, 0), gex.EQ, 1))
		if err := words.Close(ctx); err == nil || s.Close() == nil {
			return fmt.Errorf("the array's Close gave %w", err)
		}
		return nil
	}, gextest.WithConfig(gex.Config{PeerTimeout: 300 * time.Millisecond}))
}

func TestCloseReportsWhatAStreamHasLost(t *testing.T) {
	for mention, closeWord := range map[string]bool{"nobody waited for a stream": true, "Sync it first": false} {
		c := sure(gex.InitAll(t.Context(), 1, gex.Config{PeerTimeout: 300 * time.Millisecond}))[0]
		word, s := sure(gex.NewSegment[uint64](c, mk.Host, 1)), sure(mk.Host.NewStream())
		certainly(gex.WaitUntilAsync(c, s, word.At(0), gex.EQ, 1))
		if closeWord {
			certainly(word.Close())
		}
		if err := c.Close(t.Context()); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("Close gave %v, want a mention of %q", err, mention)
		}
		if s.Close() == nil {
			t.Error("the stream has not failed")
		}
	}
}
