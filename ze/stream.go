package ze

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// A stream is an immediate command list on a compute engine. It needs no lock: its hooks do not overlap.
type stream struct {
	*device
	list    uintptr
	ownList bool   // the list is the program's
	engine  uint32 // unless it is
	inOrder bool   // the driver is known to run the list's commands one after another
	kernels map[string]kernel
}

func streamCreate(a mk.StreamCreateArgs) (any, error) {
	d := deviceOf(a.Device)
	s := &stream{device: d, kernels: map[string]kernel{}}
	var err error
	switch list := a.Wrap.(type) {
	case nil:
		s.engine = d.takeEngine(d.groups[d.compute].numQueues)
		if err = s.createList(); err != nil {
			d.leaveEngine(s.engine)
		}
	case uintptr:
		s.list, s.ownList = list, true
		if err = s.checkList(); err == nil {
			d.choosing.Lock()
			d.ownLists.Add(1)
			d.choosing.Unlock()
		}
	default:
		err = errNotFromHere(list)
	}
	if err != nil {
		return nil, err
	}
	d.module.once.Do(func() { d.module.build(d) })
	return s, nil
}

func (s *stream) createList() (err error) {
	desc := queueDesc{ordinal: s.compute, index: s.engine, mode: modeAsynchronous}
	if s.driver.version >= versionInOrder {
		ordered := desc
		ordered.flags = queueInOrder
		// An older loader's validation layer refuses the flag.
		if s.list, err = s.newList(ordered); !vendorlib.HasCode(err, resultInvalidEnumeration) {
			s.inOrder = true
			return err
		}
	}
	s.list, err = s.newList(desc)
	return err
}

// checkList refuses a list of the program's that cannot serve, as far as the loader and the driver can tell.
func (s *stream) checkList() error {
	if s.list == 0 {
		return errors.New("the command list is null")
	}
	for _, check := range []struct {
		get     dl.Func
		serves  func(uintptr) bool
		problem string
	}{
		{api.CommandListIsImmediate, func(v uintptr) bool { return v != 0 }, "is not an immediate one"},
		{api.CommandListGetContextHandle, func(v uintptr) bool { return v == s.context }, "is of another context"},
		{api.CommandListGetDeviceHandle, func(v uintptr) bool { return v == s.handle }, "is of another device"},
		{api.CommandListGetOrdinal, s.computes, "is not on a compute engine"},
		{api.CommandListImmediateGetMode, func(v uintptr) bool { return v != modeSynchronous }, "is synchronous"},
	} {
		if !check.get.Found() {
			continue
		}
		var value uintptr // a narrower result fills its low bytes
		switch err := call(check.get, s.list, uintptr(unsafe.Pointer(&value))); {
		case driverLacks(err):
		case err != nil:
			return err
		case !check.serves(value):
			return fmt.Errorf("the command list %s", check.problem)
		}
	}
	return nil
}

func (d *device) computes(ordinal uintptr) bool {
	return ordinal < uintptr(len(d.groups)) && d.groups[ordinal].flags&groupComputes != 0
}

func (s *stream) close() (err error) {
	if s.ownList {
		s.ownLists.Add(-1)
	} else {
		s.leaveEngine(s.engine)
		err = call(api.CommandListDestroy, s.list)
	}
	return errors.Join(err, s.destroyKernels())
}

func (s *stream) destroyKernels() (err error) {
	for _, k := range s.kernels {
		err = errors.Join(err, call(api.KernelDestroy, k.handle))
	}
	return err
}

// ordered appends a command so that it follows all that is on the list, and precedes all that will be. The program
// may append in between, so one barrier cannot serve two commands.
func (s *stream) ordered(enqueue func() error) error {
	if s.inOrder {
		return enqueue()
	}
	if err := s.barrier(0); err != nil {
		return err
	}
	if err := enqueue(); err != nil {
		return err
	}
	return s.barrier(0)
}

func (s *stream) barrier(signal event) error {
	return call(api.CommandListAppendBarrier, s.list, uintptr(signal), 0, 0)
}

func (s *stream) copyAsync(dst, src mk.Span) error {
	if dst.Memory.Addr == 0 || src.Memory.Addr == 0 {
		// Intel's driver may read pageable memory during the append, before the stream's earlier work has written it.
		return errors.ErrUnsupported
	}
	return s.ordered(func() error { return appendCopy(s.list, dst, src, 0) })
}

func (s *stream) fill(dst mk.Span, pattern []byte) error {
	// The program's own list may be of another group of engines.
	if limit := s.groups[s.compute].maxMemoryFillPatternSize; len(pattern) > 1 && (s.ownList || uintptr(len(pattern)) > limit) {
		return errors.ErrUnsupported
	}
	return s.ordered(func() error {
		return call(api.CommandListAppendMemoryFill, s.list, vendorlib.Address(dst), uintptr(unsafe.Pointer(&pattern[0])),
			uintptr(len(pattern)), uintptr(dst.Bytes), 0, 0, 0)
	})
}

func (s *stream) waitFor(e event) error {
	return call(api.CommandListAppendWaitOnEvents, s.list, 1, uintptr(unsafe.Pointer(&e)))
}

func (s *stream) record() (event, error) { return s.withEvent(s.barrier) }

func (s *stream) hold() (event, error) {
	if s.copy == s.compute {
		// The host's work during a hold is blocking copies, which would wait behind it.
		return 0, errors.ErrUnsupported
	}
	return s.withEvent(s.waitFor)
}

func (s *stream) withEvent(enqueue func(event) error) (event, error) {
	e, err := s.events.get()
	if err != nil {
		return 0, err
	}
	if err := enqueue(e); err != nil {
		return 0, errors.Join(err, s.events.put(e))
	}
	return e, nil
}
