// Conversions with a rounding mode, and maths on half, bfloat16_t and pairs of them.

#define HS_MODES(apply, ...) \
    apply(rn, __VA_ARGS__) apply(rz, __VA_ARGS__) apply(rd, __VA_ARGS__) apply(ru, __VA_ARGS__) apply(rna, __VA_ARGS__)
#define HS_CONVERSION(mode, name, From, To) HS_FN HS("convert:" #mode) To name##_##mode(From x) {}
#define HS_BOTH_WAYS(a, A, b, B) HS_MODES(HS_CONVERSION, __##a##2##b, A, B) HS_MODES(HS_CONVERSION, __##b##2##a, B, A)
#define HS_WITH_INTEGERS(a, A) \
    HS_BOTH_WAYS(a, A, int, int) HS_BOTH_WAYS(a, A, uint, unsigned) \
    HS_BOTH_WAYS(a, A, ll, long long) HS_BOTH_WAYS(a, A, ull, unsigned long long)
HS_WITH_INTEGERS(float, float) HS_WITH_INTEGERS(half, half) HS_WITH_INTEGERS(bfloat16, bfloat16_t)
HS_BOTH_WAYS(half, half, bfloat16, bfloat16_t)
HS_MODES(HS_CONVERSION, __float2half, float, half) HS_CONVERSION(ro, __float2half, float, half)
HS_MODES(HS_CONVERSION, __float2bfloat16, float, bfloat16_t)

// From a type to itself: to a whole number.
#define HS_WHOLE(name, T) \
    HS_FN HS("math:rint") T name##_rn(T x) {} HS_FN HS("math:trunc") T name##_rz(T x) {} \
    HS_FN HS("math:floor") T name##_rd(T x) {} HS_FN HS("math:ceil") T name##_ru(T x) {} \
    HS_FN HS("math:round") T name##_rna(T x) {}
HS_WHOLE(__float2float, float) HS_WHOLE(__half2half, half) HS_WHOLE(__bfloat162bfloat16, bfloat16_t)

// Clamped to the finite range, and NaN gives 0.
HS_ANY T __hs_saturated(T x) {
    T top = __hs_bitcast<T>(uint16_t(__is_same(T, half) ? 0x7BFF : 0x7F7F));
    return isnan(x) ? T(0) : __hs_min(__hs_max(x, T(-top)), top);
}
#define HS_SATURATING(mode, name, From) HS_FN auto name##_##mode##_sat(From x) { return __hs_saturated(name##_##mode(x)); }
HS_MODES(HS_SATURATING, __float2half, float) HS_SATURATING(ro, __float2half, float)
HS_MODES(HS_SATURATING, __int2half, int) HS_MODES(HS_SATURATING, __uint2half, unsigned)
HS_MODES(HS_SATURATING, __bfloat162half, bfloat16_t) HS_MODES(HS_SATURATING, __float2bfloat16, float)
#define HS_PAIRWISE(mode, name, Pair) \
    HS_FN Pair __float22##name##2_##mode(float2 v) { return {__float2##name##_##mode(v.x), __float2##name##_##mode(v.y)}; } \
    HS_FN Pair __float22##name##2_##mode##_sat(float2 v) { return {__float2##name##_##mode##_sat(v.x), __float2##name##_##mode##_sat(v.y)}; }
HS_MODES(HS_PAIRWISE, half, half2) HS_PAIRWISE(ro, half, half2) HS_MODES(HS_PAIRWISE, bfloat16, bfloat16x2_t)

// After a hifloat8's sign, a prefix says how many bits its exponent has. Those are a sign, and the
// magnitude without its leading 1. The rest is the fraction. The codes 1 to 7 are 2^-22 to 2^-16.
HS_FN float __hs_from_hif8(hifloat8_t value) {
    int code = value.bits & 127;
    if (code == 0) return value.bits ? NAN : 0.0f;
    int width = code >= 32 ? code / 32 + 1 : code >= 16;
    int places = width > 2 ? 5 - width : 3;
    int field = code >> places & ((1 << width) - 1), top = (1 << width) / 2;
    int exponent = code < 8 ? code - 23 : field & top ? -field : field | top;
    int fraction = code < 8 ? 0 : code & ((1 << places) - 1);
    float size = code == 0x6F ? INFINITY : __hs_bitcast<float>((exponent + 127) << 23 | fraction << (23 - places));
    return value.bits & 128 ? -size : size;
}
// To the nearest, with ties away from zero.
HS_FN hifloat8_t __hs_to_hif8(float value, bool saturates) {
    if (value != value) return {uint8_t(saturates ? 0 : 128)};
    int sign = value < 0 ? 128 : 0, bits = __hs_bitcast<int>(value) & 0x7FFFFFFF;
    if (bits >= __hs_bitcast<int>(40960.0f)) return {uint8_t(sign | (saturates ? 0x6E : 0x6F))};
    if (bits < __hs_bitcast<int>(0x1p-23f)) return {0};
    auto distance = [&] { return __hs_abs((bits >> 23) - 127); };
    auto places = [&] { return distance() > 15 ? 0 : distance() > 7 ? 1 : distance() > 3 ? 2 : 3; };
    bits = (bits + (1 << (22 - places()))) & -(1 << (23 - places()));
    int exponent = (bits >> 23) - 127;
    if (exponent < -15) return {uint8_t(sign | __hs_max(exponent + 23, 1))};
    int width = distance() > 7 ? 4 : distance() > 3 ? 3 : __hs_min(distance(), 2);
    int prefix = width > 1 ? 32 * (width - 1) : 8 << width;
    int field = exponent < 0 ? distance() : exponent - (1 << width) / 2;
    return {uint8_t(sign | prefix | field << places() | (bits & 0x7FFFFF) >> (23 - places()))};
}
#define HS_HIFLOAT8(Pair, T) \
    HS_FN Pair __hif822##Pair(hifloat8x2_t v) { return {T(__hs_from_hif8(v.x)), T(__hs_from_hif8(v.y))}; } \
    HS_FN hifloat8x2_t __##Pair##2hif82_rna(Pair v) { return {__hs_to_hif8(v.x, false), __hs_to_hif8(v.y, false)}; } \
    HS_FN hifloat8x2_t __##Pair##2hif82_rna_sat(Pair v) { return {__hs_to_hif8(v.x, true), __hs_to_hif8(v.y, true)}; }
