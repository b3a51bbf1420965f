//go:build linux && !gex_portable

package ze

import (
	"bytes"
	"testing"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/mk"
)

func TestBlockingPiecesTakeOnlyAnIdleEngine(t *testing.T) {
	use(t)
	for _, idle := range []int{1, 0} {
		k := must(mk.Open(className))
		d := deviceOf(must(mk.DeviceOf(k, className)))
		for range int(d.groups[d.compute].numQueues) - idle {
			must(k.NewStream())
		}
		src, got := must(mk.Alloc[byte](k, 5)), make([]byte, 5)
		check(t, mk.Copy(src, mk.Of([]byte{1, 2, 3, 4, 5})))
		check(t, memkind.CopyPieces(mk.Of(got), src, pieces.Strided(1, []pieces.Dim{{Count: 5, DstStride: 1, SrcStride: -1}}).Shift(0, 4)))
		if !bytes.Equal(got, []byte{5, 4, 3, 2, 1}) || len(d.packers) != idle {
			t.Errorf("with %d idle engines: got %v, and %d ran the kernel", idle, got, len(d.packers))
		}
		check(t, k.Close())
	}
}
