package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

var teamCases = []testCase{
	{"team-every-collective-on-world", oracleOnWorld, anyJob},
	{"team-split-order", splitOrder, anyJob},
	{"team-split-nested", nestedSplits, anyJob},
	{"team-outlives-its-parent", outlivesItsParent, anyJob},
	{"team-subteam-outside-the-order", subteamOutsideTheOrder, peers},
	{"team-subteams-of-one-name", subteamsOfOneName, anyJob},
	{"team-subteam-cancelled-and-retried", subteamRetried, peers},
	{"team-subteam-retried-in-haste", subteamRetriedInHaste, peers},
	{"team-subteam-of-a-broken-team", subteamOfBrokenTeam, peers},
	{"team-subteam-with-a-dead-member", subteamWithDeadMember, peers | ownClient | oneProcess},
	{"team-arrays-and-handlers", arraysAndHandlersOnTeams, anyJob},
	{"team-several-at-once", severalTeamsAtOnce, anyJob},
	{"team-bad-ranks", badSubteams, anyJob},
	{"team-mismatches", mismatchesOnTeams, peers},
}

// on returns this rank as a member of a team, which it takes for its world. Members pass the same seed.
func (r *rank) on(t *gex.Team, seed uint64) *rank {
	me, n := t.Rank(), t.Size()
	return &rank{
		ctx: r.ctx, c: r.c, world: t, me: me, n: n, next: (me + 1) % n, prev: (me + n - 1) % n,
		brief: r.brief, tc: r.tc, send: r.send,
		rng: rand.New(rand.NewPCG(seed, uint64(me))), common: rand.New(rand.NewPCG(seed, ^uint64(t.JobRank(0)))),
	}
}

// within runs fn as a member of a team, then closes what fn made, and the team.
func (r *rank) within(t *gex.Team, fn func(m *rank)) {
	m := r.on(t, r.common.Uint64())
	fn(m)
	if m.Failed() {
		r.FailNow()
	}
	for _, cleanup := range slices.Backward(m.cleanups) {
		ok(cleanup())
	}
	ok(t.Close(r.ctx))
}

// hasMembers checks that a team is some of r's world, in order, both by what it says and by who answers.
func hasMembers(r *rank, t *gex.Team, members []int) {
	equal("Size", t.Size(), len(members))
	equal("Rank", t.Rank(), slices.Index(members, r.me))
	equal("Client", t.Client(), r.c)
	for rank := range r.n {
		member, is := t.RankOf(r.world.JobRank(rank))
		equal("RankOf", either(is, member, -1), slices.Index(members, rank))
		assert(!is || t.JobRank(member) == r.world.JobRank(rank), "JobRank(%d) is not the inverse of RankOf", member)
	}
	answered := make([]int, len(members))
	ok(coll.AllGather(r.ctx, t, answered, []int{r.me}))
	same("the members", answered, members)
}

// randomSplit returns nil on about a fifth of the ranks. Keys tie often, and overflow if they are subtracted.
func randomSplit(r *rank) *gex.Team {
	colors, keys := make([]int, r.n), make([]int, r.n)
	for i := range r.n {
		colors[i] = []int{-1, math.MinInt, 0, 0, 0, 0, 7, 7, 1 << 32, math.MaxInt}[r.common.IntN(10)]
		keys[i] = []int{math.MinInt, -1, 0, 0, 1 << 32, math.MaxInt}[r.common.IntN(6)]
	}
	t := must(r.world.Split(r.ctx, colors[r.me], keys[r.me]))
	equal("whether Split gives nil", t == nil, colors[r.me] < 0)
	if t != nil {
		members := slices.DeleteFunc(upTo(r.n), func(i int) bool { return colors[i] != colors[r.me] })
		slices.SortFunc(members, func(a, b int) int { return cmp.Or(cmp.Compare(keys[a], keys[b]), a-b) })
		hasMembers(r, t, members)
	}
	return t
}

func splitOrder(r *rank) {
	for range 8 {
		ok(randomSplit(r).Close(r.ctx))
	}
	equal("the team when no rank wants one", must(r.world.Split(r.ctx, -1, 0)), nil)
}

// nestedSplits halves a team until one member is left, in reverse each time.
func nestedSplits(r *rank) {
	members := slices.DeleteFunc(upTo(r.n), func(i int) bool { return i%2 != r.me%2 })
	slices.Reverse(members)
	half := must(r.world.Split(r.ctx, r.me%2, -r.me))
	hasMembers(r, half, members)
	r.within(half, func(m *rank) {
		if m.n > 1 {
			nestedSplits(m)
		}
		order := m.common.Perm(m.n)
		sub := must(half.Subteam(r.ctx, "shuffled", order))
		hasMembers(m, sub, order)
		ok(sub.Close(r.ctx))
	})
}

