package rpc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/gogex/gogex/gex"
)

// reader decodes one value, into one that is zero.
type reader struct {
	budget
	in        *msgpack.Decoder
	data      []byte
	source    bytes.Reader
	whole     bool // no other value shares data
	unclaimed int  // bytes of data that nothing allocated so far is sure to use
}

var readers = sync.Pool{New: func() any {
	r := new(reader)
	r.in = msgpack.NewDecoder(&r.source)
	return r
}}

// decode fills what pointer points to. It may keep data.
func decode(p *plan, pointer any, data []byte, limit int) error {
	return decodePart(p, pointer, data, limit, true)
}

// decodePart is decode for data that may not be a whole message. Then it keeps none, or that would keep all the rest alive.
func decodePart(p *plan, pointer any, data []byte, limit int, whole bool) (err error) {
	r, _ := readers.Get().(*reader)
	r.budget, r.data, r.whole, r.unclaimed = budget{limit: limit}, data, whole, len(data)
	defer r.release()
	defer catch(&err)
	if len(data) > limit {
		return r.exceeded()
	}
	r.source.Reset(data)
	if err = r.claim(1, p.least, p.typ.Size()); err == nil {
		err = r.value(p, reflect.ValueOf(pointer).Elem(), 0)
	}
	if err == nil && r.source.Len() != 0 {
		err = errMalformed
	}
	return err
}

func (r *reader) release() {
	r.data = nil
	r.source.Reset(nil)
	readers.Put(r)
}

// mayKeep reports whether a part of the data can be used where it lies. A small one must not keep the whole message alive.
func (r *reader) mayKeep(part []byte) bool { return r.whole && len(part) > len(r.data)/2 }

// claim comes before allocating count parts, each of which takes least bytes on the wire and size in memory. No byte of
// the data answers for two parts, so memory is in proportion to what really arrived.
func (r *reader) claim(count, least int, size uintptr) error {
	if count < 0 || count > r.unclaimed/least {
		return fmt.Errorf("%w: a value of %d bytes claims to hold %d elements", gex.ErrBounds, len(r.data), count)
	}
	r.unclaimed -= count * least
	return r.spend(count, size)
}

func (r *reader) value(p *plan, v reflect.Value, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	if p.form == formOpaque {
		return r.opaque(p, v)
	}
	if code, _ := r.in.PeekCode(); code == msgpcode.Nil && nilable(p) {
		return r.in.DecodeNil()
	}
	switch p.form {
	case formComplex:
		err := r.tuple(2)
		re, errRe := r.in.DecodeFloat64()
		im, errIm := r.in.DecodeFloat64()
		v.SetComplex(complex(re, im))
		return cmp.Or(err, errRe, errIm)
	case formString, formBytes:
		return r.text(v)
	case formFlat:
		return r.flat(p, v)
	case formList:
		return r.list(p, v, depth)
	case formMap:
		return r.entries(p, v, depth)
	case formPointer:
		if err := cmp.Or(r.tuple(1), r.claim(1, p.elem.least, p.elem.typ.Size())); err != nil {
			return err
		}
		v.Set(reflect.New(p.elem.typ))
		return r.value(p.elem, v.Elem(), depth+1)
	case formStruct:
		err := r.tuple(len(p.fields))
		for i := 0; i < len(p.fields) && err == nil; i++ {
			err = r.value(p.fields[i].plan, v.Field(p.fields[i].index), depth+1)
		}
		return err
	case formAny:
		return r.dynamic(v, depth)
	}
	return r.scalar(v)
}

// tuple reads the head of an array whose length is known.
func (r *reader) tuple(length int) error {
	n, err := r.in.DecodeArrayLen()
	if err == nil && n != length {
		return errMalformed
	}
	return err
}

func (r *reader) scalar(v reflect.Value) error {
	switch {
	case v.CanInt():
		n, err := r.in.DecodeInt64()
		if v.SetInt(n); v.Int() != n {
			return errMalformed
		}
		return err
	case v.CanUint():
		n, err := r.in.DecodeUint64()
		if v.SetUint(n); v.Uint() != n {
			return errMalformed
		}
		return err
	case v.CanFloat():
		f, err := r.in.DecodeFloat64()
		v.SetFloat(f)
		return err
	}
	b, err := r.in.DecodeBool()
	v.SetBool(b)
	return err
}

// bytes reads a str or a bin in place.
func (r *reader) bytes() ([]byte, error) {
	n, err := r.in.DecodeBytesLen()
	if err != nil {
		return nil, err
	}
	return r.next(n)
}

