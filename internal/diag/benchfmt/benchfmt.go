// Package benchfmt defines the JSON that gexbench writes and other programs read.
//
// Fields may be added within a version. Removing one, or changing its meaning, raises [Version].
package benchfmt

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
)

// Version is the version of the format.
const Version = 1

// Report is one run of gexbench.
type Report struct {
	Version int      `json:"version"`
	Host    Host     `json:"host"`
	Ranks   int      `json:"ranks"`
	Memory  string   `json:"memory"`         // where local buffers lay: "segment" or "slice"
	From    string   `json:"from,omitempty"` // the kind of a copy's source
	To      string   `json:"to,omitempty"`   // and of its destination
	Kind    string   `json:"kind,omitempty"` // the kind that ccl's collectives ran on
	Sync    bool     `json:"sync,omitempty"` // each of those was waited for before the next
	Mean    bool     `json:"mean,omitempty"` // their times are the mean of the ranks', not the longest
	Results []Result `json:"results"`
}

// Host describes the machine that wrote a report.
type Host struct {
	CPU  string `json:"cpu,omitempty"`
	Arch string `json:"arch"`
	Go   string `json:"go"`
}

// Result is one benchmark at one size. Its data was checked and found right.
type Result struct {
	Benchmark    string   `json:"benchmark"`
	Bytes        int      `json:"bytes"`
	Iterations   int      `json:"iterations"`
	Warmups      int      `json:"warmups"`
	NsPerOp      float64  `json:"ns_per_op"`
	OpsPerSecond float64  `json:"ops_per_s"`
	GBPerSecond  float64  `json:"gb_per_s"`               // 1e9 bytes
	BusGBPerSec  float64  `json:"bus_gb_per_s,omitempty"` // collectives only
	CPUPercent   *float64 `json:"cpu_percent,omitempty"`  // of one CPU; only where that is what is measured
	// Where several ranks send at once: the lowest rate of any of them, from the start until one finished.
	LeastGBPerSec *float64 `json:"least_gb_per_s,omitempty"`
	Path          string   `json:"path,omitempty"` // that rank 0's communicator took
	InPlace       bool     `json:"in_place,omitempty"`
}

// ThisHost describes the machine that it is called on.
func ThisHost() Host {
	return Host{CPU: cpuModel(), Arch: runtime.GOARCH, Go: runtime.Version()}
}

// Write prints a report, or any other value, as indented JSON.
func Write(w io.Writer, report any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}

// Parse reads a report and refuses versions other than [Version].
func Parse(data []byte) (Report, error) {
	var report Report
	if err := json.Unmarshal(data, &report); err != nil {
		return Report{}, fmt.Errorf("reading a gexbench report: %w", err)
	}
	if report.Version != Version {
		return Report{}, fmt.Errorf("the gexbench report has version %d and this program reads version %d: "+
			"build both from the same source", report.Version, Version)
	}
	return report, nil
}

// cpuModel returns "" where the kernel gives no name, as on most arm64 machines.
func cpuModel() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
