package mk

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gogex/gogex/internal/core/errs"
)

// A Class is the dispatch table of one family of devices. Every hook may be nil, and then has the default that its
// comment gives. SegmentCreate, SegmentDestroy and Copy are enough for a class to work on every conduit.
//
// Hooks are called from many goroutines at once, on any thread, but those that enqueue on one stream do not overlap.
// A hook that is marked optional may also return [errors.ErrUnsupported], having done nothing, to get its default.
// One that fails for lack of memory returns an error that wraps [ErrNoMemory].
//
// For each kind, Create runs first. If it succeeds, Destroy runs last, after all that was made on the device has been
// given back. Nothing is destroyed or freed twice, even if the hook fails.
//
// Class, and the structs that its hooks take and return, will gain fields. Write their literals with keys.
type Class struct {
	_ struct{}

	// Name is what [Open] and [Count] know the class by: lower-case letters, digits and underscores.
	Name string

	// Create opens a device and returns its [Device.State]. Default: no state.
	Create func(CreateArgs) (state any, err error)
	// Destroy undoes Create. Default: nothing.
	Destroy func(DestroyArgs) error
	// Format describes a device for messages. It is called once, after Create. Default: the class's name.
	Format func(Device) string

	// SegmentCreate makes a segment, or accepts existing memory as one. The size may be far more than the device has,
	// which must give [ErrNoMemory]. Default: [errors.ErrUnsupported].
	SegmentCreate func(SegmentCreateArgs) (Memory, error)
	// SegmentDestroy undoes SegmentCreate. Default: nothing.
	SegmentDestroy func(SegmentDestroyArgs) error

	// Count returns the number of devices, or why it cannot be known, such as a missing driver. Default: 1.
	Count func() (int, error)
	// Sync waits for all work on a device. Default: nothing.
	Sync func(Device) error
	// MemInfo returns the bytes of a device's memory. If only the total is known, free is negative. Default:
	// [errors.ErrUnsupported].
	MemInfo func(Device) (free, total int, err error)

	// Alloc allocates at least one byte on a device, aligned for any Go type. Default: [errors.ErrUnsupported].
	Alloc func(d Device, bytes int) (Memory, error)
	// Free undoes Alloc. Default: nothing.
	Free func(Device, Memory) error
	// AllocPinned is Alloc for host memory that the device reaches quickly. Default: ordinary host memory.
	AllocPinned func(d Device, bytes int) (Memory, error)
	// FreePinned undoes AllocPinned, and is not called if that is nil. Default: nothing.
	FreePinned func(Device, Memory) error
	// FreeNeverWaits promises that Free and FreePinned wait for no stream. [FreeAsync] then returns at once, and they are
	// called when the stream has passed. Default: FreeAsync waits, unless its hook takes the memory.
	FreeNeverWaits bool
	// WrapMemory describes memory that the program owns, for [WrapMemory], after checking that all of it is on d. It
	// has no undoing. Default: [errors.ErrUnsupported].
	WrapMemory func(d Device, native any, bytes int) (Memory, error)

	// Copy copies to, from or within a device, and returns when the data has landed. The spans have one length,
	// which is not 0, and do not overlap. At least one is on d; the other may be any host memory, which must not be
	// kept. Host memory has an Addr or State only if it is from AllocPinned on d. Copy must not wait for any stream.
	// Default: [errors.ErrUnsupported].
	Copy func(d Device, dst, src Span) error
	// PeerAccess returns the memory of peer, another open device of this class, as d's hooks may then be given it. It
	// is called for every use, and has no undoing. Optional. Default: staging through the host.
	PeerAccess func(d, peer Device, m Memory) (Memory, error)

	// Export returns a handle by which other processes on this host reach a segment's memory, which is not empty.
	// Optional. Default: staging through the host, which any other error gives too, with a warning.
	Export func(d Device, s Span) (Handle, error)
	// Unexport undoes Export, before the segment is destroyed. Default: nothing.
	Unexport func(Device, Handle) error
	// Import maps a span of the given length that another process has exported, from any device. It may be given one
	// handle several times, and must not keep its File. If it fails, transfers are staged through the host, with a
	// warning unless the error is [errors.ErrUnsupported].
	Import func(d Device, h Handle, bytes int) (Span, error)
	// Unimport undoes Import, before the other process's Unexport unless one of the two has failed. Default: nothing.
	Unimport func(Device, Memory) error

	// Expose tells a network adapter how to reach a segment's memory on a device, which is not empty. What the adapter
	// writes must be seen by work that starts afterwards. It has no undoing. Optional. Default: staging through the host.
	Expose func(d Device, s Span) (Exposure, error)

	// StreamCreate makes a stream, or accepts the program's own, and returns what the hooks below are given for it.
	// It needs EventRecord and EventWait. Default: a goroutine that makes blocking calls, and none of those hooks run.
	StreamCreate func(StreamCreateArgs) (stream any, err error)
	// StreamDestroy undoes StreamCreate, once the stream is idle. Its events may still be waited for, queried and
	// destroyed. Default: nothing.
	StreamDestroy func(d Device, stream any) error
	// StreamCapturing reports whether what is enqueued would be recorded in a graph instead of run. Default: no.
	StreamCapturing func(d Device, stream any) (bool, error)
	// CopyAsync enqueues a Copy. Its memory stays valid until the stream has passed it. Optional. Default: Copy, in
	// the stream's order.
	CopyAsync func(d Device, stream any, dst, src Span) error
	// GuardedCopy enqueues a copy that the stream may turn out to skip. A class that has it, Hold, AllocPinned, and a
	// CopyAsync that takes such memory has every copy enqueued ahead of the holds, so a held stream needs no call but
	// Release. Optional. Default: Copy is called while the stream is held.
	GuardedCopy func(GuardedCopyArgs) error
	// CopyPieces does a strided or indexed copy in one call, at once or on a stream. Optional. Default: the host packs the
	// pieces, and Copy moves them.
	CopyPieces func(CopyPiecesArgs) error
	// Fill enqueues the setting of memory to a repeated pattern. Optional. Default: copies that double what is set.
	Fill func(FillArgs) error
	// AllocAsync is Alloc in a stream's order. Its memory may be given to FreeAsync or, once the stream has passed it,
	// to Free. Optional. Default: Alloc.
	AllocAsync func(d Device, stream any, bytes int) (Memory, error)
	// FreeAsync frees memory from AllocAsync in a stream's order. Default: waiting for the stream, then Free.
	FreeAsync func(d Device, stream any, m Memory) error
	// Reduce enqueues a reduction, which gives the bits that [ReduceAsync] promises. It is not given Avg of integers.
	// Optional. Default: staging through the host.
	Reduce func(ReduceArgs) error
	// Mean is Reduce for Avg of integers, whose sum must not wrap. Optional. Default: staging through the host.
	Mean func(ReduceArgs) error

	// KernelForm is the form in which the class takes a program's own kernels. It needs KernelLaunch.
	KernelForm KernelForm
	// KernelLoad readies a kernel, and does all for it that could block the driver. An error of compilation has the log.
	// Default, for the form Go alone: no state.
	KernelLoad func(KernelLoadArgs) (LoadedKernel, error)
	// KernelUnload undoes KernelLoad, once the streams have passed the kernel's launches. Default: nothing.
	KernelUnload func(d Device, kernel any) error
	// KernelLaunch enqueues a kernel, which may be launched on several streams at once. The buffers stay valid until the
	// stream has passed it. Default: [errors.ErrUnsupported], from [Kind.LoadKernel].
	KernelLaunch func(KernelLaunchArgs) error

	// EventRecord enqueues a mark on a stream. The stream reaches it with no further call.
	EventRecord func(d Device, stream any) (event any, err error)
	// EventWait waits until the stream has passed the mark. It reports the failure of any work before it, also of
	// work on other streams that this one was made to wait for. It may be called several times, also at once.
	EventWait func(d Device, event any) error
	// EventQuery is EventWait without the waiting. Default: EventWait on a goroutine.
	EventQuery func(d Device, event any) (done bool, err error)
	// EventDestroy undoes EventRecord, once the mark and every wait for it have been passed. Default: nothing.
	EventDestroy func(d Device, event any) error
	// StreamWaitEvent makes a stream wait for an event of d's. Optional. Default: EventWait, in the stream's order.
	StreamWaitEvent func(d Device, stream, event any) error

	// Hold stops a stream at this point until Release, so that the host can work in the stream's order. Optional.
	// Default: later work is kept from the class meanwhile. If the program has the native stream, from [WrapStream] or
	// [StreamOf], the call that enqueues such work waits for it.
	Hold func(d Device, stream any) (hold any, err error)
	// Release lets the stream pass a hold. It may overlap other calls for the stream.
	Release func(d Device, hold any) error
	// HoldDestroy undoes Hold, once the stream has passed it. Default: nothing.
	HoldDestroy func(d Device, hold any) error
	// Notify is EventRecord for a mark that NotifyWait sees without calling the driver. It has no undoing. Optional.
	// Default: an event, and package ccl holds a stream only if the program has the native one.
	Notify func(d Device, stream any) (mark any, err error)
	// NotifyWait is EventWait for such a mark, also after its stream has been destroyed. It must end if the device fails.
	NotifyWait func(d Device, mark any) error

	// QueueDepth is for a driver in which a waiting stream can block other calls: one that enqueues on a full queue, or
	// any while memory is being freed. It is how much work a stream may then be given, in calls of hooks. The rest is
	// kept back, and no stream is held for work that needs the driver. Default: calls never block so.
	QueueDepth int
}

