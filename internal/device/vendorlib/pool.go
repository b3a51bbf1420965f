package vendorlib

import (
	"errors"
	"sync"
)

// A Pool lends objects that one thread may use at a time, such as kernels that hold their arguments. A lock around one
// object would let a call that blocks stall the others.
type Pool struct {
	New     func() (uintptr, error)
	Destroy func(uintptr) error

	mu   sync.Mutex
	idle []uintptr
}

// With calls f with an idle object, or else with a new one.
func (p *Pool) With(f func(object uintptr) error) (err error) {
	var object uintptr
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		object, p.idle = p.idle[last], p.idle[:last]
	}
	p.mu.Unlock()
	if object == 0 {
		if object, err = p.New(); err != nil {
			return err
		}
	}
	err = f(object)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, object)
	return err
}

// Close destroys the objects, of which none is lent.
func (p *Pool) Close() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, object := range p.idle {
		err = errors.Join(err, p.Destroy(object))
	}
	p.idle = nil
	return err
}
