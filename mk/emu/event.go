package emu

import (
	"errors"
	"sync/atomic"

	"github.com/gogex/gogex/mk"
)

// The atomics in this file serve only to catch misuse, and publish nothing.

type event struct {
	point
	device    *device
	waits     atomic.Int32 // enqueued on streams, and not yet passed
	destroyed atomic.Bool
}

func eventOf(call string, handle mk.Device, native any) (*event, error) {
	d, err := deviceOf(call, handle)
	if err != nil {
		return nil, err
	}
	e, ok := native.(*event)
	if !ok || e.device != d || e.destroyed.Load() {
		return nil, misuse(call, "the event is not a live one of this kind")
	}
	return e, nil
}

func eventRecord(handle mk.Device, native any) (recorded any, err error) {
	err = enqueue("EventRecord", handle, native, Records, func(s *stream) error {
		recorded = &event{point: s.end(), device: s.device}
		s.device.count(&s.device.usage.Events, 1)
		return nil
	})
	return recorded, err
}

func notify(handle mk.Device, native any) (mark any, err error) {
	err = enqueue("Notify", handle, native, 0, func(s *stream) error {
		mark = s.end()
		return nil
	})
	return mark, err
}

func eventWait(handle mk.Device, native any) error {
	e, err := eventOf("EventWait", handle, native)
	if err != nil {
		return err
	}
	return e.wait()
}

func eventQuery(handle mk.Device, native any) (bool, error) {
	e, err := eventOf("EventQuery", handle, native)
	if err != nil {
		return false, err
	}
	return e.query()
}

func eventDestroy(handle mk.Device, native any) error {
	const call = "EventDestroy"
	e, err := eventOf(call, handle, native)
	switch {
	case err != nil:
		return err
	case !e.passed() || e.waits.Load() > 0:
		return misuse(call, "the event, or a wait for it, has not been passed")
	case e.destroyed.Swap(true):
		return misuse(call, "the event has been destroyed already")
	}
	e.device.count(&e.device.usage.Events, -1)
	return nil
}

func streamWaitEvent(handle mk.Device, native, awaited any) error {
	const call = "StreamWaitEvent"
	return enqueue(call, handle, native, Enqueues, func(s *stream) error {
		e, err := eventOf(call, handle, awaited)
		if err != nil {
			return err
		}
		e.waits.Add(1)
		s.push(func() error {
			defer e.waits.Add(-1)
			return e.wait()
		})
		return nil
	})
}

type hold struct {
	after               point
	device              *device
	gate                chan struct{}
	released, destroyed atomic.Bool
}

func holdOf(call string, handle mk.Device, native any) (*hold, error) {
	d, err := deviceOf(call, handle)
	if err != nil {
		return nil, err
	}
	h, ok := native.(*hold)
	if !ok || h.device != d {
		return nil, misuse(call, "the hold is not one of this kind")
	}
	return h, nil
}

func holdStream(handle mk.Device, native any) (made any, err error) {
	if d, ok := handle.State.(*device); ok && d.options.NoHolds {
		return nil, errors.ErrUnsupported
	}
	err = enqueue("Hold", handle, native, Enqueues, func(s *stream) error {
		h := &hold{device: s.device, gate: make(chan struct{})}
		h.after = s.push(func() error {
			<-h.gate
			return nil
		})
		s.device.count(&s.device.usage.Holds, 1)
		made = h
		return nil
	})
	return made, err
}

func release(handle mk.Device, native any) error {
	h, err := holdOf("Release", handle, native)
	switch {
	case err != nil:
		return err
	case h.released.Swap(true):
		return misuse("Release", "the hold has been released already")
	}
	close(h.gate)
	return nil
}

func holdDestroy(handle mk.Device, native any) error {
	const call = "HoldDestroy"
	h, err := holdOf(call, handle, native)
	switch {
	case err != nil:
		return err
	case !h.after.passed():
		return misuse(call, "the stream has not passed the hold")
	case h.destroyed.Swap(true):
		return misuse(call, "the hold has been destroyed already")
	}
	h.device.count(&h.device.usage.Holds, -1)
	return nil
}
