package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func init() {
	maps.Copy(cases, map[string]program{
		"post-lengths": postedLengths, "post-trees": postedTrees, "post-outside": postsThatLeaveTheTeam, "post-by-call": postsByACall,
		"post-errors": postedErrors, "post-apart": funcsQuiesceApart, "post-blocking": postedCallsThatBlock, "post-close": closingWithPosts,
	})
}

type none = struct{}

// action registers a function that has no result, and lets no member go on until all may use what it is stored in.
func action[T any](ctx context.Context, t *gex.Team, into **Func[T, none], fn func(ctx context.Context, from int, v T) error) {
	*into = must(Register(ctx, t, "action", func(ctx context.Context, from int, v T) (none, error) { return none{}, fn(ctx, from, v) }))
	must(0, t.Barrier(ctx))
}

func total(ctx context.Context, t *gex.Team, n *atomic.Int64) int64 {
	return must(coll.AllReduceVal(ctx, t, n.Swap(0), gex.Sum))
}

func postedLengths(ctx context.Context, c *gex.Client) error {
	sizes := []int{0, 1, 127, 128, batchBytes - 4, batchBytes - 3, batchBytes - 2, 3, batchBytes, am.MaxMedium, 1<<20 + 1, 5}
	content := func(from, size int) []byte {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(from), byte(size)}).Read(data)
		return data
	}
	var f *Func[[]byte, none]
	var sum atomic.Int64
	action(ctx, c.World(), &f, func(_ context.Context, from int, data []byte) error {
		check(bytes.Equal(data, content(from, len(data))), "%d bytes arrived changed", len(data))
		sum.Add(1 + int64(len(data)))
		return nil
	})
	want := int64(0)
	for _, size := range sizes {
		for rank := range c.Size() {
			data := content(c.Rank(), size)
			must(0, f.Post(ctx, rank, data))
			clear(data)
			want += 1 + int64(size)
		}
	}
	must(0, f.Quiesce(ctx))
	check(sum.Load() == want, "%d bytes and posts arrived, want %d", sum.Load(), want)
	return f.Close(ctx)
}

// A node of a seeded tree. Its seed settles how many children it has, and where and how they are started.
type node struct {
	Seed  uint64
	Depth int
}

func (n node) children() (children []node) {
	random := rand.New(rand.NewPCG(n.Seed, 0))
	for range min(n.Depth, 1) * []int{0, 1, 1, 1, 2, 2}[random.IntN(6)] {
		children = append(children, node{random.Uint64(), n.Depth - 1})
	}
	return children
}

func (n node) size() int64 {
	size := int64(1)
	for _, child := range n.children() {
		size += child.size()
	}
	return size
}

func postedTrees(outer context.Context, c *gex.Client) error {
	var funcs [3]*Func[node, none]
	var visited atomic.Int64
	for i := range funcs {
		action(outer, c.World(), &funcs[i], func(ctx context.Context, _ int, n node) error {
			if n.Seed%61 == 0 {
				time.Sleep(time.Millisecond)
			}
			for _, child := range n.children() {
				random := rand.New(rand.NewPCG(child.Seed, 1))
				f, rank := funcs[random.IntN(3)], random.IntN(c.Size())
				switch ctx := []context.Context{ctx, outer}[random.IntN(2)]; random.IntN(4) {
				case 0:
					must(f.Call(ctx, rank, child))
				default:
					must(0, f.Post(ctx, rank, child))
				}
			}
			visited.Add(1)
			return nil
		})
	}
	for round := range 12 {
		want := int64(0)
		for rank := range round%c.Size() + 1 {
			root := node{uint64(round<<8 + rank), 24}
			if want += root.size(); rank == c.Rank() {
				must(0, funcs[0].Post(outer, next(c.World()), root))
			}
		}
		must(0, funcs[0].Quiesce(outer))
		got := total(outer, c.World(), &visited)
		check(got == want, "round %d visited %d nodes, want %d", round, got, want)
	}
	return errors.Join(funcs[0].Close(outer), funcs[1].Close(outer), funcs[2].Close(outer))
}

