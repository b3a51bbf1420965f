package mk

// KernelLoadArgs is the argument of [Class.KernelLoad].
type KernelLoadArgs struct {
	_      struct{}
	Device Device
	Name   string // an identifier
	Code   []byte // the form that the class takes, which must not be changed. It is empty only for Go
}

// A LoadedKernel is what a class has made of a [KernelSource].
type LoadedKernel struct {
	_     struct{}
	State any // for the class's own use, such as a handle
	// MaxThreads is the most that a block may have, or 0 if only the limits of [Grid] apply.
	MaxThreads int
	// RequiredThreads is the only [Grid.Threads] that the kernel runs with, or zeros if it requires none.
	RequiredThreads [3]int
	// NoOffsets, if it is not nil, is why each buffer must start where its allocation does. [Kernel.Launch] refuses others.
	NoOffsets error
	// Described says that Parameters is known. [Kernel.Launch] then checks its arguments against it.
	Described  bool
	Parameters []Parameter
}

// A Parameter is what a class knows of one parameter of a kernel.
type Parameter struct {
	_       struct{}
	Type    string // as the source spells it, for messages
	Takes   ArgumentSorts
	Bytes   int        // of an argument that is not a Buf; 0 if that is not known
	Element NumberType // of a Buf, whatever its sign; 0 for any type
}

// ArgumentSorts is a set of the sorts of argument that a kernel is launched with. Combine them with |.
type ArgumentSorts uint8

// The sorts of argument.
const (
	BufArguments       ArgumentSorts = 1 << iota
	IntegerArguments                 // and bools
	FloatArguments                   // float32 and float64
	CompositeArguments               // arrays, structs and complex numbers. Float16 and BFloat16 are structs

	ValueArguments = IntegerArguments | FloatArguments | CompositeArguments
)

// A KernelArgument is a buffer or a value.
type KernelArgument struct {
	_     struct{}
	Buf   Span   // on the device, and perhaps empty, if Value is nil
	Value []byte // which is not empty
}

// KernelLaunchArgs is the argument of [Class.KernelLaunch].
type KernelLaunchArgs struct {
	_         struct{}
	Device    Device
	Stream    any  // nil if the class has no StreamCreate: the kernel is then to end before the hook returns
	Kernel    any  // [LoadedKernel.State]
	Grid      Grid // within its limits, and not empty
	Arguments []KernelArgument
	// Run is for the form Go. It calls the function, given the memory of each buffer at its argument's index.
	Run func(memory [][]byte) error
}
