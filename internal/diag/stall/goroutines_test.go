package stall

import "testing"

func TestAQueuesGoroutineIsItsUsers(t *testing.T) {
	for user, want := range map[string]State{"internal/bootstrap/mesh.(*link).write": Background, "mk.(*Stream).runLate": Active} {
		frames := []frame{newFrame(module+user, "", 0), newFrame(module+"internal/sys/serial.(*Queue[...]).run", "", 0)}
		if got := stateOf("IO wait", frames); got != want {
			t.Errorf("%s: got state %d, want %d", user, got, want)
		}
	}
}
