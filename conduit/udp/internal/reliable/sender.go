package reliable

import "time"

const (
	// reorderThreshold is how many later datagrams must arrive before one counts as lost, on a path that has never
	// reordered. It is TCP's three duplicate acknowledgements. On other paths only time tells.
	reorderThreshold = 3
	// maxProbeInterval caps the doubling of the time between probes.
	maxProbeInterval = 200 * time.Millisecond
	// worthSending is the room, by Cost, for which a sender with data in flight waits. Filling each sliver of
	// window as it opens would break batches into ever smaller ones.
	worthSending = 96 << 10
	// Below smallWindow, by Cost, a sender asks for the acknowledgements that it needs to keep going.
	smallWindow = 2*(ackEvery*datagramCost+ackEveryBytes) + worthSending
	// keptEntries is how long a list may stay allocated while the connection is idle.
	keptEntries = 64
)

// flight is a datagram of data that has been sent.
type flight struct {
	number uint64
	offset uint64
	sentAt time.Duration
	length int32 // zero once its fate is known
}

func (f *flight) bytes() Range { return Range{f.offset, f.offset + uint64(f.length)} }

type sender struct {
	stream               buffer
	acked, sent, written uint64
	arrived              ranges // beyond acked
	resend               ranges

	flights  []flight // in order of number, from head on
	head     int
	inFlight int // by Cost

	mss        int // zero before open
	window     int
	choked     bool
	congestion congestion
	pacer      pacer
	rtt        rtt

	echo      uint64 // the highest number whose predecessors' fates the peer has told
	reordered bool
	lossAt    time.Duration // when the oldest overtaken flight counts as lost; zero if none is

	quietSince    time.Duration // the last send of data, probe or sign of progress
	probes        int           // since the last sign of progress
	probeDue      bool
	stuckFor      time.Duration
	silentFor     time.Duration // since new data came, of which only as much as stuckFor counts
	retransmitted uint64
}

func (s *sender) open(mss int, rtt time.Duration, window int) {
	if s.mss == 0 {
		s.window = window
		s.rtt.sample(rtt)
	}
	s.mss = mss
	s.congestion.setUnit(Cost(mss))
}

func (s *sender) move(roundTrip time.Duration) {
	for _, f := range s.flights[s.head:] {
		if bytes := (Range{max(f.offset, s.acked), f.bytes().End}); bytes.len() > 0 {
			s.resend.add(bytes)
		}
	}
	s.flights, s.head, s.inFlight, s.lossAt, s.probes, s.probeDue = s.flights[:0], 0, 0, 0, 0, false
	s.rtt, s.congestion, s.pacer = rtt{}, congestion{}, pacer{}
	s.rtt.sample(roundTrip)
	s.congestion.setUnit(Cost(s.mss))
}

func (s *sender) limit() int { return min(s.congestion.window, s.window) }

// cost is Cost for bytes that may fill several datagrams.
func (s *sender) cost(bytes int) int { return bytes + (bytes+s.mss-1)/s.mss*datagramCost }

func (s *sender) worthWaiting(n int) bool {
	if s.inFlight == 0 || s.rtt.least >= paceFrom || s.limit() < 2*s.cost(n) {
		return false
	}
	want := s.inFlight + s.cost(int(s.written-s.sent)+n)
	s.congestion.limited = s.congestion.limited || want > s.congestion.window
	return want > s.limit()
}

// pending returns the next bytes to send: lost ones first.
func (s *sender) pending() Range {
	if len(s.resend) > 0 {
		return s.resend[0]
	}
	return Range{s.sent, min(s.written, s.acked+MaxSpan)}
}

func (s *sender) ready() bool {
	if s.mss == 0 {
		return false
	}
	if s.probeDue && s.inFlight > 0 {
		return true
	}
	bytes := s.pending().len()
	if s.pacer.waiting {
		s.congestion.limited = s.congestion.limited || bytes > 0
		return false
	}
	if bytes == 0 || s.inFlight == 0 {
		return bytes > 0
	}
	want := min(s.cost(bytes), worthSending, max(s.limit()/3, Cost(s.mss)))
	if s.inFlight+want > s.congestion.window {
		s.congestion.limited = true
	}
	return s.inFlight+want <= s.limit()
}

// next picks the data of up to most datagrams, if there is any that may go.
func (s *sender) next(now time.Duration, number uint64, most int) (run Range, count int, flags Flags) {
	bytes := s.pending()
	probe := s.probeDue && s.inFlight > 0
	if probe {
		// The oldest data is the likeliest to be needed, and the answer tells the fate of all the rest.
		s.probeDue, bytes, flags, most = false, s.flights[s.head].bytes(), Urgent, 1
		bytes.Start = max(bytes.Start, s.acked)
	}
	if s.head > 0 && len(s.flights)+most > cap(s.flights) {
		s.flights, s.head = s.flights[:copy(s.flights, s.flights[s.head:])], 0
	}
	wasIdle := s.inFlight == 0 && s.stuckFor == 0
	for run = (Range{bytes.Start, bytes.Start}); count < most && run.End < bytes.End; count++ {
		n := min(int(bytes.End-run.End), s.mss)
		if !probe && !s.mayGo(n) {
			break
		}
		s.pacer.sent(now, Cost(n), &s.congestion, &s.rtt)
		s.flights = append(s.flights, flight{number: number + uint64(count), offset: run.End, sentAt: now, length: int32(n)})
		s.inFlight += Cost(n)
		run.End += uint64(n)
	}
	switch {
	case count == 0:
		return run, 0, 0
	case run.Start == s.sent:
		s.sent = run.End
	default:
		s.retransmitted += uint64(count)
		if !probe {
			s.resend.dropBefore(run.End)
		}
	}
	if wasIdle {
		s.probes = 0 // any so far only asked about a choke, and were answered
	}
	if s.probes == 0 {
		s.quietSince = now
	}
	if s.inFlight+Cost(s.mss) > s.limit()/2 && s.limit() < smallWindow {
		flags = Urgent // the window would run out before an answer was due
		// It must grow, or each message of this length would cost a datagram in answer for ever.
		s.congestion.limited = s.congestion.limited || s.congestion.window <= s.window
	}
	return run, count, flags
}

