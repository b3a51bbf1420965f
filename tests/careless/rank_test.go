//go:build linux

package careless

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/clique"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/gex/msg"
	"github.com/gogex/gogex/gex/rpc"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/emu"
)

// Names of calls that the model looks for.
const (
	closeClient = "Client.Close"
	exit        = "exit"
)

var errOwn = errors.New("the program's own failure")

// A rank runs a program, and logs its calls.
type rank struct {
	*program
	client *gex.Client
	log    *os.File
	calls  atomic.Uint64
	step   int
	emu    *mk.Kind

	objects   map[int]*object // by the step that made it, if it did on this rank
	made      []*object
	counts    map[string]int // of calls in each order, and of whatever else members number alike
	batch     *gex.Batch
	batched   *pending
	pending   []*pending
	deadlocks int
}

// An object is something that a step has made. Beside the first group, it has the fields of its sort.
type object struct {
	id      string
	members []int // as ranks of the job
	me      int   // among them
	closer  string
	close   func(context.Context) error
	closed  bool
	parent  *object

	team    *gex.Team
	parts   []part // by member
	heap    *gex.Heap
	handler *gex.Handler
	fn      *rpc.Func[question, answer]
	comm    *ccl.Comm
	cache   *clique.Cache
	stream  *stream
	locks   *gex.Locks
	box     *msg.Mailbox
	grid    *dist.Grid
	array   *dist.Array[uint64]
	ghosts  bool
}

// An act is one rank's go at a step.
type act struct {
	step
	*object
	ctx          context.Context
	bad, differs bool
}

// peer returns the member so many places after this one.
func (o *object) peer(shift int) int {
	size := len(o.members)
	return ((o.me+shift)%size + size) % size
}

// A pending is calls whose outcome a wait will tell.
type pending struct {
	name  string
	calls []*call
	wait  func(ctx context.Context, form int) error
}

func rankMain(seed uint64, log string) {
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		r := &rank{program: generate(seed), client: c, objects: map[int]*object{}, counts: map[string]int{}}
		r.log = must(os.OpenFile(log, os.O_WRONLY|os.O_APPEND, 0))
		r.objects[0] = teamObject("world", c.World())
		r.batch = c.NewBatch()
		r.batched = &pending{name: "batch", wait: r.waitBatch}
		defer func() { r.begin(call{Name: exit}) }()
		if err := r.run(ctx); err != nil {
			return err
		}
		return r.closeClient(ctx)
	})
}

func (r *rank) run(ctx context.Context) error {
	if r.defers {
		defer func() {
			r.step = len(r.steps)
			for _, o := range slices.Backward(r.made) {
				if !o.closed && r.deadlocks < 3 {
					r.closeObject(act{object: o, ctx: ctx})
				}
			}
		}()
	}
	var postponed []int
	for i := 1; i < len(r.steps); i++ {
		switch r.twistOf(i) {
		case leave:
			return nil
		case fail:
			return errOwn
		case crash:
			panic(errOwn)
		case postpone:
			postponed = append(postponed, i)
			continue
		default:
			r.perform(ctx, i)
		}
		for _, i := range postponed {
			r.perform(ctx, i)
		}
		postponed = nil
		if r.deadlocks >= 2 { // each takes seconds
			return gex.ErrDeadlock
		}
	}
	return nil
}

func (r *rank) twistOf(i int) twist {
	if r.steps[i].who>>r.client.Rank()&1 == 0 {
		return ""
	}
	return r.steps[i].twist
}

func (r *rank) perform(ctx context.Context, i int) {
	s, twist := r.steps[i], r.twistOf(i)
	proper := act{step: s, object: r.objects[s.on], ctx: ctx}
	if r.step = i; proper.object == nil || twist == skip {
		return
	}
	a, stop := proper, func() {}
	switch twist {
	case refuse:
		a.bad = true
	case differ:
		a.differs = true
		a.n++
	case cancel:
		a.ctx, stop = context.WithCancel(ctx)
		stop()
	case hurry:
		a.ctx, stop = context.WithTimeout(ctx, time.Millisecond)
	case dawdle:
		time.Sleep(30 * time.Millisecond)
	default:
	}
	s.run(r, a)
	stop()
	if twist != "" && s.again {
		s.run(r, proper)
	}
}

func (r *rank) kind(device bool) *mk.Kind {
	if !device {
		return mk.Host
	}
	if r.emu == nil {
		r.emu = must(mk.Open("emu:0"))
	}
	return r.emu
}

