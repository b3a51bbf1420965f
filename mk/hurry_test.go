package mk_test

import (
	"errors"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/device/private"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
)

// A stream without a queue has retired all before its wait once that has begun, and still has the wait to come.
func TestFreePassesOverAWaitThatHasBegun(t *testing.T) {
	waiter, user, buf := must(mk.Host.NewStream()), must(mk.Host.NewStream()), must(mk.Alloc[byte](mk.Host, 8))
	step := func(s *mk.Stream, uses []memkind.Buf, awaitsSignal bool, run func()) {
		t.Helper()
		addStep(t, s, uses, func() memkind.Plan {
			return memkind.Plan{AwaitsSignal: awaitsSignal, Run: func(memkind.Turn) { run() }}
		})
	}
	begun, signal, freed := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	step(waiter, nil, true, func() { close(begun); <-signal })
	<-begun
	step(user, []memkind.Buf{buf}, false, func() { time.Sleep(100 * time.Millisecond) }) // in which Free begins
	if err := user.WaitEvent(must(waiter.Record())); err != nil {
		t.Fatal(err)
	}
	go func() { freed <- buf.Free() }()
	err := outcomeOfFree(freed)
	close(signal)
	if err = errors.Join(err, user.Close(), waiter.Close()); err != nil {
		t.Error(err)
	}
}

// Free finds no wait on the stream, but another goroutine is in the middle of adding one.
func TestFreePassesOverAWaitThatIsBeingAdded(t *testing.T) {
	s, buf := must(mk.Host.NewStream()), must(mk.Alloc[byte](mk.Host, 8))
	used, signal, freed := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	addStep(t, s, []memkind.Buf{buf}, func() memkind.Plan { return memkind.Plan{Run: func(memkind.Turn) { <-used }} })
	addStep(t, s, nil, func() memkind.Plan {
		go func() { freed <- buf.Free() }()
		time.Sleep(100 * time.Millisecond) // in which Free begins
		return memkind.Plan{AwaitsSignal: true, Run: func(memkind.Turn) { <-signal }}
	})
	close(used)
	err := outcomeOfFree(freed)
	close(signal)
	if err = errors.Join(err, s.Close()); err != nil {
		t.Error(err)
	}
}

func TestMemoryIsGivenBackBehindAWaitInAQueue(t *testing.T) {
	for name, giveBack := range map[string]func(s *mk.Stream, buf mk.Buf[byte]) error{
		"its kind closes": func(_ *mk.Stream, buf mk.Buf[byte]) error { return buf.Kind().Close() },
		"it is freed while the stream closes": func(s *mk.Stream, buf mk.Buf[byte]) error {
			go s.Close() //nolint:errcheck // the kind's Close waits for it
			time.Sleep(100 * time.Millisecond)
			return buf.Free()
		},
	} {
		t.Run(name, func(t *testing.T) {
			k, owner := must(emu.Open(0, emu.Options{})), must(emu.Open(1, emu.Options{}))
			s, buf := must(k.NewStream()), must(mk.Alloc[byte](owner, 8))
			if err := mk.CopyAsync(s, must(mk.Alloc[byte](k, 8)), buf); err != nil {
				t.Fatal(err)
			}
			signal, freed := make(chan struct{}), make(chan error, 1)
			addStep(t, s, nil, func() memkind.Plan {
				return memkind.Plan{AwaitsSignal: true, Run: func(memkind.Turn) { <-signal }}
			})
			go func() { freed <- giveBack(s, buf) }()
			err := outcomeOfFree(freed)
			close(signal)
			if err = errors.Join(err, k.Close(), owner.Close()); err != nil {
				t.Error(err)
			}
		})
	}
}

// addStep calls plan while it has the stream's turn.
func addStep(t *testing.T, s *mk.Stream, uses []memkind.Buf, plan func() memkind.Plan) {
	t.Helper()
	if err := memkind.TakeTurn(s, uses, func(memkind.Place) (memkind.Plan, error) {
		p := plan()
		p.Holding = private.AllSteps
		return p, nil
	}); err != nil {
		t.Fatal(err)
	}
}

func outcomeOfFree(freed <-chan error) error {
	select {
	case err := <-freed:
		return err
	case <-time.After(20 * time.Second):
		return errors.New("Free waits for a signal that follows the buffer's last use")
	}
}
