package ccl_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// eachEmuPath runs a test on devices whose options choose each path.
func eachEmuPath(t *testing.T, test func(*testing.T, emu.Options)) {
	for path, options := range map[ccl.Path]emu.Options{
		ccl.PathKernel:    {},
		ccl.PathStreams:   {NoKernels: true},
		ccl.PathProxy:     {NoPeerAccess: true},
		ccl.PathGoroutine: {NoPeerAccess: true, NoHolds: true},
	} {
		t.Run(string(path), func(t *testing.T) { test(t, options) })
	}
}

func TestEveryRecvFromAClosedPeerFails(t *testing.T) {
	eachEmuPath(t, func(t *testing.T, options emu.Options) {
		gextest.Run(t, 2, func(ctx context.Context, client *gex.Client) error {
			kind := must(emu.Open(client.Rank(), options))
			c, buf := must(ccl.NewComm(ctx, client.World(), kind)), upload(kind, 1)
			for range 3 * (1 - c.Rank()) {
				s := must(kind.NewStream())
				wantError(t, errors.Join(ccl.Recv(c, buf, 1, s), s.Sync(ctx)), gex.ErrClosed, "no call to match")
			}
			return errors.Join(c.Close(ctx), kind.Close())
		})
	})
}

func TestAShortSendFailsOnceItsPeerHasAborted(t *testing.T) {
	eachEmuPath(t, func(t *testing.T, options emu.Options) {
		gextest.Run(t, 2, func(ctx context.Context, client *gex.Client) error {
			kind := must(emu.Open(client.Rank(), options))
			c, s := must(ccl.NewComm(ctx, client.World(), kind)), must(kind.NewStream())
			if check(client.World().Barrier(ctx)); c.Rank() == 1 {
				c.Abort()
			}
			var err error
			for tries, buf := 0, upload(kind, 1); err == nil && tries < 1000; tries++ { // too few to fill the window
				time.Sleep(10 * time.Millisecond)
				err = errors.Join(ccl.Send(c, buf, 1, s), s.Sync(ctx))
			}
			wantError(t, err, gex.ErrClosed, "rank 1 aborted")
			return errors.Join(client.World().Barrier(ctx), c.Close(ctx), kind.Close())
		})
	})
}

// Rank 2's notice to rank 1 is behind slow requests, while rank 0 has had its own and freed its workspace.
func TestAFreedWorkspaceIsNotTakenForTheCause(t *testing.T) {
	eachEmuPath(t, func(t *testing.T, options emu.Options) {
		var called atomic.Bool
		freed := make(chan struct{})
		gextest.Run(t, 3, func(ctx context.Context, client *gex.Client) error {
			kind := must(emu.Open(client.Rank(), options))
			c, s, buf := must(ccl.NewComm(ctx, client.World(), kind)), must(kind.NewStream()), upload(kind, 1)
			slow := must(client.World().Register(ctx, "slow", func(*gex.Handler, *am.Message) {
				if !called.Load() {
					time.Sleep(time.Millisecond)
				}
			}))
			switch c.Rank() {
			case 0:
				for c.Err() == nil && ctx.Err() == nil {
					time.Sleep(time.Millisecond)
				}
				check(c.Close(ctx))
				close(freed)
			case 1:
				<-freed
				wantError(t, errors.Join(ccl.AllReduce(c, buf, buf, gex.Sum, s), s.Sync(ctx)), gex.ErrClosed, "rank 2 aborted")
				called.Store(true)
			case 2:
				for range 500 {
					check(slow.Request(1, nil))
				}
				c.Abort()
			}
			return errors.Join(client.World().Barrier(ctx), c.Close(ctx), kind.Close())
		})
	})
}

func TestAnAbortedRecvHasNoMisplacedData(t *testing.T) {
	r := newRig(t, must(emu.Open(0, emu.Options{NoKernels: true})), must(emu.Open(1, emu.Options{NoKernels: true, Delay: 40 * time.Millisecond})))
	sent := make([]float32, 6<<20/4)
	for i := range sent {
		sent[i] = float32(i + 1)
	}
	src, dst := upload(r.streams[0].Kind(), sent...), upload(r.streams[1].Kind(), make([]float32, len(sent))...)
	r.ok(errors.Join(ccl.Send(r.comms[0], src, 1, r.streams[0]), ccl.Recv(r.comms[1], dst, 0, r.streams[1])))
	time.Sleep(20 * time.Millisecond)
	r.comms[0].Abort()
	_, _ = r.streams[0].Sync(r.ctx), r.streams[1].Sync(r.ctx) // they may have finished first
	for i, got := range download(dst) {
		if got != 0 && got != sent[i] {
			t.Fatalf("element %d is %v", i, got)
		}
	}
}

