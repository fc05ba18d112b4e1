# Advances from one sample to the next by a sequence of operations: steps, and the jumps of impulses and events.
#
# Each lane needs its own sequence, so an operation applies to a mask of lanes and leaves the others unchanged. Each
# operation is a generated program that maps a frame's inputs to its outputs. The operations are logged, so that the
# adjoint and the tangent can replay them.
#
# With fixed steps and no delays, the operations are IN_PLACE: the state stays in frame 0, and they overwrite it there.
# The other lanes are unchanged because their steps have size 0 and their units do not fire.

from libc.string cimport memset

include "stepper.pxi"
include "sample.pxi"
include "log.pxi"
include "delays.pxi"
include "flights.pxi"


cdef inline real rounding() noexcept nogil:
    return <real>2.220446049250313e-16 if sizeof(real) == sizeof(double) else <real>1.1920929e-07


cdef inline bint is_step(long operation) noexcept nogil:
    return operation == TAKE_STEP or operation == IMPLICIT_STEP


cdef inline mask onward(Work* w) noexcept nogil:
    """The lanes that have a next sample, and have not failed."""
    return less(0, w.now.clock.onward) & equal(w.stepper.c.failure, 0)


cdef void blend(vec* into, const vec* values, long count, mask lanes) noexcept nogil:
    cdef long i
    for i in range(count):
        into[i] = choose(lanes, values[i], into[i])


cdef void fail(Work* w, mask lanes, long cause) noexcept nogil:
    cdef Control* c = &w.stepper.c
    cdef long i
    lanes = lanes & equal(c.failure, 0)
    if not any_lane(lanes):
        return
    c.failure = choose(lanes, <real>cause, c.failure)
    c.failed_at = choose(lanes, c.reach, c.failed_at)
    c.failed_after = choose(lanes, w.now.clock.t, c.failed_after)
    for i in range(STATE):
        c.now.y[i] = choose(lanes, REAL_NAN, c.now.y[i])


cdef inline void set_time(Work* w, Values* frame, vec elapsed) noexcept nogil:
    frame.t, frame.elapsed = w.now.clock.t + elapsed, elapsed
    frame.t_switch = frame.t + w.now.clock.margin


cdef inline bint only_observes(int32_t requests) noexcept nogil:
    """Whether the sample needs only what its error reads, because the following step evaluates the dynamics itself."""
    return OBSERVES and requests & (STEP | READOUT | ENDING) == STEP


cdef inline void velocity(Work* w, Values* frame) noexcept nogil:
    frame.into_step = frame.elapsed - w.stepper.c.reach
    if TIMERS > 0:
        frame.h = w.now.clock.h
    recall(w, frame, True)
    dynamics(&w.p, &w.now, frame)
    hold(w, flat(frame) + VELOCITIES)


cdef inline void clear_modes(Work* w) noexcept nogil:
    """At a sample, every condition is tested again."""
    cdef long n
    for n in range(SWITCHES):
        flat(w.v)[MODES + n] = wide(REAL_NAN)


cdef inline void arrive(Work* w, int32_t requests) noexcept nogil:
    """Evaluate the network at a sample."""
    if FORWARD:  # the tangent replays one sample at a time, so the log can be emptied
        w.stepper.end = w.stepper.opening = 0
    if AT_START and not w.stepper.c.opened:
        open_trial(w)
    set_time(w, w.v, wide(0))
    clear_modes(w)
    if only_observes(requests):
        observe(&w.p, &w.now, w.v)
    else:
        velocity(w, w.v)
    if IN_PLACE:
        w.stepper.evaluated = not only_observes(requests)


cdef void evaluate(Work* w, long stage) noexcept nogil:
    if IN_PLACE and stage == 0 and w.stepper.evaluated:
        return
    copy(flat(w.v + stage) + MODES, w.stepper.c.modes, SWITCHES)
    velocity(w, w.v + stage)


cdef void load_inputs(Values* frame, const Carried* carried) noexcept nogil:
    copy(flat(frame) + ACTIVATIONS, carried.y, STATE)
    copy(flat(frame) + FIRED, carried.fired, EVENTS * SURROGATES)
    frame.shift = carried.shift


