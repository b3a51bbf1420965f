package mk_test

import (
	"errors"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/mk"
)

// A stream without a queue has retired all before its wait once that has begun, and still has the wait to come.
func TestFreePassesOverAWaitThatHasBegun(t *testing.T) {
	waiter, user, buf := must(mk.Host.NewStream()), must(mk.Host.NewStream()), must(mk.Alloc[byte](mk.Host, 8))
	step := func(s *mk.Stream, uses []memkind.Buf, awaitsSignal bool, run func()) {
		t.Helper()
		if err := memkind.TakeTurn(s, uses, func(memkind.Place) (memkind.Plan, error) {
			return memkind.Plan{Holding: private.AllSteps, AwaitsSignal: awaitsSignal, Run: func(memkind.Turn) { run() }}, nil
		}); err != nil {
			t.Fatal(err)
		}
	}
	begun, signal, freed := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	step(waiter, nil, true, func() { close(begun); <-signal })
	<-begun
	step(user, []memkind.Buf{buf}, false, func() { time.Sleep(100 * time.Millisecond) }) // in which Free begins
	if err := user.WaitEvent(must(waiter.Record())); err != nil {
		t.Fatal(err)
	}
	go func() { freed <- buf.Free() }()
	var err error
	select {
	case err = <-freed:
	case <-time.After(20 * time.Second):
		err = errors.New("Free waits for a signal that follows the buffer's last use")
	}
	close(signal)
	if err = errors.Join(err, user.Close(), waiter.Close()); err != nil {
		t.Error(err)
	}
}
