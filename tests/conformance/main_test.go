package conformance

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testguest"
	"github.com/gogex/gogex/internal/testing/testnet"
)

// A configuration is one way to run a job.
type configuration struct {
	name     string
	sizes    []int    // ranks in each job
	wrapper  []string // a command to run gexrun under
	flags    []string // for gexrun
	around   []string // a command to run each rank under
	env      []string
	exported []string // the variables, other than ours, that ranks on other hosts need
	// inProcess, if set, makes the job with gex.InitAll instead of gexrun.
	inProcess *gex.Config
	// cluster, if set, runs the job on a test network.
	cluster *cluster
	// guest, if set, is where the wrapper runs the job, whose data must cross the adapter.
	guest *testguest.Guest
	only  []testCase // in place of the whole suite
	kinds []string   // the specs of the kinds that regions are on, in place of the host

	mapped bool                     // neighbours have load/store access to one another's segments
	nbrhd  func(rank, size int) int // the size of a rank's Nbrhd
}

func oneHost(_, size int) int { return size }

func alone(_, _ int) int { return 1 }

var everySize = []int{1, 2, 3, 4, 7}

var (
	smp      = configuration{name: "smp", sizes: everySize, flags: []string{"-conduit", "smp"}, mapped: true, nbrhd: oneHost}
	messages = configuration{name: "messages", sizes: everySize, env: []string{"GEX_RMA_OVER_MESSAGES=1"}, nbrhd: oneHost}
	udp      = configuration{name: "udp", sizes: everySize, flags: []string{"-conduit", "udp"}, nbrhd: alone}
)

var configurations = []configuration{
	smp,
	messages,
	{name: "tiny-rings", sizes: []int{2, 7}, env: []string{"GEX_SMP_RING_SIZE=1K"}, mapped: true, nbrhd: oneHost},
	{
		name: "tiny-rings-over-msgs", sizes: []int{1, 3}, nbrhd: oneHost,
		env: []string{"GEX_SMP_RING_SIZE=1K", "GEX_RMA_OVER_MESSAGES=1"},
	},
	{name: "in-process", sizes: everySize, inProcess: &gex.Config{}, mapped: true, nbrhd: oneHost},
	{name: "in-process-over-msgs", sizes: []int{3}, inProcess: &gex.Config{RMAOverMessages: true}, nbrhd: oneHost},
	udp,
	{name: "in-process-over-udp", sizes: []int{3}, inProcess: &gex.Config{Conduit: "udp"}, nbrhd: alone},

	across("mixed-2+2+2", cluster{ranks: []int{2, 2, 2}}),
	// Collectives take other paths when the hosts are unequal, and when one has a single rank.
	across("mixed-4+2+1", cluster{ranks: []int{4, 2, 1}}).running(jobCases, collectiveCases, reductionCases, teamCases, brokenCases()),
	across("mixed-3+3+1", cluster{ranks: []int{3, 3, 1}}).running(jobCases, collectiveCases, reductionCases, teamCases, brokenCases()),
	across("clear", cluster{ranks: []int{2, 1}}, "GEX_UDP_ENCRYPT=0"),
	across("no-offload", cluster{ranks: []int{1, 1}}, "GEX_UDP_NO_OFFLOAD=1"),
	across("lossy", cluster{
		ranks:   []int{1, 1, 1},
		options: testnet.Options{Segment: true, Delay: 100 * time.Microsecond, Jitter: 100 * time.Microsecond},
		faults:  testnet.Faults{Loss: 0.1, Duplication: 0.05},
	}),
}

// A testCase is a program that every rank of a job runs.
type testCase struct {
	name  string
	run   func(r *rank)
	needs requirement
}

type requirement int

const (
	anyJob      requirement = 0
	peers       requirement = 1 << iota // two ranks or more
	ownClient                           // the case breaks a team or closes its client
	oneProcess                          // the ranks share Go variables
	withoutRace                         // the race detector would spoil the measurement
	freesAtOnce                         // no kind's driver waits for all streams before it frees memory
)

func (tc testCase) has(need requirement) bool { return tc.needs&need != 0 }

func (tc testCase) appliesTo(config configuration, size int) bool {
	return (size > 1 || !tc.has(peers)) &&
		(config.inProcess != nil || !tc.has(oneProcess)) &&
		(!slices.ContainsFunc(config.kinds, onGPU) || !tc.has(freesAtOnce)) &&
		(!race.Enabled || !tc.has(withoutRace))
}

func onGPU(spec string) bool {
	return strings.HasPrefix(spec, "cuda") || strings.HasPrefix(spec, "hip")
}

func suite() []testCase {
	return slices.Concat(jobCases, memoryCases, rmaCases, piecesCases, accumulateCases, patchCases,
		modelCases, eventCases, atomicCases, signalCases, messageCases, taggedCases,
		collectiveCases, reductionCases, teamCases, visibilityCases, badInputCases, allocationCases, closingCases,
		brokenCases())
}

// options are the same for the test and for every rank that it starts.
type options struct {
	Seed     uint64
	Deadline time.Duration
	Checks   int
}

var opts options

