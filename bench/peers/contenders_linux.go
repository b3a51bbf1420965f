package main

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gogex/gogex/internal/diag/benchfmt"
)

const module = "github.com/gogex/gogex/"

// A side is a column of the table. Several installations of Open MPI are all one side.
type side string

const (
	ourSide      side = "gogex"
	gasnetSide   side = "GASNet"
	mpiSide      side = "Open MPI"
	floorSide    side = "floor"
	baselineSide side = "baseline"  // what a row is held against, if not a peer
	bestPeer     side = "best peer" // only as the basis of a target
)

// A contender is one way of running trials.
type contender struct {
	side    side
	name    string
	runs    func(row) bool // nil if it runs every row
	measure measure
}

// A measure runs a trial, and returns a figure for each of its cells.
type measure func(context.Context, trial) ([]float64, error)

// one returns the figures of a trial that has one cell.
func one(figure float64, err error) ([]float64, error) { return []float64{figure}, err }

// A parser finds a trial's figures in what its job printed.
type parser func(t trial, output string) ([]float64, error)

func measureJob(job func(context.Context, trial) (command, error), parse parser) measure {
	return func(ctx context.Context, t trial) ([]float64, error) {
		cmd, err := job(ctx, t)
		if err != nil {
			return nil, err
		}
		return t.run(ctx, cmd, parse)
	}
}

func prepareContenders(ctx context.Context, opts *options, dir string, net *network, rdma *adapter) ([]contender, error) {
	var peers []contender
	if opts.gasnetUDP != "" {
		c, err := newGASNet(opts.gasnetUDP, netRows, net)
		if err != nil {
			return nil, err
		}
		peers = append(peers, c)
	}
	if opts.gasnet != "" {
		c, err := newGASNet(opts.gasnet, opts.rows, nil)
		if err != nil {
			return nil, err
		}
		peers = append(peers, c)
	}
	for i, spec := range opts.mpis {
		if !slices.ContainsFunc(opts.rows, row.mayUseMPI) {
			break // no row needs Open MPI, which need not be installed
		}
		c, err := newMPI(ctx, spec, filepath.Join(dir, "mpi"+strconv.Itoa(i)), net)
		if err != nil {
			return nil, err
		}
		peers = append(peers, c)
	}
	ours, err := newOurs(ctx, dir, net, rdma)
	if err != nil {
		return nil, err
	}
	programs, err := newPrograms(ctx, opts, dir)
	return slices.Concat([]contender{ours}, programs, peers, newFloors(), newBaselines(opts.rows, ours, net), newLibfabricBaselines(net),
		[]contender{newPerftest(rdma)}), err
}

// alternate runs a trial on each contender that has it, for some rounds. Each round starts one contender further on.
// It returns the series of each of the trial's cells.
func alternate(ctx context.Context, t trial, all []contender, rounds int, progress io.Writer) ([][]series, error) {
	contenders := slices.DeleteFunc(slices.Clone(all), func(c contender) bool { return c.runs != nil && !c.runs(t.row) })
	cells := t.cells()
	measured := make([][]series, len(cells))
	for cell := range cells {
		for _, c := range contenders {
			measured[cell] = append(measured[cell], series{Side: c.side, Name: c.name})
		}
	}
	for round := range rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			values, err := contenders[i].measure(ctx, t)
			if err != nil {
				return nil, fmt.Errorf("row %s, %s: %w", t.name, contenders[i].name, err)
			}
			for cell, value := range values {
				measured[cell][i].Rounds = append(measured[cell][i].Rounds, value)
			}
		}
		for cell := range cells {
			fmt.Fprintf(progress, "%s %d/%d:", cells[cell].name, round+1, rounds)
			for _, s := range measured[cell] {
				fmt.Fprintf(progress, "  %s %s", s.Side, formatValue(s.Rounds[round], t.unit()))
			}
			fmt.Fprintln(progress)
		}
	}
	return measured, nil
}

