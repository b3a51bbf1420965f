//go:build linux && !gex_portable

package gpu_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/fused/fusedtest"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A machine is a double's devices, which take the members in turn. All memory is the first one's.
type machine struct {
	*bench
	devices []mk.Device
	streams map[[2]int]any   // by rank and index
	spare   map[int][]uint64 // workspaces by size, which take long to make
	frees   []func() error
	events  []event
}

type event struct {
	device mk.Device
	state  any
}

func (m *machine) Alloc(name string, bytes, skew, zeros int) uint64 {
	d := m.devices[0]
	if name == "FailedAt" || strings.HasPrefix(name, "Control") {
		memory := must(m.hooks.AllocPinned(d, bytes))
		clear(memory.Host)
		m.frees = append(m.frees, func() error { return m.hooks.FreePinned(d, memory) })
		return uint64(memory.Addr)
	}
	if !strings.HasPrefix(name, "workspace") {
		address, free := m.segment(skew+bytes, false)
		m.frees = append(m.frees, free)
		return address + uint64(skew)
	}
	if len(m.spare[bytes]) == 0 {
		address, free := m.segment(bytes, true)
		m.Cleanup(func() { m.check(free()) })
		m.spare[bytes] = []uint64{address}
	}
	address := m.spare[bytes][0]
	m.spare[bytes] = m.spare[bytes][1:]
	m.frees = append(m.frees, func() error { m.spare[bytes] = append(m.spare[bytes], address); return nil })
	m.Write(address, make([]byte, zeros))
	return address
}

func (m *machine) segment(bytes int, coherent bool) (address uint64, free func() error) {
	d := m.devices[0]
	memory := must(m.hooks.SegmentCreate(mk.SegmentCreateArgs{Device: d, Bytes: bytes, Coherent: coherent}))
	for _, other := range m.devices[1:] {
		must(m.hooks.PeerAccess(other, d, memory))
	}
	return uint64(memory.Addr), func() error { return m.hooks.SegmentDestroy(mk.SegmentDestroyArgs{Device: d, Memory: memory}) }
}

func spanAt(address uint64, bytes int) mk.Span {
	return mk.Span{Memory: mk.Memory{Addr: uintptr(address)}, Bytes: bytes}
}

func hostSpan(data []byte) mk.Span { return mk.Span{Memory: mk.Memory{Host: data}, Bytes: len(data)} }

func (m *machine) Write(address uint64, data []byte) {
	m.check(m.hooks.Copy(m.devices[0], spanAt(address, len(data)), hostSpan(data)))
}

func (m *machine) Read(address uint64, bytes int) []byte {
	data := make([]byte, bytes)
	if bytes > 0 {
		m.check(m.hooks.Copy(m.devices[0], hostSpan(data), spanAt(address, bytes)))
	}
	return data
}

func word(address uint64) *atomic.Uint64     { return (*atomic.Uint64)(raw.Pointer(uintptr(address))) }
func (*machine) Load(address uint64) uint64  { return word(address).Load() }
func (*machine) Store(address, value uint64) { word(address).Store(value) }

func (m *machine) Launch(index int, l fusedtest.Launch) {
	c := l.Call()
	m.enqueue(int(l.Rank), index, func(d fused.Device, stream any) error { return d.Launch(stream, &c) })
}

func (m *machine) LaunchGroup(index int, lanes [][]fusedtest.Launch) {
	m.enqueue(int(lanes[0][0].Rank), index, func(d fused.Device, stream any) error { return d.LaunchGroup(stream, fusedtest.Calls(lanes)) })
}

func (m *machine) enqueue(rank, index int, launch func(fused.Device, any) error) {
	d, key := m.devices[rank%len(m.devices)], [2]int{rank, index}
	if m.streams[key] == nil {
		s := must(m.hooks.StreamCreate(mk.StreamCreateArgs{Device: d}))
		m.streams[key], m.frees = s, append(m.frees, func() error { return m.hooks.StreamDestroy(d, s) })
	}
	m.check(launch(d.State.(fused.Device), m.streams[key]))
	m.events = append(m.events, event{d, must(m.hooks.EventRecord(d, m.streams[key]))})
}

// Run relies on a double's running a stream's work when asked about it, and so needs no clock.
func (m *machine) Run(until func() bool) (int, error) {
	const patience = 100
	for idle := 0; idle < patience && len(m.events) > 0 && !until(); idle++ {
		var pending []event
		for _, e := range m.events {
			if must(m.hooks.EventQuery(e.device, e.state)) {
				m.check(m.hooks.EventDestroy(e.device, e.state))
				idle = 0
			} else {
				pending = append(pending, e)
			}
		}
		m.events = pending
	}
	return len(m.events), nil
}

func (m *machine) Close() {
	for _, free := range m.frees {
		m.check(free())
	}
}

// openAll opens every device, and loads its kernels.
func (b *bench) openAll() (devices []mk.Device) {
	for index := range b.devices {
		k := b.open(index)
		b.check(must(k.NewStream()).Close())
		devices = append(devices, b.deviceOf(k))
	}
	return devices
}

// The cases and their oracles are those of the kernel in Go.
func TestFusedKernel(t *testing.T) {
	eachVendor(t, func(b *bench) {
		// Members that share a device must not share a hardware queue.
		if !b.double || !gputest.InChild(b.T, "CUDA_DEVICE_MAX_CONNECTIONS=32", "GPU_MAX_HW_QUEUES=32") {
			return
		}
		devices, spare := b.openAll(), map[int][]uint64{}
		for _, c := range fusedtest.Cases {
			if b.Log(c.Name); c.Name != "EveryReduction" {
				c.Seeds = min(c.Seeds, 7)
			} else {
				c.Size = 3
			}
			for seed := range uint64(c.Seeds) {
				c.Once(b.T, &machine{bench: b, devices: devices, spare: spare, streams: map[[2]int]any{}}, seed)
			}
		}
	})
}

func TestTraitsTellDevicesApart(t *testing.T) {
	eachVendorAndHIP(t, "5", func(b *bench) {
		seen := map[[16]byte]bool{{}: true}
		for _, d := range b.openAll() {
			traits := must(d.State.(fused.Device).Fused())
			if seen[traits.GPU] || traits.Channels != fused.MaxChannels || traits.InGo {
				b.Errorf("device %d has %+v", d.Index, traits)
			}
			seen[traits.GPU] = true
		}
	})
}

func TestKernelsThatDidNotLoadAreUnsupported(t *testing.T) {
	eachDouble(t, "no-kernels", func(b *bench) {
		d := b.openAll()[0]
		_, err := d.State.(fused.Device).Fused()
		b.wantText(err, "did not load")
		b.wantIs(b.hooks.GuardedCopy(mk.GuardedCopyArgs{Device: d}), errors.ErrUnsupported)
	})
}
