package conformance

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

// A job is a set of ranks that run cases on request.
type job interface {
	start(tc testCase)
	reports() <-chan report
	finish() error            // closes the clients
	abandon() (output string) // ends the job after a failure
}

// A report goes from a rank to the test. Between processes it is a line of standard output.
type report struct {
	Rank       int
	Kind, Text string
}

const (
	reportLog    = "log"
	reportFail   = "fail"
	reportDone   = "done"
	reportMarker = "conformance-report "
)

// A briefing tells a rank what to expect of its job.
type briefing struct {
	Options options
	Mapped  bool
	Nbrhd   []int // by rank
	Kinds   []string
}

func startJob(t *testing.T, config configuration, size int) job {
	t.Helper()
	brief := briefing{Options: opts, Mapped: config.mapped, Kinds: config.kinds}
	for i := range size {
		brief.Nbrhd = append(brief.Nbrhd, config.nbrhd(i, size))
	}
	if config.inProcess != nil {
		if config.inProcess.Conduit == "udp" {
			testenv.Linux(t)
		}
		j := &goroutineJob{config: *config.inProcess, brief: brief, out: make(chan report, 1024)}
		j.ctx, j.cancel = context.WithCancel(context.Background())
		return j
	}
	// The job outlives the subtest that starts it.
	ctx, cancel := context.WithCancel(context.Background())
	j := &processJob{cancel: cancel, out: make(chan report, 1024)}
	j.cmd = launch(ctx, t, config, size, "serve", string(must(json.Marshal(brief))))
	j.stdin = must(j.cmd.StdinPipe())
	stdout := must(j.cmd.StdoutPipe())
	j.cmd.Stderr = &j.stderr
	if err := j.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go j.read(stdout)
	return j
}

// launch returns a gexrun command whose ranks run a program of this binary.
func launch(ctx context.Context, t *testing.T, config configuration, size int, program ...string) *exec.Cmd {
	t.Helper()
	argv := slices.Concat(config.wrapper, []string{testenv.Build(t, "cmd/gexrun"), "-label", "-n", strconv.Itoa(size)},
		config.flags, []string{"--"}, config.around, []string{must(os.Executable())}, program)
	cmd := command(ctx, config.env, argv...)
	if config.cluster != nil {
		cmd.Cancel = func() error { return testnet.Signal(cmd, syscall.SIGTERM) }
	}
	return cmd
}

func command(ctx context.Context, env []string, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "GEX_") })
	// Halting lays a race at the door of the case that caused it.
	cmd.Env = slices.Concat(inherited, []string{"GORACE=halt_on_error=1 atexit_sleep_ms=0"}, env)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// A processJob runs under gexrun. Rank 0 reads each case's name from standard input and broadcasts it.
type processJob struct {
	cmd            *exec.Cmd
	cancel         context.CancelFunc
	stdin          io.WriteCloser
	out            chan report
	stdout, stderr strings.Builder // read once the job has ended
}

func (j *processJob) read(stdout io.Reader) {
	defer close(j.out)
	lines := bufio.NewScanner(stdout)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		var rep report
		if _, text, found := strings.Cut(lines.Text(), reportMarker); found && json.Unmarshal([]byte(text), &rep) == nil {
			j.out <- rep
		} else {
			j.stdout.WriteString(lines.Text() + "\n")
		}
	}
}

func (j *processJob) reports() <-chan report { return j.out }

// start ignores a failed write: the job has then ended, which reports shows.
func (j *processJob) start(tc testCase) { _, _ = fmt.Fprintln(j.stdin, tc.name) }

