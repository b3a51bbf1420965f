package elem

import (
	"fmt"
	"hash/fnv"
	"reflect"
	"strings"

	"github.com/gogex/gogex/internal/numeric/simd"
)

func describe(t reflect.Type) *Info {
	hash := fnv.New32a()
	fmt.Fprintf(hash, "%s %d", fullName(t), t.Size())
	info := &Info{Name: t.String(), Size: int(t.Size()), Align: t.Align(), Number: number(t), Hash: hash.Sum32(), typ: t}
	info.word = uint64(info.Number) | uint64(min(info.Size, 1<<24-1))<<8 | uint64(info.Hash)<<32
	if info.Part = complexParts[t.Kind()]; info.Part != simd.Invalid {
		info.word |= complexBit
	}
	const remedy = "which mean nothing in another process: use numbers, arrays, structs of them and gex.Ptr"
	switch path, holder := findPointer(t); {
	case info.Size == 0:
		info.Err = fmt.Errorf("element type %s has size 0: use a type of at least one byte", t)
	case holder != nil && path == "":
		info.Err = fmt.Errorf("element type %s holds Go pointers, %s", t, remedy)
	case holder != nil:
		info.Err = fmt.Errorf("element type %s holds Go pointers (%s is of type %s), %s",
			t, strings.TrimPrefix(path, "."), holder, remedy)
	}
	return info
}

// findPointer returns the first part of t that holds a Go pointer and the selectors that lead to it, or a nil holder.
func findPointer(t reflect.Type) (path string, holder reflect.Type) {
	if t.Size() == 0 { // such as the [0]*T that makes gex.Ptr's instances differ
		return "", nil
	}
	switch t.Kind() {
	case reflect.Array:
		if path, holder = findPointer(t.Elem()); holder != nil {
			return "[0]" + path, holder
		}
	case reflect.Struct:
		for field := range t.Fields() {
			if path, holder = findPointer(field.Type); holder != nil {
				return "." + field.Name + path, holder
			}
		}
	case reflect.Chan, reflect.Func, reflect.Interface, reflect.Map, reflect.Pointer, reflect.Slice, reflect.String,
		reflect.UnsafePointer:
		return "", t
	}
	return "", nil
}

// fullName is t.String with import paths, which tell apart packages of one name.
func fullName(t reflect.Type) string {
	switch {
	case t.Name() != "":
		return t.PkgPath() + "." + t.Name()
	case t.Kind() == reflect.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), fullName(t.Elem()))
	case t.Kind() == reflect.Struct:
		var fields []string
		for field := range t.Fields() {
			fields = append(fields, field.Name+" "+fullName(field.Type))
		}
		return "struct{" + strings.Join(fields, ";") + "}"
	}
	return t.String()
}

var numbers = map[reflect.Kind]simd.Type{
	reflect.Int8: simd.Int8, reflect.Int16: simd.Int16, reflect.Int32: simd.Int32, reflect.Int64: simd.Int64,
	reflect.Uint8: simd.Uint8, reflect.Uint16: simd.Uint16, reflect.Uint32: simd.Uint32, reflect.Uint64: simd.Uint64,
	reflect.Int: simd.Int64, reflect.Float32: simd.Float32, reflect.Float64: simd.Float64,
}

var complexParts = map[reflect.Kind]simd.Type{reflect.Complex64: simd.Float32, reflect.Complex128: simd.Float64}

func number(t reflect.Type) simd.Type {
	if t.Kind() == reflect.Struct && t.NumField() == 1 {
		switch t.Field(0).Type {
		case reflect.TypeFor[Float16Bits]():
			return simd.Float16
		case reflect.TypeFor[BFloat16Bits]():
			return simd.BFloat16
		}
	}
	if n, ok := numbers[t.Kind()]; ok {
		return n
	}
	return simd.Invalid
}
