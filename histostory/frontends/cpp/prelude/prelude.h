// What histostory reads in place of the vendors' and the standard library's headers.
//
// A function marked HS("row") has no body: intrinsics.py lowers it. The others are plain C++ over
// those. Nearly all are templates, so that a user's own function of the same name wins.

// Variadic, so that it takes CUDA's launch of up to four parts and Ascend's of three.
int cudaConfigureCall(...);
#pragma clang force_cuda_host_device begin

#define HS(row) __attribute__((annotate("hs:" row)))
#define HS_REFUSED(reason) __attribute__((annotate("refuse:" reason)))
#define HS_FN template <int = 0>
#define HS_ANY template <class T>

#ifdef HS_CUDA
#define __CUDACC__ 1
#define __CUDA_ARCH__ 900
#else
#define __NPU_ARCH__ 3510
#endif

// Clang's own address spaces and CUDA attributes would refuse valid code, so these are only marks.
#define __global__ __attribute__((global))
#define __host__
#define __device__ __attribute__((annotate("device")))
#define __aicore__ __device__
#define __callee__ __device__
#define __simt_callee__ __device__
#define __vector__ __attribute__((annotate("device")))
#define __simt_vf__ __attribute__((annotate("threaded")))
#define __simd_vf__ __attribute__((annotate("simd")))
#define __simd_callee__ __simd_vf__
#define __gm__ __attribute__((annotate("gm")))
#define __managed__ __gm__
#define __constant__ __attribute__((annotate("constant")))
#define __ubuf__ __attribute__((annotate("ubuf")))
#define __local_mem__ __ubuf__
#define __shared__ __attribute__((annotate("shared")))
#define __grid_constant__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
// Clang does not take alignas after one of the marks above.
template <class T> constexpr int __hs_alignment() { return alignof(T); }
template <int bytes> constexpr int __hs_alignment() { return bytes; }
#define alignas(...) __align__((__hs_alignment<__VA_ARGS__>()))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define HS_TEXT(...) #__VA_ARGS__
#define __cluster_dims__(...) __attribute__((annotate("cluster_dims(" HS_TEXT(__VA_ARGS__) ")")))
#define LAUNCH_BOUND __launch_bounds__
#define __maxnreg__(...) __attribute__((annotate("maxnreg(" HS_TEXT(__VA_ARGS__) ")")))
#define GM_ADDR __gm__ uint8_t*
#define KERNEL_TASK_TYPE_DEFAULT(kind)

typedef void* aclrtStream;
typedef struct CUstream_st* cudaStream_t;

#include "standard.h"
#include "types.h"
#include "threads.h"
#include "maths.h"
#include "halves.h"
#include "groups.h"
#include "simt.h"
#include "block.h"