// Ranks 1 and 2 have no part in the Quiesce, and yet it waits for what they post.
func postsThatLeaveTheTeam(ctx context.Context, c *gex.Client) error {
	var hop, start *Func[int, none]
	var home atomic.Int64
	action(ctx, c.World(), &hop, func(ctx context.Context, _, left int) error {
		switch time.Sleep(time.Millisecond); left {
		case 0:
			home.Add(1)
			return errors.New("the end")
		case 1:
			return hop.Post(ctx, 0, 0)
		}
		return hop.Post(ctx, 1+left%2, left-1)
	})
	if alone := must(c.World().Split(ctx, -c.Rank(), 0)); alone != nil {
		action(ctx, alone, &start, func(ctx context.Context, _, byCall int) error {
			if byCall == 1 {
				return second(hop.Call(ctx, 1, 6))
			}
			return hop.Post(ctx, 1, 6)
		})
		for byCall := range 2 {
			must(0, start.Post(ctx, 0, byCall))
			checkError(start.Quiesce(ctx), nil, "the end")
			check(home.Swap(0) == 1, "Quiesce returned before the last hop")
		}
		must(0, errors.Join(start.Close(ctx), alone.Close(ctx)))
	}
	checkError(hop.Quiesce(ctx), nil, "the end")
	return hop.Close(ctx)
}

// The callee has long been in Quiesce when the call comes.
func postsByACall(ctx context.Context, c *gex.Client) error {
	var f *Func[bool, none]
	var ran atomic.Int64
	action(ctx, c.World(), &f, func(ctx context.Context, _ int, posted bool) error {
		if !posted {
			return f.Post(ctx, 2, true)
		}
		time.Sleep(20 * time.Millisecond)
		ran.Add(1)
		return nil
	})
	if c.Rank() == 0 {
		time.Sleep(10 * time.Millisecond)
		must(f.Call(ctx, 1, false))
	}
	must(0, f.Quiesce(ctx))
	check(total(ctx, c.World(), &ran) == 1, "Quiesce returned before the post")
	return f.Close(ctx)
}

func postedErrors(ctx context.Context, c *gex.Client) error {
	var f, g *Func[int, none]
	var ran atomic.Int64
	action(ctx, c.World(), &g, func(context.Context, int, int) error { return errors.New("from afar") })
	action(ctx, c.World(), &f, func(ctx context.Context, _, how int) error {
		switch ran.Add(1); how {
		case 1:
			return fmt.Errorf("it is %w", gex.ErrBounds)
		case 2:
			panic("at the disco")
		case 3:
			runtime.Goexit()
		case 4:
			return g.Post(ctx, 0, 0)
		}
		return nil
	})
	for how, text := range []string{1: `post of "action" on rank 2: it is out of bounds`, 2: "panic: at the disco", 3: "Goexit", 4: "from afar"} {
		for i := range 100 {
			if i%40 == 20 && c.Rank() == 1 {
				must(0, f.Post(ctx, 2, how))
			} else {
				must(0, f.Post(ctx, 2, 0))
			}
		}
		if err := f.Quiesce(ctx); how == 0 {
			must(0, err)
		} else {
			checkError(err, []error{1: gex.ErrBounds, 4: nil}[how], text)
		}
		must(0, f.Quiesce(ctx))
		check(total(ctx, c.World(), &ran) == 300, "a failure kept other calls from running")
	}

	ended, cancel := context.WithCancel(ctx)
	cancel()
	checkError(f.Post(ended, 0, 1), context.Canceled, "")
	checkError(f.Post(ctx, 3, 1), gex.ErrBounds, "3 ranks")
	checkError((*Func[int, int])(nil).Post(ctx, 0, 0), nil, "nil")
	checkError(new(Func[int, int]).Quiesce(ctx), nil, "nil")
	var inHandler []error
	h := must(c.World().Register(ctx, "posts", func(*gex.Handler, *am.Message) { inHandler = []error{f.Post(ctx, 0, 1), f.Quiesce(ctx)} }))
	must(0, errors.Join(h.Request(c.Rank(), nil), h.Close(ctx)))
	checkError(inHandler[0], nil, "a handler may make no call")
	checkError(inHandler[1], nil, "a handler may make no call")

	must(0, errors.Join(f.Close(ctx), g.Close(ctx))) // neither repeats what Quiesce has given
	checkError(f.Post(ctx, 0, 0), gex.ErrClosed, "Func is closed")
	checkError(f.Quiesce(ctx), gex.ErrClosed, "Func is closed")
	return f.Close(ctx)
}

