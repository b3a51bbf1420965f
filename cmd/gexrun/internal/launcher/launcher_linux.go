// Package launcher is the process of gexrun that the user starts. It reads the command line, places the ranks on
// hosts, runs the bootstrap server, writes the ranks' output, and decides when and how the job ends.
//
//	user ── launcher ══ agent ─┬─ rank 0
//	                           └─ rank 1 ...
//
// It touches no rank itself. Package spawn gives it an agent on each host, and it sends that agent commands.
//
// Invariants:
//   - No rank starts until every host is ready.
//   - One goroutine owns the job's state, and never waits for an agent or for the reader of the output.
//   - The job's exit status is that of the failure that came first, which need not be the first exit.
package launcher

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
	"github.com/gogex/gogex/cmd/gexrun/internal/spawn"
	"github.com/gogex/gogex/internal/core/settings"
	"github.com/gogex/gogex/internal/core/version"
)

// Run runs the job that args describe, and returns its exit status.
func Run(args []string) (int, error) {
	opts, err := parseOptions(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Print(Usage)
		return 0, nil
	} else if err != nil {
		return 0, proto.WithStatus(proto.ExitUsage, err)
	} else if opts.version {
		fmt.Println(version.Line("gexrun"))
		return 0, nil
	}
	hosts, err := place(opts)
	if err != nil {
		return 0, proto.WithStatus(proto.ExitUsage, err)
	}
	spawner, err := spawn.New(opts.spawning(), hosts)
	if err != nil {
		return 0, proto.WithStatus(proto.ExitUsage, err)
	}
	for i := range opts.commands {
		if err := opts.commands[i].find(hosts, opts.ship); err != nil {
			return 0, err
		}
	}
	if opts.dryRun {
		fmt.Print(describe(opts, hosts, spawner))
		return 0, nil
	}
	if opts.verbose {
		fmt.Fprint(os.Stderr, describe(opts, hosts, spawner))
	}
	if err := opts.trace.open(); err != nil {
		return 0, err
	}
	copies, built := spawn.Copies{}, map[string]string{}
	for i := range opts.commands {
		c := &opts.commands[i]
		if c.source && built[c.Path] == "" {
			var remove func()
			if built[c.Path], remove, err = build(c.Path, spawner != nil); err != nil {
				return 0, err
			}
			defer remove()
		}
		if c.source {
			c.Path = built[c.Path]
		}
		if opts.ship || c.source {
			copies[i] = c.Path
		}
	}
	var timeout <-chan time.Time
	if opts.timeout > 0 {
		timeout = time.After(opts.timeout)
	}
	if spawner != nil {
		chosen := hosts == nil
		if hosts, err = spawner.Start(copies, timeout); err != nil {
			return 0, err
		}
		defer spawner.Stop()
		if opts.verbose && chosen {
			fmt.Fprint(os.Stderr, describeRanks(opts, hosts))
		}
	}
	if opts.spawning().UsesTasks() {
		opts.env = proc.Overlay(spawn.JobShape(), opts.env)
	}
	return runJob(opts, hosts, spawner, timeout)
}

// describe says what a job would run, and where.
func describe(opts *options, hosts []spawn.Host, spawner spawn.Spawner) string {
	var b strings.Builder
	var programs []string
	for _, c := range opts.commands {
		if programs = append(programs, c.Path); c.source {
			fmt.Fprintf(&b, "gexrun: build %s\n", quote(c.Path))
		}
	}
	if spawner != nil {
		fmt.Fprintf(&b, "gexrun: %s\n", spawner.Describe())
		if opts.ship {
			fmt.Fprintf(&b, "gexrun: copy gexrun and %s to them\n", quote(programs...))
		}
	}
	if hosts == nil {
		hosts = []spawn.Host{{Name: "the hosts that mpirun chooses", Count: opts.ranks}}
	}
	return b.String() + describeRanks(opts, hosts)
}

func describeRanks(opts *options, hosts []spawn.Host) string {
	var b strings.Builder
	var words []string
	for _, entry := range opts.env {
		name, _, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(name, "GEX_") || name == settings.Secret {
			entry = name + "=..." // values passed with -E are often credentials
		}
		words = append(words, entry)
	}
	for _, h := range hosts {
		for _, c := range opts.commands {
			from, to := c.Among(h.First, h.Count)
			if from >= to {
				continue
			}
			fmt.Fprintf(&b, "gexrun: ranks %d to %d on %s", from, to-1, h.Name)
			if h.Port != 0 {
				fmt.Fprintf(&b, " (port %d)", h.Port)
			}
			if opts.cpus > 0 {
				fmt.Fprintf(&b, " (CPUs for each: %d)", opts.cpus)
			}
			fmt.Fprintf(&b, ": %s\n", quote(slices.Concat(words, []string{c.Path}, c.Args[1:])...))
		}
	}
	return b.String()
}

// quote joins words for a person to read.
func quote(words ...string) string {
	words = slices.Clone(words)
	for i, word := range words {
		if quoted := strconv.Quote(word); word == "" || len(quoted) != len(word)+2 || strings.ContainsAny(word, " '`$") {
			words[i] = quoted
		}
	}
	return strings.Join(words, " ")
}
