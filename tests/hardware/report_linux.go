package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gogex/gogex/internal/core/version"
	"github.com/gogex/gogex/internal/diag/benchfmt"
)

// reportVersion is that of the JSON. Fields may be added within a version.
const reportVersion = 1

// What can become of a case.
const (
	passed  = "passed"
	failed  = "failed"
	hung    = "hung"
	skipped = "skipped" // it does not apply here
	notRun  = "not run" // it applies, but had no chance
)

type report struct {
	Version     int             `json:"version"`
	Build       string          `json:"build"`
	Started     time.Time       `json:"started"`
	Host        benchfmt.Host   `json:"host"`
	Kind        string          `json:"kind"`
	LaunchFlags []string        `json:"gexrun_flags,omitempty"`
	Accepted    bool            `json:"accepted"`
	Cases       []result        `json:"cases"`
	Gexinfo     json.RawMessage `json:"gexinfo,omitempty"`
	Hosts       []host          `json:"hosts,omitempty"` // if there are several
}

type result struct {
	Name    string   `json:"name"`
	Status  string   `json:"status"`
	Reason  string   `json:"reason,omitempty"` // for every status but passed
	Seconds float64  `json:"seconds"`
	Notes   []string `json:"notes,omitempty"`
	Figures []figure `json:"figures,omitempty"`
	Pairs   []pair   `json:"pairs,omitempty"`
	Output  string   `json:"output,omitempty"`
}

// A figure is the time that By took for one operation. Those that differ only in By are comparable.
type figure struct {
	What    string  `json:"what"`
	By      string  `json:"by"`
	Bytes   int     `json:"bytes"`
	NsPerOp float64 `json:"ns_per_op"`
}

func newReport(trials []trial, launchFlags []string) report {
	r := report{
		Version: reportVersion, Build: version.Line("hardware"), Started: time.Now().UTC().Truncate(time.Second),
		Host: benchfmt.ThisHost(), LaunchFlags: launchFlags,
	}
	for _, t := range trials {
		r.Cases = append(r.Cases, result{Name: t.name, Status: notRun, Reason: "the run ended before it"})
	}
	return r
}

// save replaces the file in one step, so that it is whole whenever the run ends.
func (r *report) save(file string) error {
	r.Accepted = !slices.ContainsFunc(r.Cases, func(c result) bool { return c.Status != passed && c.Status != skipped })
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("-o %s: want a regular file, since the report is replaced after each case", file)
	}
	var text bytes.Buffer
	if err := benchfmt.Write(&text, r); err != nil {
		return err
	}
	draft := fmt.Sprintf("%s.%d", file, os.Getpid())
	if err := os.WriteFile(draft, text.Bytes(), 0o644); err != nil {
		_ = os.Remove(draft) // if it was made at all
		return fmt.Errorf("cannot write the report, so name another file with -o: %w", err)
	}
	return os.Rename(draft, file)
}

func (r *report) tally() string {
	counts := map[string]int{}
	for _, c := range r.Cases {
		counts[c.Status]++
	}
	var parts []string
	for _, status := range []string{passed, failed, hung, skipped, notRun} {
		if counts[status] > 0 {
			parts = append(parts, fmt.Sprint(counts[status], " ", status))
		}
	}
	return strings.Join(parts, ", ")
}

func (r *result) settle(err error) {
	switch {
	case err == nil:
		r.Status, r.Reason = passed, ""
		return
	case errors.Is(err, errHung):
		r.Status = hung
	case errors.Is(err, errNotRun):
		r.Status = notRun
	case errors.As(err, new(skip)):
		r.Status = skipped
	default:
		r.Status = failed
	}
	r.Reason = strings.TrimPrefix(err.Error(), notRun+": ")
}

func (r *result) print(w io.Writer) {
	fmt.Fprintln(w, strings.TrimSpace(fmt.Sprintf("%-19s %-8s %5.1f s  %s", r.Name, r.Status, r.Seconds, r.Reason)))
	for _, note := range r.Notes {
		fmt.Fprintln(w, "   ", note)
	}
	for _, p := range r.Pairs {
		fmt.Fprintln(w, "   ", p)
	}
	for _, f := range r.Figures {
		fmt.Fprintf(w, "    %-17s %-7s %9d bytes %11.2f µs %9.3f GB/s\n", f.What, f.By, f.Bytes, f.NsPerOp/1e3, float64(f.Bytes)/f.NsPerOp)
	}
}
