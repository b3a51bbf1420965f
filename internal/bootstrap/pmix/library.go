package pmix

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"unsafe"

	"github.com/gogex/gogex/internal/bootstrap"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
)

// soname is that of every release from 2 on.
var soname = "libpmix.so.2"

// library is libpmix behind typed functions, each of which blocks as the C one does.
type library struct {
	pmixInit, pmixFinalize, pmixAbort, pmixPut, pmixCommit, pmixFence, pmixGet, errorString, free dl.Func
}

func load() (*library, error) {
	names := []string{soname}
	if dir := os.Getenv("OMPI_LIBDIR_LOC"); dir != "" { // Open MPI 5 says where it is, which is often off the linker's path
		names = append(names, filepath.Join(dir, soname))
	}
	so, err := dl.Open(names...)
	if err != nil {
		return nil, err
	}
	l := &library{free: dl.Global("free")} // which libpmix calls too, and is not libc's if another allocator is preloaded
	return l, so.Require(map[string]*dl.Func{
		"PMIx_Init": &l.pmixInit, "PMIx_Finalize": &l.pmixFinalize, "PMIx_Abort": &l.pmixAbort, "PMIx_Put": &l.pmixPut,
		"PMIx_Commit": &l.pmixCommit, "PMIx_Fence": &l.pmixFence, "PMIx_Get": &l.pmixGet,
		"PMIx_Error_string": &l.errorString,
	})
}

// statusError is a pmix_status_t other than success.
type statusError struct {
	function, text string
	status         int32
}

func (e *statusError) Error() string { return fmt.Sprintf("%s: %s (%d)", e.function, e.text, e.status) }

// call calls a function that returns a status.
//
//go:uintptrescapes
func (l *library) call(f dl.Func, args ...uintptr) error {
	status := int32(f.Call(args...))
	if status == statusSuccess {
		return nil
	}
	return &statusError{f.Name, dl.StringAt(l.errorString.Call(uintptr(status))), status}
}

func (l *library) connect() (self proc, err error) {
	dl.KeepSignalHandlers(func() { err = l.call(l.pmixInit, uintptr(unsafe.Pointer(&self)), 0, 0) })
	return self, err
}

func (l *library) finalize() (err error) {
	dl.KeepSignalHandlers(func() { err = l.call(l.pmixFinalize, 0, 0) })
	return err
}

func (l *library) abort(code int, reason string) error {
	return l.call(l.pmixAbort, uintptr(code), uintptr(unsafe.Pointer(dl.CString(reason))), 0, 0)
}

// put stores data, which must not be empty. The library copies it.
func (l *library) put(key string, data []byte) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	pins.Pin(&data[0])
	v := &value{kind: typeByteObject, word: uintptr(unsafe.Pointer(&data[0])), length: uintptr(len(data))}
	return l.call(l.pmixPut, scopeGlobal, uintptr(unsafe.Pointer(dl.CString(key))), uintptr(unsafe.Pointer(v)))
}

// fence sends what was put, and brings every rank's values to this host.
func (l *library) fence() error {
	if err := l.call(l.pmixCommit); err != nil {
		return err
	}
	return l.call(l.pmixFence, 0, 0, uintptr(unsafe.Pointer(flag(keyCollectData))), 1)
}

// get passes a value of the given kind to use, and frees it. It may wait for a key that nobody has put: told not to,
// Open MPI 5 finds no key of another host, even after a fence that collected it.
func (l *library) get(owner proc, key string, kind uint16, use func(*value) error) error {
	var address uintptr
	err := l.call(l.pmixGet, uintptr(unsafe.Pointer(&owner)), uintptr(unsafe.Pointer(dl.CString(key))), 0, 0, uintptr(unsafe.Pointer(&address)))
	if err != nil {
		return err
	}
	if address == 0 {
		return fmt.Errorf("PMIx_Get gave no value for %s", key)
	}
	defer l.free.Call(address)
	v := (*value)(raw.Pointer(address))
	if v.kind == typeByteObject {
		defer l.free.Call(v.word)
	}
	if v.kind != kind {
		return fmt.Errorf("%s has PMIx type %d, want %d", key, v.kind, kind)
	}
	return use(v)
}

func (l *library) jobSize(job proc) (size int, err error) {
	job.rank = rankWildcard
	err = l.get(job, keyJobSize, typeUint32, func(v *value) error {
		size = int(uint32(v.word))
		return nil
	})
	return size, err
}

// getBytes returns what put stored, which is at most one byte longer than a value.
func (l *library) getBytes(owner proc, key string) (data []byte, err error) {
	err = l.get(owner, key, typeByteObject, func(v *value) error {
		if v.word == 0 || v.length < 1 || v.length > bootstrap.MaxValue+1 {
			return fmt.Errorf("%s has %d bytes: want 1 to %d", key, v.length, bootstrap.MaxValue+1)
		}
		data = bytes.Clone(dl.Bytes(v.word, int(v.length)))
		return nil
	})
	return data, err
}
