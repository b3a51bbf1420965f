package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gogex/gogex/internal/bootstrap/frame"
	"github.com/gogex/gogex/internal/bootstrap/secure"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/timeouts"
	"github.com/gogex/gogex/internal/core/wire"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/machine"
)

const (
	dialTime = 3 * time.Second       // one try; it covers a lost SYN
	stagger  = 20 * time.Millisecond // between addresses, so that a good first one spares the rest
)

// target is a rank to call.
type target struct {
	rank   int
	routes []netip.AddrPort
	sure   bool // the first route is known to lead to its host
	which  byte
	key    []byte
}

// unreached says what each route to a target gave.
type unreached []error

func (u unreached) Unwrap() []error { return u }

func (u unreached) Error() string {
	if len(u) == 0 {
		return "it has no address that this host could use"
	}
	texts := make([]string, len(u))
	for i, err := range u {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; ")
}

var (
	errEnded     = errors.New("its process has ended")
	errSilent    = errors.New("its host does not answer")
	errExhausted = errors.New("this rank is out of descriptors (raise ulimit -n)")
)

// absent reports that a host has answered, and the rank is not there.
func absent(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, secure.ErrRejected) || errors.Is(err, secure.ErrStranger)
}

func (n *node) target(rank int) target {
	n.mu.Lock()
	defer n.mu.Unlock()
	t := target{rank: rank, which: ringKey, key: n.ring}
	if rank == 0 {
		t.routes, t.sure = []netip.AddrPort{n.rankZero}, true
	} else {
		t.routes, t.sure = n.place.routes(*n.roster.place(rank), n.roster.port(rank))
	}
	return t
}

// race returns the first of the routes on which try succeeds.
func race[T any](ctx context.Context, routes []netip.AddrPort, sure bool, try func(net.Conn) (T, error)) (T, error) {
	type result struct {
		route int
		value T
		conn  net.Conn
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, over := make(chan result), make(chan struct{})
	defer close(over)
	for i, route := range routes {
		go func() {
			r := result{route: i}
			doorbell.Await(ctx.Done(), time.Duration(i)*stagger)
			dialer := net.Dialer{Timeout: dialTime}
			if r.conn, r.err = dialer.DialContext(ctx, "tcp", route.String()); r.err == nil {
				stop := context.AfterFunc(ctx, func() { _ = r.conn.Close() })
				if r.value, r.err = try(r.conn); !stop() {
					r.err = errors.New("it accepts a connection and says nothing")
				}
				if r.err != nil {
					_ = r.conn.Close()
					r.err = fmt.Errorf("%v: %w", route, r.err)
				}
			}
			select {
			case results <- r:
			case <-over:
				if r.err == nil {
					_ = r.conn.Close()
				}
			}
		}()
	}
	var failures unreached
	for range routes {
		r := <-results
		if r.err == nil {
			return r.value, nil
		}
		if failures = append(failures, r.err); sure && r.route == 0 && (absent(r.err) || !dialFailed(r.err)) {
			break // the right host has spoken, and another route may take seconds to fail
		}
	}
	var none T
	return none, failures
}

// call puts one question to a target. It returns the link only if the answer admits the caller.
func (n *node) call(ctx context.Context, t target, question any) (*link, any, error) {
	l, err := race(ctx, t.routes, t.sure, func(conn net.Conn) (*link, error) {
		return greet(conn, greeting{t.which, n.rank, t.rank}, t.key)
	})
	if err != nil {
		return nil, nil, err
	}
	keepAlive(l.conn, n.peerTimeout())
	stop := context.AfterFunc(ctx, l.close)
	l.send(question)
	reply, err := l.read()
	if !stop() {
		err = context.Cause(ctx)
	} else if version, ok := errors.AsType[frame.VersionError](err); ok {
		err = versionsDiffer(n.rank, wire.Version, t.rank, version)
	}
	if err != nil || !is[admitted](reply) {
		l.close()
		return nil, reply, err
	}
	return l, reply, nil
}

func (n *node) peerTimeout() time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.values.PeerTimeout
}

// ask calls a rank that is known to have listened, until it gives an answer other than [later]. Unless ctx has
// ended, an error says why the rank counts as dead.
func (n *node) ask(ctx context.Context, t target, question any) (*link, any, error) {
	limit := timeouts.Peer(n.peerTimeout()).BootstrapAnswer()
	deadline := time.Now().Add(limit)
	for pause := (backoff{most: 200 * time.Millisecond}); pause.wait(ctx); {
		bounded, cancel := context.WithDeadline(ctx, deadline)
		l, reply, err := n.call(bounded, t, question)
		cancel()
		switch {
		case err == nil && !is[later](reply):
			return l, reply, nil
		case err == nil:
			deadline = time.Now().Add(limit)
		case errors.Is(err, errRelease):
			return nil, nil, err
		case expired(ctx):
		case time.Until(deadline) < 2*pause.most && exhausted(err):
			return nil, nil, fmt.Errorf("%w: %w", errExhausted, err)
		case missing(err):
			return nil, nil, fmt.Errorf("%w (%w)", errEnded, err)
		case time.Until(deadline) < 2*pause.most && unconnected(err):
			return nil, nil, fmt.Errorf("%w after %v (GEX_PEER_TIMEOUT): %w", errSilent, limit, err)
		case time.Until(deadline) < 2*pause.most:
			return nil, nil, fmt.Errorf("it does not answer after %v (GEX_PEER_TIMEOUT): %w", limit, err)
		}
	}
	return nil, nil, context.Cause(ctx)
}

// missing reports that some host says that the rank is not there, and no other route may yet lead to it.
func missing(err error) bool {
	routes, _ := errors.AsType[unreached](err)
	return absent(err) && !slices.ContainsFunc(routes, func(err error) bool { return !absent(err) && !dialFailed(err) })
}

// unconnected reports that no route got as far as a connection.
func unconnected(err error) bool { return onEveryRoute(err, dialFailed) }

// exhausted reports that this rank had no descriptor with which to call.
func exhausted(err error) bool {
	return machine.OutOfDescriptors(err) && onEveryRoute(err, machine.OutOfDescriptors)
}

func onEveryRoute(err error, match func(error) bool) bool {
	routes, ok := errors.AsType[unreached](err)
	return ok && !slices.ContainsFunc(routes, func(err error) bool { return !match(err) })
}

// dialFailed reports that no connection was made. One that is reset before the dial returns was.
func dialFailed(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial" && !errors.Is(err, syscall.ECONNRESET)
}

func (n *node) askRankZero(ctx context.Context, t target, question any) (*link, any, error) {
	l, reply, err := n.ask(ctx, t, question)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("rank 0 did not arrive: %w", err)
	} else if err != nil && !errors.Is(err, errRelease) && !errors.Is(err, errExhausted) {
		err = &errs.PeerError{Rank: 0, Err: err}
	}
	return l, reply, err
}

// backoff paces a loop, whose first round starts at once.
type backoff struct{ next, most time.Duration }

func (b *backoff) wait(ctx context.Context) bool {
	doorbell.Await(ctx.Done(), b.next)
	b.next = min(b.next+b.next/2+time.Millisecond, b.most)
	return ctx.Err() == nil
}

// expired is true once ctx may have cut a call short. A socket meets the deadline a moment before ctx does.
func expired(ctx context.Context) bool {
	deadline, timed := ctx.Deadline()
	return ctx.Err() != nil || timed && !time.Now().Before(deadline)
}
