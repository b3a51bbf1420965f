package engine

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/machine"
)

// Crowding says how ranks compete for CPUs.
type Crowding struct {
	RanksPerCPU   int  // on this host, rounded up
	Seat          int  // this rank's place among those on its host
	SharedProcess bool // the ranks also compete for this process's Ps
}

// round is how long it may take for all the ranks that share a CPU to have a turn, if none computes. It is generous, and
// more so for many: ranks that take a round for a computation park, which lengthens the rounds until all do.
func (c Crowding) round() time.Duration {
	return min(time.Duration(c.RanksPerCPU*c.RanksPerCPU)*roundUnit, longestRound)
}

const (
	// spinFor is how long a waiter keeps its CPU to itself, unless ranks outnumber CPUs.
	spinFor = 30 * time.Microsecond
	// parkAfter is well above the time that waking takes; otherwise two ranks fall into waking each other forever.
	parkAfter = time.Millisecond
	// slowYield is far longer than another waiter keeps the CPU, and shorter than the kernel lets a busy thread.
	slowYield = 500 * time.Microsecond
	// These scale and cap Crowding.round.
	roundUnit, longestRound = 5 * time.Microsecond, 50 * time.Millisecond
	// bulkTurn is about how long a rank that moves long data keeps the CPU: a time slice.
	bulkTurn = 2 * time.Millisecond
	// reseatEvery is how many untimed yields pass between returns to the rank's own CPU.
	reseatEvery = 64
	// A slow yield bans yielding for a time that doubles between these, and that quick yields wear down.
	minBan, maxBan = 250 * time.Microsecond, 32 * time.Millisecond
)

var (
	epoch = time.Now()
	// spinners counts this process's goroutines that have been spinning for a while.
	spinners atomic.Int32
)

// clock returns monotonic time, never zero.
func clock() time.Duration { return time.Since(epoch) + 1 }

// pacer decides how an idle waiter passes time. Yielding is the quickest way to share a CPU among ranks that wait
// for one another, and the slowest beside a thread that computes, which keeps the CPU for a whole time slice. A
// parked thread preempts such a one when it is woken.
type pacer struct {
	Crowding
	bannedUntil atomic.Int64 // on the clock
	ban         atomic.Int64 // the next one's length, over minBan
	bulk        atomic.Int32 // calls between BeginBulk and EndBulk
}

// BeginBulk says that, until EndBulk, the ranks that share this one's CPU are likely to be moving long data with it. Their
// turns are then long, but parking would cost a wake-up for each batch of datagrams.
func (e *Engine) BeginBulk() { e.pacer.bulk.Add(1) }

// EndBulk undoes BeginBulk.
func (e *Engine) EndBulk() { e.pacer.bulk.Add(-1) }

// pass lets others run if they should, and reports whether a waiter that has been idle this long may stay awake.
func (p *pacer) pass(now, idle time.Duration) bool {
	crowded := p.RanksPerCPU > 1
	if idle > parkAfter+p.slow() {
		return false
	}
	if spinners.Load() >= processors.count.Load() || crowded && p.SharedProcess {
		if runtime.Gosched(); idle > 4*spinFor {
			return false
		}
		now = clock()
	}
	return !crowded && idle < spinFor || p.yield(now)
}

// slow returns the time beyond which a yield has been to a thread that computes.
func (p *pacer) slow() time.Duration {
	slow := slowYield + p.round()
	if p.bulk.Load() != 0 {
		slow += min(time.Duration(p.RanksPerCPU-1)*bulkTurn, longestRound)
	}
	return slow
}

// yield offers the CPU to another thread, unless that is banned, and reports whether it soon came back.
func (p *pacer) yield(now time.Duration) bool {
	if now < time.Duration(p.bannedUntil.Load()) {
		return false
	}
	doorbell.Yield()
	after, ban := clock(), p.ban.Load()
	if after-now > p.slow() {
		p.bannedUntil.Store(int64(after+minBan) + ban)
		p.ban.Store(min(2*ban+int64(minBan), int64(maxBan)))
		return false
	}
	if ban != 0 {
		p.ban.Store(ban * 15 / 16)
	}
	return true
}

// YieldUntimed yields without reading the clock, if it may, and reports whether it did. After a switch of process
// every page touched is a TLB miss, and the clock's are a good share of a short wait's. count is the caller's own:
// every few calls are refused, so that a Waiter times a yield and notices if they have become slow.
func (e *Engine) YieldUntimed(count *uint) bool {
	if *count++; *count%16 == 0 || e.pacer.SharedProcess || e.pacer.ban.Load() > int64(4*minBan) {
		return false
	}
	if *count%reseatEvery == reseatEvery-1 {
		// Ranks that only yield to one another run at the pace of the fullest CPU, and the kernel, which sees every
		// CPU equally busy, is slow to even them out.
		machine.MoveThread(e.pacer.Seat)
	}
	doorbell.Yield()
	return true
}

// processors tracks the spare Ps that the process has while any client is open.
var processors struct {
	sync.Mutex
	clients int
	before  atomic.Int32 // GOMAXPROCS without them
	held    atomic.Int32 // the background goroutines that hold a spare
	count   atomic.Int32 // GOMAXPROCS, which is costly to ask for
}

// AddSpareProcessor raises GOMAXPROCS by one for each conduit, so that its background goroutine has a P while the program
// keeps all of its own busy. The returned function undoes it.
func AddSpareProcessor(conduits int) (undo func()) {
	processors.Lock()
	defer processors.Unlock()
	if processors.clients++; processors.clients == 1 {
		before := runtime.GOMAXPROCS(0)
		raised := before + conduits
		processors.before.Store(int32(before))
		runtime.GOMAXPROCS(raised)
		processors.count.Store(int32(raised))
	}
	return func() {
		processors.Lock()
		defer processors.Unlock()
		raised := int(processors.count.Load())
		if processors.clients--; processors.clients == 0 && runtime.GOMAXPROCS(0) == raised {
			runtime.GOMAXPROCS(int(processors.before.Load()))
		}
	}
}
