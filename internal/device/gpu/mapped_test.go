//go:build linux && !gex_portable

package gpu_test

import (
	"errors"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/mk"
)

// granule is a multiple of every driver's granularity.
const granule = 2 << 20

// An arena is a reserved range, as PyTorch has for an expandable segment. It is given back when the test ends.
type arena struct {
	*bench
	k    *mk.Kind
	base uintptr
}

func (a *arena) name(function string) string {
	return map[string]string{"cuda": "cuMem", "hip": "hipMem"}[a.class] + function
}

func (b *bench) reserve(k *mk.Kind, granules uintptr) *arena {
	a := &arena{bench: b, k: k}
	b.call(k, a.name("AddressReserve"), uintptr(unsafe.Pointer(&a.base)), granules*granule, 0, 0, 0)
	b.Cleanup(func() { b.call(k, a.name("AddressFree"), a.base, granules*granule) })
	return a
}

// create maps a new chunk of a device's to some granules, to which no device has access.
func (a *arena) create(first, granules uintptr, device int, handleTypes int32) {
	const pinned = 1
	properties := [8]int32{pinned, handleTypes, gpu.LocationDevice, int32(device)}
	var handle uintptr
	a.call(a.k, a.name("Create"), uintptr(unsafe.Pointer(&handle)), granules*granule, uintptr(unsafe.Pointer(&properties)), 0)
	a.call(a.k, a.name("Map"), a.base+first*granule, granules*granule, 0, handle, 0)
	a.Cleanup(func() {
		a.call(a.k, a.name("Unmap"), a.base+first*granule, granules*granule)
		a.call(a.k, a.name("Release"), handle)
	})
}

func (a *arena) grant(first, granules uintptr, device int, flags int32) {
	access := gpu.Access{Type: gpu.LocationDevice, Device: int32(device), Flags: flags}
	a.call(a.k, a.name("SetAccess"), a.base+first*granule, granules*granule, uintptr(unsafe.Pointer(&access)), 1)
}

// expand maps chunks of some sizes from the start on, for the kind's device.
func (a *arena) expand(handleTypes int32, sizes ...uintptr) *arena {
	device, first := must(a.device(a.k)), uintptr(0)
	for _, granules := range sizes {
		a.create(first, granules, device, handleTypes)
		a.grant(first, granules, device, gpu.AccessReadWrite)
		first += granules
	}
	return a
}

func (a *arena) wrap(offset, bytes int) (mk.Buf[byte], error) {
	return a.wrapPointer(a.k, a.base+uintptr(offset), bytes)
}

func TestMappedMemoryIsWrappedAcrossChunks(t *testing.T) {
	eachVendorAndHIP(t, "7", func(b *bench) {
		k := b.open(b.devices - 1)
		a, s := b.reserve(k, 8).expand(0, 1, 2, 1), must(k.NewStream())
		whole, seam := must(a.wrap(0, 4*granule)), must(a.wrap(3*granule-1, 2))
		b.check(mk.Copy(seam, mk.Of([]byte{1, 2})), mk.ReduceAsync(s, seam, mk.Sum, seam, seam), s.Close())
		b.wantBytes(whole.Slice(3*granule-1, 3*granule+1), 2, 4)
		b.check(failure(a.wrap(4*granule-1, 1)), failure(a.wrap(0, 0)))
	})
}

func TestMappedMemoryThatIsRefused(t *testing.T) {
	eachVendorAndHIP(t, "7", func(b *bench) {
		a := b.reserve(b.open(0), 6).expand(0, 1)
		a.create(2, 1, 0, 0)
		a.grant(2, 1, 0, gpu.AccessReadWrite)
		a.create(5, 1, 0, 0)
		b.wantText(failure(a.wrap(5*granule, 1)), "may not read and write")
		a.grant(5, 1, 0, 1)
		b.wantText(failure(a.wrap(5*granule, 1)), "may not read and write")
		a.grant(5, 1, 0, gpu.AccessReadWrite)

		for _, span := range [][2]int{{0, 3 * granule}, {granule - 1, 2}, {5 * granule, granule + 1}, {1, 1<<63 - 1}} {
			err := failure(a.wrap(span[0], span[1]))
			b.wantIs(err, errs.ErrBounds)
			b.wantText(err, "nothing is mapped at")
		}
		b.wantText(failure(a.wrap(granule, 1)), "not a device pointer")
		if b.devices > 1 {
			a.create(3, 1, 1, 0)
			b.wantText(failure(a.wrap(2*granule, granule+1)), "is on device 1")
		}
	})
}

func TestPeersReachMappedMemoryWhereItIsGranted(t *testing.T) {
	eachVendorAndHIP(t, "7", func(b *bench) {
		if !b.double {
			return // the devices may have no path between them
		}
		warnings := warn.Record(b)
		k, a := b.open(0), b.reserve(b.open(1), 2).expand(0, 1, 1)
		s, seam := must(k.NewStream()), must(a.wrap(granule-1, 2))
		b.check(mk.Copy(seam, mk.Of([]byte{1, 2})), b.reach(k, b.upload(a.k, 0))) // peer access is on, and is not enough
		for granted := range uintptr(3) {
			if err := b.reach(k, seam); granted < 2 {
				b.wantIs(err, errors.ErrUnsupported)
			} else {
				b.check(err)
			}
			sum := b.upload(k, 10, 20)
			b.check(mk.ReduceAsync(s, sum, mk.Sum, sum, seam), s.Sync(b.Context()))
			b.wantBytes(sum, 11, 22)
			a.grant(granted%2, 1, 0, gpu.AccessReadWrite)
		}
		b.wantWarning(warnings())
	})
}
