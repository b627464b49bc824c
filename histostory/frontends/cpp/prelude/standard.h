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

template <class... T> HS("printf") int printf(const char* format, T... values) {}
template <class T, class U> HS("memcpy") void* memcpy(T* target, const U* source, size_t size) {}
#define PRINTF printf
HS_ANY HS("memset") void* memset(T* target, int byte, size_t size) {}
#define __builtin_memcpy memcpy

inline HS("assert") void __hs_fail(const char* words) {}
inline HS("unsupported") void __hs_unsupported(const char* what) {}
#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : __hs_fail("the assertion `" #__VA_ARGS__ "` failed"))
#endif
#define __builtin_assume assert
#define __builtin_unreachable() __hs_fail("the kernel reaches __builtin_unreachable")
#define __trap() __hs_fail("the kernel calls __trap")
#define __builtin_trap __trap

#define HS_HEAP HS_REFUSED("the chip has no heap")
HS_FN HS_HEAP void* malloc(size_t size) {}
HS_FN HS_HEAP void free(void* memory) {}
inline void* operator new(size_t, void* place) noexcept { return place; }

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
#define HS_RELATION(name) \
    template <class T, class U> struct name : bool_constant<__##name(T, U)> {}; \
    template <class T, class U> constexpr bool name##_v = __##name(T, U);
HS_RELATION(is_same) HS_RELATION(is_base_of) HS_RELATION(is_convertible)
#define HS_TRAIT(name) \
    HS_ANY struct name : bool_constant<__##name(T)> {}; \
    HS_ANY constexpr bool name##_v = __##name(T);
HS_TRAIT(is_integral) HS_TRAIT(is_floating_point) HS_TRAIT(is_arithmetic) HS_TRAIT(is_signed) HS_TRAIT(is_unsigned)
HS_TRAIT(is_pointer) HS_TRAIT(is_reference) HS_TRAIT(is_array) HS_TRAIT(is_const) HS_TRAIT(is_void) HS_TRAIT(is_enum)
HS_TRAIT(is_volatile) HS_TRAIT(is_lvalue_reference) HS_TRAIT(is_rvalue_reference) HS_TRAIT(is_function)
HS_TRAIT(is_class) HS_TRAIT(is_union) HS_TRAIT(is_empty) HS_TRAIT(is_scalar) HS_TRAIT(is_trivially_copyable) HS_TRAIT(is_standard_layout)
#define HS_LOGIC(name, truth, ...) \
    template <__VA_ARGS__ T> struct name : bool_constant<truth> {}; \
    template <class... T> constexpr bool name##_v = name<T...>::value;
HS_LOGIC(conjunction, (bool(T::value) && ...), class...) HS_LOGIC(disjunction, (bool(T::value) || ...), class...)
HS_ANY struct negation : bool_constant<!T::value> {};
template <class...> using void_t = void;
HS_ANY T&& declval();
#define HS_TRANSFORM(name, built_in) \
    HS_ANY struct name { using type = built_in(T); }; \
    HS_ANY using name##_t = built_in(T);
HS_TRANSFORM(remove_reference, __remove_reference_t) HS_TRANSFORM(remove_cv, __remove_cv)
HS_TRANSFORM(remove_const, __remove_const) HS_TRANSFORM(remove_pointer, __remove_pointer)
HS_TRANSFORM(make_signed, __make_signed) HS_TRANSFORM(make_unsigned, __make_unsigned)
HS_TRANSFORM(decay, __decay) HS_TRANSFORM(underlying_type, __underlying_type) HS_TRANSFORM(remove_extent, __remove_extent)
HS_TRANSFORM(remove_volatile, __remove_volatile) HS_TRANSFORM(add_pointer, __add_pointer)
HS_TRANSFORM(add_lvalue_reference, __add_lvalue_reference) HS_TRANSFORM(add_rvalue_reference, __add_rvalue_reference)
#define HS_QUALIFIED(name, qualifiers) \
    HS_ANY struct name { using type = qualifiers T; }; \
    HS_ANY using name##_t = qualifiers T;
HS_QUALIFIED(add_const, const) HS_QUALIFIED(add_volatile, volatile) HS_QUALIFIED(add_cv, const volatile)
template <class T, class U> struct common_type { using type = __decay(decltype(true ? declval<T>() : declval<U>())); };
template <class T, class U> using common_type_t = typename common_type<T, U>::type;
template <class T, T... each> struct integer_sequence { static constexpr size_t size() { return sizeof...(each); } };
template <size_t... each> using index_sequence = integer_sequence<size_t, each...>;
template <class T, T count> using make_integer_sequence = __make_integer_seq<integer_sequence, T, count>;
template <size_t count> using make_index_sequence = make_integer_sequence<size_t, count>;
template <bool, class T = void> struct enable_if {};
HS_ANY struct enable_if<true, T> { using type = T; };
template <bool test, class T = void> using enable_if_t = typename enable_if<test, T>::type;
template <bool, class T, class U> struct conditional { using type = U; };
template <class T, class U> struct conditional<true, T, U> { using type = T; };
template <bool test, class T, class U> using conditional_t = typename conditional<test, T, U>::type;

