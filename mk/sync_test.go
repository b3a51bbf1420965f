package mk_test

import (
	"errors"
	"testing"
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
