package gpu

import (
	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/mk"
)

var (
	_ fused.Device = (*Device)(nil)
	_ fused.Relay  = (*Device)(nil)
)

// Fused implements [fused.Device].
func (d *Device) Fused() (traits fused.Traits, err error) {
	if d.module.err != nil {
		return traits, d.module.err
	}
	if traits.GPU, err = d.ID(); err != nil {
		return fused.Traits{}, err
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

// LaunchGroup implements [fused.Device].
func (d *Device) LaunchGroup(stream any, lanes [][]fused.Call) error {
	launches := kernels.NewGroupCalls(lanes)
	for i := range launches {
		blocks, threads := launches[i].Grid()
		if err := launch(d, stream, kernels.FusedGroup, blocks, threads, launches[i]); err != nil {
			return err
		}
	}
	return nil
}

// Relay implements [fused.Relay].
func (d *Device) Relay(stream any, errand mk.Span) error {
	return launch(d, stream, kernels.FusedRelay, fused.MaxChannels, kernels.FusedThreads, uint64(vendorlib.Address(errand)))
}

// Errand implements [fused.Relay].
func (*Device) Errand(dst, src mk.Span) fused.Errand { return kernels.NewErrand(dst, src) }
