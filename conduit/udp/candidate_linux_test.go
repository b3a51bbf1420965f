package udp

import (
	"math/bits"
	"net/netip"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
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

const ms = time.Millisecond

type report struct {
	percent int           // of the train arrived
	spread  time.Duration // 2 ms is 1 Gbit/s
}

// runRace begins a race, which must have exactly these reports.
func runRace(t *testing.T, c *endpoint, reports ...report) {
	t.Helper()
	p := c.peer(1)
	c.nextRace.Store(0)
	c.beginRace(p, clock())
	for i, r := range reports {
		if p.path.race == nil {
			t.Fatalf("the race has ended after %v, of %v", reports[:i], reports)
		}
		sent := &p.path.race.trains[0]
		sent.took = ms / 10
		g := greeting{clock: uint64(sent.sentAt), address: uint32(sent.index), size: uint32(sent.bytes * r.percent / 100), spread: uint64(r.spread)}
		if c.reported(p, g, clock()); p.path.race != nil && p.path.race.lossy {
			p.path.race.waited = dataTime
			c.review(p, clock())
		}
	}
	if p.path.race != nil {
		t.Fatalf("the race goes on after %v", reports)
	}
}

func TestRaces(t *testing.T) {
	for name, c := range map[string]struct {
		reports []report // of the link in use, and then of the one that claims 1 Gbit/s
		moves   bool
	}{
		"the sender is the limit":          {[]report{{100, 0}}, false},
		"the other claims too little":      {[]report{{100, 2 * ms}}, false},
		"the other is faster":              {[]report{{100, 20 * ms}, {100, 2 * ms}}, true},
		"the other has a short queue":      {[]report{{100, 20 * ms}, {60, ms}}, true},
		"the other is only a bit faster":   {[]report{{100, 20 * ms}, {100, 15 * ms}}, false},
		"the other passes only a burst":    {[]report{{100, 20 * ms}, {25, 0}}, true},
		"the other passes next to nothing": {[]report{{100, 20 * ms}, {5, 0}}, false},
		"the link in use has a full queue": {[]report{{0, 0}, {100, 2 * ms}}, true},
		"the link in use loses a fifth":    {[]report{{80, 0}, {100, 2 * ms}}, true},
	} {
		e, welcome := claiming(t, 100_000)
		welcome(2)
		welcome(3)
		if runRace(t, e, c.reports...); (e.Link(1) == "lo to 127.0.0.2") != c.moves {
			t.Errorf("%s: the link is %s", name, e.Link(1))
		}
		if proven := c.moves && c.reports[1].percent >= 50; (e.fastest.Load() != 0) != proven {
			t.Errorf("%s: other peers would follow interface %d", name, e.fastest.Load())
		}
	}
}

func TestPauseOfTheProgramIsNotBlamedOnTheLink(t *testing.T) {
	c, welcome := claiming(t, 100_000)
	welcome(2)
	welcome(3)
	p, start := c.peer(1), clock()
	c.beginRace(p, start)
	r := p.path.race
	c.reported(p, greeting{clock: uint64(r.trains[0].sentAt), address: uint32(p.path.chosen)}, start)
	challenged := func(after time.Duration) bool {
		c.transmit(p, start+after, 0)
		c.review(p, start+after)
		return len(r.trains) > 0
	}
	if challenged(0) || challenged(2*dataTime) {
		t.Fatal("a link that had nothing to carry was challenged")
	}
	p.conn.Write(make([]byte, 1<<20))
	if challenged(3*dataTime) || !challenged(4*dataTime) {
		t.Error("a link must be challenged once data has waited for it, and no sooner")
	}
}

func TestMessageThatIsLeftWithItsSenderIsABacklog(t *testing.T) {
	c, welcome := claiming(t, 100_000)
	welcome(2)
	welcome(3)
	p := c.peer(1)
	c.beginRace(p, clock())
	p.conn.Write(make([]byte, requestBacklog))
	if c.Send(1, conduit.Request, nil, nil) || p.path.race.backlogSince == 0 {
		t.Errorf("the race is %+v", p.path.race)
	}
}

// passTime ages the hold-downs.
func passTime(p *peer, d time.Duration) {
	for i := range p.path.candidates {
		p.path.candidates[i].heldUntil -= d
	}
}

func TestLinkWithAShortQueueWinsTheDataBack(t *testing.T) {
	c, welcome := claiming(t, 100_000)
	welcome(2)
	welcome(3)
	runRace(t, c, report{25, 0}, report{100, 20 * ms})
	welcome(3)
	if runRace(t, c); c.Link(1) != "lo to 127.0.0.2" {
		t.Fatalf("the link is %s, though the other has only just failed the data", c.Link(1))
	}
	passTime(c.peer(1), firstHold)
	welcome(3)
	if runRace(t, c, report{100, 20 * ms}, report{25, 0}); c.Link(1) != "lo to 127.0.0.3" {
		t.Errorf("the link is %s for good", c.Link(1))
	}
}

func TestLinkThatMissesHellosIsHeldDown(t *testing.T) {
	c, welcome := claiming(t, 100_000)
	p := c.peer(1)
	expect := func(when, want string) {
		t.Helper()
		if link := c.Link(1); link != "lo to 127.0.0."+want {
			t.Fatalf("%s, the link is %s", when, link)
		}
	}
	answerFirstRound := func(indexes ...uint32) {
		for _, index := range indexes {
			c.welcomed(p, greeting{clock: uint64(p.path.began), address: index, size: 1472}, clock())
		}
	}
	welcome(2)
	welcome(3)

	p.path.search(clock())
	answerFirstRound(1, 0)
	expect("after a busy peer has answered one round by both links", "3")

	for _, hold := range []time.Duration{firstHold, 2 * firstHold, 4 * firstHold} {
		p.path.search(clock())
		welcome(2)
		welcome(3)
		passTime(p, hold/2)
		welcome(3)
		expect("during the hold-down", "2")
		passTime(p, hold/2)
		welcome(3)
		expect("after it", "3")
	}

	p.path.search(clock())
	welcome(2)
	welcome(3)
	p.path.search(clock())
	answerFirstRound(0)
	expect("when no other answers", "3")
	answerFirstRound(1)
	expect("when one does", "2")
}

// A receiver reads its sockets in no fixed order, so a report on another socket could be answered before the train is counted.
func TestTrainAndItsReportsReachOneSocket(t *testing.T) {
	j := newJob(t, 9, func(config *options) { config.SocketBuffer = 208 << 10 })
	j.allToAll(1)
	p := j[1].peer(0)
	for range 20 {
		j.settle()
		j.until("empty sockets", func() bool { return j[0].sockets.readySockets() == 0 })
		p.path.race = &raceState{began: clock()}
		j[1].sendTrain(p, p.path.chosen)
		j[1].review(p, p.path.race.askAt)
		if ready := j[0].sockets.wait(patience, false); bits.OnesCount32(ready) != 1 {
			t.Fatalf("the sockets with datagrams are %08b", ready)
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
