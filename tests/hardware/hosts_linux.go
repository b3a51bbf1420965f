package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A host is one of those that gexrun's flags or the batch system name.
type host struct {
	Name    string          `json:"name"`
	Gexinfo json.RawMessage `json:"gexinfo,omitempty"`

	found findings
}

// A placement is where gexrun would start a job.
type placement struct {
	flags []string // that spread it
	hosts []string
}

var errOneHost = skip("gexrun has one host; name more with -H, after --")

// plannedHost matches a host's line in the output of gexrun -t.
var plannedHost = regexp.MustCompile(`(?m)^gexrun: ranks \d+ to \d+ on (\S+(?: \(port \d+\))?)(?: \(CPUs for each: \d+\))?: `)

// place spreads a job over as many hosts as it can have. Left to itself, gexrun would fill the first one's slots. The
// user's own -N comes later on the command line, and so wins. There are no hosts if gexrun refuses, or mpirun is to choose them.
func (s *session) place(ctx context.Context, ranks int) (p placement) {
	if p, known := s.placements[ranks]; known {
		return p
	}
	for n := ranks; n > 1 && p.hosts == nil; n-- {
		flags := []string{"-N", strconv.Itoa(n)}
		out, err := execute(ctx, 10*time.Second, slices.Concat(s.gexrun(ranks), flags, s.launchFlags, []string{"-t", "--", s.command("gexrun")}))
		if err != nil {
			break
		}
		for _, match := range plannedHost.FindAllStringSubmatch(out.stdout.String(), -1) {
			p.flags, p.hosts = flags, append(p.hosts, match[1])
		}
	}
	s.placements[ranks] = p
	return p
}

// findHosts also settles how many ranks the network's cases have, since there may be too few slots for all.
func (s *session) findHosts(ctx context.Context) {
	for ; s.networkRanks > 1; s.networkRanks-- {
		if names := s.place(ctx, s.networkRanks).hosts; len(names) > 1 {
			for _, name := range names {
				s.report.Hosts = append(s.report.Hosts, host{Name: name})
			}
			return
		}
	}
}

// eachHost runs gexinfo on each host. With only one, it is not skipped until gexrun has accepted the user's flags.
func eachHost(s *session) ([]string, error) {
	n := strconv.Itoa(len(s.report.Hosts))
	if len(s.report.Hosts) == 0 {
		return slices.Concat(s.gexrun(2), s.launchFlags, []string{"-t", "--", s.command("gexinfo")}), nil
	}
	return slices.Concat(s.gexrun(len(s.report.Hosts)), s.launchFlags, []string{"-N", n, "-label", "--", s.command("gexinfo"), "-json"}), nil
}

// readHosts chooses the devices by the first host that has any, as this one need not be among them.
func readHosts(s *session, stdout []byte, r *result) error {
	if len(s.report.Hosts) == 0 {
		if s.trials[len(s.trials)-1].conduit != "" { // no case of a device follows the network's
			return errors.New("the chosen cases need two hosts, and " + errOneHost.Error()) // a skip would accept a run of nothing
		}
		return errOneHost
	}
	s.kind = s.askedKind
	for rank := range s.report.Hosts {
		h, label := &s.report.Hosts[rank], fmt.Appendf(nil, "[%d] ", rank)
		var text []byte
		for line := range bytes.Lines(stdout) {
			if rest, its := bytes.CutPrefix(line, label); its {
				text = append(text, rest...)
			}
		}
		if err := json.Unmarshal(text, &h.found); err != nil {
			return fmt.Errorf("reading the JSON of gexinfo on %s: %w", h.Name, err)
		}
		h.Gexinfo = text
		for _, note := range slices.Concat(h.found.conduitNotes(), h.found.Problems, s.chooseKind(h.found)) {
			r.Notes = append(r.Notes, h.Name+": "+note)
		}
	}
	r.Notes = append(r.Notes, s.kindNote()...)
	return nil
}

// haveConduit gives a skip if no host has a conduit. That only some have it is a fault, such as a port that is down.
func (s *session) haveConduit(name string) error {
	var lacks []string
	for _, h := range s.report.Hosts {
		for _, c := range h.found.Conduits {
			if c.Name == name && c.Missing != "" {
				lacks = append(lacks, fmt.Sprintf("on %s, %s", h.Name, c.Missing))
			}
		}
	}
	switch len(lacks) {
	case 0:
		return nil
	case len(s.report.Hosts):
		return skip(fmt.Sprintf("no host has it: %s", lacks[0]))
	}
	return errors.New("only some hosts have it: " + strings.Join(lacks, "; "))
}

func (s *session) command(name string) string { return filepath.Join(s.folder, name) }

func (s *session) gexrun(ranks int) []string {
	return []string{s.command("gexrun"), "-n", strconv.Itoa(ranks)}
}