func unsupported(err error) bool { return errors.Is(err, errors.ErrUnsupported) }

// failed tells a failure, which the user is warned of, from a feature that is lacking and from what has been closed.
func failed(err error) bool {
	return err != nil && !unsupported(err) && !errors.Is(err, errs.ErrClosed)
}

// undo calls a hook whose default is to do nothing.
func undo[T any](hook func(Device, T) error, d Device, made T) error {
	if hook == nil {
		return nil
	}
	return hook(d, made)
}

func (c *Class) count() (int, error) {
	if c.Count == nil {
		return 1, nil
	}
	return c.Count()
}

// allocator returns the pair of hooks for device or pinned memory. Either may be nil.
func (c *Class) allocator(pinned bool) (func(Device, int) (Memory, error), func(Device, Memory) error) {
	switch {
	case !pinned:
		return c.Alloc, c.Free
	case c.AllocPinned == nil:
		return hostClass.Alloc, hostClass.Free
	}
	return c.AllocPinned, c.FreePinned
}

// copiesAhead reports whether the copies of host work can be enqueued ahead of its holds.
func (c *Class) copiesAhead() bool {
	return c.GuardedCopy != nil && c.CopyAsync != nil && c.AllocPinned != nil
}

func (c *Class) lacks(hook string) error {
	return fmt.Errorf("%w: class %s has no %s hook", errors.ErrUnsupported, c.Name, hook)
}

