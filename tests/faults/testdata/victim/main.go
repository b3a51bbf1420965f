// Victim is a job of which one rank fails:
//
//	victim early|collective|pending|writer|spin HOW RANK
//
// HOW is kill, panic, error, unclosed, stop, abort or none. That rank prints "failing at" and the time. With GEX_KEEP_GOING
// the others print "rank R names D at" and the time, and then the team to which they have shrunk.
//
//	victim agreed error|none RANK
//
// That rank gives an error to Agree, which the others return. With none it goes on waiting itself.
//
//	victim late|backlog|slow-backlog|slow-replies|slow-neighbour|handler|signals|grid|zombie
//
// In these a sound rank could be taken for dead or left waiting. They expect GEX_PEER_TIMEOUT=1s.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gogex/gogex/am"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/tests/internal/must"
)

const long = 2500 * time.Millisecond

var (
	args      = append(os.Args, "kill", "-1")
	mode, how = args[1], args[2]
	victim, _ = strconv.Atoi(args[3])
	keepGoing = os.Getenv("GEX_KEEP_GOING") == "1"
)

func main() {
	time.AfterFunc(90*time.Second, func() { os.Exit(99) })
	if mode == "early" {
		early()
	} else if mode == "late" && os.Getenv("GEX_RANK") == "1" {
		time.Sleep(long)
	}
	gex.Main(map[string]func(context.Context, *gex.Client) error{
		"early": collective, "collective": collective, "pending": pending, "writer": writer, "spin": spin,
		"late":    func(ctx context.Context, c *gex.Client) error { return c.World().Barrier(ctx) },
		"backlog": backlog(1000, 2*time.Millisecond), "slow-backlog": backlog(40, 100*time.Millisecond),
		"slow-replies": slowReplies, "slow-neighbour": slowNeighbour,
		"handler": stuckHandler, "signals": signals, "grid": grid, "zombie": zombie, "agreed": agreed,
	}[mode])
}

func agreed(ctx context.Context, c *gex.Client) error {
	if c.Rank() != victim {
		return coll.Agree(ctx, c.World(), nil)
	}
	err := coll.Agree(ctx, c.World(), errors.New("no input"))
	if how == "none" {
		time.Sleep(time.Minute)
	}
	return err
}

func failing() { fmt.Println("failing at", time.Now().UnixNano()) }

func die() { must.Do(syscall.Kill(os.Getpid(), syscall.SIGKILL)) }

func fail() {
	failing()
	switch how {
	case "kill":
		die()
	case "stop":
		must.Do(syscall.Kill(os.Getpid(), syscall.SIGSTOP))
	case "panic":
		panic("out of luck")
	case "error":
		os.Exit(7)
	case "unclosed":
		os.Exit(0)
	}
}

func name(rank any, err error) {
	dead, ok := errors.AsType[*gex.PeerError](err)
	if !ok {
		panic(fmt.Sprint("wrong: want a *PeerError, got ", err))
	}
	fmt.Printf("rank %v names %d at %d: %v\n", rank, dead.Rank, time.Now().UnixNano(), err)
}

// early fails before Init. With GEX_KEEP_GOING, rank 0 calls that only afterwards.
func early() {
	rank := os.Getenv("GEX_RANK")
	if rank == strconv.Itoa(victim) {
		time.Sleep(100 * time.Millisecond)
		fail()
	}
	if !keepGoing {
		return
	}
	if rank == "0" {
		time.Sleep(300 * time.Millisecond)
	}
	_, err := gex.Init(context.Background(), gex.Config{})
	name(rank, err)
	os.Exit(0)
}

func count(ctx context.Context, t *gex.Team) error {
	sum := []int64{0}
	err := coll.AllReduce(ctx, t, sum, []int64{1}, gex.Sum)
	if err == nil && sum[0] != int64(t.Size()) {
		panic(fmt.Sprint("wrong: a sum of ", sum, " over ", t.Size()))
	}
	return err
}

