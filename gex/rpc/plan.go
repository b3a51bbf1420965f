package rpc

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/mk"
)

// form is how a type travels. Members have agreed on their types, so no names do.
type form uint8

const (
	formScalar  form = iota // a bool or a real number
	formComplex             // [real, imaginary]
	formString
	formBytes   // a slice or array of bytes, as bin
	formFlat    // a slice or array of flat elements: its length as an array's, padding if it is long, and its memory
	formList    // any other slice or array
	formMap     // a map, whatever its keys
	formPointer // nil or [value], which keeps a nil pointer apart from a pointer to nil
	formStruct  // [fields]
	formAny     // nil or [index in dynamicPlans, value]
	formOpaque  // bin, made and read by a marshaller
)

// plan says how to walk a type. The walk is this package's own, over msgpack's primitives, because msgpack's follows
// cycles until the stack overflows and allocates whatever length a message claims.
type plan struct {
	typ        reflect.Type
	form       form
	least      int  // bytes that a value takes on the wire, at least
	flat       bool // it is numbers and nothing else, so its memory can travel as it is
	key, elem  *plan
	fields     []field
	marshaller *marshaller
}

type field struct {
	index int
	plan  *plan
}

// planner makes plans. Its outline tells apart types that differ anywhere, and err is the first that cannot travel.
type planner struct {
	plans    map[reflect.Type]*plan
	outline  strings.Builder
	err      error
	marshals bool // some type has a marshaller
}

func newPlanner() *planner { return &planner{plans: map[reflect.Type]*plan{}} }

func (pl *planner) plan(t reflect.Type) *plan {
	fmt.Fprintf(&pl.outline, "(%s %v %v %d", t.PkgPath(), t, t.Kind(), t.Size())
	defer pl.outline.WriteByte(')')
	if p := pl.plans[t]; p != nil {
		return p
	}
	p := &plan{typ: t, least: 1}
	pl.plans[t] = p
	var passedOver bool
	if p.marshaller, passedOver = marshallerOf(t); p.marshaller != nil {
		p.form, p.flat = formOpaque, t == reflect.TypeFor[mk.Float16]() || t == reflect.TypeFor[mk.BFloat16]()
		pl.marshals = true
		pl.outline.WriteString(p.marshaller.name)
		return p
	}
	p.flat = t.Kind() >= reflect.Int && t.Kind() <= reflect.Complex128
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.UnsafePointer:
		pl.refuse(t, "it means nothing in another process")
	case reflect.Complex64, reflect.Complex128:
		p.form = formComplex
	case reflect.String:
		p.form = formString
	case reflect.Slice, reflect.Array:
		p.form, p.elem = formList, pl.plan(t.Elem())
		if p.elem.form == formScalar && t.Elem().Kind() == reflect.Uint8 {
			p.form = formBytes
		} else if p.elem.flat {
			p.form = formFlat
		}
		if t.Kind() == reflect.Array {
			p.least, p.flat = p.least+t.Len()*p.leastOfElem(), p.elem.flat && t.Len() > 0
		}
	case reflect.Map:
		p.form, p.key, p.elem = formMap, pl.plan(t.Key()), pl.plan(t.Elem())
	case reflect.Pointer:
		p.form, p.elem = formPointer, pl.plan(t.Elem())
	case reflect.Struct:
		p.form = formStruct
		pl.planFields(p, passedOver)
		p.flat = p.isCovered()
	case reflect.Interface:
		if p.form = formAny; t.NumMethod() > 0 {
			pl.refuse(t, "the only interfaces that do are any and error")
		}
	}
	return p
}

func (p *plan) leastOfElem() int {
	if p.form == formFlat {
		return int(p.elem.typ.Size())
	}
	return p.elem.least
}

// isCovered reports whether flat fields that travel make up all of a struct, which leaves no padding to give away.
func (p *plan) isCovered() bool {
	var covered uintptr
	for _, f := range p.fields {
		if f.plan.flat {
			covered += f.plan.typ.Size()
		}
	}
	return covered > 0 && covered == p.typ.Size()
}

