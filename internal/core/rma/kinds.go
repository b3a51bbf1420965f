package rma

import (
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/mk"
)

// kinds is those on which a rank has made a segment, and the GPUs on whose streams it has put transfers, until they or the client close.
type kinds struct {
	mu     sync.Mutex // held while the conduits' hooks run
	closed bool
	used   atomic.Pointer[[]*mk.Kind] // replaced, never changed

	freeing sync.Map // from the chan error of each segment that is being freed in the background, to its kind
}

// freeLater runs free on a goroutine, for which LetGo waits.
func (all *kinds) freeLater(k *mk.Kind, free func() error) {
	outcome := make(chan error, 1)
	all.freeing.Store(outcome, k)
	go func() {
		err := free()
		if outcome <- err; err == nil {
			all.freeing.Delete(outcome)
		}
	}()
}

func (all *kinds) awaitFrees(k *mk.Kind) (err error) {
	for key, kind := range all.freeing.Range {
		if outcome, _ := key.(chan error); kind == k {
			err = errors.Join(err, <-outcome)
			all.freeing.Delete(key)
		}
	}
	return err
}

// useKind readies the conduits, the neighbours and the staging memory for a kind.
func (st *SegmentTable) useKind(k *mk.Kind, device bool) error {
	if device {
		// Now, since the driver's allocation can block behind a stream that waits for a transfer.
		memkind.PrepareStaging(k)
	}
	st.kinds.mu.Lock()
	defer st.kinds.mu.Unlock()
	used := *st.kinds.used.Load()
	switch {
	case st.kinds.closed:
		return engine.ErrClientClosed
	case slices.Contains(used, k):
		return nil
	}
	for i, c := range st.Engine.Conduits {
		if hooks, ok := c.(conduit.KindHooks); ok {
			if err := hooks.CreateKind(k); err != nil {
				return errors.Join(err, destroyKind(st.Engine.Conduits[:i], k))
			}
		}
	}
	st.useGPU(k)
	st.kinds.used.Store(new(append(slices.Clip(used), k)))
	memkind.Attach(k, st)
	return nil
}

func destroyKind(conduits []conduit.Conduit, k *mk.Kind) (err error) {
	for _, c := range slices.Backward(conduits) {
		if hooks, ok := c.(conduit.KindHooks); ok {
			err = errors.Join(err, hooks.DestroyKind(k))
		}
	}
	return err
}

// LetGo ends this rank's use of a kind. It may be repeated.
func (st *SegmentTable) LetGo(k *mk.Kind) (err error) {
	st.kinds.mu.Lock()
	defer st.kinds.mu.Unlock()
	used := *st.kinds.used.Load()
	at := slices.Index(used, k)
	if at < 0 {
		return nil
	}
	defer memkind.Detach(k, st)
	st.kinds.used.Store(new(slices.Delete(slices.Clone(used), at, at+1)))
	found, _ := st.PerKind.LoadAndDelete(k)
	if state, ok := found.(io.Closer); ok {
		err = state.Close()
	}
	err = errors.Join(err, st.letGoOfGPU(k))
	for _, d := range st.othersDevices() {
		err = errors.Join(err, d.unimport(k))
	}
	return errors.Join(err, st.kinds.awaitFrees(k), destroyKind(st.Engine.Conduits, k))
}

func (st *SegmentTable) letGoOfKinds() (err error) {
	st.kinds.mu.Lock()
	st.kinds.closed = true
	st.kinds.mu.Unlock()
	for _, k := range slices.Backward(*st.kinds.used.Load()) {
		err = errors.Join(err, st.LetGo(k))
	}
	return err
}
