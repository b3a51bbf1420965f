//go:build linux

package careless

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

const maxRanks = 4

// A program is what a seed stands for. Every rank runs its steps in order, logs each error and goes on.
type program struct {
	seed      uint64
	ranks     int
	conduit   string
	tidy      bool // it has only harmless twists, so it must get no error that it did not ask for
	keepGoing bool
	defers    bool // a rank closes what it has made, last first, however it leaves
	words     int  // in each cell of global memory
	steps     []step
}

type step struct {
	*op
	on     int // the step that made its object. Step 0 stands for the world
	form   int // which variant of the call
	n      int // a length
	a, b   int // a root, peer or cell, modulo how many there are
	device bool

	twist twist
	who   int  // a bit for each rank that takes the twist
	again bool // they then make the call once more, properly
}

// A twist is a way to be careless in a step.
type twist string

const (
	skip     twist = "skip it"
	repeat   twist = "make it"
	refuse   twist = "pass a bad argument"
	differ   twist = "make a different call"
	cancel   twist = "pass a cancelled context"
	hurry    twist = "allow 1 ms"
	dawdle   twist = "sleep first"
	postpone twist = "do it after the next"
	leave    twist = "return nil"
	fail     twist = "return an error"
	crash    twist = "panic"
)

// A sort is a kind of object.
type sort int

const (
	nothing sort = iota
	team
	memory
	heap
	handler
	function
	comm
	cache
	locks
	mailbox
	grid
	spread
)

// An op is a family of calls.
type op struct {
	name      string
	weight    int
	on, makes sort
	twists    []twist // beside those that suit any step
	starts    bool    // some of its forms only start the work
	hostOnly  bool
	rude      bool // it has no place in a tidy program
	run       func(r *rank, a act)
	check     *op // often follows it, after a wait and a barrier, to read what it wrote
}

var (
	ops = slices.Concat(teamOps, memoryOps, messageOps, streamOps, lockOps, mailOps, distOps)

	waitOp  = &op{name: "wait", twists: []twist{skip, cancel, hurry}, run: (*rank).waitAll}
	closeOp = &op{name: "close", twists: []twist{skip, postpone, cancel, hurry}, run: (*rank).closeObject}
)

type generator struct {
	*rand.Rand
	*program
	closed map[int]bool // by the step that made it
}

func generate(seed uint64) *program {
	g := generator{rand.New(rand.NewPCG(seed, 0)), &program{seed: seed}, map[int]bool{}}
	g.ranks, g.conduit = 2+g.IntN(maxRanks-1), []string{"smp", "udp"}[seed%2]
	g.tidy, g.keepGoing, g.defers = g.IntN(6) == 0, g.IntN(3) > 0, g.IntN(2) == 0
	g.words = pick(g, 2, 40, 300, 300, 6000, 24000)
	g.steps = []step{{op: &op{name: "World", makes: team}}}

	// Leaving most families out lets the rest meet one another more often.
	var chosen []*op
	for _, o := range ops {
		if o == collectiveOp || g.IntN(3) == 0 {
			chosen = append(chosen, slices.Repeat([]*op{o}, o.weight)...)
		}
	}
	for length := 15 + g.IntN(35); len(g.steps) < length; {
		if g.IntN(9) == 0 {
			g.addClose()
		} else {
			g.addOp(pick(g, chosen...))
		}
	}
	if g.tidy || g.IntN(2) == 0 {
		g.add(waitOp, 0)
		g.add(barrierOp, 0).form = 0
	}
	for range 1 + g.IntN(3) {
		g.twist(&g.steps[1+g.IntN(len(g.steps)-1)])
	}
	return g.program
}

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) add(o *op, on int) *step {
	s := step{op: o, on: on, form: g.IntN(840), a: g.IntN(12), b: g.IntN(12), device: g.IntN(4) == 0}
	s.n = pick(g, 1, 1, 1, 7, 7, 300, 3000, 12000)
	if o == waitOp && g.IntN(3) == 0 {
		s.twist, s.who, s.again = pick(g, cancel, hurry), g.someRanks(), true
	}
	g.steps = append(g.steps, s)
	return &g.steps[len(g.steps)-1]
}

func (g generator) someRanks() int { return 1 + g.IntN(1<<g.ranks-1) }

