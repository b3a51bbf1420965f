//go:build linux

package careless

import (
	"fmt"
	"slices"

	"github.com/gogex/gogex/gex"
)

var (
	impatient = []twist{cancel, hurry}
	anyTwist  = []twist{refuse, refuse, differ, cancel, hurry}

	barrierOp    = &op{name: "Barrier", weight: 4, on: team, twists: impatient, run: (*rank).barrier}
	collectiveOp = &op{name: "collective", weight: 8, on: team, twists: anyTwist, starts: true, run: (*rank).collective}
	teamOps      = []*op{
		barrierOp,
		collectiveOp,
		{name: "collective of a value", weight: 3, on: team, twists: []twist{refuse, cancel, hurry}, run: (*rank).ofValue},
		{name: "complex sum", weight: 1, on: team, twists: anyTwist, starts: true, run: (*rank).complexSum},
		{name: "Exchange", weight: 2, on: team, twists: anyTwist, starts: true, run: (*rank).exchange},
		{name: "Agree", weight: 2, on: team, twists: []twist{differ, cancel, hurry}, run: (*rank).agree},
		{name: "Split", weight: 2, on: team, makes: team, twists: impatient, run: (*rank).split},
		{name: "Subteam", weight: 2, on: team, makes: team, twists: anyTwist, run: (*rank).subteam},
		{name: "Shrink", weight: 2, on: team, makes: team, twists: impatient, run: (*rank).shrink},
		{name: "close the client", weight: 1, on: team, twists: impatient, rude: true, run: func(r *rank, a act) {
			if a.form%2 == 0 && a.form>>(1+r.client.Rank())&1 == 0 {
				_ = r.closeClient(a.ctx) // it is logged
			}
		}},
	}
)

func teamObject(id string, t *gex.Team) *object {
	o := &object{id: id, me: t.Rank(), closer: "Team.Close", close: t.Close, team: t}
	for member := range t.Size() {
		o.members = append(o.members, t.JobRank(member))
	}
	return o
}

func (r *rank) endTeam(c *call, t *gex.Team, err error) {
	if err == nil && t != nil {
		o := teamObject(c.Makes, t)
		c.Team = o.members
		r.keep(o)
	}
	r.end(err, c)
}

func (r *rank) barrier(a act) {
	c := r.begin(r.inOrder(a, "Barrier", args{Kind: "Barrier"}))
	if a.form%3 == 2 {
		r.started(a.team.BarrierNB(), c)
	} else {
		r.end(a.team.Barrier(a.ctx), c)
	}
}

func (r *rank) split(a act) {
	c := r.inOrder(a, "Split", args{Kind: "Split"})
	c.Color, c.Key = a.form>>(2*a.me)&3%3, a.a*a.me%5
	if c.Color == 2 && a.b%2 == 0 {
		c.Color = -1
	}
	c.Makes = fmt.Sprintf("%s/%d.%d", a.id, c.Place, c.Color)
	begun := r.begin(c)
	t, err := a.team.Split(a.ctx, c.Color, c.Key)
	r.endTeam(begun, t, err)
}

func (r *rank) subteam(a act) {
	size := len(a.members)
	var ranks, inJob []int
	for i := range min(size, 2+a.b%3) {
		ranks = append(ranks, (a.a+i)%size)
	}
	if !slices.Contains(ranks, a.me) {
		return
	}
	if a.differs {
		slices.Reverse(ranks)
	}
	for _, member := range ranks {
		inJob = append(inJob, a.members[member])
	}
	if a.bad {
		ranks = append(ranks, size)
	}
	name := fmt.Sprint("sub", r.step)
	c := r.begin(call{Name: "Subteam", Object: a.id + "/" + name, Members: inJob, Bad: a.bad})
	t, err := a.team.Subteam(a.ctx, name, ranks)
	if err == nil {
		c.Makes = fmt.Sprintf("%s.%d", c.Object, r.count(c.Object))
	}
	r.endTeam(c, t, err)
}

func (r *rank) shrink(a act) {
	c := r.begin(call{Name: "Shrink", Object: a.id, Members: a.members})
	t, err := a.team.Shrink(a.ctx)
	if err == nil {
		c.Makes = fmt.Sprintf("%s/shrunk%d", a.id, r.count(a.id+"/shrunk"))
	}
	r.endTeam(c, t, err)
}
