package main

import (
	"context"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/all"
)

// kindCopy moves data from a segment of the first rank's to one of the last's, each on the kind that the user chose.
// The byteBuffers are where the host fills and checks them.
type kindCopy struct {
	byteBuffers
	from, to *gex.Array[byte]
	caller   int
	batch    *gex.Batch // nil for the blocking form
	err      error      // of prepare
}

func openCopy(byTarget, flood bool) func(context.Context, *job) (operation, error) {
	return func(ctx context.Context, j *job) (operation, error) { return newKindCopy(ctx, j, byTarget, flood) }
}

func newKindCopy(ctx context.Context, j *job, byTarget, flood bool) (k *kindCopy, err error) {
	k = &kindCopy{caller: origin, batch: j.batchIf(flood)}
	if byTarget {
		k.caller = j.target()
	}
	if k.byteBuffers, err = newByteBuffers(ctx, j, false); err != nil {
		return nil, err
	}
	if k.from, err = j.allocateEnd(ctx, j.isOrigin(), j.opts.from); err != nil {
		return nil, err
	}
	k.to, err = j.allocateEnd(ctx, j.isTarget(), j.opts.to)
	return k, err
}

// allocateEnd is collective. It makes an array that is empty on all but one rank, and on a device only there.
func (j *job) allocateEnd(ctx context.Context, here bool, spec string) (*gex.Array[byte], error) {
	if !here {
		return allocate[byte](ctx, j, 0)
	}
	kind, err := mk.Open(spec)
	if err != nil {
		return nil, err
	}
	array, err := gex.Alloc[byte](ctx, j.team, kind, j.capacity)
	j.closers = append(j.closers, array.Close, func(context.Context) error { return kind.Close() })
	return array, err
}

func (k *kindCopy) prepare(bytes int, seed uint32) {
	k.byteBuffers.prepare(bytes, seed)
	if k.isOrigin() {
		k.err = mk.Copy(k.from.Buf().Slice(0, bytes), mk.Of(k.src))
	}
	if k.isTarget() && k.err == nil {
		k.err = mk.Copy(k.to.Buf().Slice(0, bytes), mk.Of(k.dst))
	}
}

func (k *kindCopy) loop(ctx context.Context, n int) error {
	if k.err != nil || k.team.Rank() != k.caller {
		return k.err
	}
	c, batch, dst, src, bytes := k.client, k.batch, k.to.At(k.target(), 0), k.from.At(origin, 0), len(k.src)
	if batch != nil {
		for range n {
			gex.CopyNBI(batch, dst, src, bytes)
		}
		return batch.Wait(ctx)
	}
	for range n {
		if err := gex.Copy(c, dst, src, bytes); err != nil {
			return err
		}
	}
	return nil
}

func (k *kindCopy) check(int) error {
	if !k.isTarget() {
		return nil
	}
	if err := mk.Copy(mk.Of(k.dst), k.to.Buf().Slice(0, len(k.dst))); err != nil {
		return err
	}
	return k.holds(k.dst, origin)
}
