# A prepared call: its arguments are copied in, its job runs, and its results are copied out.


cdef int64_t perform_call(Call* call, void** buffers, PyThreadState* python) noexcept nogil:
    """The call has one set of arrays, so threads that share it take turns."""
    cdef int64_t verdict, spins = 0
    while not swap(&call.busy, False, True):
        spins += 1
        back_off(spins)
    if call.places != NULL:
        verdict = evaluate(call, <double*>buffers[0], <double*>buffers[1], <double*>buffers[2], python)
    elif call.copies != NULL:
        verdict = exchange(call, buffers, python)
    else:
        verdict = judge(call.job) if run_job(call, python) else ABORTED
    swap(&call.busy, True, False)
    return verdict


cdef int64_t judge(const Job* job) noexcept nogil:
    """Whether the first member's loss and gradient, if the task has them, are finite in the kernel's precision."""
    cdef double largest = DBL_MAX if job.net.is_double else FLT_MAX
    cdef int within = job.task not in (SCORE, GRADIENT) or fabs(job.results.scores.loss) <= largest
    cdef int64_t n
    for n in range(job.packing.trained if job.task == GRADIENT else 0):
        within &= fabs(job.results.gradients[n]) <= largest
    return SUCCEEDED if within else FAILED


cdef int64_t evaluate(
    Call* call, const double* x, double* losses, double* slopes, PyThreadState* python
) noexcept nogil:
    """An objective, at one vector for each member."""
    cdef const Job* job = call.job
    cdef int64_t m, n, at, members = job.ensemble.member_count, verdict = SUCCEEDED
    cdef double value
    for m in range(members):
        losses[m] = 0
        for n in range(call.entries):
            at, value = m * job.ensemble.state_size + call.places[n], x[m * call.entries + n]
            store(job.net.is_double, job.ensemble.states, at, exp(value) if call.logarithms[n] else value)
            if not isfinite(load(job.net.is_double, job.ensemble.states, at)):
                store(job.net.is_double, job.ensemble.states, at, 1)
                losses[m] = NAN
    if not run_job(call, python):
        return ABORTED
    for m in range(members):
        losses[m] += job.results.scores[m].loss
        for n in range(call.entries if job.task == GRADIENT else 0):
            value = job.results.gradients[m * (job.packing.trained + 1) + call.places[n]]
            if call.logarithms[n]:
                value *= load(job.net.is_double, job.ensemble.states, m * job.ensemble.state_size + call.places[n])
            slopes[m * call.entries + n] = value
            losses[m] += 0 * value
        if not isfinite(losses[m]):
            losses[m], verdict = INFINITY, FAILED
            for n in range(call.entries if job.task == GRADIENT else 0):
                slopes[m * call.entries + n] = NAN
    return verdict


cdef int64_t exchange(Call* call, void** buffers, PyThreadState* python) noexcept nogil:
    """A layer's run or its adjoint. The results of one that fails are NaN."""
    cdef const Job* job = call.job
    cdef const Copy* copy
    cdef const char* state = job.ensemble.states
    cdef int64_t n, i, size = job.ensemble.state_size, verdict = SUCCEEDED
    for n in range(call.copy_count):
        copy = call.copies + n
        if n < call.copies_in:
            move(copy, buffers[copy.buffer], True)
        else:
            memset(copy.own, 0, copy.count * (8 if copy.own_is_double else 4))
    if not (all_finite(<double*>state, size) if job.net.is_double else all_finite(<float*>state, size)):
        verdict = FAILED
    elif not ((call.first == NULL or run_job(call.first, python)) and run_job(call, python)):
        verdict = ABORTED
    elif job.task == GRADIENT and not isfinite(job.results.scores.loss):
        verdict = FAILED
    for n in range(call.copies_in, call.copy_count):
        copy = call.copies + n
        move(copy, buffers[copy.buffer], False)
        for i in range(copy.size if verdict else 0):
            store(copy.is_double, buffers[copy.buffer], i, NAN)
    for n in range(job.bound.trials if job.task == SIMULATE and not verdict else 0):
        if job.results.outcomes[n].fault >= 0:
            return FAILED
    return verdict


cdef bint all_finite(const real* values, int64_t count) noexcept nogil:
    cdef int64_t n
    cdef int spoilt = 0
    for n in range(count):
        spoilt |= values[n] - values[n] != 0
    return not spoilt


cdef void move(const Copy* copy, void* buffer, bint inward) noexcept nogil:
    """Gather from the buffer, or scatter sums into it, which is the adjoint of gathering."""
    cdef int64_t n, at, size = copy.size * (8 if copy.is_double else 4)
    if copy.places == NULL and copy.is_double == copy.own_is_double:
        memcpy(copy.own if inward else buffer, buffer if inward else copy.own, size)
        return
    if not inward:
        memset(buffer, 0, size)
    for n in range(copy.count):
        at = n if copy.places == NULL else copy.places[n]
        if inward:
            store(copy.own_is_double, copy.own, n, load(copy.is_double, buffer, at))
        else:
            store(copy.is_double, buffer, at, load(copy.is_double, buffer, at) + load(copy.own_is_double, copy.own, n))
