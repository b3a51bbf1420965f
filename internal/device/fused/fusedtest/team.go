// Package fusedtest holds the cases that every form of the fused kernel must pass, and their oracles.
package fusedtest

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// A Span is some bytes of a Machine.
type Span struct {
	Address uint64
	Bytes   int
}

// A Launch is a fused.Call with a Machine's addresses. Those that are absent are 0.
type Launch struct {
	fused.Scalars
	Workspaces        [fused.MaxMembers]uint64
	Dst, Src          Span
	Control, FailedAt uint64
	DstAt, SrcAt      []int
}

// Call returns the launch for a device whose pointers are addresses.
func (l *Launch) Call() fused.Call {
	span := func(address uint64, bytes int) mk.Span {
		if address == 0 {
			return mk.Span{}
		}
		return mk.Span{Memory: mk.Memory{Addr: uintptr(address)}, Bytes: bytes}
	}
	c := fused.Call{
		Scalars: l.Scalars, Dst: span(l.Dst.Address, l.Dst.Bytes), Src: span(l.Src.Address, l.Src.Bytes),
		Control: span(l.Control, fused.ControlBytes), FailedAt: span(l.FailedAt, 8), DstAt: l.DstAt, SrcAt: l.SrcAt,
	}
	for _, address := range l.Workspaces[:l.Size] {
		c.Workspaces = append(c.Workspaces, span(address, fused.WorkspaceBytes(int(l.Size))))
	}
	return c
}

// Calls is Call for the lanes of a group.
func Calls(lanes [][]Launch) [][]fused.Call {
	calls := make([][]fused.Call, len(lanes))
	for i, lane := range lanes {
		for _, l := range lane {
			calls[i] = append(calls[i], l.Call())
		}
	}
	return calls
}

// A Machine has a device for each member, and runs kernels only within Run.
type Machine interface {
	// Alloc returns memory that is skew bytes off alignment, and starts with so many zeros.
	Alloc(name string, bytes, skew, zeros int) uint64
	Write(address uint64, data []byte)
	Read(address uint64, bytes int) []byte
	Load(address uint64) uint64
	Store(address, value uint64)

	// Launch enqueues a kernel on one of its Rank's streams.
	Launch(stream int, l Launch)
	LaunchGroup(stream int, lanes [][]Launch)
	// Run returns once until returns true, or no kernel can go on. Then it says how many launches have not ended.
	Run(until func() bool) (pending int, err error)
	Close()
}

// A Team is one seed's members on a Machine.
type Team struct {
	t       testing.TB
	m       Machine
	seed    uint64
	random  *rand.Rand
	members []member
	calls   uint64
	parts   []*part // those launched
}

type member struct {
	workspace, failedAt uint64
	orders              map[uint64]*order
}

type order struct{ control, runs, serial uint64 }

// A part is one member's launch, and what its Dst holds before and after.
type part struct {
	Launch
	before, want []byte
	result       mk.NumberType
}

// start is what fused.Reset gives. Of a header it has the words that are not 0, by offset.
var start = func() (s struct {
	header map[uint64][]byte
	runs   uint64
}) {
	controls := make([]fused.Control, fused.Orders)
	header := fused.Reset(controls)
	s.header, s.runs = map[uint64][]byte{}, controls[0].Runs.Load()
	for i, word := range raw.Words(header) {
		if word != 0 {
			s.header[uint64(8*i)] = header[8*i:][:8]
		}
	}
	return s
}()

// NewTeam makes the workspaces.
func NewTeam(t testing.TB, m Machine, seed uint64, size int) *Team {
	team := &Team{t: t, m: m, seed: seed, random: rand.New(rand.NewPCG(seed, 1))}
	for rank := range size {
		failedAt := m.Alloc("FailedAt", 8, 0, 0)
		m.Store(failedAt, math.MaxUint64)
		workspace := m.Alloc(fmt.Sprint("workspace ", rank), fused.WorkspaceBytes(size), 0, fused.HeaderBytes)
		for at, word := range start.header {
			m.Write(workspace+at, word)
		}
		team.members = append(team.members, member{workspace, failedAt, map[uint64]*order{}})
	}
	return team
}

