// What histostory reads in place of the vendors' and the standard library's headers.
//
// A function marked HS("row") is lowered by intrinsics.py. Its empty body is only there to make Clang
// describe its types. The others are plain C++ over those. Nearly all are templates, so that a user's
// own function of the same name wins.

// What cutting.py leaves in place of broken code.
extern "C" [[noreturn]] void __hs_broken(int cause);
struct __hs_gone;

#include "marks.h"
#undef __host__
#define __host__

#define HS(row) HS_MARK("hs:" row)
#define HS_REFUSED(reason) HS_MARK("refuse:" reason)
// A call of these earns a warning: in any file, in a CUDA file, or in the wrong kind of Ascend kernel.
#define HS_WARNED(reason) HS_MARK("warn:" reason)
#define HS_HOST_ONLY HS_MARK("cuda:is a host function in CUDA, unless nvcc is told to relax constexpr")
#define HS_MIXED_ONLY HS_MARK("mixed")
#define HS_PURE_ONLY HS_MARK("pure")
#define HS_FN template <int = 0>
#define HS_ANY template <class T>

#ifdef HS_CUDA
#define __CUDACC__ 1
#define __CUDA_ARCH__ 900
#else
#define __NPU_ARCH__ 3510
#endif

// Clang does not take alignas after a mark.
template <class T> constexpr int __hs_alignment() { return alignof(T); }
template <int bytes> constexpr int __hs_alignment() { return bytes; }
#define alignas(...) __align__((__hs_alignment<__VA_ARGS__>()))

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
