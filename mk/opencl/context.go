package opencl

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// A deviceContext is a context as one device uses it. Two devices never share one, even if the cl_context is the same:
// OpenCL moves a buffer between devices whole, which would lose concurrent writes to other parts of a segment.
type deviceContext struct {
	contextKey
	handle uintptr
	users  int // guarded by contexts

	building sync.Mutex
	program  *program // nil before the first stream
}

type contextKey struct {
	device
	wrapped nativeContext // 0 unless the program made it
}

var contexts = struct {
	sync.Mutex
	open map[contextKey]*deviceContext
}{open: map[contextKey]*deviceContext{}}

func acquireContext(key contextKey) (*deviceContext, error) {
	contexts.Lock()
	defer contexts.Unlock()
	if key.wrapped != 0 {
		for _, c := range contexts.open {
			if c.device == key.device && c.handle == uintptr(key.wrapped) {
				key = c.contextKey // it may be from Context
			}
		}
	}
	c := contexts.open[key]
	if c == nil {
		handle, err := key.open()
		if err != nil {
			return nil, err
		}
		c = &deviceContext{contextKey: key, handle: handle}
		contexts.open[key] = c
	}
	c.users++
	return c, nil
}

// open returns a cl_context that the caller must release.
func (key contextKey) open() (handle uintptr, err error) {
	if err := key.checkVersion(); err != nil {
		return 0, err
	}
	if handle = uintptr(key.wrapped); handle != 0 {
		if err := key.checkContext(handle); err != nil {
			return 0, err
		}
		return handle, cl.retainContext.call(handle)
	}
	properties, id := [...]uintptr{clContextPlatform, key.platform, 0}, key.id
	dl.KeepSignalHandlers(func() {
		handle, err = cl.createContext.create(uintptr(unsafe.Pointer(&properties)),
			1, uintptr(unsafe.Pointer(&id)), 0, 0)
	})
	return handle, err
}

func (d device) checkContext(handle uintptr) error {
	if err := d.checkHandle(handle, "cl_context"); err != nil {
		return err
	}
	members, err := infoList[uintptr](&cl.getContextInfo, handle, clContextDevices)
	if err == nil && !slices.Contains(members, d.id) {
		return fmt.Errorf("context %#x does not include the device", handle)
	}
	return err
}

func (c *deviceContext) release() error {
	contexts.Lock()
	defer contexts.Unlock()
	if c.users--; c.users > 0 {
		return nil
	}
	delete(contexts.open, c.contextKey)
	return errors.Join(c.program.release(), cl.releaseContext.call(c.handle))
}

func (c *deviceContext) newQueue() (queue, error) {
	q, err := cl.createCommandQueue.create(c.handle, c.id, 0)
	return queue(q), err
}

// A kind is the state of an open device. Its queues are for blocking calls, which therefore wait for no stream. There
// is one for each direction, so that a device with several copy engines can use them at once.
type kind struct {
	*deviceContext
	reads, writes, within queue
	packers               packers

	allocating sync.Mutex // held while firstUses has a command
	firstUses  queue
}

func kindOf(d mk.Device) *kind { return d.State.(*kind) }

func (k *kind) queues() []*queue { return []*queue{&k.reads, &k.writes, &k.within, &k.firstUses} }

func create(a mk.CreateArgs) (any, error) {
	found, err := devices()
	if err != nil {
		return nil, err
	}
	wrapped, err := unwrap[nativeContext](a.Wrap)
	if err != nil {
		return nil, err
	}
	c, err := acquireContext(contextKey{found[a.Index], wrapped})
	if err != nil {
		return nil, err
	}
	k := &kind{deviceContext: c}
	for _, q := range k.queues() {
		if *q, err = c.newQueue(); err != nil {
			return nil, errors.Join(err, k.destroy())
		}
	}
	return k, nil
}

func (k *kind) destroy() error {
	err := k.packers.destroy()
	for _, q := range k.queues() {
		if *q != 0 {
			err = errors.Join(err, q.release())
		}
	}
	return errors.Join(err, k.release())
}

// syncCopies waits for what the kind's streams do not cover.
func syncCopies(d mk.Device) (err error) {
	for _, q := range kindOf(d).queues() {
		err = errors.Join(err, cl.finish.call(uintptr(*q)))
	}
	return err
}