cdef void store_outputs(
    Work* w, long operation, Values* frame, Carried* carried, mask lanes, bint values
) noexcept nogil:
    if w.context.clamps != NULL:
        impose(w.context.clamps, w.now.clamps, flat(frame) + NEXT, not values)
    blend(carried.y, flat(frame) + NEXT, STATE, lanes)
    blend(carried.dense, flat(frame) + DENSE, DEGREE * STATE * is_step(operation), lanes)
    blend(carried.fired, flat(frame) + NEXT_FIRED, EVENTS * SURROGATES * (operation == RESET), lanes)
    blend(&carried.shift, &frame.next_shift, operation == ENTER, lanes)


cdef void stand(Work* w, Values* frame) noexcept nogil:
    """Load the solver's current state and time into a frame."""
    if not IN_PLACE:
        load_inputs(frame, &w.stepper.c.now)
    copy(flat(frame) + MODES, w.stepper.c.modes, SWITCHES)
    copy(flat(frame) + LAST_WRAPS, w.stepper.c.wraps, WRAPPING)
    set_time(w, frame, w.stepper.c.reach)


cdef inline void set_out(Work* w, long operation) noexcept nogil:
    """Prepare frame 0 for an operation, and keep the activations if they are needed after it has overwritten them."""
    stand(w, w.v)
    if IN_PLACE and (w.context.tape != NULL or operation == IMPULSE):
        copy(w.stepper.c.now.y, flat(w.v) + ACTIVATIONS, STATE)


cdef void jump(Work* w, long operation, mask lanes) noexcept nogil:
    """Apply an instantaneous operation."""
    set_out(w, operation)
    if SCHEDULED > 0:
        set_time(w, w.v, w.stepper.c.reach - w.stepper.late)
    if operation == ENTER or operation == LEAVE:
        velocity(w, w.v)
    if operation == IMPULSE:
        impulse(&w.p, &w.now, w.v)
    elif operation == ENTER:
        enter(&w.p, &w.now, w.v)
    elif operation == RESET:
        reset(&w.p, &w.now, w.v)
    elif operation == SPIKE:
        spike(&w.p, &w.now, w.v)
    elif ROUTES > 0 and operation == DELIVER:
        deliver(&w.p, &w.now, w.v)
    else:
        leave(&w.p, &w.now, w.v)
    if w.context.probing:
        push_probe(w, operation)
    commit(w, operation, lanes)


cdef void commit(Work* w, long operation, mask lanes) noexcept nogil:
    """Accept the operation that the frames hold."""
    log_frames(w, operation, lanes)
    if IN_PLACE:
        w.stepper.evaluated = False
        impose_clamps(w, flat(w.v) + ACTIVATIONS)
        blend(flat(w.v) + ACTIVATIONS, w.stepper.c.now.y, STATE * IMPULSES * (operation == IMPULSE), ~lanes)
    else:
        store_outputs(w, operation, w.v, &w.stepper.c.now, lanes & equal(w.stepper.c.failure, 0), True)
    if w.context.probing:
        keep_probe(w, operation, lanes)


cdef void interpolate(vec* activations, const Carried* carried, mask lanes, vec theta) noexcept nogil:
    """Evaluate the dense output at θ. It works back from the step's end, so that θ = 1 gives the end exactly."""
    cdef long m, i
    cdef vec power = wide(1)
    blend(activations, carried.y, STATE, lanes)
    lanes = lanes & less(theta, 1)
    for m in range(DEGREE if any_lane(lanes) else 0):
        power = power * theta
        for i in range(STATE):
            activations[i] -= choose(lanes, (1 - power) * carried.dense[m * STATE + i], 0)


cdef inline void restart(Carried* carried, const vec* activations, mask lanes) noexcept nogil:
    blend(carried.y, activations, STATE, lanes)
    carried.shift = choose(lanes, 0, carried.shift)


