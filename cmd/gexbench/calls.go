package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gogex/gogex/gex/rpc"
	"github.com/gogex/gogex/internal/sys/raw"
)

// maxCall is below the most that an rpc takes by default.
const maxCall = 128 << 20

var callBenchmarks = []benchmark{
	{name: "rpc-floats", doc: "rpc Call with a []float64, which returns its length",
		sizes: sizeRule{unit: 8, most: maxCall}, open: openCalls[float64](false)},
	{name: "rpc-bytes", doc: "the same with a []byte", sizes: sizeRule{unit: 1, most: maxCall}, open: openCalls[byte](false)},
	{name: "rpc-post", doc: "rpc Post of a []byte, with one Quiesce at the end", sizes: sizeRule{unit: 1, most: maxCall}, open: openCalls[byte](true)},
}

// calls times rpc. The function keeps the request of a pass's first call for check, and only counts the others.
type calls[T any] struct {
	byteBuffers
	f       *rpc.Func[[]T, int]
	posts   bool
	request []T
	served  atomic.Int64
	first   atomic.Pointer[[]T]
}

func openCalls[T any](posts bool) func(context.Context, *job) (operation, error) {
	return func(ctx context.Context, j *job) (_ operation, err error) {
		c := &calls[T]{posts: posts}
		if c.byteBuffers, err = newByteBuffers(ctx, j, false); err != nil {
			return nil, err
		}
		if c.f, err = rpc.Register(ctx, j.team, "gexbench", c.serve); err != nil {
			return nil, err
		}
		j.closers = append(j.closers, c.f.Close)
		return c, nil
	}
}

func (c *calls[T]) serve(_ context.Context, _ int, request []T) (int, error) {
	if c.served.Add(1) == 1 {
		c.first.Store(new(request))
	}
	return len(request), nil
}

func (c *calls[T]) prepare(bytes int, seed uint32) {
	c.byteBuffers.prepare(bytes, seed)
	c.request = make([]T, bytes/sizeOf[T]())
	copy(raw.Bytes(c.request), c.src)
	c.served.Store(0)
}

func (c *calls[T]) loop(ctx context.Context, n int) (err error) {
	for i := 0; i < n && c.isOrigin() && err == nil; i++ {
		if c.posts {
			err = c.f.Post(ctx, c.target(), c.request)
		} else {
			_, err = c.f.Call(ctx, c.target(), c.request)
		}
	}
	if c.posts {
		return errors.Join(err, c.f.Quiesce(ctx))
	}
	return err
}

func (c *calls[T]) check(n int) error {
	if !c.isTarget() {
		return nil
	}
	if served := c.served.Load(); served != int64(n) {
		return fmt.Errorf("%d calls ran, want %d", served, n)
	}
	got := raw.Bytes(*c.first.Load())
	if len(got) != len(c.src) {
		return fmt.Errorf("%d bytes arrived, want %d", len(got), len(c.src))
	}
	return c.holds(got, 0)
}
