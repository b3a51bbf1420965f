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

	"github.com/gogex/gogex/internal/core/settings"
	"github.com/gogex/gogex/internal/core/version"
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
	sizes               []point // if set, in place of those three
	iterations, warmups int
	memory              string
	from, to, kind      string // specs of kinds
	idle                time.Duration
	inPlace, sync, mean bool // for ccl
	json, version       bool
}

func (o *options) flags() *flag.FlagSet {
	*o = options{least: 8, most: 2 << 20, factor: 4, iterations: automatic, warmups: automatic, memory: "segment"}
	set := flag.NewFlagSet("gexbench", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.Func("bench", "the benchmarks to run: `names` with commas between; coll and ccl stand for their collectives "+
		"(default all but idle and ccl)", o.choose)
	set.Func("b", "least `bytes`, with an optional binary K, M or G (default 8)", sizeInto(&o.least))
	set.Func("e", "most `bytes` (default 2M, or -b if that is more)", sizeInto(&o.most))
	set.Func("f", "`factor` from one size to the next (default 4)", countInto(&o.factor, 2, maxFactor))
	set.Func("sizes", "in place of -b, -e and -f: a rising `list` of BYTES or BYTES:ITERATIONS, with commas between",
		o.listSizes)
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
	set.StringVar(&o.kind, "kind", "", "the `kind` for ccl's collectives, such as emu:0; "+
		"a class alone, such as cuda, deals its devices out to a host's ranks (default host)")
	set.BoolVar(&o.inPlace, "in-place", false, "run ccl's collectives with the result in place of the source")
	set.BoolVar(&o.sync, "sync", false, "wait for each of ccl's calls before the next")
	set.BoolVar(&o.mean, "mean", false, "give the mean of the ranks' times for ccl's collectives, in place of the longest")
	set.DurationVar(&o.idle, "idle", 2*time.Second, "how long the idle benchmark waits")
	set.BoolVar(&o.json, "json", false, "print JSON in place of the table")
	set.BoolVar(&o.version, "version", false, version.Usage)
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
	given := map[string]bool{}
	set.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if o.sizes != nil {
		if given["b"] || given["e"] || given["f"] {
			return nil, errors.New("-sizes takes the place of -b, -e and -f: give one or the others")
		}
		o.least = o.sizes[0].bytes
	}
	if !given["e"] {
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
			return b.measureCPU || b.onDevice && o.kind == "" || o.allows(b, ranks) != nil
		})
	}
	if len(o.benchmarks) == 0 {
		return nil, errors.New("no benchmark takes all of these flags")
	}
	return o, nil
}

// allows reports why b has nothing to measure with these options, if so.
func (o *options) allows(b benchmark, ranks int) error {
	switch {
	case b.measureCPU && ranks < 2:
		return fmt.Errorf("%s needs at least 2 ranks: run it under gexrun -n 2", b.name)
	case !b.onDevice && o.kind != "":
		return fmt.Errorf("%s takes no -kind, which is for the benchmarks whose names start with ccl", b.name)
	case !b.onDevice && (o.inPlace || o.sync || o.mean):
		return fmt.Errorf("%s takes no -in-place, -sync or -mean, which are for the benchmarks whose names start with ccl", b.name)
	case b.onDevice && (o.from != "host" || o.to != "host"):
		return fmt.Errorf("%s takes -kind: -from and -to are for the benchmarks whose names start with copy", b.name)
	case !b.onKinds && (o.from != "host" || o.to != "host"):
		return fmt.Errorf("%s runs only on the host: -from and -to are for the benchmarks whose names start with copy", b.name)
	case len(b.sizes.list(o, ranks)) > 0:
		return nil
	case b.sizes.most > 0:
		return fmt.Errorf("%s takes at most %d bytes, and -b is %d", b.name, b.sizes.most, o.least)
	default:
		return fmt.Errorf("%s takes at least %d bytes, and the sizes from -b %d to -e %d are all smaller",
			b.name, b.sizes.step(ranks), o.least, o.most)
	}
}

// groups are the sets of benchmarks that -bench can name as a whole.
var groups = map[string][]benchmark{"coll": collectives, "ccl": deviceCollectives}

func (o *options) choose(list string) error {
	var names []string
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	for name := range strings.SplitSeq(list, ",") {
		if group, ok := groups[strings.TrimSpace(name)]; ok {
			o.benchmarks = append(o.benchmarks, group...)
			continue
		}
		i := slices.Index(names, strings.TrimSpace(name))
		if i < 0 {
			return fmt.Errorf("no benchmark is called %q; there are %s", name, strings.Join(names, ", "))
		}
		o.benchmarks = append(o.benchmarks, benchmarks[i])
	}
	return nil
}

func (o *options) listSizes(list string) error {
	for entry := range strings.SplitSeq(list, ",") {
		size, count, counted := strings.Cut(entry, ":")
		p := point{iterations: automatic}
		err := sizeInto(&p.bytes)(size)
		if err == nil && counted {
			err = countInto(&p.iterations, 1, maxIterations)(count)
		}
		if err == nil && len(o.sizes) > 0 && p.bytes <= o.sizes[len(o.sizes)-1].bytes {
			err = errors.New("want each size above the one before")
		}
		if err != nil {
			return fmt.Errorf("%q: %w", entry, err)
		}
		o.sizes = append(o.sizes, p)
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
		fmt.Fprintf(w, "  %-21s %s\n", b.name, b.doc)
	}
}
