package ofi

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ofi/internal/libfabric"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// bufferSize holds any message, with its header.
	bufferSize = conduit.MaxPayload + 256
	// receives is how many buffers wait for messages at first. The provider keeps what arrives when none is left.
	receives, maxReceives = 32, 512
	// maxSending is how many buffers may be on their way to one peer. If their sender stops, each may also hold one of the
	// receiver's for ever.
	maxSending = 8
	// maxInject bounds the messages that the provider copies itself.
	maxInject = 4096
)

// endpoint implements conduit.Endpoint, conduit.Starter, conduit.Linker and conduit.RDMA.
type endpoint struct {
	job       conduit.Job
	offer     *libfabric.Offer
	token     uint64 // begins each of the job's messages
	secondary bool   // the rank has another conduit, whose polls this one should not slow when it is idle
	cards     [][]byte
	greeting  sync.WaitGroup // the goroutine of answerHellos
	started   atomic.Bool    // which this ends
	welcomed  chan struct{}
	sleeper   sleeper

	mu       sync.Mutex
	port     *libfabric.Port // for messages
	peers    []*peer         // nil until contacted
	inbound  pool            // its slots come first in the port
	outbound pool
	senders  []sender // by slot of outbound
	spent    []int    // slots of inbound, to be posted
	lacking  int      // buffers to add to inbound
	stall    stall
	scratch  []byte // for a message that is injected
	rma      rma
	waiting  []*peer // those that have something to post
	refused  bool    // the provider was busy, and may not say when it no longer is
	news     news    // for the next Poll
	broken   error   // why the adapter no longer works

	// Only Poll uses these.
	taken    news
	deferred []*peer // those whose next request has come, and could not be delivered
	idle     uint
	polls    uint
	yielded  time.Duration
}

// news is what the sink has yet to hear of.
type news struct {
	arrivals []arrival
	finished []finished
	failed   []*peer
}

func (n *news) empty() bool { return len(n.arrivals)+len(n.finished)+len(n.failed) == 0 }

// peer is what is under way with one rank.
type peer struct {
	rank     int
	address  libfabric.Address
	inserted bool
	listed   bool // in endpoint.waiting
	heard    bool
	dropped  bool
	failure  error
	blamed   bool // the failure is its own breach of the protocol

	out     [2]outLane
	in      [2]inLane
	notes   []*raw.Loan // the conduit's own messages, which wait for nothing but room
	sending int         // buffers that the provider has
	remote  remote

	deferred bool // in endpoint.deferred
}

func now() time.Duration { return time.Duration(raw.Nanotime()) }

func newEndpoint(job *conduit.Job, offer *libfabric.Offer) (_ *endpoint, err error) {
	c := &endpoint{
		job: *job, offer: offer, token: binary.LittleEndian.Uint64(job.Secret[:]), secondary: len(job.Peers) < job.Size-1,
		peers: make([]*peer, job.Size), scratch: raw.Aligned(min(offer.Inject(), maxInject)), welcomed: make(chan struct{}, 1),
	}
	if err := c.sleeper.open(); err != nil {
		return nil, err
	}
	if err := c.open(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *endpoint) open() (err error) {
	if c.port, err = c.offer.Open(c.job.Size, maxReceives+maxBuffers); err != nil {
		return err
	}
	c.inbound.port, c.outbound.port = c.port, c.port
	c.lacking = receives
	if err := c.addReceives(); err != nil {
		return err
	}
	c.repost()
	// Both now, so that a lack of contexts or of lockable memory shows while another conduit can be chosen.
	if err := errors.Join(c.broken, c.outbound.grow()); err != nil {
		return err
	}
	return c.openRMA()
}

func (c *endpoint) addReceives() error {
	limit := min(maxReceives, c.offer.Receives())
	n := min(c.lacking, limit-c.inbound.taken())
	if c.lacking = 0; n == 0 {
		return fmt.Errorf("the limit is %d", limit)
	}
	for ; n > 0; n-- {
		slot, err := c.inbound.take()
		if err != nil {
			return err
		}
		c.spent = append(c.spent, slot)
	}
	return nil
}

// peer is called with c.mu held, like every method of endpoint that does not say otherwise or implement an interface.
func (c *endpoint) peer(rank int) *peer {
	if c.peers[rank] == nil {
		c.peers[rank] = &peer{rank: rank}
	}
	return c.peers[rank]
}

// fail has Poll report a peer.
func (c *endpoint) fail(p *peer, cause error) {
	if p.failure == nil && !p.dropped {
		p.failure = fmt.Errorf("rank %d has lost it on %v: %w", c.job.Rank, c.offer, cause)
		if p.rank != c.job.Rank { // which only checkReceives sends to
			c.news.failed = append(c.news.failed, p)
			c.Wake()
		}
	}
}

// failAll is for an adapter that no longer works.
func (c *endpoint) failAll(cause error) {
	if c.broken == nil {
		c.broken = fmt.Errorf("its own adapter has failed: %w", cause)
	}
	for _, p := range c.peers {
		if p != nil {
			c.fail(p, c.broken)
		}
	}
}

// Drop implements conduit.Conduit. Sends that the provider has begun keep their buffers, perhaps for ever.
func (c *endpoint) Drop(rank int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.awaitClosed()
	p := c.peer(rank)
	if p.dropped {
		return
	}
	p.dropped, p.out, p.notes = true, [2]outLane{}, nil
	if c.outbound.lost += p.sending; p.heard {
		c.lacking += maxSending
	}
	c.dropRemote(p)
	c.Wake()
}

// Link names the provider and its domain.
func (c *endpoint) Link(int) string { return c.offer.String() }

// Piece returns the payload size into which bulk data is best cut.
func (c *endpoint) Piece() int { return conduit.MaxPayload }

// Close frees everything. Every registration has been closed.
func (c *endpoint) Close() error {
	c.Start()
	c.rma.pinning.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeRMA()
	c.awaitClosed()
	err := c.rma.unclosed
	if c.port != nil {
		err = errors.Join(err, c.closePort(c.port))
	}
	if !errors.Is(err, errStuck) { // or the provider still has the buffers
		err = errors.Join(err, c.inbound.unmap(), c.outbound.unmap())
	}
	return errors.Join(err, c.sleeper.close())
}

// leastToClose covers cxi, which may wait 3 s for its sends and as long for its receives.
const leastToClose = 10 * time.Second

var errStuck = errors.New("has not closed an endpoint")

// closePort gives errStuck just before peers would give this rank up, and leaves the provider at it. It needs no lock.
func (c *endpoint) closePort(port *libfabric.Port) error {
	closed, limit := make(chan error, 1), max(conduit.ContactTimeout(c.job.Timeout, false), leastToClose)
	go func() { closed <- port.Close() }()
	const steps = 16 // so that time for which the process is stopped counts as one at most
	for range steps {
		select {
		case err := <-closed:
			return err
		case <-time.After(limit / steps):
		}
	}
	advice := "raise GEX_PEER_TIMEOUT if it is only slow, or else use a later libfabric or another conduit"
	if core(c.offer.Provider) == "efa" {
		advice = "use libfabric 2.5 or later, as an earlier one may wait for ever for a peer that has failed"
	}
	return fmt.Errorf("rank %d: libfabric's %v %w in %v; %s", c.job.Rank, c.offer, errStuck, limit, advice)
}
