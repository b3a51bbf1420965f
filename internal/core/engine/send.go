package engine

import (
	"context"
	"errors"
	"math"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// maxQueued is how many requests may wait for one lane before Throttle holds their sender back.
	maxQueued = 32
	// pumpBurst is the most messages that a poll sends to one peer, so that a long transfer cannot stop the polling.
	pumpBurst = 32
	// pollEvery is how often a stream of sends polls, which keeps the background goroutine from competing with it.
	pollEvery = 32
)

// TrySend sends a request that has no answer, or returns errs.ErrWouldBlock. It keeps neither slice.
func (e *Engine) TrySend(rank int, handler wire.HandlerID, args []uint64, payload []byte) error {
	p := e.peer(rank)
	e.Race.Release(uint64(e.Rank), uint64(rank))
	p.mu.Lock()
	if p.sends++; p.sends%pollEvery == 0 { // first, or the reply's handler could run before the caller is ready for it
		p.mu.Unlock()
		e.Poll()
		p.mu.Lock()
	}
	sent := p.queue.len == 0 && p.failure.Load() == nil &&
		p.conduit.Send(rank, conduit.Request, fillHead(&p.head, handler, 0, args), raw.Hide(payload))
	if sent {
		p.traffic.Requests.addAlone(len(payload))
	}
	p.mu.Unlock()
	if sent {
		e.leave()
		return nil
	}
	e.Poll()
	if err := p.err(); err != nil {
		return err
	}
	return errs.ErrWouldBlock
}

// Send sends a request that has no answer, waiting for room if it must. It keeps neither slice.
func (e *Engine) Send(rank int, handler wire.HandlerID, args []uint64, payload []byte) error {
	if err := e.TrySend(rank, handler, args, payload); err == nil || !errors.Is(err, errs.ErrWouldBlock) {
		return err
	}
	r := Request{Handler: handler, Unanswered: true}
	r.SetArgs(0, args...)
	return e.Do(rank, &r, payload, nil)
}

// Do posts r with the given buffers, which may be on the stack, and waits for it. A transfer moves one of them.
func (e *Engine) Do(rank int, r *Request, payload, into []byte) error {
	var out, in *raw.Loan
	r.Payload, out = raw.Detach(payload)
	r.Into, in = raw.Detach(into)
	if t := &r.Transfer; t.Write {
		t.Host, t.Bytes = r.Payload, len(payload)
	} else if t.Window != nil {
		t.Host, t.Bytes = r.Into, len(into)
	}
	r.Op = e.NewOp()
	e.Post(rank, r)
	err := e.Launch(r.Op).Wait(context.Background())
	out.Return(nil)
	in.Return(into)
	return err
}

// Post sends a request, or queues it behind earlier ones. It never waits, so handlers may call it; other callers
// that do not wait for r bound the queue with Throttle. A failure goes to r.Op.
func (e *Engine) Post(rank int, r *Request) {
	p := e.peer(rank)
	if r.Op != nil {
		r.Op.Add()
	}
	e.Race.Release(uint64(e.Rank), uint64(rank))
	p.mu.Lock()
	if err := p.err(); err != nil {
		p.mu.Unlock()
		r.abandon(err)
		return
	}
	if p.queue.len == 0 {
		if _, finished := p.emit(r, math.MaxInt); finished {
			p.mu.Unlock()
			return
		}
	}
	p.queue.push(r)
	p.queued.Add(1)
	p.traffic.Queued.addAlone(0)
	newlyStalled := !p.listed
	p.listed = true
	p.mu.Unlock()

	if newlyStalled {
		e.mu.Lock()
		e.stalled = append(e.stalled, p)
		e.stalls.Add(1)
		e.mu.Unlock()
		p.conduit.Wake() // room may have come, and been announced, before there was a queue to see
	}
}

// Throttle waits until the queue for a rank is short.
func (e *Engine) Throttle(rank int) {
	p := e.peer(rank)
	if p.queued.Load() < maxQueued {
		return
	}
	// One goroutine at a time waits for room, or each message that left would wake them all.
	p.turn.Lock()
	defer p.turn.Unlock()
	e.Await(&p.room, func() bool { return p.queued.Load() < maxQueued })
}

func fillHead(head *[1 + wire.MaxArgs]uint64, handler wire.HandlerID, token uint32, args []uint64) []uint64 {
	head[0] = uint64(wire.NewHeader(handler, len(args), token))
	for i, arg := range args {
		head[1+i] = arg
	}
	return head[:1+len(args)]
}

