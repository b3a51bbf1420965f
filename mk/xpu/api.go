package xpu

import (
	"sync"
	"syscall"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// From xpu/defs.h.
const (
	deviceToHost, hostToDevice, deviceToDevice = 0, 1, 2

	memMain               = 0
	defaultStream         = 0
	errnoBase             = 700 // lower codes are the system's
	errorInvalidDevice    = 701
	errorNoDevice         = 703
	errorNoMem            = 705
	errorNoCPUMem         = 706
	errorInvalidParameter = 707
)

// errorNames stands in for xpu_strerror, which is inline in the header.
var errorNames = map[int]string{
	701: "INVALID_DEVICE", 702: "UNINIT", 703: "NODEV", 704: "VERSION", 705: "NOMEM", 706: "NOCPUMEM",
	707: "INVALID_PARAM", 708: "NOXPUFUNC", 709: "LDSO", 710: "LDSYM", 711: "SIMULATOR", 712: "NOSUPPORT",
	713: "ABNORMAL", 714: "KEXCEPTION", 715: "TIMEOUT", 716: "BUSY", 717: "USEAFCLOSE", 718: "UCECC", 719: "OVERHEAT",
	720: "EVENTWAIT", 800: "UNEXPECT", 801: "DEVRESET", 802: "HWEXCEPTION", 803: "HBM_INIT", 804: "DEVINIT",
	805: "PEERRESET", 806: "MAXDEV", 807: "NOIOC", 808: "DMATIMEOUT", 809: "DMAABORT", 810: "MCUUNINIT", 811: "OLDFW",
	812: "PCIE", 813: "FAULT", 814: "INTERRUPTED", 815: "AESTIMEOUT", 816: "HOSTMEM_ALREADY_REGISTERED", 817: "TRACER",
}

var api struct {
	deviceCount, deviceList, currentDevice, setDevice      dl.Func
	malloc, free, hostAlloc, hostFree, memcpy, memcpyAsync dl.Func
	streamCreate, streamDestroy, streamWaitEvent, wait     dl.Func
	eventCreate, eventDestroy, eventRecord, eventWait      dl.Func
}

var load = sync.OnceValue(func() error {
	library, err := dl.Open("libxpurt.so")
	if err != nil {
		return err
	}
	api.memcpyAsync = library.Find("xpu_memcpy_async")
	return library.Require(map[string]*dl.Func{
		"xpu_device_count": &api.deviceCount, "xpu_device_list": &api.deviceList, "xpu_current_device": &api.currentDevice,
		"xpu_set_device": &api.setDevice, "xpu_malloc": &api.malloc, "xpu_free": &api.free,
		"xpu_host_alloc": &api.hostAlloc, "xpu_host_free": &api.hostFree, "xpu_memcpy": &api.memcpy,
		"xpu_stream_create": &api.streamCreate, "xpu_stream_destroy": &api.streamDestroy,
		"xpu_stream_wait_event": &api.streamWaitEvent, "xpu_wait": &api.wait,
		"xpu_event_create": &api.eventCreate, "xpu_event_destroy": &api.eventDestroy,
		"xpu_event_record": &api.eventRecord, "xpu_event_wait": &api.eventWait,
	})
})

//go:uintptrescapes
func call(f dl.Func, args ...uintptr) error { return check(f, int32(f.Call(args...))) }

func check(f dl.Func, result int32) error {
	code, text := max(int(result), -int(result)), "unknown error" // codes come with either sign
	switch name := errorNames[code]; {
	case code == 0:
		return nil
	case code < errnoBase:
		text = syscall.Errno(code).Error()
	case name != "":
		text = "XPUERR_" + name
	}
	return vendorlib.Failure(f.Name, code, text, code == errorNoMem || code == errorNoCPUMem || code == int(syscall.ENOMEM))
}

// callOn is call with d as the thread's device.
//
//go:uintptrescapes
func callOn(d mk.Device, f dl.Func, args ...uintptr) error {
	return vendorlib.WithCurrent(api.currentDevice, api.setDevice, checkSwitch(), device(d).id, false, func() error {
		return call(f, args...)
	})
}

// checkSwitch is check for one WithCurrent. A thread starts on device 0, which this process may not have, so going back
// to the earlier device may be refused.
func checkSwitch() func(dl.Func, int32) error {
	switched := false
	return func(f dl.Func, result int32) error {
		err := check(f, result)
		if switched && vendorlib.HasCode(err, errorInvalidDevice, errorNoDevice, errorInvalidParameter) {
			return nil
		}
		switched = f.Name == api.setDevice.Name
		return err
	}
}
