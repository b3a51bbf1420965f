package collective

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

const unlimited = 1 << 40

func withAdapters(t *testing.T, size, memlock int, test func(t *testing.T, s *simulation)) {
	defer liveBytes()
	synctest.Test(t, func(t *testing.T) {
		s := simulateWith(size, memlock)
		defer s.close(t)
		test(t, s)
	})
}

// buffer returns some words of a rank's, which are a segment if asked.
func buffer(world *Team, words int, inSegment bool) (b []uint32, id rma.SegmentID) {
	if b = make([]uint32, words); !inSegment {
		return b, 0
	}
	memory, err := memkind.WrapSegment(mk.Of(b))
	if err == nil {
		id, err = world.job.table.Adopt(memory)
	}
	if err != nil {
		panic(err)
	}
	return b, id
}

// moved returns the bytes that all ranks have sent so far.
func (s *simulation) moved() (byRDMA, inMessages uint64) {
	for _, world := range s.worlds {
		world.job.engine.EachTraffic(func(_ int, t *engine.Traffic) {
			_, written := t.Transfers.Load()
			_, sent := t.Requests.Load()
			byRDMA, inMessages = byRDMA+written, inMessages+sent
		})
	}
	return byRDMA, inMessages
}

// A longCall has a block of words for each member, or one in all. want gives a word of the result, or false if it has none.
type longCall struct {
	kind                 Kind
	dstBlocks, srcBlocks bool
	want                 func(n, rank, block, i int) (uint32, bool)
}

func word(rank, i int) uint32 { return uint32(rank+1)*2654435761 + uint32(i)*uint32(2*rank+3) }

func sumOf(ranks, i int) (sum uint32) {
	for rank := range ranks {
		sum += word(rank, i)
	}
	return sum
}

var longCalls = []longCall{
	{AllReduce, true, true, func(n, _, _, i int) (uint32, bool) { return sumOf(n, i), true }},
	{AllToAll, true, true, func(_, rank, b, i int) (uint32, bool) { return word(i/b, rank*b+i%b), true }},
	{Gather, true, false, func(_, rank, b, i int) (uint32, bool) { return word(i/b, i%b), rank == 0 }},
	{ReduceScatter, false, true, func(n, rank, b, i int) (uint32, bool) { return sumOf(n, rank*b+i), true }},
	{AllGather, true, false, func(_, _, b, i int) (uint32, bool) { return word(i/b, i%b), true }},
	{Broadcast, true, true, func(_, _, _, i int) (uint32, bool) { return word(0, i), true }},
	{Reduce, true, true, func(n, rank, _, i int) (uint32, bool) { return sumOf(n, i), rank == 0 }},
	{Scan, true, true, func(_, rank, _, i int) (uint32, bool) { return sumOf(rank+1, i), true }},
	{Scatter, false, true, func(_, rank, b, i int) (uint32, bool) { return word(0, rank*b+i), true }},
}

// run makes the call into room, which has a block for each member, and checks the result.
func (c longCall) run(ctx context.Context, world *Team, room []uint32, inPlace bool) error {
	n, rank := world.Members().Size(), world.Rank()
	block, dst, src := len(room)/n, room, room
	if !inPlace && c.kind != Broadcast {
		src = make([]uint32, len(room))
	}
	for i := range src {
		src[i] = word(rank, i)
	}
	if !c.dstBlocks {
		dst = dst[:block]
	}
	if !c.srcBlocks {
		src = src[:block]
	}
	if _, has := c.want(n, rank, block, 0); !has {
		dst = nil
	}
	if c.kind == Broadcast || c.kind == Scatter && rank != 0 {
		src = nil
	}
	call := Call{Kind: c.kind, Count: block, Elem: elem.Of[uint32]()}
	if c.kind.Reduces() {
		call.Op = simd.Sum
	}
	if err := world.Run(ctx, &call, raw.Bytes(dst), raw.Bytes(src)); err != nil {
		return err
	}
	for i, got := range dst {
		if want, _ := c.want(n, rank, block, i); got != want {
			return fmt.Errorf("word %d of the %v is %d, want %d", i, c.kind, got, want)
		}
	}
	return nil
}

// wantScratchFree checks that a rank has all of its scratch to give.
func wantScratchFree(t *testing.T, world *Team) {
	t.Helper()
	stage := world.job.table.TakeWholeStage(1 << 20)
	defer stage.Release()
	if stage.Bytes == nil {
		t.Errorf("rank %d has lost some of its scratch", world.Rank())
	}
}

