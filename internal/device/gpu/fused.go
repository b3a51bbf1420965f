package gpu

import (
	"errors"
	"unsafe"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/kernels"
)

var _ fused.Device = (*Device)(nil)

// Fused implements [fused.Device].
func (d *Device) Fused() (traits fused.Traits, err error) {
	if d.module.err != nil {
		return traits, d.module.err
	}
	uuid := d.api.DeviceUUID
	if !uuid.Found() {
		if uuid = d.api.WholeDeviceUUID; !uuid.Found() {
			return traits, errors.Join(errors.ErrUnsupported, errors.New("the library cannot tell one GPU from another"))
		}
	}
	if err := d.call(uuid, uintptr(unsafe.Pointer(&traits.GPU)), uintptr(d.handle)); err != nil {
		return fused.Traits{}, err
	}
	if traits.GPU == [16]byte{} {
		traits.GPU[0] = 1 // devices that have no UUID may all be one
	}
	traits.Channels = fused.MaxChannels
	return traits, nil
}

// Launch implements [fused.Device].
func (d *Device) Launch(stream any, c *fused.Call) error {
	if pageable(c.Dst) && c.Dst.Bytes > 0 || pageable(c.Src) && c.Src.Bytes > 0 {
		return errPageable
	}
	blocks, threads := int(c.Channels), kernels.FusedThreads
	if c.Shape == fused.Gate {
		blocks, threads = 1, 1
	} else if c.Shape >= fused.AllToAllV {
		return launch(d, stream, kernels.FusedParts, blocks, threads, kernels.NewPartsCall(c))
	}
	return launch(d, stream, kernels.Fused, blocks, threads, kernels.NewFusedCall(c))
}