func outlivesItsParent(r *rank) {
	parent := must(r.world.Split(r.ctx, 0, 0))
	children := []*gex.Team{must(parent.Split(r.ctx, 0, 0)), must(parent.Subteam(r.ctx, "child", upTo(r.n)))}
	ok(parent.Close(r.ctx))
	r.refused(parent.Barrier(r.ctx), gex.ErrClosed)
	r.refused(errOf(parent.Split(r.ctx, 0, 0)), gex.ErrClosed)
	r.refused(errOf(parent.Subteam(r.ctx, "late", []int{r.me})), gex.ErrClosed)
	for _, child := range children {
		hasMembers(r, child, upTo(r.n))
		ok(errors.Join(child.Close(r.ctx), child.Close(r.ctx)))
		r.refused(coll.Scan(r.ctx, child, []int{0}, []int{1}, gex.Sum), gex.ErrClosed)
	}
}

// subteamOutsideTheOrder has one member call Subteam during a collective of the parent, and the other before it.
func subteamOutsideTheOrder(r *rank) {
	members, sum := []int{r.n - 1, 0}, []int{1}
	var pending gex.Event
	if r.me != 0 {
		pending = coll.AllReduceNB(r.world, sum, sum, gex.Sum)
	}
	if slices.Contains(members, r.me) {
		pair := must(r.world.Subteam(r.ctx, "ends", members))
		hasMembers(r, pair, members)
		ok(pair.Close(r.ctx))
	}
	if r.me == 0 {
		pending = coll.AllReduceNB(r.world, sum, sum, gex.Sum)
	}
	ok(r.wait(pending))
	equal("the parent's sum", sum[0], r.n)
}

// subteamsOfOneName makes at once teams that differ only in their ranks, only in their name, or only in their parent.
func subteamsOfOneName(r *rank) {
	twin := must(r.world.Split(r.ctx, 0, 0))
	type request struct {
		parent  *gex.Team
		name    string
		members []int
	}
	requests := []request{{r.world, "other", upTo(r.n)}, {twin, "other", upTo(r.n)}, {twin, "", upTo(r.n)}}
	for first := range r.n - 1 {
		requests = append(requests, request{r.world, "same", []int{first + 1, first}})
	}
	r.together(len(requests), func(g int) {
		q := requests[g]
		for round := 0; round < 2 && slices.Contains(q.members, r.me); round++ { // a name may be used again
			t := must(q.parent.Subteam(r.ctx, q.name, q.members))
			hasMembers(r, t, q.members)
			allEqual("the members' requests", gather(r.on(t, 0), g), g)
			ok(t.Close(r.ctx))
		}
	})
	ok(twin.Close(r.ctx))
}

// subteamRetried has the lowest rank give up alone, and then the highest, before the others call.
func subteamRetried(r *rank) {
	gate, members := r.newGate(), r.common.Perm(r.n)
	cancelled, cancel := context.WithCancel(r.ctx)
	cancel()
	for _, impatient := range []int{0, r.n - 1} {
		if r.me == impatient {
			r.refused(errOf(r.world.Subteam(cancelled, "again", members)), context.Canceled)
			err := r.briefly(func(ctx context.Context) error { return errOf(r.world.Subteam(ctx, "again", members)) })
			r.refused(err, context.DeadlineExceeded, "again")
		}
		gate.meet()
		t := must(r.world.Subteam(r.ctx, "again", members))
		hasMembers(r, t, members)
		ok(t.Close(r.ctx))
	}
}

// subteamRetriedInHaste has every rank give up again and again, so that withdrawals cross with answers.
func subteamRetriedInHaste(r *rank) {
	for round := range 5 {
		members := r.common.Perm(r.n)
		var t *gex.Team
		for patience := 20 * time.Microsecond; t == nil; patience += patience / 2 {
			ctx, cancel := context.WithTimeout(r.ctx, patience+time.Duration(r.rng.Int64N(int64(patience))))
			var err error
			t, err = r.world.Subteam(ctx, "hasty", members)
			cancel()
			assert(err == nil || errors.Is(err, context.DeadlineExceeded), "round %d: %v", round, err)
		}
		hasMembers(r, t, members)
		ok(t.Close(r.ctx))
	}
}

func subteamOfBrokenTeam(r *rank) {
	parent, members := must(r.world.Split(r.ctx, 0, 0)), r.common.Perm(r.n)
	sibling := must(parent.Split(r.ctx, 0, 0))
	r.barrier()
	r.refused(allReduceOf[int](r.on(parent, 0), either(r.me == 0, 1, 2), gex.Sum), gex.ErrMismatch)
	r.refused(errOf(parent.Split(r.ctx, 0, 0)), gex.ErrMismatch)
	t := must(parent.Subteam(r.ctx, "survivors", members))
	hasMembers(r, t, members)
	hasMembers(r, sibling, upTo(r.n))
	ok(errors.Join(parent.Close(r.ctx), t.Close(r.ctx), sibling.Close(r.ctx)))
}

