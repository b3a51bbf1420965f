//go:build linux && !gex_portable

package streams

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/tests/internal/must"
)

func TestGraphs(t *testing.T) {
	for _, class := range []string{"cuda", "hip"} {
		t.Run(class+"/replays", func(t *testing.T) {
			job{Program: "replays", Class: class, Devices: []int{0, 1}, Conduit: "smp"}.check(t, 2)
		})
		for _, place := range places {
			t.Run(class+"/refusals/"+place.name, func(t *testing.T) {
				job{Program: "refused-capture", Class: class, Devices: place.devices, Conduit: place.conduit, Variant: place.name}.check(t, 2)
			})
		}
	}
}

// replays has each rank add what the other sends to its own numbers, a hundred times, with one launch for each.
func replays(r *rank) {
	const rounds, n, full, taken = 100, 64, 0, 1
	own, slot, words := alloc[int64](r, r.kind, n), alloc[int64](r, r.kind, n), alloc[uint64](r, r.kind, 2)
	want := [2][]int64{sequence(n, 0), sequence(n, 1)}
	must.Do(mk.Copy(own.Buf(), mk.Of(want[r.me])))
	s, other := r.stream(), r.stream()
	round := func() {
		must.Do(gex.CopyAsync(r.c, s, slot.At(r.peer, 0), own.At(r.me, 0), n/2))
		must.Do(gex.CopyIndexedAsync(r.c, s, []gex.Ptr[int64]{slot.At(r.peer, n/2), slot.At(r.peer, n-n/4)},
			[]gex.Ptr[int64]{own.At(r.me, n-n/4), own.At(r.me, n/2)}, n/4))
		for _, word := range []int{full, taken} {
			must.Do(gex.SignalAsync(r.c, s, add(words.At(r.peer, word))))
			must.Do(gex.WaitUntilAsync(r.c, s, words.At(r.me, word), gex.EQ, 1))
			must.Do(gex.SignalAsync(r.c, s, set(words.At(r.me, word), 0)))
			if word == full {
				must.Do(mk.ReduceAsync(s, own.Buf(), gex.Sum, own.Buf(), slot.Buf()))
			}
		}
	}
	graph := must.Get(r.driver.Capture(s, gputest.Global, round))
	must.Do(s.Sync(r.ctx))
	wantContents("the slot before any replay", slot.Buf(), make([]int64, n))
	r.barrier()
	for range rounds {
		must.Do(graph.Launch(s))
		next := [2][]int64{make([]int64, n), make([]int64, n)}
		for i := range n {
			from := i
			if i >= n/2 {
				from = n/2 + (i+n/4)%(n/2)
			}
			next[0][i], next[1][i] = want[0][i]+want[1][from], want[1][i]+want[0][from]
		}
		want = next
	}
	must.Do(s.Sync(r.ctx))
	wantContents("the sums", own.Buf(), want[r.me])

	doubles.Calls(r.Class)
	must.Do(gex.SignalAsync(r.c, other, set(words.At(r.me, full), 5)))
	must.Do(gex.WaitUntilAsync(r.c, other, words.At(r.me, taken), gex.EQ, 0))
	if calls := doubles.Calls(r.Class); calls != nil && calls["cuLaunchKernel"]+calls["hipModuleLaunchKernel"] != 2 {
		panic(fmt.Sprint("a signal and a wait are not a launch each: ", calls))
	}
	must.Do(other.Sync(r.ctx))
	must.Do(graph.Close())

	// A replay whose word has gone must not pass for one that has worked, on whatever stream.
	graph = must.Get(r.driver.Capture(s, gputest.Global, func() { must.Do(gex.SignalAsync(r.c, s, add(words.At(r.peer, 0)))) }))
	must.Do(words.Close(r.ctx))
	for range 2 {
		fresh := r.stream()
		must.Do(graph.Launch(fresh))
		wantError(fresh.Sync(r.ctx), gex.ErrClosed, "replay")
	}
	wantError(s.Sync(r.ctx), gex.ErrClosed, "replay")
	must.Do(graph.Close())
}

func TestAGraphThatIsDestroyedKeepsNothing(t *testing.T) {
	job{Program: "recaptures", Class: "cuda", Devices: []int{0}, Conduit: "smp"}.check(t, 1)
}

