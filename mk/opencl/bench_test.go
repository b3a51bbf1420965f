//go:build linux && !gex_portable

package opencl

import (
	"fmt"
	"testing"

	"github.com/gogex/gogex/mk"
)

// BenchmarkFirstStream times the compiler, if POCL_KERNEL_CACHE is 0.
func BenchmarkFirstStream(b *testing.B) {
	for b.Loop() {
		k := open(b, spec)
		check(b, must(k.NewStream()).Close())
		check(b, k.Close())
	}
}

func BenchmarkReduce(b *testing.B) {
	s := must(open(b, spec).NewStream())
	benchmarkReduce[float32](b, s, mk.Sum, 2, 0)
	benchmarkReduce[float32](b, s, mk.Sum, 2, 1)
	benchmarkReduce[float32](b, s, mk.Sum, 8, 0)
	benchmarkReduce[mk.BFloat16](b, s, mk.Avg, 2, 0)
	benchmarkReduce[mk.Float16](b, s, mk.Sum, 2, 0)
	benchmarkReduce[int8](b, s, mk.Max, 2, 0)
}

// benchmarkReduce shifts the destination against the sources by so many elements.
func benchmarkReduce[T mk.Number](b *testing.B, s *mk.Stream, op mk.Op, sources, shift int) {
	const elements = 1 << 20
	b.Run(fmt.Sprintf("%T/%v/sources=%d/shift=%d", *new(T), op, sources, shift), func(b *testing.B) {
		dst := must(mk.Alloc[T](s.Kind(), shift+elements)).Slice(shift, shift+elements)
		var from []mk.Buf[T]
		for range sources {
			from = append(from, must(mk.Alloc[T](s.Kind(), elements)))
		}
		once := func() {
			check(b, mk.ReduceAsync(s, dst, op, from...))
			check(b, s.Sync(b.Context()))
		}
		once() // PoCL finishes compiling at the first launch
		for b.Loop() {
			once()
		}
		b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/elements, "ns/element")
	})
}
