package fusedtest

import (
	"testing"

	"github.com/gogex/gogex/internal/device/fused"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/mk"
)

// boxBytes and fifoBytes are those of a workspace.
const (
	boxBytes  = 128 << 10
	fifoBytes = 640 << 10
)

var collectives = []fused.Shape{
	fused.Barrier, fused.OneShot, fused.TwoShot, fused.ReduceScatter, fused.AllGather, fused.AllToAll, fused.Broadcast, fused.Spread,
	fused.AllToAllV, fused.Scatter, fused.AllGatherV,
}

// A Case runs once for each seed from 0. Under the race detector it has a twentieth of them.
type Case struct {
	Name  string
	Seeds int
	Size  int // 0 for mostly 2 to 4, and sometimes any
	Run   func(*Team)
}

// Cases is all of them.
var Cases = []Case{
	{"OneShot", 1000, 0, backToBack(fused.OneShot)},
	{"TwoShot", 1000, 0, backToBack(fused.TwoShot)},
	{"ReduceScatter", 100, 0, backToBack(fused.ReduceScatter)},
	{"AllGather", 100, 0, backToBack(fused.AllGather)},
	{"AllToAll", 50, 0, backToBack(fused.AllToAll)},
	{"Broadcast", 50, 0, backToBack(fused.Broadcast)},
	{"Spread", 50, 0, backToBack(fused.Spread)},
	{"AllToAllV", 100, 0, backToBack(fused.AllToAllV)},
	{"Scatter", 25, 0, backToBack(fused.Scatter)},
	{"AllGatherV", 25, 0, backToBack(fused.AllGatherV)},
	{"OnePartIsLong", 2, 3, onePartIsLong},
	{"WrongPart", 25, 0, wrongPart},
	{"Mixed", 100, 0, backToBack(collectives...)},
	{"EveryReduction", len(Reductions), 3, everyReduction},
	{"EveryReductionOfMany", len(Reductions), 11, everyReductionOfMany},
	{"EveryChannel", 2, 2, everyChannel},
	{"Rounds", len(collectives) - 1, 2, rounds},
	{"Messages", 100, 0, messages},
	{"FullFIFO", 1, 2, fullFIFO},
	{"LongMessage", 1, 2, longMessage},
	{"Gate", 50, 0, gate},
	{"Groups", 50, 0, groups},
	{"GroupInAnyOrder", 2, 2, groupInAnyOrder},
	{"GatedLane", 10, 2, gatedLane},
	{"MismatchInALane", 20, 2, mismatchInALane},
	{"LateMember", 10, 3, lateMember},
	{"Mismatch", 40, 0, mismatch},
	{"MismatchedMessage", 10, 2, mismatchedMessage},
	{"ReleaseWhileWaiting", 10, 3, releaseWhileWaiting},
	{"ReleaseAtAnyTime", 100, 0, releaseAtAnyTime},
	{"ReleasedGate", 5, 2, releasedGate},
	{"ReleaseInAGraph", 5, 2, releaseInAGraph},
	{"FailedAt", 10, 2, failedAt},
	{"Overlap", 100, 2, overlap},
}

// Run runs the Cases, each seed on a new machine.
func Run(t *testing.T, machine func(seed uint64) Machine) {
	for _, c := range Cases {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			if race.Enabled {
				c.Seeds = (c.Seeds + 19) / 20
			}
			for seed := range uint64(c.Seeds) {
				c.Once(t, machine(seed), seed)
			}
		})
	}
}

// Once runs one seed.
func (c Case) Once(t testing.TB, m Machine, seed uint64) {
	size := c.Size
	if size == 0 {
		if size = 2 + int(seed%3); seed%25 == 24 {
			size = []int{fused.MaxMembers, 5, 1, 7, 8, 11}[seed/25%6]
		}
	}
	c.Run(NewTeam(t, m, seed, size))
	m.Close()
}

// backToBack enqueues enough to use each box again, and members may run ahead. Some launches are as from a graph.
func backToBack(shapes ...fused.Shape) func(*Team) {
	return func(t *Team) {
		for range 3 + len(shapes)/2 {
			inGraph := t.random.IntN(4) == 0
			for _, p := range t.collective(t.short(shapes[t.random.IntN(len(shapes))])) {
				t.launchOn(0, inGraph, p)
			}
		}
		t.finish()
	}
}

