package clique

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/collective"
	"github.com/gogex/gogex/internal/engine"
)

// A request that waits asks the arbiter why, soon and then now and again, so that a stall report can say.
const (
	firstInquiry = 100 * time.Millisecond
	nextInquiry  = time.Second
)

// A call is a member's side of a request.
type call struct {
	number uint64
	keys   map[string]Key // by id
	plan   chan []step    // at most one
	awaits chan string    // likewise

	// pending ends with the arbiter's last word as its cause: errGranted, a withdrawal or a failure.
	pending context.Context
	end     context.CancelCauseFunc
}

var errGranted = errors.New("granted")

// A withdrawal says what a cancelled request was waiting for.
type withdrawal string

func (w withdrawal) Error() string { return string(w) }

func (r *call) hear(m message) {
	switch m.Verb {
	case build:
		r.plan <- m.Plan
	case stalled:
		r.awaits <- m.Awaits
	case granted:
		r.end(errGranted)
	case withdrawn:
		r.end(withdrawal(m.Awaits))
	default:
		r.end(m.Err)
	}
}

// Acquire returns the cliques, made or reused, and holds them for this run alone until the Set's Release. Every member
// of each must ask for it under the same run name. Keys may come in any order, with repeats. The cliques that the
// ranks' requests connect are granted together, once all their members have asked and none is held. Members that would
// wait for one another forever, since their keys differ, get gex.ErrMismatch.
//
// Concurrent runs need different names, and a later run may reuse one. A name, of a run or a ring, has at most 256
// bytes, and a call at most 1024 different keys.
//
// A call that has a bad key, or whose ctx ends before the grant, keeps its place under the run's name: the calls that it
// would have been matched with fail too, with gex.ErrMismatch or that context's error. So all members try again, or all
// go on. After the grant they count on this rank, so Acquire finishes whatever ctx says.
func (c *Cache) Acquire(ctx context.Context, run string, keys ...Key) (*Set, error) {
	if len(run) > maxName {
		return nil, fmt.Errorf("clique: Acquire: a run's name of %d bytes is %w (the most is %d)",
			len(run), gex.ErrBounds, maxName)
	}
	set, err := c.acquire(ctx, run, keys)
	if err != nil {
		return nil, fmt.Errorf("clique: Acquire for run %q: %w", run, err)
	}
	return set, nil
}

func (c *Cache) acquire(ctx context.Context, run string, keys []Key) (*Set, error) {
	if c == nil {
		return nil, errors.New("the cache is nil")
	}
	byID, err := distinct(keys, c.team.Rank(), c.team.Size())
	if err != nil {
		c.forfeit(run, keys, fmt.Errorf("%w: %s was refused: %w", gex.ErrMismatch, c.callName(), err))
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		c.forfeit(run, keys, c.gaveUp(err))
		return nil, err
	}
	r, err := c.begin(byID)
	if err != nil {
		return nil, err
	}
	defer c.finish(r)
	if len(byID) == 0 {
		return c.newSet(run, r), nil
	}
	c.courier.post(message{
		Verb: ask, Request: r.number, Run: run, Keys: slices.Collect(maps.Values(byID)),
		Broken: brokenAmong(c.entriesOf(byID)),
	})
	plan := c.await(ctx, run, r)
	if plan != nil {
		c.courier.post(message{Verb: made, Request: r.number, Err: c.build(r, plan)})
	}
	c.engine().AwaitClosed(context.Background(), r.pending.Done())

	outcome := context.Cause(r.pending)
	if errors.Is(outcome, errGranted) {
		return c.newSet(run, r), nil
	}
	if awaits, ok := errors.AsType[withdrawal](outcome); ok {
		return nil, fmt.Errorf("%w while %s", ctx.Err(), string(awaits))
	}
	c.discard(r.pending, plan)
	if c.served.Err() != nil {
		c.abortUnheld(r)
	}
	c.courier.post(message{Verb: release, Request: r.number})
	c.report(outcome)
	return nil, outcome
}

// forfeit takes the place of a call that has failed before it could ask.
func (c *Cache) forfeit(run string, keys []Key, cause error) {
	if r, err := c.begin(nil); err == nil {
		defer c.finish(r)
		others := partners(keys, c.team.Rank(), c.team.Size())
		c.courier.post(message{Verb: ask, Request: r.number, Run: run, Keys: []Key{others}, Err: cause})
	}
}

func (c *Cache) callName() string { return fmt.Sprintf("rank %d's Acquire", c.team.Rank()) }

func (c *Cache) gaveUp(cause error) error { return fmt.Errorf("%s gave up: %w", c.callName(), cause) }

func (c *Cache) begin(keys map[string]Key) (*call, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errCacheClosed
	}
	if err := context.Cause(c.served); err != nil {
		return nil, err
	}
	c.numbered++
	r := &call{number: c.numbered, keys: keys, plan: make(chan []step, 1), awaits: make(chan string, 1)}
	r.pending, r.end = context.WithCancelCause(c.served)
	c.calls[r.number] = r
	c.acquiring.Add(1)
	return r, nil
}

func (c *Cache) finish(r *call) {
	r.end(nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, r.number)
	c.acquiring.Done()
}

// await waits for a plan, or else for the arbiter's last word. Only the arbiter can tell whether a cancellation came in
// time.
func (c *Cache) await(ctx context.Context, run string, r *call) []step {
	timer, inquiring := time.NewTimer(firstInquiry), false
	var wait *engine.Wait
	describe := func(awaits string) {
		if wait == nil {
			wait = c.engine().BeginWait()
		}
		wait.Describe(engine.About{Call: fmt.Sprintf("run %q: %s", run, awaits)})
	}
	defer func() {
		if timer.Stop(); wait != nil {
			wait.End()
		}
	}()
	for cancelled := ctx.Done(); ; {
		select {
		case plan := <-r.plan:
			return plan
		case <-r.pending.Done():
			if len(r.plan) > 0 {
				return <-r.plan
			}
			return nil
		case <-cancelled:
			cancelled = nil
			c.courier.post(message{Verb: withdraw, Request: r.number, Err: c.gaveUp(ctx.Err())})
		case <-timer.C:
			if inquiring {
				describe("the arbiter has not answered")
				break
			}
			inquiring = true
			c.courier.post(message{Verb: inquire, Request: r.number})
			timer.Reset(nextInquiry)
		case awaits := <-r.awaits:
			inquiring = false
			describe(awaits)
			timer.Reset(nextInquiry)
		}
	}
}

func (c *Cache) engine() *engine.Engine { return (*collective.Team)(c.team).Engine() }

// abortUnheld is for an arbiter that was lost in the middle of a request. It may have granted that to other members,
// whose collectives would then wait for this one.
func (c *Cache) abortUnheld(r *call) {
	for _, e := range c.entriesOf(r.keys) {
		c.mu.Lock()
		held := e.held
		c.mu.Unlock()
		if !held {
			e.comm.Abort()
		}
	}
}
