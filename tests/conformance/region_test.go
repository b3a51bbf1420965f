package conformance

import (
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// specOf returns that of one of a rank's kinds. Each rank starts further along the configuration's list, so that every
// pair of them meets within a rank and between ranks.
func (r *rank) specOf(rank, which int) string {
	if r.onHost() {
		return "host"
	}
	return r.brief.Kinds[(rank+which)%len(r.brief.Kinds)]
}

// onHost reports whether every region of the job is host memory.
func (r *rank) onHost() bool { return len(r.brief.Kinds) == 0 }

// kind returns one of this rank's kinds, which lasts for the case.
func (r *rank) kind(which int) *mk.Kind {
	spec := r.specOf(r.me, which)
	if r.opened == nil {
		r.opened = map[string]*mk.Kind{}
	}
	if r.opened[spec] == nil {
		r.opened[spec] = must(mk.Open(spec))
		r.cleanups = append(r.cleanups, r.opened[spec].Close)
	}
	return r.opened[spec]
}

// A region is n zeroed elements on every rank, which last for the case.
type region[T any] struct {
	buf   mk.Buf[T]
	local []T // nil on a device
	bases []gex.Ptr[T]
}

func (g region[T]) at(rank, i int) gex.Ptr[T] { return g.bases[rank].Add(i) }

// load returns a copy of this rank's elements.
func (g region[T]) load() []T { return contents(g.buf) }

func (g region[T]) store(data []T) { ok(mk.Copy(g.buf.Slice(0, len(data)), mk.Of(data))) }

func contents[T any](b mk.Buf[T]) []T {
	data := make([]T, b.Len())
	ok(mk.Copy(mk.Of(data), b))
	return data
}

func regionOf[T any](r *rank, a *gex.Array[T]) region[T] {
	return region[T]{a.Buf(), a.Local(), gather(r, a.At(r.me, 0))}
}

// allocated makes a region on each rank's first kind.
func allocated[T any](r *rank, n int) region[T] { return regionOf(r, allocOn[T](r, r.kind(0), n)) }

// wrapped makes a region on each rank's second kind. On a device it is the end of a longer buffer.
func wrapped[T any](r *rank, n int) region[T] {
	buf := mk.Of(make([]T, n))
	if kind := r.kind(1); kind != mk.Host {
		const before = 3
		zeros, whole := buf, must(mk.Alloc[T](kind, before+n))
		r.cleanups = append(r.cleanups, whole.Free)
		buf = whole.Slice(before, before+n)
		ok(mk.Copy(buf, zeros))
	}
	s := must(gex.WrapSegment(r.c, buf))
	r.cleanups = append(r.cleanups, s.Close)
	return region[T]{buf, buf.Local(), gather(r, s.At(0))}
}

// onBothMemories runs fn on memory that the runtime allocates, then on memory that the program owns.
func onBothMemories[T any](r *rank, n int, fn func(g region[T])) {
	fn(allocated[T](r, n))
	fn(wrapped[T](r, n))
}
