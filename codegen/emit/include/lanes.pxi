# Declarations from the C headers. Cython treats a `vec` as a number, while the C compiler sees a SIMD vector.

include "interface.pxi"

cdef extern from "lanes.h" nogil:
    ctypedef double real  # or float: the header decides
    ctypedef double vec
    ctypedef double weight
    ctypedef long mask
    enum: LANES, WEIGHT_LANES
    vec wide(vec)
    vec choose(mask, vec, vec)
    vec times(vec, vec)
    mask less(vec, vec)
    mask less_equal(vec, vec)
    mask equal(vec, vec)
    mask unequal(vec, vec)
    mask is_number(vec)
    bint any_lane(mask)

cdef extern from "maths.h" nogil:
    vec vexp(vec)
    vec vexprel(vec)
    vec vexprel_slope(vec, real)
    vec vreciprocal_exprel(vec)
    vec vreciprocal_exprel_slope(vec, real)
    vec vlog(vec)
    vec vsqrt(vec)
    vec vpow(vec, vec)
    vec vpow_positive(vec, vec)
    vec vsin(vec)
    vec vcos(vec)
    vec vtan(vec)
    vec vatan(vec)
    vec vtanh(vec)
    vec verf(vec)
    vec vabs(vec)
    vec vsign(vec)
    vec vmin(vec, vec)
    vec vmax(vec, vec)
    vec vrelu(vec)
    vec vbase(vec)
    vec vlogistic(vec)
    vec vsoftplus(vec)
    vec vexpm1(vec)
    vec vlog1p(vec)
    vec vsinh(vec)
    vec vcosh(vec)
    vec vasin(vec)
    vec vacos(vec)
    vec verfc(vec)
    vec vloggamma(vec)
    vec vfloor(vec)
    vec vatan2(vec, vec)
    vec vpolygamma(vec, vec)

cdef extern from "noise.h" nogil:
    void draw_normals(vec*, long, const uint64_t*, uint64_t)

cdef extern from "products.h" nogil:
    void pack(weight*, const weight*, long, long, long, long)
    void add_product(vec*, const weight*, const vec*, long, long, long)
    void set_product(vec*, const weight*, const vec*, long, long, long)

cdef extern from "outer.h" nogil:
    void add_outer(weight*, vec*, long*, const vec*, const vec*, long, long, long)
    void flush_outer(weight*, vec*, long*, long, long, long)

cdef extern from "sparse.h" nogil:
    void pack_sparse(weight*, const weight*, const int32_t*)
    void unpack_sparse(weight*, weight*, const int32_t*)
    void add_sparse_product(vec*, const weight*, const vec*, const int32_t*)
    void add_sparse_outer(weight*, const vec*, const vec*, const int32_t*)
    void add_sparse_both(vec*, const weight*, weight*, const vec*, const vec*, const int32_t*)

cdef extern from "spikes.h" nogil:
    long next_spike(const vec*, long, long)
    void reorder(weight*, const weight*, const int32_t*, long)
    void by_columns(weight*, const weight*, long, long)

cdef extern from "transpose.h" nogil:
    void interleave(vec*, const void*, bint, const int64_t*, int64_t)

cdef extern from "support.h" nogil:
    vec divide(vec, vec)
    vec fused(vec, vec, vec)
    vec square(vec)
    vec whole_power(vec, int)
    mask not_finite(vec)
    bint are_finite(const vec*, long)
    mask no_lanes()
    ctypedef double magnitude
    magnitude magnitude_of(vec)
    magnitude largest(magnitude, vec)
    vec as_number(magnitude)
    void clear(vec*, long)
    void copy(vec*, const vec*, long)

cdef extern from "reals.h" nogil:
    const real REAL_NAN
    const real REAL_INFINITY
    vec at_least(vec, vec)  # a quick maximum, which keeps a NaN only from its first argument
    vec at_most(vec, vec)

cdef struct Clock:  # in the order of ClockField
    vec t
    vec h
    vec weight
    vec gap
    vec margin
    vec onward
    vec sampled
    vec interval
    vec horizon
    vec since_start
    vec span
    vec resting
