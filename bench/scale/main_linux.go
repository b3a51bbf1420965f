// Scale runs jobs at their usual size and at ten times that, checks their answers, and prints a Markdown table of how
// time and memory grow beside the work. docs/scaling.md has the figures.
//
//	go run ./bench/scale [-run REGEXP] [-conduit smp|udp] [-rounds N] [-times N]
//
// Time is that of the slowest rank between two barriers, and CPU time is the sum over all ranks. Peak memory is the sum
// of their private pages, shares of shared pages and page tables, plus what they have given back since their peak.
// ranks/start times the whole of gexrun. reads/kmer times the whole program, and sums peak resident sizes.
//
// These trials have two ranks, and their work is their size:
//   - length/* makes one put, long request or allreduce, of a length beyond the cache.
//   - segments/* has one rank make many segments, one large one or many pieces of a heap. The other updates each
//     segment, page or piece four times. The first then closes them, or frees the pieces in random order.
//   - flight/* starts all its operations before it waits: puts and then gets, by events or in a batch; allreduces;
//     a goroutine for each transfer or remote call; or posted calls, all from one function.
//   - messages/* sends tagged messages of one word, each with a tag of its own. They wait, and are received last first or
//     by wildcards. In messages/backlog they overflow the receiver's room. Or else the receives wait: posted, or as
//     goroutines in Probe.
//   - arrays/* has a dist array of 32 rows. One rank gets and accumulates it 16 columns at a time, or gets and puts all
//     of one that is block-cyclic; or both update the ghosts 10 times, or save and load it.
//   - locks/* has goroutines on both ranks queue for one lock, or one rank hold many while the other tries each.
//   - reads/kmer runs examples/kmer -k 31 on random reads of 100 bases, each given twice.
//
// The ranks/* trials make 25 barriers or sums of a word, 5 arrays, 50 exchanges of 8 KiB on a ring, or 3 all-to-alls of
// 1 KiB a pair. Over UDP they repeat a fifth as often. The work of n ranks is n for the ring and n(n-1) for all-to-all.
// For the others it is n in shared memory, and n⌈log₂ n⌉ over UDP.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// The first arguments with which this program starts itself as a rank.
const (
	rankWord    = "rank"    // TRIAL SIZE
	programWord = "program" // PROGRAM ARG...
)

const maxRounds, maxTimes = 1000, 100

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == rankWord:
		runRank(must(choose("^" + args[1] + "$"))[0], must(strconv.Atoi(args[2])))
	case len(args) > 1 && args[0] == programWord:
		runProgram(args[1:])
	default:
		ok(command())
	}
}

func command() error {
	pattern := flag.String("run", "", "run only the trials whose names match this `regexp`")
	conduit := flag.String("conduit", "", "smp or udp (default both)")
	rounds := flag.Int("rounds", 3, "runs at each size, of which the median counts")
	times := flag.Int("times", 1, "start from this many times the usual size")
	flag.Parse()
	conduits := []string{"smp", "udp"}
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: choose trials with -run", flag.Arg(0))
	case *rounds < 1 || *rounds > maxRounds:
		return fmt.Errorf("-rounds %d: want 1 to %d", *rounds, maxRounds)
	case *times < 1 || *times > maxTimes:
		return fmt.Errorf("-times %d: want 1 to %d", *times, maxTimes)
	case slices.Contains(conduits, *conduit):
		conduits = []string{*conduit}
	case *conduit != "":
		return fmt.Errorf("-conduit %s: want smp or udp", *conduit)
	}
	chosen, err := choose(*pattern)
	if err != nil {
		return err
	}
	for i := range chosen {
		chosen[i].size *= *times
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var b bench
	if b.dir, err = os.MkdirTemp("", "gogex-scale-"); err != nil {
		return err
	}
	if err = b.build(ctx); err == nil {
		err = b.writeTable(ctx, os.Stdout, chosen, conduits, *rounds)
	}
	return errors.Join(err, os.RemoveAll(b.dir))
}

func choose(pattern string) (chosen []trial, err error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	var names []string
	for _, t := range trials {
		if names = append(names, t.name); re.MatchString(t.name) {
			chosen = append(chosen, t)
		}
	}
	if chosen == nil {
		return nil, fmt.Errorf("-run %s matches none of %s", pattern, strings.Join(names, ", "))
	}
	return chosen, nil
}
