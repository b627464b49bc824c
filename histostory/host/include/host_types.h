// The device's types as host code sees them.
#pragma once

#include <stdint.h>
#include <string.h>

#include <type_traits>

#include "platform.h"

#define HS_FN inline
#include "short_vectors.h"

// A 16-bit float with so many bits of fraction. It computes as a float, and rounds to the nearest.
template <int FRACTION> struct __hs_float16 {
    static constexpr int BIAS = (1 << (14 - FRACTION)) - 1, INFINITE = 0x7FFF >> FRACTION << FRACTION;
    uint16_t bits;

    __hs_float16() = default;
    template <class T, class = decltype(double(T()))> constexpr __hs_float16(T number) : bits(0) {
        double value = double(number), size = value < 0 ? -value : value;
        int sign = __builtin_copysign(1.0, value) < 0 ? 0x8000 : 0, exponent = 1;
        if (value != value) { bits = 0x7FFF; return; }
        size *= power_of_two(BIAS - 1 + FRACTION);  // now in units of the smallest step
        while (size >= 2 << FRACTION && exponent <= 2 * BIAS) size /= 2, exponent++;
        if (exponent > 2 * BIAS) { bits = sign | INFINITE; return; }
        int steps = int(size);
        steps += size - steps > 0.5 || (size - steps == 0.5 && steps % 2);
        bits = sign | (((exponent - 1) << FRACTION) + steps);
    }
    constexpr operator float() const {
        int exponent = (bits & 0x7FFF) >> FRACTION, steps = bits & ((1 << FRACTION) - 1);
        if ((bits & INFINITE) == INFINITE) return steps ? __builtin_nanf("") : (bits >> 15 ? -1 : 1) * __builtin_inff();
        double size = exponent ? (steps + (1 << FRACTION)) * power_of_two(exponent - 1) : steps;
        return float((bits >> 15 ? -size : size) / power_of_two(BIAS - 1 + FRACTION));
    }
    __hs_float16& operator+=(float other) { return *this = float(*this) + other; }
    __hs_float16& operator-=(float other) { return *this = float(*this) - other; }
    __hs_float16& operator*=(float other) { return *this = float(*this) * other; }
    __hs_float16& operator/=(float other) { return *this = float(*this) / other; }

  private:
    static constexpr double power_of_two(int n) { return n < 60 ? double(1ll << n) : 0x1p60 * power_of_two(n - 60); }
};
// A template's instance is asked for by these names, so they are structs and not aliases.
struct half : __hs_float16<10> { using __hs_float16::__hs_float16; };
struct bfloat16_t : __hs_float16<7> { using __hs_float16::__hs_float16; };
typedef half __half, float16_t;
typedef float float32_t;
inline half __ushort_as_half(uint16_t bits) { half value; return value.bits = bits, value; }
inline bfloat16_t __ushort_as_bfloat16(uint16_t bits) { bfloat16_t value; return value.bits = bits, value; }
struct alignas(4) half2 { half x, y; };
struct alignas(4) bfloat16x2_t { bfloat16_t x, y; };

// The host can move these, and has no arithmetic for them.
struct float8_e4m3_t { uint8_t bits; };
struct float8_e5m2_t { uint8_t bits; };
struct float8_e8m0_t { uint8_t bits; };
struct float4_e2m1x2_t { uint8_t bits; };
struct float4_e1m2x2_t { uint8_t bits; };
struct hifloat8_t { uint8_t bits; };
struct int4x2_t { uint8_t bits; };
struct int4b_t { uint8_t bits; };
struct alignas(4) complex32 { half real, imag; };
struct alignas(8) complex64 { float real, imag; };
typedef float8_e4m3_t fp8_e4m3fn_t;
typedef float8_e5m2_t fp8_e5m2_t;
typedef float8_e8m0_t fp8_e8m0_t;
typedef float4_e2m1x2_t fp4x2_e2m1_t;
typedef float4_e1m2x2_t fp4x2_e1m2_t;
