package opencl

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/gogex/gogex/internal/device/kernels"
	"github.com/gogex/gogex/internal/sys/dl"
	"github.com/gogex/gogex/mk"
)

const (
	// groupItems is the size of a work-group, where the device allows it. PoCL compiles a kernel anew for each size.
	groupItems = 256
	// maxGroups keeps a launch within every driver's limits. The kernels loop over what remains.
	maxGroups = 1<<16 - 1
	// itemVectors spreads the cost of a work-item's start, which is high on a CPU.
	itemVectors = 4
)

// A program is the kernels, as compiled for a device.
type program struct {
	handle  uintptr // 0 if there is none
	device  device
	onCPU   bool
	types   []mk.NumberType // those for which the device gives the host's bits
	failure error           // why it has no types
}

// built returns the context's program. After a failure, the next stream tries again.
func (c *deviceContext) built() *program {
	c.building.Lock()
	defer c.building.Unlock()
	if c.program == nil || c.program.failure != nil {
		p := &program{device: c.device, onCPU: c.isCPU()}
		dl.KeepSignalHandlers(func() { p.failure = p.build(c.handle) })
		c.program = p
	}
	return c.program
}

func (p *program) build(context uintptr) error {
	options, float64s := "-cl-std=CL1.2 -w -DGOGEX_BUFFER_OFFSETS", p.device.exact(clDeviceDoubleFPConfig)
	if !float64s {
		options += " -DGOGEX_NO_FLOAT64"
	}
	if p.onCPU {
		options += " -DGOGEX_CPU"
	}
	handle, err := compile(context, p.device.id, kernels.Source(), options)
	if err == nil {
		p.handle, p.types = handle, kernels.ExactTypes(p.device.exact(clDeviceSingleFPConfig), float64s)
	}
	return err
}

// compile returns a cl_program that has been built.
func compile(context, id uintptr, source, options string) (uintptr, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	text := pin(&pins, dl.CString(source))
	handle, err := cl.createProgramWithSource.create(context, 1, uintptr(unsafe.Pointer(&text)), 0)
	if err != nil {
		return 0, err
	}
	err = cl.buildProgram.call(handle, 1, uintptr(unsafe.Pointer(&id)),
		uintptr(unsafe.Pointer(dl.CString(options))), 0, 0)
	if err != nil {
		log, _ := infoText(&cl.getProgramBuildInfo, handle, id, clProgramBuildLog)
		return 0, errors.Join(fmt.Errorf("%w\n%s", err, log), cl.releaseProgram.call(handle))
	}
	return handle, nil
}

func (p *program) release() error {
	if p == nil || p.handle == 0 {
		return nil
	}
	return cl.releaseProgram.call(p.handle)
}

// A kernel is a cl_kernel, with the size of its work-groups.
type kernel struct{ handle, items uintptr }

func (p *program) newKernel(name string) (kernel, error) {
	handle, err := cl.createKernel.create(p.handle, uintptr(unsafe.Pointer(dl.CString(name))))
	if err != nil {
		return kernel{}, err
	}
	k := kernel{handle: handle}
	most, kernelErr := info[uintptr](&cl.getKernelWorkGroupInfo, handle, p.device.id, clKernelWorkGroupSize)
	widths, err := infoList[uintptr](&cl.getDeviceInfo, p.device.id, clDeviceMaxWorkItemSizes)
	if err = cmp.Or(kernelErr, err); err != nil {
		return kernel{}, errors.Join(err, k.release())
	}
	k.items = min(groupItems, most, widths[0])
	return k, nil
}

func (k kernel) release() error { return cl.releaseKernel.call(k.handle) }

func reduce(a mk.ReduceArgs) error {
	for i, source := range a.Sources {
		if apart, same := distance(a.Dst, source); same && apart > 0 && apart < a.Dst.Bytes {
			return fmt.Errorf("the destination overlaps source %d without being it", i)
		}
	}
	s := streamOf(a.Stream)
	if !slices.Contains(s.program.types, a.Type) {
		return errors.Join(errors.ErrUnsupported, s.program.failure)
	}
	buffers, scalars := kernels.Arguments(a)
	return s.launch(kernels.Name(a.Type, a.Op), buffers[:], scalars)
}

// launch enqueues a kernel with a grid that suits the first buffer.
func (s *stream) launch(name string, buffers []mk.Span, scalars [2]uint64) error {
	return s.launchGrid(name, buffers, scalars[:], func(items int) int {
		return kernels.Blocks(buffers[0].Bytes, itemVectors*items, maxGroups)
	})
}

// launchGrid enqueues a kernel. groups returns how many work-groups it gets, given their size.
func (s *stream) launchGrid(name string, buffers []mk.Span, scalars []uint64, groups func(items int) int) (err error) {
	k, ok := s.kernels[name]
	if !ok {
		if k, err = s.program.newKernel(name); err != nil {
			return err
		}
		s.kernels[name] = k
	}
	values := make([]uint64, 0, 2*len(buffers)+len(scalars))
	for _, b := range buffers {
		values = append(values, uint64(bufferOf(b.Memory)), uint64(b.Offset))
	}
	values = append(values, scalars...)
	for i := range values {
		err := cl.setKernelArg.call(k.handle, uintptr(i), unsafe.Sizeof(values[i]), uintptr(unsafe.Pointer(&values[i])))
		if err != nil {
			return err
		}
	}
	grid := [2]uintptr{uintptr(groups(int(k.items))) * k.items, k.items}
	return s.queue.start(cl.enqueueNDRangeKernel.call(uintptr(s.queue), k.handle, 1, 0,
		uintptr(unsafe.Pointer(&grid[0])), uintptr(unsafe.Pointer(&grid[1])), 0, 0, 0))
}
