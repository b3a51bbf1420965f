package mesh

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/bootstrap/gexrun"
	"github.com/gogex/gogex/internal/sys/doorbell"
)

// outputScope is the ranks whose standard error goes where this one's does. The lowest that is left reports for them all.
type outputScope int

const (
	ownOutput outputScope = iota
	hostOutput
	jobOutput
)

// together is how soon after one failure a rank may have died too, before it could report that one.
const together = 250 * time.Millisecond

// report is the failures that a rank has printed, or has left to another.
type report struct {
	unprinted []failureLine
	printed   <-chan struct{} // nil until it prints, and closed when all is written
}

type failureLine struct {
	text string
	at   time.Time
}

func (s *session) isReporter() bool {
	n := s.n
	for rank := range n.rank {
		if s.gone[rank] == nil && (n.output == jobOutput || n.roster.place(rank).Host == n.place.Host) {
			return false
		}
	}
	return true
}

// printFailure has one rank of an outputScope print each failure that does not follow from another.
func (s *session) printFailure(d *departure) {
	if s.n.output == ownOutput || d.Fate == left || d.Fate == secondary || d.Rank == s.n.rank {
		return
	}
	r := &s.report
	r.unprinted = slices.DeleteFunc(r.unprinted, func(line failureLine) bool { return time.Since(line.at) > together })
	r.unprinted = append(r.unprinted, failureLine{fmt.Sprintf("gex: rank %d failed: %v\n", d.Rank, d.Cause), time.Now()})
	if s.isReporter() {
		text := ""
		for _, line := range r.unprinted {
			text += line.text
		}
		r.unprinted, r.printed = nil, bootstrap.InTurn(r.printed, func() { fmt.Fprint(os.Stderr, text) }) // stderr may be a full pipe
	}
}

// reportedByOther reports whether another rank has printed, for this one too, why the job fails.
func (s *session) reportedByOther() bool {
	return s.report.printed == nil && s.report.unprinted != nil && !s.expelled
}

// ReportSecondary takes the error of a rank that exits because peer has failed. It returns false if the caller is to print
// it, and true if gexrun does, or if it would only repeat another rank's.
func ReportSecondary(peer int, text string) bool {
	process.Lock()
	n := process.latest
	process.Unlock()
	if n == nil || n.size == 1 {
		return gexrun.ReportSecondary(peer, text)
	}
	n.mu.Lock()
	s := n.current
	quiet, printed := s.reportedByOther() && s.gone[peer] != nil, s.report.printed
	n.mu.Unlock()
	if printed != nil {
		doorbell.Await(printed, flushTime)
	}
	return quiet
}

// printLine prints text, unless it is empty. It gives up after a while, as standard error may be a full pipe.
func printLine(text string) {
	if text != "" {
		doorbell.Await(bootstrap.InTurn(nil, func() { fmt.Fprintln(os.Stderr, text) }), flushTime)
	}
}
