package ofi

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gogex/gogex/conduit"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

func TestMain(m *testing.M) {
	testenv.OnlyOnRequest("TestConformanceOverVerbs") // it boots a guest
	testenv.Main(m)
}

const libraryVariable = "GOGEX_TEST_LIBFABRIC"

// onEachLibrary runs the test again in a process for each, as a process loads only one. It returns that one's name there,
// and "" here.
func onEachLibrary(t *testing.T) string {
	t.Helper()
	if library := os.Getenv(libraryVariable); library != "" {
		return library
	}
	name := t.Name()
	for _, library := range doubles.Libfabrics {
		t.Run(library, func(t *testing.T) {
			t.Parallel()
			expectPass(t, name, library)
		})
	}
	return ""
}

// onLibrary is onEachLibrary for one, and reports whether this is its process.
func onLibrary(t *testing.T, library string) bool {
	t.Helper()
	there := os.Getenv(libraryVariable) != ""
	if !there {
		expectPass(t, t.Name(), library)
	}
	return there
}

func expectPass(t *testing.T, test, library string) {
	t.Helper()
	if out, err := rerun(t, test, library); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Errorf("%v\n%s", err, out)
	}
}

func rerun(t *testing.T, test, library string) ([]byte, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+test+"$", "-test.v", "-test.timeout=5m")
	cmd.Env = slices.Concat(os.Environ(), doubles.Libfabric(t, library), []string{libraryVariable + "=" + library})
	return cmd.CombinedOutput()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rank is an endpoint and its sink.
type rank struct {
	*endpoint
	stopped  bool
	got      [][]byte
	tokens   []uint32
	failures []error
	handler  func(peer int, lane conduit.Lane)
}

func (r *rank) Deliver(peer int, lane conduit.Lane, message []byte) bool {
	if r.got = append(r.got, slices.Clone(message)); r.handler != nil {
		r.handler(peer, lane)
	}
	return true
}

func (r *rank) Fail(_ int, cause error)         { r.failures = append(r.failures, cause) }
func (r *rank) TimedOut(peer int, cause error)  { r.Fail(peer, cause) }
func (r *rank) Transferred(_ int, token uint32) { r.tokens = append(r.tokens, token) }
func (r *rank) Yield()                          {}

// rig is a job whose ranks the test polls.
type rig struct {
	*testing.T
	ranks []*rank
}

func newRig(t *testing.T, size int) *rig {
	t.Helper()
	j := &rig{T: t}
	var cards [][]byte
	for i := range size {
		end := must(open(&conduit.Job{
			Rank: i, Size: size, Secret: [32]byte{1, 2, 3}, Timeout: time.Minute, Settings: os.Getenv, Named: true, OneHost: true,
			Peers: make([]int, size-1),
		}))
		t.Cleanup(func() { j.check(end.Close()) })
		j.ranks, cards = append(j.ranks, &rank{endpoint: end.(*endpoint)}), append(cards, end.Card())
	}
	var connecting sync.WaitGroup
	for _, r := range j.ranks {
		connecting.Go(func() { j.check(r.Connect(t.Context(), cards)) })
	}
	connecting.Wait()
	for _, r := range j.ranks {
		r.Start()
	}
	return j
}

func (j *rig) check(err error) {
	j.Helper()
	if err != nil {
		j.Error(err)
	}
}

func (j *rig) until(what string, done func() bool) {
	j.Helper()
	for limit := time.Now().Add(time.Minute); !done(); runtime.Gosched() {
		for _, r := range j.ranks {
			if !r.stopped {
				r.Poll(r)
			}
		}
		if time.Now().After(limit) {
			j.Fatalf("waited a minute for %s", what)
		}
	}
}

// settle polls for long enough that what is under way would end.
func (j *rig) settle() {
	polls, start := 0, time.Now()
	j.until("nothing", func() bool { polls++; return polls > 200 && time.Since(start) > 100*time.Millisecond })
}

// segment registers zeroed memory with a rank.
func (j *rig) segment(r *rank, bytes int) ([]byte, *conduit.Window) {
	memory, window := raw.Aligned(bytes), new(conduit.Window)
	registration := must(r.Register(conduit.Memory{Kind: mk.Host, Bytes: bytes, Host: memory}))
	window.Addr, window.Key = registration.Remote()
	j.Cleanup(func() { runtime.KeepAlive(memory) })
	return memory, window
}

// start begins a transfer that the conduit takes whole.
func (j *rig) start(r *rank, peer int, t conduit.Transfer, token uint32) {
	j.Helper()
	if t.Device == nil {
		t.Bytes = len(t.Host)
	}
	if n, err := r.Transfer(peer, t, token); n != t.Bytes || err != nil {
		j.Fatalf("Transfer took %d of %d bytes: %v", n, t.Bytes, err)
	}
}

// complete is start, and waits for the transfer.
func (j *rig) complete(r *rank, peer int, t conduit.Transfer) {
	j.Helper()
	j.start(r, peer, t, 1)
	j.until("a transfer", func() bool { return len(r.tokens) > 0 })
	r.tokens = nil
}
