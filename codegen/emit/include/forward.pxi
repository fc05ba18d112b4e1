# The tangent of one sample in one direction. It calls the tangent functions that are generated for the network.


cdef inline void velocity_tangent(Work* w, const Values* v, Values* dot) noexcept nogil:
    dynamics_tangent(&w.p, &w.now, v, &w.p_dot, dot)
    hold(w, flat(dot) + VELOCITIES)


cdef void prepare_work_tangent(void* work) noexcept nogil:
    prepare_tangent(&(<Work*>work).p, &(<Work*>work).p_dot)


cdef void begin_tangent(void* work, void* carried) noexcept nogil:
    cdef Work* w = <Work*>work
    start_tangent(&w.p, &w.now, w.v, &w.p_dot, w.derivatives)
    copy(flat(carried), flat(w.derivatives) + STARTS, STATE)
    impose(w.context.starts, w.now.starts, flat(carried), True)


cdef void sample_tangent(void* work, void* carried, int32_t requests) noexcept nogil:
    """The values of the current sample must already be on the tape."""
    cdef Work* w = <Work*>work
    cdef const Values* v = <const Values*>w.context.tape
    cdef vec* dot = flat(w.derivatives)
    cdef long n
    if requests & ARRIVE:
        copy(dot + ACTIVATIONS, flat(carried), STATE)
        hold(w, dot + ACTIVATIONS)
        arrive_tangent(w, v, flat(carried) + STATE + 2, requests)
    if requests & READOUT:
        readout_tangent(&w.p, &w.now, v, &w.p_dot, w.derivatives)
    if requests & ERROR:
        error_tangent(&w.p, &w.now, v, &w.p_dot, w.derivatives)
        for n in range(SUMS):
            add(flat(carried) + STATE, flat(carried) + STATE + 1, times(w.seeds[n], dot[TERMS + n]))
    if requests & STEP:
        advance_tangent(w, v, flat(carried) + STATE + 2)
    copy(flat(carried), dot + ACTIVATIONS, STATE)


cdef public void describe(void* description, void* work) noexcept nogil:
    cdef Kernel* kernel = <Kernel*>description
    if LENDS:
        kernel.implicit = implicit_method
        return
    describe_values(kernel, <Work*>work)
    kernel.prepare_tangent, kernel.begin_tangent = prepare_work_tangent, begin_tangent
    kernel.sample_tangent = sample_tangent
