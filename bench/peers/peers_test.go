//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
)

func twoCPUs(t *testing.T) []int {
	t.Helper()
	cpus := machine.CPUs()
	if len(cpus) < 2 {
		testenv.Missing(t, "2 CPUs", "run on a larger machine")
	}
	return cpus[:2]
}

func compare(t *testing.T, args ...string) ([]byte, error) {
	t.Helper()
	twoCPUs(t)
	opts, err := parseOptions(args, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var out bytes.Buffer
	err = run(ctx, opts, &out, io.Discard)
	return out.Bytes(), err
}

func needOpenMPI(t *testing.T) {
	t.Helper()
	testenv.Tool(t, "mpirun.openmpi", "openmpi-bin")
	testenv.Tool(t, "mpicc.openmpi", "openmpi-bin libopenmpi-dev")
	testenv.Tool(t, "cc", "gcc")
	if flags, _, err := (command{argv: []string{"mpicc.openmpi", "--showme:incdirs"}}).run(t.Context()); err != nil || !hasMPIHeader(flags) {
		testenv.Missing(t, "mpi.h", "apt-get install libopenmpi-dev")
	}
}

func TestMain(m *testing.M) {
	testenv.OnlyOnRequest("TestBesidePerftest", "TestPrograms") // what they time has suites of its own
	m.Run()
}

// The rows cover each floor, and each operation of the C program that runs on one host.
func TestBesideOpenMPI(t *testing.T) {
	needOpenMPI(t)
	sides := map[string]int{"am": 3, "fetch-add": 2, "put-1m": 4, "barrier": 3, "allreduce-1m": 4, "idle": 2}
	out, err := compare(t, "-json", "-rounds", "1", "-scale", "0.001", "-rows", "am,fetch-add,put-1m,barrier,allreduce-1m,idle")
	if err != nil {
		t.Fatal(err)
	}
	var got report
	if err := json.Unmarshal(out, &got); err != nil || got.Version != 1 || len(got.Rows) != len(sides) {
		t.Fatalf("%v in\n%s", err, out)
	}
	for _, r := range got.Rows {
		if len(r.Series) != sides[r.Name] || r.Series[0].Side != ourSide || r.Series[1].Side != mpiSide {
			t.Fatalf("row %s has the series %+v", r.Name, r.Series)
		}
		for _, s := range r.Series {
			if len(s.Rounds) != 1 || s.Median <= 0 && r.Unit == "ns" {
				t.Errorf("row %s has the series %+v", r.Name, s)
			}
		}
		if judged := r.Met != nil; judged == (r.Target.Basis == gasnetSide) {
			t.Errorf("row %s, whose basis is %q: judged is %v without GASNet", r.Name, r.Target.Basis, judged)
		}
	}
}

func TestIdioms(t *testing.T) {
	needOpenMPI(t)
	bases := map[string]side{"msg": mpiSide, "accumulate": mpiSide, "ghosts": baselineSide, "channel": baselineSide,
		"strided": baselineSide, "rpc-floats": baselineSide}
	out, err := compare(t, "-json", "-rounds", "1", "-scale", "0.002", "-rows", "msg,accumulate,ghosts,channel,strided,rpc-floats")
	var got report
	if err != nil || json.Unmarshal(out, &got) != nil || len(got.Rows) != len(bases) {
		t.Fatalf("%v in\n%s", err, out)
	}
	for _, r := range got.Rows {
		if len(r.Series) != 2 || r.Series[1].Side != bases[r.Name] || r.Met == nil || *r.Ratio <= 0 {
			t.Errorf("row %s has the series %+v", r.Name, r.Series)
		}
	}
}

func TestBetweenHosts(t *testing.T) {
	needOpenMPI(t)
	if err := testnet.Available(); err != nil {
		testenv.Missing(t, "a test network", err.Error())
	}
	out, err := compare(t, "-json", "-rounds", "1", "-scale", "0.01", "-rows", "net-put-1m,net-delay")
	var got report
	if err != nil || json.Unmarshal(out, &got) != nil || len(got.Rows) != 2 {
		t.Fatalf("%v in\n%s", err, out)
	}
	for i, other := range []side{mpiSide, baselineSide} { // the first row also has bare UDP
		if r := got.Rows[i]; len(r.Series) != 3-i || r.Series[1].Side != other || r.Met == nil || !(*r.Ratio > 0) {
			t.Fatalf("row %s is %+v, want ours judged against %s", r.Name, r, other)
		}
	}
	// The one block cannot be answered in less than a round trip.
	delayed := got.Rows[1]
	for _, s := range delayed.Series {
		if most := float64(delayed.Bytes) / float64(2*oneWayDelay); s.Median > most {
			t.Errorf("%s reached %v GB/s, and the delay allows %v", s.Name, s.Median, most)
		}
	}
}

// One row has every collective at every size, and both shared memory and the network.
func TestCollectivesBesideOpenMPI(t *testing.T) {
	needOpenMPI(t)
	if err := testnet.Available(); err != nil {
		testenv.Missing(t, "a test network", err.Error())
	}
	out, err := compare(t, "-json", "-rounds", "1", "-scale", "0.001", "-rows", "coll-net-8")
	var got report
	if err != nil || json.Unmarshal(out, &got) != nil || len(got.Rows) != 15 || len(got.Means) != 1 {
		t.Fatalf("%v in\n%s", err, out)
	}
	for _, r := range got.Rows {
		if r.Ranks != 8 || r.Hosts != 2 || r.Iterations != 8 || r.Ratio == nil || !(*r.Ratio > 0) {
			t.Errorf("row %s is %+v", r.Name, r)
		}
	}
	if m := got.Means[0]; m.Ranks != 8 || m.Cells != 15 || !(m.Ratio > 0) {
		t.Errorf("the mean is %+v", m)
	}
}

// No such row needs Open MPI.
func TestDevicesBesideStagingByHand(t *testing.T) {
	out, err := compare(t, "-json", "-mpi", t.TempDir(), "-rounds", "1", "-scale", "0.001", "-rows", "ccl-emu-4k,ccl-emu-256k-sync")
	var got report
	if err != nil || json.Unmarshal(out, &got) != nil || len(got.Rows) != 2 {
		t.Fatalf("%v in\n%s", err, out)
	}
	for _, r := range got.Rows {
		if len(r.Series) != 2 || r.Against != byHand.name || r.Device != "emu" || r.Met == nil {
			t.Errorf("row %s is %+v, want ours judged against %s", r.Name, r, byHand.name)
		}
	}
}

func TestPiecesBesideOneCopy(t *testing.T) {
	out, err := compare(t, "-json", "-mpi", t.TempDir(), "-rounds", "1", "-scale", "0.001", "-rows", "column-emu,pages-emu")
	var got report
	if err != nil || json.Unmarshal(out, &got) != nil || len(got.Rows) != 2 {
		t.Fatalf("%v in\n%s", err, out)
	}
	for _, r := range got.Rows {
		if len(r.Series) != 2 || r.Against != oneCopy.name || r.Device != "emu" || r.Met == nil {
			t.Errorf("row %s is %+v, want ours judged against %s", r.Name, r, oneCopy.name)
		}
	}
}

func hasMPIHeader(dirs string) bool {
	return slices.ContainsFunc(strings.Fields(dirs), func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "mpi.h"))
		return err == nil
	})
}

func TestMissingPeersAreNamed(t *testing.T) {
	empty := t.TempDir()
	for flag, want := range map[string]string{"-mpi": "no mpicc in " + empty, "-gasnet": "row am needs GASNet's testam"} {
		if _, err := compare(t, flag, empty); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", flag, err, want)
		}
	}
}

func TestFailedJobShowsItsOutput(t *testing.T) {
	job := command{argv: []string{"sh", "-c", `echo result 1; echo "$WHY" >&2; exit 3`}, env: []string{"WHY=wrong data"}}
	_, err := trial{}.run(t.Context(), job, parseResults)
	if err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(err.Error(), "wrong data") {
		t.Errorf("got %v, want the status and the message", err)
	}
}
