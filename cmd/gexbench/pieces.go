package main

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

const (
	// A matrix has 64 columns of float32, and as many rows as make the size.
	cellBytes, rowBytes = 4, 64 * cellBytes
	// pageBytes is the length of a page, if it divides the size. Otherwise the largest power of two that does is.
	pageBytes = 32 << 10
)

// piecesCopy is a kindCopy of the last column of a matrix, or of pages in a shuffled order. It waits for each.
type piecesCopy struct {
	*kindCopy
	column bool

	run          int
	dstAt, srcAt []int // of each piece
	dsts, srcs   []gex.Ptr[byte]
}

func openPieces(column bool) func(context.Context, *job) (operation, error) {
	return func(ctx context.Context, j *job) (operation, error) {
		k, err := newKindCopy(ctx, j, false, true)
		return &piecesCopy{kindCopy: k, column: column}, err
	}
}

func (p *piecesCopy) prepare(size int, seed uint32) {
	p.kindCopy.prepare(size, seed)
	if p.dstAt, p.dsts, p.srcs = nil, nil, nil; p.column {
		for at := rowBytes - cellBytes; at < size; at += rowBytes {
			p.dstAt = append(p.dstAt, at)
		}
		p.run, p.srcAt = cellBytes, p.dstAt
		return
	}
	p.run = min(size&-size, pageBytes)
	shuffle := rand.New(rand.NewPCG(uint64(seed), 0)) // alike on both ranks
	p.dstAt, p.srcAt = shuffle.Perm(size/p.run), shuffle.Perm(size/p.run)
	for i := range p.dstAt {
		p.dstAt[i], p.srcAt[i] = p.dstAt[i]*p.run, p.srcAt[i]*p.run
		p.dsts, p.srcs = append(p.dsts, p.to.At(p.target(), p.dstAt[i])), append(p.srcs, p.from.At(origin, p.srcAt[i]))
	}
}

func (p *piecesCopy) loop(ctx context.Context, n int) error {
	err := p.err
	for ; n > 0 && err == nil && p.isOrigin(); n-- {
		if p.column {
			gex.CopyStridedNBI(p.batch, p.to.At(p.target(), p.dstAt[0]), p.from.At(origin, p.srcAt[0]),
				gex.Dim{Count: p.run, DstStride: 1, SrcStride: 1}, gex.Dim{Count: len(p.dstAt), DstStride: rowBytes, SrcStride: rowBytes})
		} else {
			gex.CopyIndexedNBI(p.batch, p.dsts, p.srcs, p.run)
		}
		err = p.batch.Wait(ctx)
	}
	return err
}

func (p *piecesCopy) check(int) error {
	if !p.isTarget() {
		return nil
	}
	want := make([]byte, len(p.dst))
	for i, to := range p.dstAt {
		for b := range p.run {
			want[to+b] = pattern(p.dataSeed, origin, p.srcAt[i]+b)
		}
	}
	if err := mk.Copy(mk.Of(p.dst), p.to.Buf().Slice(0, len(p.dst))); err != nil || bytes.Equal(p.dst, want) {
		return err
	}
	return errors.New("a piece is wrong, or a byte between two has changed")
}
