package conformance

import (
	"fmt"
	"os"
	"sync/atomic"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

var jobCases = []testCase{
	{"job-identity", identity, anyJob},
	{"job-teams", teams, anyJob},
	{"job-barrier-holds-everyone", barrierHoldsEveryone, anyJob},
	{"job-teams-at-once", teamsAtOnce, anyJob},
	{"job-teams-do-not-wait-on-each-other", teamsAreIndependent, peers},
	{"job-nbrhd-array-and-handler", nbrhdArrayAndHandler, anyJob},
	{"job-progress-while-target-computes", progressWhileComputing, peers},
}

func identity(r *rank) {
	equal("Size", r.c.Size(), len(r.brief.Nbrhd))
	for i, got := range gather(r, r.c.Rank()) {
		equal("Rank", got, i)
	}
	local, locals := r.c.LocalRank(), r.c.LocalSize()
	assert(0 <= local && local < locals && locals <= r.n, "local rank %d of %d", local, locals)
	assert(locals >= r.c.Nbrhd().Size(), "%d ranks on the host, yet %d share memory", locals, r.c.Nbrhd().Size())
	if locals == r.n {
		equal("LocalRank on one host", local, r.me)
	}
	if r.shared == nil {
		equal("GEX_RANK", os.Getenv("GEX_RANK"), fmt.Sprint(r.me))
		equal("GEX_SIZE", os.Getenv("GEX_SIZE"), fmt.Sprint(r.n))
		equal("GEX_LOCAL_RANK", os.Getenv("GEX_LOCAL_RANK"), fmt.Sprint(local))
	}
}

func teams(r *rank) {
	equal("World's size", r.world.Size(), r.n)
	equal("World's rank", r.world.Rank(), r.me)
	equal("Nbrhd's size", r.c.Nbrhd().Size(), r.brief.Nbrhd[r.me])
	for _, t := range []*gex.Team{r.world, r.c.Nbrhd()} {
		assert(t.Client() == r.c, "a team's Client is another client")
		members := make([]int, t.Size())
		ok(coll.AllGather(r.ctx, t, members, []int{r.me}))
		for i, jobRank := range members {
			equal("JobRank", t.JobRank(i), jobRank)
			got, member := t.RankOf(jobRank)
			assert(member && got == i, "RankOf(%d) = %d, %v; want %d", jobRank, got, member, i)
		}
		equal("this rank's place", members[t.Rank()], r.me)
		for _, outside := range []int{-1, r.n} {
			_, member := t.RankOf(outside)
			assert(!member, "RankOf(%d) found a member", outside)
		}
		r.panics("JobRank(-1)", func() { t.JobRank(-1) })
		r.panics("JobRank(Size)", func() { t.JobRank(t.Size()) })
	}
}

func barrierHoldsEveryone(r *rank) {
	arrivals := alloc[int64](r, 1).At(0, 0)
	for round := range int64(60) {
		must(gex.FetchAdd(r.c, arrivals, 1))
		if round%2 == 0 {
			r.barrier()
		} else {
			ok(r.wait(r.world.BarrierNB()))
		}
		got, n := must(gex.Load(r.c, arrivals)), int64(r.n)
		assert((round+1)*n <= got && got < (round+2)*n, "left barrier %d after %d arrivals", round, got)
	}
}

func teamsAtOnce(r *rank) {
	r.together(2, func(g int) {
		t := []*gex.Team{r.world, r.c.Nbrhd()}[g]
		for round := range 40 {
			buf := filled(1+round*round*7, int64(round+g))
			ok(coll.AllReduce(r.ctx, t, buf, buf, gex.Sum))
			allEqual("sum", buf, int64((round+g)*t.Size()))
			ok(t.Barrier(r.ctx))
		}
	})
}

// teamsAreIndependent starts two teams' barriers in opposite orders on odd and even ranks.
func teamsAreIndependent(r *rank) {
	if r.me%2 == 0 {
		pending := r.world.BarrierNB()
		ok(r.c.Nbrhd().Barrier(r.ctx))
		ok(r.wait(pending))
	} else {
		ok(r.c.Nbrhd().Barrier(r.ctx))
		r.barrier()
	}
}

// progressWhileComputing has rank 0 spin, outside the runtime, until the others' work on it is complete.
func progressWhileComputing(r *rank) {
	const data, finished = 0, 1
	h := r.register("computing", func(*gex.Handler, *am.Message) {})
	onBothMemories(r, 2, func(g region[uint64]) {
		g.local[data] = 77
		r.barrier()
		if r.me == 0 {
			for atomic.LoadUint64(&g.local[finished]) < uint64(r.n-1) {
				continue
			}
		} else {
			equal("get", must(gex.GetVal(r.c, g.at(0, data))), 77)
			ok(r.batch(func(b *gex.Batch) { h.RequestNBI(b, 0, nil) }))
			must(gex.FetchAdd(r.c, g.at(0, finished), 1))
		}
	})
}

// nbrhdArrayAndHandler checks that what is made on a team speaks in that team's ranks.
func nbrhdArrayAndHandler(r *rank) {
	t := r.c.Nbrhd()
	next, prev := (t.Rank()+1)%t.Size(), (t.Rank()+t.Size()-1)%t.Size()
	a := must(gex.Alloc[int](r.ctx, t, mk.Host, 1))
	source := make(chan int, 1)
	h := must(t.Register(r.ctx, "nbrhd", func(_ *gex.Handler, m *am.Message) { source <- m.Source() }))
	equal("a Ptr's rank", a.At(next, 0).Rank(), t.JobRank(next))
	ok(gex.PutVal(r.c, a.At(next, 0), r.me))
	ok(h.Request(next, nil))
	equal("Source", <-source, prev)
	equal("value", a.Local()[0], t.JobRank(prev))
	ok(h.Close(r.ctx))
	ok(a.Close(r.ctx))
}
