package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/sys/race"
)

const everySizeRanks = 17

// everySizeCases need a job of everySizeRanks.
var everySizeCases = append(divisionCases(),
	testCase{"oracle-at-every-edge", oracleAtEveryEdge, anyJob},
	testCase{"oracle-on-equal-cells", oracleOnEqualCells, anyJob},
	testCase{"oracle-with-a-short-last-cell", oracleWithAShortLastCell, anyJob},
)

// divisionCases make each size of team once by Split and once by Subteam, or under -race by one of them.
// As one case they would outlast its deadline on a busy machine.
func divisionCases() (cases []testCase) {
	for sizes := range slices.Chunk(upTo(everySizeRanks+1), 3) {
		name := fmt.Sprintf("oracle-on-teams-of-%d-to-%d", sizes[0], sizes[len(sizes)-1])
		cases = append(cases, testCase{name, func(r *rank) { oracleOnTeamsOf(r, sizes) }, anyJob})
	}
	return cases
}

func TestTeamsOfEverySize(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	for _, config := range []configuration{smp, messages, udp, across("mixed-8+4+4+1", cluster{ranks: []int{8, 4, 4, 1}})} {
		t.Run(config.name, func(t *testing.T) {
			t.Parallel()
			config.sizes = []int{everySizeRanks}
			config.running(everySizeCases, named("team-mismatches")).check(t)
		})
	}
}

// The sizes, in bytes, at which some collective changes its algorithm or starts another chunk.
var (
	shortEdges = []int{8, 224, 8 << 10, 16 << 10, 32 << 10}
	longEdges  = []int{128 << 10, 256 << 10, 512 << 10, 1 << 20, 2 << 20}
)

// pastEveryEdge is the bytes in an arena that can hold more than the last edge.
const pastEveryEdge = 2<<20 + 64<<10

// edgeLengths returns the lengths around each edge: of a block, of a buffer of blocks, and of one from every member.
func edgeLengths(r *rank, s subject) []length {
	lengths := []length{{0, 0}, {0, 1}, {0, r.n - 1}, {0, r.n + 1}}
	edges := slices.Concat(shortEdges, []int{r.n << 10, 4 << 10}) // 16-bit floats travel as twice their length
	for _, edge := range shortEdges[1:] {
		if s.blocks {
			edges = append(edges, edge/r.n, edge/r.n/r.n)
		}
	}
	for _, edge := range edges {
		lengths = append(lengths, length{edge, -1}, length{edge, 0}, length{edge, 1})
	}
	return lengths
}

// longLength returns a length just past an edge. Where a buffer has blocks, that is the buffer's edge if the block's
// would not fit.
func longLength(r *rank, s subject, edge int) length {
	if s.blocks && edge*r.n > pastEveryEdge {
		return length{edge/r.n + 64, 1}
	}
	return length{edge, 1}
}

// tryEveryCollective tries each at some short lengths: around an edge, or anywhere up to 32 KiB.
func tryEveryCollective(r *rank, a *arena, times int) {
	for _, s := range subjects {
		lengths := edgeLengths(r, s)
		for range times {
			anywhere := length{r.common.IntN(2 << r.common.IntN(15)), 0}
			s.try(r, a, either(r.common.IntN(4) == 0, anywhere, lengths[r.common.IntN(len(lengths))]))
		}
	}
}

func oracleOnWorld(r *rank) { tryEveryCollective(r, newArena(r, 64<<10), 1) }

// someOrder returns the ranks shuffled in runs of 1, 2 or 4, since neighbours that are adjacent take other paths.
func someOrder(r *rank) []int {
	runs := slices.Collect(slices.Chunk(upTo(r.n), 1<<r.common.IntN(3)))
	whole := runs[:r.n/len(runs[0])] // a short run stays last, so that the others stay aligned
	r.common.Shuffle(len(whole), func(i, j int) { whole[i], whole[j] = whole[j], whole[i] })
	return slices.Concat(runs...)
}