func funcsQuiesceApart(ctx context.Context, c *gex.Client) error {
	var f, g *Func[bool, none]
	release := make(chan bool)
	action(ctx, c.World(), &g, func(_ context.Context, _ int, hold bool) error {
		if hold {
			await(ctx, release)
			return errors.New("not f's")
		}
		return nil
	})
	action(ctx, c.World(), &f, func(ctx context.Context, _ int, _ bool) error { return g.Post(ctx, next(c.World()), false) })
	for range 50 {
		must(0, errors.Join(g.Post(ctx, next(c.World()), true), f.Post(ctx, c.Rank(), false)))
	}
	must(0, f.Quiesce(ctx))
	close(release)
	checkError(g.Quiesce(ctx), nil, "not f's")
	return errors.Join(f.Quiesce(ctx), f.Close(ctx), g.Close(ctx))
}

// Each call waits for the last, which is in a batch behind it.
func postedCallsThatBlock(ctx context.Context, c *gex.Client) error {
	const calls = 100
	var f *Func[int, none]
	var all sync.WaitGroup
	all.Add(calls)
	action(ctx, c.World(), &f, func(context.Context, int, int) error {
		all.Done()
		all.Wait()
		return nil
	})
	for i := range calls {
		must(0, f.Post(ctx, next(c.World()), i))
	}
	all.Wait() // with no call that would send what has gathered
	return errors.Join(f.Quiesce(ctx), f.Close(ctx))
}

func closingWithPosts(ctx context.Context, c *gex.Client) error {
	var f *Func[int, none]
	var ran atomic.Int64
	for _, calls := range []int{1, 2000, 3 * maxWorkers} {
		action(ctx, c.World(), &f, func(ctx context.Context, _, _ int) error {
			if ran.Add(1); calls > 2000 {
				<-ctx.Done()
			}
			return nil
		})
		for i := 0; i < calls && c.Rank() == 0; i++ {
			must(0, f.Post(ctx, 1, i))
		}
		err := f.Close(ctx)
		if lost := int64(calls) - total(ctx, c.World(), &ran); lost == 0 || c.Rank() == 2 {
			must(0, err)
		} else if c.Rank() == 0 {
			checkError(err, gex.ErrClosed, "call Quiesce first")
		}
	}
	failed := make(chan bool, 1)
	action(ctx, c.World(), &f, func(ctx context.Context, _, _ int) error {
		failed <- true
		<-ctx.Done()
		return ctx.Err()
	})
	must(0, f.Post(ctx, next(c.World()), 0))
	await(ctx, failed)
	checkError(f.Close(ctx), gex.ErrClosed, "call Quiesce first")
	action(ctx, c.World(), &f, func(context.Context, int, int) error {
		failed <- true
		return errors.New("nobody asked")
	})
	must(0, f.Post(ctx, c.Rank(), 0))
	await(ctx, failed)
	checkError(f.Close(ctx), nil, "nobody asked")
	return f.Close(ctx) // it is given once
}

func TestClosingTheClientReportsPosts(t *testing.T) {
	gextest.Run(t, 2, limited(func(ctx context.Context, c *gex.Client) error {
		var f *Func[int, none]
		action(ctx, c.World(), &f, func(ctx context.Context, _, _ int) error {
			<-ctx.Done()
			return nil
		})
		must(0, f.Post(ctx, next(c.World()), 0))
		checkError(c.Close(ctx), gex.ErrClosed, "had not returned: call Quiesce first")
		return nil
	}))
	allBooks.Lock()
	defer allBooks.Unlock()
	if len(allBooks.of) != 0 {
		t.Errorf("%d closed clients are remembered", len(allBooks.of))
	}
}