HS_HIFLOAT8(float2, float) HS_HIFLOAT8(half2, half)

#define HS_OPERATOR(sign, op, Pair) \
    inline HS("op:" op) Pair operator sign(Pair a, Pair b) {} \
    inline Pair& operator sign##=(Pair& a, Pair b) { return a = a sign b; }
#define HS_HALF_TYPE(name, T, Pair) \
    HS_FN HS("convert:") float __##name##2float(T x) {} \
    HS_FN HS("convert:") T __float2##name(float x) {} \
    HS_FN HS("bitcast") T __ushort_as_##name(unsigned short x) {} \
    HS_FN HS("bitcast") T __short_as_##name(short x) {} \
    HS_FN HS("bitcast") unsigned short __##name##_as_ushort(T x) {} \
    HS_FN HS("bitcast") short __##name##_as_short(T x) {} \
    HS_FN Pair make_##name##2(T x, T y) { return {x, y}; } \
    HS_FN Pair __halves2##name##2(T x, T y) { return {x, y}; } \
    HS_FN Pair __##name##2##name##2(T x) { return {x, x}; } \
    HS_FN Pair __floats2##name##2_rn(float x, float y) { return {T(x), T(y)}; } \
    HS_FN Pair __float2##name##2_rn(float x) { return {T(x), T(x)}; } \
    HS_FN float2 __##name##22float2(Pair v) { return {float(v.x), float(v.y)}; } \
    HS_FN T __low2##name(Pair v) { return v.x; } \
    HS_FN T __high2##name(Pair v) { return v.y; } \
    HS_FN Pair __low2##name##2(Pair v) { return {v.x, v.x}; } \
    HS_FN Pair __high2##name##2(Pair v) { return {v.y, v.y}; } \
    HS_FN Pair __lows2##name##2(Pair a, Pair b) { return {a.x, b.x}; } \
    HS_FN Pair __highs2##name##2(Pair a, Pair b) { return {a.y, b.y}; } \
    HS_OPERATOR(+, "ADD", Pair) HS_OPERATOR(-, "SUB", Pair) HS_OPERATOR(*, "MUL", Pair) HS_OPERATOR(/, "DIV", Pair) \
    inline HS("op:NEG") Pair operator-(Pair v) {} \
    inline Pair& operator++(Pair& v) { return v += Pair{T(1), T(1)}; } \
    inline Pair& operator--(Pair& v) { return v -= Pair{T(1), T(1)}; } \
    inline Pair operator++(Pair& v, int) { Pair old = v; ++v; return old; } \
    inline Pair operator--(Pair& v, int) { Pair old = v; --v; return old; }
HS_HALF_TYPE(half, half, half2) HS_HALF_TYPE(bfloat16, bfloat16_t, bfloat16x2_t)

// The rest are templates over the two kinds of half, or over the two kinds of pair.
HS_ANY using __hs_half = std::enable_if_t<__is_same(T, half) || __is_same(T, bfloat16_t), T>;
HS_ANY using __hs_pair = std::enable_if_t<__is_same(T, half2) || __is_same(T, bfloat16x2_t), T>;
HS_ANY __hs_pair<T> __hs_truths(bool x, bool y) { return {decltype(T::x)(x), decltype(T::x)(y)}; }
HS_ANY float __low2float(T v) { return v.x; }
HS_ANY float __high2float(T v) { return v.y; }
HS_ANY __hs_pair<T> __lowhigh2highlow(T v) { return {v.y, v.x}; }

