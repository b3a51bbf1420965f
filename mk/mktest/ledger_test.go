package mktest

import (
	"slices"
	"testing"

	"github.com/gogex/gogex/mk"
)

// Package mk gives everything back by itself, so no broken class reaches this.
func TestLedgerSeesWhatIsStillHeld(t *testing.T) {
	l := newLedger()
	k, err := mk.Open(l.register(mk.Class{
		Name:  "held",
		Alloc: func(mk.Device, int) (mk.Memory, error) { return mk.Memory{}, nil },
	}))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := mk.Alloc[byte](k, 1); err != nil {
		t.Fatal(err)
	}
	want := []string{"1 buffers were made and 0 given back", "1 devices were made and 0 given back"}
	if got := l.imbalances(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if err := k.Close(); err != nil || l.imbalances() != nil {
		t.Errorf("Close gave %v and left %q", err, l.imbalances())
	}
}
