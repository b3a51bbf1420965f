package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/diag/benchfmt"
	"github.com/gogex/gogex/internal/sys/raw"
)

// corrupted changes the last element that one rank's operation received, just before the check.
type corrupted struct{ operation }

func (c corrupted) check(n int) error {
	c.operation.(interface{ corrupt() }).corrupt()
	return c.operation.check(n)
}

func (b byteBuffers) corrupt()    { b.dst[len(b.dst)-1] ^= 1 }
func (c *collective[T]) corrupt() { c.dst[len(c.dst)-1]++ }
func (f *fetchAdd) corrupt()      { f.counter.Local()[0]++; f.last++ }
func (k *kindCopy) corrupt()      { k.to.Local()[len(k.dst)-1] ^= 1 }
func (b *barrier) corrupt()       { b.seen-- }

func (c *calls[T]) corrupt()         { raw.Bytes(*c.first.Load())[len(c.src)-1] ^= 1 }
func (d *deviceBuffers[T]) corrupt() { d.windows[0].deviceDst.Local()[len(d.dst)-1]++ }

// lazy does its work in the warm-up, and none in the timed pass.
type lazy struct {
	operation
	warm bool
}

func (l *lazy) loop(ctx context.Context, n int) error {
	if l.warm {
		return nil
	}
	l.warm = true
	return l.operation.loop(ctx, n)
}

// runSpoiled runs b on 2 ranks, each with its operation wrapped by spoil, and returns the first error.
func runSpoiled(t *testing.T, b benchmark, spoil func(op operation, rank int) operation, flags ...string) error {
	t.Helper()
	opts, err := parseOptions(append(strings.Fields("-b 5000 -e 5000 -n 3 -w 3 -idle 1ms"), flags...), 2)
	if err != nil {
		t.Fatal(err)
	}
	open := b.open
	b.open = func(ctx context.Context, j *job) (operation, error) {
		op, err := open(ctx, j)
		return spoil(op, j.team.Rank()), err
	}
	deadline, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	clients, err := gex.InitAll(deadline, 2, gex.Config{})
	if err != nil {
		t.Fatal(err)
	}
	ctx, fail := context.WithCancelCause(deadline)
	defer fail(nil)
	var ranks sync.WaitGroup
	for _, c := range clients {
		ranks.Go(func() {
			if err := sweep(ctx, c, opts, b, func(r benchfmt.Result) { t.Errorf("reported %+v", r) }); err != nil {
				fail(err)
			}
			_ = c.Close(deadline) // the team is broken by now
		})
	}
	ranks.Wait()
	return context.Cause(ctx)
}

func TestCorruptedDataIsNoticed(t *testing.T) {
	receivers := map[string][]int{
		"put": {1}, "put-flood": {1}, "put-fan-in": {1}, "get": {0}, "get-flood": {0}, "broadcast": {1}, "reduce": {0},
		"copy": {1}, "copy-pull": {1}, "copy-flood": {1}, "copy-column": {1}, "copy-pages": {1}, "gather": {0}, "exscan": {1},
		"ccl-broadcast": {1}, "ccl-reduce": {0}, "rpc-floats": {1}, "rpc-bytes": {1}, "rpc-post": {1},
	}
	for _, b := range benchmarks {
		victims, ok := receivers[b.name]
		if !ok {
			victims = []int{0, 1}
		}
		for _, victim := range victims {
			err := runSpoiled(t, b, func(op operation, rank int) operation {
				if rank == victim {
					return corrupted{op}
				}
				return op
			})
			if !errors.Is(err, errWrongData) || !strings.Contains(err.Error(), fmt.Sprintf("on rank %d: ", victim)) {
				t.Errorf("%s, corrupted on rank %d: got %v", b.name, victim, err)
			}
		}
	}
}

func TestWarmUpDataDoesNotCount(t *testing.T) {
	for _, b := range benchmarks {
		err := runSpoiled(t, b, func(op operation, _ int) operation { return &lazy{operation: op, warm: b.measureCPU} })
		if !errors.Is(err, errWrongData) {
			t.Errorf("%s, with a timed loop that did nothing: got %v", b.name, err)
		}
	}
}

func TestCorruptedDataIsNoticedInPlace(t *testing.T) {
	for _, b := range deviceCollectives {
		err := runSpoiled(t, b, func(op operation, _ int) operation { return corrupted{op} }, "-in-place", "-bench", b.name)
		if !errors.Is(err, errWrongData) {
			t.Errorf("%s: got %v", b.name, err)
		}
	}
}
