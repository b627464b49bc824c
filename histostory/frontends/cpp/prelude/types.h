// The small floats.

#define __fp16 _Float16
typedef _Float16 half, __half, float16_t;
typedef float float32_t;
typedef __bf16 bfloat16_t, __nv_bfloat16, nv_bfloat16;

#include "short_vectors.h"

#ifdef HS_CUDA
#define HS_PAIR(name, T) struct alignas(4) name { T x, y; name() = default; constexpr name(T x, T y) : x(x), y(y) {} };
#else
#define HS_PAIR(name, T) struct alignas(4) name { T x, y; };
#endif
HS_PAIR(half2, half) HS_PAIR(bfloat16x2_t, bfloat16_t)
typedef half2 __half2;
typedef bfloat16x2_t __nv_bfloat162, nv_bfloat162;

template <class To, class From> HS("bitcast") To __hs_bitcast(From value) {}
template <class To, class From> HS("convert:") To __hs_convert(From value) {}

// debug_info.py takes these two enums for the 8-bit floats.
enum class __hs_e4m3 : uint8_t;
enum class __hs_e5m2 : uint8_t;
#define HS_FLOAT8(format) \
    struct float8_##format##_t { \
        __hs_##format bits; \
        float8_##format##_t() = default; \
        float8_##format##_t(float value) : bits(__hs_convert<__hs_##format>(value)) {} \
        operator float() const { return __hs_convert<float>(bits); } \
    }; \
    struct alignas(2) float8_##format##x2_t { float8_##format##_t x, y; }; \
    HS_FN HS_MIXED_ONLY float2 __##format##x22float2(float8_##format##x2_t pair) { return {float(pair.x), float(pair.y)}; }
HS_FLOAT8(e4m3) HS_FLOAT8(e5m2)
typedef float8_e4m3_t fp8_e4m3fn_t;
typedef float8_e5m2_t fp8_e5m2_t;

typedef uint16_t __asc_fp8x2_storage_t;
enum __asc_saturation_t { __ASC_NOSAT, __ASC_SATFINITE };
enum __asc_fp8_interpretation_t { __ASC_E4M3, __ASC_E5M2 };
HS_FN unsigned __hs_to_fp8(float value, bool saturates, bool is_e4m3) {
    float top = is_e4m3 ? 448.0f : 57344.0f;
    if (saturates) value = value > top ? top : value < -top ? -top : value;
    return is_e4m3 ? __hs_bitcast<uint8_t>(__hs_convert<__hs_e4m3>(value))
                   : __hs_bitcast<uint8_t>(__hs_convert<__hs_e5m2>(value));
}
HS_FN HS_MIXED_ONLY uint16_t __asc_cvt_float2_to_fp8x2(float2 pair, __asc_saturation_t saturation, __asc_fp8_interpretation_t format) {
    if (saturation) pair = {pair.x == pair.x ? pair.x : 0, pair.y == pair.y ? pair.y : 0};
    return __hs_to_fp8(pair.x, saturation, !format) | __hs_to_fp8(pair.y, saturation, !format) << 8;
}

struct float4_e2m1x2_t { uint8_t bits; };
struct float4_e1m2x2_t { uint8_t bits; };
typedef float4_e2m1x2_t fp4x2_e2m1_t;
typedef float4_e1m2x2_t fp4x2_e1m2_t;
// A scale that is only an exponent. It can be moved, and has no arithmetic.
struct float8_e8m0_t { uint8_t bits; };
typedef float8_e8m0_t fp8_e8m0_t;
// These have no arithmetic either. halves.h converts the pairs.
struct hifloat8_t { uint8_t bits; };
struct alignas(2) hifloat8x2_t { hifloat8_t x, y; };

namespace std {
#define HS_LIMITS(T, bits, top, least, tiniest, step) \
    template <> struct numeric_limits<T> : __hs_float_limits { \
        static constexpr int digits = bits; \
        HS_HOST_ONLY static constexpr T max() { return top; } \
        HS_HOST_ONLY static constexpr T min() { return least; } \
        HS_HOST_ONLY static constexpr T lowest() { return -top; } \
        HS_HOST_ONLY static constexpr T denorm_min() { return tiniest; } \
        HS_HOST_ONLY static constexpr T epsilon() { return step; } \
        HS_HOST_ONLY static constexpr T infinity() { return INFINITY; } \
        HS_HOST_ONLY static constexpr T quiet_NaN() { return NAN; } \
    };
struct __hs_float_limits {
    static constexpr bool is_specialized = true, is_signed = true, is_integer = false, has_infinity = true, has_quiet_NaN = true;
};
HS_LIMITS(float, 24, FLT_MAX, FLT_MIN, 0x1p-149f, FLT_EPSILON) HS_LIMITS(double, 53, __DBL_MAX__, __DBL_MIN__, 0x1p-1074, 0x1p-52)
HS_LIMITS(half, 11, 65504.0f, 0x1p-14f, 0x1p-24f, 0x1p-10f) HS_LIMITS(bfloat16_t, 8, 0x1.FEp127f, 0x1p-126f, 0x1p-133f, 0x1p-7f)
}  // namespace std
