//go:build linux && !gex_portable

package cuda

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/mktest"
)

// What is the same for HIP is tested in package gpu.

func use(t *testing.T) (double bool) {
	t.Helper()
	double = doubles.Use(t, "cuda")
	t.Cleanup(func() { check(t, doubles.Audit("cuda")) })
	return double
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestConformance(t *testing.T) {
	use(t)
	mktest.Run(t, "cuda:0")
}

func TestAgreesWithTheHeader(t *testing.T) {
	required, optional := vendorlib.Functions(new(driver), "cu")
	gputest.CheckHeader(t, doubles.CUDAHeader(t), map[string]uintptr{
		"CUDA_ERROR_STUB_LIBRARY":                           errorStubLibrary,
		"CUDA_ERROR_OUT_OF_MEMORY":                          gpu.ErrorOutOfMemory,
		"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED":                gpu.ErrorPeerUnsupported,
		"CUDA_ERROR_INVALID_VALUE":                          gpu.ErrorInvalidValue,
		"CUDA_ERROR_INVALID_DEVICE":                         gpu.ErrorInvalidDevice,
		"CUDA_ERROR_NOT_SUPPORTED":                          gpu.ErrorNotSupported,
		"CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR":          gpu.HandleDescriptor,
		"CU_MEM_LOCATION_TYPE_DEVICE":                       gpu.LocationDevice,
		"CU_MEM_ACCESS_FLAGS_PROT_READWRITE":                gpu.AccessReadWrite,
		"sizeof(CUmemAccessDesc)":                           unsafe.Sizeof(gpu.Access{}),
		"offsetof(CUmemAccessDesc, location.id)":            unsafe.Offsetof(gpu.Access{}.Device),
		"offsetof(CUmemAccessDesc, flags)":                  unsafe.Offsetof(gpu.Access{}.Flags),
		"CUDA_ERROR_NOT_READY":                              gpu.ErrorNotReady,
		"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED":            gpu.ErrorPeerAlreadyEnabled,
		"CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED":        deviceHasPools,
		"CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS": deviceHasWaitValue64,
		"CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED":             deviceHasDMABuf,
		"CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED":   linkHasAtomics,
		"CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD":               rangeHandleDMABuf,
		"CU_POINTER_ATTRIBUTE_CONTEXT":                      pointerContext,
		"CU_POINTER_ATTRIBUTE_MEMORY_TYPE":                  pointerMemoryType,
		"CU_POINTER_ATTRIBUTE_IS_MANAGED":                   pointerIsManaged,
		"CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL":               pointerDeviceOrdinal,
		"CU_POINTER_ATTRIBUTE_SYNC_MEMOPS":                  gpu.PointerSyncMemops,
		"CUDA_ERROR_NOT_FOUND":                              gpu.ErrorNotFound,
		"CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK":           gpu.FunctionMaxThreads,
		"CU_JIT_ERROR_LOG_BUFFER":                           jitErrorLog,
		"CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES":                jitErrorLogBytes,
		"sizeof(CUjit_option)":                              unsafe.Sizeof(int32(0)),
		"CU_MEMORYTYPE_DEVICE":                              memoryTypeDevice,
		"CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS":                ipcLazyPeerAccess,
		"CU_STREAM_NON_BLOCKING":                            gpu.StreamNonBlocking,
		"CU_STREAM_CAPTURE_STATUS_ACTIVE":                   gpu.CaptureActive,
		"CU_USER_OBJECT_NO_DESTRUCTOR_SYNC":                 gpu.UserObjectNoDestructorSync,
		"CU_GRAPH_USER_OBJECT_MOVE":                         gpu.GraphUserObjectMove,
		"CU_STREAM_WAIT_VALUE_GEQ":                          gpu.WaitAtLeast,
		"CU_EVENT_BLOCKING_SYNC":                            gpu.EventBlockingSync,
		"CU_EVENT_DISABLE_TIMING":                           gpu.EventDisableTiming,
		"CU_MEMHOSTALLOC_PORTABLE":                          gpu.HostPortable,
		"CU_MEMHOSTALLOC_DEVICEMAP":                         gpu.HostMapped,
		"CU_STREAM_PER_THREAD":                              gpu.StreamPerThread,
		"sizeof(CUipcMemHandle)":                            unsafe.Sizeof(gpu.IPCHandle{}),
		"sizeof(CUdeviceptr)":                               unsafe.Sizeof(uintptr(0)),
		"sizeof(CUdevice)":                                  unsafe.Sizeof(int32(0)),
	}, slices.AppendSeq(slices.Collect(maps.Keys(required)), maps.Keys(optional)))
}

func TestTheRealStub(t *testing.T) {
	stub := testenv.Vendor(t, "targets/x86_64-linux/lib/stubs/libcuda.so")
	if !gputest.InChild(t) {
		return
	}
	d, err := bind(stub) // which the class then finds by its soname
	check(t, err)
	_, optional := vendorlib.Functions(d, "cu")
	for name, f := range optional {
		if !f.Found() {
			t.Errorf("it lacks %s", name)
		}
	}
	_, countErr := mk.Count("cuda")
	_, openErr := mk.Open("cuda:0")
	_, wrapErr := WrapContext(1)
	for _, err := range []error{countErr, openErr, wrapErr} {
		got, ok := errors.AsType[*mk.DriverError](err)
		if !ok || got.Call != "cuInit" || got.Code != errorStubLibrary || !strings.Contains(got.Text, "STUB_LIBRARY") {
			t.Errorf("got %v, want cuInit's refusal", err)
		}
	}
}

func TestUnusableLibraries(t *testing.T) {
	use(t)
	for name, want := range map[string]string{
		"libcuda.so.none": "no NVIDIA driver: cannot load libcuda.so.none",
		"libm.so.6":       "libm.so.6 lacks cuCtxEnablePeerAccess, ",
	} {
		if _, err := load(name); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestClientsOfMPSTakeFewerQueues(t *testing.T) {
	use(t)
	pipes := t.TempDir()
	t.Setenv("CUDA_MPS_PIPE_DIRECTORY", pipes)
	want := func(chosen string, queues int) {
		t.Helper()
		if t.Setenv(queuesVariable, chosen); chosen == "" {
			check(t, os.Unsetenv(queuesVariable))
		}
		d, err := load("libcuda.so.1")
		if check(t, err); d.Queues != queues || os.Getenv(queuesVariable) != fmt.Sprint(queues) {
			t.Errorf("got %d queues and %s=%s, want %d", d.Queues, queuesVariable, os.Getenv(queuesVariable), queues)
		}
	}
	want("", 32)
	check(t, os.WriteFile(filepath.Join(pipes, "control"), nil, 0o600))
	want("", 8)
	want("16", 16)
}

func TestWrapContext(t *testing.T) {
	double := use(t)
	count, err := mk.Count("cuda")
	check(t, err)
	d, err := load("libcuda.so.1")
	check(t, err)
	library, err := dl.Open("libcuda.so.1")
	check(t, err)
	var device int32
	var context, current uintptr
	check(t, d.Call(d.DeviceGet, uintptr(unsafe.Pointer(&device)), uintptr(count-1)))
	check(t, d.WithContext(0, func() error {
		return d.Call(library.Find("cuCtxCreate_v2"), uintptr(unsafe.Pointer(&context)), 0, uintptr(device))
	}))

	k, err := WrapContext(context)
	check(t, err)
	check(t, Do(k, func() error { return d.Call(d.GetContext, uintptr(unsafe.Pointer(&current))) }))
	own, contextErr := Context(k)
	index, deviceErr := Device(k)
	check(t, errors.Join(contextErr, deviceErr))
	if own != context || current != context || index != count-1 {
		t.Errorf("context %#x, current %#x, device %d; want %#x on %d", own, current, index, context, count-1)
	}

	primary, err := mk.Open(fmt.Sprint("cuda:", index))
	check(t, err)
	here, hereErr := mk.Alloc[int](k, 3)
	there, thereErr := mk.Alloc[int](primary, 3)
	check(t, errors.Join(hereErr, thereErr))
	got := make([]int, 3)
	check(t, errors.Join(mk.Copy(here, mk.Of([]int{1, 2, 3})), mk.Copy(there, here), mk.Copy(mk.Of(got), there)))
	if !slices.Equal(got, []int{1, 2, 3}) {
		t.Errorf("a copy between contexts gave %v", got)
	}
	if _, err := WrapPointer[int](primary, here.Addr(), 3); !strings.Contains(fmt.Sprint(err), "another context") {
		t.Errorf("wrapping another context's pointer gave %v", err)
	}
	check(t, errors.Join(primary.Close(), k.Close()))
	if _, err := Context(k); err == nil {
		t.Error("a closed kind gave its context")
	}
	check(t, d.Call(library.Find("cuCtxDestroy_v2"), context)) // Close has left it alone

	if _, err := WrapContext(0); !strings.Contains(fmt.Sprint(err), "null") {
		t.Errorf("wrapping no context gave %v", err)
	}
	if double { // a real driver may follow the pointer
		if _, err := WrapContext(context); !strings.Contains(fmt.Sprint(err), "CUDA_ERROR_INVALID_CONTEXT") {
			t.Errorf("wrapping a destroyed context gave %v", err)
		}
	}
}
