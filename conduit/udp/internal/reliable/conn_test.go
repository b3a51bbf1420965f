package reliable

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

const us, ms = time.Microsecond, time.Millisecond

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomLink(r *rand.Rand) *link {
	return &link{
		loss: pick(r, 0, 0, 0.001, 0.01, 0.1, 0.3, 0.5), duplication: pick(r, 0, 0, 0.05, 0.5),
		outage: pick(r, 0, 0, 0, ms, 50*ms),
		delay:  pick(r, 2*us, 50*us, ms, 30*ms), jitter: pick(r, 0, 0, 10*us, 3*ms),
		rate: pick[int](r, 0, 0, 1e6, 1e9), queue: pick(r, 10<<10, 200<<10),
	}
}

// simulate runs traffic both ways over a path that the seed picks.
func simulate(t *testing.T, seed uint64) {
	n := newNetwork(t, seed)
	r := n.random
	sizes, windows := []int{256, 1416, 8916}, []int{0, 3000, 64 << 10, MaxSpan}
	a, b := pair(randomLink(r), randomLink(r), pick(r, sizes...), pick(r, windows...), pick[uint64](r, 0, 1<<32-300, 1<<32-100_000))
	span := pick(r, ms, 100*ms, 5*time.Second)
	sometime := func() time.Duration { return time.Duration(r.Int64N(int64(span))) }
	for _, e := range []*end{a, b} {
		for range 1 + r.IntN(20) {
			n.after(sometime(), func() { n.write(e, 1+r.IntN(pick(r, 8, 3000, 200<<10))) })
		}
		for range r.IntN(3) {
			n.after(sometime(), func() { // the path changes, and the sender finds out later
				e.link.mss = pick(r, sizes...)
				n.after(sometime(), func() { e.Open(e.link.mss, ms, 0); n.transmit(e) })
			})
			n.after(sometime(), func() { e.Move(ms); n.transmit(e) })
			n.after(sometime(), func() { e.Grant(pick(r, windows...)) })
		}
		for range r.IntN(3) {
			n.after(sometime(), func() {
				e.Choke(true)
				n.transmit(e)
				n.after(sometime(), func() { e.Choke(false); n.transmit(e) })
			})
		}
	}
	n.finish(2*time.Hour, a, b)
	if ticks, datagrams := a.ticks+b.ticks, a.datagrams+b.datagrams; ticks > 4*datagrams {
		t.Errorf("%d timers ran for %d datagrams", ticks, datagrams)
	}
}

func TestSimulations(t *testing.T) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { simulate(t, seed) })
	}
}

// FuzzSimulation tries further seeds.
func FuzzSimulation(f *testing.F) {
	f.Add(uint64(1 << 40))
	f.Fuzz(simulate)
}

func TestCleanPathRetransmitsNothing(t *testing.T) {
	for _, delay := range []time.Duration{5 * us, 5 * ms} {
		n := newNetwork(t, 1)
		a, b := pair(&link{delay: delay}, &link{delay: delay}, 8916, MaxSpan, 1<<32-1<<20)
		n.write(a, 40<<20)
		n.write(b, 1<<20)
		n.finish(time.Second, a, b)
		if a.Retransmitted()+b.Retransmitted() != 0 {
			t.Errorf("delay %v: %d and %d retransmissions", delay, a.Retransmitted(), b.Retransmitted())
		}
	}
}

func TestOnlyWhatIsLostIsSentAgain(t *testing.T) {
	n := newNetwork(t, 1)
	a, b := pair(&link{delay: 100 * us, loss: 0.05}, &link{delay: 100 * us}, 1416, MaxSpan, 0)
	n.write(a, 8<<20)
	n.finish(time.Minute, a, b)
	if share := float64(a.Retransmitted()) / float64(a.datagrams); share < 0.04 || share > 0.07 {
		t.Errorf("with 5 %% loss, %.1f %% of the datagrams were retransmissions", 100*share)
	}
}

