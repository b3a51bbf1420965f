//go:build linux && !gex_portable

package streams

import (
	"fmt"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/tests/internal/must"
)

// Freeing memory, and enqueuing on a full queue, keep every other call out of the driver until a waiting stream has gone on.
func TestAWaitEndsWhileTheDriverIsBlocked(t *testing.T) {
	for _, class := range []string{"cuda", "hip"} {
		for _, place := range places {
			for _, streams := range []string{"plain", "native"} {
				t.Run(class+"/"+place.name+"/"+streams, func(t *testing.T) {
					job{Program: "blocked-driver", Class: class, Devices: place.devices, Conduit: place.conduit, Variant: streams}.check(t, 2)
				})
			}
		}
	}
	t.Run("cuda/no-peer-atomics", func(t *testing.T) {
		job{
			Program: "blocked-driver", Class: "cuda", Devices: []int{0, 1}, Conduit: "smp", Variant: "native",
			env: []string{"GOGEX_DOUBLE_QUIRKS=no-peer-atomics"},
		}.check(t, 2)
	})
}

func blockedDriver(r *rank) {
	s := r.stream()
	if r.Variant == "native" {
		must.Get(r.driver.Handle(s))
	}
	for _, words := range []*gex.Array[uint64]{alloc[uint64](r, r.kind, 2), alloc[uint64](r, mk.Host, 2)} {
		lateSenders(r, s, words)
		exchangeAndFree(r, s, words)
	}
	mapsNothingBehindAWait(r, s)
	clearsItsWord(r, s)
	fillTheQueue(r, s)
}

// free returns a call that waits for all of the device's streams, in the driver.
func (r *rank) free() func() {
	address := must.Get(r.driver.Alloc(1 << 10))
	return func() { must.Do(r.driver.Free(address)) }
}

// lateSenders has rank 1 send to rank 0 in each way, once that one's stream waits and its driver is blocked.
func lateSenders(r *rank, s *mk.Stream, words *gex.Array[uint64]) {
	const n, page = 100_000, 1000
	data, log := alloc[int64](r, r.kind, n), must.Get(mk.Alloc[int64](r.kind, n))
	there, here, signal := data.At(0, 0), data.At(1, 0), add(words.At(0, 0))
	var pagesThere, pagesHere []gex.Ptr[int64]
	for at := n - page; at >= 0; at -= page {
		pagesThere, pagesHere = append(pagesThere, there.Add(at)), append(pagesHere, here.Add(at))
	}
	for way, send := range []func(want []int64){
		func([]int64) {
			must.Do(gex.CopyAsync(r.c, s, there, here, n))
			must.Do(gex.SignalAsync(r.c, s, signal))
		},
		func([]int64) {
			must.Do(gex.CopyIndexedAsync(r.c, s, pagesThere, pagesHere, page))
			must.Do(gex.SignalAsync(r.c, s, signal))
		},
		func(want []int64) { must.Do(gex.PutSignal(r.c, there, want, signal)) },
		func(want []int64) { // it reads what the last round left, and copies within the other rank
			must.Do(gex.Copy(r.c, here, there, n))
			wantContents("a read", data.Buf(), sequence(n, 2))
			must.Do(gex.Put(r.c, there, want[1:]))
			must.Do(gex.Copy(r.c, there.Add(1), there, n-1))
			must.Do(gex.PutVal(r.c, there, want[0]))
			must.Get(gex.FetchAdd(r.c, signal.At, 1))
		},
	} {
		want, free := sequence(n, way), r.free()
		if r.me == 0 {
			must.Do(gex.WaitUntilAsync(r.c, s, signal.At, gex.GE, uint64(way+1)))
			must.Do(mk.CopyAsync(s, log, data.Buf()))
			r.barrier()
		} else {
			must.Do(mk.Copy(data.Buf(), mk.Of(want)))
			r.barrier()
			time.Sleep(lateness)
			send(want)
		}
		free()
		if must.Do(s.Sync(r.ctx)); r.me == 0 {
			wantContents(fmt.Sprint("what followed the wait, in way ", way), log, want)
		}
	}
}

// exchangeAndFree blocks both drivers while each stream waits for the other rank to land its copy.
func exchangeAndFree(r *rank, s *mk.Stream, words *gex.Array[uint64]) {
	const n = 400_000
	data, free := alloc[int64](r, r.kind, 2*n), r.free()
	must.Do(mk.Copy(data.Buf().Slice(0, n), mk.Of(sequence(n, r.me))))
	r.barrier()
	time.Sleep(time.Duration(r.me) * lateness)
	must.Do(gex.CopyAsync(r.c, s, data.At(r.peer, n), data.At(r.me, 0), n))
	must.Do(gex.SignalAsync(r.c, s, add(words.At(r.peer, 1))))
	must.Do(gex.WaitUntilAsync(r.c, s, words.At(r.me, 1), gex.EQ, 1))
	free()
	must.Do(s.Sync(r.ctx))
	wantContents("the exchange", data.Buf().Slice(n, 2*n), sequence(n, r.peer))
}

