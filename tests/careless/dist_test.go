//go:build linux

package careless

import (
	"encoding/binary"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/dist"
)

// To the model, a row of a dist array is a block of global memory, whichever members own it.
var (
	ghostOp = &op{name: "UpdateGhosts", weight: 3, on: spread, twists: impatient, starts: true, run: (*rank).updateGhosts}
	fileOp  = &op{name: "Save and Load", weight: 3, on: spread, twists: anyTwist, run: (*rank).saveAndLoad}
	readOp  = &op{name: "get a patch", weight: 3, on: spread, twists: []twist{refuse}, starts: true, run: (*rank).getPatch}
	distOps = []*op{
		{name: "NewGrid", weight: 1, on: team, makes: grid, twists: anyTwist, run: (*rank).newGrid},
		{name: "dist.New", weight: 2, on: grid, makes: spread, twists: anyTwist, run: (*rank).newArray},
		{name: "put a patch", weight: 4, on: spread, twists: []twist{refuse}, starts: true, run: (*rank).putPatch, check: ghostOp},
		{name: "add a patch", weight: 3, on: spread, twists: []twist{refuse}, starts: true, run: (*rank).addPatch, check: readOp},
		readOp, ghostOp, fileOp,
	}
)

func (r *rank) newGrid(a act) {
	dims := [][]int{{0, 0}, {1, 0}, {0, 1}}[(a.form+a.n)%3]
	if a.bad {
		dims = []int{maxRanks + 1, 0}
	}
	// Members may pass different dims for the same grid.
	c := r.beginMaking(a, args{Kind: "NewGrid"})
	if made, err := dist.NewGrid(a.ctx, a.team, dims...); r.end(err, c) {
		o := a.child(c.Makes, "Grid.Close", made.Close)
		o.grid = made
		r.keep(o)
	}
}

// onTeam returns the act of a collective that has its place in the order of the team that its object came from. A
// tidy program does not make it once that is closed.
func (r *rank) onTeam(a act) (_ act, wanted bool) {
	for a.bad = a.bad || a.closed; a.team == nil; {
		a.object = a.parent
	}
	return a, !r.tidy || !a.closed
}

func (r *rank) newArray(a act) {
	axes := []dist.Axis{{Len: blocks, Ghost: 1, Periodic: true}, {Len: r.words, Ghost: 1, Periodic: true}}
	if a.form%3 == 0 {
		axes = []dist.Axis{{Len: blocks, Block: 1}, {Len: r.words, Block: 1 + a.b*a.b}}
	}
	if a.differs {
		axes = []dist.Axis{{Len: blocks}, {Len: r.words}}
	}
	if a.bad {
		axes[0].Ghost = blocks + 1
	}
	whole, wanted := r.onTeam(a)
	if !wanted {
		return
	}
	c := r.beginMaking(whole, args{Kind: "dist.New"}, a.id, axes)
	made, err := dist.New[uint64](a.ctx, a.grid, r.kind(a.device), axes...)
	if !r.end(err, c) {
		return
	}
	o := a.child(c.Makes, "dist.Close", made.Close)
	o.array, o.ghosts = made, axes[0].Ghost > 0
	if r.keep(o); o.me < blocks-1 { // so that stray zeros show
		r.putPatch(act{object: o})
	}
}

// row returns a row of an array, or for a bad call a box that goes beyond it.
func (r *rank) row(a act, i int) (cell, dist.Box) {
	i = (i%blocks + blocks) % blocks
	box := dist.Box{Lo: []int{i, 0}, Hi: []int{i + 1, r.words}}
	if a.bad {
		box.Lo[1], box.Hi[1] = 1, r.words+1
	}
	return cell{a.id, i}, box
}

// putPatch has each of the first members write a row of its own.
func (r *rank) putPatch(a act) {
	if a.me >= blocks {
		return
	}
	to, box := r.row(a, a.b+a.me)
	c := r.begin(call{Name: r.form(a, []string{"dist.Put", "dist.PutNB", "dist.PutNBI"}, 0), Writes: to, Bad: a.bad || a.closed})
	switch src := pattern(c.ID, r.words); c.Name {
	case "dist.Put":
		r.end(a.array.Put(box, src), c)
	case "dist.PutNB":
		r.started(a.array.PutNB(box, src), c)
	case "dist.PutNBI":
		r.inBatch(c, func(b *gex.Batch) { a.array.PutNBI(b, box, src) })
	}
}

