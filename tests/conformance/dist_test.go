package conformance

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/mk"
)

var distCases = []testCase{
	{"dist-model", distModel, anyJob},
	{"dist-ghosts-need-no-barrier", ghostsNeedNoBarrier, anyJob},
}

func TestDist(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	everyCount, overMessages := smp, messages
	everyCount.sizes, overMessages.sizes = []int{1, 2, 3, 4, 5, 6, 7}, []int{4}
	hosts := func(ranks ...int) configuration { return across(fmt.Sprint("hosts", ranks), cluster{ranks: ranks}) }
	for kinds, places := range map[string][]configuration{
		"host":       {everyCount, overMessages, hosts(1, 1), hosts(1, 1, 1), hosts(2, 1, 1), hosts(4, 2, 1)},
		"emu:0":      {everyCount, hosts(1, 1), hosts(3, 2, 1)},
		"emu:0+host": {overSMP, hosts(2, 2, 1)},
		"cuda":       {overSMP},
	} {
		for _, config := range places {
			t.Run(kinds+"/"+config.name, func(t *testing.T) {
				t.Parallel()
				config.kinds = strings.Split(kinds, "+")
				config.running(distCases).check(t)
			})
		}
	}
}

// An arrayModel is a whole array in one slice, which every rank keeps alike.
type arrayModel struct {
	*rank
	a     *dist.Array[int64]
	dims  []int
	axes  []dist.Axis
	cells []int64
}

func distModel(r *rank) {
	for i := range 4 * opts.Checks {
		m := &arrayModel{rank: r, dims: filled(1+i%4, 1)}
		m.draw()
		func() {
			defer func() {
				if cause := recover(); cause != nil {
					r.Logf("the axes %+v on the grid %v", m.axes, m.dims)
					panic(cause)
				}
			}()
			m.run()
		}()
	}
}

// draw picks a grid and axes. A short axis leaves ranks with nothing, and a long one has faces that are not mailed.
func (m *arrayModel) draw() {
	for n, factor := m.n, 2; n > 1; {
		if n%factor != 0 {
			factor++
			continue
		}
		m.dims[m.common.IntN(len(m.dims))] *= factor
		n /= factor
	}
	for _, ranks := range m.dims {
		longest := []int{2, 7, []int{3000, 90, 40, 14}[len(m.dims)-1]}[min(m.common.IntN(5), 2)]
		x := dist.Axis{Len: 1 + m.common.IntN(longest), Periodic: m.common.IntN(3) > 0}
		if len(m.dims) == 2 && len(m.axes) == 1 && m.axes[0].Len < 10 {
			x.Len *= 40
		}
		switch m.common.IntN(4) {
		case 0:
			x.Block = 1 + m.common.IntN(min(x.Len+1, 5))
		default:
			x.Ghost = min(m.common.IntN(4), max(x.Len/ranks, 1))
		}
		m.axes = append(m.axes, x)
	}
}

func (m *arrayModel) run() {
	grid := must(dist.NewGrid(m.ctx, m.world, m.dims...))
	m.a = must(dist.New[int64](m.ctx, grid, m.kind(0), m.axes...))
	m.cells = make([]int64, m.a.Bounds().Len())
	m.checkOwners()
	for range 3 {
		m.patches()
		m.ghosts()
	}
	m.file()
	ok(m.a.Close(m.ctx))
	ok(grid.Close(m.ctx))
}

// indices lists the cells of a box, the last axis fastest.
func indices(box dist.Box) [][]int {
	all := make([][]int, box.Len())
	for n := range all {
		all[n] = make([]int, len(box.Lo))
		for k, rest := len(box.Lo)-1, n; k >= 0; k-- {
			all[n][k], rest = box.Lo[k]+rest%(box.Hi[k]-box.Lo[k]), rest/(box.Hi[k]-box.Lo[k])
		}
	}
	return all
}

// cell returns the one that an index names or mirrors, or nil.
func (m *arrayModel) cell(index []int) *int64 {
	at := 0
	for k, x := range m.axes {
		if !x.Periodic && (index[k] < 0 || index[k] >= x.Len) {
			return nil
		}
		at = at*x.Len + (index[k]+x.Len)%x.Len
	}
	return &m.cells[at]
}

