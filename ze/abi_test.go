//go:build linux && !gex_portable

package ze

import (
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/gogex/gogex/internal/testing/testenv"
)

// Debian's header is too old for queueInOrder. The newer loader's validation layer accepts it in the other tests.
var constants = map[string]uint32{
	"ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES":                  stypeDeviceProperties,
	"ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES":           stypeModuleProperties,
	"ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES":     stypeQueueGroupProperties,
	"ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES":          stypeComputeProperties,
	"ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES":           stypeMemoryProperties,
	"ZE_STRUCTURE_TYPE_CONTEXT_DESC":                       stypeContextDesc,
	"ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC":                 stypeQueueDesc,
	"ZE_STRUCTURE_TYPE_EVENT_POOL_DESC":                    stypeEventPoolDesc,
	"ZE_STRUCTURE_TYPE_EVENT_DESC":                         stypeEventDesc,
	"ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC":              stypeDeviceAllocDesc,
	"ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC":                stypeHostAllocDesc,
	"ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES":       stypeAllocationProperties,
	"ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC":        stypeExportDesc,
	"ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD":          stypeExportFD,
	"ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF":                 externalDMABuf,
	"ZE_STRUCTURE_TYPE_MODULE_DESC":                        stypeModuleDesc,
	"ZE_STRUCTURE_TYPE_KERNEL_DESC":                        stypeKernelDesc,
	"ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC": stypeRelaxedLimitsDesc,
	"ZE_INIT_FLAG_GPU_ONLY":                                initGPUOnly,
	"ZE_DEVICE_TYPE_GPU":                                   deviceTypeGPU,
	"ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE":         groupComputes,
	"ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY":            groupCopies,
	"ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS":                    modeSynchronous,
	"ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS":                   modeAsynchronous,
	"ZE_MAKE_VERSION(1, 7)":                                versionInOrder,
	"ZE_EVENT_POOL_FLAG_HOST_VISIBLE":                      poolHostVisible,
	"ZE_EVENT_SCOPE_FLAG_HOST":                             scopeHost,
	"ZE_MEMORY_TYPE_HOST":                                  memoryHost,
	"ZE_MEMORY_TYPE_DEVICE":                                memoryDevice,
	"ZE_MEMORY_TYPE_SHARED":                                memoryShared,
	"ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE":       relaxMaxSize,
	"ZE_MODULE_FORMAT_IL_SPIRV":                            formatSPIRV,
	"ZE_DEVICE_MODULE_FLAG_FP64":                           moduleFloat64,
	"ZE_DEVICE_FP_FLAG_DENORM":                             floatDenormals,
	"ZE_DEVICE_FP_FLAG_INF_NAN":                            floatInfNaN,
	"ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST":                   floatToNearest,
	"ZE_MAX_IPC_HANDLE_SIZE":                               ipcHandleBytes,
	"ZE_RESULT_NOT_READY":                                  resultNotReady,
	"ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY":                   resultOutOfHostMemory,
	"ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY":                 resultOutOfDeviceMemory,
	"ZE_RESULT_ERROR_UNSUPPORTED_SIZE":                     resultUnsupportedSize,
	"ZE_RESULT_ERROR_UNINITIALIZED":                        resultUninitialized,
	"ZE_RESULT_ERROR_UNSUPPORTED_FEATURE":                  resultUnsupportedFeature,
	"ZE_RESULT_ERROR_INVALID_ENUMERATION":                  resultInvalidEnumeration,
}

var layouts = map[string]any{
	"ze_device_properties_t":                  deviceProperties{},
	"ze_device_module_properties_t":           moduleProperties{},
	"ze_command_queue_group_properties_t":     queueGroupProperties{},
	"ze_device_compute_properties_t":          computeProperties{},
	"ze_device_memory_properties_t":           memoryProperties{},
	"ze_context_desc_t":                       flagsDesc{},
	"ze_host_mem_alloc_desc_t":                flagsDesc{},
	"ze_relaxed_allocation_limits_exp_desc_t": flagsDesc{},
	"ze_command_queue_desc_t":                 queueDesc{},
	"ze_event_pool_desc_t":                    eventPoolDesc{},
	"ze_event_desc_t":                         eventDesc{},
	"ze_device_mem_alloc_desc_t":              deviceAllocDesc{},
	"ze_memory_allocation_properties_t":       allocationProperties{},
	"ze_external_memory_export_desc_t":        flagsDesc{},
	"ze_external_memory_export_fd_t":          exportFD{},
	"ze_module_desc_t":                        moduleDesc{},
	"ze_kernel_desc_t":                        kernelDesc{},
	"ze_group_count_t":                        groupCount{},
	"ze_ipc_mem_handle_t":                     ipcHandle{},
}

func TestConstantsAndLayoutsAreTheHeaders(t *testing.T) {
	const header = "/usr/include/level_zero/ze_api.h"
	if _, err := os.Stat(header); err != nil {
		testenv.Missing(t, header, "apt-get install libze-dev")
	}
	source := new(strings.Builder)
	equal := func(expression string, value any) {
		fmt.Fprintf(source, "static_assert(%s == %d);\n", expression, value)
	}
	for name, value := range constants {
		equal(name, value)
	}
	for value, name := range errorNames {
		equal("ZE_RESULT_ERROR_"+name, value)
	}
	spelling := strings.NewReplacer("ID", "Id")
	for name, value := range layouts {
		equal("sizeof("+name+")", reflect.TypeOf(value).Size())
		for field := range reflect.TypeOf(value).Fields() {
			member := spelling.Replace(field.Name)
			switch member {
			case "_":
				continue
			case "typ":
				member = "type"
			}
			equal("offsetof("+name+", "+member+")", field.Offset)
			equal("sizeof("+name+"::"+member+")", field.Type.Size())
		}
	}
	compiler := exec.CommandContext(t.Context(), testenv.Tool(t, "g++", "g++"),
		"-std=c++17", "-fsyntax-only", "-include", header, "-x", "c++", "-")
	compiler.Stdin = strings.NewReader(source.String())
	if out, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
