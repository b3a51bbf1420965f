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
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// FuzzRecordsOfPieces gives the owner of a host segment a record for many pieces, which a peer may have got wrong in any way.
// Nothing outside the segment may change.
func FuzzRecordsOfPieces(f *testing.F) {
	const scatter, getList, size, margin = 5, 9, 96, 48
	data := bytes.Repeat([]byte{1}, 64)
	for kind := uint8(scatter); kind <= getList; kind++ {
		for _, stride := range []int{16, 20, 24, -8, 1 << 40} {
			set := pieces.Strided(8, []pieces.Dim{{Count: 5, DstStride: stride, SrcStride: stride}})
			description := raw.Aligned(set.EncodedLen())
			set.Encode(description)
			for _, detail := range []uint32{0, uint32(simd.Int64) | uint32(simd.Sum)<<8, uint32(simd.Float64) | uint32(simd.Xor)<<8} {
				f.Add(kind, detail, uint64(len(description)), append(description, data...))
				f.Add(kind, detail, uint64(len(description)), append(description, data[:8]...))
			}
		}
		for _, count := range []uint64{0, 2, 100, 1<<32 - 1, 1<<32 | 2, 1<<63 | 2} {
			for _, length := range []uint32{0, 8, 12, size + 1} {
				f.Add(kind, length, count, append(raw.Bytes([]uint32{0, size - 7}), data...))
			}
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, detail uint32, second uint64, rest []byte) {
		if kind < scatter || len(rest) > wire.MaxPayload-16 {
			return
		}
		e := engine.New(engine.Config{
			Size: 2, Route: func(int) conduit.Conduit { return deafConduit{} }, Doorbell: new(doorbell.Doorbell), PeerTimeout: time.Minute,
		})
		table, whole := new(rma.SegmentTable), raw.Aligned(size+2*margin)
		table.Init(e, deafConduit{})
		number := must(table.Adopt(must(memkind.WrapSegment(mk.Of(whole[margin:][:size]))))).Number()
		head := raw.Bytes([]uint64{uint64(kind) | uint64(detail<<8) | uint64(number)<<32, second})
		e.Deliver(1, conduit.Request, message(wire.Packet, append(head, rest...)))
		_ = e.Stop() // it reports what later records have asked of handlers
		if err := table.Close(); err != nil {
			t.Error(err)
		}
		if outside := append(whole[:margin:margin], whole[margin+size:]...); bytes.Count(outside, []byte{0}) != 2*margin {
			t.Errorf("around the segment: %v", outside)
		}
	})
}