func (r *rank) addPatch(a act) {
	to, box := r.row(a, a.b)
	name := r.form(a, []string{"dist.Accumulate", "dist.AccumulateNB", "dist.AccumulateNBI"}, 0)
	c := r.begin(call{Name: name, Writes: to, Sums: true, Bad: a.bad || a.closed})
	switch src := pattern(c.ID, r.words); name {
	case "dist.Accumulate":
		r.end(a.array.Accumulate(box, src, gex.Sum), c)
	case "dist.AccumulateNB":
		r.started(a.array.AccumulateNB(box, src, gex.Sum), c)
	case "dist.AccumulateNBI":
		r.inBatch(c, func(b *gex.Batch) { a.array.AccumulateNBI(b, box, src, gex.Sum) })
	}
}

func (r *rank) getPatch(a act) {
	from, box := r.row(a, a.b)
	c := r.begin(call{Name: r.form(a, []string{"dist.Get", "dist.GetNB", "dist.GetNBI"}, 0), Reads: from, Bad: a.bad || a.closed})
	dst := blank(r.words)
	c.result = func() { c.Got = identify(dst) }
	switch c.Name {
	case "dist.Get":
		r.end(a.array.Get(dst, box), c)
	case "dist.GetNB":
		r.started(a.array.GetNB(dst, box), c)
	case "dist.GetNBI":
		r.inBatch(c, func(b *gex.Batch) { a.array.GetNBI(b, dst, box) })
	}
}

// columns returns a range of a row that wraps around.
func columns(row []uint64, span [2]int) (part []uint64) {
	for i := span[0]; i < span[1]; i++ {
		part = append(part, row[(i+len(row))%len(row)])
	}
	return part
}

// updateGhosts logs the rows of ghosts above and below a member's cells, corners included, as reads.
func (r *rank) updateGhosts(a act) {
	if _, wanted := r.onTeam(a); !wanted {
		return
	}
	rounds := a.id + " ghosts"
	round := r.count(rounds)
	entry := call{Name: "dist.UpdateGhosts", Object: a.id, Round: fmt.Sprint(rounds, round), Bad: a.closed}
	c := r.begin(entry)
	c.result = func() {
		if !a.ghosts || a.closed || round != r.counts[rounds] || a.array.Owned().Len() == 0 {
			return
		}
		box, local := a.array.Owned().Grow(1), download(a.array.Buf())
		for _, i := range []int{box.Lo[0], box.Hi[0] - 1} {
			read := r.stamp(call{Name: "ghosts", Step: c.Step, Round: c.Round, Columns: [2]int{box.Lo[1], box.Hi[1]}})
			read.Begin, read.End = c.Begin, c.End
			read.Reads, _ = r.row(a, i)
			read.Got = digest(local[a.array.Offset(i, box.Lo[1]):][:box.Hi[1]-box.Lo[1]])
			r.write(read)
		}
	}
	if a.form%2 == 0 {
		r.end(a.array.UpdateGhosts(a.ctx), c)
	} else {
		r.started(a.array.UpdateGhostsNB(), c)
	}
}

// saveAndLoad has the member with the file check what was saved, and put new rows in it to load.
func (r *rank) saveAndLoad(a act) {
	whole, wanted := r.onTeam(a)
	if !wanted {
		return
	}
	path := filepath.Join(filepath.Dir(r.log.Name()), url.PathEscape(a.id)+".npy")
	if a.differs {
		path += ".other"
	}
	if a.bad {
		path = filepath.Join(path, "no", "folder")
	}
	begin := func(name string, access func(row cell) call) []*call {
		entry := r.inOrder(whole, name, args{Kind: name})
		entry.Detail, entry.Round = path, fmt.Sprint(whole.id, " ", entry.Place)
		calls := []*call{r.begin(entry)}
		for i := 0; i < blocks && a.me == 0; i++ {
			row := access(cell{a.id, i})
			row.Name, row.Round, row.Bad = "a row of "+name, entry.Round, entry.Bad
			calls = append(calls, r.begin(row))
		}
		return calls
	}
	size := 8 * r.words

	calls := begin("dist.Save", func(row cell) call { return call{Reads: row} })
	for i, c := range calls[1:] {
		c.result = func() {
			file, row := must(os.ReadFile(path)), blank(r.words)
			must(binary.Decode(file[len(file)-(blocks-i)*size:], binary.NativeEndian, row))
			c.Got = identify(row)
		}
	}
	if r.end(a.array.Save(a.ctx, path), calls...); a.form%2 == 0 {
		return
	}

	calls = begin("dist.Load", func(row cell) call { return call{Writes: row} })
	if file, err := os.ReadFile(path); err == nil && a.me == 0 {
		file = file[:len(file)-blocks*size]
		for _, c := range calls[1:] {
			file = must(binary.Append(file, binary.NativeEndian, pattern(c.ID, r.words)))
		}
		check(os.WriteFile(path, file, 0o600))
	}
	if r.end(a.array.Load(a.ctx, path), calls...) {
		a.form = 0
		r.getPatch(a)
	}
}
