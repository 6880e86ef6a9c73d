// How elements lie in memory, and the functions that libm would keep from being vectorised.
#ifndef FUSEPLAN_NUMBERS_H
#define FUSEPLAN_NUMBERS_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __FAST_MATH__
#error "-ffast-math would break masks, which are infinite, and the rounding in exp"
#endif

typedef int64_t ix;

#define FP_INLINE static inline __attribute__((always_inline, unused))

// For a loop of a few trips. Given a count, Clang unrolls it before it knows them, and then keeps
// its arrays in memory.
#ifdef __clang__
#define FP_UNROLLED _Pragma("clang loop unroll(full)")
// A loop that it cannot unroll or vectorise is no fault.
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define FP_UNROLLED _Pragma("GCC unroll 8")
#endif

// A kind and a width. Integers of other widths than 8, 16, 32 and 64 are packed from the low bit.
typedef int fp_type;
#define FP_FLOAT(bits) (bits)
#define FP_INT(bits) (256 + (bits))
#define FP_UINT(bits) (512 + (bits))
#define FP_BITS(type) ((type) % 256)

// One room holds different types in turn, and the arena's pieces start at any byte.
#define FP_ELEMENT __attribute__((may_alias, aligned(1)))
typedef uint16_t fp_float16 FP_ELEMENT;
typedef float fp_float32 FP_ELEMENT;
typedef double fp_float64 FP_ELEMENT;
typedef int8_t fp_int8 FP_ELEMENT;
typedef int16_t fp_int16 FP_ELEMENT;
typedef int32_t fp_int32 FP_ELEMENT;
typedef int64_t fp_int64 FP_ELEMENT;
typedef uint8_t fp_uint8 FP_ELEMENT;
typedef uint16_t fp_uint16 FP_ELEMENT;
typedef uint32_t fp_uint32 FP_ELEMENT;
typedef uint64_t fp_uint64 FP_ELEMENT;

#define FP_VECTOR_OF(type, count) type __attribute__((vector_size(sizeof(type) * count))) FP_ELEMENT
typedef FP_VECTOR_OF(float, 8) fp_octet;
typedef FP_VECTOR_OF(int32_t, 8) fp_octet_mask;

FP_INLINE uint32_t fp_bits_of(float x) { return (union { float x; uint32_t bits; }){x}.bits; }
FP_INLINE float fp_float_of(uint32_t bits) { return (union { uint32_t bits; float x; }){bits}.x; }

FP_INLINE float fp_from_half(uint32_t half) {
    const uint32_t size = (half & 0x7fff) << 13, sign = (half & 0x8000) << 16;
    const float tiny = fp_float_of(size + (113u << 23)) - 0x1p-14f;
    const uint32_t normal = size + (size >= 31u << 23 ? 224u << 23 : 112u << 23);
    return fp_float_of(sign | (size < 1u << 23 ? fp_bits_of(tiny) : normal));
}

// To the nearest, and ties to even.
FP_INLINE uint16_t fp_to_half(float x) {
    const uint32_t size = fp_bits_of(x) & 0x7fffffff, sign = fp_bits_of(x) >> 16 & 0x8000;
    const uint32_t tiny = fp_bits_of(fp_float_of(size) + 0.5f) - fp_bits_of(0.5f);
    const uint32_t normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const uint32_t huge = size > 255u << 23 ? 0x7e00 : 0x7c00;
    return (uint16_t)(sign | (size >= 143u << 23 ? huge : size < 113u << 23 ? tiny : normal));
}

FP_INLINE ix fp_get_packed(const void *base, fp_type type, ix at) {
    const int bits = FP_BITS(type), shift = (int)(at * bits & 7);
    const uint8_t *bytes = (const uint8_t *)base + (at * bits >> 3);
    uint64_t word = bytes[0];
    for (int byte = 1; 8 % bits && 8 * byte < shift + bits; byte++)
        word |= (uint64_t)bytes[byte] << 8 * byte;
    word <<= 64 - bits - shift;
    return type == FP_INT(bits) ? (ix)word >> (64 - bits) : (ix)(word >> (64 - bits));
}

// With `is_shared`, other cores may be writing other bits of the same bytes.
FP_INLINE void fp_put_packed(void *base, fp_type type, ix at, ix value, bool is_shared) {
    const int bits = FP_BITS(type), shift = (int)(at * bits & 7);
    uint8_t *byte = (uint8_t *)base + (at * bits >> 3);
    uint64_t mask = ~(uint64_t)0 >> (64 - bits) << shift, word = (uint64_t)value << shift & mask;
    for (; mask; mask >>= 8, word >>= 8, byte++) {
        if (is_shared) {
            __atomic_fetch_and(byte, (uint8_t)(~mask | word), __ATOMIC_RELAXED);
            __atomic_fetch_or(byte, (uint8_t)word, __ATOMIC_RELAXED);
        } else {
            *byte = (uint8_t)((*byte & ~mask) | word);
        }
    }
}

