//go:build linux && !gex_portable

package hip

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/device/gpu/gputest"
	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/testing/doubles"
	"github.com/gogex/gogex/internal/testing/testenv"
	"github.com/gogex/gogex/mk"
	"github.com/gogex/gogex/mk/mktest"
)

// What is the same for CUDA is tested in package gpu.

func use(t *testing.T) {
	t.Helper()
	doubles.Use(t, "hip")
	t.Cleanup(func() { check(t, doubles.Audit("hip")) })
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestConformance(t *testing.T) {
	use(t)
	mktest.Run(t, "hip:0")
}

var newerThanHeader = []string{"hipPointerSetAttribute", "hsa_amd_portable_export_dmabuf"}

func TestAgreesWithTheHeaderOfHSA(t *testing.T) {
	const export = "hsa_status_t(const void *, size_t, int *, uint64_t *)"
	gputest.CheckHeader(t, testenv.Vendor(t, "include/hsa/hsa_ext_amd.h"), map[string]uintptr{
		"HSA_STATUS_SUCCESS":   hsaSuccess,
		"sizeof(hsa_status_t)": unsafe.Sizeof(int32(0)),

		"__builtin_types_compatible_p(__typeof__(hsa_amd_portable_export_dmabuf), " + export + ")": 1,
	}, nil)
}

func TestAgreesWithTheHeader(t *testing.T) {
	required, optional := vendorlib.Functions(new(driver), "hip")
	functions := slices.AppendSeq(slices.Collect(maps.Keys(required)), maps.Keys(optional))
	functions = slices.DeleteFunc(functions, func(name string) bool { return slices.Contains(newerThanHeader, name) })
	var a pointerAttributes
	gputest.CheckHeader(t, doubles.HIPHeader(t), map[string]uintptr{
		"hipErrorOutOfMemory":                      gpu.ErrorOutOfMemory,
		"hipErrorPeerAccessUnsupported":            gpu.ErrorPeerUnsupported,
		"hipErrorInvalidValue":                     gpu.ErrorInvalidValue,
		"hipErrorInvalidDevice":                    gpu.ErrorInvalidDevice,
		"hipErrorNotSupported":                     gpu.ErrorNotSupported,
		"hipMemHandleTypePosixFileDescriptor":      gpu.HandleDescriptor,
		"hipMemLocationTypeDevice":                 gpu.LocationDevice,
		"hipMemAccessFlagsProtReadWrite":           gpu.AccessReadWrite,
		"sizeof(hipMemAccessDesc)":                 unsafe.Sizeof(gpu.Access{}),
		"offsetof(hipMemAccessDesc, location.id)":  unsafe.Offsetof(gpu.Access{}.Device),
		"offsetof(hipMemAccessDesc, flags)":        unsafe.Offsetof(gpu.Access{}.Flags),
		"hipErrorNotReady":                         gpu.ErrorNotReady,
		"hipErrorPeerAccessAlreadyEnabled":         gpu.ErrorPeerAlreadyEnabled,
		"hipDeviceAttributeMemoryPoolsSupported":   deviceHasPools,
		"hipDeviceAttributeCanUseStreamWaitValue":  deviceHasWaitValue,
		"hipDevP2PAttrNativeAtomicSupported":       linkHasAtomics,
		"HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS":        gpu.PointerSyncMemops,
		"hipErrorNotFound":                         gpu.ErrorNotFound,
		"HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK": gpu.FunctionMaxThreads,
		"hipMemcpyDefault":                         copyAnyDirection,
		"hipDeviceMallocFinegrained":               fineGrained,
		"hipHostMallocMapped":                      gpu.HostMapped,
		"hipMallocSignalMemory":                    signalMemory,
		"hipMemoryTypeDevice":                      uintptr(dialect5.memoryTypeDevice),
		"hipIpcMemLazyEnablePeerAccess":            uintptr(dialect5.ipcLazyPeerAccess),
		"hipStreamNonBlocking":                     gpu.StreamNonBlocking,
		"hipStreamWaitValueGte":                    gpu.WaitAtLeast,
		"hipEventBlockingSync":                     gpu.EventBlockingSync,
		"hipEventDisableTiming":                    gpu.EventDisableTiming,
		"hipHostMallocPortable":                    gpu.HostPortable,
		"hipStreamPerThread":                       gpu.StreamPerThread,

		"(HIP_VERSION - HIP_VERSION_MINOR * 100000 - HIP_VERSION_PATCH) / HIP_VERSION_MAJOR": versionsPerMajor,

		"sizeof(hipIpcMemHandle_t)":                      unsafe.Sizeof(gpu.IPCHandle{}),
		"sizeof(hipPointerAttribute_t)":                  unsafe.Sizeof(a),
		"offsetof(hipPointerAttribute_t, memoryType)":    unsafe.Offsetof(a.memoryType),
		"offsetof(hipPointerAttribute_t, device)":        unsafe.Offsetof(a.device),
		"offsetof(hipPointerAttribute_t, devicePointer)": unsafe.Offsetof(a.devicePointer),
		"offsetof(hipPointerAttribute_t, isManaged)":     unsafe.Offsetof(a.isManaged),
	}, functions, "-D__HIP_PLATFORM_AMD__")
}

func TestUnusableLibraries(t *testing.T) {
	use(t)
	for name, want := range map[string]string{
		"libamdhip64.so.none": "no HIP runtime: cannot load libamdhip64.so.none",
		"libm.so.6":           "libm.so.6 lacks hipDeviceCanAccessPeer, ",
	} {
		if _, err := load(name); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// A realRuntime is one of AMD's own libraries.
type realRuntime struct {
	library      string
	noDevice     int // hipInit's code
	architecture string
	lacks        []string
}

// inRealRuntime runs f in a child that has loaded no other HIP library.
func inRealRuntime(t *testing.T, f func(*testing.T, realRuntime)) {
	doubles.HIPHeader(t) // its package brings version 5
	for name, r := range map[string]realRuntime{
		"5": {"libamdhip64.so.5", 101, "--gpu-architecture=gfx90a", newerThanHeader},
		"6": {testenv.Vendor(t, "lib/libamdhip64.so.6"), 100, "--offload-arch=gfx90a", nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if gputest.InChild(t, "LD_LIBRARY_PATH=", "HIP_VISIBLE_DEVICES=-1") {
				// A -race binary ends by C's exit, which crashes in HIP 6.3 on a thread that has called HIP, as it does
				// in a C program. This thread ends with the test.
				runtime.LockOSThread()
				f(t, r)
			}
		})
	}
}

func TestRealRuntimesWithNoDevice(t *testing.T) {
	inRealRuntime(t, func(t *testing.T, r realRuntime) {
		d, err := bind(r.library)
		check(t, err)
		_, optional := vendorlib.Functions(d, "hip")
		for name, f := range optional {
			if f.Found() == slices.Contains(r.lacks, name) {
				t.Errorf("%s found: %v", name, f.Found())
			}
		}
		libraries = []string{r.library}
		_, err = mk.Count("hip")
		got, ok := errors.AsType[*mk.DriverError](err)
		_, noKernelDriver := os.Stat("/dev/kfd") // with one, the code is another of the two
		if !ok || noKernelDriver != nil && got.Code != r.noDevice || !strings.Contains(got.Text, "Device") {
			t.Errorf("got %v, want code %d and its name", err, r.noDevice)
		}
	})
}

func TestRealCompilersAcceptTheKernels(t *testing.T) {
	inRealRuntime(t, func(t *testing.T, r realRuntime) {
		d, err := bind(r.library)
		check(t, err)
		if filepath.IsAbs(r.library) { // as in version 7, where the runtime has no compiler
			d.library, err = dl.Open("libm.so.6")
			check(t, err)
			d.library.Name = r.library
		}
		c, err := d.findCompiler()
		check(t, err)
		options := append(slices.Clone(compileOptions), r.architecture)
		code, err := c.build(kernels.Source(), options)
		check(t, err)
		object, err := elf.NewFile(bytes.NewReader(code))
		check(t, err)
		symbols, err := object.DynamicSymbols()
		check(t, err)
		for _, name := range append(append(kernels.Names(kernels.Types...), kernels.FusedNames...), kernels.Words, kernels.GuardedCopy) {
			i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name+".kd" })
			if i < 0 {
				t.Fatalf("the code has no kernel %s", name)
			}
			// The descriptor's second word is the scratch memory of a thread, which the runtime finds at a first launch.
			section := object.Sections[symbols[i].Section]
			var scratch [4]byte
			_, err := section.ReadAt(scratch[:], int64(symbols[i].Value-section.Addr)+4)
			if check(t, err); scratch != [4]byte{} {
				t.Errorf("%s needs %d bytes of scratch memory", name, object.ByteOrder.Uint32(scratch[:]))
			}
		}
		_, err = c.build("#error misspelt", options)
		text := fmt.Sprint(err)
		if !strings.Contains(text, "HIPRTC_ERROR_COMPILATION") || !strings.Contains(text, "misspelt") {
			t.Errorf("a bad source gave %v, want hiprtc's code and log", err)
		}
	})
}