func (m *arrayModel) owner(index []int) (rank int) {
	for k, x := range m.axes {
		coord := 0
		if x.Block > 0 {
			coord = index[k] / x.Block % m.dims[k]
		} else {
			for left := index[k]; ; coord++ {
				if left -= (x.Len + m.dims[k] - 1 - coord) / m.dims[k]; left < 0 {
					break
				}
			}
		}
		rank = rank*m.dims[k] + coord
	}
	return rank
}

func (m *arrayModel) checkOwners() {
	covered, own := 0, 0
	for rank := range m.n {
		for block := range m.a.Blocks(rank) {
			covered += block.Len()
			for _, index := range indices(block) {
				owner, _ := m.a.Owner(index...)
				if at := m.a.At(index...).Rank(); owner != rank || m.owner(index) != rank || at != rank {
					panic(fmt.Sprintf("%v is in a block of rank %d, is owned by %d and lies on %d; want %d", index, rank, owner, at, m.owner(index)))
				}
				if rank == m.me {
					own++
				}
			}
		}
	}
	equal("the cells in all blocks", covered, len(m.cells))
	equal("having no memory", m.a.Buf().Len() == 0, own == 0)
}

func (m *arrayModel) box() dist.Box {
	box := m.a.Bounds()
	for k, x := range m.axes {
		if m.common.IntN(4) > 0 {
			box.Lo[k] = m.common.IntN(x.Len)
			box.Hi[k] = box.Lo[k] + min(m.common.IntN(x.Len+1), x.Len-box.Lo[k])
		}
	}
	return box
}

func (m *arrayModel) values(n int) []int64 {
	values := make([]int64, n)
	for i := range values {
		values[i] = m.common.Int64N(1 << 40)
	}
	return values
}

// patches has one rank put, then all accumulate at once, then all get. Each rank has a form of the calls.
func (m *arrayModel) patches() {
	form := m.rng.IntN(3)
	do := func(blocking func() error, nb func() gex.Event, nbi func(*gex.Batch)) {
		ok([]func() error{blocking, func() error { return m.wait(nb()) }, func() error { return m.batch(nbi) }}[form]())
	}
	box, writer := m.box(), m.common.IntN(m.n)
	src := m.values(box.Len())
	for i, index := range indices(box) {
		*m.cell(index) = src[i]
	}
	if m.me == writer {
		do(func() error { return m.a.Put(box, src) }, func() gex.Event { return m.a.PutNB(box, src) }, func(b *gex.Batch) { m.a.PutNBI(b, box, src) })
	}
	m.barrier()

	op := []gex.Op{gex.Sum, gex.Xor}[m.common.IntN(2)]
	for rank := range m.n {
		box := m.box()
		src := m.values(box.Len())
		for i, index := range indices(box) {
			if cell := m.cell(index); op == gex.Sum {
				*cell += src[i]
			} else {
				*cell ^= src[i]
			}
		}
		if m.me == rank {
			do(func() error { return m.a.Accumulate(box, src, op) }, func() gex.Event { return m.a.AccumulateNB(box, src, op) },
				func(b *gex.Batch) { m.a.AccumulateNBI(b, box, src, op) })
		}
	}
	m.barrier()

	box = m.box()
	got := filled[int64](box.Len(), -1)
	do(func() error { return m.a.Get(got, box) }, func() gex.Event { return m.a.GetNB(got, box) }, func(b *gex.Batch) { m.a.GetNBI(b, got, box) })
	want := make([]int64, 0, len(got))
	for _, index := range indices(box) {
		want = append(want, *m.cell(index))
	}
	if same(fmt.Sprint("the patch ", box), got, want); len(want) > 0 {
		equal("the cell at its Lo", must(gex.GetVal(m.c, m.a.At(box.Lo...))), want[0])
	}
	m.barrier()
}

