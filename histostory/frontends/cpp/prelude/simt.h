// AscendC::Simt, the vendor's second spelling, and the start of threads from block-level code.

// The next call of `function` is made by so many threads.
extern "C" void __hs_start_threads(void* function, unsigned x, unsigned y, unsigned z);
template <auto function, class... T> void asc_vf_call(dim3 threads, T... args) {
    __hs_start_threads((void*)function, threads.x, threads.y, threads.z);
    function(args...);
}
// With no number of threads, the function is a __simd_vf__ one.
template <class... P> constexpr int __hs_parameters(void (*)(P...)) { return sizeof...(P); }
template <auto function, class First, class... T, class = std::enable_if_t<sizeof...(T) < __hs_parameters(function) && !__is_base_of(dim3, First)>>
void asc_vf_call(First first, T... args) { function(first, args...); }
template <auto function> void asc_vf_call() { function(); }

namespace AscendC {

enum class RoundMode { UNKNOWN = -1, CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC, CAST_ODD, CAST_HYBRID, CAST_EVEN, CAST_ZERO };

// For Simt::UintDiv: n / divisor is (n + the upper half of n * magic) >> shift.
HS_ANY void GetUintDivMagicAndShift(T& magic, T& shift, T divisor) {
    constexpr int bits = 8 * sizeof(T);
    shift = bits - __hs__clz_of(T(divisor - 1));
    uint64_t rest = (shift < 64 ? 1UL << shift : 0) - divisor, quotient = 0;
    if constexpr (bits == 32) {
        quotient = (rest << 32) / divisor;
    } else {
#pragma unroll 1
        for (int step = 0; step < bits; step++) {  // long division of rest * 2^64
            bool fits = rest >> 63 || 2 * rest >= divisor;
            rest = 2 * rest - (fits ? divisor : 0);
            quotient = 2 * quotient + fits;
        }
    }
    magic = quotient + 1;
}

namespace Simt {

using Dim3 = dim3;
enum class SatMode { NO_SAT, SAT };
template <auto function, class... T> void VF_CALL(Dim3 threads, T... args) { asc_vf_call<function>(threads, args...); }

template <int axis = 0> uint32_t GetThreadIdx() { return axis == 0 ? threadIdx.x : axis == 1 ? threadIdx.y : threadIdx.z; }
template <int axis = 0> uint32_t GetThreadNum() { return axis == 0 ? blockDim.x : axis == 1 ? blockDim.y : blockDim.z; }
HS_FN uint32_t GetBlockIdx() { return blockIdx.x; }
HS_FN uint32_t GetBlockNum() { return gridDim.x; }
HS_FN int32_t GetWarpSize() { return warpSize; }

#define HS_TWIN(name, twin) template <class... T> auto name(T... args) { return twin(args...); }
// Called with their type in angle brackets too, and computed in float for a half.
#define HS_TYPED(name, twin) template <class T, class... U> T name(T x, U... rest) { return twin(x, rest...); }
HS_TWIN(ThreadBarrier, asc_syncthreads) HS_TWIN(ThreadFence, asc_threadfence)
using ::printf;
HS_FN int32_t Uni(int32_t holds) { return asc_all(holds) | !asc_any(holds); }
HS_ANY HS("atomic:CAS") T AtomicCas(T* address, __hs_same<T> expected, __hs_same<T> value) {}
HS_TWIN(WarpAllSync, asc_all) HS_TWIN(WarpAnySync, asc_any) HS_TWIN(WarpBallotSync, asc_ballot) HS_TWIN(WarpActiveMask, asc_activemask)
HS_TYPED(WarpShflSync, asc_shfl) HS_TYPED(WarpShflUpSync, asc_shfl_up) HS_TYPED(WarpShflDownSync, asc_shfl_down) HS_TYPED(WarpShflXorSync, asc_shfl_xor)
HS_TYPED(WarpReduceAddSync, asc_reduce_add) HS_TYPED(WarpReduceMinSync, asc_reduce_min) HS_TYPED(WarpReduceMaxSync, asc_reduce_max)

HS_TYPED(Sqrt, sqrtf) HS_TYPED(Rsqrt, rsqrtf) HS_TYPED(Cbrt, cbrtf) HS_TYPED(Rcbrt, rcbrtf) HS_TYPED(Pow, powf)
HS_TYPED(Exp, expf) HS_TYPED(Exp2, exp2f) HS_TYPED(Exp10, exp10f) HS_TYPED(Expm1, expm1f)
HS_TYPED(Log, logf) HS_TYPED(Log2, log2f) HS_TYPED(Log10, log10f) HS_TYPED(Log1p, log1pf) HS_TYPED(Logb, logbf)
HS_TYPED(Sin, sinf) HS_TYPED(Cos, cosf) HS_TYPED(Tan, tanf) HS_TYPED(Sinpi, sinpif) HS_TYPED(Cospi, cospif) HS_TYPED(Tanpi, tanpif)
HS_TYPED(Asin, asinf) HS_TYPED(Acos, acosf) HS_TYPED(Atan, atanf) HS_TYPED(Atan2, atan2f)
HS_TYPED(Sinh, sinhf) HS_TYPED(Cosh, coshf) HS_TYPED(Tanh, tanhf) HS_TYPED(Asinh, asinhf) HS_TYPED(Acosh, acoshf) HS_TYPED(Atanh, atanhf)
HS_TYPED(Erf, erff) HS_TYPED(Erfc, erfcf) HS_TYPED(Erfcx, erfcxf) HS_TYPED(Erfinv, erfinvf) HS_TYPED(Erfcinv, erfcinvf) HS_TYPED(Normcdf, normcdff)
HS_TYPED(Tgamma, tgammaf) HS_TYPED(Lgamma, lgammaf) HS_TYPED(CylBesselI0, cyl_bessel_i0f) HS_TYPED(CylBesselI1, cyl_bessel_i1f)
HS_TYPED(J0, j0f) HS_TYPED(J1, j1f) HS_TYPED(Y0, y0f) HS_TYPED(Y1, y1f) HS_TWIN(Jn, jnf) HS_TWIN(Yn, ynf)
HS_TYPED(Hypot, hypotf) HS_TYPED(Rhypot, rhypotf) HS_TYPED(Norm3d, norm3df) HS_TYPED(Rnorm3d, rnorm3df)
HS_TYPED(Norm4d, norm4df) HS_TYPED(Rnorm4d, rnorm4df) HS_TWIN(Norm, normf) HS_TWIN(Rnorm, rnormf)
HS_TYPED(Floor, floorf) HS_TYPED(Ceil, ceilf) HS_TYPED(Trunc, truncf) HS_TYPED(Round, roundf) HS_TYPED(Rint, rintf) HS_TYPED(NearbyInt, rintf)
HS_TYPED(Abs, __hs_abs) HS_TYPED(Min, __hs_min<T>) HS_TYPED(Max, __hs_max<T>) HS_TYPED(Fma, __hs_fma<T>) HS_TYPED(Fdim, fdimf)
HS_TYPED(Mod, fmodf) HS_TYPED(Remainder, remainderf) HS_TYPED(RemQuo, remquof) HS_TYPED(CopySign, copysignf)
HS_TYPED(NextAfter, nextafterf) HS_TYPED(Ldexp, ldexpf) HS_TYPED(ScaLbn, scalblnf) HS_TWIN(Ilogb, ilogbf)
HS_TWIN(IsNan, isnan) HS_TWIN(IsInf, isinf) HS_TWIN(IsFinite, isfinite)
HS_TYPED(Brev, __brev) HS_TWIN(Clz, __clz) HS_TWIN(Popc, __popc) HS_TWIN(Ffs, __ffs) HS_TYPED(BytePerm, __byte_perm) HS_TYPED(MulHi, __hs_mulhi<T>)
HS_ANY T Frexp(T x, int& exponent) { return frexpf(x, &exponent); }
HS_ANY void Sincos(T x, T& sine, T& cosine) { sine = sinf(x); cosine = cosf(x); }
HS_ANY void Sincospi(T x, T& sine, T& cosine) { sine = sinpif(x); cosine = cospif(x); }
HS_ANY T UintDiv(T dividend, T magic, T shift) { return (__hs_mulhi(dividend, magic) + dividend) >> shift; }

#define HS_ROUNDED(mode) template <class To, class From> HS("convert:" #mode) To __hs_##mode(From x) {}
HS_ROUNDED(rn) HS_ROUNDED(rz) HS_ROUNDED(rd) HS_ROUNDED(ru) HS_ROUNDED(rna) HS_ROUNDED(ro)
template <class To, class From, RoundMode mode, SatMode saturation = SatMode::NO_SAT> To Cast(From x) {
    static_assert(!__is_same(To, From), "Cast to the same type is not supported: use Floor, Rint and their kin");
    static_assert(mode != RoundMode::CAST_HYBRID, "CAST_HYBRID, which rounds at random, is not supported");

    To result = mode == RoundMode::CAST_NONE ? __hs_convert<To>(x) : mode == RoundMode::CAST_FLOOR ? __hs_rd<To>(x)
        : mode == RoundMode::CAST_CEIL ? __hs_ru<To>(x) : mode == RoundMode::CAST_ROUND ? __hs_rna<To>(x)
        : mode == RoundMode::CAST_ODD ? __hs_ro<To>(x)
        : mode == RoundMode::CAST_TRUNC || mode == RoundMode::CAST_ZERO ? __hs_rz<To>(x) : __hs_rn<To>(x);
    if constexpr (saturation == SatMode::SAT && __is_floating_point(To) && sizeof(To) == 2) return __hs_saturated(result);
    return result;
}

}  // namespace Simt
}  // namespace AscendC
