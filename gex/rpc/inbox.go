package rpc

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/pending"
)

// backlogLimit is the cost of unanswered posts at which a rank stops answering the posts whose functions make them. That
// passes back pressure on to the program, and cannot deadlock, as an answer waits only for posts with more hops.
const backlogLimit = 1 << 20

// inbox runs the calls that are posted to a Func. It is under the lock of the books.
type inbox struct {
	*endpoint
	ctx        context.Context
	cancel     context.CancelCauseFunc
	queue      []*task // that have calls which no worker has taken
	unanswered map[*task]struct{}
	stopped    error
	idle       chan struct{} // closed once it has stopped and has no workers

	pool
}

// A task is a batch that has arrived.
type task struct {
	inbox *inbox
	ctx   context.Context
	within
	from int
	id   pending.ID
	hops int // of the scope in which it was posted

	data   []byte
	single bool         // data is one request, and not lengths and requests
	next   atomic.Int64 // the offset of the first call that no worker has taken

	workers int
	err     error
}

// take returns the request of a call that the caller is then to run.
func (t *task) take() (request []byte, ok bool) {
	for {
		at := t.next.Load()
		if int(at) == len(t.data) {
			return nil, false
		}
		request, end := t.data, len(t.data)
		if !t.single {
			length, skip := binary.Uvarint(t.data[at:])
			end = int(at) + skip + int(length)
			request = t.data[int(at)+skip : end]
		}
		if t.next.CompareAndSwap(at, int64(end)) {
			return request, true
		}
	}
}

func isBatch(data []byte) bool {
	for len(data) > 0 {
		length, skip := binary.Uvarint(data)
		if skip <= 0 || length > uint64(len(data)-skip) {
			return false
		}
		data = data[skip+int(length):]
	}
	return true
}

// arrive runs in the handler, and reports whether the batch is well formed.
func (in *inbox) arrive(from int, h header, data, roots []byte) bool {
	if len(data) == 0 || h.kind == kindPosts && !isBatch(data) {
		return false
	}
	in.books.Lock()
	defer in.books.Unlock()
	t := &task{inbox: in, from: from, id: h.id, hops: h.hops, data: data, single: h.kind == kindPost}
	t.within = within{1, in.books.scopeOf(roots, min(h.hops+1, maxHops))}
	t.ctx = context.WithValue(in.ctx, withinKey{}, &t.within)
	in.unanswered[t] = struct{}{}
	if !in.hasCalls() { // any workers are in calls, which may be long
		in.hire(1)
		in.engine.Yield()
	}
	in.queue = append(in.queue, t)
	in.planReview()
	return true
}

// hasCalls reports whether there is a call that no worker has taken. If so, the queue's first task has one.
func (in *inbox) hasCalls() bool {
	for len(in.queue) > 0 && in.queue[0].exhausted() {
		in.queue[0], in.queue = nil, in.queue[1:]
	}
	return len(in.queue) > 0
}

func (t *task) exhausted() bool { return int(t.next.Load()) == len(t.data) }

// leave takes a worker off a task. The last to leave answers it, or arranges that.
func (in *inbox) leave(t *task, err error) {
	if in.stopped != nil { // which has answered it
		if errors.Is(err, context.Canceled) {
			err = fmt.Errorf("%w: %w", unfinished(1, in.stopped), err)
		}
		in.failHere(err)
		return
	}
	t.err = cmp.Or(t.err, err)
	if t.workers--; t.workers > 0 || !t.exhausted() {
		return
	}
	switch further := t.hops + 1; {
	case t.scope.proxy != nil:
		t.scope.proxy.whenIdle(t.answer)
	case further <= maxHops && in.tally.backlog[further] > backlogLimit:
		in.tally.withheld[further] = append(in.tally.withheld[further], t)
	default:
		t.answer(nil)
	}
}

// relieve takes a batch off the backlog, and sends the answers that have waited for that.
func (t *tally) relieve(hops, cost int) {
	if t.backlog[hops] -= cost; t.backlog[hops] <= backlogLimit {
		for _, withheld := range t.withheld[hops] {
			withheld.answer(nil)
		}
		t.withheld[hops] = nil
	}
}

// answer gives the first error of the task's calls, or else err. It may be repeated.
func (t *task) answer(err error) {
	if _, owed := t.inbox.unanswered[t]; owed {
		delete(t.inbox.unanswered, t)
		t.inbox.transmitReturn(t.from, t.id, cmp.Or(t.err, err))
	}
}

// failHere keeps, for Close, a failure that the poster can no longer be told of.
func (in *inbox) failHere(err error) {
	if err != nil {
		in.tally.fail(&failure{error: in.failure("post", in.rank, err)})
	}
}

// stop drops the calls that have not begun, cancels the others, and answers every batch. The caller holds the lock.
func (in *inbox) stop(cause error) {
	if in.stopped != nil {
		return
	}
	all := 0
	for t := range in.unanswered {
		dropped := 0
		for _, ok := t.take(); ok; _, ok = t.take() {
			dropped++
		}
		if all += dropped; dropped > 0 || t.scope.proxy != nil && t.scope.proxy.open.Load() > 0 {
			t.answer(unfinished(max(dropped, 1), cause))
		}
		t.answer(nil)
	}
	if all > 0 && !isDeath(cause) {
		in.failHere(unfinished(all, cause))
	}
	in.stopped, in.queue = cause, nil
	if in.cancel(cause); in.workers == 0 {
		close(in.idle)
	}
}

func unfinished(calls int, cause error) error {
	if isDeath(cause) {
		return cause
	}
	return fmt.Errorf("%w, and %d posted calls had not returned: call Quiesce first", cause, calls)
}
