// Gexbench measures latency, message rate, bandwidth and collectives over a sweep of sizes.
//
//	gexrun -n 2 gexbench -bench put,allreduce -b 8 -e 16M -f 2
//
// It communicates only through the public API. A result is printed only after the data that its timed loop moved has
// been checked. Only rank 0 prints, unless another rank fails. See docs/benchmarks.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/core/version"
	"github.com/gogex/gogex/internal/diag/benchfmt"
)

func main() {
	// -version joins no job, so that it works under a gexrun of any version.
	if o := new(options); o.flags().Parse(os.Args[1:]) == nil && o.version {
		fmt.Println(version.Line("gexbench"))
		return
	}
	// The other flags are read inside the job, so that under any launcher a bad one is reported once.
	gex.Main(func(ctx context.Context, c *gex.Client) error {
		opts, err := parseOptions(os.Args[1:], c.Size())
		switch {
		case err == nil:
			return run(ctx, c, opts, os.Stdout)
		case !errors.Is(err, flag.ErrHelp):
			c.Abortf(2, "gexbench: %v\nRun gexbench -h for the flags and benchmarks.", err)
		case c.Rank() == 0:
			printUsage(os.Stdout)
		}
		return nil
	})
}

func run(ctx context.Context, c *gex.Client, opts *options, out io.Writer) error {
	report := benchfmt.Report{Version: benchfmt.Version, Ranks: c.Size(), Memory: opts.memory,
		From: opts.from, To: opts.to, Kind: opts.kind, Sync: opts.sync, Mean: opts.mean}
	if c.Rank() == 0 {
		report.Host = benchfmt.ThisHost()
	}
	table := c.Rank() == 0 && !opts.json
	if table {
		printHeading(out, report)
	}
	for _, b := range opts.benchmarks {
		if table {
			printColumns(out, b)
		}
		before := len(report.Results)
		err := sweep(ctx, c, opts, b, func(r benchfmt.Result) {
			if table && len(report.Results) == before {
				printManner(out, r)
			}
			report.Results = append(report.Results, r)
			if table {
				printResult(out, b, r)
			}
		})
		if err != nil {
			return fmt.Errorf("benchmark %s: %w", b.name, err)
		}
	}
	if c.Rank() == 0 && opts.json {
		return benchfmt.Write(out, report)
	}
	return nil
}
