package udp

import (
	"slices"
	"time"

	"github.com/gogex/gogex/conduit/udp/internal/reliable"
)

// What an interface claims says nothing of the switches behind it, and virtual ones claim anything. So while bulk data flows
// to a peer with several links, the one in use is measured now and then, with a train of hellos sent back to back. The peer
// reports how much arrived and over how long, by its kernel's clock, so it does not matter when either rank gets to run. If the
// link is slow, the others get trains too, and the first to prove twice as fast takes the data.
const (
	trainBytes = 256 << 10
	// maxTrains is the most that are under way to a peer.
	maxTrains = 8
	// ampleRate, in Mbit/s, is well below what a rank can send by a link that does not hold it back.
	ampleRate = 4000
	// raceLimit ends a race whose reports do not come, or whose data never waits for dataTime.
	raceLimit = 2 * time.Second
	// dataTime is how long data must have waited for a link that loses its train, before its rate counts. It outlasts a recovery from loss.
	dataTime = 50 * time.Millisecond
	// Races need this much data and time between them, and more with each.
	firstRaceBytes, lastRaceBytes = 128 << 10, 8 << 20
	firstPause, lastPause         = 10 * time.Millisecond, 2 * time.Second
	// checkPause is how often an address that has fallen silent is tried, while there is traffic.
	checkPause = 500 * time.Millisecond
)

// contest is what a path keeps from race to race.
type contest struct {
	race      *raceState // nil between them
	races     int        // since a link last appeared
	raceAfter uint64     // an offset in the stream
	raceAt    time.Duration
	checkAt   time.Duration
	lastRate  int       // of the last train that left as fast as this rank could send it; zero if the link has had none
	arrivals  []arrival // of the peer's latest trains
}

type raceState struct {
	began, askAt time.Duration
	trains       []train // that have not been reported
	toBeat       int     // the rate of the link in use, in Mbit/s; zero until it is known

	// If that link has lost much of its train, the data shows all that it can carry.
	lossy        bool
	acked        uint64        // of the stream, at the start
	waited       time.Duration // for which the stream has had a backlog since, as a pause of the program is no fault of the link
	backlogSince time.Duration // zero if it has none
}

func (r *raceState) noteBacklog(has bool, now time.Duration) {
	if r.backlogSince != 0 {
		r.waited += now - r.backlogSince
	}
	if r.backlogSince = 0; has {
		r.backlogSince = now
	}
}

type train struct {
	index, bytes int           // index is its candidate's
	sentAt, took time.Duration // sentAt names it
	from         outlet        // its reports must not overtake it
}

// An arrival is what has come of a train.
type arrival struct {
	sentAt       uint64
	index, bytes uint32
	first, last  time.Duration
}

func megabits(bytes int, d time.Duration) int {
	return max(int(8000*time.Duration(bytes)/max(d, 1)), 1)
}

func (c *contest) raceSoon(acked uint64) {
	c.races, c.raceAfter, c.raceAt = 0, acked+firstRaceBytes, 0
}

// review looks for a better link. It has no timer, so an idle peer costs nothing. The caller holds p.mu.
func (c *endpoint) review(p *peer, now time.Duration) {
	switch path, r := &p.path, p.path.race; {
	case !path.answered:
	case r != nil && now > r.began+raceLimit:
		path.race = nil
	case r != nil && r.lossy && r.toBeat == 0:
		if r.waited >= dataTime {
			if c.challenge(p, megabits(int(p.conn.Acked()-r.acked), r.waited)); len(r.trains) == 0 {
				path.race = nil
			}
		}
	case r != nil:
		if now >= r.askAt { // again and again, since the train may have filled a queue
			r.askAt = now + max((now-r.began)/4, firstRetry)
			for i := range r.trains {
				c.sendCars(p, &r.trains[i], toReport, 1)
			}
		}
	case p.conn.Acked() >= path.raceAfter && now >= path.raceAt:
		c.beginRace(p, now)
	case now >= path.checkAt:
		path.checkAt = now + checkPause
		if now > path.raceAt+lastPause { // the link may have become so slow that the data for a race would take minutes
			path.raceAfter = min(path.raceAfter, p.conn.Acked()+2*trainBytes)
		}
		for i, to := range path.candidates {
			if to.size == 0 && to.roundTrip != 0 {
				c.greetOne(p, i, toCheck, now)
			}
		}
	}
}

func (c *endpoint) beginRace(p *peer, now time.Duration) {
	path := &p.path
	if next := c.nextRace.Load(); int64(now) < next || !c.nextRace.CompareAndSwap(next, int64(now+firstPause)) {
		// It is another peer's turn. Until this one's, what has won elsewhere is the best guess.
		fastest := int(c.fastest.Load())
		i := slices.IndexFunc(path.candidates, func(to candidate) bool { return to.size != 0 && to.link.near == fastest })
		if path.raceAt = time.Duration(next); path.races == 0 && fastest != 0 && i >= 0 && path.candidates[path.chosen].link.near != fastest {
			c.crown(p, i)
		}
		return
	}
	path.raceAfter = p.conn.Acked() + min(uint64(4*firstRaceBytes)<<(2*path.races), lastRaceBytes)
	path.raceAt, path.races = now+min(firstPause<<path.races, lastPause), min(path.races+1, 16)
	rivals := false
	for i, to := range path.candidates {
		switch {
		case to.link == path.candidates[path.chosen].link:
		case to.size == 0:
			c.greetOne(p, i, toCheck, now)
		default:
			rivals = true
		}
	}
	if rivals {
		path.race = &raceState{began: now, acked: p.conn.Acked()}
		c.sendTrain(p, path.chosen)
	}
}