func (t *Team) fatalf(format string, args ...any) {
	t.t.Helper()
	t.t.Fatalf("seed %d, %d members: %s", t.seed, len(t.members), fmt.Sprintf(format, args...))
}

func (t *Team) order(p *part) *order {
	orders := t.members[p.Rank].orders
	if orders[p.Order] == nil {
		control := t.m.Alloc(fmt.Sprint("Control of ", p.Rank), fused.ControlBytes, 0, fused.ControlBytes)
		t.m.Store(control+uint64(runs), start.runs)
		orders[p.Order] = &order{control: control, runs: start.runs}
	}
	return orders[p.Order]
}

// Offsets in a Control.
const (
	release = unsafe.Offsetof(fused.Control{}.Release)
	runs    = unsafe.Offsetof(fused.Control{}.Runs)
	serial  = unsafe.Offsetof(fused.Control{}.Serial)
	waiting = unsafe.Offsetof(fused.Control{}.Waiting)
	late    = unsafe.Offsetof(fused.Control{}.Late)
	cause   = unsafe.Offsetof(fused.Control{}.Cause)
	peer    = unsafe.Offsetof(fused.Control{}.Peer)
	own     = unsafe.Offsetof(fused.Control{}.Own)
	theirs  = unsafe.Offsetof(fused.Control{}.Theirs)
)

func (t *Team) load(p *part, field uintptr) uint64 {
	return t.m.Load(t.order(p).control + uint64(field))
}

// expect checks the words of a Control from a field on.
func (t *Team) expect(p *part, name string, field uintptr, want ...uint64) {
	t.t.Helper()
	for i, w := range want {
		if got := t.load(p, field+8*uintptr(i)); got != w {
			t.fatalf("member %d has %s %d, want %d", p.Rank, name, got, w)
		}
	}
}

func (t *Team) release(value uint64, parts ...*part) {
	for _, p := range parts {
		t.m.Store(t.order(p).control+uint64(release), value)
	}
}

// launch enqueues parts, each on its order's stream.
func (t *Team) launch(parts ...*part) {
	for _, p := range parts {
		t.launchOn(int(p.Order), false, p)
	}
}

func (t *Team) launchOn(stream int, inGraph bool, p *part) { t.m.Launch(stream, t.admit(inGraph, p)) }

// admit gives a part its place in its order.
func (t *Team) admit(inGraph bool, p *part) Launch {
	o := t.order(p)
	if p.Control = o.control; p.Shape != fused.Gate {
		if o.runs++; !inGraph {
			o.serial++
			p.Serial = o.serial
		}
		t.parts = append(t.parts, p)
	}
	return p.Launch
}

func never() bool { return false }

func (t *Team) run(until func() bool) (pending int) {
	t.t.Helper()
	pending, err := t.m.Run(until)
	if err != nil {
		t.fatalf("%v", err)
	}
	return pending
}

// settle runs all that can run, which must leave so many launches.
func (t *Team) settle(want int) {
	t.t.Helper()
	if pending := t.run(never); pending != want {
		t.fatalf("%d launches have not ended, want %d", pending, want)
	}
}

// finish checks that every launch ends well.
func (t *Team) finish() {
	t.t.Helper()
	t.settle(0)
	for _, p := range t.parts {
		t.check(p)
		t.expect(p, "Runs", runs, t.order(p).runs)
		t.expect(p, "Serial", serial, t.order(p).serial)
		t.expect(p, "Cause", cause, 0)
	}
	t.parts = nil
}

func (t *Team) dst(p *part) []byte {
	t.t.Helper()
	got := t.m.Read(p.Dst.Address, p.Dst.Bytes)
	t.run(func() bool { return true }) // for the machine's complaints
	return got
}

func (t *Team) check(p *part) {
	t.t.Helper()
	if err := Compare(p.result, t.dst(p), p.want); err != nil {
		t.fatalf("%v, from %+v", err, p.Scalars)
	}
}

func (t *Team) untouched(parts ...*part) {
	t.t.Helper()
	for _, p := range parts {
		if !bytes.Equal(t.dst(p), p.before) {
			t.fatalf("member %d took data, in %+v", p.Rank, p.Scalars)
		}
	}
}
