package rma_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// pair is two ranks over UDP, each with a segment on a device of its own and a word on the host.
type pair struct {
	clients  []*gex.Client
	kinds    [2]*mk.Kind
	segments [2]*gex.Segment[byte]
	words    [2]*gex.Segment[uint64]
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newPair(t testing.TB, config gex.Config, options emu.Options, bytes int) *pair {
	return newPairOn(t, config, func(rank int) (*mk.Kind, error) { return emu.Open(rank, options) }, bytes)
}

func newPairOn(t testing.TB, config gex.Config, open func(rank int) (*mk.Kind, error), bytes int) *pair {
	testenv.Linux(t)
	config.Conduit = "udp"
	p := &pair{clients: must(gex.InitAll(t.Context(), 2, config))}
	for rank, c := range p.clients {
		p.kinds[rank] = must(open(rank))
		p.segments[rank] = must(gex.NewSegment[byte](c, p.kinds[rank], bytes))
		p.words[rank] = must(gex.NewSegment[uint64](c, mk.Host, 1))
	}
	t.Cleanup(func() {
		var closing sync.WaitGroup
		for _, c := range p.clients {
			closing.Go(func() { _ = c.Close(context.Background()) }) // some tests have broken the job
		}
		closing.Wait()
		for _, kind := range p.kinds {
			if err := kind.Close(); err != nil {
				t.Error(err)
			}
		}
	})
	return p
}

func (p *pair) signal() gex.Signal { return gex.Signal{At: p.words[1].At(0), Op: gex.Sum, Value: 1} }

func TestSlowDeviceDelaysNothingElseAndIsNotTakenForDead(t *testing.T) {
	const timeout = time.Second
	p := newPair(t, gex.Config{PeerTimeout: timeout}, emu.Options{Delay: 2 * timeout}, 8)
	c := p.clients[0]
	put := gex.PutSignalNB(c, p.segments[1].At(0), []byte{1}, p.signal())
	for start := time.Now(); time.Since(start) < timeout/4; {
		if must(gex.Load(c, p.words[1].At(0))) != 0 {
			t.Fatal("a load waited for the device, or the signal overtook its data")
		}
	}
	if err := put.Wait(t.Context()); err != nil || must(gex.Load(c, p.words[1].At(0))) != 1 {
		t.Fatalf("the put gave %v, or no signal", err)
	}
}

func TestOwnerThatLeavesEndsItsProxyOps(t *testing.T) {
	p := newPair(t, gex.Config{}, emu.Options{Delay: 300 * time.Millisecond}, 8<<20)
	must(gex.GetVal(p.clients[0], p.segments[1].At(0)))
	events := []gex.Event{
		gex.PutNB(p.clients[0], p.segments[1].At(0), make([]byte, 8<<20)),
		gex.GetNB(p.clients[0], make([]byte, 8<<20), p.segments[1].At(0)),
	}
	time.Sleep(50 * time.Millisecond)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_ = p.clients[1].Close(ended)
	for _, event := range events {
		if err := event.Wait(t.Context()); !errors.As(err, new(*gex.PeerError)) {
			t.Errorf("got %v, want a PeerError", err)
		}
	}
}

func TestDeviceFailureReachesTheCallerAndRaisesNoSignal(t *testing.T) {
	const size = 5 << 20
	p := newPair(t, gex.Config{}, emu.Options{}, size)
	c, near, far := p.clients[0], p.segments[0].At(0), p.segments[1].At(0)
	for _, tc := range []struct {
		failing  int
		transfer func() error
	}{
		{1, func() error { return gex.PutSignal(c, far, make([]byte, size), p.signal()) }},
		{1, func() error { return gex.Get(c, make([]byte, size), far) }},
		{1, func() error { return gex.CopySignal(c, far.Add(1), far, size-1, p.signal()) }},
		{0, func() error { return gex.CopySignal(c, far, near, size, p.signal()) }},
		{0, func() error { return gex.Copy(c, near, far, size) }},
		{1, func() error {
			b := c.NewBatch()
			gex.PutStridedNBI(b, far, make([]byte, size/2), gex.Dim{Count: size / 2, DstStride: 2, SrcStride: 1})
			gex.SignalNBI(b, p.signal())
			return b.Wait(t.Context())
		}},
	} {
		must(emu.Inject(p.kinds[tc.failing], emu.Fault{On: emu.Copies, After: 3, Times: 1}))
		if err := tc.transfer(); err == nil || !strings.Contains(err.Error(), "code 3") {
			t.Errorf("got %v, want the driver's code", err)
		}
	}
	if must(gex.Load(c, p.words[1].At(0))) != 0 {
		t.Error("a transfer that failed raised its signal")
	}
	if err := gex.Copy(c, far, near, size); err != nil {
		t.Errorf("after the failures: %v", err)
	}
}

func TestPinnedMemoryIsBounded(t *testing.T) {
	const transfers, size = 16, 4 << 20
	p := newPair(t, gex.Config{}, emu.Options{Delay: time.Millisecond}, transfers*size)
	var events []gex.Event
	for i := range transfers {
		from, at := i%2, i*size
		if err := gex.Put(p.clients[from], p.segments[from].At(at), bytes.Repeat([]byte{byte(i + 1)}, size)); err != nil {
			t.Fatal(err)
		}
		events = append(events, gex.CopyNB(p.clients[i/2%2], p.segments[1-from].At(at), p.segments[from].At(at), size))
	}
	if err := gex.WaitAll(t.Context(), events...); err != nil {
		t.Fatal(err)
	}
	for rank, kind := range p.kinds {
		got := make([]byte, size)
		for i := range transfers {
			if err := gex.Get(p.clients[rank], got, p.segments[rank].At(i*size)); err != nil || bytes.Count(got, []byte{byte(i + 1)}) != size {
				t.Errorf("block %d on rank %d is wrong: %v", i, rank, err)
			}
		}
		if peak := must(emu.UsageOf(kind)).PeakPinnedBytes; peak != 16<<20 {
			t.Errorf("rank %d pinned %d bytes, want the documented 16 MiB", rank, peak)
		}
	}
}

func TestTransfersNeedNoPinnedMemory(t *testing.T) {
	data, got := bytes.Repeat([]byte{7}, 3<<20), make([]byte, 3<<20)
	p := newPair(t, gex.Config{}, emu.Options{PinnedLimit: 1}, len(data))
	c, near, far := p.clients[0], p.segments[0].At(0), p.segments[1].At(0)
	if err := errors.Join(gex.Put(c, near, data), gex.Copy(c, far, near, len(data)), gex.Get(c, got, far)); err != nil || !bytes.Equal(got, data) {
		t.Errorf("%v, or wrong data", err)
	}
}

func TestLongReplyToASlowDeviceFailsNobody(t *testing.T) {
	const timeout = time.Second
	p := newPair(t, gex.Config{PeerTimeout: timeout}, emu.Options{Delay: 2 * timeout}, 8)
	var handlers [2]*gex.Handler
	var registering sync.WaitGroup
	for rank, c := range p.clients {
		registering.Go(func() {
			handlers[rank] = must(c.World().Register(t.Context(), "echo", func(h *gex.Handler, m *am.Message) {
				if rank == 1 {
					_ = h.ReplyLong(m, p.segments[0].At(0), []byte{9}) // a failure shows in the data
				}
			}))
		})
	}
	registering.Wait()
	b := p.clients[0].NewBatch()
	handlers[0].RequestNBI(b, 1, nil)
	if err := b.Wait(t.Context()); err != nil || must(gex.GetVal(p.clients[0], p.segments[0].At(0))) != 9 {
		t.Errorf("%v, or the reply's data is missing", err)
	}
}
