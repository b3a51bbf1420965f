package engine

import (
	"math"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

// backloggedConduit has work for so many more polls.
type backloggedConduit struct {
	silentConduit
	left int
}

func (c *backloggedConduit) Poll(conduit.Sink) bool {
	worked := c.left > 0
	c.left = max(c.left-1, 0)
	return worked
}

func TestCatchUp(t *testing.T) {
	c := &backloggedConduit{left: 3}
	e := New(Config{Size: 1, Conduits: []conduit.Conduit{c}, Doorbell: new(doorbell.Doorbell), PeerTimeout: time.Minute})
	e.lock()
	if e.CatchUp(); c.left != 3 {
		t.Error("it polled during another's poll")
	}
	e.unlock()
	if e.CatchUp(); c.left != 0 {
		t.Errorf("it left work for %d polls", c.left)
	}
	c.left = math.MaxInt
	if e.CatchUp(); c.left < math.MaxInt-100 {
		t.Errorf("a flood kept it for %d polls", math.MaxInt-c.left)
	}
}
