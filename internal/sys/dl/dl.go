// Package dl loads C libraries at run time and calls their functions, with no C compiler. Under the build tag
// gex_static it loads nothing, so that the program is not linked to libc. Nor does it on systems other than Linux.
//
// A library is never unloaded: drivers leave threads and exit handlers behind.
package dl

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gogex/gogex/internal/sys/raw"
)

// A Library is a loaded shared object.
type Library struct {
	Name   string // as it was found
	handle uintptr
}

// Open loads the first of the named libraries that the dynamic linker finds. In a program that can load none, its
// error wraps [errors.ErrUnsupported].
func Open(names ...string) (*Library, error) {
	var reasons []string
	for _, name := range names {
		handle, err := open(name)
		if err == nil {
			return &Library{Name: name, handle: handle}, nil
		} else if errors.Is(err, errors.ErrUnsupported) {
			return nil, fmt.Errorf("cannot load %s: %w", strings.Join(names, " or "), err)
		}
		reasons = append(reasons, err.Error())
	}
	return nil, fmt.Errorf("cannot load %s: %s", strings.Join(names, " or "), strings.Join(slices.Compact(reasons), "; "))
}

// A Func is a C function whose arguments and result are integers or pointers.
type Func struct {
	Name    string
	address uintptr
}

// Found reports whether the library has the function.
func (f Func) Found() bool { return f.address != 0 }

// Address is for a library that is to call the function.
func (f Func) Address() uintptr { return f.address }

// Find returns a function, which may not be [Func.Found].
func (l *Library) Find(name string) Func { return Func{Name: name, address: symbol(l.handle, name)} }

// Global returns the function to which a library's own calls of that name are bound. It may not be [Func.Found].
func Global(name string) Func { return Func{Name: name, address: symbol(0, name)} } // 0 is RTLD_DEFAULT

// FuncAt returns the function at an address that a library has given.
func FuncAt(name string, address uintptr) Func { return Func{Name: name, address: address} }

// Require finds each function by its name, or reports all that are missing.
func (l *Library) Require(functions map[string]*Func) error {
	var missing []string
	for _, name := range slices.Sorted(maps.Keys(functions)) {
		if *functions[name] = l.Find(name); !functions[name].Found() {
			missing = append(missing, name)
		}
	}
	if missing != nil {
		return fmt.Errorf("%s lacks %s: it may be too old", l.Name, strings.Join(missing, ", "))
	}
	return nil
}

// Bytes returns memory that C owns as a slice.
func Bytes(address uintptr, n int) []byte { return raw.At(raw.Pointer(address), n) }

// CString returns the first byte of a copy of s that ends in NUL.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }

// String returns the text in a C array of char, which ends at the first NUL if there is one.
func String(array []byte) string {
	text, _, _ := bytes.Cut(array, []byte{0})
	return string(text)
}

// StringAt returns a copy of the C string at an address, or "" for NULL.
func StringAt(address uintptr) string {
	n := 0
	for address != 0 && *(*byte)(raw.Pointer(address + uintptr(n))) != 0 {
		n++
	}
	return string(Bytes(address, n))
}

// WithCure adds one to an error of Open, unless the program can load no library at all.
func WithCure(err error, cure string) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return fmt.Errorf("%w; %s", err, cure)
}
