package gpu

import (
	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/mk"
)

func guardedCopy(a mk.GuardedCopyArgs) error {
	if pageable(a.Src) || pageable(a.Guard) {
		return errPageable
	}
	blocks := kernels.CopyBlocks(a.Dst.Bytes, blockThreads)
	return launch(device(a.Device), a.Stream, kernels.GuardedCopy, blocks, blockThreads, kernels.CopyValues(a))
}
