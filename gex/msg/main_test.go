package msg_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/gex/msg"
	"github.com/gogex/gogex/internal/testing/testenv"
)

// A rank is one of a test's job, with a mailbox on the world.
type rank struct {
	ctx context.Context
	c   *gex.Client
	m   *msg.Mailbox
	me  int

	failure error // that it ends with, leaving the mailbox open
}

// roles are what this binary runs as a rank, by its first argument.
var roles = map[string]func(*rank){}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		gex.Main(program(roles[os.Args[1]]))
		return
	}
	testenv.Main(m)
}

// program opens a mailbox for run, and closes it afterwards. Checks fail by a panic.
func program(run func(*rank), opts ...msg.Option) func(context.Context, *gex.Client) error {
	return func(ctx context.Context, c *gex.Client) error {
		r := &rank{ctx: ctx, c: c}
		r = r.on(c.World(), opts...)
		if run(r); r.failure != nil {
			return r.failure
		}
		return r.m.Close(ctx)
	}
}

func onRanksOf(t *testing.T, ranks int, run func(*rank), opts ...msg.Option) {
	t.Helper()
	gextest.Run(t, ranks, program(func(r *rank) {
		var cancel func()
		r.ctx, cancel = context.WithTimeout(r.ctx, time.Minute)
		defer cancel()
		run(r)
	}, opts...))
}

// on returns the rank with a new mailbox on a team.
func (r *rank) on(team *gex.Team, opts ...msg.Option) *rank {
	return &rank{ctx: r.ctx, c: r.c, m: must(msg.Open(r.ctx, team, opts...)), me: team.Rank()}
}

func (r *rank) barrier() { ok(r.c.World().Barrier(r.ctx)) }

// briefly returns a context that ends soon.
func (r *rank) briefly() context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
	context.AfterFunc(ctx, cancel)
	return ctx
}

func (r *rank) send(to, tag, value int) { ok(msg.Send(r.ctx, r.m, to, tag, []int{value})) }

// expect receives one number.
func (r *rank) expect(from, tag, want int) {
	var got [1]int
	status := must(msg.Recv(r.ctx, r.m, from, tag, got[:]))
	check(got[0] == want && status.Len == 1, "from %d with tag %d: got %d and %+v, want %d", from, tag, got[0], status, want)
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	ok(err)
	return v
}

func errorOf[T any](_ T, err error) error { return err }

func check(holds bool, format string, args ...any) {
	if !holds {
		panic(fmt.Errorf(format, args...))
	}
}

// fails checks that err has some text, and is want unless that is nil.
func fails(err, want error, text string) {
	check(err != nil && (want == nil || errors.Is(err, want)) && strings.Contains(err.Error(), text),
		"got error %v, want %v with %q", err, want, text)
}
