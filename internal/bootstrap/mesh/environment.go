package mesh

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/secure"
	"github.com/gogex/gogex/internal/bootstrap/torchstore"
	"github.com/gogex/gogex/internal/core/settings"
)

const (
	lookupTime = 10 * time.Second
	// storeKey is the same for every restart, as each of torchrun's agents counts only the restarts that it has caused.
	// Ranks that find an earlier rank 0's address there look again.
	storeKey = "/0/gogex/door"
)

var errWrongSecret = errors.New(settings.Secret + " differs from rank 0's: give every rank the same, and each job its own MASTER_PORT")

// environment is a job as RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT and GEX_SECRET describe it.
type environment struct {
	rank, size int
	host       string
	port       int
	key        [sha256.Size]byte
	inStore    bool // torchrun's store holds the port, and says where rank 0 listens
	oneHost    bool // torchrun says that it started every rank itself
}

func readEnvironment() (e environment, err error) {
	const all = "set RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT and GEX_SECRET on every rank, or none of them to run alone"
	if e.size, err = bootstrap.Number("WORLD_SIZE", 1, bootstrap.MaxRanks); err == nil {
		e.rank, err = bootstrap.Number("RANK", 0, e.size-1)
	}
	if e.size == 1 && (err == nil || os.Getenv("RANK") == "") {
		return e, nil
	}
	if e.host = strings.Trim(os.Getenv("MASTER_ADDR"), "[]"); err == nil && e.host == "" {
		err = errors.New("MASTER_ADDR is not set")
	}
	if err == nil {
		e.port, err = bootstrap.Number("MASTER_PORT", 1, 65535)
	}
	if err != nil {
		return e, fmt.Errorf("%w; %s", err, all)
	}
	secret := strings.TrimSpace(os.Getenv(settings.Secret)) // one read from a file may end in a newline
	if secret == "" {
		return e, errors.New("GEX_SECRET is not set, and without it anyone could join: " +
			"give every rank the same long random value, such as one from `openssl rand -hex 32`")
	}
	e.key = [sha256.Size]byte(mac([]byte(secret), "gogex entry", nil))
	if strings.EqualFold(os.Getenv("TORCHELASTIC_USE_AGENT_STORE"), "true") {
		e.inStore = true
		e.oneHost = os.Getenv("LOCAL_WORLD_SIZE") == strconv.Itoa(e.size)
	}
	return e, nil
}

func (e environment) master() string { return net.JoinHostPort(e.host, strconv.Itoa(e.port)) }

// resolve is called for each try, since a name may appear only when its host is up.
func (e environment) resolve(ctx context.Context) ([]netip.AddrPort, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", e.host)
	var routes []netip.AddrPort
	for _, a := range addresses[:min(len(addresses), maxAddresses)] {
		routes = append(routes, netip.AddrPortFrom(a.Unmap(), uint16(e.port)))
	}
	return routes, err
}

// bindHost returns the address on which this rank listens. A name that resolves to loopback here may not elsewhere.
func (e environment) bindHost() string {
	a, _ := netip.ParseAddr(e.host)
	switch {
	case e.inStore && !e.oneHost: // each agent may have its own name for the store
	case !e.inStore && a.IsLoopback() && e.rank == 0:
		return e.host
	case e.oneHost || a.IsLoopback() || e.host == "localhost":
		return loopback.String()
	}
	return ""
}

// locate says where rank 0 should be now.
func (e environment) locate(ctx context.Context, n *node) (target, error) {
	if e.inStore {
		return e.readListener(ctx, n)
	}
	routes, err := e.resolve(ctx)
	return target{routes: routes, which: entryKey, key: e.key[:]}, err
}

func (e environment) join(ctx context.Context, n *node) (r bootstrap.Client, err error) {
	if e.size == 1 {
		return alone()
	}
	defer func() { n.abandon(err) }()
	n.reserved = e.port
	if e.rank == 0 {
		return e.lead(ctx, n)
	}
	if err := n.listen(e.bindHost(), 0); err != nil {
		return nil, err
	}
	go n.accept()
	return n.enter(ctx, func(question any) (*link, any, error) { return e.reach(ctx, n, question) })
}

// reach calls until rank 0 is there, since ranks start in any order.
func (e environment) reach(ctx context.Context, n *node, question any) (*link, any, error) {
	last := errors.New("no answer")
	var forged time.Time // since when the store has held a value that fails its check
	for pause := (backoff{most: 500 * time.Millisecond}); pause.wait(ctx); {
		var l *link
		var reply any
		t, err := e.locate(ctx, n)
		if err == nil {
			l, reply, err = n.call(ctx, t, question)
		}
		if !errors.Is(err, errWrongSecret) {
			forged = time.Time{}
		} else if forged.IsZero() {
			forged = time.Now()
		}
		switch again, postponed := reply.(later); {
		case err == nil && postponed:
			last = errors.New(again.Why)
		case err == nil:
			return l, reply, nil
		case errors.Is(err, errRelease):
			return nil, nil, err
		case !e.inStore && errors.Is(err, secure.ErrRejected), !forged.IsZero() && time.Since(forged) > grace:
			return nil, nil, fmt.Errorf("rank %d was not admitted at %s: its %w", n.rank, e.master(), errWrongSecret)
		case !expired(ctx):
			last = err
		}
	}
	return nil, nil, fmt.Errorf("rank 0 did not arrive at %s (MASTER_ADDR, MASTER_PORT): rank %d %w; the last try gave: %w",
		e.master(), n.rank, context.Cause(ctx), last)
}

