// Package memkind gives the runtime what it needs of package mk beyond the public API: segments, staging, and host work
// in a stream's order. It has no state and no types in place of mk's. Most functions here are mk's own unexported ones,
// which mk/private.go lists.
//
// The runtime's buffers count bytes, so whoever converts one checks its element type with package elem. Errors have no
// package prefix, and those about something closed or freed wrap errs.ErrClosed.
package memkind

import (
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/device/staging"
	"github.com/gogex/gogex/mk"
)

type (
	// Buf is a buffer with no element type.
	Buf = mk.Buf[byte]
	// Segment is memory that a kind has made ready for transfers.
	Segment = private.Segment[Buf, mk.Handle, mk.Exposure]
	// Turn is work's place in a stream.
	Turn = private.Turn[Buf, mk.Span]
	// Plan is work of several steps.
	Plan = private.Plan[Buf, mk.Span]
	// Place is where in a stream work is about to go.
	Place = private.Place
	// A User keeps state for a kind until one of the two closes. LetGo is called as the kind does, while it still works.
	User = interface{ LetGo(*mk.Kind) error }
)

// Kinds.
var (
	// ClassOf returns a kind's table, which must not be changed.
	ClassOf = private.Func[func(*mk.Kind) *mk.Class]("ClassOf")
	// Enter keeps a kind from closing until leave is called.
	Enter = private.Func[func(*mk.Kind) (leave func(), err error)]("Enter")
	// Attach adds a user to a kind that has a segment.
	Attach = private.Func[func(*mk.Kind, User)]("Attach")
	// Detach removes a user, which a Close that has begun may call all the same.
	Detach = private.Func[func(*mk.Kind, User)]("Detach")
	// PrepareStaging pins the memory of a kind's pool, once. If that fails, staging is only slower.
	PrepareStaging = private.Func[func(*mk.Kind)]("PrepareStaging")
	// Staging returns a kind's pool. The kind cannot finish closing while a pinned stage is lent.
	Staging = private.Func[func(*mk.Kind) *staging.Pool]("Staging")
	// CopiesAhead reports whether a class has the hooks for a Plan that holds for each step.
	CopiesAhead = private.Func[func(*mk.Class) bool]("CopiesAhead")
	// DeviceOf returns what a kind's hooks are given for it.
	DeviceOf = private.Func[func(*mk.Kind) mk.Device]("DeviceOf")
	// Reach returns device memory, or the kind's pinned memory, as a kind's kernels can be given it.
	Reach = private.Func[func(*mk.Kind, Buf) (mk.Span, error)]("Reach")
	// Import maps another process's segment, until Unimport or the kind's Close.
	Import = private.Func[func(k *mk.Kind, h mk.Handle, bytes int) (Buf, error)]("Import")
	// Unimport returns once a buffer from Import has been given back, after the copies that use it.
	Unimport = private.Func[func(Buf) error]("Unimport")
)

// Buffers.
var (
	// Copy is [mk.Copy] of buffers that have one length.
	Copy = private.Func[func(dst, src Buf) error]("Copy")
	// Span returns a buffer's memory as its class knows it, or why it is no longer there.
	Span = private.Func[func(Buf) (mk.Span, error)]("Span")
	// StartIn returns how far after whole b starts, and whether the two share a byte.
	StartIn = private.Func[func(b, whole Buf) (offset int, overlaps bool)]("StartIn")
	// Keep keeps a buffer from being given back until done is called.
	Keep = private.Func[func(Buf) (done func(), err error)]("Keep")
	// Kept returns a buffer for use within a Turn that was given it, where it works even if it is waiting to be freed.
	Kept = private.Func[func(Buf) Buf]("Kept")
)

// Strided and indexed copies.
var (
	// CopyPieces is Copy of pieces, between any two kinds. Each may overlap its own source, but not another's.
	CopyPieces = private.Func[func(dst, src Buf, set pieces.Set) error]("CopyPieces")
	// CopiesPieces reports whether a Turn's CopyPieces can be enqueued ahead on a kind's streams.
	CopiesPieces = private.Func[func(*mk.Kind) bool]("CopiesPieces")
	// PiecesOf returns the pieces that a hook is given.
	PiecesOf = private.Func[func(mk.CopyPiecesArgs) pieces.Set]("PiecesOf")
)

