# Epochs, minibatches and windows, and the threads that share a batch's blocks.


cdef void meet(Job* job, Worker* w) noexcept nogil:
    """A barrier: wait until every worker has arrived."""
    if job.now.helpers:
        w.meetings += 1
        bump(&job.now.arrivals)
        wait_for(w, &job.now.arrivals, w.meetings * (job.now.helpers + 1))


cdef bint run_block(Job* job, Worker* w, int64_t index) noexcept nogil:
    """Return False if the block must be run again."""
    memset(w.scores, 0, job.now.group_size * sizeof(Score))
    if wants_gradient(job):
        memset(w.gradients, 0, job.now.group_size * shared_count(job) * sizeof(double))
        memset(w.row_gradients, 0, job.bound.row_slot_count * w.kernel.lanes * sizeof(double))
    choose_trials(job, w, index)
    if job.bound.row_slot_count:
        load_rows(job, w)
    if job.bound.self_ending:
        find_endings(job, w)
    w.block.first = job.now.window_first
    w.block.last = min(w.block.first + (job.training.window or w.block.longest), w.block.longest - 1)
    if w.block.first > w.block.last or is_stopped(w):
        return True
    if job.task == SIMULATE:
        return simulate_block(job, w)
    if job.task == JACOBIANS:
        jacobians_block(job, w)
        return True
    if job.task == SCORE:
        return score_block(job, w, False)
    return forward_block(job, w) if job.net.forward else adjoint_block(job, w)


cdef void run_blocks(Job* job, Worker* w, int64_t worker) noexcept nogil:
    """Run this worker's blocks. They are merged in order, so the result does not depend on the number of workers."""
    cdef int64_t index = worker
    load_weights(job, w)
    while index < job.now.blocks and not is_stopped(w):
        if w.kernel.give_credit != NULL:
            w.kernel.give_credit(w.work)
        while not run_block(job, w, index):
            pass
        if job.task == SCORE or wants_gradient(job):
            wait_for(w, &job.now.merged, index)
            merge_block(job, w, index == 0)
            if job.now.helpers:
                bump(&job.now.merged)
            else:
                job.now.merged += 1
        index += job.now.helpers + 1
    while index < job.now.blocks:  # the job was stopped, so count the rest as merged to release other workers
        bump(&job.now.merged)
        index += job.now.helpers + 1


cdef void run_batch(Job* job, Worker* w) noexcept nogil:
    job.now.merged = 0
    meet(job, w)
    run_blocks(job, w, 0)
    meet(job, w)
    if has_priors(job):
        add_priors(job, w)


cdef void choose_batch(Job* job, int64_t first) noexcept nogil:
    job.now.batch_number += 1
    job.now.batch_first, job.now.batch_size = first, min(job.training.batch, job.bound.trials - first)
    job.now.blocks = (job.now.batch_size + job.plan.lanes_each - 1) // job.plan.lanes_each


cdef bint begin_epoch(Job* job) noexcept nogil:
    """Take each member's snapshot and shuffle its trials. Return False if no member is still running."""
    cdef Member* member
    cdef int64_t* order
    cdef int64_t m, n, other, size = job.ensemble.state_size * real_size(job)
    cdef bint running = False
    for m in range(job.now.group_size):
        member = &job.ensemble.members[job.now.group + m]
        if member.status == RUNNING:
            running = True
            member.updates_earlier, member.updates_before = member.updates_before, member.updates
            n = 2 * (job.now.group + m) + job.now.epoch % 2
            memcpy(job.ensemble.snapshots + n * size, state_of(job, m), size)
        if job.training.order != NULL:
            order = job.training.order + m * job.bound.trials
            for n in range(job.bound.trials):
                other = <int64_t>(mix64(key_of(job, m) - 1 - n) % <uint64_t>(n + 1))
                order[n] = order[other]
                order[other] = n
    return running


cdef void learn(Job* job, double part) noexcept nogil:
    """Update or stop each member after one batch and window. `part` is the fraction of the epoch that this covers."""
    cdef Member* member
    cdef char* state
    cdef double loss, unmet
    cdef int64_t m
    for m in range(job.now.group_size):
        member = &job.ensemble.members[job.now.group + m]
        if member.status != RUNNING:
            continue
        loss, unmet = job.results.scores[m].loss, job.results.scores[m].unmet
        state = state_of(job, m)
        job.training.losses[(job.now.group + m) * job.training.losses_step + job.now.epoch] += part * loss
        if not isfinite(loss):
            member.status = DIVERGED
        elif loss <= job.training.enough or (job.training.seeks_goal and unmet == 0):
            member.status = MET
        elif not (update(job, m, <double*>state) if job.net.is_double else update(job, m, <float*>state)):
            member.status = DIVERGED


cdef inline int64_t window_count(Job* job) noexcept nogil:
    return (job.bound.samples - 2) // job.training.window + 1 if job.training.window else 1


cdef void run_epoch(Job* job, Worker* w) noexcept nogil:
    cdef int64_t first = 0, window, windows = window_count(job)
    while first < job.bound.trials:
        choose_batch(job, first)
        for window in range(windows):
            job.now.window_first = window * job.training.window
            job.now.carried = job.training.window and (window or job.now.epoch)
            if job.task == TRAIN:  # UPDATE comes with its gradient
                run_batch(job, w)
            if is_stopped(w):
                return
            learn(job, 1 if job.net.sums_trials else <double>job.now.batch_size / job.bound.trials / windows)
        first += job.training.batch


cdef void train(Job* job, Worker* w) noexcept nogil:
    cdef Member* member
    cdef bint stopped = False
    cdef int64_t m
    while job.now.group < job.ensemble.member_count and not stopped:
        job.now.group_size = min(job.plan.together, job.ensemble.member_count - job.now.group)
        job.now.epoch = job.training.first_epoch
        while job.now.epoch < job.training.end_epoch and not stopped and begin_epoch(job):
            run_epoch(job, w)
            stopped = is_stopped(w)
            job.now.epoch += 1
            for m in range(job.now.group_size):
                member = &job.ensemble.members[job.now.group + m]
                if member.status == RUNNING and stopped:
                    member.status = INTERRUPTED
                elif member.status == RUNNING:
                    member.epoch = job.now.epoch
        job.now.group += job.now.group_size


cdef void lead(Job* job, Worker* w) noexcept nogil:
    if job.task == TRAIN or job.task == UPDATE:
        train(job, w)
    else:
        job.now.group_size = job.ensemble.member_count - job.now.group
        choose_batch(job, 0)
        run_batch(job, w)
    job.now.finished = True
    meet(job, w)


cdef void assist(Job* job, Worker* w, int64_t worker) noexcept nogil:
    meet(job, w)
    while not job.now.finished:
        run_blocks(job, w, worker)
        meet(job, w)
        meet(job, w)
