# The optimisers. Each keeps two moments for every trained value. runtime/training/optimizers.py gives their constants
# and initial moments. Each rule replaces the gradient `g` with the step to take.


cdef void descend(int64_t count, real* values, const double* steps, const char* logarithmic) noexcept nogil:
    """Apply the steps. A log-scale step multiplies, so it must not underflow to 0, where the value would be stuck."""
    cdef real moved
    cdef int64_t n
    for n in range(count if logarithmic == NULL else 0):
        values[n] = <real>(values[n] - steps[n])
    for n in range(0 if logarithmic == NULL else count):
        moved = <real>(values[n] * exp(-steps[n]) if logarithmic[n] else values[n] - steps[n])
        values[n] = values[n] if logarithmic[n] and moved == 0 else moved


cdef void sgd(int64_t count, double* g, real* velocity, double factor, const double* constants) noexcept nogil:
    cdef double rate = factor * constants[0], momentum = constants[1]
    cdef int64_t n
    for n in range(count):
        velocity[n] = <real>(momentum * velocity[n] + g[n])
        g[n] = rate * velocity[n]


cdef void delta_bar_delta(
    int64_t count, double* g, real* average, real* rates, double factor, const double* constants
) noexcept nogil:
    cdef double kappa = constants[1], phi = constants[2], theta = constants[3], agreement
    cdef int64_t n
    for n in range(count):
        agreement = g[n] * average[n]
        rates[n] = <real>(rates[n] + kappa if agreement > 0 else rates[n] * (1 - phi) if agreement < 0 else rates[n])
        average[n] = <real>((1 - theta) * g[n] + theta * average[n])
        g[n] = factor * rates[n] * g[n]


cdef void adam(
    int64_t count, double* g, real* mean, real* spread, double factor, const double* constants, int64_t updates
) noexcept nogil:
    """`spread` is the square root of the second moment, so it fits in float32 whenever the gradient does."""
    cdef double beta1 = constants[1], beta2 = constants[2]
    cdef double unbias = sqrt(1 - pow(beta2, updates))
    cdef double rate = factor * constants[0] * unbias / (1 - pow(beta1, updates)), epsilon = constants[3] * unbias
    cdef int64_t n
    for n in range(count):
        mean[n] = <real>(beta1 * mean[n] + (1 - beta1) * g[n])
        spread[n] = <real>sqrt(beta2 * spread[n] * spread[n] + (1 - beta2) * g[n] * g[n])
        g[n] = rate * mean[n] / (spread[n] + epsilon)


cdef bint clip(int64_t count, double* g, double most) noexcept nogil:
    """Clip the gradient's norm to `most`. Return False if the gradient is not finite."""
    cdef double norm = 0
    cdef int broken = 0
    cdef int64_t n
    if not isfinite(most):  # skip the norm: its serial sum is slow, and online learning would need it at every step
        for n in range(count):
            broken |= g[n] - g[n] != 0
        return not broken
    for n in range(count):
        norm += g[n] * g[n]
    norm = sqrt(norm)
    if isfinite(norm) and norm > most:
        for n in range(count):
            g[n] *= most / norm
    return isfinite(norm)


cdef bint update(Job* job, int64_t member, real* values) noexcept nogil:
    """Clip the member's gradient, take a step and apply the bounds. Return False if any result is not finite."""
    cdef int64_t n, count = job.packing.trained
    cdef int overflowed = 0
    cdef double* g = job.results.gradients + member * (count + 1)
    cdef const real* lower = <const real*>job.training.lower
    cdef const real* upper = <const real*>job.training.upper
    cdef real* first = values + job.ensemble.moments_at
    cdef const double* schedule = job.training.schedule
    cdef double factor = 1 if schedule == NULL else schedule[job.now.epoch - job.training.first_epoch]
    for n in range(count if job.training.moving != NULL else 0):  # no rule moves a value that never had a gradient
        g[n] = g[n] if job.training.moving[n] else 0
    for n in range(count if job.training.logarithmic != NULL else 0):
        g[n] = g[n] * values[n] if job.training.logarithmic[n] else g[n]
    if not clip(count, g, job.training.clip):
        return False
    job.ensemble.members[job.now.group + member].updates += 1
    if job.training.rule == SGD:
        sgd(count, g, first, factor, job.training.constants)
    elif job.training.rule == DELTA_BAR_DELTA:
        delta_bar_delta(count, g, first, first + count, factor, job.training.constants)
    else:
        adam(
            count, g, first, first + count, factor, job.training.constants,
            job.ensemble.members[job.now.group + member].updates,
        )
    descend(count, values, g, job.training.logarithmic)
    for n in range(count if lower != NULL else 0):
        values[n] = lower[n] if values[n] < lower[n] else upper[n] if values[n] > upper[n] else values[n]
    for n in range(count):
        overflowed |= values[n] - values[n] != 0
    return not overflowed