// recaptures makes graph after graph, as a server does for each new shape. Each is destroyed while its replay still waits.
func recaptures(r *rank) {
	const rounds, calls = 8, 200
	data, words, s := alloc[int64](r, r.kind, 4), alloc[uint64](r, r.kind, 2), r.stream()
	for round := 1; round <= rounds; round++ {
		must.Do(mk.Copy(data.Buf(), mk.Of(sequence(4, round))))
		capturing := must.Get(r.kind.NewStream())
		graph := must.Get(r.driver.Capture(capturing, gputest.Global, func() {
			must.Do(gex.WaitUntilAsync(r.c, capturing, words.At(0, 0), gex.EQ, uint64(round)))
			for range calls {
				must.Do(gex.SignalAsync(r.c, capturing, add(words.At(0, 1))))
			}
			must.Do(gex.CopyAsync(r.c, capturing, data.At(0, 2), data.At(0, 0), 2))
		}))
		must.Do(errors.Join(capturing.Close(), graph.Launch(s), graph.Close()))
		if time.Sleep(3 * lateness); !watchesKernels() {
			panic("nothing watches a replay that waits")
		}
		must.Do(gex.Store(r.c, words.At(0, 0), uint64(round)))
		must.Do(s.Sync(r.ctx))
		wantContents("the copy", data.Buf().Slice(2, 4), sequence(2, round))
		awaitNoWatches()
		if doubles.Calls(r.Class)["cuMemHostAlloc"] > 0 && round > 2 {
			panic(fmt.Sprint("graph ", round, " has pinned more memory"))
		}
	}
	wantContents("the count", words.Buf().Slice(1, 2), []uint64{rounds * calls})

	_, err := r.driver.Capture(s, gputest.Global, func() {
		wantError(r.driver.Call("cuStreamSynchronize", "", must.Get(r.driver.Handle(s))), nil, "900")
		wantError(gex.WaitUntilAsync(r.c, s, words.At(0, 0), gex.EQ, 0), nil, "901")
	})
	wantError(err, nil, "901")
	awaitNoWatches()
	if report := doubles.Audit(r.Class); report != nil { // the spoilt capture is the only one
		wantError(report, nil, "broken rules: 1\n")
	}
}

func awaitNoWatches() {
	for watchesKernels() {
		time.Sleep(time.Millisecond)
	}
}

func watchesKernels() bool {
	stacks := make([]byte, 1<<20)
	return strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "launchWatched")
}

func refusedCapture(r *rank) {
	data, words, onHost := alloc[int64](r, r.kind, 4), alloc[uint64](r, r.kind, 1), alloc[uint64](r, mk.Host, 1)
	must.Do(mk.Copy(data.Buf(), mk.Of([]int64{1, 2, 3, 4})))
	s := r.stream()
	graph := must.Get(r.driver.Capture(s, gputest.Global, func() {
		wantError(gex.WaitUntilAsync(r.c, s, onHost.At(r.me, 0), gex.EQ, 1), errors.ErrUnsupported, "cannot watch")
		wantError(gex.SignalAsync(r.c, s, add(onHost.At(r.peer, 0))), errors.ErrUnsupported, "capturing")
		wantError(gex.CopyAsync(r.c, s, data.At(r.me, 1), data.At(r.me, 0), 2), errors.ErrUnsupported, "overlap")
		switch r.Variant {
		case "one-device":
			wantError(gex.WaitUntilAsync(r.c, s, words.At(r.me, 0), gex.EQ, 1), errors.ErrUnsupported, "another rank uses")
		case "not-neighbours":
			wantError(gex.CopyAsync(r.c, s, data.At(r.peer, 0), data.At(r.me, 2), 2), errors.ErrUnsupported, "does not reach")
			wantError(gex.SignalAsync(r.c, s, add(words.At(r.peer, 0))), errors.ErrUnsupported, "capturing")
		}
		must.Do(gex.CopyAsync(r.c, s, data.At(r.me, 3), data.At(r.me, 0), 1))
	}))
	must.Do(graph.Launch(s))
	must.Do(s.Sync(r.ctx))
	r.barrier()
	wantContents("the memory after a replay", data.Buf(), []int64{1, 2, 3, 1})
	wantContents("the word", onHost.Buf(), []uint64{0})
	must.Do(graph.Close())
}
