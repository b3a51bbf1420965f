package shm

import (
	"math/rand/v2"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/raw"
)

// An addressRange hands out addresses in rising order, so that a slice which outlives its region meets nothing or a
// fault. It lies where neither Go, whose heap is in the lower half of the address space, nor the kernel, which fills it
// from the top, puts anything of its own accord. On amd64 it has 38 TiB, after which it starts again.
type addressRange struct {
	mu               sync.Mutex
	start, next, end uintptr
	stride           uintptr // clears an obstacle, such as the program's own image and its brk heap
}

var addresses = sync.OnceValue(func() *addressRange {
	top := addressSpace()
	start := top/2 + top/64
	return &addressRange{start: start, next: start + rand.N(top/1024), end: top / 16 * 13, stride: top / 256}
})

// take returns the next addresses, or 0 for a length that would soon use them up.
func (a *addressRange) take(length int, afterObstacle bool) uintptr {
	if uintptr(length) > (a.end-a.start)/4 {
		return 0
	}
	align := granule
	if huge := hugePages().Size; length >= huge {
		align = huge
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if afterObstacle {
		a.next += a.stride
	}
	at := uintptr(raw.RoundUp(int(a.next), align))
	if at+uintptr(length) > a.end {
		at = a.start
	}
	a.next = at + uintptr(length)
	return at
}

// A mapper maps length bytes at hint if those addresses are free, and otherwise where the kernel chooses.
type mapper func(hint unsafe.Pointer, length int) (unsafe.Pointer, error)

// mapFresh maps at addresses that no region has had. Where the kernel keeps refusing them, it takes the kernel's choice.
func mapFresh(length int, mapAt mapper) (unsafe.Pointer, error) {
	const tries = 8
	for try := 0; ; try++ {
		hint := addresses().take(length, try > 0)
		base, err := mapAt(raw.Pointer(hint), length)
		if err != nil || uintptr(base) == hint || hint == 0 || try == tries {
			return base, err
		}
		pages{base, length}.unmap()
	}
}
