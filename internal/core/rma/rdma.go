package rma

import (
	"fmt"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// maxSignaledMessage is the longest put that travels in one message with its signal, where RDMA would need a second.
const maxSignaledMessage = 4 << 10

// register opens a segment to RDMA, or returns nil. The caller shares st.adopting.
func (st *SegmentTable) register(memory *memkind.Segment) conduit.Registration {
	if st.RDMA == nil || memory.Buf.Len() == 0 {
		return nil
	}
	r, err := st.RDMA.Register(ConduitMemory(memory))
	if err != nil {
		r, err = st.displaceScratch(ConduitMemory(memory), err)
	}
	if err != nil && st.Unregistered != nil {
		st.Unregistered(memory.Buf.Len(), err)
	}
	return r
}

// ConduitMemory describes a segment to a conduit.
func ConduitMemory(memory *memkind.Segment) conduit.Memory {
	kind := memory.Buf.Kind()
	if memory.Host != nil {
		return conduit.Memory{Kind: kind, Bytes: memory.Buf.Len(), Host: raw.At(memory.Host, memory.Buf.Len()), Wrapped: memory.Wrapped}
	}
	return conduit.Memory{Kind: kind, Bytes: memory.Buf.Len(), Expose: func() (mk.Exposure, error) {
		if memkind.ClassOf(kind).Expose == nil {
			return mk.Exposure{}, fmt.Errorf("class %s cannot show its memory to an adapter", memkind.ClassOf(kind).Name)
		}
		return memory.Expose()
	}}
}

func deregister(r conduit.Registration) error {
	if r == nil {
		return nil
	}
	return r.Close()
}

// byRDMA reports whether that is how a put reaches the segment.
func (desc *SegmentDesc) byRDMA(bytes int, signal *Signal) bool {
	return desc.window != nil && (signal == nil || bytes > maxSignaledMessage)
}

func (desc *SegmentDesc) hostTransfer(offset int64, local []byte, write bool) conduit.Transfer {
	return conduit.Transfer{Window: desc.window, Offset: offset, Bytes: len(local), Write: write, Host: local}
}

// startWrite launches op with a write and then the signal's message, if that has any arguments.
func (st *SegmentTable) startWrite(desc *SegmentDesc, offset int64, src []byte, signal *engine.Request, op *engine.Op) engine.Event {
	st.post(desc.id.Rank(), &engine.Request{Transfer: desc.hostTransfer(offset, src, true), Op: op})
	if signal.NArgs != 0 {
		signal.Op, signal.Dependent = op, true
		st.Engine.Post(desc.id.Rank(), signal)
	}
	return st.Engine.Launch(op)
}

func (p *place) hasWindow() bool { return p.desc != nil && p.desc.window != nil }

// suitsRDMA reports whether the adapter can take a transfer's bytes from this place, or leave them there.
func (p *place) suitsRDMA(bytes int) bool {
	return p.inHostMemory() || p.onDevice() && p.desc.registration != nil && bytes >= conduit.MinDeviceTransfer
}

// startTransfer moves bytes between a place that suits RDMA and one that has a window, from at on in the latter.
func (st *SegmentTable) startTransfer(far *place, at int, near *place, bytes int, write bool) engine.Event {
	return st.start(far.addr.Segment.Rank(), &engine.Request{Transfer: far.transferWith(at, near, bytes, write)})
}

func (p *place) transferWith(at int, near *place, bytes int, write bool) conduit.Transfer {
	t := conduit.Transfer{Window: p.desc.window, Offset: p.addr.Offset + int64(at), Bytes: bytes, Write: write}
	if near.inHostMemory() {
		t.Host = near.buf.Local()
	} else {
		t.Device, t.At = near.desc.registration, near.addr.Offset
	}
	return t
}
