package reliable

import "time"

// rtt estimates the round trip as TCP does (RFC 6298).
type rtt struct{ smoothed, variation, least, latest time.Duration }

// timerSlack keeps a steady round trip from making timers hair triggers.
const timerSlack = 30 * time.Microsecond

func (r *rtt) sample(d time.Duration) {
	d = max(d, time.Microsecond)
	if r.latest = d; r.smoothed == 0 {
		r.smoothed, r.variation, r.least = d, d/2, d
		return
	}
	r.least = min(r.least, d)
	r.variation += ((d - r.smoothed).Abs() - r.variation) / 4
	r.smoothed += (d - r.smoothed) / 8
}

// timeout is how long an answer may take before the silence is suspicious.
func (r *rtt) timeout() time.Duration {
	return r.smoothed + max(4*r.variation, timerSlack) + maxAckDelay
}

// lossDelay is how long after its sending a datagram that has been overtaken counts as lost.
func (r *rtt) lossDelay() time.Duration { return max(r.smoothed, r.latest)*5/4 + timerSlack }

const (
	// Windows, in full datagrams.
	initialWindow, leastWindow = 48, 4
	// A loss leaves this many tenths of the window, as in CUBIC.
	keptTenths = 7
	// Above ampleWindow, the window grows only while the round trip is under twice its least. Beyond that it would
	// only lengthen a queue, and push the data out of both ends' caches.
	ampleWindow = 768 << 10
)

// congestion keeps a window, by Cost: it doubles each round trip until the first loss, and then gains a datagram
// each round trip and shrinks at each round trip with loss. So flows that share a bottleneck converge.
type congestion struct {
	window   int
	unit     int    // a full datagram
	credit   int    // delivered since the window last grew
	recovery uint64 // losses up to this number have been answered; zero before the first
	limited  bool   // the window has held data back since it last grew
}

func (c *congestion) setUnit(unit int) {
	if c.unit == 0 {
		c.window = initialWindow * unit
	}
	c.unit, c.window = unit, max(c.window, leastWindow*unit)
}

func (c *congestion) delivered(cost int, number uint64, r *rtt) {
	if !c.limited || number <= c.recovery || c.window >= 2*MaxSpan || c.window >= ampleWindow && r.latest > 2*r.least {
		return
	}
	c.credit += cost
	if c.recovery == 0 {
		c.window += cost
		if 2*c.credit >= c.window {
			c.credit, c.limited = 0, false
		}
	} else if c.credit >= c.window {
		c.window += c.unit
		c.credit, c.limited = 0, false
	}
}

func (c *congestion) lost(number, latest uint64) {
	if number > c.recovery {
		c.recovery, c.credit = latest, 0
		c.window = max(c.window*keptTenths/10, leastWindow*c.unit)
	}
}
