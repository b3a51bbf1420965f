package match

import (
	"errors"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/pending"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/sys/reassembly"
)

// ErrMisfit ends a receive that has taken a message of another type, or one that is longer than its buffer.
var ErrMisfit = errors.New("the message does not fit the receive")

// A Receive belongs to the Tagged from StartReceive until it has ended.
type Receive struct {
	From, Tag int // either may be Any
	Type      uint64
	Buffer    []byte
	Allocate  bool  // Buffer is to be set to new memory of the message's length
	Probe     bool  // it ends when a receive could take a message, and takes none
	Owner     Owner // may be nil

	// Got is the message that it took. If there was none the Tag is Any, and the Source is a member that has ended it, or Any.
	Got Envelope

	Err error

	ended  atomic.Uint64 // 1 once it has. It publishes the fields above
	op     *engine.Op    // may be nil
	link   [1]link[Receive]
	serial uint64
	letter *letter // its match, while that lands
	regret error   // that of a cancellation which came too late
}

// StartReceive takes over the caller's part of op, which ends with the receive. op may be nil.
func (t *Tagged) StartReceive(r *Receive, op *engine.Op) {
	t.p.mu.Lock()
	r.op, r.serial, r.regret = op, t.nextSerial(), nil
	raw.StoreRelease(&r.ended, 0)
	t.seek(r)
	t.p.mu.Unlock()
}

// Spin polls for a moment, unless a receive ends sooner, and reports whether it has.
func (t *Tagged) Spin(r *Receive) bool {
	answer := t.justSent.Load() != 0
	raw.StoreRelease(&t.justSent, 0)
	t.p.Engine.PollBriefly(&r.ended, answer)
	return r.hasEnded()
}

func (r *Receive) hasEnded() bool { return r.ended.Load() != 0 }

// Attach gives an operation to a receive that has none, and takes over the caller's part of it.
func (t *Tagged) Attach(r *Receive, op *engine.Op) {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	if r.hasEnded() {
		op.Done(r.Err)
	} else {
		r.op = op
	}
}

// seek finds a receive its message, or has it wait for one.
func (t *Tagged) seek(r *Receive) {
	r.Got, r.letter = Envelope{Source: Any, Tag: Any}, nil
	if r.Probe {
		t.startProbe(r)
	} else if t.closing != nil {
		r.end(t.closing)
	} else if r.regret != nil {
		r.end(r.regret)
	} else if l := t.unexpected.first(pattern{r.From, r.Tag}); l != nil {
		t.unexpected.remove(l.links[:]...)
		t.match(r, l)
	} else if member, err := t.hopeless(r.From); err != nil {
		r.Got.Source = member
		r.end(err)
	} else {
		t.queueReceive(r)
		t.ask(r.From, r.Tag)
	}
}

func (r *Receive) end(err error) {
	op := r.op
	if err != nil && r.Owner != nil {
		err = r.Owner.Failed(op, err)
	}
	r.op, r.letter, r.Err = nil, nil, err
	if raw.StoreRelease(&r.ended, 1); op != nil {
		op.Done(err)
	}
}

func (t *Tagged) queueReceive(r *Receive) {
	if t.unmatched++; t.unmatched == 1 {
		t.only = r
		return
	}
	if first := t.only; first != nil {
		t.only = nil
		t.receives.add(pattern{first.From, first.Tag}, &first.link[0], first, first.serial)
	}
	t.receives.add(pattern{r.From, r.Tag}, &r.link[0], r, r.serial)
}

func (t *Tagged) dequeueReceive(r *Receive) {
	if r.Probe {
		t.probes.remove(r.link[:]...)
	} else if t.unmatched--; t.only == r {
		t.only = nil
	} else {
		t.receives.remove(r.link[:]...)
	}
}

// eachReceive visits those that have no match, probes included, in no order. visit may dequeue the one that it is given.
func (t *Tagged) eachReceive(visit func(*Receive)) {
	if t.only != nil {
		visit(t.only)
	}
	t.receives.each(visit)
	t.probes.each(visit)
}

// receiveFor returns the oldest receive that a message matches, or nil.
func (t *Tagged) receiveFor(source, tag int) (oldest *Receive) {
	if r := t.only; r != nil && (r.From == source || r.From == Any) && (r.Tag == tag || r.Tag == Any) {
		return r
	}
	if len(t.receives.lists) == 0 {
		return nil
	}
	for _, p := range (pattern{source, tag}).wider() {
		if r := t.receives.first(p); r != nil && (oldest == nil || r.serial < oldest.serial) {
			oldest = r
		}
	}
	return oldest
}

// arrive takes a message that has come in its turn: an eager one, or the envelope of a send.
func (t *Tagged) arrive(x *member, e *Envelope, send pending.ID, payload []byte) (wellFormed bool) {
	cost := cost(len(payload))
	if x.held += cost; !e.wellFormed() || x.held > t.p.Window {
		return false
	}
	x.unsee(e.Tag)
	r := t.receiveFor(x.rank, e.Tag)
	if r != nil && send == 0 {
		t.dequeueReceive(r)
		r.fill(e, payload)
		t.finish(x, cost)
		return true
	}
	l := t.newLetter(*e, send)
	if l.cost = cost; len(payload) > 0 {
		l.loan = raw.Borrow(len(payload))
		l.data = l.loan.Bytes()
		rma.Move(l.data, payload)
	}
	if t.place(l, r); x.held > t.p.Window/2 && x.asked == nil {
		t.beginJam(x)
	}
	return true
}

