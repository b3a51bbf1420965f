package mk

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime"

	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
)

// FillArgs is the argument of [Class.Fill].
type FillArgs struct {
	_      struct{}
	Device Device
	Stream any
	Dst    Span // on the device, and not empty. Its address and length are multiples of the pattern's length
	// Pattern has 1, 2, 4, 8 or 16 bytes. It stays valid until the stream has passed the fill, unless that is captured.
	Pattern []byte
}

const (
	longestPattern = 16
	// seedBytes is how much of a fill by copies comes from the host, unless one element is longer.
	seedBytes = 1 << 10
)

// FillAsync enqueues the setting of every element of dst to v. The buffer may be of any kind, and its elements of any
// size. It takes one call of the driver's fill, or else one copy from the host and one more for each doubling of that.
//
// A graph can capture the fill of a buffer on the stream's kind. Unless the driver's fill takes v, the kind then keeps
// a pinned copy of it until the graph is destroyed or, on HIP, until the kind closes.
func FillAsync[T any](s *Stream, dst Buf[T], v T) error {
	element := elem.Of[T]()
	err := element.Err
	if err == nil {
		err = s.fill(dst.raw(), bytes.Clone(period(raw.BytesOf(&v))))
	}
	if err != nil {
		return s.explain(fmt.Sprintf("fill of %d elements of %s on", dst.Len(), element.Name), err)
	}
	return nil
}

// period returns a pattern for [Class.Fill] that an element repeats, or else the element.
func period(element []byte) []byte {
	for n := 1; n <= longestPattern && len(element)%n == 0; n *= 2 {
		if bytes.Equal(element[n:], element[:len(element)-n]) {
			return element[:n]
		}
	}
	return element
}

// seedOf returns the first bytes of a fill of the given length.
func seedOf(pattern []byte, length int) []byte {
	return bytes.Repeat(pattern, max(min(length, seedBytes)/len(pattern), 1))
}

// double fills the rest of dst from its first bytes.
func double(dst rawBuf, done int, copy func(dst, src rawBuf) error) (err error) {
	for err == nil && done < dst.bytes {
		n := min(done, dst.bytes-done)
		err = copy(dst.Slice(done, done+n), dst.Slice(0, n))
		done += n
	}
	return err
}

func (s *Stream) fill(dst rawBuf, pattern []byte) error {
	switch {
	case !s.valid():
		return errNoStream
	case dst.bytes == 0:
		done := func() error { return nil }
		return s.submit(work{uses: []rawBuf{dst}, device: done, host: done})
	case !s.hasQueue || dst.base != nil || dst.Kind() != s.kind:
		return s.submit(work{
			uses:   []rawBuf{dst},
			device: func() error { return errors.ErrUnsupported },
			host: func() error {
				seed := Of(seedOf(pattern, dst.bytes))
				if err := copyInUse(dst.Slice(0, seed.bytes), seed); err != nil {
					return err
				}
				return double(dst, seed.bytes, copyInUse)
			},
		})
	}
	capturing, err := s.lockAndAsk(s.lockOpen)
	if err != nil {
		return err
	}
	defer s.order.Unlock()
	if err := s.fillByDriver(dst, pattern, capturing); !unsupported(err) {
		return err
	}
	return s.fillByCopies(dst, seedOf(pattern, dst.bytes), capturing)
}

// fillByDriver is only for a queue that can take it now: later it would be too late for copies to take its place. The
// caller holds s.order.
func (s *Stream) fillByDriver(dst rawBuf, pattern []byte, capturing bool) error {
	k, n := s.kind, len(pattern)
	if k.class.Fill == nil || n > longestPattern || n&(n-1) != 0 || !dst.alignedTo(n) || !s.direct() || !s.hasRoom(1, false) {
		return errors.ErrUnsupported
	}
	t := s.newTurn(false)
	if t.use([]rawBuf{dst}); t.err == nil {
		s.idle = false
		t.err = k.class.Fill(FillArgs{Device: k.device, Stream: s.queue, Dst: dst.span(), Pattern: pattern})
	}
	if t.err != nil || capturing {
		return cmp.Or(t.err, t.retire())
	}
	t.entries++
	t.atRetirement(func() error {
		runtime.KeepAlive(pattern)
		return nil
	})
	return t.enqueued()
}

// fillByCopies is called with s.order held.
func (s *Stream) fillByCopies(dst rawBuf, first []byte, capturing bool) error {
	k, add := s.kind, s.enqueue
	seed := Of(first)
	var giveBack func() error
	if capturing {
		t := s.newTurn(false)
		t.mode = captured
		seed, t.err = t.graphSeed(first)
		if err := cmp.Or(t.err, t.retire()); err != nil {
			return err
		}
		add = s.capture
	} else if room, err := k.getRing(len(first)); err == nil { // ordinary memory is only slower
		seed = room.Slice(0, len(first))
		copy(seed.span().Host(), first)
		giveBack = func() error {
			k.rings.put(room)
			return nil
		}
	}
	w := s.copying(dst.Slice(0, seed.bytes), seed)
	w.retire = giveBack
	if err := add(w); err != nil {
		return err
	}
	return double(dst, seed.bytes, func(to, from rawBuf) error { return add(s.copying(to, from)) })
}

// A graphSeed is the pinned start of a fill. Captured fills with the same one share it, as HIP never gives it back.
type graphSeed struct {
	ring  rawBuf
	fills int
}

// graphSeed returns a pinned copy that lasts as long as the graph.
func (t *turn) graphSeed(first []byte) (rawBuf, error) {
	k, key := t.s.kind, string(first)
	k.seeding.Lock()
	seed := k.seeds[key]
	if seed == nil {
		ring, err := k.getLastingRing(len(first))
		if err != nil {
			k.seeding.Unlock()
			return rawBuf{}, err
		}
		copy(ring.span().Host(), first)
		seed = &graphSeed{ring: ring}
		k.seeds[key] = seed
	}
	seed.fills++
	k.seeding.Unlock()
	t.AtRetirement(func() {
		k.seeding.Lock()
		defer k.seeding.Unlock()
		if seed.fills--; seed.fills == 0 {
			delete(k.seeds, key)
			k.rings.put(seed.ring)
		}
	})
	return seed.ring.Slice(0, len(first)), nil
}
