//go:build !gex_portable

package machine

import (
	"math"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// FreeDescriptors returns how many more this process may open.
func FreeDescriptors() int {
	limit := unix.Rlimit{Cur: math.MaxInt32}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	open, err := os.ReadDir("/proc/self/fd")
	if OutOfDescriptors(err) {
		return 0
	}
	return int(min(limit.Cur, math.MaxInt32)) - len(open)
}

// A Reserve holds places in the process's table of descriptors, for work that other ranks need of this one even if
// the program has used up the rest. The zero value is empty.
type Reserve struct {
	mu     sync.Mutex
	held   []int
	closed bool
}

// Fill brings the reserve up to n places, and reports whether there were that many.
func (r *Reserve) Fill(n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.held) < n && !r.closed {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return false
		}
		r.held = append(r.held, fd)
	}
	return !r.closed
}

// Release frees all the places, for whichever goroutines open descriptors next.
func (r *Reserve) Release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, fd := range r.held {
		_ = unix.Close(fd)
	}
	r.held = nil
}

// Close empties the reserve for good.
func (r *Reserve) Close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.Release()
}
