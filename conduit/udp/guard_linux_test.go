package udp

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/numeric/simd"
)

// firstRequest is the body of a datagram with the first request that a node of mixed lengths expects.
var firstRequest = streamBody(reliable.Header{}, requestFrame(make([]byte, 8)))

// loneRank returns rank 0 of 3, whose peers are one plain socket, and a function that sends it a datagram from there.
func loneRank(t *testing.T, mode func(*options)) (n *node, inject func([]byte)) {
	j := newJob(t, 3, mode)[:1]
	n = j[0]
	socket, there := plainSocket(t)
	n.directory = func(int) card { return there }
	seen := func() uint64 { s := n.Datagrams(); return s.Received + s.Foreign + s.Corrupt + s.Replayed }
	return n, func(datagram []byte) {
		before := seen()
		if _, err := socket.WriteToUDPAddrPort(datagram, n.own.first()); err != nil {
			t.Fatal(err)
		}
		j.until("a datagram to be counted", func() bool { return seen() > before })
	}
}

// spoiled returns datagrams that c must refuse, made from one that it would take.
func spoiled(c *endpoint, number uint64) (foreign, corrupt [][]byte) {
	e := envelope{sender: 1, kind: kindStream, number: number}
	good := genuine(c, e, firstRequest)
	for i := range good {
		flipped := bytes.Clone(good)
		flipped[i] ^= 1 << (i % 8)
		if i < checksumAt {
			foreign = append(foreign, flipped)
		} else {
			corrupt = append(corrupt, flipped)
		}
		if i < envelopeSize {
			foreign = append(foreign, good[:i])
		} else {
			corrupt = append(corrupt, good[:i])
		}
	}
	otherJob := &endpoint{config: c.config, secrets: secrets{[32]byte{9}}}
	otherJob.tag = otherJob.secrets.tag(0)
	otherRank := &endpoint{config: c.config, secrets: c.secrets, tag: c.secrets.tag(2)}
	otherMode := &endpoint{config: c.config, secrets: c.secrets, tag: c.tag}
	otherMode.config.Encrypt = !c.config.Encrypt
	foreign = append(foreign, genuine(otherJob, e, firstRequest), genuine(otherRank, e, firstRequest))
	corrupt = append(corrupt, append(bytes.Clone(good), padding[:]...), genuine(otherMode, e, firstRequest))
	for _, sender := range []int{0, 3, 1<<24 - 1} {
		corrupt = append(corrupt, genuine(c, envelope{sender, kindStream, number}, firstRequest))
	}
	return foreign, corrupt
}

func TestBadDatagramsChangeNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode func(*options)) {
		n, inject := loneRank(t, mode)
		var want conduit.Datagrams
		refuse := func(number uint64) {
			foreign, corrupt := spoiled(n.endpoint, number)
			for _, datagram := range slices.Concat(foreign, corrupt) {
				inject(datagram)
			}
			want.Foreign += uint64(len(foreign))
			want.Corrupt += uint64(len(corrupt))
		}
		refuse(1)
		if n.Datagrams() != want || n.peers[1].Load() != nil || n.peers[2].Load() != nil {
			t.Fatalf("got %+v, want %+v and no state for any peer", n.Datagrams(), want)
		}

		good := genuine(n.endpoint, envelope{1, kindStream, 1}, firstRequest)
		inject(good)
		p := n.peer(1)
		p.path.retryAt = reliable.Never // its hellos would take numbers
		state := func() string { return fmt.Sprint(p.conn, p.filter, p.in.epoch, n.got) }
		before := state()
		refuse(2)
		inject(good)
		for _, malformed := range []struct {
			kind kind
			body []byte
		}{
			{0, firstRequest}, {kindWelcome + 1, firstRequest},
			{kindStream, firstRequest[:headerSize-8]}, {kindHello, make([]byte, headerSize-8)},
			{kindStream, streamBody(reliable.Header{Offset: 4})},
			{kindAck, streamBody(reliable.Header{Ranges: make([]reliable.Range, reliable.MaxRanges+1)})},
		} {
			inject(genuine(n.endpoint, envelope{1, malformed.kind, 2}, malformed.body))
			want.Corrupt++
		}
		want.Received, want.Replayed, want.Sent = 1, 1, n.Datagrams().Sent
		if n.Datagrams() != want || state() != before || n.got[1][conduit.Request] != 1 {
			t.Errorf("got %+v, want %+v; the state went from\n%s to\n%s", n.Datagrams(), want, before, state())
		}
	})
}

func TestBadDatagramsAllocateNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode func(*options)) {
		n, inject := loneRank(t, mode)
		scratch := make([]byte, 256)
		cost := func(datagrams ...[]byte) float64 {
			return testing.AllocsPerRun(5, func() {
				for _, d := range datagrams {
					n.acceptOne(n, scratch[:copy(scratch, d)], clock())
				}
			})
		}
		foreign, corrupt := spoiled(n.endpoint, 2)
		if got := cost(foreign...); got != 0 {
			t.Errorf("%v allocations for foreign datagrams", got)
		}
		good := genuine(n.endpoint, envelope{1, kindStream, 1}, firstRequest)
		inject(good)
		// One that names a key not yet in use costs the making of that key, which is garbage at once.
		corrupt = slices.DeleteFunc(corrupt, func(d []byte) bool {
			e := decodeEnvelope(d)
			return n.config.Encrypt && (e.sender == 2 || e.number>>epochBits == 1)
		})
		if got := cost(append(corrupt, good)...); got != 0 {
			t.Errorf("%v allocations for corrupt and replayed datagrams", got)
		}
	})
}

func TestMalformedStreamFailsItsSender(t *testing.T) {
	for _, word := range []uint64{conduit.MaxMessage + 1, 2 << 32} {
		n, inject := loneRank(t, nil)
		inject(genuine(n.endpoint, envelope{1, kindStream, 1}, streamBody(reliable.Header{}, le.AppendUint64(nil, word))))
		if !errors.Is(n.failure, errBadStream) {
			t.Errorf("frame %#x: got %v", word, n.failure)
		}
	}
}

func TestSenderThatIgnoresChokingFails(t *testing.T) {
	n, _ := loneRank(t, nil)
	n.refusing = true
	frame := requestFrame(make([]byte, 8000))
	for i := 0; n.failure == nil; i++ {
		if i*len(frame) > maxDeferredBytes+2*len(frame) {
			t.Fatalf("%d bytes are deferred", 8*len(n.peer(1).deferred))
		}
		body := streamBody(reliable.Header{Offset: uint64(i * len(frame))}, frame)
		n.acceptOne(n, genuine(n.endpoint, envelope{1, kindStream, uint64(i + 1)}, body), clock())
	}
}

func TestOnlySealsHideThePayload(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode func(*options)) {
		j := newJob(t, 2, mode)
		var payloadSeen, secretSeen atomic.Bool
		secret := j[0].config.Secret
		j[0].length, j[1].length = fixedLength(1000), fixedLength(1000)
		j.relay(func(datagram []byte) int {
			payloadSeen.CompareAndSwap(false, bytes.Contains(datagram, noise[500:516]))
			secretSeen.CompareAndSwap(false, bytes.Contains(datagram, secret[:]))
			return 1
		})
		j.allToAll(10)
		if payloadSeen.Load() == j[0].config.Encrypt || secretSeen.Load() {
			t.Errorf("on the wire: the payload %v, the secret %v", payloadSeen.Load(), secretSeen.Load())
		}
	})
}

func TestEachDirectionAndEpochHasItsOwnKey(t *testing.T) {
	s, seen := &secrets{}, map[string]bool{}
	for _, k := range [][3]int{{0, 1, 0}, {1, 0, 0}, {0, 1, 1}, {0, 2, 0}, {1, 11, 0}, {11, 1, 0}, {1, 1, 10}} {
		tag := make([]byte, simd.TagSize)
		s.cipher(k[0], k[1], uint64(k[2])).Seal([]simd.Text{{Dst: tag}})
		sealed := string(tag)
		if seen[sealed] {
			t.Errorf("the key for %v is another's too", k)
		}
		seen[sealed] = true
	}
}

