package outside

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	// The other module builds these. Importing them ends a cached result when they change.
	_ "github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testnet"
	_ "github.com/gogex/gogex/mk/mktest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// goOutside runs a go command in the other module, from the module cache alone.
func goOutside(t *testing.T, verb string, args ...string) string {
	t.Helper()
	if race.Enabled {
		args = append([]string{"-race"}, args...)
	}
	cmd := exec.CommandContext(t.Context(), "go", append([]string{verb, "-mod=readonly", "-buildvcs=false"}, args...)...)
	cmd.Dir, cmd.Env = "testdata", append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s in %s: %v\n%s", cmd, cmd.Dir, err, out)
	}
	return string(out)
}

func TestClassIsShort(t *testing.T) {
	source, err := os.ReadFile("testdata/disk/disk.go")
	if lines := strings.Count(string(source), "\n"); err != nil || lines > 100 {
		t.Errorf("the class has %d lines (%v), want at most 100", lines, err)
	}
}

func TestClassConforms(t *testing.T) {
	testenv.Linux(t)
	out := goOutside(t, "test", "-count=1", "-v", "./disk")
	if !strings.Contains(out, "--- PASS: TestConformance/given_back") {
		t.Errorf("the conformance check did not run:\n%s", out)
	}
}

func TestClassWorksAcrossHosts(t *testing.T) {
	network := testnet.New(t, testnet.Options{Hosts: 2})
	gexrun, ring := testenv.Build(t, "cmd/gexrun"), filepath.Join(t.TempDir(), "ring")
	goOutside(t, "build", "-o", ring, "./ring")

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	out, err := network.Command(ctx, "a", gexrun, "-n", "4", "-H", "a,b", ring).CombinedOutput()
	want := []string{
		"rank 0 on a has its vectors on disk\n",
		"rank 1 on a has its vectors on disk\n",
		"rank 2 on b has its vectors on disk\n",
		"rank 3 on b has its vectors on disk\n",
	}
	if err != nil || !slices.Equal(slices.Sorted(strings.Lines(string(out))), want) {
		t.Fatalf("the job ended with %v and printed:\n%s", err, out)
	}
	if datagrams, err := network.Datagrams(ctx); err != nil || datagrams == 0 {
		t.Errorf("%d datagrams crossed the bridge (%v)", datagrams, err)
	}
}
