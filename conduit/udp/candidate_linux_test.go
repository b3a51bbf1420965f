package udp

import (
	"net/netip"
	"testing"
	"time"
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

func TestManagementLinkRacesOnlyAgainstASlowOne(t *testing.T) {
	for took, want := range map[time.Duration]int{time.Millisecond: 1, time.Second: 2} {
		c, welcome := claiming(t, 100_000)
		welcome(2)
		welcome(3)
		p, now := c.peer(1), clock()
		if c.beginRace(p, now); len(p.path.race.runners) != 1 {
			t.Fatalf("the first race has the runners %v", p.path.race.runners)
		}
		for p.path.race != nil {
			c.stepped(p, p.path.chosen, now+took, now+took)
		}
		if c.beginRace(p, now+time.Minute); len(p.path.race.runners) != want {
			t.Errorf("after a race of %v, the runners are %v", took, p.path.race.runners)
		}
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