HS_ANY struct numeric_limits {
    static_assert(__is_integral(T), "numeric_limits is supported for integers and floats");
    static constexpr bool is_specialized = true, is_signed = __is_signed(T), is_integer = true, has_infinity = false, has_quiet_NaN = false;
    static constexpr int digits = __is_same(T, bool) ? 1 : 8 * sizeof(T) - is_signed;
    HS_HOST_ONLY static constexpr T max() { return T(~0ULL >> (64 - digits)); }
    HS_HOST_ONLY static constexpr T min() { return is_signed ? T(-max() - 1) : T(0); }
    HS_HOST_ONLY static constexpr T lowest() { return min(); }
    HS_HOST_ONLY static constexpr T infinity() { return 0; }
    HS_HOST_ONLY static constexpr T quiet_NaN() { return 0; }
};
HS_ANY struct numeric_limits<const T> : numeric_limits<T> {};

HS_ANY constexpr remove_reference_t<T>&& move(T&& x) { return static_cast<remove_reference_t<T>&&>(x); }
HS_ANY constexpr T&& forward(remove_reference_t<T>& x) { return static_cast<T&&>(x); }
HS_ANY constexpr T&& forward(remove_reference_t<T>&& x) { return static_cast<T&&>(x); }
HS_ANY HS_HOST_ONLY void swap(T& a, T& b) { T old = a; a = b; b = old; }
HS_ANY HS_HOST_ONLY constexpr const T& clamp(const T& x, const T& low, const T& high) { return x < low ? low : high < x ? high : x; }
template <class A, class B> struct pair { A first; B second; };
template <class A, class B> constexpr pair<A, B> make_pair(A first, B second) { return {first, second}; }

HS_ANY struct initializer_list {
    const T* first;
    size_t count;
    constexpr const T* begin() const { return first; }
    constexpr const T* end() const { return first + count; }
    constexpr size_t size() const { return count; }
};
template <class T, size_t N> struct array {
    T each[N];
    constexpr T& operator[](size_t index) { return each[index]; }
    constexpr const T& operator[](size_t index) const { return each[index]; }
    constexpr T* data() { return each; }
    constexpr const T* data() const { return each; }
    constexpr T* begin() { return each; }
    constexpr const T* begin() const { return each; }
    constexpr T* end() { return each + N; }
    constexpr const T* end() const { return each + N; }
    static constexpr size_t size() { return N; }
    constexpr T& front() { return each[0]; }
    constexpr const T& front() const { return each[0]; }
    constexpr T& back() { return each[N - 1]; }
    constexpr const T& back() const { return each[N - 1]; }
    constexpr void fill(const T& value) { for (T& element : each) element = value; }
    constexpr bool operator==(const array& other) const {
        for (size_t index = 0; index < N; index++) if (!(each[index] == other[index])) return false;
        return true;
    }
    constexpr bool operator!=(const array& other) const { return !(*this == other); }
};
template <class T, class... Rest> array(T, Rest...) -> array<T, 1 + sizeof...(Rest)>;
HS_ANY struct tuple_size;
template <size_t, class T> struct tuple_element;
HS_ANY struct tuple_size<const T> : integral_constant<size_t, tuple_size<T>::value> {};
template <size_t index, class T> struct tuple_element<index, const T> { using type = const typename tuple_element<index, T>::type; };
template <class T, size_t N> struct tuple_size<array<T, N>> : integral_constant<size_t, N> {};
template <size_t index, class T, size_t N> struct tuple_element<index, array<T, N>> { using type = T; };
template <size_t index, class T, size_t N> constexpr T& get(array<T, N>& whole) { return whole[index]; }
template <size_t index, class T, size_t N> constexpr const T& get(const array<T, N>& whole) { return whole[index]; }
template <size_t index, class T, size_t N> constexpr T&& get(array<T, N>&& whole) { return move(whole[index]); }
template <class... T> struct tuple {};
template <class T, class... Rest> struct tuple<T, Rest...> {
    T first;
    tuple<Rest...> rest;
    constexpr tuple() : first(), rest() {}
    constexpr tuple(const T& first, const Rest&... rest) : first(first), rest(rest...) {}
};
template <class... T> constexpr tuple<T...> make_tuple(T... each) { return {each...}; }
template <size_t index, class... T> constexpr auto& get(tuple<T...>& whole) { if constexpr (index) return get<index - 1>(whole.rest); else return whole.first; }
template <size_t index, class... T> constexpr const auto& get(const tuple<T...>& whole) { return get<index>(const_cast<tuple<T...>&>(whole)); }
template <size_t index, class... T> constexpr auto&& get(tuple<T...>&& whole) { return move(get<index>(whole)); }
template <class... T> struct tuple_size<tuple<T...>> : integral_constant<size_t, sizeof...(T)> {};
template <size_t index, class... T> struct tuple_element<index, tuple<T...>> { using type = __type_pack_element<index, T...>; };
#define HS_EXTREME(name, better) HS_ANY HS_HOST_ONLY constexpr T name(initializer_list<T> values) { \
    T best = *values.begin(); \
    for (const T& value : values) best = better ? value : best; \
    return best; }
HS_EXTREME(min, value < best) HS_EXTREME(max, best < value)
}  // namespace std

// A parameter of this type takes no part in deducing T, so its argument is converted.
HS_ANY using __hs_same = typename std::enable_if<true, T>::type;
