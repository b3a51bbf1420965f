package shm

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/machine"
)

// The kernel answers a shortage of memory by killing, not by failing the call. So a region is committed in steps,
// and before each one all that remains must still fit. Processes that compete then fail before memory runs out.
const (
	spareMemory = 16 << 20 // left for the program, so that it can at least report the error
	stepShare   = 256      // a step is this fraction of what is available: as many processes may take one at once
	maxStep     = 64 << 20 // about 6 ms, so that no process acts on an old reading
	tableShare  = 256      // the kernel's page tables and file index cost less than this fraction of a region
)

// A gauge reads how much memory is available, and what limits it.
type gauge func() (bytes int64, limitedBy string)

var hostMemory gauge = machine.AvailableMemory

// admit checks that the rest of a region fits, and returns how much to commit before asking again.
func (g gauge) admit(size, done int) (step int, err error) {
	if size == 0 {
		return 0, nil
	}
	available, limitedBy := g()
	spare := spareMemory + size/tableShare
	if int64(size-done+spare) > available {
		return 0, fmt.Errorf("%w: %d bytes asked for, but %d are available (set by %s) and the allocation must leave %d free",
			unix.ENOMEM, size, available+int64(done), limitedBy, spare)
	}
	return int(min(max(available/stepShare, hugePage), maxStep)) / hugePage * hugePage, nil
}

// commit takes the region's memory. The first step has been admitted already.
func (r *Region) commit(step int, memory gauge) (err error) {
	tryHuge := true
	for done := 0; done < r.size; {
		if done > 0 {
			if step, err = memory.admit(r.size, done); err != nil {
				return err
			}
		}
		end := min(done+step, r.size)
		if whole := (end - done) / hugePage * hugePage; tryHuge && whole > 0 {
			switch err := r.commitHuge(done, whole); err {
			case nil:
				done += whole
			case unix.EAGAIN: // a page was busy: the next step may do better
			default:
				tryHuge = false
			}
		}
		if err := r.commitSmall(done, end-done); err != nil {
			return fmt.Errorf("committing %d bytes of shared memory: failed after %d: fallocate: %w", r.size, done, err)
		}
		done = end
	}
	return nil
}

// commitHuge fills whole huge pages. MADV_COLLAPSE (Linux 6.1) works even where shared memory is not set to get huge
// pages, but only around a page that is present. Asking for that page, unlike storing to it, cannot raise SIGBUS.
func (r *Region) commitHuge(offset, length int) error {
	for at := offset; at < offset+length; at += hugePage {
		if err := r.advise(at, pageSize, unix.MADV_POPULATE_WRITE); err != nil {
			return err
		}
	}
	return r.advise(offset, length, unix.MADV_COLLAPSE)
}

func (r *Region) commitSmall(offset, length int) error {
	// A signal undoes a whole call, so calls are kept short enough to finish between a profiler's ticks.
	for end := offset + length; offset < end; {
		n := min(end-offset, hugePage)
		switch err := unix.Fallocate(r.FD(), 0, int64(offset), int64(n)); err {
		case nil:
			offset += n
		case unix.EINTR:
		default:
			return err
		}
	}
	return nil
}