// emit sends up to limit of r's messages, advancing r past them. Each message that is owed an answer holds r.Op
// once; the last takes over the hold that Post made.
func (p *peer) emit(r *Request, limit int) (sent int, finished bool) {
	if r.Transfer.Window != nil {
		return p.emitTransfer(r, limit)
	}
	if r.Dependent && r.Op.Failing() {
		r.Op.Done(nil)
		return 1, true
	}
	for ; sent < limit && !finished; sent++ {
		payload, into, last := r.Payload, r.Into, true
		if r.Bulk {
			piece, remaining := p.conduit.Piece(), len(payload)+len(into)
			payload, into, last = payload[:min(piece, len(payload))], into[:min(piece, len(into))], remaining <= piece
			r.Args[ArgRemaining], r.Args[ArgLength] = uint64(remaining), uint64(len(payload)+len(into))
		}
		var token uint32
		if r.Op != nil && !r.Unanswered && (last || len(into) > 0) {
			token = p.expected.NextToken()
		}
		if !p.conduit.Send(p.rank, conduit.Request, fillHead(&p.head, r.Handler, token, r.Args[:r.NArgs]), payload) {
			break
		}
		p.traffic.Requests.addAlone(len(payload))
		if r.Handler == wire.Ping {
			p.beats.sent += uint64(r.NArgs)
		}
		if token != 0 {
			if !p.owesAnswer() {
				p.ahead = p.transfers
			}
			p.expected.AddAs(token, p.rank, expectation{r.Op, into, r.Receiver})
		}
		switch {
		case !last && token != 0:
			r.Op.Add()
		case last && token == 0 && r.Op != nil:
			r.Op.Done(nil)
		}
		r.Payload, r.Into, finished = r.Payload[len(payload):], r.Into[len(into):], last
		r.Args[ArgOffset] += uint64(len(payload) + len(into))
	}
	return sent, finished
}

// pumpStalled sends from every queue that has room again. It runs under the progress lock.
func (e *Engine) pumpStalled() (worked bool) {
	for i := 0; i < int(e.stalls.Load()); i++ {
		e.mu.Lock()
		p := e.stalled[i]
		e.mu.Unlock()
		if !p.mu.TryLock() {
			worked = true // so that the background goroutine looks again before it sleeps
			continue
		}
		sent := p.pump()
		p.listed = p.queue.len > 0
		if !p.listed {
			e.mu.Lock()
			last := len(e.stalled) - 1
			e.stalled[i], e.stalled = e.stalled[last], e.stalled[:last]
			e.stalls.Add(-1)
			e.mu.Unlock()
			i--
		}
		p.mu.Unlock()
		if sent > 0 {
			worked = true
			p.room.Open()
		}
	}
	return worked
}

func (p *peer) pump() (total int) {
	for p.queue.len > 0 {
		sent, finished := p.emit(p.queue.front(), pumpBurst-total)
		if total += sent; sent > 0 && p.queue.front().Transfer.Window == nil {
			raw.StoreRelease(&p.heard, 1) // it has made room
		}
		if !finished {
			break
		}
		p.queue.pop()
		p.queued.Add(-1)
	}
	return total
}

// Transfers reports whether a rank is reached by a conduit with RDMA.
func (e *Engine) Transfers(rank int) bool { return e.peer(rank).rdma != nil }

// emitTransfer is emit for RDMA. Each part that the conduit takes has a token, and holds r.Op.
func (p *peer) emitTransfer(r *Request, limit int) (sent int, finished bool) {
	for ; sent < limit && !finished; sent++ {
		token := p.expected.NextToken()
		bytes, err := p.rdma.Transfer(p.rank, r.Transfer, token)
		if err != nil {
			r.Op.Done(err)
			return sent + 1, true
		}
		if bytes == 0 {
			break
		}
		p.expected.AddAs(token, p.rank, expectation{op: r.Op})
		p.transfers++
		p.traffic.Transfers.addAlone(bytes)
		r.Transfer.Advance(bytes)
		if finished = r.Transfer.Bytes == 0; !finished {
			r.Op.Add()
		}
	}
	return sent, finished
}

func (p *peer) owesAnswer() bool { return p.expected.Len() > p.transfers }

// Transferred implements conduit.Sink.
func (e *Engine) Transferred(rank int, token uint32) {
	p := e.peer(rank)
	p.mu.Lock()
	// An adapter answers for a rank that has stopped, so this is no sign of life once a message should have been answered.
	if p.ahead > 0 || !p.owesAnswer() {
		raw.StoreRelease(&p.heard, 1)
	}
	x := p.expected.TakeToken(token)
	p.transfers, p.ahead = p.transfers-1, max(p.ahead-1, 0)
	p.mu.Unlock()
	if x.op != nil { // else the peer has just failed
		x.op.Done(nil)
	}
}
