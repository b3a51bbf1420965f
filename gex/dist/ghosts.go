package dist

import (
	"context"
	"slices"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// UpdateGhosts is collective. It copies to this member's ghosts, corners included, the cells that they mirror. Ghosts
// beyond the ends of an axis that is not periodic mirror nothing, and keep what the program has stored in them.
//
// It waits only for the neighbours, and needs no barrier before or after it. The ghosts get what the cells held when their
// owner made the call, and do not change again until this member's next. A transfer by another rank must be complete and
// ordered before the owner's call. On a device, so must the work of the owner's streams.
//
// A failure leaves the ghosts unspecified and breaks the team, as that of any collective does.
func (a *Array[T]) UpdateGhosts(ctx context.Context) error {
	if err := a.usable(); err != nil || a.ghosts == nil {
		return collective.UpdateGhosts.Wrap(err)
	}
	return a.ghosts.rounds.Run(ctx)
}

// UpdateGhostsNB starts an UpdateGhosts. Until it is complete the program may read its own cells and change those of the
// [Array.Interior]. It must neither read nor write the ghosts that mirror cells.
func (a *Array[T]) UpdateGhostsNB() gex.Event {
	if err := a.usable(); err != nil || a.ghosts == nil {
		return a.refused(collective.UpdateGhosts.Wrap(err))
	}
	return gex.Event(a.ghosts.rounds.Start())
}

// The flags that one neighbour raises have a cache line. Each holds the number of a round.
const (
	entered   = iota // it has stopped reading its ghosts, and its mail has come
	delivered        // what it pushes has come
	flagWords = raw.CacheLine / 8
)

// ghosts carries out a plan.
//
// A member may mail round n+2 to the inbox of round n, since it has seen the neighbour enter n+1, which follows the end of n.
type ghosts[T any] struct {
	*plan
	rank          int
	cells         *gex.Array[T]
	flags         *gex.Array[uint64]
	raised        []uint64 // this member's flags
	rounds        *collective.Rounds
	local, remote *gex.Batch // apart, so that a wait for one member's own copies is no wait for the network
	served, heard int        // how many of the peers this round has pushed to, and has had all from
}

func newGhosts[T any](ctx context.Context, a *Array[T], p *plan) (g *ghosts[T], err error) {
	t := a.grid.team
	g = &ghosts[T]{plan: p, rank: t.Rank(), cells: a.cells, local: t.Client().NewBatch(), remote: t.Client().NewBatch()}
	g.rounds, err = core(t).OpenRounds(collective.Exchanger{
		Kind: collective.UpdateGhosts, Of: string(a.name), Begun: &a.grid.updates,
		Begin: g.begin, Finish: g.finish, Abandon: g.abandon,
		BeginWaits: a.cells.Buf().Kind() != mk.Host, Alone: len(p.peers) == 0,
		FinishSends: slices.ContainsFunc(p.peers, func(n peer) bool { return n.pushed != nil }),
	})
	if err != nil {
		return nil, err
	}
	if g.flags, err = gex.Alloc[uint64](ctx, t, mk.Host, p.directions*flagWords); err != nil {
		g.rounds.Release()
		return nil, err
	}
	g.raised = g.flags.Local()
	return g, nil
}

// begin does all that needs nothing from the neighbours.
func (g *ghosts[T]) begin(ctx context.Context, round uint64) error {
	g.served, g.heard = 0, 0
	for i := range g.peers {
		if n := &g.peers[i]; n.mailed == nil {
			g.raise(n, entered, round)
		}
	}
	g.remote.Flush()
	for i := range g.wraps {
		g.copy(g.local, g.rank, g.wraps[i:i+1], 0, 0)
		if err := g.local.Wait(ctx); err != nil {
			return err
		}
	}
	for i := range g.peers {
		if n := &g.peers[i]; n.mailed != nil {
			g.copy(g.remote, n.rank, n.mailed, g.inboxOf(round), 0)
			g.raise(n, entered, round)
		}
	}
	g.remote.Flush()
	return nil
}

func (g *ghosts[T]) finish(ctx context.Context, round uint64) error {
	for ; g.served < len(g.peers); g.served++ {
		if n := &g.peers[g.served]; n.pushed != nil {
			if err := g.await(ctx, n, entered, round); err != nil {
				return err
			}
			g.copy(g.remote, n.rank, n.pushed, 0, 0)
			g.raise(n, delivered, round)
			g.remote.Flush()
		}
	}
	// A transfer that has failed raises no flag, so two neighbours must not go on to wait for each other's.
	if err := g.remote.Wait(ctx); err != nil {
		return err
	}
	for ; g.heard < len(g.peers); g.heard++ {
		n, last := &g.peers[g.heard], entered
		if n.pushed != nil {
			last = delivered
		}
		if err := g.await(ctx, n, last, round); err != nil {
			return err
		}
		g.copy(g.local, g.rank, n.fetched, 0, g.inboxOf(round))
	}
	return g.local.Wait(ctx)
}

func (g *ghosts[T]) inboxOf(round uint64) int { return int(round%2) * g.inbox }

// copy adds moves to a member, with their two ends further on by some elements.
func (g *ghosts[T]) copy(b *gex.Batch, rank int, moves []move, dst, src int) {
	to, from := rma.AddrOf(g.cells.At(rank, 0)), rma.AddrOf(g.cells.At(g.rank, 0))
	for _, m := range moves {
		to.Offset, from.Offset = int64((m.dst+dst)*g.size), int64((m.src+src)*g.size)
		rma.BatchOf(b).RepeatCopy(to, from, m.shape)
	}
}

func (g *ghosts[T]) raise(n *peer, flag int, round uint64) {
	gex.SignalNBI(g.remote, gex.Signal{At: g.flags.At(n.rank, n.theirs*flagWords+flag), Op: gex.Set, Value: round})
}

func (g *ghosts[T]) await(ctx context.Context, n *peer, flag int, round uint64) error {
	i := n.ours*flagWords + flag
	return g.rounds.Await(ctx, n.rank, round, &g.raised[i], rma.AddrOf(g.flags.At(g.rank, i)))
}

// abandon lets go of what is under way after a failure, which Client.Close would otherwise report a second time.
func (g *ghosts[T]) abandon() {
	g.local.Event()
	g.remote.Event()
}
