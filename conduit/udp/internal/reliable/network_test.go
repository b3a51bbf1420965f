package reliable

import (
	"bytes"
	"container/heap"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// The stream's bytes repeat with a prime period, so data that is misplaced by any likely distance shows.
const period = 1_000_003

var pattern = func() []byte {
	b := make([]byte, period)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return slices.Concat(b, b)
}()

func contents(offset uint64, n int) []byte { return pattern[offset%period:][:n] }

// holds reports whether b has the stream's n bytes from an offset.
func holds(b *buffer, offset uint64, n int) bool {
	run := b.run(offset, n)
	return bytes.Equal(run, contents(offset, len(run))) && (len(run) == n || holds(b, offset+uint64(len(run)), n-len(run)))
}

// link is one direction of a simulated path. Several flows may share it.
type link struct {
	loss, duplication float64
	outage            time.Duration // all is lost in a tenth of the spells of this length
	delay, jitter     time.Duration
	rate              int // bytes a second through a bottleneck; zero for none
	queue             int // bytes that may wait for it
	mss               int // longer datagrams vanish; zero for no limit

	freeAt time.Duration
}

// end drives a Conn as a conduit does, and checks what it delivers.
type end struct {
	Conn
	filter Filter
	peer   *end
	link   *link
	timer  time.Duration // of the earliest pending event for its deadline

	base              uint64 // the first offset
	total, wrote, got int
	datagrams, ticks  int
}

const backlog = 128 << 10

type event struct {
	at    time.Duration
	order int
	run   func()
}

type events []event

func (q events) Len() int      { return len(q) }
func (q events) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q events) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].order < q[j].order
}
func (q *events) Push(e any) { *q = append(*q, e.(event)) }
func (q *events) Pop() any {
	e := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return e
}

// network is a simulation with a clock of its own.
type network struct {
	t      *testing.T
	random *rand.Rand
	now    time.Duration
	events events
	order  int
}

func newNetwork(t *testing.T, seed uint64) *network {
	return &network{t: t, random: rand.New(rand.NewPCG(seed, 1)), now: time.Hour}
}

func (n *network) after(d time.Duration, run func()) {
	n.order++
	heap.Push(&n.events, event{n.now + max(d, 0), n.order, run})
}

// run reports whether all events ended within the time.
func (n *network) run(limit time.Duration) bool {
	stop := n.now + limit
	for len(n.events) > 0 {
		if n.events[0].at > stop {
			n.now = stop
			return false
		}
		e := heap.Pop(&n.events).(event)
		n.now = e.at
		e.run()
	}
	return true
}

// pair returns two open ends whose offsets and numbers start at base.
func pair(forth, back *link, mss, window int, base uint64) (a, b *end) {
	a, b = &end{link: forth}, &end{link: back}
	a.peer, b.peer = b, a
	for _, e := range []*end{a, b} {
		e.base, e.number, e.timer = base, base, Never
		e.in.next, e.out.acked, e.out.sent, e.out.written = base, base, base, base
		e.Grant(window)
		e.Open(mss, forth.delay+back.delay, window)
	}
	return a, b
}

// write gives e more to send.
func (n *network) write(e *end, count int) {
	e.total += count
	n.transmit(e)
}

func (n *network) transmit(e *end) {
	var h Header
	for {
		for e.wrote < e.total && e.Unsent() < backlog && !e.PeerChoked() {
			count := min(1+n.random.IntN(60<<10), e.total-e.wrote)
			e.Write(contents(e.base+uint64(e.wrote), count))
			e.wrote += count
		}
		if !e.Ready() {
			break
		}
		count := e.NextData(n.now, &h, 1+n.random.IntN(44))
		if count == 0 {
			n.t.Fatalf("Ready, but NextData has nothing: %+v", e.out)
		}
		if !holds(&e.out.stream, h.Offset, count) {
			n.t.Fatalf("sent wrong bytes at %d", h.Offset)
		}
		for h.More = 0; count > 0; count -= e.out.mss {
			n.send(e, h, min(count, e.out.mss))
			h.Number, h.Offset = h.Number+1, h.Offset+uint64(e.out.mss)
		}
	}
	if e.NextAck(n.now, n.now, &h) {
		n.send(e, h, 0)
	}
	if held := e.Held(); held > 2*MaxSpan+2*backlog+4*blockSize || e.out.sent-e.out.acked > MaxSpan {
		n.t.Fatalf("holds %d bytes, and has sent %d beyond the acknowledged", held, e.out.sent-e.out.acked)
	}
	if deadline := e.Deadline(); deadline < e.timer {
		e.timer = deadline
		n.after(deadline-n.now, func() {
			if e.timer == deadline {
				n.tick(e)
			}
		})
	}
}

func (n *network) tick(e *end) {
	e.timer = Never
	e.ticks++
	e.Tick(n.now)
	n.transmit(e)
	if e.Deadline() <= n.now { // a probe may have fallen due behind a loss
		e.Tick(n.now)
		n.transmit(e)
	}
	if e.Deadline() <= n.now {
		n.t.Fatalf("the timer spins: %+v", e.out)
	}
}

func (n *network) send(e *end, h Header, count int) {
	e.datagrams++
	h.Ranges = slices.Clone(h.Ranges)
	l, wait := e.link, time.Duration(0)
	if l.mss > 0 && count > l.mss || l.outage > 0 && pattern[n.now/l.outage%period] < 26 || n.random.Float64() < l.loss {
		return
	}
	if l.rate > 0 {
		if wait = max(l.freeAt-n.now, 0); wait.Seconds()*float64(l.rate) > float64(l.queue) {
			return
		}
		wait += time.Duration(count+100) * time.Second / time.Duration(l.rate)
		l.freeAt = n.now + wait
	}
	for again := true; again; again = n.random.Float64() < l.duplication {
		n.after(wait+l.delay+time.Duration(n.random.Int64N(int64(l.jitter)+1)), func() { n.arrive(e.peer, &h, count) })
	}
}

func (n *network) arrive(e *end, h *Header, count int) {
	if !e.filter.Admit(h.Number) {
		return
	}
	take := func(data []byte) bool {
		if e.got+len(data) > e.peer.wrote || !bytes.Equal(data, contents(e.base+uint64(e.got), len(data))) {
			n.t.Fatalf("delivered %d wrong bytes at %d, of %d written", len(data), e.got, e.peer.wrote)
		}
		e.got += len(data)
		return len(data) > 0
	}
	for take(e.Receive(n.now, h, contents(h.Offset, count))); take(e.Buffered()); {
	}
	n.transmit(e)
}

// finish runs until nothing more happens, and checks that all has arrived and nothing is held.
func (n *network) finish(limit time.Duration, ends ...*end) {
	n.t.Helper()
	quiet := n.run(limit)
	for i, e := range ends {
		if !quiet || e.peer.got != e.total {
			n.t.Fatalf("end %d: %d of %d bytes arrived, quiet %v: %+v", i, e.peer.got, e.total, quiet, e.out)
		}
		if e.Held() != 0 || e.InFlight() != 0 || e.out.inFlight != 0 || e.Deadline() != Never {
			n.t.Errorf("end %d, idle, holds %d bytes and %d flights, with deadline %v", i, e.Held(), e.InFlight(), e.Deadline())
		}
		lists := 8*(cap(e.out.stream.blocks)+cap(e.in.stream.blocks)) + 32*cap(e.out.flights) +
			16*(cap(e.out.arrived)+cap(e.out.resend)+cap(e.in.early))
		if lists > 4<<10 {
			n.t.Errorf("end %d, idle, keeps %d bytes of lists", i, lists)
		}
	}
}
