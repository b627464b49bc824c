// What histostory reads in place of the vendors' and the standard library's headers.
//
// A function marked HS("row") is lowered by intrinsics.py. Its empty body is only there to make Clang
// describe its types. The others are plain C++ over those. Nearly all are templates, so that a user's
// own function of the same name wins.

// What cutting.py leaves in place of broken code.
extern "C" [[noreturn]] void __hs_broken(int cause);
struct __hs_gone;

#define HS_MARK(...) __attribute__((annotate(__VA_ARGS__)))
#define HS(row) HS_MARK("hs:" row)
#define HS_REFUSED(reason) HS_MARK("refuse:" reason)
// A call of these earns a warning: in any file, in a CUDA file, or in the wrong kind of Ascend kernel.
#define HS_DOUBTED(reason) HS_MARK("doubt:" reason)
#define HS_HOST_ONLY HS_MARK("cuda:is a host function in CUDA, unless nvcc is told to relax constexpr")
#define HS_MIXED_ONLY HS_MARK("mixed")
#define HS_PURE_ONLY HS_MARK("pure")
#define HS_FN template <int = 0>
#define HS_ANY template <class T>

// Host code often asks for its platform, and stops with #error if that is none it knows.
#define __linux__ 1
#define __linux 1
#define __unix__ 1
#define __x86_64__ 1
#undef __CUDA_ARCH__
#ifdef HS_CUDA
#define __CUDACC__ 1
#define __CUDA_ARCH__ 900
#else
#define __NPU_ARCH__ 3510
#endif

// Clang's own address spaces and CUDA attributes would refuse valid code, so these are only marks.
#define __global__ HS_MARK("kernel")
#define __host__
#define __device__ HS_MARK("device") HS_MARK("cuda")
#define __aicore__ HS_MARK("device")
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
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))
// Clang does not take alignas after one of the marks above.
template <class T> constexpr int __hs_alignment() { return alignof(T); }
template <int bytes> constexpr int __hs_alignment() { return bytes; }
#define alignas(...) __align__((__hs_alignment<__VA_ARGS__>()))
#define __launch_bounds__(...) HS_MARK("launch_bounds", __VA_ARGS__)
#define LAUNCH_BOUND __launch_bounds__
#define __cluster_dims__(...) HS_MARK("cluster_dims", __VA_ARGS__)
#define __maxnreg__(...) HS_MARK("maxnreg", __VA_ARGS__)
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
#include "cuda.h"
#include "simt.h"
#ifdef HS_BLOCK_LEVEL
#include "block.h"
#include "buffers.h"
#include "copies.h"
#include "build.h"
#include "vector.h"
#include "tensor_calls.h"
#endif
#ifdef HS_REGISTERS
#include "registers.h"
#endif
#ifdef HS_REGISTERS_IN_C
#include "registers_c.h"
#endif
