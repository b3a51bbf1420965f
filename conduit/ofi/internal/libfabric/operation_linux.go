package libfabric

import (
	"fmt"
	"time"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
)

// operation is what the provider may use until an operation completes.
type operation struct {
	_          [contextSize]byte // its context, which is the provider's own
	span       span
	descriptor uintptr
	remote     remoteSpan
	message    message
	transfer   transfer
	receiving  bool
}

// Local is the memory here of an operation. The caller keeps it alive and in place until that completes.
type Local struct {
	Address uintptr
	Bytes   int
	Region  *Region // may be nil for host memory, unless the offer has LocalRegions
}

func (p *Port) prepare(slot int, l Local) *operation {
	op := &p.operations[slot]
	if op.span, op.descriptor = (span{address: l.Address, bytes: uint64(l.Bytes)}), 0; l.Region != nil {
		op.descriptor = l.Region.descriptor
	}
	return op
}

func (p *Port) invoke(f dl.Func, args ...uintptr) uintptr {
	return f.Call(p.args[:copy(p.args[:], args)]...)
}

// Receive posts a buffer for a message from any peer.
func (p *Port) Receive(slot int, l Local) error {
	op := p.prepare(slot, l)
	err := status(p.receive, p.invoke(p.receive, uintptr(p.endpoint), l.Address, uintptr(l.Bytes), op.descriptor, anyAddress, pinned(op)))
	op.receiving = err == nil
	return err
}

// cancelPatience is for a receive that a stopped sender has begun to fill, which never ends.
const cancelPatience = 250 * time.Millisecond

func (p *Port) cancelReceives() {
	for i := range p.operations {
		if op := &p.operations[i]; op.receiving { // a refusal means that it has begun or ended
			method("fi_cancel", p.endpoint.tables().own, slotCancel).Call(uintptr(p.endpoint), pinned(op))
		}
	}
	start := time.Now()
	for i := range p.operations {
		for p.operations[i].receiving {
			if some, err := p.Poll(); err != nil || len(some) == 0 && time.Since(start) > cancelPatience {
				return
			}
		}
	}
}

// Send completes when its memory may be used again.
func (p *Port) Send(slot int, to Address, l Local) error {
	op := p.prepare(slot, l)
	op.message = message{spans: pinned(&op.span), descriptors: pinned(&op.descriptor), count: 1, peer: uint64(to), context: pinned(op)}
	return status(p.send, p.invoke(p.send, uintptr(p.endpoint), pinned(&op.message), withCompletion|injectComplete))
}

// Inject sends a copy of a short message, which is not on a stack. It has no completion.
func (p *Port) Inject(to Address, data []byte) error {
	return status(p.inject, p.invoke(p.inject, uintptr(p.endpoint), uintptr(raw.Data(data)), uintptr(len(data)), uintptr(to)))
}

// Transfer writes or reads. It completes when the data can be seen at its destination.
func (p *Port) Transfer(slot int, to Address, l Local, address, key uint64, write bool) error {
	op := p.prepare(slot, l)
	op.remote = remoteSpan{address: address, bytes: uint64(l.Bytes), key: key}
	op.transfer = transfer{
		spans: pinned(&op.span), descriptors: pinned(&op.descriptor), count: 1, peer: uint64(to),
		remote: pinned(&op.remote), remoteCount: 1, context: pinned(op),
	}
	f, flags := p.read, uintptr(withCompletion) // for a read, that is the default
	if write {
		f, flags = p.write, withCompletion|deliveryComplete
	}
	return status(f, p.invoke(f, uintptr(p.endpoint), pinned(&op.transfer), flags))
}

// A Completion is the end of an operation.
type Completion struct {
	Slot  int // -1 for the failure of an Inject, or of a peer's transfer
	Bytes int // that were received
	Err   error
}

const pollBatch = 32

// Poll makes progress, and returns some completions, which are valid until the next call. An error is the port's own.
func (p *Port) Poll() ([]Completion, error) {
	result := p.invoke(p.poll, uintptr(p.queue), pinned(&p.entries), pollBatch)
	switch n := int(int32(result)); {
	case n == -codeAgain:
		return nil, nil
	case n == -codeAvailable:
		return p.pollError()
	case n < 0:
		return nil, status(p.poll, result)
	default:
		for i := range n {
			p.completed[i] = Completion{Slot: p.finish(p.entries[i].context), Bytes: int(p.entries[i].bytes)}
		}
		return p.completed[:n], nil
	}
}

// finish returns the slot of an operation that has completed.
func (p *Port) finish(context uintptr) int {
	if slot := (context - pinned(&p.operations[0])) / unsafe.Sizeof(operation{}); slot < uintptr(len(p.operations)) {
		p.operations[slot].receiving = false
		return int(slot)
	}
	return -1
}

func (p *Port) pollError() ([]Completion, error) {
	table, e := p.queue.tables().own, &p.failure
	*e = errorEntryPadded{}
	read := method("fi_cq_readerr", table, slotPollError)
	if result := read.Call(uintptr(p.queue), pinned(e), 0); int32(result) == -codeAgain {
		return nil, nil
	} else if err := status(read, result); err != nil {
		return nil, err
	}
	text := make([]byte, 256)
	detail := method("fi_cq_strerror", table, slotDescribeOwn).Call(
		uintptr(p.queue), uintptr(e.own), e.data, uintptr(unsafe.Pointer(&text[0])), uintptr(len(text)))
	p.completed[0] = Completion{
		Slot: p.finish(e.context), Err: fmt.Errorf("%s (the provider's code %d: %s)", describe(max(e.code, -e.code)), e.own, dl.StringAt(detail)),
	}
	return p.completed[:1], nil
}

// TryWait returns nil if FD will turn readable when the port next needs a Poll, and ErrAgain if it needs one now.
func (p *Port) TryWait() error {
	return status(p.tryWait, p.invoke(p.tryWait, uintptr(p.fabric), pinned(&p.queue), 1))
}
