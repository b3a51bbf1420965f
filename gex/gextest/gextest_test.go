package gextest_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/mk"
)

// recorder is a test that may fail without failing the real one.
type recorder struct {
	testing.TB
	timeout time.Duration
	mu      sync.Mutex
	fatal   string // the last message
	skipped atomic.Bool
	wentOn  bool // Run returned
}

func (r *recorder) Fatalf(format string, args ...any) { r.Fatal(fmt.Sprintf(format, args...)) }
func (r *recorder) Skipped() bool                     { return r.skipped.Load() }

func (r *recorder) Deadline() (time.Time, bool) {
	return time.Now().Add(cmp.Or(r.timeout, 30*time.Second)), true
}

func (r *recorder) Fatal(args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fatal = fmt.Sprint(args...)
	runtime.Goexit()
}

func (r *recorder) SkipNow() {
	r.skipped.Store(true)
	runtime.Goexit()
}

func (r *recorder) run(ranks int, fn func(context.Context, *gex.Client) error, opts ...gextest.Option) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		gextest.Run(r, ranks, fn, opts...)
		r.wentOn = true
	}()
	<-done
}

// wantFatal checks that the test was stopped by a message with this opening and these other parts.
func (r *recorder) wantFatal(t *testing.T, opening string, parts ...string) {
	t.Helper()
	if r.wentOn || !strings.HasPrefix(r.fatal, opening) {
		t.Fatalf("want the test stopped with %q, got: %s", opening, r.fatal)
	}
	for _, part := range parts {
		if !strings.Contains(r.fatal, part) {
			t.Errorf("want %q in: %s", part, r.fatal)
		}
	}
}

// onRank1 returns a job in which rank 1 calls fail while the others wait for it.
func onRank1(fail func() error) func(context.Context, *gex.Client) error {
	return func(ctx context.Context, c *gex.Client) error {
		if _, err := gex.Alloc[int](ctx, c.World(), mk.Host, 8); err != nil {
			return err
		}
		if c.Rank() == 1 {
			return fail()
		}
		return c.World().Barrier(ctx)
	}
}

func TestEveryRankRunsOnceAndIsClosed(t *testing.T) {
	var calls [5]int
	var clients [5]*gex.Client
	gextest.Run(t, 5, func(ctx context.Context, c *gex.Client) error {
		calls[c.Rank()]++
		clients[c.Rank()] = c
		return c.World().Barrier(ctx)
	})
	if calls != [5]int{1, 1, 1, 1, 1} {
		t.Fatalf("calls on each rank: %v", calls)
	}
	for rank, c := range clients {
		if _, err := gex.NewSegment[int](c, mk.Host, 1); !errors.Is(err, gex.ErrClosed) {
			t.Errorf("using rank %d's client after Run: %v, want ErrClosed", rank, err)
		}
	}
}

func TestFirstFailureStopsTheJobAndIsReportedFirst(t *testing.T) {
	for name, c := range map[string]struct {
		fail        func(testing.TB) error
		want, stack string
	}{
		"error":     {fail: func(testing.TB) error { return errors.New("boom") }, want: "boom"},
		"cancelled": {fail: func(testing.TB) error { return context.Canceled }, want: "context canceled"},
		"panic":     {fail: func(testing.TB) error { panic("boom") }, want: "panic: boom", stack: "gextest_test.go"},
		"fatal":     {fail: func(t testing.TB) error { t.Fatal("boom"); return nil }, want: "stopped by t.Fatal"},
	} {
		t.Run(name, func(t *testing.T) {
			r := &recorder{TB: t}
			r.run(4, onRank1(func() error { return c.fail(r) }))
			r.wantFatal(t, "gextest: rank 1: "+c.want, c.stack)
			if strings.Contains(r.fatal, "still running") {
				t.Errorf("the other ranks were not released: %s", r.fatal)
			}
		})
	}
}

func TestLaterFailuresFollowUnlessTheyEchoTheCancellation(t *testing.T) {
	r := &recorder{TB: t}
	r.run(3, func(ctx context.Context, c *gex.Client) error {
		if c.Rank() == 2 {
			return errors.New("first")
		}
		<-ctx.Done()
		if c.Rank() == 0 {
			return errors.New("second")
		}
		return ctx.Err()
	})
	if want := "gextest: rank 2: first\nthen rank 0: second"; r.fatal != want {
		t.Errorf("got %q, want %q", r.fatal, want)
	}
}

