package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// maxCopies is how many blocking copies a device does at once.
const maxCopies = 4

// A Device is the state of one kind.
type Device struct {
	Index   int
	Context uintptr

	runtime  *Runtime
	vendor   Vendor
	api      *API
	handle   int32
	model    string
	retained bool // else the context is the program's own

	hasPools, hasWaitValue bool

	copiers     chan uintptr // idle streams for blocking copies
	streamsMade atomic.Int64 // with those
	spares      spares
	signals     signals
	health      health
	module      module
	inbox       inbox
	graphs      graphs
}

// WithContext runs f on a locked thread with a context current, and then gives the thread its earlier one back.
func (a *API) WithContext(context uintptr, f func() error) error {
	return vendorlib.WithCurrent(a.GetContext, a.SetContext, a.check, context, true, f)
}

// Do runs f on a locked thread with the device's context current. The thread is in relaxed capture mode, or a call that
// allocates or waits would spoil any capture that another thread has begun.
func (d *Device) Do(f func() error) error {
	return d.api.WithContext(d.Context, func() (err error) {
		if !d.api.ExchangeCaptureMode.Found() {
			return f()
		}
		mode := int32(CaptureRelaxed)
		if err := d.api.Call(d.api.ExchangeCaptureMode, uintptr(unsafe.Pointer(&mode))); err != nil {
			return err
		}
		return cmp.Or(f(), d.api.Call(d.api.ExchangeCaptureMode, uintptr(unsafe.Pointer(&mode))))
	})
}

// enqueuing is Do with the fewest calls, for one that is allowed during any capture.
func (d *Device) enqueuing(f func() error) error {
	api := d.api
	if !api.PushContext.Found() {
		return vendorlib.WithCurrent(api.GetContext, api.SetContext, api.check, d.Context, false, f)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := api.Call(api.PushContext, d.Context); err != nil {
		return err
	}
	var popped uintptr
	return cmp.Or(f(), api.Call(api.PopContext, uintptr(unsafe.Pointer(&popped))))
}

// enqueue is [API.Call] within enqueuing.
//
//go:uintptrescapes
func (d *Device) enqueue(f dl.Func, args ...uintptr) error {
	return d.enqueuing(func() error { return d.api.Call(f, args...) })
}

// call is [API.Call] within Do.
//
//go:uintptrescapes
func (d *Device) call(f dl.Func, args ...uintptr) error {
	return d.Do(func() error { return d.api.Call(f, args...) })
}

func (r *Runtime) create(a mk.CreateArgs) (any, error) {
	vendor, err := r.Vendor()
	if err != nil {
		return nil, err
	}
	d := &Device{Index: a.Index, runtime: r, vendor: vendor, api: vendor.Functions()}
	d.copiers, d.inbox.Inbox = make(chan uintptr, maxCopies), words.NewInbox(d.serveInbox, d.Fault)
	if err := d.describe(); err != nil {
		return nil, err
	}
	dl.KeepSignalHandlers(func() { err = d.open(a.Wrap) })
	if err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Device) describe() error {
	api := d.api
	if err := api.Call(api.DeviceGet, uintptr(unsafe.Pointer(&d.handle)), uintptr(d.Index)); err != nil {
		return err
	}
	has := func(attribute uintptr) bool {
		var value int32 // a driver that does not know the attribute fails
		return api.Call(api.DeviceAttribute, uintptr(unsafe.Pointer(&value)), attribute, uintptr(d.handle)) == nil &&
			value != 0
	}
	d.hasPools = api.AllocAsync.Found() && api.FreeAsync.Found() && has(api.PoolsAttribute)
	d.hasWaitValue = api.WaitValue64.Found() && api.WriteValue64.Found() && has(api.WaitValueAttribute)

	var name [256]byte
	err := api.Call(api.DeviceName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(d.handle))
	d.model = dl.String(name[:])
	return err
}

func (d *Device) open(wrap any) (err error) {
	if d.retained = wrap == nil; d.retained {
		d.Context, err = d.vendor.Retain(d.handle)
	} else {
		d.Context, err = nativeHandle(wrap)
	}
	if err != nil {
		return err
	}
	if err := d.Do(d.createCopiers); err != nil {
		return errors.Join(err, d.destroy())
	}
	return nil
}

// createCopiers uses the highest priority, for which HIP has hardware queues apart from those of streams that may wait.
func (d *Device) createCopiers() error {
	var least, greatest int32
	err := d.api.Call(d.api.PriorityRange, uintptr(unsafe.Pointer(&least)), uintptr(unsafe.Pointer(&greatest)))
	for err == nil && len(d.copiers) < maxCopies {
		var copier uintptr
		if copier, err = d.newStream(greatest); err == nil {
			d.copiers <- copier
		}
	}
	return err
}

func (d *Device) destroy() error {
	r := d.runtime
	r.mu.Lock()
	maps.DeleteFunc(r.peers, func(pair [2]*Device, _ error) bool { return pair[0] == d || pair[1] == d })
	r.mu.Unlock()

	d.health.stop()
	d.graphs.stop()
	closed := d.closeInbox()
	close(d.copiers)
	err := d.Do(func() error {
		err := errors.Join(closed, d.unloadKernels(), d.freeSignals())
		for copier := range d.copiers {
			d.spares.handles = append(d.spares.handles, copier)
		}
		for _, handle := range d.spares.handles {
			err = errors.Join(err, d.api.Call(d.api.StreamDestroy, handle))
		}
		return err
	})
	if d.retained {
		err = errors.Join(err, d.vendor.Release(d.handle))
	}
	return err
}

// peerAccess never turns access off again, as the program or another kind may rely on it.
func peerAccess(on, peer mk.Device, m mk.Memory) (mk.Memory, error) {
	d, other := device(on), device(peer)
	if d.Context == other.Context {
		return m, nil
	}
	if mapped, ok := m.State.(*mappedMemory); ok {
		return m, mapped.checkPeer(d)
	}
	if _, plain := m.State.(plainMemory); !plain {
		return mk.Memory{}, fmt.Errorf("%w: peer access may not cover this memory", errors.ErrUnsupported)
	}
	r, pair := d.runtime, [2]*Device{d, other}
	r.mu.Lock()
	err, known := r.peers[pair]
	r.mu.Unlock()
	if !known {
		if err = d.enablePeer(other); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			warn.Once("%s: device %d could not be given access to device %d, so transfers between them go through the host: %v",
				r.Name, d.Index, other.Index, err)
			err = fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
		}
		r.mu.Lock()
		r.peers[pair] = err
		r.mu.Unlock()
	}
	return m, err
}

func (d *Device) enablePeer(peer *Device) error {
	var can int32
	err := d.call(d.api.CanAccessPeer, uintptr(unsafe.Pointer(&can)), uintptr(d.handle), uintptr(peer.handle))
	if err != nil {
		return err
	}
	if can == 0 {
		return fmt.Errorf("%w: device %d cannot reach device %d", errors.ErrUnsupported, d.Index, peer.Index)
	}
	if err := d.call(d.api.EnablePeerAccess, peer.Context, 0); !vendorlib.HasCode(err, ErrorPeerAlreadyEnabled) {
		return err
	}
	return nil
}
