# Copies parameters from the members' packed vectors into the kernel's slots, and gradients in the other direction.


cdef inline char* weights_of(Job* job, int64_t member) noexcept nogil:
    """A member that has stopped training runs as a copy of one that has not, since a failing run can be very slow."""
    cdef int64_t other
    if job.task == TRAIN and job.ensemble.members[job.now.group + member].status != RUNNING:
        for other in range(job.now.group_size):
            if job.ensemble.members[job.now.group + other].status == RUNNING:
                return state_of(job, other)
    return state_of(job, member)


cdef void load_weights(Job* job, Worker* w) noexcept nogil:
    cdef char* slots = w.kernel.parameters + job.net.weights_at * w.vector
    if job.packing.in_order and w.kernel.weight_lanes == 1:
        memcpy(slots, state_of(job, 0) + job.packing.first_shared * real_size(job), job.packing.slots * real_size(job))
    elif job.net.is_double:
        spread_weights(job, <double*>slots, w.kernel.weight_lanes)
    else:
        spread_weights(job, <float*>slots, w.kernel.weight_lanes)
    if not job.bound.row_slot_count:
        w.kernel.prepare(w.work)


cdef void spread_weights(Job* job, real* slots, int64_t lanes) noexcept nogil:
    """Copy each member's weights into its lanes. Idle lanes get the first member's, so they behave as real trials."""
    cdef const real* state
    cdef real value
    cdef int64_t member, slot, n, first, end
    for member in range(job.now.group_size):
        state, first = <const real*>weights_of(job, member), member * job.plan.lanes_each
        end = first + job.plan.lanes_each if member else lanes
        for slot in range(job.packing.slots):
            value = state[job.packing.sources[slot]]
            for n in range(first, end):
                slots[slot * lanes + n] = value


cdef inline int64_t row_place(Job* job, Worker* w, int64_t slot, int64_t lane) noexcept nogil:
    cdef const RowSlot* own = job.bound.row_slots + slot
    return own.place + own.rows[w.block.trial[lane]] * own.row_step


cdef void load_rows(Job* job, Worker* w) noexcept nogil:
    """Load into each lane the parameter row of that lane's trial."""
    cdef int64_t slot, n
    cdef double value
    for slot in range(job.bound.row_slot_count):
        for n in range(w.kernel.lanes):
            value = load(job.net.is_double, weights_of(job, w.block.member[n]), row_place(job, w, slot, n))
            store(job.net.is_double, w.kernel.parameters, slot * w.kernel.lanes + n, value)
    w.kernel.prepare(w.work)


cdef void collect_gradient(Job* job, Worker* w) noexcept nogil:
    """Add the kernel's gradient sums to the block's float64 gradients, and reset the sums to zero."""
    cdef Kernel* kernel = &w.kernel
    cdef const Sums* sums
    cdef char* values
    cdef int64_t n, lanes
    kernel.complete_gradient(w.work)
    for n in range(job.packing.sums_count):
        sums = job.packing.sums + n
        lanes = kernel.lanes if sums.in_lanes else kernel.weight_lanes
        values = kernel.gradient + sums.vectors_before * w.vector
        values += sums.weights_before * kernel.weight_lanes * real_size(job)
        if job.net.is_double:
            add_lanes(job, w, <double*>values, lanes, sums)
        else:
            add_lanes(job, w, <float*>values, lanes, sums)
    if job.bound.row_slot_count:
        for n in range(job.bound.row_slot_count * kernel.lanes):
            w.row_gradients[n] += load(job.net.is_double, kernel.gradient, n)
        memset(kernel.gradient, 0, job.bound.row_slot_count * w.vector)


cdef void add_lanes(Job* job, Worker* w, real* sums, int64_t lanes, const Sums* where) noexcept nogil:
    cdef const int32_t* places = job.packing.sources + where.first_slot
    cdef const real* values
    cdef double* gradient
    cdef double total
    cdef int64_t member, slot, n, count = where.count, used = min(lanes, w.block.used)
    for member in range(job.now.group_size):
        values = sums + member * job.plan.lanes_each
        gradient = w.gradients + member * shared_count(job) - job.packing.first_shared
        if job.packing.in_order and lanes == 1:
            gradient += places[0]
            for slot in range(count):
                gradient[slot] += values[slot]
            continue
        for slot in range(count):
            total = values[slot * lanes]
            for n in range(1, used):
                total += values[slot * lanes + n]
            gradient[places[slot]] += total
    memset(sums, 0, count * lanes * sizeof(real))


cdef void merge_block(Job* job, Worker* w, bint first) noexcept nogil:
    """Add the block's results to the job's. A row's gradient is a scatter-add, the adjoint of its lookup."""
    cdef int64_t member, slot, n, place, count = shared_count(job)
    cdef const double* own
    cdef double* gradient
    for member in range(job.now.group_size):
        job.results.scores[member].loss = w.scores[member].loss + (0 if first else job.results.scores[member].loss)
        job.results.scores[member].unmet = w.scores[member].unmet + (0 if first else job.results.scores[member].unmet)
        if not wants_gradient(job):
            continue
        gradient, own = job.results.gradients + member * (job.packing.trained + 1), w.gradients + member * count
        if first:
            memset(gradient, 0, job.packing.first_shared * 8)
            memcpy(gradient + job.packing.first_shared, own, count * 8)
        for n in range(0 if first else count):
            gradient[job.packing.first_shared + n] += own[n]
        for slot in range(job.bound.row_slot_count):
            for n in range(member * job.plan.lanes_each, member * job.plan.lanes_each + w.block.used):
                place = row_place(job, w, slot, n)
                if place < job.packing.first_shared:
                    gradient[place] += w.row_gradients[slot * w.kernel.lanes + n]


cdef void set_direction(Job* job, Worker* w, int64_t index, double amount) noexcept nogil:
    """Set the tangent of one trained value, in every slot that it fills."""
    cdef const Direction* direction = job.packing.directions + index
    cdef Kernel* kernel = &w.kernel
    cdef int64_t n, at
    if direction.row_slot >= 0:
        fill(job.net.is_double, kernel.parameter_tangents, direction.row_slot * kernel.lanes, kernel.lanes, amount)
    for n in range(direction.first, direction.end):
        at = job.net.weights_at * kernel.lanes + job.packing.direction_slots[n] * kernel.weight_lanes
        fill(job.net.is_double, kernel.parameter_tangents, at, kernel.weight_lanes, amount)
    if amount:
        kernel.prepare_tangent(w.work)


cdef void collect_direction(Job* job, Worker* w, int64_t index, const char* slopes) noexcept nogil:
    cdef const Direction* direction = job.packing.directions + index
    cdef int64_t member, n
    cdef double slope
    for member in range(job.now.group_size):
        for n in range(member * job.plan.lanes_each, member * job.plan.lanes_each + w.block.used):
            if direction.row_slot >= 0:
                w.row_gradients[direction.row_slot * w.kernel.lanes + n] = load(job.net.is_double, slopes, n)
            else:
                slope = load(job.net.is_double, slopes, n)
                w.gradients[member * shared_count(job) + direction.place - job.packing.first_shared] += slope
