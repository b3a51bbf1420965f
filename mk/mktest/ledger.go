package mktest

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/mk"
)

// A ledger counts what a class's hooks have made and what they have been given back.
type ledger struct {
	mu               sync.Mutex
	made, givenBack  map[string]int
	served, declined int                    // reductions
	declinedTypes    map[mk.NumberType]bool // of the latter
	exportFailure    error
	undescribed      bool // a kernel has been loaded whose parameters are not known
}

var registrations atomic.Int64

func newLedger() *ledger {
	return &ledger{made: map[string]int{}, givenBack: map[string]int{}, declinedTypes: map[mk.NumberType]bool{}}
}

func (l *ledger) add(counts map[string]int, what string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts[what]++
}

// count wraps the hook that makes one sort of thing, and the hook that gives it back. The first returns the thing and an
// error, and stays nil if it is. The second returns only an error, and gains its default of doing nothing.
func count[Make, Undo any](l *ledger, what string, makeHook *Make, undoHook *Undo) {
	if inner := reflect.ValueOf(*makeHook); !inner.IsNil() {
		*makeHook = reflect.MakeFunc(inner.Type(), func(args []reflect.Value) []reflect.Value {
			results := inner.Call(args)
			if results[1].IsNil() {
				l.add(l.made, what)
			}
			return results
		}).Interface().(Make)
	}
	inner := reflect.ValueOf(*undoHook)
	*undoHook = reflect.MakeFunc(inner.Type(), func(args []reflect.Value) []reflect.Value {
		l.add(l.givenBack, what)
		if inner.IsNil() {
			return []reflect.Value{reflect.Zero(reflect.TypeFor[error]())}
		}
		return inner.Call(args)
	}).Interface().(Undo)
}

// register registers a copy of a class that reports to the ledger, and returns its name.
func (l *ledger) register(class mk.Class) string {
	c := class
	c.Name = fmt.Sprintf("mktest_%s_%d", class.Name, registrations.Add(1))
	if c.Create == nil {
		c.Create = func(mk.CreateArgs) (any, error) { return nil, nil }
	}
	if class.Export != nil {
		c.Export = func(d mk.Device, s mk.Span) (mk.Handle, error) {
			h, err := class.Export(d, s)
			l.noteExport(h, err)
			return h, err
		}
	}
	if class.KernelLoad != nil {
		c.KernelLoad = func(args mk.KernelLoadArgs) (mk.LoadedKernel, error) {
			loaded, err := class.KernelLoad(args)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.undescribed = l.undescribed || err == nil && !loaded.Described && class.KernelForm != mk.FormGo
			return loaded, err
		}
	}
	count(l, "devices", &c.Create, &c.Destroy)
	count(l, "segments", &c.SegmentCreate, &c.SegmentDestroy)
	count(l, "buffers", &c.Alloc, &c.Free)
	count(l, "buffers", &c.AllocAsync, &c.FreeAsync)
	count(l, "pinned buffers", &c.AllocPinned, &c.FreePinned)
	count(l, "streams", &c.StreamCreate, &c.StreamDestroy)
	count(l, "events", &c.EventRecord, &c.EventDestroy)
	count(l, "holds", &c.Hold, &c.HoldDestroy)
	count(l, "kernels", &c.KernelLoad, &c.KernelUnload)
	count(l, "exports", &c.Export, &c.Unexport)
	if class.FreeAsync == nil { // its default is to call Free
		c.FreeAsync = nil
	}
	if class.Reduce != nil {
		c.Reduce = func(args mk.ReduceArgs) error { return l.noteReduction(args.Type, class.Reduce(args)) }
	}
	mk.Register(&c)
	return c.Name
}

// noteExport keeps a failure that the runtime would hide by staging through the host.
func (l *ledger) noteExport(h mk.Handle, err error) {
	if err == nil && len(h.Data) > mk.MaxHandleBytes {
		err = fmt.Errorf("the handle has %d bytes, and the limit is %d", len(h.Data), mk.MaxHandleBytes)
	}
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.exportFailure = err
	}
}

func (l *ledger) failedExport() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.exportFailure
}

func (l *ledger) describesKernels() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.undescribed
}

func (l *ledger) noteReduction(t mk.NumberType, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		l.served++
	case errors.Is(err, errors.ErrUnsupported):
		l.declined++
		l.declinedTypes[t] = true
	}
	return err
}

// reductions returns how many the Reduce hook has served and declined, and the types of the latter.
func (l *ledger) reductions() (served, declined int, types []mk.NumberType) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.served, l.declined, slices.Sorted(maps.Keys(l.declinedTypes))
}

func (l *ledger) imbalances() (found []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := maps.Clone(l.made)
	maps.Copy(all, l.givenBack)
	for _, what := range slices.Sorted(maps.Keys(all)) {
		if l.made[what] != l.givenBack[what] {
			found = append(found, fmt.Sprintf("%d %s were made and %d given back", l.made[what], what, l.givenBack[what]))
		}
	}
	return found
}
