package ptx

import (
	"fmt"
	"slices"
)

// A scope is the threads that an operation is strong for.
type scope uint8

const (
	weak scope = iota
	cta
	gpu
	sys
)

// A place is where a thread runs. Its slot is its entry in a clock.
type place struct{ slot, cta, gpu int32 }

// distance returns the least scope that holds both threads.
func (p place) distance(q place) scope {
	switch {
	case p.gpu != q.gpu:
		return sys
	case p.cta != q.cta:
		return gpu
	}
	return cta
}

// A clock gives, for each thread, the last of its times that comes earlier in causality order. Once shared it is not changed.
type clock []uint32

type byScope [sys + 1]clock

func (c clock) at(slot int32) uint32 {
	if int(slot) < len(c) {
		return c[slot]
	}
	return 0
}

func (c clock) covers(d clock) bool {
	if len(d) > len(c) {
		return false
	}
	if len(d) == 0 || &c[0] == &d[0] {
		return true
	}
	for i, time := range d {
		if time > c[i] {
			return false
		}
	}
	return true
}

func (c clock) join(d clock) clock {
	switch {
	case c.covers(d):
		return c
	case d.covers(c):
		return d
	}
	return slices.Clone(c).raise(d)
}

// raise is join in place.
func (c clock) raise(d clock) clock {
	c = append(c, make(clock, max(len(d)-len(c), 0))...)
	for i, time := range d {
		c[i] = max(c[i], time)
	}
	return c
}

// absorb adds, in place, all that a thread has done and seen. What it does next is later.
func (c clock) absorb(t *thread) clock {
	c = append(c, make(clock, int(t.m.slots)-len(c))...).raise(t.seen)
	c[t.slot] = t.now
	t.now++
	return c
}

func (t *thread) publish() clock { return clock(nil).absorb(t) }

// meet returns what all threads know after a barrier. Most know only what they did after the one before.
func meet(threads []*thread) clock {
	all := threads[0].publish()
	for _, t := range threads[1:] {
		if !threads[0].seen.covers(t.seen) {
			all = all.raise(t.seen)
		}
		all[t.slot] = t.now
		t.now++
	}
	return all
}

// fence ends acquire patterns and begins release patterns.
func (t *thread) fence(s scope) {
	for d := cta; d <= s; d++ {
		t.seen, t.observed[d] = t.seen.join(t.observed[d]), nil
	}
	for d, c := cta, t.publish(); d <= s; d++ {
		t.fenced[d] = c
	}
}

// An event is a moment in a thread.
type event struct {
	place
	time uint32
}

func (t *thread) follows(e event) bool { return e.slot == t.slot || e.time <= t.seen.at(e.slot) }

// An access is a read or write of some bytes of a cell.
type access struct {
	event
	line  int32
	bytes uint16 // a mask, less those that a later access stands for
	whole uint16 // the mask as it was
	scope scope
	write bool
}

// morallyStrong is the ISA's term for accesses that may be unordered.
func (a *access) morallyStrong(b *access) bool {
	return min(a.scope, b.scope) >= a.distance(b.place) && a.whole == b.whole
}

// standsFor reports whether whatever races with an earlier access also races with this one.
func (a *access) standsFor(b *access) bool {
	return (a.write || !b.write) && (a.scope == weak || a.whole == b.whole && a.scope <= b.scope && a.distance(b.place) <= b.scope)
}

func (a *access) String() string {
	what := [...]string{"weak", ".cta", ".gpu", ".sys"}[a.scope] + map[bool]string{false: " read", true: " write"}[a.write]
	if a.gpu < 0 {
		return what + " by the host"
	}
	return fmt.Sprintf("%s on GPU %d at line %d", what, a.gpu, a.line)
}

// record adds an access to its cell, and fails if it races with an earlier one.
func (t *thread) record(at location, s scope, write bool) access {
	a, c, kept := access{event{t.place, t.now}, t.line, at.mask, at.mask, s, write}, at.cell, 0
	for i := range c.accesses {
		b := &c.accesses[i]
		switch {
		case b.bytes&a.bytes == 0:
		case t.follows(b.event):
			if a.standsFor(b) {
				b.bytes &^= a.bytes
			}
		case (write || b.write) && !a.morallyStrong(b):
			t.fail("%w on %v: nothing orders it after a %v", ErrRace, at, b)
		}
		if b.bytes != 0 {
			c.accesses[kept] = *b
			kept++
		}
	}
	c.accesses = append(c.accesses[:kept], a)
	return a
}
