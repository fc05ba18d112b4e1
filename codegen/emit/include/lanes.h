/* The number types of a kernel. One `vec` holds the same quantity for LANES independent runs.
 *
 * The build chooses with -D:
 *   REAL_BITS  32 or 64
 *   LAYOUT     ACROSS_TRIALS  each lane is a trial, and all lanes share the weights
 *              ACROSS_SEEDS   each lane is a trial of some seed, and has its own weights
 *              ACROSS_HALF    the same, with vectors of 256 bits on a CPU that has 512
 *              ACROSS_UNITS   there is one lane, and the loops over units are vectorised
 *
 * Kernels are built with -ffp-contract=off, so multiply-adds are fused only by `fused`. A lane therefore
 * gives the same bits in every layout.
 */
#ifndef DYNAMOLD_LANES_H
#define DYNAMOLD_LANES_H

#include <stdint.h>
#include <string.h>

#include "rounding.h"

#define ACROSS_TRIALS 0
#define ACROSS_SEEDS 1
#define ACROSS_UNITS 2
#define ACROSS_HALF 3

#if defined(__AVX512F__) && LAYOUT != ACROSS_HALF
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

#if REAL_BITS == 32
typedef float real;
typedef int32_t whole;
typedef uint32_t natural;
#else
typedef double real;
typedef int64_t whole;
typedef uint64_t natural;
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLL _Pragma("GCC unroll 32")

/* A `strip` is one register of reals in every layout. */
#define STRIP (VECTOR_BYTES * 8 / REAL_BITS)
typedef real strip __attribute__((vector_size(VECTOR_BYTES)));

#if defined(__AVX512F__) || defined(__FMA__) || defined(__aarch64__)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

/* a * b + c, rounded once where the CPU can. */
#if HAS_FMA && defined(__clang__)
INLINE strip fused_strip(strip a, strip b, strip c) {
#pragma clang fp contract(on)
    return a * b + c;
}
INLINE real fused_real(real a, real b, real c) {
#pragma clang fp contract(on)
    return a * b + c;
}
#elif HAS_FMA
#if defined(__aarch64__)
#include <arm_neon.h>
#endif
INLINE strip fused_strip(strip a, strip b, strip c) {
    /* The builtins avoid <immintrin.h>, which takes longer to parse than a small kernel does. */
#if defined(__aarch64__) && REAL_BITS == 32
    return vfmaq_f32(c, a, b);
#elif defined(__aarch64__)
    return vfmaq_f64(c, a, b);
#elif VECTOR_BYTES == 64 && REAL_BITS == 32
    return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
#elif VECTOR_BYTES == 64
    return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4);
#elif VECTOR_BYTES == 32 && REAL_BITS == 32
    return __builtin_ia32_vfmaddps256(a, b, c);
#elif VECTOR_BYTES == 32
    return __builtin_ia32_vfmaddpd256(a, b, c);
#elif REAL_BITS == 32
    return __builtin_ia32_vfmaddps(a, b, c);
#else
    return __builtin_ia32_vfmaddpd(a, b, c);
#endif
}
INLINE real fused_real(real a, real b, real c) {
    return REAL_BITS == 32 ? (real)__builtin_fmaf(a, b, c) : (real)__builtin_fma(a, b, c);
}
#else
INLINE strip fused_strip(strip a, strip b, strip c) { return a * b + c; }
INLINE real fused_real(real a, real b, real c) { return a * b + c; }
#endif

/* A `mask` has every bit of a lane set where a condition holds. */
#if LAYOUT == ACROSS_UNITS
#define LANES 1
typedef real vec;
typedef whole mask;
typedef natural bits;
#define as_mask(condition) (-(mask)(condition))
#define fused_vec fused_real
#else
#define LANES STRIP
typedef strip vec;
typedef whole mask __attribute__((vector_size(VECTOR_BYTES)));
typedef natural bits __attribute__((vector_size(VECTOR_BYTES)));
#define as_mask(condition) ((mask)(condition))
#define fused_vec fused_strip
#endif

/* A parameter's value. */
#if LAYOUT == ACROSS_SEEDS || LAYOUT == ACROSS_HALF
typedef vec weight;
#define WEIGHT_LANES LANES
#else
typedef real weight;
#define WEIGHT_LANES 1
#endif

/* Broadcasts a real to a vec, and leaves a vec as it is. Subtracting zero preserves even the sign of a zero. */
#define wide(x) ((x) - (vec){0})
#define fused(a, b, c) fused_vec(wide(a), wide(b), wide(c))

INLINE bits to_bits(vec x) { bits b; memcpy(&b, &x, sizeof b); return b; }
INLINE vec from_bits(bits b) { vec x; memcpy(&x, &b, sizeof x); return x; }

#define less(a, b) as_mask(wide(a) < wide(b))
#define less_equal(a, b) as_mask(wide(a) <= wide(b))
#define equal(a, b) as_mask(wide(a) == wide(b))
#define unequal(a, b) as_mask(wide(a) != wide(b))
#define is_number(a) equal(a, a)

INLINE vec choose_vec(mask m, vec a, vec b) {
#if LANES == 1
    return m ? a : b;
#else
    /* The mask is not cast, because GCC would then lose sight of the comparison and emit no blend instruction. */
    return (vec)(((mask)a & m) | ((mask)b & ~m));
#endif
}
#define choose(m, a, b) choose_vec(m, wide(a), wide(b))

/* A product in which 0 times infinity or NaN is 0, so that an unused branch contributes no gradient. */
INLINE vec times_vec(vec a, vec b) { return choose(unequal(a, 0) & unequal(b, 0), a * b, 0); }
#define times(a, b) times_vec(wide(a), wide(b))

INLINE int any_lane(mask m) {
#if LANES == 1
    return m != 0;
#else
    /* Work on 16-byte parts, because GCC would otherwise extract the lanes one at a time. */
    typedef uint64_t part __attribute__((vector_size(16)));
    union { mask all; part parts[VECTOR_BYTES / 16]; } split = {m};
    part found = split.parts[0];
    UNROLL for (int i = 1; i < VECTOR_BYTES / 16; i++) found |= split.parts[i];
    return (found[0] | found[1]) != 0;
#endif
}

#endif