func TestSkipOnOneRankSkipsTheTest(t *testing.T) {
	r := &recorder{TB: t}
	r.run(3, onRank1(func() error { r.SkipNow(); return nil }))
	if r.fatal != "" || r.wentOn {
		t.Errorf("want the test stopped without failure; it went on: %v, failed with: %q", r.wentOn, r.fatal)
	}
}

func TestLeavingOutACollectiveFails(t *testing.T) {
	r := &recorder{TB: t}
	r.run(3, onRank1(func() error { return nil }))
	r.wantFatal(t, "gextest: rank ", gex.ErrMismatch.Error())
}

func TestMismatchFoundByCloseFails(t *testing.T) {
	r := &recorder{TB: t}
	r.run(2, func(ctx context.Context, c *gex.Client) error {
		coll.BroadcastNB(c.World(), []int{1}, c.Rank()) // each takes itself for the root, and neither waits
		return nil
	})
	r.wantFatal(t, "gextest: rank ", "closing the client", gex.ErrMismatch.Error())
}

func waitForever(release <-chan struct{}) error {
	<-release
	return nil
}

func TestHangIsReportedWithStacks(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	r := &recorder{TB: t, timeout: 2 * time.Second}
	r.run(2, func(ctx context.Context, c *gex.Client) error {
		if c.Rank() == 1 {
			return waitForever(release)
		}
		return c.World().Barrier(ctx)
	})
	r.wantFatal(t, "gextest: rank 0: is still running just before the test's deadline")
	rank0, rank1, _ := strings.Cut(r.fatal, "then rank 1")
	if !strings.Contains(rank0, "Barrier") || strings.Contains(rank0, "waitForever") || !strings.Contains(rank1, "waitForever") {
		t.Errorf("want each rank with its own stack, got: %s", r.fatal)
	}
}

func TestRankThatIgnoresItsContextIsReleasedByClose(t *testing.T) {
	var released atomic.Bool
	r := &recorder{TB: t}
	r.run(2, func(ctx context.Context, c *gex.Client) error {
		if c.Rank() == 1 {
			return errors.New("boom")
		}
		defer released.Store(true)
		word, err := gex.NewSegment[uint64](c, mk.Host, 1)
		if err == nil {
			_, err = gex.WaitUntil(context.WithoutCancel(ctx), c, word.At(0), gex.EQ, 1)
		}
		return err
	})
	r.wantFatal(t, "gextest: rank 1: boom", "then rank 0: is still running", "WaitUntil")
	if !released.Load() {
		t.Error("rank 0 is still waiting")
	}
}

func TestBadJobsAreRefused(t *testing.T) {
	never := func(context.Context, *gex.Client) error { return errors.New("the job ran") }
	r := &recorder{TB: t}
	r.run(0, never)
	r.wantFatal(t, "gextest: starting a job of 0 ranks")
	r = &recorder{TB: t}
	r.run(2, never, gextest.WithConfig(gex.Config{Conduit: "pigeon"}))
	r.wantFatal(t, "gextest: starting a job of 2 ranks", "pigeon")
}

func TestNothingLeaks(t *testing.T) {
	jobs := func() {
		gextest.Run(t, 3, func(ctx context.Context, c *gex.Client) error {
			_, err := gex.Alloc[int](ctx, c.World(), mk.Host, 8)
			return err
		})
		for _, fail := range []func() error{
			func() error { return errors.New("boom") },
			func() error { panic("boom") },
			func() error { runtime.Goexit(); return nil },
		} {
			(&recorder{TB: t}).run(3, onRank1(fail))
		}
	}
	descriptors := func() int {
		if runtime.GOOS != "linux" { // only wine has the folder, and it lists three pipes of wine's for each of Go's threads
			return 0
		}
		entries, err := os.ReadDir("/proc/self/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(entries)
	}
	goroutines := runtime.NumGoroutine()
	jobs() // Go's poller opens descriptors of its own on first use
	before := descriptors()
	for range 3 {
		jobs()
	}
	if after := descriptors(); after > before {
		t.Errorf("open descriptors went from %d to %d", before, after)
	}
	for start := time.Now(); runtime.NumGoroutine() > goroutines; time.Sleep(time.Millisecond) {
		if time.Since(start) > 10*time.Second {
			stacks := make([]byte, 1<<20)
			t.Fatalf("goroutines went from %d to %d:\n%s", goroutines, runtime.NumGoroutine(), stacks[:runtime.Stack(stacks, true)])
		}
	}
}
