package udp

import (
	"net/netip"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit/udp/internal/reliable"
)

// claiming returns a rank with two links to rank 1, which claim 1 Gbit/s and the given speed. Both are really one socket on
// loopback, which answers nothing. The function gives the rank a welcome by one of them.
func claiming(t *testing.T, speed int) (c *endpoint, welcome func(host byte)) {
	c = listen(t, testConfig(0, 2))
	_, there := plainSocket(t)
	address := func(host byte, speed int) hostAddress {
		return hostAddress{Prefix: netip.PrefixFrom(netip.AddrFrom4([4]byte{127, 0, 0, host}), 8), MTU: 1500, Index: int(host), Speed: speed}
	}
	there.Addresses = []hostAddress{address(2, 1000), address(3, speed)}
	c.directory = func(int) card { return there }
	p := c.peer(1)
	return c, func(host byte) {
		for i, to := range p.path.candidates {
			if to.link.far == int(host) {
				c.welcomed(p, greeting{clock: uint64(clock()), address: uint32(i), size: 1472, window: 1 << 20}, clock())
			}
		}
	}
}

func TestFasterClaimBeatsFirstAnswer(t *testing.T) {
	for speed, want := range map[int]string{100_000: "lo to 127.0.0.3", 1000: "lo to 127.0.0.2", 100: "lo to 127.0.0.2"} {
		c, welcome := claiming(t, speed)
		if link := c.Link(1); link != "" {
			t.Errorf("before any answer, the link is %q", link)
		}
		welcome(2)
		if welcome(3); c.Link(1) != want {
			t.Errorf("with a claim of %d: got %q, want %q", speed, c.Link(1), want)
		}
	}
}

func TestRaces(t *testing.T) {
	type report struct {
		percent int           // of the train arrived
		spread  time.Duration // 2 ms is 1 Gbit/s
	}
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		reports []report // of the link in use, and then of the one that claims 1 Gbit/s
		moves   bool
	}{
		"the sender is the limit":          {[]report{{100, 0}}, false},
		"the other claims too little":      {[]report{{100, 2 * ms}}, false},
		"the other is faster":              {[]report{{100, 20 * ms}, {100, 2 * ms}}, true},
		"the other has a short queue":      {[]report{{100, 20 * ms}, {60, ms}}, true},
		"the other is only a bit faster":   {[]report{{100, 20 * ms}, {100, 15 * ms}}, false},
		"the other passes only a burst":    {[]report{{100, 20 * ms}, {25, 0}}, false},
		"the link in use has a full queue": {[]report{{0, 0}, {100, 2 * ms}}, true},
	} {
		e, welcome := claiming(t, 100_000)
		welcome(2)
		welcome(3)
		p := e.peer(1)
		e.beginRace(p, clock())
		for i, r := range c.reports {
			if p.path.race == nil {
				t.Fatalf("%s: the race has ended before report %d", name, i)
			}
			sent := &p.path.race.trains[0]
			sent.took = ms / 10
			g := greeting{clock: uint64(sent.sentAt), address: uint32(sent.index), size: uint32(sent.bytes * r.percent / 100), spread: uint64(r.spread)}
			e.reported(p, g, clock())
		}
		if p.path.race != nil || (e.Link(1) == "lo to 127.0.0.2") != c.moves {
			t.Errorf("%s: the link is %s, and the race %v", name, e.Link(1), p.path.race)
		}
	}
}

func TestLongerHellosAreTriedAgainAfterAMove(t *testing.T) {
	c, welcome := claiming(t, 100_000)
	p := c.peer(1)
	p.path.candidates[0].mtu = maxMTU
	welcome(2)
	p.path.retryAt = reliable.Never
	if welcome(3); p.path.chosen != 0 || p.path.retryAt == reliable.Never {
		t.Errorf("the link is %s, with datagrams of %d bytes for good", c.Link(1), p.path.size)
	}
}

func TestPeerThatWaitsForItsRaceFollowsTheLastWinner(t *testing.T) {
	c, welcome := claiming(t, 1000)
	welcome(2)
	welcome(3)
	p := c.peer(1)
	p.path.candidates[1].link.near = 77
	c.fastest.Store(77)
	c.nextRace.Store(int64(clock() + time.Hour))
	if c.beginRace(p, clock()); p.path.race != nil || p.path.chosen != 1 {
		t.Errorf("it has chosen %q, and its race is %v", c.Link(1), p.path.race)
	}
}
