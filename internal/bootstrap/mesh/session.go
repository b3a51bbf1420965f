package mesh

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/stop"
	"github.com/gogex/gogex/internal/sys/doorbell"
	"github.com/gogex/gogex/internal/sys/machine"
)

const (
	grace     = 2 * time.Second // from the news of a failure to this process's exit
	leaveTime = 3 * time.Second // for the server to confirm a rank's last message
	flushTime = time.Second     // for other ranks to read a last message
)

// headStart is how long a launcher has to deal with a failed rank's exit before any other rank can exit on the news.
func headStart() time.Duration {
	// Open MPI 5 takes the last status that it has not caused itself. It spends up to 0.5 s on ending its own host's ranks,
	// before the other hosts hear of it.
	if os.Getenv("PRTE_LAUNCHED") != "" {
		return 1500 * time.Millisecond
	}
	return 500 * time.Millisecond
}

// session is one rank's side of a join that has started. The node's lock guards it.
type session struct {
	n      *node
	join   int
	conn   *bootstrap.Conn
	ctx    context.Context // ends with the session
	cancel func()

	up       *link           // to the server; nil while this rank seeks one, or is it
	upRank   int             // whose link that is
	checking *time.Timer     // runs out if that rank leaves a probe unanswered
	hosting  *hosting        // nil unless this rank is the server
	reserve  machine.Reserve // for the links of the rank that is next in line

	replay       []any              // what each new server must be told
	departures   []*departure       // in order
	gone         map[int]*departure // the same by rank
	silent       map[string]bool    // networks that do not answer
	ownDeparture *departure         // once this rank leaves
	abort        *bootstrap.Abort
	report       report
	held         []any // not nil while news is kept from the program
	holdOnce     sync.Once
	allLeaving   bool // nobody needs anybody, so a connection's end means nothing
	expelled     bool
	over         bool
}

// serverSession is the only session that a server here has, since each join makes a new server.
const serverSession = 1

