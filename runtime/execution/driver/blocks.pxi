# Chooses the trials of a block, and loads their data and times into lanes.

cdef extern from *:
    const double FOREVER "1e30"  # dm.t at infinite time, where a product with 0 must stay 0


cdef inline uint64_t mix64(uint64_t x) noexcept nogil:
    """The finaliser of SplitMix64: a bijection in which every bit affects every other."""
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL
    x = (x ^ x >> 27) * 0x94d049bb133111ebULL
    return x ^ x >> 31


cdef inline uint64_t key_of(Job* job, int64_t member) noexcept nogil:
    """The key from which all of an epoch's randomness derives, so that a resumed run needs no generator state."""
    return mix64(mix64(<uint64_t>job.ensemble.members[job.now.group + member].seed + 1) + job.now.epoch)


cdef inline double trial_weight(Job* job, int64_t trial) noexcept nogil:
    return 1 if job.net.sums_trials or job.bound.trial_weights == NULL else job.bound.trial_weights[trial]


cdef void choose_trials(Job* job, Worker* w, int64_t index) noexcept nogil:
    """Assign a trial to each lane. An idle lane repeats the first trial, with no weight in the loss."""
    cdef Block* block = &w.block
    cdef const Bound* bound = &job.bound
    cdef int64_t n, member = 0, place = 0, trial
    cdef double share = 1 if job.net.sums_trials else 1 / <double>job.now.batch_size
    cdef bint live
    if block.index == index and block.batch_number == job.now.batch_number and not job.bound.self_ending:
        return
    block.used = w.kernel.used_lanes[0] = min(job.plan.lanes_each, job.now.batch_size - index * job.plan.lanes_each)
    for n in range(w.kernel.lanes):
        live = member < job.now.group_size and place < block.used
        block.member[n] = member * live
        trial = job.now.batch_first + index * job.plan.lanes_each + place * live
        if job.training.order != NULL:
            trial = job.training.order[block.member[n] * job.bound.trials + trial]
        if trial != block.trial[n] or job.bound.self_ending:
            w.gathered_to = 0
        block.trial[n] = trial
        block.length[n] = bound.samples if bound.lengths == NULL else bound.lengths[trial] + bound.lead_in
        block.times[n] = job.bound.times + trial * job.bound.times_step
        if job.net.noisy:
            block.keys[n] = mix64(key_of(job, block.member[n]) + 1 + trial)
        store(job.net.is_double, w.kernel.share, n, live * share * trial_weight(job, trial))
        place += 1
        if place == job.plan.lanes_each:
            member, place = member + 1, 0
    block.index, block.batch_number = index, job.now.batch_number
    measure_block(w)


cdef void measure_block(Worker* w) noexcept nogil:
    cdef Block* block = &w.block
    cdef int64_t n
    block.shortest = block.longest = block.length[0]
    for n in range(w.kernel.lanes):
        block.shortest = min(block.shortest, block.length[n])
        block.longest = max(block.longest, block.length[n])


cdef void gather(Job* job, Worker* w, int64_t first, int64_t end) noexcept nogil:
    """Load the samples from `first` up to `end` into lanes, unless they are already there."""
    cdef Block* block = &w.block
    cdef int64_t n, shared
    if w.gathered_from <= first and end <= w.gathered_to:
        return
    if job.now.blocks == 1 or not job.training.window:
        end = min(first + job.plan.segment, block.longest)
    for n in range(job.bound.stream_count):
        if varies(job.bound.streams + n):
            gather_stream(job, w, n, first, end)
        elif w.gathered_to == 0 and job.bound.streams[n].values != NULL:
            gather_stream(job, w, n, 0, 1)
    w.gathered_from, w.gathered_to = first, end
    shared = block.longest * (block.shortest == block.longest)
    shared *= job.bound.times_step == job.bound.breaks_step == job.bound.step_distance == 0 and job.bound.rests == NULL
    if not (shared and shared == w.clocks_shared and first == w.clocks_from and end <= w.clocks_to):
        for n in range(first, end):
            set_clock(job, w, w.cursors.gathered + (n - first) * w.cursors.step, n, shared > 0)
        w.clocks_shared, w.clocks_from, w.clocks_to = shared, first, end


