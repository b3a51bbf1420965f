// Package testenv finds the tools and builds the programs that the project's tests run.
package testenv

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gogex/gogex/internal/sys/machine"
	"github.com/gogex/gogex/internal/sys/race"
)

// Module is the project's import path.
const Module = "github.com/gogex/gogex"

// Linux skips a test in a [machine.Portable] binary. It is for tests that need many processes, a network or a driver. Whatever
// here finds a tool or builds a program calls it.
func Linux(t testing.TB) {
	t.Helper()
	if machine.Portable {
		t.Skip("needs Linux, without the tag gex_portable")
	}
}

// Conduits returns those that the ranks of one process can use here, with no adapter.
func Conduits() []string {
	if machine.Portable {
		return []string{"smp"}
	}
	return []string{"smp", "udp"}
}

// Missing skips a test that cannot run here, saying how to make it run. Under .ci/run it fails the test.
func Missing(t testing.TB, what, remedy string) {
	t.Helper()
	Linux(t)
	if os.Getenv("GOGEX_TEST_NO_SKIP") != "" {
		t.Fatalf("needs %s: %s", what, remedy)
	}
	t.Skipf("needs %s: %s", what, remedy)
}

// Tool returns the path of a program, or calls [Missing] with the Debian packages that supply it.
func Tool(t testing.TB, name, packages string) string {
	t.Helper()
	Linux(t)
	found, err := lookPath(name)
	if err != nil {
		Missing(t, name, "apt-get install "+packages)
	}
	return found
}

// Installed names one of some programs that is missing, if any is. The map gives each program's Debian package.
func Installed(tools map[string]string) error {
	for tool, pkg := range tools {
		if _, err := lookPath(tool); err != nil {
			return fmt.Errorf("%s is missing: apt-get install %s", tool, pkg)
		}
	}
	return nil
}

func lookPath(name string) (string, error) {
	if found, err := exec.LookPath(name); err == nil {
		return found, nil
	}
	return exec.LookPath("/usr/sbin/" + name)
}

// Hardware reports whether the comma-separated GOGEX_TEST_HARDWARE names a class or a conduit.
func Hardware(name string) bool {
	return slices.Contains(strings.Split(os.Getenv("GOGEX_TEST_HARDWARE"), ","), name)
}

