// The functions that only CUDA has. In any other file they run with a warning.

HS_FN HS("fence:grid") void __threadfence_system() {}
HS_FN void __syncwarp(unsigned mask = ~0u) { __hs_syncwarp(mask); }
HS_FN void __nanosleep(unsigned) { asc_nop(); }

// Ascend has no barrier that counts, so a port would do this.
HS_FN int __syncthreads_count(int holds) {
    __ubuf__ int count;
    asc_syncthreads();
    count = 0;  // by all, since any one thread may have returned
    asc_syncthreads();
    if (holds) asc_atomic_add(&count, 1);
    asc_syncthreads();
    return count;
}
HS_FN int __syncthreads_or(int holds) { return __syncthreads_count(holds) != 0; }
HS_FN int __syncthreads_and(int holds) { return __syncthreads_count(!holds) == 0; }

#define HS_SCOPED_ATOMIC(ascend, cuda, op, ...) \
    HS_ANY HS("block_atomic:" op) T atomic##cuda##_block(T* address, __VA_ARGS__) {} \
    HS_ANY HS("atomic:" op) T atomic##cuda##_system(T* address, __VA_ARGS__) {}
HS_EACH_ATOMIC(HS_SCOPED_ATOMIC)
// Each field is atomic by itself.
inline float2 atomicAdd(float2* sum, float2 v) { return {atomicAdd(&sum->x, v.x), atomicAdd(&sum->y, v.y)}; }
inline float4 atomicAdd(float4* sum, float4 v) {
    return {atomicAdd(&sum->x, v.x), atomicAdd(&sum->y, v.y), atomicAdd(&sum->z, v.z), atomicAdd(&sum->w, v.w)};
}

// The hints for streaming only say which line to evict first, which we do not model.
HS_LOAD(__ldca, "CACHED") HS_LOAD(__ldcs, "CACHED") HS_LOAD(__ldlu, "CACHED") HS_LOAD(__ldcg, "BYPASS") HS_LOAD(__ldcv, "BYPASS")
HS_STORE(__stwt, "CACHED") HS_STORE(__stwb, "CACHED") HS_STORE(__stcs, "CACHED") HS_STORE(__stcg, "BYPASS")
HS_SPACE(__isShared, shared, 2)

HS_FN unsigned __ballot_sync(unsigned mask, int holds) { return __hs_ballot_of(mask, holds); }
HS_FN int __all_sync(unsigned mask, int holds) { return !__hs_ballot_of(mask, !holds); }
HS_FN int __any_sync(unsigned mask, int holds) { return !!__hs_ballot_of(mask, holds); }
HS_FN int __uni_sync(unsigned mask, int holds) { return __all_sync(mask, holds) | !__any_sync(mask, holds); }
// Only five bits of a distance count.
#define HS_MASKED_SHUFFLE(name, operand_used) \
    HS_ANY auto __##name##_sync(unsigned mask, T value, int operand, int width = warpSize) { \
        __hs_warp_sync(mask); \
        return asc_##name(value, operand_used, width); \
    }
HS_MASKED_SHUFFLE(shfl, operand) HS_MASKED_SHUFFLE(shfl_up, operand & 31)
HS_MASKED_SHUFFLE(shfl_down, operand & 31) HS_MASKED_SHUFFLE(shfl_xor, operand & 31)

// Runs `work` once for each different key, in the lanes that have it.
template <class T, class Work> auto __hs_by_key(T key, Work work) {
    while (true) {
        if (key == asc_shfl(key, 31 - __builtin_clz(asc_activemask()))) return work();
    }
}
HS_ANY HS("warp:REDUCE_AND") T __hs_reduce_and(T value) {}
HS_ANY HS("warp:REDUCE_OR") T __hs_reduce_or(T value) {}
HS_ANY HS("warp:REDUCE_XOR") T __hs_reduce_xor(T value) {}
#define HS_MASKED_REDUCTION(name, Reduced) \
    HS_ANY auto __hs_masked_##name(unsigned mask, T value) { \
        auto work = [=] { return __hs_reduce_##name<Reduced>(value); }; \
        __hs_warp_sync(mask); \
        return mask == ~0u ? work() : __hs_by_key(mask, work); \
    } \
    template <class T, std::enable_if_t<__is_integral(T) && sizeof(T) <= 4, int> = 0> \
    auto __reduce_##name##_sync(unsigned mask, T value) { return __hs_masked_##name(mask, value); } \
    template <class T, std::enable_if_t<!__is_integral(T) || (sizeof(T) > 4), int> = 0> HS_WARNED("takes only int and unsigned; use shuffles") \
    auto __reduce_##name##_sync(unsigned mask, T value) { return __hs_masked_##name(mask, value); }
