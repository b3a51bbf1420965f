package rma

import (
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
)

// part returns some bytes of a place, which the whole keeps.
func (p *place) part(at, bytes int) place {
	if p.here {
		return place{addr: p.addr.Add(at, 1), desc: p.desc, here: true, buf: p.buf.Slice(at, at+bytes)}
	}
	return place{addr: p.addr.Add(at, 1), desc: p.desc}
}

// transferPieces is transfer for pieces, which are checked. Their offsets count from the places, and are not negative.
func (st *SegmentTable) transferPieces(dst, src place, set pieces.Set) error {
	if set.Bytes() == 0 {
		return nil
	}
	_, high := set.Extent()
	st.reach(&dst, high.Dst)
	defer dst.leave()
	st.reach(&src, high.Src)
	defer src.leave()
	if dst.here && src.here && !mayAlias(&dst, &src) {
		return st.copyPieces(dst.buf, src.buf, set)
	}
	for to, from := range set.All {
		if err := st.transfer(dst.part(to, set.Run), src.part(from, set.Run), set.Run, nil); err != nil {
			return err
		}
	}
	return nil
}

// copyPieces is copyBuf for pieces.
func (st *SegmentTable) copyPieces(dst, src memkind.Buf, set pieces.Set) error {
	st.countCopy(dst, src, set.Bytes())
	return memkind.CopyPieces(dst, src, set)
}
