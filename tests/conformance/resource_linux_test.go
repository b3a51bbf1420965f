package conformance

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

// These cases need a job of a particular shape, so each has a test of its own.
var (
	bigSegmentCase = testCase{"segment-larger-than-dev-shm", bigSegment, anyJob}
	crowdCase      = testCase{"barriers-then-idle", barriersThenIdle, anyJob}
	footprintCase  = testCase{"footprint", footprint, withoutRace}
	leakCase       = testCase{"nothing-is-left", nothingIsLeft, ownClient}
	teamLeakCase   = testCase{"teams-leave-nothing", teamsLeaveNothing, anyJob}
	cclLeakCase    = testCase{"ccl-leaves-nothing", cclLeavesNothing, anyJob}
	resourceCases  = []testCase{bigSegmentCase, crowdCase, footprintCase, leakCase, teamLeakCase, cclLeakCase}
)

func TestSmallDevShm(t *testing.T) {
	config := smp
	config.wrapper = []string{
		testenv.Tool(t, "unshare", "util-linux"), "--user", "--map-root-user", "--mount",
		"sh", "-c", `mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"`, "sh",
	}
	if out, err := command(t.Context(), nil, append(slices.Clone(config.wrapper), "true")...).CombinedOutput(); err != nil {
		testenv.Missing(t, fmt.Sprintf("a mount namespace (%v: %s)", err, out), "allow user namespaces")
	}
	runCases(t, config, 2, bigSegmentCase)
}

func bigSegment(r *rank) {
	const size, page = 256 << 20, 4096
	var shm unix.Statfs_t
	ok(unix.Statfs("/dev/shm", &shm))
	equal("size of /dev/shm", int64(shm.Blocks)*shm.Bsize, 64<<20)
	a := alloc[byte](r, either(r.me == 0, size, 0))
	if r.me == 1 {
		for at := page - 1; at < size; at += page {
			ok(gex.PutVal(r.c, a.At(0, at), 1))
		}
	}
	r.barrier()
	for at := page - 1; at < len(a.Local()); at += page {
		equal("a byte in each page", a.Local()[at], 1)
	}
	equal("files in /dev/shm", len(must(os.ReadDir("/dev/shm"))), 0)
}

func TestSixteenRanksOnTwoCores(t *testing.T) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	var cores []string
	for cpu := 0; len(cores) < min(2, allowed.Count()); cpu++ {
		if allowed.IsSet(cpu) {
			cores = append(cores, strconv.Itoa(cpu))
		}
	}
	config := smp
	config.wrapper = []string{testenv.Tool(t, "taskset", "util-linux"), "-c", strings.Join(cores, ",")}
	runCases(t, config, 16, crowdCase)
}

