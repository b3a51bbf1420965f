//go:build linux && !gex_portable

package streams

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/tests/internal/must"
)

func TestASignalThatCanNeverComeReleasesTheStream(t *testing.T) {
	for _, j := range []job{
		{Class: "host", Devices: []int{0, 0}, Conduit: "smp"},
		{Class: "emu", Devices: []int{0, 1}, Conduit: "smp"},
		{Class: "opencl", Devices: []int{0, 0}, Conduit: "smp"},
		{Class: "cuda", Devices: []int{0, 1}, Conduit: "smp"},
		{Class: "cuda", Devices: []int{0, 0}, Conduit: "smp"},
		{Class: "hip", Devices: []int{0, 1}, Conduit: "udp"},
		{Class: "cuda", Devices: []int{0, 1}, Conduit: "smp", Variant: "graph,"},
	} {
		for _, end := range []string{"dies", "leaves"} {
			j, finishers := j, map[string]int{"dies": 1, "leaves": 2}[end]
			j.Program, j.Variant, j.env = "lost-sender", j.Variant+end, []string{"GEX_PEER_TIMEOUT=2s"}
			t.Run(fmt.Sprint(j.Class, j.Devices, "/", j.Conduit, "/", j.Variant), func(t *testing.T) {
				t.Parallel()
				j.check(t, finishers)
			})
		}
	}
}

// lostSender has rank 1 signal one word, and end without signalling the other.
func lostSender(r *rank) {
	words, data := alloc[uint64](r, r.kind, 3), alloc[int64](r, r.kind, 2)
	if r.me == 1 {
		r.barrier()
		must.Do(gex.PutSignal(r.c, gex.Ptr[byte]{}, nil, set(words.At(0, 0), 1)))
		if time.Sleep(lateness); strings.HasSuffix(r.Variant, "dies") {
			os.Exit(3)
		}
		return
	}
	must.Do(gex.PutVal(r.c, data.At(0, 0), 9))
	signalled, stranded := r.stream(), r.stream()
	must.Do(gex.WaitUntilAsync(r.c, signalled, words.At(0, 0), gex.EQ, 1))
	enqueue := func() {
		must.Do(gex.WaitUntilAsync(r.c, stranded, words.At(0, 1), gex.EQ, 1))
		must.Do(gex.CopyAsync(r.c, stranded, data.At(0, 1), data.At(0, 0), 1))
		must.Do(gex.SignalAsync(r.c, stranded, set(words.At(0, 2), 1)))
	}
	if strings.HasPrefix(r.Variant, "graph") {
		graph := must.Get(r.driver.Capture(stranded, gputest.Global, enqueue))
		enqueue = func() { must.Do(graph.Launch(stranded)) }
		defer func() { must.Do(graph.Close()) }()
	}
	for range 20 { // were each to take its own time to give up, the job would not end in time
		enqueue()
	}
	r.barrier()
	must.Do(signalled.Sync(r.ctx))

	err := stranded.Sync(r.ctx)
	if dead, found := errors.AsType[*gex.PeerError](err); strings.HasSuffix(r.Variant, "leaves") {
		wantError(err, gex.ErrDeadlock, "left")
	} else if !found || dead.Rank != 1 {
		panic(fmt.Sprint("the stream gave ", err))
	}
	wantContents("the data behind the wait", data.Buf(), []int64{9, 0})
	wantContents("the words", words.Buf(), []uint64{1, 0, 0})
	_ = signalled.Sync(r.ctx) // a replay's failure is that of every stream that it may have been on

	fresh := r.stream()
	must.Do(gex.SignalAsync(r.c, fresh, set(words.At(0, 2), 1)))
	must.Do(gex.WaitUntilAsync(r.c, fresh, words.At(0, 2), gex.EQ, 1))
	must.Do(mk.CopyAsync(fresh, data.Buf().Slice(1, 2), data.Buf().Slice(0, 1)))
	must.Do(fresh.Sync(r.ctx))
	wantContents("the data on a new stream", data.Buf(), []int64{9, 9})
}

