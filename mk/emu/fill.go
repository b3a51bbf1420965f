package emu

import (
	"cmp"
	"math/bits"
	"runtime"

	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

func fill(args mk.FillArgs) error {
	const call = "Fill"
	return enqueue(call, args.Device, args.Stream, Enqueues, func(s *stream) error {
		o, err := s.device.deviceOperand(call, args.Dst)
		switch n := len(args.Pattern); {
		case err != nil:
			return err
		case bits.OnesCount(uint(n)) != 1 || n > 16 || len(o.bytes) == 0 || len(o.bytes)%n != 0 || uintptr(raw.Data(o.bytes))%uintptr(n) != 0:
			return misuse(call, "a pattern of %d bytes does not fit %d bytes at offset %d", n, len(o.bytes), args.Dst.Offset)
		}
		s.push(func() error {
			if err := cmp.Or(s.device.begin(call, Copies), o.checkLive(call)); err != nil {
				return err
			}
			for filled := copy(o.bytes, args.Pattern); filled < len(o.bytes); filled *= 2 {
				copy(o.bytes[filled:], o.bytes[:filled])
			}
			runtime.KeepAlive(o) // and with it the region
			return nil
		})
		return nil
	})
}
