# Trials that end on a condition, and steps that cover a constant distance in state space.
#
# A first run finds each trial's length and times. The block then runs as if the trials had specified them, so the
# gradient treats both as fixed.


cdef void find_endings(Job* job, Worker* w) noexcept nogil:
    cdef Block* block = &w.block
    cdef double distance[MOST_LANES]
    cdef double accrued[MOST_LANES]
    cdef const double* given
    cdef double t, gap, speed
    cdef int64_t k = 0, n, ending, lanes = w.kernel.lanes
    cdef bint scoring = isfinite(job.bound.end_error)
    for n in range(lanes):
        distance[n] = accrued[n] = 0
        if job.bound.step_distance:
            w.own_times[n * job.bound.samples] = block.times[n][0]
    block.first = 0
    begin(job, w)
    while k < block.longest and not is_stopped(w):
        gather(job, w, k, k + 1)
        seek(w, k)
        w.kernel.now[0] = <char*>memcpy(w.spare_clock, w.kernel.now[0], w.kernel.clock_fields * w.vector)
        for n in range(lanes if job.bound.step_distance else 0):
            t = w.own_times[n * job.bound.samples + min(k, block.length[n] - 1)]
            store(job.net.is_double, w.spare_clock, CLOCK_T * lanes + n, t)
        w.kernel.sample(w.work, ARRIVE | ENDING | ERROR * scoring)
        for n in range(lanes):
            store(job.net.is_double, w.spare_clock, CLOCK_H * lanes + n, 0)
            if k >= block.length[n]:
                continue
            given, speed = block.times[n], in_lane(job, w, job.net.speed_at, n)
            t = w.own_times[n * job.bound.samples + k] if job.bound.step_distance else given[k]
            ending = why_it_ends(job, speed, t - given[0], distance[n], accrued[n])
            if ending != ENDED_BY_SAMPLES or k == block.length[n] - 1:
                block.length[n] = k + 1
                if job.task == SIMULATE and n < block.used:
                    job.results.outcomes[block.trial[n]].ending = ending
                continue
            gap = given[k + 1] - given[k]
            if job.bound.step_distance:
                if speed * gap > job.bound.step_distance:
                    gap = job.bound.step_distance / speed
                w.own_times[n * job.bound.samples + k + 1] = t + gap
                gap = (t + gap) - t
            distance[n] += speed * gap
            if scoring:
                accrued[n] += in_lane(job, w, job.net.error_at, n) * gap
            store(job.net.is_double, w.spare_clock, CLOCK_H * lanes + n, gap / job.net.substeps)
        measure_block(w)
        w.kernel.sample(w.work, STEP)
        k += 1
    for n in range(lanes if job.bound.step_distance else 0):
        block.times[n] = w.own_times + n * job.bound.samples
    w.gathered_to = 0


cdef inline int64_t why_it_ends(Job* job, double speed, double time, double distance, double error) noexcept nogil:
    cdef double nearly = 1 + 1e-9  # allows for rounding, so that ten steps of 0.1 reach a limit of 1
    if speed < job.bound.end_speed:
        return ENDED_BY_SETTLED
    if time * nearly >= job.bound.end_time:
        return ENDED_BY_TIME
    if distance * nearly >= job.bound.end_distance:
        return ENDED_BY_DISTANCE
    return ENDED_BY_ERROR if error >= job.bound.end_error else ENDED_BY_SAMPLES
