// Maths on floats and integers.

// Under its name with the `f`, and overloaded under the one without. The second form of that is
// for an integer, or for a double literal among the operands.
#define HS_MATHS1(name, row) \
    HS_FN HS("math:" row) float name##f(float x) {} \
    HS_ANY HS("math:" row) std::enable_if_t<__is_floating_point(T), T> name(T x) {} \
    HS_ANY std::enable_if_t<__is_integral(T), double> name(T x) { return name(double(x)); } \
    namespace std { using ::name, ::name##f; }
#define HS_MATHS2(name, row) \
    HS_FN HS(row) float name##f(float x, float y) {} \
    HS_ANY HS(row) T __hs_##name(T x, T y) {} \
    template <class T, class U> auto name(T x, U y) { \
        using Common = decltype(x + y); \
        return __hs_##name<std::conditional_t<__is_integral(Common), double, Common>>(x, y); \
    } \
    namespace std { using ::name, ::name##f; }
#define HS_ROW(name) HS_MATHS1(name, #name)
HS_ROW(sqrt) HS_ROW(rsqrt) HS_ROW(cbrt) HS_ROW(rcbrt) HS_ROW(exp) HS_ROW(exp2) HS_ROW(exp10) HS_ROW(expm1)
HS_ROW(log) HS_ROW(log2) HS_ROW(log10) HS_ROW(log1p) HS_ROW(logb)
HS_ROW(sin) HS_ROW(cos) HS_ROW(tan) HS_ROW(asin) HS_ROW(acos) HS_ROW(atan)
HS_ROW(sinh) HS_ROW(cosh) HS_ROW(tanh) HS_ROW(asinh) HS_ROW(acosh) HS_ROW(atanh)
HS_ROW(erf) HS_ROW(erfc) HS_ROW(erfcx) HS_ROW(erfinv) HS_ROW(erfcinv) HS_ROW(normcdf) HS_ROW(normcdfinv)
HS_ROW(tgamma) HS_ROW(lgamma) HS_ROW(cyl_bessel_i0) HS_ROW(cyl_bessel_i1)
HS_ROW(fabs) HS_ROW(floor) HS_ROW(ceil) HS_ROW(trunc) HS_ROW(round) HS_ROW(rint) HS_MATHS1(nearbyint, "rint")
HS_MATHS2(pow, "math:pow") HS_MATHS2(atan2, "math:atan2") HS_MATHS2(hypot, "math:hypot")
HS_MATHS2(fmod, "math:fmod") HS_MATHS2(remainder, "math:remainder")
HS_MATHS2(fmin, "op:MIN") HS_MATHS2(fmax, "op:MAX")

// Where the two vendors document different special cases.
#ifdef HS_CUDA
HS_ROW(sinpi) HS_ROW(cospi) HS_ROW(tanpi) HS_MATHS2(copysign, "math:copysign")
#else
// NaN where x times pi is no float.
#define HS_OF_PI(name) \
    HS_ANY HS("math:" #name) T __hs_##name(T x) {} \
    HS_ANY T name(T x) { return fabs(x) > FLT_MAX / 3.14159265f ? T(NAN) : __hs_##name(x); } \
    HS_FN float name##f(float x) { return name(x); }
HS_OF_PI(sinpi) HS_OF_PI(cospi) HS_OF_PI(tanpi)
// A zero of either sign counts as positive, and NaN as negative.
HS_FN float copysignf(float x, float y) { return y >= 0 ? fabsf(x) : -fabsf(x); }
template <class T, class U> auto copysign(T x, U y) { return y >= 0 ? fabs(x) : -fabs(x); }
namespace std { using ::copysign, ::copysignf; }
#endif

HS_ANY HS("math:fma") T __hs_fma(T x, T y, T z) {}
HS_FN HS("math:fma") float fmaf(float x, float y, float z) {}
HS_FN HS("math:fma") float fma(float x, float y, float z) {}
HS_FN HS("math:nextafter") float nextafterf(float x, float y) {}
#define HS_TEST(name) \
    HS_ANY HS("math:" #name) bool __hs_##name(T x) {} \
    HS_ANY bool name(T x) { return __hs_##name<std::conditional_t<__is_floating_point(T), T, float>>(x); }
HS_TEST(isnan) HS_TEST(isinf) HS_TEST(isfinite) HS_TEST(signbit)
HS_FN HS("math:ldexp") float __hs_ldexp(float x, float exponent) {}
HS_FN HS("math:mantissa") float __hs_mantissa(float x) {}
HS_FN HS("math:exponent") int __hs_exponent(float x) {}
HS_FN HS("math:fraction") float __hs_fraction(float x) {}
HS_FN HS("math:quotient") int __hs_quotient(float x, float y) {}
HS_FN HS("math:jn") float __hs_jn(float n, float x) {}
HS_FN HS("math:yn") float __hs_yn(float n, float x) {}

HS_FN float ldexpf(float x, int exponent) { return __hs_ldexp(x, exponent); }
HS_FN float scalbnf(float x, int exponent) { return __hs_ldexp(x, exponent); }
HS_FN float scalblnf(float x, long exponent) { return __hs_ldexp(x, exponent); }
HS_FN float frexpf(float x, int* exponent) { *exponent = __hs_exponent(x); return __hs_mantissa(x); }
HS_FN float modff(float x, float* whole) { *whole = truncf(x); return __hs_fraction(x); }
HS_FN float remquof(float x, float y, int* quotient) { *quotient = __hs_quotient(x, y); return remainderf(x, y); }
HS_FN int ilogbf(float x) { return isnan(x) ? INT_MIN : int(logbf(x)); }
HS_FN void sincosf(float x, float* sine, float* cosine) { *sine = sinf(x); *cosine = cosf(x); }
HS_FN void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x); *cosine = cospif(x); }
#define HS_WITHOUT_F(name) \
    template <class... A> auto name(float x, A... rest) -> decltype(name##f(x, rest...)) { return name##f(x, rest...); } \
    namespace std { using ::name, ::name##f; }
HS_WITHOUT_F(ldexp) HS_WITHOUT_F(scalbn) HS_WITHOUT_F(frexp) HS_WITHOUT_F(modf) HS_WITHOUT_F(remquo)
HS_WITHOUT_F(ilogb) HS_WITHOUT_F(nextafter) HS_WITHOUT_F(sincos)
HS_FN float jnf(int n, float x) { return __hs_jn(n, x); }
HS_FN float ynf(int n, float x) { return __hs_yn(n, x); }
HS_FN float j0f(float x) { return jnf(0, x); }
HS_FN float j1f(float x) { return jnf(1, x); }
HS_FN float y0f(float x) { return ynf(0, x); }
HS_FN float y1f(float x) { return ynf(1, x); }
HS_FN float fdimf(float x, float y) { return x <= y ? 0.0f : x - y; }
HS_FN float fdividef(float x, float y) { return x / y; }
HS_FN float __fdividef(float x, float y) { return x / y; }
HS_FN float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }
HS_FN float rhypotf(float x, float y) { return 1.0f / hypotf(x, y); }
HS_FN float norm3df(float x, float y, float z) { return hypotf(hypotf(x, y), z); }
HS_FN float norm4df(float x, float y, float z, float w) { return hypotf(hypotf(x, y), hypotf(z, w)); }
HS_FN float normf(int n, const float* values) {
    float norm = fabsf(values[0]);
    for (int i = 1; i < n; i++) norm = hypotf(norm, values[i]);
    return norm;
}
HS_FN float rnorm3df(float x, float y, float z) { return 1.0f / norm3df(x, y, z); }
HS_FN float rnorm4df(float x, float y, float z, float w) { return 1.0f / norm4df(x, y, z, w); }
HS_FN float rnormf(int n, const float* values) { return 1.0f / normf(n, values); }
HS_FN HS("convert:rn") long lrintf(float x) {}
HS_FN HS("convert:rn") long long llrintf(float x) {}
HS_FN HS("convert:rna") long lroundf(float x) {}
HS_FN HS("convert:rna") long long llroundf(float x) {}
HS_WITHOUT_F(fdim) HS_WITHOUT_F(lrint) HS_WITHOUT_F(llrint) HS_WITHOUT_F(lround) HS_WITHOUT_F(llround)

// The names of Ascend's compiler for its own instructions. CUDA has the first three too.
#define __expf expf
#define __logf logf
#define __powf powf
#define __sqrtf sqrtf
#define __fabsf fabsf
#define __floorf floorf
#define __ceilf ceilf
#define __rintf rintf
#define __roundf roundf
#define __fminf fminf
#define __fmaxf fmaxf
#define __fma __hs_fma
#define __isnan isnan
#define __isinf isinf
#define __isfinite isfinite

HS_ANY HS("op:MIN") T __hs_min(T a, T b) {}
HS_ANY HS("op:MAX") T __hs_max(T a, T b) {}
HS_ANY HS("op:ABS") T __hs_abs(T x) {}
template <class T, class U> auto min(T a, U b) { return __hs_min<std::decay_t<decltype(true ? a : b)>>(a, b); }
template <class T, class U> auto max(T a, U b) { return __hs_max<std::decay_t<decltype(true ? a : b)>>(a, b); }
HS_ANY auto abs(T x) { return __hs_abs(+x); }
namespace std {
using ::abs, ::fma, ::isnan, ::isinf, ::isfinite, ::signbit;
HS_ANY HS_HOST_ONLY constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
HS_ANY HS_HOST_ONLY constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
}  // namespace std
#define HS_EXTREMES(prefix, T) \
    HS_FN HS("op:MIN") T prefix##min(T a, T b) {} \
    HS_FN HS("op:MAX") T prefix##max(T a, T b) {}
HS_EXTREMES(u, unsigned) HS_EXTREMES(ll, long long) HS_EXTREMES(ull, unsigned long long)
HS_FN HS("op:ABS") long labs(long x) {}
HS_FN HS("op:ABS") long long llabs(long long x) {}

// Ascend's take 32 or 64 bits under one name, and CUDA's cut their argument to 32.
#ifdef HS_CUDA
HS_ANY using __hs_word = unsigned;
#else
HS_ANY using __hs_word = std::make_unsigned_t<decltype(+T())>;
#endif
#define HS_BITS(name, op, Result) \
    HS_ANY HS("op:" op) Result __hs##name##_of(T value) {} \
    HS_ANY auto name(T value) { return __hs##name##_of(__hs_word<T>(value)); }
HS_BITS(__popc, "POPC", int) HS_BITS(__clz, "CLZ", int) HS_BITS(__ffs, "FFS", int) HS_BITS(__brev, "BREV", T)
#define __builtin_ffs(value) __hs__ffs_of(unsigned(value))
#define __builtin_ffsll(value) __hs__ffs_of((unsigned long)(value))
#define __builtin_ctz(value) (__builtin_ffs(value) - 1)
#define __builtin_ctzll(value) (__builtin_ffsll(value) - 1)

HS_ANY HS("op:MULHI") T __hs_mulhi(T a, T b) {}
HS_FN HS("op:MULHI") int __mulhi(int a, int b) {}
HS_FN HS("op:MULHI") unsigned __umulhi(unsigned a, unsigned b) {}
HS_FN HS("op:MULHI") long long __mul64hi(long long a, long long b) {}
HS_FN HS("op:MULHI") unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {}
HS_FN int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
HS_FN unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
HS_FN long long __mul_i32toi64(int a, int b) { return (long long)a * b; }
HS_FN unsigned long long __mul_i32toi64(unsigned a, unsigned b) { return (unsigned long long)a * b; }
#define HS_AVERAGES(prefix, T) \
    HS_FN unsigned __##prefix##sad(T a, T b, unsigned c) { return unsigned(max(a, b)) - min(a, b) + c; } \
    HS_FN T __##prefix##hadd(T a, T b) { return (a & b) + ((a ^ b) >> 1); } \
    HS_FN T __##prefix##rhadd(T a, T b) { return (a | b) - ((a ^ b) >> 1); }
HS_AVERAGES(, int) HS_AVERAGES(u, unsigned)
HS_FN unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned long bytes = (unsigned long)high << 32 | low;
    unsigned result = 0;
    for (int n = 0; n < 4; n++) result |= (bytes >> 8 * (selector >> 4 * n & 7) & 0xFF) << 8 * n;
    return result;
}

HS_FN HS("bitcast") int __float_as_int(float x) {}
HS_FN HS("bitcast") unsigned __float_as_uint(float x) {}
HS_FN HS("bitcast") float __int_as_float(int x) {}
HS_FN HS("bitcast") float __uint_as_float(unsigned x) {}
