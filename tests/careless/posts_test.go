//go:build linux

package careless

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	post    = "Func.Post"
	quiesce = "Func.Quiesce"
)

var errPosted = errors.New("a posted call has failed")

// post starts a chain of calls round the team, and mostly waits for all chains. That of a rank that differs ends in failure.
func (r *rank) post(a act) {
	whole, wanted := r.onTeam(a)
	if !wanted {
		return
	}
	q := question{Data: pattern(1, a.n), Sleep: time.Duration(a.b%3) * time.Millisecond, Hops: a.form % 4, Fails: a.differs}
	r.postTo(a.ctx, a.object, a.peer(a.a), q, a.bad)
	if !r.tidy && a.form%3 == 0 {
		return
	}
	entry := call{Name: quiesce, Object: a.id, Bad: true}
	if whole.bad = false; !a.closed {
		entry = r.inOrder(whole, quiesce, args{Kind: quiesce})
		entry.Detail = a.id
	}
	c := r.begin(entry)
	r.end(a.fn.Quiesce(a.ctx), c)
}

// postTo is safe in a served function.
func (r *rank) postTo(ctx context.Context, o *object, to int, q question, bad bool) {
	c := r.stamp(call{Name: post, Object: o.id, Members: o.members, To: o.members[to], Cause: q.Post, Fails: q.Fails && q.Hops == 0, Bad: bad})
	if r.write(c); bad {
		to = -1
	}
	q.Post = c.ID
	if err := o.fn.Post(ctx, to, q); err != nil {
		c.Err = err.Error()
	}
	c.End = now()
	r.write(c)
}

func (r *rank) servePost(ctx context.Context, o *object, q question) (err error) {
	if next := q; q.Hops > 0 {
		next.Hops--
		r.postTo(ctx, o, o.peer(1), next, false)
	} else if q.Fails {
		err = errPosted
	}
	note := r.stamp(call{Name: ran, Object: o.id, Got: q.Post})
	if note.End = note.Begin; !slices.Equal(q.Data, pattern(1, len(q.Data))) {
		note.Wrong = "the argument differs"
	}
	r.write(note)
	return err
}

// checkQuiesce follows each chain of posts that a member began before its call.
func (m *model) checkQuiesce(c *call) {
	covered := map[uint64]bool{}
	for _, o := range m.all(func(o *call) bool { return o.Name == post && o.Object == c.Detail && o.ok() }) {
		own := m.partner(c, o.Rank)
		if covered[o.ID] = covered[o.Cause] || o.Cause == 0 && own != nil && o.Begin < own.Begin; !covered[o.ID] {
			continue
		}
		if !m.hasRun(o, c.End) {
			m.wrong(c, "%v had not run", o)
		}
		if o.Fails && !m.any(func(q *call) bool {
			return q.Name == quiesce && q.Detail == c.Detail && q.Place < c.Place && q.Err != ""
		}) {
			m.wrong(c, "%v failed, and no Quiesce has said so", o)
		}
	}
}
