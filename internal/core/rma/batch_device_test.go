package rma_test

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// A valve counts the copies of the class "valved", which is emu, and stops them while it is locked.
var valve struct {
	sync.RWMutex
	calls atomic.Int64
}

func init() {
	emulated := mk.Classes()[slices.IndexFunc(mk.Classes(), func(c mk.Class) bool { return c.Name == "emu" })]
	pass := func() {
		valve.calls.Add(1)
		valve.RLock()
		defer valve.RUnlock()
	}
	c := emulated
	c.Name = "valved"
	c.Copy = func(d mk.Device, dst, src mk.Span) error {
		pass()
		return emulated.Copy(d, dst, src)
	}
	c.CopyPieces = func(a mk.CopyPiecesArgs) error {
		pass()
		return emulated.CopyPieces(a)
	}
	mk.Register(&c)
}

func newValvedPair(t testing.TB, bytes int) *pair {
	return newPairOn(t, gex.Config{}, func(rank int) (*mk.Kind, error) { return mk.WrapDevice("valved", rank, emu.Options{}) }, bytes)
}

func (p *pair) signals() uint64 { return must(gex.Load(p.clients[0], p.words[1].At(0))) }

func (p *pair) contents(rank int) []byte {
	got := make([]byte, p.segments[rank].Buf().Len())
	if err := mk.Copy(mk.Of(got), p.segments[rank].Buf()); err != nil {
		panic(err)
	}
	return got
}

// everyOther returns n places, with a gap after each.
func everyOther(first gex.Ptr[byte], n, run int) (list []gex.Ptr[byte]) {
	for i := range n {
		list = append(list, first.Add(2*i*run))
	}
	return list
}

func TestNoNBICallWaitsForADevice(t *testing.T) {
	const rounds, long = 300, 100 << 10
	p := newValvedPair(t, 4*long)
	c, near, far := p.clients[0], p.segments[0].At(0), p.segments[1].At(0)
	host := must(gex.NewSegment[byte](p.clients[1], mk.Host, long)).At(0)
	data, column := bytes.Repeat([]byte{7}, long), gex.Dim{Count: 100, DstStride: 3, SrcStride: 2}
	goroutines, added := runtime.NumGoroutine(), make(chan gex.Event)

	valve.Lock()
	open := sync.OnceFunc(valve.Unlock)
	defer open()
	go func() {
		b := c.NewBatch()
		for range rounds {
			for _, device := range []gex.Ptr[byte]{near, far} {
				got, source := make([]byte, 10_000), device.Add(2*long)
				gex.PutNBI(b, device, data)
				gex.PutValNBI(b, device.Add(long), 7)
				gex.GetNBI(b, got[:9000], source)
				gex.GetNBI(b, got[9000:9001], source)
				gex.CopyNBI(b, far.Add(3*long), source, long)
				gex.CopyNBI(b, host, source, 8)
				gex.PutStridedNBI(b, device, data, column)
				gex.GetStridedNBI(b, got[9100:], source, column)
				gex.CopyStridedNBI(b, near.Add(3*long), source, column)
				gex.PutIndexedNBI(b, everyOther(device, 5, 8), data[:40], 8)
				gex.GetIndexedNBI(b, got[9900:9940], everyOther(source, 5, 8), 8)
				gex.CopyIndexedNBI(b, everyOther(host, 5, 8), everyOther(source, 5, 8), 8)
				gex.SignalNBI(b, p.signal())
			}
			b.Flush()
		}
		added <- b.Event()
	}()
	var all gex.Event
	select {
	case all = <-added:
	case <-time.After(30 * time.Second):
		t.Fatal("a call has waited for a device")
	}
	time.Sleep(20 * time.Millisecond) // for a signal that does not wait
	if more := runtime.NumGoroutine() - goroutines; more > 200 || p.signals() != 0 {
		t.Errorf("while the devices stand still there are %d more goroutines, and %d signals", more, p.signals())
	}
	open()
	if err := all.Wait(t.Context()); err != nil || p.signals() != 2*rounds {
		t.Errorf("%v, with %d signals", err, p.signals())
	}
	for rank := range 2 {
		if got := p.contents(rank); bytes.Count(got[:long+1], []byte{7}) != long+1 {
			t.Errorf("rank %d lacks its data", rank)
		}
	}
}

