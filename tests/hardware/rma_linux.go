package main

import (
	"context"
	"errors"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// transfers moves data by each kind of transfer. The longest takes several chunks of the pipeline through the host.
func transfers(ctx context.Context, w *worker) {
	const longest = 5<<18 + 3
	array := must(gex.Alloc[float32](ctx, w.World(), w.kind, 4*longest+1))
	for _, n := range []int{1, 1001, longest} {
		// Each rank has four blocks, which start off any alignment but the element's.
		at := func(distance, block int) gex.Ptr[float32] { return array.At(w.peer(distance), 1+block*longest) }
		from := func(distance int) []float32 { return numbers(to[float32], n, w.peer(distance), n) }
		for block, t := range []struct {
			name   string
			call   func() error
			origin int // of what this rank's block then holds
		}{
			{"Put", func() error { return gex.Put(w.Client, at(1, 0), from(0)) }, -1},
			{"Copy to a peer", func() error { return gex.Copy(w.Client, at(1, 1), at(0, 0), n) }, -2},
			{"Copy from a peer", func() error { return gex.Copy(w.Client, at(0, 2), at(1, 0), n) }, 0},
			{"Copy between peers", func() error { return gex.Copy(w.Client, at(1, 3), at(-1, 0), n) }, -3},
		} {
			w.step("%s of %d elements, and Get", t.name, n)
			got := make([]float32, n)
			during(t.name+", and Get", func() {
				check(t.call())
				check(w.World().Barrier(ctx))
				check(holds(array.Buf().Slice(1+block*longest, 1+(block+1)*longest), from(t.origin)))
				check(gex.Get(w.Client, got, at(1, block)))
				check(sameBits(got, from(t.origin+1)))
				check(w.World().Barrier(ctx))
			})
		}
	}
	check(array.Close(ctx))
	check(w.kind.Close())
}

// mapping checks that a peer's segment is mapped. Otherwise transfers pass through the host, and are right but slow.
func mapping(ctx context.Context, w *worker) {
	if w.class().Export == nil {
		check(skip("the class has no IPC"))
	} else if w.Nbrhd().Size() < w.Size() {
		check(skip("the ranks share no memory"))
	}
	const n = 1001
	array := must(gex.Alloc[float32](ctx, w.World(), w.kind, n))
	peer := 1 - w.Rank()
	theirs, mapped := gex.BufOf(w.Client, array.At(peer, 0), n)
	if !mapped && !w.shared {
		check(skip("the ranks' devices do not map one another"))
	} else if !mapped {
		check(errors.New("the driver did not map a peer's segment on the same device, so transfers go through the host"))
	}
	check(mk.Copy(theirs, mk.Of(numbers(to[float32], n, w.Rank(), 0))))
	check(w.World().Barrier(ctx))
	check(holds(array.Buf(), numbers(to[float32], n, peer, 0)))
	check(array.Close(ctx))
	check(w.kind.Close())
}