// Library returns the path of a file in Debian's directory of libraries, or calls [Missing].
func Library(t testing.TB, name, packages string) string {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/*/" + name)
	if len(found) == 0 {
		Missing(t, name, "apt-get install "+packages)
	}
	return found[0]
}

// Vendor returns the path of a file among the conda-forge packages that .ci/setup installs, or calls [Missing].
func Vendor(t testing.TB, name string) string {
	t.Helper()
	return FromSetup(t, "vendors", name)
}

// Torchrun returns the path of the torchrun that .ci/setup installs, or calls [Missing].
func Torchrun(t testing.TB) string {
	t.Helper()
	return FromSetup(t, "torch", "bin/torchrun")
}

// OpenMPI5 returns the path of a file, such as "bin/mpirun", of the Open MPI 5 that .ci/setup installs, or calls [Missing].
func OpenMPI5(t testing.TB, name string) string {
	t.Helper()
	return FromSetup(t, "openmpi", name)
}

// FromSetup returns the path of a file in a directory that .ci/setup fills, or calls [Missing].
func FromSetup(t testing.TB, prefix, name string) string {
	t.Helper()
	Linux(t)
	cache, err := os.UserCacheDir()
	file := filepath.Join(cache, "gogex", prefix, name)
	if err == nil {
		_, err = os.Stat(file)
	}
	if err != nil {
		Missing(t, file, "run .ci/setup")
	}
	return file
}

// OpenCL calls [Missing] unless an OpenCL platform is installed.
func OpenCL(t testing.TB) {
	t.Helper()
	Linux(t)
	if platforms, _ := filepath.Glob("/etc/OpenCL/vendors/*.icd"); len(platforms) == 0 {
		Missing(t, "an OpenCL platform", "apt-get install pocl-opencl-icd")
	}
}

var programs struct {
	sync.Mutex
	dir string
}

// forgetLaunchers unsets the variables of an allocation or a job that the tests were started in, which would have
// gexrun call srun, and Init join that job. gexrun's own stay, for a test binary that is a rank.
func forgetLaunchers() {
	prefixes := []string{
		"SLURM", "SRUN_", "SBATCH_", "SALLOC_", "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "TORCHELASTIC_",
		"RANK=", "WORLD_SIZE=", "LOCAL_WORLD_SIZE=", "MASTER_ADDR=", "MASTER_PORT=", "GEX_SECRET=",
		"PBS_", "PE_HOSTFILE=", "LSB_", "OAR_", "FLUX_URI=", "COBALT_", "LOADL_",
	}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(entry, p) }) {
			_ = os.Unsetenv(name)
		}
	}
}

// OnlyOnRequest leaves out tests such as "TestA/b|c/n=2" unless -run or -skip is given. Call it once, from TestMain.
func OnlyOnRequest(tests ...string) {
	flag.Parse()
	if flag.Lookup("test.run").Value.String()+flag.Lookup("test.skip").Value.String() == "" {
		anchor := strings.NewReplacer("/", ")$/^(", " ", ")$|^(")
		_ = flag.Set("test.skip", "^("+anchor.Replace(strings.Join(tests, " "))+")$") // any text is a valid value
	}
}

// Main runs a package's tests outside any launcher's job, then removes what [Build] made. Call it from TestMain.
func Main(m *testing.M) {
	forgetLaunchers()
	// By default the race detector sleeps for a second as each process exits. Of two settings, the later counts.
	_ = os.Setenv("GORACE", strings.TrimSpace("atexit_sleep_ms=0 "+os.Getenv("GORACE")))
	dir, err := os.MkdirTemp("", "gogex-test-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	programs.dir = dir
	code := m.Run()
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

const builtVariable = "GOGEX_TEST_BUILT"

// Built returns an environment entry under which another test binary's [Build] finds what this one has built.
func Built() string { return builtVariable + "=" + programs.dir }

// Build compiles a main package of the module, such as "cmd/gexrun", once, and returns the executable.
// It uses -race if the tests do. Under [Built] it compiles nothing.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	Linux(t)
	programs.Lock()
	defer programs.Unlock()
	inherited := os.Getenv(builtVariable)
	built := filepath.Join(cmp.Or(inherited, programs.dir), filepath.FromSlash(pkg), path.Base(pkg))
	switch _, err := os.Stat(built); {
	case inherited == "" && programs.dir == "":
		t.Fatal("testenv.Build needs testenv.Main in TestMain")
	case err == nil:
		return built
	case inherited != "":
		t.Fatalf("%v: the test that started this one must call testenv.Build(t, %q) first", err, pkg)
	}
	if err := os.MkdirAll(filepath.Dir(built), 0o755); err != nil {
		t.Fatal(err)
	}
	// Unlike go build, go run keeps what it has linked in the build cache, for the tests of other packages.
	args := []string{"run", "-exec", "cp"}
	if race.Enabled {
		args = append(args, "-race")
	}
	if out, err := exec.CommandContext(t.Context(), "go", append(args, Module+"/"+pkg, built)...).CombinedOutput(); err != nil {
		_ = os.Remove(built) // if the copy was cut short
		t.Fatalf("building %s: %v\n%s", pkg, err, out)
	}
	dependOn(t, pkg)
	return built
}

// dependOn reads the folders of a program's source. go test knows only of what a test imports or opens, and would otherwise
// repeat a cached result after the program had changed.
func dependOn(t testing.TB, pkg string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", Module+"/"+pkg).Output()
	if err != nil {
		t.Fatalf("listing the packages of %s: %v", pkg, err)
	}
	for dir := range strings.Lines(string(out)) {
		if _, err := os.ReadDir(strings.TrimSuffix(dir, "\n")); err != nil {
			t.Fatal(err)
		}
	}
}

// FillModuleCache fetches all that a user's go get of this module reads. That is more than a build here does, as it takes in
// the go.mod of each old version that a dependency asks for.
func FillModuleCache(t testing.TB) {
	t.Helper()
	for _, verb := range []string{"download", "graph"} {
		if out, err := exec.CommandContext(t.Context(), "go", "mod", verb).CombinedOutput(); err != nil {
			t.Fatalf("go mod %s: %v\n%s", verb, err, out)
		}
	}
}
