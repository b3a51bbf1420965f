package ccl_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/mk"
)

func TestAMatchBehindItsWaitingHalfIsRefused(t *testing.T) {
	kind := must(mk.Open("emu:0"))
	r := newRig(t, kind)
	c, s, other := r.comms[0], r.streams[0], must(kind.NewStream())
	long, into := upload(kind, append(make([]float32, 20000), 7)...), must(mk.Alloc[float32](kind, 20001))
	r.ok(ccl.Send(c, long, 0, s))
	wantError(t, ccl.Recv(c, into, 0, s), nil, "same stream")
	r.ok(errors.Join(ccl.Recv(c, into, 0, other), other.Sync(r.ctx)))
	r.ok(ccl.Recv(c, r.bufs[0], 0, s))
	wantError(t, ccl.Send(c, into.Slice(20000, 20001), 0, s), nil, "same stream")
	r.ok(ccl.Send(c, into.Slice(20000, 20001), 0, other))
	r.want(7)
	r.ok(errors.Join(ccl.Send(c, long.Slice(0, 1), 0, s), ccl.Recv(c, r.bufs[0], 0, s)))
	r.want(0)
}

func TestMembersCannotShareAStreamForACollective(t *testing.T) {
	r := newRig(t, mk.Host, mk.Host)
	r.ok(r.sum(0))
	wantError(t, ccl.AllReduce(r.comms[1], r.bufs[1], r.bufs[1], gex.Sum, r.streams[0]), nil, "same stream")
	r.ok(r.sum(1))
	r.want(3)
}

func TestInitAllClosesWithUnmatchedCalls(t *testing.T) {
	for _, order := range [][2]int{{0, 1}, {1, 0}} {
		r := newRig(t, must(mk.Open("emu:0")), must(mk.Open("emu:1")))
		r.ok(errors.Join(r.sum(0), r.sum(1), ccl.Recv(r.comms[0], r.bufs[0], 1, r.streams[0])))
		r.ok(errors.Join(r.comms[order[0]].Close(r.ctx), r.comms[order[1]].Close(r.ctx)))
		wantError(t, r.streams[0].Sync(r.ctx), gex.ErrClosed, "no call to match")
		if got := download(r.bufs[0])[0]; got != 3 {
			t.Errorf("the matched call left %v, want 3", got)
		}

		r = newRig(t, must(mk.Open("emu:0")), must(mk.Open("emu:1")))
		r.ok(r.sum(0))
		if err := errors.Join(r.comms[order[0]].Close(r.ctx), r.comms[order[1]].Close(r.ctx)); err != nil {
			wantError(t, err, gex.ErrMismatch, "AllReduce")
		}
		wantError(t, r.streams[0].Sync(r.ctx), gex.ErrMismatch, "AllReduce")
	}
	r := newRig(t, must(mk.Open("emu:0")), must(mk.Open("emu:1")))
	r.ok(errors.Join(r.sum(0), r.comms[0].Close(r.ctx), r.sum(1)))
	r.want(3)
}

func TestCloseReportsALostSend(t *testing.T) {
	for _, order := range [][2]int{{0, 1}, {1, 0}} {
		r := newRig(t, mk.Host, mk.Host)
		r.ok(errors.Join(ccl.Send(r.comms[0], r.bufs[0], 1, r.streams[0]), r.streams[0].Sync(r.ctx)))
		r.ok(r.comms[order[0]].Close(r.ctx))
		wantError(t, r.comms[order[1]].Close(r.ctx), gex.ErrClosed, "1 of rank 0's Sends went unreceived")
	}
	gextest.Run(t, 2, func(ctx context.Context, client *gex.Client) error {
		c, s := must(ccl.NewComm(ctx, client.World(), mk.Host)), must(mk.Host.NewStream())
		check(ccl.Send(c, mk.Of([]int{1}), 1-c.Rank(), s))
		check(c.Barrier(ctx, s))
		wantError(t, c.Close(ctx), gex.ErrClosed, "unreceived")
		return s.Close()
	})
}

func TestAStallNamesTheProgramsCall(t *testing.T) {
	log := logStalls(t)
	kind := must(mk.Open("emu:1"))
	r := newRig(t, must(mk.Open("emu:0")), kind)
	r.ok(errors.Join(r.sum(0), ccl.Recv(r.comms[1], r.bufs[1], 1, r.streams[1])))
	for _, want := range []string{"in AllReduce(1 of float32, Sum)", "not arrived: rank 1", "in Recv(1 of float32, peer 1), for rank 1"} {
		for !strings.Contains(string(must(os.ReadFile(log))), want) {
			if time.Sleep(time.Millisecond); r.ctx.Err() != nil {
				t.Fatalf("no warning mentions %q:\n%s", want, must(os.ReadFile(log)))
			}
		}
	}
	r.ok(errors.Join(ccl.Send(r.comms[1], upload(kind, 2), 1, must(kind.NewStream())), r.sum(1)))
	r.want(3)
}

func TestAMemberThatClosesItsClientLeavesTheOthersTheirSends(t *testing.T) {
	gextest.Run(t, 3, func(ctx context.Context, client *gex.Client) error {
		team := must(client.World().Split(ctx, 0, client.Rank()))
		c, s := must(ccl.NewComm(ctx, team, mk.Host)), must(mk.Host.NewStream())
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		wantError(t, client.World().Barrier(cancelled), nil, "Barrier")
		time.Sleep(time.Duration(c.Rank()) * 150 * time.Millisecond) // by when rank 0 has said that it is closing
		got := []int{0}
		switch c.Rank() {
		case 1:
			check(ccl.Send(c, mk.Of([]int{7}), 2, s))
		case 2:
			check(ccl.Recv(c, mk.Of(got), 1, s))
		}
		check(s.Sync(ctx))
		if c.Rank() == 2 && got[0] != 7 {
			t.Errorf("received %d, want 7", got[0])
		}
		return s.Close()
	})
}

func TestCloseReportsAMemberThatClosedOnlyItsClient(t *testing.T) {
	gextest.Run(t, 3, func(ctx context.Context, client *gex.Client) error {
		c, s := must(ccl.NewComm(ctx, client.World(), mk.Host)), must(mk.Host.NewStream())
		if c.Rank() != 0 {
			check(errors.Join(ccl.Send(c, mk.Of([]int{1}), 0, s), s.Sync(ctx)))
		}
		check(client.World().Barrier(ctx)) // or the first Close could break the Comm before the other's Send
		if c.Rank() != 0 {
			wantError(t, c.Close(ctx), gex.ErrClosed, "rank 0 has closed its client")
		}
		return s.Close()
	})
}