func TestSignalsKeepTheirOrderBehindASlowDevice(t *testing.T) {
	const rounds = 40
	p := newPair(t, gex.Config{}, emu.Options{Delay: 2 * time.Millisecond}, rounds)
	b := p.clients[0].NewBatch()
	for i := range rounds {
		if i%4 != 3 { // some have only an earlier signal to follow
			gex.PutValNBI(b, p.segments[1].At(i), 1)
		}
		gex.SignalNBI(b, gex.Signal{At: p.words[1].At(0), Op: gex.Set, Value: uint64(i + 1)})
	}
	done := b.Event()
	for seen := uint64(0); seen < rounds; {
		seen = must(gex.WaitUntil(t.Context(), p.clients[1], p.words[1].At(0), gex.GT, seen))
		if want := int(seen - seen/4); bytes.Count(p.contents(1)[:seen], []byte{1}) != want {
			t.Fatalf("signal %d has overtaken its data: %v", seen, p.contents(1))
		}
	}
	if err := done.Wait(t.Context()); err != nil || p.signals() != rounds {
		t.Errorf("%v, and the last signal was %d", err, p.signals())
	}
}

func TestSignalsAreWithheldOnceADeviceHasFailed(t *testing.T) {
	p := newPair(t, gex.Config{}, emu.Options{Delay: 50 * time.Millisecond}, 100)
	b, far := p.clients[0].NewBatch(), p.segments[1].At(0)
	must(emu.Inject(p.kinds[1], emu.Fault{On: emu.Copies, Times: 1}))
	gex.PutIndexedNBI(b, everyOther(far, 10, 1), make([]byte, 10), 1)
	for range 3 {
		gex.SignalNBI(b, p.signal())
	}
	if err := b.Wait(t.Context()); err == nil || !strings.Contains(err.Error(), "indexed put of 10 pieces") ||
		!errors.As(err, new(*mk.DriverError)) || p.signals() != 0 {
		t.Fatalf("got %v and %d signals, want the driver's error and none", err, p.signals())
	}
	gex.PutValNBI(b, far, 1) // the batch is as new
	gex.SignalNBI(b, p.signal())
	gex.PutValNBI(b, far.Add(100), 1) // too late to withhold it
	gex.SignalNBI(b, p.signal())
	if err := b.Wait(t.Context()); !errors.Is(err, gex.ErrBounds) || p.signals() != 1 || p.contents(1)[0] != 1 {
		t.Errorf("got %v and %d signals, want the error of the second put, and the first with its signal", err, p.signals())
	}
}