// Segments.
var (
	// NewSegment makes a zeroed segment.
	NewSegment = private.Func[func(k *mk.Kind, bytes int) (*Segment, error)]("NewSegment")
	// NewCoherentSegment is NewSegment for memory through which running kernels signal.
	NewCoherentSegment = private.Func[func(k *mk.Kind, bytes int) (*Segment, error)]("NewCoherentSegment")
	// InSegment returns the segment from whose buffer b was sliced, and b's offset in it, or nil.
	InSegment = private.Func[func(b Buf) (*Segment, int)]("InSegment")

	wrapSegment = private.Func[func(Buf) (*Segment, error)]("wrapSegment")
)

// Streams.
var (
	// TakeTurn enqueues work of several steps. admit is called in the stream's order, and returns the work or refuses it.
	// The buffers last until the stream has passed it.
	TakeTurn = private.Func[func(s *mk.Stream, uses []Buf, admit func(Place) (Plan, error)) error]("TakeTurn")
	// Fail fails a stream from the work with a number on.
	Fail = private.Func[func(s *mk.Stream, number uint64, err error)]("Fail")
	// FailPending is Fail for work that is about to be cut short. It does nothing if a Sync or an event has vouched for that.
	FailPending = private.Func[func(s *mk.Stream, number uint64, err error) (pending bool)]("FailPending")
	// Failure returns a stream's first failure, or nil.
	Failure = private.Func[func(*mk.Stream) error]("Failure")
	// FailExposed fails, from where they are, all of a kind's streams on which the program may have launched a graph.
	FailExposed = private.Func[func(*mk.Kind, error)]("FailExposed")
	// CallsOn counts the program's calls on a stream: those that enqueue, or ask for its native handle. Sync and Record do not count.
	CallsOn = private.Func[func(*mk.Stream) uint64]("CallsOn")
	// GroupOn returns where package comm keeps a stream's open group, so that every communicator sees it.
	GroupOn = private.Func[func(*mk.Stream) *atomic.Pointer[any]]("GroupOn")
	// Withhold says whether a stream's group has messages that are not yet enqueued. Sync and Record fail while it has.
	Withhold = private.Func[func(*mk.Stream, bool)]("Withhold")
	// Awaited reports whether the program is waiting for a stream, with no deadline.
	Awaited = private.Func[func(*mk.Stream) bool]("Awaited")
	// Capturing reports whether a stream, which may be closed, is recording a graph.
	Capturing = private.Func[func(*mk.Stream) bool]("Capturing")
	// Hurry has a stream's work so far retired without another call, and until stop as early as can be. It fails if the
	// stream is closed or capturing.
	Hurry = private.Func[func(*mk.Stream) (stop func(), err error)]("Hurry")
	// Reported reports whether a call has given the program the failure of a stream, which may be nil.
	Reported = private.Func[func(*mk.Stream) bool]("Reported")
)

// Untyped drops a buffer's element type, on which its layout does not depend.
func Untyped[T any](b mk.Buf[T]) Buf { return *(*Buf)(unsafe.Pointer(&b)) }

// Typed undoes Untyped.
func Typed[T any](b Buf) mk.Buf[T] { return *(*mk.Buf[T])(unsafe.Pointer(&b)) }

// Zero clears a buffer of any kind.
func Zero(b Buf) error {
	if host := b.Local(); host != nil {
		clear(host)
		return nil
	}
	p := staging.Pipeline{Pool: Staging(b.Kind()), Bytes: b.Len(), Chunk: staging.StageBytes}
	return p.Each(func(c staging.Chunk) error {
		if c.At == 0 {
			clear(c.Room)
		}
		return Copy(b.Slice(c.At, c.End), mk.Of(c.Room))
	})
}

// WrapSegment makes a segment of the caller's memory. Until it is destroyed, the memory stays alive and Free fails.
func WrapSegment[T any](b mk.Buf[T]) (*Segment, error) { return wrapSegment(Untyped(b)) }
