package faults

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testguest"
)

// peerTimeout is the GEX_PEER_TIMEOUT of tests that wait it out.
const peerTimeout = time.Second

var (
	hasty     = fmt.Sprint("GEX_PEER_TIMEOUT=", peerTimeout)
	timestamp = regexp.MustCompile(` at (\d{19})`)
)

// victim returns a program of which one rank fails. Its source lists the ways.
func victim(t testing.TB) string { return testenv.Build(t, "tests/faults/testdata/victim") }

// stamp returns the time that a line states.
func (l line) stamp() time.Time {
	ns, _ := strconv.ParseInt(timestamp.FindStringSubmatch(l.text)[1], 10, 64)
	return time.Unix(0, ns)
}

func (j *job) failedAt() time.Time {
	j.t.Helper()
	return j.await("failing at", 1).stamp()
}

// named checks that a line of gexrun's came within limit of the failure, and before any other of gexrun or a rank's error.
func (j *job) named(pattern string, since time.Time, limit time.Duration) {
	j.t.Helper()
	found := j.await("^gexrun: "+pattern, 1)
	within(j.t, "named by gexrun", found.at.Sub(since), limit)
	if first := j.find(`^(gexrun|gex|rank \d+):`)[0]; first != found {
		j.t.Errorf("%q comes before the cause:\n%s", first.text, j)
	}
}

// survivorsName checks that at least n errors named a rank, all of them one of the dead and within limit.
func (j *job) survivorsName(dead string, n int, since time.Time, limit time.Duration) {
	j.t.Helper()
	j.await(" names ", n)
	lines := j.find(" names ")
	j.count(" names "+dead+" at ", len(lines))
	last := slices.MaxFunc(lines, func(a, b line) int { return a.stamp().Compare(b.stamp()) })
	within(j.t, "named by all survivors", last.stamp().Sub(since), limit)
}

func TestDetection(t *testing.T) {
	gexrun(t)
	victim(t)
	for _, conduit := range []string{"smp", "udp"} {
		t.Run(conduit, func(t *testing.T) { testDetection(t, conduit) })
	}
}

func TestDetectionOverIBV(t *testing.T) {
	gexrun(t)
	victim(t)
	if testguest.Enter(t) {
		testDetection(t, "ibv")
	}
}

func TestDetectionOverOFI(t *testing.T) {
	gexrun(t)
	victim(t)
	for _, library := range doubles.Libfabrics {
		t.Run(library, func(t *testing.T) {
			for _, entry := range doubles.Libfabric(t, library) {
				name, value, _ := strings.Cut(entry, "=")
				t.Setenv(name, value)
			}
			testDetection(t, "ofi")
		})
	}
}

func testDetection(t *testing.T, conduit string) {
	conduit = "GEX_CONDUIT=" + conduit
	t.Run("killed", func(t *testing.T) {
		j := launch(t, conduit, "-n", "3", victim(t), "collective", "kill", "1").finish(137)
		j.named("rank 1 was killed by signal 9", j.failedAt(), time.Second)
	})
	t.Run("killed under pending calls", func(t *testing.T) {
		j := launch(t, conduit, "-keep-going", "-n", "3", victim(t), "pending", "kill", "2").finish(137, "^gexrun: ")
		j.named("rank 2 was killed by signal 9", j.failedAt(), time.Second)
		j.survivorsName("2", 24, j.failedAt(), time.Second)
		j.count(" later ", 16)
		j.count("^survivors ", 16)
	})
	t.Run("stopped, and then fenced", func(t *testing.T) {
		j := launch(t, conduit, hasty, "-keep-going", "-n", "3", victim(t), "writer", "stop", "1")
		j.finish(1, "^gexrun: ", "^afterwards 0$")
		j.named("rank 1 was declared dead: ", j.failedAt(), peerTimeout+time.Second)
		j.survivorsName("1", 2, j.failedAt(), peerTimeout+time.Second)
	})
	t.Run("spinning", func(t *testing.T) {
		launch(t, conduit, fmt.Sprint("GEX_PEER_TIMEOUT=", peerTimeout/2), "-n", "3", victim(t), "spin", "none", "1").finish(0).count(".", 0)
	})
}

func TestStoppedRankEndsTheJob(t *testing.T) {
	t.Parallel()
	j := launch(t, hasty, "-n", "4", victim(t), "collective", "stop", "0").finish(1, "^gexrun: rank ")
	j.named(`rank 0 was declared dead: no answer to rank \d for 1s \(GEX_PEER_TIMEOUT\)`, j.failedAt(), peerTimeout+time.Second)
}

func TestRankStoppedBeforeInitIsNamed(t *testing.T) {
	t.Parallel()
	j := launch(t, "GEX_JOIN_TIMEOUT=1s", "-n", "3", victim(t), "early", "stop", "1").finish(1, "^gexrun: rank ")
	j.named(`rank 1 was declared dead: it has kept rank \d waiting in Init for 1s \(GEX_JOIN_TIMEOUT\)`, j.failedAt(), 2*time.Second)
}

func TestEchoesAreCounted(t *testing.T) {
	j := launch(t, "-keep-going", "-n", "16", "env", "GEX_KEEP_GOING=0", victim(t), "collective", "error", "5")
	j.finish(7, `^rank \d+: .*rank 5 failed`, "^gexrun: rank ", "^gexrun: 14 more of the ranks exited")
	j.named("rank 5 exited with status 7", j.failedAt(), time.Second)
}