func (c *endpoint) sendTrain(p *peer, index int) {
	size, r := p.path.candidates[index].size, p.path.race
	count := max(min(trainBytes, p.conn.PeerWindow()/2)/size, 1)
	from := c.sockets.outletFor(p.path.candidates[index].binding, count*reliable.Cost(size))
	t := train{index: index, bytes: count * size, sentAt: clock(), from: from}
	for ; count > 0; count -= perBatch(size) {
		c.sendCars(p, &t, toFill, min(count, perBatch(size)))
	}
	t.took = clock() - t.sentAt
	c.sendCars(p, &t, toReport, 1)
	r.trains, r.askAt = append(r.trains, t), t.sentAt+t.took+firstRetry
}

func (c *endpoint) sendCars(p *peer, t *train, why purpose, count int) {
	to := &p.path.candidates[t.index]
	g := greeting{clock: uint64(t.sentAt), address: uint32(t.index), size: uint32(to.size), purpose: why}
	if why == toReport {
		g.size = uint32(dataAt + p.out.overhead())
	}
	_ = c.sendGreetings(p, &t.from, c.routeTo(to), kindHello, g, int(g.size), count) // a link that fails loses
}

// arrivalOf returns the record of the train that a hello belongs to.
func (c *contest) arrivalOf(g greeting) *arrival {
	i := slices.IndexFunc(c.arrivals, func(a arrival) bool { return a.sentAt == g.clock && a.index == g.address })
	if i < 0 {
		c.arrivals = append(slices.Delete(c.arrivals, 0, len(c.arrivals)/maxTrains), arrival{sentAt: g.clock, index: g.address})
		i = len(c.arrivals) - 1
	}
	return &c.arrivals[i]
}

func (a *arrival) add(bytes uint32, at time.Duration) {
	if a.bytes == 0 {
		a.first = at
	}
	a.bytes, a.last = a.bytes+bytes, max(a.last, at)
}

// reported takes the welcome that says what came of a train.
func (c *endpoint) reported(p *peer, g greeting, now time.Duration) {
	path, r := &p.path, p.path.race
	if r == nil {
		return
	}
	i := slices.IndexFunc(r.trains, func(t train) bool { return t.index == int(g.address) && uint64(t.sentAt) == g.clock })
	if i < 0 {
		return
	}
	t, spread := r.trains[i], time.Duration(g.spread)
	r.trains = slices.Delete(r.trains, i, i+1)
	rate, percent := megabits(int(g.size), max(spread, t.took)), 100*int(g.size)/t.bytes
	switch to := path.candidates[t.index]; {
	case t.index != path.chosen:
		// A short burst proves little, but a link with a short queue passes no more. So it gets a trial, which other peers do not follow.
		if rate > 2*r.toBeat && percent >= 10 {
			if r.lossy {
				path.holdDown(path.candidates[path.chosen].link, now)
			}
			if c.crown(p, t.index); percent >= 50 {
				c.fastest.Store(int64(to.link.near))
			}
		}
	case percent < 90: // its queue is full or it is faulty
		r.lossy = true
		return
	case spread > 2*t.took:
		c.challenge(p, rate)
	default: // this rank was the limit. That is the link's doing, as a tunnel's may be, if it is low twice in a row
		if best := max(rate, path.lastRate); path.lastRate != 0 && best < ampleRate {
			c.challenge(p, best)
		}
		path.lastRate = rate
	}
	if len(r.trains) == 0 {
		path.race = nil
	}
}

// challenge sends a train by each other link that does not itself claim to be too slow, as a management network may.
func (c *endpoint) challenge(p *peer, toBeat int) {
	path, r := &p.path, p.path.race
	r.toBeat = toBeat
	for i, to := range path.candidates {
		runs := slices.ContainsFunc(r.trains, func(t train) bool { return path.candidates[t.index].link == to.link })
		if !runs && to.size != 0 && to.link != path.candidates[path.chosen].link && (to.speed == 0 || to.speed > 2*toBeat) && len(r.trains) < maxTrains {
			c.sendTrain(p, i)
		}
	}
}

// crown moves the data to a link that has won. It is measured again soon, in case that was luck.
func (c *endpoint) crown(p *peer, index int) {
	path := &p.path
	for i := range path.candidates {
		to := &path.candidates[i]
		to.beaten = to.link != path.candidates[index].link && (to.beaten || to.link == path.candidates[path.chosen].link)
	}
	c.choose(p, index, 0)
	path.raceAfter, path.races = p.conn.Acked()+firstRaceBytes, min(path.races, 3)
	path.raceAt = min(path.raceAt, clock()+firstPause<<path.races)
}
