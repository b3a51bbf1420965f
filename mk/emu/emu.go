// Package emu is a device in pure Go, for developing and testing without an accelerator. Importing it registers the
// class "emu", which has four devices.
//
// It is as strict as a GPU, so that a program which is wrong there is wrong here:
//   - A buffer's address faults if the host touches it, and new memory other than a segment's is not zero.
//   - A stream starts its work only when something waits for it, or after a millisecond. It reads its sources then.
//   - Memory from [mk.AllocAsync] exists only from the point in its stream at which it was asked for.
//   - A call that breaks a rule of [mk.Class] fails.
//
// [Options] limit and slow a device and take features away, [Inject] makes it fail, and [UsageOf] tells what is in use.
// Each open kind has its own options, faults and usage. A kernel is a Go function: see [mk.KernelSource.Go], or [Launch]
// for one that stands for code of which package mk knows nothing.
//
// Every allocation holds a file descriptor and two mappings.
package emu

import (
	"fmt"
	"time"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/mk"
)

const (
	className = "emu"
	devices   = 4
)

// Options describes a device. The zero value is what [mk.Open] gives. It will gain fields: write literals with keys.
type Options struct {
	_ [0]func() // fields will be added, and need not be comparable

	MemoryLimit int           // the most bytes of buffers and segments; 0 for as many as the host has
	PinnedLimit int           // the same for pinned memory
	Delay       time.Duration // the least time that a copy or kernel takes, before it touches its memory

	NoIPC        bool // other processes cannot map its segments, nor it theirs
	NoPeerAccess bool // it reaches no other device's memory, nor they its
	NoRDMA       bool // no network adapter reaches its memory
	NoKernels    bool // reductions and strided copies go through the host; the program's own kernels still work
	NoHolds      bool // the host cannot stop its streams: see [mk.Class.Hold]
}

// Open is [mk.Open] of the device with the given index, with options.
func Open(index int, options Options) (*mk.Kind, error) {
	return mk.WrapDevice(className, index, options)
}

// CodeOutOfMemory is the [mk.DriverError.Code] for a lack of memory, as at a limit in [Options].
const CodeOutOfMemory = 2

// The other codes are of failures that no program handles.
const (
	codeMisuse   = 1 // a call broke a rule, or work touched memory that it may not
	codeInjected = 3 // by a Fault with no error of its own
	codePanic    = 4 // in a kernel
)

func failure(call string, code int, format string, args ...any) error {
	err := &mk.DriverError{Call: "emu." + call, Code: code, Text: fmt.Sprintf(format, args...)}
	if code == CodeOutOfMemory {
		return errs.NoMemory(err)
	}
	return err
}

func misuse(call, format string, args ...any) error {
	return failure(call, codeMisuse, format, args...)
}

// Usage is what one open kind holds. It will gain fields.
type Usage struct {
	_ struct{}

	DeviceBytes, PeakDeviceBytes int // of buffers and segments, without imported ones
	PinnedBytes, PeakPinnedBytes int

	Streams, Events, Holds int
	Exports, Imports       int // of segments, to and from other processes
}

// UsageOf returns what an open kind of this class holds now.
func UsageOf(k *mk.Kind) (Usage, error) {
	d, err := deviceOfKind(k)
	if err != nil {
		return Usage{}, fmt.Errorf("emu: read the usage: %w", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.usage, nil
}

func init() {
	mk.Register(&mk.Class{
		Name:    className,
		Count:   func() (int, error) { return devices, nil },
		Create:  create,
		Destroy: destroy,
		Format:  func(d mk.Device) string { return fmt.Sprintf("%s:%d", className, d.Index) },
		Sync:    syncDevice,
		MemInfo: memInfo,

		SegmentCreate:  segmentCreate,
		SegmentDestroy: segmentDestroy,
		Alloc:          func(d mk.Device, bytes int) (mk.Memory, error) { return alloc("Alloc", d, buffer, bytes) },
		Free:           func(d mk.Device, m mk.Memory) error { return free("Free", d, m, buffer, ordered) },
		AllocPinned:    func(d mk.Device, bytes int) (mk.Memory, error) { return alloc("AllocPinned", d, pinned, bytes) },
		FreePinned:     func(d mk.Device, m mk.Memory) error { return free("FreePinned", d, m, pinned) },
		WrapMemory:     wrapMemory,

		Copy:       copyNow,
		PeerAccess: peerAccess,
		Export:     exportSpan,
		Unexport:   unexport,
		Import:     importSpan,
		Unimport:   func(d mk.Device, m mk.Memory) error { return free("Unimport", d, m, imported) },
		Expose:     expose,

		StreamCreate:  streamCreate,
		StreamDestroy: streamDestroy,
		CopyAsync:     copyAsync,
		CopyPieces:    copyPieces,
		GuardedCopy:   guardedCopy,
		Fill:          fill,
		AllocAsync:    allocAsync,
		FreeAsync:     freeAsync,
		Reduce:        reduce,
		Mean:          reduce,

		KernelForm:   mk.FormGo,
		KernelLaunch: launchKernel,

		EventRecord:     eventRecord,
		EventWait:       eventWait,
		EventQuery:      eventQuery,
		EventDestroy:    eventDestroy,
		StreamWaitEvent: streamWaitEvent,
		Hold:            holdStream,
		Release:         release,
		HoldDestroy:     holdDestroy,
		Notify:          notify,
		NotifyWait:      func(_ mk.Device, mark any) error { return mark.(point).wait() },
	})
}
