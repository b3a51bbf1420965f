package main

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/mk"
)

var errWrongData = errors.New("wrong data")

// pageSize aligns sources and destinations alike at every size; the speed of a copy depends on that. It is the
// span at which addresses alias in a cache, whatever the system's pages.
const pageSize = 4096

// buffers holds a source and a destination on each rank, in one allocation: src at 0 and dst at dstOffset.
type buffers[T any] struct {
	*job
	array     *gex.Array[T] // empty on a rank that uses ordinary slices
	all       []T
	dstOffset int
	src, dst  []T // cut to the size in hand
	dataSeed  uint32
}

// newBuffers is collective. The buffers lie in a segment if the user chose that, or if peers must reach this rank's.
func newBuffers[T any](ctx context.Context, j *job, reachable bool) (*buffers[T], error) {
	half := max(1, (j.capacity+pageSize-1)/pageSize) * pageSize
	// Go cannot recover from a failed make.
	if ranks, have := j.client.LocalSize(), int(machine.TotalMemory()); 2*half > have/ranks {
		return nil, fmt.Errorf("%d ranks each need two buffers of %d bytes, and this host has %d bytes of memory: lower -e",
			ranks, j.capacity, have)
	}
	b := &buffers[T]{job: j, dstOffset: half / sizeOf[T]()}
	n := 2 * b.dstOffset
	if j.opts.memory == "slice" && !reachable {
		b.all, n = make([]T, n), 0
	}
	var err error
	if b.array, err = allocate[T](ctx, j, n); err != nil {
		return nil, err
	}
	if n > 0 {
		b.all = b.array.Local()
	}
	return b, nil
}

// allocate makes an array that is closed when the benchmark ends.
func allocate[T any](ctx context.Context, j *job, n int) (*gex.Array[T], error) {
	array, err := gex.Alloc[T](ctx, j.team, mk.Host, n)
	if err == nil {
		j.closers = append(j.closers, array.Close)
	}
	return array, err
}

func sizeOf[T any]() int { return int(reflect.TypeFor[T]().Size()) }

// reset cuts src and dst to size and clears dst.
func (b *buffers[T]) reset(bytes int, seed uint32) {
	n := bytes / sizeOf[T]()
	b.src, b.dst, b.dataSeed = b.all[:n], b.all[b.dstOffset:][:n], seed
	clear(b.dst)
}

// byteBuffers are buffers whose sources hold each rank's pattern.
type byteBuffers struct{ *buffers[byte] }

func newByteBuffers(ctx context.Context, j *job, reachable bool) (byteBuffers, error) {
	b, err := newBuffers[byte](ctx, j, reachable)
	return byteBuffers{b}, err
}

func (b byteBuffers) prepare(bytes int, seed uint32) {
	b.reset(bytes, seed)
	rank := b.team.Rank()
	for i := range b.src {
		b.src[i] = pattern(seed, rank, i)
	}
}

// holds checks that got is the start of a rank's source.
func (b byteBuffers) holds(got []byte, rank int) error {
	for i, v := range got {
		if want := pattern(b.dataSeed, rank, i); v != want {
			return fmt.Errorf("byte %d of %d from rank %d is %#02x, want %#02x", i, len(got), rank, v, want)
		}
	}
	return nil
}

// pattern is never zero, which a cleared destination is, and has no short period that a misplaced block could match.
func pattern(seed uint32, rank, i int) byte {
	const odd = 0x9e3779b97f4a7c15
	x := (uint64(i) + uint64(rank)<<40 + uint64(seed)<<52) * odd
	return max(1, byte((x^x>>32)*odd>>56))
}
