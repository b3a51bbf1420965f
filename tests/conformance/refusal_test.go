package conformance

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/rpc"
	"github.com/gogex/gogex/mk"
)

// These cases are programs that meet an error and carry on.
var refusalCases = []testCase{
	{"one-refusal-keeps-its-place", oneRefusal, peers},
	{"all-refused-alike", allRefused, anyJob},
	{"refusal-that-nothing-follows", refusalAlone, peers},
	{"ccl-refusal-keeps-its-place", cclOneRefusal, peers},
	{"ccl-refused-message-keeps-its-place", cclRefusedMessage, peers},
	{"ccl-refused-message-to-itself", cclRefusedToItself, anyJob},
	{"constructors-do-not-pair", constructorsDoNotPair, peers},
	{"errors-name-the-job-rank", errorsNameTheJobRank, peers},
}

func TestCarryingOn(t *testing.T) {
	for _, config := range []configuration{inOneProcess, smp, udp, across("hosts", cluster{ranks: []int{2, 1}})} {
		if config.kinds, config.sizes = []string{"emu:0"}, []int{3}; config.name == udp.name {
			config.kinds = []string{"host"}
		}
		t.Run(config.name, func(t *testing.T) {
			if config.inProcess == nil {
				t.Parallel()
			}
			config.running(refusalCases, leavingCases).check(t)
		})
	}
}

// A numberedCall is a collective whose result holds its number. With bad it has an argument that is refused.
type numberedCall func(r *rank, number int, bad bool) (got []int, err error)

var steps = map[string]numberedCall{
	"AllReduce": func(r *rank, number int, bad bool) ([]int, error) {
		dst := make([]int, either(bad, 2, 1))
		return dst, coll.AllReduce(r.ctx, r.world, dst, []int{number}, gex.Min)
	},
	"Scan": func(r *rank, number int, bad bool) ([]int, error) {
		dst := []int{0}
		return dst, r.wait(coll.ScanNB(r.world, dst, []int{number}, either(bad, gex.Set, gex.Min)))
	},
	"Broadcast": func(r *rank, number int, bad bool) ([]int, error) {
		buf := []int{number}
		return buf, coll.Broadcast(r.ctx, r.world, buf, either(bad, -1, 0))
	},
	"AllGatherV": func(r *rank, number int, bad bool) ([]int, error) {
		dst := make([]int, r.n)
		return dst, coll.AllGatherV(r.ctx, r.world, dst, []int{number}, filled(r.n, either(bad, 2, 1)))
	},
	"AllToAllV": func(r *rank, number int, bad bool) ([]int, error) {
		dst := make([]int, r.n)
		return dst, r.wait(coll.AllToAllVNB(r.world, dst, filled(r.n, 1), filled(r.n, number), filled(r.n, either(bad, -1, 1))))
	},
}

var stepNames = []string{"AllReduce", "Scan", "Broadcast", "AllGatherV", "AllToAllV"}

func oneRefusal(r *rank) {
	for _, name := range stepNames {
		odd := r.common.IntN(r.n)
		r.within(must(r.world.Split(r.ctx, 0, 0)), func(m *rank) {
			for number := 1; number <= either(m.me == odd, 4, 3); number++ {
				if got, err := steps[name](m, number, number == 1 && m.me == odd); err == nil {
					allEqual(name, got, number)
				}
			}
			m.refused(m.world.Barrier(m.ctx), gex.ErrMismatch, name+"(refused", odd)
		})
	}
}

func allRefused(r *rank) {
	for _, name := range stepNames {
		r.refused(errOf(steps[name](r, 1, true)), nil, name)
		allEqual(name, must(steps[name](r, 2, false)), 2)
	}
}

// refusalAlone has the refused rank wait for the others, who must not be left waiting for it.
func refusalAlone(r *rank) {
	gate := r.newGate()
	r.within(must(r.world.Split(r.ctx, 0, 0)), func(m *rank) {
		_, err := steps["AllReduce"](m, 1, m.me == 0)
		m.refused(err, either(m.me == 0, gex.ErrBounds, gex.ErrMismatch))
		gate.meet()
		m.refused(m.world.Barrier(m.ctx), gex.ErrMismatch, "rank 0 called AllReduce(refused")
	})
}