func TestLongCollectivesGoByRDMA(t *testing.T) {
	for _, c := range []struct {
		n, block, memlock int
		inSegment         bool
		calls             []longCall
	}{
		{2, 310_001, unlimited, false, longCalls},
		{2, 310_001, 5 << 20, true, longCalls[1:2]}, // which just leaves room for scratch
		{3, 100_003, unlimited, true, longCalls},
		{5, 43_001, unlimited, false, longCalls},
		{20, 16 << 10, unlimited, false, longCalls[:5]},
		{3, 100_003, 0, false, longCalls},
	} {
		t.Run(fmt.Sprintf("n=%d,memlock=%d,segment=%v", c.n, c.memlock, c.inSegment), func(t *testing.T) {
			withAdapters(t, c.n, c.memlock, func(t *testing.T, s *simulation) {
				var rooms [][]uint32
				for _, world := range s.worlds {
					room, _ := buffer(world, c.n*c.block, c.inSegment)
					rooms = append(rooms, room)
				}
				for _, call := range c.calls {
					for _, inPlace := range []bool{false, true} {
						if inPlace && call.kind != AllReduce && call.kind != AllToAll {
							continue
						}
						writtenBefore, sentBefore := s.moved()
						s.measure(t, func(ctx context.Context, world *Team) error {
							return call.run(ctx, world, rooms[world.Rank()], inPlace)
						})
						written, sent := s.moved()
						if written, sent = written-writtenBefore, sent-sentBefore; c.memlock == 0 && written != 0 || c.memlock != 0 && written < 20*sent {
							t.Errorf("%v moved %d bytes by RDMA and %d in messages", call.kind, written, sent)
						}
					}
				}
				if c.memlock == unlimited {
					wantScratchFree(t, s.worlds[0])
				}
			})
		})
	}
}

// tick lets every rank do what it can, and then all that is in flight arrive.
func (s *simulation) tick() {
	time.Sleep(200 * time.Microsecond)
	synctest.Wait()
	s.network.step()
}

// Each way of ending rank 0's call is tried at each of its steps.
func TestNoWriteLandsAfterACallHasFailed(t *testing.T) {
	type victim struct {
		*simulation
		cancel func()
	}
	lost := errors.New("lost")
	for _, ending := range []struct {
		name string
		want func(error) bool
		end  func(v victim)
	}{
		{"cancel", func(err error) bool { return errors.Is(err, context.Canceled) }, func(v victim) { v.cancel() }},
		{"close", func(err error) bool { return errors.Is(err, errs.ErrClosed) }, func(v victim) { v.worlds[0].job.Close() }},
		{"break", func(err error) bool { return errors.Is(err, errs.ErrMismatch) }, func(v victim) { v.worlds[2].Break(errs.ErrMismatch) }},
		{"death", func(err error) bool { return errors.As(err, new(*errs.PeerError)) }, func(v victim) {
			for _, pair := range [][2]int{{0, 2}, {1, 2}, {2, 0}, {2, 1}} {
				v.worlds[pair[0]].job.engine.Fail(pair[1], lost)
			}
		}},
	} {
		for _, inSegment := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s,segment=%v", ending.name, inSegment), func(t *testing.T) {
				failures := 0
				for trial := range 8 {
					// A rank that also sends waits for that, which alone would outlast most writes to it.
					steps, call := trial/2, longCalls[1+trial%2]
					withAdapters(t, 3, unlimited, func(t *testing.T, s *simulation) {
						ctx, cancel := context.WithCancel(t.Context())
						defer cancel()
						const words = 3 * 100_000
						room, _ := buffer(s.worlds[0], words, inSegment)
						var left atomic.Int32
						left.Store(4)
						go func() {
							defer left.Add(-1)
							if err := call.run(ctx, s.worlds[0], room, false); ending.want(err) {
								failures++
							} else if err != nil {
								t.Errorf("after %d steps: %v", steps, err)
							}
							clear(room)
						}()
						for _, world := range s.worlds[1:] {
							go func() {
								defer left.Add(-1)
								if err := call.run(t.Context(), world, make([]uint32, words), false); err != nil && world.Err() == nil {
									t.Errorf("after %d steps, rank %d: %v", steps, world.Rank(), err)
								}
							}()
						}
						for range steps {
							s.tick()
						}
						synctest.Wait()
						go func() { ending.end(victim{s, cancel}); left.Add(-1) }()
						for range 40 {
							s.tick()
						}
						if left.Load() != 0 {
							t.Fatalf("after %d steps, %d calls have not returned", steps, left.Load())
						}
						if i := slices.IndexFunc(room, func(w uint32) bool { return w != 0 }); i >= 0 {
							t.Errorf("after %d steps, word %d changed once the call had returned", steps, i)
						}
						wantScratchFree(t, s.worlds[0])
					})
				}
				if failures < 2 {
					t.Errorf("only %d calls failed", failures)
				}
			})
		}
	}
}

