package rdma

import (
	"bytes"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/sys/race"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/internal/testing/testguest"
)

func TestMain(m *testing.M) {
	if !testguest.Hardware() {
		testenv.OnlyOnRequest("TestConformanceOverIBV/root")
	}
	testenv.Main(m)
}

func TestConformanceOverIBV(t *testing.T) {
	t.Run("basic", func(t *testing.T) { conform(t, "user", "emu-user", "mixed") })
	if !race.Enabled || testguest.Hardware() { // or TestIBV has only its first job
		t.Run("root", func(t *testing.T) { conform(t, "root", "emu-root") })
	}
}

// conform runs the jobs of TestIBV whose names start so.
func conform(t *testing.T, jobs ...string) {
	testguest.Need(t)
	// Go reuses a result until a file that the test has looked at changes.
	err := filepath.WalkDir("../..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	args := []string{"test", "-count=1", "-vet=off", "-v", "-run", "^TestIBV$/^(" + strings.Join(jobs, "|") + ")"}
	if race.Enabled {
		args = append(args, "-race")
	}
	out, err := exec.CommandContext(t.Context(), "go", append(args, testenv.Module+"/tests/conformance")...).CombinedOutput()
	if t.Logf("%s", out); err != nil || !bytes.Contains(out, []byte("--- PASS: TestIBV/"+jobs[0]+"/")) {
		t.Errorf("go %v did not pass: %v", args, err)
	}
}
