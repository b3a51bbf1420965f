package udp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/numeric/simd"
)

// A rank finds its way to a peer by sending hellos, padded to several sizes, to all its addresses. The first
// welcome picks the address, and the largest picks the size. Nothing is fragmented and no ICMP is needed. Each
// direction searches for itself, and again whenever data goes unanswered, in case the path has changed.
const (
	firstRetry, lastRetry = 2 * time.Millisecond, 250 * time.Millisecond
	// upgradeRounds is how often sizes above the first that worked are tried, as they may only have been lost.
	upgradeRounds = 5
	// A new search begins when data has been stuck for suspectAfter.
	suspectAfter = 200 * time.Millisecond
	// A search rests from its answer for restTrips round trips, within these bounds. A hello makes the peer search too,
	// so with less rest overloaded ranks would keep each other overloaded.
	restTrips, leastRest, mostRest = 16, time.Second, 15 * time.Second
	// maxMTU keeps loopback's datagrams from making the windows coarse.
	maxMTU = 9000
)

// commonMTUs are tried below the interfaces' own: Ethernet's, that of most tunnels, and the least of IPv6 and IPv4.
var commonMTUs = []int{1500, 1400, 1280, 576}

type candidate struct {
	address netip.AddrPort
	mtu     int
	local   bool  // it is on one of this host's subnets
	failure error // of the last hello
}

type path struct {
	candidates []candidate
	chosen     int
	to         socketAddress
	size       int // of a datagram; zero before the first welcome

	began    time.Duration // the latest search
	expected bool          // the peer is known to be running, so silence soon means a blocked path
	answered bool          // in that search
	rounds   int
	waited   time.Duration // in that search, not counting time for which this rank did not poll
	retryAt  time.Duration

	roundTrip time.Duration // of the latest first welcome
	restUntil time.Duration
}

func (p *path) init(own, theirs card, now time.Duration) {
	isOwn := func(remote hostAddress) bool {
		return slices.ContainsFunc(own.Addresses, func(a hostAddress) bool { return a.Prefix.Addr() == remote.Prefix.Addr() })
	}
	sameHost := !slices.ContainsFunc(theirs.Addresses, func(a hostAddress) bool { return !isOwn(a) })
	for _, remote := range theirs.Addresses {
		c, ownMTU := candidate{address: netip.AddrPortFrom(remote.Prefix.Addr(), theirs.Port)}, 0
		for _, local := range own.Addresses {
			switch {
			case local.Prefix.Contains(remote.Prefix.Addr()):
				c.local, ownMTU = true, local.MTU
			case !c.local && local.Prefix.Addr().Is4() == remote.Prefix.Addr().Is4():
				ownMTU = max(ownMTU, local.MTU)
			}
		}
		if c.mtu = min(ownMTU, remote.MTU, maxMTU); c.mtu == 0 {
			c.failure = errors.New("this rank has no address of that family")
		}
		// Such as a container bridge's. Any user of this host could listen there, and pass hellos on to pose as the path.
		if !sameHost && isOwn(remote) {
			c.mtu, c.failure = 0, errors.New("this host has that address too")
		}
		p.candidates = append(p.candidates, c)
	}
	rank := func(c candidate) int {
		if c.local {
			return c.mtu + maxMTU
		}
		return c.mtu
	}
	slices.SortStableFunc(p.candidates, func(a, b candidate) int { return rank(b) - rank(a) })
	p.search(now)
}

func (p *path) search(now time.Duration) {
	p.began, p.answered, p.rounds, p.waited, p.retryAt = now, false, 0, 0, now
}

// searchAgain begins a search, unless one is under way or has only just ended.
func (p *path) searchAgain(now time.Duration) {
	if p.answered && now >= p.restUntil {
		p.search(now)
	}
}

// sizeFor returns the longest datagram that an MTU carries.
func (c *candidate) sizeFor(mtu int) int {
	if c.address.Addr().Is4() {
		return (mtu - 28) &^ 7
	}
	return (mtu - 48) &^ 7
}

// leastSize has room for an acknowledgement with all its ranges. A smaller path gets fewer.
const leastSize = dataAt + simd.TagSize + 256

// greet sends a round of hellos. The caller holds p.mu.
func (c *endpoint) greet(p *peer, now time.Duration) {
	path := &p.path
	for i := range path.candidates {
		candidate := &path.candidates[i]
		for j, mtu := range append([]int{candidate.mtu}, commonMTUs...) {
			size := candidate.sizeFor(mtu)
			if size < leastSize || j > 0 && mtu >= candidate.mtu || path.answered && (i != path.chosen || size <= path.size) {
				continue
			}
			to := c.sockets.address(candidate.address)
			g := greeting{clock: uint64(now), address: uint32(i), size: uint32(size)}
			candidate.failure = c.sendGreeting(p, &to, kindHello, g, size)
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

func (c *endpoint) sendGreeting(p *peer, to *socketAddress, k kind, g greeting, size int) error {
	b := newBatch()
	defer b.release()
	g.window = uint32(c.firstWindow())
	n := size - p.out.overhead()
	envelope{sender: c.config.Rank, kind: k, number: p.conn.TakeNumber()}.encode(b.data(), p.tag)
	g.encode(b.data()[envelopeSize:n])
	n = p.out.finish(b.data(), n)
	le.PutUint64(b.data(), c.secrets.greetingTag(p.rank, b.data()))
	b.add(n)
	c.sent.Add(1)
	return c.sockets.send(b, to)
}

// greeted takes a hello or a welcome. The caller holds p.mu.
func (c *endpoint) greeted(p *peer, k kind, g greeting, from *socketAddress, now time.Duration) {
	path := &p.path
	if k == kindHello {
		// If this fails the peer asks again.
		_ = c.sendGreeting(p, from, kindWelcome, g, dataAt+p.out.overhead())
		path.searchAgain(now) // the peer may be searching because this rank's acknowledgements get lost
		return
	}
	sentAt, index, size := time.Duration(g.clock), int(g.address), int(g.size)
	if sentAt < path.began || sentAt > now || index >= len(path.candidates) {
		return
	}
	candidate := &path.candidates[index]
	top := candidate.sizeFor(candidate.mtu)
	if size < leastSize || size > top || size%8 != 0 || path.answered && (index != path.chosen || size <= path.size) {
		return
	}
	if !path.answered {
		path.answered, path.rounds, path.roundTrip = true, 0, now-sentAt
		path.restUntil = now + min(max(restTrips*path.roundTrip, leastRest), mostRest)
	}
	path.chosen, path.size, path.to = index, size, c.sockets.address(candidate.address)
	if size == top {
		path.retryAt = reliable.Never
	}
	p.conn.Open(p.mss(), now-sentAt, int(g.window))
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
