// The parts of the standard library that device code can use: types, limits and type traits.

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, intptr_t, ptrdiff_t, ssize_t, clock_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t, ushort;
typedef unsigned uint32_t, uint;
typedef unsigned long uint64_t, uintptr_t, size_t, ulong;

#define NULL __null
#define offsetof __builtin_offsetof
#define CHAR_BIT 8
#define INT8_MAX 127
#define INT8_MIN (-128)
#define UINT8_MAX 255
#define UCHAR_MAX 255
#define INT16_MAX 32767
#define INT16_MIN (-32768)
#define UINT16_MAX 65535
#define SHRT_MAX INT16_MAX
#define SHRT_MIN INT16_MIN
#define USHRT_MAX UINT16_MAX
#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 4294967295U
#define INT_MAX INT32_MAX
#define INT_MIN INT32_MIN
#define UINT_MAX UINT32_MAX
#define INT64_MAX 9223372036854775807L
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615UL
#define LONG_MAX INT64_MAX
#define LONG_MIN INT64_MIN
#define SIZE_MAX UINT64_MAX
#define LLONG_MAX 9223372036854775807LL
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 18446744073709551615ULL
#define INT64_C(n) n##L
#define UINT64_C(n) n##UL
#define UINT32_C(n) n##U
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define INFINITY __builtin_inff()
#define HUGE_VALF INFINITY
#define NAN __builtin_nanf("")
#define M_PI 3.14159265358979323846
#define M_PI_2 (M_PI / 2)
#define M_2_SQRTPI 1.12837916709551257390
#define M_E 2.7182818284590452354
#define M_LN2 0.69314718055994530942
#define M_LOG2E (1 / M_LN2)
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 (M_SQRT2 / 2)
#define __builtin_expect(value, likely) ((long)(value))

template <class... T> HS("printf") void printf(const char* format, T... values);
template <class T, class U> HS("memcpy") void* memcpy(T* target, const U* source, size_t size);
#define PRINTF printf
HS_ANY HS("memset") void* memset(T* target, int byte, size_t size);
#define __builtin_memcpy memcpy

HS("assert") void __hs_fail(const char* words);
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : __hs_fail("the assertion `" #__VA_ARGS__ "` failed"))
#endif
#define __builtin_assume assert
#define __builtin_unreachable() __hs_fail("the kernel reaches __builtin_unreachable")
#define __trap() __hs_fail("the kernel calls __trap")

#define HS_HEAP HS_REFUSED("the chip has no heap")
HS_FN HS_HEAP void* malloc(size_t size);
HS_FN HS_HEAP void free(void* memory);

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::size_t, ::ptrdiff_t, ::intptr_t, ::uintptr_t, ::memcpy, ::memset, ::printf;
using nullptr_t = decltype(nullptr);

template <class T, T given> struct integral_constant {
    static constexpr T value = given;
    constexpr operator T() const { return given; }
};
template <bool given> using bool_constant = integral_constant<bool, given>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
template <class T, class U> using is_same = bool_constant<__is_same(T, U)>;
template <class T, class U> constexpr bool is_same_v = __is_same(T, U);
#define HS_TRAIT(name) \
    HS_ANY using name = bool_constant<__##name(T)>; \
    HS_ANY constexpr bool name##_v = __##name(T);
HS_TRAIT(is_integral) HS_TRAIT(is_floating_point) HS_TRAIT(is_arithmetic)
HS_TRAIT(is_signed) HS_TRAIT(is_unsigned) HS_TRAIT(is_pointer)
#define HS_TRANSFORM(name, built_in) \
    HS_ANY struct name { using type = built_in(T); }; \
    HS_ANY using name##_t = built_in(T);
HS_TRANSFORM(remove_reference, __remove_reference_t) HS_TRANSFORM(remove_cv, __remove_cv)
HS_TRANSFORM(remove_const, __remove_const) HS_TRANSFORM(remove_pointer, __remove_pointer)
HS_TRANSFORM(make_signed, __make_signed) HS_TRANSFORM(make_unsigned, __make_unsigned)
HS_TRANSFORM(decay, __decay)
template <bool, class T = void> struct enable_if {};
HS_ANY struct enable_if<true, T> { using type = T; };
template <bool test, class T = void> using enable_if_t = typename enable_if<test, T>::type;
template <bool, class T, class U> struct conditional { using type = U; };
template <class T, class U> struct conditional<true, T, U> { using type = T; };
template <bool test, class T, class U> using conditional_t = typename conditional<test, T, U>::type;

HS_ANY struct numeric_limits {
    static constexpr T max() { return __is_signed(T) ? T(~0ULL >> (65 - 8 * sizeof(T))) : T(~0ULL); }
    static constexpr T min() { return __is_signed(T) ? T(-max() - 1) : T(0); }
    static constexpr T lowest() { return min(); }
    static_assert(__is_integral(T), "numeric_limits is supported for integers and float");
};
template <> struct numeric_limits<float> {
    static constexpr float max() { return FLT_MAX; }
    static constexpr float min() { return FLT_MIN; }
    static constexpr float lowest() { return -FLT_MAX; }
    static constexpr float epsilon() { return FLT_EPSILON; }
    static constexpr float infinity() { return INFINITY; }
    static constexpr float quiet_NaN() { return NAN; }
};

HS_ANY constexpr remove_reference_t<T>&& move(T&& x) { return static_cast<remove_reference_t<T>&&>(x); }
HS_ANY constexpr T&& forward(remove_reference_t<T>& x) { return static_cast<T&&>(x); }
HS_ANY constexpr T&& forward(remove_reference_t<T>&& x) { return static_cast<T&&>(x); }
HS_ANY void swap(T& a, T& b) { T old = a; a = b; b = old; }
HS_ANY constexpr const T& clamp(const T& x, const T& low, const T& high) { return x < low ? low : high < x ? high : x; }
template <class A, class B> struct pair { A first; B second; };

// Only so that a range `for` can go through a list in braces.
HS_ANY struct initializer_list {
    const T* first;
    size_t count;
    const T* begin() const;
    const T* end() const;
};
}  // namespace std

// A parameter of this type takes no part in deducing T, so its argument is converted.
HS_ANY using __hs_same = typename std::enable_if<true, T>::type;
