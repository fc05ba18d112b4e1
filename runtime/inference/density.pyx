# cython: language_level=3, cdivision=True, auto_pickle=False, emit_code_comments=False
#
# The posterior's log-density over unbounded coordinates, in the form that nutpie calls from its own threads.

from libc.math cimport exp, fabs, isfinite, log, log1p
from libc.stdint cimport int64_t, uint64_t

cdef extern from "threads.h" nogil:
    int64_t peek(const int64_t*)
    bint swap(int64_t*, int64_t expected, int64_t wanted)

ctypedef int64_t (*Perform)(void* call, void** buffers) noexcept nogil

cdef enum:
    ABORTED = 2  # as in the driver's Verdict
    REJECTED = 1  # nutpie's other codes make its threads panic

cdef struct Entry:
    double lower
    double upper
    double size
    double logarithmic  # whether the objective takes the value's logarithm
    double flat_in_log  # whether the density gains the factor 1 / value

cdef struct Slot:  # an objective's call, which one thread uses at a time
    int64_t busy
    void* call
    double* x

cdef struct Posterior:
    Perform perform
    const Entry* entries
    Slot* slots
    int64_t slot_count
    int64_t stop  # once it is set, every point is rejected at no cost

cdef struct Value:
    double value
    double slope
    double log_jacobian
    double log_jacobian_slope


cdef Value bounded(const Entry* entry, double z) noexcept nogil:
    cdef double width = entry.upper - entry.lower, small, near
    if isfinite(width):
        small = exp(-fabs(z))
        near = small / (1 + small)  # the distance to the nearer bound, as a fraction of the width
        return Value(
            entry.lower + width * near if z < 0 else entry.upper - width * near,
            width * near * (1 - near),
            log(width) - fabs(z) - 2 * log1p(small),
            1 - 2 * near if z < 0 else 2 * near - 1,
        )
    if isfinite(entry.lower):
        return Value(entry.lower + exp(z), exp(z), z, 1)
    if isfinite(entry.upper):
        return Value(entry.upper - exp(z), -exp(z), z, 1)
    return Value(entry.size * z, entry.size, log(entry.size), 0)


cdef public int64_t log_density(
    uint64_t size, const double* z, double* gradient, double* density, void* context
) noexcept nogil:
    cdef Posterior* posterior = <Posterior*>context
    cdef const Entry* entries = posterior.entries
    cdef Slot* slot = posterior.slots
    cdef void* buffers[3]
    cdef Value own
    cdef uint64_t n
    cdef int64_t verdict
    if peek(&posterior.stop):
        return REJECTED
    while not swap(&slot.busy, False, True):
        slot = posterior.slots + (slot - posterior.slots + 1) % posterior.slot_count
    for n in range(size):
        own = bounded(entries + n, z[n])
        slot.x[n] = log(own.value) if entries[n].logarithmic else own.value
    buffers[0], buffers[1], buffers[2] = slot.x, density, gradient
    verdict = posterior.perform(slot.call, buffers)
    swap(&slot.busy, True, False)
    if verdict == ABORTED:
        swap(&posterior.stop, False, True)
    if verdict:
        return REJECTED
    density[0] = -density[0]
    for n in range(size):
        own = bounded(entries + n, z[n])
        gradient[n] = own.log_jacobian_slope - gradient[n] * (own.slope / (own.value if entries[n].logarithmic else 1))
        if entries[n].flat_in_log:
            gradient[n] -= own.slope / own.value
            density[0] -= log(own.value)
        density[0] += own.log_jacobian + 0 * gradient[n]
    return 0 if isfinite(density[0]) else REJECTED


cdef public int64_t expand(uint64_t size, uint64_t same, const double* z, double* values, void* context) noexcept nogil:
    cdef uint64_t n
    for n in range(size):
        values[n] = bounded((<Posterior*>context).entries + n, z[n]).value
    return 0
