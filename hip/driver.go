package hip

import (
	"fmt"
	"structs"
	"sync"
	"unsafe"

	"github.com/gogex/gogex/internal/device/gpu"
	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
)

// Values from hip_runtime_api.h, with which the tests compare them.
const (
	deviceHasPools     = 88
	deviceHasWaitValue = 10013
	linkHasAtomics     = 2
	copyAnyDirection   = 4
	fineGrained        = 1
	signalMemory       = 2
	versionsPerMajor   = 10_000_000
	versionsPerMinor   = 100_000
)

// hsaSuccess is from hsa.h.
const hsaSuccess = 0

// A dialect is the values that changed in version 6.
type dialect struct {
	memoryTypeDevice  int32
	ipcLazyPeerAccess uint32
}

var dialect5, dialect6 = dialect{1, 0}, dialect{2, 1}

// pointerAttributes is hipPointerAttribute_t.
type pointerAttributes struct {
	_                          structs.HostLayout
	memoryType, device         int32
	devicePointer, hostPointer uintptr
	isManaged                  int32
	allocationFlags            uint32
}

// A driver is libamdhip64, as a [gpu.Vendor].
type driver struct {
	gpu.API
	initialize        dl.Func `hip:"hipInit"`
	version           dl.Func `hip:"hipRuntimeGetVersion"`
	errorName         dl.Func `hip:"hipGetErrorName"`
	errorString       dl.Func `hip:"hipGetErrorString"`
	lastError         dl.Func `hip:"hipGetLastError"`
	allocWithFlags    dl.Func `hip:"hipExtMallocWithFlags"`
	copyAsync         dl.Func `hip:"hipMemcpyAsync"`
	pointerAttributes dl.Func `hip:"hipPointerGetAttributes"`
	streamDevice      dl.Func `hip:"hipGetStreamDeviceId"`
	exportDMABuf      dl.Func `hip:"hsa_amd_portable_export_dmabuf?"` // the HSA runtime's, which the library links

	library *dl.Library
	dialect dialect

	compiling sync.Mutex
	code      map[int][]byte // by device
}

func bind(names ...string) (*driver, error) {
	library, err := dl.Open(names...)
	if err != nil {
		return nil, fmt.Errorf("no HIP runtime: %w", err)
	}
	d := &driver{library: library, code: map[int][]byte{}}
	d.PoolsAttribute, d.WaitValueAttribute, d.Explain = deviceHasPools, deviceHasWaitValue, d.explain
	d.NativeAtomicsAttribute = linkHasAtomics
	d.CachesPeerStores = true
	return d, vendorlib.Bind(library, d, "hip")
}

func load(names ...string) (*driver, error) {
	d, err := bind(names...)
	if err != nil {
		return nil, err
	}
	dl.KeepSignalHandlers(func() { err = d.Call(d.initialize, 0) })
	if err != nil {
		return nil, fmt.Errorf("no usable AMD GPU: %w", err)
	}
	var version int32
	if err := d.Call(d.version, uintptr(unsafe.Pointer(&version))); err != nil {
		return nil, err
	}
	d.dialect = dialect6
	if version/versionsPerMajor < 6 {
		d.dialect = dialect5
	}
	d.IPCLazyPeerAccess = d.dialect.ipcLazyPeerAccess
	d.describeMappings(version)
	return d, nil
}

// describeMappings follows AMD's source, as the documents tell of none of this. Where a release is in doubt it is taken
// not to count references, since one too many only keeps memory.
func (d *driver) describeMappings(version int32) {
	before := func(major, minor int32) bool { return version < major*versionsPerMajor+minor*versionsPerMinor }
	_, functions := vendorlib.Functions(&d.MappingAPI, "hip")
	d.NoMappings = before(6, 1) // whose hipMemGetAccess accepts any address
	for _, f := range functions {
		d.NoMappings = d.NoMappings || !f.Found()
	}
	d.RetainMayCrash, d.ImportByPointer, d.RetainIsUncounted = true, before(7, 1), before(7, 12)
}

// explain also clears the thread's last error, which the program's own calls would otherwise find there.
func (d *driver) explain(code int32) string {
	d.lastError.Call()
	name, text := dl.StringAt(d.errorName.Call(uintptr(code))), dl.StringAt(d.errorString.Call(uintptr(code)))
	if name == text { // as in version 5
		return name
	}
	return name + ": " + text
}

func (d *driver) Retain(device int32) (uintptr, error) { return uintptr(device), nil }

func (d *driver) Release(int32) error { return nil }

func (d *driver) Copy(dst, src uintptr, bytes int, stream uintptr) error {
	return d.Call(d.copyAsync, dst, src, uintptr(bytes), copyAnyDirection, stream)
}

// Locate gives no Context, as HIP does not tell memory from a pool apart.
func (d *driver) Locate(address uintptr) (gpu.Location, error) {
	var a pointerAttributes
	err := d.Call(d.pointerAttributes, uintptr(unsafe.Pointer(&a)), address)
	if err == nil && a.devicePointer == 0 { // from version 6 on, that call accepts any address
		var base, size uintptr
		err = d.Call(d.AddressRange, uintptr(unsafe.Pointer(&base)), uintptr(unsafe.Pointer(&size)), address)
	}
	onDevice := a.memoryType == d.dialect.memoryTypeDevice
	return gpu.Location{OnDevice: onDevice, Managed: a.isManaged != 0, Index: int(a.device)}, err
}

// DMABuf avoids hipMemGetHandleForAddressRange. That makes the same call but drops the offset, and small allocations
// share a dma-buf.
func (d *driver) DMABuf(_ int32, address uintptr, bytes int) (descriptor, offset int, ok bool) {
	if !d.exportDMABuf.Found() {
		return 0, 0, false
	}
	var made int32
	var at uint64
	status := d.exportDMABuf.Call(address, uintptr(bytes), uintptr(unsafe.Pointer(&made)), uintptr(unsafe.Pointer(&at)))
	return int(made), int(at), int32(status) == hsaSuccess
}

func (d *driver) StreamContext(stream uintptr) (uintptr, error) {
	device := int32(d.streamDevice.Call(stream))
	if device < 0 {
		return 0, fmt.Errorf("%#x is not a stream", stream)
	}
	return uintptr(device), nil
}

// AllocCoherent avoids ordinary memory, which a device may cache until its kernel ends.
func (d *driver) AllocCoherent(bytes int) (address uintptr, err error) {
	err = d.Call(d.allocWithFlags, uintptr(unsafe.Pointer(&address)), uintptr(bytes), fineGrained)
	return address, err
}

func (d *driver) AllocSignals() (address uintptr, words int, err error) {
	const bytes = 8 // the only size that signal memory has
	err = d.Call(d.allocWithFlags, uintptr(unsafe.Pointer(&address)), bytes, signalMemory)
	return address, 1, err
}

func (d *driver) FreeSignals(address uintptr) error { return d.Call(d.Free, address) }
