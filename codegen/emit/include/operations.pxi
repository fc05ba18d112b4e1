# Advances from one sample to the next by a sequence of operations: steps, and the jumps of impulses and events.
#
# Each lane needs its own sequence, so an operation applies to a mask of lanes and leaves the others unchanged. Each
# operation is a generated program that maps a frame's inputs to its outputs. The operations are logged, so that the
# adjoint and the tangent can replay them.
#
# With fixed steps and no delays, the operations are IN_PLACE: the state stays in frame 0, and they overwrite it there.
# The other lanes are unchanged because their steps have size 0 and their units do not fire.

from libc.string cimport memset

cdef enum Operation:
    MARK  # marks the start of a sample's entries in the log
    RESTART  # copy the sample's activations into the solver
    INTERPOLATE  # interpolate the sample's activations from the solver's last step
    SEND  # a delayed spike sets out
    INHERIT  # its arrival takes over the shift in its time
    CHECKPOINT  # stands for steps that are not logged
    IMPULSE
    TAKE_STEP
    IMPLICIT_STEP
    ENTER  # advance the state by the shift (the perturbation) in the time of a located switch
    RESET
    SPIKE
    DELIVER  # delayed spikes
    LEAVE  # move the state back by the same shift, with the new velocity
    REMEMBER  # store the delayed quantities at one node of a step
    ARRIVAL  # a jump arrives through a delay, which changes only the derivatives

cdef enum ImplicitRequest:
    OPEN
    COMPUTE  # a step, in the frames
    DAMP  # the stiff components of an error estimate, as the step damps those of the error
    TEST_GROWTH  # whether the step's growth would multiply an error
    PUSH  # the step's tangent
    PULL  # its adjoint

cdef enum:
    RECORDED = 1
    FRAMES = STAGES + 1  # the last frame is for looking ahead
    TANGENT_FRAMES = FRAMES
    CARRIED = STATE * (1 + DEGREE) + 1 + EVENTS * SURROGATES

cdef struct Carried:  # the differentiable state that passes from one operation to the next
    vec y[STATE]  # the activations at the solver's current time, which may be past the sample
    vec dense[DEGREE * STATE]  # the last step's dense-output polynomial
    vec shift
    vec fired[EVENTS * SURROGATES]

cdef struct Node:  # the delayed quantities at one time. In the log, it sits between a REMEMBER and its frame.
    vec values[REMEMBERED]
    double ends[LANES]  # the time at which the step ends
    int64_t number
    int64_t ends_step

cdef struct Flight:  # a delayed spike on its way. Times are relative to the current sample.
    vec begun  # when it was sent, plus the route's lag
    vec due  # when it reaches its next connection, or infinity
    vec passed  # how many of the sender's delays have passed
    vec amount
    int32_t route
    int32_t sender

cdef struct Control:  # everything that a checkpoint must hold, apart from the activations
    vec steps  # the driver reads these four
    vec failure
    vec failed_at  # the time since the last sample
    vec failed_after  # that sample's time
    Carried now
    Carried probe
    vec reach  # the time of `y`, relative to the current sample
    vec reach_lost  # to rounding
    vec last  # the size of the last accepted step
    vec wanted  # the next step size that the error estimate proposes
    vec cap  # a limit on the next step, if the last attempt overshot a switch
    vec padding  # scales how far past a switch a step aims; doubles while steps fall short
    vec age  # the time since a switch or a restart
    vec wanted_between  # the size up to which an implicit step's dense output is accurate
    vec peaks[STATE]  # these five belong to tolerance.pxi
    vec swings[STATE]  # the peak when the unit last changed sign
    vec debts[STATE]
    vec streaks[STATE]  # a young unit's steps of steady growth in a row, or -1 if it is not young
    vec rising_for  # how long there have been young units that rise
    vec votes  # these five belong to stiffness.pxi
    vec calm
    vec patience
    vec covered
    vec stable_step
    vec regrowth  # the logarithm of how far the lost units have grown by themselves
    vec probe_peaks[VARIABLES]
    vec delayed_peaks[REMEMBERED]
    vec modes[SWITCHES]  # each margin's sign or floor, which the dynamics uses until the next located switch
    vec margins[SWITCHES]
    vec rates[SWITCHES]
    vec curvatures[SWITCHES]
    vec headings[SWITCHES]  # the direction in which each mode last changed
    vec turned_at[SWITCHES]
    vec held[EVENTS]  # 1 where an event's condition held when last tested
    vec turns[SCHEDULED]  # how often each scheduled event is still to take effect at this instant
    vec wraps[WRAPPING]  # how often each Mod in a condition had wrapped round by then
    vec slots  # the slot of the ring that will receive each lane's next step
    vec next_due  # the earliest of all flights
    mask at_horizon
    mask restarting
    mask retrying  # the last attempt was rejected
    mask noisy  # rounding may limit the next step
    mask multiplied  # a debt has grown exponentially
    mask magnified  # a lost unit has mattered
    mask stiff  # the steps are implicit
    mask at_knot  # a delayed quantity may bend at `reach`
    mask pending  # a switch lies at `reach`
    int64_t opened  # the events of the start have fired
    int64_t started
    int64_t oldest_flight
    int64_t flying
    int64_t stored[LANES]  # the number of steps stored for delays
    int64_t shared_steps  # how many of those steps were identical in all lanes, before the lanes parted
    int64_t parted

