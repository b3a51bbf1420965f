package rpc

import (
	"reflect"

	"github.com/gogex/gogex/internal/sys/raw"
)

// memoryOf returns that of a slice's or an addressable array's elements, which are flat.
func memoryOf(v reflect.Value) []byte {
	size := v.Len() * int(v.Type().Elem().Size())
	if v.Kind() == reflect.Array {
		v = v.Addr()
	}
	return raw.At(v.UnsafePointer(), size)
}

// adopt makes data the memory of a slice of flat elements, unless it is not aligned for them.
func adopt(slice reflect.Value, data []byte) bool {
	elem := slice.Type().Elem()
	aligned := uintptr(raw.Data(data))%uintptr(elem.Align()) == 0
	if aligned {
		slice.Set(reflect.SliceAt(elem, raw.Data(data), len(data)/int(elem.Size())))
	}
	return aligned
}
