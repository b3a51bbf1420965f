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

// A latch is two words in host memory, through which a stream and the host wait for each other and call no driver. Hold
// number n makes the stream wait until gate is at least n, and note number n has it store n in reached. The numbers go on
// from one stream to the next.
type latch struct {
	gate, reached uintptr
	holds, notes  uint64 // issued

	mu       sync.Mutex
	opened   uint64          // gate's value: all holds up to this one are released
	released map[uint64]bool // later ones
}

// A hold is also what stands for a note.
type hold struct {
	latch  *latch
	number uint64
}

// signals is a device's supply of latches. Their memory is kept until the end, as freeing it waits for every stream.
type signals struct {
	mu     sync.Mutex
	blocks []uintptr
	words  []uintptr // that no latch has
	idle   []*latch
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
	if last := len(s.idle) - 1; last >= 0 {
		l := s.idle[last]
		s.idle = s.idle[:last]
		return l
	}
	for len(s.words) < 2 {
		block, words, err := d.vendor.AllocSignals()
		if err != nil {
			warn.Once("%s: no memory for a stream to wait on, so the host waits for such streams instead: %v", d.runtime.Name, err)
			return nil
		}
		s.blocks = append(s.blocks, block)
		for i := range uintptr(words) {
			s.words = append(s.words, block+i*signalBytes)
			signal(block + i*signalBytes).Store(0)
		}
	}
	l := &latch{gate: s.words[0], reached: s.words[1], released: map[uint64]bool{}}
	s.words = s.words[2:]
	return l
}

func (d *Device) returnLatch(l *latch) {
	if l != nil {
		d.signals.mu.Lock()
		defer d.signals.mu.Unlock()
		d.signals.idle = append(d.signals.idle, l)
	}
}

func (d *Device) freeSignals() (err error) {
	for _, block := range d.signals.blocks {
		err = errors.Join(err, d.vendor.FreeSignals(block))
	}
	return err
}

func signal(address uintptr) *atomic.Uint64 { return (*atomic.Uint64)(raw.Pointer(address)) }

func notify(on mk.Device, state any) (any, error) {
	d, s := device(on), streamOf(state)
	if s.latch == nil {
		return nil, errors.ErrUnsupported
	}
	number := s.latch.notes + 1
	if err := d.enqueue(d.api.WriteValue64, s.handle, s.latch.reached, uintptr(number), 0); err != nil {
		return nil, err
	}
	s.latch.notes = number
	return hold{s.latch, number}, nil
}

func awaitNote(on mk.Device, state any) error {
	note, _ := state.(hold)
	return poll(func() (bool, error) {
		if signal(note.latch.reached).Load() >= note.number {
			return true, nil
		}
		err := device(on).Fault()
		return err != nil, err
	})
}

func holdStream(on mk.Device, state any) (any, error) {
	d, s := device(on), streamOf(state)
	if s.latch == nil {
		return nil, errors.ErrUnsupported
	}
	number := s.latch.holds + 1
	const mask = math.MaxUint64 // a parameter that only HIP has
	if err := d.enqueue(d.api.WaitValue64, s.handle, s.latch.gate, uintptr(number), WaitAtLeast, mask); err != nil {
		return nil, err
	}
	s.latch.holds = number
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
	signal(l.gate).Store(l.opened) // which lets the device see all that the host wrote meanwhile
	return nil
}
