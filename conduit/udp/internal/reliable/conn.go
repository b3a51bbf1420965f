// Package reliable turns datagrams that may be lost, repeated or reordered into a byte stream each way.
//
// It is a state machine with no sockets, no clock and no locks: the caller passes in the time and what has arrived,
// and asks what to send. Bytes are delivered exactly once and in order. Each end holds at most [MaxSpan] bytes for
// the network's sake, besides those that the caller has written and that have not yet been sent.
//
// Every datagram has a fresh number, retransmissions too, so an acknowledgement says exactly which one it answers.
// Data is named by its offset in the stream, so a retransmission can be cut to a smaller path. Neither wraps.
package reliable

import "time"

// Header is what a datagram carries besides its data. It may stand for a run: datagrams whose numbers and data follow
// one another, and which are otherwise alike.
type Header struct {
	Number uint64
	More   int    // datagrams in the run after the first
	Offset uint64 // of the data in the stream
	Ack    uint64 // every byte before this has arrived
	Echo   uint64 // the highest Number that has arrived
	Delay  uint32 // microseconds since it did
	Window uint32 // the receiver's credit: how much may be in flight, by Cost
	Flags  Flags
	Ranges []Range // bytes beyond Ack that have arrived, highest first; only in a datagram with no data
}

func (h *Header) last() uint64 { return h.Number + uint64(h.More) }

// Flags are the bits of a Header.
type Flags uint8

// The flags.
const (
	Urgent    Flags = 1 << iota // acknowledge at once
	Choked                      // see Conn.Choke
	Gaps                        // bytes beyond Ack have arrived, so without Ranges an Echo proves no loss
	Reordered                   // datagrams have arrived out of order
)

const (
	// MaxSpan bounds the distance from the first byte not acknowledged to the last one sent.
	MaxSpan = 8 << 20
	// MaxRanges is the most ranges in a Header.
	MaxRanges = 64
	// Never is the deadline when nothing is pending.
	Never = time.Duration(1 << 62)

	// datagramCost is about what Linux charges a socket's buffer for a datagram, beyond its bytes.
	datagramCost = 832
)

// Cost returns what a datagram with some data counts against a window.
func Cost(data int) int { return data + datagramCost }

// Conn is one end. Times are on any clock that does not go back.
type Conn struct {
	out    sender
	in     receiver
	number uint64 // of the last datagram
}

// Open lets c send, in datagrams with at most mss bytes of data. It is called again whenever the path changes.
// rtt and window are first estimates.
func (c *Conn) Open(mss int, rtt time.Duration, window int) { c.out.open(mss, rtt, window) }

// Move is for when c has been opened on another link. It forgets the old one's speed, and sends again what was on its way there.
func (c *Conn) Move(rtt time.Duration) { c.out.move(rtt) }

// PeerWindow returns the credit that the peer gives.
func (c *Conn) PeerWindow() int { return c.out.window }

// TakeNumber returns a number for a datagram of the caller's own.
func (c *Conn) TakeNumber() uint64 {
	c.number++
	return c.number
}

// NextNumber returns that of the next datagram.
func (c *Conn) NextNumber() uint64 { return c.number + 1 }

// Write adds to the stream. The caller bounds Unsent.
func (c *Conn) Write(data []byte) {
	c.Store(c.Reserve(len(data)), data)
}

// Reserve adds n bytes to the stream, and returns their offset. The caller holds them, or calls Store.
func (c *Conn) Reserve(n int) (offset uint64) {
	c.out.written += uint64(n)
	return c.out.written - uint64(n)
}

// Store gives c bytes that were reserved, not all of which have been acknowledged.
func (c *Conn) Store(offset uint64, data []byte) { c.out.stream.write(offset, data) }

// Stored returns from 1 to n of the bytes at an offset, which were written or stored.
func (c *Conn) Stored(offset uint64, n int) []byte { return c.out.stream.run(offset, n) }

// Acked returns the offset before which no byte will be sent again.
func (c *Conn) Acked() uint64 { return c.out.acked }

// WorthWaiting reports whether n more bytes could not all go now, but could once some in flight are acknowledged.
func (c *Conn) WorthWaiting(n int) bool { return c.out.worthWaiting(n) }

// Unsent returns the bytes written that have never been sent.
func (c *Conn) Unsent() int { return int(c.out.written - c.out.sent) }

// InFlight returns the number of datagrams whose fate is unknown.
func (c *Conn) InFlight() int { return len(c.out.flights) - c.out.head }

