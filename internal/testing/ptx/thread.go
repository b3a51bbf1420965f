package ptx

import (
	"fmt"
	"math"
)

// A register is set if its stamp is at least its file's, so that a file can be used again without being cleared.
// A result gets the least of its operands' stamps: compilers do copy and combine registers that they never set.
type register struct {
	value uint64
	stamp uint32
}

// constant is the stamp of an immediate operand.
const constant = math.MaxUint32

type file struct {
	registers []register
	stamp     uint32
}

// The first registers of every file.
const (
	zero = iota
	tid
	ntid
	ctaid
	nctaid
	specials
)

type block struct {
	*launch
	index   int
	shared  region
	waiting []*thread // at a barrier
	exited  int
	urgent  float32
}

type thread struct {
	*file
	m     *Machine
	block *block
	index int
	pc    int
	line  int32 // of its last access or barrier

	place
	now      uint32
	seen     clock   // shared, and so without the thread's own time
	fenced   byScope // what it knew at its last fence of at least each scope
	observed byScope // what a fence of each scope would teach it
	polled   *word   // by its last strong load
	idle     int     // strong loads in a row that told it nothing new
	era      int     // the machine's, at its last turn
	steps    int     // instructions in that era
	urgent   float32
}

// spent reports whether the thread has used up the machine's patience.
func (t *thread) spent() bool {
	if t.era != t.m.era {
		t.era, t.steps = t.m.era, 0
	}
	return t.steps > t.m.Patience
}

func (t *thread) String() string {
	if t.block == nil {
		return "the host"
	}
	return fmt.Sprintf("thread %d of block %d on GPU %d, at %s", t.index, t.block.index, t.gpu, t.block.quote(t.line))
}

func (t *thread) fail(format string, args ...any) {
	panic(fault{fmt.Errorf("%v: %w", t, fmt.Errorf(format, args...))})
}

func (t *thread) urgency() float32 { return 4*t.block.stream.urgent + 2*t.block.urgent + t.urgent }

func (l *launch) start(index int) {
	m := l.stream.m
	m.blocks++
	b := &block{launch: l, index: index, shared: region{name: "shared memory", bytes: l.sharedBytes}, urgent: m.random.Float32()}
	threads := make([]thread, l.threads)
	for i := range threads {
		f, _ := l.files.Get().(*file)
		if f == nil {
			f = &file{registers: append([]register(nil), l.registers...)}
		}
		f.stamp++
		for r, value := range [...]int{tid: i, ntid: l.threads, ctaid: index, nctaid: l.blocks} {
			f.registers[r] = register{uint64(value), constant}
		}
		slot := l.stream.slots[index*l.threads+i]
		threads[i] = thread{
			file: f, m: m, block: b, index: i, place: place{slot, m.blocks, l.stream.gpu},
			now: l.before.at(slot) + 1, seen: l.before, urgent: m.random.Float32(),
		}
		m.ready = append(m.ready, &threads[i])
	}
}

// get returns a register whose value matters.
func (t *thread) get(r int32, in *instruction) uint64 {
	if t.registers[r].stamp < t.stamp {
		t.unset(in)
	}
	return t.registers[r].value
}

func (t *thread) unset(in *instruction) {
	t.line = in.line
	t.fail("an operand comes from a register that was never set")
}

func (t *thread) set(r int32, value uint64) { t.registers[r] = register{value, t.stamp} }

// run gives the thread a turn of so many accesses, and then puts it where it waits for the next.
func (t *thread) run(accesses int) {
	const longestTurn, idlePolls, longWait = 1 << 13, 3, 300
	m, code, r, pc := t.m, t.block.code, t.registers, t.pc
	for steps := 1; ; steps++ {
		in := &code[pc]
		pc++
		if in.guard != zero && t.get(in.guard, in)&1 == in.unless {
			continue
		}
		switch in.kind {
		case compute:
			a, b, c := r[in.a], r[in.b], r[in.c]
			r[in.d] = register{in.f(a.value, b.value, c.value), min(a.stamp, b.stamp, c.stamp, t.stamp)}
			continue
		case move:
			r[in.d] = register{r[in.a].value, min(r[in.a].stamp, t.stamp)}
			continue
		case choose:
			from := in.b
			if r[in.c].value&1 != 0 {
				from = in.a
			}
			r[in.d] = register{r[from].value, min(r[from].stamp, r[in.c].stamp, t.stamp)}
			continue
		case branch:
			if pc = int(in.d); steps < longestTurn {
				continue
			}
			t.line, accesses = in.line, 0
		case loadParameter:
			t.line = in.line
			t.loadParameter(in)
			continue
		case fence:
			t.fence(in.scope)
			continue
		case barrier:
			t.pc, t.line, t.steps = pc, in.line, t.steps+steps
			t.arrive(in)
			return
		case exit:
			t.line = in.line
			t.exit()
			return
		case load, store, atomic:
			t.line = in.line
			t.execute(in)
			accesses--
		}
		if t.idle >= idlePolls && m.random.IntN(longWait) == 0 {
			t.idle, accesses = -longWait, longWait // so that what a kernel does after many polls also runs beside other work
		}
		if accesses > 0 && t.idle < idlePolls {
			continue
		}
		t.pc, t.steps = pc, t.steps+steps
		if t.idle >= idlePolls {
			t.idle, m.parked = idlePolls-1, append(m.parked, t)
		} else {
			m.ready = append(m.ready, t)
		}
		return
	}
}

// arrive waits at a barrier. All threads must be at the same instruction, as bar is barrier.aligned.
func (t *thread) arrive(in *instruction) {
	b := t.block
	if b.exited > 0 {
		t.fail("divergent barrier: another thread has exited")
	}
	if b.waiting = append(b.waiting, t); b.waiting[0].pc != t.pc {
		t.fail("divergent barrier: %v", b.waiting[0])
	}
	if len(b.waiting) < b.threads {
		return
	}
	all, votes := meet(b.waiting), uint64(0)
	for _, u := range b.waiting {
		votes += u.get(in.a, in) & 1
	}
	for _, u := range b.waiting {
		if u.seen = all; in.f != nil {
			u.set(in.d, in.f(votes, uint64(b.threads), 0))
		}
	}
	t.m.ready, b.waiting = append(t.m.ready, b.waiting...), b.waiting[:0]
}

func (t *thread) exit() {
	b := t.block
	if len(b.waiting) > 0 {
		t.fail("divergent barrier: it exits before %v", b.waiting[0])
	}
	b.files.Put(t.file)
	b.after = b.after.absorb(t)
	t.file = nil
	t.m.era++
	if b.exited++; b.exited == b.threads {
		b.ended++
		b.stream.advance()
	}
}
