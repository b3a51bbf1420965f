package deadlock

import (
	"testing"
	"time"
)

// A look at 1000 waiting goroutines takes some 25 ms.
func TestLooksTakeLittleOfAWaitingRanksTime(t *testing.T) {
	for look := time.Millisecond; look <= 50*time.Millisecond; look += time.Millisecond {
		if rest := restAfter(look, time.Minute); rest < 40*look || rest > 2*time.Second {
			t.Errorf("after a minute's silence, a look of %v is followed by a rest of %v", look, rest)
		}
		if rest := restAfter(look, 0); rest != 10*look {
			t.Errorf("at first, a look of %v is followed by a rest of %v", look, rest)
		}
	}
}