cdef struct Stepper:
    Carried derivative
    vec sample_derivative[STATE]
    vec scratch[3 * STATE]
    vec slack[STATE]  # the absolute part of the tolerance in the step being tried
    vec noise[STATE]  # what rounding adds to it
    vec floors[STATE]  # these three outlast a run, for the next run of the same trials
    vec care
    vec losing  # the fraction of its peak below which a unit is lost
    vec zones[2 * LANDMARKS]
    vec outset[2 * LANDMARKS]  # the arguments and their rates at the start of the step
    vec differences[2 * REMEMBERED]
    vec margins[SWITCHES]  # of the step just tried
    vec curvatures[SWITCHES]
    mask waiting[SWITCHES]
    mask touching[SWITCHES]  # these two belong to schedule.pxi
    vec late
    Node node
    mask moving
    mask diverged
    vec lost_rate  # at which the lost units grew in the last step
    mask amplifying  # the answer to TEST_GROWTH
    Clock resting_clock  # these two belong to resting.pxi
    vec before_round[2 * STATE]
    Probe probe  # a direction that perturbs every parameter
    # Inputs to the derivative of an evaluation
    const Parameters* direction
    vec* remembered
    int64_t stride
    bint replaying
    bint evaluated  # frame 0 already has the velocity at the start of the next step
    # The implicit method
    ImplicitMethod lent
    void* implicit  # its working memory
    void* implicit_memory  # the same, before it was aligned
    const vec* factors
    int64_t factor_count
    real implicit_cost  # of one step, in explicit steps; 0 until the method is opened, and -1 if it cannot be
    # The flights and the history of the delayed quantities follow Control in memory, so a checkpoint holds them too.
    Flight* flights
    vec* probe_sent
    double* ends
    vec* knots  # 1 where a step begins at a knot
    vec* rings
    vec* sent_adjoints
    Arrival* arrivals
    # The log
    void* memory  # allocated if the log outgrows the buffer that the driver supplied
    int64_t top
    int64_t end
    int64_t opening  # where the entries of the events at the start end
    Control c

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


cdef mask note_firing(Work* w, mask lanes) noexcept nogil:
    """Decide which units fire, from the conditions in frame 0. Return the lanes in which any unit fires."""
    cdef Control* c = &w.stepper.c
    cdef vec* v = flat(w.v)
    cdef mask firing = no_lanes()
    cdef vec armed
    cdef long n
    for n in range(EVENTS):
        armed = choose(lanes, 1, 0)
        if not REPEATING:
            armed = choose(lanes, 1 - <real>(1 - w.p.event_repeats[n]) * c.held[n], 0)
            c.held[n] = choose(lanes, v[HOLDS + n], c.held[n])
        if SURROGATES:
            v[ARMED + n] = armed
        v[FIRING + n] = armed * v[HOLDS + n]
        firing = firing | less(0, v[FIRING + n])
    if SCHEDULED > 0:
        firing = take_turns(w, lanes)
    note_wraps(w, lanes)
    if EVENTS > 0 and any_lane(firing):
        report(w, v + FIRING)
    return firing


cdef inline void note_wraps(Work* w, mask lanes) noexcept nogil:
    blend(w.stepper.c.wraps, flat(w.v) + WRAPS, WRAPPING, lanes)


cdef inline void report(Work* w, const vec* firing) noexcept nogil:
    cdef long unit = EVENTS if w.context.report == NULL else next_spike(firing, 0, EVENTS)
    while unit < EVENTS:
        w.context.report(w.context.reader, unit, firing + unit, &w.stepper.c.reach)
        unit = next_spike(firing, unit + 1, EVENTS)


cdef void fire(Work* w, mask lanes) noexcept nogil:
    """Reset the units that `note_firing` has found, and send their spikes."""
    jump(w, RESET, lanes)
    if COMPUTED_PERIODS:
        check_periods(w, lanes)
    if ROUTES > 0:
        send(w, lanes)
    if not REPEATING or WRAPPING > 0:
        test_afresh(w, lanes)
        rearm(w, lanes)
    if SPIKES:
        jump(w, SPIKE, lanes)


cdef void check_periods(Work* w, mask lanes) noexcept nogil:
    """Fail where the reset in frame 0 has begun a refractory period that is negative."""
    cdef const vec* firing = flat(w.v) + FIRING
    cdef const vec* state = flat(w.v) + (ACTIVATIONS if IN_PLACE else NEXT)
    cdef long unit = next_spike(firing, 0, EVENTS)
    while unit < EVENTS:
        if w.p.event_timers[unit] >= 0:
            fail(w, lanes & less(0, firing[unit]) & less(state[w.p.event_timers[unit]], 0), NEGATIVE_LAG)
        unit = next_spike(firing, unit + 1, EVENTS)


cdef void rearm(Work* w, mask lanes) noexcept nogil:
    """Let an event fire again if its reset made the condition false, even if a spike makes it true again at once."""
    cdef long n
    for n in range(EVENTS):
        w.stepper.c.held[n] *= choose(lanes, flat(w.v)[HOLDS + n], 1)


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
