package opencl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/gogex/gogex/internal/device/vendorlib"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/internal/sys/raw"
	"github.com/gogex/gogex/mk"
)

// An ownKernel is the state of a program's kernel.
type ownKernel struct {
	program uintptr
	handles vendorlib.Pool
	// noOffsets is nil if each buffer's argument is followed by its offset. Otherwise it is why that cannot be.
	noOffsets error
}

// buildKernel makes one handle, so that a wrong name shows.
func (c *deviceContext) buildKernel(source, name string) (k *ownKernel, err error) {
	k = new(ownKernel)
	dl.KeepSignalHandlers(func() { k.program, err = compile(c.handle, c.id, source, "-cl-kernel-arg-info") })
	if err != nil {
		return nil, err
	}
	k.handles.Destroy = func(handle uintptr) error { return cl.releaseKernel.call(handle) }
	k.handles.New = func() (uintptr, error) {
		return cl.createKernel.create(k.program, uintptr(unsafe.Pointer(dl.CString(name))))
	}
	if err = k.handles.With(func(uintptr) error { return nil }); vendorlib.HasCode(err, clInvalidKernelName) {
		err = fmt.Errorf("the code has no such kernel: %w", err)
	}
	if err != nil {
		return nil, errors.Join(err, k.unload())
	}
	return k, nil
}

func (k *ownKernel) unload() error {
	return cmp.Or(k.handles.Close(), cl.releaseProgram.call(k.program))
}

// loadKernel builds the source once to learn the kernel's parameters, and again to give its pointers offsets.
func loadKernel(a mk.KernelLoadArgs) (loaded mk.LoadedKernel, err error) {
	c, source := kindOf(a.Device).deviceContext, string(a.Code)
	k, err := c.buildKernel(source, a.Name)
	if err != nil {
		return loaded, err
	}
	s := signature{name: a.Name}
	if err := k.handles.With(func(handle uintptr) error { return s.read(handle, c.id) }); err != nil {
		return loaded, errors.Join(err, k.unload())
	}
	if slices.ContainsFunc(s.parameters, parameter.pointer) {
		var shifting *ownKernel
		source, name, err := s.withOffsets(source)
		if err == nil {
			shifting, err = c.buildKernel(source, name)
		}
		if k.noOffsets = err; err == nil {
			if err := k.unload(); err != nil {
				return loaded, errors.Join(err, shifting.unload())
			}
			k = shifting
		}
	}
	err = k.handles.With(func(handle uintptr) error {
		most, err := info[uintptr](&cl.getKernelWorkGroupInfo, handle, c.id, clKernelWorkGroupSize)
		loaded = mk.LoadedKernel{State: k, MaxThreads: int(most), NoOffsets: k.noOffsets, Described: true}
		return err
	})
	if err != nil {
		return loaded, errors.Join(err, k.unload())
	}
	for i, threads := range s.group {
		loaded.RequiredThreads[i] = int(threads)
	}
	for _, p := range s.parameters {
		loaded.Parameters = append(loaded.Parameters, p.describe())
	}
	return loaded, nil
}

// A signature is what the driver says of a kernel.
type signature struct {
	name       string
	parameters []parameter
	group      [3]uintptr // the size that its attribute requires, or zeros
	localBytes uint64
}

type parameter struct {
	space string // of what it points to; empty for a value
	typ   string
}

func (p parameter) pointer() bool { return p.space != "" }

