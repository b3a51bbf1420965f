package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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
	for i, t := range s.trials {
		if ctx.Err() != nil {
			break
		}
		r, began := &s.report.Cases[i], time.Now()
		r.settle(s.run(ctx, t, r))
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
	if s.kind == "" && t.name != survey {
		return fmt.Errorf("%w: gexinfo found no device; name one with -kind, or try -kind emu", errNotRun)
	}
	argv, err := s.commandLine(t)
	if err != nil {
		return err
	}
	out, err := execute(ctx, t.limit, argv)
	r.Output = out.stderr.String()
	if errors.As(readMessages(out.stdout.data, t.ranks, new(result)), new(skip)) {
		t.loses = false // no rank is killed in a case that all have skipped
	}
	wanted, finishers := t.ending()
	switch {
	case err != nil:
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
	if r.Notes = append(r.Notes, out.warnings()...); err != nil {
		r.Output = out.stdout.String() + r.Output
	}
	return err
}

func (s *session) commandLine(t trial) (argv []string, err error) {
	argv = []string{s.self, workerWord, t.name, s.kind}
	if t.program != nil {
		argv, err = t.program(s)
	}
	if err != nil || t.ranks == 0 {
		return argv, err
	}
	launcher := []string{filepath.Join(s.folder, "gexrun"), "-n", strconv.Itoa(t.ranks)}
	if t.loses {
		launcher = append(launcher, "-keep-going")
	}
	return slices.Concat(launcher, s.launchFlags, []string{"--"}, argv), nil
}
