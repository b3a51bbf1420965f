package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/gogex/gogex/internal/diag/benchfmt"
)

// reportVersion rises when a field of the JSON is removed or changes its meaning.
const reportVersion = 1

type report struct {
	Version int           `json:"version"`
	Host    benchfmt.Host `json:"host"`
	CPUs    []int         `json:"cpus"`
	Bound   bool          `json:"bound"`
	Rounds  int           `json:"rounds"`
	Rows    []rowReport   `json:"rows"`
	Means   []mean        `json:"means,omitempty"`
}

type rowReport struct {
	Name       string   `json:"name"`
	Title      string   `json:"title"`
	Ranks      int      `json:"ranks"`
	Bytes      int      `json:"bytes"`
	Iterations int      `json:"iterations"`
	Warmups    int      `json:"warmups"`
	Unit       string   `json:"unit"`
	Series     []series `json:"series"` // ours first
	Target     target   `json:"target"`
	AtLeast    bool     `json:"at_least,omitempty"` // more is better, and the target is a lower limit
	Hosts      int      `json:"hosts"`
	Encrypted  bool     `json:"encrypted,omitempty"` // ours alone
	Slices     bool     `json:"slices,omitempty"`    // ours runs on ordinary Go memory
	RDMA       bool     `json:"rdma,omitempty"`
	Program    bool     `json:"program,omitempty"`
	Device     string   `json:"device,omitempty"`  // the kind of a row on devices
	Against    string   `json:"against,omitempty"` // the series that is the target's basis
	Ratio      *float64 `json:"ratio,omitempty"`   // to that series
	Met        *bool    `json:"met"`               // null if the basis was not run, or there is no target

	cell *cell
}

// A series is one contender's figures for one row.
type series struct {
	Side   side      `json:"side"`
	Name   string    `json:"name"`
	Rounds []float64 `json:"rounds"`
	Median float64   `json:"median"`
	Ratio  float64   `json:"ratio,omitempty"` // the median over the rounds of ours / this
}

func (r row) unit() string {
	if r.idle > 0 {
		return "%"
	}
	return cmp.Or(r.figures, "ns")
}

func summarise(r row, measured []series) rowReport {
	result := rowReport{Name: r.name, Title: r.title, Ranks: r.ranks, Bytes: r.bytes, Iterations: r.iterations,
		Warmups: r.warmups, Unit: r.unit(), Series: measured, Target: r.target, AtLeast: r.figures != "", Hosts: 1,
		Encrypted: r.encrypted, Slices: r.slices, RDMA: r.overRDMA(), Program: r.program != nil, Device: r.device, cell: r.cell}
	if r.baseline == oneCopy {
		result.Device = r.kind
	}
	if r.net != nil {
		result.Hosts = len(hostNames)
	}
	for i := range measured {
		s := &measured[i]
		s.Median = median(s.Rounds)
		if i == 0 || slices.Contains(s.Rounds, 0) {
			continue
		}
		ratios := make([]float64, len(s.Rounds))
		for round, value := range s.Rounds {
			ratios[round] = measured[0].Rounds[round] / value
		}
		s.Ratio = median(ratios)
	}
	if r.target.Basis == "" {
		result.Met = new(!result.better(r.target.Factor, measured[0].Median))
	} else if basis := result.fastest(r.target.Basis); basis != nil {
		result.Against, result.Ratio = basis.Name, &basis.Ratio
		if r.target.Factor != 0 {
			result.Met = new(!result.better(r.target.Factor, basis.Ratio))
		}
	}
	return result
}

func (r rowReport) better(a, b float64) bool {
	if r.AtLeast {
		return a > b
	}
	return a < b
}

