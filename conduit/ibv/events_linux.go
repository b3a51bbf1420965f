package ibv

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
)

// health is what a rail has learnt from its adapter's asynchronous events.
type health struct {
	news      atomic.Bool  // there may be some to read
	downSince atomic.Int64 // by clock; 0 while the port is up
	fatal     atomic.Pointer[error]
	change    string        // the latest to the port's addresses or keys; only Poll uses it, and upAt
	upAt      time.Duration // by clock, when the port last came back
}

// settling is how long a port that has come back may still lack its routes.
const settling = 5 * time.Second

// flapping reports whether the port is down or has just been.
func (h *health) flapping() bool {
	return h.downSince.Load() != 0 || h.upAt != 0 && clock()-h.upAt < settling
}

// readEvents is called within Poll.
func (c *rail) readEvents(sink conduit.Sink) (worked bool) {
	c.health.news.Store(false)
	for {
		event, found := c.port.device.Event()
		if !found {
			return worked
		}
		worked = true
		if event.Port != 0 && event.Port != c.port.Number {
			continue
		}
		switch event.Kind {
		case verbs.PortDown:
			c.health.downSince.CompareAndSwap(0, int64(clock()))
		case verbs.PortUp:
			c.health.downSince.Store(0)
			c.health.upAt = clock()
			c.renewBusy()
		case verbs.LIDChanged, verbs.GIDsChanged, verbs.KeysChanged:
			c.health.change = event.String()
		case verbs.DeviceFatal, verbs.CompletionsError, verbs.ReceivesError:
			c.failAll(sink, fmt.Errorf("it reports the event %q; see the kernel's log", event))
		case verbs.QueueFatal, verbs.QueueBadRequest, verbs.QueueBadAccess:
			if p := c.byQueue[event.Queue]; p != nil && !p.draining { // which only Poll changes
				c.fail(sink, p, fmt.Errorf("its connection to rank %d on %v has broken with the event %q", c.config.Rank, c.port, event))
			}
		}
	}
}

// failAll is for an adapter that no longer works.
func (c *rail) failAll(sink conduit.Sink, cause error) {
	cause = fmt.Errorf("rank %d's own adapter, %v, has failed: %w", c.config.Rank, c.port, cause)
	if !c.health.fatal.CompareAndSwap(nil, &cause) {
		return
	}
	for i := range c.peers {
		if p := c.peers[i].Load(); p != nil {
			c.fail(sink, p, cause)
		}
	}
}

// downTooLong turns true just before the runtime would blame a peer for this port's silence.
func (c *rail) downTooLong() bool {
	since := time.Duration(c.health.downSince.Load())
	return since != 0 && clock()-since >= conduit.ContactTimeout(c.config.Timeout, false)-min(longestPause, c.config.Timeout/8)
}

// silence explains hellos that have had no answer.
func (c *rail) silence(p *peer) error {
	rank, timeout := c.config.Rank, c.config.Timeout
	switch {
	case c.health.downSince.Load() != 0:
		return fmt.Errorf("rank %d's own port, %v, is down, and did not come back within %v (GEX_PEER_TIMEOUT)", rank, c.port, timeout)
	case c.health.change != "":
		return fmt.Errorf("no answer to rank %d on %v for %v (GEX_PEER_TIMEOUT), after the event %q there", rank, c.port, timeout, c.health.change)
	case p.epoch > 0:
		return fmt.Errorf("its adapter does not answer rank %d on %v within %v (GEX_PEER_TIMEOUT), so it has ended or is cut off", rank, c.port, timeout)
	case p.hello.refusal != nil:
		return fmt.Errorf("rank %d has had no path to it from %v for %v (GEX_PEER_TIMEOUT): %w", rank, c.port, timeout, p.hello.refusal)
	}
	return fmt.Errorf("no answer to rank %d on %v for %v (GEX_PEER_TIMEOUT)", rank, c.port, timeout)
}
