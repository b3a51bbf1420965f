// Package blocks is the scope in which the docs' Go blocks compile. The test in blocks_test.go of package project adds
// them to this file, by an overlay. A block that needs another import or variable gets it here.
package blocks

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/conduit/conduittest"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/clique"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/dist"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/gex/msg"
	"github.com/gogex/gogex/gex/rpc"
	"github.com/gogex/gogex/internal/testing/testguest"
	"github.com/gogex/gogex/internal/testing/testnet"
	"github.com/gogex/gogex/internal/testing/testslurm"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/emu"
	"github.com/gogex/gogex/mk/mktest"
)

// These keep the imports when no block uses them.
var _ = []any{
	errors.Is, fs.ErrNotExist, strings.Cut, time.Sleep, am.MaxArgs, ccl.NewComm, clique.NewCache, coll.Broadcast[int], rpc.Register[int, int],
	dist.NewGrid, msg.Open, testguest.New, testnet.New, testslurm.New, mktest.Run,
}

// What fragments take for granted. They are compiled and not run.
var (
	t                    *testing.T
	ctx                  context.Context
	c                    *gex.Client
	comm                 *ccl.Comm
	team                 *gex.Team
	kind                 *mk.Kind
	stream               *mk.Stream
	buf, gradient        mk.Buf[float32]
	field                *dist.Array[float64]
	sweep                func(dist.Box)
	n, next              int
	gexrun, program, dir string
	iterate, checkpoint  func(context.Context, *gex.Team) error
	createSegment        = func(mk.SegmentCreateArgs) (mk.Memory, error) { return mk.Memory{}, nil }
	destroySegment       = func(mk.SegmentDestroyArgs) error { return nil }
	copySpan             = func(mk.Device, mk.Span, mk.Span) error { return nil }
)

// A pattern is a block of the memory model. Its parameters are the names that the page introduces.
type pattern func(ctx context.Context, c *gex.Client, me int, data *gex.Array[int], flag *gex.Array[uint64],
	device *gex.Array[int], s *mk.Stream, pinned mk.Buf[int])

// By the page and line of their blocks.
var (
	patterns = map[string]pattern{}
	programs = map[string]func(){}
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func want(got, want int) {
	if got != want {
		fmt.Printf("wrong value: got %d, want %d\n", got, want)
		os.Exit(1)
	}
}

func TestMain(m *testing.M) {
	if main := programs[os.Getenv("BLOCK")]; main != nil {
		main()
		return
	}
	m.Run()
}

func TestPattern(t *testing.T) {
	for _, config := range []gex.Config{{RMAOverMessages: true}, {}, {Conduit: "udp", UDPInterface: "lo"}} {
		gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
			kind := must(emu.Open(c.Rank(), emu.Options{}))
			data, flag := must(gex.Alloc[int](ctx, c.World(), mk.Host, 1)), must(gex.Alloc[uint64](ctx, c.World(), mk.Host, 1))
			device, pinned := must(gex.Alloc[int](ctx, c.World(), kind, 1)), must(mk.AllocPinned[int](kind, 1))
			pinned.Local()[0] = 42
			patterns[os.Getenv("BLOCK")](ctx, c, c.Rank(), data, flag, device, must(kind.NewStream()), pinned)
			check(device.Close(ctx))
			return kind.Close()
		}, gextest.WithConfig(config))
	}
}
