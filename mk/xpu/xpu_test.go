//go:build linux && !gex_portable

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

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/device/memkind"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
	_ "github.com/gogex/gogex/mk/xpu"
)

// secondID is the double's own id of device 1.
const secondID = 5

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
		if got, ok := errors.AsType[*mk.DriverError](err); !ok || *got != want || !errors.Is(err, errs.ErrNoMemory) {
			t.Errorf("got %v, want %v as ErrNoMemory", err, &want)
		}
	}
}

func TestTheThreadKeepsItsDevice(t *testing.T) {
	library := double(t)
	k := open(t, "xpu:0")
	runtime.LockOSThread() // for good, so that the thread ends with the test
	library.Find("xpu_set_device").Call(secondID)
	b, err := mk.Alloc[byte](k, 8)
	check(t, err)
	check(t, errors.Join(mk.Copy(b, mk.Of(make([]byte, 8))), b.Free()))
	var device int32
	if library.Find("xpu_current_device").Call(uintptr(unsafe.Pointer(&device))); device != secondID {
		t.Errorf("the thread's device is %d, want %d", device, secondID)
	}
}

func TestALargeSegmentIsZeroed(t *testing.T) {
	const size = 8<<20 + 1 // several copies' worth
	segment, err := memkind.NewSegment(open(t, "xpu:0"), size)
	check(t, err)
	got := make([]byte, size)
	check(t, errors.Join(mk.Copy(mk.Of(got), segment.Buf), segment.Destroy()))
	if zeros := bytes.Count(got, []byte{0}); zeros != size {
		t.Errorf("%d bytes are not zero", size-zeros)
	}
}

func TestMemoryIsOnTheDeviceThatWasOpened(t *testing.T) {
	library := double(t)
	b, err := mk.Alloc[byte](open(t, "xpu:1"), 1)
	check(t, err)
	runtime.LockOSThread() // for good, so that the thread ends with the test
	library.Find("xpu_set_device").Call(secondID)
	if code := library.Find("xpu_memcpy").Call(uintptr(unsafe.Pointer(new(byte))), b.Addr(), 1, 0); int32(code) != 0 {
		t.Errorf("a copy from it to the host, on device 1, gives %d", int32(code))
	}
}

// The double runs only the work that is waited for, so the first stream's copy depends on the second's wait.
func TestAStreamWaitsForAnother(t *testing.T) {
	k := open(t, "xpu:0")
	pinned, pinnedErr := mk.AllocPinned[byte](k, 2)
	device, deviceErr := mk.Alloc[byte](k, 1)
	first, firstErr := k.NewStream()
	second, secondErr := k.NewStream()
	check(t, errors.Join(pinnedErr, deviceErr, firstErr, secondErr))
	for value := range byte(10) {
		pinned.Local()[0] = value
		check(t, mk.CopyAsync(first, device, pinned.Slice(0, 1)))
		e, err := first.Record()
		check(t, err)
		check(t, errors.Join(second.WaitEvent(e), mk.CopyAsync(second, pinned.Slice(1, 2), device)))
		check(t, errors.Join(second.Sync(t.Context()), first.Sync(t.Context())))
		if got := pinned.Local()[1]; got != value {
			t.Fatalf("the second stream read %d, want %d", got, value)
		}
	}
}
