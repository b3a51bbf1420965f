// Package ptx runs the PTX of package kernels without a GPU, for tests. It follows NVIDIA's PTX ISA, and knows only
// about as much of it as those kernels use: anything else is an error from [Compile].
//
// A [Machine] is a host and its GPUs, which share one address space. A seed interleaves their threads at each access to
// memory and each barrier. It reports:
//   - an access that is out of bounds or misaligned, or that reads what nothing has written;
//   - a branch, address or store that depends on a register that nothing has set;
//   - a barrier that only some threads of a block reach;
//   - a data race, as the ISA's memory model defines it, whether or not it did harm in this interleaving;
//   - threads that spin for ever.
//
// A strong load may also get an old value, where the model allows that. Threads do not run in warps, and fence.sc orders
// no more than fence.acq_rel does, so a kernel that relies on either is reported wrongly.
package ptx

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
)

// ErrStuck means that every thread is waiting. All strong writes are then visible. The host may act, and run again.
var ErrStuck = errors.New("no thread makes progress")

// ErrRace marks a data race.
var ErrRace = errors.New("data race")

// ErrUnwritten marks a read of memory that nothing has written.
var ErrUnwritten = errors.New("never written")

// A Machine is for one goroutine, which plays the host. Its first fault ends it, and is returned by each later Run.
type Machine struct {
	// Patience is how many instructions each thread may run while memory stays the same, before ErrStuck.
	Patience int

	random  *rand.Rand
	regions []*region
	streams []*Stream
	host    thread
	err     error

	slots, blocks int32 // how many have been numbered
	ready, parked []*thread
	era           int // counts progress
	stalls        int // counts ErrStucks
	burst, rivals int // the seed's style of scheduling
}

// New returns a machine with no memory and no streams.
func New(seed uint64) *Machine {
	m := &Machine{Patience: 1 << 14, random: rand.New(rand.NewPCG(seed, 0)), slots: 1}
	m.host = thread{m: m, place: place{gpu: -1}, now: 1}
	m.burst, m.rivals = 1<<m.random.IntN(6), 1<<m.random.IntN(5)
	return m
}

// A Stream runs launches one after another.
type Stream struct {
	// Resident is the most blocks that run at once, or 0 for all. They start in order.
	Resident int

	m      *Machine
	gpu    int32
	queue  []*launch
	slots  []int32 // reused by each launch, as it follows all earlier ones
	ended  clock   // what the last launch to end knew
	urgent float32
}

// NewStream returns a stream on a GPU, which any number from 0 names.
func (m *Machine) NewStream(gpu int) *Stream {
	s := &Stream{m: m, gpu: int32(gpu), urgent: m.random.Float32()}
	m.streams = append(m.streams, s)
	return s
}

type launch struct {
	*Kernel
	stream          *Stream
	blocks, threads int
	arguments       []byte
	before, after   clock
	started, ended  int // blocks
}

// Launch enqueues a kernel on a one-dimensional grid. The arguments are laid out as its parameters are.
func (s *Stream) Launch(k *Kernel, blocks, threads int, arguments []byte) {
	defer s.m.catch()
	if len(arguments) != k.parameterBytes || blocks < 1 || threads < 1 || threads > k.mostThreads {
		s.m.host.fail("%s takes %d bytes and up to %d threads: launched with %d bytes and %d blocks of %d",
			k.name, k.parameterBytes, k.mostThreads, len(arguments), blocks, threads)
	}
	s.queue = append(s.queue, &launch{
		Kernel: k, stream: s, blocks: blocks, threads: threads, arguments: slices.Clone(arguments), before: s.m.host.publish(),
	})
	s.advance()
}

// Pending returns how many launches have not ended. Those that have are then ordered before the host's next access.
func (s *Stream) Pending() int {
	s.m.host.seen = s.m.host.seen.join(s.ended)
	return len(s.queue)
}

// advance starts whatever can start.
func (s *Stream) advance() {
	if l := s.queue[0]; l.ended == l.blocks {
		if s.ended, s.queue = l.after, s.queue[1:]; len(s.queue) == 0 {
			return
		}
	}
	l := s.queue[0]
	for ; len(s.slots) < l.blocks*l.threads; s.m.slots++ {
		s.slots = append(s.slots, s.m.slots)
	}
	for l.before = l.before.join(s.ended); l.started < l.blocks && (s.Resident == 0 || l.started-l.ended < s.Resident); l.started++ {
		l.start(l.started)
	}
}

// Run runs until all streams are empty, and synchronises the host with them.
func (m *Machine) Run() error {
	if err := m.RunUntil(func() bool { return false }); err != nil {
		return err
	}
	for _, s := range m.streams {
		s.Pending()
	}
	return nil
}

// RunUntil runs until all streams are empty or done returns true. It calls that between threads' turns.
func (m *Machine) RunUntil(done func() bool) (err error) {
	defer func() {
		if m.err != nil {
			err = m.err
		}
	}()
	defer m.catch()
	for m.era++; m.err == nil && len(m.ready)+len(m.parked) > 0 && !done(); {
		if len(m.ready) == 0 {
			if m.wake(func(t *thread) bool { return !t.spent() }); len(m.ready) == 0 {
				m.stalls++
				return fmt.Errorf("%w: %v", ErrStuck, m.parked[0])
			}
		}
		if t := m.pick(); t.spent() {
			m.parked = append(m.parked, t)
		} else {
			t.run(1 + m.random.IntN(m.burst))
		}
	}
	return nil
}

// pick takes the most urgent of a few ready threads. Urgency lasts, so that a GPU, block or thread can get far ahead.
func (m *Machine) pick() *thread {
	best, most := 0, float32(-1)
	for range min(m.rivals, len(m.ready)) {
		i := m.random.IntN(len(m.ready))
		if t := m.ready[i]; t.urgency() > most {
			best, most = i, t.urgency()
		}
	}
	t, last := m.ready[best], len(m.ready)-1
	m.ready[best], m.ready = m.ready[last], m.ready[:last]
	if m.random.IntN(256) == 0 {
		t.urgent, t.block.urgent, t.block.stream.urgent = m.random.Float32(), m.random.Float32(), m.random.Float32()
	}
	return t
}

// wake readies some of the threads that were set aside for spinning.
func (m *Machine) wake(which func(*thread) bool) {
	m.parked = slices.DeleteFunc(m.parked, func(t *thread) bool {
		if !which(t) {
			return false
		}
		m.ready = append(m.ready, t)
		return true
	})
}

// A fault unwinds to the exported method that is running.
type fault struct{ error }

func (m *Machine) catch() {
	switch p := recover().(type) {
	case nil:
	case fault:
		if m.err == nil {
			m.err = p.error
		}
	default:
		panic(p)
	}
}
