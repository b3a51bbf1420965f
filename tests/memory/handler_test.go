package memory

import (
	"context"
	"errors"
	"testing"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

func TestHandlerIsRefusedEveryAccess(t *testing.T) {
	onEachPath(t, func(t *testing.T, j *job) {
		c, ctx, buf := j.ranks[1], t.Context(), []uint64{1}
		s, heap := segment[uint64](j, 2, 0), c.NewHeap(mk.Host)
		p, piece := s.At(0), must(gex.New[int](heap, 1))
		signal, one := gex.Signal{At: s.At(1), Op: gex.Set, Value: 1}, gex.Dim{Count: 1}
		var errs []error
		var batches []*gex.Batch
		batch := func() *gex.Batch {
			batches = append(batches, c.NewBatch())
			return batches[len(batches)-1]
		}
		handlers := j.register(func(h *gex.Handler, _ *am.Message) {
			errs = []error{
				gex.Put(c, p, buf), gex.PutVal(c, p, 1), gex.Get(c, buf, p), errOf(gex.GetVal(c, p)), gex.Copy(c, p, p, 1),
				errOf(gex.PutNB(c, p, buf).Test()), errOf(gex.GetNB(c, buf, p).Test()), errOf(gex.CopyNB(c, p, p, 1).Test()),
				errOf(gex.Load(c, p)), gex.Store(c, p, 1), errOf(gex.FetchAdd(c, p, 1)), errOf(gex.CompareAndSwap(c, p, 0, 1)),
				gex.PutSignal(c, p, buf, signal), gex.CopySignal(c, p, p, 1, signal), errOf(gex.WaitUntil(ctx, c, p, gex.EQ, 0)),
				c.NewBatch().Wait(ctx), errOf(c.NewBatch().Event().Test()),
				errOf(gex.NewSegment[int](c, mk.Host, 1)), errOf(gex.WrapSegment(c, mk.Of(buf))),
				errOf(gex.New[int](heap, 1)), gex.Free(heap, piece), heap.Close(), s.Close(),
			}
			gex.PutNBI(batch(), p, buf)
			gex.PutValNBI(batch(), p, 1)
			gex.GetNBI(batch(), buf, p)
			gex.CopyNBI(batch(), p, p, 1)
			gex.UpdateNBI(batch(), p, gex.Sum, 1)
			gex.PutStridedNBI(batch(), p, buf, one)
			gex.SignalNBI(batch(), signal)
			h.RequestNBI(batch(), 0, nil)
			batch().Flush()
		})
		var direct bool
		allowed := j.register(func(*gex.Handler, *am.Message) { _, direct = gex.Direct(c, p, 1) })
		ok(errors.Join(handlers[0].Request(1, nil), allowed[0].Request(1, nil)))
		ok(errors.Join(each(j, func(ctx context.Context, c *gex.Client) error { return handlers[c.Rank()].Close(ctx) })...))
		for _, b := range batches {
			errs = append(errs, b.Wait(ctx))
		}
		for _, err := range errs {
			refused(t, err, nil, "a handler may")
		}
		if local := s.Local(); len(errs) == 0 || !direct || len(local) != 2 || local[0]|local[1] != 0 {
			t.Errorf("%d calls left %v; Direct: %v", len(errs), local, direct)
		}
		ok(gex.Free(heap, piece))
	})
}
