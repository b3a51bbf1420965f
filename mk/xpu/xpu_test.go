package xpu_test

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/dl"
	"github.com/gogex/gogex/internal/doubles"
	"github.com/gogex/gogex/internal/memkind"
	"github.com/gogex/gogex/internal/testenv"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/xpu"
)

// open opens a device. When the test ends it closes it, and audits the double.
func open(t *testing.T, spec string) *mk.Kind {
	t.Helper()
	doubles.Use(t, "xpu")
	k, err := mk.Open(spec)
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(k.Close(), doubles.Audit("xpu"))) })
	return k
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// double returns the double, for a test that hardware cannot run.
func double(t *testing.T) *dl.Library {
	t.Helper()
	if !doubles.Use(t, "xpu") {
		testenv.Missing(t, "the double", "take xpu out of GOGEX_TEST_HARDWARE")
	}
	library, err := doubles.Loaded("xpu")
	check(t, err)
	return library
}

// inChild runs the calling test again in another process, with some more variables.
func inChild(t *testing.T, environ ...string) {
	t.Helper()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), environ...)
	if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("the child: %v\n%s", err, out)
	}
}

func TestMissingLibrary(t *testing.T) {
	if os.Getenv("GOGEX_TEST_CHILD") == "" {
		double(t)
		inChild(t, "GOGEX_TEST_CHILD=1", "LD_LIBRARY_PATH=")
		return
	}
	_, countErr := mk.Count("xpu")
	_, openErr := mk.Open("xpu:0")
	for _, err := range []error{countErr, openErr} {
		if err == nil || !strings.Contains(err.Error(), "cannot load libxpurt.so") {
			t.Errorf("got %v, want an error that names the library", err)
		}
	}
}

func TestExhaustionGivesTheVendorsCodeAndText(t *testing.T) {
	double(t)
	k := open(t, "xpu:1")
	_, deviceErr := mk.Alloc[byte](k, 1<<40)
	_, pinnedErr := mk.AllocPinned[byte](k, 1<<40)
	for want, err := range map[mk.DriverError]error{
		{Call: "xpu_malloc", Code: 705, Text: "XPUERR_NOMEM"}:        deviceErr,
		{Call: "xpu_host_alloc", Code: 706, Text: "XPUERR_NOCPUMEM"}: pinnedErr,
	} {
		if got, ok := errors.AsType[*mk.DriverError](err); !ok || *got != want {
			t.Errorf("got %v, want %v", err, &want)
		}
	}
}

func TestTheThreadKeepsItsDevice(t *testing.T) {
	library := double(t)
	k := open(t, "xpu:0")
	runtime.LockOSThread() // for good, so that the thread ends with the test
	library.Find("xpu_set_device").Call(1)
	b, err := mk.Alloc[byte](k, 8)
	check(t, err)
	check(t, errors.Join(mk.Copy(b, mk.Of(make([]byte, 8))), b.Free()))
	var device int32
	if library.Find("xpu_current_device").Call(uintptr(unsafe.Pointer(&device))); device != 1 {
		t.Errorf("the thread's device is %d, want 1", device)
	}
}

func TestALargeSegmentIsZeroed(t *testing.T) {
	const size = 9<<20 + 1 // several copies' worth
	segment, err := (*memkind.Kind)(open(t, "xpu:0")).NewSegment(size)
	check(t, err)
	got := make([]byte, size)
	check(t, errors.Join(mk.Copy(mk.Of(got), mk.Buf[byte](memkind.As[byte](segment.Buf()))), segment.Destroy()))
	if zeros := bytes.Count(got, []byte{0}); zeros != size {
		t.Errorf("%d bytes are not zero", size-zeros)
	}
}
