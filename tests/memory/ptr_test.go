package memory

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

func TestPtrOfAnotherJobInTheProcess(t *testing.T) {
	first, second := newJob(t, 2, mapped), newJob(t, 2, udp)
	p, s := segment(first, 1, 0).At(0), segment(second, 1, 0)
	word, _ := p.Pack()
	for range 2 { // while its job is live, and after
		q := must(gex.Unpack[int](word))
		if q != p {
			t.Errorf("%v unpacks to %v", p, q)
		}
		for _, c := range second.ranks {
			refused(t, gex.PutVal(c, q, 1), nil)
		}
		first.close()
	}
	if s.Local()[0] != 0 {
		t.Error("a pointer of one job wrote to another's segment")
	}
}

func TestPtrOfAnEarlierProcess(t *testing.T) {
	for _, launch := range []launch{{ranks: 1}, {ranks: 2}, {ranks: 2, env: []string{"GEX_CONDUIT=udp"}}} {
		file := filepath.Join(t.TempDir(), "ptr")
		launch.run(t, "save-ptr", file)
		launch.run(t, "use-ptr", file)
	}
}

func savePtr(ctx context.Context, c *gex.Client) error {
	a := must(gex.Alloc[byte](ctx, c.World(), mk.Host, 1))
	if c.Rank() > 0 {
		return nil
	}
	return os.WriteFile(os.Args[1], must(a.At(0, 0).MarshalBinary()), 0o600)
}

func usePtr(ctx context.Context, c *gex.Client) error {
	a := must(gex.Alloc[byte](ctx, c.World(), mk.Host, 1))
	var p gex.Ptr[byte]
	ok(p.UnmarshalBinary(must(os.ReadFile(os.Args[1]))))
	var replied error
	h := must(c.World().Register(ctx, "reply", func(h *gex.Handler, m *am.Message) {
		if len(m.Payload()) == 0 {
			replied = h.ReplyLong(m, p, []byte{1})
		}
	}))
	if c.Rank() == 0 {
		ok(h.Request(c.Size()-1, nil))
	}
	ok(h.Close(ctx))
	put := gex.PutVal(c, p, 1)
	ok(c.World().Barrier(ctx))
	if _, packs := p.Pack(); packs || put == nil || replied == nil && c.Rank() == c.Size()-1 || a.Local()[0] != 0 {
		return fmt.Errorf("packs: %v, put: %v, reply: %v, memory: %v", packs, fmt.Sprint(put), fmt.Sprint(replied), a.Local())
	}
	return nil
}

// Nothing in a packed word says which job it is for.
func TestPackedPtrsWorkInTwoJobsAtOnce(t *testing.T) { launch{ranks: 2}.run(t, "two-jobs") }

func twoJobs(ctx context.Context, c *gex.Client) error {
	inner := must(gex.InitAll(ctx, 1, gex.Config{}))[0]
	ours, theirs := must(gex.Alloc[int](ctx, c.World(), mk.Host, 1)).At(0, 0), must(gex.NewSegment[int](inner, mk.Host, 1)).At(0)
	if gex.PutVal(c, theirs, 1) == nil || gex.PutVal(inner, ours, 1) == nil {
		return fmt.Errorf("%v and %v work in each other's job", ours, theirs)
	}
	for client, p := range map[*gex.Client]gex.Ptr[int]{c: ours, inner: theirs} {
		word, _ := p.Pack()
		ok(gex.PutVal(client, must(gex.Unpack[int](word)), 5))
		if got := must(gex.GetVal(client, p)); got != 5 {
			return fmt.Errorf("%v holds %d", p, got)
		}
	}
	return inner.Close(ctx)
}

func TestBoundsErrorsCountElements(t *testing.T) {
	for name, config := range map[string]gex.Config{"mapped": mapped, "udp": udp, "metered": {CountCalls: true}} {
		t.Run(name, func(t *testing.T) { boundsErrorsCountElements(t, newJob(t, 2, config)) })
	}
}

func boundsErrorsCountElements(t *testing.T, j *job) {
	c, ctx, buf := j.ranks[0], t.Context(), make([]float64, 4)
	s, flags := segment(j, 10, 0.0), segment[uint64](j, 10, 0)
	good, bad, past := s.At(0), s.At(7), s.At(10)
	signal, dim := gex.Signal{At: flags.At(0), Op: gex.Set}, gex.Dim{Count: 4, DstStride: 1, SrcStride: 1}
	for _, err := range []error{
		gex.Put(c, bad, buf), gex.PutNB(c, bad, buf).Wait(ctx), batched(c, func(b *gex.Batch) { gex.PutNBI(b, bad, buf) }),
		gex.Get(c, buf, bad), gex.GetNB(c, buf, bad).Wait(ctx), batched(c, func(b *gex.Batch) { gex.GetNBI(b, buf, bad) }),
		gex.Copy(c, bad, good, 4), gex.CopyNB(c, good, bad, 4).Wait(ctx),
		batched(c, func(b *gex.Batch) { gex.CopyNBI(b, bad, good, 4) }), batched(c, func(b *gex.Batch) { gex.CopyNBI(b, good, bad, 4) }),
		gex.PutSignal(c, bad, buf, signal), gex.PutSignalNB(c, bad, buf, signal).Wait(ctx),
		gex.CopySignal(c, bad, good, 4, signal), gex.CopySignalNB(c, good, bad, 4, signal).Wait(ctx),
		batched(c, func(b *gex.Batch) { gex.PutStridedNBI(b, bad, buf, dim) }),
		batched(c, func(b *gex.Batch) { gex.GetStridedNBI(b, buf, bad, dim) }),
		batched(c, func(b *gex.Batch) { gex.CopyStridedNBI(b, good, bad, dim) }),
	} {
		refused(t, err, gex.ErrBounds, "of 4 elements at index 7 in", "has 10 elements")
	}
	signal.At = flags.At(10)
	for _, err := range []error{
		gex.PutVal(c, past, 1), errOf(gex.GetVal(c, past)), batched(c, func(b *gex.Batch) { gex.PutValNBI(b, past, 1) }),
		errOf(gex.FetchAdd(c, past, 1)), batched(c, func(b *gex.Batch) { gex.UpdateNBI(b, past, gex.Sum, 1) }),
		gex.PutSignal(c, good, buf, signal), batched(c, func(b *gex.Batch) { gex.SignalNBI(b, signal) }),
		errOf(gex.WaitUntil(ctx, j.ranks[1], signal.At, gex.EQ, 1)),
	} {
		refused(t, err, gex.ErrBounds, "at index 10 in", "has 10 elements")
	}
	refused(t, batched(c, func(b *gex.Batch) { gex.PutStridedNBI(b, good, buf[:3], dim) }), gex.ErrBounds, "elements 0 to 3", "has 3")
}