func (j *processJob) finish() error {
	defer j.cancel()
	defer time.AfterFunc(opts.Deadline+5*time.Second, j.cancel).Stop()
	_ = j.stdin.Close()
	if output, err := j.wait(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}

func (j *processJob) abandon() string {
	j.cancel()
	output, err := j.wait()
	return fmt.Sprintf("%s: %v\n%s", j.cmd, err, output)
}

func (j *processJob) wait() (output string, err error) {
	var late []error
	for rep := range j.out {
		if rep.Kind == reportFail {
			late = append(late, fmt.Errorf("rank %d: %s", rep.Rank, rep.Text))
		}
	}
	err = errors.Join(append(late, j.cmd.Wait())...)
	return j.stdout.String() + j.stderr.String(), err
}

// serve is the main function of a processJob's ranks.
func serve(args []string) {
	var brief briefing
	ok(json.Unmarshal([]byte(args[0]), &brief))
	opts = brief.Options
	ctx := context.Background()
	me := -1
	if n, err := strconv.Atoi(os.Getenv("GEX_RANK")); err == nil {
		me = n
	}
	send := func(rep report) { fmt.Printf("%s%s\n", reportMarker, must(json.Marshal(rep))) }
	watchdog := time.AfterFunc(opts.Deadline, func() {
		fmt.Fprintln(os.Stderr, allStacks())
		send(report{me, reportFail, fmt.Sprintf("still running after %v", opts.Deadline)})
	})
	configureRapid(opts.Seed + uint64(me+1))
	cases := slices.Concat(suite(), everySizeCases, resourceCases, networkCases, deviceCases, longPiecesCases, streamCases, distCases,
		allCCLCases, refusalCases, leavingCases)
	names := bufio.NewScanner(os.Stdin)
	c := must(gex.Init(ctx, gex.Config{}))
	for {
		watchdog.Reset(opts.Deadline)
		var name [80]byte
		if c.Rank() == 0 && names.Scan() {
			copy(name[:], names.Text())
		}
		ok(coll.Broadcast(ctx, c.World(), name[:], 0))
		if name[0] == 0 {
			ok(c.Close(ctx))
			ok(auditDoubles(brief.Kinds))
			return
		}
		wanted := strings.TrimRight(string(name[:]), "\x00")
		tc := cases[slices.IndexFunc(cases, func(tc testCase) bool { return tc.name == wanted })]
		if !newRank(ctx, c, tc, brief, nil, send).runCase() {
			time.Sleep(opts.Deadline) // the test ends the job
			return
		}
		if tc.has(ownClient) {
			c = must(gex.Init(ctx, gex.Config{}))
		}
	}
}

func allStacks() string {
	buf := make([]byte, 1<<20)
	return string(buf[:runtime.Stack(buf, true)])
}

// A goroutineJob runs inside the test's process.
type goroutineJob struct {
	ctx     context.Context
	cancel  context.CancelFunc
	config  gex.Config
	brief   briefing
	clients []*gex.Client // nil when the next case needs new ones
	out     chan report
	began   time.Time
}

func (j *goroutineJob) reports() <-chan report { return j.out }

func (j *goroutineJob) start(tc testCase) {
	j.began = time.Now()
	if j.clients == nil {
		var err error
		if j.clients, err = gex.InitAll(j.ctx, len(j.brief.Nbrhd), j.config); err != nil {
			j.out <- report{0, reportFail, err.Error()}
			return
		}
	}
	shared := &sharedVariables{gone: make(chan struct{})}
	for _, c := range j.clients {
		go newRank(j.ctx, c, tc, j.brief, shared, func(rep report) { j.out <- rep }).runCase()
	}
	if tc.has(ownClient) {
		j.clients = nil
	}
}

func (j *goroutineJob) finish() error {
	defer j.cancel()
	defer time.AfterFunc(opts.Deadline, j.cancel).Stop()
	return errors.Join(closeAll(j.ctx, j.clients), auditDoubles(j.brief.Kinds))
}

func closeAll(ctx context.Context, clients []*gex.Client) error {
	errs := make([]error, len(clients))
	var wg sync.WaitGroup
	for i, c := range clients {
		wg.Go(func() { errs[i] = c.Close(ctx) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// abandon leaves the clients open, since ranks that are still running may use their memory.
func (j *goroutineJob) abandon() string {
	defer j.cancel()
	if time.Since(j.began) < opts.Deadline {
		return ""
	}
	return allStacks()
}
