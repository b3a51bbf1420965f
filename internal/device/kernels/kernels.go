// Package kernels holds the kernels of every device class: one source, and what it compiles to. The reductions give the
// bits that package simd gives, NaN payloads aside, on any device that keeps denormals and rounds to nearest even. In
// OpenCL and SPIR-V they need no compiler option for that, and do not use the device's float32 division.
//
// The head of dialect.h gives the source's macros.
package kernels

//go:generate bash generate.sh

import (
	"embed"
	"strings"
	"sync"
)

//go:embed *.h
var headers embed.FS

// Source returns the kernels in CUDA, HIP, OpenCL C and C++ at once. It includes no header.
var Source = sync.OnceValue(func() string { return join("kernels.h") })

// join returns a header with those that it includes in place.
func join(name string) string {
	text, err := headers.ReadFile(name)
	if err != nil {
		panic(err)
	}
	var joined strings.Builder
	for line := range strings.Lines(string(text)) {
		if included, ok := strings.CutPrefix(line, "#include "); ok {
			line = join(strings.Trim(included, "\"\r\n"))
		}
		joined.WriteString(line)
	}
	return joined.String()
}

// PTX is Source for sm_70 and later. It does not end in NUL.
//
//go:embed kernels.ptx
var PTX string

// SPIRV is Source as a SPIR-V 1.0 module with 64-bit addresses.
//
//go:embed kernels.spv
var SPIRV []byte

// SPIRVNoFloat64 is SPIRV without the float64 kernels, for devices that lack the type.
//
//go:embed kernels_no_float64.spv
var SPIRVNoFloat64 []byte
