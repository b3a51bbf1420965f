package rpc

import (
	"cmp"
	"container/list"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Posts travel in batches, each of which is answered once its calls have returned. A post to a member that has answered
// since the last batch goes at once. Others gather until the next answer, until their batch is full, or for gatherTime.
const (
	batchBytes = 8 << 10
	gatherTime = time.Millisecond
	// batchCost is what a batch takes beside its bytes.
	batchCost = 256
)

// A post from outside any function waits while its member's unanswered batches cost postWindow, if there are enough of
// them to keep that member busy, or while they cost windowBytes.
const (
	postWindow    = 256 << 10
	windowBatches = 16
)

// outbox is a Func's posts, until they are answered. It is under the lock of the books.
type outbox struct {
	*endpoint
	lanes    map[int]*lane // by member
	sent     pending.Table[*batch]
	gathered []*lane // those that the timer is to flush
	timer    *time.Timer
	stopped  error // why no more are taken
}

// A lane is the posts to one member.
type lane struct {
	member        int
	open          map[*scope]*batch // not yet sent
	busy          bool              // a batch has gone since the last answer
	timed         bool              // it is in gathered
	unanswered    int               // batches
	batches, cost int               // of those, from outside any function
	waiting       list.List         // of *waitingPost, while those fill the window
}

func (l *lane) full() bool {
	return l.cost >= windowBytes || l.cost >= postWindow && l.batches >= windowBatches
}

type waitingPost struct {
	request []byte
	op      *engine.Op // nil once it has left the line
}

// A batch is posts that were made in one scope, and go to one member.
type batch struct {
	lane    *lane
	scope   *scope
	roots   []funcID
	tallies []*tally
	data    []byte
	calls   int
	cost    int // 0 until it is sent
}

// post keeps request only if that is longer than batchBytes.
func (o *outbox) post(ctx context.Context, member int, request []byte) error {
	s := o.books.within(ctx).scope
	if len(s.roots) >= maxRoots {
		return fmt.Errorf("%w: it descends from posts of %d Funcs", gex.ErrBounds, maxRoots)
	}
	o.books.Lock()
	if err := cmp.Or(o.stopped, o.engine.Err(o.members.JobRank(member))); err != nil {
		o.books.Unlock()
		return err
	}
	l := o.lanes[member]
	if l == nil {
		l = &lane{member: member, open: map[*scope]*batch{}}
		o.lanes[member] = l
	}
	if s.hops == 0 && l.full() {
		return o.awaitRoom(ctx, l, request)
	}
	o.add(l, s, request)
	o.books.Unlock()
	return nil
}

// awaitRoom is called with the lock held, and releases it. Whoever makes room adds the post.
func (o *outbox) awaitRoom(ctx context.Context, l *lane, request []byte) error {
	p := &waitingPost{request, o.engine.NewOp()}
	added, place := o.engine.Watch(p.op), l.waiting.PushBack(p)
	o.books.Unlock()
	err := added.WaitFor(ctx, o.members.JobRank(l.member))
	if err == nil {
		return nil
	}
	o.books.Lock()
	defer o.books.Unlock()
	if p.op == nil {
		_, err = added.Peek()
		return err
	}
	l.leaveLine(place, nil)
	advice := ""
	if errors.Is(err, gex.ErrDeadlock) {
		advice = " (a goroutine that a function starts must post with the function's context)"
	}
	return fmt.Errorf("waiting behind %d bytes of posted calls that have not returned%s: %w", l.cost, advice, err)
}

func (l *lane) leaveLine(place *list.Element, err error) {
	p, _ := l.waiting.Remove(place).(*waitingPost)
	p.op.Done(err)
	p.op = nil
}

func (o *outbox) add(l *lane, s *scope, request []byte) {
	if len(request) > batchBytes {
		b := o.begin(l, s)
		b.data, b.calls = request, 1
		o.send(b, kindPost)
		return
	}
	b := l.open[s]
	if b == nil {
		b = o.begin(l, s)
		l.open[s] = b
	}
	b.data, b.calls = append(binary.AppendUvarint(b.data, uint64(len(request))), request...), b.calls+1
	switch {
	case !l.busy || len(b.data) >= batchBytes:
		delete(l.open, s)
		o.send(b, kindPosts)
	case !l.timed:
		if l.timed, o.gathered = true, append(o.gathered, l); o.timer == nil {
			o.timer = time.AfterFunc(gatherTime, o.flushAll)
		} else if len(o.gathered) == 1 {
			o.timer.Reset(gatherTime)
		}
	}
}

func (o *outbox) begin(l *lane, s *scope) *batch {
	b := &batch{lane: l, scope: s}
	b.roots, b.tallies = s.with(o.id, &o.tally)
	for _, t := range b.tallies {
		t.begin()
	}
	return b
}

func (o *outbox) send(b *batch, k kind) {
	l, data := b.lane, append(b.data, raw.Bytes(b.roots)...)
	b.data, b.cost, l.busy, l.unanswered = nil, len(data)+batchCost, true, l.unanswered+1
	for _, t := range b.tallies {
		t.backlog[b.scope.hops] += b.cost
	}
	if b.scope.hops == 0 {
		l.batches, l.cost = l.batches+1, l.cost+b.cost
	}
	o.engine.Expect(o.members.JobRank(l.member), 1)
	o.transmit(l.member, header{kind: k, id: o.sent.Add(l.member, b), hops: b.scope.hops, roots: len(b.roots)}, data)
}

func (o *outbox) flush(l *lane) {
	for s, b := range l.open {
		delete(l.open, s)
		o.send(b, kindPosts)
	}
}

func (o *outbox) flushAll() {
	o.books.Lock()
	defer o.books.Unlock()
	for _, l := range o.gathered {
		l.timed = false
		o.flush(l)
	}
	o.gathered = o.gathered[:0]
}

// returned takes a batch's answer, and sends what has waited for it.
func (o *outbox) returned(member int, id pending.ID, err error) {
	o.books.Lock()
	defer o.books.Unlock()
	b := o.sent.Take(member, id)
	if b == nil { // it was given up
		return
	}
	var f *failure
	if err != nil {
		f = &failure{error: o.failure("post", member, err)}
	}
	o.finish(b, f)
	l := b.lane
	for l.waiting.Len() > 0 && !l.full() {
		p, _ := l.waiting.Front().Value.(*waitingPost)
		o.add(l, o.books.outside, p.request)
		l.leaveLine(l.waiting.Front(), nil)
	}
	l.busy = false
	o.flush(l)
}

func (o *outbox) finish(b *batch, f *failure) {
	if l := b.lane; b.cost != 0 {
		l.unanswered--
		if o.engine.Expect(o.members.JobRank(l.member), -1); b.scope.hops == 0 {
			l.batches, l.cost = l.batches-1, l.cost-b.cost
		}
	}
	for _, t := range b.tallies {
		t.fail(f)
		t.relieve(b.scope.hops, b.cost)
		t.end()
	}
}

// stop takes no more posts, and fails those that have not gone. The caller holds the lock.
func (o *outbox) stop(cause error) {
	o.stopped = cmp.Or(o.stopped, cause)
	for _, l := range o.lanes {
		o.abandon(l, cause, nil)
	}
}

// lose fails all posts to a member, or to everyone. The caller holds the lock.
func (o *outbox) lose(member int, cause error) {
	sent := map[*lane][]*batch{}
	for _, b := range o.sent.TakeAll(member) {
		sent[b.lane] = append(sent[b.lane], b)
	}
	for _, l := range o.lanes {
		if l.member == member || member == engine.Everyone {
			o.abandon(l, cause, sent[l])
		}
	}
}

func (o *outbox) abandon(l *lane, cause error, batches []*batch) {
	for l.waiting.Len() > 0 {
		l.leaveLine(l.waiting.Front(), cause)
	}
	for _, b := range l.open {
		batches = append(batches, b)
	}
	clear(l.open)
	calls := 0
	for _, b := range batches {
		calls += b.calls
	}
	f := &failure{o.failure("post", l.member, unfinished(calls, cause)), isDeath(cause)}
	for _, b := range batches {
		o.finish(b, f)
	}
}

// late returns the ranks in the job that owe answers.
func (o *outbox) late() (ranks []int) {
	o.books.Lock()
	defer o.books.Unlock()
	for member, l := range o.lanes {
		if l.unanswered > 0 {
			ranks = append(ranks, o.members.JobRank(member))
		}
	}
	slices.Sort(ranks)
	return ranks
}
