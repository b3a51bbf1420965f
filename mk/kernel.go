package mk

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/gogex/gogex/internal/core/errs"
)

// A KernelSource is one kernel of the program's own, in a form for each class that it is to run on. The forms have the
// same parameters, with a pointer or a slice for each [Buf]. It will gain fields: write literals with keys.
type KernelSource struct {
	_ [0]func() // fields will be added, and need not be comparable

	Name string // of the entry point, in every form

	PTX    string // for cuda
	HIP    string // for hip: source for hiprtc, in which the kernel is extern "C"
	OpenCL string // for opencl: OpenCL C
	SPIRV  []byte // for ze: a module with 64-bit addresses

	// Go is for emu and [Host]. It is a function of a [Grid] and the kernel's parameters, which may return an error:
	//
	//	func(g mk.Grid, data []float32, n uint32)
	//
	// It is called once for a launch, and does the work of the whole grid. Its slices are the buffers' own memory until it
	// returns, so it may wait with sync/atomic for a word that another rank sets. It must not wait for its own stream. An
	// error or a panic fails the stream.
	Go any
}

// A KernelForm is the name of one of the forms in a [KernelSource].
type KernelForm string

// The forms that a class may take.
const (
	FormPTX    KernelForm = "PTX"
	FormHIP    KernelForm = "HIP"
	FormOpenCL KernelForm = "OpenCL"
	FormSPIRV  KernelForm = "SPIRV"
	FormGo     KernelForm = "Go"
)

// code returns a form other than Go. Compilers end their text with a NUL, which is dropped.
func (s KernelSource) code(form KernelForm) []byte {
	if form == FormSPIRV {
		return s.SPIRV
	}
	text := map[KernelForm]string{FormPTX: s.PTX, FormHIP: s.HIP, FormOpenCL: s.OpenCL}[form]
	return []byte(strings.TrimRight(text, "\x00"))
}

// A Kernel is a program's own code, loaded on a kind. Any goroutine may launch it, on any of the kind's streams.
type Kernel struct {
	name     string
	block    *block // so that streams borrow it, and the kind gives it back, as they do a buffer
	loaded   LoadedKernel
	function *goKernel // if that is its form
}

var (
	kernelName  = regexp.MustCompile(`^[A-Za-z_$][A-Za-z0-9_$]*$`)
	errNoKernel = errors.New("nil kernel: use the result of LoadKernel")
)

// LoadKernel compiles and loads the form of a kernel that the kind's class takes. The result lasts until its Close or
// the kind's. If the source lacks that form, or the class takes none, the error wraps [errors.ErrUnsupported]. An error
// of compilation ends with the compiler's log.
//
// On CUDA and HIP it may wait for every stream of the device, as [Buf.Free] does. So load kernels before enqueuing work
// that waits for this rank's later calls.
func (k *Kind) LoadKernel(source KernelSource) (*Kernel, error) {
	kernel, err := k.loadKernel(source)
	if err != nil {
		return nil, k.explain(fmt.Sprintf("load kernel %q on", source.Name), err)
	}
	return kernel, nil
}

func (k *Kind) loadKernel(source KernelSource) (_ *Kernel, err error) {
	if err := k.enter(); err != nil {
		return nil, err
	}
	defer k.leave()
	c, kernel := k.class, &Kernel{name: source.Name}
	code := source.code(c.KernelForm)
	switch {
	case c.KernelLaunch == nil:
		err = c.lacks("KernelLaunch")
	case !kernelName.MatchString(source.Name):
		err = errors.New("the source's Name is not an identifier")
	case c.KernelForm == FormGo && source.Go != nil:
		kernel.function, err = newGoKernel(source.Name, source.Go)
	case len(code) == 0:
		err = fmt.Errorf("%w: class %s takes the form KernelSource.%s, which is empty", errors.ErrUnsupported, c.Name, c.KernelForm)
	}
	if err == nil && c.KernelLoad != nil {
		k.flushDeferred()
		kernel.loaded, err = c.KernelLoad(KernelLoadArgs{Device: k.device, Name: source.Name, Code: code})
	}
	if err != nil {
		return nil, err
	}
	kernel.block = &block{kind: k, owner: k, origin: ofKernel, memory: Memory{State: kernel.loaded.State}}
	k.keep(kernel.block)
	return kernel, nil
}

func (k *Kernel) valid() bool { return k != nil && k.block != nil }

// Close waits for the streams that have launched the kernel, as [Buf.Free] does, and unloads it. Keep a kernel for as
// long as a graph that has captured it. Close may be repeated.
func (k *Kernel) Close() error {
	if !k.valid() {
		return nil
	}
	if err := k.block.free(); !errors.Is(err, errs.ErrClosed) {
		return k.block.kind.explain(fmt.Sprintf("close kernel %q on", k.name), err)
	}
	return nil
}

// unloadKernel gives back the block of a kernel.
func (k *Kind) unloadKernel(b *block) error {
	if k.class.KernelLoad == nil {
		return nil
	}
	return undo(k.class.KernelUnload, k.device, b.memory.State)
}
