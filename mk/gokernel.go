package mk

import (
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"

	"github.com/gogex/gogex/internal/numeric/elem"
	"github.com/gogex/gogex/internal/sys/raw"
)

// A goKernel is a kernel in the form Go.
type goKernel struct {
	name       string
	function   reflect.Value
	parameters []reflect.Type // after the grid
}

func newGoKernel(name string, function any) (*goKernel, error) {
	f, t := reflect.ValueOf(function), reflect.TypeOf(function)
	if t.Kind() != reflect.Func || t.IsVariadic() || t.NumIn() == 0 || t.In(0) != reflect.TypeFor[Grid]() ||
		t.NumOut() > 1 || t.NumOut() == 1 && t.Out(0) != reflect.TypeFor[error]() {
		return nil, fmt.Errorf("KernelSource.Go is a %s: give a function of an mk.Grid and the kernel's parameters, "+
			"which returns nothing or an error", t)
	}
	if f.IsNil() {
		return nil, errors.New("KernelSource.Go is a nil function")
	}
	k := &goKernel{name: name, function: f, parameters: slices.Collect(t.Ins())[1:]}
	for i, p := range k.parameters {
		if p.Kind() == reflect.Slice {
			p = p.Elem()
		}
		if err := elem.OfType(p).Err; err != nil {
			return nil, fmt.Errorf("parameter %d must be a slice, for a Buf, or a value: %w", i, err)
		}
	}
	return k, nil
}

func (k *goKernel) takes(index int, a argument) bool {
	p := k.parameters[index]
	if a.sort == BufArguments {
		return p.Kind() == reflect.Slice && p.Elem() == a.typ
	}
	return p == a.typ
}

// bind returns [KernelLaunchArgs.Run] for arguments that the kernel takes.
func (k *goKernel) bind(grid Grid, args []any) func(memory [][]byte) error {
	in := append(make([]reflect.Value, 0, 1+len(args)), reflect.ValueOf(grid))
	for _, arg := range args {
		in = append(in, reflect.ValueOf(arg))
	}
	return func(memory [][]byte) error {
		for i, p := range k.parameters {
			if p.Kind() != reflect.Slice {
				continue
			}
			if in[1+i] = reflect.Zero(p); len(memory[i]) > 0 {
				in[1+i] = reflect.SliceAt(p.Elem(), raw.Data(memory[i]), len(memory[i])/int(p.Elem().Size()))
			}
		}
		ended := make(chan error, 1)
		go k.call(in, ended)
		if err := <-ended; err != nil {
			return fmt.Errorf("kernel %q: %w", k.name, err)
		}
		return nil
	}
}

// call has a goroutine to itself, so that the stream outlives a kernel that calls t.Fatal.
func (k *goKernel) call(in []reflect.Value, ended chan<- error) {
	err := errors.New("it ended its goroutine")
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it panicked: %v\n%s", cause, debug.Stack())
		}
		ended <- err
	}()
	out := k.function.Call(in)
	if err = nil; len(out) == 1 {
		err, _ = out[0].Interface().(error)
	}
}

func launchOnHost(args KernelLaunchArgs) error {
	memory := make([][]byte, len(args.Arguments))
	for i, a := range args.Arguments {
		memory[i] = a.Buf.Host()
	}
	return args.Run(memory)
}
