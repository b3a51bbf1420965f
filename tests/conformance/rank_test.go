package conformance

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
)

// A rank is one rank's view of a running case. A case fails by panicking, or, in a handler, by calling Errorf.
type rank struct {
	ctx        context.Context
	c          *gex.Client
	world      *gex.Team
	me, n      int
	next, prev int // around a ring
	brief      briefing
	rng        *rand.Rand       // this rank's own choices
	common     *rand.Rand       // choices that every rank makes alike
	shared     *sharedVariables // nil unless the ranks share a process

	tc       testCase
	send     func(report)
	failures atomic.Int32
	cleanups []func() error
	opened   map[string]*mk.Kind // by spec
}

func newRank(ctx context.Context, c *gex.Client, tc testCase, brief briefing, shared *sharedVariables, send func(report)) *rank {
	me, n := c.Rank(), c.Size()
	r := &rank{
		ctx: ctx, c: c, world: c.World(), me: me, n: n, next: (me + 1) % n, prev: (me + n - 1) % n,
		brief: brief, shared: shared, tc: tc, send: send,
	}
	r.rng, r.common = r.stream(me), r.stream(-1)
	return r
}

// stream returns a generator that depends only on the seed, the case and id.
func (r *rank) stream(id int) *rand.Rand {
	return rand.New(rand.NewPCG(opts.Seed+uint64(r.n)<<32, uint64(crc32.ChecksumIEEE([]byte(r.tc.name)))<<32+uint64(id)))
}

// runCase runs the case, closes what it made and says whether it passed.
func (r *rank) runCase() bool {
	var wg sync.WaitGroup
	r.spawn(&wg, func() {
		equal("Nbrhd's size", r.c.Nbrhd().Size(), r.brief.Nbrhd[r.me])
		r.tc.run(r)
		if r.tc.has(ownClient) {
			ok(r.c.Close(r.ctx))
			return
		}
		r.barrier()
		for _, cleanup := range slices.Backward(r.cleanups) {
			ok(cleanup())
		}
	})
	wg.Wait()
	r.send(report{r.me, reportDone, ""})
	return !r.Failed()
}

func (r *rank) spawn(wg *sync.WaitGroup, fn func()) {
	wg.Go(func() {
		defer func() {
			if cause := recover(); cause != nil {
				r.Errorf("%v", cause)
			}
		}()
		fn()
	})
}

// together runs fn on count goroutines and waits for them.
func (r *rank) together(count int, fn func(g int)) {
	var wg sync.WaitGroup
	for g := range count {
		r.spawn(&wg, func() { fn(g) })
	}
	wg.Wait()
	if r.Failed() {
		r.FailNow()
	}
}

func (r *rank) Logf(format string, args ...any) {
	r.send(report{r.me, reportLog, fmt.Sprintf(format, args...)})
}

func (r *rank) Errorf(format string, args ...any) {
	const mostReported = 5
	if r.failures.Add(1) <= mostReported {
		r.send(report{r.me, reportFail, fmt.Sprintf(format, args...) + "\n\tat " + callers()})
	}
}

func (r *rank) Failed() bool { return r.failures.Load() > 0 }

func (r *rank) FailNow() {
	if !r.Failed() {
		r.Errorf("failed")
	}
	runtime.Goexit()
}

// callers lists the lines that led here, leaving out Go's runtime and this file.
func callers() string {
	pcs := make([]uintptr, 48)
	frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs)])
	var lines []string
	for more := true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		if file := path.Base(f.File); strings.Contains(f.Function, "gogex") && file != "rank_test.go" {
			lines = append(lines, fmt.Sprintf("%s:%d", file, f.Line))
		}
	}
	return strings.Join(lines, " < ")
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	ok(err)
	return value
}

func errOf[T any](_ T, err error) error { return err }

func assert(holds bool, format string, args ...any) {
	if !holds {
		panic(fmt.Sprintf(format, args...))
	}
}

func equal[T comparable](what string, got, want T) {
	if got != want {
		panic(fmt.Sprintf("%s: got %v, want %v", what, got, want))
	}
}

func same[T comparable](what string, got, want []T) {
	equal(what+": length", len(got), len(want))
	if bytes.Equal(bytesOf(got), bytesOf(want)) { // far quicker than the loop, above all under -race
		return
	}
	for i := range got {
		if got[i] != want[i] {
			panic(fmt.Sprintf("%s: element %d of %d is %v, want %v", what, i, len(got), got[i], want[i]))
		}
	}
}