func TestSpanIsBoundedBehindALoss(t *testing.T) {
	n := newNetwork(t, 1)
	a, b := pair(&link{delay: ms}, &link{delay: ms}, 8916, MaxSpan, 0)
	var h Header
	for a.out.written < 3*MaxSpan {
		a.Write(contents(a.out.written, 8916))
		n.now += ms
		a.Tick(n.now)
		for a.Ready() {
			if count := a.NextData(n.now, &h, 1); h.Offset > 0 { // the first bytes never arrive
				b.Receive(n.now, &h, contents(h.Offset, count))
			}
		}
		if b.NextAck(n.now, Never, &h) {
			a.Receive(n.now, &h, nil)
		}
	}
	if a.out.sent != MaxSpan || b.Held() != MaxSpan {
		t.Errorf("sent %d bytes, and the receiver holds %d; want %d of each", a.out.sent, b.Held(), MaxSpan)
	}
}

func TestWindowIsObeyed(t *testing.T) {
	const window = 20 << 10
	n := newNetwork(t, 1)
	a, b := pair(&link{delay: ms}, &link{delay: ms}, 1416, window, 0)
	n.write(a, 1<<20)
	for !n.run(100 * us) {
		if cost := int(a.out.sent-a.out.acked) + a.InFlight()*Cost(0); cost > window {
			t.Fatalf("%d in flight, with a window of %d", cost, window)
		}
	}
	n.finish(0, a, b)
}

func TestFlowsShareABottleneck(t *testing.T) {
	const rate, measured = 12_500_000, 3 * time.Second
	for _, delay := range []time.Duration{50 * us, 2 * ms} {
		for _, queue := range []int{32 << 10, 256 << 10} {
			n := newNetwork(t, 1)
			shared := &link{delay: delay, rate: rate, queue: queue}
			// A little jitter keeps the flows from locking step with the queue, as no real ones do.
			a, b := pair(shared, &link{delay: delay, jitter: 100 * us}, 1416, MaxSpan, 0)
			c, d := pair(shared, &link{delay: delay, jitter: 100 * us}, 1416, MaxSpan, 0)
			n.write(a, 1<<30)
			n.run(300 * ms)
			n.write(c, 1<<30)
			before := b.got
			n.run(measured)
			first, second := float64(b.got-before)/measured.Seconds()/rate, float64(d.got)/measured.Seconds()/rate
			t.Logf("delay %v, queue %d: the flows get %.2f and %.2f of the link", delay, queue, first, second)
			if min(first, second) < 0.25 || first+second < 0.8 {
				t.Error("want 0.25 each and 0.8 together")
			}
		}
	}
}

func TestSilenceIsTimedAndProbesBackOff(t *testing.T) {
	n := newNetwork(t, 1)
	a, b := pair(&link{delay: 10 * us, loss: 1}, &link{delay: 10 * us}, 1416, MaxSpan, 0)
	n.write(a, 100)
	n.run(10 * time.Second)
	if stuck := a.StuckFor(); stuck < 10*time.Second-maxProbeInterval || stuck > 10*time.Second || a.datagrams > 70 {
		t.Errorf("after 10 s: stuck for %v, %d datagrams", stuck, a.datagrams)
	}
	before := a.StuckFor()
	n.now, n.events = n.now+time.Hour, nil // the process was stopped
	n.tick(a)
	if added := a.StuckFor() - before; added > 2*maxProbeInterval {
		t.Errorf("a pause of its own counted as %v of silence", added)
	}
	a.link.loss = 0
	n.finish(time.Second, a, b)
	if a.StuckFor() != 0 {
		t.Errorf("stuck for %v after the answer", a.StuckFor())
	}
}

func TestOnlyNewDataBreaksSilence(t *testing.T) {
	n := newNetwork(t, 1)
	a, b := pair(&link{delay: 10 * us, loss: 1}, &link{delay: 10 * us}, 1416, MaxSpan, 0)
	n.write(a, 100)
	for range 8 {
		n.write(b, 8)
		n.run(time.Second)
	}
	if a.StuckFor() < 7*time.Second || a.SilentFor() > time.Second+maxProbeInterval {
		t.Errorf("with a heartbeat each second: stuck for %v, silent for %v", a.StuckFor(), a.SilentFor())
	}
	n.run(10 * time.Second) // in which b repeats itself
	if a.SilentFor() < 10*time.Second {
		t.Errorf("10 s later: silent for %v", a.SilentFor())
	}
	a.link.loss = 0
	n.finish(time.Second, a, b)
	if a.SilentFor() != 0 {
		t.Errorf("silent for %v after the answer", a.SilentFor())
	}
}

