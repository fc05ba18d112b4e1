# A block's loss, and its gradient by the adjoint or by forward sensitivities. A function of a whole block returns False
# if its first run shows that the block must begin again.


cdef void sweep(Job* job, Worker* w, int64_t first, int64_t end, int32_t scoring, bint taping) noexcept nogil:
    """Run these samples, adding the requests in `scoring` at those whose error counts."""
    cdef int64_t k, n, last = w.block.last, scored = first_scored(job, w), size = job.net.taped * w.vector
    cdef int64_t sought = max(scored, w.block.shortest - 1) if job.training.seeks_goal and scoring & TALLY else end
    cdef char* tape = w.tape
    gather(job, w, first, end)
    w.work.tape = NULL
    for k in range(first, end):
        if is_stopped(w):
            return
        seek(w, k)
        if taping:
            w.work.tape, tape = tape, tape + size
        w.kernel.sample(w.work, ARRIVE | STEP * (k < last) | scoring * (k >= scored) | ENDING * (k >= sought))
        if k < sought:
            continue
        for n in range(job.now.group_size * job.plan.lanes_each):
            if n % job.plan.lanes_each < w.block.used and k == w.block.length[n] - 1:
                w.scores[n // job.plan.lanes_each].unmet += in_lane(job, w, job.net.unmet_at, n)


cdef void sweep_block(Job* job, Worker* w, int32_t scoring, bint taping) noexcept nogil:
    """Run the whole block. If `taping`, tape the last segment, and save a checkpoint for each earlier one."""
    cdef int64_t at = w.block.first, end = w.block.last + 1, size = job.net.state * w.vector
    cdef char* checkpoint = w.saved
    begin(job, w)
    while at + job.plan.segment < end:
        if taping:
            memcpy(checkpoint, activations(job, w), size)
            if w.kernel.control_size:
                memcpy(checkpoint + size, w.kernel.control, w.kernel.control_size)
            checkpoint += checkpoint_size(job, w)
        sweep(job, w, at, at + job.plan.segment, scoring, False)
        at += job.plan.segment
    sweep(job, w, at, end, scoring, taping)


cdef void tally_block(Job* job, Worker* w, bint taping) noexcept nogil:
    memset(w.scores, 0, job.now.group_size * sizeof(Score))
    w.kernel.open_sums(w.work)
    sweep_block(job, w, ERROR | TALLY, taping)
    w.kernel.close_sums(w.work)


cdef bint score_block(Job* job, Worker* w, bint taping) noexcept nogil:
    """Compute the loss and, if a gradient is wanted, its derivative with respect to each running sum.

    The error may read nested means over the whole trial. Each pass computes one more level of these means, and each
    later pass computes one more level of their adjoints.
    """
    cdef int64_t member, n
    cdef double loss
    for n in range(job.net.nesting + 1):
        tally_block(job, w, taping and job.net.nesting == 0)
        if n == 0 and not is_solved(job, w):
            return False
    for member in range(job.now.group_size):
        for n in range(member * job.plan.lanes_each, member * job.plan.lanes_each + w.block.used):
            loss = load(job.net.is_double, w.kernel.loss, n) * trial_weight(job, w.block.trial[n])
            w.scores[member].loss += loss if job.net.sums_trials else loss / job.now.batch_size
            if job.results.trial_losses != NULL:
                job.results.trial_losses[w.block.trial[n]] = loss
    if wants_gradient(job):
        w.kernel.weigh_sums(w.work)
        for n in range(job.net.nesting):
            sweep_block(job, w, ERROR | MEANS, taping and n == job.net.nesting - 1)
            w.kernel.weigh_sums(w.work)
    return True


cdef bint adjoint_block(Job* job, Worker* w) noexcept nogil:
    """Compute the gradient by the adjoint method, recomputing earlier segments from their checkpoints."""
    cdef int64_t n, at, end = w.block.last + 1, size = job.net.state * w.vector
    cdef int64_t segments = (end - w.block.first + job.plan.segment - 1) // job.plan.segment
    if not score_block(job, w, True):
        return False
    if job.training.window:
        carry(job, w, activations(job, w), 0, True)
    memset(w.kernel.derivatives, 0, job.net.value_count * w.vector)
    if job.results.end_adjoints != NULL:
        seed_end(job, w)
    for n in range(segments - 1, -1, -1):
        at = w.block.first + n * job.plan.segment
        if is_stopped(w):
            return True
        if n < segments - 1:
            memcpy(activations(job, w), w.saved + n * checkpoint_size(job, w), size)
            if w.kernel.control_size:
                memcpy(w.kernel.control, w.saved + n * checkpoint_size(job, w) + size, w.kernel.control_size)
            sweep(job, w, at, at + job.plan.segment, ERROR, True)
        sweep_back(job, w, at, min(at + job.plan.segment, end))
    if not job.now.carried:
        if job.bound.lead_in < 2:
            add_start_adjoints(job, w)
        begin(job, w)
        w.kernel.begin_adjoint(w.work)
        move_data_adjoints(job, w, 0)
    collect_gradient(job, w)
    return True


cdef void sweep_back(Job* job, Worker* w, int64_t first, int64_t end) noexcept nogil:
    cdef int64_t k, last = w.block.last, scored = first_scored(job, w), size = job.net.taped * w.vector
    cdef char* tape = w.tape + (end - first) * size
    for k in range(end - 1, first - 1, -1):
        if is_stopped(w):
            return
        seek(w, k)
        w.work.tape = tape = tape - size
        w.kernel.sample_adjoint(w.work, ARRIVE | STEP * (k < last) | ERROR * (k >= scored))
        if job.results.data_adjoint_count:
            move_data_adjoints(job, w, k)
        if k == 2 <= job.bound.lead_in:  # the starts are imposed after equilibration
            add_start_adjoints(job, w)
        if k & 1023 == 1023:  # move the sums into float64 before float32 loses accuracy
            collect_gradient(job, w)


cdef void seed_end(Job* job, Worker* w) noexcept nogil:
    cdef int64_t n, i
    for n in range(w.block.used):
        for i in range(job.net.state):
            store(
                job.net.is_double, w.kernel.derivatives, (job.results.end_adjoints_at + i) * w.kernel.lanes + n,
                job.results.end_adjoints[w.block.trial[n] * job.net.state + i],
            )


cdef void add_adjoints(
    Job* job, Worker* w, const Output* outputs, int64_t count, char* vectors, int64_t k
) noexcept nogil:
    cdef double* into
    cdef int64_t o, n, i
    for o in range(count):
        for n in range(w.block.used):
            if k >= w.block.length[n] or (outputs[o].early and k == 0 and is_equilibrated(job, w.block.trial[n])):
                continue
            into = <double*>outputs[o].values + w.block.trial[n] * outputs[o].trial_step
            into += given_sample(job, w, n, k + outputs[o].ahead) * outputs[o].sample_step
            for i in range(outputs[o].units):
                into[i] += load(job.net.is_double, vectors, (outputs[o].offset + i) * w.kernel.lanes + n)


cdef inline void add_start_adjoints(Job* job, Worker* w) noexcept nogil:
    add_adjoints(job, w, job.results.start_adjoints, job.results.start_adjoint_count, w.kernel.derivatives, 0)


cdef void move_data_adjoints(Job* job, Worker* w, int64_t k) noexcept nogil:
    cdef const Output* output
    cdef int64_t o
    add_adjoints(job, w, job.results.data_adjoints, job.results.data_adjoint_count, w.kernel.gradient, k)
    for o in range(job.results.data_adjoint_count):
        output = job.results.data_adjoints + o
        memset(w.kernel.gradient + output.offset * w.vector, 0, output.units * w.vector)


cdef bint forward_block(Job* job, Worker* w) noexcept nogil:
    """Integrate S = ∂A/∂w along the trials, in memory that does not grow with time. A first run computes the loss."""
    cdef Kernel* kernel = &w.kernel
    cdef int64_t k, q, size = job.net.state * w.vector, each = sensitivity_size(job, w)
    cdef char* carried = w.saved
    cdef bint scoring = job.task != SENSITIVITIES
    cdef int32_t onward, wanted
    if not scoring and kernel.review != NULL:
        sweep_block(job, w, 0, False)
    if not (score_block(job, w, False) if scoring else is_solved(job, w)):
        return False
    begin(job, w)
    memset(carried, 0, job.packing.direction_count * each)
    for q in range(job.packing.direction_count):
        if is_stopped(w):
            return True
        if job.now.carried:
            carry(job, w, carried + q * each, 1 + q, False)
        else:
            set_direction(job, w, q, 1)
            kernel.begin_tangent(w.work, carried + q * each)
            set_direction(job, w, q, 0)
    for k in range(w.block.first, w.block.last + 1):
        onward, wanted = STEP * (k < w.block.last), ERROR * (k >= first_scored(job, w)) if scoring else READOUT
        gather(job, w, k, k + 1)
        seek(w, k)
        w.work.tape = w.tape
        kernel.sample(w.work, ARRIVE | wanted | onward)
        w.work.tape = w.tape
        for q in range(job.packing.direction_count):
            if is_stopped(w):
                return True
            set_direction(job, w, q, 1)
            if scoring:
                kernel.sample_tangent(w.work, carried + q * each, ARRIVE | wanted | onward)
            else:
                kernel.sample_tangent(w.work, carried + q * each, ARRIVE | wanted)
                write_outputs(job, w, kernel.derivatives, k, q)
                kernel.sample_tangent(w.work, carried + q * each, onward)
            set_direction(job, w, q, 0)
    if job.training.window:
        carry(job, w, activations(job, w), 0, True)
    for q in range(job.packing.direction_count if scoring else 0):
        collect_direction(job, w, q, carried + q * each + size)
        if job.training.window:
            carry(job, w, carried + q * each, 1 + q, True)
    return True
