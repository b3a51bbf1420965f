package mk

import (
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/numeric/simd"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A Grid is the shape of a launch, in x, y and z. OpenCL and Level Zero call a block a work-group, and a thread a
// work-item. Every count is at least 1, but a grid with no blocks in x is allowed, and runs nothing.
//
// The limits are the same on every class, so that a grid which runs on one runs on all. A block has at most 1,024
// threads, and 64 in z. A device or a kernel may allow fewer. There are at most 65,535 blocks in y and in z, and in x
// fewer than 2³¹ blocks and 2³² threads.
type Grid struct {
	_       struct{}
	Blocks  [3]int
	Threads [3]int // of each block
}

// Cover returns the grid of one dimension that has a thread for each of n elements, in blocks of the given size. The
// last block may have threads to spare. [Kernel.Launch] refuses the result if n is negative or threads is not positive.
func Cover(n, threads int) Grid {
	blocks := n
	if n > 0 && threads > 0 {
		blocks = (n-1)/threads + 1
	}
	return Grid{Blocks: [3]int{blocks, 1, 1}, Threads: [3]int{threads, 1, 1}}
}

const maxThreads = 1024

var largestGrid = Grid{Blocks: [3]int{math.MaxInt32, 65535, 65535}, Threads: [3]int{maxThreads, maxThreads, 64}}

// check takes the kernel's own limit on a block, or 0.
func (g Grid) check(most int) error {
	for i, axis := range "xyz" {
		if n, limit := g.Threads[i], largestGrid.Threads[i]; n < 1 || n > limit {
			return fmt.Errorf("the grid has %d threads to a block in %c: use 1 to %d", n, axis, limit)
		}
		if n, limit := g.Blocks[i], largestGrid.Blocks[i]; n < min(i, 1) || n > limit {
			return fmt.Errorf("the grid has %d blocks in %c: use 1 to %d", n, axis, limit)
		}
	}
	if most <= 0 || most > maxThreads {
		most = maxThreads
	}
	if n := g.Threads[0] * g.Threads[1] * g.Threads[2]; n > most {
		return fmt.Errorf("the grid has %d threads to a block, and the kernel can have %d", n, most)
	}
	if n := int64(g.Blocks[0]) * int64(g.Threads[0]); n > math.MaxUint32 {
		return fmt.Errorf("the grid has %d threads in x: use fewer than 2³²", n)
	}
	return nil
}

// Launch enqueues the kernel on a stream of its kind. It can be captured in a graph.
//
// An argument is a [Buf] on that kind, or any slice of one, which the kernel gets as a pointer to its first element.
// The stream keeps the buffer until it has passed the kernel. Any other argument is a value with no Go pointers, whose
// bytes are copied at the call. Give it the parameter's own type: an untyped constant is an int, of 8 bytes.
//
// The arguments are checked against as much of the parameters as the form tells. Nothing is enqueued if that fails.
func (k *Kernel) Launch(s *Stream, grid Grid, args ...any) error {
	if !k.valid() {
		return s.explain("launch on", errNoKernel)
	}
	if err := k.launch(s, grid, args); err != nil {
		return s.explain(fmt.Sprintf("launch of kernel %q on", k.name), err)
	}
	return nil
}

func (k *Kernel) launch(s *Stream, grid Grid, args []any) error {
	kind := k.block.kind
	switch {
	case !s.valid():
		return errNoStream
	case s.kind != kind:
		return fmt.Errorf("the kernel is loaded on another kind, %s: load it on the stream's", kind)
	}
	if err := grid.check(k.loaded.MaxThreads); err != nil {
		return err
	}
	if want := k.loaded.RequiredThreads; want != [3]int{} && grid.Threads != want {
		return fmt.Errorf("the grid has %v threads to a block, and the kernel requires %v", grid.Threads, want)
	}
	if want, known := k.arity(); known && len(args) != want {
		return fmt.Errorf("it has %d parameter(s), and was given %d argument(s)", want, len(args))
	}
	launch := KernelLaunchArgs{Device: kind.device, Stream: s.queue, Kernel: k.loaded.State, Grid: grid}
	launch.Arguments = make([]KernelArgument, len(args))
	uses := append(make([]rawBuf, 0, 1+len(args)), k.block.buf(0, 0))
	for i, arg := range args {
		a, err := describe(arg)
		if err == nil {
			launch.Arguments[i], err = k.accept(i, a)
		}
		if err != nil {
			return fmt.Errorf("argument %d: %w", i, err)
		}
		if a.sort == BufArguments {
			uses = append(uses, a.buf)
		}
	}
	if k.function != nil {
		launch.Run = k.function.bind(grid, args)
	}
	run := func() error {
		if grid.Blocks[0] == 0 {
			return nil
		}
		err := kind.class.KernelLaunch(launch)
		if unsupported(err) {
			return errors.New(err.Error()) // the host cannot do it instead, and the stream must not try that
		}
		return err
	}
	return s.submit(work{uses: uses, device: run, host: run})
}

func (k *Kernel) arity() (n int, known bool) {
	if k.function != nil {
		return len(k.function.parameters), true
	}
	return len(k.loaded.Parameters), k.loaded.Described
}

// An argument is one that some kernel could take.
type argument struct {
	value reflect.Value
	sort  ArgumentSorts
	buf   rawBuf
	typ   reflect.Type // of the value, or of the buffer's elements
}

// anyBuf is a Buf of any element type.
type anyBuf interface{ untyped() (rawBuf, reflect.Type) }

func (b Buf[T]) untyped() (rawBuf, reflect.Type) { return b.raw(), reflect.TypeFor[T]() }

func describe(arg any) (argument, error) {
	a := argument{value: reflect.ValueOf(arg), typ: reflect.TypeOf(arg), sort: CompositeArguments}
	switch v := a.value; {
	case arg == nil || v.Kind() == reflect.Pointer || v.Kind() == reflect.Slice:
		return a, fmt.Errorf("a kernel cannot take a %T: pass an mk.Buf, or a value with no Go pointers", arg)
	case v.CanInt() || v.CanUint() || v.Kind() == reflect.Bool:
		a.sort = IntegerArguments
	case v.CanFloat():
		a.sort = FloatArguments
	}
	if b, ok := arg.(anyBuf); ok {
		a.sort = BufArguments
		a.buf, a.typ = b.untyped()
	}
	return a, elem.OfType(a.typ).Err
}

func (a argument) String() string {
	if a.sort == BufArguments {
		return fmt.Sprintf("a Buf of %s", a.typ)
	}
	return fmt.Sprintf("a value of type %s (%d bytes)", a.typ, a.typ.Size())
}

// accept checks an argument for the parameter at an index.
func (k *Kernel) accept(index int, a argument) (_ KernelArgument, err error) {
	switch {
	case k.function != nil:
		if !k.function.takes(index, a) {
			return KernelArgument{}, fmt.Errorf("it is %v, and the parameter is %s", a, k.function.parameters[index])
		}
	case k.loaded.Described:
		if p := k.loaded.Parameters[index]; !p.takes(a) {
			return KernelArgument{}, fmt.Errorf("it is %v, and the parameter is %s", a, p.Type)
		}
	}
	if a.sort != BufArguments {
		copied := reflect.New(a.typ)
		copied.Elem().Set(a.value)
		return KernelArgument{Value: raw.At(copied.UnsafePointer(), int(a.typ.Size()))}, nil
	}
	if a.buf.Kind() != k.block.kind {
		return KernelArgument{}, fmt.Errorf("the buffer is on another kind, %s: copy it to the kernel's", a.buf.Kind())
	}
	span, err := a.buf.checkedSpan()
	if span.Offset != 0 && k.loaded.NoOffsets != nil {
		err = fmt.Errorf("the kernel takes a buffer only from the start of its allocation: %w", k.loaded.NoOffsets)
	}
	return KernelArgument{Buf: span}, err
}

func (p Parameter) takes(a argument) bool {
	if a.sort != BufArguments {
		return p.Takes&a.sort != 0 && (p.Bytes == 0 || p.Bytes == int(a.typ.Size()))
	}
	has, want := elem.OfType(a.typ).Number, simd.Type(p.Element)
	alike := has == simd.Invalid || want == simd.Invalid || has == want || has.Integer() && want.Integer() && has.Size() == want.Size()
	return p.Takes&BufArguments != 0 && alike
}
