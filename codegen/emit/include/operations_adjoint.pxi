# The adjoint of operations.pxi. It replays the log backward, from its end to the sample's MARK.

ctypedef char ParameterTangents  # this kernel has none

include "operations.pxi"
include "adjoint.pxi"


cdef void evaluate_adjoint(Work* w, const Values* v, long stage) noexcept nogil:
    """On entry the stage's delayed values must have been recalled. On exit the previous stage's have been."""
    stage_adjoint(w, v, stage)
    if stage:
        recall(w, taped(v, stage - 1), False)


cdef inline void stage_adjoint(Work* w, const Values* v, long stage) noexcept nogil:
    velocity_adjoint(w, taped(v, stage), w.derivatives + stage)
    if TAPS == 0:
        return
    # The adjoint of the present values goes through a spare frame, since it would overwrite the stage's.
    clear(flat(w.tangents) + PRESENT, REMEMBERED)
    recall_derivative(w, ring(w, OF_ADJOINTS), w.tangents, True)
    if w.now.taps.reads_present:
        remember_adjoint(&w.p, &w.now, taped(v, stage), w.tangents, &w.g)
        add_to(flat(w.derivatives + stage) + ACTIVATIONS, flat(w.tangents) + ACTIVATIONS, STATE)


cdef inline void before_arrive_adjoint(Work* w, const Values* v, int32_t requests) noexcept nogil:
    if not only_observes(requests):
        recall(w, v, False)


cdef inline void arrive_adjoint(Work* w, const Values* v, int32_t requests) noexcept nogil:
    if only_observes(requests):
        observe_adjoint(&w.p, &w.now, v, w.derivatives, &w.g)
    else:
        evaluate_adjoint(w, v, 0)


cdef void take(vec* into, vec* adjoints, long count, mask lanes) noexcept nogil:
    """The adjoint of `blend`."""
    cdef long i
    for i in range(count):
        into[i], adjoints[i] = choose(lanes, adjoints[i], 0), choose(lanes, 0, adjoints[i])


cdef void add_to(vec* totals, const vec* terms, long count) noexcept nogil:
    cdef long i
    for i in range(count):
        totals[i] += terms[i]


cdef void operation_adjoint(Work* w, const Entry* entry) noexcept nogil:
    cdef Carried* carried = &w.stepper.derivative
    cdef Values* bar = w.derivatives
    cdef const Values* v = logged_frame(entry)
    cdef long operation = entry.operation
    take(flat(bar) + NEXT, carried.y, STATE, entry.lanes)
    hold(w, flat(bar) + NEXT)
    if operation == TAKE_STEP:
        take(flat(bar) + DENSE, carried.dense, DEGREE * STATE, entry.lanes)
        recall(w, taped(v, STAGES - 1), False)
        step_adjoint(w, &w.p, &w.now, v, bar, &w.g)
    elif operation == IMPLICIT_STEP:
        take(flat(bar) + DENSE, carried.dense, DEGREE * STATE, entry.lanes)
        call_implicit(w, PULL, v)
    elif operation == IMPULSE:
        impulse_adjoint(&w.p, &w.now, v, bar, &w.g)
    elif operation == ENTER:
        take(&bar.next_shift, &carried.shift, 1, entry.lanes)
        enter_adjoint(&w.p, &w.now, v, bar, &w.g)
        if ROUTES > 0:
            carried.shift += bar.shift
    elif operation == RESET:
        take(flat(bar) + NEXT_FIRED, carried.fired, EVENTS * SURROGATES, entry.lanes)
        reset_adjoint(&w.p, &w.now, v, bar, &w.g)
    elif operation == SPIKE:
        spike_adjoint(&w.p, &w.now, v, bar, &w.g)
        add_to(carried.fired, flat(bar) + FIRED, EVENTS * SURROGATES)
    elif ROUTES > 0 and operation == DELIVER:
        recall_arrivals(w, entry, NULL)
        deliver_adjoint(&w.p, &w.now, v, bar, &w.g)
        arrivals_adjoint(w)
    else:
        leave_adjoint(&w.p, &w.now, v, bar, &w.g)
        carried.shift += bar.shift
    add_to(carried.y, flat(bar) + ACTIVATIONS, STATE)
    if operation == RESET or operation == SPIKE or operation == DELIVER:  # these happen at the shifted time
        carried.shift += bar.t + bar.elapsed