// collective fails amid reductions. With none for HOW, the test cuts the network once they are "running".
func collective(ctx context.Context, c *gex.Client) error {
	must.Do(c.World().Barrier(ctx))
	fmt.Println("running")
	if c.Rank() == victim && how == "abort" {
		c.Abort(5)
	}
	if c.Rank() == victim && how != "none" {
		time.AfterFunc(50*time.Millisecond, fail)
	}
	for {
		if err := count(ctx, c.World()); err != nil && keepGoing {
			name(c.Rank(), err)
			return shrink(ctx, c)
		} else if err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

// shrink finds a team that works, and leaves the job through it.
func shrink(ctx context.Context, c *gex.Client) error {
	t := must.Get(c.World().Shrink(ctx))
	for count(ctx, t) != nil {
		t = must.Get(t.Shrink(ctx))
	}
	var members []int
	for rank := range t.Size() {
		members = append(members, t.JobRank(rank))
	}
	fmt.Println("shrunk to", members)
	return nil
}

// pids returns an array that has the victim's process id in every rank's first word.
func pids(ctx context.Context, c *gex.Client) *gex.Array[uint64] {
	a := must.Get(gex.Alloc[uint64](ctx, c.World(), mk.Host, 8))
	a.Local()[0] = uint64(os.Getpid())
	must.Do(coll.Broadcast(ctx, c.World(), a.Local()[:1], victim))
	return a
}

// writer is stopped while it writes to rank 0, which wakes it once it has been left out.
func writer(ctx context.Context, c *gex.Client) error {
	a := pids(ctx, c)
	cell := a.At(0, 1)
	if c.Rank() == victim {
		must.Get(gex.FetchAdd(c, cell, 1)) // the first access sets things up, which may outlast the timer
		time.AfterFunc(50*time.Millisecond, fail)
		for {
			_ = gex.PutVal(c, cell, 1) // it tries on, whatever it is told
			_, _ = gex.FetchAdd(c, cell, 1)
		}
	}
	name(c.Rank(), c.World().Barrier(ctx))
	t := must.Get(c.World().Shrink(ctx))
	if c.Rank() == 0 {
		if must.Get(gex.Load(c, cell)) == 0 {
			panic("wrong: it never wrote")
		}
		must.Do(gex.Store(c, cell, 0))
		_ = syscall.Kill(int(a.Local()[0]), syscall.SIGCONT) // it may have been killed
		time.Sleep(300 * time.Millisecond)
		fmt.Println("afterwards", must.Get(gex.Load(c, cell)))
	}
	return t.Barrier(ctx)
}

// spin computes on every P for three timeouts, while the others ask things of it or wait for it.
func spin(ctx context.Context, c *gex.Client) error {
	a := pids(ctx, c)
	end := time.Now().Add(3 * must.Get(time.ParseDuration(os.Getenv("GEX_PEER_TIMEOUT"))))
	if c.Rank() == victim {
		var spinning sync.WaitGroup
		for range runtime.GOMAXPROCS(0) {
			spinning.Go(func() {
				for time.Now().Before(end) {
				}
			})
		}
		spinning.Wait()
	}
	for c.Rank() == 0 && time.Now().Before(end) {
		must.Get(gex.FetchAdd(c, a.At(victim, 1), 1))
		time.Sleep(20 * time.Millisecond)
	}
	return c.World().Barrier(ctx)
}

func outlive(ctx context.Context, c *gex.Client, err error) {
	dead, _ := errors.AsType[*gex.PeerError](err)
	fmt.Printf("lost %d, and shrunk to %d\n", dead.Rank, must.Get(c.World().Shrink(ctx)).Size())
}

func sleeper(ctx context.Context, c *gex.Client, each time.Duration) *gex.Handler {
	return must.Get(c.World().Register(ctx, each.String(), func(*gex.Handler, *am.Message) { time.Sleep(each) }))
}

func request(h *gex.Handler, rank, times int) {
	for range times {
		must.Do(h.Request(rank, nil))
	}
}

// backlog leaves rank 0 with more handlers to run than fit the timeout. If they are slow, one datagram has that many.
func backlog(requests int, each time.Duration) func(context.Context, *gex.Client) error {
	return func(ctx context.Context, c *gex.Client) error {
		work, quick := sleeper(ctx, c, each), sleeper(ctx, c, 0)
		if c.Rank() == 0 {
			time.Sleep(long)
		}
		request(quick, 0, c.Rank()*100) // after which requests share datagrams
		request(work, 0, c.Rank()*requests)
		return c.World().Barrier(ctx)
	}
}

// slowReplies keeps rank 0 in one poll, since replies cannot be deferred.
func slowReplies(ctx context.Context, c *gex.Client) error {
	slow, quick := sleeper(ctx, c, 100*time.Millisecond), sleeper(ctx, c, 0)
	ask := must.Get(c.World().Register(ctx, "ask", func(_ *gex.Handler, m *am.Message) { must.Do(slow.Reply(m, nil)) }))
	must.Do(c.World().Barrier(ctx))
	if c.Rank() == 0 {
		request(quick, 1, 100) // after which requests share datagrams
		request(ask, 1, 40)
	}
	return c.World().Barrier(ctx)
}

// slowNeighbour keeps rank 0 in a poll of shared memory while rank 2, on another host, sends to it.
func slowNeighbour(ctx context.Context, c *gex.Client) error {
	slow, quick := sleeper(ctx, c, 100*time.Millisecond), sleeper(ctx, c, 0)
	must.Do(c.World().Barrier(ctx))
	switch c.Rank() {
	case 1:
		request(slow, 0, 40)
	case 2:
		time.Sleep(300 * time.Millisecond)
		request(quick, 0, 1)
	}
	return c.World().Barrier(ctx)
}

// stuckHandler hangs rank 0, which would win a tie.
func stuckHandler(ctx context.Context, c *gex.Client) error {
	h := must.Get(c.World().Register(ctx, "hang", func(*gex.Handler, *am.Message) { time.Sleep(time.Hour) }))
	if c.Rank() == 0 {
		time.Sleep(time.Hour)
	}
	must.Do(h.Request(0, nil))
	outlive(ctx, c, c.World().Barrier(ctx))
	return nil
}

// signals has one wait that began before rank 2's death was known, and then one for a slow survivor.
func signals(ctx context.Context, c *gex.Client) error {
	a := must.Get(gex.Alloc[uint64](ctx, c.World(), mk.Host, 1))
	orphan := make(chan error)
	go func() {
		_, err := gex.WaitUntil(ctx, c, a.At(c.Rank(), 0), gex.EQ, 1)
		orphan <- err
	}()
	if time.Sleep(300 * time.Millisecond); c.Rank() == 2 {
		die()
	}
	_ = c.World().Barrier(ctx)
	if outlive(ctx, c, <-orphan); c.Rank() == 1 {
		time.Sleep(long)
		return gex.Store(c, a.At(0, 0), 2)
	}
	fmt.Println("signalled", must.Get(gex.WaitUntil(ctx, c, a.At(0, 0), gex.EQ, 2)))
	return nil
}

// grid loses the one rank that shares no team with rank 0 but the world.
func grid(ctx context.Context, c *gex.Client) (err error) {
	row, column := must.Get(c.World().Split(ctx, c.Rank()/2, 0)), must.Get(c.World().Split(ctx, c.Rank()%2, 0))
	if c.Rank() == 3 {
		time.AfterFunc(500*time.Millisecond, die)
	}
	for ; err == nil; time.Sleep(time.Millisecond) {
		if err = row.Barrier(ctx); err == nil {
			err = column.Barrier(ctx)
		}
	}
	outlive(ctx, c, err)
	return nil
}

// zombie stops rank 2 and kills rank 0, so that the next server is the first to miss rank 2.
func zombie(ctx context.Context, c *gex.Client) error {
	a := must.Get(gex.Alloc[int64](ctx, c.World(), mk.Host, 2))
	a.Local()[1] = int64(os.Getpid())
	must.Do(c.World().Barrier(ctx))
	pid := must.Get(gex.GetVal(c, a.At(2, 1)))
	word, _ := gex.Direct(c, a.At(1, 0), 1)
	must.Do(c.World().Barrier(ctx))
	switch c.Rank() {
	case 0:
		time.Sleep(300 * time.Millisecond)
		die()
	case 2:
		runtime.LockOSThread()
		must.Do(syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGSTOP))
		atomic.StoreInt64(&word[0], 666)
		os.Exit(0)
	}
	time.Sleep(long)
	must.Get(c.World().Shrink(ctx))
	_ = syscall.Kill(int(pid), syscall.SIGCONT) // it should be gone
	time.Sleep(500 * time.Millisecond)
	fmt.Println("afterwards", atomic.LoadInt64(&word[0]))
	return nil
}
