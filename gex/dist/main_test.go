package dist_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

// With an argument, the test binary is a rank of one of the programs.
func TestMain(m *testing.M) {
	if flag.Parse(); flag.NArg() > 0 {
		gex.Main(func(ctx context.Context, c *gex.Client) error {
			programs[flag.Arg(0)](&rank{ctx, c, c.World(), c.Rank()})
			return nil
		})
		return
	}
	testenv.Main(m)
}

// A rank fails its test by panicking.
type rank struct {
	ctx   context.Context
	c     *gex.Client
	world *gex.Team
	me    int
}

func run(t *testing.T, ranks int, fn func(r *rank), opts ...gextest.Option) {
	t.Helper()
	gextest.Run(t, ranks, func(ctx context.Context, c *gex.Client) error {
		fn(&rank{ctx, c, c.World(), c.Rank()})
		return nil
	}, opts...)
}

// array makes one on the host, on a grid of its own.
func array[T any](r *rank, axes ...dist.Axis) *dist.Array[T] {
	return must(dist.New[T](r.ctx, must(dist.NewGrid(r.ctx, r.world, make([]int, len(axes))...)), mk.Host, axes...))
}

func whole[T any](a *dist.Array[T]) []T {
	all := make([]T, a.Bounds().Len())
	ok(a.Get(all, a.Bounds()))
	return all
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

func errOf[T any](_ T, err error) error { return err }

// prints checks a value by its text.
func prints(got any, want string) {
	if text := fmt.Sprint(got); text != want {
		panic(fmt.Sprintf("got %.500s, want %.500s", text, want))
	}
}

// refused expects an error that wraps target, if there is one, and has each mention.
func refused(err, target error, mentions ...string) {
	if err == nil || target != nil && !errors.Is(err, target) {
		panic(fmt.Sprintf("got %v, want %v with %q", err, target, mentions))
	}
	for _, mention := range mentions {
		if !strings.Contains(err.Error(), mention) {
			panic(fmt.Sprintf("%q does not mention %q", err, mention))
		}
	}
}
