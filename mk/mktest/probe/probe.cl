// Sets dst[i] to src[i]*factor + i, where i numbers the threads of all three dimensions and is below n.
__kernel void probe(__global uint *dst, uint factor, __global const uint *src, ulong n) {
  ulong i = (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0);
  if (i < n) dst[i] = src[i] * factor + (uint)i;
}
