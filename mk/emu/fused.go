package emu

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/gogex/gogex/internal/core/errs"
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

// A collective is a launch that has been checked.
type collective struct {
	fused.Call
	memory fused.Memory
	stream *stream
	uses   [4 + fused.MaxMembers]*allocation // and with them the regions
	used   int
}

var collectives = sync.Pool{New: func() any { return new(collective) }}

func (d *device) Launch(native any, c *fused.Call) error {
	return enqueue(fusedCall, mk.Device{State: d}, native, Enqueues, func(s *stream) error {
		k, err := s.newCollective(c)
		if err == nil {
			s.pushTask(k)
		}
		return err
	})
}

// LaunchGroup gives each lane a goroutine.
func (d *device) LaunchGroup(native any, lanes [][]fused.Call) error {
	return enqueue(fusedCall, mk.Device{State: d}, native, Enqueues, func(s *stream) error {
		checked := make([][]*collective, len(lanes))
		for lane, calls := range lanes {
			for i := range calls {
				k, err := s.newCollective(&calls[i])
				if err != nil {
					return err
				}
				checked[lane] = append(checked[lane], k)
			}
		}
		s.push(func() error {
			return cmp.Or(errs.AtOnce(len(checked), func(lane int) (err error) {
				for _, k := range checked[lane] {
					err = cmp.Or(err, k.run())
				}
				return err
			})...)
		})
		return nil
	})
}

func (s *stream) newCollective(c *fused.Call) (_ *collective, err error) {
	k, _ := collectives.Get().(*collective)
	k.Call, k.stream = *c, s
	resolve := func(span *mk.Span) (o operand) {
		if span.Bytes > 0 && err == nil {
			if o, err = s.device.operandOf(fusedCall, *span); err == nil && o.allocation == nil {
				err = misuse(fusedCall, "the host memory is not pinned")
			}
			k.uses[k.used] = o.allocation
			k.used++
		}
		return o
	}
	m := &k.memory
	for member := range c.Workspaces {
		m.Workspaces[member] = resolve(&c.Workspaces[member]).bytes
	}
	m.Dst, m.Src, m.FailedAt = resolve(&c.Dst).bytes, resolve(&c.Src).bytes, resolve(&c.FailedAt).word()
	m.Control = (*fused.Control)(raw.Data(resolve(&c.Control).bytes))
	return k, err
}

func (k *collective) checkLive() (err error) {
	for _, a := range k.uses[:k.used] {
		err = cmp.Or(err, a.checkLive(fusedCall))
	}
	return err
}

func (k *collective) run() error {
	defer k.end()
	err := cmp.Or(k.stream.device.begin(fusedCall, Copies|Kernels), k.checkLive())
	// A GPU would run nothing after a fault, and its host would find that out.
	if earlier := k.stream.failed(); earlier != nil || err != nil {
		k.Host.Fail(cmp.Or(earlier, err), earlier != nil)
		return err
	}
	fused.Run(&k.Call, &k.memory)
	return nil
}

func (k *collective) try() bool {
	d := k.stream.device
	if d.options.Delay != 0 || d.faults.used.Load() || k.checkLive() != nil || k.stream.failed() != nil || !fused.Try(&k.Call, &k.memory) {
		return false
	}
	k.end()
	return true
}

func (k *collective) end() {
	*k = collective{}
	collectives.Put(k)
}