cdef void arrival_adjoint(Work* w, const Entry* entry) noexcept nogil:
    cdef vec shift = wide(0)
    cdef long i
    for i in range(STATE):
        shift += choose(entry.lanes, flat(entry + 1)[i] * w.stepper.derivative.y[i], 0)
    move_shift(w, entry.lanes, entry.theta, ring(w, OF_ADJOINTS), &shift, True)
    clear(flat(w.tangents), VALUES)
    flat(w.tangents)[LAGS + w.p.tap_lags[entry.place]] = shift
    lags_adjoint(&w.p, &w.now, w.v + STAGES, w.tangents, &w.g)


cdef void interpolate_adjoint(Carried* carried, vec* activations, vec theta) noexcept nogil:
    cdef vec power = wide(1)
    cdef long m, i
    add_to(carried.y, activations, STATE)
    for m in range(DEGREE):
        power = power * theta
        for i in range(STATE):
            carried.dense[m * STATE + i] -= times(1 - power, activations[i])


cdef void advance_adjoint(Work* w, const Values* v) noexcept nogil:
    cdef Stepper* s = &w.stepper
    cdef vec* activations = s.sample_derivative
    cdef const Entry* entry
    cdef Node* node
    copy(activations, flat(w.derivatives) + ACTIVATIONS, STATE)
    while s.end and not is_stopped(w):
        entry = <const Entry*>(w.context.log + s.top)
        s.end, s.top = s.top, entry.previous
        if entry.operation == MARK:
            break
        if entry.operation == RESTART:
            take(s.scratch, s.derivative.y, STATE, entry.lanes)
            add_to(activations, s.scratch, STATE)
            s.derivative.shift = choose(entry.lanes, 0, s.derivative.shift)
        elif entry.operation == INTERPOLATE:
            take(s.scratch, activations, STATE, entry.lanes)
            interpolate_adjoint(&s.derivative, s.scratch, entry.theta)
        elif entry.operation == REMEMBER:
            node = <Node*>(entry + 1)
            wind(w, entry.lanes, node, True)
            exchange(w, entry.lanes, node.number, ring(w, OF_ADJOINTS), flat(w.derivatives) + PRESENT, False)
            remember_adjoint(&w.p, &w.now, <const Values*>(node + 1), w.derivatives, &w.g)
            interpolate_adjoint(&s.derivative, flat(w.derivatives) + ACTIVATIONS, entry.theta)
            s.derivative.shift += w.derivatives.shift
        elif entry.operation == CHECKPOINT:
            step_again(w, entry)
        elif entry.operation == ARRIVAL:
            arrival_adjoint(w, entry)
        elif ROUTES > 0 and (entry.operation == SEND or entry.operation == INHERIT):
            flight_adjoint(w, entry)
        else:
            operation_adjoint(w, entry)
    clear(flat(w.derivatives), VALUES)
    copy(flat(w.derivatives) + ACTIVATIONS, activations, STATE)
    copy(flat(w.derivatives) + TERMS, w.seeds, SUMS)


cdef inline void opening_adjoint(Work* w, const Values* v) noexcept nogil:
    if AT_START and w.context.sample == 0:
        advance_adjoint(w, v)


cdef inline void begin_sweep_back(Work* w) noexcept nogil:
    clear(flat(&w.stepper.derivative), CARRIED)
    clear(w.now.taps.derivatives, WINDOW)
    clear(w.stepper.sent_adjoints, flight_slots(w))
    clear(ring(w, OF_ADJOINTS), w.context.history * NODES * REMEMBERED)
