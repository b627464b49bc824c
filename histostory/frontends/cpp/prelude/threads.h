// Indices, barriers, atomics, cache hints and warp functions, under Ascend's names and CUDA's.

__attribute__((annotate("index"))) extern const dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int32_t warpSize = 32;
constexpr uint64_t ASC_UB_SIZE = 248 * 1024;

HS_FN HS("barrier") void asc_syncthreads();
HS_FN HS("fence:grid") void asc_threadfence();
HS_FN HS("fence:block") void asc_threadfence_block();
#define __syncthreads asc_syncthreads
#define __threadfence asc_threadfence
#define __threadfence_system asc_threadfence
#define __threadfence_block asc_threadfence_block
HS_FN HS("meeting") void __hs_meet(unsigned mask);
// On Ascend it is a fence, as the vendor's own groups of less than a warp synchronise.
HS_FN HS("fence:warp") void __hs_syncwarp(unsigned mask);
HS_FN void __syncwarp(unsigned mask = ~0u) { __hs_meet(mask); __hs_syncwarp(mask); }

HS_FN HS("machine:clock") uint64_t clock();
HS_FN HS("machine:clock") long long clock64();
HS_FN HS("machine:nop") void asc_nop();
HS_FN void __nanosleep(unsigned) { asc_nop(); }

