package ze

import "structs"

// The constants and structs of ze_api.h. Fields have the header's names, by which a test checks their layout.

const (
	stypeDeviceProperties     = 0x3
	stypeComputeProperties    = 0x4
	stypeModuleProperties     = 0x5
	stypeQueueGroupProperties = 0x6
	stypeMemoryProperties     = 0x7
	stypeContextDesc          = 0xd
	stypeQueueDesc            = 0xe
	stypeEventPoolDesc        = 0x10
	stypeEventDesc            = 0x11
	stypeDeviceAllocDesc      = 0x15
	stypeHostAllocDesc        = 0x16
	stypeAllocationProperties = 0x17
	stypeExportDesc           = 0x18
	stypeExportFD             = 0x1a
	stypeModuleDesc           = 0x1b
	stypeKernelDesc           = 0x1d
	stypeRelaxedLimitsDesc    = 0x20001

	initGPUOnly   = 1
	deviceTypeGPU = 1

	groupComputes = 1
	groupCopies   = 2

	modeSynchronous  = 1
	modeAsynchronous = 2
	// queueInOrder came with versionInOrder.
	queueInOrder   = 2
	versionInOrder = 1<<16 | 7

	poolHostVisible = 1
	scopeHost       = 4

	memoryHost   = 1
	memoryDevice = 2
	memoryShared = 3
	relaxMaxSize = 1

	externalDMABuf = 2

	formatSPIRV    = 0
	moduleFloat64  = 2
	floatDenormals = 1
	floatInfNaN    = 2
	floatToNearest = 4

	ipcHandleBytes = 64
)

type uuid [16]byte

type deviceProperties struct {
	_                        structs.HostLayout
	stype                    uint32
	pNext                    uintptr
	typ                      uint32
	vendorID, deviceID       uint32
	flags, subdeviceID       uint32
	coreClockRate            uint32
	maxMemAllocSize          uint64
	maxHardwareContexts      uint32
	maxCommandQueuePriority  uint32
	numThreadsPerEU          uint32
	physicalEUSimdWidth      uint32
	numEUsPerSubslice        uint32
	numSubslicesPerSlice     uint32
	numSlices                uint32
	timerResolution          uint64
	timestampValidBits       uint32
	kernelTimestampValidBits uint32
	uuid                     uuid
	name                     [256]byte
}

type computeProperties struct {
	_                                                              structs.HostLayout
	stype                                                          uint32
	pNext                                                          uintptr
	maxTotalGroupSize, maxGroupSizeX, maxGroupSizeY, maxGroupSizeZ uint32
	maxGroupCountX, maxGroupCountY, maxGroupCountZ                 uint32
	maxSharedLocalMemory, numSubGroupSizes                         uint32
	subGroupSizes                                                  [8]uint32
}

type memoryProperties struct {
	_                                structs.HostLayout
	stype                            uint32
	pNext                            uintptr
	flags, maxClockRate, maxBusWidth uint32
	totalSize                        uint64
	name                             [256]byte
}

type moduleProperties struct {
	_                                  structs.HostLayout
	stype                              uint32
	pNext                              uintptr
	spirvVersionSupported, flags       uint32
	fp16flags, fp32flags, fp64flags    uint32
	maxArgumentsSize, printfBufferSize uint32
	nativeKernelSupported              uuid
}

type queueGroupProperties struct {
	_                        structs.HostLayout
	stype                    uint32
	pNext                    uintptr
	flags                    uint32
	maxMemoryFillPatternSize uintptr
	numQueues                uint32
}

// flagsDesc describes a context, an allocation of host memory, an exportable allocation, or relaxed limits.
type flagsDesc struct {
	_     structs.HostLayout
	stype uint32
	pNext *flagsDesc
	flags uint32
}

type queueDesc struct {
	_                                     structs.HostLayout
	stype                                 uint32
	pNext                                 uintptr
	ordinal, index, flags, mode, priority uint32
}

type eventPoolDesc struct {
	_            structs.HostLayout
	stype        uint32
	pNext        uintptr
	flags, count uint32
}

type eventDesc struct {
	_                   structs.HostLayout
	stype               uint32
	pNext               uintptr
	index, signal, wait uint32
}

type deviceAllocDesc struct {
	_              structs.HostLayout
	stype          uint32
	pNext          *flagsDesc
	flags, ordinal uint32
}

type allocationProperties struct {
	_            structs.HostLayout
	stype        uint32
	pNext        *exportFD
	typ          uint32
	id, pageSize uint64
}

type exportFD struct {
	_     structs.HostLayout
	stype uint32
	pNext uintptr
	flags uint32
	fd    int32
}

type moduleDesc struct {
	_                         structs.HostLayout
	stype                     uint32
	pNext                     uintptr
	format                    uint32
	inputSize                 uintptr
	pInputModule, pBuildFlags *byte
	pConstants                uintptr
}

type kernelDesc struct {
	_           structs.HostLayout
	stype       uint32
	pNext       uintptr
	flags       uint32
	pKernelName *byte
}

type groupCount struct {
	_                                     structs.HostLayout
	groupCountX, groupCountY, groupCountZ uint32
}

// ipcHandle is passed by value.
type ipcHandle struct {
	_    structs.HostLayout
	data [ipcHandleBytes]byte
}
