package emu

import (
	"cmp"
	"runtime"

	"github.com/gogex/gogex/mk"
)

const kernelCall = "KernelLaunch"

func launchKernel(args mk.KernelLaunchArgs) error {
	d, err := deviceOf(kernelCall, args.Device)
	if err != nil {
		return err
	}
	operands := make([]operand, len(args.Arguments))
	for i, a := range args.Arguments {
		if a.Value == nil {
			if operands[i], err = d.deviceOperand(kernelCall, a.Buf); err != nil {
				return err
			}
		}
	}
	run := func() error {
		err, memory := d.begin(kernelCall, Kernels), make([][]byte, len(operands))
		for i, o := range operands {
			err, memory[i] = cmp.Or(err, o.checkLive(kernelCall)), o.bytes
		}
		if err != nil {
			return err
		}
		defer runtime.KeepAlive(operands) // and with them the regions
		return args.Run(memory)
	}
	if args.Stream == nil {
		return run()
	}
	return enqueue(kernelCall, args.Device, args.Stream, Enqueues, func(s *stream) error {
		s.push(run)
		return nil
	})
}
