package main

import (
	_ "embed"

	"github.com/gogex/gogex/mk"
)

//go:embed multiply.ptx
var ptx string

// body is the same in HIP and OpenCL C.
const body = `
	if (at >= n) return;
	unsigned row = at / columns;
	float sum = 0;
	for (unsigned i = 0; i < depth; i++) sum += x[row * depth + i] * w[(which[row] * depth + i) * columns + at % columns];
	y[at] = sum;
}`

// multiply sets each row of y to that row of x times a matrix of its own: the one in w that which names. A matrix is
// depth by columns, and y has n elements.
var multiply = mk.KernelSource{
	Name: "multiply",
	PTX:  ptx,
	HIP: `extern "C" __global__ void multiply(float *y, float *x, float *w, unsigned *which,
			unsigned n, unsigned depth, unsigned columns) {
		unsigned at = blockIdx.x * blockDim.x + threadIdx.x;` + body,
	OpenCL: `__kernel void multiply(__global float *y, __global float *x, __global float *w, __global uint *which,
			uint n, uint depth, uint columns) {
		uint at = get_global_id(0);` + body,
	Go: func(_ mk.Grid, y, x, w []float32, which []uint32, n, depth, columns uint32) {
		for at := range n {
			row, sum := at/columns, float32(0)
			for i := range depth {
				sum += x[row*depth+i] * w[(which[row]*depth+i)*columns+at%columns]
			}
			y[at] = sum
		}
	},
}
