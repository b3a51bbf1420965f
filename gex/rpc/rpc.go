// Package rpc calls functions on other ranks with ordinary Go values, which travel as MessagePack in active messages.
// A function runs on a goroutine, and is free to block and to communicate. [Func.Call] waits for its result. [Func.Post]
// does not, and [Func.Quiesce] finds when all that has been posted has run.
//
// A call runs at most once, and exactly once if it succeeds. It ends with its answer, its context, the callee's death
// or a Close. Calls in flight, and the size and depth of values, are bounded: docs/rpc.md gives the limits.
package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
)

// The bounds on a value's size. MessagePack's lengths have 32 bits.
const (
	defaultMaxSize  = 256 << 20
	greatestMaxSize = 1<<31 - 1
)

// An Option changes what [Register] makes. Every member passes the same.
type Option func(*options)

type options struct{ maxSize int }

// WithMaxSize sets the most bytes that a request or a response may take, both as it travels and in memory. The default
// is 256 MiB, and it must be below 2 GiB.
func WithMaxSize(bytes int) Option {
	return func(o *options) { o.maxSize = bytes }
}

// Func is a function that the members of a team call on one another.
type Func[Req, Resp any] struct {
	_ [0]func() // so that later fields need not be comparable

	endpoint          *endpoint
	request, response *plan
	marshals          bool      // some part of a request or response marshals itself
	requests          sync.Pool // of *Req, which would otherwise be allocated for each post
}

// Register is collective: every member passes the same name, types and options, or all get gex.ErrMismatch. A type
// that cannot travel gives errors.ErrUnsupported. fn may run before Register has returned.
//
// fn is given the caller's rank in the team, and a context that ends when the caller's does, when the caller dies, or
// when the Func or the client is closed. Calls that fn makes should be given that context, or one made from it.
func Register[Req, Resp any](ctx context.Context, t *gex.Team, name string,
	fn func(ctx context.Context, from int, req Req) (Resp, error), opts ...Option,
) (*Func[Req, Resp], error) {
	if t == nil {
		return nil, fmt.Errorf("gex: rpc.Register of %q: the team is nil", name)
	}
	o := options{maxSize: defaultMaxSize}
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	f, types := new(Func[Req, Resp]), newPlanner()
	f.request, f.response = types.plan(reflect.TypeFor[Req]()), types.plan(reflect.TypeFor[Resp]())
	f.marshals = types.marshals
	failure := types.err
	switch {
	case fn == nil:
		failure = errors.New("the function is nil")
	case o.maxSize < 1 || o.maxSize > greatestMaxSize:
		failure = fmt.Errorf("WithMaxSize(%d) is %w (1 to %d)", o.maxSize, gex.ErrBounds, greatestMaxSize)
	}
	serve := func(ctx context.Context, from int, data []byte) ([]byte, error) {
		var req Req
		if err := decode(f.request, &req, data, o.maxSize); err != nil {
			return nil, fmt.Errorf("the request: %w", err)
		}
		resp, err := fn(ctx, from, req)
		if err != nil {
			return nil, err
		}
		if data, err = encode(f.response, &resp, o.maxSize); err != nil {
			return nil, fmt.Errorf("the response: %w", err)
		}
		return data, nil
	}
	run := func(ctx context.Context, from int, data []byte, whole bool) error {
		req, err := f.decodePost(data, whole)
		if err == nil {
			_, err = fn(ctx, from, req)
		}
		return err
	}
	f.requests.New = func() any { return new(Req) }
	f.endpoint = newEndpoint((*collective.Team)(t), name, o.maxSize, function{serve, run})
	summary := fmt.Sprintf("%q, %v to %v", name, f.request.typ, f.response.typ)
	if err := f.endpoint.open(ctx, summary, types.outline.String(), failure); err != nil {
		return nil, err
	}
	return f, nil
}

// Call runs the function on a member, which may be this one, and returns its result. req is copied first. It waits for
// its turn if too many calls to that member are in flight.
//
// An error or a panic in the function comes back as an error with the same text, in which errors.Is still finds gex's
// and context's sentinels, and errors.As a *gex.PeerError or *mk.DriverError. If ctx ends first the function may still
// run, with a context that has ended too.
func (f *Func[Req, Resp]) Call(ctx context.Context, rank int, req Req) (Resp, error) {
	var none, resp Resp
	n, err := f.reach("call", rank)
	if err != nil {
		return none, err
	}
	w := newWriter(n.maxSize)
	if err = w.encode(f.request, &req); err != nil {
		return none, n.failure("call", rank, fmt.Errorf("the request: %w", err))
	}
	data, err := n.call(ctx, rank, w.data)
	if err != nil {
		return none, n.failure("call", rank, err)
	}
	w.release() // only an answer shows that the request has left its memory
	if err = decode(f.response, &resp, data, n.maxSize); err != nil {
		return none, n.failure("call", rank, fmt.Errorf("the response: %w", err))
	}
	return resp, nil
}

