# The processing of one sample. It calls the functions that are generated for the network.

cdef struct Work:  # one thread's memory
    Context context
    Sample now
    Parameters p
    ParameterTangents p_dot
    Gradient g
    int64_t aligning  # so that `skew` is a whole number of words
    Values v[FRAMES]
    Values derivatives[STAGES]
    Values tangents[TANGENT_FRAMES]
    vec lost[SUMS + 1]  # the rounding error of each running sum
    vec seeds[SUMS + 1]  # ∂loss/∂sum
    vec share
    mask broken
    Stepper stepper  # must be last, because the delays' history extends past its end


cdef inline bint is_stopped(Work* w) noexcept nogil:
    if w.context.is_stopped != NULL:
        return w.context.is_stopped(w.context.reader)
    return False


cdef inline vec* flat(const void* vectors) noexcept nogil:
    return <vec*>vectors


cdef inline const Values* taped(const Values* first, long evaluation) noexcept nogil:
    return <const Values*>(flat(first) + evaluation * LOGGED)


cdef inline void record(Work* w) noexcept nogil:
    cdef long stage
    if w.context.tape != NULL:
        for stage in range(RECORDED):
            copy(flat(w.context.tape) + stage * KEPT, flat(w.v + stage), KEPT)
        w.context.tape += RECORDED * KEPT * sizeof(vec)


cdef inline void add(vec* total, vec* lost, vec term) noexcept nogil:
    """Add with Kahan's compensation in float32, so that a sum over a million samples stays accurate."""
    if sizeof(real) == sizeof(double):
        total[0] += term
        return
    cdef vec corrected = term - lost[0]
    cdef vec rounded = total[0] + corrected
    lost[0] = (rounded - total[0]) - corrected
    total[0] = rounded


cdef void impose(const Stream* streams, const vec** given, vec* state, bint as_zero) noexcept nogil:
    """Where the trial gives a clamp or an initial value, write it into `state`, or write zero if `as_zero`."""
    cdef long n, i
    for n in range(VARIABLES):
        if streams[n].values != NULL:
            for i in range(streams[n].units):
                state[i] = choose(is_number(given[n][i]), wide(0) if as_zero else given[n][i], state[i])
        state += streams[n].units


cdef inline void impose_clamps(Work* w, vec* activations) noexcept nogil:
    if w.context.clamps != NULL:
        impose(w.context.clamps, w.now.clamps, activations, False)


cdef inline void hold(Work* w, vec* changes) noexcept nogil:
    """Set the changes of clamped units to zero."""
    if w.context.clamps != NULL:
        impose(w.context.clamps, w.now.clamps, changes, True)


cdef bint all_finite(const void* vectors, int64_t count) noexcept nogil:
    return are_finite(flat(vectors), count)


cdef mask broken_lanes(const vec* vectors, long count) noexcept nogil:
    cdef mask broken = no_lanes()
    cdef long i
    for i in range(count):
        broken = broken | not_finite(vectors[i])
    return broken


cdef inline void draw(Work* w, long substep) noexcept nogil:
    if NOISES > 0 and w.context.keys != NULL:
        draw_normals(flat(w.v) + DRAWS, NOISES, w.context.keys, w.context.sample * SUBSTEPS + substep)


cdef void prepare_work(void* work) noexcept nogil:
    prepare(&(<Work*>work).p, (<Work*>work).context.tables)
    prepare_stepping(<Work*>work)


cdef void begin(void* work) noexcept nogil:
    cdef Work* w = <Work*>work
    set_time(w, w.v, wide(0))
    w.v.t_switch = w.v.t
    start(&w.p, &w.now, w.v)
    copy(flat(w.v) + ACTIVATIONS, flat(w.v) + STARTS, STATE)
    impose(w.context.starts, w.now.starts, flat(w.v) + ACTIVATIONS, False)
    begin_stepping(w)


cdef void sample(void* work, int32_t requests) noexcept nogil:
    cdef Work* w = <Work*>work
    cdef long n
    if requests & ARRIVE:
        if w.context.clamps != NULL:
            # A non-finite value persists until a clamp replaces it, so check before the clamps can hide one.
            w.broken = w.broken | broken_lanes(flat(w.v) + ACTIVATIONS, STATE)
            impose_clamps(w, flat(w.v) + ACTIVATIONS)
        arrive(w, requests)
    if requests & READOUT:
        readout(&w.p, &w.now, w.v)
    if requests & ERROR:
        error(&w.p, &w.now, w.v)
    if requests & TALLY:
        for n in range(SUMS):
            add(flat(&w.p) + FIRST_SUM + n, w.lost + n, flat(w.v)[TERMS + n])
    if requests & MEANS:
        copy(flat(w.derivatives) + TERMS, w.seeds, SUMS)
        means_adjoint(&w.p, &w.now, w.v, w.derivatives, &w.g)
    if requests & ENDING:
        ending(&w.p, &w.now, w.v)
    if requests & STEP:
        advance(w, requests)
    else:
        record(w)


cdef void open_sums(void* work) noexcept nogil:
    cdef Work* w = <Work*>work
    clear(flat(&w.p) + FIRST_SUM, SUMS)
    clear(w.lost, SUMS)
    w.broken = no_lanes()


cdef void close_sums(void* work) noexcept nogil:
    cdef Work* w = <Work*>work
    averages(&w.p)
    w.broken = w.broken | broken_lanes(flat(w.v) + ACTIVATIONS, STATE)
    flat(&w.p)[LOSS] = choose(w.broken, REAL_NAN, flat(&w.p)[LOSS])


cdef void weigh_sums(void* work) noexcept nogil:
    cdef Work* w = <Work*>work
    flat(&w.g)[LOSS] = w.share
    averages_adjoint(&w.p, &w.g)
    copy(w.seeds, flat(&w.g) + FIRST_SUM, SUMS)
    clear(flat(&w.g) + FIRST_SUM, TOTALS)


cdef void interleave_lanes(
    void* into, const void* values, bint is_double, const int64_t* starts, int64_t count
) noexcept nogil:
    interleave(flat(into), values, is_double, starts, count)


cdef inline void describe_values(Kernel* kernel, Work* w) noexcept nogil:
    kernel.size, kernel.lanes, kernel.weight_lanes = sizeof(Work), LANES, WEIGHT_LANES
    # An alignment attribute would not do. Where GCC vectorises an outer loop, it takes any address within a struct to be
    # aligned as the struct is, and the store faults.
    kernel.skew = (64 - <size_t>&(<Work*>NULL).v[0] % 64) % 64
    if w != NULL:
        kernel.now, kernel.values, kernel.derivatives = <char**>&w.now, <char*>w.v, <char*>w.derivatives
        kernel.parameters, kernel.parameter_tangents, kernel.gradient = <char*>&w.p, <char*>&w.p_dot, <char*>&w.g
        kernel.used_lanes = &w.p.used_lanes
        kernel.share, kernel.loss = <char*>&w.share, <char*>(flat(&w.p) + LOSS)
    describe_stepping(kernel, w)
    kernel.interleave, kernel.all_finite = interleave_lanes, all_finite
    kernel.prepare, kernel.begin, kernel.sample = prepare_work, begin, sample
    kernel.open_sums, kernel.close_sums, kernel.weigh_sums = open_sums, close_sums, weigh_sums
