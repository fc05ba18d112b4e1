/* The exponential and the functions built on it.
 *
 * Each reduces its argument to n ln 2 + r, with an integer n and |r| <= ln 2 / 2. Then 2^n is a bit shift, and e^r is a
 * short polynomial.
 */
#ifndef DYNAMOLD_EXPONENTIAL_H
#define DYNAMOLD_EXPONENTIAL_H

#include "reals.h"
#include "series.h"

#define LOG2_E ((real)1.4426950408889634)
#define LN2 ((real)0.6931471805599453)
/* LN2_HIGH has few significant bits, so that its product with any n is exact. */
#define LN2_HIGH BY_PRECISION(0x1.62e4p-1, 0x1.62e42feep-1)
#define LN2_LOW BY_PRECISION(1.4286068203094173e-06, 1.9082149292705877e-10)

/* Past this, e^-x rounds to zero and even e^x / x overflows. */
#define EXP_LIMIT BY_PRECISION(110, 750)
/* At these arguments n gives `power_of_two` the bits of infinity and of zero. */
#define INFINITE_POWER BY_PRECISION(89, 710)
#define ZERO_POWER BY_PRECISION(-88, -709)

/* 2^n, from n + ONE_FACTOR. */
#define ONE_FACTOR (ROUNDER + EXPONENT_BIAS)
INLINE vec power_of_two(vec rounded) { return from_bits(to_bits(rounded) << FRACTION_BITS); }

/* Two factors of 2^n, from n + TWO_FACTORS. Each is representable even where 2^n is out of range. */
#define TWO_FACTORS (ROUNDER + 2 * EXPONENT_BIAS)
INLINE vec first_factor(vec rounded) { return from_bits(to_bits(rounded) >> 1 << FRACTION_BITS); }
INLINE vec second_factor(vec rounded) { return from_bits((to_bits(rounded) + 1) >> 1 << FRACTION_BITS); }

INLINE vec minus_ln2_times(vec x, vec n) { return fused(n, -LN2_LOW, fused(n, -LN2_HIGH, x)); }
INLINE vec within_exp_limit(vec x) { return at_least(at_most(x, EXP_LIMIT), -EXP_LIMIT); }
INLINE vec small_expm1(vec r) { return fused(r * r, exp_series(r), r); }

/* 2^n e^r, from n + TWO_FACTORS. */
INLINE vec scaled_exp(vec rounded, vec r) {
    return (small_expm1(r) + 1) * first_factor(rounded) * second_factor(rounded);
}

INLINE vec exp_vec(vec x) {
    x = within_exp_limit(x);
    vec rounded = fused(x, LOG2_E, TWO_FACTORS);
    return scaled_exp(rounded, minus_ln2_times(x, rounded - TWO_FACTORS));
}

/* e^x for x <= 0, where one factor is enough. */
INLINE vec decaying_exp(vec x) {
    x = at_least(x, ZERO_POWER);
    vec rounded = fused(x, LOG2_E, ONE_FACTOR);
    return (small_expm1(minus_ln2_times(x, rounded - ONE_FACTOR)) + 1) * power_of_two(rounded);
}

/* Returns (e^x - 1) / *factor, so that exprel can divide by x before anything overflows. */
INLINE vec factored_expm1(vec x, vec *factor) {
    x = within_exp_limit(x);
    vec rounded = fused(x, LOG2_E, TWO_FACTORS), first = first_factor(rounded);
    *factor = second_factor(rounded);
    vec reciprocal = from_bits(2 * EXPONENT_BIAS * EXPONENT_STEP - to_bits(*factor));
    return fused(first, small_expm1(minus_ln2_times(x, rounded - TWO_FACTORS)), first - reciprocal);
}

INLINE vec expm1_vec(vec x) {
    vec factor, part = factored_expm1(x, &factor);
    return pass_sign(part * factor, x);
}

/* With t = e^|x| - 1, sinh |x| is t/2 + t/2 / (t + 1). The halving is done first, before t can overflow. */
INLINE vec sinh_vec(vec x) {
    vec size = abs_vec(x), factor, part = factored_expm1(size, &factor), t = at_most(part * factor, (real)1e30);
    vec sum = fused(part, factor / 2, t / fused(t, 2, 2));
    return choose(less(size, (real)1e-10), x, pass_sign(sum, x));
}

INLINE vec cosh_vec(vec x) {
    vec factor, part = factored_expm1(abs_vec(x), &factor), half = fused(part, factor / 2, (real)0.5);
    return half + (real)0.25 / half;
}

INLINE vec exprel_vec(vec x) {
    vec factor, part = factored_expm1(x, &factor);
    return choose(equal(x, 0), 1, part / at_most(x, EXP_LIMIT) * factor);
}

/* The nth derivative of exprel, for a constant n. Near 0 it is the sum of x^k / (k! (k + n + 1)). Elsewhere it is (e^x
 * - n times the previous derivative) / x. That recurrence is divided by exprel, so only exprel can overflow. */
