package mk

import (
	"unsafe"

	"github.com/gogex/gogex/internal/sys/shm"
)

func init() { hostClass.SegmentCreate = newHostSegment }

// newHostSegment is newHostRegion with the trailer that accumulates need.
func newHostSegment(args SegmentCreateArgs) (Memory, error) {
	if args.Wrap != nil {
		return Memory{}, nil
	}
	region, err := shm.CreateSegment("gogex-segment", args.Bytes)
	if err != nil {
		return Memory{}, err
	}
	return Memory{Host: unsafe.Slice((*byte)(region.Base()), args.Bytes), State: region}, nil
}
