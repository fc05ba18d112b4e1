# Writes out a block's results: whole runs, and Jacobians at single points.


cdef bint simulate_block(Job* job, Worker* w) noexcept nogil:
    cdef Block* block = &w.block
    cdef int64_t k, n
    cdef double value
    cdef bint scoring
    for n in range(job.net.nesting if job.results.scoring else 0):
        tally_block(job, w, False)
    for n in range(block.used):
        job.results.outcomes[block.trial[n]].fault = -1
    begin(job, w)
    if job.results.firing_count != NULL:
        w.work.report = note_firings
    for k in range(block.longest):
        if is_stopped(w):
            break
        gather(job, w, k, k + 1)
        seek(w, k)
        scoring = job.results.scoring and k >= first_scored(job, w)
        w.kernel.sample(w.work, ARRIVE | READOUT | ERROR * scoring)
        note_faults(job, w, k)
        write_outputs(job, w, w.kernel.values, k, 0)
        if k < block.last:
            w.kernel.sample(w.work, STEP)
    w.work.report = NULL
    if not is_solved(job, w):
        for n in range(block.used if job.results.firing_count != NULL and job.net.events else 0):
            note_firing(job, block.trial[n], -1, 0)
        return False
    for n in range(block.used if w.kernel.control_size else 0):
        for k in range(4):
            value = load(job.net.is_double, w.kernel.control, k * w.kernel.lanes + n)
            (<double*>&job.results.outcomes[block.trial[n]])[k] = value
    for n in range(block.used if job.bound.self_ending else 0):
        job.results.found_lengths[block.trial[n]] = block.length[n]
        if job.bound.step_distance:
            memcpy(job.results.found_times + block.trial[n] * job.bound.samples, block.times[n], block.length[n] * 8)
    return True


cdef void note_firings(void* worker, int64_t unit, const void* firing, const void* elapsed) noexcept nogil:
    cdef Worker* w = <Worker*>worker
    cdef Job* job = w.job
    cdef int64_t n
    cdef double time
    for n in range(w.block.used if unit < job.net.events else 0):
        if load(job.net.is_double, firing, n):
            time = w.block.times[n][w.work.sample] + load(job.net.is_double, elapsed, n)
            note_firing(job, w.block.trial[n], unit, time)


cdef inline void note_firing(Job* job, int64_t trial, int64_t unit, double time) noexcept nogil:
    cdef int64_t at = bump(job.results.firing_count) - 1
    if at < job.results.most_firings:
        job.results.firings[at].trial, job.results.firings[at].unit, job.results.firings[at].time = trial, unit, time


cdef void note_faults(Job* job, Worker* w, int64_t k) noexcept nogil:
    cdef const Output* output
    cdef int64_t* fault
    cdef int64_t o, n, i
    for o in range(job.results.output_count):
        output = job.results.outputs + o
        if output.unchecked or w.kernel.all_finite(w.kernel.values + output.offset * w.vector, output.units):
            continue
        for n in range(w.block.used):
            fault = &job.results.outcomes[w.block.trial[n]].fault
            for i in range(output.offset, output.offset + output.units):
                if fault[0] < 0 and k < w.block.length[n] and not isfinite(in_lane(job, w, i, n)):
                    fault[0] = max(k - job.bound.lead_in, 0) * job.net.value_count + i


cdef void write_outputs(Job* job, Worker* w, const char* vectors, int64_t k, int64_t direction) noexcept nogil:
    cdef const Output* output
    cdef const char* source
    cdef int64_t o, n, i, at, lanes = w.kernel.lanes
    if job.results.products != NULL:
        add_products(job, w, vectors, k, direction)
        return
    for o in range(job.results.output_count):
        output = job.results.outputs + o
        if output.values == NULL or (output.sample_step == 0 and k < w.block.shortest - 1):
            continue
        source = w.kernel.now[output.stream] if output.stream else vectors + output.offset * w.vector
        for n in range(w.block.used):
            if not job.bound.lead_in <= k < w.block.length[n]:
                continue
            at = w.block.trial[n] * output.trial_step + (k - job.bound.lead_in) * output.sample_step
            at += direction * output.units
            if job.task == SIMULATE and job.results.outcomes[w.block.trial[n]].fault >= 0:
                for i in range(output.units):
                    store(job.net.is_double, output.values, at + i, NAN)
            elif job.net.is_double:
                copy_lane(<double*>output.values + at, <double*>source + n, output.units, lanes)
            else:
                copy_lane(<float*>output.values + at, <float*>source + n, output.units, lanes)


cdef inline void copy_lane(real* into, real* lane, int64_t count, int64_t lanes) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        into[i] = lane[i * lanes]


cdef void jacobians_block(Job* job, Worker* w) noexcept nogil:
    """Compute ∂D/∂A at each trial's initial state, one row per pass of the adjoint."""
    cdef Kernel* kernel = &w.kernel
    cdef int64_t row, n, i, at
    cdef double slope
    begin(job, w)
    kernel.sample(w.work, ARRIVE)
    for row in range(job.net.state):
        if is_stopped(w):
            return
        memset(kernel.derivatives, 0, job.net.value_count * w.vector)
        for n in range(kernel.lanes):
            store(job.net.is_double, kernel.derivatives, (job.net.velocities_at + row) * kernel.lanes + n, 1)
        kernel.sample_adjoint(w.work, 0)
        for n in range(w.block.used):
            for i in range(job.net.state):
                slope = load(job.net.is_double, kernel.derivatives, (job.net.activations_at + i) * kernel.lanes + n)
                at = (w.block.trial[n] * job.net.state + row) * job.net.state + i
                store(job.net.is_double, job.results.jacobians, at, slope)
