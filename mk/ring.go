package mk

import (
	"errors"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A ringPool is the pinned memory through which a kind's streams and the host's steps pass data. Each stream has its own,
// so its order is all that guards it. The memory is kept while there are streams, and until the kind closes if freeing it
// could block the driver.
type ringPool struct {
	mu      sync.Mutex
	streams int
	slabs   []rawBuf
	idle    map[int][]rawBuf // by size, a power of two

	orphans []rawBuf // the guards of closed streams, which graphs still read
	lasting bool     // it has lent memory to a graph or a blocking copy
}

// ringSlab is the least that is allocated at a time.
const ringSlab = 64 << 10

func (k *Kind) getRing(bytes int) (rawBuf, error) {
	size, p := 1<<bits.Len(uint(max(bytes, raw.CacheLine)-1)), &k.rings
	p.mu.Lock()
	if idle := p.idle[size]; len(idle) > 0 {
		defer p.mu.Unlock()
		p.idle[size] = idle[:len(idle)-1]
		return idle[len(idle)-1], nil
	}
	p.mu.Unlock()
	slab, err := k.alloc(max(size, ringSlab), true)
	if err != nil {
		return rawBuf{}, err
	}
	p.mu.Lock()
	p.slabs = append(p.slabs, slab)
	p.mu.Unlock()
	for at := size; at < slab.bytes; at += size {
		p.put(slab.Slice(at, at+size))
	}
	return slab.Slice(0, size), nil
}

// countStream adds a stream to the pool's users, or with -1 takes away one that has given back its memory.
func (k *Kind) countStream(change int) (err error) {
	var spent []rawBuf
	p := &k.rings
	p.mu.Lock()
	if p.streams += change; p.streams == 0 && k.class.QueueDepth == 0 && len(p.orphans) == 0 && !p.lasting {
		spent, p.slabs, p.idle = p.slabs, nil, nil
	}
	p.mu.Unlock()
	for _, slab := range spent {
		if failure := slab.block.free(); !errors.Is(failure, errs.ErrClosed) { // or else the kind's Close frees it
			err = errors.Join(err, failure)
		}
	}
	return err
}

// put passes over an empty buffer.
func (p *ringPool) put(ring rawBuf) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil {
		p.idle = map[int][]rawBuf{}
	}
	if ring.bytes != 0 {
		p.idle[ring.bytes] = append(p.idle[ring.bytes], ring)
	}
}

// growRing gives the turn the stream's ring, once that has so many bytes.
func (t *turn) growRing(bytes int) error {
	s := t.s
	if s.ring.bytes < bytes {
		larger, err := s.kind.getRing(bytes)
		if err != nil {
			return err
		}
		t.dropRing()
		s.ring = larger
	}
	t.ring = kept(s.ring)
	return nil
}

// dropRing parts the stream from its ring, which work up to the turn may still use.
func (t *turn) dropRing() {
	old := t.s.ring
	t.s.ring = rawBuf{}
	t.atRetirement(func() error {
		t.s.kind.rings.put(old)
		return nil
	})
}

func word(b rawBuf) *atomic.Uint64 { return (*atomic.Uint64)(raw.Data(b.span().Host())) }

// guardSpan returns the word from which kernels learn that the stream has failed. The caller may use the queue.
func (s *Stream) guardSpan() (Span, error) {
	if s.guard.bytes == 0 {
		guard, err := s.kind.getRing(8)
		if err != nil {
			return Span{}, err
		}
		s.mu.Lock()
		if s.guard = guard; s.failure == nil {
			word(guard).Store(math.MaxUint64)
		} else {
			word(guard).Store(s.failedAt)
		}
		s.mu.Unlock()
	}
	return s.guard.Slice(0, 8).spanFor(s.kind), nil
}