// mayGo reports whether the windows and the pace allow a datagram of n bytes.
func (s *sender) mayGo(n int) bool {
	if s.inFlight > 0 && s.inFlight+Cost(n) > s.limit() {
		s.congestion.limited = s.congestion.limited || s.congestion.window <= s.window
		return false
	}
	s.congestion.limited = s.congestion.limited || s.pacer.waiting
	return !s.pacer.waiting
}

// acknowledged takes the news in a header. latest is the number of the last datagram sent.
func (s *sender) acknowledged(now time.Duration, h *Header, latest uint64) {
	s.window, s.reordered = int(h.Window), h.Flags&Reordered != 0
	s.choked = h.Flags&Choked != 0
	if s.inFlight == 0 {
		s.quietSince, s.stuckFor = now, 0
		if !s.choked {
			s.probes, s.probeDue = 0, false
		}
	}
	conclusive := h.Flags&Gaps == 0 || len(h.Ranges) > 0
	if h.Ack <= s.acked && len(h.Ranges) == 0 && (h.Echo <= s.echo || !conclusive) {
		return
	}
	if conclusive {
		s.echo = max(s.echo, h.Echo)
	}
	if h.Ack > s.acked {
		s.acked = h.Ack
		s.arrived.dropBefore(s.acked)
		s.resend.dropBefore(s.acked)
		if s.stream.dropBefore(s.acked); s.acked == s.written {
			s.stream.clear()
		}
	}
	for _, r := range h.Ranges {
		if r.Start >= s.acked && r.Start < r.End && r.End <= s.sent {
			s.arrived.add(r)
			s.resend.remove(r)
		}
	}
	s.settle(now, h, latest)
}

// settle decides the fate of the flights that the peer has had the chance to see. h is nil on a timer.
func (s *sender) settle(now time.Duration, h *Header, latest uint64) {
	s.lossAt = 0
	for i := s.head; i < len(s.flights); i++ {
		f := &s.flights[i]
		if f.length == 0 {
			continue
		}
		bytes, cost := f.bytes(), Cost(int(f.length))
		bytes.Start = max(bytes.Start, s.acked)
		if bytes.len() == 0 || s.arrived.covers(bytes) {
			if h != nil && f.number == h.Echo {
				s.rtt.sample(now - f.sentAt - time.Duration(h.Delay)*time.Microsecond)
			}
			s.congestion.delivered(cost, f.number, &s.rtt)
			s.quietSince, s.probes, s.probeDue, s.stuckFor = now, 0, false, 0
		} else if f.number > s.echo {
			break
		} else if lostAt := f.sentAt + s.rtt.lossDelay(); now >= lostAt || !s.reordered && s.echo-f.number >= reorderThreshold {
			s.congestion.lost(f.number, latest, &s.rtt)
			s.resend.add(bytes)
		} else {
			if s.lossAt == 0 {
				s.lossAt = lostAt
			}
			continue
		}
		s.inFlight -= cost
		f.length = 0
	}
	for s.head < len(s.flights) && s.flights[s.head].length == 0 {
		s.head++
	}
	if s.head == len(s.flights) {
		s.flights, s.head = s.flights[:0], 0
		if s.acked == s.written && cap(s.flights) > keptEntries {
			s.flights, s.arrived, s.resend = nil, nil, nil
		}
	}
}

// probeInterval is how long the peer may be quiet before it is asked again.
func (s *sender) probeInterval() time.Duration {
	base := s.rtt.timeout()
	return min(base<<min(s.probes, 20), max(base, maxProbeInterval))
}

func (s *sender) deadline() time.Duration {
	if s.pacer.waiting {
		return min(s.pacer.due, s.recoveryDeadline())
	}
	return s.recoveryDeadline()
}

func (s *sender) recoveryDeadline() time.Duration {
	switch {
	case s.lossAt != 0:
		return s.lossAt
	case s.mss != 0 && (s.inFlight > 0 || s.choked):
		return s.quietSince + s.probeInterval()
	}
	return Never
}

func (s *sender) tick(now time.Duration, latest uint64) {
	s.pacer.waiting = s.pacer.waiting && now < s.pacer.due
	switch {
	case now < s.recoveryDeadline():
	case s.lossAt != 0:
		s.settle(now, nil, latest)
	default:
		waited := min(now-s.quietSince, 2*s.probeInterval())
		s.stuckFor, s.silentFor = s.stuckFor+waited, s.silentFor+waited
		s.quietSince, s.probeDue = now, true
		s.probes++
	}
}
