package rma

import (
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
)

// serveCopy is every access to this rank's memory that the proxy makes for another rank. It returns once the data has
// landed. A contiguous copy is a set of one piece, which may overlap itself.
func (st *SegmentTable) serveCopy(dst, src memkind.Buf, set pieces.Set) error {
	return st.copyPieces(dst, src, set)
}