func (r *rank) write(c *call) { must(r.log.Write(append(must(json.Marshal(c)), '\n'))) }

// stamp is safe in a handler.
func (r *rank) stamp(c call) *call {
	c.Rank = r.client.Rank()
	c.ID, c.Begin = uint64(c.Rank+1)*10000+r.calls.Add(1), now()
	return &c
}

func (r *rank) begin(c call) *call {
	c.Step = r.step
	begun := r.stamp(c)
	r.write(begun)
	return begun
}

// end records one outcome for some calls, and reports whether it is success. It looks at every buffer before it
// logs, so that data which is still on its way gets no time to arrive.
func (r *rank) end(err error, calls ...*call) bool {
	at := now()
	for _, c := range calls {
		if c.End = at; err != nil {
			c.Err = err.Error()
		} else if c.result != nil {
			c.result()
		}
	}
	for _, c := range calls {
		r.write(c)
	}
	if errors.Is(err, gex.ErrDeadlock) {
		r.deadlocks++
	}
	return err == nil
}

func (r *rank) count(what string) int {
	r.counts[what]++
	return r.counts[what]
}

// inOrder returns a call that has the next place in an object's order.
func (r *rank) inOrder(a act, name string, with args) call {
	return call{Name: name, Object: a.id, Members: a.members, Place: r.count(a.id), Args: with, Bad: a.bad}
}

// beginMaking begins a collective that makes an object, which is named after its place.
func (r *rank) beginMaking(a act, with args, details ...any) *call {
	c := r.inOrder(a, a.name, with)
	c.Makes, c.Detail = fmt.Sprintf("%s/%d", a.id, c.Place), fmt.Sprint(details...)
	return r.begin(c)
}

func (r *rank) keep(o *object) {
	r.objects[r.step], r.made = o, append(r.made, o)
}

// child returns an object with the same members.
func (o *object) child(id, closer string, release func(context.Context) error) *object {
	return &object{id: id, members: o.members, me: o.me, closer: closer, close: release, parent: o}
}

func (r *rank) closeObject(a act) {
	c := call{Name: a.closer, Object: a.id, Members: a.members, Bad: a.closer == free && (a.closed || a.parent.closed)}
	if a.parts != nil {
		c.Frees = a.parts[a.me].name
	}
	a.closed = true
	begun := r.begin(c)
	r.end(a.close(a.ctx), begun)
}

func (r *rank) closeClient(ctx context.Context) error {
	c := r.begin(call{Name: closeClient})
	err := r.client.Close(ctx)
	r.end(err, c)
	return err
}

func (r *rank) started(e gex.Event, calls ...*call) {
	r.pending = append(r.pending, &pending{"event", calls, func(ctx context.Context, form int) (err error) {
		switch form % 4 {
		case 0:
			return e.Wait(ctx)
		case 1:
			return gex.WaitAll(ctx, gex.Event{}, e)
		case 2:
			_, err = gex.WaitAny(ctx, e, e)
			return err
		}
		select {
		case <-e.Done():
			_, err = e.Test()
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}})
}

// inBatch adds a call to the rank's batch. A bad one gets its own, so that the others' outcomes stay known.
func (r *rank) inBatch(c *call, add func(*gex.Batch)) {
	if c.Bad {
		b := r.client.NewBatch()
		add(b)
		r.started(b.Event(), c)
		return
	}
	add(r.batch)
	r.batched.calls = append(r.batched.calls, c)
}

func (r *rank) waitBatch(ctx context.Context, form int) error {
	if form%3 == 0 {
		r.batch.Flush()
	}
	return r.batch.Wait(ctx)
}

func (r *rank) waitAll(a act) {
	if a.form%5 == 0 && len(r.batched.calls) > 0 {
		r.started(r.batch.Event(), r.batched.calls...)
		r.batched.calls = nil
	}
	r.wait(a, r.batched)
	for _, p := range r.pending {
		r.wait(a, p)
	}
}

func (r *rank) wait(a act, p *pending) {
	if len(p.calls) == 0 {
		return
	}
	c := r.begin(call{Name: fmt.Sprintf("wait for the %s of #%d", p.name, p.calls[0].ID)})
	err := p.wait(a.ctx, a.form)
	c.Bad, c.GaveUp = p.calls[0].Bad, err != nil && errors.Is(err, a.ctx.Err())
	if c.GaveUp {
		r.end(err, c)
		return
	}
	r.end(err, append(p.calls, c)...)
	p.calls = nil
}
