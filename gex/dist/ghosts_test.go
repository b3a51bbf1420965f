package dist_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/mk"
)

var ring = dist.Axis{Len: 8, Ghost: 1, Periodic: true}

func TestAMemberThatDoesSomethingElseIsNamed(t *testing.T) {
	t.Parallel()
	var all sync.WaitGroup // they mostly sleep
	for name, c := range map[string]struct {
		instead func(r *rank, a, other *dist.Array[int]) error
		want    string
	}{
		"another array": {func(r *rank, _, other *dist.Array[int]) error { return other.UpdateGhosts(r.ctx) }, "of another array"},
		"a barrier":     {func(r *rank, _, _ *dist.Array[int]) error { return r.world.Barrier(r.ctx) }, ", but rank 1 called another collective after only 1"},
		"Close":         {func(r *rank, a, _ *dist.Array[int]) error { return a.Close(r.ctx) }, "rank 1 called another collective"},
		"Client.Close":  {func(r *rank, _, _ *dist.Array[int]) error { return r.c.Close(r.ctx) }, "rank 1"},
	} {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				run(t, 4, func(r *rank) {
					a := array[int](r, ring)
					other := must(dist.New[int](r.ctx, a.Grid(), mk.Host, ring))
					ok(a.UpdateGhosts(r.ctx))
					if r.me == 1 {
						if err := c.instead(r, a, other); name != "Client.Close" {
							refused(err, gex.ErrMismatch, c.want)
						}
						return
					}
					err := a.UpdateGhosts(r.ctx)
					if r.me == 3 && err == nil { // it is no neighbour, and gets one round further
						err = a.UpdateGhostsNB().Wait(r.ctx)
					}
					refused(err, gex.ErrMismatch, "UpdateGhosts of the [8] array of int made at", c.want)
				})
			})
		})
	}
	all.Wait()
}

func TestASlowNeighbourIsNoMismatch(t *testing.T) {
	t.Parallel()
	run(t, 2, func(r *rank) {
		a := array[int](r, ring)
		other := must(dist.New[int](r.ctx, a.Grid(), mk.Host, ring))
		if r.me == 1 {
			time.Sleep(time.Second)
		}
		events := []gex.Event{r.world.BarrierNB(), a.UpdateGhostsNB(), other.UpdateGhostsNB(), a.UpdateGhostsNB(), r.world.BarrierNB()}
		ok(a.UpdateGhosts(r.ctx))
		ok(gex.WaitAll(r.ctx, events...))
	})
}

func TestOnlyNeighboursAreAwaited(t *testing.T) {
	done := make(chan struct{})
	run(t, 3, func(r *rank) {
		a := array[int](r, dist.Axis{Len: 6, Ghost: 1})
		if r.me == 2 {
			<-done
		}
		if ok(a.UpdateGhosts(r.ctx)); r.me == 0 {
			close(done)
		}
	})
}

func TestGivingUpReleasesTheOthers(t *testing.T) {
	for _, config := range []gex.Config{{}, {RMAOverMessages: true}} {
		gaveUp := make(chan struct{})
		run(t, 3, func(r *rank) {
			a := array[int](r, ring, dist.Axis{Len: 2000})
			switch r.me {
			case 0:
				ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
				defer cancel()
				refused(a.UpdateGhosts(ctx), context.DeadlineExceeded, "waits for rank")
				close(gaveUp)
			case 1:
				refused(a.UpdateGhostsNB().Wait(r.ctx), nil, "rank 0 gave up UpdateGhosts")
			case 2:
				<-gaveUp
				refused(r.world.Barrier(r.ctx), nil, "rank 0 gave up UpdateGhosts")
			}
			refused(a.UpdateGhosts(r.ctx), nil, "the team is broken")
			prints(len(whole(a)), "16000")
			ok(a.Close(r.ctx))

			r.world = must(r.world.Shrink(r.ctx))
			ok(array[int](r, ring).UpdateGhosts(r.ctx))
		}, gextest.WithConfig(config))
	}
}

func TestCloseWaitsForAnUpdate(t *testing.T) {
	run(t, 3, func(r *rank) {
		a := array[int](r, ring, dist.Axis{Len: 2000})
		time.Sleep(time.Duration(r.me) * 10 * time.Millisecond)
		update := a.UpdateGhostsNB()
		ok(a.Close(r.ctx))
		done, err := update.Test()
		prints([]any{done, err}, "[true <nil>]")

		array[int](r, ring, dist.Axis{Len: 2000}).UpdateGhostsNB() // and the client closes with one under way
	})
}

func TestCloseReportsAnUpdateThatFailedUnseen(t *testing.T) {
	run(t, 2, func(r *rank) {
		a := wide(r)
		if r.me == 0 {
			<-a.UpdateGhostsNB().Done()
			a.UpdateGhostsNB() // which is no look at the first one's outcome
			refused(a.Close(r.ctx), nil, "rank 1 gave up UpdateGhosts")
			return
		}
		ended, end := context.WithCancel(r.ctx)
		end()
		refused(a.UpdateGhosts(ended), context.Canceled)
		ok(a.Close(r.ctx))
	})
}

func TestAnArrayOutlastsItsGridAndTeam(t *testing.T) {
	run(t, 3, func(r *rank) {
		r.world = must(r.world.Split(r.ctx, 0, -r.me))
		a := array[int](r, dist.Axis{Len: 3, Ghost: 1, Periodic: true})
		ok(a.Grid().Close(r.ctx))
		ok(r.world.Close(r.ctx))
		a.Local()[1] = r.me
		ok(a.UpdateGhosts(r.ctx))
		prints(a.Local(), []string{"[1 0 2]", "[2 1 0]", "[0 2 1]"}[r.me])
		ok(a.Close(r.ctx))
	})
}

// wide makes an array whose faces are pushed, in which each rank owns one row of its number.
func wide(r *rank) *dist.Array[int] {
	a := array[int](r, dist.Axis{Len: r.world.Size(), Ghost: 1, Periodic: true}, dist.Axis{Len: 2000})
	for _, at := range a.Cells(a.Owned()) {
		a.Local()[at] = 1 + r.me
	}
	return a
}

func TestAnUpdateGoesOnWithNobodyWaiting(t *testing.T) {
	run(t, 2, func(r *rank) {
		a, update := wide(r), gex.Event{}
		if r.me == 0 {
			update = a.UpdateGhostsNB()
		} else {
			ok(a.UpdateGhosts(r.ctx))
		}
		ok(r.world.Barrier(r.ctx))
		<-update.Done()
		prints(a.Local()[0], []string{"2", "1"}[r.me])
	})
}

func TestGivingUpAWaitDoesNotEndAnUpdate(t *testing.T) {
	gaveUp := make(chan struct{})
	run(t, 3, func(r *rank) {
		a := wide(r)
		if r.me == 1 {
			<-gaveUp
		}
		update := a.UpdateGhostsNB()
		if r.me == 0 {
			ctx, cancel := context.WithTimeout(r.ctx, 5*time.Millisecond)
			defer cancel()
			refused(update.Wait(ctx), context.DeadlineExceeded)
			close(gaveUp)
		}
		must(gex.WaitAny(r.ctx, update))
		prints([]int{a.Local()[0], a.Local()[5999]}, []string{"[3 2]", "[1 3]", "[2 1]"}[r.me])
	})
}
