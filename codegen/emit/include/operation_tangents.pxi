# The tangent of one operation, for forward sensitivities and for the probe of the error control.


cdef inline void recall_tangent(Work* w, const Values* v, Values* dot) noexcept nogil:
    recall(w, v, False)
    if TAPS > 0 and w.now.taps.reads_present:
        remember_tangent(&w.p, &w.now, v, w.stepper.direction, dot)
    recall_derivative(w, w.stepper.remembered, dot, False)


cdef void evaluate_tangent(Work* w, const Values* v, long stage) noexcept nogil:
    cdef Stepper* s = &w.stepper
    cdef vec* slopes = flat(w.tangents + stage) + VELOCITIES
    v = <const Values*>(flat(v) + stage * s.stride)
    recall_tangent(w, v, w.tangents + stage)
    dynamics_tangent(&w.p, &w.now, v, s.direction, w.tangents + stage)
    hold(w, slopes)


cdef void node_tangent(
    Work* w, mask lanes, long node, vec theta, const Values* v, const Carried* carried
) noexcept nogil:
    load_inputs(w.tangents, carried)
    interpolate(flat(w.tangents) + ACTIVATIONS, carried, lanes, theta)
    remember_tangent(&w.p, &w.now, v, w.stepper.direction, w.tangents)
    exchange(w, lanes, node, w.stepper.remembered, flat(w.tangents) + PRESENT, True)


cdef void arrival_tangent(Work* w, long tap, mask lanes, vec places, const vec* change, Carried* carried) noexcept nogil:
    cdef vec shift
    cdef long i
    lags_tangent(&w.p, &w.now, w.v + STAGES, w.stepper.direction, w.tangents)
    shift = flat(w.tangents)[LAGS + w.p.tap_lags[tap]]
    move_shift(w, lanes, places, w.stepper.remembered, &shift, False)
    for i in range(STATE):
        carried.y[i] += choose(lanes, change[i] * shift, 0)


cdef void operation_tangent(Work* w, long operation, const Values* v, const Carried* carried) noexcept nogil:
    cdef const Parameters* p_dot = w.stepper.direction
    cdef Values* dot = w.tangents
    load_inputs(dot, carried)
    dot.t = dot.elapsed = carried.shift  # only resets and spikes read these
    if operation == TAKE_STEP:
        step_tangent(w, &w.p, &w.now, v, p_dot, dot)
    elif operation == IMPLICIT_STEP:
        call_implicit(w, PUSH, v)
    elif operation == IMPULSE:
        impulse_tangent(&w.p, &w.now, v, p_dot, dot)
    elif operation == ENTER:
        enter_tangent(&w.p, &w.now, v, p_dot, dot)
    elif operation == RESET:
        reset_tangent(&w.p, &w.now, v, p_dot, dot)
    elif operation == SPIKE:
        spike_tangent(&w.p, &w.now, v, p_dot, dot)
    elif ROUTES > 0 and operation == DELIVER:
        deliver_tangent(&w.p, &w.now, v, p_dot, dot)
    else:
        leave_tangent(&w.p, &w.now, v, p_dot, dot)
