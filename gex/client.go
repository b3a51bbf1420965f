package gex

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/mesh"
	"github.com/gogex/gogex/internal/bootstrap/pmix"
	"github.com/gogex/gogex/internal/bootstrap/server"
	"github.com/gogex/gogex/internal/coll/collective"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/fabric"
	"github.com/gogex/gogex/internal/core/membership"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/core/settings"
	"github.com/gogex/gogex/internal/diag/deadlock"
	"github.com/gogex/gogex/internal/diag/observe"
	"github.com/gogex/gogex/internal/diag/stall"
	"github.com/gogex/gogex/internal/diag/survey"
)

// Client is one rank's part in a job.
type Client struct {
	table rma.SegmentTable // by value and first: the fast paths index its table

	meter        *engine.Meter // nil unless calls are counted
	observer     *observe.Observer
	identity     bootstrap.Identity
	boot         bootstrap.Client
	fabric       *fabric.Fabric
	engine       *engine.Engine
	teams        *collective.Job
	monitor      *stall.Monitor
	detector     *deadlock.Detector
	world, nbrhd *Team
	dropSpare    func()

	closing atomic.Bool
	closed  chan struct{}
}

// The keys of the teams that every client has.
const (
	worldKey = iota + survey.WorldKey
	nbrhdKey
)

// Main runs a program: it calls Init, fn and Close. An error from any of them is printed, and the process exits
// with status 1, which ends the job. Of ranks that share an output and fail because one other has, only one prints
// after that one. A deadlock is printed once.
func Main(fn func(ctx context.Context, c *Client) error) {
	ctx := context.Background()
	c, err := Init(ctx, Config{})
	if err != nil {
		exitWith(err)
	}
	defer func() { _ = c.observer.Finish() }() // for a panic
	if err = fn(ctx, c); err == nil {
		err = c.Close(ctx)
	}
	if err != nil {
		c.outwait(err)
		err = c.detector.Yield(c.follow(err))
		if failure := c.observer.Finish(); failure != nil && !errors.Is(err, failure) {
			err = errors.Join(err, failure)
		}
		if errors.As(err, new(*PeerError)) {
			c.boot.Leave(err) // so that the launcher names the rank that failed first
		}
		exitWith(fmt.Errorf("rank %d: %w", c.Rank(), err))
	}
}