// next reads n bytes in place.
func (r *reader) next(n int) ([]byte, error) {
	if n < 0 || n > r.source.Len() {
		return nil, fmt.Errorf("%w: a value of %d bytes claims to hold %d", gex.ErrBounds, len(r.data), n)
	}
	start := len(r.data) - r.source.Len()
	_, err := r.source.Seek(int64(n), io.SeekCurrent)
	return r.data[start : start+n : start+n], err
}

func (r *reader) text(v reflect.Value) error {
	data, err := r.bytes()
	if err == nil && v.Kind() != reflect.Array {
		err = r.spend(len(data), 1)
	}
	switch {
	case err != nil:
	case v.Kind() == reflect.String:
		v.SetString(string(data))
	case v.Kind() == reflect.Slice && r.mayKeep(data):
		v.SetBytes(data)
	case v.Kind() == reflect.Slice:
		v.SetBytes(bytes.Clone(data))
	case v.Len() != len(data):
		return errMalformed
	default:
		copy(v.Bytes(), data)
	}
	return err
}

func (r *reader) flat(p *plan, v reflect.Value) error {
	n, err := r.in.DecodeArrayLen()
	switch {
	case err != nil:
	case v.Kind() == reflect.Slice:
		err = r.claim(n, p.leastOfElem(), p.elem.typ.Size())
	case v.Len() != n:
		err = errMalformed
	}
	if err != nil {
		return err
	}
	size := n * p.leastOfElem()
	skip := padding(len(r.data)-r.source.Len(), size)
	data, err := r.next(skip + size)
	if err != nil {
		return err
	}
	if data = data[skip:]; v.Kind() == reflect.Slice {
		if r.mayKeep(data) && adopt(v, data) {
			return nil
		}
		v.Set(reflect.MakeSlice(p.typ, n, n))
	}
	copy(memoryOf(v), data)
	return nil
}

func (r *reader) list(p *plan, v reflect.Value, depth int) error {
	n, err := r.in.DecodeArrayLen()
	switch {
	case err != nil:
	case v.Kind() == reflect.Slice:
		if err = r.claim(n, p.elem.least, p.elem.typ.Size()); err == nil {
			v.Set(reflect.MakeSlice(p.typ, n, n))
		}
	case v.Len() != n:
		err = errMalformed
	}
	for i := 0; i < n && err == nil; i++ {
		err = r.value(p.elem, v.Index(i), depth+1)
	}
	return err
}

func (r *reader) entries(p *plan, v reflect.Value, depth int) error {
	n, err := r.in.DecodeMapLen()
	if err == nil {
		err = r.claim(n, p.key.least+p.elem.least, p.key.typ.Size()+p.elem.typ.Size())
	}
	if err != nil {
		return err
	}
	if v.Set(reflect.MakeMapWithSize(p.typ, n)); n == 0 {
		return nil
	}
	key, elem := reflect.New(p.key.typ).Elem(), reflect.New(p.elem.typ).Elem()
	for range n {
		key.SetZero()
		elem.SetZero()
		if err = r.value(p.key, key, depth+1); err == nil {
			err = r.value(p.elem, elem, depth+1)
		}
		if err != nil {
			return err
		}
		if !key.Comparable() {
			return errMalformed
		}
		v.SetMapIndex(key, elem)
	}
	if v.Len() != n {
		return fmt.Errorf("%w: keys of a %v differ only in what does not travel, so entries would be lost", errors.ErrUnsupported, p.typ)
	}
	return nil
}

func (r *reader) dynamic(v reflect.Value, depth int) error {
	if err := r.tuple(2); err != nil {
		return err
	}
	plans, _ := dynamicPlans()
	index, err := r.in.DecodeUint64()
	if err != nil || index >= uint64(len(plans)) {
		return errMalformed
	}
	p := plans[index]
	if err = r.claim(1, p.least, p.typ.Size()); err != nil {
		return err
	}
	held := reflect.New(p.typ).Elem()
	err = r.value(p, held, depth+1)
	v.Set(held)
	return err
}

func (r *reader) opaque(p *plan, v reflect.Value) error {
	data, err := r.bytes()
	if err == nil {
		err = p.marshaller.unmarshal(v.Addr().Interface(), data)
	}
	if err != nil {
		return fmt.Errorf("unmarshalling a %v: %w", p.typ, err)
	}
	return nil
}
