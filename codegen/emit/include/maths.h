/* Elementary functions of a `vec`. docs/reference/maths.md gives their accuracy.
 *
 * One source serves every layout, and a lane's result depends on that lane alone. The functions
 * expect the state that `enter_kernel` sets: rounding to nearest, and subnormal numbers as zero.
 */
#ifndef DYNAMOLD_MATHS_H
#define DYNAMOLD_MATHS_H

#include "exponential.h"
#include "logarithm.h"
#include "reals.h"
#include "special.h"
#include "trigonometry.h"

/* The base of a fractional power. A solver's stage may take a variable that is 0 to just below it. */
static inline vec base_vec(vec x) { return choose(less(x, 0) & less((real)-1e-30, x), 0, x); }

#define vabs(x) abs_vec(wide(x))
#define vsign(x) sign_vec(wide(x))
#define vmin(x, y) min_vec(wide(x), wide(y))
#define vmax(x, y) max_vec(wide(x), wide(y))
#define vrelu(x) at_least(x, 0)
#define vbase(x) base_vec(wide(x))
#define vfloor(x) floor_vec(wide(x))
#define vsqrt(x) sqrt_vec(wide(x))

#define vexp(x) exp_vec(wide(x))
#define vexpm1(x) expm1_vec(wide(x))
#define vexprel(x) exprel_vec(wide(x))
#define vexprel_slope(x, n) exprel_slope_vec(wide(x), (int)(n))
#define vreciprocal_exprel(x) (1 / vexprel(x))
#define vreciprocal_exprel_slope(x, n) ((n) == 1 ? first_reciprocal_slope(wide(x)) : reciprocal_exprel_slope_vec(wide(x), (int)(n)))
#define vlogistic(x) logistic_vec(wide(x))
#define vsoftplus(x) softplus_vec(wide(x))
#define vsinh(x) sinh_vec(wide(x))
#define vcosh(x) cosh_vec(wide(x))
#define vtanh(x) tanh_vec(wide(x))
#define verf(x) erf_vec(wide(x))

#define vlog(x) log_vec(wide(x))
#define vlog1p(x) log1p_vec(wide(x))
#define vpow(x, y) pow_vec(wide(x), wide(y))
#define vpow_positive(x, y) pow_positive_vec(wide(x), wide(y))

#define vsin(x) sin_vec(wide(x))
#define vcos(x) cos_vec(wide(x))
#define vtan(x) tan_vec(wide(x))
#define vatan(x) atan_vec(wide(x))

#define vasin(x) asin_vec(wide(x), wide(0))
#define vacos(x) acos_vec(wide(x), wide(0))
#define vatan2(y, x) atan2_vec(wide(y), wide(x))
#define verfc(x) erfc_vec(wide(x), wide(0))
#define vloggamma(x) loggamma_vec(wide(x), wide(0))
#define vpolygamma(n, x) polygamma_vec(wide(n), wide(x))

#endif
