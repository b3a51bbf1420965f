package shm

import (
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/sys/machine"
)

// The kernel answers a shortage of memory by killing, not by failing the call. So a region is committed in steps,
// and before each one all that remains must still fit. Once memory is scarce, processes take their steps one at a
// time. Those that compete then fail before memory runs out.
const (
	spareMemory  = 16 << 20 // left for the program, so that it can at least report the error
	sparePerRank = 1 << 20  // and for each other rank on the host
	stepShare    = 256      // a step is this fraction of what is available: as many processes may take one at once
	minStep      = 2 << 20  // or what remains
	maxStep      = 64 << 20 // about 6 ms, so that no process acts on an old reading
	tableShare   = 256      // the kernel's page tables and file index cost less than this fraction of a region
)

var otherRanks atomic.Int64

// ShareHost says how many ranks run on this host.
func ShareHost(ranks int) { otherRanks.Store(int64(max(ranks-1, 0))) }

var errNoMemory = errs.NoMemory(syscall.ENOMEM)

// A gauge reads how much memory is available, and what limits it.
type gauge func() (bytes int64, limitedBy string)

var hostMemory gauge = machine.AvailableMemory

// admit checks that the rest of a region fits. It returns how much to commit before asking again, and whether memory
// is too scarce for many processes to do that at once.
func (g gauge) admit(size, done int) (step int, scarce bool, err error) {
	available, limitedBy := g()
	spare := spareMemory + otherRanks.Load()*sparePerRank + int64(size/tableShare)
	if int64(size-done)+spare > available {
		return 0, false, fmt.Errorf("%w: %d bytes asked for, but %d are available (set by %s) and the allocation must leave %d free",
			errNoMemory, size, available+int64(done), limitedBy, spare)
	}
	share := (available - spare) / stepShare
	return stepAt(done, share, hugePages().Size), share < int64(min(size-done, minStep)), nil
}

// stepAt returns the length of a step, given the bytes that one process may take at once. A huge page is taken whole,
// so one that is larger than both those and minStep is done without.
func stepAt(done int, share int64, huge int) int {
	step := int(min(max(share, minStep), maxStep)) / minStep * minStep
	if done%huge == 0 && share >= int64(huge) || huge <= minStep {
		return max(step/huge, 1) * huge
	}
	return min(step, huge-done%huge) // so that the next huge page has its chance
}

// inSteps admits size bytes, and has take commit them from one offset to another.
func (g gauge) inSteps(size int, take func(from, to int) error) error {
	turn, alone := openTurn(), false
	defer turn.close()
	for done := 0; done < size; turn.yield() {
		turn.take(alone)
		step, scarce, err := g.admit(size, done)
		if err != nil {
			return err
		}
		if scarce && !alone {
			alone = true
			continue
		}
		end := min(done+step, size)
		if err := take(done, end); err != nil {
			return err
		}
		done = end
	}
	return nil
}

// unadmitted counts the bytes that Commit has taken without a look at the gauge.
var unadmitted atomic.Int64

// Commit takes the memory of a short, new and zeroed buffer in Go's heap, or reports a shortage. It reads the gauge
// only as often as the other ranks leave room for.
func Commit(buffer []byte) error {
	if len(buffer) == 0 {
		return nil
	}
	if unadmitted.Add(int64(len(buffer))) < sparePerRank/4 {
		return toucher(buffer)(0, len(buffer))
	}
	err := hostMemory.inSteps(len(buffer), toucher(buffer))
	if err == nil {
		unadmitted.Store(0)
	}
	return err
}

// toucher returns a function that takes the memory of part of a zeroed buffer, by storing to each page.
func toucher(buffer []byte) func(from, to int) error {
	return func(from, to int) error {
		for at := from; at < to; at += pageSize {
			buffer[at] = 0
		}
		buffer[to-1] = 0 // a buffer need not start on a page
		return nil
	}
}
