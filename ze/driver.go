package ze

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
)

// A driver is one of those that the loader has found. Its kinds share a context, as memory belongs to a context and
// they could not otherwise reach each other's.
type driver struct {
	handle  uintptr
	version uint32
}

var contexts vendorlib.Shared[*driver]

// A gpu is a device or a sub-device, open or not.
type gpu struct {
	driver     *driver
	handle     uintptr
	properties deviceProperties
	tiles      []*gpu // its sub-devices

	mu      sync.Mutex
	streams map[uint32]int // how many are on each compute engine, from all kinds

	choosing sync.Mutex   // held to give a stream an engine, and while a blocking kernel has one that is idle
	ownLists atomic.Int32 // streams that are the program's lists; publishes nothing
}

// findGPUs lists the GPUs of all drivers. A kind's index is a position in the list.
var findGPUs = sync.OnceValues(func() (gpus []*gpu, err error) {
	if err := loadAPI(); err != nil {
		return nil, err
	}
	dl.KeepSignalHandlers(func() { gpus, err = listGPUs() })
	return gpus, err
})

func listGPUs() ([]*gpu, error) {
	var handles []uintptr
	err := call(api.Init, initGPUOnly)
	if err == nil {
		handles, err = vendorlib.List(0, func(count *uint32, into *uintptr) error {
			return call(api.DriverGet, uintptr(unsafe.Pointer(count)), uintptr(unsafe.Pointer(into)))
		})
	}
	if vendorlib.HasCode(err, resultUninitialized) {
		err = fmt.Errorf("the Level Zero loader found no driver with a GPU: %w", err)
	}
	var gpus []*gpu
	for _, handle := range handles {
		d := &driver{handle: handle}
		if err := call(api.DriverGetApiVersion, handle, uintptr(unsafe.Pointer(&d.version))); err != nil {
			return nil, err
		}
		found, err := d.describe(api.DeviceGet, handle)
		if err != nil {
			return nil, err
		}
		gpus = append(gpus, found...)
	}
	if len(gpus) == 0 {
		return nil, cmp.Or(err, errors.New("no Level Zero driver has a GPU"))
	}
	return gpus, nil
}

// describe returns the GPUs among the devices of a driver, or among the sub-devices of a device.
func (d *driver) describe(list dl.Func, parent uintptr) (gpus []*gpu, err error) {
	handles, err := vendorlib.List(0, func(count *uint32, into *uintptr) error {
		return call(list, parent, uintptr(unsafe.Pointer(count)), uintptr(unsafe.Pointer(into)))
	})
	if err != nil {
		return nil, err
	}
	for _, handle := range handles {
		g := &gpu{driver: d, handle: handle, streams: map[uint32]int{}}
		g.properties.stype = stypeDeviceProperties
		if err := call(api.DeviceGetProperties, handle, uintptr(unsafe.Pointer(&g.properties))); err != nil {
			return nil, err
		}
		if g.properties.typ != deviceTypeGPU {
			continue
		}
		if g.tiles, err = d.describe(api.DeviceGetSubDevices, handle); err != nil {
			return nil, err
		}
		gpus = append(gpus, g)
	}
	return gpus, nil
}

// findGPU returns the first device or sub-device that matches, or nil, and the index of the GPU that it is part of.
func findGPU(gpus []*gpu, matches func(*gpu) bool) (found *gpu, index int) {
	for i, g := range gpus {
		if matches(g) {
			return g, i
		}
		if tile, _ := findGPU(g.tiles, matches); tile != nil {
			return tile, i
		}
	}
	return nil, 0
}

// reaches reports whether g can address the memory of peer.
func (g *gpu) reaches(peer *gpu) (bool, error) {
	if g == peer || g.driver != peer.driver {
		return g == peer, nil
	}
	var can uint8
	err := call(api.DeviceCanAccessPeer, g.handle, peer.handle, uintptr(unsafe.Pointer(&can)))
	return can != 0, err
}

// takeEngine returns the compute engine with the fewest streams, as one that waits stops the others on its engine.
func (g *gpu) takeEngine(engines uint32) (best uint32) {
	g.choosing.Lock()
	defer g.choosing.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	for engine := range engines {
		if g.streams[engine] < g.streams[best] {
			best = engine
		}
	}
	g.streams[best]++
	return best
}

func (g *gpu) leaveEngine(engine uint32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.streams[engine]--
}

func (d *driver) retainContext() (uintptr, error) {
	return contexts.Acquire(d, func(context *uintptr) error {
		desc := flagsDesc{stype: stypeContextDesc}
		return call(api.ContextCreate, d.handle, uintptr(unsafe.Pointer(&desc)), uintptr(unsafe.Pointer(context)))
	})
}

func (d *driver) releaseContext() error {
	return contexts.Release(d, func(context uintptr) error { return call(api.ContextDestroy, context) })
}