// ghosts spoils them, updates them, and checks all of this rank's memory.
func (m *arrayModel) ghosts() {
	const spoiled = -7
	local, everything := contents(m.a.Buf()), m.a.Bounds().Grow(5)
	for index, at := range m.a.Cells(everything) {
		if owner, inside := m.a.Owner(index...); !inside || owner != m.me {
			local[at] = spoiled
		}
	}
	ok(mk.Copy(m.a.Buf(), mk.Of(local)))
	if m.rng.IntN(2) == 0 {
		ok(m.a.UpdateGhosts(m.ctx))
	} else {
		ok(m.wait(m.a.UpdateGhostsNB()))
	}
	local, seen := contents(m.a.Buf()), 0
	for index, at := range m.a.Cells(everything) {
		want := int64(spoiled)
		if cell := m.cell(index); cell != nil {
			want = *cell
		}
		if at != seen || m.a.Offset(index...) != at || local[at] != want {
			panic(fmt.Sprintf("%v is at %d or %d and holds %d; want it at %d with %d", index, at, m.a.Offset(index...), local[at], seen, want))
		}
		seen++
	}
	equal("the cells and ghosts", seen, len(local))

	var inRows, inCells, byOffset []int
	box := m.box().Grow(1)
	for from, to := range m.a.Rows(box) {
		for at := from; at < to; at++ {
			inRows = append(inRows, at)
		}
	}
	for _, at := range m.a.Cells(box) {
		inCells = append(inCells, at)
	}
	for _, index := range indices(box) {
		if at := m.a.Offset(index...); at >= 0 {
			byOffset = append(byOffset, at)
		}
	}
	same(fmt.Sprint("the rows of ", box), inRows, byOffset)
	same(fmt.Sprint("the cells of ", box), inCells, byOffset)
	m.barrier() // the next put would race with this rank's reading
}

// file saves the array, and loads it into one that is shared out in another way.
func (m *arrayModel) file() {
	path := filepath.Join(os.TempDir(), fmt.Sprintf("gogex-dist-%d.npy", must(coll.BroadcastVal(m.ctx, m.world, rand.Uint64(), 0))))
	if m.me == 0 {
		defer func() { _ = os.Remove(path) }()
	}
	ok(m.a.Save(m.ctx, path))
	var axes []dist.Axis
	for _, length := range must(dist.Shape(m.ctx, m.world, path)) {
		axes = append(axes, dist.Axis{Len: length, Block: m.common.IntN(3)})
	}
	grid := must(dist.NewGrid(m.ctx, m.world, make([]int, len(axes))...))
	loaded, got := must(dist.New[int64](m.ctx, grid, m.kind(1), axes...)), make([]int64, len(m.cells))
	ok(loaded.Load(m.ctx, path))
	ok(loaded.Get(got, loaded.Bounds()))
	same("what was loaded", got, m.cells)
	ok(loaded.Close(m.ctx))
	ok(grid.Close(m.ctx))
}

// ghostsNeedNoBarrier has ranks change their cells right after each update, and dawdle before they read their ghosts.
func ghostsNeedNoBarrier(r *rank) {
	grid := must(dist.NewGrid(r.ctx, r.world, 0, 0))
	for _, lengths := range [][2]int{{7, 7}, {7, 2400}} { // mailed, and pushed
		a := must(dist.New[int64](r.ctx, grid, r.kind(0),
			dist.Axis{Len: lengths[0], Ghost: 1, Periodic: true}, dist.Axis{Len: lengths[1], Ghost: 1, Periodic: true}))
		fill := func(step int64) {
			for from, to := range a.Rows(a.Owned()) {
				ok(mk.Copy(a.Buf().Slice(from, to), mk.Of(filled(to-from, step))))
			}
		}
		for step := range int64(40) {
			fill(step)
			switch r.rng.IntN(3) {
			case 0:
				ok(a.UpdateGhosts(r.ctx))
			case 1:
				ok(r.wait(a.UpdateGhostsNB()))
			default:
				update := a.UpdateGhostsNB()
				time.Sleep(100 * time.Microsecond)
				ok(r.wait(update))
			}
			if fill(-1); r.rng.IntN(4) == 0 {
				time.Sleep(time.Millisecond)
			}
			ghosts := slices.DeleteFunc(contents(a.Buf()), func(v int64) bool { return v == -1 })
			same(fmt.Sprint("the ghosts of step ", step), ghosts, filled(a.Buf().Len()-a.Owned().Len(), step))
		}
		ok(a.Close(r.ctx))
	}
	ok(grid.Close(r.ctx))
}
