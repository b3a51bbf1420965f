package dist

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/gogex/gogex/gex/dist/internal/npy"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
)

// A value is a bool or a number that follows the array in its file, as a .npy record with no axes.
type value struct {
	npy.Type
	memory []byte
}

func fileType(t reflect.Type) (npy.Type, bool) {
	if elem.OfType(t).Number == simd.Float16 {
		return npy.Float16, true
	}
	return npy.TypeOf(t)
}

// valuesOf takes pointers, and also plain values unless they are to be set.
func valuesOf(given []any, settable bool) (values []value, err error) {
	for i, g := range given {
		v := reflect.ValueOf(g)
		if v.Kind() != reflect.Pointer && v.IsValid() && !settable {
			v = reflect.New(v.Type())
			v.Elem().Set(reflect.ValueOf(g))
		}
		if v.Kind() != reflect.Pointer || v.IsNil() {
			return nil, fmt.Errorf("value %d (%T) points to nothing; pass the address of a variable", i+1, g)
		}
		t, ok := fileType(v.Type().Elem())
		if !ok {
			return nil, fmt.Errorf("%w: value %d (%T) is no bool or number; pass each of its parts as a value", errors.ErrUnsupported, i+1, g)
		}
		values = append(values, value{t, unsafe.Slice((*byte)(v.UnsafePointer()), t.Size())})
	}
	return values, nil
}

func encodeValues(values []value) (records []byte) {
	for _, v := range values {
		records = append(append(records, npy.Header{Type: v.Type}.Encode()...), v.memory...)
	}
	return records
}

// readValues puts those of a file end to end in packed.
func readValues(file *npy.File, values []value, packed []byte) error {
	for i, v := range values {
		if err := file.NextValue(v.Type, packed[:len(v.memory)]); err != nil {
			return fmt.Errorf("value %d of %d after the array: %w", i+1, len(values), err)
		}
		packed = packed[len(v.memory):]
	}
	return nil
}
