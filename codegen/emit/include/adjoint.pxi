# The adjoint of one sample. It calls the adjoint functions that are generated for the network.


cdef inline void velocity_adjoint(Work* w, const Values* v, Values* bar) noexcept nogil:
    hold(w, flat(bar) + VELOCITIES)
    dynamics_adjoint(&w.p, &w.now, v, bar, &w.g)


cdef void sample_adjoint(void* work, int32_t requests) noexcept nogil:
    """With STEP, start from the adjoint of the next activations. Otherwise the driver has set every adjoint."""
    cdef Work* w = <Work*>work
    cdef const Values* v = <Values*>w.v if w.context.tape == NULL else <Values*>w.context.tape
    if requests & STEP:
        advance_adjoint(w, v)
    else:  # the backward sweep starts here, and nothing overwrites these seeds
        copy(flat(w.derivatives) + TERMS, w.seeds, SUMS)
        begin_sweep_back(w)
    before_arrive_adjoint(w, v, requests)
    if requests & ERROR:
        error_adjoint(&w.p, &w.now, v, w.derivatives, &w.g)
    arrive_adjoint(w, v, requests)
    if requests & ARRIVE:
        opening_adjoint(w, v)
        hold(w, flat(w.derivatives) + ACTIVATIONS)


cdef void begin_adjoint(void* work) noexcept nogil:
    cdef Work* w = <Work*>work
    copy(flat(w.derivatives) + STARTS, flat(w.derivatives) + ACTIVATIONS, STATE)
    impose(w.context.starts, w.now.starts, flat(w.derivatives) + STARTS, True)
    start_adjoint(&w.p, &w.now, w.v, w.derivatives, &w.g)


cdef void complete_gradient(void* work) noexcept nogil:
    prepare_adjoint(&(<Work*>work).p, &(<Work*>work).g)


cdef public void describe(void* description, void* work) noexcept nogil:
    cdef Kernel* kernel = <Kernel*>description
    if LENDS:
        kernel.implicit = implicit_method
        return
    describe_values(kernel, <Work*>work)
    kernel.sample_adjoint, kernel.begin_adjoint = sample_adjoint, begin_adjoint
    kernel.complete_gradient = complete_gradient
