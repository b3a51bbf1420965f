package mktest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/mk"
)

// A ledger counts what a class's hooks have made and what they have been given back.
type ledger struct {
	mu               sync.Mutex
	made, givenBack  map[string]int
	served, declined map[mk.NumberType]int // reductions
	exportFailure    error
}

var registrations atomic.Int64

func newLedger() *ledger {
	return &ledger{
		made: map[string]int{}, givenBack: map[string]int{},
		served: map[mk.NumberType]int{}, declined: map[mk.NumberType]int{},
	}
}

func (l *ledger) add(counts map[string]int, what string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts[what]++
}

// The next four wrap a hook. One that makes something stays nil if it is, and one that undoes gains its default.

func making[A, R any](l *ledger, what string, hook func(A) (R, error)) func(A) (R, error) {
	if hook == nil {
		return nil
	}
	return func(args A) (R, error) {
		made, err := hook(args)
		if err == nil {
			l.add(l.made, what)
		}
		return made, err
	}
}

func makingOn[A, R any](l *ledger, what string, hook func(mk.Device, A) (R, error)) func(mk.Device, A) (R, error) {
	if hook == nil {
		return nil
	}
	return func(d mk.Device, arg A) (R, error) {
		return making(l, what, func(arg A) (R, error) { return hook(d, arg) })(arg)
	}
}

func undoing[A any](l *ledger, what string, hook func(A) error) func(A) error {
	return func(args A) error {
		l.add(l.givenBack, what)
		if hook == nil {
			return nil
		}
		return hook(args)
	}
}

func undoingOn[A any](l *ledger, what string, hook func(mk.Device, A) error) func(mk.Device, A) error {
	return func(d mk.Device, arg A) error {
		l.add(l.givenBack, what)
		if hook == nil {
			return nil
		}
		return hook(d, arg)
	}
}

// register registers a copy of a class that reports to the ledger, and returns its name.
func (l *ledger) register(class mk.Class) string {
	c := class
	c.Name = fmt.Sprintf("mktest_%s_%d", class.Name, registrations.Add(1))
	if c.Create == nil {
		c.Create = func(mk.CreateArgs) (any, error) { return nil, nil }
	}
	c.Create, c.Destroy = making(l, "devices", c.Create), undoing(l, "devices", c.Destroy)
	c.SegmentCreate, c.SegmentDestroy = making(l, "segments", c.SegmentCreate), undoing(l, "segments", c.SegmentDestroy)
	c.Alloc, c.Free = makingOn(l, "buffers", c.Alloc), undoingOn(l, "buffers", c.Free)
	c.AllocPinned = makingOn(l, "pinned buffers", c.AllocPinned)
	c.FreePinned = undoingOn(l, "pinned buffers", c.FreePinned)
	c.StreamCreate, c.StreamDestroy = making(l, "streams", c.StreamCreate), undoingOn(l, "streams", c.StreamDestroy)
	c.EventRecord, c.EventDestroy = makingOn(l, "events", c.EventRecord), undoingOn(l, "events", c.EventDestroy)
	c.Hold, c.HoldDestroy = makingOn(l, "holds", c.Hold), undoingOn(l, "holds", c.HoldDestroy)
	c.Unexport = undoingOn(l, "exports", c.Unexport)
	if class.Export != nil {
		c.Export = makingOn(l, "exports", func(d mk.Device, s mk.Span) (mk.Handle, error) {
			h, err := class.Export(d, s)
			l.noteExport(h, err)
			return h, err
		})
	}
	if class.AllocAsync != nil {
		c.AllocAsync = func(d mk.Device, stream any, bytes int) (mk.Memory, error) {
			return making(l, "buffers", func(bytes int) (mk.Memory, error) { return class.AllocAsync(d, stream, bytes) })(bytes)
		}
	}
	if class.FreeAsync != nil {
		c.FreeAsync = func(d mk.Device, stream any, m mk.Memory) error {
			l.add(l.givenBack, "buffers")
			return class.FreeAsync(d, stream, m)
		}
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

func (l *ledger) noteReduction(t mk.NumberType, err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		l.served[t]++
	case errors.Is(err, errors.ErrUnsupported):
		l.declined[t]++
	}
	return err
}

// reductions returns how many the Reduce hook has served and declined, and the types of the latter.
func (l *ledger) reductions() (served, declined int, types []mk.NumberType) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, n := range l.served {
		served += n
	}
	for _, n := range l.declined {
		declined += n
	}
	return served, declined, slices.Sorted(maps.Keys(l.declined))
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
