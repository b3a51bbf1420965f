package gpu

import (
	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/mk"
)

func copyPieces(a mk.CopyPiecesArgs) error {
	d, l := device(a.Device), kernels.NewPiecesLaunch(a, kernels.Warp)
	if !l.Addressed() {
		return errPageable
	}
	launchOn := func(s any) error {
		return launch(d, s, kernels.CopyPieces, l.Blocks(blockThreads), blockThreads, l.Values())
	}
	if a.Stream != nil {
		return launchOn(a.Stream)
	}
	return d.onCopier(func(copier uintptr) error {
		d.module.once.Do(d.loadKernels) // which waits for the device only if the kind has never had a stream to hold
		return launchOn(&stream{handle: copier})
	})
}
