package opencl

import (
	"bytes"
	"unsafe"

	"github.com/gogex/gogex/mk"
)

// widePattern is for drivers that store a pattern at a time.
const widePattern = 16

func fill(a mk.FillArgs) error {
	q, pattern := streamOf(a.Stream).queue, a.Pattern
	if (a.Dst.Offset|a.Dst.Bytes)%widePattern == 0 {
		pattern = bytes.Repeat(pattern, widePattern/len(pattern))
	}
	return q.start(cl.enqueueFillBuffer.call(uintptr(q), bufferOf(a.Dst.Memory), uintptr(unsafe.Pointer(&pattern[0])),
		uintptr(len(pattern)), uintptr(a.Dst.Offset), uintptr(a.Dst.Bytes), 0, 0, 0))
}
