package mk_test

import (
	"errors"
	"testing"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
)

// Sync counts as having reported each stream's failure, so Close would not.
func TestSyncOfAKindReportsEveryStreamsFailure(t *testing.T) {
	r := newEmuRig(t)
	r.stop(r.stream())(errStreamFirst)
	r.stop(r.stream())(errStreamLater)
	if err := r.kind.Sync(); !errors.Is(err, errStreamFirst) || !errors.Is(err, errStreamLater) {
		t.Errorf("got %v, want both failures", err)
	}
}

// A communicator that breaks fails the calls that it has not seen end, and one of them may end just then.
func TestWorkThatASyncHasPassedCannotBeCutShort(t *testing.T) {
	eachStreamPath(t, func(r *streamRig) {
		s, ctx := r.stream(), r.Context()
		enqueue := func() (number uint64) {
			r.ok(memkind.TakeTurn(s, nil, func(at memkind.Place) (memkind.Plan, error) {
				number = at.Number
				return memkind.Plan{Holding: private.NoSteps, Run: func(memkind.Turn) {}}, nil
			}))
			return number
		}
		passed := enqueue()
		r.ok(s.Sync(ctx))
		if memkind.FailPending(s, passed, errStreamFirst) {
			r.Error("the work was taken to be pending")
		}
		r.is("a second Sync", s.Sync(ctx), nil)

		resume := r.stop(s)
		if !memkind.FailPending(s, enqueue(), errStreamLater) {
			r.Error("work on a stopped stream was taken to have passed")
		}
		resume(nil)
		r.is("the Sync after that", s.Sync(ctx), errStreamLater)
	})
}

// The stream's goroutine retires all that is before a turn under the turn's own number.
func TestWorkThatHasBegunCanBeCutShort(t *testing.T) {
	eachStreamPath(t, func(r *streamRig) {
		s := r.stream()
		r.ok(memkind.TakeTurn(s, nil, func(at memkind.Place) (memkind.Plan, error) {
			return memkind.Plan{Holding: private.Never, Run: func(turn memkind.Turn) {
				turn.Start(func() error {
					memkind.FailPending(s, at.Number, errStreamFirst)
					return nil
				})()
			}}, nil
		}))
		r.is("Sync", s.Sync(r.Context()), errStreamFirst)
	})
}
