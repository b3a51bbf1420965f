// The bundle is built without the race detector, so a run under it would only repeat these tests.

//go:build linux && !race && !gex_static

package main

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
)

// runBundle gives the bundle an empty folder to run in, and a PATH that holds only the linker, which PoCL needs.
func runBundle(t *testing.T, bundle string, environ []string, args ...string) (r report, status int) {
	t.Helper()
	path, folder := t.TempDir(), t.TempDir()
	if err := os.Symlink(testenv.Tool(t, "ld", "binutils"), filepath.Join(path, "ld")); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), filepath.Join(bundle, "hardware"), append([]string{"-patience", "10"}, args...)...)
	cmd.Dir, cmd.Env = folder, append([]string{"PATH=" + path, "HOME=" + os.Getenv("HOME")}, environ...)
	out, _ := cmd.CombinedOutput()
	t.Logf("%s", out)
	if files, _ := os.ReadDir(folder); len(files) != 1 {
		t.Fatalf("the run left %v, want only its report", files)
	}
	return readReport(t, filepath.Join(folder, "report.json")), cmd.ProcessState.ExitCode()
}

func caseOf(r report, name string) result {
	return r.Cases[slices.IndexFunc(r.Cases, func(c result) bool { return c.Name == name })]
}

// timed returns who was timed in a case.
func timed(r report, name string) string {
	by := map[string]bool{}
	for _, f := range caseOf(r, name).Figures {
		by[f.By] = true
	}
	return strings.Join(slices.Sorted(maps.Keys(by)), " ")
}

// wantPaths checks the paths that cases have noted, each as the number of members and a name.
func wantPaths(t *testing.T, r report, want map[string]string) {
	t.Helper()
	for _, c := range r.Cases {
		var got []string
		for _, note := range c.Notes {
			if rest, is := strings.CutPrefix(note, "a communicator of "); is {
				got = append(got, strings.Replace(rest, "took the path ", "", 1))
			}
		}
		if paths, known := want[c.Name]; known && strings.Join(got, ", ") != paths {
			t.Errorf("%s took the paths %q, want %s", c.Name, got, paths)
		}
	}
}

// withoutGPU returns the cases that only cuda and hip can run, and some more that are not to pass.
func withoutGPU(more map[string]string) map[string]string {
	skips := map[string]string{"memmap": "skipped: only the drivers", "time/nccl": "skipped: only on cuda"}
	for _, name := range []string{"capture", "capture/refused", "capture/group", "capture/stream/1", "capture/stream/2", "kill/replay", "abort/replay"} {
		skips[name] = "skipped: no graphs"
	}
	maps.Copy(skips, more)
	return skips
}

func TestBundle(t *testing.T) {
	bundle := filepath.Join(t.TempDir(), "a bundle")
	if out, err := exec.CommandContext(t.Context(), testenv.Tool(t, "bash", "bash"), "../../.ci/bundle", bundle).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	files, _ := os.ReadDir(bundle)
	var size int64
	for _, file := range files {
		info, _ := file.Info()
		size += info.Size()
	}
	if size >= 64<<20 {
		t.Errorf("the bundle has %d bytes, want under 64 MiB", size)
	}
	noOpenCL := "OCL_ICD_VENDORS=" + t.TempDir()

	t.Run("emu", func(t *testing.T) {
		r, status := runBundle(t, bundle, []string{noOpenCL}, "-kind", "emu")
		wantCases(t, r, len(trials), withoutGPU(nil))
		wantPaths(t, r, map[string]string{"ccl/4": "4 kernel", "ccl/no-direct": "2 streams", "ccl/udp": "2 proxy", "time/allreduce": "2 kernel"})
		got := []string{timed(r, "time/copy"), timed(r, "time/kernel"), timed(r, "time/allreduce"), timed(r, "time/pieces"), timed(r, "time/signal")}
		want := []string{"gogex", "copy kernel", "gogex staging", "column copy pages", "host stream"}
		if status != 0 || !r.Accepted || len(r.Gexinfo) == 0 || !slices.Equal(got, want) {
			t.Errorf("status %d, accepted %t, %d bytes from gexinfo, times by %q", status, r.Accepted, len(r.Gexinfo), got)
		}
	})
	t.Run("opencl", func(t *testing.T) {
		testenv.OpenCL(t)
		r, status := runBundle(t, bundle, nil, "-kind", "opencl:0", "-run", ".")
		wantCases(t, r, len(trials), withoutGPU(map[string]string{"ipc": "skipped: no IPC", "spin": "skipped: need not see"}))
		if status != 0 || !r.Accepted {
			t.Errorf("status %d, accepted %t", status, r.Accepted)
		}
	})
	t.Run("several GPUs", func(t *testing.T) { // which are found without -kind
		environ := append(doubles.Environ(t, "cuda"), noOpenCL)
		r, status := runBundle(t, bundle, environ, "-run", "ipc|shared|freeing|launching|late|memmap|capture|replay|copy|nccl|^kernel|spin|sender|resets")
		wantCases(t, r, 25, map[string]string{"time/nccl": "skipped: no python3"})
		wantPaths(t, r, map[string]string{
			"ccl/shared": "2 streams", "late": "2 kernel", "late/udp": "2 proxy", "capture": "2 kernel", "capture/refused": "2 streams",
			"capture/group": "2 kernel",
		})
		if got := timed(r, "time/copy"); status != 0 || r.Kind != "cuda" || got != "driver gogex" {
			t.Errorf("status %d on %q, with times by %q", status, r.Kind, got)
		}
	})
	t.Run("one GPU", func(t *testing.T) {
		r, status := runBundle(t, bundle, append(doubles.Environ(t, "hip"), noOpenCL), "-kind", "hip:0", "-run", "ipc|memmap|capture|replay|copy|atomics|stream/freeing$")
		const needsTwo = "skipped: two GPUs"
		wantCases(t, r, 14, map[string]string{"kill/replay": needsTwo, "abort/replay": needsTwo, "capture/stream/2": needsTwo})
		wantPaths(t, r, map[string]string{"capture": "2 streams, 1 kernel", "capture/group": "2 streams, 1 kernel"})
		if got := timed(r, "time/copy"); status != 0 || got != "driver gogex" {
			t.Errorf("status %d, with times by %q", status, got)
		}
	})
	t.Run("a kernel that spins on a shared GPU", func(t *testing.T) { // only PTX can do that on a double
		r, _ := runBundle(t, bundle, append(doubles.Environ(t, "cuda"), noOpenCL), "-kind", "cuda:0", "-run", "spin|resets")
		wantCases(t, r, 4, nil)
	})
	t.Run("between hosts", func(t *testing.T) { betweenHosts(t, bundle, noOpenCL) })
	t.Run("a device that is not there", func(t *testing.T) {
		r, status := runBundle(t, bundle, []string{noOpenCL}, "-kind", "emu:999", "-run", "mktest|kill$|capture$")
		wantCases(t, r, 5, map[string]string{"mktest": "failed: FAIL: mktest", "kill": "failed: emu:999", "capture": "failed: emu:999"})
		if status != 1 || r.Accepted {
			t.Errorf("status %d, accepted %t", status, r.Accepted)
		}
	})
}

func TestPtxasAcceptsTheKernels(t *testing.T) {
	for _, ptx := range []string{incrementPTX, awaitSource.PTX} {
		ptxas := exec.CommandContext(t.Context(), testenv.Vendor(t, "bin/ptxas"), "-arch", "sm_90",
			"-o", filepath.Join(t.TempDir(), "kernel.cubin"), "--input-as-string", ptx)
		if out, err := ptxas.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	}
}
