//go:build !linux || gex_portable

package doorbell

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// waitQueues stands in for the kernel's table of futexes. An address is enough to find a word's queue, since all the
// ranks that share the word are in this process and have it at the same one. The length is a prime, so that words at
// any regular distance seldom share a queue.
var waitQueues [1021]sync.Cond

func init() {
	for i := range waitQueues {
		waitQueues[i].L = new(sync.Mutex)
	}
}

func lockQueue(word *atomic.Uint32) *sync.Cond {
	queue := &waitQueues[uintptr(unsafe.Pointer(word))%uintptr(len(waitQueues))]
	queue.L.Lock()
	return queue
}

// FutexWait blocks while *word is value. It may return early, so callers loop.
func FutexWait(word *atomic.Uint32, value uint32) {
	queue := lockQueue(word)
	defer queue.L.Unlock()
	if word.Load() == value {
		queue.Wait()
	}
}

// FutexWake wakes the goroutines that wait on word.
func FutexWake(word *atomic.Uint32) {
	queue := lockQueue(word)
	defer queue.L.Unlock()
	queue.Broadcast()
}

// Yield offers the CPU to the other ranks, which are goroutines of this process.
func Yield() { runtime.Gosched() }

// ShortestNap is the least that is worth a Nap.
const ShortestNap = 50 * time.Microsecond

// CanHold says that a goroutine cannot keep its P while it sleeps.
const CanHold = false

// Hold is Nap.
func Hold(d time.Duration) { Nap(d) }

// Nap blocks for at least d.
func Nap(d time.Duration) { time.Sleep(d) }