func newOurs(ctx context.Context, dir string, net *network, rdma *adapter) (contender, error) {
	static := filepath.Join(dir, "gexbench-static")
	for _, build := range []command{
		{argv: []string{"go", "build", "-o", dir, module + "cmd/gexrun", module + "cmd/gexbench", module + "bench/peers/bare"}},
		{argv: []string{"go", "build", "-o", static, "-tags", "gex_static", module + "cmd/gexbench"}, env: []string{"CGO_ENABLED=0"}},
	} {
		if _, _, err := build.run(ctx); err != nil {
			return contender{}, fmt.Errorf("building gexrun and gexbench, which works only inside the checkout: %w", err)
		}
	}
	job := func(ctx context.Context, t trial) (command, error) {
		argv := []string{filepath.Join(dir, "gexbench"), "-json", "-bench", t.bench,
			"-b", strconv.Itoa(t.bytes), "-e", strconv.Itoa(t.bytes),
			"-n", strconv.Itoa(t.iterations), "-w", strconv.Itoa(t.warmups)}
		if t.sweep != nil {
			argv = append(argv[:2], t.sweepFlags()...)
		}
		if t.slices {
			argv = append(argv, "-memory", "slice")
		}
		if t.static {
			argv[0] = static
		}
		if t.kind != "" {
			argv = append(argv, "-from", t.kind, "-to", t.kind)
		}
		if t.device != "" {
			argv = append(argv, "-kind", t.device, "-sync="+strconv.FormatBool(t.sync))
		}
		if t.idle > 0 {
			argv = append(argv, "-idle", t.idle.String())
		}
		gexrun := []string{filepath.Join(dir, "gexrun"), "-n", strconv.Itoa(t.ranks)}
		if t.net != nil {
			return net.ourJob(ctx, t, gexrun, argv)
		}
		if t.bind {
			gexrun = append(gexrun, "-c", "1")
		}
		if t.overRDMA() {
			return rdma.job(ctx, slices.Concat(gexrun, []string{"-conduit", "ibv"}, argv))
		}
		return command{argv: append(gexrun, argv...)}, nil
	}
	return contender{side: ourSide, name: string(ourSide), runs: func(r row) bool { return r.program == nil },
		measure: measureJob(job, parseOurs)}, nil
}

// parseOurs also checks that in a sweep gexbench chose the sizes and counts that Open MPI is given.
func parseOurs(t trial, output string) (values []float64, err error) {
	report, err := benchfmt.Parse([]byte(output))
	if err != nil {
		return nil, err
	}
	cells := t.cells()
	if len(report.Results) != len(cells) {
		return nil, fmt.Errorf("got %d results, want %d", len(report.Results), len(cells))
	}
	for i, r := range report.Results {
		value := r.NsPerOp
		switch c := cells[i]; {
		case t.sweep != nil && (r.Benchmark != c.bench || r.Bytes != c.bytes || r.Iterations != c.iterations || r.Warmups != c.warmups):
			return nil, fmt.Errorf("got %+v in place of %s", r, c.name)
		case r.CPUPercent != nil:
			value = *r.CPUPercent
		case t.figures == inRate:
			value = r.GBPerSecond
		case t.figures == inShare:
			value = 100 * *r.LeastGBPerSec * 8e3 / float64(t.net.megabits)
		}
		values = append(values, value)
	}
	return values, nil
}

// run runs a job on the trial's CPUs. Even a job that is timed whole must print what parse expects.
func (t trial) run(ctx context.Context, job command, parse parser) ([]float64, error) {
	job.cpus = t.cpus
	output, took, err := job.run(ctx)
	if err != nil {
		return nil, err
	}
	values, err := parse(t, output)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%v: %w\n%s", job, err, tail(output))
	case t.wholeJob:
		return one(float64(took), nil)
	case t.idle == 0 && t.figures != inShare && !(slices.Min(values) > 0):
		return nil, fmt.Errorf("%v was too quick for its clock: raise -scale", job)
	}
	return values, nil
}
