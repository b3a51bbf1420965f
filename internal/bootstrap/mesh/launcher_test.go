package mesh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/server"
	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/core/settings"
)

// double is a launcher made of an in-process bootstrap.
type double struct {
	bootstrap.Client
	published       []byte
	closed, aborted bool
}

func (d *double) Name() string      { return "a double" }
func (d *double) Place() (int, int) { return d.Identity().Rank, d.Identity().Size }
func (d *double) Abort(int, string) { d.aborted = true }

func (d *double) Close() error {
	d.closed = true
	return nil
}

func (d *double) Put(_ context.Context, key string, value []byte) error {
	d.published = append(d.published, value...)
	return d.Client.Put(key, value)
}

func (d *double) Get(_ context.Context, rank int, key string) ([]byte, error) {
	return d.Client.Get(rank, key)
}

var patient = settings.Values{PeerTimeout: time.Minute, JoinTimeout: time.Minute, KeepGoing: true}

type job struct {
	launchers []*double
	nodes     []*node
	ranks     []bootstrap.Client
}

func (j *job) each(t *testing.T, do func(ctx context.Context, rank int) error) {
	t.Helper()
	ctx, cancel := withJoinTimeout(t.Context(), patient)
	defer cancel()
	var all sync.WaitGroup
	failures := make([]error, len(j.nodes))
	for rank := range j.nodes {
		all.Go(func() { failures[rank] = do(ctx, rank) })
	}
	all.Wait()
	if err := errors.Join(failures...); err != nil {
		t.Fatal(err)
	}
}

func newJob(t *testing.T, size int) *job {
	j := &job{ranks: make([]bootstrap.Client, size)}
	for rank, r := range must(server.InProcess(size)) {
		j.launchers, j.nodes = append(j.launchers, &double{Client: r}), append(j.nodes, newNode(rank, size, patient))
	}
	j.each(t, func(ctx context.Context, rank int) (err error) {
		j.ranks[rank], err = j.nodes[rank].joinLauncher(ctx, j.launchers[rank])
		return err
	})
	t.Cleanup(func() {
		for rank, r := range j.ranks {
			r.Leave(nil)
			_ = j.nodes[rank].listener.Close()
		}
	})
	return j
}

func TestJoinsUnderALauncher(t *testing.T) {
	const size = 16
	j, secrets := newJob(t, size), map[[32]byte]bool{}
	for round := range 5 {
		secret := j.ranks[0].Identity().Secret
		secrets[secret] = true
		j.each(t, func(ctx context.Context, rank int) error {
			r, n, l := j.ranks[rank], j.nodes[rank], j.launchers[rank]
			if want := (bootstrap.Identity{Rank: rank, Size: size, LocalRank: rank, LocalSize: size, Secret: secret}); r.Identity() != want {
				return fmt.Errorf("got %v, want %v", r.Identity(), want)
			}
			if !l.closed || bytes.Contains(l.published, secret[:]) || bytes.Contains(l.published, n.ring) {
				return errors.New("the launcher is open, or was shown a secret")
			}
			if at := addressOf(n.listener.Addr()).Addr(); at != loopback {
				return fmt.Errorf("a job in one network namespace listens on %v", at)
			}
			if err := n.moveOn(); !errors.Is(err, bootstrap.ErrJoined) {
				return fmt.Errorf("a second join gave %w", err)
			}
			r.Watch(func(lost int, cause error) { t.Errorf("rank %d lost rank %d: %v", rank, lost, cause) })
			err := errors.Join(r.Put("k", bytes.Repeat([]byte{byte(rank)}, 1<<10)), r.Fence(ctx))
			if got, _ := r.Get((rank+1)%size, "k"); err != nil || len(got) != 1<<10 || int(got[0]) != (rank+1)%size {
				return fmt.Errorf("the exchange gave %d bytes: %w", len(got), err)
			}
			if round%2 == 0 { // otherwise the servers leave under the others' feet
				err = r.LeaveBarrier(ctx)
			}
			if r.Leave(nil); err == nil {
				r, err = n.rejoin(ctx, patient)
			}
			if err == nil {
				j.ranks[rank] = r
			}
			return err
		})
	}
	if len(secrets) != 5 {
		t.Errorf("five joins had %d secrets", len(secrets))
	}
}

func TestFenceNamesAServerThatHasGone(t *testing.T) {
	for _, cause := range []error{nil, errors.New("disk on fire")} {
		j := newJob(t, 3)
		j.each(t, func(ctx context.Context, rank int) error {
			if rank == 0 {
				j.ranks[0].Leave(cause)
				return nil
			}
			for range 2 {
				err := j.ranks[rank].Fence(ctx)
				if peer, ok := errors.AsType[*errs.PeerError](err); !ok || peer.Rank != 0 {
					return fmt.Errorf("rank %d got %w", rank, err)
				}
			}
			return j.ranks[rank].LeaveBarrier(ctx)
		})
	}
}

// A connection that breaks between two live ranks must not give the job two servers.
func TestCutOffRankIsExpelled(t *testing.T) {
	j, lost := newJob(t, 4), make(chan string, 16)
	for rank, r := range j.ranks {
		r.Watch(func(peer int, _ error) { lost <- fmt.Sprint(rank, " lost ", peer) })
	}
	j.nodes[2].mu.Lock()
	j.nodes[2].current.up.close()
	j.nodes[2].mu.Unlock()
	want := map[string]bool{"0 lost 2": true, "1 lost 2": true, "3 lost 2": true, "2 lost 2": true, "2 lost 0": true, "2 lost 1": true, "2 lost 3": true}
	for len(want) > 0 {
		select {
		case got := <-lost:
			if !want[got] {
				t.Fatal(got)
			}
			delete(want, got)
		case <-time.After(10 * time.Second):
			t.Fatalf("still to come: %v", want)
		}
	}
	if err := j.ranks[2].LeaveBarrier(t.Context()); err == nil || !strings.Contains(err.Error(), "taken rank 2 for dead") {
		t.Errorf("the expelled rank's LeaveBarrier gave %v", err)
	}
}

func TestLauncherIsAbortedWhenARankNeverCallsInit(t *testing.T) {
	l, values := &double{Client: must(server.InProcess(2))[0]}, settings.Values{JoinTimeout: 20 * time.Millisecond}
	ctx, cancel := withJoinTimeout(t.Context(), values)
	defer cancel()
	_, err := newNode(0, 2, values).joinLauncher(ctx, l)
	if err == nil || !strings.Contains(err.Error(), "20ms (GEX_JOIN_TIMEOUT)") || !l.aborted || l.closed {
		t.Errorf("got %v; aborted %v, closed %v", err, l.aborted, l.closed)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
