//go:build linux

package careless

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// The model goes by what the ranks did, not by what the program meant. Collectives pair by their place in each order,
// so a rank that skips one and then makes another just like it gets the data of that pairing. Accesses to memory are
// ordered by the host's clock. A call may always fail, except in a tidy program.
type model struct {
	*program
	calls    []*call
	places   map[place]*call
	problems []string
	checked  int // results that had just one right value
}

type place struct {
	order       string
	place, rank int
}

func judge(p *program, calls []*call) *model {
	m := &model{program: p, calls: calls, places: map[place]*call{}}
	for _, c := range calls {
		if c.Place != 0 {
			m.places[place{c.Object, c.Place, c.Rank}] = c
		}
	}
	m.widenRounds()
	for _, c := range calls {
		switch {
		case c.ok() && c.Bad:
			m.wrong(c, "it should have been refused")
		case c.ok():
			m.checkCall(c)
		case m.tidy && c.Err != "" && !c.Bad && !c.GaveUp:
			m.problems = append(m.problems, fmt.Sprintf("%v failed in a tidy program: %s", c, c.Err))
		}
		m.checkSilence(c)
	}
	return m
}

func (m *model) wrong(c *call, format string, args ...any) {
	m.problems = append(m.problems, fmt.Sprintf("%v gave nil, but ", c)+fmt.Sprintf(format, args...))
}

func (m *model) all(match func(*call) bool) (found []*call) {
	for _, c := range m.calls {
		if match(c) {
			found = append(found, c)
		}
	}
	return found
}

func (m *model) any(match func(*call) bool) bool { return slices.ContainsFunc(m.calls, match) }

func (m *model) checkCall(c *call) {
	if c.Wrong != "" {
		m.wrong(c, "%s", c.Wrong)
	}
	if c.Place != 0 {
		m.checkCollective(c)
	}
	m.checkAccess(c)
	m.checkMail(c)
	m.checkLock(c)
	switch c.Name {
	case "Split", "Subteam", "Shrink":
		m.checkTeam(c)
	case "Array.Close", "Handler.Close", "Func.Close", closeLocks, closeMailbox, "dist.Close":
		m.checkClose(c)
	case quiesce:
		m.checkQuiesce(c)
	case "RequestNBI":
		if !m.hasRun(c, c.End) {
			m.wrong(c, "its handler had not run")
		}
	case ran:
		sent := m.any(func(o *call) bool {
			return o.ID == c.Got && o.Object == c.Object && o.To == c.Rank && !o.Bad && (o.Name != post || o.Err == "")
		})
		if runs := len(m.all(func(o *call) bool { return o.Name == ran && o.Got == c.Got })); !sent || runs > 1 {
			m.wrong(c, "request #%d is not for it, or ran %d times", c.Got, runs)
		}
	}
}

// partner returns a member's call in the same place, or nil.
func (m *model) partner(c *call, rank int) *call { return m.places[place{c.Object, c.Place, rank}] }

func (m *model) checkCollective(c *call) {
	s, me := shape{c.Args, len(c.Members)}, slices.Index(c.Members, c.Rank)
	var want []uint64
	for from, rank := range c.Members {
		o := m.partner(c, rank)
		if s.Kind == "Exchange" && o != nil {
			s.N = o.Gives
		}
		offset, n := s.flow(from, me)
		if n == 0 && c.Args.N != 0 { // one that moves no data of the program's needs every member
			continue
		}
		switch {
		case o == nil || o.Begin > c.End:
			m.wrong(c, "rank %d had made no call in that place", rank)
			return
		case o.Bad || o.Args != c.Args || o.Detail != c.Detail:
			m.wrong(c, "that place has %v", o)
			return
		case o.Fails && want == nil:
			want = []uint64{o.ID} // which is its own digest
		}
		if data := pattern(o.ID, offset+n)[offset:]; s.reduces() && want != nil {
			addInto(want, data)
		} else {
			want = append(want, data...)
		}
	}
	if m.checked++; c.Got != digest(want) {
		m.wrong(c, "its data is not that of the calls in that place")
	}
	if s.Kind == "Barrier" {
		for _, earlier := range m.all(func(o *call) bool {
			return o.Object == c.Object && o.Rank == c.Rank && o.Place != 0 && o.Place < c.Place
		}) {
			if !m.agreed(earlier) {
				m.wrong(c, "the members differed in place %d", earlier.Place)
			}
		}
	}
}

// agreed reports whether every member made the same call in a place, or all had it refused. A constructor or a call of
// dist that one member cannot do fails on all, so it too leaves them in step.
func (m *model) agreed(c *call) bool {
	return !slices.ContainsFunc(c.Members, func(rank int) bool {
		o := m.partner(c, rank)
		switch {
		case o == nil:
			return true
		case c.Makes+c.Detail != "" && (c.Bad || o.Bad):
			return o.Name != c.Name
		case c.Bad && o.Bad:
			return o.Args.Kind != c.Args.Kind
		}
		return o.Bad != c.Bad || o.Args != c.Args
	})
}