func TestKeysRollOver(t *testing.T) {
	const epoch = 1 << epochBits
	n, _ := loneRank(t, func(c *options) { c.Encrypt = true })
	out := n.guard(1, 0)
	for _, c := range []struct {
		number uint64
		taken  bool
	}{
		{2 * epoch, false}, {epoch - 1, true}, {epoch, true}, {epoch - 2, true}, {epoch + 1, true},
		{2 * epoch, true}, {epoch + 2, true}, {epoch - 3, false}, {3 * epoch, true}, {2*epoch + 1, true},
	} {
		b := genuine(n.endpoint, envelope{1, kindStream, c.number}, firstRequest)
		if p, _, data, _ := n.authenticate(decodeEnvelope(b), b, len(b)); (p != nil) != c.taken || p != nil && !bytes.Equal(data, firstRequest[headerSize:]) {
			t.Errorf("number %#x: opened %v", c.number, p != nil)
		}
	}
	for _, number := range []uint64{epoch - 1, epoch, 2 * epoch} { // a sender that lives through the epochs
		e := envelope{1, kindStream, number}
		b := slices.Concat(make([]byte, envelopeSize), firstRequest, make([]byte, simd.TagSize))
		e.encode(b, n.tag)
		if out.finish(b, len(b)-simd.TagSize); !bytes.Equal(b, genuine(n.endpoint, e, firstRequest)) {
			t.Errorf("number %#x was sealed with a stale key", number)
		}
	}
}

func TestTrafficCrossesAnEpoch(t *testing.T) {
	j := newJob(t, 2, func(c *options) { c.Encrypt = true })
	j.allToAll(1)
	for rank, n := range j {
		for p := n.peer(1 - rank); p.conn.TakeNumber() < 1<<epochBits-20; {
		}
	}
	j.allToAll(100)
	for rank, n := range j {
		if p := n.peer(1 - rank); p.in.epoch != 1 || p.out.epoch != 1 || n.Datagrams().Corrupt != 0 {
			t.Errorf("rank %d: epochs %d and %d, %+v", rank, p.in.epoch, p.out.epoch, n.Datagrams())
		}
	}
}

// Hellos go to addresses that may be a stranger's, who must learn nothing from them that lets a datagram in.
func TestGreetingsDoNotRevealTheTag(t *testing.T) {
	j := newJob(t, 2, nil)
	stranger, there := plainSocket(t)
	j[1].directory = func(int) card { return there }
	j[1].request(0, 1)
	j.until("a hello", func() bool { return j[1].Datagrams().Sent > 0 })
	hello := make([]byte, 1<<16)
	if _, err := stranger.Read(hello); err != nil {
		t.Fatal(err)
	}
	forged := genuine(j[0].endpoint, envelope{1, kindStream, 9}, firstRequest)
	copy(forged[:checksumAt], hello)
	if _, err := stranger.WriteToUDPAddrPort(forged, j[0].own.first()); err != nil {
		t.Fatal(err)
	}
	j.until("the forgery", func() bool { s := j[0].Datagrams(); return s.Foreign+s.Received > 0 })
	if s := j[0].Datagrams(); s.Foreign != 1 || s.Received != 0 {
		t.Errorf("got %+v, want one foreign datagram", s)
	}
}

// UDP's own checksum misses two opposite flips that are a multiple of 16 bits apart.
func TestChecksumFindsEveryTwoFlippedBits(t *testing.T) {
	n, _ := loneRank(t, nil)
	datagram := genuine(n.endpoint, envelope{1, kindStream, 1}, firstRequest)
	flip := func(bit int) { datagram[bit/8] ^= 1 << (bit % 8) }
	for first := 8 * checksumAt; first < 8*len(datagram); first++ {
		for second := first + 1; second < 8*len(datagram); second++ {
			flip(first)
			flip(second)
			if n.acceptOne(n, datagram, clock()) != nil {
				t.Fatalf("bits %d and %d passed unseen", first, second)
			}
			flip(first)
			flip(second)
		}
	}
}
