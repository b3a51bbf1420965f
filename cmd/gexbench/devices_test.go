package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/ccl"
	"github.com/gogex/gogex/internal/diag/benchfmt"
)

// observe runs an allreduce on 2 ranks, with call in place of ccl's. That must leave dst alone.
func observe(t *testing.T, flags string, call func(*onDevice[float32]) error) (last benchfmt.Result) {
	t.Helper()
	opts, err := parseOptions(strings.Fields("-kind emu -w 0 "+flags), 2)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	clients, err := gex.InitAll(ctx, 2, gex.Config{})
	if err != nil {
		t.Fatal(err)
	}
	nothing := allReducing
	nothing.origin = func(place, int) span { return span{} }
	var ranks sync.WaitGroup
	for _, c := range clients {
		ranks.Go(func() {
			emit := func(r benchfmt.Result) {
				if c.Rank() == 0 {
					last = r
				}
			}
			if err := errors.Join(sweep(ctx, c, opts, inStream("", "", nothing, call), emit), c.Close(ctx)); err != nil {
				t.Error(err)
			}
		})
	}
	ranks.Wait()
	return last
}

func TestIterationsTakeTurnsAtTheWindows(t *testing.T) {
	var visits []uintptr
	observe(t, "-sizes 64:4,192:1", func(d *onDevice[float32]) error {
		if d.comm.Rank() == 0 {
			visits = append(visits, d.deviceSrc.Addr()-d.memory.Addr())
		}
		return nil
	})
	if want := []uintptr{0, 64, 128, 0, 0}; !slices.Equal(visits, want) {
		t.Errorf("the sources were at %v, want %v", visits, want)
	}
}

func TestSyncWaitsForEachCall(t *testing.T) {
	var calls [2]atomic.Int32
	observe(t, "-sizes 64:3 -sync", func(d *onDevice[float32]) error {
		if d.comm.Rank() == 1 {
			time.Sleep(20 * time.Millisecond)
		} else if ahead := calls[0].Load() - calls[1].Load(); ahead > 0 {
			t.Errorf("rank 0 went on with %d calls unmatched", ahead)
		}
		calls[d.comm.Rank()].Add(1)
		return ccl.AllReduce(d.comm, d.deviceSrc, d.deviceSrc, gex.Sum, d.stream)
	})
}

func TestMeanOfTheRanks(t *testing.T) {
	var slowest time.Duration
	r := observe(t, "-sizes 64:1 -mean", func(d *onDevice[float32]) error {
		if began := time.Now(); d.comm.Rank() == 1 {
			time.Sleep(500 * time.Millisecond)
			slowest = time.Since(began)
		}
		return nil
	})
	if got := time.Duration(r.NsPerOp); got < slowest/2 || got >= slowest {
		t.Errorf("got %v, want about half of %v", got, slowest)
	}
}

func TestInPlace(t *testing.T) {
	report := launchJSON(t, 3, "-kind emu -sizes 100,300K -n 3 -in-place -sync -mean")
	if !report.Sync || !report.Mean {
		t.Errorf("got %+v, want it to say -sync and -mean", report)
	}
	for _, r := range report.Results {
		if r.InPlace == (r.Benchmark == "ccl-barrier" || r.Benchmark == "ccl-sendrecv") || (r.Path == "") != strings.HasSuffix(r.Benchmark, "by-hand") {
			t.Errorf("got %+v", r)
		}
	}
}

func TestTableNamesThePath(t *testing.T) {
	stdout, stderr, _ := launch(t, 2, "-bench ccl-allreduce -sizes 8,64 -n 1 -in-place")
	if strings.Count(stdout, "# path: host\n# in place\n") != 1 {
		t.Errorf("want the path once, in\n%s%s", stdout, stderr)
	}
}
