package udp

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
)

// A batch is then the only copy of the data, since its source has changed.
func TestLostBatchesAreSentAgainFromThemselves(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode func(*options)) {
		j := newJob(t, 2, mode)
		var losing atomic.Bool
		j.relay(func([]byte) int { return map[bool]int{false: 1}[losing.Load()] })
		a := j[0]
		a.length, j[1].length = fixedLength(piece), fixedLength(piece)
		j.allToAll(10)
		j.settle()

		losing.Store(true)
		p, source := a.peer(1), bytes.Clone(a.payload(conduit.Request, 10))
		p.conn.Move(time.Microsecond) // so that the window takes it whole, however slow the relay has been
		if !a.Send(1, conduit.Request, []uint64{10}, source) || p.kept.first == nil {
			t.Fatal("the message has not gone straight from its source")
		}
		clear(source)
		j.until("a probe", func() bool { return p.kept.first == nil })
		losing.Store(false)
		j.until("the reply", func() bool { return a.replies(1) == 11 })
	})
}

// One read may hold anything that came from one address. All that is genuine in it is taken, and the rest is counted.
func TestBadDatagramsWithinARun(t *testing.T) {
	const count, mss = 20, 64
	inBothModes(t, func(t *testing.T, mode func(*options)) {
		for seed := range uint64(50) {
			r, n := rand.New(rand.NewPCG(seed, 0)), newJob(t, 2, mode)[0]
			_, drain := plainSocket(t)
			n.directory, n.length = func(int) card { return drain }, fixedLength(count*mss-16)
			stream := requestFrame(append(make([]byte, 8), n.payload(conduit.Request, 0)...))
			var good, read [][]byte
			for i := range count {
				body := streamBody(reliable.Header{Offset: uint64(i * mss)}, stream[i*mss:][:mss])
				good = append(good, genuine(n.endpoint, envelope{1, kindStream, epochLength - 5 + uint64(i)}, body))
			}
			feed := func(datagrams ...[]byte) {
				for rest := slices.Concat(datagrams...); len(rest) > 0; {
					_, _, used := n.accept(n, rest, len(good[0]), clock())
					rest = rest[used:]
				}
			}
			var want conduit.Datagrams
			var missing [][]byte
			for _, datagram := range good {
				switch spoiled := bytes.Clone(datagram); r.IntN(6) {
				case 0:
					spoiled[checksumAt+r.IntN(len(spoiled)-checksumAt)] ^= 0x80
					datagram, missing, want.Corrupt = spoiled, append(missing, datagram), want.Corrupt+1
				case 1:
					spoiled[0]++
					datagram, missing, want.Foreign = spoiled, append(missing, datagram), want.Foreign+1
				case 2:
					feed(datagram)
					want.Replayed++
				}
				read = append(read, datagram)
			}
			if feed(read...); len(missing) > 0 && n.got[1][conduit.Request] != 0 {
				t.Fatalf("seed %d: the message was delivered with datagrams missing", seed)
			}
			feed(missing...)
			if want.Received, want.Sent = count, n.Datagrams().Sent; n.Datagrams() != want || n.got[1][conduit.Request] != 1 {
				t.Fatalf("seed %d: got %+v and %v messages, want %+v and one", seed, n.Datagrams(), n.got[1], want)
			}
		}
	})
}

// The test does the transmitter's work itself, at times of its choosing, since a real one runs only if the machine is quick.
func TestTransmitterKeepsTheOrder(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode func(*options)) {
		j, r, most := newJob(t, 3, mode), rand.New(rand.NewPCG(1, 1)), int32(0)
		a := j[0]
		a.transmitter = &transmitter{sockets: a.sockets, started: true, ready: true}
		for _, n := range j {
			n.length = func(lane conduit.Lane, index uint64) int { return []int{piece, piece, piece, 8}[index%4] >> (8 * lane) }
		}
		j.until("the replies", func() bool {
			a.request(1, 400)
			a.request(2, 400)
			most = max(most, a.transmitter.length.Load())
			for range r.IntN(2) * r.IntN(6) {
				a.transmitter.sendOne()
			}
			a.transmitter.ready = r.IntN(8) != 0
			return a.replies(1) == 400 && a.replies(2) == 400
		})
		for _, n := range j[1:] {
			if reordered := *(*bool)(field(n.peer(0), "in", "reordered")); reordered || n.Datagrams().Corrupt != 0 || int(most) != len(a.transmitter.queue) {
				t.Errorf("rank %d: reordered: %v, %+v; the queue held %d at most", n.config.Rank, reordered, n.Datagrams(), most)
			}
		}
	})
}

// oneWay returns a function that has a rank send so many long messages to a socket that nobody reads, and acknowledges them
// itself. So a second CPU is left for the sender, even on a machine with two.
func oneWay(t testing.TB, config options) (c *endpoint, send func(count int)) {
	c = listen(t, config)
	socket, there := plainSocket(t)
	if raw, err := socket.SyscallConn(); err != nil || raw.Control(func(fd uintptr) { err = c.sockets.configure(int(fd), config) }) != nil || err != nil {
		t.Fatal("cannot turn GRO on: ", err)
	}
	c.directory = func(int) card { return there }
	p, source := c.peer(1), make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	c.welcomed(p, greeting{clock: uint64(clock()), size: 1472, window: reliable.MaxSpan}, clock())
	ack, sent := reliable.Header{}, counter(p, "out", "sent")
	return c, func(count int) {
		for i, began := 0, time.Now(); i < count; {
			if c.Send(1, conduit.Request, []uint64{0}, source[i%17*piece:][:piece]) {
				i++
			} else if ack.Number++; p.blocked == nil && time.Since(began) > patience {
				t.Fatal("the lane stays full")
			} else if p.blocked == nil {
				ack.Ack, ack.Echo, ack.Window = *sent, p.conn.NextNumber()-1, reliable.MaxSpan
				p.conn.Receive(clock(), &ack, nil)
				c.answer(p, nil, clock())
			}
		}
	}
}

func TestTransmitterRunsOnlyDuringAStream(t *testing.T) {
	if runtime.GOMAXPROCS(0) < 2 {
		t.Skip("there is no second P")
	}
	config := testConfig(0, 2)
	config.CPUs = 2
	c, send := oneWay(t, config)
	tr := c.transmitter
	for used, began := false, time.Now(); !used; {
		tr.mu.Lock()
		tr.streak, tr.latest = streakLength, clock()+time.Second // however slow this machine is
		tr.mu.Unlock()
		if send(1); time.Since(began) > patience {
			t.Fatal("no batch was handed over")
		}
		used = c.peer(1).queued.Load() > 0
	}
	tr.alive.Wait()
	if tr.started || c.peer(1).queued.Load() != 0 {
		t.Error("it has ended with work left")
	}
}

func BenchmarkSender(b *testing.B) {
	for _, encrypt := range []bool{false, true} {
		for cpus := 1; cpus <= 2; cpus++ {
			b.Run(fmt.Sprintf("encrypt=%v/cpus=%d", encrypt, cpus), func(b *testing.B) {
				config := testConfig(0, 2)
				config.Encrypt, config.CPUs = encrypt, cpus
				_, send := oneWay(b, config)
				b.SetBytes(1000 * piece)
				for b.Loop() {
					send(1000)
				}
			})
		}
	}
}
