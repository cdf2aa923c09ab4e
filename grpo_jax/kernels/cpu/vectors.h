// Vectors of floats for AVX2 and AVX-512. Nothing else knows the instruction set.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

using Index = int64_t;
using BFloat16 = uint16_t;

#if defined(__AVX512BW__)
constexpr Index LANES = 16;
#elif defined(__AVX2__) && defined(__FMA__)
constexpr Index LANES = 8;
#else
#error "The kernels need AVX2."
#endif

using Vector = float __attribute__((vector_size(4 * LANES)));
using Integers = int32_t __attribute__((vector_size(4 * LANES)));
using Halves = BFloat16 __attribute__((vector_size(2 * LANES)));

constexpr Index CACHE_LINE = 64;

inline Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
inline void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }
inline Vector splat(float x) { return x - Vector{}; }
inline Vector larger(Vector a, Vector b) { return a > b ? a : b; }

// The first `count` elements, and zeros after them.
template <class Result, class Element>
Result load_bits(const Element* from, Index count) {
  Result result{};
  if (count >= Index(sizeof result / sizeof *from))
    std::memcpy(&result, from, sizeof result);
  else if (count > 0) {
    Element some[sizeof result / sizeof *from] = {};
    std::copy_n(from, count, some);
    std::memcpy(&result, some, sizeof result);
  }
  return result;
}

inline Vector load(const float* from, Index count = LANES) { return load_bits<Vector>(from, count); }

inline void store(float* to, Vector x, Index count = LANES) {
  if (count >= LANES)
    std::memcpy(to, &x, sizeof x);
  else
    for (Index lane = 0; lane < count; ++lane) to[lane] = x[lane];
}

#ifdef __AVX512BW__
inline Vector widened(Halves x) { return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32((__m256i)x), 16); }

// a0 b0 a1 b1 ..., in two vectors.
inline void zip(Vector a, Vector b, Vector* zipped) {
  const Integers order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  zipped[0] = _mm512_permutex2var_ps(a, (__m512i)order, b);
  zipped[1] = _mm512_permutex2var_ps(a, (__m512i)(order + 8), b);
}
#else
inline Vector widened(Halves x) { return (Vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32((__m128i)x), 16); }

inline void zip(Vector a, Vector b, Vector* zipped) {
  const Vector low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
  zipped[0] = _mm256_permute2f128_ps(low, high, 0x20);
  zipped[1] = _mm256_permute2f128_ps(low, high, 0x31);
}
#endif

inline Vector load(const BFloat16* from, Index count = LANES) { return widened(load_bits<Halves>(from, count)); }

inline void transpose(Vector (&rows)[LANES]) {
#pragma GCC unroll 4
  for (Index round = 1; round < LANES; round *= 2) {
    Vector zipped[LANES];
#pragma GCC unroll 8
    for (Index row = 0; row < LANES / 2; ++row) zip(rows[row], rows[row + LANES / 2], zipped + 2 * row);
#pragma GCC unroll 16
    for (Index row = 0; row < LANES; ++row) rows[row] = zipped[row];
  }
}

// e^x = 2^n e^r with |r| <= ln(2) / 2, for x below 88. It is 0 where float32 would underflow.
inline Vector exponential(Vector x) {
  const float rounder = 0x1.8p23f;  // Added to a small number, it leaves the nearest integer in the lowest bits.
  const Vector shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  const Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vector series = splat(1.f / 5040);
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) series = series * r + term;
  return x < -87.f ? Vector{} : series * (Vector)((((Integers)shifted + 127) & 255) << 23);
}

// What a product multiplies in. Each lane holds PER_LANE neighbouring terms of a sum.
struct InFloat32 {
  using Element = float;
  static constexpr Index PER_LANE = 1;

  template <class From>
  static Vector read(const From* from, Index count) {
    return load(from, count);
  }

  // The terms of 2 * LANES sums, whose next terms lie `stride` further on.
  template <class From>
  static void read_across(const From* from, Index /*stride*/, Index /*terms*/, Index count, Vector* to) {
    to[0] = load(from, count), to[1] = load(from + LANES, count - LANES);
  }

  static Vector add_product(Vector sum, Vector a, Vector b) { return sum + a * b; }
};

#ifdef __AVX512BF16__
struct InBFloat16 {
  using Element = BFloat16;
  static constexpr Index PER_LANE = 2;

  static Vector read(const BFloat16* from, Index count) { return load_bits<Vector>(from, count); }

  static Vector read(const float* from, Index count) {
    return (Vector)_mm512_cvtne2ps_pbh(load(from + LANES, count - LANES), load(from, count));
  }

  template <class From>
  static void read_across(const From* from, Index stride, Index terms, Index count, Vector* to) {
    const __m512i first = (__m512i)read(from, count), second = (__m512i)read(from + stride, terms > 1 ? count : 0);
    const Integers order = Integers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + (32 << 16);
    to[0] = (Vector)_mm512_permutex2var_epi16(first, (__m512i)order, second);
    to[1] = (Vector)_mm512_permutex2var_epi16(first, (__m512i)(order + 16 * 0x10001), second);
  }

  static Vector add_product(Vector sum, Vector a, Vector b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
};
#else
// Without instructions for them, operands are rounded to bfloat16 as they are packed, and multiplied as float32.
struct InBFloat16 : InFloat32 {
  using Element = BFloat16;

  static Vector read(const BFloat16* from, Index count) { return load(from, count); }

  static Vector read(const float* from, Index count) {
    using Bits = uint32_t __attribute__((vector_size(sizeof(Vector))));
    const Vector x = load(from, count);
    const Bits to_nearest_even = (Bits)x + 0x7FFF + ((Bits)x >> 16 & 1);
    return x == x ? (Vector)(to_nearest_even & 0xFFFF0000) : x;
  }

  template <class From>
  static void read_across(const From* from, Index /*stride*/, Index /*terms*/, Index count, Vector* to) {
    to[0] = read(from, count), to[1] = read(from + LANES, count - LANES);
  }
};
#endif
