package udp

import (
	"testing"
	"time"
)

func TestHoldSeesDatagramsAndWakes(t *testing.T) {
	j := newJob(t, 2, nil)
	j.allToAll(1)
	j.settle()
	a, deadline := j[0], time.Now().Add(patience)
	a.Arm()
	defer a.Disarm()
	a.Hold(time.Millisecond)
	j[1].request(0, 2)
	for a.readable.Store(0); a.readable.Load() == 0; a.Hold(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("Hold does not report a datagram")
		}
	}
	a.Wake()
	a.Hold(time.Hour)
	if a.sockets.wait(0, true); a.sockets.waiting[len(a.sockets.fds)].Revents != 0 {
		t.Error("Hold has left the doorbell ringing, so the next would not sleep")
	}
}
