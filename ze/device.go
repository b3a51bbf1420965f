package ze

import (
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// A device is the state of an open kind.
type device struct {
	*gpu
	context uintptr
	wrapped bool // the context is the program's

	groups        []queueGroupProperties
	compute, copy uint32 // ordinals of groups; the same if the device has no copy engine

	events  eventPool
	copiers chan *copier // the idle ones; nil for one that has not been made
	peers   sync.Map     // *gpu to whether it is reached
	module  module
	packers map[uint32]*stream // by engine, for blocking kernels; under choosing
}

// ownDevice is what the program gives to be wrapped.
type ownDevice struct {
	gpu     *gpu
	context uintptr
}

func count() (int, error) {
	gpus, err := findGPUs()
	return len(gpus), err
}

func create(args mk.CreateArgs) (any, error) {
	gpus, err := findGPUs()
	if err != nil {
		return nil, err
	}
	d := &device{gpu: gpus[args.Index], packers: map[uint32]*stream{}}
	switch own := args.Wrap.(type) {
	case nil:
		d.context, err = d.driver.retainContext()
	case ownDevice:
		d.gpu, d.context, d.wrapped = own.gpu, own.context, true
	default:
		err = errNotFromHere(own)
	}
	if err != nil {
		return nil, err
	}
	d.events.context, d.events.device = d.context, d.handle
	if err = d.chooseEngines(); err == nil {
		err = d.prepareCopiers()
	}
	if err != nil {
		return nil, errors.Join(err, d.destroy())
	}
	return d, nil
}

func (d *device) chooseEngines() (err error) {
	blank := queueGroupProperties{stype: stypeQueueGroupProperties}
	d.groups, err = vendorlib.List(blank, func(count *uint32, into *queueGroupProperties) error {
		return call(api.DeviceGetCommandQueueGroupProperties, d.handle,
			uintptr(unsafe.Pointer(count)), uintptr(unsafe.Pointer(into)))
	})
	if err != nil {
		return err
	}
	first := func(flags uint32) int {
		return slices.IndexFunc(d.groups, func(g queueGroupProperties) bool {
			return g.flags&(groupComputes|groupCopies) == flags && g.numQueues > 0
		})
	}
	compute := first(groupComputes | groupCopies)
	if compute < 0 {
		return errors.New("the device has no engine that both computes and copies")
	}
	d.compute, d.copy = uint32(compute), uint32(compute)
	if ordinal := first(groupCopies); ordinal >= 0 {
		d.copy = uint32(ordinal)
	}
	return nil
}

func (d *device) newList(desc queueDesc) (list uintptr, err error) {
	desc.stype = stypeQueueDesc
	err = call(api.CommandListCreateImmediate, d.context, d.handle,
		uintptr(unsafe.Pointer(&desc)), uintptr(unsafe.Pointer(&list)))
	return list, err
}

func (d *device) destroy() error {
	err := errors.Join(d.destroyCopiers(), d.destroyPackers(), d.module.destroy(), d.events.destroy())
	if d.wrapped {
		return err
	}
	return errors.Join(err, d.driver.releaseContext())
}

func (d *device) String() string { return dl.String(d.properties.name[:]) }

func (d *device) peerAccess(peer *device, m mk.Memory) (mk.Memory, error) {
	if d.context != peer.context {
		return mk.Memory{}, errors.ErrUnsupported
	}
	reached, known := d.peers.Load(peer.gpu)
	if !known {
		var err error
		if reached, err = d.reaches(peer.gpu); err != nil {
			return mk.Memory{}, err
		}
		d.peers.Store(peer.gpu, reached)
	}
	if !reached.(bool) {
		return mk.Memory{}, errors.ErrUnsupported
	}
	return m, nil
}
