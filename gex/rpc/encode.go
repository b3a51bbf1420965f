package rpc

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// writer encodes one value. Every reflect.Value that it is given is addressable.
type writer struct {
	budget
	out  *msgpack.Encoder
	data []byte
}

var writers = sync.Pool{New: func() any {
	w := new(writer)
	w.out = msgpack.NewEncoder(w)
	return w
}}

func newWriter(limit int) *writer {
	w, _ := writers.Get().(*writer)
	w.budget, w.data = budget{limit: limit}, w.data[:0]
	return w
}

// release keeps a long buffer only while values fill it.
func (w *writer) release() {
	if cap(w.data) > max(2*batchBytes, 4*len(w.data)) {
		w.data = nil
	}
	writers.Put(w)
}

// take returns the data for the caller to keep.
func (w *writer) take() []byte {
	data := w.data
	if len(data) <= max(batchBytes, cap(data)/2) {
		return slices.Clone(data)
	}
	w.data = nil
	return data
}

// encode returns the bytes of what pointer points to.
func encode(p *plan, pointer any, limit int) ([]byte, error) {
	w := newWriter(limit)
	defer w.release()
	err := w.encode(p, pointer)
	return w.take(), err
}

func (w *writer) encode(p *plan, pointer any) (err error) {
	defer catch(&err)
	if err = w.spend(1, p.typ.Size()); err == nil {
		err = w.value(p, reflect.ValueOf(pointer).Elem(), 0)
	}
	return err
}

func (w *writer) Write(data []byte) (int, error) {
	if len(data) > w.limit-len(w.data) {
		return 0, w.exceeded()
	}
	w.data = append(w.data, data...)
	return len(data), nil
}

func (w *writer) WriteByte(b byte) error {
	_, err := w.Write([]byte{b})
	return err
}

func (w *writer) value(p *plan, v reflect.Value, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	if p.form == formOpaque {
		return w.opaque(p, v)
	}
	if nilable(p) && v.IsNil() {
		return w.out.EncodeNil()
	}
	switch p.form {
	case formComplex:
		c := v.Complex()
		return cmp.Or(w.out.EncodeArrayLen(2), w.out.EncodeFloat64(real(c)), w.out.EncodeFloat64(imag(c)))
	case formString:
		if err := w.spend(v.Len(), 1); err != nil {
			return err
		}
		return w.out.EncodeString(v.String())
	case formBytes, formFlat, formList:
		return w.list(p, v, depth)
	case formMap:
		return w.entries(p, v, depth)
	case formPointer:
		if err := cmp.Or(w.spend(1, p.elem.typ.Size()), w.out.EncodeArrayLen(1)); err != nil {
			return err
		}
		return w.value(p.elem, v.Elem(), depth+1)
	case formStruct:
		err := w.out.EncodeArrayLen(len(p.fields))
		for i := 0; i < len(p.fields) && err == nil; i++ {
			err = w.value(p.fields[i].plan, v.Field(p.fields[i].index), depth+1)
		}
		return err
	case formAny:
		return w.dynamic(v.Elem(), depth)
	}
	return w.scalar(v)
}

func nilable(p *plan) bool {
	return p.form == formMap || p.form == formPointer || p.form == formAny || p.typ.Kind() == reflect.Slice
}

func (w *writer) scalar(v reflect.Value) error {
	switch {
	case v.CanInt():
		return w.out.EncodeInt(v.Int())
	case v.CanUint():
		return w.out.EncodeUint(v.Uint())
	case v.Kind() == reflect.Float32:
		return w.out.EncodeFloat32(float32(v.Float()))
	case v.Kind() == reflect.Float64:
		return w.out.EncodeFloat64(v.Float())
	}
	return w.out.EncodeBool(v.Bool())
}

func (w *writer) list(p *plan, v reflect.Value, depth int) (err error) {
	n := v.Len()
	if n > w.limit {
		return w.exceeded()
	}
	if v.Kind() == reflect.Slice {
		if err = w.spend(n, p.elem.typ.Size()); err != nil {
			return err
		}
	}
	if p.form == formBytes {
		return w.bytes(v.Bytes())
	}
	if err = w.out.EncodeArrayLen(n); err == nil && p.form == formFlat {
		var zeros [8]byte
		data := memoryOf(v)
		if _, err = w.Write(zeros[:padding(len(w.data), len(data))]); err == nil {
			_, err = w.Write(data)
		}
		return err
	}
	for i := 0; i < n && err == nil; i++ {
		err = w.value(p.elem, v.Index(i), depth+1)
	}
	return err
}

func (w *writer) bytes(data []byte) error {
	err := w.out.EncodeBytesLen(len(data))
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

func (w *writer) entries(p *plan, v reflect.Value, depth int) error {
	err := cmp.Or(w.spend(v.Len(), p.key.typ.Size()+p.elem.typ.Size()), w.out.EncodeMapLen(v.Len()))
	if err != nil || v.Len() == 0 {
		return err
	}
	key, elem := reflect.New(p.key.typ).Elem(), reflect.New(p.elem.typ).Elem()
	for entry := v.MapRange(); err == nil && entry.Next(); {
		key.SetIterKey(entry)
		elem.SetIterValue(entry)
		if err = w.value(p.key, key, depth+1); err == nil {
			err = w.value(p.elem, elem, depth+1)
		}
	}
	return err
}

func (w *writer) dynamic(v reflect.Value, depth int) error {
	plans, indices := dynamicPlans()
	index, ok := indices[v.Type()]
	if !ok {
		return fmt.Errorf("type %v cannot travel in an interface (basic types, and slices and maps of them, can): %w",
			v.Type(), errors.ErrUnsupported)
	}
	if err := cmp.Or(w.spend(1, v.Type().Size()), w.out.EncodeArrayLen(2), w.out.EncodeInt(int64(index))); err != nil {
		return err
	}
	held := reflect.New(v.Type()).Elem()
	held.Set(v)
	return w.value(plans[index], held, depth+1)
}

func (w *writer) opaque(p *plan, v reflect.Value) error {
	data, err := p.marshaller.marshal(v.Addr().Interface())
	if err != nil {
		return fmt.Errorf("marshalling a %v: %w", p.typ, err)
	}
	return w.bytes(data)
}
