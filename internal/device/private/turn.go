package private

import (
	"github.com/gogex/gogex/internal/device/pieces"
	"github.com/gogex/gogex/internal/numeric/simd"
)

// A Place is where in a stream work is about to go.
type Place struct {
	Number    uint64
	Capturing bool // the stream is recording a graph, so the work can only launch kernels
}

// Holding is how work that has host steps may stop a stream. Where it may not, it runs on the stream's goroutine.
type Holding uint8

// The ways.
const (
	NoSteps  Holding = iota // it has none
	EachStep                // everything is enqueued at once, and the stream is held for each host step
	// AllSteps holds the stream once. Meanwhile copies are blocking ones, and nothing can be launched.
	AllSteps
	Never // its steps call a driver that a held stream could block
)

// A Plan is work of several steps, which has been admitted to a stream.
type Plan[Buf, Span any] struct {
	// Run is called once, at once or on the stream's goroutine.
	Run func(Turn[Buf, Span])
	// Wait, if not nil, must return before Run. It is called on the goroutine, unless the program has the queue.
	Wait func()
	// Retire, if not nil, is called once the stream has passed the work, or has refused it. Its error fails the stream.
	Retire func() error
	// Guarded, if not empty, is a byte on the device. The work is enqueued ahead only if Deliver turns out to work for it.
	Guarded Buf

	// AwaitsSignal says that it may last until the program, on any rank, does something more.
	AwaitsSignal bool

	Holding Holding
	Shy     bool // it holds only a stream whose queue the program has
	Entries int  // about how many hooks it calls
	Ring    int  // the bytes of Turn.Ring
}

// A Turn is work's place in a stream. Its methods add steps, which run in that order. After one has been refused, those
// for the device do nothing.
type Turn[Buf, Span any] interface {
	// Ahead reports whether the steps are being enqueued ahead of the stream, and not by its goroutine.
	Ahead() bool
	// Ring returns host memory that the device reaches, and that is the work's own while the stream is at it.
	Ring() Buf

	Copy(dst, src Buf)
	// Deliver is a Copy that is skipped if the stream has failed by then.
	Deliver(dst, src Buf)
	// CopyPieces is Deliver for pieces, none of which overlaps a source. One end is on the stream's device, and the other
	// is within its reach or pinned. It is one entry if the class has the hook and pinned pieces lie end to end, as they do
	// in the Ring. Otherwise it may be one for each piece, and then only those that go to the device can be skipped.
	CopyPieces(dst, src Buf, set pieces.Set)
	Reduce(dst Buf, sources []Buf, t simd.Type, op simd.Op)
	// Launch calls a function as if it were a hook. The pinned word failedAt is at most number if the stream has failed
	// before it. In a graph it also tells of the failure of any other graph.
	Launch(hook func(queue any, failedAt Span, number uint64) error)

	// Start has the host run fn, which must not call the device's driver, once the stream has got here and earlier host
	// steps have ended. Its error fails the stream. Only after await is called does later work wait for it.
	Start(fn func() error) (await func())
	// StartHeld is Start for a turn that is Ahead, and a step that may let the stream go on early, by calling open.
	StartHeld(fn func(open func()) error) (await func())

	// Finish is Start for a last step, which nothing waits for.
	Finish(fn func() error)

	// Pinned returns memory that lasts until the work retires. It is empty after a refusal.
	Pinned(bytes int) Span
	// AtRetirement has fn called when the stream has passed the work, before what it has borrowed so far is given back.
	// Work in a graph retires as [Graphs] says, or else never.
	AtRetirement(fn func())

	// Err returns the first refusal.
	Err() error
	// Failure is for a host step. It returns the stream's first failure up to this work.
	Failure() error
}

// Graphs is the state of an open device that can tell when a graph has ended.
type Graphs interface {
	// AtGraphEnd has fn called once no replay can run of the graph that a stream is capturing, latest first. If the driver
	// will not tell, or the device is destroyed before that, fn is never called. It must not wait for a driver.
	// A capture that is spoilt gives no graph, and leaves fn to the caller.
	AtGraphEnd(stream any, fn func()) (spoilt bool)
}