func TestManyPiecesTakeFewCallsAndMessages(t *testing.T) {
	const n = 2000
	p := newValvedPair(t, 16*n)
	c, near, far := p.clients[0], p.segments[0].At(0), p.segments[1].At(0)
	host := must(gex.NewSegment[byte](p.clients[1], mk.Host, 16*n)).At(0)
	local, column := make([]byte, 2*n), gex.Dim{Count: n, DstStride: 2, SrcStride: 2}
	each := func(add func(b *gex.Batch, i int)) func(*gex.Batch) {
		return func(b *gex.Batch) {
			for i := range n {
				add(b, 2*i)
			}
		}
	}
	for name, add := range map[string]func(b *gex.Batch){
		"strided put":     func(b *gex.Batch) { gex.PutStridedNBI(b, far, local, column) },
		"strided get":     func(b *gex.Batch) { gex.GetStridedNBI(b, local, far, column) },
		"strided copy":    func(b *gex.Batch) { gex.CopyStridedNBI(b, far, near, column) },
		"copy to a host":  func(b *gex.Batch) { gex.CopyStridedNBI(b, host, near, column) },
		"copy within one": func(b *gex.Batch) { gex.CopyStridedNBI(b, far.Add(1), far, column) },
		"indexed put":     func(b *gex.Batch) { gex.PutIndexedNBI(b, everyOther(far, n, 2), local, 2) },
		"put to a host":   func(b *gex.Batch) { gex.PutIndexedNBI(b, everyOther(host, n, 2), local, 2) },
		"indexed get":     func(b *gex.Batch) { gex.GetIndexedNBI(b, local, everyOther(near, n, 2), 2) },
		"indexed copy":    func(b *gex.Batch) { gex.CopyIndexedNBI(b, everyOther(near, n, 4), everyOther(far, n, 4), 4) },
		"puts":            each(func(b *gex.Batch, i int) { gex.PutValNBI(b, far.Add(i), 1) }),
		"gets":            each(func(b *gex.Batch, i int) { gex.GetNBI(b, local[i:i+1], far.Add(i)) }),
		"copies":          each(func(b *gex.Batch, i int) { gex.CopyNBI(b, far.Add(i), near.Add(i), 1) }),
	} {
		b, calls, messages := c.NewBatch(), valve.calls.Load(), c.Stats().UDP.Sent.N
		add(b)
		err := b.Wait(t.Context())
		if calls, messages = valve.calls.Load()-calls, c.Stats().UDP.Sent.N-messages; err != nil || calls > 2 || messages > 10 {
			t.Errorf("%s: %v, with %d calls of the driver and %d messages", name, err, calls, messages)
		}
	}
}

func TestCloseReportsABundleThatWasNeverFlushed(t *testing.T) {
	c, kind := must(gex.InitAll(t.Context(), 1, gex.Config{}))[0], must(mk.Open("emu"))
	gex.PutValNBI(c.NewBatch(), must(gex.NewSegment[int](c, kind, 1)).At(0), 1)
	if err := errors.Join(c.Close(t.Context()), kind.Close()); err == nil || !strings.Contains(err.Error(), "never flushed") {
		t.Errorf("got %v", err)
	}
}

func TestPiecesInMappedMemoryDoNotAllocate(t *testing.T) {
	c := must(gex.InitAll(t.Context(), 1, gex.Config{}))[0]
	defer func() { _ = c.Close(context.Background()) }()
	s, b, local := must(gex.NewSegment[byte](c, mk.Host, 1000)), c.NewBatch(), make([]byte, 100)
	dst, src, column := everyOther(s.At(0), 50, 2), everyOther(s.At(500), 50, 2), gex.Dim{Count: 50, DstStride: 2, SrcStride: 2}
	allocations := testing.AllocsPerRun(10, func() {
		gex.PutStridedNBI(b, dst[0], local, column)
		gex.GetStridedNBI(b, local, src[0], column)
		gex.CopyStridedNBI(b, dst[0], src[0], column)
		gex.PutIndexedNBI(b, dst, local, 2)
		gex.GetIndexedNBI(b, local, src, 2)
		gex.CopyIndexedNBI(b, dst, src, 2)
	})
	if err := b.Wait(t.Context()); err != nil || allocations != 0 {
		t.Errorf("%v, with %v allocations", err, allocations)
	}
}

func BenchmarkColumn(b *testing.B) {
	const rows, columns = 2048, 64
	c, kind := must(gex.InitAll(b.Context(), 1, gex.Config{}))[0], must(mk.Open("emu"))
	defer func() { _ = errors.Join(c.Close(context.Background()), kind.Close()) }()
	s, batch := must(gex.NewSegment[float32](c, kind, 2*rows*columns)), c.NewBatch()
	for name, dim := range map[string]gex.Dim{
		"column": {Count: rows, DstStride: columns, SrcStride: columns}, "matrix": {Count: rows * columns, DstStride: 1, SrcStride: 1},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				gex.CopyStridedNBI(batch, s.At(0), s.At(rows*columns), dim)
				if err := batch.Wait(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
