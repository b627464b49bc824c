// Indices, barriers, atomics, cache hints and warp functions. Ascend's compiler has some of them under
// a second name too, which is often CUDA's.

extern const dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int32_t warpSize = 32;
constexpr uint64_t ASC_UB_SIZE = 248 * 1024;

HS_FN HS("barrier") void asc_syncthreads() {}
HS_FN HS("fence:grid") void asc_threadfence() {}
HS_FN HS("fence:block") void asc_threadfence_block() {}
HS_FN HS("barrier") void __sync_workitems() {}
#define __syncthreads __sync_workitems  // under its own name it is one of Clang's
HS_FN HS("fence:grid") void __threadfence() {}
HS_FN HS("fence:block") void __threadfence_block() {}
HS_FN HS("warp_sync") void __hs_warp_sync(unsigned mask) {}
// On Ascend it is a fence, as the vendor's own groups of less than a warp synchronise.
HS_FN HS("fence:warp") void __hs_warp_fence(unsigned mask) {}
HS_FN void __hs_syncwarp(unsigned mask) { __hs_warp_sync(mask); __hs_warp_fence(mask); }

HS_FN HS("machine:clock") uint64_t clock() {}
HS_FN HS("machine:clock") long long clock64() {}
HS_FN HS("machine:nop") void asc_nop() {}

#define HS_ATOMIC(ascend, cuda, op, ...) \
    HS_ANY HS("atomic:" op) std::remove_cv_t<T> asc_atomic_##ascend(T* address, __VA_ARGS__) {} \
    HS_ANY HS("atomic:" op) T atomic##cuda(T* address, __VA_ARGS__) {} \
    namespace AscendC::Simt { HS_ANY HS("atomic:" op) T Atomic##cuda(T* address, __VA_ARGS__) {} }
#define HS_EACH_ATOMIC(declare) \
    declare(add, Add, "ADD", __hs_same<T>) declare(sub, Sub, "SUB", __hs_same<T>) \
    declare(min, Min, "MIN", __hs_same<T>) declare(max, Max, "MAX", __hs_same<T>) \
    declare(and, And, "AND", __hs_same<T>) declare(or, Or, "OR", __hs_same<T>) \
    declare(xor, Xor, "XOR", __hs_same<T>) declare(exch, Exch, "EXCH", __hs_same<T>) \
    declare(inc, Inc, "INC", __hs_same<T>) declare(dec, Dec, "DEC", __hs_same<T>) \
    declare(cas, CAS, "CAS", __hs_same<T>, __hs_same<T>)
HS_EACH_ATOMIC(HS_ATOMIC)

#define HS_LOAD(name, hint) HS_ANY HS("load:" hint) T name(const T* address) {}
#define HS_STORE(name, hint) HS_ANY HS("store:" hint) void name(T* address, __hs_same<T> value) {}
HS_LOAD(asc_ldca, "CACHED") HS_LOAD(asc_ldcg, "BYPASS") HS_STORE(asc_stwt, "CACHED") HS_STORE(asc_stcg, "BYPASS")
HS_LOAD(__ldg, "CACHED")
HS_FN HS("drop:line") void asc_dcci_single(const void* address) {}
HS_FN HS("drop:all") void asc_dcci_entire(const void* address) {}
// The compiler's own name for the two. We know only what it does with 0 as its last argument.
HS_FN void __builtin_cce_dcci(const void* address, int entire, int target = 0) {
    if (target) __hs_unsupported("`__builtin_cce_dcci` with a last argument other than 0");
    entire ? asc_dcci_entire(address) : asc_dcci_single(address);
}

HS_FN HS("machine:space") int __hs_space(const void* address) {}
#define HS_SPACE(test, name, number) \
    HS_FN HS_PURE_ONLY unsigned test(const void* address) { return __hs_space(address) == number; } \
    HS_FN HS_PURE_ONLY size_t __cvta_generic_to_##name(const void* address) { return (size_t)address; } \
    HS_FN HS_PURE_ONLY void* __cvta_##name##_to_generic(size_t address) { return (void*)address; }
HS_SPACE(__isGlobal, global, 1) HS_SPACE(__isUbuf, ubuf, 2) HS_SPACE(__isLocal, local, 3)

HS_FN HS("special:laneid") int32_t laneid() {}
HS_FN int32_t lanemask_eq() { return 1u << laneid(); }
HS_FN int32_t lanemask_lt() { return (1u << laneid()) - 1; }
HS_FN int32_t lanemask_le() { return (2u << laneid()) - 1; }
HS_FN int32_t lanemask_gt() { return ~lanemask_le(); }
HS_FN int32_t lanemask_ge() { return ~lanemask_lt(); }

#define HS_VOTE(name, op, Result) \
    HS_FN HS("warp:" op) Result __hs_##name(bool holds) {} \
    HS_FN Result asc_##name(int32_t holds) { return __hs_##name(holds); } \
    HS_FN Result __##name(int32_t holds) { return __hs_##name(holds); }
HS_VOTE(ballot, "BALLOT", uint32_t) HS_VOTE(all, "ALL", int32_t) HS_VOTE(any, "ANY", int32_t)
HS_FN uint32_t asc_activemask() { return __hs_ballot(true); }
HS_FN unsigned __activemask() { return __hs_ballot(true); }
HS_FN unsigned __hs_ballot_of(unsigned mask, int holds) { __hs_warp_sync(mask); return __hs_ballot(holds) & mask; }

// The vendors overload these for 32 bits and more, so a narrower integer is promoted to int.
HS_ANY using __hs_promoted = std::conditional_t<(__is_integral(T) || __is_enum(T)) && sizeof(T) < 4, int, T>;
#define HS_SHUFFLE(name, op) \
    HS_ANY HS("warp:" op) T __hs_##name(T value, int operand, int width) {} \
    HS_ANY auto asc_##name(T value, int operand, int width = warpSize) { return __hs_##name<__hs_promoted<T>>(value, operand, width); } \
    HS_ANY auto __##name(T value, int operand, int width = warpSize) { return asc_##name(value, operand, width); }
HS_SHUFFLE(shfl, "SHFL") HS_SHUFFLE(shfl_up, "SHFL_UP") HS_SHUFFLE(shfl_down, "SHFL_DOWN") HS_SHUFFLE(shfl_xor, "SHFL_XOR")

#define HS_REDUCTION(name, op) \
    HS_ANY HS("warp:" op) T __hs_reduce_##name(T value) {} \
    HS_ANY auto asc_reduce_##name(T value) { return __hs_reduce_##name<__hs_promoted<T>>(value); } \
    HS_ANY auto __reduce_##name(T value) { return asc_reduce_##name(value); }
HS_REDUCTION(add, "REDUCE_ADD") HS_REDUCTION(min, "REDUCE_MIN") HS_REDUCTION(max, "REDUCE_MAX")