func (t *Tagged) newLetter(e Envelope, send pending.ID) *letter {
	l, _ := letters.Get().(*letter)
	if l.Envelope, l.send, l.serial = e, send, t.nextSerial(); send != 0 {
		t.long[pattern{e.Source, int(send)}] = l
	}
	return l
}

// place gives a letter to its receive, or has it wait if that is nil.
func (t *Tagged) place(l *letter, r *Receive) {
	if r != nil {
		t.dequeueReceive(r)
		t.match(r, l)
		return
	}
	for i, p := range (pattern{l.Source, l.Tag}).wider() {
		t.unexpected.add(p, &l.links[i], l, l.serial)
		t.answerProbes(p, &l.Envelope)
	}
}

// finish frees a share of a member's window.
func (t *Tagged) finish(x *member, cost uint64) {
	if freed := x.finish(cost, t.p.Window, false); freed != 0 {
		t.tell(x, credit, pending.ID(freed), nil)
	}
}

// drop forgets a letter, and stops any more of its data. It returns the receive into which that was landing, if any.
func (t *Tagged) drop(l *letter) *Receive {
	if l.send != 0 {
		delete(t.long, pattern{l.Source, int(l.send)})
		posted := t.p.posted.Take(l.Source, l.posted)
		posted.stage.Release()
	}
	t.unexpected.remove(l.links[:]...)
	t.finish(t.member(l.Source), l.cost)
	l.loan.Return(nil)
	r := l.into
	*l = letter{}
	letters.Put(l)
	return r
}

// take makes a message the receive's. It returns where the data goes, if it fits.
func (r *Receive) take(e *Envelope) (buf []byte, fits bool) {
	r.Got.Source, r.Got.Tag, r.Got.Type, r.Got.Bytes = e.Source, e.Tag, e.Type, e.Bytes // a wider load of fresh stores would stall
	if r.Allocate && e.Type == r.Type {
		r.Buffer = raw.Bytes(make([]uint64, (e.Bytes+7)/8))[:e.Bytes] // aligned for any element
	}
	if e.Type != r.Type || e.Bytes > len(r.Buffer) {
		return nil, false
	}
	return r.Buffer[:e.Bytes], true
}

// fill ends a receive with a message whose data is all here.
func (r *Receive) fill(e *Envelope, data []byte) {
	if buf, fits := r.take(e); fits {
		rma.Move(buf, data)
		r.end(nil)
	} else {
		r.end(ErrMisfit)
	}
}

// match joins a receive and a letter, neither of which is queued.
func (t *Tagged) match(r *Receive, l *letter) {
	if l.send == 0 {
		r.fill(&l.Envelope, l.data)
		t.drop(l)
		return
	}
	x := t.member(l.Source)
	buf, fits := r.take(&l.Envelope)
	switch {
	case fits && l.posted == 0:
		t.clear(x, l, buf)
	case fits:
		t.redirect(l, buf)
	case l.posted == 0:
		t.tell(x, discarded, l.send, nil)
		t.drop(l)
	} // else the data is on its way, and lands unseen
	if !fits {
		r.end(ErrMisfit)
		return
	}
	t.finish(x, l.cost)
	l.cost, l.into, r.letter = 0, r, l
}

// clear sends the clear-to-send for a letter.
func (t *Tagged) clear(x *member, l *letter, buf []byte) {
	posted := receive{Buffer: reassembly.Into(buf), from: x.rank, letter: l}
	var payload []byte
	g, granted := t.p.offer(&posted, buf)
	if granted {
		payload = raw.BytesOf(&g)
	}
	l.data, l.posted = buf, t.p.posted.Add(x.rank, posted)
	t.tell(x, clearToSend, l.posted, payload, uint64(l.send))
}

// redirect moves a letter that is landing to another buffer.
func (t *Tagged) redirect(l *letter, buf []byte) {
	posted := t.p.posted.Find(l.Source, l.posted)
	sofar := posted.Bytes()
	l.data, posted.Buffer = buf, reassembly.Into(buf)
	posted.AddWith(sofar, rma.Move)
}

// landed is called when all of a letter's data has come.
func (t *Tagged) landed(l *letter) {
	if l.links[0].list != nil {
		delete(t.long, pattern{l.Source, int(l.send)})
		l.send, l.posted = 0, 0
	} else if r := t.drop(l); r != nil {
		r.end(nil)
	}
}

// retract forgets a send that has been cancelled. A receive that it had matched waits on, in its old place.
func (t *Tagged) retract(x *member, send pending.ID, tag int) {
	x.unsee(tag)
	if l := t.long[pattern{x.rank, int(send)}]; l != nil {
		if r := t.drop(l); r != nil {
			t.seek(r)
		}
		t.p.arrived()
	}
}

// CancelReceive ends a receive with err, and reports whether it did. A message that had begun to land in its buffer goes on
// landing in new memory, and takes its old place in the order. One that was offered has no such place, so it is then too late:
// the receive ends when that has landed, or with err if it is retracted.
func (t *Tagged) CancelReceive(r *Receive, err error) bool {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	switch l := r.letter; {
	case r.hasEnded():
		return false
	case l == nil:
		t.dequeueReceive(r)
	case l.early:
		r.regret = err
		return false
	default:
		l.into = nil
		t.redirect(l, make([]byte, l.Bytes))
		t.place(l, t.receiveFor(l.Source, l.Tag))
	}
	r.Got = Envelope{Source: Any, Tag: Any}
	r.end(err)
	return true
}

// Sender returns the member that a receive waits for, or Any.
func (t *Tagged) Sender(r *Receive) int {
	t.p.mu.Lock()
	defer t.p.mu.Unlock()
	if r.letter != nil {
		return r.letter.Source
	}
	return r.From
}