// Rank 0's first call is slow to deliver its result, while the next, on another stream, fails and goes on.
func TestAFailedCallLeavesTheResultOfTheOneBefore(t *testing.T) {
	classes := mk.Classes()
	class := classes[slices.IndexFunc(classes, func(c mk.Class) bool { return c.Name == "emu" })]
	class.Name += "_slow_" + string(rune('a'+len(classes)))
	var destroyHold func() error
	deliver, delivering := class.GuardedCopy, make(chan chan struct{}, 1)
	class.GuardedCopy = func(a mk.GuardedCopyArgs) error {
		select {
		case reached := <-delivering:
			mark, hold := must(class.Notify(a.Device, a.Stream)), must(class.Hold(a.Device, a.Stream))
			go func() {
				check(class.NotifyWait(a.Device, mark))
				close(reached)
				time.Sleep(50 * time.Millisecond)
				check(class.Release(a.Device, hold))
			}()
			destroyHold = func() error { return class.HoldDestroy(a.Device, hold) }
		default:
		}
		return deliver(a)
	}
	mk.Register(&class)
	r := newRig(t, must(mk.WrapDevice(class.Name, 0, emu.Options{NoKernels: true})), must(mk.WrapDevice(class.Name, 1, emu.Options{NoKernels: true})))
	reached, kind := make(chan struct{}), r.streams[0].Kind()
	first, second, other := upload(kind, 1, 0), upload(kind, 7, 7), must(kind.NewStream())
	delivering <- reached
	r.ok(errors.Join(ccl.AllGather(r.comms[0], first, first.Slice(0, 1), r.streams[0]), ccl.AllGather(r.comms[0], second, second.Slice(0, 1), other),
		ccl.AllGather(r.comms[1], upload(r.streams[1].Kind(), 0, 0), r.bufs[1], r.streams[1])))
	<-reached
	r.comms[0].Abort()
	wantError(t, other.Sync(r.ctx), gex.ErrClosed, "aborted")
	if r.ok(r.streams[0].Sync(r.ctx)); !slices.Equal(download(first), []float32{1, 2}) {
		t.Errorf("the call that ended well left %v", download(first))
	}
	r.ok(destroyHold())
	_ = r.streams[1].Close() // it may have been in time
}

// Members make calls on two streams, and one goes wrong. Each call then has its result, or an error and its old data.
func TestNoFaultGivesAWrongResult(t *testing.T) {
	const ranks, calls = 3, 8
	eachEmuPath(t, func(t *testing.T, options emu.Options) {
		for seed := range uint64(12) {
			common := rand.New(rand.NewPCG(seed, 0))
			fault, at, who := int(seed%4), common.IntN(calls), common.IntN(ranks)
			gextest.Run(t, ranks, func(ctx context.Context, client *gex.Client) error {
				me, own := client.Rank(), rand.New(rand.NewPCG(seed, uint64(client.Rank()+1)))
				kind := must(emu.Open(me, options))
				c, streams := must(ccl.NewComm(ctx, client.World(), kind)), []*mk.Stream{must(kind.NewStream()), must(kind.NewStream())}
				check(client.World().Barrier(ctx))
				var checks []func()
				for i := 0; i < calls && (me != who || i != at || fault != 3); i++ {
					s, op, buf := streams[own.IntN(2)], gex.Sum, upload(kind, slices.Repeat([]float32{float32(me + i)}, 10+i%3*9000)...)
					if me == who && i == at {
						if op = []gex.Op{gex.Sum, gex.Max, 99}[fault]; fault == 0 {
							c.Abort()
						}
					}
					if ccl.AllReduce(c, buf, buf, op, s) != nil {
						continue
					}
					passed := must(s.Record())
					checks = append(checks, func() {
						err := passed.Wait(ctx)
						wrong := func(v float32) bool { return v != float32(3+3*i) && (err == nil || v != float32(me+i)) }
						if got := download(buf); slices.ContainsFunc(got, wrong) || err == nil && i >= at {
							t.Errorf("seed %d: call %d gave rank %d %v..., and %v", seed, i, me, got[0], err)
						}
					})
				}
				_ = c.Close(ctx) // it reports the fault, unless a call has
				for _, check := range checks {
					check()
				}
				return kind.Close()
			})
		}
	})
}
