package rma

import (
	"errors"
	"fmt"
	"math"

	"github.com/gogex/gogex/internal/core/errs"
)

// SegmentID names a segment: by its job's tag, its rank, and its number there, which starts at one. A high rank
// leaves less room for the tag.
//
//	63      32  31  30     24 23    12 11     0
//	| number  | 1 |        tag        |  rank  |
//	| number  | 0 |   tag    |      rank       |
type SegmentID uint64

const (
	lowRankBits, rankBits = 12, 24
	tagBits               = 31 - lowRankBits
	hasLowRank            = 1 << 31
)

func (t tag) segmentID(rank int, number uint32) SegmentID {
	id := SegmentID(number)<<32 | SegmentID(rank)
	switch {
	case t == 0:
		return id
	case rank < 1<<lowRankBits:
		return id | hasLowRank | SegmentID(t)<<lowRankBits
	}
	return id | SegmentID(1+t%(1<<(31-rankBits)-1))<<rankBits
}

func (id SegmentID) tagged() bool { return uint32(id)>>rankBits != 0 }

// Rank returns the owner's rank in the job.
func (id SegmentID) Rank() int {
	if id&hasLowRank != 0 {
		return int(id & (1<<lowRankBits - 1))
	}
	return int(id & (1<<rankBits - 1))
}

// Number returns the segment's number on its rank.
func (id SegmentID) Number() uint32 { return uint32(id >> 32) }

func (id SegmentID) String() string {
	return fmt.Sprintf("segment %d of rank %d", id.Number(), id.Rank())
}

// Addr is a byte of global memory. The zero Addr is nil.
type Addr struct {
	Segment SegmentID
	Offset  int64
}

const (
	// MaxOffset is far beyond any segment, and small enough that the sum of two offsets cannot overflow.
	MaxOffset = 1 << 61
	// overflowed is the offset of arithmetic that went past MaxOffset. Further arithmetic keeps it.
	overflowed = math.MinInt64
)

// Add moves a by n elements of the given size. It never wraps around into a valid offset.
func (a Addr) Add(n int, size uintptr) Addr {
	limit := MaxOffset / int64(max(size, 1))
	a.Offset += int64(n) * int64(size)
	if uint64(int64(n)+limit) > uint64(2*limit) || uint64(a.Offset+MaxOffset) > 2*MaxOffset {
		a.Offset = overflowed
	}
	return a
}

func (a Addr) String() string {
	switch {
	case a.Segment == 0:
		return "a nil pointer"
	case a.Offset == overflowed:
		return fmt.Sprintf("an overflowed offset in %v", a.Segment)
	}
	return fmt.Sprintf("offset %d in %v", a.Offset, a.Segment)
}

var (
	errSegmentClosed = fmt.Errorf("the segment is %w", errs.ErrClosed)
	errTrailer       = errors.New("the memory behind the segment has been overwritten")
	errOtherJob      = fmt.Errorf("the pointer is from another job, and to this one its segment is %w", errs.ErrClosed)
)
