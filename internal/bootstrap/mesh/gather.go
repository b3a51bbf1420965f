package mesh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/sys/machine"
)

// gathering is rank 0's wait for the others at a join.
type gathering struct {
	arrivals map[int]arrival
	links    map[int]*link
	denied   []*link
	rejected string // why the last caller was turned away, as a clause
	failure  error
	failed   chan struct{}
	full     chan struct{} // closed once every rank has been heard from, even after a failure
}

func (n *node) arrival(join int) arrival {
	a := arrival{Join: join, Size: n.size, Instance: n.instance, Place: n.place}
	if n.listener != nil {
		a.Port = n.port()
	}
	return a
}

// spareDescriptors covers what rank 0 opens during a join, beside a connection for each rank.
const spareDescriptors = 8

func (n *node) openGathering() *gathering {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.gathering = &gathering{
		arrivals: map[int]arrival{0: n.arrival(n.joins + 1)}, links: map[int]*link{},
		failed: make(chan struct{}), full: make(chan struct{}),
	}
	// Go has raised the soft limit already. Ranks that were let in and then starved the rest would wait in silence.
	// At a later join their calls already count as open.
	if n.joins == 0 && machine.FreeDescriptors() < n.size+spareDescriptors {
		n.gathering.fail(fmt.Errorf("rank 0 needs a descriptor for each of %d ranks: %w; raise ulimit -Hn on %s, or start the job with gexrun",
			n.size, syscall.EMFILE, n.place.name()))
	}
	return n.gathering
}

// arrive answers a rank that asks to join, or returns nil if it keeps the link.
func (n *node) arrive(l *link, rank int, a arrival) any {
	g := n.gathering
	switch {
	case bytes.Equal(a.Instance, n.instance):
		return later{}
	case a.Join <= n.joins && (n.current.over || n.current.allLeaving || n.current.gone[rank] != nil):
		return later{"an earlier job still holds the port"} // a script may run several
	case a.Join <= n.joins && a.Size != n.size: // the running job's ranks may be about to join the caller's
		return later{fmt.Sprintf("a job with WORLD_SIZE=%d holds the port", n.size)}
	case a.Join <= n.joins:
		return denial(n.conflict(rank, a, func() (place, bool) { return *n.roster.place(rank), true }))
	case g == nil:
		return later{"it has not called Init"}
	}
	err := n.conflict(rank, a, func() (place, bool) {
		first, taken := g.arrivals[rank]
		return first.Place, taken
	})
	if err != nil {
		g.fail(err)
	}
	g.count(rank, a, n.size)
	if g.failure != nil {
		g.denied = append(g.denied, l)
		return denial(g.failure)
	}
	g.links[rank] = l
	l.send(admitted{})
	l.handle = func(message any, err error) {
		if err != nil {
			g.fail(&errs.PeerError{Rank: rank, Err: errors.New("its connection ended before every rank had arrived")})
		} else if m, _ := message.(withdrawal); len(g.arrivals) < n.size {
			g.fail(fmt.Errorf("%s: rank %d gave up: %s%s", g.missing(n.size), rank, m.Why, g.rejected))
		}
	}
	return nil
}

// conflict says why an arrival does not fit the job. holder returns where its rank is already, if anywhere.
func (n *node) conflict(rank int, a arrival, holder func() (place, bool)) error {
	if a.Size != n.size || rank >= n.size {
		return fmt.Errorf("rank %d on %s has WORLD_SIZE=%d and rank 0 on %s has WORLD_SIZE=%d: give every rank the same",
			rank, a.Place.name(), a.Size, n.place.name(), n.size)
	}
	if first, taken := holder(); taken {
		return fmt.Errorf("two processes claim rank %d, on %s and on %s: give each its own RANK, and each job its own MASTER_PORT",
			rank, first.name(), a.Place.name())
	}
	return nil
}

// count ends the wait for a rank.
func (g *gathering) count(rank int, a arrival, size int) {
	if _, taken := g.arrivals[rank]; !taken && rank < size {
		if g.arrivals[rank] = a; len(g.arrivals) == size {
			close(g.full)
		}
	}
}

func (g *gathering) fail(err error) {
	if g.failure != nil {
		return
	}
	g.failure = err
	close(g.failed)
	for _, l := range g.links {
		l.send(denial(err))
		l.finish()
		g.denied = append(g.denied, l)
	}
}

// missing names the ranks that have not arrived.
func (g *gathering) missing(size int) string {
	var ranks []int
	for rank := range size {
		if _, ok := g.arrivals[rank]; !ok {
			ranks = append(ranks, rank)
		}
	}
	return fmt.Sprintf("%s of %d did not arrive", errs.Ranks(ranks), size)
}