// mapsNothingBehindAWait first uses the other rank's segment once a stream waits, which mapping it would wait for.
func mapsNothingBehindAWait(r *rank, s *mk.Stream) {
	words, places := alloc[uint64](r, r.kind, 1), alloc[gex.Ptr[uint64]](r, mk.Host, 1)
	segment := must.Get(gex.NewSegment[uint64](r.c, r.kind, 1))
	must.Do(gex.PutVal(r.c, places.At(r.peer, 0), segment.At(0)))
	must.Do(gex.WaitUntilAsync(r.c, s, words.At(r.me, 0), gex.EQ, 1))
	r.barrier()
	must.Do(gex.PutSignal(r.c, places.Local()[0], []uint64{7}, set(words.At(r.peer, 0), 1)))
	must.Do(s.Sync(r.ctx))
	wantContents("the segment", segment.Buf(), []uint64{7})
}

// clearsItsWord has every round wait for the same value. News of an earlier round must not pass for that of a later one.
func clearsItsWord(r *rank, s *mk.Stream) {
	const rounds = 8
	words, free := alloc[uint64](r, r.kind, 2), r.free()
	for range rounds {
		if r.me == 1 {
			time.Sleep(lateness / 4)
			must.Do(gex.SignalAsync(r.c, s, set(words.At(0, 0), 1)))
		}
		must.Do(gex.WaitUntilAsync(r.c, s, words.At(r.me, 0), gex.EQ, 1))
		must.Do(mk.FillAsync(s, words.Buf().Slice(0, 1), 0))
		must.Do(gex.SignalAsync(r.c, s, add(words.At(r.me, 1))))
		if r.me == 0 {
			must.Do(gex.SignalAsync(r.c, s, set(words.At(1, 0), 1)))
		}
	}
	free()
	must.Do(s.Sync(r.ctx))
	wantContents("the word and the count of rounds", words.Buf(), []uint64{0, rounds})
}

// fillTheQueue has a producer and a consumer enqueue far more rounds than a driver's queue holds.
func fillTheQueue(r *rank, s *mk.Stream) {
	const rounds, n, ready, credit = 1000, 8, 0, 1
	all, slot, words := alloc[int64](r, r.kind, rounds*n), alloc[int64](r, r.kind, n), alloc[uint64](r, r.kind, 2)
	if r.me == 0 {
		must.Do(mk.Copy(all.Buf(), mk.Of(sequence(rounds*n, 0))))
		time.Sleep(lateness)
	}
	for i := range rounds {
		if r.me == 0 {
			must.Do(gex.WaitUntilAsync(r.c, s, words.At(0, credit), gex.EQ, uint64(i)))
			must.Do(gex.CopyAsync(r.c, s, slot.At(1, 0), all.At(0, i*n), n))
			must.Do(gex.SignalAsync(r.c, s, set(words.At(1, ready), i+1)))
		} else {
			must.Do(gex.WaitUntilAsync(r.c, s, words.At(1, ready), gex.EQ, uint64(i+1)))
			must.Do(gex.CopyAsync(r.c, s, all.At(1, i*n), slot.At(1, 0), n))
			must.Do(gex.SignalAsync(r.c, s, add(words.At(0, credit))))
		}
	}
	must.Do(s.Sync(r.ctx))
	wantContents("the rounds", all.Buf(), sequence(rounds*n, 0))
}

func TestAWaitingKernelDoesNotStopTheRanksOwnCopies(t *testing.T) {
	for variant, queues := range map[string]string{"host-stream": "32", "crowded": "8"} {
		t.Run(variant, func(t *testing.T) {
			job{
				Program: "own-copies", Class: "cuda", Devices: []int{0, 1}, Conduit: "smp", Variant: variant,
				env: []string{"CUDA_DEVICE_MAX_CONNECTIONS=" + queues},
			}.check(t, 2)
		})
	}
}

// ownCopies has rank 0's streams wait for rank 1, which waits for a copy from rank 0's device.
func ownCopies(r *rank) {
	const n = 1000
	words, data := alloc[uint64](r, r.kind, 2), alloc[int64](r, r.kind, n)
	must.Do(mk.Copy(data.Buf(), mk.Of(sequence(n, r.me))))
	if r.me == 1 {
		r.barrier()
		time.Sleep(lateness)
		must.Do(gex.Store(r.c, words.At(0, 0), 1))
		must.Get(gex.WaitUntil(r.ctx, r.c, words.At(1, 0), gex.EQ, 1))
		wantContents("the copy", data.Buf(), sequence(n, 0))
		must.Do(gex.Store(r.c, words.At(0, 1), 1))
		return
	}
	free, streams := r.free(), []*mk.Stream{r.stream()}
	for r.Variant == "crowded" && len(streams) < 8 {
		streams = append(streams, r.stream())
	}
	for _, s := range streams {
		must.Do(gex.WaitUntilAsync(r.c, s, words.At(0, 1), gex.EQ, 1))
	}
	if r.barrier(); r.Variant == "crowded" {
		must.Do(mk.Copy(data.Buf().Slice(0, n/2), mk.Of(sequence(n/2, 5))))
		must.Do(mk.Copy(data.Buf().Slice(n/2, n), data.Buf().Slice(0, n/2)))
		wantContents("the rank's own copies", data.Buf().Slice(n/2, n), sequence(n/2, 5))
		must.Do(gex.PutSignal(r.c, data.At(1, 0), sequence(n, 0), set(words.At(1, 0), 1)))
		free()
		return
	}
	host := must.Get(mk.Host.NewStream())
	must.Do(gex.WaitUntilAsync(r.c, host, words.At(0, 0), gex.EQ, 1))
	must.Do(gex.CopyAsync(r.c, host, data.At(1, 0), data.At(0, 0), n))
	must.Do(gex.SignalAsync(r.c, host, set(words.At(1, 0), 1)))
	free()
	must.Do(host.Close())
}
