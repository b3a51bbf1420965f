package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const module = "github.com/gogex/gogex"

// dirVariable tells a rank where to put its files.
const dirVariable = "SCALE_DIR"

// A bench runs jobs.
type bench struct {
	dir                string // for input and output
	gexrun, self, kmer string
}

// build makes the programs in b.dir.
func (b *bench) build(ctx context.Context) (err error) {
	cmd := exec.CommandContext(ctx, "go", "build", "-o", b.dir, module+"/cmd/gexrun", module+"/examples/kmer")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building the programs, which needs a checkout of gogex: %w\n%s", err, out)
	}
	b.gexrun, b.kmer = filepath.Join(b.dir, "gexrun"), filepath.Join(b.dir, "kmer")
	b.self, err = os.Executable()
	return err
}

// measure runs a trial once.
func (b *bench) measure(ctx context.Context, t trial, conduit string, size int) (cost, error) {
	if t.run != nil {
		return b.launch(ctx, t, conduit, size, rankWord, t.name, strconv.Itoa(size))
	}
	reads, histogram := filepath.Join(b.dir, "reads.fq"), filepath.Join(b.dir, "histogram")
	if err := writeReads(reads, size); err != nil {
		return cost{}, err
	}
	c, err := b.launch(ctx, t, conduit, size, programWord, b.kmer, "-k", strconv.Itoa(k), "-o", histogram, reads)
	if err != nil {
		return cost{}, err
	}
	return c, checkHistogram(histogram, size)
}

// launch returns the time of a job's slowest rank, and the sums of their CPU time and memory.
func (b *bench) launch(ctx context.Context, t trial, conduit string, size int, args ...string) (total cost, err error) {
	ranks := 2
	if t.byRanks {
		ranks = size
	}
	flags := []string{"-n", strconv.Itoa(ranks), "-conduit", conduit, "-timeout", "2m", "--", b.self}
	cmd, began := exec.CommandContext(ctx, b.gexrun, append(flags, args...)...), time.Now()
	cmd.Env = append(os.Environ(), dirVariable+"="+b.dir)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	out, err := cmd.CombinedOutput()
	if err != nil {
		return cost{}, fmt.Errorf("%w\n%s", err, out)
	}
	for line := range strings.Lines(string(out)) {
		var c cost
		if _, err := fmt.Sscanf(line, costLine, &c.wall, &c.cpu, &c.memory); err == nil {
			total = cost{max(total.wall, c.wall), total.cpu + c.cpu, total.memory + c.memory}
			ranks--
		}
	}
	if ranks != 0 {
		return cost{}, fmt.Errorf("%d ranks gave no cost:\n%s", ranks, out)
	}
	if state := cmd.ProcessState; t.name == startAndEnd {
		total.wall, total.cpu = time.Since(began), state.UserTime()+state.SystemTime()
	}
	return total, nil
}
