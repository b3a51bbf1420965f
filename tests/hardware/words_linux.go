package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

// atomics has every rank update the same words of rank 0's device, from the host and from a stream at once.
func atomics(ctx context.Context, w *worker) {
	const turns = 50
	const tickets, swapped, mixed = 0, 1, 2
	c, s, total := w.Client, must(w.kind.NewStream()), turns*w.Size()
	words, halves := must(gex.Alloc[uint64](ctx, w.World(), w.kind, 3)), must(gex.Alloc[float32](ctx, w.World(), w.kind, 2))
	w.step("atomics on one device's words")
	drawn, batch := make([]uint64, turns), c.NewBatch()
	for i := range drawn {
		check(gex.SignalAsync(c, s, gex.Signal{At: words.At(0, mixed), Op: gex.Sum, Value: 1 << 32}))
		must(gex.FetchAdd(c, words.At(0, mixed), 1))
		drawn[i] = must(gex.FetchAdd(c, words.At(0, tickets), 1))
		gex.UpdateNBI(batch, halves.At(0, 1), gex.Sum, 0.5)
	}
	for seen := uint64(0); ; {
		old := must(gex.CompareAndSwap(c, words.At(0, swapped), seen, seen+1))
		if old == seen {
			break
		}
		seen = old
	}
	check(errors.Join(batch.Wait(ctx), s.Sync(ctx)))
	all := make([]uint64, total)
	check(coll.AllGather(ctx, w.World(), all, drawn))
	slices.Sort(all)
	if n := len(slices.Compact(all)); n != total {
		check(fmt.Errorf("%d calls of FetchAdd gave only %d different values", total, n))
	}
	if w.Rank() == 0 {
		during("the words", func() {
			check(holds(words.Buf(), []uint64{tickets: uint64(total), swapped: uint64(w.Size()), mixed: uint64(total)<<32 + uint64(total)}))
			check(holds(halves.Buf(), []float32{0, float32(total) / 2}))
		})
	}
	check(errors.Join(s.Close(), words.Close(ctx), halves.Close(ctx), w.kind.Close()))
}

// spinning has a kernel of rank 0 wait for a word, which rank 1 changes in each way once it has put the kernel's input.
func spinning(ctx context.Context, w *worker) {
	if !slices.Contains([]string{"cuda", "hip", "emu", "host"}, w.kind.Class()) {
		check(skip("the class's kernels need not see a signal while they run"))
	}
	const word, input, output = 0, 1, 2
	c, s, kernel := w.Client, must(w.kind.NewStream()), must(w.kind.LoadKernel(awaitSource))
	words := must(gex.Alloc[uint64](ctx, w.World(), w.kind, 3))
	signal := gex.Signal{At: words.At(0, word), Op: gex.Sum, Value: 1}
	ways := []struct {
		name string
		send func(value uint64)
	}{
		{"PutSignal", func(value uint64) { check(gex.PutSignal(c, words.At(0, input), []uint64{value}, signal)) }},
		{"FetchAdd", func(value uint64) {
			check(gex.PutVal(c, words.At(0, input), value))
			must(gex.FetchAdd(c, signal.At, 1))
		}},
		{"SignalAsync", func(value uint64) {
			check(gex.PutVal(c, words.At(1, input), value))
			check(gex.CopyAsync(c, s, words.At(0, input), words.At(1, input), 1))
			check(gex.SignalAsync(c, s, signal))
		}},
	}
	if w.shared && w.Nbrhd().Size() == w.Size() && w.class().StreamCapturing != nil {
		message{Note: "SignalAsync was left out: it is a kernel, and kernels on one GPU must not spin for one another"}.send()
		ways = ways[:2]
	}
	for i, way := range ways {
		w.step("a kernel that waits for %s", way.name)
		round := uint64(i + 1)
		during(way.name, func() {
			if w.Rank() == 0 {
				check(kernel.Launch(s, mk.Cover(1, 1), words.Buf(), round))
			}
			if check(w.World().Barrier(ctx)); w.Rank() == 1 {
				time.Sleep(lateness)
				way.send(100 * round)
			}
			if check(s.Sync(ctx)); w.Rank() == 0 {
				check(holds(words.Buf(), []uint64{word: round, input: 100 * round, output: 100 * round}))
			}
		})
	}
	check(errors.Join(s.Close(), kernel.Close(), words.Close(ctx), w.kind.Close()))
}
