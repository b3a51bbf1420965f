package emu

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/mk"
)

// A device is the state of one open kind.
type device struct {
	index     int
	options   Options
	destroyed atomic.Bool // publishes nothing
	faults    faults

	mu       sync.Mutex
	usage    Usage
	segments int
	queues   map[*queue]struct{}
	exports  map[uint64]*allocation // by serial number
}

func create(args mk.CreateArgs) (any, error) {
	options, ok := args.Wrap.(Options)
	switch {
	case !ok && args.Wrap != nil:
		return nil, misuse("Create", "cannot wrap a %T: only emu.Options", args.Wrap)
	case args.Index < 0 || args.Index >= devices:
		return nil, misuse("Create", "there is no device %d", args.Index)
	case options.MemoryLimit < 0 || options.PinnedLimit < 0 || options.Delay < 0:
		return nil, misuse("Create", "MemoryLimit, PinnedLimit and Delay cannot be negative")
	}
	return &device{index: args.Index, options: options, queues: map[*queue]struct{}{}, exports: map[uint64]*allocation{}}, nil
}

func destroy(args mk.DestroyArgs) error {
	d, err := deviceOf("Destroy", args.Device)
	if err != nil {
		return err
	}
	d.destroyed.Store(true)
	d.mu.Lock()
	defer d.mu.Unlock()
	u := d.usage
	if u.PeakDeviceBytes, u.PeakPinnedBytes = 0, 0; u == (Usage{}) && d.segments == 0 {
		return nil
	}
	return misuse("Destroy", "still in use: %d segments, %d device bytes, %d pinned bytes, %d streams, %d events, "+
		"%d holds, %d exports, %d imports",
		d.segments, u.DeviceBytes, u.PinnedBytes, u.Streams, u.Events, u.Holds, u.Exports, u.Imports)
}

func deviceOf(call string, handle mk.Device) (*device, error) {
	d, ok := handle.State.(*device)
	if !ok || d.destroyed.Load() {
		return nil, misuse(call, "the device is not open")
	}
	return d, nil
}

func deviceOfKind(k *mk.Kind) (*device, error) {
	handle, err := mk.DeviceOf(k, className)
	if err != nil {
		return nil, err
	}
	return deviceOf("Device", handle)
}

func (d *device) String() string { return fmt.Sprintf("%s:%d", className, d.index) }

// count changes one of the device's own counters.
func (d *device) count(counter *int, by int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	*counter += by
}

// begin stands for the start of a copy or kernel.
func (d *device) begin(call string, sort Operations) error {
	time.Sleep(d.options.Delay)
	return d.faults.strike(call, sort)
}

func (d *device) reaches(peer *device) bool {
	return d == peer || !d.options.NoPeerAccess && !peer.options.NoPeerAccess
}

func memInfo(handle mk.Device) (free, total int, err error) {
	d, err := deviceOf("MemInfo", handle)
	switch {
	case err != nil:
		return 0, 0, err
	case d.options.MemoryLimit == 0:
		return mk.Host.MemInfo()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.options.MemoryLimit - d.usage.DeviceBytes, d.options.MemoryLimit, nil
}

// syncDevice leaves failures to the streams' events.
func syncDevice(handle mk.Device) error {
	d, err := deviceOf("Sync", handle)
	if err != nil {
		return err
	}
	d.mu.Lock()
	queues := slices.Collect(maps.Keys(d.queues))
	d.mu.Unlock()
	for _, q := range queues {
		_ = q.end().wait()
	}
	return nil
}