#define HS_ATOMIC(ascend, cuda, op, ...) \
    HS_ANY HS("atomic:" op) std::remove_cv_t<T> asc_atomic_##ascend(T* address, __VA_ARGS__); \
    HS_ANY HS("atomic:" op) T atomic##cuda(T* address, __VA_ARGS__); \
    HS_ANY HS("block_atomic:" op) T atomic##cuda##_block(T* address, __VA_ARGS__); \
    HS_ANY HS("atomic:" op) T atomic##cuda##_system(T* address, __VA_ARGS__); \
    namespace AscendC::Simt { HS_ANY HS("atomic:" op) T Atomic##cuda(T* address, __VA_ARGS__); }
HS_ATOMIC(add, Add, "ADD", __hs_same<T>) HS_ATOMIC(sub, Sub, "SUB", __hs_same<T>)
HS_ATOMIC(min, Min, "MIN", __hs_same<T>) HS_ATOMIC(max, Max, "MAX", __hs_same<T>)
HS_ATOMIC(and, And, "AND", __hs_same<T>) HS_ATOMIC(or, Or, "OR", __hs_same<T>)
HS_ATOMIC(xor, Xor, "XOR", __hs_same<T>) HS_ATOMIC(exch, Exch, "EXCH", __hs_same<T>)
HS_ATOMIC(inc, Inc, "INC", __hs_same<T>) HS_ATOMIC(dec, Dec, "DEC", __hs_same<T>)
HS_ATOMIC(cas, CAS, "CAS", __hs_same<T>, __hs_same<T>)

#define HS_LOAD(name, hint) HS_ANY HS("load:" hint) T name(const T* address);
#define HS_STORE(name, hint) HS_ANY HS("store:" hint) void name(T* address, __hs_same<T> value);
HS_LOAD(asc_ldca, "CACHED") HS_LOAD(asc_ldcg, "BYPASS") HS_STORE(asc_stwt, "CACHED") HS_STORE(asc_stcg, "BYPASS")
HS_LOAD(__ldca, "CACHED") HS_LOAD(__ldg, "CACHED") HS_LOAD(__ldcg, "BYPASS") HS_LOAD(__ldcv, "BYPASS")
HS_STORE(__stwt, "CACHED") HS_STORE(__stcg, "BYPASS")
HS_FN HS("drop:line") void asc_dcci_single(const void* address);
HS_FN HS("drop:all") void asc_dcci_entire(const void* address);

HS_FN HS("machine:space") int __hs_space(const void* address);
#define HS_SPACE(test, name, number) \
    HS_FN unsigned test(const void* address) { return __hs_space(address) == number; } \
    HS_FN size_t __cvta_generic_to_##name(const void* address) { return (size_t)address; } \
    HS_FN void* __cvta_##name##_to_generic(size_t address) { return (void*)address; }
HS_SPACE(__isGlobal, global, 1) HS_SPACE(__isUbuf, ubuf, 2) HS_SPACE(__isShared, shared, 2) HS_SPACE(__isLocal, local, 3)

HS_FN HS("op:CLZ") int __hs_clz(unsigned value);
#define __builtin_clz __hs_clz
HS_FN HS("special:laneid") int32_t laneid();
HS_FN int32_t lanemask_eq() { return 1u << laneid(); }
HS_FN int32_t lanemask_lt() { return (1u << laneid()) - 1; }
HS_FN int32_t lanemask_le() { return (2u << laneid()) - 1; }
HS_FN int32_t lanemask_gt() { return ~lanemask_le(); }
HS_FN int32_t lanemask_ge() { return ~lanemask_lt(); }

HS_FN HS("warp:BALLOT") uint32_t asc_ballot(bool holds);
HS_FN HS("warp:ALL") int32_t asc_all(bool holds);
HS_FN HS("warp:ANY") int32_t asc_any(bool holds);
HS_FN uint32_t asc_activemask() { return asc_ballot(true); }
HS_FN unsigned __activemask() { return asc_activemask(); }
HS_FN unsigned __ballot_sync(unsigned mask, int holds) { __hs_meet(mask); return asc_ballot(holds) & mask; }
HS_FN int __all_sync(unsigned mask, int holds) { return !__ballot_sync(mask, !holds); }
HS_FN int __any_sync(unsigned mask, int holds) { return !!__ballot_sync(mask, holds); }

#define HS_SHUFFLE(name, op) \
    HS_ANY HS("warp:" op) T __hs_##name(T value, int operand, int width); \
    HS_ANY T asc_##name(T value, int operand, int width = warpSize) { return __hs_##name(value, operand, width); } \
    HS_ANY T __##name##_sync(unsigned mask, T value, int operand, int width = warpSize) { __hs_meet(mask); return __hs_##name(value, operand, width); }
HS_SHUFFLE(shfl, "SHFL") HS_SHUFFLE(shfl_up, "SHFL_UP") HS_SHUFFLE(shfl_down, "SHFL_DOWN") HS_SHUFFLE(shfl_xor, "SHFL_XOR")

// Runs `work` once for each different mask, in the lanes that have it.
template <class Work> auto __hs_by_mask(unsigned mask, Work work) {
    __hs_meet(mask);
    if (mask == ~0u) return work();
    while (true) {
        if (mask == asc_shfl(mask, 31 - __builtin_clz(asc_activemask()))) return work();
    }
}
#define HS_REDUCTION(name, op) \
    HS_ANY HS("warp:" op) T asc_reduce_##name(T value); \
    HS_ANY T __reduce_##name##_sync(unsigned mask, T value) { return __hs_by_mask(mask, [=] { return asc_reduce_##name(value); }); }
HS_REDUCTION(add, "REDUCE_ADD") HS_REDUCTION(min, "REDUCE_MIN") HS_REDUCTION(max, "REDUCE_MAX")

HS_ANY unsigned __match_any_sync(unsigned mask, T value) {
    __hs_meet(mask);
    while (true) {
        if (value == asc_shfl(value, 31 - __builtin_clz(asc_activemask()))) return asc_activemask() & mask;
    }
}

// Ascend has no barrier that counts, so a port would do this.
HS_FN int __syncthreads_count(int holds) {
    __shared__ int count;
    asc_syncthreads();
    if (threadIdx.x + threadIdx.y + threadIdx.z == 0) count = 0;
    asc_syncthreads();
    if (holds) asc_atomic_add(&count, 1);
    asc_syncthreads();
    return count;
}
HS_FN int __syncthreads_or(int holds) { return __syncthreads_count(holds) != 0; }
HS_FN int __syncthreads_and(int holds) { return __syncthreads_count(!holds) == 0; }
