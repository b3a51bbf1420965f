package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/mk"
)

// trialTime is how long a protocol has for its trial. The members begin that together, with their kernels loaded.
const trialTime = 20 * time.Second

// New is collective. If it fails on one member it fails on all. site is the line of the program that makes it.
//
// A trial that fails breaks its Comm, so the members agree on the outcome in the parent, and start again.
func New(ctx context.Context, parent *collective.Team, kind *mk.Kind, family *Family, site string) (*Comm, error) {
	for best := byKernel; ; {
		c, err := open(ctx, parent, kind, site, best)
		if err != nil {
			return nil, err
		}
		var failure error
		var failed []bool
		if c.route.protocol < byProxy {
			failure = c.try(ctx)
			failed, err = collective.Exchange(ctx, parent, collective.Call{Kind: collective.NewComm}, failure != nil, nil, nil)
		}
		if err == nil && !slices.Contains(failed, true) {
			if c.family, c.tried = family, true; family != nil {
				c.localMatcher, family.members[c.rank] = family.localMatcher, c
			}
			return c, nil
		}
		c.Abort()
		if err := errors.Join(err, c.Close(ctx)); err != nil {
			return nil, err
		}
		if failure != nil {
			warn.Once("ccl gives up the path %q on %s for a slower one, as its trial failed: %v", c.Path(), kind, failure)
		}
		best = c.route.protocol + 1
	}
}

func open(ctx context.Context, parent *collective.Team, kind *mk.Kind, site string, best protocol) (*Comm, error) {
	team, err := parent.Split(ctx, collective.NewComm, 0, parent.Rank())
	if err != nil {
		return nil, err
	}
	c := &Comm{
		team: team, table: team.SegmentTable(), kind: kind, rank: team.Rank(), size: team.Members().Size(),
		collectives: order{limit: math.MaxUint64, peer: everyone}, pairs: map[int]*pair{}, messages: team.NewEndpoint(window),
		localMatcher: newLocalMatcher(0), countsByTag: map[uint64]*request{}, groups: map[*mk.Stream]*group{},
	}
	c.idle.L = &c.mu
	if c.handle, err = team.Open(collective.NewComm); err != nil {
		return nil, err
	}
	c.handle.OnCounts(c.hear)
	team.SetLayer(collective.Layer{
		Messages: c.messages, Doing: c.doing, Leave: c.leave, Settle: c.settleWithClient, Idle: c.isIdle, Reached: c.reached,
		Name: strings.TrimSpace("Comm " + site),
	})
	if err := c.chooseRoute(ctx, best); err != nil {
		c.handle.Release()
		_ = team.Close(ctx) // the failure to start is the one to report
		return nil, errors.Join(err, c.space.leave(false))
	}
	return c, nil
}

// try runs an AllReduce of a few bytes.
func (c *Comm) try(ctx context.Context) error {
	scratch, values := c.space.scratch(), [2]int32{int32(c.rank), 1}
	onHost := memkind.Untyped(mk.Of(values[:]))
	err := memkind.Copy(scratch, onHost)
	if err == nil {
		err = c.onNewStream(ctx, func(s *mk.Stream) error {
			return c.Collective(s, collective.Call{Kind: collective.AllReduce, Elem: elem.Of[int32](), Op: simd.Sum}, scratch, scratch, nil, nil)
		})
	}
	if err == nil {
		err = memkind.Copy(onHost, scratch)
	}
	if want := [2]int32{int32(c.size * (c.size - 1) / 2), int32(c.size)}; err == nil && values != want {
		err = fmt.Errorf("a sum gave %v, and not %v", values, want)
	}
	if err != nil {
		return c.report(err)
	}
	return nil
}

// onNewStream has enqueue put work on a stream of its own, and waits for that within trialTime.
func (c *Comm) onNewStream(ctx context.Context, enqueue func(*mk.Stream) error) error {
	s, err := c.kind.NewStream()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	if err = cmp.Or(enqueue(s), s.Sync(ctx)); ctx.Err() != nil {
		go s.Close() //nolint:errcheck // it waits for the work, whose failure the caller is about to bring about
		return cmp.Or(err, ctx.Err())
	}
	return cmp.Or(err, s.Close())
}