// find returns a step that made a suitable object, or -1. A careless program now and then takes a closed one.
func (g generator) find(suits func(step) bool) int {
	stale := !g.tidy && g.IntN(6) == 0
	var found []int
	for i, s := range g.steps {
		if suits(s) && (stale || !g.closed[i]) {
			found = append(found, i)
		}
	}
	if len(found) == 0 {
		return -1
	}
	return max(pick(g, found...), pick(g, found...))
}

func (g generator) addOp(o *op) {
	suits := func(s step) bool { return s.makes == o.on && (!o.hostOnly || !s.device) }
	on := g.find(suits)
	if on < 0 && o.on != team {
		g.addOp(ops[slices.IndexFunc(ops, func(maker *op) bool { return maker.makes == o.on })])
		on = g.find(suits)
	}
	// A heap gives a freed place out again when it is short of room, so its pieces are kept small.
	if on < 0 || g.tidy && o.rude || o.makes == heap && g.words > 300 {
		return
	}
	first := len(g.steps)
	s := g.add(o, on)
	if o.on == heap {
		s.device = g.steps[on].device
	}
	if o.makes == nothing && !o.rude { // a loop, in which a call that is out of step meets one just like it
		g.steps = append(g.steps, slices.Repeat([]step{*s}, pick(g, 0, 1, 2))...)
	}
	if len(g.steps) > first+1 && !g.tidy && g.IntN(6) == 0 {
		g.twist(&g.steps[first])
	}
	if o.starts && g.IntN(3) > 0 {
		g.add(waitOp, 0)
	}
	if o.check != nil && g.IntN(3) > 0 {
		g.add(waitOp, 0)
		g.add(barrierOp, 0).form = 0
		check := g.add(o.check, on)
		check.a, check.b = g.steps[first].a, g.steps[first].b
	}
}

func (g generator) addClose() {
	on := g.find(func(s step) bool { return s.makes != nothing })
	if on < 0 || on == 0 && (g.tidy || g.IntN(8) > 0) {
		return
	}
	if g.tidy || g.IntN(3) == 0 {
		g.add(waitOp, 0)
		g.add(barrierOp, 0).form = 0
	}
	if s := g.add(closeOp, on); !g.tidy && g.IntN(3) == 0 {
		g.twist(s)
	}
	g.closed[on] = true
	for i, s := range g.steps {
		if s.on == on && g.steps[on].makes == heap {
			g.closed[i] = true
		}
	}
}

func (g generator) twist(s *step) {
	everyone := 1<<g.ranks - 1
	switch {
	case g.tidy && s.makes == nothing && slices.Contains(s.twists, refuse):
		s.twist, s.who, s.again = refuse, everyone, g.IntN(2) == 0
	case g.tidy:
		s.twist, s.who, s.again = dawdle, g.someRanks(), false
	default:
		s.twist = pick(g, slices.Concat(s.twists, s.twists, []twist{skip, repeat, dawdle, postpone, pick(g, leave, leave, fail, crash)})...)
		s.who = pick(g, 1<<g.IntN(g.ranks), 1<<g.IntN(g.ranks), g.someRanks())
		s.again = s.twist == repeat || slices.Contains([]twist{refuse, cancel, hurry}, s.twist) && g.IntN(3) == 0
	}
}

func (p *program) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d ranks on %s, tidy=%v keep-going=%v defers=%v, cells of %d words\n", p.ranks, p.conduit, p.tidy, p.keepGoing, p.defers, p.words)
	for i, s := range p.steps[1:] {
		fmt.Fprintf(&b, "%3d %s", i+1, s.name)
		if s.op != waitOp {
			fmt.Fprintf(&b, " on %d (%s) n=%d", s.on, p.steps[s.on].name, s.n)
		}
		if s.device && s.makes != nothing {
			b.WriteString(" emu")
		}
		if s.twist != "" {
			var who []int
			for rank := range p.ranks {
				if s.who>>rank&1 != 0 {
					who = append(who, rank)
				}
			}
			fmt.Fprintf(&b, ": ranks %v %s", who, s.twist)
		}
		if s.again {
			b.WriteString(", then call again")
		}
		b.WriteByte('\n')
	}
	return b.String()
}
