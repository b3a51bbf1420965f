package mk_test

import (
	"math"
	"testing"

	"github.com/gogex/gogex/mk"
)

func checkMean[T mk.Number](r *streamRig, want T, values ...T) {
	r.Helper()
	s, b, got := r.stream(), must(mk.Alloc[T](r.kind, len(values))), []T{want}
	var sources []mk.Buf[T]
	for i := range values {
		sources = append(sources, b.Slice(i, i+1))
	}
	succeeds(r.T, mk.Copy(b, mk.Of(values)), mk.ReduceAsync(s, sources[0], mk.Avg, sources...), s.Sync(r.Context()),
		mk.Copy(mk.Of(got), sources[0]))
	if got[0] != want {
		r.Errorf("the mean of %T %v is %v, want %v", want, values, got[0], want)
	}
}

func checkMeans(r *streamRig) {
	checkMean[uint8](r, 200, 200, 200, 200)
	checkMean[int32](r, 1<<30, 1<<30, 1<<30, 1<<30)
	checkMean[int64](r, math.MinInt64+1, math.MinInt64, math.MinInt64, math.MinInt64+1)
	checkMean[uint64](r, math.MaxUint64-1, math.MaxUint64, math.MaxUint64, math.MaxUint64-1)
}

func TestAvgOfIntegersIsExact(t *testing.T) { eachStreamPath(t, checkMeans) }

// A Reduce hook may have been written to let the sum wrap.
func TestAvgOfIntegersIsExactWithOnlyAReduceHook(t *testing.T) {
	r := newStreamRig(t, func(c *mk.Class) { c.Mean = nil })
	checkMeans(r)
	r.count("Reduce", &r.reduces, 0)
	checkMean[float32](r, 2, 1, 3)
	r.count("Reduce", &r.reduces, 1)
}
