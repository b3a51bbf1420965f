package emu

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/mk"
)

// A stream is what the hooks are given for a queue.
type stream struct {
	*queue
	device    *device
	wraps     *stream     // if the queue is another stream's
	enqueuing sync.Mutex  // only ever tried, to catch hooks that overlap
	destroyed atomic.Bool // publishes nothing
}

func (s *stream) open() bool { return !s.destroyed.Load() && (s.wraps == nil || s.wraps.open()) }

func streamOf(call string, handle mk.Device, native any) (*stream, error) {
	d, err := deviceOf(call, handle)
	if err != nil {
		return nil, err
	}
	s, ok := native.(*stream)
	if !ok || s.device != d || !s.open() {
		return nil, misuse(call, "the stream is not an open one of this kind")
	}
	return s, nil
}

// enqueue runs the body of a hook that adds to a stream, unless a fault of the given sort strikes.
func enqueue(call string, handle mk.Device, native any, sort Operations, body func(*stream) error) error {
	s, err := streamOf(call, handle, native)
	if err != nil {
		return err
	}
	if !s.enqueuing.TryLock() {
		return misuse(call, "another call is enqueuing on the stream")
	}
	defer s.enqueuing.Unlock()
	if err := s.device.faults.strike(call, sort); err != nil {
		return err
	}
	return body(s)
}

// streamCreate wraps what [mk.StreamOf] gives for another stream of the same kind.
func streamCreate(args mk.StreamCreateArgs) (any, error) {
	const call = "StreamCreate"
	d, err := deviceOf(call, args.Device)
	if err != nil {
		return nil, err
	}
	s := &stream{queue: newQueue(), device: d}
	if args.Wrap != nil {
		if s.wraps, err = streamOf(call, args.Device, args.Wrap); err != nil {
			return nil, err
		}
		s.queue = s.wraps.queue
	}
	if err := d.faults.strike(call, NewStreams); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queues[s.queue] = struct{}{}
	d.usage.Streams++
	return s, nil
}

func streamDestroy(handle mk.Device, native any) error {
	const call = "StreamDestroy"
	d, err := deviceOf(call, handle)
	if err != nil {
		return err
	}
	s, ok := native.(*stream)
	switch {
	case ok && s.wraps == nil && !s.end().passed():
		return misuse(call, "the stream is not idle")
	case !ok || s.device != d || s.destroyed.Swap(true):
		return misuse(call, "the stream is not an open one of this kind")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if s.wraps == nil {
		delete(d.queues, s.queue)
	}
	d.usage.Streams--
	return nil
}

func copyAsync(handle mk.Device, native any, dst, src mk.Span) error {
	const call = "CopyAsync"
	return enqueue(call, handle, native, Enqueues, func(s *stream) error {
		t, err := s.device.transferOf(call, dst, src)
		if err == nil {
			s.push(func() error { return s.device.perform(call, t) })
		}
		return err
	})
}

func guardedCopy(args mk.GuardedCopyArgs) error {
	const call = "GuardedCopy"
	return enqueue(call, args.Device, args.Stream, Enqueues, func(s *stream) error {
		t, err := s.device.transferOf(call, args.Dst, args.Src)
		guard, guardErr := s.device.operandOf(call, args.Guard)
		switch err = cmp.Or(err, guardErr); {
		case err != nil:
			return err
		case !t.dst.onDevice() || t.src.allocation == nil || guard.allocation == nil || guard.onDevice() || len(guard.bytes) != 8:
			return misuse(call, "it copies to the device, from there or from pinned memory, and its guard is a pinned word")
		}
		s.push(func() error {
			if err := guard.checkLive(call); err != nil || guard.word().Load() <= args.Number || s.failed() != nil {
				return err
			}
			return s.device.perform(call, t)
		})
		return nil
	})
}

func allocAsync(handle mk.Device, native any, bytes int) (m mk.Memory, err error) {
	const call = "AllocAsync"
	err = enqueue(call, handle, native, 0, func(s *stream) error {
		a, err := s.device.allocate(call, ordered, bytes)
		if err != nil {
			return err
		}
		m = a.memory()
		s.push(func() error {
			a.phase.CompareAndSwap(promised, live)
			return nil
		})
		return nil
	})
	return m, err
}

func freeAsync(handle mk.Device, native any, m mk.Memory) error {
	const call = "FreeAsync"
	return enqueue(call, handle, native, 0, func(s *stream) error {
		a, err := s.device.claim(call, m, true, ordered)
		if err == nil {
			s.push(func() error { return cmp.Or(a.checkLive(call), a.giveBack(call)) })
		}
		return err
	})
}
