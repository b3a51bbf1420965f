package mktest

import (
	"bytes"
	"errors"

	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

func (c *check) fills() {
	s, size := c.stream(c.kind), c.scaled(1<<18, 1<<13)
	b := c.device(c.kind, size)
	fillWith(c, s, b, byte(0x5c))
	fillWith(c, s, b, uint16(0x0102))
	fillWith(c, s, b, [3]byte{1, 2, 3})
	fillWith(c, s, b, [4]byte{1, 2, 3, 4})
	fillWith(c, s, b, float32(-1.5))
	fillWith(c, s, b, uint64(0x0102030405060708))
	fillWith(c, s, b, complex(1.25, -3.1))
	fillWith(c, s, b, [6]int32{}) // which is one byte, repeated
	fillWith(c, s, b, [2051]byte(c.data(2051)))
	fillWith(c, s, c.pinned(c.kind, size), [3]int16{1, 2, 3})
	fillWith(c, s, c.device(c.twin, size), [3]int16{1, 2, 3})
}

// fillWith fills parts of a buffer, each between two copies of the whole.
func fillWith[T any](c *check, s *mk.Stream, b buffer, v T) {
	element := raw.BytesOf(&v)
	for _, part := range [][2]int{{0, 0}, {8, 1}, {16, 3}, {1, 2}, {8, (b.Len() - 16) / len(element)}} {
		at, n := part[0], part[1]
		dst, err := mk.Cast[T](b.Slice(at, at+n*len(element)))
		if at == 1 && err != nil {
			continue // the type is aligned
		}
		c.must(err)
		before, got := c.data(b.Len()), mk.Of(make([]byte, b.Len()))
		want := bytes.Clone(before)
		copy(want[at:], bytes.Repeat(element, n))
		c.copyOn(s, b, mk.Of(before))
		c.must(mk.FillAsync(s, dst, v))
		c.copyOn(s, got, b)
		c.sync(s)
		c.expect(got, want, "a fill of %d of %T at offset %d on %s", n, v, at, b.Kind())
	}
}

func (c *check) memInfo() {
	free, total, err := c.kind.MemInfo()
	if c.class.MemInfo == nil || errors.Is(err, errors.ErrUnsupported) {
		c.refused("MemInfo with no hook", err, errors.ErrUnsupported)
		return
	}
	if c.must(err); free <= 0 || free > total {
		c.Errorf("MemInfo gave %d bytes free of %d", free, total)
	}
}
