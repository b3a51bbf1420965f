package udp

import (
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/numeric/simd"
)

func testConfig(rank, size int) options {
	var peers []int
	for peer := range size {
		if peer != rank {
			peers = append(peers, peer)
		}
	}
	return options{
		Job:        conduit.Job{Rank: rank, Size: size, Peers: peers, Secret: [32]byte{1, 2, 3}, Timeout: time.Minute},
		Interfaces: "127.0.0.1", SocketBuffer: 1 << 20,
	}
}

func listen(t testing.TB, config options) *endpoint {
	t.Helper()
	c, err := newEndpoint(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// plainSocket returns an ordinary socket on loopback, and the endpoint that leads to it.
func plainSocket(t testing.TB) (*net.UDPConn, card) {
	t.Helper()
	s, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	port := netip.MustParseAddrPort(s.LocalAddr().String()).Port()
	return s, card{Port: port, Addresses: []hostAddress{{Prefix: netip.MustParsePrefix("127.0.0.1/8"), MTU: 1500}}}
}

func (e card) first() netip.AddrPort {
	return netip.AddrPortFrom(e.Addresses[0].Prefix.Addr(), e.Port)
}

// funcSink makes a Sink of functions.
type funcSink struct {
	deliver func(peer int, lane conduit.Lane, message []byte) bool
	fail    func(peer int, cause error)
}

func (s *funcSink) Deliver(peer int, lane conduit.Lane, message []byte) bool {
	return s.deliver(peer, lane, message)
}

func (s *funcSink) Fail(peer int, cause error)     { s.fail(peer, cause) }
func (s *funcSink) TimedOut(peer int, cause error) { s.fail(peer, cause) }
func (*funcSink) Transferred(int, uint32)          {}
func (*funcSink) Yield()                           {}

// genuine returns a datagram as a member of c's job would make it.
func genuine(c *endpoint, e envelope, body []byte) []byte {
	b := make([]byte, dataAt+len(body)+simd.TagSize)
	e.encode(b, c.tag)
	g := c.guard(e.sender, c.config.Rank)
	n := envelopeSize + copy(b[envelopeSize:], body)
	b = b[:g.finish(b, max(n, dataAt))-max(dataAt-n, 0)] // one with half a header is cut short
	if e.kind.greets() {
		le.PutUint64(b, c.secrets.greetingTag(c.config.Rank, b))
	}
	return b
}

// acceptOne takes a datagram as if it had been read by itself.
func (c *endpoint) acceptOne(sink conduit.Sink, datagram []byte, now time.Duration) *peer {
	p, _, _ := c.accept(sink, datagram, len(datagram), now)
	return p
}

func streamBody(h reliable.Header, data ...[]byte) []byte {
	b := make([]byte, headerSize+len(h.Ranges)*rangeSize)
	encodeHeader(b, &h)
	return slices.Concat(b, slices.Concat(data...))
}

func greetingBody(g greeting) []byte {
	b := make([]byte, headerSize)
	g.encode(b)
	return b
}

func requestFrame(message []byte) []byte {
	b := le.AppendUint64(nil, uint64(len(message))|uint64(conduit.Request)<<32)
	return append(append(b, message...), padding[:-len(message)&7]...)
}