#define HS_HALF_MATHS(name) \
    HS_ANY HS("math:" #name) __hs_half<T> h##name(T x) {} \
    HS_ANY HS("math:" #name) __hs_pair<T> h2##name(T x) {}
HS_HALF_MATHS(sin) HS_HALF_MATHS(cos) HS_HALF_MATHS(tanh) HS_HALF_MATHS(exp) HS_HALF_MATHS(exp2) HS_HALF_MATHS(exp10)
HS_HALF_MATHS(log) HS_HALF_MATHS(log2) HS_HALF_MATHS(log10) HS_HALF_MATHS(sqrt) HS_HALF_MATHS(rsqrt)
HS_HALF_MATHS(floor) HS_HALF_MATHS(ceil) HS_HALF_MATHS(rint) HS_HALF_MATHS(trunc)
HS_ANY __hs_half<T> hrcp(T x) { return T(1) / x; }
HS_ANY __hs_pair<T> h2rcp(T v) { return __hs_truths<T>(true, true) / v; }

// Ascend ends a pair's function in x2, where CUDA has 2. So __hfmax2 is a multiply-add.
#define HS_EACH_HALF_OP(declare) \
    declare(add, "op:ADD", T, __hs_same<T>) declare(sub, "op:SUB", T, __hs_same<T>) \
    declare(mul, "op:MUL", T, __hs_same<T>) declare(div, "op:DIV", T, __hs_same<T>) \
    declare(neg, "op:NEG", T) declare(abs, "op:ABS", T) declare(fma, "math:fma", T, __hs_same<T>, __hs_same<T>)
#define HS_HALF_OP(name, row, ...) \
    HS_ANY HS(row) __hs_half<T> __h##name(__VA_ARGS__) {} \
    HS_ANY HS(row) __hs_pair<T> __h##name##x2(__VA_ARGS__) {}
HS_EACH_HALF_OP(HS_HALF_OP)
HS_ANY HS("op:MIN") __hs_half<T> __hmin(T a, __hs_same<T> b) {}
HS_ANY HS("op:MAX") __hs_half<T> __hmax(T a, __hs_same<T> b) {}
HS_ANY bool __hisnan(T x) { return isnan(x); }
#ifdef HS_CUDA
HS_ANY int __hisinf(T x) { return isinf(x) ? (x < 0 ? -1 : 1) : 0; }
#else
HS_ANY bool __hisinf(T x) { return isinf(x); }
#endif
HS_ANY __hs_pair<T> __isnanx2(T v) { return __hs_truths<T>(isnan(v.x), isnan(v.y)); }
HS_ANY __hs_half<T> __hmin_nan(T a, T b) { return isnan(a) || isnan(b) ? T(NAN) : __hmin(a, b); }
HS_ANY __hs_half<T> __hmax_nan(T a, T b) { return isnan(a) || isnan(b) ? T(NAN) : __hmax(a, b); }
HS_ANY __hs_pair<T> __hminx2_nan(T a, T b) { return {__hmin_nan(a.x, b.x), __hmin_nan(a.y, b.y)}; }
HS_ANY __hs_pair<T> __hmaxx2_nan(T a, T b) { return {__hmax_nan(a.x, b.x), __hmax_nan(a.y, b.y)}; }
// Unlike the ones for one number, these two give NaN for any NaN.
HS_ANY __hs_pair<T> __hminx2(T a, T b) { return __hminx2_nan(a, b); }
HS_ANY __hs_pair<T> __hmaxx2(T a, T b) { return __hmaxx2_nan(a, b); }
HS_ANY __hs_half<T> __hfma_relu(T a, T b, T c) { return __hmax_nan(__hfma(a, b, c), T(0)); }
HS_ANY __hs_pair<T> __hfmax2_relu(T a, T b, T c) { return __hmaxx2_nan(__hfmax2(a, b, c), T{}); }
HS_ANY __hs_pair<T> __hcmadd(T a, T b, T c) {
    return {__hfma(-a.y, b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};
}

// A `u` after the name makes it true on NaN.
#define HS_COMPARISON(name, test) \
    HS_ANY bool __h##name(T a, __hs_half<T> b) { return test; } \
    HS_ANY __hs_pair<T> __h##name##x2(T a, T b) { return __hs_truths<T>(__h##name(a.x, b.x), __h##name(a.y, b.y)); } \
    HS_ANY unsigned __h##name##x2_mask(T a, T b) { return __h##name(a.x, b.x) * 0xFFFFu | __h##name(a.y, b.y) * 0xFFFF0000u; } \
    HS_ANY bool __hb##name##x2(T a, T b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }
HS_COMPARISON(eq, a == b) HS_COMPARISON(equ, !(a < b || a > b)) HS_COMPARISON(ne, a < b || a > b) HS_COMPARISON(neu, a != b)
HS_COMPARISON(lt, a < b) HS_COMPARISON(ltu, !(a >= b)) HS_COMPARISON(le, a <= b) HS_COMPARISON(leu, !(a > b))
HS_COMPARISON(gt, a > b) HS_COMPARISON(gtu, !(a <= b)) HS_COMPARISON(ge, a >= b) HS_COMPARISON(geu, !(a < b))
