package outside

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	_ "github.com/gogex/gogex/conduit/conduittest" // the other module builds it
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestConduitIsShort(t *testing.T) {
	files, _ := filepath.Glob("testdata/tcp/*.go")
	lines := 0
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(file, "_test.go") {
			lines += strings.Count(string(source), "\n")
		}
	}
	if lines == 0 || lines >= 300 {
		t.Errorf("the conduit has %d lines, want under 300", lines)
	}
}

func TestConduitConforms(t *testing.T) {
	out := goOutside(t, "test", "-count=1", "-v", "./tcp")
	for _, name := range []string{"TestConformance/close", "TestDeadlockIsFound", "TestSlowMessageIsNoDeadlock", "TestStats"} {
		if !strings.Contains(out, "--- PASS: "+name) {
			t.Errorf("%s did not run:\n%s", name, out)
		}
	}
}

// withTCP builds one of this module's programs from its own sources, and one more file that imports the conduit.
func withTCP(t *testing.T, program string) (binary string) {
	dir := t.TempDir()
	binary, source, overlay := filepath.Join(dir, "program"), filepath.Join(dir, "tcp.go"), filepath.Join(dir, "overlay.json")
	added, _ := filepath.Abs(filepath.Join("../..", program, "tcp.go"))
	replace, _ := json.Marshal(map[string]any{"Replace": map[string]string{added: source}})
	for name, text := range map[string]string{overlay: string(replace), source: "package main\n\nimport _ \"example.com/outside/tcp\"\n"} {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	goOutside(t, "build", "-overlay", overlay, "-o", binary, testenv.Module+"/"+program)
	return binary
}

func TestConduitCarriesHeat(t *testing.T) {
	const cols, steps = 512, 200
	gexrun, heat := testenv.Build(t, "cmd/gexrun"), withTCP(t, "examples/heat")
	run := func(conduit string) string {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, gexrun, "-n", "2", "-v", "-conduit", conduit, heat, "-cols", strconv.Itoa(cols), "-steps", strconv.Itoa(steps))
		cmd.Env = append(os.Environ(), "GEX_TCP_REPORT=1")
		out, err := cmd.CombinedOutput()
		if err != nil || !regexp.MustCompile(`check\W+equal`).Match(out) || strings.Contains(string(out), "unknown setting") {
			t.Fatalf("over %s the job ended with %v and printed:\n%s", conduit, err, out)
		}
		return string(out)
	}
	overTCP, byDefault := run("tcp"), run("auto")
	digest := regexp.MustCompile(`digest.*`)
	if got := digest.FindString(overTCP); got == "" || got != digest.FindString(byDefault) || strings.Contains(byDefault, "tcp: rank") {
		t.Errorf("over tcp it printed:\n%s\nand by default:\n%s", overTCP, byDefault)
	}
	// At every step each rank gets a row of float64s from the other.
	reports := regexp.MustCompile(`tcp: rank \d in process (\d+) received (\d+) bytes`).FindAllStringSubmatch(overTCP, -1)
	if len(reports) != 2 || reports[0][1] == reports[1][1] || !strings.Contains(overTCP, "rank 0 reaches rank 1 by tcp") {
		t.Fatalf("two processes did not use the conduit:\n%s", overTCP)
	}
	for _, report := range reports {
		if bytes, _ := strconv.Atoi(report[2]); bytes < 8*cols*steps {
			t.Errorf("%s, want at least %d", report[0], 8*cols*steps)
		}
	}
}

func TestGexinfoListsTheConduit(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), withTCP(t, "cmd/gexinfo"), "-json").Output()
	var report struct {
		Conduits []struct{ Name, Missing string }
	}
	if err != nil || json.Unmarshal(out, &report) != nil || len(report.Conduits) != 5 ||
		report.Conduits[4].Name != "tcp" || report.Conduits[4].Missing != "" {
		t.Errorf("gexinfo ended with %v and has %+v", err, report)
	}
}
