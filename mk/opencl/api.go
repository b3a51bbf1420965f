package opencl

import (
	"bytes"
	"runtime"
	"runtime/debug"
	"unsafe"

	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
)

// Constants of CL/cl.h.
const (
	clFalse                         = 0
	clTrue                          = 1
	clCompilerNotAvailable          = -3
	clInvalidKernelName             = -46
	clComplete                      = 0
	clDeviceTypeAll                 = 0xffffffff
	clDeviceTypeCPU                 = 1 << 1
	clDeviceType                    = 0x1000
	clDeviceMaxWorkItemSizes        = 0x1005
	clDeviceSingleFPConfig          = 0x101b
	clDeviceGlobalMemSize           = 0x101f
	clDeviceName                    = 0x102b
	clDeviceVersion                 = 0x102f
	clDeviceDoubleFPConfig          = 0x1032
	clFPDenorm                      = 1 << 0
	clFPInfNaN                      = 1 << 1
	clFPRoundToNearest              = 1 << 2
	clContextDevices                = 0x1081
	clContextPlatform               = 0x1084
	clQueueContext                  = 0x1090
	clQueueDevice                   = 0x1091
	clQueueProperties               = 0x1093
	clQueueOutOfOrderExecModeEnable = 1 << 0
	clMemReadWrite                  = 1 << 0
	clMemWriteOnly                  = 1 << 1
	clMemReadOnly                   = 1 << 2
	clMemUseHostPtr                 = 1 << 3
	clMemAllocHostPtr               = 1 << 4
	clMemHostWriteOnly              = 1 << 7
	clMemHostReadOnly               = 1 << 8
	clMemHostNoAccess               = 1 << 9
	clMemObjectBuffer               = 0x10f0
	clMemType                       = 0x1100
	clMemFlags                      = 0x1101
	clMemSize                       = 0x1102
	clMemContext                    = 0x1106
	clMapRead                       = 1 << 0
	clMapWrite                      = 1 << 1
	clProgramBuildLog               = 0x1183
	clKernelNumArgs                 = 0x1191
	clKernelArgAddressQualifier     = 0x1196
	clKernelArgTypeName             = 0x1198
	clKernelArgAddressGlobal        = 0x119b
	clKernelArgAddressLocal         = 0x119c
	clKernelArgAddressConstant      = 0x119d
	clKernelWorkGroupSize           = 0x11b0
	clKernelCompileWorkGroupSize    = 0x11b1
	clKernelLocalMemSize            = 0x11b2
	clEventCommandExecutionStatus   = 0x11d3
)

// A function is an entry point of the library. Convert pointers within the call itself, as for [dl.Func.Call].
type function dl.Func

// cl is the library's functions, under their names less "cl".
var cl struct {
	getPlatformIDs, getDeviceIDs, getDeviceInfo                                                     function
	createContext, retainContext, releaseContext, getContextInfo                                    function
	createCommandQueue, retainCommandQueue, releaseCommandQueue, getCommandQueueInfo, flush, finish function
	createBuffer, releaseMemObject, getMemObjectInfo, enqueueMapBuffer, enqueueUnmapMemObject       function
	enqueueReadBuffer, enqueueWriteBuffer, enqueueCopyBuffer, enqueueFillBuffer                     function
	enqueueMarkerWithWaitList, enqueueBarrierWithWaitList, createUserEvent, setUserEventStatus      function
	waitForEvents, getEventInfo, releaseEvent                                                       function
	createProgramWithSource, buildProgram, getProgramBuildInfo, releaseProgram                      function
	getKernelInfo, getKernelArgInfo                                                                 function
	createKernel, getKernelWorkGroupInfo, setKernelArg, enqueueNDRangeKernel, releaseKernel         function
}

// call is for functions that return a status.
//
//go:uintptrescapes
func (f *function) call(args ...uintptr) error {
	return failure(f.Name, int32(dl.Func(*f).Call(args...)))
}

// create is for functions that return what they have made, and whose last parameter receives a status.
//
//go:uintptrescapes
func (f *function) create(args ...uintptr) (uintptr, error) {
	var status int32
	var pins runtime.Pinner
	defer pins.Unpin()
	made := dl.Func(*f).Call(append(args, pin(&pins, &status))...)
	return made, failure(f.Name, status)
}

// pin returns an address that is valid until Unpin, for an argument that cannot be converted within the call.
func pin[T any](pins *runtime.Pinner, p *T) uintptr {
	pins.Pin(p)
	return uintptr(unsafe.Pointer(p))
}

// info is for the clGet*Info functions, whose first arguments are given.
func info[T any](f *function, args ...uintptr) (T, error) {
	var value T
	var pins runtime.Pinner
	defer pins.Unpin()
	err := f.call(append(args, unsafe.Sizeof(value), pin(&pins, &value), 0)...)
	return value, err
}

// infoList is info for an array.
func infoList[T any](f *function, args ...uintptr) ([]T, error) {
	var size uintptr
	var pins runtime.Pinner
	defer pins.Unpin()
	if err := f.call(append(args, 0, 0, pin(&pins, &size))...); err != nil || size == 0 {
		return nil, err
	}
	list := make([]T, size/unsafe.Sizeof(*new(T)))
	return list, f.call(append(args, size, pin(&pins, &list[0]), 0)...)
}

func infoText(f *function, args ...uintptr) (string, error) {
	text, err := infoList[byte](f, args...)
	return string(bytes.TrimRight(text, "\x00\n")), err
}

// dispatchTable returns the first word of an object, or 0 if that cannot be read. The library calls through that word
// unchecked, so a program's handle is first compared with one that the same platform is known to have made.
func dispatchTable(object uintptr) (table uintptr) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	return *(*uintptr)(raw.Pointer(object))
}
