package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gogex/gogex/internal/settings"
)

// Limits that keep the arithmetic on sizes and counts from overflowing.
const (
	maxBytes      = 1 << 40
	maxFactor     = 1 << 20
	maxIterations = 1 << 40
)

// automatic is the value of a count that the user left to the program.
const automatic = -1

type options struct {
	benchmarks          []benchmark
	least, most, factor int
	iterations, warmups int
	memory              string
	from, to            string // specs of kinds
	idle                time.Duration
	json                bool
}

func (o *options) flags() *flag.FlagSet {
	*o = options{least: 8, most: 2 << 20, factor: 4, iterations: automatic, warmups: automatic, memory: "segment"}
	set := flag.NewFlagSet("gexbench", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.Func("bench", "the benchmarks to run: `names` with commas between (default all but idle)", o.choose)
	set.Func("b", "least `bytes`, with an optional binary K, M or G (default 8)", sizeInto(&o.least))
	set.Func("e", "most `bytes` (default 2M, or -b if that is more)", sizeInto(&o.most))
	set.Func("f", "`factor` from one size to the next (default 4)", countInto(&o.factor, 2, maxFactor))
	set.Func("n", fmt.Sprintf("timed `iterations` at each size (default as many as take %v)", timePerSize),
		countInto(&o.iterations, 1, maxIterations))
	set.Func("w", "warm-up `iterations` at each size (default a tenth of the timed ones)",
		countInto(&o.warmups, 0, maxIterations))
	set.Func("memory", "`where` local buffers lie: segment, or slice for ordinary Go memory (default segment)",
		func(text string) error {
			if o.memory = text; text != "segment" && text != "slice" {
				return errors.New("want segment or slice")
			}
			return nil
		})
	set.StringVar(&o.from, "from", "host", "the `kind` of a copy's source, such as cuda:0")
	set.StringVar(&o.to, "to", "host", "the `kind` of a copy's destination")
	set.DurationVar(&o.idle, "idle", 2*time.Second, "how long the idle benchmark waits")
	set.BoolVar(&o.json, "json", false, "print JSON in place of the table")
	return set
}

func parseOptions(args []string, ranks int) (*options, error) {
	o := new(options)
	set := o.flags()
	if err := set.Parse(args); err != nil {
		return nil, err
	}
	if set.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q: choose benchmarks with -bench", set.Arg(0))
	}
	mostGiven := false
	set.Visit(func(f *flag.Flag) { mostGiven = mostGiven || f.Name == "e" })
	if !mostGiven {
		o.most = max(o.most, o.least)
	}
	if o.least > o.most {
		return nil, fmt.Errorf("the least size (-b, %d bytes) is above the most (-e, %d bytes)", o.least, o.most)
	}
	if o.idle <= 0 {
		return nil, fmt.Errorf("-idle is %v: want a duration above zero", o.idle)
	}
	for _, b := range o.benchmarks {
		if err := o.allows(b, ranks); err != nil {
			return nil, err
		}
	}
	if o.benchmarks == nil {
		o.benchmarks = slices.DeleteFunc(slices.Clone(benchmarks), func(b benchmark) bool {
			return b.measureCPU || o.allows(b, ranks) != nil
		})
	}
	return o, nil
}

// allows reports why b has nothing to measure with these options, if so.
func (o *options) allows(b benchmark, ranks int) error {
	switch {
	case b.measureCPU && ranks < 2:
		return fmt.Errorf("%s needs at least 2 ranks: run it under gexrun -n 2", b.name)
	case !b.onKinds && (o.from != "host" || o.to != "host"):
		return fmt.Errorf("%s runs only on the host: -from and -to are for copy, copy-pull and copy-flood", b.name)
	case len(b.sizes.list(o, ranks)) > 0:
		return nil
	case b.sizes.most > 0:
		return fmt.Errorf("%s takes at most %d bytes, and -b is %d", b.name, b.sizes.most, o.least)
	default:
		return fmt.Errorf("%s takes at least %d bytes, and the sizes from -b %d to -e %d are all smaller",
			b.name, b.sizes.step(ranks), o.least, o.most)
	}
}

func (o *options) choose(list string) error {
	var names []string
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.Index(names, strings.TrimSpace(name))
		if i < 0 {
			return fmt.Errorf("no benchmark is called %q; there are %s", name, strings.Join(names, ", "))
		}
		o.benchmarks = append(o.benchmarks, benchmarks[i])
	}
	return nil
}

func sizeInto(size *int) func(string) error {
	return func(text string) (err error) {
		if *size, err = settings.ParseSize(text); err == nil && *size > maxBytes {
			err = fmt.Errorf("want at most %dG", maxBytes>>30)
		}
		return err
	}
}

func countInto(count *int, least, most int) func(string) error {
	return func(text string) (err error) {
		if *count, err = strconv.Atoi(text); err != nil || *count < least || *count > most {
			return fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return nil
	}
}

func printUsage(w io.Writer) {
	fmt.Fprint(w, "Usage: gexrun -n RANKS gexbench [flags]\n\nFlags:\n")
	set := new(options).flags()
	set.SetOutput(w)
	set.PrintDefaults()
	fmt.Fprint(w, "\nBenchmarks (those between two ranks use the first and the last):\n")
	for _, b := range benchmarks {
		fmt.Fprintf(w, "  %-11s %s\n", b.name, b.doc)
	}
}