INLINE vec exprel_slope_vec(vec x, int n) {
    const int last = REAL_BITS == 32 ? 10 : 18;
    double factorial = REAL_BITS == 32 ? 3628800.0 : 6402373705728000.0;
    vec series = wide(0);
    UNROLL for (int k = last; k >= 0; factorial /= k ? k : 1, k--)
        series = fused(series, x, (real)(1 / (factorial * (k + n + 1))));

    vec value = exprel_vec(x), inverse = 1 / at_most(x, EXP_LIMIT), share = wide(1);
    vec growth = choose(less(0, x), at_most(x, EXP_LIMIT) + 1 / value, -at_least(x, -EXP_LIMIT) / expm1_vec(-x));
    for (int k = 1; k <= n; k++) share = fused((real)-k, share, growth) * inverse;
    return choose(less(abs_vec(x), 1), series, value * share);
}

/* The first derivative of 1 / exprel, which every gated channel needs. Near 0 it is a series of Bernoulli numbers. */
SERIES(bernoulli, 11, 1. / 6, -1. / 180, 1. / 5040, -1. / 151200, 1. / 4790016, -691. / 108972864000, 1. / 5337446400,
       -5.423488474116132e-12, 1.545491170130012e-13, -4.349737397116123e-15, 1.2119806222392504e-16)
INLINE vec first_reciprocal_slope(vec x) {
    vec size = at_most(abs_vec(x), EXP_LIMIT), decay = exp_vec(-size), share = 1 / (1 - decay);
    vec slope = (1 - size * share) * share * decay;
    return choose(less(size, 1), fused(bernoulli_series(x * x), x, (real)-0.5), choose(less(x, 0), -1 - slope, slope));
}

/* Its nth derivative, for a constant n above 1. At y = -|x|, where nothing overflows, it follows from Leibniz's
 * rule for exprel(y) / exprel(-y) = e^y. The other sign of x uses 1 / exprel(y) = 1 / exprel(-y) - y. */
INLINE vec reciprocal_exprel_slope_vec(vec x, int n) {
    vec y = at_least(-abs_vec(x), -EXP_LIMIT), inverse = 1 / exprel_vec(y), slopes[n + 1];
    for (int m = 0; m <= n; m++) {
        vec rest = exp_vec(y);
        real binomial = 1;
        for (int k = 1; k <= m; k++) {
            binomial = binomial * (m - k + 1) / k;
            rest = fused(-binomial * exprel_slope_vec(y, k), slopes[m - k], rest);
        }
        slopes[m] = rest * inverse;
    }
    return choose(less(x, 0), slopes[n], n % 2 ? -slopes[n] : slopes[n]);
}

/* With c = r coth(r/2), e^r is (c + r) / (c - r). Since c is even it needs half the terms of e^r,
 * and its division merges with the one that the logistic has anyway. Here x = r - n ln 2. */
INLINE vec logistic_vec(vec x) {
    x = at_least(at_most(x, -ZERO_POWER), -INFINITE_POWER);
    vec rounded = fused(x, -LOG2_E, ONE_FACTOR);
    vec r = minus_ln2_times(x, ONE_FACTOR - rounded), square = r * r;
    vec c = fused(square, logistic_series(square), 2);
    return (c + r) / fused(power_of_two(rounded), c - r, c + r);
}

/* With |x| = n ln 2 / 2 + r and c = r coth r, e^2|x| is 2^n (c + r) / (c - r). So tanh |x| is
 * (t + r) / (t + c) with t = (2^n - 1) (c + r) / 2, and t is exactly zero for small x.
 * One piece of ln 2 is enough, because tanh flattens faster than that error grows. */
INLINE vec tanh_vec(vec x) {
    vec size = at_most(abs_vec(x), BY_PRECISION(10, 20));
    vec rounded = fused(size, 2 * LOG2_E, ONE_FACTOR - 1), growth = power_of_two(rounded) - (real)0.5;
    vec r = fused(rounded - (ONE_FACTOR - 1), -LN2 / 2, size), square = r * r;
    vec c = fused(square, tanh_series(square), 1);
    return pass_sign(fused(growth, c + r, r) / fused(growth, c + r, c), x);
}

/* max(x, 0) + log(1 + t) with t = e^-|x|. See `small_log1p` for the form of the logarithm. */
INLINE vec softplus_vec(vec x) {
    vec t = decaying_exp(-abs_vec(x)), s = t / (t + 2), square = s * s;
    return at_least(x, 0) + fused(s, fused(square, softplus_series(square), -t), t);
}

INLINE vec erf_vec(vec x) {
    vec size = at_most(abs_vec(x), 6), square = size * size;
    vec inner = size * (erf_series(square) + 1);
    vec outer = fused(-decaying_exp(-square), erfc_series((size - 1) / (size + 2)), 1);
    return pass_sign(choose(less(size, 1), inner, outer), x);
}

#endif
