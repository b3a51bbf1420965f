package main

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

//go:embed mpi/bench.c
var mpiSource []byte

// mpiAsRoot lets Open MPI 4 and 5 run in a container as root.
var mpiAsRoot = []string{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"}

// mpiEnv also keeps the ranks' traffic on this host.
var mpiEnv = append([]string{"OMPI_MCA_btl_tcp_if_include=lo", "OMPI_MCA_oob_tcp_if_include=lo", "UCX_TLS=self,sm"}, mpiAsRoot...)

// newMPI compiles mpi/bench.c to program. spec is a folder and flags for mpirun, or empty for the one on PATH.
func newMPI(ctx context.Context, spec, program string, net *network) (contender, error) {
	dir, flags := "", strings.Fields(spec)
	if len(flags) > 0 {
		dir, flags = flags[0], flags[1:]
	}
	mpicc, ccErr := findMPITool(dir, "mpicc")
	mpirun, runErr := findMPITool(dir, "mpirun")
	if err := cmp.Or(ccErr, runErr); err != nil {
		return contender{}, err
	}
	banner, _, err := command{argv: []string{mpirun, "--version"}, env: mpiEnv}.run(ctx)
	if err != nil {
		return contender{}, err
	}
	version, err := parseMPIVersion(banner)
	if err != nil {
		return contender{}, fmt.Errorf("%s: %w", mpirun, err)
	}
	if err := os.WriteFile(program+".c", mpiSource, 0o600); err != nil {
		return contender{}, err
	}
	compile := command{
		argv: []string{mpicc, "-O2", "-Wall", "-Wextra", "-Werror", "-o", program, program + ".c"},
		env:  []string{"OMPI_CC=" + cmp.Or(os.Getenv("OMPI_CC"), "cc")}, // conda-forge's names a compiler that it lacks
	}
	if _, _, err := compile.run(ctx); err != nil {
		return contender{}, err
	}
	name := strings.Join(append([]string{string(mpiSide), version}, flags...), " ")
	runs := func(r row) bool {
		return r.mayUseMPI() && (r.net == nil || r.sweep != nil || r.ranks <= 2 && !r.net.delayed)
	}
	job := func(ctx context.Context, t trial) (command, error) {
		if t.net != nil {
			return net.mpiJob(ctx, t, append([]string{mpirun}, flags...), version, program)
		}
		argv := slices.Concat([]string{mpirun, "-n", strconv.Itoa(t.ranks), "--oversubscribe", "--bind-to", "none",
			"--mca", "mpi_yield_when_idle", t.mpiYield()}, flags,
			[]string{program, strconv.FormatInt(t.idle.Nanoseconds(), 10), strconv.FormatBool(t.bind)}, t.mpiOperations())
		return command{argv: argv, env: mpiEnv}, nil
	}
	return contender{side: mpiSide, name: name, runs: runs, measure: measureJob(job, parseResults)}, nil
}

// mayUseMPI reports whether a row is of a kind that mpi/bench.c runs.
func (r row) mayUseMPI() bool {
	return !r.overRDMA() && !r.overLibfabric() && r.program == nil && !r.alone && r.device == "" && r.kind == ""
}

func (t trial) mpiYield() string {
	if t.crowded() {
		return "1"
	}
	return "0"
}

// mpiOperations returns the last arguments of mpi/bench.c.
func (t trial) mpiOperations() (words []string) {
	for _, cell := range t.cells() {
		words = append(append(words, cell.bench), trial{row: cell}.counts()...)
	}
	return words
}

// findMPITool prefers Debian's suffixed name, since the plain one may be MPICH's.
func findMPITool(dir, name string) (string, error) {
	for _, candidate := range []string{name + ".openmpi", name} {
		if dir != "" {
			candidate = dir + string(filepath.Separator) + candidate
		}
		if found, err := exec.LookPath(candidate); err == nil {
			return found, nil
		}
	}
	return "", fmt.Errorf("no %s in %s: install Open MPI (apt-get install openmpi-bin libopenmpi-dev), "+
		"give its bin folder with -mpi, or give -mpi none", name, cmp.Or(dir, "PATH"))
}

var (
	mpiBanner = regexp.MustCompile(`\((?:Open MPI|OpenRTE)\) (\S+)`)
	mpiResult = regexp.MustCompile(`(?m)^result ([\d.]+)$`)
)

func parseMPIVersion(banner string) (string, error) {
	match := mpiBanner.FindStringSubmatch(banner)
	if match == nil {
		return "", errors.New("not Open MPI's mpirun; its version is:\n" + tail(banner))
	}
	return match[1], nil
}

// parseResults reads the times that mpi/bench.c and bare print, as the trial's figures.
func parseResults(t trial, output string) ([]float64, error) {
	values, err := findNumbers(mpiResult, output, len(t.cells()))
	if t.figures == inRate && values[0] > 0 {
		values[0] = float64(t.bytes) / values[0]
	}
	return values, err
}

// findNumbers returns the first group of each match of pattern, of which there must be n. It returns n numbers even with
// an error.
func findNumbers(pattern *regexp.Regexp, output string, n int) (_ []float64, err error) {
	values, matches := make([]float64, n), pattern.FindAllStringSubmatch(output, -1)
	if len(matches) != n {
		err = fmt.Errorf("%d lines of the output match %s, want %d", len(matches), pattern, n)
	}
	for i := 0; i < n && err == nil; i++ {
		values[i], err = strconv.ParseFloat(matches[i][1], 64)
	}
	return values, err
}