func (n *node) begin(st start) *session {
	n.joins++
	n.ring, n.roster = st.Ring, st.Roster
	s := &session{n: n, join: n.joins, gone: map[int]*departure{}, silent: map[string]bool{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	id := bootstrap.Identity{Rank: n.rank, Size: n.size}
	id.LocalRank, id.LocalSize = st.Roster.local(n.rank)
	s.conn = bootstrap.NewConn(id, bootstrap.Join{}, s.send)
	s.conn.Receive(serverSession, bootstrap.Welcome{Secret: st.Secret})
	n.current = s
	return s
}

// send takes a message from this rank's Conn. The process may exit right after its last, so that one is seen through.
func (s *session) send(message any) {
	s.n.mu.Lock()
	if !is[bootstrap.Fence](message) && !is[bootstrap.Tell](message) { // no fence completes once a server has gone
		s.replay = append(s.replay, message)
	}
	last := false
	switch m := message.(type) {
	case bootstrap.Leave, bootstrap.Fail:
		if s.ownDeparture, last = departureOf(s.n.rank, m), true; s.ownDeparture.Fate == left && s.allLeaving {
			s.end()
		}
	case bootstrap.Accuse:
		if m.Rank == s.upRank || m.Rank == bootstrap.Everyone {
			s.checkServer()
		}
	case bootstrap.Abort:
		s.n.aborting, last = true, true
		s.n.cancelExit()
	}
	s.forward(message)
	s.n.mu.Unlock()
	if last {
		s.conclude()
	}
	if m, ok := message.(bootstrap.Abort); ok { // and no server has answered
		printLine(m.Reason)
	}
}

func (s *session) forward(message any) {
	switch {
	case s.over:
	case s.hosting != nil:
		s.handle(s.n.rank, message)
	case s.up != nil:
		s.up.send(message)
	}
}

// conclude gives the session time to end, then ends it and lets its links drain. After an Abort it ends the process.
func (s *session) conclude() {
	doorbell.Await(s.ctx.Done(), leaveTime)
	s.n.mu.Lock()
	s.end()
	var links []*link
	if s.hosting != nil {
		links = slices.Collect(maps.Values(s.hosting.links))
	}
	abort := s.abort
	s.n.mu.Unlock()
	drain(links)
	if abort != nil {
		s.n.exit(abort.Code)
	}
}

func drain(links []*link) {
	deadline := time.Now().Add(flushTime)
	for _, l := range links {
		doorbell.Await(l.closed, time.Until(deadline))
		l.close()
	}
}

func (s *session) end() {
	if s.over {
		return
	}
	s.over = true
	s.cancel()
	s.reserve.Close()
	if s.up != nil {
		s.up.close()
	}
	if s.hosting != nil {
		for _, l := range s.hosting.links {
			l.finish()
		}
	}
}

// hear takes a message from the server.
func (s *session) hear(message any) {
	if s.over || s.abort != nil { // the ranks that an Abort ends have not failed
		return
	}
	switch m := message.(type) {
	case bootstrap.Abort:
		if s.abort = &m; s.hosting == nil {
			s.end()
		}
		go s.conclude()
	case *departure:
		s.record(m)
	case bootstrap.AllLeaving:
		s.allLeaving = true
		s.pass(m)
		if s.ownDeparture != nil && s.hosting == nil {
			s.end()
		}
		if s.ownDeparture == nil && !slices.ContainsFunc(s.replay, is[bootstrap.Leaving]) { // no more news will come
			s.n.scheduleExit("the other ranks have taken it for dead, and closed without it")
		}
	default:
		s.pass(m)
	}
}

func (s *session) record(d *departure) {
	if d = s.fresh(d); d == nil || d.Rank < 0 || d.Rank >= s.n.size {
		return
	}
	if known := s.gone[d.Rank]; known != nil {
		s.departures = slices.DeleteFunc(s.departures, func(old *departure) bool { return old == known })
	}
	s.gone[d.Rank], s.departures = d, append(s.departures, d)
	if s.prepare(); !d.final() {
		return
	}
	s.printFailure(d)
	switch {
	case d.Rank == s.n.rank && s.ownDeparture == nil:
		s.expelled = true
		s.notify(d)
		s.n.scheduleExit(fmt.Sprintf("the other ranks have taken rank %d for dead: %v", d.Rank, d.Cause))
		s.end()
	case d.Rank == s.n.rank && s.hosting == nil:
		s.end()
	case s.ownDeparture != nil || d.Fate == left:
	case d.Fate == outvoted && !s.far(d.Rank): // going on would kill that rank before it has said why it stops
		if own := (&departure{s.n.rank, outvoted, d.Cause}); s.hosting != nil {
			s.drop(own)
		} else {
			s.record(own)
		}
	default:
		s.notify(d)
		s.n.scheduleExit(fmt.Sprintf("rank %d failed: %v", d.Rank, d.Cause))
	}
}

// notify gives the program a death notice. A job that holds no vote must not go on without a rank that may be on another
// side of a partition.
func (s *session) notify(d *departure) {
	notice := bootstrap.DeathNotice{Rank: d.Rank, Cause: d.Cause}
	if d.expulsion() && !s.n.values.KeepGoing && s.far(d.Rank) {
		notice.Manner = bootstrap.Suspected
	} else if d.expulsion() {
		notice.Manner = bootstrap.Expelled
	}
	if s.n.output == jobOutput && !s.n.values.KeepGoing {
		s.holdOnce.Do(s.hold)
	}
	s.pass(notice)
}

// hold keeps all news from the program for a moment. A failed rank's sockets close before its exit can be seen, so
// mpirun could take the status of a rank that exits on the news.
func (s *session) hold() {
	s.held = []any{}
	time.AfterFunc(headStart(), func() {
		s.n.mu.Lock()
		defer s.n.mu.Unlock()
		for _, m := range s.held {
			s.conn.Receive(serverSession, m)
		}
		s.held = nil
	})
}

// pass gives the program a message from the server, in its turn.
func (s *session) pass(message any) {
	if s.held != nil {
		s.held = append(s.held, message)
	} else {
		s.conn.Receive(serverSession, message)
	}
}

// scheduleExit ends the process after a grace, in which its own calls can report the failure. No launcher may do so.
func (n *node) scheduleExit(cause string) {
	if n.values.KeepGoing || n.aborting || n.exitTimer != nil {
		return
	}
	extended := false
	n.exitTimer = time.AfterFunc(grace, func() {
		n.mu.Lock()
		if stop.Requested() && !extended && n.exitTimer != nil { // it may be saving its work, which the other had no need to
			extended = true
			n.exitTimer.Reset(stop.Grace - grace)
			n.mu.Unlock()
			return
		}
		quiet := n.current.reportedByOther()
		n.mu.Unlock()
		if !quiet {
			printLine(fmt.Sprintf("gex: rank %d exits because %s (GEX_KEEP_GOING=1 would keep it)", n.rank, cause))
		}
		n.exit(1)
	})
}

func (n *node) cancelExit() {
	if n.exitTimer != nil {
		n.exitTimer.Stop()
		n.exitTimer = nil
	}
}

// broken returns the departure of a rank that this one has failed to reach.
func (s *session) broken(rank int, err error) *departure {
	switch {
	case errors.Is(err, errExhausted):
		return departs(s.n.rank, expelled, fmt.Sprintf("it could not call rank %d: %v", rank, err))
	case errors.Is(err, errEnded):
		return departs(rank, expelled, err.Error())
	case errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH):
		err = fmt.Errorf("%w (GEX_PEER_TIMEOUT is %v): %w", errSilent, s.n.values.PeerTimeout, err)
	case !errors.Is(err, errSilent):
		err = fmt.Errorf("its connection has failed: %w", err)
	}
	if errors.Is(err, errSilent) && s.far(rank) {
		s.silent[s.n.roster.place(rank).Network] = true
	}
	return s.suspect(rank, errors.New(err.Error()))
}

// onSilentHost returns the departure of a rank whose host is known not to answer, which spares a time-out for each of its ranks.
func (s *session) onSilentHost(rank int) *departure {
	if p := s.n.roster.place(rank); s.silent[p.Network] {
		return s.suspect(rank, fmt.Errorf("its host, %s, does not answer", p.name()))
	}
	return nil
}
