package udp

import (
	"bytes"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A fuzz input is a series of steps, each | action (1) | argument (1) | length (1) | bytes |.
const (
	stepRaw       = iota // the bytes are a datagram
	stepTagged           // they follow the right tag
	stepProtected        // they are all from the sender's rank on, and get the right tag and checksum or seal
	stepBody             // they are the body of a genuine datagram, whose kind and sender the argument gives
	stepSend             // this rank sends a request
	stepWait             // time passes
	stepRefuse           // the sink starts or stops refusing requests
	stepKinds
)

func step(action, argument byte, data []byte) []byte {
	return append([]byte{action, argument, byte(len(data))}, data...)
}

// FuzzDatagram feeds the receive path. All that the conduit sends in answer goes to one socket of the test's own.
func FuzzDatagram(f *testing.F) {
	const size, start = 3, 1000 * time.Hour // the test's clock is ahead of the real one, which Send reads
	body := func(k kind, b []byte) []byte { return step(stepBody, byte(k), b) }
	welcome := body(kindWelcome, greetingBody(greeting{clock: uint64(start), size: 1472, window: 1 << 20}))
	request := requestFrame([]byte("a request, 21 bytes.."))
	for _, seed := range [][]byte{
		step(stepRaw, 0, make([]byte, 64)),
		step(stepTagged, 0, slices.Concat([]byte{0, 0, 0, 0, 1, 0, 0, 1}, make([]byte, 56))),
		step(stepProtected, 0, slices.Concat([]byte{1, 0, 0, 1, 9, 0, 0, 0, 0, 0, 0, 0}, streamBody(reliable.Header{}, request))),
		body(kindHello, greetingBody(greeting{clock: 1, size: 1472})),
		slices.Concat(welcome, body(kindStream, streamBody(reliable.Header{Offset: 16}, request[16:], request)),
			body(kindStream, streamBody(reliable.Header{}, request[:16]))),
		slices.Concat(welcome, step(stepRefuse, 1, nil), body(kindStream, streamBody(reliable.Header{}, request, request)),
			step(stepRefuse, 0, nil), step(stepWait, 20, nil)),
		slices.Concat(welcome, step(stepSend, 200, nil), step(stepWait, 1, nil),
			body(kindAck, streamBody(reliable.Header{Ack: 8, Echo: 9, Window: 9000, Flags: reliable.Gaps, Ranges: []reliable.Range{{Start: 4096, End: 8192}}})),
			step(stepWait, 28, nil), step(stepWait, 35, nil)),
		body(kindStream, streamBody(reliable.Header{Offset: reliable.MaxSpan - 32}, request)),
		body(kindStream, streamBody(reliable.Header{}, bytes.Repeat([]byte{0xff}, 8))),
	} {
		f.Add(false, seed)
		f.Add(true, seed)
	}
	_, drain := plainSocket(f)
	base := listen(f, testConfig(0, size))
	base.sockets.source.to = base.sockets.address(drain.first())
	payload := make([]byte, 255*64)

	f.Fuzz(func(t *testing.T, encrypt bool, script []byte) {
		c := &endpoint{
			config: base.config, secrets: base.secrets, tag: base.tag, sockets: base.sockets, own: base.own,
			peers: make([]atomic.Pointer[peer], size), shares: make([]socketShare, 1), plain: base.plain,
		}
		c.config.Encrypt = encrypt
		c.directory = func(int) card { return drain }
		now, number, refusing := start, uint64(0), false
		fed, delivered, written := 0, 0, 0
		sink := &funcSink{fail: func(rank int, _ error) { c.Drop(rank) }}
		sink.deliver = func(rank int, lane conduit.Lane, message []byte) bool {
			if rank < 1 || rank >= size || lane > conduit.Reply || len(message) > conduit.MaxMessage ||
				uintptr(unsafe.Pointer(unsafe.SliceData(message)))%8 != 0 {
				t.Fatalf("delivered %d bytes at %p from rank %d on lane %d", len(message), message, rank, lane)
			}
			if lane == conduit.Request && refusing {
				return false
			}
			if delivered += 8 + len(message); lane == conduit.Request {
				written += 16
				c.Send(rank, conduit.Reply, []uint64{1}, nil)
			}
			return true
		}
		feed := func(datagram []byte) *peer {
			aligned := raw.Aligned(len(datagram) + 8)
			p := c.acceptOne(sink, aligned[:copy(aligned, datagram)], now)
			if p != nil {
				fed += len(datagram)
				c.answer(p, &c.shares[0], now)
			}
			return p
		}
		for steps := 0; len(script) >= 3 && steps < 200; steps++ {
			action, argument, data := script[0]%stepKinds, script[1], script[3:min(3+int(script[2]), len(script))]
			script = script[3+len(data):]
			switch action {
			case stepRaw:
				feed(data)
			case stepTagged:
				if feed(append(le.AppendUint64(nil, c.tag), data...)) != nil && encrypt {
					t.Fatal("took a datagram with no seal")
				}
			case stepProtected:
				if whole := append(make([]byte, senderAt), data...); len(whole) >= envelopeSize {
					feed(genuine(c, decodeEnvelope(whole), whole[envelopeSize:]))
				}
			case stepBody:
				number++
				feed(genuine(c, envelope{sender: 1 + int(argument>>7), kind: kind(argument & 7), number: number}, data[:len(data)&^7]))
			case stepSend:
				written += 8 + 64*int(argument)
				c.Send(1, conduit.Request, nil, payload[:64*int(argument)])
			case stepWait:
				now += 1 << (argument % 37)
				for rank := range c.peers {
					if p := c.peers[rank].Load(); p != nil && c.attend(p, now, now, false) != nil {
						c.Drop(rank)
					}
				}
			case stepRefuse:
				refusing = argument%2 == 1
				c.resume(sink)
			}
			if delivered > fed {
				t.Fatalf("%d bytes were delivered, of %d that arrived", delivered, fed)
			}
			for rank := range c.peers {
				p := c.peers[rank].Load()
				if p != nil && p.partial.Limit() != 0 && len(p.partial.Bytes()) > conduit.MaxMessage {
					t.Fatalf("rank %d holds %d bytes for a frame", rank, len(p.partial.Bytes()))
				}
				if p != nil && (p.conn.Held() > reliable.MaxSpan+written+64<<10 || 8*len(p.deferred) > fed) {
					t.Fatalf("rank %d holds %d bytes, and %d deferred, after %d arrived", rank, p.conn.Held(), 8*len(p.deferred), fed)
				}
			}
		}
	})
}
