//go:build !gex_static

package pmix

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/gogex/gogex/internal/testing/testenv"
)

// tests/cluster runs this package under the real launchers.

func TestABI(t *testing.T) {
	gcc := testenv.Tool(t, "gcc", "gcc libc6-dev")
	header := testenv.Library(t, "pmix2/include/pmix.h", "libpmix-dev")
	var source strings.Builder
	source.WriteString("#include <stddef.h>\n#include <pmix.h>\n")
	assert := func(format string, args ...any) {
		fmt.Fprintf(&source, "_Static_assert(%s, \"\");\n", fmt.Sprintf(format, args...))
	}
	var p proc
	var v value
	var i info
	for name, want := range map[string]any{
		"PMIX_MAX_NSLEN": maxNamespace, "PMIX_MAX_KEYLEN": maxKey, "PMIX_RANK_WILDCARD": rankWildcard,
		"PMIX_GLOBAL": scopeGlobal, "PMIX_SUCCESS": statusSuccess, "PMIX_ERR_UNREACH": statusUnreachable,
		"PMIX_BOOL": typeBool, "PMIX_UINT32": typeUint32, "PMIX_BYTE_OBJECT": typeByteObject,
		"sizeof(pmix_proc_t)": unsafe.Sizeof(p), "sizeof(pmix_value_t)": unsafe.Sizeof(v), "sizeof(pmix_info_t)": unsafe.Sizeof(i),
		"sizeof(pmix_status_t)": unsafe.Sizeof(statusError{}.status), "__BYTE_ORDER__": "__ORDER_LITTLE_ENDIAN__",
	} {
		assert("(%s) == %v", name, want)
	}
	for _, f := range []struct {
		kind, field  string
		offset, size uintptr
	}{
		{"proc", "nspace", unsafe.Offsetof(p.namespace), unsafe.Sizeof(p.namespace)},
		{"proc", "rank", unsafe.Offsetof(p.rank), unsafe.Sizeof(p.rank)},
		{"value", "type", unsafe.Offsetof(v.kind), unsafe.Sizeof(v.kind)},
		{"value", "data.flag", unsafe.Offsetof(v.word), 1},
		{"value", "data.uint32", unsafe.Offsetof(v.word), 4},
		{"value", "data.bo.bytes", unsafe.Offsetof(v.word), unsafe.Sizeof(v.word)},
		{"value", "data.bo.size", unsafe.Offsetof(v.length), unsafe.Sizeof(v.length)},
		{"info", "key", unsafe.Offsetof(i.key), unsafe.Sizeof(i.key)},
		{"info", "flags", unsafe.Offsetof(i.flags), unsafe.Sizeof(i.flags)},
		{"info", "value", unsafe.Offsetof(i.value), unsafe.Sizeof(i.value)},
	} {
		assert("offsetof(pmix_%s_t, %s) == %d && sizeof(((pmix_%[1]s_t *)0)->%[2]s) == %[4]d", f.kind, f.field, f.offset, f.size)
	}
	for name, want := range map[string]string{
		"PMIX_JOB_SIZE": keyJobSize, "PMIX_COLLECT_DATA": keyCollectData,
	} {
		assert("__builtin_strcmp(%s, %q) == 0", name, want)
	}
	for name, want := range map[string]string{
		"PMIx_Init":         "int(pmix_proc_t *, pmix_info_t *, size_t)",
		"PMIx_Finalize":     "int(const pmix_info_t *, size_t)",
		"PMIx_Abort":        "int(int, const char *, pmix_proc_t *, size_t)",
		"PMIx_Put":          "int(uint8_t, const char *, pmix_value_t *)",
		"PMIx_Commit":       "int(void)",
		"PMIx_Fence":        "int(const pmix_proc_t *, size_t, const pmix_info_t *, size_t)",
		"PMIx_Get":          "int(const pmix_proc_t *, const char *, const pmix_info_t *, size_t, pmix_value_t **)",
		"PMIx_Error_string": "const char *(int)",
	} {
		assert("__builtin_types_compatible_p(__typeof__(%s), %s)", name, want)
	}
	cmd := exec.CommandContext(t.Context(), gcc, "-fsyntax-only", "-I", filepath.Dir(header), "-xc", "-")
	cmd.Stdin = strings.NewReader(source.String())
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s\n%s", err, out, &source)
	}
}

func TestMissingLibrary(t *testing.T) {
	testenv.Linux(t)
	defer func(old string) { soname = old }(soname)
	for name, want := range map[string]string{"libabsent.so.2": "cannot load libabsent.so.2", "libc.so.6": "lacks PMIx_Abort"} {
		soname = name
		if _, err := Open(t.Context()); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--mpi=pmi2") {
			t.Errorf("got %v, want %q and the way out", err, want)
		}
	}
}

func TestLibraryOfTheLauncher(t *testing.T) {
	testenv.Linux(t)
	defer func(old string) { soname = old }(soname)
	dir := t.TempDir()
	soname = "libpmix-elsewhere.so"
	if err := os.Symlink(testenv.Library(t, "libpmix.so.2", "libpmix2"), filepath.Join(dir, soname)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("OMPI_LIBDIR_LOC", dir)
	if _, err := load(); err != nil {
		t.Error(err)
	}
}

func TestCallThatIsGivenUp(t *testing.T) {
	c, stuck := &client{size: 1}, make(chan struct{})
	defer close(stuck)
	ctx, cancel := context.WithCancel(t.Context())
	if err := c.run(ctx, func() error { cancel(); <-stuck; return nil }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
	// With no library, any further call into it would crash.
	if _, err := c.Get(t.Context(), 0, "k"); err == nil || !strings.Contains(err.Error(), "out of use") {
		t.Errorf("Get: %v", err)
	}
	if start, err := time.Now(), c.Close(); err == nil || time.Since(start) > time.Second {
		t.Errorf("Close: %v after %v", err, time.Since(start))
	}
}
