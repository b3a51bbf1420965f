//go:build !gex_portable

package shm

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/sys/raw"
)

// commit takes the region's memory.
func (r *Region) commit(memory gauge) error {
	huge, tryHuge := hugePages(), true
	return memory.inSteps(r.size, func(done, end int) (err error) {
		whole := (end - done) / huge.Size * huge.Size
		if tryHuge && whole > 0 {
			refusal := r.commitHuge(done, whole)
			tryHuge = refusal == nil || refusal == unix.EAGAIN // a page was busy: the next step may do better
		}
		// Huge pages are allocated again, which is quick, since an emulator may accept advice and ignore it.
		if !huge.Unasked {
			err = r.allocate(done, end)
		} else if err = r.allocate(done, done+whole); err == nil {
			err = r.commitSmall(done+whole, end)
		}
		if err != nil {
			return fmt.Errorf("committing %d bytes of shared memory: failed after %d: %w", r.size, done, err)
		}
		return nil
	})
}

// commitHuge fills whole huge pages. MADV_COLLAPSE (Linux 6.1) works even where shared memory is not set to get huge
// pages, but only around a page that is present. Asking for that page, unlike storing to it, cannot raise SIGBUS.
func (r *Region) commitHuge(offset, length int) error {
	for at := offset; at < offset+length; at += hugePages().Size {
		if err := r.advise(at, pageSize, unix.MADV_POPULATE_WRITE); err != nil {
			return err
		}
	}
	return r.advise(offset, length, unix.MADV_COLLAPSE)
}

// allocate leaves the size of the pages to the kernel.
func (r *Region) allocate(from, to int) error {
	// A signal undoes a whole call, so calls are kept short enough to finish between a profiler's ticks.
	for from < to {
		n := min(to-from, minStep)
		switch err := unix.Fallocate(r.FD(), 0, int64(from), int64(n)); err {
		case nil:
			from += n
		case unix.EINTR:
		default:
			return explain("fallocate", err)
		}
	}
	return nil
}

// commitSmall takes small pages where fallocate would round up to a huge one. Only a fault heeds the advice against
// that. To have the kernel store one of the file's own zeros makes a fault that cannot raise SIGBUS.
func (r *Region) commitSmall(from, to int) error {
	if from < to {
		_ = r.advise(from, to-from, unix.MADV_NOHUGEPAGE)
	}
	for from < to {
		switch _, err := unix.Pread(r.FD(), raw.At(unsafe.Add(r.base, from), 1), int64(from)); err {
		case nil:
			from += pageSize
		case unix.EINTR:
		case unix.EFAULT:
			return errNoMemory
		default:
			return explain("pread", err)
		}
	}
	return nil
}

// keepSparse is for a host that gives huge pages unasked, where each touch would take one.
func (p pages) keepSparse() { _ = p.advise(0, p.length, unix.MADV_NOHUGEPAGE) }

func (p pages) advise(offset, length, advice int) error {
	return unix.Madvise(unsafe.Slice((*byte)(unsafe.Add(p.base, offset)), length), advice)
}