// padding returns how many zeros come before so many bytes of flat elements, at an offset in the value. Long ones are
// aligned, so that the receiver can use them where they lie.
func padding(offset, bytes int) int {
	if bytes < 1<<10 {
		return 0
	}
	return -offset & 7
}

func (pl *planner) planFields(p *plan, hasMethods bool) {
	for f := range p.typ.Fields() {
		switch {
		case isLost(f) && hasMethods:
			pl.refuse(p.typ, fmt.Sprintf(
				"its field %s is unexported, and its marshalling methods may be an embedded field's: give that field a name", f.Name))
		case isLost(f):
			pl.refuse(p.typ, fmt.Sprintf(
				`its field %s is unexported: export it, tag it msgpack:"-", or add MarshalBinary and UnmarshalBinary`, f.Name))
		}
		if !travels(f) {
			continue
		}
		pl.outline.WriteString(f.Name)
		part := pl.plan(f.Type)
		if !f.IsExported() && part.form != formStruct {
			pl.refuse(p.typ, fmt.Sprintf("its embedded %v is unexported, so it cannot be set", f.Type))
		}
		p.fields, p.least = append(p.fields, field{f.Index[0], part}), p.least+part.least
	}
}

// isLost reports whether a field holds data that would not travel, though the program has not said to leave it out.
func isLost(f reflect.StructField) bool {
	return !travels(f) && f.Name != "_" && f.Type.Size() > 0 && f.Tag.Get("msgpack") != "-"
}

// travels reports whether a field is exported, or is an embedded struct, whose own fields may be.
func travels(f reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return f.Tag.Get("msgpack") != "-" && (f.IsExported() || f.Anonymous && t.Kind() == reflect.Struct)
}

func (pl *planner) refuse(t reflect.Type, reason string) {
	if pl.err == nil {
		pl.err = fmt.Errorf("type %v cannot travel (%s): %w", t, reason, errors.ErrUnsupported)
	}
}

// dynamicPlans lists what an interface may hold. The receiver must know the type, and these it always does.
var dynamicPlans = sync.OnceValues(func() (plans []*plan, indices map[reflect.Type]int) {
	types := []reflect.Type{reflect.TypeFor[any]()}
	for _, sample := range []any{
		false, "", 0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0),
		float32(0), 0.0, complex64(0), 0i, time.Time{}, time.Duration(0),
	} {
		types = append(types, reflect.TypeOf(sample))
	}
	for range 2 {
		for _, t := range types {
			types = append(types, reflect.SliceOf(t), reflect.MapOf(reflect.TypeFor[string](), t))
		}
	}
	pl, indices := newPlanner(), map[reflect.Type]int{}
	for _, t := range types[1:] {
		if _, listed := indices[t]; !listed {
			indices[t], plans = len(plans), append(plans, pl.plan(t))
		}
	}
	return plans, indices
})

// maxDepth is how many slices, arrays, maps, pointers, structs and interfaces may lie around any part of a value.
const maxDepth = 1000

var (
	errTooDeep   = fmt.Errorf("%w: the value is cyclic, or more than %d levels deep", gex.ErrBounds, maxDepth)
	errMalformed = errors.New("the value is malformed")
)

// budget counts the memory that a value takes. Sender and receiver count alike, so the sender is the one to refuse.
type budget struct{ limit, spent int }

func (b *budget) spend(count int, size uintptr) error {
	if size != 0 && uintptr(count) > uintptr(b.limit-b.spent)/size {
		return b.exceeded()
	}
	b.spent += count * int(size)
	return nil
}

func (b *budget) exceeded() error {
	return fmt.Errorf("%w: the value takes more than %d bytes (rpc.WithMaxSize sets that)", gex.ErrBounds, b.limit)
}

// catch turns a panic, as in a type's own marshalling methods, into an error.
func catch(err *error) {
	if p := recover(); p != nil {
		*err = panicError(p)
	}
}