func cpuTime() time.Duration {
	var usage unix.Rusage
	ok(unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// barriersThenIdle would miss its deadline if waiting ranks spun through their time slices.
func barriersThenIdle(r *rank) {
	const barriers, idle = 3000, 2 * time.Second
	gate := r.newGate()
	began := time.Now()
	for range barriers {
		r.barrier()
	}
	each := time.Since(began) / barriers

	// Rank 0 sleeps outside the runtime. The others wait for it, each in one of three ways.
	before := cpuTime()
	switch {
	case r.me == 0:
		time.Sleep(idle)
		gate.release()
		r.barrier()
	case r.me%3 == 0:
		gate.await(0)
		r.barrier()
	case r.me%3 == 1:
		<-r.world.BarrierNB().Done()
	default:
		r.barrier()
	}
	used := cpuTime() - before
	assert(used <= idle/50, "used %v of CPU in %v of waiting; want at most 2%%", used, idle)
	if most := slices.Max(gather(r, used)); r.me == 0 {
		r.Logf("a barrier takes %v; the busiest rank used %v of CPU in %v of waiting", each, most, idle)
	}
}

func TestMemoryOfSixtyFourRanks(t *testing.T) {
	for _, config := range []configuration{smp, messages} {
		t.Run(config.name, func(t *testing.T) { runCases(t, config, 64, footprintCase) })
	}
}

// procBytes reads a line such as "Pss: 1024 kB" from a file of /proc/self.
func procBytes(file, field string) int {
	_, rest, found := strings.Cut(string(must(os.ReadFile("/proc/self/"+file))), "\n"+field+":")
	assert(found, "/proc/self/%s has no %s", file, field)
	return must(strconv.Atoi(strings.Fields(rest)[0])) << 10
}

// footprint counts the whole process against the runtime: its private pages, its share of the shared ones and its page
// tables. Each rank first exchanges the longest message with every other, and takes part in long collectives.
func footprint(r *rank) {
	const limit = 32 << 20
	answer := r.register("answer", func(*gex.Handler, *am.Message) {})
	ask := r.register("ask", func(_ *gex.Handler, m *am.Message) {
		if err := answer.Reply(m, m.Payload()); err != nil {
			r.Errorf("%v", err)
		}
	})
	payload := make([]byte, am.MaxMedium)
	ok(r.batch(func(b *gex.Batch) {
		for i := range r.n {
			ask.RequestNBI(b, (r.me+i)%r.n, payload)
		}
	}))
	buf := filled(1<<20, float32(1))
	ok(coll.AllReduce(r.ctx, r.world, buf, buf, gex.Sum))
	ok(coll.Broadcast(r.ctx, r.world, buf, 1))
	block := len(buf) / r.n
	ok(coll.AllGather(r.ctx, r.world, buf, buf[r.me*block:][:block]))
	allEqual("sum", buf, float32(r.n))
	debug.FreeOSMemory() // gives back buf, which is the program's
	r.barrier()
	used := procBytes("smaps_rollup", "Pss") + procBytes("status", "VmPTE")
	assert(used < limit, "%.1f MiB in use; want under %d", float64(used)/(1<<20), limit>>20)
	if all := gather(r, used); r.me == 0 {
		r.Logf("%d ranks use from %.1f to %.1f MiB each", r.n, float64(slices.Min(all))/(1<<20), float64(slices.Max(all))/(1<<20))
	}
}

func TestCloseLeavesNothing(t *testing.T) {
	for _, config := range []configuration{smp, messages} {
		t.Run(config.name, func(t *testing.T) { runCases(t, config, 3, leakCase) })
	}
}

// nothingIsLeft makes clients, and things on them that it never closes. Only the client's Close can free those.
func nothingIsLeft(r *rank) {
	ok(r.c.Close(r.ctx))
	holdings := func() [3]int {
		return [3]int{
			len(must(os.ReadDir("/proc/self/fd"))),
			strings.Count(string(must(os.ReadFile("/proc/self/maps"))), "memfd:"),
			runtime.NumGoroutine(),
		}
	}
	before := holdings()
	for range 5 {
		c := must(gex.Init(r.ctx, gex.Config{}))
		a := must(gex.Alloc[int](r.ctx, c.World(), mk.Host, 1000))
		must(gex.NewSegment[int](c, mk.Host, 1000))
		must(gex.New[int](c.NewHeap(mk.Host), 1000))
		h := must(c.World().Register(r.ctx, "left open", func(*gex.Handler, *am.Message) {}))
		must(must(c.World().Split(r.ctx, 0, 0)).Subteam(r.ctx, "left open", upTo(r.n)))
		ok(gex.PutVal(c, a.At(r.next, 0), 1))
		ok(h.Request(r.next, nil))
		ok(c.Close(r.ctx))
	}
	settled := func(now [3]int) bool { return now[0] <= before[0] && now[1] == 0 && now[2] <= before[2] }
	for began := time.Now(); !settled(holdings()); time.Sleep(moment) { // goroutines take a moment to end
		assert(time.Since(began) < opts.Deadline/4, "descriptors, shared mappings and goroutines went from %v to %v", before, holdings())
	}
}

func TestTenThousandTeams(t *testing.T) {
	for _, config := range []configuration{smp, messages} {
		t.Run(config.name, func(t *testing.T) { runCases(t, config, 3, teamLeakCase) })
	}
}

// holdings is what a process has that a team could leave behind.
type holdings struct{ heapBytes, mappedBytes, mappings, descriptors, goroutines int }

func currentHoldings() holdings {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&m)
	return holdings{
		heapBytes: int(m.HeapAlloc), mappedBytes: procBytes("status", "VmSize"),
		mappings:    strings.Count(string(must(os.ReadFile("/proc/self/maps"))), "memfd:"),
		descriptors: len(must(os.ReadDir("/proc/self/fd"))), goroutines: runtime.NumGoroutine(),
	}
}

// teamsLeaveNothing makes, uses and closes teams, by Split and Subteam in turn.
func teamsLeaveNothing(r *rank) {
	const warmUp = 1100 // the addresses of the last 1024 shared regions to close stay reserved
	teams, word := either(race.Enabled, 500, 10000), []int{0}
	cycle := func(i int) {
		var t *gex.Team
		if i%2 == 0 {
			t = must(r.world.Split(r.ctx, 0, (r.me+i)%r.n))
		} else {
			t = must(r.world.Subteam(r.ctx, strconv.Itoa(i), r.common.Perm(r.n)))
		}
		word[0] = i
		ok(r.wait(coll.AllReduceNB(t, word, word, gex.Sum)))
		equal("sum", word[0], i*r.n)
		ok(t.Close(r.ctx))
	}
	for i := range warmUp {
		cycle(i)
	}
	before, began := currentHoldings(), time.Now()
	for i := range teams {
		cycle(warmUp + i)
	}
	each := time.Since(began) / time.Duration(teams)
	// The heap's slack is under 7 bytes a team. That of the address space is for the stacks and arenas of new threads,
	// and is far less than the teams' boards. A rank starts one goroutine when it first sleeps.
	settled := func(now holdings) bool {
		return now.heapBytes <= before.heapBytes+64<<10 && now.mappedBytes <= before.mappedBytes+1<<30 &&
			now.mappings <= before.mappings && now.descriptors <= before.descriptors &&
			now.goroutines <= before.goroutines+1
	}
	after := currentHoldings()
	for began := time.Now(); !settled(after); after = currentHoldings() {
		assert(time.Since(began) < opts.Deadline/4, "%d teams took the process from %+v to %+v", teams, before, after)
		time.Sleep(moment)
	}
	if r.me == 0 {
		r.Logf("%d teams, at %v each, took the process from %+v to %+v", teams, each, before, after)
	}
}

// machineTime reads a clock that all ranks share, since they all run on one kernel.
func machineTime() int64 {
	var now unix.Timespec
	ok(unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
	return now.Nano()
}
