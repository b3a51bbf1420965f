package ibv

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/conduit/ibv/internal/verbs"
)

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

// rail is a rank's connections through one port.
type rail struct {
	config    options
	port      port
	chunk     int
	directory func(rank int) route
	peers     []atomic.Pointer[peer]
	health    health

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
}

// newRail opens a port's device afresh, so that no other rail takes its events.
func newRail(config options, p port) (*rail, error) {
	devices, _, err := verbs.Open(p.device.Name)
	if len(devices) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s has gone", p.device.Name))
	}
	p.device = devices[0]
	c := &rail{
		config: config, port: p, chunk: min(p.MessageBytes, maxChunk),
		peers: make([]atomic.Pointer[peer], config.Size), byQueue: map[uint32]*peer{}, waker: waker{fd: -1},
	}
	if err := c.open(); err != nil {
		return nil, errors.Join(fmt.Errorf("%v: %w", p, err), c.Close())
	}
	return c, nil
}

func (c *rail) open() (err error) {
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
	return explainPinning(c.greeter.open(&c.config, c.port, c.arena.hellos(), c.arena.region.LocalKey, c.completions))
}

// Close frees everything. Every registration has been closed.
func (c *rail) Close() (err error) {
	for i := range c.peers {
		if p := c.peers[i].Load(); p != nil {
			err = errors.Join(err, p.close())
		}
	}
	err = errors.Join(err, c.greeter.close())
	if c.receives != nil {
		err = errors.Join(err, c.receives.Close())
	}
	if c.completions != nil {
		err = errors.Join(err, c.completions.Close())
	}
	return errors.Join(err, c.arena.close(), c.waker.close(), c.port.device.Close())
}
