package msg_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/msg"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func init() {
	roles["death"], roles["stop"], roles["deadlock"], roles["stall"] = death, stop, deadlock, stall
	roles["defer"], roles["lone-close"] = deferClose, loneClose
}

// launch runs a role in processes of its own, and checks that its output matches some patterns.
func launch(t *testing.T, role, flags, env string, patterns ...string) {
	t.Parallel()
	args := append(strings.Fields(flags), "-timeout", "1m", must(os.Executable()), role)
	job := exec.CommandContext(t.Context(), testenv.Build(t, "cmd/gexrun"), args...)
	job.Env = append(job.Environ(), strings.Fields(env)...)
	out, err := job.CombinedOutput()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).Match(out) {
			t.Fatalf("the job ended with %v, and no %q in:\n%s", err, pattern, out)
		}
	}
}

func (r *rank) passed() {
	ok(r.m.Close(r.ctx))
	fmt.Println("rank", r.me, "passed")
}

const victim = 2

func namesDead(err error) {
	dead, found := errors.AsType[*gex.PeerError](err)
	check(found && dead.Rank == victim, "got %v, want the death of rank %d", err, victim)
}

func TestADeathEndsOnlyTheCallsThatMayNeedTheRank(t *testing.T) {
	for _, conduit := range testenv.Conduits() {
		t.Run(conduit, func(t *testing.T) {
			launch(t, "death", "-n 3 -keep-going -conduit "+conduit, "", "rank 0 passed", "rank 1 passed")
		})
	}
}

