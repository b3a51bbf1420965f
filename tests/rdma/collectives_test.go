package rdma

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testguest"
)

func TestLongCollectivesUseTheAdapter(t *testing.T) {
	testguest.Need(t)
	gexrun, program := testenv.Build(t, "cmd/gexrun"), testenv.Build(t, "tests/rdma/testdata/collectives")
	guest := testguest.New(t)
	run := func(t *testing.T, as testguest.Options, ranks, scenario string) (string, error) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute) // on a loaded machine, the guest's own clock may run fast
		defer cancel()
		out, err := guest.Run(ctx, as, gexrun, "-n", ranks, "-keep-going", "-conduit", "ibv", program, scenario)
		t.Log(out)
		return out, err
	}
	for _, job := range []struct {
		name, ranks, scenario string
		as                    testguest.Options
		calls, leastWritten   int // with 0, they are to be messages
	}{
		{"all", "3", "all", testguest.Options{User: true}, 15, 500_000},
		{"allreduce of 16 MiB", "2", "allreduce", testguest.Options{}, 3, 16 << 20},
		{"tight memlock", "2", "all", testguest.Options{User: true, Memlock: 3 << 20}, 15, 0},
	} {
		t.Run(job.name, func(t *testing.T) {
			if job.as.Memlock != 0 && testguest.Hardware() && os.Geteuid() == 0 {
				testenv.Missing(t, "a memlock limit", "run as an ordinary user")
			}
			out, err := run(t, job.as, job.ranks, job.scenario)
			calls := 0
			for line := range strings.Lines(out) {
				var name string
				var written, sent int
				if n, _ := fmt.Sscanf(line, "moved %s %d %d", &name, &written, &sent); n < 3 {
					continue
				}
				if calls++; written < job.leastWritten || (job.leastWritten == 0) != (written < 100*sent) {
					t.Errorf("%s moved %d bytes by RDMA and %d in messages", name, written, sent)
				}
			}
			if err != nil || calls != job.calls {
				t.Errorf("%d of %d calls were made: %v", calls, job.calls, err)
			}
		})
		if race.Enabled && !testguest.Hardware() { // the detector and the emulator multiply each other's cost
			return
		}
	}
	t.Run("death", func(t *testing.T) {
		if out, err := run(t, testguest.Options{}, "2", "death"); err == nil || !strings.Contains(out, "rank 1 is named") {
			t.Errorf("the survivor has not named the dead rank: %v", err)
		}
	})
}