func exitWith(err error) {
	if dead, secondary := errors.AsType[*PeerError](err); !secondary || !mesh.ReportSecondary(dead.Rank, err.Error()) {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(1)
}

// Init joins this process to its job, and returns once every rank has. With no launcher in sight, the job has one
// rank. While a client is open GOMAXPROCS is one higher for each conduit in use, so that requests are served while the
// program computes.
func Init(ctx context.Context, cfg Config) (*Client, error) {
	values, err := fabric.Resolve(cfg, os.Environ())
	if err != nil {
		return nil, fmt.Errorf("gex: %w", err)
	}
	joined := func() {}
	if pmix.Present() {
		joined = deadlock.IgnoreThreads()
	}
	boot, err := mesh.Join(ctx, values, mesh.Protocol{Present: pmix.Present(), Open: pmix.Open})
	joined()
	if err != nil {
		return nil, fmt.Errorf("gex: %w", err)
	}
	return start(ctx, boot, values, cfg.Logger)
}

// InitAll makes a whole job of n ranks inside this process. Each client needs a goroutine of its own for
// collectives, Close among them.
func InitAll(ctx context.Context, n int, cfg Config) ([]*Client, error) {
	values, err := fabric.Resolve(cfg, os.Environ())
	if err != nil {
		return nil, fmt.Errorf("gex: %w", err)
	}
	boot, err := server.InProcess(n)
	if err != nil {
		return nil, fmt.Errorf("gex: %w", err)
	}
	clients := make([]*Client, n)
	err = errs.Cause(errs.AtOnce(n, func(rank int) (err error) {
		clients[rank], err = start(ctx, boot[rank], values, cfg.Logger)
		return err
	}))
	if err == nil {
		return clients, nil
	}
	for _, c := range clients {
		if c != nil {
			_ = c.release(err) // the failure to start is the one to report
		}
	}
	return nil, err
}

func start(ctx context.Context, boot bootstrap.Client, values settings.Values, logger *slog.Logger) (*Client, error) {
	boot, guard := bootstrap.CatchFailures(ctx, boot)
	c := &Client{identity: boot.Identity(), boot: boot, closed: make(chan struct{})}
	if c.Rank() == 0 {
		for _, warning := range fabric.UnknownSettings(os.Environ()) {
			fmt.Fprintln(os.Stderr, "gex:", warning)
		}
	}
	c.monitor = stall.Start(boot, values.StallWarn)
	f, err := c.connect(ctx, values, logger)
	if err != nil {
		c.monitor.Stop()
		boot.Leave(err)
		return nil, fmt.Errorf("gex: starting rank %d: %w", c.Rank(), err)
	}
	c.fabric, c.dropSpare = f, engine.AddSpareProcessor(len(f.Engine.Conduits))
	f.Engine.Guard = guard
	c.engine = engine.New(f.Engine)
	members := membership.New(c.engine, boot, f)
	c.table.Join(c.identity)
	c.table.Init(c.engine, f)
	c.table.RDMA, c.table.Unregistered = f.RDMA(), f.Unregistered
	c.teams = collective.NewJob(&c.table, f)
	c.teams.NoDirect = values.CCLNoDirect
	c.world = (*Team)(c.teams.NewTeam(c, worldKey, f.World, f.Placement(0)))
	c.nbrhd = (*Team)(c.teams.NewTeam(c, nbrhdKey, f.Nbrhd, f.Placement(1)))
	c.monitor.Attach(c.engine, c.teams)
	c.engine.OnFailure(func(rank int, err error) { // last, as it may block
		if rank != engine.Everyone {
			c.observer.Log.Warn("peer lost", "peer", rank, "cause", err)
		}
	})
	c.detector = deadlock.Start(c.engine, boot, c.monitor)
	c.engine.Start()
	members.Start()
	return c, nil
}

// connect starts to observe the rank, and opens its conduits.
func (c *Client) connect(ctx context.Context, values settings.Values, logger *slog.Logger) (f *fabric.Fabric, err error) {
	if c.observer, err = observe.Start(c.boot, values, logger); err != nil {
		return nil, err
	}
	if f, err = fabric.Connect(ctx, bootstrap.WithFenceTimeout(c.boot, values.JoinTimeout), values, c.table.Offer, c.observer.Log); err != nil {
		_ = c.observer.Finish() // the failure to start is the one to report
		return nil, err
	}
	f.Engine.Meter, c.meter = c.observer.Meter, c.observer.Meter
	return f, nil
}

// Abort ends every rank, with code as the job's exit status. It does not return. Under package gextest it fails the
// test instead.
func (c *Client) Abort(code int) { c.Abortf(code, "") }

// Abortf is Abort with a reason, of up to 4 KiB, that goes to standard error as a line. However many ranks call it,
// only the first one's is printed, so it suits bad flags or input that all of them find. A handler may call it.
// After Close only gexrun still joins the ranks: under another launcher each caller prints, and ends only itself.
func (c *Client) Abortf(code int, format string, args ...any) {
	_ = c.observer.Finish() // the code and the reason are what to report
	c.boot.Abort(code, strings.TrimSuffix(fmt.Sprintf(format, args...), "\n"))
}

// Rank returns this rank's number in the job.
func (c *Client) Rank() int { return c.identity.Rank }

// Size returns the number of ranks in the job.
func (c *Client) Size() int { return c.identity.Size }

// LocalRank returns this rank's number among those on its host.
func (c *Client) LocalRank() int { return c.identity.LocalRank }

// LocalSize returns the number of ranks on this host.
func (c *Client) LocalSize() int { return c.identity.LocalSize }

// World returns the team of all ranks.
func (c *Client) World() *Team { return c.world }

// Nbrhd returns the team of the ranks that share memory with this one.
func (c *Client) Nbrhd() *Team { return c.nbrhd }

// Poll runs the handlers of messages that have arrived. Progress never depends on it, but a rank that spins on a
// flag which a handler sets sees it sooner. In a handler it runs none.
func (c *Client) Poll() {
	if c.engine.OutsideHandler() == nil {
		c.engine.Idle()
	}
}

// Close is collective. It waits for all traffic to drain and for every live rank to call it, then closes all that
// was made on the client. If ctx ends first it frees everything all the same, and the other ranks get a *PeerError.
//
// It also returns a failure that the program never came for: that of an NB, Async or ccl call which nobody waited on, or of
// a Batch that was never flushed. Streams get GEX_PEER_TIMEOUT to pass their Async calls.
func (c *Client) Close(ctx context.Context) error {
	if c == nil {
		return nil
	}
	if err := c.world.mayClose(collective.CloseClient); err != nil {
		return err
	}
	if c.closing.Swap(true) {
		<-c.closed
		return nil
	}
	defer close(c.closed)
	stopTelling := func() {}
	abandoned := c.table.DrainStreams(ctx)
	err := c.table.Drain(ctx)
	if err != nil {
		err = fmt.Errorf("gex: Client.Close: draining: %w", err)
	} else {
		stopTelling, err = c.teams.Leave(ctx, c.world.state())
	}
	if abandoned != nil && err == nil {
		err = fmt.Errorf("gex: Client.Close: %w", abandoned)
	}
	c.teams.Close()
	err = errors.Join(err, c.table.Unimport())

	// This barrier works on a broken team too, and afterwards nobody needs an answer from this rank.
	left := c.engine.AwaitFunc(ctx, c.boot.LeaveBarrier)
	stopTelling()
	if left != nil {
		if err == nil && !c.world.state().Reported() {
			err = fmt.Errorf("gex: Client.Close: waiting for the other ranks: %w", left)
		}
		left = fmt.Errorf("it closed its client without the others: %w", left)
	}
	return errors.Join(err, c.release(left))
}

// release frees all that is local, and leaves the job.
func (c *Client) release(cause error) error {
	c.monitor.Stop()
	c.teams.Close()
	err := errors.Join(c.engine.Stop(), c.table.Close(), c.observer.Finish())
	c.boot.Leave(cause)
	err = errors.Join(err, c.fabric.Close())
	c.dropSpare()
	return err
}