func allEqual[T comparable](what string, got []T, want T) {
	if len(got) == 0 || got[0] == want && bytes.Equal(bytesOf(got[1:]), bytesOf(got[:len(got)-1])) {
		return
	}
	for i := range got {
		if got[i] != want {
			panic(fmt.Sprintf("%s: element %d of %d is %v, want %v", what, i, len(got), got[i], want))
		}
	}
}

// refused expects an error that wraps target, if there is one, and whose text holds each mention, in any case.
func (r *rank) refused(err, target error, mentions ...any) {
	if err == nil {
		r.Errorf("no error; want %v, mentioning %v", target, mentions)
		return
	}
	if target != nil && !errors.Is(err, target) {
		r.Errorf("error %q is not %q", err, target)
	}
	for _, mention := range mentions {
		if !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(fmt.Sprint(mention))) {
			r.Errorf("error %q does not mention %v", err, mention)
		}
	}
}

func (r *rank) panics(what string, fn func()) {
	defer func() {
		if recover() == nil {
			r.Errorf("%s did not panic", what)
		}
	}()
	fn()
}

func (r *rank) barrier() { ok(r.world.Barrier(r.ctx)) }

func (r *rank) wait(e gex.Event) error { return e.Wait(r.ctx) }

// batch runs fn on a new Batch and waits for it.
func (r *rank) batch(fn func(b *gex.Batch)) error {
	b := r.c.NewBatch()
	fn(b)
	return b.Wait(r.ctx)
}

// maps reports whether this rank should have load/store access to the segments that owner allocates.
func (r *rank) maps(owner int) bool {
	_, near := r.c.Nbrhd().RankOf(owner)
	return owner == r.me || near && r.brief.Mapped
}

// register makes a handler that lasts for the case.
func (r *rank) register(name string, fn func(h *gex.Handler, m *am.Message)) *gex.Handler {
	h := must(r.world.Register(r.ctx, name, fn))
	r.cleanups = append(r.cleanups, func() error { return h.Close(r.ctx) })
	return h
}

// alloc makes an array that lasts for the case.
func alloc[T any](r *rank, n int) *gex.Array[T] { return allocOn[T](r, mk.Host, n) }

func allocOn[T any](r *rank, kind *mk.Kind, n int) *gex.Array[T] {
	a := must(gex.Alloc[T](r.ctx, r.world, kind, n))
	r.cleanups = append(r.cleanups, func() error { return a.Close(r.ctx) })
	return a
}

// gather returns every rank's value.
func gather[T any](r *rank, mine T) []T {
	all := make([]T, r.n)
	ok(coll.AllGather(r.ctx, r.world, all, []T{mine}))
	return all
}

// A gate orders ranks without using a team's collectives, so it works beside pending ones and on a broken team.
type gate struct {
	r      *rank
	counts *gex.Array[uint64] // one for each sender
	seen   []uint64
}

func (r *rank) newGate() *gate { return &gate{r, alloc[uint64](r, r.n), make([]uint64, r.n)} }

// notify lets one await on rank to return.
func (g *gate) notify(to int) { must(gex.FetchAdd(g.r.c, g.counts.At(to, g.r.me), 1)) }

func (g *gate) await(from int) {
	g.seen[from]++
	must(gex.WaitUntil(g.r.ctx, g.r.c, g.counts.At(g.r.me, from), gex.GE, g.seen[from]))
}

// release notifies every other rank.
func (g *gate) release() {
	for to := range g.r.n {
		if to != g.r.me {
			g.notify(to)
		}
	}
}

// meet is a barrier.
func (g *gate) meet() {
	g.release()
	for from := range g.r.n {
		if from != g.r.me {
			g.await(from)
		}
	}
}

// pattern returns n bytes that depend on each key and do not repeat.
func pattern(n int, keys ...int) []byte {
	x := uint64(1)
	for _, key := range keys {
		x = (x + uint64(key)) * 0x9e3779b97f4a7c15
	}
	data := make([]byte, n+7)
	for at := 0; at < n; at += 8 {
		x = x*6364136223846793005 + 1442695040888963407
		binary.LittleEndian.PutUint64(data[at:], x^x>>32)
	}
	return data[:n:n]
}

func filled[T any](n int, value T) []T { return slices.Repeat([]T{value}, n) }
