package udp

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/udp/internal/reliable"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// options describes one rank's end.
type options struct {
	conduit.Job

	Encrypt      bool
	Interfaces   string // names and subnets to use, separated by commas; empty for all but loopback
	FirstPort    int    // with LastPort, the ports to try; 0 for any
	LastPort     int
	SocketBuffer int  // bytes to ask for
	NoOffload    bool // leave GSO and GRO unused
	Secondary    bool // the rank has another conduit, whose polls this one should not slow when it is idle
}

// endpoint implements conduit.Endpoint, conduit.Linker and conduit.DatagramCounter.
type endpoint struct {
	config      options
	secrets     secrets
	tag         uint64 // this rank's
	sockets     *sockets
	transmitter *transmitter // nil unless the rank has a CPU to spare
	own         card
	directory   func(rank int) card
	peers       []atomic.Pointer[peer]

	sent, received, retransmitted, foreign, corrupt, replayed atomic.Uint64

	next       atomic.Int64  // no listed peer has an earlier deadline. Lowered before sleepUntil is read, and read after it is set
	armed      atomic.Bool   // set before the poll that precedes a sleep, and read by Wake after it has made work
	sleepUntil atomic.Int64  // zero unless Sleep is blocked, or about to be
	readable   atomic.Uint32 // sockets that Sleep found ready

	nextRace atomic.Int64 // no race begins before then
	fastest  atomic.Int64 // the index of the interface that won the last, or zero

	mu     sync.Mutex
	listed []*peer // those with a deadline

	// Only Poll uses these.
	shares     []socketShare
	latest     int // the socket that last had data
	polls      uint
	idlePolls  uint
	postponed  int           // polls in a row that left due timers for later
	sliceEnd   time.Duration // when this poll stops delivering requests; zero before its first
	inbox      []byte
	plain      []byte // the data of a run, end to end
	texts      [maxSegments]simd.Text
	header     reliable.Header
	delivering *peer
	parked     []*peer // those with deferred requests
	due        []*peer
}

const (
	// maxSockets is the most sockets that share the port on one address.
	maxSockets = 8
	// piece with its headers fills one GSO batch at the usual MTU, also when sealed.
	piece = 60 << 10
	// inboxSize is more than one read returns.
	inboxSize = maxBatch + 1024
)

var epoch = time.Now()

// clock returns monotonic time, well above zero.
func clock() time.Duration { return time.Since(epoch) + time.Hour }

// newEndpoint opens this rank's sockets.
func newEndpoint(config options) (*endpoint, error) {
	if config.Encrypt {
		if _, err := simd.NewGCM(new([16]byte)); err != nil {
			return nil, fmt.Errorf("udp: cannot encrypt: %w", err)
		}
	}
	addresses, err := localAddresses(config.Interfaces)
	if err != nil {
		return nil, fmt.Errorf("udp: %w", err)
	}
	s, err := openSockets(config, addresses, min(max(len(config.Peers), 1), maxSockets))
	if err != nil {
		return nil, fmt.Errorf("udp: %w", err)
	}
	c := &endpoint{
		config: config, secrets: secrets{config.Secret}, sockets: s,
		own:    card{Port: s.port, Addresses: s.usable(addresses)},
		peers:  make([]atomic.Pointer[peer], config.Size),
		shares: make([]socketShare, len(s.fds)),
		inbox:  datagramSpace(inboxSize),
		plain:  raw.Aligned(inboxSize),
	}
	if config.CPUs > 1 && runtime.GOMAXPROCS(0) > 1 {
		c.transmitter = &transmitter{sockets: s}
	}
	c.tag = c.secrets.tag(config.Rank)
	c.next.Store(int64(reliable.Never))
	return c, nil
}

// Piece returns the payload size into which bulk data is best cut.
func (c *endpoint) Piece() int { return piece }

// Datagrams returns the counts so far.
func (c *endpoint) Datagrams() conduit.Datagrams {
	return conduit.Datagrams{
		Sent: c.sent.Load(), Received: c.received.Load(), Retransmitted: c.retransmitted.Load(),
		Foreign: c.foreign.Load(), Corrupt: c.corrupt.Load(), Replayed: c.replayed.Load(),
	}
}

// Close closes the sockets.
func (c *endpoint) Close() error {
	c.transmitter.close()
	return c.sockets.close()
}

func init() {
	conduit.Register(&conduit.Provider{Name: "udp", Preference: 100, Encrypts: true, Open: open, Addresses: offered})
}

func open(job *conduit.Job) (conduit.Endpoint, error) {
	config := options{
		Job: *job, Encrypt: job.Settings("GEX_UDP_ENCRYPT") != "0",
		Interfaces: job.Settings("GEX_UDP_INTERFACE"), SocketBuffer: job.Settings.Int("GEX_UDP_BUFFER"),
		NoOffload: job.Settings.Int("GEX_UDP_NO_OFFLOAD") != 0,
		Secondary: len(job.Peers) < job.Size-1,
	}
	// The runtime has checked that this is one port or a range.
	if ports := strings.FieldsFunc(job.Settings("GEX_UDP_PORTS"), func(r rune) bool { return !unicode.IsDigit(r) }); len(ports) > 0 {
		config.FirstPort, _ = strconv.Atoi(ports[0])
		config.LastPort, _ = strconv.Atoi(ports[len(ports)-1])
	}
	if config.Interfaces == "" && job.OneHost {
		config.Interfaces = "127.0.0.1"
	}
	return newEndpoint(config)
}

func offered(settings conduit.Settings) (prefixes []netip.Prefix, err error) {
	addresses, err := localAddresses(settings("GEX_UDP_INTERFACE"))
	for _, a := range addresses {
		prefixes = append(prefixes, a.Prefix)
	}
	return prefixes, err
}

// Card implements conduit.Endpoint.
func (c *endpoint) Card() []byte {
	addresses, _ := msgpack.Marshal(c.own.Addresses) // plain data
	return append(le.AppendUint16(nil, c.own.Port), addresses...)
}

// Connect keeps one list of addresses for all ranks of a host, so that a peer costs little until it is contacted.
func (c *endpoint) Connect(_ context.Context, encoded [][]byte) (err error) {
	cards, lists := make([]card, len(encoded)), map[string][]hostAddress{}
	for rank, b := range encoded {
		if len(b) < 2 {
			continue
		}
		if lists[string(b[2:])] == nil {
			if lists[string(b[2:])], err = decodeAddresses(b[2:]); err != nil {
				return fmt.Errorf("udp: rank %d's addresses: %w", rank, err)
			}
		}
		cards[rank] = card{Port: le.Uint16(b), Addresses: lists[string(b[2:])]}
	}
	c.directory = func(rank int) card { return cards[rank] }
	peers := c.config.Peers
	if after, _ := slices.BinarySearch(peers, c.config.Rank); len(peers) > 0 && cards[peers[after%len(peers)]].Port != 0 {
		c.expect(peers[after%len(peers)]) // greeting one peer at the start shows a firewall early
	}
	return nil
}

func decodeAddresses(b []byte) (addresses []hostAddress, err error) {
	if err := msgpack.Unmarshal(b, &addresses); err != nil {
		return nil, err
	}
	if len(addresses) == 0 || len(addresses) > maxAddresses || slices.ContainsFunc(addresses, func(a hostAddress) bool { return !a.Prefix.IsValid() }) {
		return nil, fmt.Errorf("%d addresses; want 1 to %d valid ones", len(addresses), maxAddresses)
	}
	return addresses, nil
}

// Reaches takes every rank to be reachable. A path to one is searched for on first contact.
func (c *endpoint) Reaches(int) error { return nil }
