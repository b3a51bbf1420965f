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
	const size, margin = 100, 50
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

		args := []uint64{offset, remaining, length, number, ticket, length, 0, number, source}
		words := append([]uint64{uint64(wire.NewHeader(wire.HandlerID(handler), len(args), 0))}, args...)
		message := raw.Aligned(8*len(words) + len(payload))
		copy(message[copy(message, raw.Bytes(words)):], payload)
		e.Deliver(1, conduit.Request, message)
		if !reply || wire.HandlerID(handler) != wire.Long { // the staged path needs the progress lock
			e.Deliver(1, map[bool]conduit.Lane{true: conduit.Reply}[reply], message)
		}

		_ = e.Stop() // it reports a bad long message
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
	})
}
