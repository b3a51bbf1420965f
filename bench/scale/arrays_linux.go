package main

import (
	"os"
	"path/filepath"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/mk"
)

// arrayRows is the height of every array, whose width gives it its size.
const arrayRows = 32

// newArray returns an array of so many bytes whose cells count from 1. Both axes are copies of like, but for their lengths.
func (r *rank) newArray(bytes int, like dist.Axis, dims ...int) *dist.Array[int] {
	rows, columns := like, like
	rows.Len, columns.Len = arrayRows, bytes/8/arrayRows
	a := must(dist.New[int](r.ctx, must(dist.NewGrid(r.ctx, r.world, dims...)), mk.Host, rows, columns))
	local := a.Local()
	for index, offset := range a.Cells(a.Bounds()) {
		if owner, _ := a.Owner(index...); owner == r.me {
			local[offset] = 1 + index[0]*columns.Len + index[1]
		}
	}
	return a
}

func expectArray(a *dist.Array[int], step int) {
	width, local := a.Shape()[1], a.Local()
	for index, offset := range a.Cells(a.Bounds()) {
		expect(local[offset], (1+index[0]*width+index[1])*step)
	}
}

// smallPatches adds each patch of 16 columns to itself.
func smallPatches(r *rank, bytes int) {
	const columns = 16
	a, b, data := r.newArray(bytes, dist.Axis{}, 0, 1), r.c.NewBatch(), make([]int, (1-r.me)*bytes/8)
	each := func(do func(dist.Box, []int)) {
		for i := range len(data) / arrayRows / columns {
			do(dist.Box{Lo: []int{0, i * columns}, Hi: []int{arrayRows, (i + 1) * columns}}, data[i*arrayRows*columns:][:arrayRows*columns])
		}
		ok(b.Wait(r.ctx))
	}
	r.timedOnFirst(func() {
		each(func(box dist.Box, patch []int) { a.GetNBI(b, patch, box) })
		each(func(box dist.Box, patch []int) { a.AccumulateNBI(b, box, patch, gex.Sum) })
	})
	expectArray(a, 2)
}

// cyclicArray moves the whole of an array whose columns are dealt out three at a time.
func cyclicArray(r *rank, bytes int) {
	a, data := r.newArray(bytes, dist.Axis{Block: 3}, 1, 0), make([]int, (1-r.me)*bytes/8)
	r.timedOnFirst(func() {
		ok(a.Get(data, a.Bounds()))
		for i := range data {
			data[i] *= 2
		}
		ok(a.Put(a.Bounds(), data))
	})
	expectArray(a, 2)
}

func ghostUpdates(r *rank, bytes int) {
	a := r.newArray(bytes, dist.Axis{Ghost: 2, Periodic: true}, 0, 1)
	r.timed(func() {
		for range 10 {
			ok(a.UpdateGhosts(r.ctx))
		}
	})
	expectArray(a, 1) // which has the ghosts that lie within the bounds
}

func saveAndLoad(r *rank, bytes int) {
	a := r.newArray(bytes, dist.Axis{}, 0, 1)
	path := filepath.Join(os.Getenv(dirVariable), "array.npy")
	r.timed(func() { ok(a.Save(r.ctx, path)) })
	clear(a.Local())
	r.timed(func() { ok(a.Load(r.ctx, path)) })
	expectArray(a, 1)
}
