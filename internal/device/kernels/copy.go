package kernels

import (
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

// GuardedCopy is the kernel of [mk.Class.GuardedCopy]. It takes dst, src and the guard, and then bytes and number.
const GuardedCopy = "gogex_guarded_copy"

// CopyValues returns its arguments for a device whose pointers are addresses. CUDA and HIP take them as one struct.
func CopyValues(a mk.GuardedCopyArgs) [5]uint64 {
	return [...]uint64{address(a.Dst), address(a.Src), address(a.Guard), uint64(a.Dst.Bytes), a.Number}
}

// CopyBlocks returns its grid, which is small because each block reads the guard. With 256 threads to a block, it
// still has 4 MiB of loads under way.
func CopyBlocks(bytes, threads int) int {
	const loads, most = 4, 256
	return Blocks(bytes, loads*threads, most)
}

// address is 0 for an empty span.
func address(s mk.Span) uint64 {
	if s.Bytes == 0 {
		return 0
	}
	return uint64(vendorlib.Address(s))
}