func TestACopyWhoseTargetHasGoneIsNotAnnounced(t *testing.T) {
	for _, class := range []string{"emu", "cuda"} {
		for end, finishers := range map[string]int{"dies": 1, "closes": 2} {
			t.Run(class+"/"+end, func(t *testing.T) {
				t.Parallel()
				job{Program: "lost-target", Class: class, Devices: []int{0, 1}, Conduit: "smp", Variant: end}.check(t, finishers)
			})
		}
	}
}

// lostTarget has rank 1 take away a segment that two of rank 0's streams name: one has copied already, and one waits.
func lostTarget(r *rank) {
	words, data, where := alloc[uint64](r, r.kind, 3), alloc[int64](r, r.kind, 1), alloc[gex.Ptr[int64]](r, mk.Host, 1)
	if r.me == 1 {
		target := must.Get(gex.NewSegment[int64](r.c, r.kind, 1))
		must.Do(gex.PutVal(r.c, where.At(0, 0), target.At(0)))
		r.barrier()
		r.barrier()
		if time.Sleep(lateness); r.Variant == "dies" {
			os.Exit(3)
		}
		must.Do(target.Close())
		must.Do(gex.Store(r.c, words.At(0, 0), 1))
		return
	}
	r.barrier()
	target, early, late := where.Local()[0], r.stream(), r.stream()
	must.Get(gex.GetVal(r.c, target)) // which maps it
	must.Do(gex.Store(r.c, words.At(0, 2), 1))
	must.Do(gex.WaitUntilAsync(r.c, early, words.At(0, 2), gex.EQ, 1))
	must.Do(gex.CopyAsync(r.c, early, target, data.At(0, 0), 1))
	must.Do(gex.SignalAsync(r.c, early, set(words.At(0, 2), 2)))
	must.Get(gex.WaitUntil(r.ctx, r.c, words.At(0, 2), gex.EQ, 2))
	must.Do(gex.WaitUntilAsync(r.c, late, words.At(0, 0), gex.EQ, 1))
	must.Do(gex.CopyAsync(r.c, late, data.At(0, 0), target, 1))
	must.Do(gex.SignalAsync(r.c, late, set(words.At(0, 1), 1)))
	r.barrier()
	err := late.Sync(r.ctx)
	if _, dead := errors.AsType[*gex.PeerError](err); r.Variant == "closes" {
		wantError(err, gex.ErrClosed, "CopyAsync")
		must.Do(early.Sync(r.ctx))
	} else if _ = early.Sync(r.ctx); !dead || !strings.Contains(err.Error(), "CopyAsync") {
		panic(fmt.Sprint("the stream gave ", err))
	}
	wantContents("the signal", words.Buf().Slice(1, 2), []uint64{0})
}

func TestASenderThatLeavesReleasesEveryRankThatWaits(t *testing.T) {
	for _, j := range []job{
		{Class: "cuda", Conduit: "smp"}, {Class: "hip", Conduit: "udp", Variant: "host-word"}, {Class: "cuda", Conduit: "smp", Variant: "slow"},
	} {
		j.Program, j.Devices, j.env = "two-stranded", []int{0, 1, 2}, []string{"GEX_PEER_TIMEOUT=2s"}
		t.Run(j.Class+"/"+j.Variant, func(t *testing.T) {
			t.Parallel()
			j.check(t, 3)
		})
	}
}

// twoStranded has rank 1 leave while the others' streams wait. A slow rank 2 is at work meanwhile, and then signals both.
func twoStranded(r *rank) {
	kind := r.kind
	if r.Variant == "host-word" {
		kind = mk.Host
	}
	words, s := alloc[uint64](r, kind, 1), r.stream()
	if r.me == 1 {
		return
	}
	must.Do(gex.WaitUntilAsync(r.c, s, words.At(r.me, 0), gex.EQ, 1))
	if r.Variant != "slow" {
		wantError(s.Sync(r.ctx), gex.ErrDeadlock, "left")
		return
	}
	if r.me == 2 {
		time.Sleep(3 * time.Second)
		must.Do(errors.Join(gex.Store(r.c, words.At(0, 0), 1), gex.Store(r.c, words.At(2, 0), 1)))
	}
	must.Do(s.Sync(r.ctx))
}
