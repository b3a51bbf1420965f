// Package elem describes element types: their size, whether they may live in global memory, and what number they are.
//
// There is one Info for each type. It never changes and is never freed, so Infos may be compared by address.
package elem

import (
	"fmt"
	"math"
	"math/bits"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gogex/gogex/internal/numeric/simd"
)

// Float16Bits marks mk.Float16: it is the type of that struct's only field.
type Float16Bits uint16

// BFloat16Bits marks mk.BFloat16 in the same way.
type BFloat16Bits uint16

// Info describes an element type.
type Info struct {
	Name        string    // as Go prints it
	Size, Align int       // in bytes
	Number      simd.Type // by underlying type; Invalid if that is not an mk.Number
	Part        simd.Type // of each half of a complex number; Invalid for any other type
	Hash        uint32    // of the name with whole import paths, and the size; the same in every process
	Err         error     // why this cannot be an element type, or nil

	word       uint64
	key        unsafe.Pointer // the runtime's descriptor of *T
	typ        reflect.Type
	sampleOnce sync.Once
	sample     unsafe.Pointer
}

const cacheBits = 10

var (
	cache [1 << cacheBits]atomic.Pointer[Info] // direct-mapped by key; a store publishes a finished Info
	infos sync.Map                             // key to *Info, for every type seen
)

// Of returns the description of T. After the first call for a type it takes no lock and allocates nothing.
func Of[T any]() *Info {
	return find((*T)(nil))
}

// OfType is Of for a type that is known only at run time.
func OfType(t reflect.Type) *Info { return find(reflect.Zero(reflect.PointerTo(t)).Interface()) }

// find takes a nil *T. An interface's first word identifies its dynamic type.
func find(pointer any) *Info {
	key := *(*unsafe.Pointer)(unsafe.Pointer(&pointer))
	slot := &cache[uint64(uintptr(key))*0x9e3779b97f4a7c15>>(64-cacheBits)] // Fibonacci hashing
	if info := slot.Load(); info != nil && info.key == key {
		return info
	}
	found, ok := infos.Load(key)
	if !ok {
		info := describe(reflect.TypeOf(pointer).Elem())
		info.key = key
		found, _ = infos.LoadOrStore(key, info)
	}
	info := found.(*Info)
	slot.Store(info)
	return info
}

// Bytes returns the size of n elements, or why there cannot be that many of this type.
func (i *Info) Bytes(n int) (int, error) {
	high, bytes := bits.Mul64(uint64(n), uint64(i.Size))
	switch {
	case i.Err != nil:
		return 0, i.Err
	case n < 0:
		return 0, fmt.Errorf("negative length: %d elements of %s", n, i.Name)
	case high != 0 || bytes > math.MaxInt:
		return 0, fmt.Errorf("the size of %d elements of %s, %d bytes each, overflows an int", n, i.Name, i.Size)
	}
	return int(bytes), nil
}

// Supports reports whether the type has a reduction on the host.
func (i *Info) Supports(op simd.Op) bool {
	return simd.Supports(i.Number, op) || i.Part != simd.Invalid && simd.SupportsComplex(op)
}

// Word returns what ranks compare to agree on the type.
//
//	| name's hash (32) | size (24) | 1 if complex (1) | number type (7) |
func (i *Info) Word() uint64 { return i.word }

const complexBit = 1 << 7

// SizeOf returns the size in a Word.
func SizeOf(word uint64) int { return int(uint32(word) >> 8) }

// NameOf names a type from its Word. The hash tells apart those that would read alike.
func NameOf(word uint64, withHash bool) string {
	name := simd.Type(word).String()
	if word&complexBit != 0 {
		name = fmt.Sprint("complex", 8*SizeOf(word))
	} else if simd.Type(word) == simd.Invalid {
		name = fmt.Sprintf("a type of %d bytes", SizeOf(word))
	}
	if withHash {
		name += fmt.Sprintf(" (type name hashed to %08x)", word>>32)
	}
	return name
}

// Sample returns the address of a zero value of the type, for finding offsets. All callers share it: none may write.
func (i *Info) Sample() unsafe.Pointer {
	i.sampleOnce.Do(func() { i.sample = reflect.New(i.typ).UnsafePointer() })
	return i.sample
}
