//go:build linux

package careless

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
)

var (
	seeds    = flag.String("seeds", "", "seeds and ranges of them, such as 7,100-199. A single seed prints its log")
	jobs     = flag.Int("jobs", 3*runtime.GOMAXPROCS(0), "how many jobs run at once. One that deadlocks mostly sleeps")
	patience = flag.Duration("patience", 30*time.Second, "how long a job may go without a call that begins or ends")
)

const (
	rankWord = "careless-rank"

	// A deadlock lasts about this long. If load has a rank taken for dead, that is one more mishap for a careless
	// program, and the model allows for it. A tidy one must have none, and keeps the default.
	peerTimeout = time.Second
)

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == rankWord {
		rankMain(must(strconv.ParseUint(os.Args[2], 10, 64)), os.Args[3])
		return
	}
	testenv.Main(m)
}

func chosenSeeds(t *testing.T) (chosen []uint64) {
	list := *seeds
	if list == "" {
		list = map[bool]string{false: "1-120", true: "121-140"}[race.Enabled]
	}
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, badFirst := strconv.ParseUint(from, 10, 32)
		last, badLast := strconv.ParseUint(to, 10, 32)
		if badFirst != nil || badLast != nil || last < first {
			t.Fatalf("-seeds has %q: want a number, or FIRST-LAST", item)
		}
		for seed := first; seed <= last; seed++ {
			chosen = append(chosen, seed)
		}
	}
	return chosen
}

func TestCarelessPrograms(t *testing.T) {
	gexrun, chosen := testenv.Build(t, "cmd/gexrun"), chosenSeeds(t)
	var running sync.WaitGroup
	var calls, failed, checked atomic.Int64
	var mu sync.Mutex
	succeeded := map[string]int{} // by name
	room := make(chan struct{}, max(*jobs, 1))
	for _, seed := range chosen {
		room <- struct{}{}
		running.Go(func() {
			defer func() { <-room }()
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				m := runProgram(t, gexrun, generate(seed), len(chosen) == 1)
				calls.Add(int64(len(m.calls)))
				failed.Add(int64(len(m.all(func(c *call) bool { return c.Err != "" }))))
				checked.Add(int64(m.checked))
				mu.Lock()
				defer mu.Unlock()
				for _, c := range m.all(func(c *call) bool { return c.ok() && !strings.HasPrefix(c.Name, "wait") }) {
					succeeded[c.Name]++
				}
			})
		})
	}
	running.Wait()
	t.Logf("%d programs made %d calls, of which %d failed. %d results had one right value", len(chosen), calls.Load(), failed.Load(), checked.Load())
	t.Logf("these succeeded: %v", succeeded)
}

// crashes matches how Go reports the end of a process.
var crashes = regexp.MustCompile(`(?m)(panic: |fatal error: |SIG[A-Z]+: |WARNING: DATA RACE).*$`)

func runProgram(t *testing.T, gexrun string, p *program, verbose bool) *model {
	log := filepath.Join(t.TempDir(), "log")
	check(os.WriteFile(log, nil, 0o600))

	// Each rank is a process, as deadlocks are found by looking at all of one's goroutines.
	cmd := exec.Command(gexrun, "-n", fmt.Sprint(p.ranks), "-conduit", p.conduit, "-label", fmt.Sprint("-keep-going=", p.keepGoing),
		must(os.Executable()), rankWord, fmt.Sprint(p.seed), log)
	if !p.tidy {
		cmd.Env = append(os.Environ(), "GEX_PEER_TIMEOUT="+peerTimeout.String())
	}
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, 5*time.Second
	check(cmd.Start())
	hang, status := supervise(cmd, log)

	m := judge(p, readLog(log))
	if hang != "" {
		m.problems = append(m.problems, "the job does not end")
	} else if status != nil && (p.tidy || len(m.calls) == 0) {
		m.problems = append(m.problems, fmt.Sprint("the job failed: ", status))
	}
	for _, line := range crashes.FindAllString(output.String(), -1) {
		if !strings.Contains(line, errOwn.Error()) {
			m.problems = append(m.problems, "a rank crashed: "+line)
		}
	}
	if len(m.problems) > 0 {
		t.Errorf("go test ./tests/careless -seeds %d\n%s", p.seed, strings.Join(m.problems, "\n"))
	}
	if len(m.problems) > 0 || verbose {
		t.Logf("the program: %v\nits calls, in ms:\n%s\nits output:\n%s%s", p, formatLog(m.calls), &output, hang)
	}
	return m
}

// supervise waits for a job. If its log stops growing it ends the job, and returns what the ranks were doing.
func supervise(cmd *exec.Cmd, log string) (hang string, status error) {
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for size, since := int64(0), time.Now(); time.Since(since) < *patience; {
		select {
		case status = <-ended:
			return "", status
		case <-time.After(time.Second):
		}
		if grown := must(os.Stat(log)).Size(); grown > size {
			size, since = grown, time.Now()
		}
	}
	report, err := exec.Command(cmd.Path, "status", "-stacks", fmt.Sprint(cmd.Process.Pid)).CombinedOutput()
	_ = cmd.Process.Signal(syscall.SIGTERM) // it may just have ended
	defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
	return fmt.Sprintf("gexrun status (error: %v):\n%s", err, report), <-ended
}
