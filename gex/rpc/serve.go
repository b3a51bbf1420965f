package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

// callName is a call's id, and the member at its other end.
type callName struct {
	member int
	id     pending.ID
}

var errExited = errors.New("the function ended its goroutine with runtime.Goexit")

// startServing runs under mu, and reports whether the call is new.
func (n *endpoint) startServing(from int, h header, request, roots []byte) bool {
	name := callName{from, h.id}
	if n.served[name] != nil {
		return false
	}
	w := &within{h.nesting + 1, n.books.inCall}
	if len(roots) > 0 {
		n.books.Lock()
		w.scope = n.books.scopeOf(roots, max(h.hops, 1))
		n.books.Unlock()
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(context.Background(), withinKey{}, w))
	n.served[name] = cancel
	n.running++
	n.engine.Expect(n.members.JobRank(from), 1) // so that a caller that falls silent ends the context
	go n.serveCall(ctx, w, from, h, request)
	n.engine.Yield()
	return true
}

// serveCall answers however the function ends.
func (n *endpoint) serveCall(ctx context.Context, w *within, from int, h header, request []byte) {
	if h.timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, h.timeout)
		defer cancel()
	}
	self := raw.Goroutine()
	goroutines.Store(self, w)
	defer goroutines.Delete(self)
	var answer []byte
	var err error
	defer func() {
		if p := recover(); p != nil || answer == nil && err == nil {
			err = exitError(p)
		}
		if proxy := w.scope.proxy; proxy != nil {
			err = cmp.Or(err, n.awaitProxy(proxy))
		}
		if err == nil {
			n.send(from, header{kind: kindResult, id: h.id}, answer)
		} else {
			n.send(from, header{kind: kindFault, id: h.id}, wire.EncodeError(err))
		}
		n.stopServing(callName{from, h.id})
	}()
	answer, err = n.serve(ctx, from, request)
}

// awaitProxy returns the failure of the posts that a call has made, once they have returned or the Func is closed.
func (n *endpoint) awaitProxy(proxy *tally) error {
	outcome := make(chan error, 1)
	n.books.Lock()
	proxy.whenIdle(func(err error) { outcome <- err })
	n.books.Unlock()
	select {
	case err := <-outcome:
		return err
	case <-n.inbox.ctx.Done():
		return context.Cause(n.inbox.ctx)
	}
}

// exitError is that of a function which has not returned, given what recover gave.
func exitError(p any) error {
	if p == nil {
		return errExited
	}
	return fmt.Errorf("%w\n\n%s", panicError(p), debug.Stack())
}

func panicError(p any) error {
	if err, ok := p.(error); ok {
		return fmt.Errorf("panic: %w", err)
	}
	return fmt.Errorf("panic: %v", p)
}

func (n *endpoint) stopServing(name callName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.served[name](nil)
	delete(n.served, name)
	n.engine.Expect(n.members.JobRank(name.member), -1)
	if n.running--; n.running == 0 && n.closed != nil {
		close(n.idle)
	}
}