// gather is rank 0's side of a join.
func (n *node) gather(ctx context.Context, g *gathering) (bootstrap.Client, error) {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	if n.roster != nil {
		defer time.AfterFunc(searchDelay, func() { n.watchAbsent(watching, g) }).Stop()
	}
	select {
	case <-g.full:
	case <-g.failed:
		select { // ranks that are about to arrive should hear the cause too
		case <-g.full:
		case <-time.After(grace):
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}
	n.mu.Lock()
	n.gathering, n.joining = nil, false
	if len(g.arrivals) < n.size {
		g.fail(fmt.Errorf("%s: %w%s", g.missing(n.size), context.Cause(ctx), g.rejected))
	}
	if g.failure != nil {
		n.mu.Unlock()
		drain(g.denied)
		return nil, g.failure
	}
	defer n.mu.Unlock()
	st := start{Secret: [32]byte(random(32)), Ring: n.ring, Roster: g.roster(n.size)}
	if st.Ring == nil {
		st.Ring = random(32)
	}
	s := n.begin(st)
	frame := encodeForAll(st)
	s.host()
	for rank, l := range g.links {
		l.queue.Push(frame)
		s.adopt(rank, l)
	}
	return s.conn, nil
}

// probesAtOnce keeps the search for absent ranks from taking the descriptors and the time that arriving ones need.
const probesAtOnce = 16

// watchAbsent fails a later join as soon as a rank that has not arrived is seen to be dead.
func (n *node) watchAbsent(ctx context.Context, g *gathering) {
	turns := make(chan struct{}, probesAtOnce)
	for pause := (backoff{most: 200 * time.Millisecond}); pause.wait(ctx); pause.next = pause.most {
		var probes sync.WaitGroup
		for rank := range n.size {
			turns <- struct{}{}
			probes.Go(func() {
				n.probeAbsent(ctx, g, rank)
				<-turns
			})
		}
		probes.Wait()
	}
}

func (n *node) probeAbsent(ctx context.Context, g *gathering, rank int) {
	n.mu.Lock()
	_, arrived := g.arrivals[rank]
	question := probe{n.joins + 1}
	n.mu.Unlock()
	if arrived {
		return
	}
	_, _, err := n.ask(ctx, n.target(rank), question)
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case err == nil || ctx.Err() != nil || n.gathering != g:
	case errors.Is(err, errExhausted):
		g.fail(err)
	default:
		g.fail(&errs.PeerError{Rank: rank, Err: fmt.Errorf("it did not call Init again: %w", err)})
		g.count(rank, arrival{}, n.size)
	}
}

func (g *gathering) roster(size int) *roster {
	r, index := &roster{}, map[[2]string]int{}
	for rank := range size {
		a := g.arrivals[rank]
		key := [2]string{a.Place.Host, a.Place.Network}
		if _, ok := index[key]; !ok {
			index[key], r.Places = len(r.Places), append(r.Places, a.Place)
		}
		r.add(index[key], a.Port)
		if l := g.links[rank]; l != nil && a.Place.Network != r.place(0).Network {
			r.place(rank).prove(l.conn.RemoteAddr())
			r.place(0).prove(l.conn.LocalAddr())
		}
	}
	return r
}

// enter is every other rank's side of a join. reach puts a question to rank 0.
func (n *node) enter(ctx context.Context, reach func(question any) (*link, any, error)) (bootstrap.Client, error) {
	l, m, err := reach(n.arrival(n.joins + 1))
	if l != nil {
		m, err = awaitStart(ctx, l)
	}
	st, _ := m.(start)
	switch refusal, refused := m.(denied); {
	case err != nil:
	case refused && ctx.Err() != nil && errors.Is(context.Cause(ctx), ctx.Err()):
		err = fmt.Errorf("%w: %w", refusal.Cause.Err(), ctx.Err())
	case refused:
		err = refusal.Cause.Err()
	case !st.Roster.fits(n.size):
		err = errors.New("rank 0's answer makes no sense: build every rank with one release of gogex")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.joining = false
	if err != nil {
		if l != nil {
			l.close()
		}
		return nil, err
	}
	n.rankZero = addressOf(l.conn.RemoteAddr())
	s := n.begin(st)
	s.follow(0, l)
	return s.conn, nil
}

// awaitStart tells rank 0 when ctx ends, since only rank 0 can say who is missing.
func awaitStart(ctx context.Context, l *link) (any, error) {
	var m any
	var err error
	read := bootstrap.InTurn(nil, func() { m, err = l.read() })
	select {
	case <-read:
	case <-ctx.Done():
		l.send(withdrawal{context.Cause(ctx).Error()})
		timer := time.AfterFunc(flushTime, l.close)
		if <-read; !timer.Stop() {
			return nil, fmt.Errorf("rank 0 did not start the job: %w", context.Cause(ctx))
		}
	}
	if err != nil {
		return nil, &errs.PeerError{Rank: 0, Err: fmt.Errorf("its connection ended before every rank had arrived: %w", err)}
	}
	return m, nil
}
