// Package doubles builds and loads stand-ins for the vendors' drivers, so that tests run the device classes without
// their hardware. A double is a C++ library in testdata, over testdata/core.h. It keeps the vendor's rules as strictly
// as they are documented, and counts each that its caller breaks. Only tests import this package.
package doubles

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
)

// A recipe says how one class's double is built and found.
type recipe struct {
	soname   string   // of the double, and its file's name
	sources  []string // in testdata, apart from core*.h; headers among them are only hashed
	headers  []string // the vendor's, by full path, so that a new version rebuilds the double
	includes []string // folders
	flags    []string // for g++, after the sources: definitions and libraries
	kernels  bool     // whether core.h is to include the reduction kernels

	// indirect leaves the loading of the double to another library, which environ tells about it.
	indirect bool
	// preload has the full paths of real libraries that are to be found by their files' names, here and in children.
	// It must list what they need beyond the system's own, first: conda-forge's need its libstdc++.so.6.
	preload []string
	// environ returns further NAME=value pairs, given the double's full path. It may be nil.
	environ func(library string) []string
}

// doubled reports whether tests run the class on a double.
func doubled(class string) bool { return recipes[class] != nil && !testenv.Hardware(class) }

var using sync.Mutex

// Use makes a class openable in this process and its children, and reports whether that takes a double. It does
// nothing for a class that has none, or that the comma-separated GOGEX_TEST_HARDWARE names. It must precede the class's
// first Count or Open, and may be repeated.
func Use(t testing.TB, class string) (double bool) {
	t.Helper()
	if !doubled(class) {
		return false
	}
	using.Lock()
	defer using.Unlock()
	b := build(t, class)
	for _, pair := range b.variables() {
		name, value, _ := strings.Cut(pair, "=")
		if err := os.Setenv(name, value); err != nil {
			t.Fatal(err)
		}
	}
	// This process has already read LD_LIBRARY_PATH, but dlopen finds what is loaded by its soname.
	libraries := slices.Clone(b.preload)
	if !b.indirect {
		libraries = append(libraries, b.library)
	}
	for _, library := range libraries {
		if _, err := dl.Open(library); errors.Is(err, errors.ErrUnsupported) {
			testenv.Missing(t, "a program that can load libraries", "drop the tag gex_static")
		} else if err != nil {
			t.Fatal(err)
		}
	}
	return true
}

// UseDevice is [Use] for a test that opens the device of that number. It skips the test on hardware that lacks it.
func UseDevice(t testing.TB, class string, device int) (double bool) {
	t.Helper()
	if double = Use(t, class); testenv.Hardware(class) {
		if count, err := mk.Count(class); err == nil && 0 < count && count <= device { // having none is a failure
			t.Skipf("the machine has no %s:%d", class, device)
		}
	}
	return double
}

// Environ returns the NAME=value pairs that [Use] would set, for a child. It has no effect on this process.
func Environ(t testing.TB, class string) []string {
	t.Helper()
	if !doubled(class) {
		return nil
	}
	return build(t, class).variables()
}

func (b built) variables() []string {
	search := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
	if folder := filepath.Dir(b.library); !slices.Contains(search, folder) {
		search = slices.Insert(search, 0, folder)
	}
	pairs := []string{"LD_LIBRARY_PATH=" + strings.Join(search, ":")}
	if b.environ != nil {
		pairs = append(pairs, b.environ(b.library)...)
	}
	return pairs
}
