package doubles

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
)

// recipes has one for each class that has a double. A recipe may call [testenv.Missing].
var recipes = map[string]func(testing.TB) recipe{
	"cuda": cudaRecipe,
	"hip":  hipRecipe,
	"ze":   zeRecipe,
	"cnrt": func(testing.TB) recipe { return recipe{soname: "libcnrt.so", sources: []string{"cnrt.cc"}} },
	"xpu":  func(testing.TB) recipe { return recipe{soname: "libxpurt.so", sources: []string{"xpu.cc"}} },

	"libfabric": libfabricRecipe, // no class, but a shim
	"verbs":     verbsRecipe,     // likewise
}

// debianHeader returns path, or calls [testenv.Missing] with the package that supplies it.
func debianHeader(t testing.TB, path, debianPackage string) string {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		testenv.Missing(t, path, "apt-get install "+debianPackage)
	}
	return path
}

// CUDAHeader returns the path of cuda.h.
func CUDAHeader(t testing.TB) string {
	t.Helper()
	return testenv.Vendor(t, "targets/x86_64-linux/include/cuda.h")
}

func cudaRecipe(t testing.TB) recipe {
	header := CUDAHeader(t)
	return recipe{
		soname:   "libcuda.so.1",
		sources:  []string{"cuda.cc", "mapped.h", "mapped_cuda.h", "dmabuf.h", "gpu.h", "gpu_fused.h", "gpu_words.h", "gpu_capture.h", "gpu_context.h", "ptx.h"},
		headers:  []string{header},
		includes: []string{filepath.Dir(header)},
		flags:    []string{"-DDOUBLE_DEVICES=4"},
		kernels:  true,
	}
}

// HIPHeader returns the path of hip_runtime_api.h, which is of version 5.
func HIPHeader(t testing.TB) string {
	t.Helper()
	return debianHeader(t, "/usr/include/hip/hip_runtime_api.h", "libamdhip64-dev")
}

func hipRecipe(t testing.TB) recipe {
	return recipe{
		soname:  "libamdhip64.so.7", // the first that the class tries, whichever version the double acts as
		sources: []string{"hip.cc", "hip_source.h", "mapped.h", "mapped_hip.h", "gpu.h", "gpu_fused.h", "gpu_words.h", "gpu_capture.h", "gpu_context.h"},
		headers: []string{HIPHeader(t), debianHeader(t, "/usr/include/hip/hiprtc.h", "libamdhip64-dev")},
		flags:   []string{"-D__HIP_PLATFORM_AMD__", "-DDOUBLE_DEVICES=4"},
		kernels: true,
	}
}

// The double of ze is a driver, which the real loader loads beneath its validation layer.
func zeRecipe(t testing.TB) recipe {
	r := recipe{
		soname:   "libze_double.so.1",
		sources:  []string{"ze.cc", "dmabuf.h", "ze_device.h", "ze_memory.h", "ze_list.h", "ze_kernel.h", "spirv.h"},
		kernels:  true,
		indirect: true,
		environ: func(library string) []string {
			return []string{
				"ZE_ENABLE_ALT_DRIVERS=" + library,
				"ZE_ENABLE_VALIDATION_LAYER=1", "ZE_ENABLE_PARAMETER_VALIDATION=1",
			}
		},
	}
	for _, header := range []string{"ze_api.h", "ze_ddi.h", "zes_ddi.h", "zet_ddi.h"} {
		r.headers = append(r.headers, debianHeader(t, "/usr/include/level_zero/"+header, "libze-dev"))
	}
	// Debian's validation layer is too old to check a struct's stype. A loader needs layers of its own version.
	for _, name := range []string{
		"libstdc++.so.6", "libze_loader.so.1", "libze_validation_layer.so.1", "libze_tracing_layer.so.1",
	} {
		r.preload = append(r.preload, testenv.Vendor(t, "lib/"+name))
	}
	return r
}

// verbsRecipe is for a shim around the real libibverbs, which only [Environ] can put in place.
func verbsRecipe(t testing.TB) recipe {
	return recipe{
		soname: "libverbs_shim.so", sources: []string{"verbs.cc"}, indirect: true,
		headers: []string{debianHeader(t, "/usr/include/infiniband/verbs.h", "libibverbs-dev")},
		environ: func(library string) []string { return []string{"LD_PRELOAD=" + library} },
	}
}
