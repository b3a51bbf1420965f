// Package private carries the unexported functions of package mk to package memkind, so that the runtime can call them
// and programs cannot. Package mk fills [Funcs] as it is initialized, which is before any package that imports it is.
package private

import (
	"fmt"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/shm"
)

// Funcs holds the functions by name.
var Funcs map[string]any

// Func returns one of Funcs. Call it as a package is initialized, so that a wrong name or type stops every test.
func Func[F any](name string) F {
	f, ok := Funcs[name].(F)
	if !ok {
		panic(fmt.Sprintf("package mk gives %s as a %T, not a %T", name, Funcs[name], f))
	}
	return f
}

// A Segment is memory that a kind has made ready for transfers. Its kind cannot close until it is destroyed.
type Segment[Buf, Handle, Exposure any] struct {
	SegmentOwner[Handle, Exposure]

	ID  uint64 // for the client that adopts it
	Buf Buf    // its memory, which cannot be freed, and is usable until Destroy
	// Host is the first byte's address: nil on a device, and never for host memory. Destroy does not change it.
	// A new segment on the host can be touched without a fault for as long as its region's Lease is reachable.
	Host     unsafe.Pointer
	Shared   *shm.Region // what other processes can map, or nil
	Wrapped  bool        // the memory is the program's own
	Coherent bool        // see mk.SegmentCreateArgs
	Signals  bool        // for the client: it is likely to hold signal words
}

// A SegmentOwner is package mk's side of a Segment.
type SegmentOwner[Handle, Exposure any] interface {
	// Export makes a device segment, which nobody else has yet, ready for other processes to import. The handle lasts until
	// Destroy. It is nil if the class refuses.
	Export() *Handle
	// Expose is for a device segment that is not empty, and whose class has the hook.
	Expose() (Exposure, error)
	// Abandon ends the segment but for its memory, which a later Destroy gives back before the kind's users have let go. It
	// reports false, and does nothing, if other segments wrap it.
	Abandon() bool
	// Destroy ends the segment, after the copies that use its buffer. If other segments wrap that, the memory is given back
	// when the last of them is destroyed. It may be repeated.
	Destroy() error
}