cdef void advance(Work* w, int32_t requests) noexcept nogil:
    cdef Control* c = &w.stepper.c
    cdef mask lanes = less(0, w.now.clock.onward), fresh = c.restarting & onward(w)
    cdef vec theta, no_time = wide(0)
    cdef long i
    if w.context.tape != NULL:
        copy(flat(w.context.tape), flat(w.v), KEPT_OUTSIDE_STEPS if only_observes(requests) else KEPT)
    log_operation(w, MARK, lanes, wide(0))
    if not IN_PLACE:
        copy(w.stepper.scratch + 2 * STATE, flat(w.v) + ACTIVATIONS, STATE)
    if any_lane(fresh):
        log_operation(w, RESTART, fresh, wide(0))
        if not IN_PLACE:
            # A trial of one sample never steps, but its lane is computed, and the equations may be singular at 0.
            restart(&c.now, flat(w.v) + ACTIVATIONS, fresh if c.started else ~no_lanes())
        c.reach = choose(fresh, 0, c.reach)
        if not c.started:
            note_first_conditions(w)
            if REMEMBERED > 0:
                store_node(w, fresh, NODES - 1, wide(1), no_time, &no_time)
        if IMPULSES:
            jump(w, IMPULSE, fresh & less(0, w.now.clock.sampled))
    c.started = True
    if RESTS and any_lane(fresh & less(0, w.now.clock.resting)):
        come_to_rest(w, fresh & less(0, w.now.clock.resting))
        fresh = fresh & equal(w.now.clock.resting, 0)
    theta = take_steps(w, fresh)
    if ROUTES > 0:
        age_flights(w)
    log_operation(w, INTERPOLATE, lanes, theta)
    if not IN_PLACE:
        copy(flat(w.v) + ACTIVATIONS, w.stepper.scratch + 2 * STATE, STATE)
        interpolate(flat(w.v) + ACTIVATIONS, &c.now, lanes, theta)
    elif any_lane(unequal(c.failure, 0)):
        for i in range(STATE):
            flat(w.v)[ACTIVATIONS + i] = choose(equal(c.failure, 0), flat(w.v)[ACTIVATIONS + i], REAL_NAN)


include "firing.pxi"


cdef void begin_stepping(Work* w) noexcept nogil:
    memset(&w.stepper.c, 0, sizeof(Control))
    w.stepper.c.restarting, w.stepper.c.next_due = ~no_lanes(), wide(REAL_INFINITY)
    w.stepper.end, w.stepper.late = 0, wide(0)
    lags(&w.p, &w.now, w.v + STAGES)  # the lags stay in this spare frame for the whole run
    begin_control(w)


cdef inline int64_t control_size(int64_t history) noexcept nogil:
    """The bytes of Control, and of the flights and the rings that follow it."""
    cdef int64_t queue = FLIGHT_ROOM * (sizeof(Flight) + sizeof(vec))
    return sizeof(Control) + history * (queue + (3 + 2 * NODES * REMEMBERED) * sizeof(vec))


cdef inline void describe_stepping(Kernel* kernel, Work* w) noexcept nogil:
    cdef int64_t a_ring = kernel.history * NODES * REMEMBERED
    cdef int64_t slots = kernel.history * FLIGHT_ROOM
    kernel.control_size = control_size(kernel.history)
    kernel.size += (kernel.control_size - sizeof(Control) + a_ring * sizeof(vec) + 63) // 64 * 64
    kernel.size += slots * (sizeof(vec) + sizeof(Arrival))
    kernel.clock_fields, kernel.carried, kernel.release = CLOCK_FIELDS, CARRIED + a_ring + slots, release
    kernel.give_credit, kernel.review = give_credit, review
    kernel.logged = bytes_a_step() + 2 * entry_size(RESET) * SURROGATES
    kernel.logged = SUBSTEPS * kernel.logged + 3 * entry_size(MARK) + entry_size(IMPULSE) * IMPULSES
    if w != NULL:
        kernel.control = <char*>&w.stepper.c
        w.stepper.flights = <Flight*>(&w.stepper.c + 1)
        w.stepper.arrivals = <Arrival*>(<char*>w + kernel.size) - slots
        w.stepper.sent_adjoints = flat(w.stepper.arrivals) - slots
        w.stepper.probe_sent = flat(w.stepper.flights + slots)
        w.stepper.ends = <double*>(w.stepper.probe_sent + slots)
        w.stepper.knots = flat(w.stepper.ends) + 2 * kernel.history
        w.stepper.rings = w.stepper.knots + kernel.history