// fastest returns the series of a side that has the best median, or nil if there is none.
func (r rowReport) fastest(of side) (best *series) {
	for i := range r.Series {
		s := &r.Series[i]
		belongs := s.Side == of || of == bestPeer && (s.Side == gasnetSide || s.Side == mpiSide)
		if belongs && (best == nil || r.better(s.Median, best.Median)) {
			best = s
		}
	}
	return best
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func printMarkdown(w io.Writer, r report) {
	var peers, mpis []string
	for _, row := range r.Rows {
		for _, s := range row.Series {
			if s.Side == mpiSide && !slices.Contains(mpis, s.Name) {
				mpis = append(mpis, s.Name)
			} else if s.Side == gasnetSide && len(peers) == 0 {
				peers = append(peers, s.Name)
			}
		}
	}
	// With several installations, a number says which one each cell shows.
	mark := func(name string) string {
		if i := slices.Index(mpis, name); i >= 0 && len(mpis) > 1 {
			return fmt.Sprintf(" (%d)", i+1)
		}
		return ""
	}
	plain := slices.DeleteFunc(slices.Clone(r.Rows), func(row rowReport) bool { return row.cell != nil })
	for i, row := range plain {
		heading, columns := row.table()
		if previous, _ := plain[max(0, i-1)].table(); i == 0 || heading != previous {
			if i > 0 {
				fmt.Fprintln(w)
			}
			fmt.Fprintf(w, "| %s | Ratio | Target | Met |\n|%s\n", heading, strings.Repeat("---|", len(columns)+4))
		}
		cells := []string{row.Title}
		for _, column := range columns {
			cell := ""
			s := row.fastest(column)
			if s == nil && column == floorSide {
				s = row.fastest(baselineSide)
			}
			if s != nil {
				cell = formatValue(s.Median, row.Unit) + mark(s.Name)
			}
			cells = append(cells, cell)
		}
		fmt.Fprintf(w, "| %s |\n", strings.Join(append(cells, row.verdict()...), " | "))
	}
	if len(plain) > 0 && len(plain) < len(r.Rows) {
		fmt.Fprintln(w)
	}
	printCollectives(w, r)
	for _, name := range mpis {
		peers = append(peers, name+mark(name))
	}
	binding := "unbound"
	if r.Bound {
		binding = "bound"
	}
	fmt.Fprintf(w, "\nMedians of %d rounds; a ratio is the median of the rounds' ratios. CPUs %d and %d, %s. %s.\n",
		r.Rounds, r.CPUs[0], r.CPUs[1], binding,
		strings.Join(append(peers, strings.TrimSpace(r.Host.Go+" "+r.Host.Arch+" "+r.Host.CPU)), "; "))
}

// table returns the start of the heading of the table that a row belongs in, and the sides that it shows.
func (r rowReport) table() (heading string, columns []side) {
	const peers = " | gogex | GASNet | Open MPI | "
	switch {
	case r.Program:
		return "Program | gogex | Baseline", []side{ourSide, baselineSide}
	case r.Device != "":
		return "On devices | gogex | Baseline", []side{ourSide, baselineSide}
	case r.Hosts > 1:
		return "Between two hosts" + peers + "Baseline", []side{ourSide, gasnetSide, mpiSide, baselineSide}
	case r.RDMA:
		return "Over RDMA" + peers + "Baseline", []side{ourSide, gasnetSide, mpiSide, baselineSide}
	}
	return "Operation" + peers + "Floor or baseline", []side{ourSide, gasnetSide, mpiSide, floorSide}
}

var yesOrNo = map[bool]string{true: "yes", false: "no"}

// verdict returns the last three cells of a row.
func (r rowReport) verdict() []string {
	ratio, goal, met := "", fmt.Sprintf("%v × %s", r.Target.Factor, r.Target.Basis), "not measured"
	if r.Target.Basis == "" {
		goal = fmt.Sprintf("%v %s", r.Target.Factor, r.Unit)
	}
	if r.Target.Basis == baselineSide {
		goal = fmt.Sprintf("%v × %s", r.Target.Factor, r.Against)
	}
	if r.AtLeast {
		goal = "at least " + goal
	}
	if r.Target.Factor == 0 {
		goal, met = "none; beside "+r.Against, ""
	}
	if r.Ratio != nil {
		ratio = fmt.Sprintf("%.2f", *r.Ratio)
	}
	if r.Met != nil {
		met = yesOrNo[*r.Met]
	}
	return []string{ratio, goal, met}
}

// formatValue gives about three digits, and a time in the unit that suits it.
func formatValue(value float64, unit string) string {
	if unit == "ns" {
		for _, larger := range []string{"µs", "ms", "s"} {
			if value >= 999.5 {
				value, unit = value/1000, larger
			}
		}
	}
	if unit == inRate && value < 0.9995 {
		value, unit = value*1000, "MB/s"
	}
	decimals := 0
	for _, below := range []float64{99.95, 9.995} {
		if value < below {
			decimals++
		}
	}
	return strconv.FormatFloat(value, 'f', decimals, 64) + " " + unit
}
