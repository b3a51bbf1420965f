package emu

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A device runs the kernel of package ccl as a GPU does, but its streams never take turns.
var _ fused.Device = (*device)(nil)

const fusedCall = "Collective"

func (d *device) Fused() (fused.Traits, error) {
	if d.options.NoKernels {
		return fused.Traits{}, fmt.Errorf("%w: the device was opened with NoKernels", errors.ErrUnsupported)
	}
	return fused.Traits{Channels: 2, InGo: true}, nil
}

func (*device) Fault() error { return nil }

func (d *device) Launch(native any, c *fused.Call) error {
	return enqueue(fusedCall, mk.Device{State: d}, native, Enqueues, func(s *stream) (err error) {
		var m fused.Memory
		operands := make([]operand, 0, 4+len(c.Workspaces))
		resolve := func(span mk.Span) (o operand) {
			if span.Bytes > 0 && err == nil {
				if o, err = d.operandOf(fusedCall, span); err == nil && o.allocation == nil {
					err = misuse(fusedCall, "the host memory is not pinned")
				}
				operands = append(operands, o)
			}
			return o
		}
		for member, span := range c.Workspaces {
			m.Workspaces[member] = resolve(span).bytes
		}
		m.Dst, m.Src, m.FailedAt = resolve(c.Dst).bytes, resolve(c.Src).bytes, resolve(c.FailedAt).word()
		if m.Control = (*fused.Control)(raw.Data(resolve(c.Control).bytes)); err != nil {
			return err
		}
		s.push(func() error {
			err := d.begin(fusedCall, Copies|Kernels)
			for _, o := range operands {
				err = cmp.Or(err, o.checkLive(fusedCall))
			}
			// A GPU would run nothing after a fault, and its host would find that out.
			if earlier := s.failed(); earlier != nil || err != nil {
				c.Host.Fail(cmp.Or(earlier, err), earlier != nil)
				return err
			}
			fused.Run(c, &m)
			runtime.KeepAlive(operands) // and with them the regions
			return nil
		})
		return nil
	})
}
