package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/gex/coll"
	"github.com/gogex/gogex/internal/diag/benchfmt"
	"github.com/gogex/gogex/internal/sys/machine"
)

// timePerSize is how long the timed loop should last when the user gives no -n.
const timePerSize = 50 * time.Millisecond

// A sampler is an operation that times each iteration itself. Their median is reported in place of the mean.
type sampler interface {
	// times returns those of the last loop, or none on a rank that took none.
	times() []time.Duration
}

// samples is how many iterations a sampler runs when the user gives no -n.
const samples = 101

// A job is one rank's view of one benchmark's run.
type job struct {
	client   *gex.Client
	team     *gex.Team
	opts     *options
	capacity int    // the largest size, in bytes
	seed     uint32 // changes with every pass, so that no pass can rely on the data of an earlier one
	inPlace  bool
	path     ccl.Path // of the benchmark's communicator, if it has one
	closers  []func(context.Context) error
}

// Benchmarks between two ranks go from the first to the last, which a launcher places furthest apart.
const origin = 0

func (j *job) target() int    { return j.team.Size() - 1 }
func (j *job) isOrigin() bool { return j.team.Rank() == origin }
func (j *job) isTarget() bool { return j.team.Rank() == j.target() }

// sweep measures b at each size, and hands each result to emit on every rank.
func sweep(ctx context.Context, c *gex.Client, opts *options, b benchmark, emit func(benchfmt.Result)) error {
	sizes := b.sizes.list(opts, c.Size())
	j := &job{client: c, team: c.World(), opts: opts, capacity: sizes[len(sizes)-1].bytes, inPlace: opts.inPlace && b.overwrites}
	op, err := b.open(ctx, j)
	if err != nil {
		return err
	}
	for _, size := range sizes {
		result, err := j.measure(ctx, b, op, size)
		if err != nil {
			return fmt.Errorf("%d bytes: %w", size.bytes, err)
		}
		emit(result)
	}
	for _, release := range j.closers {
		if err := release(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) measure(ctx context.Context, b benchmark, op operation, size point) (r benchfmt.Result, err error) {
	bytes := size.bytes
	r = benchfmt.Result{Benchmark: b.name, Bytes: bytes, Iterations: size.iterations, Warmups: j.opts.warmups,
		Path: string(j.path), InPlace: j.inPlace}
	if b.measureCPU {
		r.Iterations, r.Warmups = 1, 0
	}
	if _, ok := op.(sampler); ok && r.Iterations == automatic {
		r.Iterations = samples
	}
	if r.Iterations == automatic {
		if r.Iterations, err = j.calibrate(ctx, op, bytes); err != nil {
			return r, err
		}
	}
	if r.Warmups == automatic {
		r.Warmups = (r.Iterations + 9) / 10
	}
	if r.Warmups > 0 {
		if _, err = j.pass(ctx, op, bytes, r.Warmups); err != nil {
			return r, err
		}
	}
	spent, err := j.pass(ctx, op, bytes, r.Iterations)
	if err != nil {
		return r, err
	}
	r.NsPerOp = float64(spent.wall) / float64(r.Iterations)
	r.OpsPerSecond = 1e9 / r.NsPerOp
	r.GBPerSecond = float64(bytes) / r.NsPerOp
	if b.bothWays {
		r.GBPerSecond *= 2
	}
	if f, ok := op.(*fanIn); ok {
		r.GBPerSecond *= float64(j.senders())
		if r.LeastGBPerSec, err = f.leastRate(ctx); err != nil {
			return r, err
		}
	}
	if b.bus != nil {
		r.BusGBPerSec = r.GBPerSecond * b.bus(float64(j.team.Size()))
	}
	if b.measureCPU {
		r.CPUPercent = new(100 * float64(spent.cpu) / float64(spent.wall))
	}
	return r, nil
}

// calibrate finds the number of iterations that takes timePerSize. All ranks see the same times, so they agree.
func (j *job) calibrate(ctx context.Context, op operation, bytes int) (int, error) {
	// The first pass pays for first contact and page faults, and would mislead.
	if _, err := j.pass(ctx, op, bytes, 1); err != nil {
		return 0, err
	}
	for n := 1; ; n *= 8 {
		spent, err := j.pass(ctx, op, bytes, n)
		if err != nil {
			return 0, err
		}
		if spent.wall >= timePerSize/10 {
			return max(1, int(float64(n)*float64(timePerSize)/float64(spent.wall))), nil
		}
	}
}

func median(times []time.Duration) time.Duration {
	if len(times) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// cost is what a loop took: wall on the slowest rank, or with -mean on average, and cpu on the busiest rank other than the origin.
type cost struct{ wall, cpu time.Duration }

// pass runs n iterations on fresh data, and checks them.
func (j *job) pass(ctx context.Context, op operation, bytes, n int) (cost, error) {
	j.seed++
	op.prepare(bytes, j.seed)
	// Ranks leave the first barrier far apart if some slept in it, waiting for others to prepare.
	for range 2 {
		if err := j.team.Barrier(ctx); err != nil {
			return cost{}, err
		}
	}
	cpuBefore, start := machine.CPUTime(), time.Now()
	if err := op.loop(ctx, n); err != nil {
		return cost{}, err
	}
	spent := []int64{max(1, int64(time.Since(start))), 0}
	if s, ok := op.(sampler); ok {
		spent[0] = max(1, int64(median(s.times()))*int64(n))
	}
	if !j.isOrigin() {
		spent[1] = int64(machine.CPUTime() - cpuBefore)
	}
	if err := j.team.Barrier(ctx); err != nil {
		return cost{}, err
	}
	// A rank that finds wrong data never joins the reduction, so no rank gets a result to print.
	if j.inPlace && n > 1 { // a call's result was a later one's source, so a call on fresh data is checked instead
		if _, err := j.pass(ctx, op, bytes, 1); err != nil {
			return cost{}, err
		}
	} else if err := op.check(n); err != nil {
		return cost{}, fmt.Errorf("%w on rank %d: %w", errWrongData, j.team.Rank(), err)
	}
	combine := gex.Max
	if j.opts.mean {
		combine = gex.Avg
	}
	err := coll.AllReduce(ctx, j.team, spent, spent, combine)
	return cost{wall: time.Duration(spent[0]), cpu: time.Duration(spent[1])}, err
}
