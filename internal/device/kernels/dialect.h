// What differs between CUDA, HIP, OpenCL C and the host's C++. The headers of this folder include nothing: a compiler
// gets them joined, in the order of kernels.h.
//
//   GOGEX_BUFFER_OFFSETS  in OpenCL, each pointer is followed by a uint64 offset in bytes
//   GOGEX_CPU             in OpenCL, the device is a CPU
//   GOGEX_NO_FLOAT64      leaves out the float64 kernels
//   GOGEX_HOST            makes plain functions: set gogex_place, and call once for each thread

typedef unsigned char gogex_u8;
typedef unsigned short gogex_u16;
typedef int gogex_i32;
typedef long gogex_i64;
typedef unsigned int gogex_u32;
typedef unsigned long gogex_u64;

#if defined(GOGEX_HOST)
static struct { gogex_u32 thread, threads, block, blocks; } gogex_place;
#define GOGEX_KERNEL static inline
#define GOGEX_FUNCTION static inline
#define GOGEX_BOUNDS(threads)
#define GOGEX_GLOBAL
#define GOGEX_THREAD gogex_place.thread
#define GOGEX_THREADS gogex_place.threads
#define GOGEX_BLOCK gogex_place.block
#define GOGEX_BLOCKS gogex_place.blocks
#elif defined(__OPENCL_C_VERSION__)
#define GOGEX_OPENCL
#ifndef GOGEX_NO_FLOAT64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define GOGEX_KERNEL __kernel
#define GOGEX_FUNCTION static inline __attribute__((always_inline))
#define GOGEX_GLOBAL __global
#define GOGEX_THREAD get_local_id(0)
#define GOGEX_THREADS get_local_size(0)
#define GOGEX_BLOCK get_group_id(0)
#define GOGEX_BLOCKS get_num_groups(0)
#else
#define GOGEX_KERNEL extern "C" __attribute__((global))
#define GOGEX_FUNCTION static inline __attribute__((device, always_inline))
#define GOGEX_GLOBAL __attribute__((address_space(1)))
#ifdef __HIP__
#define GOGEX_BOUNDS(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define GOGEX_THREAD ((gogex_u32)threadIdx.x)
#define GOGEX_THREADS ((gogex_u32)blockDim.x)
#define GOGEX_BLOCK ((gogex_u32)blockIdx.x)
#define GOGEX_BLOCKS ((gogex_u32)gridDim.x)
#else
#define GOGEX_PTX
#define GOGEX_BOUNDS(threads) __attribute__((launch_bounds(threads)))
// The compiler may not move these, and so cannot fill the registers with all that inner loops derive from them.
#define GOGEX_REGISTER(name)                                   \
  ({                                                           \
    gogex_u32 value;                                           \
    asm volatile("mov.u32 %0, %%" #name ".x;" : "=r"(value));  \
    value;                                                     \
  })
#define GOGEX_THREAD GOGEX_REGISTER(tid)
#define GOGEX_THREADS GOGEX_REGISTER(ntid)
#define GOGEX_BLOCK GOGEX_REGISTER(ctaid)
#define GOGEX_BLOCKS GOGEX_REGISTER(nctaid)
#endif
#endif

#define GOGEX_GRID_THREAD ((gogex_u64)GOGEX_BLOCK * GOGEX_THREADS + GOGEX_THREAD)
#define GOGEX_GRID_THREADS ((gogex_u64)GOGEX_BLOCKS * GOGEX_THREADS)

// Loops stay as they are written, since a driver compiles all of this whenever a program starts.
#ifdef GOGEX_HOST
#define GOGEX_ROLLED
#define GOGEX_UNROLLED
#else
#define GOGEX_ROLLED _Pragma("unroll 1")
#define GOGEX_UNROLLED _Pragma("unroll")
#endif

typedef GOGEX_GLOBAL char *gogex_address;
#define GOGEX_AT(T, address) (*(GOGEX_GLOBAL T *)(address))

#ifdef GOGEX_BUFFER_OFFSETS
#define GOGEX_PARAMETER(p) gogex_address p, gogex_u64 p##_offset
#define GOGEX_ARGUMENT(p) (p + p##_offset)
#else
#define GOGEX_PARAMETER(p) gogex_address p
#define GOGEX_ARGUMENT(p) p
#endif

// Vectors have 16 bytes. Comparing them gives lanes of all ones or zeros.
#ifdef GOGEX_OPENCL
#define GOGEX_VECTOR(name, T, native) \
  typedef native name;                \
  GOGEX_FUNCTION name name##_of(uint4 bits) { return as_##native(bits); }
#define GOGEX_BITS(v) as_uint4(v)
#define GOGEX_OF_2(V, a, b) ((V)(a, b))
#define GOGEX_OF_4(V, a, b, c, d) ((V)(a, b, c, d))
#define GOGEX_ZERO(V) ((V)(0))
#define GOGEX_LANE(v, i) (v).s##i
#else
#define GOGEX_VECTOR(name, T, native)              \
  typedef T name __attribute__((vector_size(16))); \
  GOGEX_FUNCTION name name##_of(gogex_u32x4 bits) { return (name)bits; }
#define GOGEX_BITS(v) ((gogex_u32x4)(v))
#define GOGEX_OF_2(V, a, b) (V{a, b})
#define GOGEX_OF_4(V, a, b, c, d) (V{a, b, c, d})
#define GOGEX_ZERO(V) (V{0})
#define GOGEX_LANE(v, i) (v)[i]
#endif

GOGEX_VECTOR(gogex_u32x4, gogex_u32, uint4)
GOGEX_VECTOR(gogex_i32x4, gogex_i32, int4)
GOGEX_VECTOR(gogex_f32x4, float, float4)
GOGEX_VECTOR(gogex_u64x2, gogex_u64, ulong2)
GOGEX_VECTOR(gogex_i64x2, gogex_i64, long2)
#ifndef GOGEX_NO_FLOAT64
GOGEX_VECTOR(gogex_f64x2, double, double2)
#endif
