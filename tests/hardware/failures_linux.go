package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/mk"
)

// A way prepares an AllReduce of b on every rank, and returns what enqueues it.
type way func(ctx context.Context, m *member, b mk.Buf[float32]) (enqueue func() error)

func eagerly(_ context.Context, m *member, b mk.Buf[float32]) func() error {
	return func() error { return ccl.AllReduce(m.comm, b, b, gex.Sum, m.stream) }
}

// kill has the last rank die while its memory is mapped and the others' streams wait for it.
func kill(prepare way) func(context.Context, *worker) {
	return func(ctx context.Context, w *worker) {
		m, b := w.warm(ctx)
		got := m.strand(ctx, prepare(ctx, m, b), func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
		if dead := (*gex.PeerError)(nil); !errors.As(got, &dead) || dead.Rank != w.Size()-1 {
			unexpected("the stream that waited for a killed rank", got, "a *gex.PeerError that names it")
		}
		w.step("Shrink")
		m.startAgain(ctx, b, must(w.World().Shrink(ctx)))
	}
}

func abort(prepare way) func(context.Context, *worker) {
	return func(ctx context.Context, w *worker) {
		m, b := w.warm(ctx)
		if got := m.strand(ctx, prepare(ctx, m, b), m.comm.Abort); !errors.Is(got, gex.ErrClosed) {
			unexpected("the aborted communicator", got, "gex.ErrClosed")
		}
		m.startAgain(ctx, b, w.World())
	}
}

func unexpected(what string, got error, want string) {
	check(fmt.Errorf("%s gave %s, want %s", what, fmt.Sprint(got), want))
}

// warm returns a communicator that has been used, and a buffer for one more call.
func (w *worker) warm(ctx context.Context) (*member, mk.Buf[float32]) {
	m := w.join(ctx, w.World())
	m.sample(ctx)
	return m, upload(w.kind, make([]float32, 1001))
}

// sample checks each collective once.
func (m *member) sample(ctx context.Context) { compare(ctx, m, to[float32], gex.Sum, inSegment, 1001) }

// strand has all ranks but the last enqueue an AllReduce, which the last answers with fail. It returns how that ended.
func (m *member) strand(ctx context.Context, enqueue func() error, fail func()) error {
	m.step("AllReduce without the last rank")
	if m.Rank() < m.Size()-1 {
		check(enqueue())
		_ = m.team.Barrier(ctx) // the last rank may be dead before this one has left it
		return m.stream.Sync(ctx)
	}
	check(m.team.Barrier(ctx))
	time.Sleep(50 * time.Millisecond) // for the others' calls to reach the device
	fail()
	return m.comm.Err()
}

// startAgain gives up a broken communicator, and checks that the device still serves a new one.
func (m *member) startAgain(ctx context.Context, b mk.Buf[float32], team *gex.Team) {
	m.step("Close of the broken communicator")
	_ = m.close(ctx) // it repeats the cause
	check(b.Free())
	m = m.join(ctx, team)
	m.sample(ctx)
	check(m.close(ctx))
}
