package rma

import (
	"context"
	"sync"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/sys/raw"
)

// maxPipelines bounds the pipelines that run at once, and so their goroutines and buffers. Those that involve a device
// have as many of their own, so that a slow one keeps nobody else waiting for a slot.
const maxPipelines = 16

// pipelines runs the non-blocking transfers that take several steps, or a driver's blocking call.
type pipelines struct {
	slots   chan struct{} // for those within host memory
	running sync.Map      // of engine.Event, from when they are queued

	mu      sync.Mutex
	queued  []pipeline // for devices, oldest first
	workers int
}

type pipeline struct {
	op    *engine.Op
	event engine.Event
	work  func() error
}

// Drain returns once all that this rank has started is complete, whatever its outcome.
func (st *SegmentTable) Drain(ctx context.Context) error {
	for key := range st.pipelines.running.Range {
		if event, _ := key.(engine.Event); event.Wait(ctx) != nil && ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return st.Engine.Flush(ctx)
}

// startPipeline gives a transfer to a goroutine. operation names it in an error.
func (st *SegmentTable) startPipeline(operation string, dst, src place, bytes int, signal *Signal) engine.Event {
	var last *Signal
	if signal != nil {
		last = new(*signal)
	}
	work := func() error {
		named := dst.addr
		if dst.desc == nil {
			named = src.addr
		}
		return accessError(operation, named, bytes, st.transfer(dst, src, bytes, last))
	}
	if dst.onDevice() || src.onDevice() || signal != nil && st.onDevice(signal.At) {
		return st.queueDeviceWork(work)
	}
	st.pipelines.slots <- struct{}{}
	p := st.newPipeline(work)
	go func() {
		st.pipelines.run(p)
		<-st.pipelines.slots
	}()
	return p.event
}

// onDevice is for an address that has been resolved.
func (st *SegmentTable) onDevice(a Addr) bool {
	desc := st.known(a.Segment)
	return desc != nil && desc.device != nil
}

func (st *SegmentTable) newPipeline(work func() error) pipeline {
	p := pipeline{op: st.Engine.NewOp(), work: work}
	p.event = st.Engine.Delegated(p.op)
	st.pipelines.running.Store(p.event, nil)
	return p
}

func (all *pipelines) run(p pipeline) {
	p.op.Done(p.work())
	all.running.Delete(p.event)
}

// queueDeviceWork never waits. Work starts in the order of the calls, so it may wait for what was queued before it.
func (st *SegmentTable) queueDeviceWork(work func() error) engine.Event {
	all, p := &st.pipelines, st.newPipeline(work)
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.workers == maxPipelines {
		all.queued = append(all.queued, p)
	} else {
		all.workers++
		go all.serve(p)
	}
	return p.event
}

// serve runs p, and then what is queued.
func (all *pipelines) serve(p pipeline) {
	raw.GrowStack()
	for {
		all.run(p)
		all.mu.Lock()
		if len(all.queued) == 0 {
			all.workers, all.queued = all.workers-1, nil
			all.mu.Unlock()
			return
		}
		p, all.queued[0], all.queued = all.queued[0], pipeline{}, all.queued[1:]
		all.mu.Unlock()
	}
}
