package conformance

import (
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/mk/emu"
)

func TestThousandCommunicators(t *testing.T) {
	config := overSMP
	config.kinds = []string{"emu:0"}
	runCases(t, config, 2, cclLeakCase)
}

// cclLeavesNothing makes, uses and closes communicators, up to four at a time and in any order.
func cclLeavesNothing(r *rank) {
	const warmUp = 1100 // the addresses of the last 1024 shared regions to close stay reserved
	comms := either(race.Enabled, 100, 1000)
	m := r.newMember()
	ok(m.comm.Close(r.ctx))
	word := holding(m, []int{r.me})
	cycle := func() (made int) {
		open := make([]*ccl.Comm, 1+r.common.IntN(4))
		for i := range open {
			open[i] = must(ccl.NewComm(r.ctx, r.world, m.on))
		}
		for _, i := range r.common.Perm(len(open)) {
			ok(ccl.AllReduce(open[i], word, word, gex.Max, m.s))
			ok(ccl.Send(open[i], word, r.next, m.s))
			ok(m.outcome(ccl.Recv(open[i], word, r.prev, m.s)))
			ok(open[i].Close(r.ctx))
		}
		return len(open)
	}
	for range warmUp {
		ok(must(r.world.Split(r.ctx, 0, 0)).Close(r.ctx))
	}
	for range 10 {
		cycle()
	}
	usage := func() [4]int {
		u := must(emu.UsageOf(m.on))
		return [4]int{u.DeviceBytes, u.Streams, u.Events + u.Holds, u.Exports + u.Imports}
	}
	r.barrier()
	before, began, made := currentHoldings(), time.Now(), 0
	// While one stays open the others pass their workspaces on, which is far quicker than making them.
	lasting := must(ccl.NewComm(r.ctx, r.world, m.on))
	for made < comms {
		if made += cycle(); made > comms*9/10 {
			ok(lasting.Close(r.ctx))
		}
	}
	each := time.Since(began) / time.Duration(made)
	r.barrier()
	equal("the device's bytes, streams, events and mappings", usage(), [4]int{8, 1, 0, 0})
	equal("the result", contents(word)[0], r.n-1)
	settled := func(now holdings) bool { // with the slack that teamsLeaveNothing explains
		return now.heapBytes <= before.heapBytes+64<<10 && now.mappings <= before.mappings &&
			now.descriptors <= before.descriptors && now.goroutines <= before.goroutines+1
	}
	after := currentHoldings()
	for began := time.Now(); !settled(after); after = currentHoldings() {
		assert(time.Since(began) < opts.Deadline/4, "%d communicators took the process from %+v to %+v", made, before, after)
		time.Sleep(moment)
	}
	if r.me == 0 {
		r.Logf("%d communicators, at %v each, took the process from %+v to %+v", made, each, before, after)
	}
}