// subteamWithDeadMember has a rank leave while the others wait for it in Subteam. They then go on without it.
func subteamWithDeadMember(r *rank) {
	lost := either(r.common.IntN(2) == 0, 0, r.common.IntN(r.n))
	r.readyToBreak()
	if r.me == lost {
		time.Sleep(4 * moment)
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		r.refused(r.c.Close(ctx), context.Canceled)
		return
	}
	for _, name := range []string{"as it dies", "once it is dead"} {
		_, err := r.world.Subteam(r.ctx, name, upTo(r.n))
		peer, is := errors.AsType[*gex.PeerError](err)
		assert(is && peer.Rank == lost, "%s: got %v, want a *PeerError for rank %d", name, err, lost)
	}
	r.refused(r.world.Barrier(r.ctx), nil, "rank", lost)
	survivors := slices.Delete(upTo(r.n), lost, lost+1)
	t := must(r.world.Subteam(r.ctx, "survivors", survivors))
	hasMembers(r, t, survivors)
	ok(t.Close(r.ctx))
}

// arraysAndHandlersOnTeams checks that the ranks given to and by them are the team's.
func arraysAndHandlersOnTeams(r *rank) {
	for _, bySplit := range []bool{true, false} {
		r.within(divide(r, r.n/3, bySplit), func(m *rank) {
			a := must(gex.Alloc[int](m.ctx, m.world, mk.Host, m.me+1))
			equal("Len", a.Len(m.next), m.next+1)
			equal("a Ptr's rank", a.At(m.next, 0).Rank(), m.world.JobRank(m.next))
			var asker atomic.Int64
			answerer := make(chan int, 1)
			answer := m.register("answer", func(_ *gex.Handler, msg *am.Message) { answerer <- msg.Source() })
			ask := m.register("ask", func(_ *gex.Handler, msg *am.Message) {
				asker.Store(int64(msg.Source()))
				if err := answer.Reply(msg, nil); err != nil {
					m.Errorf("%v", err)
				}
			})
			ok(gex.PutVal(m.c, a.At(m.next, 0), r.me+1))
			ok(ask.Request(m.next, nil))
			equal("a reply's source", <-answerer, m.next)
			m.refused(ask.Request(m.n, nil), nil, "rank", m.n)
			m.barrier()
			equal("a request's source", int(asker.Load()), m.prev)
			equal("what was put", a.Local()[0], m.world.JobRank(m.prev)+1)
			ok(a.Close(m.ctx))
		})
	}
}

// severalTeamsAtOnce runs collectives on overlapping teams from a goroutine each, while one more team is held up.
func severalTeamsAtOnce(r *rank) {
	heldUp := must(r.world.Split(r.ctx, 0, 0))
	var pending gex.Event
	if r.me != 0 {
		pending = heldUp.BarrierNB()
	}
	var members []*rank
	var arenas []*arena
	for i, first := range []int{0, r.n / 2, r.n - 1} {
		members = append(members, r.on(divide(r, first, i == 1), r.common.Uint64()))
		arenas = append(arenas, newArena(r, 32<<10))
	}
	r.together(len(members), func(g int) {
		tryEveryCollective(members[g], arenas[g], 1)
		ok(members[g].world.Close(r.ctx))
	})
	if r.me == 0 {
		pending = heldUp.BarrierNB()
	}
	ok(errors.Join(r.wait(pending), heldUp.Close(r.ctx)))
}

func badSubteams(r *rank) {
	subteam := func(ranks ...int) error { return errOf(r.world.Subteam(r.ctx, "bad", ranks)) }
	for _, outside := range []int{-1, r.n, math.MaxInt} {
		r.refused(subteam(r.me, outside), gex.ErrBounds, "bad", fmt.Sprint("rank ", outside))
	}
	r.refused(subteam(r.me, r.next, r.me), nil, "repeated", fmt.Sprint("rank ", r.me))
	r.refused(subteam(), nil, "caller")
	var none *gex.Team
	r.refused(errOf(none.Split(r.ctx, 0, 0)), nil, "nil")
	r.refused(errOf(none.Subteam(r.ctx, "bad", []int{0})), nil, "nil")
	if r.n == 1 {
		return
	}
	r.refused(subteam(r.next), nil, "caller", fmt.Sprint("rank ", r.me))
	order := upTo(r.n)
	if r.me == r.common.IntN(r.n) {
		slices.Reverse(order)
	}
	r.refused(subteam(order...), gex.ErrMismatch, "order")
	ok(must(r.world.Subteam(r.ctx, "bad", upTo(r.n))).Close(r.ctx))
}