func (m *model) checkTeam(c *call) {
	want := c.Members
	switch c.Name {
	case "Split":
		want = slices.DeleteFunc(slices.Clone(want), func(rank int) bool {
			o := m.partner(c, rank)
			return o == nil || o.Color != c.Color || c.Color < 0
		})
		slices.SortStableFunc(want, func(a, b int) int { return cmp.Compare(m.partner(c, a).Key, m.partner(c, b).Key) })
	case "Shrink":
		want = slices.DeleteFunc(slices.Clone(want), func(rank int) bool {
			return !slices.Contains(c.Team, rank) && (m.gone(rank, c.End) || m.began(rank, "Team.Close", c.Object, c.End))
		})
	}
	if !slices.Equal(c.Team, want) {
		m.wrong(c, "its team is %v and not %v", c.Team, want)
	}
	for _, rank := range c.Team {
		if !m.began(rank, c.Name, c.Object, c.End) {
			m.wrong(c, "rank %d had not called it", rank)
		}
	}
	for _, o := range m.all(func(o *call) bool { return o.ok() && o.Makes == c.Makes && !slices.Equal(o.Team, c.Team) }) {
		m.wrong(c, "its team is %v, and rank %d's is %v", c.Team, o.Rank, o.Team)
	}
}

func (m *model) began(rank int, name, object string, by int64) bool {
	return m.any(func(c *call) bool { return c.Rank == rank && c.Name == name && c.Object == object && c.Begin < by })
}

// gone reports whether a rank may have left by some time. Nothing tells when one was killed.
func (m *model) gone(rank int, by int64) bool {
	killed := !m.any(func(c *call) bool { return c.Rank == rank && c.Name == exit })
	return killed || m.began(rank, exit, "", by) || m.began(rank, closeClient, "", by)
}

func (m *model) checkClose(c *call) {
	if m.began(c.Rank, c.Name, c.Object, c.Begin) || m.gone(c.Rank, c.Begin) {
		return // it was closed already
	}
	for _, made := range m.all(func(o *call) bool { return o.ok() && o.Makes == c.Object && !m.gone(o.Rank, c.End) }) {
		if !m.began(made.Rank, c.Name, c.Object, c.End) {
			m.wrong(c, "rank %d was alive and had not called it", made.Rank)
			continue
		}
		// A post that comes too late may be reported by the other end, which checkSilence sees to.
		for _, o := range m.all(func(o *call) bool { return o.ok() && o.Object == c.Object && isRequest(o) && o.Name != post }) {
			between := o.Rank == made.Rank && o.To == c.Rank || o.Rank == c.Rank && o.To == made.Rank
			if between && !m.hasRun(o, c.End) {
				m.wrong(c, "%v had not run", o)
			}
		}
	}
}

func isRequest(c *call) bool {
	return (strings.Contains(c.Name, "Request") || c.Name == post) && !c.Bad
}

func (m *model) hasRun(request *call, by int64) bool {
	return m.any(func(c *call) bool { return c.Name == ran && c.Got == request.ID && c.Begin < by })
}

// checkSilence finds a call that had no match, a request or message that never arrived, and a post that failed, if no member heard of
// any trouble with its object, not even from closing its client. A program that shrinks or aborts that has dealt with it.
func (m *model) checkSilence(c *call) {
	unmatched := c.Place != 0 && !m.agreed(c)
	lost := isRequest(c) && !m.hasRun(c, math.MaxInt64) || isSend(c) && c.ok() && !m.mayBeTaken(c, math.MaxInt64)
	if failed := c.Name == post && c.Fails; c.Bad || !unmatched && !lost && !failed {
		return
	}
	for _, rank := range c.Members {
		first := m.all(func(o *call) bool { return o.Rank == rank && o.Name == closeClient })
		if len(first) == 0 || !first[0].ok() {
			return
		}
	}
	order, _, _ := strings.Cut(c.Object, ":")
	if !m.any(func(o *call) bool {
		told := o.Err != "" && !o.Bad || o.Name == "Shrink" || o.Name == "Abort"
		// Client.Close ends a call that is pending on a team other than the world, and only its event says so.
		ended := o.End == 0 && o.Place != 0 && o.Object == order && order != "world" && !strings.HasPrefix(o.Name, "ccl.")
		return (told || ended) && (strings.HasPrefix(o.Object, order) || o.Name == quiesce && o.Detail == order)
	}) {
		m.problems = append(m.problems, fmt.Sprintf("%v had no match, never arrived or failed, and no call said so", c))
	}
}
