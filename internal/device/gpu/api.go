// Package gpu is the class that packages cuda and hip share. HIP mirrors CUDA's driver interface, so most functions
// differ only in name: an [API] holds those, and a [Vendor] does the rest.
//
// A context is CUDA's, or a HIP device's number. Every call that needs one is made within [Device.Do]. Nothing here
// uses the default stream or a "synchronous" copy, and no driver thread calls into Go.
package gpu

import (
	"structs"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
)

// Values that are the same for both vendors. Each vendor's tests compare them with its header.
const (
	ErrorOutOfMemory        = 2
	ErrorPeerUnsupported    = 217
	ErrorNotFound           = 500
	ErrorNotReady           = 600
	ErrorPeerAlreadyEnabled = 704
	StreamNonBlocking       = 1
	StreamPerThread         = 2
	EventBlockingSync       = 1
	EventDisableTiming      = 2
	HostPortable            = 1
	HostMapped              = 2
	PointerSyncMemops       = 6
	CaptureRelaxed          = 2
	FunctionMaxThreads      = 0
	WaitAtLeast             = 0
)

// Values that only CUDA is given.
const (
	CaptureActive              = 1
	UserObjectNoDestructorSync = 1
	GraphUserObjectMove        = 1
)

// An IPCHandle is CUipcMemHandle or hipIpcMemHandle_t.
type IPCHandle struct {
	_     structs.HostLayout
	Words [8]uint64
}

// An API is a vendor's functions, tagged for [vendorlib.Bind]. Each has the parameters of its counterpart in cuda.h, and
// returns 0 or a code. CUDA's names are those that cuda.h's macros give: the library also has older functions with other
// parameters, under the names without a suffix. Most of those that may be missing came after CUDA 11.1.
//
// hipEventSynchronize locks the event while it waits, and so would block a query of it, or a stream's wait for it. HIP's
// user objects end too soon: hipGraphExecUpdate takes a graph's launches without them, and before 6.2 instantiating may too.
type API struct {
	MappingAPI

	DeviceCount         dl.Func `cu:"cuDeviceGetCount" hip:"hipGetDeviceCount"`
	DeviceGet           dl.Func `cu:"cuDeviceGet" hip:"hipDeviceGet"`
	DeviceName          dl.Func `cu:"cuDeviceGetName" hip:"hipDeviceGetName"`
	DeviceUUID          dl.Func `cu:"cuDeviceGetUuid_v2?" hip:"hipDeviceGetUuid?"`
	WholeDeviceUUID     dl.Func `cu:"cuDeviceGetUuid?" hip:"-"` // the same for all MIG instances
	DeviceAttribute     dl.Func `cu:"cuDeviceGetAttribute" hip:"hipDeviceGetAttribute"`
	CanAccessPeer       dl.Func `cu:"cuDeviceCanAccessPeer" hip:"hipDeviceCanAccessPeer"`
	P2PAttribute        dl.Func `cu:"cuDeviceGetP2PAttribute?" hip:"hipDeviceGetP2PAttribute?"`
	GetContext          dl.Func `cu:"cuCtxGetCurrent" hip:"hipGetDevice"`
	PushContext         dl.Func `cu:"cuCtxPushCurrent_v2" hip:"-"`
	PopContext          dl.Func `cu:"cuCtxPopCurrent_v2" hip:"-"`
	SetContext          dl.Func `cu:"cuCtxSetCurrent" hip:"hipSetDevice"`
	Synchronize         dl.Func `cu:"cuCtxSynchronize" hip:"hipDeviceSynchronize"`
	EnablePeerAccess    dl.Func `cu:"cuCtxEnablePeerAccess" hip:"hipDeviceEnablePeerAccess"`
	PriorityRange       dl.Func `cu:"cuCtxGetStreamPriorityRange" hip:"hipDeviceGetStreamPriorityRange"`
	Alloc               dl.Func `cu:"cuMemAlloc_v2" hip:"hipMalloc"`
	Free                dl.Func `cu:"cuMemFree_v2" hip:"hipFree"`
	AllocHost           dl.Func `cu:"cuMemHostAlloc" hip:"hipHostMalloc"`
	FreeHost            dl.Func `cu:"cuMemFreeHost" hip:"hipHostFree"`
	AddressRange        dl.Func `cu:"cuMemGetAddressRange_v2" hip:"hipMemGetAddressRange"`
	SetBytes            dl.Func `cu:"cuMemsetD8Async" hip:"hipMemsetD8Async"`
	Set16               dl.Func `cu:"cuMemsetD16Async" hip:"hipMemsetD16Async"`
	Set32               dl.Func `cu:"cuMemsetD32Async" hip:"hipMemsetD32Async"`
	MemInfo             dl.Func `cu:"cuMemGetInfo_v2" hip:"hipMemGetInfo"`
	SetPointerAttribute dl.Func `cu:"cuPointerSetAttribute" hip:"hipPointerSetAttribute?"`
	IPCGet              dl.Func `cu:"cuIpcGetMemHandle" hip:"hipIpcGetMemHandle"`
	IPCOpen             dl.Func `cu:"cuIpcOpenMemHandle_v2" hip:"hipIpcOpenMemHandle"`
	IPCClose            dl.Func `cu:"cuIpcCloseMemHandle" hip:"hipIpcCloseMemHandle"`
	StreamCreate        dl.Func `cu:"cuStreamCreateWithPriority" hip:"hipStreamCreateWithPriority"`
	StreamDestroy       dl.Func `cu:"cuStreamDestroy_v2" hip:"hipStreamDestroy"`
	StreamSync          dl.Func `cu:"cuStreamSynchronize" hip:"hipStreamSynchronize"`
	StreamQuery         dl.Func `cu:"cuStreamQuery" hip:"hipStreamQuery"`
	StreamWaitEvent     dl.Func `cu:"cuStreamWaitEvent" hip:"hipStreamWaitEvent"`
	EventCreate         dl.Func `cu:"cuEventCreate" hip:"hipEventCreateWithFlags"`
	EventRecord         dl.Func `cu:"cuEventRecord" hip:"hipEventRecord"`
	EventQuery          dl.Func `cu:"cuEventQuery" hip:"hipEventQuery"`
	EventSync           dl.Func `cu:"cuEventSynchronize" hip:"-"`
	EventDestroy        dl.Func `cu:"cuEventDestroy_v2" hip:"hipEventDestroy"`
	ModuleLoad          dl.Func `cu:"cuModuleLoadData" hip:"hipModuleLoadData"`
	ModuleUnload        dl.Func `cu:"cuModuleUnload" hip:"hipModuleUnload"`
	ModuleFunction      dl.Func `cu:"cuModuleGetFunction" hip:"hipModuleGetFunction"`
	FunctionAttribute   dl.Func `cu:"cuFuncGetAttribute" hip:"hipFuncGetAttribute"`
	Launch              dl.Func `cu:"cuLaunchKernel" hip:"hipModuleLaunchKernel"`
	IsCapturing         dl.Func `cu:"cuStreamIsCapturing?" hip:"hipStreamIsCapturing?"`
	CaptureInfo         dl.Func `cu:"cuStreamGetCaptureInfo_v2?" hip:"-"`
	UserObjectCreate    dl.Func `cu:"cuUserObjectCreate?" hip:"-"`
	GraphRetainObject   dl.Func `cu:"cuGraphRetainUserObject?" hip:"-"`
	ExchangeCaptureMode dl.Func `cu:"cuThreadExchangeStreamCaptureMode?" hip:"hipThreadExchangeStreamCaptureMode?"`
	AllocAsync          dl.Func `cu:"cuMemAllocAsync?" hip:"hipMallocAsync?"`
	FreeAsync           dl.Func `cu:"cuMemFreeAsync?" hip:"hipFreeAsync?"`
	WriteValue64        dl.Func `cu:"cuStreamWriteValue64_v2?" hip:"hipStreamWriteValue64?"`
	WaitValue64         dl.Func `cu:"cuStreamWaitValue64_v2?" hip:"hipStreamWaitValue64?"`

	PoolsAttribute, WaitValueAttribute uintptr // of a device that has AllocAsync, or WaitValue64
	NativeAtomicsAttribute             uintptr // for P2PAttribute, of two different devices whose link carries atomics
	CachesPeerStores                   bool    // a running kernel may miss what peers store, unless the memory is from AllocCoherent
	Queues                             int     // hardware queues that streams of every priority share, or 0 if the highest has its own
	IPCLazyPeerAccess                  uint32
	Explain                            func(code int32) string
}

