//go:build linux

package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

const rankWord = "chaos-rank"

// The test binary doubles as the ranks.
func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == rankWord {
		runRank(os.Args[2], must(strconv.ParseUint(os.Args[3], 10, 64)))
		return
	}
	testenv.Main(m)
}

// seeds reads a list of numbers and ranges.
func seeds(t *testing.T) (all []uint64) {
	usual := "1-60"
	if race.Enabled {
		usual = "61-80"
	}
	for item := range strings.SplitSeq(cmp.Or(os.Getenv("GOGEX_TEST_CHAOS"), usual), ",") {
		low, high, _ := strings.Cut(item, "-")
		first, err := strconv.ParseUint(low, 10, 32)
		last, err2 := strconv.ParseUint(cmp.Or(high, low), 10, 32)
		if err != nil || err2 != nil || last < first || last-first >= 1e6 {
			t.Fatalf("GOGEX_TEST_CHAOS has %q; want a seed, or FIRST-LAST with at most a million", item)
		}
		for seed := first; seed <= last; seed++ {
			all = append(all, seed)
		}
	}
	return all
}

func TestChaos(t *testing.T) {
	if err := testnet.Available(); err != nil { // before the report is deferred, which would fail for want of faults
		testenv.Missing(t, "a test network", err.Error())
	}
	gexrun, seeds, began := testenv.Build(t, "cmd/gexrun"), seeds(t), time.Now()
	atOnce := 5 // the jobs mostly wait for timeouts
	if race.Enabled {
		atOnce = 2
	}
	plans, counts := make(chan plan), &tally{counts: map[string]int{}}
	var workers sync.WaitGroup
	defer func() {
		close(plans)
		workers.Wait()
		counts.report(t, len(seeds), time.Since(began))
	}()
	for range min(atOnce, len(seeds)) {
		network := testnet.New(t, testnet.Options{Hosts: 3})
		workers.Go(func() {
			before := residue(t, network)
			for p := range plans {
				j := &job{plan: p, gexrun: gexrun}
				if p.hosts != nil {
					j.network = network
				}
				j.run(t.Context())
				j.judge()
				counts.add(j)
				if len(j.problems) > 0 {
					t.Errorf("%v\nPROBLEM with seed %d: %s\n%s", p, p.seed, strings.Join(j.problems, "; "), &j.log)
				} else if len(seeds) == 1 {
					t.Logf("%v\n%s", p, &j.log)
				}
			}
			if after := residue(t, network); after != before {
				t.Errorf("the hosts' sockets and shared files were\n%s\nand are now\n%s", before, after)
			}
		})
	}
	for _, seed := range seeds {
		plans <- newPlan(seed)
	}
}

// residue lists each host's files in /dev/shm, and the sockets that are bound there.
func residue(t *testing.T, network *testnet.Network) (all string) {
	for _, host := range network.Hosts() {
		out, err := network.Command(t.Context(), host, "sh", "-ec", "ls -A /dev/shm; ss -Hlntux").CombinedOutput()
		if err != nil {
			t.Errorf("%v: %s", err, out)
		}
		all += string(out)
	}
	return all
}

func (j *job) told(what string) (notes []note) {
	return slices.DeleteFunc(slices.Clone(j.notes), func(n note) bool { return n.What != what })
}

// judge checks a job that has ended.
func (j *job) judge() {
	for _, n := range j.told(wrong) {
		j.problem("rank %d: %s", n.Rank, n.Text)
	}
	// Planned panics are counted, since Go prints a panic in several writes, between which other lines may come.
	output := j.log.String()
	for _, n := range j.told(struck) {
		if j.faults[n.Fault].harm == panics {
			output = strings.Replace(output, "panic: ", "", 1)
		}
	}
	for _, sign := range []string{"panic: ", "fatal error: ", "DATA RACE", "unexpected fault"} {
		if strings.Contains(output, sign) {
			j.problem("the output has %q", sign)
		}
	}
	if len(j.told(arrived)) == 0 {
		j.problem("no rank started")
	}
	teams := map[int][][]int{}
	for _, n := range j.told(shrunk) {
		if teams[n.Rank] = append(teams[n.Rank], n.Team); !slices.Contains(n.Team, n.Rank) {
			j.problem("rank %d is not in its own team %v", n.Rank, n.Team)
		}
	}
	survivors := j.told(finished)
	for i, first := range survivors {
		for _, second := range survivors[:i] {
			a, b := first.Rank, second.Rank
			// One that has finished is left out of the Shrinks of those that have yet to.
			if n := min(len(teams[a]), len(teams[b])); !slices.EqualFunc(teams[a][:n], teams[b][:n], slices.Equal) {
				j.problem("rank %d shrank to %v, and rank %d to %v", a, teams[a], b, teams[b])
			}
		}
	}
}

func (j *job) struckIn(phase string) bool {
	return slices.ContainsFunc(j.told(struck), func(n note) bool { return n.Text == phase })
}

// casualties returns the ranks that did not finish, though no fault struck them: those behind a partition, and those
// that were too slow on a busy machine.
func (j *job) casualties() (ranks []int) {
	for rank := range j.ranks {
		if !slices.ContainsFunc(j.notes, func(n note) bool { return n.Rank == rank && (n.What == struck || n.What == finished) }) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// A tally shows that the runs did what they are for.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

const (
	shouldGoOn = "jobs that keep going, with no fault at start-up and no partition"
	wentOn     = "of those, finished on every rank that was not struck"
)

func (c *tally) add(j *job) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts["jobs: "+j.setting()]++
	partitioned := false
	for _, n := range j.told(struck) {
		harm := j.faults[n.Fault].harm
		partitioned = partitioned || isPartition(harm)
		c.counts[n.Text+"\t"+harm]++
		if n.Rank == 0 {
			c.counts["faults on rank 0"]++
		}
	}
	if j.keepGoing && !partitioned && !j.struckIn(startUp) {
		if c.counts[shouldGoOn]++; len(j.casualties()) == 0 {
			c.counts[wentOn]++
		}
	}
	for _, n := range j.told(shrunk) {
		if len(n.Team) < j.ranks {
			c.counts["Shrinks that gave a rank less than the whole job"]++
		}
	}
}

func (c *tally) report(t *testing.T, runs int, took time.Duration) {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "%d runs in %v; faults that struck:\n\t%s\n", runs, took.Round(time.Second), strings.Join(harms, "\t"))
	for _, phase := range phases {
		row, total := phase, 0
		for _, harm := range harms {
			key := phase + "\t" + harm
			row, total = fmt.Sprint(row, "\t", c.counts[key]), total+c.counts[key]
			delete(c.counts, key)
		}
		_, _ = fmt.Fprintln(table, row)
		if total == 0 && runs >= 60 {
			t.Errorf("no fault struck in %s", phase)
		}
	}
	_ = table.Flush()
	for _, key := range slices.Sorted(maps.Keys(c.counts)) {
		fmt.Fprintf(&text, "%5d %s\n", c.counts[key], key)
	}
	t.Log(text.String())
	if should := c.counts[shouldGoOn]; should >= 10 && c.counts[wentOn] < should/2 {
		t.Error("most jobs lost ranks that no fault had struck")
	}
}
