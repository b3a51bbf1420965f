// Hardware checks gogex on real devices and networks, and writes one report. .ci/bundle builds it beside the commands
// that it runs, so that it needs neither Go nor a network. docs/hardware.md explains it.
//
//	bundle/hardware [-kind KIND] [-run REGEXP] [-ranks N] [-patience N] [-o FILE] [-- GEXRUN-FLAG...]
//
// Invariants:
//   - This process loads no driver, so no driver can hang it. Each case runs in processes of its own.
//   - A case passes only if its processes say that they finished their checks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"
)

// workerWord is the first argument with which this program starts itself, before a case's name and a kind.
const workerWord = "worker"

const maxPatience = 100

func main() {
	if args := os.Args[1:]; len(args) == 3 && args[0] == workerWord {
		work(args[1], args[2])
		return
	}
	s, err := newSession()
	if err != nil {
		fmt.Fprintln(os.Stderr, "hardware:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := s.runAll(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "hardware:", err)
		os.Exit(1)
	}
}

func newSession() (*session, error) {
	s := &session{console: os.Stdout}
	flag.StringVar(&s.kind, "kind", "", "the `device`, such as cuda:0, or a class whose devices are dealt out to the ranks (default the first class found)")
	flag.StringVar(&s.file, "o", "report.json", "write the report to this `file`")
	pattern := flag.String("run", "", "run only gexinfo, hosts and the cases whose names match this `regexp`")
	flag.IntVar(&s.networkRanks, "ranks", defaultNetworkRanks, "time each pair of `N` ranks in the network's cases")
	flag.IntVar(&s.patience, "patience", 1, "multiply the time-outs by `N`")
	flag.Parse()
	s.launchFlags = flag.Args()
	chosen, err := regexp.Compile(*pattern)
	switch {
	case err != nil:
		return nil, fmt.Errorf("-run: %w", err)
	case s.patience < 1 || s.patience > maxPatience:
		return nil, fmt.Errorf("-patience %d: want 1 to %d", s.patience, maxPatience)
	case s.networkRanks < 2 || s.networkRanks > maxNetworkRanks:
		return nil, fmt.Errorf("-ranks %d: want 2 to %d", s.networkRanks, maxNetworkRanks)
	case flag.NArg() > 0 && !slices.Contains(os.Args, "--"):
		return nil, fmt.Errorf("unexpected argument %q: name a device with -kind, and put gexrun's flags after --", flag.Arg(0))
	case !slices.ContainsFunc(trials, func(t trial) bool { return chosen.MatchString(t.name) }):
		return nil, errors.New("-run matches no case: docs/hardware.md lists them")
	}
	for _, t := range trials {
		if t.limit *= time.Duration(s.patience); t.surveys() || chosen.MatchString(t.name) {
			s.trials = append(s.trials, t)
		}
	}
	s.limit = wholeRun * time.Duration(s.patience)
	s.self, err = os.Executable()
	s.folder = filepath.Dir(s.self)
	return s, err
}
