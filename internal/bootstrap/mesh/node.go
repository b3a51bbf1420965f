package mesh

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/frame"
	"github.com/gogex/gogex/internal/bootstrap/secure"
	"github.com/gogex/gogex/internal/core/settings"
)

// maxStrangers is how many connections may be in their handshake, beyond those that the job's ranks may need. One more
// evicts an old one, so strangers cannot hold the places, and an evicted rank calls again.
const maxStrangers = 256

// node is a process's place in the mesh, through all its joins.
type node struct {
	rank, size int
	instance   []byte // tells this process from another that claims its rank
	place      place
	output     outputScope
	exit       func(code int)
	listener   net.Listener
	reserved   int                   // MASTER_PORT, which GEX_UDP_PORTS may include
	rankZero   netip.AddrPort        // where rank 0 answered
	entry      func(rank int) []byte // at rank 0: the entry key of a rank

	mu        sync.Mutex // guards what follows, and all of gatherings and sessions
	values    settings.Values
	ring      []byte
	roster    *roster
	joins     int // that have started
	joining   bool
	gathering *gathering
	current   *session
	exitTimer *time.Timer // runs out after a failure
	aborting  bool        // the process is about to exit with a code and reason of its own, so it needs no exitTimer
	silent    list.List   // of unproven connections that have not even greeted, the oldest first
	greeted   list.List   // of the other unproven ones
	evicted   int
}

func newNode(rank, size int, values settings.Values) *node {
	return &node{rank: rank, size: size, values: values, instance: random(16), place: here(), exit: os.Exit, joining: true}
}

// listen opens the node's port on host, or on all addresses if that is empty. Port 0 takes one of GEX_UDP_PORTS,
// which a firewall is likely to let through, or else any.
func (n *node) listen(host string, port int) (err error) {
	last, reserved := port, -1
	if port == 0 {
		if port, last, err = settings.ParsePorts(n.values.UDPPorts); err != nil {
			return err
		}
		reserved = cmp.Or(n.reserved, -1)
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false) // it lacks TCP_USER_TIMEOUT
	for ; port <= last; port++ {
		if port == reserved {
			err = cmp.Or(err, errors.New("GEX_UDP_PORTS has no port but MASTER_PORT: widen it"))
			continue
		}
		if n.listener, err = config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.Itoa(port))); err == nil {
			return nil
		}
	}
	return fmt.Errorf("opening rank %d's bootstrap port: %w", n.rank, err)
}

func (n *node) port() uint16 { return addressOf(n.listener.Addr()).Port() }

func addressOf(a net.Addr) netip.AddrPort {
	tcp, _ := a.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}

func (n *node) accept() {
	for {
		conn, err := n.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		n.mu.Lock()
		if err != nil || n.silent.Len()+n.greeted.Len() >= n.maxUnproven() { // an error is most likely a lack of descriptors
			n.evict()
		}
		if err != nil && n.gathering != nil {
			n.gathering.rejected = fmt.Sprintf("; rank 0 has turned %d calls away: %v", n.evicted, err)
		}
		if err == nil {
			go n.serve(conn, n.silent.PushBack(conn))
		}
		n.mu.Unlock()
		if err != nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// maxUnproven has room for all ranks, on each address of this one, if it is the server or may be about to be.
func (n *node) maxUnproven() int {
	if n.rank == 0 || n.current != nil && n.current.up == nil {
		return maxStrangers + n.size*max(len(n.place.Addresses), 1)
	}
	return maxStrangers
}

// evict takes from the longer list, so that neither kind of stranger can empty the other.
func (n *node) evict() {
	from := &n.silent
	if n.greeted.Len() > from.Len() {
		from = &n.greeted
	}
	if oldest := from.Front(); oldest != nil {
		conn, _ := from.Remove(oldest).(net.Conn)
		_ = conn.Close()
		n.evicted++
	}
}

func (n *node) serve(conn net.Conn, pending *list.Element) {
	l, g, err := answer(conn, func(g greeting) []byte {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.silent.Remove(pending)
		pending = n.greeted.PushBack(conn)
		switch {
		case g.to != n.rank:
		case g.which == ringKey && g.from < n.size:
			return n.ring
		case g.which == entryKey && n.entry != nil:
			return n.entry(g.from)
		}
		return nil
	})
	n.mu.Lock()
	n.silent.Remove(pending)
	n.greeted.Remove(pending)
	if errors.Is(err, secure.ErrRejected) && n.gathering != nil {
		n.gathering.rejected = fmt.Sprintf("; a process at %v claimed to be rank %d with a wrong secret",
			addressOf(conn.RemoteAddr()).Addr(), g.from)
	} else if errors.Is(err, errRelease) && n.gathering != nil { // unproven, so it cannot fail the join
		n.gathering.rejected = fmt.Sprintf("; by what a process at %v claimed, %v", addressOf(conn.RemoteAddr()).Addr(), err)
	}
	limit := n.values.PeerTimeout
	n.mu.Unlock()
	if err != nil {
		_ = conn.Close()
		return
	}
	keepAlive(conn, limit)
	l.handle = func(m any, err error) {
		l.handle = nil
		if version, ok := errors.AsType[frame.VersionError](err); ok {
			n.refuseVersion(l, g.from, version)
		}
		if err != nil {
			return
		}
		if reply := n.respond(l, g, m); reply != nil {
			l.send(reply)
			l.finish()
		}
	}
	l.pump(&n.mu)
}

// respond returns the last word on a connection, or nil if a gathering or a server has taken it.
func (n *node) respond(l *link, g greeting, question any) any {
	var join int
	switch m := question.(type) {
	case arrival:
		if n.rank == 0 {
			return n.arrive(l, g.from, m)
		}
	case attach:
		join = m.Join
	case probe:
		join = m.Join
	}
	switch {
	case g.which != ringKey:
		return denial(errors.New("an entry key is good only for arriving"))
	case join < n.joins:
		return &departure{Rank: n.rank, Fate: left}
	case join == n.joins:
		return n.current.respond(l, g.from, question)
	case g.from == 0:
		return alive{}
	case n.joining:
		return later{}
	}
	return departs(n.rank, failed, "its Init failed")
}

// moveOn comes before a further join, of this job or another. That fails by itself if a rank is still missing.
func (n *node) moveOn() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.current != nil && n.current.ownDeparture == nil && !n.current.expelled {
		return bootstrap.ErrJoined
	}
	n.cancelExit()
	return nil
}

// rejoin is every join but the first. It follows moveOn.
func (n *node) rejoin(ctx context.Context, values settings.Values) (bootstrap.Client, error) {
	if n.size == 1 {
		return alone()
	}
	n.mu.Lock()
	n.values, n.joining = values, true
	n.mu.Unlock()
	if n.rank == 0 {
		return n.gather(ctx, n.openGathering())
	}
	return n.enter(ctx, func(question any) (*link, any, error) {
		return n.askRankZero(ctx, n.target(0), question)
	})
}

// abandon frees the port after a first join that has failed.
func (n *node) abandon(err error) {
	if err != nil {
		n.close()
	}
}

// close frees the port. To the job's other ranks, this process has then ended.
func (n *node) close() {
	if n.listener != nil {
		_ = n.listener.Close()
	}
}
