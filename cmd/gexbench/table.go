package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/gogex/gogex/internal/diag/benchfmt"
)

// Lines that are not results start with #, and every result is one line of fields with blanks between, for awk.

func printHeading(w io.Writer, r benchfmt.Report) {
	fmt.Fprintf(w, "# gexbench: %d ranks, buffers in %ss, copies from %s to %s, ccl on %s, %s %s %s\n",
		r.Ranks, r.Memory, r.From, r.To, cmp.Or(r.Kind, "host"), r.Host.Go, r.Host.Arch, r.Host.CPU)
	if r.Sync {
		fmt.Fprintln(w, "# each call is waited for")
	}
	if r.Mean {
		fmt.Fprintln(w, "# times are the mean of the ranks'")
	}
}

func printColumns(w io.Writer, b benchmark) {
	fmt.Fprintf(w, "#\n# %s\n%-21s %11s %11s %14s %10s %9s",
		b.doc, "# benchmark", "bytes", "iterations", "ns/op", "Mop/s", "GB/s")
	if b.bus != nil {
		fmt.Fprintf(w, " %9s", "bus GB/s")
	}
	if b.manyToOne {
		fmt.Fprintf(w, " %10s", "least GB/s")
	}
	if b.measureCPU {
		fmt.Fprintf(w, " %9s", "CPU %")
	}
	fmt.Fprintln(w)
}

// printManner says what is the same in all of a benchmark's results.
func printManner(w io.Writer, r benchfmt.Result) {
	if r.Path != "" {
		fmt.Fprintln(w, "# path:", r.Path)
	}
	if r.InPlace {
		fmt.Fprintln(w, "# in place")
	}
}

func printResult(w io.Writer, b benchmark, r benchfmt.Result) {
	fmt.Fprintf(w, "%-21s %11d %11d %14.1f %10.4f %9.3f",
		r.Benchmark, r.Bytes, r.Iterations, r.NsPerOp, r.OpsPerSecond/1e6, r.GBPerSecond)
	if b.bus != nil {
		fmt.Fprintf(w, " %9.3f", r.BusGBPerSec)
	}
	if b.manyToOne {
		fmt.Fprintf(w, " %10.4f", *r.LeastGBPerSec)
	}
	if b.measureCPU {
		fmt.Fprintf(w, " %9.2f", *r.CPUPercent)
	}
	fmt.Fprintln(w)
}
