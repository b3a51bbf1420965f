package rma

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/mk"
)

// A watch is the host's side of a kernel that may wait. One that ends soon needs nothing of it. For one that waits long a
// goroutine waits too, so that deaths, stalls and deadlocks are found as for any call.
//
// In a graph every launch has one, since a replay that may not go on must have the host fail its stream.
type watch struct {
	*streamOp
	wait *streamWait // nil if it has no word to wait for

	// streams.mu guards these.
	slot     *words.Slot // nil once it may be gone
	attended bool
	served   func() // for a graph: see Inbox.Expect
}

// The watches' slots are polled every watchEvery, and less often if there are more than watchesAtOnce, which bounds the cost.
const (
	watchEvery    = time.Millisecond
	watchesAtOnce = 128
)

func (x *streamOp) launchWatched(c words.Call, wait *streamWait) {
	w, all := &watch{streamOp: x, wait: wait, served: func() {}}, &x.st.streams
	if w.slot, c.Slot = x.slot(); x.captured && wait != nil {
		w.served = x.gpu.Inbox().Expect()
	}
	if !x.captured {
		all.endsWith(x, w.slot)
	}
	x.AtRetirement(func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		all.drop(w)
	})
	all.mu.Lock()
	if all.watches[w] = struct{}{}; !all.watching {
		all.watching = true
		go func() {
			for left := 1; left > 0; left = all.look() {
				time.Sleep(watchEvery * time.Duration(1+left/watchesAtOnce))
			}
		}()
	}
	all.mu.Unlock()
	x.launch(c)
}

// drop may be repeated. The caller holds all.mu.
func (all *streams) drop(w *watch) {
	if w.slot != nil {
		w.slot = nil
		w.served()
		delete(all.watches, w)
	}
}

// look returns how many watches are left.
func (all *streams) look() int {
	all.mu.Lock()
	defer all.mu.Unlock()
	for w := range all.watches {
		switch waiting := w.slot.Waiting.Load(); {
		case !w.captured && w.slot.Ended.Load() != 0:
			all.drop(w)
		case waiting%2 == 1 && !w.attended && w.slot.Release.Load() < waiting:
			w.attended = true
			go w.attend(waiting, w.captured && w.slot.Known.Load() != 0)
		}
	}
	all.watching = len(all.watches) > 0
	return len(all.watches)
}

// attend waits with the kernel, whose slot's Waiting has that value. If the wait can never end, it releases the kernel.
func (w *watch) attend(waiting uint64, refused bool) {
	all := &w.st.streams
	ended := func() bool {
		all.mu.Lock()
		defer all.mu.Unlock()
		return w.slot == nil || w.slot.Waiting.Load() != waiting
	}
	var err error
	if refused {
		err = w.whyRefused()
	} else {
		err = w.wait.await(func(waiter *engine.Waiter, last bool) (bool, error) { return w.wait.kernelEnded(waiter, last, ended) })
	}
	if err != nil && !ended() {
		w.fail(err)
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if w.attended = false; err != nil && w.slot != nil {
		w.slot.Release.Store(waiting)
	}
}

func (w *watch) whyRefused() error {
	for _, desc := range w.descs {
		if desc.Closed() {
			return fmt.Errorf("a graph's replay needs %v: %w", desc.id, w.st.whyClosed(desc))
		}
	}
	return fmt.Errorf("the stream that captured the graph has failed: %w",
		cmp.Or(memkind.Failure(w.stream), errors.New("so has another graph")))
}

// refuseGraphs keeps replays from touching a segment that is about to go.
func (all *streams) refuseGraphs(desc *SegmentDesc) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for w := range all.watches {
		if w.captured && slices.Contains(w.descs, desc) {
			w.slot.Refused.Store(1)
		}
	}
}

// endGraphs fails the replays on a kind that have been launched. Later ones do nothing.
func (all *streams) endGraphs(k *mk.Kind) (err error) {
	var graphs []*watch
	all.mu.Lock()
	for w := range all.watches {
		if w.captured && w.kind == k {
			graphs = append(graphs, w)
			w.slot.Refused.Store(1)
		}
	}
	all.mu.Unlock()
	if len(graphs) > 0 {
		err = memkind.ClassOf(k).Sync(memkind.DeviceOf(k))
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, w := range graphs {
		if w.slot != nil { // or its graph has been destroyed meanwhile
			w.slot.Release.Store(math.MaxUint64)
		}
		all.drop(w)
	}
	return err
}