// reach returns the endpoint, if there is one and it has such a member.
func (f *Func[Req, Resp]) reach(operation string, rank int) (*endpoint, error) {
	if f == nil || f.endpoint == nil {
		return nil, fmt.Errorf("gex: rpc %s of %w", operation, errNoFunc)
	}
	n := f.endpoint
	if !n.members.Has(rank) {
		return nil, n.failure(operation, rank, fmt.Errorf("%w (the team has %d ranks)", gex.ErrBounds, n.members.Size()))
	}
	return n, nil
}

var errNoFunc = errors.New("a Func that is nil, or that Register did not make")

// Post starts a call on a member, which may be this one, and does not wait for it. req is copied first. The function's
// result is dropped, and its error is kept for [Func.Quiesce]. Posted calls run in any order, many at a time, with a context
// that ends only when the Func or the client is closed.
//
// Post waits while too much that the program has posted to that member has not returned, and ctx bounds only that. In a
// function, of any Func, it never waits, nor on another goroutine that is given the function's context. If it gives an error
// the call does not run.
func (f *Func[Req, Resp]) Post(ctx context.Context, rank int, req Req) error {
	n, err := f.reach("post", rank)
	if err != nil {
		return err
	}
	w := newWriter(n.maxSize)
	defer w.release()
	if err = cmp.Or(n.engine.OutsideHandler(), ctx.Err()); err == nil {
		err = f.encodePost(w, req)
	}
	if err == nil && len(w.data) > batchBytes {
		err = n.outbox.post(ctx, rank, w.take())
	} else if err == nil {
		err = n.outbox.post(ctx, rank, w.data)
	}
	if err != nil {
		return n.failure("post", rank, err)
	}
	return nil
}

func (f *Func[Req, Resp]) encodePost(w *writer, req Req) error {
	held, _ := f.requests.Get().(*Req)
	*held = req
	err := w.encode(f.request, held)
	if f.recycle(held); err != nil {
		return fmt.Errorf("the request: %w", err)
	}
	return nil
}

func (f *Func[Req, Resp]) decodePost(data []byte, whole bool) (Req, error) {
	held, _ := f.requests.Get().(*Req)
	err := decodePart(f.request, held, data, f.endpoint.maxSize, whole)
	req := *held
	if f.recycle(held); err != nil {
		return req, fmt.Errorf("the request: %w", err)
	}
	return req, nil
}

// recycle keeps no value that a marshaller has been given, as that may have kept a pointer into it.
func (f *Func[Req, Resp]) recycle(held *Req) {
	if !f.marshals {
		var none Req
		*held = none
		f.requests.Put(held)
	}
}

// Quiesce is collective, and takes its place among the team's collectives. It returns when no call that was posted to f is
// left anywhere, nor any that such a call has posted, directly or through Call, to this Func or to another. All that those
// calls did comes before its return.
//
// If some have failed since the last Quiesce, every member gets the error of the first, as seen by the lowest member that
// posted one. The others have run all the same, and f can be used again.
func (f *Func[Req, Resp]) Quiesce(ctx context.Context) error {
	if f == nil || f.endpoint == nil {
		return fmt.Errorf("gex: Quiesce of %w", errNoFunc)
	}
	return f.endpoint.quiesce(ctx)
}

// Close is collective. This member goes on serving, and may go on calling, until every live member has called it.
// Calls still in flight then end with gex.ErrClosed, and their functions' contexts are cancelled. Close waits for those
// functions to return, unless it is itself called by a served function. If ctx ends first, later calls to this member
// get gex.ErrClosed.
//
// Call [Func.Quiesce] first if there were posts. Close drops those that have not begun, and then gives gex.ErrClosed. It
// also gives any error of a posted call that no Quiesce has given. For a Func that is still open, Client.Close does so too,
// and fails if this member's posts have not returned.
func (f *Func[Req, Resp]) Close(ctx context.Context) error {
	if f == nil || f.endpoint == nil {
		return nil
	}
	return f.endpoint.close(ctx)
}
