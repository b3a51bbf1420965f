package gpu

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A latch holds one stream. Hold number n makes the stream wait until a word in host memory is at least n, so a release
// is a store, and calls no driver.
type latch struct {
	address uintptr
	issued  uint64

	mu       sync.Mutex
	opened   uint64          // the word's value: all holds up to this one are released
	released map[uint64]bool // later ones
}

type hold struct {
	latch  *latch
	number uint64
}

// signals is a device's supply of latches. Their memory is kept until the end, as freeing it waits for every stream.
type signals struct {
	mu     sync.Mutex
	blocks []uintptr
	idle   []uintptr
}

const signalBytes = 8

// takeLatch returns nil if the device has none. The caller is within Do.
func (d *Device) takeLatch() *latch {
	if !d.hasWaitValue {
		return nil
	}
	s := &d.signals
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.idle) == 0 {
		block, words, err := d.vendor.AllocSignals()
		if err != nil {
			warn.Once("%s: no memory for a stream to wait on, so the host waits for such streams instead: %v", d.runtime.Name, err)
			return nil
		}
		s.blocks = append(s.blocks, block)
		for i := range uintptr(words) {
			s.idle = append(s.idle, block+i*signalBytes)
		}
	}
	last := len(s.idle) - 1
	l := &latch{address: s.idle[last], released: map[uint64]bool{}}
	s.idle = s.idle[:last]
	l.publish()
	return l
}

func (d *Device) returnLatch(l *latch) {
	if l != nil {
		d.signals.mu.Lock()
		defer d.signals.mu.Unlock()
		d.signals.idle = append(d.signals.idle, l.address)
	}
}

func (d *Device) freeSignals() (err error) {
	for _, block := range d.signals.blocks {
		err = errors.Join(err, d.vendor.FreeSignals(block))
	}
	return err
}

// publish lets the device see all that the host wrote while the stream was held.
func (l *latch) publish() { atomic.StoreUint64((*uint64)(raw.Pointer(l.address)), l.opened) }

func holdStream(on mk.Device, state any) (any, error) {
	d, s := device(on), streamOf(state)
	if s.latch == nil {
		return nil, errors.ErrUnsupported
	}
	number := s.latch.issued + 1
	const mask = math.MaxUint64 // a parameter that only HIP has
	if err := d.call(d.api.WaitValue64, s.handle, s.latch.address, uintptr(number), WaitAtLeast, mask); err != nil {
		return nil, err
	}
	s.latch.issued = number
	return hold{s.latch, number}, nil
}

func release(_ mk.Device, state any) error {
	h, _ := state.(hold)
	l := h.latch
	l.mu.Lock()
	defer l.mu.Unlock()
	l.released[h.number] = true
	for l.released[l.opened+1] {
		l.opened++
		delete(l.released, l.opened)
	}
	l.publish()
	return nil
}
