package rma_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// deafConduit takes every message, and has no neighbours.
type deafConduit struct {
	conduit.Conduit
	rma.Neighbours
}

func (deafConduit) Send(int, conduit.Lane, []uint64, []byte) bool { return true }
func (deafConduit) Piece() int                                    { return 4 << 10 }
func (deafConduit) Drop(int)                                      {}
func (deafConduit) Doorbell(int) *doorbell.Doorbell               { return nil }

// FuzzDeviceMessages gives the owner of a device segment a message, twice, that a peer may have got wrong in any way.
// Nothing outside the segment may change, and nothing may be left in use.
func FuzzDeviceMessages(f *testing.F) {
	for _, handler := range []wire.HandlerID{wire.Proxy, wire.ProxyResult, wire.Long, wire.Put, wire.Get} {
		for verb := range uint64(5) {
			for _, n := range []uint64{0, 4, 8, size, 1 << 20, 1 << 63} {
				f.Add(uint8(handler), verb%2 == 1, uint64(size-6), n, verb, n, uint64(0), []byte("four"))
			}
		}
	}
	f.Fuzz(func(t *testing.T, handler uint8, reply bool, offset, remaining, ticket, length, source uint64, payload []byte) {
		if wire.HandlerID(handler) > wire.ProxyResult || wire.HandlerID(handler) == wire.Packet || len(payload) > wire.MaxPayload {
			return
		}
		withOwner(t, func(e *engine.Engine, number uint64) {
			m := message(wire.HandlerID(handler), payload, offset, remaining, length, number, ticket, length, 0, number, source)
			e.Deliver(1, conduit.Request, m)
			if !reply || wire.HandlerID(handler) != wire.Long { // the staged path needs the progress lock
				e.Deliver(1, map[bool]conduit.Lane{true: conduit.Reply}[reply], m)
			}
		})
	})
}

// FuzzPiecesMessages is the same for a proxy operation on pieces: their description, and then a put's data.
func FuzzPiecesMessages(f *testing.F) {
	for _, set := range []pieces.Set{
		pieces.Strided(2, []pieces.Dim{{Count: 5, DstStride: 20, SrcStride: 20}}),
		pieces.Strided(2, []pieces.Dim{{Count: 5, DstStride: -4, SrcStride: -4}}),
		pieces.Strided(2, []pieces.Dim{{Count: 5, DstStride: 25, SrcStride: 25}}),
		pieces.Strided(2, []pieces.Dim{{Count: 1 << 40}}),
		pieces.List(2, []pieces.Pair{{}, {Dst: 4}, {Dst: 8}, {Dst: 98}, {Dst: 99, Src: 99}}),
	} {
		description := raw.Aligned(set.EncodedLen())
		set.Encode(description)
		for verb := range uint8(6) {
			for _, offset := range []uint64{0, 8, 1<<64 - 4} {
				f.Add(verb, offset, uint64(10), uint64(len(description)), description)
			}
			f.Add(verb, uint64(0), uint64(4), uint64(len(description)), description)
			f.Add(verb, uint64(0), uint64(10), uint64(8), description)
			f.Add(verb, uint64(0), uint64(10), uint64(1<<63), description)
		}
	}
	f.Fuzz(func(t *testing.T, verb uint8, offset, length, described uint64, description []byte) {
		if len(description) > wire.MaxPayload {
			return
		}
		withOwner(t, func(e *engine.Engine, number uint64) {
			for _, payload := range [][]byte{description, bytes.Repeat([]byte{1}, int(min(length, 1000)))} {
				e.Deliver(1, conduit.Request, message(wire.Proxy, payload, offset, 0, 0, number, 1<<8|uint64(verb), length, described, number, offset))
			}
		})
	})
}

func message(handler wire.HandlerID, payload []byte, args ...uint64) []byte {
	words := append([]uint64{uint64(wire.NewHeader(handler, len(args), 0))}, args...)
	m := raw.Aligned(8*len(words) + len(payload))
	copy(m[copy(m, raw.Bytes(words)):], payload)
	return m
}

const size, margin = 100, 50

// withOwner has deliver give messages to the owner of a segment, and then checks what lies around that.
func withOwner(t *testing.T, deliver func(e *engine.Engine, number uint64)) {
	e := engine.New(engine.Config{
		Size: 2, Route: func(int) conduit.Conduit { return deafConduit{} }, Doorbell: new(doorbell.Doorbell), PeerTimeout: time.Minute,
	})
	table, kind := new(rma.SegmentTable), must(emu.Open(0, emu.Options{}))
	table.Init(e, deafConduit{})
	whole, got := must(mk.Alloc[byte](kind, size+2*margin)), make([]byte, size+2*margin)
	if err := mk.Copy(whole, mk.Of(got)); err != nil {
		t.Fatal(err)
	}
	memory := must(memkind.WrapSegment(whole.Slice(margin, margin+size)))
	number := uint64(must(table.Adopt(memory)).Number())

	deliver(e, number)
	table.AwaitProxy() // or the segment would close before most of them reach it
	_ = e.Stop()       // it reports a bad long message
	if err := table.Close(); err != nil {
		t.Error(err)
	}
	err := mk.Copy(mk.Of(got), whole)
	if outside := append(got[:margin:margin], got[margin+size:]...); err != nil || bytes.Count(outside, []byte{0}) != 2*margin {
		t.Errorf("%v; around the segment: %v", err, outside)
	}
	if err := kind.Close(); err != nil { // it would wait for a stage that was not given back
		t.Error(err)
	}
}
