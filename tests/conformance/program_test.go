package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/coll"
)

// programs are whole main functions, for what shows only in a job's output and exit status.
var programs = map[string]func(ctx context.Context, c *gex.Client) error{
	"count": func(ctx context.Context, c *gex.Client) error {
		count := []int{1}
		err := coll.AllReduce(ctx, c.World(), count, count, gex.Sum)
		fmt.Printf("rank %d counted %d\n", c.Rank(), count[0])
		return err
	},
	// Were the failing rank to call Close, it would wait there for the sleepers.
	"fail": func(_ context.Context, c *gex.Client) error {
		if c.Rank() == c.Size()-1 {
			return errors.New("the kettle is empty")
		}
		time.Sleep(time.Hour)
		return nil
	},
	"abort": func(_ context.Context, c *gex.Client) error {
		if c.Rank() == c.Size()-1 {
			c.Abort(7)
			return errors.New("came back from Abort")
		}
		time.Sleep(time.Hour)
		return nil
	},
	"poll": pollUntilCutOff,
	"bulk": bulkOnRequest,
	"desert": func(ctx context.Context, c *gex.Client) error {
		if c.Rank() == 1 {
			os.Exit(0)
		}
		return c.World().Barrier(ctx)
	},
}

func runAsRank(program string, args []string) {
	if program == "serve" {
		serve(args)
		return
	}
	gex.Main(programs[program])
}

func expectExit(t *testing.T, cmd *exec.Cmd, status int, mentions ...string) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || cmd.ProcessState.ExitCode() != status {
		t.Errorf("%s: %v, want status %d\n%s", cmd, err, status, out)
	}
	for _, mention := range mentions {
		if !strings.Contains(string(out), mention) {
			t.Errorf("%s does not mention %q:\n%s", cmd, mention, out)
		}
	}
	return string(out)
}

func deadline(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), opts.Deadline)
	t.Cleanup(cancel)
	return ctx
}

func TestPrograms(t *testing.T) {
	for _, config := range configurations {
		if config.inProcess != nil || config.cluster != nil {
			continue
		}
		t.Run(config.name, func(t *testing.T) {
			ctx := deadline(t)
			expectExit(t, launch(ctx, t, config, 3, "count"), 0, "rank 0 counted 3", "rank 1 counted 3", "rank 2 counted 3")
			expectExit(t, launch(ctx, t, config, 3, "fail"), 1, "the kettle is empty")
			expectExit(t, launch(ctx, t, config, 3, "desert"), 1, "rank 1")
			expectExit(t, launch(ctx, t, config, 3, "abort"), 7)
		})
	}
}

func TestWithoutLauncher(t *testing.T) {
	ctx, self := deadline(t), must(os.Executable())
	expectExit(t, command(ctx, nil, self, "count"), 0, "rank 0 counted 1")
	expectExit(t, command(ctx, nil, self, "fail"), 1, "the kettle is empty")
	expectExit(t, command(ctx, nil, self, "abort"), 7)
}

func TestBadSettings(t *testing.T) {
	ctx, self := deadline(t), must(os.Executable())
	for _, entry := range []string{
		"GEX_CONDUIT=pigeon", "GEX_PEER_TIMEOUT=17", "GEX_STALL_WARN=-3s", "GEX_SMP_RING_SIZE=3000", "GEX_RMA_OVER_MESSAGES=perhaps",
	} {
		name, value, _ := strings.Cut(entry, "=")
		if out := expectExit(t, command(ctx, []string{entry}, self, "count"), 1, name, value); strings.Contains(out, "counted") {
			t.Errorf("the program ran with %s:\n%s", entry, out)
		}
	}
	expectExit(t, command(ctx, []string{"GEX_PEER_TIMEOUTS=1s"}, self, "count"), 0, "GEX_PEER_TIMEOUTS", "counted 1")

	for field, config := range map[string]gex.Config{
		"Conduit": {Conduit: "pigeon"}, "PeerTimeout": {PeerTimeout: -1}, "StallWarn": {StallWarn: -1}, "SMPRingSize": {SMPRingSize: 3000},
	} {
		for _, err := range []error{errOf(gex.Init(ctx, config)), errOf(gex.InitAll(ctx, 2, config))} {
			if err == nil || !strings.Contains(err.Error(), field) {
				t.Errorf("a bad Config.%s gave %v", field, err)
			}
		}
	}
	for _, n := range []int{0, -5, 1 << 40} {
		if _, err := gex.InitAll(ctx, n, gex.Config{}); err == nil || !strings.Contains(err.Error(), fmt.Sprint(n)) {
			t.Errorf("InitAll of %d ranks gave %v", n, err)
		}
	}
}
