// Package verbs calls libibverbs, which it loads at run time. It knows nothing of ranks.
//
// Posting and polling go through the device's table of operations, as the header's inline functions do, and allocate
// nothing. Each object that they are methods of has one user at a time.
package verbs

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
)

var lib struct {
	errno, statusText                      dl.Func
	listDevices, freeList, open, close     dl.Func
	queryDevice, queryPort, queryGID       dl.Func
	newDomain, freeDomain                  dl.Func
	register, registerDMABuf, deregister   dl.Func
	newChannel, freeChannel, newCQ, freeCQ dl.Func
	getEvent, ackEvents                    dl.Func
	newShared, freeShared                  dl.Func
	newQueue, modifyQueue, freeQueue       dl.Func
	newAddress, freeAddress                dl.Func
	queryKey, registerAt                   dl.Func
	getAsync, ackAsync, eventText          dl.Func

	hidesFromFork bool
}

var load = sync.OnceValue(func() error {
	l, err := dl.Open("libibverbs.so.1")
	if err != nil {
		return dl.WithCure(err, "install libibverbs and its providers (rdma-core)")
	}
	lib.registerDMABuf, lib.registerAt = l.Find("ibv_reg_dmabuf_mr"), l.Find("ibv_reg_mr_iova2")
	lib.hidesFromFork = prepareForFork(l.Find("ibv_is_fork_initialized"), l.Find("ibv_fork_init"))
	return l.Require(map[string]*dl.Func{
		"__errno_location": &lib.errno, "ibv_wc_status_str": &lib.statusText,
		"ibv_get_device_list": &lib.listDevices, "ibv_free_device_list": &lib.freeList,
		"ibv_open_device": &lib.open, "ibv_close_device": &lib.close,
		"ibv_query_device": &lib.queryDevice, "ibv_query_port": &lib.queryPort, "ibv_query_gid": &lib.queryGID,
		"ibv_alloc_pd": &lib.newDomain, "ibv_dealloc_pd": &lib.freeDomain,
		"ibv_reg_mr": &lib.register, "ibv_dereg_mr": &lib.deregister,
		"ibv_create_comp_channel": &lib.newChannel, "ibv_destroy_comp_channel": &lib.freeChannel,
		"ibv_create_cq": &lib.newCQ, "ibv_destroy_cq": &lib.freeCQ,
		"ibv_get_cq_event": &lib.getEvent, "ibv_ack_cq_events": &lib.ackEvents,
		"ibv_create_srq": &lib.newShared, "ibv_destroy_srq": &lib.freeShared,
		"ibv_create_qp": &lib.newQueue, "ibv_modify_qp": &lib.modifyQueue, "ibv_destroy_qp": &lib.freeQueue,
		"ibv_create_ah": &lib.newAddress, "ibv_destroy_ah": &lib.freeAddress, "ibv_query_pkey": &lib.queryKey,
		"ibv_get_async_event": &lib.getAsync, "ibv_ack_async_event": &lib.ackAsync, "ibv_event_type_str": &lib.eventText,
	})
})

// prepareForFork reports whether the library will mark what it pins with MADV_DONTFORK. Unless the kernel copies pinned
// pages at a fork, the parent would get a new page at its next store, and the adapter would keep the old one. It is too
// late if another user of the library has registered memory.
func prepareForFork(status, initialize dl.Func) bool {
	if status.Found() && int32(status.Call()) == forkUnneeded {
		return false
	}
	return initialize.Found() && call(initialize) == nil
}

// HidesFromFork reports whether the child of a fork lacks every page of which a part is registered.
func HidesFromFork() bool { return lib.hidesFromFork }

// create calls a function that returns an object, or NULL and errno.
//
//go:uintptrescapes
func create(f dl.Func, args ...uintptr) (uintptr, error) {
	runtime.LockOSThread() // errno is the thread's
	defer runtime.UnlockOSThread()
	errno := (*int32)(raw.Pointer(lib.errno.Call()))
	*errno = 0
	if object := f.Call(args...); object != 0 {
		return object, nil
	}
	if *errno == 0 {
		return 0, errors.New(f.Name + " failed")
	}
	return 0, fmt.Errorf("%s: %w", f.Name, unix.Errno(*errno))
}

// call calls a function that returns 0 or an error's number.
//
//go:uintptrescapes
func call(f dl.Func, args ...uintptr) error {
	switch code := int32(f.Call(args...)); code {
	case 0:
		return nil
	case -1: // the few that follow the C library's convention
		return errors.New(f.Name + " failed")
	default:
		return fmt.Errorf("%s: %w", f.Name, unix.Errno(max(code, -code)))
	}
}

// free destroys the object, if there is one, and forgets it.
func free(f dl.Func, object *uintptr) error {
	if *object == 0 {
		return nil
	}
	handle := *object
	*object = 0
	return call(f, handle)
}

// at returns a struct that the library owns.
func at[T any](address uintptr) *T { return (*T)(raw.Pointer(address)) }

// addressOf returns the address of what lies on the heap, where it never moves, and is kept alive by the caller.
func addressOf[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

// Err describes a completion that failed.
func (c *Completion) Err() error {
	text := unix.BytePtrToString(at[byte](lib.statusText.Call(uintptr(c.Status))))
	return fmt.Errorf("%s (status %d, vendor's code %#x)", text, c.Status, c.Vendor)
}