#define FP_WHOLE_TYPES(X) \
    X(FP_INT(8), fp_int8) X(FP_INT(16), fp_int16) X(FP_INT(32), fp_int32) X(FP_INT(64), fp_int64) \
    X(FP_UINT(8), fp_uint8) X(FP_UINT(16), fp_uint16) X(FP_UINT(32), fp_uint32) X(FP_UINT(64), fp_uint64)

FP_INLINE double fp_get(const void *base, fp_type type, ix at) {
    switch (type) {
    case FP_FLOAT(16): return fp_from_half(((const fp_float16 *)base)[at]);
    case FP_FLOAT(32): return ((const fp_float32 *)base)[at];
    case FP_FLOAT(64): return ((const fp_float64 *)base)[at];
#define FP_CASE(own, name) case own: return (double)((const name *)base)[at];
    FP_WHOLE_TYPES(FP_CASE)
#undef FP_CASE
    default: return (double)fp_get_packed(base, type, at);
    }
}

FP_INLINE void fp_put(void *base, fp_type type, ix at, double value) {
    switch (type) {
    case FP_FLOAT(16): ((fp_float16 *)base)[at] = fp_to_half((float)value); break;
    case FP_FLOAT(32): ((fp_float32 *)base)[at] = (float)value; break;
    case FP_FLOAT(64): ((fp_float64 *)base)[at] = value; break;
#define FP_CASE(own, name) case own: ((name *)base)[at] = (name)(ix)value; break;
    FP_WHOLE_TYPES(FP_CASE)
#undef FP_CASE
    default: fp_put_packed(base, type, at, (ix)value, true);
    }
}

// exp(x) for x up to 88, within 3 parts in 10^7, and 0 where that would be subnormal. It is
// 2^n * exp(r), where n is x / ln 2 rounded, and the polynomial is fitted on |r| <= ln 2 / 2.
FP_INLINE float fp_small_exp(float x) {
    const float shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    const float r = x - n * 0.693359375f + n * 2.12194440e-4f;
    const float p = 1 + r * (0.99999971f + r * (0.49999146f + r * (0.16667640f + r * (0.04189839f + r * 0.00829023f))));
    return x < -87.f ? 0 : fp_float_of((fp_bits_of(shifted) << 23) + fp_bits_of(1)) * p;
}

FP_INLINE float fp_expf(float x) {
    const float y = fp_small_exp(x > 88 ? x - 1 : x);
    return x > 89 ? INFINITY : x > 88 ? y * 2.71828183f : y;
}

FP_INLINE float fp_sigmoidf(float x) {
    const float e = fp_small_exp(-fabsf(x));
    return (x < 0 ? e : 1) / (1 + e);
}

FP_INLINE float fp_tanhf(float x) {
    const float e = fp_small_exp(-2 * fabsf(x)), s = x * x;
    const float near = x + x * s * (-1.f / 3 + s * (2.f / 15 + s * (-17.f / 315 + s * (62.f / 2835))));
    return s < 0.0625f ? near : copysignf((1 - e) / (1 + e), x);
}

// erfc(|x|) / 2, within 10^-7: formula 7.1.26 of Abramowitz and Stegun.
FP_INLINE float fp_tail(float x) {
    const float t = 1 / (1 + 0.3275911f * fabsf(x));
    const float p = 0.127414796f + t * (-0.142248368f + t * (0.7107068705f + t * (-0.7265760135f + t * 0.5307027145f)));
    return t * p * fp_small_exp(-x * x);
}

FP_INLINE float fp_erff(float x) {
    const float s = x * x, near = 1.12837917f * x * (1 + s * (-1.f / 3 + s * (0.1f + s * (-1.f / 42 + s * (1.f / 216)))));
    return s < 0.0625f ? near : copysignf(1 - 2 * fp_tail(x), x);
}

FP_INLINE float fp_geluf(float x) {
    const float tail = fp_tail(x * 0.707106781f);
    return x * (x < 0 ? tail : 1 - tail);
}

FP_INLINE double fp_exp(double x) { return exp(x); }
FP_INLINE double fp_sigmoid(double x) { return 1 / (1 + exp(-x)); }
FP_INLINE double fp_tanh(double x) { return tanh(x); }
FP_INLINE double fp_erf(double x) { return erf(x); }
FP_INLINE double fp_gelu(double x) { return x * erfc(x * -0.7071067811865476) / 2; }

// Leaves of the numbers from `*low` until `*high` those for which `at + step * i` is in `range(size)`.
FP_INLINE void fp_narrow(ix at, ix step, ix size, ix *low, ix *high) {
    if (step < 0) at = size - 1 - at, step = -step;
    const ix first = at >= 0 ? 0 : step ? (step - 1 - at) / step : *high;
    const ix end = at >= size ? 0 : step ? (size + step - 1 - at) / step : *high;
    if (first > *low) *low = first < *high ? first : *high;
    if (end < *high) *high = end > *low ? end : *low;
}

// As numpy's: it has the sign of `b`.
FP_INLINE double fp_mod(double a, double b) {
    const double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

#endif
