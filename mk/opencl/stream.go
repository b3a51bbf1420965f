package opencl

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

// A stream has kernel objects of its own, because setting their arguments is not thread-safe, and a lock around it
// would let a full queue stall other streams.
type stream struct {
	queue   queue
	program *program
	kernels map[string]kernel // each made when it is first needed
	scratch nativeBuffer      // 0 before the first guarded copy
	list    mk.Span           // for CopyPieces; empty before the first
}

func streamOf(state any) *stream { return state.(*stream) }

func streamCreate(a mk.StreamCreateArgs) (any, error) {
	k := kindOf(a.Device)
	q, err := unwrap[queue](a.Wrap)
	if err != nil {
		return nil, err
	}
	if q == 0 {
		q, err = k.newQueue()
	} else if err = k.checkQueue(uintptr(q)); err == nil {
		err = cl.retainCommandQueue.call(uintptr(q))
	}
	if err != nil {
		return nil, err
	}
	s := &stream{queue: q, program: k.built(), kernels: map[string]kernel{}}
	if !vendorlib.HasCode(s.program.failure, clCompilerNotAvailable) {
		vendorlib.WarnOfKernels(className, s.program.failure)
	}
	return s, nil
}

func (k *kind) checkQueue(handle uintptr) error {
	if err := k.checkHandle(handle, "cl_command_queue"); err != nil {
		return err
	}
	context, contextErr := info[uintptr](&cl.getCommandQueueInfo, handle, clQueueContext)
	id, deviceErr := info[uintptr](&cl.getCommandQueueInfo, handle, clQueueDevice)
	properties, err := info[uint64](&cl.getCommandQueueInfo, handle, clQueueProperties)
	switch err = cmp.Or(contextErr, deviceErr, err); {
	case err != nil:
		return err
	case context != k.handle || id != k.id:
		return fmt.Errorf("queue %#x is of another context or device: open the kind with WrapContext", handle)
	case properties&clQueueOutOfOrderExecModeEnable != 0:
		return fmt.Errorf("queue %#x runs its commands out of order", handle)
	}
	return nil
}

func (s *stream) destroy() (err error) {
	for _, k := range s.kernels {
		err = errors.Join(err, k.release())
	}
	if s.scratch != 0 {
		err = errors.Join(err, cl.releaseMemObject.call(uintptr(s.scratch)))
	}
	if s.list.Bytes != 0 {
		err = errors.Join(err, cl.releaseMemObject.call(bufferOf(s.list.Memory)))
	}
	return errors.Join(err, s.queue.release())
}

// await makes later commands wait for an event.
func (s *stream) await(e event) error {
	return s.queue.start(cl.enqueueBarrierWithWaitList.call(uintptr(s.queue), 1, uintptr(unsafe.Pointer(&e)), 0))
}

func copyAsync(_ mk.Device, state any, dst, src mk.Span) error {
	q := streamOf(state).queue
	return q.start(q.copy(dst, src, clFalse, nil))
}

// An event is a cl_event: a marker's or a command's, or the user event of a hold.
type event uintptr

func (e event) release() error { return cl.releaseEvent.call(uintptr(e)) }

func (e event) wait() error {
	if err := cl.waitForEvents.call(1, uintptr(unsafe.Pointer(&e))); err != nil {
		_, cause := e.query() // the wait's own status says only that some event failed
		return cmp.Or(cause, err)
	}
	return nil
}

func (e event) query() (done bool, err error) {
	status, err := info[int32](&cl.getEventInfo, uintptr(e), clEventCommandExecutionStatus)
	if err != nil || status > clComplete {
		return false, err
	}
	return true, failure("an enqueued OpenCL command", status)
}

func eventRecord(_ mk.Device, state any) (any, error) {
	q := streamOf(state).queue
	var e event
	if err := cl.enqueueMarkerWithWaitList.call(uintptr(q), 0, 0, uintptr(unsafe.Pointer(&e))); err != nil {
		return nil, err
	}
	if err := q.flush(); err != nil {
		return nil, errors.Join(err, e.release())
	}
	return e, nil
}

func eventDestroy(_ mk.Device, state any) error { return state.(event).release() }

func hold(d mk.Device, state any) (any, error) {
	handle, err := cl.createUserEvent.create(kindOf(d).handle)
	if err != nil {
		return nil, err
	}
	held := event(handle)
	if err := streamOf(state).await(held); err != nil {
		return nil, errors.Join(err, held.release())
	}
	return held, nil
}

func release(_ mk.Device, state any) error {
	return cl.setUserEventStatus.call(uintptr(state.(event)), clComplete)
}
