// The keywords of Ascend C and CUDA. The host side of a program is read with these alone.

#define HS_MARK(...) __attribute__((annotate(__VA_ARGS__)))

// Host code often asks for its platform, and stops with #error if that is none it knows.
#define __linux__ 1
#define __linux 1
#define __unix__ 1
#define __x86_64__ 1
#undef __CUDA_ARCH__

#include "constants.h"

// Clang's own address spaces and CUDA attributes would refuse valid code, so these are only marks.
#define __global__ HS_MARK("kernel")
#define __host__ HS_MARK("host")
#define __device__ HS_MARK("device") HS_MARK("cuda")
#define __aicore__ HS_MARK("device")
#define __host_aicore__ __host__ __aicore__
#define __callee__ HS_MARK("callee")
#define __simt_callee__ HS_MARK("callee")
#define __SIMT_DEVICE_FUNCTIONS_DECL__ HS_MARK("callee")
#define __vector__ HS_MARK("device") HS_MARK("vector")
#define __mix__(cube, vector) __vector__ HS_MARK("mix", cube)
#define __schedmode__(mode)
#define __cube__ HS_MARK("cube")
#define __simt_vf__ HS_MARK("threaded")
#define __simd_vf__ HS_MARK("simd")
#define __simd_callee__ HS_MARK("simd_callee")
#define __gm__ HS_MARK("gm")
#define __managed__ HS_MARK("gm")
#define __constant__ HS_MARK("constant")
#define __ubuf__ HS_MARK("ubuf")
#define __local_mem__ HS_MARK("ubuf")
#define __shared__ HS_MARK("shared")
#define __grid_constant__
#define __no_simd_vf_fusion__
#define __disable_kernel_type_autoinfer__
#define __in_pipe__(...)
#define __out_pipe__(...)
#define __inout_pipe__(...)
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) HS_MARK("launch_bounds", __VA_ARGS__)
#define LAUNCH_BOUND __launch_bounds__
#define __cluster_dims__(...) HS_MARK("cluster_dims", __VA_ARGS__)
#define __maxnreg__(...) HS_MARK("maxnreg", __VA_ARGS__)
#define GM_ADDR __gm__ uint8_t*
#define KERNEL_TASK_TYPE_DEFAULT(kind)