// Functions is for a [Vendor] that embeds its API.
func (a *API) Functions() *API { return a }

// Call calls a function that returns a code. Convert pointers within the call, as for [dl.Func.Call].
//
//go:uintptrescapes
func (a *API) Call(f dl.Func, args ...uintptr) error { return a.check(f, int32(f.Call(args...))) }

func (a *API) check(f dl.Func, code int32) error {
	if code == 0 {
		return nil
	}
	return vendorlib.Failure(f.Name, int(code), a.Explain(code), code == ErrorOutOfMemory)
}

// A Vendor is a loaded and initialized library. All but its first three methods need a current context.
type Vendor interface {
	Functions() *API
	// Retain returns the context that all of the process shares on a device, and Release undoes it.
	Retain(device int32) (context uintptr, err error)
	Release(device int32) error

	// Copy enqueues a copy in any direction.
	Copy(dst, src uintptr, bytes int, stream uintptr) error
	// Locate tells where an address is. It fails for one that the vendor does not know.
	Locate(address uintptr) (Location, error)
	// DMABuf returns a new descriptor for memory on a device, and where the address is in that. It is not ok if the
	// library, the device or the kernel cannot make one.
	DMABuf(device int32, address uintptr, bytes int) (descriptor, offset int, ok bool)
	// StreamContext returns the context on which a stream was made.
	StreamContext(stream uintptr) (uintptr, error)
	// AllocCoherent is Alloc of memory in which a running kernel sees what other devices' kernels store.
	AllocCoherent(bytes int) (address uintptr, err error)
	// AllocSignals returns 64-bit words that the host stores to and WaitValue64 waits on, at one address for both.
	AllocSignals() (address uintptr, words int, err error)
	FreeSignals(address uintptr) error
	// Kernels returns the reduction kernels as ModuleLoad takes them.
	Kernels(index int) ([]byte, error)
	// LoadProgram compiles and loads the form of kernel that the class takes.
	LoadProgram(code []byte) (Program, error)
}

// A Location is what a vendor says of an address.
type Location struct {
	OnDevice, Managed bool
	Index             int     // of the device
	Context           uintptr // 0 unless the memory is known to be from Alloc, and not from a pool or a mapping
}
