package doubles_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/internal/testing/doubles"
)

// A driver is the double of cnrt, through which these tests reach the core.
type driver struct {
	t       *testing.T
	library *dl.Library
}

const hostToDev, devToHost = 0, 2

func newDriver(t *testing.T) driver {
	t.Setenv("GOGEX_TEST_HARDWARE", "")
	doubles.Use(t, "cnrt")
	library, err := doubles.Loaded("cnrt")
	if library == nil {
		t.Fatalf("the double is not loaded: %v", err)
	}
	runtime.LockOSThread() // for good, so that no other test gets its current device
	d := driver{t, library}
	t.Cleanup(func() { d.wantAudit("") })
	return d
}

//go:uintptrescapes
func (d driver) status(name string, args ...uintptr) int32 {
	return int32(d.library.Find(name).Call(args...))
}

//go:uintptrescapes
func (d driver) call(name string, args ...uintptr) {
	d.t.Helper()
	if status := d.status(name, args...); status != 0 {
		d.t.Fatalf("%s gives %d", name, status)
	}
}

// create calls a function whose first parameter is its result.
func (d driver) create(name string, arg uintptr) (made uintptr) {
	d.t.Helper()
	d.call(name, uintptr(unsafe.Pointer(&made)), arg, 0)
	return made
}

func (d driver) wantAudit(want string) {
	d.t.Helper()
	if err := doubles.Audit("cnrt"); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		d.t.Errorf("the audit gives %v, want %q", err, want)
	}
}

func TestUseLeavesHardwareAndOtherClassesAlone(t *testing.T) {
	t.Setenv("GOGEX_TEST_HARDWARE", "cuda,xpu")
	before := os.Getenv("LD_LIBRARY_PATH")
	for _, class := range []string{"xpu", "emu"} {
		if doubles.Use(t, class) || doubles.Environ(t, class) != nil || doubles.Audit(class) != nil {
			t.Errorf("%s has a double", class)
		}
	}
	if after := os.Getenv("LD_LIBRARY_PATH"); after != before {
		t.Errorf("LD_LIBRARY_PATH has become %q", after)
	}
}

func TestEnvironLoadsNothing(t *testing.T) {
	t.Setenv("GOGEX_TEST_HARDWARE", "")
	t.Setenv("LD_LIBRARY_PATH", "/earlier")
	environ := doubles.Environ(t, "xpu")
	folder, rest, _ := strings.Cut(strings.TrimPrefix(environ[0], "LD_LIBRARY_PATH="), ":")
	if _, err := os.Stat(filepath.Join(folder, "libxpurt.so")); err != nil || rest != "/earlier" {
		t.Errorf("got %q: %v", environ, err)
	}
	if library, err := doubles.Loaded("xpu"); library != nil || err != nil || os.Getenv("LD_LIBRARY_PATH") != "/earlier" {
		t.Errorf("this process is changed: %v, %v", library, err)
	}
}

func TestAuditReportsLeaksAndBrokenRules(t *testing.T) {
	d := newDriver(t)
	memory, queue := d.create("cnrtMalloc", 8), d.create("cnrtQueueCreate", 0)
	d.wantAudit("live device allocation: 1\nlive queue: 1")
	d.status("cnrtMemset", memory+4, 0, 5)
	d.wantAudit("cnrtMemset: 5 bytes at offset 4 overrun an allocation of 8")
	d.call("cnrtSetDevice", 1)
	d.status("cnrtQueueSync", queue)
	d.wantAudit("device 0 is used while device 1 is current")
	d.call("cnrtSetDevice", 0)
	d.call("cnrtFree", memory)
	d.call("cnrtQueueDestroy", queue)
	d.wantAudit("")
	d.status("cnrtFree", memory)
	d.status("cnrtQueueSync", queue)
	d.wantAudit("broken rules: 2")
}

func TestDeviceMemoryFaultsInGosHandler(t *testing.T) {
	d := newDriver(t)
	memory := d.create("cnrtMalloc", 8)
	defer d.call("cnrtFree", memory)
	d.call("cnrtMemset", memory, 0, 8) // which starts the double's thread
	d.call("cnrtSyncDevice")
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault, ok := recover().(interface{ Addr() uintptr }); !ok || fault.Addr() != memory {
			t.Errorf("a store gives %v, want a fault at its address", fault)
		}
	}()
	dl.Bytes(memory, 8)[0] = 1
}

func TestWorkIsLateButNeedsNoFurtherCall(t *testing.T) {
	d := newDriver(t)
	memory, pinned := d.create("cnrtMalloc", 4), d.create("cnrtHostMalloc", 4)
	queue := d.create("cnrtQueueCreate", 0)
	defer d.call("cnrtFree", memory)
	defer d.call("cnrtFreeHost", pinned)
	defer d.call("cnrtQueueDestroy", queue)
	word := (*atomic.Uint32)(raw.Pointer(pinned))
	read := func() uint32 {
		d.call("cnrtMemcpyAsync_V3", pinned, memory, 4, queue, devToHost)
		d.call("cnrtQueueSync", queue)
		return word.Load()
	}
	// A round sees the copy land early only if this thread stalls.
	late, deadline := 0, time.Now().Add(10*time.Second)
	for value := uint32(1); value <= 20; value++ {
		source := value
		d.call("cnrtMemcpy", memory, uintptr(unsafe.Pointer(&source)), 4, hostToDev)
		if source = 0; read() != value {
			late++
		}
		for read() != value {
			if time.Sleep(time.Millisecond); time.Now().After(deadline) {
				t.Fatal("a copy that nothing waits for does not land")
			}
		}
	}
	if late == 0 {
		t.Error("a synchronous copy from pageable memory has always landed on return")
	}
}

func TestRulesOfIPC(t *testing.T) {
	d := newDriver(t)
	if handle, err := strconv.ParseUint(os.Getenv("GOGEX_TEST_HANDLE"), 10, 64); err == nil {
		mapped := d.create("cnrtMapMemHandle", uintptr(handle))
		_, _ = os.Stdout.WriteString("!")
		_, _ = os.Stdin.Read(make([]byte, 1))
		d.wantAudit("live import: 1")
		d.call("cnrtUnMapMemHandle", mapped)
		return
	}
	memory := d.create("cnrtMalloc", 8)
	handle := d.create("cnrtAcquireMemHandle", memory)
	d.status("cnrtMapMemHandle", uintptr(unsafe.Pointer(new(uintptr))), handle, 0)
	d.wantAudit("opened in the process that made it")

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "GOGEX_TEST_HANDLE="+strconv.FormatUint(uint64(handle), 10))
	in, inErr := child.StdinPipe()
	out, outErr := child.StdoutPipe()
	if err := errors.Join(inErr, outErr, child.Start()); err != nil {
		t.Fatal(err)
	}
	_, readErr := out.Read(make([]byte, 1))
	d.call("cnrtFree", memory)
	d.wantAudit("has it open")
	if err := errors.Join(readErr, in.Close(), child.Wait()); err != nil {
		t.Errorf("the importer: %v", err)
	}
}
