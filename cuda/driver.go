package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"unsafe"

	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
)

// Values from cuda.h, with which the tests compare them.
const (
	errorStubLibrary     = 34
	deviceHasPools       = 115
	deviceHasWaitValue64 = 122
	deviceHasDMABuf      = 124
	linkHasAtomics       = 3
	rangeHandleDMABuf    = 1
	pointerContext       = 1
	pointerMemoryType    = 2
	pointerIsManaged     = 8
	pointerDeviceOrdinal = 9
	memoryTypeDevice     = 2
	jitErrorLog          = 5
	jitErrorLogBytes     = 6
	ipcLazyPeerAccess    = 1
)

// A driver is libcuda, as a [gpu.Vendor].
type driver struct {
	gpu.API
	initialize       dl.Func `cu:"cuInit"`
	errorName        dl.Func `cu:"cuGetErrorName"`
	errorString      dl.Func `cu:"cuGetErrorString"`
	retain           dl.Func `cu:"cuDevicePrimaryCtxRetain"`
	release          dl.Func `cu:"cuDevicePrimaryCtxRelease_v2"`
	contextDevice    dl.Func `cu:"cuCtxGetDevice"`
	copyAsync        dl.Func `cu:"cuMemcpyAsync"`
	pointerAttribute dl.Func `cu:"cuPointerGetAttribute"`
	streamContext    dl.Func `cu:"cuStreamGetCtx"`
	loadWithOptions  dl.Func `cu:"cuModuleLoadDataEx"`
	rangeHandle      dl.Func `cu:"cuMemGetHandleForAddressRange?"`
}

func bind(name string) (*driver, error) {
	library, err := dl.Open(name)
	if err != nil {
		return nil, fmt.Errorf("no NVIDIA driver: %w", err)
	}
	d := new(driver)
	d.PoolsAttribute, d.WaitValueAttribute = deviceHasPools, deviceHasWaitValue64
	d.NativeAtomicsAttribute = linkHasAtomics
	d.IPCLazyPeerAccess, d.Explain = ipcLazyPeerAccess, d.explain
	return d, vendorlib.Bind(library, d, "cu")
}

// queuesVariable sets how many hardware queues a context's streams share.
const queuesVariable = "CUDA_DEVICE_MAX_CONNECTIONS"

// wantedQueues is the most, since a stream that waits stops the others on its queue. But the clients of the Multi-Process
// Service take theirs from one pool, in which the fourth would find too few left. It must be known before cuInit.
func wantedQueues() string {
	pipes := cmp.Or(os.Getenv("CUDA_MPS_PIPE_DIRECTORY"), "/tmp/nvidia-mps")
	if _, err := os.Stat(filepath.Join(pipes, "control")); err == nil {
		return "8"
	}
	return "32"
}

func load(name string) (*driver, error) {
	d, err := bind(name)
	if _, set := os.LookupEnv(queuesVariable); err == nil && !set {
		err = os.Setenv(queuesVariable, wantedQueues())
	}
	if err == nil {
		queues, _ := strconv.Atoi(os.Getenv(queuesVariable))
		d.Queues = min(cmp.Or(queues, 8), 32)
		dl.KeepSignalHandlers(func() { err = d.Call(d.initialize, 0) })
	}
	return d, err
}

func (d *driver) explain(code int32) string {
	var name, text uintptr
	d.errorName.Call(uintptr(code), uintptr(unsafe.Pointer(&name)))
	d.errorString.Call(uintptr(code), uintptr(unsafe.Pointer(&text)))
	switch {
	case name != 0 && text != 0:
		return dl.StringAt(name) + ": " + dl.StringAt(text)
	case code == errorStubLibrary:
		return "CUDA_ERROR_STUB_LIBRARY: this libcuda is the toolkit's stub, not a driver" // which explains nothing
	}
	return "an error that the driver does not name"
}

func (d *driver) Retain(device int32) (context uintptr, err error) {
	err = d.Call(d.retain, uintptr(unsafe.Pointer(&context)), uintptr(device))
	return context, err
}

func (d *driver) Release(device int32) error { return d.Call(d.release, uintptr(device)) }

func (d *driver) Copy(dst, src uintptr, bytes int, stream uintptr) error {
	return d.Call(d.copyAsync, dst, src, uintptr(bytes), stream)
}

func (d *driver) Locate(address uintptr) (gpu.Location, error) {
	var err error
	attribute := func(which uintptr) (value uintptr) { // the narrower ones fill its lower bytes
		if err == nil {
			err = d.Call(d.pointerAttribute, uintptr(unsafe.Pointer(&value)), which, address)
		}
		return value
	}
	at := gpu.Location{
		OnDevice: attribute(pointerMemoryType) == memoryTypeDevice,
		Managed:  attribute(pointerIsManaged) != 0,
		Index:    int(int32(attribute(pointerDeviceOrdinal))),
	}
	if err != nil {
		return at, err
	}
	at.Context = attribute(pointerContext) // memory from a pool or cuMemMap has none
	return at, nil
}

// DMABuf asks for the whole pages of the host's size that hold the bytes, as the driver takes no other range.
func (d *driver) DMABuf(device int32, address uintptr, bytes int) (descriptor, offset int, ok bool) {
	var supported, made int32
	if !d.rangeHandle.Found() {
		return 0, 0, false
	}
	err := d.Call(d.DeviceAttribute, uintptr(unsafe.Pointer(&supported)), deviceHasDMABuf, uintptr(device))
	if err != nil || supported == 0 {
		return 0, 0, false
	}
	inPage := uintptr(os.Getpagesize() - 1)
	start, end := address&^inPage, (address+uintptr(bytes)+inPage)&^inPage
	err = d.Call(d.rangeHandle, uintptr(unsafe.Pointer(&made)), start, end-start, rangeHandleDMABuf, 0)
	return int(made), int(address - start), err == nil
}

func (d *driver) StreamContext(stream uintptr) (context uintptr, err error) {
	err = d.Call(d.streamContext, stream, uintptr(unsafe.Pointer(&context)))
	return context, err
}

func (d *driver) AllocCoherent(bytes int) (address uintptr, err error) {
	err = d.Call(d.Alloc, uintptr(unsafe.Pointer(&address)), uintptr(bytes))
	return address, err
}

func (d *driver) AllocSignals() (address uintptr, words int, err error) {
	const page = 4096
	err = d.Call(d.AllocHost, uintptr(unsafe.Pointer(&address)), page, gpu.HostPortable|gpu.HostMapped)
	return address, page / 8, err
}

func (d *driver) FreeSignals(address uintptr) error { return d.Call(d.FreeHost, address) }

func (d *driver) Kernels(int) ([]byte, error) { return append([]byte(kernels.PTX), 0), nil }

// indexOf returns the number of a context's device.
func indexOf(context uintptr) (int, error) {
	if context == 0 {
		return 0, errors.New("it is null")
	}
	count, err := class.Count()
	if err != nil {
		return 0, err
	}
	vendor, _ := class.Vendor() // Count has loaded it
	d, _ := vendor.(*driver)
	var own, device int32
	err = d.WithContext(context, func() error { return d.Call(d.contextDevice, uintptr(unsafe.Pointer(&own))) })
	for index := 0; err == nil && index < count; index++ {
		if err = d.Call(d.DeviceGet, uintptr(unsafe.Pointer(&device)), uintptr(index)); err == nil && device == own {
			return index, nil
		}
	}
	if err == nil {
		err = fmt.Errorf("its device, %d, is none of the %d here", own, count)
	}
	return 0, err
}
