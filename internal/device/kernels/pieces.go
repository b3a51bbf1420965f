package kernels

import (
	"math/bits"

	"github.com/gogex/gogex/mk"
)

// CopyPieces is the kernel of [mk.Class.CopyPieces].
const CopyPieces = "gogex_copy_pieces"

const (
	tileBytes = 8 << 10

	// Warp is the most threads that share a piece's tile on a GPU, where their accesses then coalesce.
	Warp = 32

	pieceBuffers, pieceScalars = 4, 8 + 3*mk.MaxPieceDims
)

// A PiecesLaunch is that kernel's arguments, in their order.
type PiecesLaunch struct {
	Buffers [pieceBuffers]mk.Span
	Scalars [pieceScalars]uint64

	threads int // that have work
}

// NewPiecesLaunch gives each tile at most so many threads, which is a power of two.
func NewPiecesLaunch(a mk.CopyPiecesArgs, mostLanes int) PiecesLaunch {
	laneBits := bits.Len(uint(min((a.Bytes-1)/VectorBytes, mostLanes-1)))
	l := PiecesLaunch{
		Buffers: [...]mk.Span{a.Dst, a.Src, a.Src, a.Src},
		Scalars: [pieceScalars]uint64{
			a.Number, uint64(a.Bytes), uint64(a.First), uint64(a.Count), uint64(a.List.Bytes), uint64(laneBits),
			uint64(a.DstAt), uint64(a.SrcAt),
		},
		threads: a.Count * ((a.Bytes-1)/tileBytes + 1) << laneBits,
	}
	if a.List.Bytes != 0 {
		l.Buffers[2] = a.List
	}
	if a.Number != 0 {
		l.Buffers[3] = a.Guard
	}
	for i, d := range a.Dims {
		copy(l.Scalars[8+3*i:], []uint64{uint64(d.Count), uint64(d.DstStride), uint64(d.SrcStride)})
	}
	return l
}

// Values returns the arguments for a device whose pointers are addresses. CUDA and HIP take them as one struct.
func (l *PiecesLaunch) Values() (values [pieceBuffers + pieceScalars]uint64) {
	for i, b := range l.Buffers {
		values[i] = address(b)
	}
	copy(values[pieceBuffers:], l.Scalars[:])
	return values
}

// Addressed reports whether such a device reaches all the buffers, as it does not ordinary host memory.
func (l *PiecesLaunch) Addressed() bool {
	for _, b := range l.Buffers {
		if b.Memory.Addr == 0 {
			return false
		}
	}
	return true
}

// Blocks returns the grid. Each block reads the guard, so there are no more than fill a large device.
func (l *PiecesLaunch) Blocks(threads int) int { return min((l.threads-1)/threads+1, 1024) }
