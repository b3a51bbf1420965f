package ze

import (
	"errors"
	"math"
	"sync"
	"unsafe"
)

// eventsPerPool is how many events one of the driver's pools holds. Making a pool allocates memory.
const eventsPerPool = 256

// An event is a ze_event_handle_t that the host can see and signal.
type event uintptr

func (e event) wait() error   { return call(api.EventHostSynchronize, uintptr(e), math.MaxUint64) }
func (e event) signal() error { return call(api.EventHostSignal, uintptr(e)) }
func (e event) reset() error  { return call(api.EventHostReset, uintptr(e)) }

func (e event) query() (done bool, err error) {
	result := uint32(api.EventQueryStatus.Call(uintptr(e)))
	if result == resultNotReady {
		return false, nil
	}
	return true, failure(api.EventQueryStatus, result)
}

// An eventPool lends a device's events, and keeps them until the device closes.
type eventPool struct {
	context, device uintptr

	mu    sync.Mutex
	pools []uintptr
	made  []event
	idle  []event // not signalled
}

// get returns an event that is not signalled.
func (p *eventPool) get() (event, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		e := p.idle[last]
		p.idle = p.idle[:last]
		return e, nil
	}
	if len(p.made) == len(p.pools)*eventsPerPool {
		if err := p.grow(); err != nil {
			return 0, err
		}
	}
	var e event
	index := uint32(len(p.made) % eventsPerPool)
	desc := eventDesc{stype: stypeEventDesc, index: index, signal: scopeHost, wait: scopeHost}
	err := call(api.EventCreate, p.pools[len(p.pools)-1], uintptr(unsafe.Pointer(&desc)), uintptr(unsafe.Pointer(&e)))
	if err != nil {
		return 0, err
	}
	p.made = append(p.made, e)
	return e, nil
}

func (p *eventPool) grow() error {
	var pool uintptr
	desc, device := eventPoolDesc{stype: stypeEventPoolDesc, flags: poolHostVisible, count: eventsPerPool}, p.device
	err := call(api.EventPoolCreate, p.context, uintptr(unsafe.Pointer(&desc)), 1, uintptr(unsafe.Pointer(&device)),
		uintptr(unsafe.Pointer(&pool)))
	if err == nil {
		p.pools = append(p.pools, pool)
	}
	return err
}

// put takes back an event that no command list has still to signal or wait for.
func (p *eventPool) put(e event) error {
	if err := e.reset(); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, e)
	return nil
}

func (p *eventPool) destroy() (err error) {
	for _, e := range p.made {
		err = errors.Join(err, call(api.EventDestroy, uintptr(e)))
	}
	for _, pool := range p.pools {
		err = errors.Join(err, call(api.EventPoolDestroy, pool))
	}
	return err
}