func death(r *rank) {
	const early, never, sign = 1, 2, 3
	switch r.me {
	case victim:
		r.send(0, early, 20)
		msg.SendNB(r.m, 0, early, make([]int, long))
		r.send(0, sign, 0)
		r.expect(0, sign, 0)
		ok(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	case 1:
		namesDead(errorOf(msg.Probe(r.ctx, r.m, victim, never)))
		// It had no receive from any source waiting, so its next is told.
		namesDead(errorOf(msg.Recv(r.ctx, r.m, msg.AnySource, never, []int{})))
		r.expect(msg.AnySource, sign, 0)
		r.send(0, never, 10)
	case 0:
		r.expect(victim, sign, 0)
		fromAny, fromSurvivor := msg.RecvNB(r.m, msg.AnySource, early+10, []int{}), msg.RecvNB(r.m, 1, never, []int{0})
		r.send(victim, sign, 0)
		namesDead(msg.Send(r.ctx, r.m, victim, never, make([]int, long)))
		status, err := fromAny.Wait(r.ctx)
		namesDead(err)
		check(status == msg.Status{Source: victim, Tag: msg.AnyTag}, "got %+v", status)
		r.expect(victim, early, 20)
		namesDead(errorOf(msg.Recv(r.ctx, r.m, victim, early, make([]int, long))))
		namesDead(msg.SendNB(r.m, victim, 0, []int{}).Wait(r.ctx))
		fails(errorOf(msg.Recv(r.briefly(), r.m, msg.AnySource, early, []int{})), context.DeadlineExceeded, "")
		r.send(1, sign, 0)
		must(fromSurvivor.Wait(r.ctx))
		namesDead(errorOf(msg.Recv(r.ctx, r.m, msg.AnySource, early, []int{}))) // once rank 1 closes, nobody is left
	}
	ok(r.m.Close(r.ctx))
	team := must(r.c.World().Shrink(r.ctx))
	fresh := r.on(team)
	fresh.send(1-r.me, 0, 1)
	fresh.expect(msg.AnySource, 0, 1)
	fresh.passed()
}

func TestDeadlinesHoldWhileAPeerIsStopped(t *testing.T) {
	launch(t, "stop", "-n 2", "", "rank 0 passed", "rank 1 passed")
}

func stop(r *rank) {
	data, sent := make([]int, 4*long), 0
	if r.me == 1 {
		data[len(data)-1] = 7
		event := msg.SendNB(r.m, 0, 1, data)
		r.send(0, 0, os.Getpid())
		ok(event.Wait(r.ctx))
		for ; must(msg.Recv(r.ctx, r.m, 0, msg.AnyTag, data)).Tag == 2; sent++ {
		}
		check(data[0] == sent, "got %d messages of %d", sent, data[0])
		r.passed()
		return
	}
	var pid [1]int
	must(msg.Recv(r.ctx, r.m, 1, 0, pid[:]))
	ok(syscall.Kill(pid[0], syscall.SIGSTOP))
	time.Sleep(50 * time.Millisecond) // for all its threads to stop
	fails(errorOf(msg.Recv(r.briefly(), r.m, 1, 1, data)), context.DeadlineExceeded, "")
	fails(msg.Send(r.briefly(), r.m, 1, 2, data), context.DeadlineExceeded, "")
	for ctx := r.briefly(); msg.Send(ctx, r.m, 1, 2, data[:1000]) == nil; { // until the lane is full, and one more
		sent++
	}
	ok(syscall.Kill(pid[0], syscall.SIGCONT))
	again := make([]int, len(data))
	must(msg.Recv(r.ctx, r.m, 1, 1, again))
	check(again[len(data)-1] == 7 && data[len(data)-1] == 0, "the message went to the wrong buffer")
	r.send(1, 3, sent)
	r.passed()
}

func TestADeadlockNamesTheCallsAndLosesNothing(t *testing.T) {
	launch(t, "deadlock", "-n 3", "GEX_PEER_TIMEOUT=1s", "rank 0 passed", "rank 1 passed", "rank 2 passed")
}

func deadlock(r *rank) {
	var err error
	switch r.me {
	case 0:
		err = msg.Send(r.ctx, r.m, 1, 5, make([]int, long))
	case 1:
		err = errorOf(msg.Recv(r.ctx, r.m, 0, 6, []int{}))
	case 2:
		err = errorOf(msg.Probe(r.ctx, r.m, msg.AnySource, msg.AnyTag))
	}
	for _, call := range []string{
		"Send(to rank 1, tag 5)", "Recv(from rank 0, tag 6), beside 1 unmatched, the oldest from rank 0 with tag 5", "Probe(from any rank, any tag)",
	} {
		fails(err, gex.ErrDeadlock, call)
	}
	r.send((r.me+1)%3, 5, 1)
	r.expect((r.me+2)%3, 5, 1)
	r.passed()
}

func TestADeferredCloseHidesNoError(t *testing.T) {
	launch(t, "defer", "-n 3", "", "rank 1: the input is bad")
}

func TestACloseInADeadlockGivesTheReportAsItIs(t *testing.T) {
	launch(t, "lone-close", "-n 2", "", "rank 0 passed", "rank 1 passed")
}

func loneClose(r *rank) {
	if r.me == 0 {
		err := r.m.Close(r.ctx)
		fails(err, gex.ErrDeadlock, "Mailbox.Close")
		check(!strings.Contains(err.Error(), " while "), "the report has a tail: %v", err)
	} else {
		fails(errorOf(msg.Recv(r.ctx, r.m, msg.AnySource, 0, []int{})), gex.ErrDeadlock, "Recv(from any rank, tag 0)")
		_ = r.m.Close(r.ctx) // which may have heard that the other gave up
	}
	fmt.Println("rank", r.me, "passed")
}

func deferClose(r *rank) {
	if r.me == 1 {
		defer r.m.Close(r.ctx) //nolint:errcheck // as a program would
		r.failure = errors.New("the input is bad")
		return
	}
	_, r.failure = msg.Recv(r.ctx, r.m, 1, 0, []int{})
}

func TestAStallReportNamesTheCalls(t *testing.T) {
	launch(t, "stall", "-n 4", "GEX_STALL_WARN=500ms",
		`rank 1 has waited \S+ in msg.Recv at \S+ \[Recv\(from rank 0, tag 7\)\], for rank 0`,
		`rank 2 has waited .*\[RecvNB\(from any rank, tag 8\)\]`,
		`rank 3 has waited .*\[Send\(to rank 0, tag 9\) behind 8192 KiB of unreceived messages\], for rank 0`,
		"rank 0 passed", "rank 1 passed")
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	ok(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func stall(r *rank) {
	const nap, flood = 2 * time.Second, 200
	data := make([]byte, 64<<10)
	switch r.me {
	case 0:
		time.Sleep(nap)
		r.send(1, 7, 1)
		r.send(2, 8, 1)
		for range flood {
			must(msg.Recv(r.ctx, r.m, 3, 9, data))
		}
	case 1:
		before := cpuTime()
		r.expect(0, 7, 1)
		check(cpuTime()-before < nap/8, "waiting took %v of CPU", cpuTime()-before)
	case 2:
		must(msg.RecvNB(r.m, msg.AnySource, 8, []int{0}).Wait(r.ctx))
	case 3:
		for range flood {
			ok(msg.Send(r.ctx, r.m, 0, 9, data))
		}
	}
	r.passed()
}
