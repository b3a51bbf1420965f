package rpc

import (
	"context"
	"errors"
	"fmt"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/engine"
)

var quiesceCall = collective.Call{Kind: collective.Quiesce}

// A round is what each member says at one step of Quiesce.
type round struct {
	id             funcID
	posted, failed bool
}

// quiesce runs rounds. In each, a member waits until all that it has posted has returned, and then tells the others whether
// it has posted since its last round. If none has, then all were idle at once while that earlier round's all-gather ended.
// No posted call was left then, and only a posted call could have started another. The first round never
// ends it: a member that comes early may yet serve a call that posts.
func (n *endpoint) quiesce(ctx context.Context) (err error) {
	if err := n.engine.OutsideHandler(); err != nil {
		return collective.Quiesce.Wrap(err)
	}
	if n.closing.Load() {
		return collective.Quiesce.Wrap(errFuncClosed)
	}
	var first *failure
	failed, shared := false, false
	defer func() { n.keep(first, shared) }()
	for rounds, all := 0, (round{}); rounds < 2 || all.posted; rounds++ {
		if err = n.awaitIdle(ctx); errors.Is(err, gex.ErrDeadlock) && n.team.Broken() == nil {
			return n.team.Fail(quiesceCall, err)
		}
		// Any other error is the context's or the team's, and so the all-gather gives it, and tells the other members.
		if all, err = n.exchange(ctx, n.observe(&first)); err != nil {
			return err
		}
		failed = all.failed
	}
	if shared = failed; !shared {
		return nil
	}
	var own error
	if first != nil {
		own = first.error
	}
	_, err = collective.Exchange(context.WithoutCancel(ctx), n.team, quiesceCall, round{}, own, nil)
	return err
}

func (n *endpoint) awaitIdle(ctx context.Context) error {
	if n.tally.open.Load() == 0 {
		return nil
	}
	ring := func(onIdle func()) {
		n.books.Lock()
		defer n.books.Unlock()
		n.tally.onIdle = onIdle
	}
	ring(n.engine.Ring)
	defer ring(nil)
	about := func() engine.About {
		return engine.About{Call: fmt.Sprintf("posted calls of %q have not returned", n.name), Late: n.outbox.late()}
	}
	return n.team.AwaitOn(ctx, 0, about, func() bool { return n.tally.open.Load() == 0 })
}

// observe returns this member's round, and moves its failure to first. A later one belongs to the next round, or Quiesce.
func (n *endpoint) observe(first **failure) round {
	n.books.Lock()
	defer n.books.Unlock()
	t := &n.tally
	if *first == nil {
		*first = t.failure
	}
	own := round{n.id, t.made != n.observed || t.open.Load() != 0, *first != nil}
	if t.failure = nil; t.open.Load() == 0 {
		n.observed = t.made
	}
	return own
}

// exchange returns what any member's round says.
func (n *endpoint) exchange(ctx context.Context, own round) (round, error) {
	rounds, err := collective.Exchange(ctx, n.team, quiesceCall, own, nil, nil)
	for member, r := range rounds {
		if r.id != rounds[0].id {
			return own, n.team.Fail(quiesceCall, n.team.Mismatch(0, "Quiesce of one Func", member, "Quiesce of another"))
		}
		own.posted, own.failed = own.posted || r.posted, own.failed || r.failed
	}
	return own, err
}

// keep marks a failure as heard of, or else puts it back for Close.
func (n *endpoint) keep(f *failure, heard bool) {
	n.books.Lock()
	defer n.books.Unlock()
	if f != nil && heard {
		f.heard = true
	} else if f != nil && !f.heard {
		n.tally.failure = f
	}
}

// unheard returns, just once, the failure of a posted call that no Quiesce has given.
func (n *endpoint) unheard() error {
	n.books.Lock()
	defer n.books.Unlock()
	f := n.tally.failure
	if f == nil || f.heard {
		return nil
	}
	f.heard = true
	return f.error
}

// isDeath reports whether err is a death, which breaks the team and so reaches the program that way.
func isDeath(err error) bool { return errors.As(err, new(*gex.PeerError)) }
