package udp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/conduit/udp/internal/reliable"
)

// A rank finds its way to a peer by sending hellos, padded to several sizes, to all its addresses. Data takes the first
// that answers, and moves if a better one does. The largest welcome picks the size. Nothing is fragmented and no ICMP is
// needed. Each direction searches for itself, and again whenever data goes unanswered, in case the path has changed.
const (
	firstRetry, lastRetry = 2 * time.Millisecond, 250 * time.Millisecond
	// upgradeRounds is how often sizes above the first that worked are tried, as they may only have been lost.
	upgradeRounds = 5
	// A new search begins when data has been stuck for suspectAfter.
	suspectAfter = 200 * time.Millisecond
	// A search rests from its answer for restTrips round trips, within these bounds. A hello makes the peer search too,
	// so with less rest overloaded ranks would keep each other overloaded.
	restTrips, leastRest, mostRest = 16, time.Second, 15 * time.Second
	// A link that has failed the data is held down: while another answers, it counts as silent. That doubles within these bounds.
	firstHold, lastHold = time.Second, 32 * time.Second
)

type path struct {
	candidates []candidate
	several    bool // they are on more than one link
	chosen     int
	route      route
	size       int // of a datagram; zero before the first welcome

	began    time.Duration // the latest search
	expected bool          // the peer is known to be running, so silence soon means a blocked path
	answered bool          // in that search
	rounds   int
	waited   time.Duration // in that search, not counting time for which this rank did not poll
	retryAt  time.Duration

	suspect   int           // the candidate that had the data when it began; -1 if none, or once its link has answered
	firstSent time.Duration // when the first hello to be answered left

	roundTrip time.Duration // of the latest first welcome
	restUntil time.Duration

	contest
}

func (p *path) search(now time.Duration) {
	p.began, p.answered, p.rounds, p.waited, p.retryAt, p.race = now, false, 0, 0, now, nil
	if p.suspect = p.chosen; p.size == 0 {
		p.suspect = -1
	}
	for i := range p.candidates {
		p.candidates[i].size = 0
	}
}

// searchAgain begins a search, unless one is under way or has only just ended.
func (p *path) searchAgain(now time.Duration) {
	if p.answered && now >= p.restUntil {
		p.search(now)
	}
}

// holdDown keeps data off a link that failed it at some time.
func (p *path) holdDown(l link, at time.Duration) {
	for i := range p.candidates {
		if to := &p.candidates[i]; to.link == l {
			if to.hold = min(max(2*to.hold, firstHold), lastHold); at > to.heldUntil+lastHold {
				to.hold = firstHold
			}
			to.heldUntil = at + to.hold
		}
	}
}

// beatsChosen reports whether data should move to a candidate that answers.
func (p *path) beatsChosen(index int) bool {
	to, chosen, now := p.candidates[index], p.candidates[p.chosen], clock()
	return cmp.Or(order(now >= to.heldUntil, now >= chosen.heldUntil), to.compare(chosen)) < 0
}

// wanted reports whether the search has more to learn about a candidate.
func (p *path) wanted(index int) bool {
	c := &p.candidates[index]
	return c.size < c.sizeFor(c.mtu) && (!p.answered || index == p.chosen || p.beatsChosen(index))
}

// greet sends a round of hellos. The caller holds p.mu.
func (c *endpoint) greet(p *peer, now time.Duration) {
	path, why := &p.path, toSearch
	if path.answered {
		why = toCheck
	}
	for i := range path.candidates {
		if path.wanted(i) {
			c.greetOne(p, i, why, now)
		}
	}
	wait := min(max(firstRetry<<min(path.rounds, 16), path.roundTrip), lastRetry)
	path.rounds++
	path.waited += wait
	path.retryAt = now + wait
	if path.answered && path.rounds >= upgradeRounds {
		path.retryAt = reliable.Never
	}
}

// greetOne sends a candidate a hello of each size that it has yet to pass.
func (c *endpoint) greetOne(p *peer, index int, why purpose, now time.Duration) {
	to := &p.path.candidates[index]
	for i, mtu := range append([]int{to.mtu}, commonMTUs...) {
		if size := to.sizeFor(mtu); size >= leastSize && size > to.size && (i == 0 || mtu < to.mtu) {
			g := greeting{clock: uint64(now), address: uint32(index), size: uint32(size), purpose: why}
			to.failure = c.sendGreeting(p, c.routeTo(to), kindHello, g, size)
		}
	}
}

func (c *endpoint) sendGreeting(p *peer, to route, k kind, g greeting, size int) error {
	from := c.sockets.outletFor(to.binding, reliable.Cost(size))
	return c.sendGreetings(p, &from, to, k, g, size, 1)
}

// sendGreetings sends a batch of them.
func (c *endpoint) sendGreetings(p *peer, from *outlet, to route, k kind, g greeting, size, count int) error {
	b := newBatch()
	defer b.release()
	fd, spare := c.sockets.socketFor(to.binding, from)
	if spare {
		defer func() { _ = unix.Close(fd) }()
	}
	g.window, g.spare = uint32(c.firstWindow()), spare
	for range count {
		datagram := b.data()[:size]
		envelope{sender: c.config.Rank, kind: k, number: p.conn.TakeNumber()}.encode(datagram, p.tag)
		g.encode(datagram[envelopeSize:])
		b.add(p.out.finish(datagram, size-p.out.overhead()))
		le.PutUint64(datagram, c.secrets.greetingTag(p.rank, datagram))
	}
	c.sent.Add(uint64(count))
	return c.sockets.sendBy(fd, b, &to)
}

