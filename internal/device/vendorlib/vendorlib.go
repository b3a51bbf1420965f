// Package vendorlib holds what the classes over a vendor's C library share: finding its functions, reporting its
// failures, making a device current, making segments of plain allocations, and passing native handles in and out.
// It knows no vendor and has no state of its own.
package vendorlib

import (
	"cmp"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"github.com/gogex/gogex/internal/core/errs"
	"github.com/gogex/gogex/internal/diag/warn"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

// Functions lists the [dl.Func] fields of a struct, and of those that it embeds, by their names in a library. A field's
// name there is prefix and its own name with a capital, unless a tag whose key is prefix gives another. A tag that
// ends in "?" marks a function that the library may lack, and "-" one that is not looked for.
func Functions(api any, prefix string) (required, optional map[string]*dl.Func) {
	required, optional = map[string]*dl.Func{}, map[string]*dl.Func{}
	fields := reflect.ValueOf(api).Elem()
	for _, field := range reflect.VisibleFields(fields.Type()) {
		name, mayLack := strings.CutSuffix(field.Tag.Get(prefix), "?")
		if name == "-" || !field.Type.ConvertibleTo(reflect.TypeFor[dl.Func]()) {
			continue
		}
		list := required
		if mayLack {
			list = optional
		}
		name = cmp.Or(name, prefix+strings.ToUpper(field.Name[:1])+field.Name[1:])
		list[name] = (*dl.Func)(fields.FieldByIndex(field.Index).Addr().UnsafePointer())
	}
	return required, optional
}

// Bind finds a struct's [Functions] in a library, or reports the required ones that are missing.
func Bind(library *dl.Library, api any, prefix string) error {
	required, optional := Functions(api, prefix)
	for name, f := range optional {
		*f = library.Find(name)
	}
	return library.Require(required)
}

// Failure returns the error for a code other than success.
func Failure(call string, code int, text string, noMemory bool) error {
	err := &mk.DriverError{Call: call, Code: code, Text: text}
	if noMemory {
		return errs.NoMemory(err)
	}
	return err
}

// WarnOfKernels tells the user why a class's reduction kernels did not load, if err is not nil.
func WarnOfKernels(class string, err error) {
	if err != nil {
		warn.Once("%s: the reduction kernels did not load, so the host reduces instead: %v", class, err)
	}
}

// HasCode reports whether a vendor's function returned one of some codes.
func HasCode(err error, codes ...int) bool {
	failure, ok := errors.AsType[*mk.DriverError](err)
	return ok && slices.Contains(codes, failure.Code)
}

// WithCurrent runs body on a locked thread with a device or context current, and then gives the thread its earlier one
// back. That takes no call if the two are the same, unless body mayChange it. check turns the codes of get and set into
// errors.
func WithCurrent(get, set dl.Func, check func(dl.Func, int32) error, current uintptr, mayChange bool, body func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var earlier uintptr // a device's number fills only the lower half
	if err := check(get, int32(get.Call(uintptr(unsafe.Pointer(&earlier))))); err != nil {
		return err
	}
	if err := check(set, int32(set.Call(current))); err != nil {
		return err
	}
	if earlier == current && !mayChange {
		return body()
	}
	defer func() {
		if failure := check(set, int32(set.Call(earlier))); failure != nil {
			err = errors.Join(err, failure)
		}
	}()
	return body()
}

// List calls get for a count, with no room, and again to fill that many copies of blank.
func List[T any](blank T, get func(count *uint32, into *T) error) ([]T, error) {
	var count uint32
	if err := get(&count, nil); err != nil || count == 0 {
		return nil, err
	}
	all := slices.Repeat([]T{blank}, int(count))
	if err := get(&count, &all[0]); err != nil {
		return nil, err
	}
	return all[:min(int(count), len(all))], nil
}

// WrapStream is [mk.WrapStream] for a kind that must be open and of the class.
func WrapStream(k *mk.Kind, class string, native any) (*mk.Stream, error) {
	if _, err := mk.DeviceOf(k, class); err != nil {
		return nil, err
	}
	return mk.WrapStream(k, native)
}

// WrapMemory is [mk.WrapMemory] for such a kind.
func WrapMemory[T any](k *mk.Kind, class string, native any, n int) (mk.Buf[T], error) {
	if _, err := mk.DeviceOf(k, class); err != nil {
		return mk.Buf[T]{}, err
	}
	return mk.WrapMemory[T](k, native, n)
}

// OfKind returns what get finds in the state of such a kind.
func OfKind[State, Handle any](k *mk.Kind, class string, get func(State) Handle) (handle Handle, err error) {
	d, err := mk.DeviceOf(k, class)
	if err == nil {
		handle = get(d.State.(State))
	}
	return handle, err
}

// OfStream is OfKind for a stream.
func OfStream[State any](s *mk.Stream, class string, get func(State) uintptr) (handle uintptr, err error) {
	state, err := mk.StreamOf(s, class)
	if err == nil {
		handle = get(state.(State))
	}
	return handle, err
}