// checkLength refuses host memory that is shorter than a hook was asked for.
func (c *Class) checkLength(m Memory, bytes int, mustBeHost bool) error {
	if (mustBeHost || m.Host != nil) && len(m.Host) < bytes {
		return fmt.Errorf("class %s gave %d bytes of host memory when asked for %d", c.Name, len(m.Host), bytes)
	}
	return nil
}

// ErrNoMemory reports that the host or a device has too little memory. Test for it with errors.Is. A shortage on the
// host is also syscall.ENOMEM.
var ErrNoMemory = errs.ErrNoMemory

// A DriverError is a failure that a vendor's library reported. It is returned as a *DriverError, wrapped. It travels
// between ranks, so the type is declared below this package. Its fields are:
//
//	Call string // the function that failed, such as "cuMemAlloc_v2"
//	Code int    // as the vendor's header gives it
//	Text string // the vendor's name or description of the code
type DriverError = errs.DriverError

var registry = struct {
	sync.Mutex
	classes map[string]*Class
}{classes: map[string]*Class{hostClass.Name: hostClass}}

// Register makes a class known to [Open] and [Count]. Call it from an init function. It keeps a copy of the table.
// It panics if the class is nil, if its name is malformed or taken, or if it has a hook without one that that needs.
func Register(class *Class) {
	if class == nil {
		panic("mk: Register of a nil class")
	}
	if class.Name == "" || strings.Trim(class.Name, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		panic(fmt.Sprintf("mk: Register of class %q: a name is lower-case letters, digits and underscores", class.Name))
	}
	if need := class.unmetNeed(); need != "" {
		panic(fmt.Sprintf("mk: Register of class %q: %s", class.Name, need))
	}
	registry.Lock()
	defer registry.Unlock()
	if registry.classes[class.Name] != nil {
		panic(fmt.Sprintf("mk: Register of class %q: the name is taken", class.Name))
	}
	registry.classes[class.Name] = new(*class)
}

func (c *Class) unmetNeed() string {
	switch {
	case c.StreamCreate != nil && (c.EventRecord == nil || c.EventWait == nil):
		return "StreamCreate needs EventRecord and EventWait"
	case c.Hold != nil && c.Release == nil:
		return "Hold needs Release"
	case c.Notify != nil && c.NotifyWait == nil:
		return "Notify needs NotifyWait"
	case c.Export != nil && c.Import == nil:
		return "Export needs Import"
	case (c.KernelForm == "") != (c.KernelLaunch == nil):
		return "KernelForm and KernelLaunch need each other"
	case c.KernelForm != "" && c.KernelForm != FormGo && c.KernelLoad == nil:
		return "a KernelForm other than Go needs KernelLoad"
	}
	return ""
}

// Classes returns a copy of each registered class, in order of name, for programs that describe or check classes. Call
// their hooks only from those of a class of your own.
func Classes() []Class {
	registry.Lock()
	defer registry.Unlock()
	var classes []Class
	for _, name := range slices.Sorted(maps.Keys(registry.classes)) {
		classes = append(classes, *registry.classes[name])
	}
	return classes
}

func findClass(name string) (*Class, error) {
	registry.Lock()
	defer registry.Unlock()
	if class := registry.classes[name]; class != nil {
		return class, nil
	}
	return nil, fmt.Errorf("unknown class %q (this program has %s): importing a class's package registers it",
		name, strings.Join(slices.Sorted(maps.Keys(registry.classes)), ", "))
}
