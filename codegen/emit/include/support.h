/* Operations on whole vectors that cannot be written in Cython. */
#ifndef DYNAMOLD_SUPPORT_H
#define DYNAMOLD_SUPPORT_H

#include "reals.h"

/* The usual exponents leave no loop here, which would keep the loop around it from being vectorised. */
#define HALVE_EXPONENT { result = exponent % 2 ? result * base : result; base *= base; exponent /= 2; }
INLINE vec whole_power_vec(vec base, int exponent) {
    vec result = wide(1);
    if (exponent > 1) HALVE_EXPONENT
    if (exponent > 1) HALVE_EXPONENT
    if (exponent > 1) HALVE_EXPONENT
    while (exponent > 1) HALVE_EXPONENT
    return result * base;
}
#define whole_power(base, exponent) whole_power_vec(wide(base), exponent)
#define divide(a, b) (wide(a) / wide(b)) /* at a `/`, Cython would cast one side to the type of the other */
#define square(x) whole_power(x, 2)
#define not_finite(x) unequal((x) - (x), 0)
#define no_lanes() ((mask){0})

/* The largest magnitude so far, where NaN is the largest of all. A compiler will not vectorise a loop that finds the
 * largest of some reals, but it will for integers, and the bits of magnitudes are in the same order. */
#if LANES == 1
typedef whole magnitude;
INLINE magnitude magnitude_of(vec x) { return (whole)(to_bits(x) & ~SIGN_BIT); }
INLINE magnitude largest(magnitude a, vec x) { return magnitude_of(x) > a ? magnitude_of(x) : a; }
INLINE vec as_number(magnitude a) { return from_bits((bits)a); }
#else
typedef vec magnitude;
#define magnitude_of abs_vec
INLINE magnitude largest(magnitude a, vec x) { return max_vec(a, abs_vec(x)); }
#define as_number wide
#endif

/* 0 x is 0 only if x is finite. Whole strips are tested even where there is one lane. */
INLINE int are_finite(const vec *values, long count) {
    typedef real loose __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
    const long each = 4 * STRIP / LANES;
    strip sums[4] = {{0}};
    vec total = wide(0);
    long n = 0;
    for (; n + each <= count; n += each)
        UNROLL for (int k = 0; k < 4; k++) sums[k] = fused_strip(((const loose *)(values + n))[k], (strip){0}, sums[k]);
    sums[0] += sums[1] + sums[2] + sums[3];
    for (int k = 0; k < STRIP && n; k++) total += sums[0][k];
    for (; n < count; n++) total += values[n] * 0;
    return !any_lane(unequal(total, 0));
}

INLINE void clear(vec *values, long count) {
    for (long n = 0; n < count; n++) values[n] = wide(0);
}
INLINE void copy(vec *restrict to, const vec *restrict from, long count) {
    for (long n = 0; n < count; n++) to[n] = from[n];
}

#endif
