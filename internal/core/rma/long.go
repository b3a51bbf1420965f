package rma

import (
	"fmt"
	"slices"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/mk"
)

// The arguments of wire.Long, after those of any bulk request. The user's follow. Its last piece runs the handler;
// if the sender has stored the payload itself, that is the only piece, and is empty.
const (
	argTarget = engine.BulkArgs + iota // the segment's number, and the handler in the high half
	argStart                           // the payload's offset
	longArgs
)

// RequestLong writes payload at dst, then runs a handler there. It returns once payload may be reused.
func (st *SegmentTable) RequestLong(dst Addr, handler wire.HandlerID, args []uint64, payload []byte) error {
	desc, err := st.resolve(dst, len(payload))
	// By RDMA the payload is not copied, which is worth a round trip if it is long.
	putFirst := err == nil && (desc.device != nil && len(payload) > 0 || desc.window != nil && len(payload) > wire.MaxPayload)
	if putFirst && desc.device != nil {
		err = st.putDevice(desc, dst, payload, nil)
	} else if putFirst {
		write := desc.putRequest(dst.Offset, nil)
		err = st.Engine.Do(dst.Segment.Rank(), &write, payload, nil)
	}
	if err == nil {
		r := longRequest(dst, handler, args)
		rest := payload
		if putFirst || desc.device != nil || desc.store(dst.Offset, payload) {
			r.Args[engine.ArgOffset] += uint64(len(payload))
			rest = nil
		}
		err = st.Engine.Do(dst.Segment.Rank(), &r, rest, nil)
	}
	return accessError("long request", dst, len(payload), err)
}

// ReplyLong is RequestLong as the reply to m, which has passed CheckReply. The payload fits one message.
func (st *SegmentTable) ReplyLong(m *wire.Message, dst Addr, handler wire.HandlerID, args []uint64, payload []byte) error {
	// A handler cannot wait for an answer to a message, so a distant segment that is new here is left to its owner
	// to check.
	desc, err := st.resolveHere(dst, len(payload))
	if err != nil {
		return accessError("long reply", dst, len(payload), err)
	}
	r := longRequest(dst, handler, args)
	if desc != nil && desc.store(dst.Offset, payload) {
		r.Args[engine.ArgOffset] += uint64(len(payload))
		payload = nil
	}
	r.Args[engine.ArgRemaining] = uint64(len(payload))
	st.Engine.Reply(m, wire.Long, r.Args[:r.NArgs], payload)
	return nil
}

func longRequest(dst Addr, handler wire.HandlerID, args []uint64) engine.Request {
	r := bulkRequest(wire.Long, dst)
	r.Unanswered = true
	r.Args[argTarget] |= uint64(handler) << 32
	r.Args[argStart] = uint64(dst.Offset)
	r.SetArgs(longArgs, args...)
	return r
}

func (st *SegmentTable) serveLong(c *engine.Call) {
	if !c.Has(longArgs) {
		return
	}
	dst := st.ownAddr(c.Args[argTarget], c.Args[argStart])
	done, remaining := c.Args[engine.ArgOffset]-c.Args[argStart], c.Args[engine.ArgRemaining]
	if done > MaxOffset || remaining > MaxOffset || remaining < uint64(len(c.Payload)) {
		c.Reject()
		return
	}
	m := longMessage{c.Peer, c.Lane, wire.HandlerID(c.Args[argTarget] >> 32), dst, int(done + remaining), remaining == uint64(len(c.Payload))}
	if desc := st.known(dst.Segment); desc != nil && desc.device != nil {
		st.serveLongOnDevice(c, m)
		return
	}
	desc, err := st.owned(dst, done+remaining)
	if err == nil {
		defer desc.Unpin()
		whole := desc.bytes(dst.Offset, m.bytes)
		Move(whole[done:][:len(c.Payload)], c.Payload)
		if m.last {
			err = st.Engine.RunHandler(m.peer, m.lane, m.handler, c.Args[longArgs:], whole)
		}
	}
	st.reportLong(m, err)
}

type longMessage struct {
	peer    int
	lane    conduit.Lane
	handler wire.HandlerID
	dst     Addr
	bytes   int
	last    bool // this piece is the one that runs the handler
}

// serveLongOnDevice runs the handler with no payload, once that is on the device. A request's sender has put it there.
// A reply's sender was a handler, which could not wait for that.
func (st *SegmentTable) serveLongOnDevice(c *engine.Call, m longMessage) {
	target, err := st.ownBuf(m.dst, m.bytes)
	switch {
	case err != nil:
		st.reportLong(m, err)
	case len(c.Payload) == 0:
		st.reportLong(m, st.Engine.RunHandler(m.peer, m.lane, m.handler, c.Args[longArgs:], nil))
	case m.lane != conduit.Reply || len(c.Payload) != m.bytes:
		c.Reject()
	default:
		args, stage := slices.Clone(c.Args[longArgs:]), memkind.Staging(target.Kind()).Get(m.bytes)
		st.Staged.Add(m.bytes)
		copy(stage.Bytes, c.Payload)
		c.Stage(func() {
			defer stage.Release()
			err = st.serveCopy(target, mk.Of(stage.Bytes), pieces.One(m.bytes))
		}, func() {
			if err == nil {
				err = st.Engine.RunHandler(m.peer, m.lane, m.handler, args, nil)
			}
			st.reportLong(m, err)
		})
	}
}

func (st *SegmentTable) reportLong(m longMessage, err error) {
	if err != nil && m.last {
		kind := map[conduit.Lane]string{conduit.Request: "request", conduit.Reply: "reply"}[m.lane]
		st.Engine.Drop(m.peer, m.lane, m.handler, accessError(fmt.Sprintf("rank %d's long %s", m.peer, kind), m.dst, m.bytes, err))
	}
}
