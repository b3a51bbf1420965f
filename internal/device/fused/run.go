package fused

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Memory is the bytes behind a Call's spans.
type Memory struct {
	Workspaces [MaxMembers][]byte
	Dst, Src   []byte
	Control    *Control
	FailedAt   *atomic.Uint64
}

// A block is one channel's part in a launch. Its methods that return a bool give false once it has been released.
type block struct {
	*Call
	*Memory
	rank, size, peer int
	order            *orderState
	run              uint64 // the order's runs before this one

	hasty bool // see Try

	channel int
	state   *channelState
	signed  bool // it has passed a barrier

	reducer simd.Reducer
	leaves  [MaxMembers]unsafe.Pointer
}

// blocks keeps reducers, which are each for one number of members.
var blocks [MaxMembers + 1]sync.Pool

// Run is the kernel. It runs the blocks one after another, as a small GPU might.
func Run(c *Call, m *Memory) { run(c, m, false) }

// Try is Run for a caller that must not wait long. It reports false if the launch is yet to be run.
//
// It takes only a launch of one barrier. If the others are late for that, it steps back, and signals it again later.
func Try(c *Call, m *Memory) bool {
	oneRound := c.Shape != TwoShot && c.Shape < Spread && c.Block <= boxBytes/MaxMembers
	return c.Order == Collectives && c.Shape != Gate && c.Channels == 1 && oneRound && run(c, m, true)
}

func run(c *Call, m *Memory, hasty bool) (ended bool) {
	b, _ := blocks[c.Size].Get().(*block)
	if b == nil {
		b = new(block)
	}
	b.Call, b.Memory, b.rank, b.size, b.peer, b.hasty = c, m, int(c.Rank), int(c.Size), int(c.Peer), hasty
	b.order = &b.header(b.rank).orders[c.Order]
	b.run = b.order.runs.Load()
	if ended = true; c.Shape == Gate {
		b.gate()
	} else {
		for b.channel = range int(c.Channels) {
			if ended = b.work() || !hasty; ended {
				b.arrive()
			}
		}
	}
	c.Host.Wake(b.rank)
	b.Call, b.Memory = nil, nil
	blocks[c.Size].Put(b)
	return ended
}

func (b *block) header(member int) *header { return (*header)(raw.Data(b.Memory.Workspaces[member])) }

func (b *block) control() *Control { return b.Memory.Control }

func (b *block) gate() {
	passed := func() bool { return b.order.serial.Load() >= b.Serial }
	if b.Host.Attend(-1, func() bool { return passed() || b.control().Release.Load() != 0 }); !passed() {
		b.order.broken.Store(1)
	}
}

func (b *block) work() bool {
	own, move := b.header(b.rank), b.collective
	switch b.Shape {
	case Send:
		b.state, move = &own.sends[b.peer][b.channel], b.send
	case Recv:
		b.state, move = &own.recvs[b.peer][b.channel], b.recv
	default:
		b.state = &own.channels[b.channel]
	}
	switch {
	case b.order.broken.Load() != 0 || b.control().Release.Load() != 0:
		return b.giveUp(0, b.rank, Signature{})
	case b.Memory.FailedAt.Load() <= b.Number:
		return b.giveUp(Earlier, b.rank, Signature{})
	case b.state.busy.Swap(1) != 0:
		return b.giveUp(Overlap, b.rank, Signature{})
	}
	defer b.state.busy.Store(0)
	b.signed = false
	done := move(share(int(b.Block), int(b.Channels), b.channel))
	if !done && b.hasty {
		b.state.position--
	}
	return done
}

// arrive ends a block. The last one ends the launch.
func (b *block) arrive() {
	if b.order.arrived.Add(1) < b.Channels {
		return
	}
	b.order.arrived.Store(0)
	b.order.runs.Store(b.run + 1)
	if b.Serial != 0 && b.order.broken.Load() == 0 {
		b.control().Serial.Store(b.Serial)
		defer b.order.serial.Store(b.Serial) // last, as it opens a gate
	}
	b.control().Runs.Store(b.run + 1)
}

func (b *block) released() bool {
	release := b.control().Release.Load()
	return release != 0 && (b.Serial != 0 || release > b.control().Runs.Load())
}

// linger tells the host that the block is waiting, and returns once ready or released.
func (b *block) linger(late int, ready func() bool) {
	c := b.control()
	announce := func() {
		store(&c.Own, b.Signature)
		c.Late.Store(uint64(late))
		c.Waiting.Store(c.Runs.Load() + 1)
	}
	announce()
	b.Host.Attend(late, func() bool {
		if c.Waiting.Load() != c.Runs.Load()+1 { // a launch that overlapped this one has ended
			announce()
		}
		return ready() || b.released()
	})
}

// giveUp reports a cause, unless that is 0 or not the first, and waits to be released.
func (b *block) giveUp(cause Cause, peer int, theirs Signature) bool {
	if b.hasty {
		return false
	}
	if c := b.control(); b.order.broken.Swap(1) == 0 && cause != 0 {
		store(&c.Own, b.Signature)
		store(&c.Theirs, theirs)
		c.Peer.Store(uint64(peer))
		c.Cause.Store(cause)
	}
	b.linger(peer, func() bool { return false })
	return false
}

// await waits until a member has brought a word of this one's workspace up to a value.
func (b *block) await(member int, word *atomic.Uint64, value uint64) bool {
	const briefly, patiently = 64, 512 // spins
	for spins := 0; word.Load() < value && (spins < briefly || b.hasty && spins < patiently); spins++ {
		raw.Relax()
	}
	if word.Load() < value && !b.hasty {
		b.linger(member, func() bool { return word.Load() >= value })
	}
	return word.Load() >= value || b.giveUp(0, member, Signature{})
}

func (b *block) agrees(member int, theirs Signature) bool {
	return theirs == b.Signature || b.giveUp(Mismatch, member, theirs)
}
