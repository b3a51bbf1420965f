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
	byDriver := func() error { return st.copyByDriver(dst, src, set) }
	k := deviceKind(dst, src)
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

func deviceKind(dst, src memkind.Buf) *mk.Kind {
	if dst.Kind() == mk.Host {
		return src.Kind()
	}
	return dst.Kind()
}

// mayBeStopped reports whether a waiting kernel could keep the driver from one of this rank's own copies, which that kernel
// may depend on. Then the copy goes as another rank's does, which is slower.
func (st *SegmentTable) mayBeStopped(dst, src memkind.Buf) bool {
	k := deviceKind(dst, src)
	if k == mk.Host {
		return false
	}
	gpu := st.gpus.of(k)
	return gpu != nil && (st.streams.copying.Load() > 0 || gpu.Crowded())
}
