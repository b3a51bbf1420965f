package doubles

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"github.com/gogex/gogex/internal/testing/testenv"
)

// cacheFolder is within the user's cache. It has a folder for each build, named by the class and a hash.
const cacheFolder = "gogex/doubles"

var compilerFlags = []string{
	"-std=c++17", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-pthread",
	"-ffp-contract=off", // the kernels must round as the host does
	"-Wno-attributes",   // a double's types derive from the core's hidden ones
	// Doubles share nothing with each other, nor with real drivers, which may bring another libstdc++.
	"-fno-gnu-unique", "-static-libstdc++", "-Wl,--exclude-libs,ALL", "-Wl,-Bsymbolic",
	"-Wl,-z,defs", "-Wl,-z,nodelete",
}

// built is a recipe and the full path of what it made.
type built struct {
	recipe
	library string
}

var builds sync.Map // of built, by class

// build returns the class's double, which it compiles if the cache lacks it.
func build(t testing.TB, class string) built {
	t.Helper()
	if b, ok := builds.Load(class); ok {
		return b.(built)
	}
	r := recipes[class](t)
	library, err := r.findOrCompile(class, testenv.Tool(t, "g++", "g++"))
	if err != nil {
		t.Fatalf("building the double of %s: %v", class, err)
	}
	builds.Store(class, built{r, library})
	return built{r, library}
}

func (r recipe) findOrCompile(class, compiler string) (library string, err error) {
	_, file, _, _ := runtime.Caller(0)
	testdata := filepath.Join(filepath.Dir(file), "testdata")
	key, err := r.key(testdata)
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	folder := filepath.Join(cache, cacheFolder, class+"-"+key)
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return "", err
	}
	// Tests and their binaries run in parallel. One compiles, and the rest wait for it.
	lock := flock.New(folder, flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return "", fmt.Errorf("lock %s: %w", folder, err)
	}
	defer func() { _ = lock.Close() }()
	library = filepath.Join(folder, r.soname)
	if _, err := os.Stat(library); err == nil {
		return library, nil
	}
	return library, r.compile(compiler, testdata, library)
}

// compile makes the library last, so that it marks a complete folder.
func (r recipe) compile(compiler, testdata, library string) error {
	for _, preload := range r.preload {
		link := filepath.Join(filepath.Dir(library), filepath.Base(preload))
		if err := os.Symlink(preload, link); err != nil && !os.IsExist(err) {
			return err
		}
	}
	partial := fmt.Sprintf("%s.%d", library, os.Getpid())
	command := exec.Command(compiler, append(r.arguments(), "-o", partial)...)
	command.Dir = testdata
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return os.Rename(partial, library)
}

// arguments are relative to testdata, so that checkouts with the same sources share a build.
func (r recipe) arguments() []string {
	args := append(slices.Clone(compilerFlags), "-Wl,-soname,"+r.soname)
	if r.kernels {
		args = append(args, "-DDOUBLE_KERNELS")
	}
	for _, folder := range r.includes {
		args = append(args, "-isystem", folder)
	}
	for _, source := range r.sources {
		if filepath.Ext(source) != ".h" {
			args = append(args, source)
		}
	}
	return append(args, r.flags...)
}

// key is a hash of all that goes into the double.
func (r recipe) key(testdata string) (string, error) {
	files, err := filepath.Glob(filepath.Join(testdata, "core*.h"))
	if err != nil {
		return "", err
	}
	for _, source := range r.sources {
		files = append(files, filepath.Join(testdata, source))
	}
	if r.kernels {
		kernels, _ := filepath.Glob(filepath.Join(testdata, "../../../device/kernels/*.h")) // the pattern is as good
		files = append(files, kernels...)
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%s %q %q\n", runtime.GOARCH, r.arguments(), r.preload)
	for _, file := range append(files, r.headers...) {
		content, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(hash, "%d %s", len(content), content)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}
