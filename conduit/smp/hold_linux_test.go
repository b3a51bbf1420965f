//go:build !gex_portable

package smp

import (
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
)

func TestHoldEndsAtItsLimitAMessageOrAWake(t *testing.T) {
	const patience = 20 * time.Second
	ends := pair(t, 0)
	defer func() { _, _ = ends[0].Close(), ends[1].Close() }()
	c := ends[1]
	c.Arm()
	// A signal may end any one early.
	for longest, tries := time.Duration(0), 0; longest < time.Millisecond; tries++ {
		if tries == 100 {
			t.Fatalf("Hold does not sleep: the longest took %v", longest)
		}
		began := time.Now()
		c.Hold(time.Millisecond)
		longest = max(longest, time.Since(began))
	}
	for name, end := range map[string]func(){"a message": func() { ends[0].Send(1, conduit.Request, []uint64{1}, nil) }, "Wake": c.Wake} {
		c.Arm()
		end()
		// Go's own signals would hide a Hold that slept on, but not so many.
		for began, holds := time.Now(), 0; holds < 10000; holds++ {
			if c.Hold(patience); time.Since(began) >= patience {
				t.Fatalf("Hold sleeps after %s", name)
			}
		}
	}
}