// repeats are left to .ci/full. Each runs cases that others run, on a path that others take, at one more size or place.
var repeats = []string{
	"TestConformance/smp/n=3|n=4", "TestConformance/messages/n=2|n=3|n=7", "TestConformance/udp/n=2|n=4|n=7",
	"TestConformance/in-process/n=2|n=4", "TestConformance/tiny-rings/n=7", `TestConformance/mixed-3\+3\+1`,
	"TestTeamsOfEverySize/messages|udp", "TestOFI/efa/hosts", "TestOFI/1.17|2.x|cxi/emu",
	// Two of the ranks between hosts are neighbours, so those jobs take the paths of smp and of udp.
	"TestKinds|TestCCL/.*/udp|in-process-over-udp", `TestKinds/.*\+(host|opencl)/smp`,
}

func TestMain(m *testing.M) {
	// Jobs between hosts spend much of their time waiting, so more run at once than there are processors. Under -race
	// they compute instead, and more would only bring each case nearer to its deadline.
	if !race.Enabled {
		ok(flag.Set("test.parallel", strconv.Itoa(runtime.GOMAXPROCS(0)+2)))
	}
	flag.Parse()
	if flag.NArg() > 0 {
		runAsRank(flag.Arg(0), flag.Args()[1:])
		return
	}
	if os.Getenv("GOGEX_TEST_HARDWARE") != "" { // its user may lack the root that the jobs between hosts need
		repeats = nil
	}
	testenv.OnlyOnRequest(append(repeats, "TestIBV")...) // tests/rdma runs that
	opts = options{
		Seed:     fromEnv("GOGEX_TEST_SEED", 1+rand.Uint64N(1e9), func(s string) (uint64, error) { return strconv.ParseUint(s, 10, 64) }),
		Deadline: fromEnv("GOGEX_TEST_DEADLINE", time.Minute, time.ParseDuration),
		Checks:   fromEnv("GOGEX_TEST_CHECKS", 6, strconv.Atoi),
	}
	configureRapid(opts.Seed)
	testenv.Main(m)
}

func fromEnv[T any](name string, fallback T, parse func(string) (T, error)) T {
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	value, err := parse(text)
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s=%q: %v\n", name, text, err)
		os.Exit(2)
	}
	return value
}

func configureRapid(seed uint64) {
	ok(flag.Set("rapid.seed", fmt.Sprint(seed)))
	ok(flag.Set("rapid.checks", fmt.Sprint(opts.Checks)))
	ok(flag.Set("rapid.nofailfile", "true"))
	ok(flag.Set("rapid.shrinktime", "5s"))
}

func TestConformance(t *testing.T) {
	t.Logf("GOGEX_TEST_SEED=%d", opts.Seed)
	for _, config := range configurations {
		t.Run(config.name, func(t *testing.T) {
			if config.inProcess == nil { // the others count this process's allocations, so they run first, and alone
				t.Parallel()
			}
			config.check(t)
		})
	}
}

func (config configuration) running(cases ...[]testCase) configuration {
	config.only = slices.Concat(cases...)
	return config
}

// check runs the configuration's cases at each of its sizes.
func (config configuration) check(t *testing.T) {
	cases := config.only
	if cases == nil {
		cases = suite()
	}
	for _, size := range config.sizes {
		t.Run(fmt.Sprintf("n=%d", size), func(t *testing.T) {
			config := config.withDevices(t)
			if config.guest != nil {
				runOverRDMA(t, config, size, cases)
				return
			}
			if config.cluster == nil {
				runCases(t, config, size, cases...)
				return
			}
			placed, network := config.place(t)
			if runCases(t, placed, size, cases...) && must(network.Datagrams(t.Context())) == 0 {
				t.Error("no datagram crossed the bridge")
			}
		})
	}
}

// runCases runs each case as a subtest. The job starts with the first case that -run selects, if any.
func runCases(t *testing.T, config configuration, size int, cases ...testCase) (started bool) {
	t.Helper()
	var current job
	for _, tc := range cases {
		if !tc.appliesTo(config, size) {
			continue
		}
		t.Run(tc.name, func(sub *testing.T) {
			if current == nil {
				current, started = startJob(sub, config, size), true
			}
			current.start(tc)
			if !awaitCase(sub, current, size) {
				sub.Errorf("GOGEX_TEST_SEED=%d\n%s", opts.Seed, current.abandon())
				current = nil
			}
		})
	}
	if current != nil {
		if err := current.finish(); err != nil {
			t.Errorf("ending the job: %v", err)
		}
	}
	return started
}

// awaitCase logs the ranks' reports until each has finished the case, and says whether all passed.
func awaitCase(t *testing.T, j job, size int) bool {
	t.Helper()
	passed := true
	limit := time.NewTimer(opts.Deadline + 5*time.Second) // the ranks' own deadlines come first
	defer limit.Stop()
	for running := size; running > 0; {
		select {
		case rep, open := <-j.reports():
			switch {
			case !open:
				t.Error("the job ended within the case")
				return false
			case rep.Kind == reportDone:
				running--
			case rep.Kind == reportLog:
				t.Logf("rank %d: %s", rep.Rank, rep.Text)
			default:
				t.Errorf("rank %d: %s", rep.Rank, rep.Text)
				if passed {
					limit.Reset(500 * time.Millisecond) // the others may now wait for ever
				}
				passed = false
			}
		case <-limit.C:
			t.Errorf("%d of %d ranks did not finish", running, size)
			return false
		}
	}
	return passed
}