// Grant sets the credit that c gives its peer from now on.
func (c *Conn) Grant(window int) { c.in.window = uint32(window) }

// Choke sets a flag that the peer sees as PeerChoked. Its clearing is sure to be seen.
func (c *Conn) Choke(on bool) {
	if c.in.choked != on {
		c.in.choked, c.in.ackAt = on, atOnce
	}
}

// PeerChoked returns the peer's flag.
func (c *Conn) PeerChoked() bool { return c.out.choked }

// StuckFor returns for how long probes have gone unanswered. Time for which Tick was overdue does not count.
func (c *Conn) StuckFor() time.Duration { return c.out.stuckFor }

// SilentFor is the part of StuckFor in which no new data has come either. A peer that is busy with what it has read
// acknowledges nothing more, but may send heartbeats. One that is deaf can send only until its window is full.
func (c *Conn) SilentFor() time.Duration { return min(c.out.stuckFor, c.out.silentFor) }

// Retransmitted returns the number of datagrams that have carried data again.
func (c *Conn) Retransmitted() uint64 { return c.out.retransmitted }

// Receive takes a datagram or a run that has not been seen before (see [Filter]). It returns the part of data that is next in
// the stream; the caller then calls Buffered until that is empty.
func (c *Conn) Receive(now time.Duration, h *Header, data []byte) []byte {
	if h.Ack > c.out.sent || h.Echo > c.number || !c.in.admits(h.Offset, len(data)) {
		return nil
	}
	if h.last() > c.in.echo { // else its news is stale
		c.out.acknowledged(now, h, c.number)
	}
	if data = c.in.receive(now, h, data); len(data) > 0 {
		c.out.silentFor = 0
	}
	return data
}

// Buffered returns bytes that are now next in the stream, having come early. They are valid until the next call of
// Buffered or Receive.
func (c *Conn) Buffered() []byte { return c.in.buffered() }

// Ready reports whether there is data to send and enough room to be worth it.
func (c *Conn) Ready() bool { return c.out.ready() }

// NextData fills in the next run of data, of so many datagrams at most, and returns its bytes: 0 unless the windows
// allow some. Each datagram but the last has mss bytes.
func (c *Conn) NextData(now time.Duration, h *Header, most int) int {
	run, count, flags := c.out.next(now, c.number+1, most)
	if count == 0 {
		return 0
	}
	c.fill(now, h, flags)
	h.Offset, h.More = run.Start, count-1
	c.number = h.last()
	if len(c.in.early) == 0 {
		c.in.acked()
	}
	return run.len()
}

// NextAck fills in a datagram with no data, if one is due by the given time.
func (c *Conn) NextAck(now, by time.Duration, h *Header) bool {
	ping := c.out.probeDue && c.InFlight() == 0
	if c.out.mss == 0 || !ping && (c.in.ackAt == 0 || c.in.ackAt > by) {
		return false
	}
	c.fill(now, h, 0)
	if ping {
		h.Flags |= Urgent
		c.out.probeDue = false
	}
	for i := len(c.in.early) - 1; i >= 0 && len(h.Ranges) < MaxRanges; i-- {
		h.Ranges = append(h.Ranges, c.in.early[i])
	}
	c.in.acked()
	return true
}

func (c *Conn) fill(now time.Duration, h *Header, flags Flags) {
	in := &c.in
	if in.choked {
		flags |= Choked
	}
	if len(in.early) > 0 {
		flags |= Gaps
	}
	if in.reordered {
		flags |= Reordered
	}
	*h = Header{
		Number: c.TakeNumber(), Ack: in.next, Echo: in.echo, Window: in.window, Flags: flags, Ranges: h.Ranges[:0],
		Delay: uint32(min(max(now-in.echoAt, 0), time.Hour) / time.Microsecond),
	}
}

// Tick runs the timers. The caller then sends what there is to send.
func (c *Conn) Tick(now time.Duration) { c.out.tick(now, c.number) }

// Deadline returns when Tick or NextAck next has work.
func (c *Conn) Deadline() time.Duration {
	deadline := c.out.deadline()
	if c.in.ackAt != 0 && c.out.mss != 0 {
		return min(deadline, c.in.ackAt)
	}
	return deadline
}

// Held returns the bytes of buffer that c holds.
func (c *Conn) Held() int { return c.out.stream.held() + c.in.stream.held() }
