package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/gogex/gogex/gex"
	"github.com/gogex/gogex/internal/core/engine"
	"github.com/gogex/gogex/internal/core/rma"
	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A verb is what a transfer does with its patch.
type verb int

const (
	get verb = iota
	put
	accumulate
)

func (v verb) String() string { return [...]string{"get", "put", "accumulate"}[v] }

// GetNBI adds to a batch a read of a patch. dst has just as many elements as the box has cells, and belongs to the batch until
// that completes. If the box or the length is wrong, the batch gets gex.ErrBounds and nothing is done.
func (a *Array[T]) GetNBI(b *gex.Batch, dst []T, src Box) { a.add(b, get, src, dst, 0) }

// PutNBI adds to a batch a write of a patch, and is otherwise as [Array.GetNBI]. It changes no ghosts.
func (a *Array[T]) PutNBI(b *gex.Batch, dst Box, src []T) { a.add(b, put, dst, src, 0) }

// AccumulateNBI is PutNBI that sets each cell to its value op the element of src. Each is updated atomically, as by
// [gex.AccumulateNBI], and so the elements are numbers. Complex ones take only Sum, which is atomic for each of their two parts.
func (a *Array[T]) AccumulateNBI(b *gex.Batch, dst Box, src []T, op gex.Op) {
	a.add(b, accumulate, dst, src, op)
}

// Get fills dst from a patch.
func (a *Array[T]) Get(dst []T, src Box) error { return a.run(get, src, dst, 0) }

// Put writes a patch, and returns once it is there.
func (a *Array[T]) Put(dst Box, src []T) error { return a.run(put, dst, src, 0) }

// Accumulate is AccumulateNBI that returns once it is complete.
func (a *Array[T]) Accumulate(dst Box, src []T, op gex.Op) error {
	return a.run(accumulate, dst, src, op)
}

// GetNB starts a Get.
func (a *Array[T]) GetNB(dst []T, src Box) gex.Event { return a.start(get, src, dst, 0) }

// PutNB starts a Put.
func (a *Array[T]) PutNB(dst Box, src []T) gex.Event { return a.start(put, dst, src, 0) }

// AccumulateNB starts an Accumulate.
func (a *Array[T]) AccumulateNB(dst Box, src []T, op gex.Op) gex.Event {
	return a.start(accumulate, dst, src, op)
}

func (a *Array[T]) run(v verb, box Box, data []T, op gex.Op) error {
	if err := a.check(v, box, len(data), op); err != nil {
		return err
	}
	b := a.batch()
	a.transfer(b, v, box, denseStrides(box, false), data, op)
	err := b.Wait(context.Background())
	if err != nil {
		return a.failure(v, box, err)
	}
	a.batches.Put(b)
	return nil
}

func (a *Array[T]) start(v verb, box Box, data []T, op gex.Op) gex.Event {
	if err := a.check(v, box, len(data), op); err != nil {
		return a.refused(err)
	}
	b := a.batch()
	defer a.batches.Put(b)
	a.transfer(b, v, box, denseStrides(box, false), data, op)
	event := rma.BatchOf(b).NamedEvent()
	if _, err := event.Peek(); err != nil {
		return a.refused(a.failure(v, box, err))
	}
	return gex.Event(event)
}

func (a *Array[T]) add(b *gex.Batch, v verb, box Box, data []T, op gex.Op) {
	if err := a.check(v, box, len(data), op); err != nil {
		rma.BatchOf(b).Fail(err)
		return
	}
	a.transfer(b, v, box, denseStrides(box, false), data, op)
}

// batch returns an empty one. They are kept because one that has sent a message has a table as long as the job.
func (a *Array[T]) batch() *gex.Batch {
	if b, ok := a.batches.Get().(*gex.Batch); ok {
		return b
	}
	return a.grid.team.Client().NewBatch()
}

// refused returns an Event with an error that Client.Close reports if the program never looks.
func (a *Array[T]) refused(err error) gex.Event {
	if a == nil || a.grid == nil {
		return gex.Event(engine.Failed(err))
	}
	return gex.Event(core(a.grid.team).Engine().Refused(err))
}

func (a *Array[T]) check(v verb, box Box, elements int, op gex.Op) error {
	err := a.usable()
	if err != nil {
		return fmt.Errorf("gex: %v of the patch %s: %w", v, box.String(), err)
	}
	err = cmp.Or(core(a.grid.team).Engine().OutsideHandler(), a.layout.check(box, elements))
	if err == nil && v == accumulate {
		err = checkAccumulate[T](op)
	}
	if err != nil {
		return a.failure(v, box, err)
	}
	return nil
}

func (a *Array[T]) failure(v verb, box Box, cause error) error {
	return fmt.Errorf("gex: %s: %w", a.name.patch(v, box), cause)
}

func (n *arrayName) patch(v verb, box Box) string {
	return fmt.Sprintf("%v of the patch %s of %s", v, box.String(), *n)
}

// Name implements rma.Namer, for a verb and then the Lo and the Hi of a box.
func (n *arrayName) Name(numbers []int) string {
	axes := len(numbers) / 2
	return n.patch(verb(numbers[0]), Box{numbers[1 : 1+axes], numbers[1+axes:]})
}

// transfer adds one that has been checked. strides are those of data.
func (a *Array[T]) transfer(b *gex.Batch, v verb, box Box, strides vector, data []T, op gex.Op) {
	if len(data) == 0 {
		return
	}
	var room [1 + 2*MaxAxes]int
	numbers := append(append(append(room[:0], int(v)), box.Lo...), box.Hi...)
	c := cutter{layout: a.layout, box: box, strides: strides}
	c.cut(0, func(p piece) {
		place, dims := a.cells.At(p.rank, p.offset), p.dims[:p.used]
		switch v {
		case get:
			for i, d := range dims {
				dims[i].DstStride, dims[i].SrcStride = d.SrcStride, d.DstStride
			}
			gex.GetStridedNBI(b, data[p.at:], place, dims...)
		case put:
			gex.PutStridedNBI(b, place, data[p.at:], dims...)
		case accumulate:
			accumulateStrided(b, place, data[p.at:], op, dims)
		}
		rma.BatchOf(b).Name(place.Rank(), &a.name, numbers...)
	})
}

// numbersOf returns the type of the numbers that make up a T, and how many do.
func numbersOf[T any]() (t simd.Type, count int) {
	switch reflect.TypeFor[T]().Kind() {
	case reflect.Complex64:
		return simd.Float32, 2
	case reflect.Complex128:
		return simd.Float64, 2
	}
	return elem.Of[T]().Number, 1
}

func checkAccumulate[T any](op gex.Op) error {
	t, count := numbersOf[T]()
	if rma.CheckAccumulate(t, op) != nil || count > 1 && op != gex.Sum {
		return fmt.Errorf("%v on %s: %w", op, elem.Of[T]().Name, errors.ErrUnsupported)
	}
	return nil
}

func accumulateStrided[T any](b *gex.Batch, dst gex.Ptr[T], src []T, op gex.Op, dims []gex.Dim) {
	t, count := numbersOf[T]()
	var room [1 + 2*MaxAxes]rma.Dim
	inNumbers := append(room[:0], rma.Dim{Count: count, DstStride: 1, SrcStride: 1})
	for _, d := range dims {
		inNumbers = append(inNumbers, rma.Dim{Count: d.Count, DstStride: count * d.DstStride, SrcStride: count * d.SrcStride})
	}
	rma.BatchOf(b).Accumulate(rma.AddrOf(dst), raw.Bytes(src), t, op, inNumbers...)
}
