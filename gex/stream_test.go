package gex_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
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
				close(gate)
			}
			certainly(s.Sync(ctx))
		}
		return errors.Join(a.Close(ctx), kind.Close())
	}, gextest.WithConfig(gex.Config{Conduit: "udp"}))
}

func TestAFailedKernelWithholdsLaterSignals(t *testing.T) {
	gextest.Run(t, 1, func(ctx context.Context, c *gex.Client) error {
		kind, cause := sure(mk.Open("emu")), errors.New("a fault")
		word, s := sure(gex.NewSegment[uint64](c, kind, 1)), sure(kind.NewStream())
		certainly(emu.Launch(s, func(*emu.Kernel) error { return cause }))
		certainly(gex.SignalAsync(c, s, gex.Signal{At: word.At(0), Op: gex.Set, Value: 1}))
		if err, got := s.Sync(ctx), sure(gex.Load(c, word.At(0))); !errors.Is(err, cause) || got != 0 {
			return fmt.Errorf("the word is %d, and the stream gave %w", got, err)
		}
		return errors.Join(word.Close(), kind.Close())
	})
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
