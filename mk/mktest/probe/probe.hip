// As probe.cl.
extern "C" __global__ void probe(unsigned *dst, unsigned factor, const unsigned *src, unsigned long long n) {
  unsigned x = blockIdx.x * blockDim.x + threadIdx.x, width = gridDim.x * blockDim.x;
  unsigned y = blockIdx.y * blockDim.y + threadIdx.y, height = gridDim.y * blockDim.y;
  unsigned z = blockIdx.z * blockDim.z + threadIdx.z;
  unsigned i = (z * height + y) * width + x;
  if (i < n) dst[i] = src[i] * factor + i;
}
