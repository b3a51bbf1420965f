package ptx

import "slices"

// A word is a location of strong accesses. A weak write, or one of another size, ends it.
type word struct {
	mask     uint16
	most     uint64    // only a greater value is progress, as threads that spin may take turns to write theirs
	versions []version // oldest first
}

type version struct {
	value    uint64
	stalls   int    // the machine's, when it was written
	write    access // zero for the value that the word began with
	releases []release
	readers  []event // each thread's first read
}

// A release is a release pattern that a version's write ends, or carries on as an atomic.
type release struct {
	by     *thread
	clocks byScope
}

// semantics is the .sem and .scope of an access.
type semantics struct {
	scope            scope
	acquire, release bool
}

func (at location) word() *word {
	for _, w := range at.cell.words {
		if w.mask == at.mask {
			return w
		}
	}
	w := &word{mask: at.mask, versions: []version{{value: at.get()}}}
	at.cell.words = append(at.cell.words, w)
	return w
}

// forget drops the words that a write overlaps, but for one.
func (at location) forget(but *word) {
	if len(at.cell.words) > 0 {
		at.cell.words = slices.DeleteFunc(at.cell.words, func(w *word) bool { return w != but && w.mask&at.mask != 0 })
	}
}

// oldest returns the first version that coherence still lets the thread read.
func (t *thread) oldest(w *word) int {
	i := len(w.versions) - 1
	for ; i > 0; i-- {
		if v := &w.versions[i]; v.stalls < t.m.stalls || t.follows(v.write.event) || slices.ContainsFunc(v.readers, t.follows) {
			break
		}
	}
	return i
}

func (t *thread) loadStrong(at location, s semantics) uint64 {
	a, w := t.record(at, s.scope, false), at.word()
	last := len(w.versions) - 1
	i := last
	if t.m.random.IntN(4) == 0 {
		i -= t.m.random.IntN(last - t.oldest(w) + 1)
	}
	t.polled = w
	t.observe(&w.versions[i], &a, s)
	if i < last {
		t.idle, t.era = 0, -1 // it has yet to see the last write, so it is not waiting for another
	}
	return w.versions[i].value
}

// observe reads a version, which begins an acquire pattern.
func (t *thread) observe(v *version, read *access, s semantics) {
	if t.idle++; !slices.ContainsFunc(v.readers, func(e event) bool { return e.place == t.place }) {
		t.idle, v.readers = 0, append(v.readers, read.event)
	}
	if !read.morallyStrong(&v.write) {
		return
	}
	for i := range v.releases {
		r := &v.releases[i]
		if d := t.distance(r.by.place); s.acquire && s.scope >= d {
			t.seen = t.seen.join(r.clocks[d])
		} else {
			t.observed[d] = t.observed[d].join(r.clocks[d])
		}
	}
}

// storeStrong writes a value. An atomic carries on the release patterns of the write that it read.
func (t *thread) storeStrong(at location, s semantics, value uint64, isAtomic bool) {
	a, w := t.record(at, s.scope, true), at.word()
	last, own := &w.versions[len(w.versions)-1], release{t, t.fenced}
	v := version{value: value, stalls: t.m.stalls, write: a}
	for _, r := range last.releases {
		if r.by == t {
			for d, c := range r.clocks {
				own.clocks[d] = own.clocks[d].join(c)
			}
		} else if isAtomic && a.morallyStrong(&last.write) {
			v.releases = append(v.releases, r)
		}
	}
	if s.release {
		for d, c := cta, t.publish(); d <= s.scope; d++ {
			own.clocks[d] = c
		}
	}
	if own.clocks[cta] != nil {
		v.releases = append(v.releases, own)
	}
	if value > w.most {
		w.most = value
		t.progress(at)
	}
	if value != last.value {
		t.m.wake(func(u *thread) bool { return u.polled == w })
	}
	const kept = 8
	w.versions = append(w.versions[max(len(w.versions)-kept, 0):], v)
	at.put(value)
	at.forget(w)
}

// update is an atomic, which reads the newest version. It returns the old value.
func (t *thread) update(at location, s semantics, f func(old uint64) uint64) uint64 {
	a, w := t.record(at, s.scope, false), at.word()
	old := at.get()
	t.observe(&w.versions[len(w.versions)-1], &a, s)
	t.storeStrong(at, s, f(old)&ones(8*at.bytes), true)
	return old
}