func TestAStoppedSenderKeepsOnlyItsStage(t *testing.T) {
	for _, inSegment := range []bool{false, true} {
		t.Run(fmt.Sprintf("segment=%v", inSegment), func(t *testing.T) {
			withAdapters(t, 2, unlimited, func(t *testing.T, s *simulation) {
				ctx, cancel := context.WithCancel(t.Context())
				receiver := s.worlds[1]
				words, _ := buffer(receiver, 1<<18, inSegment)
				room := raw.Bytes(words)
				call, ended := Call{Kind: Broadcast, Count: len(room), Elem: elem.Of[byte]()}, make(chan error, 1)
				s.network[0].setStopped(true)
				sending := s.worlds[0].Start(call, bytes.Repeat([]byte{1}, len(room)), nil)
				go func() { ended <- receiver.Run(ctx, &call, room, nil) }()
				s.tick()
				cancel()
				if s.tick(); len(ended) == 0 || !errors.Is(<-ended, context.Canceled) {
					t.Error("the cancelled call waits for a stopped rank")
				}
				s.network[1].limitTo(0)
				buffer(receiver, 1, true) // which must not get the memlock of a scratch in use
				if stage := receiver.job.table.TakeWholeStage(1 << 20); stage.Bytes != nil {
					t.Error("the stage is free, though the sender has its grant")
				}
				s.network[0].setStopped(false)
				for range 5 {
					s.tick()
				}
				if done, err := sending.Peek(); !done || err == nil || bytes.Contains(room, []byte{1}) {
					t.Errorf("the sender has ended: %v, with %v; the buffer starts with %d", done, err, room[0])
				}
				wantScratchFree(t, receiver)
			})
		})
	}
}

// The memory of a wrapped segment is the program's, and outlives it.
func TestClosingAWrappedSegmentLeavesItsCallRunning(t *testing.T) {
	withAdapters(t, 2, unlimited, func(t *testing.T, s *simulation) {
		receiver := s.worlds[1]
		words, id := buffer(receiver, 1<<18, true)
		room, data := raw.Bytes(words), bytes.Repeat([]byte{1}, 1<<20)
		call := Call{Kind: Broadcast, Count: len(room), Elem: elem.Of[byte]()}
		receiving := receiver.Start(call, room, nil)
		s.tick()
		closed := make(chan error, 1)
		go func() { closed <- receiver.job.table.CloseSegment(id) }()
		s.tick()
		s.worlds[0].Start(call, data, nil)
		for range 100 {
			s.tick()
		}
		if done, err := receiving.Peek(); !done || errors.Join(err, <-closed) != nil || !bytes.Equal(room, data) {
			t.Errorf("the call has ended: %v, with %v; the buffer starts with %d", done, err, room[0])
		}
	})
}

func TestIdleScratchMakesRoomForASegment(t *testing.T) {
	withAdapters(t, 2, 5<<20, func(t *testing.T, s *simulation) {
		world, refused := s.worlds[1], 0
		world.job.table.Unregistered = func(bytes int, _ error) { refused = bytes }
		wantRDMA := func(want bool, when string) {
			t.Helper()
			before, _ := s.moved()
			s.measure(t, func(ctx context.Context, world *Team) error {
				return longCalls[5].run(ctx, world, make([]uint32, 1<<16), false)
			})
			if after, _ := s.moved(); (after > before) != want {
				t.Errorf("%s, a broadcast moved %d bytes by RDMA", when, after-before)
			}
		}
		wantRDMA(true, "at first")
		if buffer(world, 6<<20/4, true); refused != 6<<20 {
			t.Errorf("the refusal of 6 MiB was reported as of %d bytes", refused)
		}
		wantRDMA(true, "after a segment that can never fit")
		refused = 0
		_, id := buffer(world, 4<<20/4, true)
		if refused != 0 {
			t.Error("a segment was refused for the sake of idle scratch")
		}
		wantRDMA(false, "with no room for scratch")
		if err := world.job.table.CloseSegment(id); err != nil {
			t.Error(err)
		}
		wantRDMA(true, "once the segment was closed")
	})
}

// The child of a fork may lack every page that is registered, so those must hold nothing of Go's.
func TestScratchIsWholePagesOutsideTheHeap(t *testing.T) {
	withAdapters(t, 2, unlimited, func(t *testing.T, s *simulation) {
		before := liveBytes()
		wantScratchFree(t, s.worlds[0])
		grown, memory := liveBytes()-before, s.network[0].regions[0].memory
		if grown > len(memory)/2 || (int(uintptr(raw.Data(memory)))|len(memory))%os.Getpagesize() != 0 {
			t.Errorf("the scratch is %d bytes at %p, and the heap has grown by %d", len(memory), memory, grown)
		}
	})
}
