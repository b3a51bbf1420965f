package rpc

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/sys/raw"
)

const (
	// maxHops is how many posts, each made by the one before, are told apart. Back pressure reaches through so many.
	maxHops = 8
	// maxRoots is the most Funcs that one post may descend from.
	maxRoots = 1 << 10
)

// A funcID names a Func in the job.
type funcID uint64

// A scope is where a post or call is made: outside any function, or in one that descends from posts of some Funcs, its
// roots. It travels with the post or call, so that each root's Quiesce can wait for it.
type scope struct {
	books   *books
	roots   []funcID // sorted
	hops    int      // 0 outside a function, and at most maxHops
	tallies []*tally // of the roots that this rank has, and proxy

	// proxy stands for the roots whose team this rank is not in, and whose Quiesce will therefore not ask it. The post or
	// call that began the scope is answered only once proxy is idle.
	proxy *tally
}

// books is what a rank's Funcs share. Its lock is over all that they know of posts. The handlers take it, so no holder
// waits or polls.
type books struct {
	sync.Mutex
	engine  *engine.Engine
	users   int // under allBooks
	tallies map[funcID]*tally
	scopes  map[scopeKey]*scope // so that posts in equal scopes share batches

	outside, inCall *scope // those with no roots
}

type scopeKey struct {
	roots string
	hops  int
}

var allBooks = struct {
	sync.Mutex
	of map[*engine.Engine]*books
}{of: map[*engine.Engine]*books{}}

func openBooks(e *engine.Engine) *books {
	allBooks.Lock()
	defer allBooks.Unlock()
	b := allBooks.of[e]
	if b == nil {
		b = &books{engine: e, tallies: map[funcID]*tally{}, scopes: map[scopeKey]*scope{}}
		b.outside, b.inCall = &scope{books: b}, &scope{books: b, hops: 1}
		allBooks.of[e] = b
	}
	b.users++
	return b
}

func (b *books) close(id funcID) {
	b.Lock()
	delete(b.tallies, id)
	clear(b.scopes)
	b.Unlock()
	allBooks.Lock()
	defer allBooks.Unlock()
	if b.users--; b.users == 0 {
		delete(allBooks.of, b.engine)
	}
}

// scopeOf returns the scope whose roots have travelled as these bytes. The caller holds the lock.
func (b *books) scopeOf(roots []byte, hops int) *scope {
	if s := b.scopes[scopeKey{string(roots), hops}]; s != nil {
		return s
	}
	s := &scope{books: b, hops: hops}
	for word := range slices.Chunk(roots, 8) {
		id := funcID(binary.NativeEndian.Uint64(word))
		if s.roots = append(s.roots, id); b.tallies[id] != nil {
			s.tallies = append(s.tallies, b.tallies[id])
		}
	}
	if len(s.tallies) < len(s.roots) {
		s.proxy = new(tally)
		s.tallies = append(s.tallies, s.proxy)
	} else {
		b.scopes[scopeKey{string(roots), hops}] = s
	}
	return s
}

// with returns the roots and tallies of a Func's post in s.
func (s *scope) with(id funcID, own *tally) ([]funcID, []*tally) {
	at, found := slices.BinarySearch(s.roots, id)
	if found {
		return s.roots, s.tallies
	}
	return slices.Insert(slices.Clip(s.roots), at, id), append(slices.Clip(s.tallies), own)
}

// within is what a function's context, and its goroutine, know of the call or post that they serve.
type within struct {
	nesting int // of the calls that it makes
	scope   *scope
}

type withinKey struct{}

// goroutines has a *within for each goroutine that runs a function, by raw.Goroutine. It makes up for a context that the
// function has dropped.
var goroutines sync.Map

// onServingGoroutine reports whether the caller is within a function, of any Func.
func onServingGoroutine() bool {
	_, ok := goroutines.Load(raw.Goroutine())
	return ok
}

// within returns where a call or post is being made.
func (b *books) within(ctx context.Context) within {
	w, ok := ctx.Value(withinKey{}).(*within)
	if !ok {
		found, _ := goroutines.Load(raw.Goroutine())
		w, ok = found.(*within)
	}
	switch {
	case !ok:
		return within{scope: b.outside}
	case w.scope.books != b: // it is another client's function
		return within{w.nesting, b.inCall}
	}
	return *w
}

// A tally counts the batches and calls that this rank has made in the scopes of one root, until they are answered.
type tally struct {
	open    atomic.Int64 // changed under the lock
	made    uint64
	failure *failure
	onIdle  func() // runs under the lock

	backlog  [maxHops + 1]int     // the cost of the open batches, by their scope's hops
	withheld [maxHops + 1][]*task // whose answers wait for that backlog to shrink
}

// A failure is that of a posted call. Each of its roots reports it.
type failure struct {
	error
	heard bool // by the program, so that Close need not repeat it
}

func (t *tally) begin() {
	t.open.Add(1)
	t.made++
}

func (t *tally) end() {
	if t.open.Add(-1) == 0 && t.onIdle != nil {
		t.onIdle()
	}
}

// fail keeps the first failure, unless the program has heard of that and not of this.
func (t *tally) fail(f *failure) {
	if t.failure == nil || f != nil && t.failure.heard && !f.heard {
		t.failure = f
	}
}

// whenIdle gives then the tally's failure, once nothing is open. The caller holds the lock, and so does then's.
func (t *tally) whenIdle(then func(error)) {
	t.onIdle = func() {
		var err error
		if t.onIdle = nil; t.failure != nil {
			err = t.failure.error
		}
		then(err)
	}
	if t.open.Load() == 0 {
		t.onIdle()
	}
}
