package emu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/mk"
)

// Operations is a set of the sorts of things that a device does. Combine them with |.
type Operations uint32

// The sorts of operation that can be made to fail. But for Frees, one that fails has no effect.
const (
	Allocs       Operations = 1 << iota // of buffers and segments on the device, stream-ordered ones too
	PinnedAllocs                        // of pinned memory
	Frees                               // of any memory, which is given back all the same
	Copies                              // a blocking copy fails at once, and a copy or fill on a stream when its turn comes
	Kernels                             // reductions and the program's own kernels, when their turn comes
	NewStreams                          // making a stream
	Enqueues                            // a stream refuses a copy, kernel, wait or hold, and does not itself fail
	Records                             // a stream refuses an event

	// A program would not see these fail, since the runtime then stages through the host. It has Options.NoIPC for that.
	exports // offering a segment to other processes
	imports // mapping another process's segment

	allOperations = imports<<1 - 1
)

// A Fault makes operations fail. It will gain fields: write literals with keys.
type Fault struct {
	_ [0]func() // fields will be added, and need not be comparable

	On    Operations
	After int   // how many of them succeed first
	Times int   // how many then fail; 0 for all
	Err   error // what they fail with; nil for a [mk.DriverError]
}

// Inject applies a fault to an open kind of this class, until it is spent or remove is called. Every fault counts the
// operations of its sorts, and where several strike at once the oldest gives the error.
func Inject(k *mk.Kind, fault Fault) (remove func(), err error) {
	d, err := deviceOfKind(k)
	switch {
	case err != nil:
	case fault.On == 0 || fault.On&^allOperations != 0:
		err = fmt.Errorf("Fault.On is %#x: use emu.Copies, for example", uint32(fault.On))
	case fault.After < 0 || fault.Times < 0:
		err = errors.New("Fault.After and Fault.Times cannot be negative")
	}
	if err != nil {
		return nil, fmt.Errorf("emu: inject a fault: %w", err)
	}
	f := &d.faults
	f.mu.Lock()
	defer f.mu.Unlock()
	f.list = append(f.list, &fault)
	f.used.Store(true)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.list = slices.DeleteFunc(f.list, func(other *Fault) bool { return other == &fault })
	}, nil
}

type faults struct {
	used atomic.Bool // spares the lock; publishes nothing
	mu   sync.Mutex
	list []*Fault
}

// strike counts an operation, and returns the error that it is to fail with, if any.
func (f *faults) strike(call string, sort Operations) (err error) {
	if !f.used.Load() {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.list = slices.DeleteFunc(f.list, func(fault *Fault) (spent bool) {
		if fault.On&sort == 0 {
			return false
		}
		if fault.After > 0 {
			fault.After--
			return false
		}
		err = cmp.Or(err, fault.Err, failure(call, codeInjected, "injected failure"))
		fault.Times--
		return fault.Times == 0
	})
	return err
}
