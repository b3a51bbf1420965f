package mk

import (
	"unsafe"

	"github.com/gogex/gogex/internal/sys/shm"
)

// Host is the kind of ordinary memory. It is always open. Its segments are shared memory, which other ranks on the
// same host map and reach with loads and stores.
var Host *Kind = newKind(hostClass, Device{})

// largeHostBuffer is the size from which a buffer is kept out of the Go heap, where running short is fatal. It also
// gains huge pages that way, and Free returns it at once.
const largeHostBuffer = 2 << 20

var hostClass = &Class{
	Name: "host",
	SegmentCreate: func(args SegmentCreateArgs) (Memory, error) {
		if args.Wrap != nil {
			return Memory{}, nil
		}
		return inRegion(shm.CreateSegment("gogex-segment", args.Bytes))
	},
	SegmentDestroy: func(args SegmentDestroyArgs) error { return freeHost(args.Device, args.Memory) },
	Alloc:          allocHost,
	Free:           freeHost,
	FreeNeverWaits: true,
	MemInfo:        hostMemInfo,
	KernelForm:     FormGo,
	KernelLaunch:   launchOnHost,
}

func allocHost(_ Device, bytes int) (Memory, error) {
	if bytes >= largeHostBuffer {
		return inRegion(shm.Create("gogex-buffer", bytes))
	}
	words := make([]uint64, (bytes+7)/8) // for their alignment
	return Memory{Host: unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), bytes)}, nil
}

// inRegion puts the region in State, where the runtime looks for it.
func inRegion(region *shm.Region, err error) (Memory, error) {
	if err != nil {
		return Memory{}, err
	}
	return Memory{Host: unsafe.Slice((*byte)(region.Base()), region.Len()), State: region}, nil
}

func freeHost(_ Device, m Memory) error {
	if region, ok := m.State.(*shm.Region); ok {
		region.Close()
	}
	return nil
}
