package mk_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// A tape is the state of a class with only Copy. It counts the calls, and the bytes that they write to it.
type tape struct {
	memory         []byte
	calls, written int
}

func init() {
	mk.Register(&mk.Class{
		Name:   "tape",
		Create: func(a mk.CreateArgs) (any, error) { return a.Wrap, nil },
		Alloc:  func(mk.Device, int) (mk.Memory, error) { return mk.Memory{}, nil },
		Copy: func(d mk.Device, dst, src mk.Span) error {
			t := d.State.(*tape)
			if t.calls++; dst.Host() != nil {
				copy(dst.Host(), t.memory[src.Offset:])
			} else {
				t.written += copy(t.memory[dst.Offset:], src.Host())
			}
			return nil
		},
	})
}

func TestPiecesWithOnlyCopy(t *testing.T) {
	const side = 64
	device, data, got := &tape{memory: make([]byte, side*side)}, make([]byte, side*side), make([]byte, side)
	for i := range data {
		data[i] = byte(i % 251)
	}
	k := must(mk.WrapDevice("tape", 0, device))
	matrix := must(mk.Alloc[byte](k, side*side))
	step := func(what string, dst, src memkind.Buf, calls, written int, dims ...pieces.Dim) {
		device.calls, device.written = 0, 0
		if err := memkind.CopyPieces(dst, src, pieces.Strided(1, dims)); err != nil || device.calls != calls || device.written != written {
			t.Errorf("%s: %v, with %d calls that wrote %d bytes, want %d and %d", what, err, device.calls, device.written, calls, written)
		}
	}
	step("a transposing write", matrix, mk.Of(data), 1, side*side,
		pieces.Dim{Count: side, DstStride: side, SrcStride: 1}, pieces.Dim{Count: side, DstStride: 1, SrcStride: side})
	step("reading a column", mk.Of(got), matrix, 1, 0, pieces.Dim{Count: side, DstStride: 1, SrcStride: side})
	if !bytes.Equal(got, data[:side]) {
		t.Errorf("the column is %v", got)
	}
	column := pieces.Dim{Count: side, DstStride: side, SrcStride: 1}
	step("writing a column", matrix, mk.Of(data), side, side, column)

	device.calls = 0
	if err := memkind.CopyPieces(matrix, mk.Of(data), pieces.Strided(1, []pieces.Dim{column}).Shift(side, 0)); err == nil ||
		!strings.Contains(err.Error(), "64 to 4097") || device.calls != 0 {
		t.Errorf("pieces out of bounds gave %v, after %d calls", err, device.calls)
	}
	if err := errors.Join(k.Close(), memkind.CopyPieces(matrix, mk.Of(data), pieces.One(1))); !errors.Is(err, errs.ErrClosed) {
		t.Errorf("pieces for a closed kind gave %v", err)
	}
}

func TestListsOfPiecesAreUsedAgain(t *testing.T) {
	k := must(emu.Open(0, emu.Options{}))
	s, b, list := must(k.NewStream()), must(mk.Alloc[byte](k, 2000)), make([]pieces.Pair, 1000)
	for i := range list {
		list[i] = pieces.Pair{Dst: 1999 - i, Src: i}
	}
	for range 100 {
		err := memkind.TakeTurn(s, []memkind.Buf{b}, func(memkind.Place) (memkind.Plan, error) {
			return memkind.Plan{Entries: 1, Run: func(t memkind.Turn) { t.CopyPieces(b, b, pieces.List(1, list)) }}, nil
		})
		if err = errors.Join(err, s.Sync(t.Context())); err != nil {
			t.Fatal(err)
		}
	}
	pinned := must(emu.UsageOf(k)).PeakPinnedBytes
	if err := k.Close(); err != nil || pinned > 256<<10 {
		t.Errorf("%v; lists of 16,000 bytes, one at a time, have pinned %d", err, pinned)
	}
}
