package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

// A session runs cases one after another.
type session struct {
	trials       []trial
	limit        time.Duration // of the whole run
	kind         string        // empty until gexinfo has found one, unless the user gave it
	launchFlags  []string      // for gexrun
	self, folder string        // this program, and where the commands are
	scratch      string        // a folder that lasts for the run
	file         string        // of the report
	console      io.Writer
	report       report

	patience     int               // by which time-outs are multiplied
	askedKind    string            // by the user
	networkRanks int               // in a case of the network
	placements   map[int]placement // by the number of ranks
	noHosts      bool              // whether no job can start
}

// runAll saves the report before the first case and after each, since the machine may be lost at any time.
func (s *session) runAll(ctx context.Context) (err error) {
	if s.scratch, err = os.MkdirTemp("", "gogex-hardware-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.scratch)) }()
	ctx, cancel := context.WithTimeoutCause(ctx, s.limit, fmt.Errorf("the run has used up its %v", s.limit))
	defer cancel()
	s.report = newReport(s.trials, s.launchFlags)
	if err := s.report.save(s.file); err != nil {
		return err
	}
	s.askedKind, s.placements = s.kind, map[int]placement{}
	s.findHosts(ctx)
	for i, t := range s.trials {
		if ctx.Err() != nil {
			break
		}
		r, began := &s.report.Cases[i], time.Now()
		r.settle(s.run(ctx, t, r))
		if t.name == hostSurvey {
			s.noHosts = r.Status != passed && r.Status != skipped
		}
		r.Seconds, s.report.Kind = time.Since(began).Round(time.Millisecond).Seconds(), s.kind
		r.print(s.console)
		if err := s.report.save(s.file); err != nil {
			return err
		}
	}
	fmt.Fprintf(s.console, "\n%s. The report is in %s.\n", s.report.tally(), s.file)
	if !s.report.Accepted {
		return errors.New("the machine is not accepted")
	}
	return nil
}

var errNotRun = errors.New("not run")

func (s *session) run(ctx context.Context, t trial, r *result) error {
	t, err := s.fit(t)
	if err != nil {
		return err
	}
	argv, err := s.commandLine(ctx, t)
	if err != nil {
		return err
	}
	out, err := execute(ctx, t.limit, argv)
	r.Output = out.stderr.String()
	var told result
	if errors.As(readMessages(out.stdout.data, t.ranks, &told), new(skip)) {
		t.loses = false // no rank is killed in a case that all have skipped
	}
	wanted, finishers := t.ending()
	switch {
	case err != nil:
	case out.status != wanted && t.name == hostSurvey: // where gexrun's words are the ones that matter
		err = fmt.Errorf("exit status %d: %.600s", out.status, strings.Join(strings.Fields(out.stderr.String()), " "))
	case out.status != wanted:
		if err = fmt.Errorf("exit status %d: %s", out.status, out.cause()); t.peer {
			err = skip(err.Error())
		}
	case t.read != nil:
		err = t.read(s, out.stdout.data, r)
	default:
		if err = readMessages(out.stdout.data, finishers, r); err != nil && !errors.As(err, new(skip)) {
			err = fmt.Errorf("%w: %s", err, out.cause())
		}
	}
	r.Pairs = told.Pairs // also of a case that failed later, since they show which pair did
	if r.Notes = append(r.Notes, out.warnings()...); err != nil {
		r.Output = out.stdout.String() + r.Output
	}
	return err
}

// fit adapts a case to the hosts and devices that the surveys have found, or says why it cannot run there.
func (s *session) fit(t trial) (trial, error) {
	several := s.report.Hosts != nil
	switch {
	case t.surveys():
		return t, nil
	case s.noHosts:
		return t, fmt.Errorf("%w: the case %s did not pass", errNotRun, hostSurvey)
	case t.conduit != "" && !several:
		return t, errOneHost
	case s.kind == "" && !t.onHost && several:
		return t, skip("no host has a device")
	case s.kind == "" && !t.onHost:
		return t, fmt.Errorf("%w: gexinfo found no device; name one with -kind, or try -kind emu", errNotRun)
	case t.conduit != "":
		t.ranks = s.networkRanks
		t.limit += time.Duration(s.patience*t.ranks*(t.ranks-1)) * pairLimit
		return t, s.haveConduit(t.conduit)
	case several:
		t.ranks = max(t.ranks, 1) // this host may be a login node
	}
	return t, nil
}

func (s *session) commandLine(ctx context.Context, t trial) (argv []string, err error) {
	argv = []string{s.self, workerWord, t.name, s.kind}
	if t.onHost {
		argv[len(argv)-1] = "host"
	}
	if t.program != nil {
		argv, err = t.program(s)
	}
	if err != nil || t.ranks == 0 {
		return argv, err
	}
	launcher, last := s.gexrun(t.ranks), []string{"--"}
	if t.loses {
		launcher = append(launcher, "-keep-going")
	}
	if t.ranks == 1 {
		last = []string{"-N", "1", "--"} // in place of the user's
	} else if s.report.Hosts != nil {
		launcher = append(launcher, s.place(ctx, t.ranks).flags...)
	}
	return slices.Concat(launcher, s.launchFlags, last, argv), nil
}