HS_MASKED_REDUCTION(add, __hs_promoted<T>) HS_MASKED_REDUCTION(min, __hs_promoted<T>) HS_MASKED_REDUCTION(max, __hs_promoted<T>)
HS_MASKED_REDUCTION(and, unsigned) HS_MASKED_REDUCTION(or, unsigned) HS_MASKED_REDUCTION(xor, unsigned)

// Values match by their bits.
HS_ANY unsigned __match_any_sync(unsigned mask, T value) {
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, std::conditional_t<sizeof(__hs_promoted<T>) == 4, uint32_t, uint16_t>>;
    __hs_warp_sync(mask);
    return __hs_by_key(__hs_bitcast<Bits>(__hs_promoted<T>(value)), [=] { return asc_activemask() & mask; });
}
HS_ANY unsigned __match_all_sync(unsigned mask, T value, int* are_same) {
    unsigned there = __hs_ballot_of(mask, true);
    *are_same = __match_any_sync(mask, value) == there;
    return *are_same ? mask : 0;
}

// The fast and the explicitly rounded forms.
#define HS_FAST(name, row) HS_FN HS("math:" row) float name(float x) {}
HS_FAST(__exp10f, "exp10") HS_FAST(__log2f, "log2") HS_FAST(__log10f, "log10") HS_FAST(__sinf, "sin") HS_FAST(__cosf, "cos")
HS_FAST(__tanf, "tan") HS_FAST(__tanhf, "tanh") HS_FAST(__fsqrt_rn, "sqrt") HS_FAST(__frsqrt_rn, "rsqrt")
HS_FN void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
HS_FN HS("math:fma") float __fmaf_rn(float x, float y, float z) {}
HS_FN HS("op:ADD") float __fadd_rn(float x, float y) {}
HS_FN HS("op:SUB") float __fsub_rn(float x, float y) {}
HS_FN HS("op:MUL") float __fmul_rn(float x, float y) {}
HS_FN HS("op:DIV") float __fdiv_rn(float x, float y) {}
HS_FN float __frcp_rn(float x) { return 1.0f / x; }

#define HS_LONG_BITS(name) HS_FN auto name##ll(unsigned long long value) { return __hs##name##_of(value); }
HS_LONG_BITS(__popc) HS_LONG_BITS(__clz) HS_LONG_BITS(__ffs) HS_LONG_BITS(__brev)
HS_FN unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned n) { return ((unsigned long)high << 32 | low) << umin(n, 32) >> 32; }
HS_FN unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned n) { return ((unsigned long)high << 32 | low) >> umin(n, 32); }
HS_FN unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) { return ((unsigned long)high << 32 | low) << (n & 31) >> 32; }
HS_FN unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) { return ((unsigned long)high << 32 | low) >> (n & 31); }
#define HS_DOT(T, Bytes) \
    HS_FN T __dp4a(Bytes a, Bytes b, T sum) { return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; } \
    HS_FN T __dp4a(T a, T b, T sum) { return __dp4a(__hs_bitcast<Bytes>(a), __hs_bitcast<Bytes>(b), sum); }
HS_DOT(int, char4) HS_DOT(unsigned, uchar4)

// Pairs of halves, and the forms that are never fused or that clamp to [0, 1].
#define HS_CUDA_HALF_OP(name, row, ...) \
    HS_ANY HS(row) __hs_pair<T> __h##name##2(__VA_ARGS__) {} \
    HS_ANY HS(row) __hs_half<T> __h##name##_rn(__VA_ARGS__) {} \
    HS_ANY HS(row) __hs_pair<T> __h##name##2_rn(__VA_ARGS__) {} \
    template <class... T> auto __h##name##_sat(T... each) { return __hs_unit(__h##name(each...)); } \
    template <class... T> auto __h##name##2_sat(T... each) { auto v = __h##name##2(each...); return decltype(v){__hs_unit(v.x), __hs_unit(v.y)}; }
