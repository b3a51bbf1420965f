package engine

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/race"
)

// compute keeps n goroutines busy until stop is called. switches counts how often one has run after another goroutine
// had cleared last.
func compute(n int, last, switches *atomic.Int64) (stop func()) {
	var stopped atomic.Bool
	var all sync.WaitGroup
	for range n {
		all.Go(func() {
			for !stopped.Load() {
				if last.Load() == 0 && last.Swap(1) == 0 {
					switches.Add(1)
				}
			}
		})
	}
	return func() { stopped.Store(true); all.Wait() }
}

// wakefulConduit wakes for nothing every few milliseconds, and counts how it has slept.
type wakefulConduit struct {
	*echoConduit
	sleeps, holds atomic.Int64
}

func (c *wakefulConduit) Sleep() { c.sleeps.Add(1); doorbell.Nap(2 * starvedAfter) }

func (c *wakefulConduit) Hold(limit time.Duration) { c.holds.Add(1); doorbell.Hold(limit) }

// grows reports whether a count rises by n.
func grows(count *atomic.Int64, n int64) bool {
	for want, deadline := count.Load()+n, time.Now().Add(20*time.Second); count.Load() < want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func TestSpareProcessorIsHeldOnlyAgainstWorkers(t *testing.T) {
	if !doorbell.CanHold {
		return
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer AddSpareProcessor(1)()
	c := &wakefulConduit{echoConduit: newEchoConduit()}
	e := newAlone(c)
	e.Start()
	defer func() { _ = e.Stop() }()

	stop := compute(runtime.GOMAXPROCS(0)+2, new(atomic.Int64), new(atomic.Int64))
	held := grows(&c.holds, 1)
	sleeps := c.sleeps.Load()
	if held = held && grows(&c.holds, 20); !held || c.sleeps.Load() != sleeps {
		t.Errorf("among workers it slept %d times with its P and %d without", c.holds.Load(), c.sleeps.Load()-sleeps)
	}
	runtime.GOMAXPROCS(1)
	if !grows(&c.sleeps, 2) {
		t.Error("it holds the program's only P")
	}
	runtime.GOMAXPROCS(2)
	if !grows(&c.holds, 2) {
		t.Error("it does not hold its P again")
	}
	if stop(); !grows(&c.sleeps, 2) {
		t.Error("it holds its P after the workers have ended")
	}
}

// This pins what stepAside assumes of Go's scheduler.
func TestStepAsideRunsOnlyWhatTheCallerHasWoken(t *testing.T) {
	if race.Enabled {
		return // the detector shuffles the scheduler's queues
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var last, switches, woken atomic.Int64
	defer compute(1, &last, &switches)()
	const steps = 60
	late := 0
	for i := range int64(steps) {
		last.Store(0)
		go woken.Add(1)
		if stepAside(); woken.Load() <= i {
			late++
		}
	}
	if switches.Load() > steps/4 || late > steps/4 {
		t.Errorf("in %d steps a worker ran %d times, and the woken goroutine was passed over %d", steps, switches.Load(), late)
	}
}