// Rank 0 posts in a loop, and the posts are passed on so many times before they meet a function that is stuck.
func TestPostingInALoopMeetsBackPressure(t *testing.T) {
	for hops := range 3 {
		gextest.Run(t, 3, limited(func(ctx context.Context, c *gex.Client) error {
			type parcel struct {
				Hops int
				Text string
			}
			var f *Func[parcel, none]
			var posted, ran atomic.Int64
			release, text := make(chan bool), strings.Repeat("x", 200)
			action(ctx, c.World(), &f, func(ctx context.Context, _ int, p parcel) error {
				if p.Hops > 0 {
					return f.Post(ctx, next(c.World()), parcel{p.Hops - 1, p.Text})
				}
				await(ctx, release)
				ran.Add(1)
				return nil
			})
			for c.Rank() == 0 {
				timed, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
				err := f.Post(timed, 1, parcel{hops, text})
				if cancel(); err != nil {
					checkError(err, context.DeadlineExceeded, "")
					break
				}
				check(posted.Add(1) < 50_000, "10 MB are posted, and nothing has run")
			}
			check(runtime.NumGoroutine() < 2*maxWorkers, "there are %d goroutines", runtime.NumGoroutine())
			want := total(ctx, c.World(), &posted)
			close(release)
			must(0, f.Quiesce(ctx))
			got := total(ctx, c.World(), &ran)
			check(got == want, "%d calls ran, of %d that were posted", got, want)
			return f.Close(ctx)
		}))
	}
}

// Far more than a window is posted from within one call, to a function that cannot go on until that call has.
func TestPostNeverWaitsInAFunction(t *testing.T) {
	gextest.Run(t, 1, limited(func(outer context.Context, c *gex.Client) error {
		var sink *Func[[]byte, none]
		var source *Func[int, none]
		var serial sync.Mutex
		action(outer, c.World(), &sink, func(context.Context, int, []byte) error {
			serial.Lock()
			defer serial.Unlock()
			return nil
		})
		action(outer, c.World(), &source, func(ctx context.Context, _, how int) error {
			serial.Lock()
			defer serial.Unlock()
			flood := func(ctx context.Context) (err error) {
				for i := 0; i < 200 && err == nil; i++ {
					err = sink.Post(ctx, 0, make([]byte, batchBytes))
				}
				return err
			}
			if how == 0 {
				return flood(outer)
			}
			return together(1, func(int) error { return flood(ctx) })
		})
		for how := range 2 {
			must(source.Call(outer, 0, how))
			must(0, errors.Join(source.Post(outer, 0, how), source.Quiesce(outer), sink.Quiesce(outer)))
		}
		return nil
	}))
}

// No CPU is ever free, and calls keep returning, so neither shows that the calls block.
func TestPostsThatBlockOverlapBesideAProgramThatComputes(t *testing.T) {
	const overlap = 24
	gextest.Run(t, 1, limited(func(ctx context.Context, c *gex.Client) error {
		var f *Func[int, none]
		var running atomic.Int64
		var reached, ended atomic.Bool
		action(ctx, c.World(), &f, func(context.Context, int, int) error {
			defer running.Add(-1)
			if running.Add(1) >= overlap {
				reached.Store(true)
			}
			if !reached.Load() {
				time.Sleep(20 * time.Millisecond)
			}
			return nil
		})
		var computing sync.WaitGroup
		defer computing.Wait()
		defer ended.Store(true)
		for range runtime.GOMAXPROCS(0) + 16 {
			computing.Go(func() {
				for !reached.Load() && !ended.Load() {
					continue
				}
			})
		}
		for i := range 10 * overlap {
			must(0, f.Post(ctx, 0, i))
		}
		must(0, f.Quiesce(ctx))
		check(reached.Load(), "%d calls never ran at once", overlap)
		return f.Close(ctx)
	}))
}

// The program's posts fill the window, and each of their functions waits for a post that needs room in it too.
func TestAPostWithoutItsFunctionsContextNamesTheWayOut(t *testing.T) {
	testenv.Linux(t)
	gextest.Run(t, 1, func(outer context.Context, c *gex.Client) error {
		var f *Func[[]byte, none]
		full, failed := make(chan bool), make(chan error, windowBatches)
		action(outer, c.World(), &f, func(context.Context, int, []byte) error {
			<-full
			failed <- together(1, func(int) error { return f.Post(outer, 0, nil) })
			return nil
		})
		for range windowBatches {
			must(0, f.Post(outer, 0, make([]byte, postWindow/windowBatches)))
		}
		close(full)
		checkError(<-failed, gex.ErrDeadlock, "must post with the function's context): deadlock")
		_ = f.Close(outer) // it may report the posts
		return nil
	}, gextest.WithConfig(gex.Config{PeerTimeout: time.Second}))
}

