package gextest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
)

func TestAbortFailsOnlyItsTest(t *testing.T) {
	var returned atomic.Bool
	abort := func(c *gex.Client) {
		c.Abortf(3, "bad input %d", 7)
		returned.Store(true)
	}
	// The ranks wait as programs that expect Abort to end them may: with no context that ends.
	wait := func(c *gex.Client) error { return c.World().Barrier(context.Background()) }
	for name, on1 := range map[string]func(c *gex.Client, h *gex.Handler) error{
		"its goroutine": func(c *gex.Client, _ *gex.Handler) error { abort(c); return wait(c) },
		"with a deferred Close": func(c *gex.Client, h *gex.Handler) error {
			defer func() { _ = h.Close(context.Background()) }()
			abort(c)
			return wait(c)
		},
		"another goroutine": func(c *gex.Client, _ *gex.Handler) error {
			go abort(c)
			_, err := c.World().Subteam(context.Background(), "never", []int{0, 1})
			return err
		},
		"a handler": func(c *gex.Client, h *gex.Handler) error {
			err := h.Request(1, nil)
			if err == nil {
				_, err = c.World().Subteam(context.Background(), "never", []int{0, 1})
			}
			return err
		},
		"a handler in the background": func(_ *gex.Client, _ *gex.Handler) error { return errors.New("rank 1 must not poll") },
	} {
		t.Run(name, func(t *testing.T) {
			r := &recorder{TB: t}
			var clients [3]*gex.Client
			r.run(3, func(ctx context.Context, c *gex.Client) error {
				clients[c.Rank()] = c
				h, err := c.World().Register(ctx, "abort", func(*gex.Handler, *am.Message) { abort(c) })
				switch background := strings.HasSuffix(name, "background"); {
				case err != nil:
					return err
				case background && c.Rank() == 1:
					<-ctx.Done()
					return ctx.Err()
				case background && c.Rank() == 0:
					return errors.Join(h.Request(1, nil), wait(c))
				case c.Rank() == 1:
					return on1(c, h)
				}
				return wait(c)
			})
			if want := "gextest: rank 1: aborted with code 3: bad input 7"; r.fatal != want || returned.Load() {
				t.Errorf("got %q, want %q; Abortf returned: %v", r.fatal, want, returned.Load())
			}
			for rank, c := range clients {
				if err := wait(c); !errors.Is(err, gex.ErrClosed) {
					t.Errorf("rank %d's client gives %v, want ErrClosed", rank, err)
				}
			}
			gextest.Run(t, 2, func(_ context.Context, c *gex.Client) error { return wait(c) })
		})
	}
}

func TestOnlyTheFirstAbortIsReported(t *testing.T) {
	for _, code := range []int{0, 2} {
		r := &recorder{TB: t}
		r.run(4, func(_ context.Context, c *gex.Client) error { c.Abort(code); return nil })
		r.wantFatal(t, "gextest: rank ", fmt.Sprint("aborted with code ", code))
		if strings.Contains(r.fatal, "\n") {
			t.Errorf("want one line, got %q", r.fatal)
		}
	}
}

func TestPanicInAHandlerFailsOnlyItsTest(t *testing.T) {
	r := &recorder{TB: t}
	r.run(2, func(ctx context.Context, c *gex.Client) error {
		h, err := c.World().Register(ctx, "boom", func(*gex.Handler, *am.Message) { panic("boom") })
		if err == nil && c.Rank() == 0 {
			time.Sleep(20 * time.Millisecond) // so that rank 1 has stopped polling
			err = h.Request(1, nil)
		}
		<-ctx.Done()
		return err
	})
	r.wantFatal(t, "gextest: rank 1: panic in a handler: boom", "abort_test.go")
}

func TestHandlersThatAreAllStuckFailOnlyTheirTest(t *testing.T) {
	var mu sync.Mutex
	mu.Lock()
	defer mu.Unlock()
	r := &recorder{TB: t, timeout: 8 * time.Second}
	r.run(1, func(ctx context.Context, c *gex.Client) error {
		h, err := c.World().Register(ctx, "locker", func(*gex.Handler, *am.Message) {
			mu.Lock()
			defer mu.Unlock()
		})
		if err != nil {
			return err
		}
		b := c.NewBatch()
		h.RequestNBI(b, 0, nil)
		_ = b.Wait(ctx)
		<-ctx.Done()
		return ctx.Err()
	}, gextest.WithConfig(gex.Config{PeerTimeout: 200 * time.Millisecond}))
	r.wantFatal(t, "gextest: rank 0: ", "is stuck in sync.Mutex.Lock")
}
