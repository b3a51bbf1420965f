package ibv

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
)

// options describes one rank's end.
type options struct {
	conduit.Job

	Device                     string // empty for any
	Port                       int    // 0 for any
	GIDIndex                   int    // -1 for any
	TrafficClass, ServiceLevel int
	Secondary                  bool // the rank has another conduit, whose polls this one should not slow when it is idle
}

const (
	// piece is the payload of a bulk message. With its header it fills a fragment.
	piece = 16 << 10
	// fragment is the most bytes of a message that one send carries, and the size of every buffer.
	fragment = piece + 128
	// depth is the requests that a connection may have under way.
	depth = 128
	// maxSignaled bounds those of all connections that will be reported, and so the completion queue.
	maxSignaled = 4096
	// maxChunk bounds one write or read.
	maxChunk = 1 << 20
	// maxAhead is the bytes under way to a peer past which no transfer starts. Replies, signs of life too, wait behind them.
	maxAhead = 6 << 20
)

// endpoint implements conduit.Endpoint, conduit.Starter and conduit.RDMA.
type endpoint struct {
	config    options
	port      port
	chunk     int
	directory func(rank int) card
	answering sync.WaitGroup // the goroutine of answerProbes
	started   atomic.Bool    // which this ends
	peers     []atomic.Pointer[peer]

	completions *verbs.Completions
	receives    *verbs.Receives
	arena       arena
	buffers     pool
	signaled    atomic.Int32
	greeter     greeter
	registry    registry
	waker       waker

	harvesting sync.Mutex
	harvested  []verbs.Completion // taken from the device, and not yet handled

	// Only Poll uses these.
	batch     []verbs.Completion
	byQueue   map[uint32]*peer
	busy      []*peer // those with work that waits for room
	polls     uint
	idlePolls uint
	yielded   time.Duration
	broken    bool
}

// newEndpoint opens the best port that config allows.
func newEndpoint(config options) (*endpoint, error) {
	p, err := choosePort(config)
	if err != nil {
		return nil, fmt.Errorf("ibv: %w", err)
	}
	c := &endpoint{
		config: config, port: p, chunk: min(p.MessageBytes, maxChunk),
		peers: make([]atomic.Pointer[peer], config.Size), byQueue: map[uint32]*peer{}, waker: waker{fd: -1},
	}
	if err := c.open(); err != nil {
		return nil, errors.Join(fmt.Errorf("ibv: %v: %w", p, err), c.Close())
	}
	return c, nil
}

func (c *endpoint) open() (err error) {
	d, peers := c.port.device, max(len(c.config.Peers), 1)
	if d.QueueDepth < max(depth, helloDepth) || c.chunk < fragment {
		return fmt.Errorf("its queues of %d requests, or messages of %d bytes, are too short", d.QueueDepth, c.port.MessageBytes)
	}
	if err := c.arena.open(d, peers); err != nil {
		return err
	}
	for i := range c.arena.sends {
		c.buffers.give(i)
	}
	// Twice what is signaled, since a connection that breaks reports all of its requests.
	room := c.arena.receives + 2*helloDepth + min(peers*depth, 2*maxSignaled)
	if c.completions, err = d.NewCompletions(min(room, d.Completions)); err != nil {
		return explainPinning(err)
	}
	if c.receives, err = d.NewReceives(c.arena.receives); err != nil {
		return explainPinning(err)
	}
	for i := range c.arena.receives {
		err = errors.Join(err, c.giveBuffer(i))
	}
	if err = errors.Join(err, c.receives.Post(), c.waker.open()); err != nil {
		return err
	}
	return explainPinning(c.openGreeter())
}

// Link names the device, the port and its address.
func (c *endpoint) Link(int) string { return c.port.String() }

// card is what other ranks need in order to reach one.
type card struct {
	Network    string // equal for ports that may be able to reach one another
	LID        uint16
	GID        [16]byte
	NeedsGID   bool
	Greeter    uint32 // the number of its datagram endpoint
	MTU, Reads int
}

func (c *endpoint) ownCard() card {
	p := c.port
	return card{
		Network: p.network(), LID: p.LID, GID: p.gid.Addr.As16(), NeedsGID: p.NeedsGID,
		Greeter: c.greeter.datagrams.Number, MTU: p.MTU, Reads: min(p.device.Reads, 16),
	}
}

func (c *endpoint) path(to card) verbs.Path {
	return verbs.Path{
		Port: c.port.Number, GIDIndex: c.port.gid.Index, TrafficClass: c.config.TrafficClass, ServiceLevel: c.config.ServiceLevel,
		LID: to.LID, GID: to.GID, ByGID: to.NeedsGID || c.port.NeedsGID,
	}
}

// Piece returns the payload size into which bulk data is best cut.
func (c *endpoint) Piece() int { return piece }

// Close frees everything. Every registration has been closed.
func (c *endpoint) Close() (err error) {
	c.Start()
	for i := range c.peers {
		if p := c.peers[i].Load(); p != nil {
			err = errors.Join(err, p.close())
		}
	}
	if c.greeter.datagrams != nil {
		err = errors.Join(err, c.greeter.datagrams.Close())
	}
	if c.receives != nil {
		err = errors.Join(err, c.receives.Close())
	}
	if c.completions != nil {
		err = errors.Join(err, c.completions.Close())
	}
	return errors.Join(err, c.arena.close(), c.waker.close(), c.port.device.Close())
}
