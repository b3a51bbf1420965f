package cnrt

import (
	"runtime"
	"sync"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// From cnrt.h.
const (
	hostToDev, devToDev, devToHost, peerToPeer = 0, 1, 2, 4

	errorNotReady = 1
	errorSysNoMem = 100010
	errorNoMem    = 100100
	errorBusy     = 632014 // what older releases give for errorNotReady
	defaultQueue  = 0
)

// api is the library's functions, under their names less "cnrt".
var api struct {
	getDeviceCount, getDevice, setDevice, syncDevice, getPeerAccessibility, deviceGetPCIBusId dl.Func
	malloc, free, hostMalloc, freeHost, memset, memcpy, memGetInfo                            dl.Func
	acquireMemHandle, mapMemHandle, unMapMemHandle                                            dl.Func
	queueCreate, queueDestroy, queueSync, queueQuery                                          dl.Func
	notifierCreate, notifierDestroy, placeNotifier, waitNotifier, queryNotifier               dl.Func
	getErrorStr, getLastError                                                                 dl.Func

	memcpyAsync dl.Func `cnrt:"cnrtMemcpyAsync_V3?"`
}

var load = sync.OnceValue(func() error {
	library, err := dl.Open("libcnrt.so")
	if err != nil {
		return err
	}
	if err := vendorlib.Bind(library, &api, "cnrt"); err != nil || api.memcpyAsync.Found() {
		return err
	}
	return library.Require(map[string]*dl.Func{"cnrtMemcpyAsync": &api.memcpyAsync}) // deprecated, with the same parameters
})

//go:uintptrescapes
func call(f dl.Func, args ...uintptr) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return check(f, int32(f.Call(args...)))
}

// check is called on the thread that got the code.
func check(f dl.Func, code int32) error {
	if code == 0 {
		return nil
	}
	api.getLastError.Call() // clears it, or the program would take it for that of its own next launch on this thread
	text := dl.StringAt(api.getErrorStr.Call(uintptr(code)))
	return vendorlib.Failure(f.Name, int(code), text, code == errorSysNoMem || code == errorNoMem)
}

// pending reports whether err only says that queried work has not finished.
func pending(err error) bool { return vendorlib.HasCode(err, errorNotReady, errorBusy) }

// on runs body with d as the thread's device.
func on(d mk.Device, body func() error) error {
	return vendorlib.WithCurrent(api.getDevice, api.setDevice, check, uintptr(d.Index), false, body)
}

//go:uintptrescapes
func callOn(d mk.Device, f dl.Func, args ...uintptr) error {
	return on(d, func() error { return call(f, args...) })
}