func upTo(n int) []int {
	ranks := make([]int, n)
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

// divide makes a team of the first ranks in some order and another of the rest, and returns this rank's.
func divide(r *rank, first int, bySplit bool) *gex.Team {
	order := someOrder(r)
	place := slices.Index(order, r.me)
	members := either(place < first, order[:first], order[first:])
	var t *gex.Team
	if bySplit {
		t = must(r.world.Split(r.ctx, either(place < first, 0, 1), place))
	} else {
		t = must(r.world.Subteam(r.ctx, fmt.Sprint("first ", first), members))
	}
	hasMembers(r, t, members)
	return t
}

// oracleOnTeamsOf has two teams at work at a time: one of each size, and one of the other ranks.
func oracleOnTeamsOf(r *rank, sizes []int) {
	a := newArena(r, either(race.Enabled, 256<<10, pastEveryEdge))
	for _, first := range sizes {
		if race.Enabled && first%2 == 1 {
			continue
		}
		r.within(divide(r, first, 2*first < r.n), func(m *rank) {
			tryEveryCollective(m, a, either(race.Enabled, 1, 2))
			s := subjects[m.common.IntN(len(subjects))]
			s.try(m, a, longLength(m, s, longEdges[m.common.IntN(3)]))
		})
	}
}

// oracleOnEqualCells has, between hosts, three cells of two ranks, of which the first and last share a host.
func oracleOnEqualCells(r *rank) {
	oracleOnCells(r, []int{0, 1, 8, 9, 2, 3}, 1000, 9<<10, 16<<10, 750<<10)
}

// oracleWithAShortLastCell has a cell of four ranks and then one of three, or of one.
func oracleWithAShortLastCell(r *rank) {
	oracleOnCells(r, []int{0, 1, 2, 3, 8, 9, 10}, 40<<10)
	oracleOnCells(r, []int{4, 5, 6, 7, 12}, 40<<10)
}

func oracleOnCells(r *rank, members []int, lengths ...int) {
	if near := r.c.Nbrhd().Size(); near == 1 || near == r.n || !slices.Contains(members, r.me) {
		return
	}
	r.within(must(r.world.Subteam(r.ctx, "cells", members)), func(m *rank) {
		a := newArena(m, 5<<20)
		for _, s := range subjects {
			for round := 0; s.blocks && round < either(race.Enabled, 1, 5); round++ {
				for _, bytes := range lengths {
					s.try(m, a, length{bytes, 0})
				}
			}
		}
	})
}

// oracleAtEveryEdge tries every collective at every edge, on a team large enough to have all the algorithms.
func oracleAtEveryEdge(r *rank) {
	members := someOrder(r)[:5+r.common.IntN(2)]
	if !slices.Contains(members, r.me) {
		return
	}
	r.within(must(r.world.Subteam(r.ctx, "edges", members)), func(m *rank) {
		a := newArena(m, pastEveryEdge)
		shiftInPlace(m)
		for _, s := range subjects {
			lengths := edgeLengths(m, s)
			for _, edge := range longEdges {
				lengths = append(lengths, longLength(m, s, edge))
			}
			for _, l := range lengths {
				if !race.Enabled || m.common.IntN(6) == 0 {
					s.try(m, a, l)
				}
			}
		}
	})
}

// shiftInPlace is an AllToAllV in place, so long that pieces which come land on others that have yet to go.
func shiftInPlace(r *rank) {
	const long, short = 1 << 20, 1000
	in, out := make([]int, r.n), make([]int, r.n)
	in[r.prev], in[r.next], out[r.next], out[r.prev] = long, short, long, short
	part := func(from, to int) []byte {
		return pattern(either(to == (from+1)%r.n, long, either(from == (to+1)%r.n, short, 0)), from, to)
	}
	buf := fromEach(r, func(to int) []byte { return part(r.me, to) })
	ok(coll.AllToAllV(r.ctx, r.world, buf, in, buf, out))
	same("a shift in place", buf, fromEach(r, func(from int) []byte { return part(from, r.me) }))
}