func TestManyPostsTakeFewGoroutinesAndMessages(t *testing.T) {
	calls := int64(1_000_000)
	if race.Enabled {
		calls /= 20
	}
	gextest.Run(t, 2, limited(func(ctx context.Context, c *gex.Client) error {
		var f *Func[int64, none]
		var sum atomic.Int64
		action(ctx, c.World(), &f, func(_ context.Context, _ int, i int64) error {
			sum.Add(i)
			check(i%1000 != 0 || runtime.NumGoroutine() < 2*maxWorkers, "there are %d goroutines", runtime.NumGoroutine())
			return nil
		})
		for i := int64(1); i <= calls && c.Rank() == 0; i++ {
			must(0, f.Post(ctx, 1, i))
		}
		must(0, f.Quiesce(ctx))
		check(total(ctx, c.World(), &sum) == calls*(calls+1)/2, "the sum is wrong")
		check(f.endpoint.tally.made < uint64(calls/2), "%d posts took %d batches", calls, f.endpoint.tally.made)
		return f.Close(ctx)
	}))
}

func TestQuiesceFailsOnAllIfOneCannotGoOn(t *testing.T) {
	type funcs struct{ f, g *Func[int, none] }
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for text, last := range map[string]func(context.Context, *gex.Client, funcs) error{
		"rank 2 called Quiesce of another": func(ctx context.Context, _ *gex.Client, two funcs) error { return two.g.Quiesce(ctx) },
		"rank 2 called Barrier":            func(ctx context.Context, c *gex.Client, _ funcs) error { return c.World().Barrier(ctx) },
		"rank 2 gave up Func.Quiesce":      func(_ context.Context, _ *gex.Client, two funcs) error { return two.f.Quiesce(ended) },
		"rank 2 failed":                    func(_ context.Context, c *gex.Client, _ funcs) error { return c.Close(ended) },
	} {
		var ready sync.WaitGroup
		ready.Add(3)
		gextest.Run(t, 3, limited(func(ctx context.Context, c *gex.Client) error {
			var two funcs
			hold := func(ctx context.Context, _, _ int) error {
				<-ctx.Done()
				return nil
			}
			action(ctx, c.World(), &two.f, hold)
			action(ctx, c.World(), &two.g, hold)
			pair := must(c.World().Split(ctx, c.Rank()/2, 0))
			if ready.Done(); c.Rank() == 2 {
				ready.Wait()
				time.Sleep(20 * time.Millisecond)
				check(last(ctx, c, two) != nil, "rank 2 got no error")
			} else {
				if !strings.Contains(text, "called") { // these members then wait for posts, and not yet for the others
					_ = two.f.Post(ctx, c.Rank()+1, 0) // rank 2 may be dead already
				}
				checkError(two.f.Quiesce(ctx), nil, text)
				must(0, pair.Barrier(ctx))
			}
			_ = c.Close(ctx) // it reports the posts
			return nil
		}))
	}
}

func TestPostedCallsThatNeverReturnAreADeadlock(t *testing.T) {
	testenv.Linux(t) // elsewhere a receive from any channel counts as able to act
	gextest.Run(t, 2, func(ctx context.Context, c *gex.Client) error {
		var f *Func[int, none]
		action(ctx, c.World(), &f, func(ctx context.Context, _, _ int) error {
			<-ctx.Done()
			return nil
		})
		for i := 0; i < 2*maxWorkers && c.Rank() == 0; i++ {
			must(0, f.Post(ctx, 1, i))
		}
		checkError(f.Quiesce(ctx), gex.ErrDeadlock, `[posted calls of "action" have not returned], for rank 1`)
		checkError(f.Close(ctx), gex.ErrClosed, "call Quiesce first")
		return nil
	}, gextest.WithConfig(gex.Config{PeerTimeout: 2 * time.Second}))
}

func BenchmarkPost(b *testing.B) {
	gextest.Run(b, 2, func(ctx context.Context, c *gex.Client) error {
		f := must(Register(ctx, c.World(), "echo", echo[int]))
		for i := 0; i < b.N && c.Rank() == 0; i++ {
			must(0, f.Post(ctx, 1, i))
		}
		return errors.Join(f.Quiesce(ctx), f.Close(ctx))
	})
}