cdef inline int64_t given_sample(Job* job, Worker* w, int64_t lane, int64_t k) noexcept nogil:
    """The sample of the trial's arrays that sample k reads. The first and the last hold beyond the trial's ends."""
    return max(min(k, w.block.length[lane] - 1) - job.bound.lead_in, 0)


cdef inline bint is_equilibrated(Job* job, int64_t trial) noexcept nogil:
    return job.bound.rests[2 * trial] == 0


cdef void gather_stream(Job* job, Worker* w, int64_t index, int64_t first, int64_t end) noexcept nogil:
    cdef const Stream* stream = job.bound.streams + index
    cdef Block* block = &w.block
    cdef int64_t k, n, i, at, units = stream.units, lanes = w.kernel.lanes, done = 0
    cdef int64_t starts[MOST_LANES]
    cdef char* into
    # Until a trial ends, each lane's values are contiguous and can be transposed in bulk.
    if stream.sample_step == units and not (job.bound.lead_in or stream.ahead):
        for n in range(lanes):
            starts[n] = block.trial[n] * stream.trial_step + first * units
        done = max(min(end, block.shortest) - first, 0) * units // lanes * lanes
        w.kernel.interleave(w.gathered[index], stream.values, stream.is_double, starts, done)
    for k in range(first + done // units, end):
        into = w.gathered[index] + (k - first) * units * w.vector
        for n in range(lanes):
            at = block.trial[n] * stream.trial_step + given_sample(job, w, n, k + stream.ahead) * stream.sample_step
            for i in range(units):
                store(job.net.is_double, into, i * lanes + n, load(stream.is_double, stream.values, at + i))
            if stream.early != NULL and k == stream.early_at and (k or is_equilibrated(job, block.trial[n])):
                for i in range(units):
                    store(job.net.is_double, into, i * lanes + n, stream.early[block.trial[n] * units + i])


cdef void set_clock(Job* job, Worker* w, char* clock, int64_t k, bint alike) noexcept nogil:
    """Fill in the clock of sample k. Gaps are computed in float64, so they stay accurate in long float32 trials."""
    cdef int64_t n, field, last, at, horizon, lanes = w.kernel.lanes
    cdef const Bound* bound = &job.bound
    cdef const double* times
    cdef const int64_t* rests = NULL
    cdef double fields[<int>CLOCK_FIELDS]
    cdef double gap, share, h, rounding = 2.0**-50 if job.net.is_double else 2.0**-21
    cdef bint sampled
    for n in range(1 if alike else lanes):
        times, last = w.block.times[n], w.block.length[n] - 1
        at, sampled = min(k, last), bound.lead_in <= k <= last
        gap = times[at + 1] - times[at] if k < last else times[at] - times[at - 1] if last else 0
        h = gap / job.net.substeps
        share = time_share(times + bound.lead_in, k - bound.lead_in, last - bound.lead_in) if sampled else 0
        if bound.rests != NULL:
            rests = bound.rests + 2 * w.block.trial[n]
        fields[<int>CLOCK_T] = FOREVER if rests != NULL and at > rests[1] else times[at]
        fields[<int>CLOCK_H] = h if k < last else 0
        fields[<int>CLOCK_WEIGHT] = sample_weight(job, share, k == last) if sampled else 0
        fields[<int>CLOCK_GAP] = share
        fields[<int>CLOCK_MARGIN] = min(1e-6 * h + rounding * (fabs(times[at]) + gap), h / 4)
        if w.kernel.clock_fields > CLOCK_ONWARD:
            horizon = at + 1 if bound.breaks == NULL else bound.breaks[w.block.trial[n] * bound.breaks_step + at]
            fields[<int>CLOCK_ONWARD] = k < last
            fields[<int>CLOCK_SAMPLED] = sampled
            fields[<int>CLOCK_INTERVAL] = gap if sampled and k < last else 0
            fields[<int>CLOCK_HORIZON] = times[min(horizon, last)] - times[at]
            fields[<int>CLOCK_SINCE_START] = times[at] - times[0]
            fields[<int>CLOCK_SPAN] = times[last] - times[0]
            fields[<int>CLOCK_RESTING] = rests != NULL and k < last and (k == rests[0] or k == rests[1])
        for field in range(w.kernel.clock_fields):
            fill(job.net.is_double, clock, field * lanes + n, lanes if alike else 1, fields[field])


cdef inline double time_share(const double* times, int64_t k, int64_t last) noexcept nogil:
    """The gap to the next time, or the previous gap for the last time. Samples with equal times divide it equally."""
    cdef int64_t first = furthest_equal(times, k, 0), final = furthest_equal(times, k, last)
    cdef double gap = times[final + 1] - times[k] if final < last else times[k] - times[first - 1] if first else 0
    return gap / (final - first + 1)


cdef inline int64_t furthest_equal(const double* times, int64_t k, int64_t end) noexcept nogil:
    """Bisect for the furthest sample from `k`, toward `end`, that has the same time."""
    cdef int64_t way = 1 if end > k else -1, middle = k + way
    while k != end:
        k, end = (middle, end) if times[middle] == times[k] else (k, middle - way)
        middle = k + (end - k + way) // 2
    return k


cdef inline double sample_weight(Job* job, double share, bint is_last) noexcept nogil:
    if job.net.weighting == AT_LAST_SAMPLE:
        return is_last
    return share if job.net.weighting == BY_TIME and share else 1


cdef inline int64_t first_scored(Job* job, Worker* w) noexcept nogil:
    """The first sample whose error counts in any lane. Online, the previous window scored a window's first sample."""
    if job.net.weighting == AT_LAST_SAMPLE:
        return w.block.shortest - 1
    return w.block.first + (job.training.window > 0) + job.bound.lead_in


cdef inline void seek(Worker* w, int64_t k) noexcept nogil:
    """Point the kernel at a gathered sample."""
    cdef int64_t n, at = k - w.gathered_from
    w.work.sample = k
    for n in range(w.cursor_count):
        w.cursors[n].now[0] = w.cursors[n].gathered + at * w.cursors[n].step


cdef void begin(Job* job, Worker* w) noexcept nogil:
    """Set the block to its state at its first sample."""
    gather(job, w, w.block.first, w.block.first + 1)
    seek(w, w.block.first)
    w.work.tape = NULL
    w.kernel.begin(w.work)
    if job.now.carried:
        carry(job, w, activations(job, w), 0, False)


cdef void carry(Job* job, Worker* w, char* vectors, int64_t position, bint saving) noexcept nogil:
    """Save or load the activations or a sensitivity, which online learning keeps in the members' states."""
    cdef int64_t member, n, lane, i, at, each = (job.ensemble.state_size - job.ensemble.carried_at) // job.bound.trials
    cdef char* state
    for member in range(job.now.group_size):
        if saving and job.ensemble.members[job.now.group + member].status != RUNNING:
            continue
        state = state_of(job, member)
        for n in range(w.block.used if saving else job.plan.lanes_each):
            lane = member * job.plan.lanes_each + n
            at = job.ensemble.carried_at + w.block.trial[lane] * each + position * job.net.state
            for i in range(job.net.state):
                if saving:
                    store(job.net.is_double, state, at + i, load(job.net.is_double, vectors, i * w.kernel.lanes + lane))
                else:
                    store(job.net.is_double, vectors, i * w.kernel.lanes + lane, load(job.net.is_double, state, at + i))
