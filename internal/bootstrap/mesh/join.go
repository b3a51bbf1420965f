// Package mesh joins the job of whichever launcher started this process. Under every launcher but gexrun, one of the ranks
// runs the bootstrap server, and the others reach it over TCP. PMI, PMIx, torchrun's store or MASTER_ADDR only says where
// rank 0 is and whom to trust.
//
// Invariants:
//   - Nothing that a connection sends is decoded, or changes the job, before it has proved that it holds a key.
//   - Every rank listens from its first join until its process ends or joins another job. So a refused connection means a dead process,
//     and a later join needs no launcher.
//   - The server is the lowest rank that has not gone. When it goes, the next one takes over, and each rank tells it
//     again what it told the last.
//   - Of the sides of a partition, only one with a majority hears that the others are dead. The rest are expelled.
//   - Only the kernel's keepalive watches an open connection, so a rank that computes is never taken for dead.
package mesh

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/gexrun"
	"github.com/gogex/gogex/internal/bootstrap/pmi"
	"github.com/gogex/gogex/internal/bootstrap/server"
	"github.com/gogex/gogex/internal/core/settings"
)

// Protocol is a way to reach a launcher that this package may not import, as it needs a C library.
type Protocol struct {
	Present bool
	Open    func(context.Context) (bootstrap.Launcher, error)
}

// process is what outlives a join.
var process struct {
	sync.Mutex
	latest      *node // one of the next two, or one that is closed
	launched    *node
	described   *node
	description environment
	broken      error // a launcher can be opened only once, so a failure under one is final
}

// Join enters the job of whichever launcher started this process or, with none in sight, a job of one rank.
// Under a launcher a process has one Client at a time, and may join again after Leave.
func Join(ctx context.Context, values settings.Values, pmix Protocol) (bootstrap.Client, error) {
	origin, sign, err := bootstrap.Detect(pmi.Present(), pmix.Present)
	switch {
	case err != nil:
		return nil, err
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case origin == bootstrap.Alone:
		return alone()
	case runtime.GOOS != "linux":
		return nil, fmt.Errorf("%s says that a launcher started this process, and a job of several processes needs Linux (%w): "+
			"unset the launcher's variables to run alone, or use gex.InitAll", sign, errors.ErrUnsupported)
	case origin == bootstrap.Gexrun:
		r, err := gexrun.Join(ctx)
		if err != nil {
			return nil, fmt.Errorf("joining the job of gexrun (%s): %w", sign, err)
		}
		return r, nil
	}
	if !process.TryLock() {
		return nil, bootstrap.ErrJoined
	}
	defer process.Unlock()
	ctx, cancel := withJoinTimeout(ctx, values)
	defer cancel()

	var r bootstrap.Client
	if process.latest != nil {
		err = process.latest.moveOn()
	}
	switch {
	case err != nil:
	case origin == bootstrap.Environment:
		r, err = joinDescribed(ctx, values)
	case origin == bootstrap.PMIx:
		r, err = joinLaunched(ctx, values, pmix.Open)
	default:
		r, err = joinLaunched(ctx, values, func(ctx context.Context) (bootstrap.Launcher, error) { return pmi.Open(ctx) })
	}
	if err != nil {
		return nil, fmt.Errorf("joining the job (%s): %w", sign, err)
	}
	return r, nil
}

// joinDescribed joins the job that the environment describes now, which may not be the last one.
func joinDescribed(ctx context.Context, values settings.Values) (bootstrap.Client, error) {
	e, err := readEnvironment()
	if err != nil {
		return nil, err
	}
	if n := process.described; n != nil && e == process.description {
		process.latest = n
		return n.rejoin(ctx, values)
	} else if n != nil {
		n.close()
		process.described = nil
	}
	n := newNode(e.rank, e.size, values)
	if e.inStore {
		n.output = hostOutput
	}
	r, err := e.join(ctx, n)
	if err == nil {
		process.described, process.description, process.latest = n, e, n
	}
	return r, err
}

// joinLaunched joins the job of a launcher that speaks PMI or PMIx.
func joinLaunched(ctx context.Context, values settings.Values, open func(context.Context) (bootstrap.Launcher, error),
) (r bootstrap.Client, err error) {
	if process.broken != nil {
		return nil, process.broken
	} else if n := process.launched; n != nil {
		process.latest = n
		return n.rejoin(ctx, values)
	}
	defer func() { process.broken = err }()
	l, err := open(ctx)
	if err != nil {
		return nil, err
	}
	rank, size := l.Place()
	n := newNode(rank, size, values)
	n.output = jobOutput
	if r, err = n.joinLauncher(ctx, l); err == nil {
		process.launched, process.latest = n, n
	}
	return r, err
}

func withJoinTimeout(ctx context.Context, values settings.Values) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, values.JoinTimeout, fmt.Errorf("waited %v (GEX_JOIN_TIMEOUT)", values.JoinTimeout))
}

func alone() (bootstrap.Client, error) {
	ranks, err := server.InProcess(1)
	if err != nil {
		return nil, err
	}
	return ranks[0], nil
}
