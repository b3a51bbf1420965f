//go:build !gex_portable

package doorbell

import (
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Not the private forms: the word is shared between processes.
const (
	futexWait = 0
	futexWake = 1
)

// FutexWait blocks while *word is value. It may return early, so callers loop and no error matters.
func FutexWait(word *atomic.Uint32, value uint32) {
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(value), 0, 0, 0)
}

// FutexWake wakes the thread that waits on word.
func FutexWake(word *atomic.Uint32) {
	_, _, _ = unix.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, 1, 0, 0, 0)
}

// Yield offers this thread's CPU to another, without involving Go's scheduler.
func Yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// ShortestNap is the timer slack that Linux gives a thread, and adds to each of its sleeps.
const ShortestNap = 50 * time.Microsecond

// CanHold says that Hold works.
const CanHold = true

// Hold blocks this thread for about d, or less, without telling Go's scheduler. So the goroutine keeps its P. The signal
// with which Go preempts it ends the sleep.
func Hold(d time.Duration) {
	length := unix.NsecToTimespec(int64(max(d-ShortestNap, 1)))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&length)), 0, 0)
}

// FutexHold is FutexWait as Hold does it, for at most limit.
func FutexHold(word *atomic.Uint32, value uint32, limit time.Duration) {
	length := unix.NsecToTimespec(int64(limit))
	_, _, _ = unix.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(value),
		uintptr(unsafe.Pointer(&length)), 0, 0)
}

// Nap blocks this thread for about d, or less. An idle process rounds a time.Sleep up to a millisecond.
func Nap(d time.Duration) {
	runtime.Gosched() // other goroutines may not get this processor meanwhile
	length := unix.NsecToTimespec(int64(max(d-ShortestNap, 1)))
	_ = unix.Nanosleep(&length, nil)
}
