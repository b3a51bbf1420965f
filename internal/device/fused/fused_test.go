package fused_test

import (
	"bytes"
	"iter"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/device/fused/fusedtest"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A machine runs each launch as a coroutine, and a seed switches between them wherever they call their Host.
// The top half of an address numbers its region.
type machine struct {
	random  *rand.Rand
	regions [][]byte
	streams []*stream
}

type stream struct {
	rank, index int
	queue       [][][]fusedtest.Launch // a launch is a group of one
	lanes       []*stream              // of the group that it is running
	resume      func() (struct{}, bool)
	yield       func(struct{}) bool
	ready       func() bool // nil unless it waits
}

func (*stream) Fail(error, bool) {}

func (s *stream) Wake(int) { s.yield(struct{}{}) }

func (s *stream) Attend(_ int, ready func() bool) {
	s.ready = ready
	s.yield(struct{}{})
	s.ready = nil
}

// spare keeps workspaces, which take long to clear. What earlier seeds left in them does no harm.
var spare = make(chan []byte, 4*fused.MaxMembers)

func (m *machine) Alloc(_ string, bytes, skew, zeros int) uint64 {
	var region []byte
	if bytes > fused.WorkspaceBytes(0) {
		select {
		case region = <-spare:
		default:
		}
	}
	if cap(region) < skew+bytes {
		region = raw.Aligned(skew + bytes)
	}
	region = region[skew : skew+bytes]
	clear(region[:zeros])
	m.regions = append(m.regions, region)
	return uint64(len(m.regions)) << 32
}

func (m *machine) Close() {
	for _, region := range m.regions {
		if len(region) > fused.WorkspaceBytes(0) {
			select {
			case spare <- region:
			default:
			}
		}
	}
}

func (m *machine) at(address uint64) []byte {
	if address == 0 {
		return nil
	}
	return slices.Clip(m.regions[address>>32-1][uint32(address):])
}

func (m *machine) word(address uint64) *atomic.Uint64 {
	return (*atomic.Uint64)(raw.Data(m.at(address)))
}

func (m *machine) Write(address uint64, data []byte) { copy(m.at(address), data) }
func (m *machine) Read(address uint64, n int) []byte { return bytes.Clone(m.at(address)[:n]) }
func (m *machine) Load(address uint64) uint64        { return m.word(address).Load() }
func (m *machine) Store(address, value uint64)       { m.word(address).Store(value) }

func (m *machine) Launch(index int, l fusedtest.Launch) {
	m.LaunchGroup(index, [][]fusedtest.Launch{{l}})
}

func (m *machine) LaunchGroup(index int, lanes [][]fusedtest.Launch) {
	l := lanes[0][0]
	i := slices.IndexFunc(m.streams, func(s *stream) bool { return s.rank == int(l.Rank) && s.index == index })
	if i < 0 {
		i, m.streams = len(m.streams), append(m.streams, &stream{rank: int(l.Rank), index: index})
	}
	m.streams[i].queue = append(m.streams[i].queue, lanes)
}

func (m *machine) step(s *stream) {
	if lanes := s.queue[0]; len(lanes) > 1 || len(lanes[0]) > 1 {
		m.stepGroup(s)
		return
	}
	if s.resume == nil {
		l := s.queue[0][0][0]
		memory := fused.Memory{
			Dst: m.at(l.Dst.Address), Src: m.at(l.Src.Address),
			Control: (*fused.Control)(raw.Data(m.at(l.Control))), FailedAt: m.word(l.FailedAt),
		}
		for member, address := range l.Workspaces {
			memory.Workspaces[member] = m.at(address)
		}
		s.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
			s.yield = yield
			fused.Run(&fused.Call{Scalars: l.Scalars, Host: s, DstAt: l.DstAt, SrcAt: l.SrcAt}, &memory)
		})
	}
	if _, running := s.resume(); !running {
		s.resume, s.queue = nil, s.queue[1:]
	}
}

func (s *stream) stuck() bool {
	if s.lanes != nil {
		return !slices.ContainsFunc(s.lanes, func(lane *stream) bool { return !lane.stuck() })
	}
	return len(s.queue) == 0 || s.ready != nil && !s.ready()
}

// stepGroup gives each lane a stream.
func (m *machine) stepGroup(s *stream) {
	if s.lanes == nil {
		for _, launches := range s.queue[0] {
			lane := new(stream)
			for _, l := range launches {
				lane.queue = append(lane.queue, [][]fusedtest.Launch{{l}})
			}
			s.lanes = append(s.lanes, lane)
		}
	}
	able := slices.DeleteFunc(slices.Clone(s.lanes), (*stream).stuck)
	if m.step(able[m.random.IntN(len(able))]); !slices.ContainsFunc(s.lanes, func(lane *stream) bool { return len(lane.queue) > 0 }) {
		s.lanes, s.queue = nil, s.queue[1:]
	}
}

func (m *machine) Run(until func() bool) (pending int, err error) {
	for !until() {
		able := slices.DeleteFunc(slices.Clone(m.streams), (*stream).stuck)
		if len(able) == 0 {
			break
		}
		m.step(able[m.random.IntN(len(able))])
	}
	for _, s := range m.streams {
		pending += len(s.queue)
	}
	return pending, nil
}

func TestRun(t *testing.T) {
	fusedtest.Run(t, func(seed uint64) fusedtest.Machine { return &machine{random: rand.New(rand.NewPCG(seed, 2))} })
}
