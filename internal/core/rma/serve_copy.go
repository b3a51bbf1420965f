package rma

import (
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/words"
	"github.com/gogex/gogex/mk"
)

// serveCopy is every access to this rank's memory that the proxy makes for another rank. It returns once the data has
// landed. A contiguous copy is a set of one piece, which may overlap itself.
func (st *SegmentTable) serveCopy(dst, src memkind.Buf, set pieces.Set) error {
	byDriver := func() error { return st.copyPieces(dst, src, set) }
	k := dst.Kind()
	if k == mk.Host {
		k = src.Kind()
	}
	gpu := st.gpus.of(k)
	if gpu == nil || set.Bytes() == 0 {
		return byDriver()
	}
	var spans [2]mk.Span
	for i, b := range [...]memkind.Buf{dst, src} {
		done, err := memkind.Keep(b)
		if err != nil {
			return err
		}
		defer done()
		if spans[i], err = memkind.Reach(k, b); err != nil {
			return byDriver()
		}
	}
	return gpu.Inbox().Route(byDriver, func(move words.Copier) error {
		st.countCopy(dst, src, set.Bytes())
		if ahead, overlaps := memkind.StartIn(dst, src); !overlaps || !set.OverlapsItself(ahead) {
			return move(spans[0], spans[1], set)
		}
		room := mk.Span{Memory: mk.Memory{Host: make([]byte, set.Bytes())}, Bytes: set.Bytes()}
		if err := move(room, spans[1], set.Gather()); err != nil {
			return err
		}
		return move(spans[0], room, set.Scatter())
	})
}
