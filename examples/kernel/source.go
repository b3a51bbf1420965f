package main

import (
	_ "embed"

	"github.com/gogex/gogex/mk"
)

//go:embed scale.ptx
var ptx string

// scale sets data[i] to data[i]*factor + i, for each i below n. Nothing else in the program depends on the class.
var scale = mk.KernelSource{
	Name: "scale",
	PTX:  ptx,
	HIP: `extern "C" __global__ void scale(unsigned *data, unsigned n, unsigned factor) {
		unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
		if (i < n) data[i] = data[i] * factor + i;
	}`,
	OpenCL: `__kernel void scale(__global uint *data, uint n, uint factor) {
		uint i = get_global_id(0);
		if (i < n) data[i] = data[i] * factor + i;
	}`,
	Go: func(_ mk.Grid, data []uint32, n, factor uint32) {
		for i := range n {
			data[i] = data[i]*factor + i
		}
	},
}
