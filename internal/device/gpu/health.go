package gpu

import (
	"sync"
	"time"

	"github.com/gogex/gogex/internal/device/vendorlib"
)

// probeEvery is how long a word may go unchanged before the driver is asked whether the device still works.
const probeEvery = 50 * time.Millisecond

// health is what is known of a context's failure, after which its streams never store another word. Only a call to the
// driver tells, and that may block, so a goroutine of its own makes it.
type health struct {
	running sync.WaitGroup

	mu      sync.Mutex
	fault   error
	next    time.Time // of a probe; zero if nobody has asked since the last
	probing bool
}

// Fault returns the context's failure, if that is known. It never waits.
func (d *Device) Fault() error {
	h := &d.health
	h.mu.Lock()
	defer h.mu.Unlock()
	switch now := time.Now(); {
	case h.fault != nil || h.probing:
	case h.next.IsZero():
		h.next = now.Add(probeEvery)
	case now.After(h.next):
		h.probing, h.next = true, time.Time{}
		h.running.Go(d.probe)
	}
	return h.fault
}

// probe asks about a copier, as a failure is the whole context's, and the program may be capturing its own streams.
func (d *Device) probe() {
	copier := <-d.copiers
	err := d.call(d.api.StreamQuery, copier)
	d.copiers <- copier
	h := &d.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.probing = false; !vendorlib.HasCode(err, ErrorNotReady) {
		h.fault = err
	}
}

// stop is for when nobody calls Fault any more.
func (h *health) stop() { h.running.Wait() }
