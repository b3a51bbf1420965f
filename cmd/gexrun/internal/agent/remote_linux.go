package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gogex/gogex/cmd/gexrun/internal/proc"
	"github.com/gogex/gogex/cmd/gexrun/internal/proto"
)

// remote is what an agent needs beyond the launcher's host.
type remote struct {
	dir    string
	copied map[int]string // each command's file, once some of it has come

	silent, limit atomic.Int64 // in heartbeats
	paused        atomic.Bool  // the launcher is stopped, so its silence means nothing
}

// RunRemote is an agent that a spawner has started. dir takes the program's copy, if there is one.
func RunRemote(dir string) error {
	r := &remote{dir: dir, copied: map[int]string{}}
	r.limit.Store(proto.LoginBeats)
	go r.watch()
	return run(r)
}

// watch ends an agent that is cut off from its launcher, even one that is stuck in a write.
// The supervisor does the rest.
func (r *remote) watch() {
	for range time.Tick(proto.Heartbeat) {
		if !r.paused.Load() && r.silent.Add(1) > r.limit.Load() {
			os.Exit(proto.ExitFailed)
		}
	}
}

// store adds data to a program's copy.
func (r *remote) store(p proto.Program) error {
	dir, err := filepath.Abs(filepath.Join(r.dir, strconv.Itoa(p.Command))) // two may have one name
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return err
	}
	r.copied[p.Command] = filepath.Join(dir, filepath.Base(p.Name))
	f, err := os.OpenFile(r.copied[p.Command], os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o700)
	if err != nil {
		return err
	}
	_, err = f.Write(p.Data)
	return errors.Join(err, f.Close())
}

// resolve enters the job's working directory, and finds the programs that this host runs.
func (r *remote) resolve(s *proto.Spec, warn func(string)) error {
	r.limit.Store(int64(s.Silence))
	if err := os.Chdir(s.Dir); err == nil {
		s.Env = proc.Overlay(s.Env, []string{"PWD=" + s.Dir})
	} else if here, _ := os.Getwd(); s.Ship {
		warn(fmt.Sprintf("cannot enter %s (%v), so the ranks run in %s", s.Dir, errors.Unwrap(err), here))
	} else {
		return fmt.Errorf("cannot enter the working directory: %w; start from one that every host has, or use -ship", err)
	}
	for i := range s.Commands {
		c := &s.Commands[i]
		if from, to := c.Among(s.First, s.Count); from < to {
			c.Path = cmp.Or(r.copied[i], c.Path)
			if err := locate(c, s.Env); err != nil {
				return err
			}
		}
	}
	return nil
}

// locate makes c.Path the program's path on this host.
func locate(c *proto.Command, env []string) error {
	if _, err := os.Stat(c.Path); strings.Contains(c.Path, "/") && !errors.Is(err, fs.ErrNotExist) {
		return nil // any other fault shows when it is run
	}
	if !strings.Contains(c.Args[0], "/") {
		for _, entry := range env {
			if value, ok := strings.CutPrefix(entry, "PATH="); ok {
				_ = os.Setenv("PATH", value)
			}
		}
		for _, name := range []string{c.Args[0], "./" + c.Args[0]} {
			if path, err := exec.LookPath(name); err == nil {
				c.Path = path
				return nil
			}
		}
	}
	return proto.WithStatus(proto.ExitNotFound,
		fmt.Errorf("cannot run %q: not found; -ship copies a program to the hosts", c.Path))
}