func everyReduction(t *Team) {
	r := Reductions[t.seed]
	c := call{Reduction: r, elements: 211 / r.Type.Size(), channels: 2}
	for _, c.shape = range []fused.Shape{fused.OneShot, fused.TwoShot, fused.ReduceScatter} {
		c.whole = c.shape == fused.OneShot
		t.launch(t.collective(c)...)
	}
	if c.partial = simd.Type(r.Type).Half(); c.partial {
		t.launch(t.collective(c)...)
	}
	t.finish()
}

// everyReductionOfMany has members enough for each level of the tree.
func everyReductionOfMany(t *Team) {
	r := Reductions[t.seed]
	t.launch(t.collective(call{shape: fused.OneShot, Reduction: r, elements: 56 / r.Type.Size(), channels: 1})...)
	t.finish()
}

var floatSum = Reduction{mk.TypeFloat32, simd.Sum}

func everyChannel(t *Team) {
	t.launch(t.collective(call{shape: fused.TwoShot, Reduction: floatSum, elements: 1001, channels: fused.MaxChannels})...)
	t.finish()
}

// rounds is a call that does not fit a box.
func rounds(t *Team) {
	c := call{shape: collectives[1+t.seed], elements: boxBytes + 100, channels: 1, whole: true}
	if c.shape == fused.ReduceScatter || c.shape == fused.AllToAll {
		c.elements = boxBytes/len(t.members) + 100
	}
	if c.reduces() {
		c.Reduction, c.elements = floatSum, c.elements/4
	}
	if c.shape == fused.ReduceScatter {
		c.Type, c.elements, c.partial = mk.TypeBFloat16, 2*c.elements, true
	}
	if c.shape < fused.AllToAllV {
		t.launch(t.collective(c)...)
	} else if c.shape == fused.AllGatherV {
		t.launch(t.uneven(c, [][]int{{5, 5}, {c.elements, c.elements}})...)
	} else {
		t.launch(t.uneven(c, [][]int{{0, 0}, {c.elements / 2, c.elements / 2}})...)
	}
	t.finish()
}

// messages go both ways between a few pairs, beside a collective.
func messages(t *Team) {
	size := len(t.members)
	for range min(size-1, 1) * 6 {
		from := t.random.IntN(size)
		to := (from + 1 + t.random.IntN(min(size-1, 2))) % size
		t.launch(t.message(call{elements: t.random.IntN(1 << t.random.IntN(10)), channels: 1 + t.random.IntN(4)}, from, to))
	}
	t.launch(t.collective(t.short(fused.OneShot))...)
	t.finish()
}

// fullFIFO has short Sends end without their Recvs until there is no room, and then wrap around.
func fullFIFO(t *Team) {
	const count, bytes = 13, fused.PieceBytes - 1000
	var recvs []*part
	for range count {
		send, recv := t.message(call{elements: bytes, channels: 1, whole: true}, 0, 1)
		t.launch(send)
		recvs = append(recvs, recv)
	}
	t.settle(count - fifoBytes/bytes)
	t.launch(recvs...)
	t.finish()
}

// longMessage is a Send that waits for its Recv, with several records on each channel.
func longMessage(t *Team) {
	send, recv := t.message(call{elements: 2*fused.PieceBytes + 77, channels: 2, whole: true}, 1, 0)
	t.launch(send)
	t.settle(1)
	t.launch(recv)
	t.finish()
}

// gate moves an order to another stream, where a launch reads the result of the one before.
func gate(t *Team) {
	c := t.short(fused.Broadcast)
	c.whole = true
	first, second := t.collective(c), t.collective(c)
	root := second[0].Peer
	second[root].Src = first[root].Dst
	for rank, p := range first {
		t.launch(p)
		t.launchOn(1, false, gateFor(p))
		second[rank].want = p.want
		t.launchOn(1, false, second[rank])
	}
	t.finish()
}

func gateFor(p *part) *part {
	g := &part{Launch: p.Launch}
	g.Shape, g.Channels, g.Dst, g.Src = fused.Gate, 1, Span{}, Span{}
	return g
}
