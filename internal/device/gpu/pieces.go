package gpu

import (
	"errors"
	"fmt"
	"sync"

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
	if err := d.loadWithoutStreams(); err != nil {
		return err
	}
	return d.onCopier(func(copier uintptr) error { return launchOn(&stream{handle: copier}) })
}

// openStreams counts those of each context, from all kinds.
var openStreams = struct {
	sync.Mutex // also held while kernels are loaded for a blocking copy
	of         map[contextOf]int
}{of: map[contextOf]int{}}

type contextOf struct {
	runtime *Runtime
	context uintptr
}

func (d *Device) countStream(change int) {
	openStreams.Lock()
	defer openStreams.Unlock()
	key := contextOf{d.runtime, d.Context}
	if openStreams.of[key] += change; openStreams.of[key] == 0 {
		delete(openStreams.of, key)
	}
}

var errNotLoaded = fmt.Errorf("%w: loading the kernels could wait for another kind's stream", errors.ErrUnsupported)

// loadWithoutStreams loads the kernels of a kind that has had no stream. That waits for the whole context, in which a
// stream may be waiting for this very copy.
func (d *Device) loadWithoutStreams() error {
	if d.module.tried.Load() {
		return nil
	}
	openStreams.Lock()
	defer openStreams.Unlock()
	if openStreams.of[contextOf{d.runtime, d.Context}] > 0 && !d.module.tried.Load() {
		return errNotLoaded
	}
	return d.Do(func() error {
		d.module.once.Do(d.loadKernels)
		return nil
	})
}