func cclOneRefusal(r *rank) {
	for _, badStream := range []bool{false, true} {
		m := r.newMember()
		closed := m.newStream()
		ok(closed.Close())
		for number := 1; number <= 2; number++ {
			bad, buf := number == 1 && r.me == 1, holding(m, []int{number})
			err := ccl.AllReduce(m.comm, buf, buf, either(bad && !badStream, gex.Set, gex.Sum), either(bad && badStream, closed, m.s))
			if err = m.outcome(err); bad {
				r.refused(err, nil)
			} else {
				r.refused(err, gex.ErrMismatch, "rank 1 called AllReduce(refused")
			}
		}
	}
}

func cclRefusedMessage(r *rank) {
	for _, refusedOn := range [][]int{{0}, {1}, {0, 1}} {
		m := r.newMember()
		var failure error
		for number := 1; number <= 2 && r.me < 2; number++ {
			bad, buf := number == 1 && slices.Contains(refusedOn, r.me), holding(m, []int{either(r.me == 0, number, 0)})
			err := m.outcome(either(r.me == 0, ccl.Send[int], ccl.Recv[int])(m.comm, buf, 1-r.me, either(bad, nil, m.s)))
			if err == nil {
				equal("the message", contents(buf)[0], number)
			} else if !bad {
				failure = err
			}
		}
		if failure = errors.Join(failure, m.comm.Barrier(r.ctx, m.s)); len(refusedOn) == 2 {
			ok(failure)
		} else {
			r.refused(failure, gex.ErrMismatch, either(refusedOn[0] == 0, "Send(refused", "Recv(refused"))
		}
	}
}

// cclRefusedToItself makes a Send behind its own Recv, and then the next step's on another stream.
func cclRefusedToItself(r *rank) {
	m := r.newMember()
	in, first, second := holding(m, []int{0}), holding(m, []int{1}), holding(m, []int{2})
	if r.me == 0 {
		ok(ccl.Recv(m.comm, in, 0, m.s))
		r.refused(ccl.Send(m.comm, first, 0, m.s), nil, "same stream")
		r.refused(ccl.Send(m.comm, second, 0, m.newStream()), gex.ErrMismatch, "refused")
	}
	r.refused(m.comm.Barrier(r.ctx, m.s), gex.ErrMismatch)
	r.refused(errors.Join(m.s.Sync(r.ctx), m.comm.Err()), gex.ErrMismatch)
	equal("what the Recv took", contents(in)[0], 0)
}

func constructorsDoNotPair(r *rank) {
	r.within(must(r.world.Split(r.ctx, 0, 0)), func(m *rank) {
		if r.me == 0 {
			r.refused(errOf(m.world.Split(r.ctx, 0, 0)), gex.ErrMismatch, "Split", "NewComm")
		} else {
			r.refused(errOf(ccl.NewComm(r.ctx, m.world, mk.Host)), gex.ErrMismatch, "Split", "NewComm")
		}
	})
}

// errorsNameTheJobRank has the job's last rank, which is a team's first, be at fault.
func errorsNameTheJobRank(r *rank) {
	odd, name := r.me == r.n-1, "rank 2 (team rank 0)"
	reversed := func() *gex.Team { return must(r.world.Split(r.ctx, 0, -r.me)) }
	r.within(reversed(), func(m *rank) {
		r.refused(errOf(gex.Alloc[int](r.ctx, m.world, mk.Host, either(odd, -1, 1))), nil, name)
		r.refused(errOf(m.world.Register(r.ctx, "h", either(odd, nil, func(*gex.Handler, *am.Message) {}))), nil, name)
		r.refused(errOf(rpc.Register(r.ctx, m.world, "f", either(odd, nil, echo))), nil, name)
		r.refused(errOf(ccl.NewComm(r.ctx, m.world, either(odd, nil, mk.Host))), nil, name)
		c := m.newMember()
		if odd {
			c.comm.Abort()
		}
		r.refused(c.comm.Barrier(r.ctx, c.s), gex.ErrClosed, name)
		r.refused(allReduceOf[int](m, either(odd, 1, 2), gex.Sum), gex.ErrMismatch, name)
	})
	gate := r.newGate()
	r.within(reversed(), func(m *rank) {
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		if odd {
			cancel()
		} else {
			gate.await(r.n - 1)
		}
		if r.refused(errOf(m.world.Shrink(ctx)), nil, name); odd {
			gate.release()
		}
		gate.meet() // or it could have closed the team, and be left out
		r.refused(m.world.Barrier(ctx), nil, either(odd, "canceled", name))
	})
}

func echo(_ context.Context, _, request int) (int, error) { return request, nil }
