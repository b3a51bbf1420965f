package collective

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/gogex/gogex/internal/coll/match"
	"github.com/gogex/gogex/internal/core/wire"
)

// withEndpoints runs a test of package match between two simulated ranks. settle lets all that they have sent arrive.
func withEndpoints(t *testing.T, window uint64, test func(t *testing.T, sender, receiver *match.Endpoint, settle func())) {
	defer liveBytes()
	synctest.Test(t, func(t *testing.T) {
		s := simulate(2)
		defer s.close(t)
		var ends []*match.Endpoint
		for _, world := range s.worlds {
			end := world.msg.endpoint
			if window != 0 {
				end = world.NewEndpoint(window)
				world.SetLayer(Layer{Messages: end, Idle: func() bool { return true }})
			}
			ends = append(ends, end)
		}
		test(t, ends[0], ends[1], func() { s.runFor(idleEvery) })
	})
}

func TestCreditsReopenAWindow(t *testing.T) {
	withEndpoints(t, 8<<10, func(t *testing.T, sender, receiver *match.Endpoint, settle func()) {
		var in match.Message
		var sent, taken uint64
		for range 3 {
			for before := sent; sender.HasRoom(1, 768); sent++ {
				if _, err := sender.Send(1, match.Eager, make([]byte, 768), sent); err != nil || sent-before == 8 {
					t.Fatalf("message %d of a window for 8: %v", sent-before, err)
				}
			}
			for settle(); receiver.Take(0, &in); taken++ {
				if err := receiver.Finish(&in); err != nil || in.Header[0] != taken || len(in.Payload()) != 768 {
					t.Fatalf("message %d has header %v and %d bytes: %v", taken, in.Header, len(in.Payload()), err)
				}
			}
			settle()
		}
		mark, _ := sender.Send(1, match.RequestToSend, nil)
		if settle(); taken != 24 || !receiver.Take(0, &in) || sender.Finished(1, mark) {
			t.Fatalf("took %d of 24, or the request-to-send was lost or finished early", taken)
		}
		err := receiver.Finish(&in)
		if settle(); err != nil || !sender.Finished(1, mark) {
			t.Errorf("the sender has not heard of the end of its request-to-send: %v", err)
		}
	})
}

func TestASenderThatOverrunsItsWindowFails(t *testing.T) {
	withEndpoints(t, 1<<10, func(t *testing.T, sender, receiver *match.Endpoint, settle func()) {
		for i, want := range []error{nil, wire.ErrMalformed} {
			_, _ = sender.Send(1, match.Eager, make([]byte, 768)) // the receiver is the one to object
			if settle(); !errors.Is(receiver.Engine.Err(0), want) {
				t.Errorf("after message %d: %v, want %v", i, receiver.Engine.Err(0), want)
			}
		}
	})
}

func TestAPutForAWithdrawnBufferTouchesNoOther(t *testing.T) {
	withEndpoints(t, 0, func(t *testing.T, sender, receiver *match.Endpoint, settle func()) {
		const size = 100 << 10
		withdrawn, posted := make([]byte, size), make([]byte, size)
		_, first := receiver.Post(0, withdrawn)
		receiver.Withdraw()
		receive, second := receiver.Post(0, posted)
		if settle(); first != nil || second != nil {
			t.Fatal(first, second)
		}
		for i, want := range []bool{false, true} {
			var cleared match.Message
			if !sender.TakeClearToSend(1, &cleared) {
				t.Fatalf("clear-to-send %d was lost", i)
			}
			sender.Put(&cleared, bytes.Repeat([]byte{byte(i + 1)}, size), nil)
			if settle(); receiver.Received(0, receive) != want {
				t.Errorf("after put %d, Received is not %v", i, want)
			}
		}
		if bytes.Count(withdrawn, []byte{0}) != size || bytes.Count(posted, []byte{2}) != size {
			t.Errorf("the buffers start with %d and %d; want 0 and 2 throughout", withdrawn[0], posted[0])
		}
	})
}