func (s *signature) read(handle, device uintptr) error {
	count, countErr := info[uint32](&cl.getKernelInfo, handle, clKernelNumArgs)
	var groupErr, err error
	s.group, groupErr = info[[3]uintptr](&cl.getKernelWorkGroupInfo, handle, device, clKernelCompileWorkGroupSize)
	s.localBytes, err = info[uint64](&cl.getKernelWorkGroupInfo, handle, device, clKernelLocalMemSize)
	if err = cmp.Or(countErr, groupErr, err); err != nil {
		return err
	}
	for i := range uintptr(count) {
		space, spaceErr := info[uint32](&cl.getKernelArgInfo, handle, i, clKernelArgAddressQualifier)
		typ, err := infoText(&cl.getKernelArgInfo, handle, i, clKernelArgTypeName)
		p := parameter{typ: typ}
		switch err = cmp.Or(spaceErr, err); {
		case err != nil:
			return err
		case space == clKernelArgAddressLocal:
			return fmt.Errorf("parameter %d points to local memory: declare that within the kernel", i)
		case typ == "sampler_t" || strings.HasPrefix(typ, "image") && strings.HasSuffix(typ, "_t"):
			return fmt.Errorf("parameter %d is of type %s, which no argument has", i, typ)
		case space == clKernelArgAddressGlobal:
			p.space = "__global"
		case space == clKernelArgAddressConstant:
			p.space = "__constant"
		}
		s.parameters = append(s.parameters, p)
	}
	return nil
}

var scalars = map[string]mk.NumberType{
	"char": mk.TypeInt8, "uchar": mk.TypeUint8, "short": mk.TypeInt16, "ushort": mk.TypeUint16, "int": mk.TypeInt32,
	"uint": mk.TypeUint32, "long": mk.TypeInt64, "ulong": mk.TypeUint64, "half": mk.TypeFloat16, "float": mk.TypeFloat32,
	"double": mk.TypeFloat64,
}

// vectorRoom is how many components a vector has room for, by the end of its type's name.
var vectorRoom = map[string]int{"2": 2, "3": 4, "4": 4, "8": 8, "16": 16}

// describe leaves a struct or a typedef to the driver.
func (p parameter) describe() mk.Parameter {
	described := mk.Parameter{Type: p.typ, Takes: mk.ValueArguments}
	component := strings.TrimRight(p.typ, "0123456789*")
	t, known := scalars[component]
	switch suffix := p.typ[len(component):]; {
	case p.pointer():
		// Bytes and shorts also stand for untyped memory and for halves.
		if described.Takes = mk.BufArguments; known && suffix == "*" && t.Size() > 2 {
			described.Element = t
		}
	case !known:
	case suffix != "":
		described.Bytes = t.Size() * vectorRoom[suffix]
	case t == mk.TypeFloat32 || t == mk.TypeFloat64:
		described.Takes, described.Bytes = mk.FloatArguments, t.Size()
	case t.Size() == 2:
		described.Bytes = 2
	default:
		described.Takes, described.Bytes = mk.IntegerArguments, t.Size()
	}
	return described
}

func launchKernel(a mk.KernelLaunchArgs) error {
	k, q := a.Kernel.(*ownKernel), streamOf(a.Stream).queue
	var global, local [3]uintptr
	for i, threads := range a.Grid.Threads {
		global[i], local[i] = uintptr(a.Grid.Blocks[i]*threads), uintptr(threads)
	}
	return k.handles.With(func(handle uintptr) error {
		var next uintptr
		set := func(value []byte) error {
			next++
			return cl.setKernelArg.call(handle, next-1, uintptr(len(value)), uintptr(unsafe.Pointer(&value[0])))
		}
		for i, argument := range a.Arguments {
			var err error
			switch buffer, offset := bufferOf(argument.Buf.Memory), uint64(argument.Buf.Offset); {
			case argument.Value != nil:
				err = set(argument.Value)
			case k.noOffsets == nil:
				err = cmp.Or(set(raw.BytesOf(&buffer)), set(raw.BytesOf(&offset)))
			default: // Launch has refused any offset
				err = set(raw.BytesOf(&buffer))
			}
			if err != nil {
				return fmt.Errorf("argument %d: %w", i, err)
			}
		}
		return q.start(cl.enqueueNDRangeKernel.call(uintptr(q), handle, 3, 0,
			uintptr(unsafe.Pointer(&global)), uintptr(unsafe.Pointer(&local)), 0, 0, 0))
	})
}
