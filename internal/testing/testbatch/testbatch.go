// Package testbatch runs a real Grid Engine or OAR for tests, on hosts a and b of a [testnet.Network].
//
// It inherits that network's promises: no file of the machine is changed, and every process dies with its owner.
// .ci/setup only unpacks Debian's packages, and each host lays them over its own view of /usr.
//
// Each host has 16 slots and a /tmp of its own. Jobs belong to an ordinary user, so they can run only what the machine
// has installed and what [Cluster.Install] is given. That user reaches the other host by ssh under Grid Engine, and only
// by oarsh under OAR.
package testbatch

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

// A System is a kind of batch system.
type System string

// The systems, by their names in setup.sh.
const (
	GridEngine System = "gridengine" // with a queue all.q, and a parallel environment spread that deals slots to a and b in turn
	OAR        System = "oar"
)

// Cluster is a running batch system. Its daemons count among its network's own.
type Cluster struct {
	*testnet.Network
	system  System
	scripts atomic.Int32
}

//go:embed setup.sh
var setup string

const (
	state    = "/run/testbatch" // as in setup.sh
	patience = 90 * time.Second // more than setup.sh has, so that it can say what it waited for
)

// New starts a cluster that lasts for a test, and returns once both hosts take jobs.
func New(t testing.TB, system System) *Cluster {
	t.Helper()
	packages := filepath.Dir(testenv.FromSetup(t, "batch", "wanted"))
	c := &Cluster{Network: testnet.New(t, testnet.Options{}), system: system}
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := c.Step(context.Background(), "a", setup, "logs").CombinedOutput()
			t.Logf("the ends of the logs:\n%s", log)
		}
	})
	c.run(t, "a", nil, "prepare")
	c.run(t, "a", nil, c.own("prepare"), packages)
	for _, host := range c.Hosts() {
		c.run(t, host, nil, "overlay", packages)
	}
	c.run(t, "a", nil, c.own("server"))
	for _, host := range c.Hosts() {
		c.run(t, host, nil, c.own("node"))
	}
	c.AdoptDaemons()
	return c
}

// own names this system's version of a step.
func (c *Cluster) own(step string) string { return string(c.system) + "_" + step }

// run returns the output of a step, which must succeed.
func (c *Cluster) run(t testing.TB, host string, input io.Reader, words ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var said strings.Builder
	cmd := c.Step(ctx, host, setup, words...)
	cmd.Stdin, cmd.Stderr = input, &said
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("testbatch: %s on %s: %v\n%s%s", words[0], host, err, out, &said)
	}
	return string(out)
}

// Install puts a program on the PATH of jobs, under its base name.
func (c *Cluster) Install(t testing.TB, program string) {
	t.Helper()
	f, err := os.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	c.run(t, "a", f, "store", path.Join(state, "bin", filepath.Base(program)))
}

// A Job is one that has been submitted.
type Job struct {
	cluster    *Cluster
	id, script string
}

// Submit gives a script for sh to qsub or oarsub, with flags.
func (c *Cluster) Submit(t testing.TB, script string, flags ...string) Job {
	t.Helper()
	file := fmt.Sprintf("%s/home/job%d", state, c.scripts.Add(1))
	head := "#!/bin/sh\nexport PATH=" + state + "/bin:$PATH GORACE=atexit_sleep_ms=0\n"
	c.run(t, "a", strings.NewReader(head+script+"\n"), "store", file)
	id := c.run(t, "a", nil, append([]string{c.own("submit"), file}, flags...)...)
	return Job{c, strings.TrimSpace(id), file}
}

// Output returns what the job has written so far, to both streams.
func (j Job) Output(t testing.TB) string {
	t.Helper()
	return j.cluster.run(t, "a", nil, "show", j.script+".out")
}

// Await returns once ready accepts the output of the job, which must still be running.
func (j Job) Await(t testing.TB, ready func(output string) bool) {
	t.Helper()
	j.poll(t, func() bool {
		if status, ended := j.status(t); ended {
			t.Fatalf("testbatch: job %s has ended, with status %d:\n%s", j.id, status, j.Output(t))
		}
		return ready(j.Output(t))
	})
}

// Wait returns the status that the system records at the job's end, or -1 if it records none.
func (j Job) Wait(t testing.TB) (status int) {
	t.Helper()
	j.poll(t, func() (ended bool) {
		status, ended = j.status(t)
		return ended
	})
	return status
}

func (j Job) status(t testing.TB) (status int, ended bool) {
	t.Helper()
	status, err := strconv.Atoi(strings.TrimSpace(j.cluster.run(t, "a", nil, j.cluster.own("status"), j.id)))
	return status, err == nil
}

// Delete runs qdel or oardel.
func (j Job) Delete(t testing.TB) {
	t.Helper()
	j.cluster.run(t, "a", nil, j.cluster.own("delete"), j.id)
}

func (j Job) poll(t testing.TB, done func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("testbatch: gave up on job %s after %v, with this output:\n%s", j.id, patience, j.Output(t))
		}
	}
}
