package mk

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// A Class is the dispatch table of one family of devices. Every hook may be nil, and then has the default that its
// comment gives. Hooks are called from many goroutines at once, on any thread.
//
// For each kind, Create runs first. If it succeeds, Destroy runs last, after every segment has been destroyed and
// every buffer freed. Nothing is destroyed or freed twice, even if the hook fails.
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

	// SegmentCreate makes a segment, or accepts existing memory as one. Default: [errors.ErrUnsupported].
	SegmentCreate func(SegmentCreateArgs) (Memory, error)
	// SegmentDestroy undoes SegmentCreate. Default: nothing.
	SegmentDestroy func(SegmentDestroyArgs) error

	// Count returns the number of devices, or why it cannot be known, such as a missing driver. Default: 1.
	Count func() (int, error)
	// Sync waits for all work on a device. Default: nothing.
	Sync func(Device) error

	// Alloc allocates at least one byte on a device, aligned for any Go type. Default: [errors.ErrUnsupported].
	Alloc func(d Device, bytes int) (Memory, error)
	// Free undoes Alloc. Default: nothing.
	Free func(Device, Memory) error
	// AllocPinned is Alloc for host memory that the device reaches quickly. Default: ordinary host memory.
	AllocPinned func(d Device, bytes int) (Memory, error)
	// FreePinned undoes AllocPinned, and is not called if that is nil. Default: nothing.
	FreePinned func(Device, Memory) error

	// Copy copies to, from or within a device, and returns when the data has landed. The spans have one length,
	// which is not 0, and do not overlap. At least one is on d; the other may be any host memory, which must not be
	// kept. Default: [errors.ErrUnsupported].
	Copy func(d Device, dst, src Span) error
}

// A Device tells a hook which open device it is called for.
type Device struct {
	_     struct{}
	Index int // within the class
	State any // from [Class.Create]
}

// CreateArgs is the argument of [Class.Create].
type CreateArgs struct {
	_     struct{}
	Index int // of the device: at least 0, and less than [Class.Count] gave
}

// DestroyArgs is the argument of [Class.Destroy].
type DestroyArgs struct {
	_      struct{}
	Device Device
}

// SegmentCreateArgs is the argument of [Class.SegmentCreate].
type SegmentCreateArgs struct {
	_      struct{}
	Device Device
	Bytes  int // may be 0

	// Wrap is nil to ask for new, zeroed memory. Otherwise it is the program's own memory, to be left as it is.
	// The segment is then that span, and the hook's result serves only to be given to [Class.SegmentDestroy].
	Wrap *Span
}

// SegmentDestroyArgs is the argument of [Class.SegmentDestroy].
type SegmentDestroyArgs struct {
	_       struct{}
	Device  Device
	Memory  Memory // from [Class.SegmentCreate]
	Wrapped bool   // the memory is the program's own, and must not be freed
}

// Memory is one allocation, as a class describes it.
type Memory struct {
	_     struct{}
	Host  []byte  // all of the memory, if the host can load and store it; else nil
	Addr  uintptr // its address on the device, if the device has addresses
	State any     // for the class's own use, such as a handle
}

// A Span is Bytes bytes of a [Memory], from Offset on. It lies within that memory.
type Span struct {
	_             struct{}
	Memory        Memory
	Offset, Bytes int
}

// Host returns the span's bytes, or nil if they are on a device.
func (s Span) Host() []byte {
	if s.Memory.Host == nil {
		return nil
	}
	return s.Memory.Host[s.Offset : s.Offset+s.Bytes : s.Offset+s.Bytes]
}

var registry = struct {
	sync.Mutex
	classes map[string]*Class
}{classes: map[string]*Class{hostClass.Name: hostClass}}

// Register makes a class known to [Open] and [Count]. Call it from an init function. It keeps a copy of the table.
// It panics if the class is nil, or if its name is malformed or taken.
func Register(class *Class) {
	if class == nil {
		panic("mk: Register of a nil class")
	}
	if class.Name == "" || strings.Trim(class.Name, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		panic(fmt.Sprintf("mk: Register of class %q: a name is lower-case letters, digits and underscores", class.Name))
	}
	registry.Lock()
	defer registry.Unlock()
	if registry.classes[class.Name] != nil {
		panic(fmt.Sprintf("mk: Register of class %q: the name is taken", class.Name))
	}
	registry.classes[class.Name] = new(*class)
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
