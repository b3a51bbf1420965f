package mk

import (
	"math"

	"github.com/gogex/gogex/internal/sys/machine"
)

// MemInfo returns how many bytes of the kind's memory are free, and how many there are. One allocation may be limited
// to fewer. On [Host], free is what this process can take without swapping or passing a limit of its cgroup.
//
// OpenCL and Level Zero tell only the total. There, free is the total less this kind's own buffers and segments. That
// is an upper bound, as it leaves out what other kinds and processes hold. A class that cannot tell even the total,
// such as xpu, gives [errors.ErrUnsupported].
func (k *Kind) MemInfo() (free, total int, err error) {
	if free, total, err = k.memInfo(); err != nil {
		return 0, 0, k.explain("measure the memory of", err)
	}
	return free, total, nil
}

func (k *Kind) memInfo() (free, total int, err error) {
	if err := k.enter(); err != nil {
		return 0, 0, err
	}
	defer k.leave()
	if k.class.MemInfo == nil {
		return 0, 0, k.class.lacks("MemInfo")
	}
	if free, total, err = k.class.MemInfo(k.device); free < 0 {
		free = max(total-k.ownBytes(), 0)
	}
	return free, total, err
}

// ownBytes returns the size of the kind's buffers and segments.
func (k *Kind) ownBytes() int {
	bytes := int(k.segmentBytes.Load())
	k.mu.Lock()
	defer k.mu.Unlock()
	for b := range k.buffers {
		if b.kind == k {
			bytes += b.asked
		}
	}
	return bytes
}

func hostMemInfo(Device) (free, total int, err error) {
	available, _ := machine.AvailableMemory()
	all := min(machine.TotalMemory(), math.MaxInt)
	return int(min(available, all)), int(all), nil
}