// greeted takes a hello or a welcome. The caller holds p.mu.
func (c *endpoint) greeted(p *peer, k kind, g greeting, back route, now time.Duration) {
	switch {
	case k == kindWelcome && g.purpose == toReport:
		c.reported(p, g, now)
	case k == kindWelcome:
		c.welcomed(p, g, now)
	case g.purpose == toFill:
		p.path.arrivalOf(g).add(g.size, c.sockets.arrivedAt())
	default:
		if g.purpose == toReport {
			a := p.path.arrivalOf(g)
			g.size, g.spread = a.bytes, uint64(a.last-a.first)
		}
		if !g.spare || c.redirect(p, &back) {
			_ = c.sendGreeting(p, back, kindWelcome, g, dataAt+p.out.overhead()) // if this fails the peer asks again
		}
		if g.purpose == toSearch {
			p.path.searchAgain(now) // the peer may be searching because this rank's acknowledgements get lost
		}
	}
}

// redirect turns the way back to a spare socket into one to the peer's own port, and reports whether there is one.
func (c *endpoint) redirect(p *peer, back *route) bool {
	back.to.raw.Port = networkOrder(c.directory(p.rank).Port)
	if slices.ContainsFunc(p.path.candidates, func(to candidate) bool { return c.sockets.address(to.address) == back.to }) {
		return true
	}
	*back = p.path.route // a router has changed the address
	return p.path.size != 0
}

func (c *endpoint) welcomed(p *peer, g greeting, now time.Duration) {
	path, sentAt, index, size := &p.path, time.Duration(g.clock), int(g.address), int(g.size)
	if sentAt < path.began || sentAt > now || index >= len(path.candidates) {
		return
	}
	candidate := &path.candidates[index]
	if size < leastSize || size > candidate.sizeFor(candidate.mtu) || size%8 != 0 || size <= candidate.size {
		return
	}
	if path.suspect >= 0 && candidate.link == path.candidates[path.suspect].link {
		// If it has missed hellos that another link passed, it was to blame, and not a busy peer.
		if path.suspect = -1; path.answered && sentAt > path.firstSent {
			path.holdDown(candidate.link, path.began)
		}
	}
	if path.answered && now < candidate.heldUntil && candidate.link != path.candidates[path.chosen].link {
		return
	}
	if candidate.size == 0 {
		path.raceSoon(p.conn.Acked())
	}
	candidate.size, candidate.roundTrip = size, now-sentAt
	if !path.answered || index == path.chosen || path.beatsChosen(index) {
		c.choose(p, index, int(g.window))
	}
	if !path.answered {
		path.answered, path.rounds, path.roundTrip, path.firstSent = true, 0, now-sentAt, sentAt
		path.restUntil = now + min(max(restTrips*path.roundTrip, leastRest), mostRest)
	}
	for i := range path.candidates {
		if path.wanted(i) {
			return
		}
	}
	path.retryAt = reliable.Never
}

// choose sends data by a candidate that has answered. window is the peer's first credit.
func (c *endpoint) choose(p *peer, index, window int) {
	path, to := &p.path, &p.path.candidates[index]
	moved := path.size != 0 && to.link != path.candidates[path.chosen].link
	changed := index != path.chosen
	path.chosen, path.size, path.route = index, to.size, c.routeTo(to)
	if changed {
		path.race, path.lastRate = nil, 0
		for i, other := range path.candidates {
			if other.link != to.link && clock() < other.heldUntil {
				path.candidates[i].size = 0
			}
		}
	}
	if changed && path.answered && path.wanted(index) { // a longer hello may only have been lost
		path.rounds, path.retryAt = 0, clock()+firstRetry
	}
	if p.conn.Open(p.mss(), to.roundTrip, window); moved {
		p.conn.Move(to.roundTrip)
	}
}

// Link names the interface, where that is known, and the peer's address.
func (c *endpoint) Link(rank int) string {
	p := c.peers[rank].Load()
	if p == nil {
		return ""
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.path.size == 0 {
		return ""
	}
	to, name := &p.path.candidates[p.path.chosen], "a route"
	if i := slices.IndexFunc(c.own.Addresses, func(a hostAddress) bool { return a.Index == to.link.near }); i >= 0 {
		name = c.own.Addresses[i].name
	}
	return fmt.Sprintf("%s to %v", name, to.address.Addr())
}

// unreachable returns the error for a peer that has never answered.
func (p *path) unreachable(rank int) error {
	var tried []string
	for _, c := range p.candidates {
		if c.failure != nil {
			tried = append(tried, fmt.Sprintf("%v (%v)", c.address, c.failure))
		} else {
			tried = append(tried, c.address.String())
		}
	}
	doubt := "it is stopped, or "
	if p.expected {
		doubt = ""
	}
	return fmt.Errorf("%sUDP between it and rank %d seems to be blocked: no answer in %v from %s; "+
		"open the firewall for the ports in GEX_UDP_PORTS, or name a network in GEX_UDP_INTERFACE",
		doubt, rank, p.waited.Round(100*time.Millisecond), strings.Join(tried, ", "))
}
