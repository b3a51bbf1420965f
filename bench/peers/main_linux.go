// Peers compares gogex with Open MPI, GASNet-EX and bare Go, on one host and between two, and says which targets are met.
//
//	go run ./bench/peers -gasnet DIR
//	go run ./bench/peers -rows net -gasnet-udp DIR
//	go run ./bench/peers -rows idioms
//	go run ./bench/peers -rows coll
//	go run ./bench/peers -rows devices
//	go run ./bench/peers -rows ibv -rounds 21
//	go run ./bench/peers -rows ofi
//	go run ./bench/peers -rows programs
//
// The machine's speed drifts, so each round runs every contender once, back to back, and a ratio is the median of the
// rounds' ratios. All contenders in a row get the same CPUs, binding, sizes and iterations. See docs/benchmarks.md.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/gogex/gogex/internal/diag/benchfmt"
	"github.com/gogex/gogex/internal/sys/machine"
)

const maxScale = 100 // keeps every count within the C int that GASNet's programs read

type options struct {
	rows              []row
	rounds            int
	scale             float64
	mpis              []string
	gasnet, gasnetUDP string
	cpus              []int // two
	bind              bool
	json              bool
	save              string
}

func main() {
	opts, err := parseOptions(os.Args[1:], os.Stdout)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "peers: %v\nRun with -h for the flags and rows.\n", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, opts, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string, help io.Writer) (*options, error) {
	o := new(options)
	set := flag.NewFlagSet("peers", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.Func("rows", "the rows to measure: `names` with commas between; "+
		"host, net, idioms, coll, coll-host, coll-net, coll-segments, devices, devices-emu, devices-opencl, devices-net, "+
		"pieces, ibv, ofi, programs and all stand for whole tables (default host)", o.choose)
	set.IntVar(&o.rounds, "rounds", 5, "how many times each contender runs each row")
	set.Float64Var(&o.scale, "scale", 1, "multiplies the iterations, the warm-ups and the idle time")
	set.Func("mpi", "`'DIR [FLAG...]'`: a folder with Open MPI's mpicc and mpirun, then flags for mpirun; "+
		"may be repeated; none leaves MPI out (default the one on PATH)", func(spec string) error {
		if strings.TrimSpace(spec) == "" {
			return errors.New("want a folder, or none")
		}
		o.mpis = append(o.mpis, spec)
		return nil
	})
	set.StringVar(&o.gasnet, "gasnet", "", "a `folder` with GASNet's test programs for the smp conduit (default none)")
	set.StringVar(&o.gasnetUDP, "gasnet-udp", "", "a `folder` with GASNet's testam for the udp conduit (default none)")
	cpus := set.String("cpus", "", "the two CPUs to run on, as `A,B` (default the first two allowed)")
	set.BoolVar(&o.bind, "bind", true, "give each of 2 ranks, or of 2 hosts, its own CPU")
	set.StringVar(&o.save, "o", "", "also write the JSON to this `file`")
	set.BoolVar(&o.json, "json", false, "print JSON, with every round's figures, in place of the table")
	err := set.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		printUsage(help, set)
		return nil, err
	case err != nil:
		return nil, err
	case set.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q: choose rows with -rows", set.Arg(0))
	case o.rounds < 1:
		return nil, fmt.Errorf("-rounds is %d: want at least 1", o.rounds)
	case !(o.scale > 0 && o.scale <= maxScale):
		return nil, fmt.Errorf("-scale is %v: want above 0 and at most %d", o.scale, maxScale)
	}
	if o.rows == nil {
		o.rows = rows
	}
	if o.mpis == nil {
		o.mpis = []string{""}
	}
	o.mpis = slices.DeleteFunc(o.mpis, func(spec string) bool { return spec == "none" })
	o.cpus, err = chooseCPUs(*cpus, machine.CPUs())
	return o, err
}

func (o *options) choose(list string) error {
	var names []string
	for _, r := range tables["all"] {
		names = append(names, r.name)
	}
	for name := range strings.SplitSeq(list, ",") {
		if table, ok := tables[strings.TrimSpace(name)]; ok {
			o.rows = append(o.rows, table...)
			continue
		}
		i := slices.Index(names, strings.TrimSpace(name))
		if i < 0 {
			return fmt.Errorf("no row is called %q; there are %s, and the tables %s",
				name, strings.Join(names, ", "), strings.Join(slices.Sorted(maps.Keys(tables)), ", "))
		}
		o.rows = append(o.rows, tables["all"][i])
	}
	return nil
}

func chooseCPUs(text string, allowed []int) ([]int, error) {
	if len(allowed) < 2 {
		return nil, fmt.Errorf("the comparison needs 2 CPUs, and this process may use %d", len(allowed))
	}
	if text == "" {
		return allowed[:2], nil
	}
	names := strings.Split(text, ",")
	chosen := slices.DeleteFunc(slices.Clone(allowed), func(cpu int) bool { return !slices.Contains(names, fmt.Sprint(cpu)) })
	if len(names) != 2 || len(chosen) != 2 {
		return nil, fmt.Errorf("-cpus is %q: want two of %v with a comma between", text, allowed)
	}
	return chosen, nil
}

func printUsage(w io.Writer, set *flag.FlagSet) {
	fmt.Fprint(w, "Usage: go run ./bench/peers [flags]\n\nFlags:\n")
	set.SetOutput(w)
	set.PrintDefaults()
	fmt.Fprint(w, "\nRows:\n")
	for _, r := range tables["all"] {
		fmt.Fprintf(w, "  %-27s %s\n", r.name, r.title)
	}
}

func run(ctx context.Context, opts *options, out, progress io.Writer) error {
	dir, err := os.MkdirTemp("", "gogex-peers-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	net := &network{dir: dir}
	defer net.close()
	rdma := new(adapter)
	defer rdma.close()
	contenders, err := prepareContenders(ctx, opts, dir, net, rdma)
	if err != nil {
		return err
	}
	result := report{Version: reportVersion, Host: benchfmt.ThisHost(), CPUs: opts.cpus, Bound: opts.bind, Rounds: opts.rounds}
	for _, r := range opts.rows {
		t := r.trial(opts)
		measured, err := alternate(ctx, t, contenders, opts.rounds, progress)
		if err != nil {
			return err
		}
		for i, cell := range t.cells() {
			result.Rows = append(result.Rows, summarise(cell, measured[i]))
		}
	}
	result.Means = geometricMeans(result.Rows)
	var encoded bytes.Buffer
	if err := benchfmt.Write(&encoded, result); err != nil {
		return err
	}
	if opts.json {
		_, err = out.Write(encoded.Bytes())
	} else {
		printMarkdown(out, result)
	}
	if opts.save != "" { // last, so that the figures are not lost if this fails
		err = errors.Join(err, os.WriteFile(opts.save, encoded.Bytes(), 0o644))
	}
	return err
}
