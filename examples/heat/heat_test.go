package main

import (
	"context"
	"fmt"
	"image"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/gogex/gogex/examples/internal/exampletest"
	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/gex/gextest"
	"github.com/gogex/gogex/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// heat returns a command that runs the program under gexrun.
func heat(t *testing.T, ranks int, args ...string) *exec.Cmd {
	launch := []string{"-n", strconv.Itoa(ranks), "-timeout", "2m", testenv.Build(t, "examples/heat")}
	return exec.CommandContext(t.Context(), testenv.Build(t, "cmd/gexrun"), append(launch, args...)...)
}

func TestQuickStartWithoutCgo(t *testing.T) {
	testenv.Linux(t)
	var first map[string]string
	for _, ranks := range []string{"4", "1", "7"} {
		cmd := exec.CommandContext(t.Context(), "go", "run", "./cmd/gexrun", "-n", ranks, "./examples/heat")
		cmd.Dir, cmd.Env = "../..", append(os.Environ(), "CGO_ENABLED=0")
		got := exampletest.Results(t, cmd)
		if got["ranks"] != ranks || !strings.HasPrefix(got["check"], "equal") || got["rate"] == "" {
			t.Errorf("%s ranks printed %q", ranks, got)
		}
		if first == nil {
			first = got
		}
		for _, name := range []string{"digest", "residual"} {
			if got[name] == "" || got[name] != first[name] {
				t.Errorf("the %s is %q on %s ranks, but %q on 4", name, got[name], ranks, first[name])
			}
		}
	}
}

func TestUnevenSharesGiveTheSerialAnswer(t *testing.T) {
	grid, residual := plate{rows: 10, cols: 33}.solution(251)
	for _, overMessages := range []string{"0", "1"} {
		for _, ranks := range []int{1, 4, 7} {
			cmd := heat(t, ranks, "-rows=10", "-cols=33", "-steps=251", "-check=false")
			cmd.Env = append(os.Environ(), "GEX_RMA_OVER_MESSAGES="+overMessages)
			got := exampletest.Results(t, cmd)
			if got["digest"] != digest(grid) || got["residual"] != fmt.Sprint(residual) || got["check"] != "" {
				t.Errorf("%d ranks, over messages %s: got %q, want digest %s, residual %v and no check",
					ranks, overMessages, got, digest(grid), residual)
			}
		}
	}
}

func TestSmallestStrips(t *testing.T) {
	for _, p := range []plate{{rows: 2, cols: 4}, {rows: 3, cols: 1}, {rows: 3, cols: 20}, {rows: 7, cols: 5}} {
		gextest.Run(t, 3, func(ctx context.Context, c *gex.Client) error {
			f, err := newField(ctx, c.World(), p)
			if err != nil {
				return err
			}
			residual, err := f.run(ctx, 30)
			if err != nil {
				return err
			}
			grid, err := f.gather(ctx)
			if err != nil || c.Rank() != 0 {
				return err
			}
			return p.verify(p.firstCells(), 30, grid, residual)
		})
	}
}

func TestRestartOnOtherRanksGivesTheBitsOfAnUnbrokenRun(t *testing.T) {
	dir := t.TempDir()
	half, restarted, unbroken := filepath.Join(dir, "half.npy"), filepath.Join(dir, "restarted.npy"), filepath.Join(dir, "unbroken.npy")
	run := func(ranks int, args ...string) map[string]string {
		return exampletest.Results(t, heat(t, ranks, append([]string{"-rows=50", "-cols=37"}, args...)...))
	}
	before := run(4, "-steps=151", "-save", half)
	got, want := run(3, "-steps=120", "-load", half, "-save", restarted), run(2, "-steps=271", "-save", unbroken)
	if got["digest"] != want["digest"] || got["residual"] != want["residual"] || got["check"] == "" || got["digest"] == before["digest"] {
		t.Errorf("after %q the restart gave %q, and an unbroken run %q", before, got, want)
	}
	if out, err := exec.CommandContext(t.Context(), "cmp", restarted, unbroken).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
	exampletest.Exits(t, heat(t, 3, "-load", half), 2, "half.npy")
}

func TestPicture(t *testing.T) {
	path := filepath.Join(t.TempDir(), "heat.png")
	exampletest.Results(t, heat(t, 2, "-rows=60", "-cols=80", "-steps=3", "-png", path))
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	picture, err := png.Decode(file)
	if err != nil {
		t.Fatal(err)
	}
	if got := picture.Bounds().Size(); got != image.Pt(80, 60) {
		t.Fatalf("the picture is %v, want 80 x 60", got)
	}
	if _, _, blue, _ := picture.At(31, 23).RGBA(); blue != 0xffff {
		t.Errorf("the middle of a hot disc is %v, want white", picture.At(31, 23))
	}
	if red, _, _, _ := picture.At(20, 58).RGBA(); red != 0 {
		t.Errorf("a cold cell is %v, want black", picture.At(20, 58))
	}
}

func TestProgressOnATerminal(t *testing.T) {
	exampletest.ShowsProgress(t, heat(t, 2, "-rows=8", "-cols=8", "-steps=300"), "step 100 of 300", "grid ")
}

func TestRefusalsArePrintedOnce(t *testing.T) {
	for _, c := range []struct {
		arg, want string
		status    int
	}{
		{"-h", "-steps int", 0},
		{"-bogus", "not defined: -bogus", 2},
		{"-rows=many", `invalid value "many"`, 2},
		{"-load=absent.npy", "open absent.npy: no such file", 2},
		{"-rows=16385", "-rows is 16385: want 1 to 16384", 2},
		{"-cols=0", "-cols is 0: want 1 to 16384", 2},
		{"-steps=-1", "-steps is -1: want at least 1", 2},
		{"extra", `unexpected argument "extra"`, 2},
		{"-png=" + filepath.Join(t.TempDir(), "absent", "heat.png"), "writing the picture", 1},
	} {
		exampletest.Exits(t, heat(t, 3, "-steps=1", c.arg), c.status, c.want)
	}
}
