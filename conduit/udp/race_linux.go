package udp

import (
	"slices"
	"time"

	"github.com/gogex/gogex/conduit/udp/internal/reliable"
)

// What an interface claims says nothing of the switches behind it, and virtual ones claim anything. So while bulk data flows
// to a peer with several links, they race now and then. Each carries steps of hellos, and its next step goes when the last
// has been answered. The link in use is also credited with the data that it delivers meanwhile. The same two processes serve
// all runners, so a delay of theirs can cause a tie, but favours no link.
const (
	// A race ends when a link has carried raceGoal bytes. Data moves there if its own link has not carried half as many.
	raceGoal = 896 << 10
	// raceLimit ends one that loss has stopped.
	raceLimit = 2 * time.Second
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
	raceAfter uint64
	raceAt    time.Duration
	checkAt   time.Duration
	rate      int // of the link in use in the last race, in Mbit/s; zero if it has run none
}

type raceState struct {
	began   time.Duration
	acked   uint64   // of the stream, at the start
	runners []runner // the link in use is first
}

type runner struct {
	index            int // of its candidate
	carried, pending int
	sentAt           time.Duration // of the pending step
}

func (c *contest) raceSoon(acked uint64) { c.races, c.raceAfter, c.raceAt = 0, acked+firstRaceBytes, 0 }

// review looks for a better link. It has no timer, so an idle peer costs nothing. The caller holds p.mu.
func (c *endpoint) review(p *peer, now time.Duration) {
	switch path := &p.path; {
	case !path.answered:
	case path.race != nil:
		c.judge(p, now)
	case p.conn.Acked() >= path.raceAfter && now >= path.raceAt:
		c.beginRace(p, now)
	case now >= path.checkAt:
		path.checkAt = now + checkPause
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
		if path.raceAt = time.Duration(next); path.favourite < 0 && fastest != 0 && i >= 0 {
			path.favourite = i
			c.choose(p, i, 0)
		}
		return
	}
	path.raceAfter = p.conn.Acked() + min(uint64(4*firstRaceBytes)<<(2*path.races), lastRaceBytes)
	path.raceAt, path.races = now+min(firstPause<<path.races, lastPause), min(path.races+1, 16)

	r, others := &raceState{began: now, acked: p.conn.Acked(), runners: []runner{{index: path.chosen}}}, false
	for i, to := range path.candidates {
		switch {
		case slices.ContainsFunc(r.runners, func(other runner) bool { return path.candidates[other.index].link == to.link }):
		case to.size == 0:
			c.greetOne(p, i, toCheck, now)
		default:
			// A management network is spared, unless the link in use has proved slower than that claims to be.
			if others = true; to.speed == 0 || to.speed >= path.candidates[path.chosen].speed || path.rate != 0 && to.speed > 2*path.rate {
				r.runners = append(r.runners, runner{index: i})
			}
		}
	}
	if others {
		path.race = r
		for i := range r.runners {
			c.step(p, &r.runners[i], now)
		}
	}
}

// step sends twice as much as the last did, within a share of the peer's buffer.
func (c *endpoint) step(p *peer, r *runner, now time.Duration) {
	size := p.path.candidates[r.index].size
	room := max(p.conn.PeerWindow()/4/reliable.Cost(size), 1)
	count := min(max(2*r.pending/size, perBatch(size)), room)
	for r.pending, r.sentAt = count*size, now; count > 0; count -= perBatch(size) {
		why := toFill
		if count <= perBatch(size) {
			why = toFinish
		}
		c.sendStep(p, r, why, min(count, perBatch(size)), now)
	}
}

func (c *endpoint) sendStep(p *peer, r *runner, why purpose, count int, now time.Duration) {
	to := &p.path.candidates[r.index]
	g := greeting{clock: uint64(now), address: uint32(r.index), purpose: why}
	_ = c.sendGreetings(p, c.routeTo(to), kindHello, g, to.size, count) // a link that fails loses
}

// stepped takes the welcome that ends a step.
func (c *endpoint) stepped(p *peer, index int, sentAt, now time.Duration) {
	r := p.path.race
	if r == nil {
		return
	}
	i := slices.IndexFunc(r.runners, func(x runner) bool { return x.index == index && sentAt >= x.sentAt })
	if i < 0 {
		return
	}
	r.runners[i].carried += r.runners[i].pending
	if c.judge(p, now); p.path.race == nil {
		return
	}
	if first := &r.runners[0]; i > 0 && first.sentAt < r.runners[i].sentAt {
		c.sendStep(p, first, toFinish, 1, now) // so that one lost datagram does not lose it the race
	}
	c.step(p, &r.runners[i], now)
}

// judge ends a race that has a winner, or has run out of time.
func (c *endpoint) judge(p *peer, now time.Duration) {
	path, r := &p.path, p.path.race
	own := r.runners[0].carried + int(p.conn.Acked()-r.acked)
	best := slices.MaxFunc(r.runners, func(a, b runner) int { return a.carried - b.carried })
	if max(own, best.carried) < raceGoal && now < r.began+raceLimit {
		return
	}
	path.race, path.rate = nil, max(8*own/int(max((now-r.began).Microseconds(), 1)), 1)
	if best.carried > 2*own && best.carried >= raceGoal/2 {
		c.choose(p, best.index, 0)
		c.fastest.Store(int64(path.candidates[path.chosen].link.near))
	}
	if len(r.runners) > 1 {
		path.favourite = path.chosen
	}
}
