package mk

import (
	"math"
	"sync/atomic"

	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/internal/device/staging"
)

// The runtime calls these as the functions of package memkind, which documents them.
func init() {
	private.Funcs = map[string]any{
		"ClassOf":  func(k *Kind) *Class { return k.class },
		"DeviceOf": func(k *Kind) Device { return k.device },
		"Staging":  func(k *Kind) *staging.Pool { return &k.staging },
		"Enter":    func(k *Kind) (func(), error) { return k.leave, k.enter() },
		"Attach":   (*Kind).attach, "Detach": (*Kind).detach, "PrepareStaging": (*Kind).prepareStaging,
		"CopiesAhead": (*Class).copiesAhead, "Reach": (*Kind).reachOrWarn, "Import": (*Kind).importSegment, "Unimport": unimport,

		"CopyPieces": copyPieces, "CopiesPieces": (*Kind).copiesPieces, "PiecesOf": CopyPiecesArgs.set,

		"Copy": copyBytes, "Span": rawBuf.checkedSpan, "StartIn": startIn, "Kept": kept,
		"Keep": func(b rawBuf) (func(), error) { return func() { b.block.endUse(nil) }, b.block.beginUse(nil) },

		"TakeTurn": (*Stream).takeTurn, "Fail": (*Stream).fail, "FailPending": (*Stream).failPending, "FailExposed": (*Kind).failExposed,
		"CallsOn":   func(s *Stream) uint64 { return s.calls.Load() },
		"GroupOn":   func(s *Stream) *atomic.Pointer[any] { return &s.group },
		"Withhold":  func(s *Stream, on bool) { s.withheld.Store(on) },
		"Awaited":   func(s *Stream) bool { return s.awaiters.Load() > 0 },
		"Failure":   func(s *Stream) error { return s.failureThrough(math.MaxUint64, false) },
		"Capturing": (*Stream).isCapturing, "Reported": (*Stream).wasReported, "Hurry": (*Stream).hurry,

		"NewSegment":         func(k *Kind, bytes int) (*runtimeSegment, error) { return k.newSegment(bytes, false) },
		"NewCoherentSegment": func(k *Kind, bytes int) (*runtimeSegment, error) { return k.newSegment(bytes, true) },
		"InSegment":          inSegment, "wrapSegment": wrapSegment,
	}
}

func kept(b rawBuf) rawBuf {
	b.kept = true
	return b
}

// unkept returns the block whose use must be counted, or nil.
func (b Buf[T]) unkept() *block {
	if b.kept {
		return nil
	}
	return b.block
}
