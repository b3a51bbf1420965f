package ibv

import (
	"bytes"
	"crypto/rand"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// end is a conduit and its sink.
type end struct {
	*rail
	got       [2][][]byte // by lane
	refusing  bool
	echoing   bool
	discard   bool
	delivered int
	done      []uint32
	failures  map[int]error
}

func (e *end) Deliver(peer int, lane conduit.Lane, message []byte) bool {
	if lane == conduit.Request && e.refusing {
		return false
	}
	if e.delivered++; !e.discard {
		e.got[lane] = append(e.got[lane], bytes.Clone(message))
	}
	if lane == conduit.Request && e.echoing && !e.Send(peer, conduit.Reply, nil, message) {
		panic("no room for a reply")
	}
	return true
}

func (e *end) Fail(peer int, cause error)      { e.failures[peer] = cause }
func (e *end) Transferred(_ int, token uint32) { e.done = append(e.done, token) }

func (e *end) TimedOut(peer int, cause error) { e.Fail(peer, cause) }
func (e *end) Yield()                         {}

func connect(t *testing.T, n int, timeout time.Duration) []*end {
	t.Helper()
	config := options{Job: conduit.Job{Size: n, Peers: make([]int, n-1), Timeout: timeout}, GIDIndex: -1}
	_, _ = rand.Read(config.Secret[:])
	ends := make([]*end, n)
	ports, err := findPorts(&config)
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range ports {
		_ = p.device.Close() // a rail opens its own
	}
	for config.Rank = range ends {
		c, err := newRail(config, ports[0])
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if err := c.Close(); err != nil {
				t.Error(err)
			}
		})
		c.directory = func(rank int) route { return route{address: ends[rank].greeter.address()} }
		ends[config.Rank] = &end{rail: c, failures: map[int]error{}}
	}
	return ends
}

// until polls the ends until a condition holds.
func until(t *testing.T, ends []*end, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); {
		for _, e := range ends {
			e.Poll(e)
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited a minute for %s; rank %d's failures: %v", what, ends[0].config.Rank, ends[0].failures)
		}
	}
}

// settle polls the ends for long enough that what is under way arrives.
func settle(t *testing.T, ends []*end) {
	end := time.Now().Add(200 * time.Millisecond)
	until(t, ends, "time to pass", func() bool { return time.Now().After(end) })
}

func send(t *testing.T, ends []*end, from *end, to int, message []byte) {
	t.Helper()
	until(t, ends, "room to send", func() bool { return from.Send(to, conduit.Request, nil, message) })
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}

// share registers a new segment, and returns its memory and a window on it.
func share(t *testing.T, e *end, bytes int) ([]byte, *conduit.Window) {
	t.Helper()
	memory, err := memkind.NewSegment(mk.Host, bytes)
	if err != nil {
		t.Fatal(err)
	}
	r, err := e.Register(rma.ConduitMemory(memory))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = r.Close(), memory.Destroy() })
	w := new(conduit.Window)
	w.Addr, w.Key = r.Remote()
	return raw.At(memory.Host, bytes), w
}

// transfer moves all of local between ends 0 and 1, or stops at a failure.
func transfer(t *testing.T, ends []*end, w *conduit.Window, offset int64, local []byte, write bool) {
	t.Helper()
	e, parts := ends[0], 0
	x := conduit.Transfer{Window: w, Offset: offset, Bytes: len(local), Write: write, Host: local}
	e.done = e.done[:0]
	until(t, ends, "a transfer", func() bool {
		if x.Bytes > 0 {
			n, err := e.Transfer(1, x, uint32(parts+1))
			if err != nil {
				t.Fatal(err)
			}
			x.Advance(n)
			parts += min(n, 1)
		}
		return x.Bytes == 0 && len(e.done) == parts || e.failures[1] != nil
	})
}
