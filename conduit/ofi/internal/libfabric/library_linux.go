// Package libfabric calls libfabric, which it loads at run time. It knows nothing of ranks.
//
// Most of the library's calls are inline functions, which go through an object's tables. So do those here. The ones that
// move data allocate nothing.
package libfabric

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
)

// The versions of the interface that are asked for. Under a newer one than newest, efa would be no faster.
const oldest, newest = 1<<16 | 11, 1<<16 | 18

var lib struct {
	getInfo, copyInfo, freeInfo, fabric, describe, duplicate dl.Func

	version uintptr
}

var load = sync.OnceValue(func() error {
	l, err := dl.Open("libfabric.so.1")
	if err != nil {
		return dl.WithCure(err, "install libfabric, or add its folder to LD_LIBRARY_PATH")
	}
	var version, setenv dl.Func
	if err := l.Require(map[string]*dl.Func{
		"fi_getinfo": &lib.getInfo, "fi_dupinfo": &lib.copyInfo, "fi_freeinfo": &lib.freeInfo, "fi_fabric": &lib.fabric,
		"fi_strerror": &lib.describe, "fi_version": &version, "strdup": &lib.duplicate, "setenv": &setenv,
	}); err != nil {
		return err
	}
	found := uintptr(uint32(version.Call()))
	if lib.version = min(found, newest); found < oldest {
		return fmt.Errorf("libfabric is version %d.%d; install 1.%d or later", found>>16, found&0xffff, oldest&0xffff)
	}
	if chosen := os.Getenv(monitorVariable); chosen != "kdreg2" && chosen != "disabled" {
		setenv.Call(uintptr(unsafe.Pointer(dl.CString(monitorVariable))), uintptr(unsafe.Pointer(dl.CString(safeMonitor()))), 1)
	}
	return nil
})

const monitorVariable = "FI_MR_CACHE_MONITOR"

// safeMonitor returns how a provider, which caches registrations by address, is to learn of unmapped memory. By default it
// may hook libc. Go unmaps without libc, so a new segment at an old one's address would get the old pages.
func safeMonitor() string {
	const userModeOnly = 1
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|userModeOnly, 0, 0)
	if errno != 0 {
		return "disabled" // cxi would fail with a monitor that cannot start
	}
	_ = unix.Close(int(fd))
	return "userfaultfd"
}

// ErrAgain says that an operation has not begun, and may be tried again after a Poll.
var ErrAgain = errors.New("the provider is busy")

func describe(code int32) string { return dl.StringAt(lib.describe.Call(uintptr(code))) }

// status turns the result of a function, which is negative after a failure, into an error.
func status(f dl.Func, result uintptr) error {
	switch code := int32(result); {
	case code >= 0:
		return nil
	case code == -codeAgain:
		return ErrAgain
	default:
		return fmt.Errorf("%s: %s", f.Name, describe(-code))
	}
}

//go:uintptrescapes
func call(f dl.Func, args ...uintptr) error { return status(f, f.Call(args...)) }

// view returns a struct that the library owns.
func view[T any](address uintptr) *T { return (*T)(raw.Pointer(address)) }

// pinned returns the address of what lies on the heap, where it never moves.
func pinned[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

// method returns a function in one of an object's tables.
func method(name string, table uintptr, slot uintptr) dl.Func {
	return dl.FuncAt(name, *view[uintptr](table + slot*unsafe.Sizeof(table)))
}

// An object is the address of one of the library's, or 0.
type object uintptr

func (o object) tables() *objectHead { return view[objectHead](uintptr(o)) }

func (o object) bind(to object, flags uintptr) error {
	return call(method("fi_bind", o.tables().common, slotBind), uintptr(o), uintptr(to), flags)
}

func (o object) enable() error {
	return call(method("fi_enable", o.tables().common, slotControl), uintptr(o), controlEnable, 0)
}

func (o *object) close() error {
	closing := *o
	if *o = 0; closing == 0 {
		return nil
	}
	return call(method("fi_close", closing.tables().common, slotClose), uintptr(closing))
}