func TestEndOfChokingIsSeenThoughLost(t *testing.T) {
	n := newNetwork(t, 1)
	a, b := pair(&link{delay: 10 * us}, &link{delay: 10 * us}, 1416, MaxSpan, 0)
	b.Choke(true)
	n.transmit(b)
	n.run(time.Minute)
	if !a.PeerChoked() || a.StuckFor() > maxProbeInterval {
		t.Fatalf("choked %v, stuck for %v; a peer that chokes and answers is not silent", a.PeerChoked(), a.StuckFor())
	}
	b.link.loss = 1
	b.Choke(false)
	n.transmit(b)
	b.link.loss = 0
	n.finish(time.Second, a, b)
	if a.PeerChoked() {
		t.Error("still choked")
	}
}

func TestImpossibleHeadersChangeNothing(t *testing.T) {
	for name, h := range map[string]Header{
		"an ack of bytes never sent":     {Number: 1, Ack: 1},
		"an echo of a number never used": {Number: 1, Echo: 1},
		"data beyond the span":           {Number: 1, Offset: MaxSpan - 7},
		"data at the end of the offsets": {Number: 1, Offset: 1<<64 - 4},
	} {
		a, _ := pair(&link{}, &link{}, 1416, MaxSpan, 0)
		before := fmt.Sprint(a.Conn)
		if got := a.Receive(time.Hour, &h, make([]byte, 8)); len(got) > 0 || fmt.Sprint(a.Conn) != before {
			t.Errorf("%s: delivered %d bytes, and left %+v", name, len(got), a.Conn)
		}
	}
}

func TestGapsAreBounded(t *testing.T) {
	const count = 2 * maxEarlyRanges
	for name, place := range map[string]func(int) int{
		"rising": func(i int) int { return i + 1 }, "falling": func(i int) int { return count - i },
	} {
		var c Conn
		number, got := uint64(0), 0
		feed := func(offset int) {
			number++
			got += len(c.Receive(time.Hour, &Header{Number: number, Offset: uint64(offset)}, contents(uint64(offset), 8)))
			for more := c.Buffered(); len(more) > 0; more = c.Buffered() {
				got += len(more)
			}
		}
		for i := range count {
			feed(16 * place(i))
		}
		if len(c.in.early) != maxEarlyRanges {
			t.Errorf("%s: %d gaps are tracked; want %d", name, len(c.in.early), maxEarlyRanges)
		}
		for offset := 0; offset <= 16*count; offset += 8 {
			feed(offset)
		}
		if got != 16*count+8 || c.Held() != 0 {
			t.Errorf("%s: delivered %d of %d bytes, and holds %d", name, got, 16*count+8, c.Held())
		}
	}
}

// The two take turns, as in an exchange between ranks, so each acknowledgement can ride on data.
func TestMessagesOfHalfTheFirstWindowNeedNoAcknowledgementsOfTheirOwn(t *testing.T) {
	a, b := pair(&link{delay: 5 * us}, &link{delay: 5 * us}, 1416, MaxSpan, 0)
	var h Header
	for turn, now := 0, time.Hour; turn < 40; turn, now, a, b = turn+1, now+10*us, b, a {
		a.Write(contents(a.out.written, 40<<10))
		count := a.NextData(now, &h, 44)
		if got := b.Receive(now+5*us, &h, contents(h.Offset, count)); len(got) != 40<<10 {
			t.Fatalf("turn %d: %d bytes arrived", turn, len(got))
		}
		if b.NextAck(now+5*us, now+5*us, &h) {
			if a.Receive(now+10*us, &h, nil); turn > 10 {
				t.Fatalf("turn %d still has an acknowledgement of its own", turn)
			}
		}
	}
}