// lead is rank 0's first join.
func (e environment) lead(ctx context.Context, n *node) (bootstrap.Client, error) {
	key, port := e.key[:], e.port
	if e.inStore {
		key, port = e.instanceKey(n.instance), 0
	}
	n.entry = func(int) []byte { return key }
	if err := e.bind(ctx, n, port); err != nil {
		return nil, err
	}
	g := n.openGathering()
	go n.accept()
	watching, stop := context.WithCancel(ctx)
	defer stop()
	var trouble error // under the node's lock
	go func() {
		for pause := (backoff{most: 500 * time.Millisecond}); pause.wait(watching); pause.next = pause.most {
			var fatal, err error
			if e.inStore {
				err = e.publishListener(watching, n) // again and again, since anyone may write to the store
			} else {
				fatal, err = e.claim(watching, n)
			}
			n.mu.Lock()
			if watching.Err() == nil {
				trouble = err
			}
			if fatal != nil && n.gathering == g {
				g.fail(fatal)
			}
			n.mu.Unlock()
		}
	}()
	r, err := n.gather(ctx, g)
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil && ctx.Err() != nil && trouble != nil {
		err = fmt.Errorf("%w; rank 0 itself cannot reach %s (MASTER_ADDR, MASTER_PORT): %w", err, e.master(), trouble)
	}
	return r, err
}

// bind waits a little for a port that is taken, since the last program of a script may be on its way out.
func (e environment) bind(ctx context.Context, n *node, port int) error {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	err := n.listen(e.bindHost(), port)
	for pause := (backoff{most: 200 * time.Millisecond}); port != 0 && errors.Is(err, syscall.EADDRINUSE); {
		if fatal, _ := e.claim(ctx, n); fatal != nil {
			return fatal
		}
		if !pause.wait(ctx) {
			return fmt.Errorf("%w; another job or program has MASTER_PORT=%d: choose another", err, port)
		}
		err = n.listen(e.bindHost(), port)
	}
	return err
}

// claim arrives as rank 0 at MASTER_ADDR. If another rank 0 answers there, both learn of the clash.
func (e environment) claim(ctx context.Context, n *node) (clash, err error) {
	t, err := e.locate(ctx, n)
	if err != nil {
		return nil, err
	}
	_, reply, err := n.call(ctx, t, n.arrival(1))
	if m, ok := reply.(denied); ok && err == nil {
		return m.Cause.Err(), nil
	}
	return nil, err
}

var errNotPublished = errors.New("torchrun's store has no word from rank 0")

// visitStore sets the job's key, unless value is nil, and returns what it then holds.
func (e environment) visitStore(ctx context.Context, value []byte) ([]byte, error) {
	routes, err := e.resolve(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := race(ctx, routes, false, func(conn net.Conn) ([]byte, error) {
		defer func() { _ = conn.Close() }()
		_ = conn.SetDeadline(time.Now().Add(handshakeTime))
		return torchstore.Exchange(conn, storeKey, value)
	})
	if err != nil {
		return nil, fmt.Errorf("torchrun's store: %w", err)
	}
	return stored, nil
}

// instanceKey is the entry key of one rank 0, so that what an earlier one has published is of no use.
func (e environment) instanceKey(instance []byte) []byte {
	return mac(e.key[:], "gogex door", instance)
}

// publishListener stores rank 0's listenerInfo, after a MAC of it and its key.
func (e environment) publishListener(ctx context.Context, n *node) error {
	body, _ := msgpack.Marshal(listenerInfo{Place: n.place, Port: n.port(), Public: n.instance}) // it cannot fail for this type
	_, err := e.visitStore(ctx, append(mac(e.key[:], storeKey, body), body...))
	return err
}

func (e environment) readListener(ctx context.Context, n *node) (target, error) {
	var d listenerInfo
	switch value, err := e.visitStore(ctx, nil); {
	case err != nil:
		return target{}, err
	case value == nil:
		return target{}, errNotPublished
	case len(value) < sha256.Size || !hmac.Equal(value[:sha256.Size], mac(e.key[:], storeKey, value[sha256.Size:])):
		return target{}, errWrongSecret
	default:
		if err := msgpack.Unmarshal(value[sha256.Size:], &d); err != nil {
			return target{}, fmt.Errorf("reading rank 0's address: %w", err)
		}
	}
	t := target{which: entryKey, key: e.instanceKey(d.Public)}
	t.routes, t.sure = n.place.routes(d.Place, d.Port)
	return t, nil
}