HS_ANY T __hs_unit(T x) { return __hmin(__hmax(x, T(0)), T(1)); }
HS_EACH_HALF_OP(HS_CUDA_HALF_OP)
HS_ANY HS("op:DIV") __hs_pair<T> __h2div(T a, T b) {}
HS_ANY HS("op:MIN") __hs_pair<T> __hmin2(T a, T b) {}
HS_ANY HS("op:MAX") __hs_pair<T> __hmax2(T a, T b) {}
HS_ANY __hs_pair<T> __hmin2_nan(T a, T b) { return __hminx2_nan(a, b); }
HS_ANY __hs_pair<T> __hmax2_nan(T a, T b) { return __hmaxx2_nan(a, b); }
HS_ANY __hs_pair<T> __hfma2_relu(T a, T b, T c) { return __hfmax2_relu(a, b, c); }
HS_ANY __hs_pair<T> __hisnan2(T v) { return __isnanx2(v); }
#define HS_CUDA_COMPARISON(name) \
    HS_ANY auto __h##name##2(T a, T b) { return __h##name##x2(a, b); } \
    HS_ANY unsigned __h##name##2_mask(T a, T b) { return __h##name##x2_mask(a, b); } \
    HS_ANY bool __hb##name##2(T a, T b) { return __hb##name##x2(a, b); }
#define HS_CUDA_COMPARISONS(name, sign, meant) \
    HS_CUDA_COMPARISON(name) HS_CUDA_COMPARISON(name##u) \
    template <class T, class = __hs_pair<T>> bool operator sign(const T& a, const T& b) { return __hb##meant##x2(a, b); }
HS_CUDA_COMPARISONS(eq, ==, eq) HS_CUDA_COMPARISONS(ne, !=, neu) HS_CUDA_COMPARISONS(lt, <, lt)
HS_CUDA_COMPARISONS(le, <=, le) HS_CUDA_COMPARISONS(gt, >, gt) HS_CUDA_COMPARISONS(ge, >=, ge)

// CUDA's 8-bit floats saturate, and keep a NaN.
typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };
HS_FN __nv_fp8_storage_t __nv_cvt_float_to_fp8(float x, __nv_saturation_t saturation, __nv_fp8_interpretation_t format) {
    return x == x ? __hs_to_fp8(x, saturation, !format) : 0x7F;
}
HS_FN __nv_fp8x2_storage_t __nv_cvt_float2_to_fp8x2(float2 v, __nv_saturation_t saturation, __nv_fp8_interpretation_t format) {
    return __nv_cvt_float_to_fp8(v.x, saturation, format) | __nv_cvt_float_to_fp8(v.y, saturation, format) << 8;
}
template <class Format, __nv_fp8_interpretation_t format> struct __hs_nv_fp8 {
    Format bits;
    __hs_nv_fp8() = default;
    HS_ANY explicit __hs_nv_fp8(T value) : bits(Format(__nv_cvt_float_to_fp8(float(value), __NV_SATFINITE, format))) {}
    HS_ANY explicit operator T() const { return T(__hs_convert<float>(bits)); }
};
template <class One> struct alignas(2) __hs_nv_fp8x2 {
    One x, y;
    __hs_nv_fp8x2() = default;
    HS_ANY explicit __hs_nv_fp8x2(T v) : x(v.x), y(v.y) {}
    HS_ANY explicit operator T() const { return {decltype(T::x)(x), decltype(T::x)(y)}; }
};
typedef __hs_nv_fp8<__hs_e4m3, __NV_E4M3> __nv_fp8_e4m3;
typedef __hs_nv_fp8<__hs_e5m2, __NV_E5M2> __nv_fp8_e5m2;
typedef __hs_nv_fp8x2<__nv_fp8_e4m3> __nv_fp8x2_e4m3;
typedef __hs_nv_fp8x2<__nv_fp8_e5m2> __nv_fp8x2_e5m2;

#define CUDART_INF_F INFINITY
#define CUDART_NAN_F ASCRT_NAN_F
#define CUDART_PI_F ASCRT_PI_F
#define CUDART_MAX_NORMAL_F FLT_MAX
#define CUDART_SQRT_HALF_F ASCRT_SQRT_HALF_F
#define CUDART_SQRT_TWO_F ASCRT_SQRT_TWO_F
#define CUDART_LN2_F ASCRT_LN2_F
#define CUDART_L2E_F ASCRT_L2E_F
#define CUDART_INF_FP16 ASCRT_INF_FP16
#define CUDART_INF_BF16 ASCRT_INF_BF16
