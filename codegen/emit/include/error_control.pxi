# Error control. Each lane chooses its own step sizes from the error estimate of an embedded Runge-Kutta pair.

cdef enum:
    MOST_ATTEMPTS = 100000  # between two samples

include "tolerance.pxi"
include "probe.pxi"
include "landmarks.pxi"
include "switches.pxi"
include "delayed_steps.pxi"
include "stiffness.pxi"


cdef inline const vec* last_slopes(Work* w, bint implicit) noexcept nogil:
    """The velocities at the end of the step just tried."""
    return flat(w.v + (IMPLICIT_STAGES if implicit else STAGES) - 1) + VELOCITIES


cdef inline mask is_tiny(Work* w, vec h) noexcept nogil:
    return less_equal(h, (<real>1e-7 + <real>64 * rounding()) * w.now.clock.horizon)


cdef vec step_error(Work* w, vec h, bint implicit) noexcept nogil:
    cdef vec size = state_error(w, h, implicit)
    if w.context.probing:
        size = vmax(size, choose(is_tiny(w, h), 0, probe_error(w, flat(w.tangents) + ESTIMATE, flat(w.tangents) + NEXT)))
    return size


cdef mask leaps_bump(Work* w, vec h) noexcept nogil:
    """Whether the step just tried passes right over a bump, which its stages may all have missed."""
    cdef Values* frame = w.v + STAGES
    cdef vec* before = flat(w.tangents + STAGES) + POSITIONS
    cdef vec* after = flat(frame) + POSITIONS
    cdef mask leaps = no_lanes()
    cdef long n
    stand(w, frame)
    for n in range(2):
        frame.into_step = <real>n * h
        if n:
            copy(before, after, BUMPS)
            copy(flat(frame) + ACTIVATIONS, flat(w.v) + NEXT, STATE)
            set_time(w, frame, w.stepper.c.reach + h)
        recall(w, frame, True)
        positions(&w.p, &w.now, frame)
    for n in range(BUMPS):
        leaps = leaps | less(before[n], -1) & less(1, after[n]) | less(after[n], -1) & less(1, before[n])
    return leaps


cdef vec try_step(Work* w, vec h, mask lanes, bint implicit, vec* between) noexcept nogil:
    """Compute a step in the frames, and return its error as a multiple of the tolerance, or NaN if it failed.

    `between` receives the error of an implicit step's dense output, which does not damp the stiff components.
    """
    cdef Stepper* s = &w.stepper
    cdef vec size
    cdef long i
    set_slack(w, h, lanes)
    stand(w, w.v)
    w.v.h, s.moving, s.diverged = choose(lanes, h, 0), lanes, no_lanes()
    if (IMPLICIT or SWITCHING) and implicit:
        call_implicit(w, COMPUTE, NULL)
    else:
        step(w, &w.p, &w.now, w.v)
        for i in range(STATE):
            allow_noise(w, i, wide(1))
    if w.context.probing:
        push_probe(w, IMPLICIT_STEP if implicit else TAKE_STEP)
    size = step_error(w, h, implicit)
    if (IMPLICIT or SWITCHING) and implicit:
        between[0] = 4 * size
        call_implicit(w, DAMP, flat(w.v) + ESTIMATE)
        if w.context.probing:
            call_implicit(w, DAMP, flat(w.tangents) + ESTIMATE)
        size = step_error(w, h, implicit)
    if REMEMBERED > 0:
        size = vmax(size, choose(is_tiny(w, h), 0, vmax(between[0], storing_error(w, h))))
    if BUMPS > 0:
        size = choose(leaps_bump(w, h) & ~is_tiny(w, h), REAL_NAN, size)
    return choose(s.diverged | broken_lanes(flat(w.v) + NEXT, STATE), REAL_NAN, size)


cdef vec next_size(vec wanted, vec h, vec size, mask lanes, bint implicit) noexcept nogil:
    """The step size to aim for after a step of size h with this error."""
    cdef vec growth = <real>0.9 * vpow_positive(size, <real>-0.25 if implicit else <real>-0.2)
    growth = choose(is_number(growth), vmin(vmax(growth, <real>0.2), 5), <real>0.2)
    # A step that was shortened for another reason says little about the error of a longer one.
    return choose(lanes & (less(growth, 1) | less(wanted, growth * h)), growth * h, wanted)


cdef void attempt(Work* w, mask lanes, bint implicit, vec attempts) noexcept nogil:
    """Try one step in these lanes. Accept it where it is accurate and does not overshoot a switch."""
    cdef Control* c = &w.stepper.c
    cdef const Clock* clock = w.now.clock
    cdef vec left = clock.horizon - c.reach, to_sample = clock.h - c.reach, h, to_switch, pad = wide(0), planned
    cdef vec size, between = wide(0), reached
    cdef mask accurate, accepted
    if REMEMBERED > 0 and w.context.probing and (w.context.by_samples or not steps_join(w)):
        receive_knots(w, lanes & ~c.retrying)
    # With switches, the first step is short, so that the curvature of their margins is measured early enough.
    c.wanted = choose(lanes & equal(c.wanted, 0), (<real>1e-5 if SWITCHES > 0 else <real>1e-2) * left, c.wanted)
    h = shortest_lag(w, vmin(c.wanted, <real>w.context.max_step))
    if (IMPLICIT or SWITCHING) and implicit:
        h = vmin(h, vmax(to_sample, c.wanted_between))
    if SWITCHES > 0:
        to_switch = time_to_switch(w, c.curvatures)
        pad = switch_tolerance(w, to_switch, lanes)
        h = vmin(h, to_switch + pad)
        if SCHEDULED > 0:  # the switch may lie at a sample, and must then be crossed before it
            h = choose(less_equal(to_switch, h + pad), vmin(h, to_sample), h)
    if ROUTES > 0:
        h = vmin(h, next_arrival(w) - c.reach)
    h = vmin(h, left)
    if REMEMBERED > 0:
        h = to_delayed_knot(w, h)
    planned = h
    if LANDMARKS > 0:
        h = to_landmark(w, h, lanes)
    reached = choose(equal(h, left), clock.horizon, choose(equal(h, to_sample), clock.h, c.reach + h))

    size = try_step(w, h, lanes, implicit, &between)
    accepted = accurate = lanes & less_equal(size, 1)
    if (IMPLICIT or SWITCHING) and implicit:
        accepted = accurate & (less_equal(h, to_sample) | less_equal(between, 1))
        c.wanted_between = next_size(c.wanted_between, h, between, lanes, implicit)
    elif SWITCHING:
        watch_explicit(w, h, lanes, attempts)
    if SWITCHES > 0:
        accepted = accepted & ~overshoots(w, h, reached, pad, accepted)
    if SWITCHING and implicit:
        watch_implicit(w, h, accepted, lanes)
    c.wanted = next_size(c.wanted, h, size, lanes, implicit)
    c.noisy, c.retrying = c.noisy | lanes & ~accurate, (c.retrying | lanes) & ~accepted
    rejuvenate(w, lanes & less(1, size) & is_near_resolution(w, h))
    fail(w, lanes & ~accurate & less_equal(h, rounding() * (4 * c.reach + rounding() * left)), STEP_VANISHED)
    if not any_lane(accepted):
        return

    keep_accounts(w, h, accepted, implicit)
    commit(w, IMPLICIT_STEP if implicit else TAKE_STEP, accepted)
    judge_growth(w, accepted)
    if REMEMBERED > 0:
        blend(c.delayed_peaks, w.stepper.differences + REMEMBERED, REMEMBERED, accepted)
        mark_knot(w, accepted)
        store_step(w, accepted, 0, h)
        if DELAYS_FORCING:
            c.at_knot = c.at_knot | accepted & (less(h, planned) | equal(h, left))
    c.reach = choose(accepted, reached, c.reach)
    c.at_horizon = c.at_horizon | accepted & equal(h, left)
    c.last = choose(accepted, h, c.last)
    c.age += choose(accepted, h, 0)
    c.steps += choose(accepted, 1, 0)


cdef bint step_on(Work* w, vec* attempts, int64_t most) noexcept nogil:
    """Step until every lane reaches or passes the next sample. Return True if that needs more than `most` attempts."""
    cdef Control* c = &w.stepper.c
    cdef const Clock* clock = w.now.clock
    cdef vec rounds = wide(0), latest = before_sample(w)
    cdef mask lanes, stiff
    while not is_stopped(w):
        lanes = onward(w) & c.pending & less(c.reach, latest)
        if SWITCHES > 0 and any_lane(lanes):
            cross(w, lanes, False)
            continue
        if ROUTES > 0:
            lanes = receive(w)
            rounds += choose(lanes, 1, 0)
            fail(w, less(<real>MOST_ROUNDS + <real>(4 * FLIGHT_ROOM), rounds), CASCADE)
            if any_lane(lanes):
                continue
            rounds = wide(0)
        lanes = onward(w) & ~c.pending & less(c.reach, clock.h)
        if not any_lane(lanes):
            break
        if most == 0:
            return True
        stiff, most = lanes & c.stiff, most - 1
        if EXPLICIT and any_lane(lanes & ~stiff):
            attempt(w, lanes & ~stiff, False, attempts[0])
        if (IMPLICIT or SWITCHING) and any_lane(stiff):
            attempt(w, stiff, True, attempts[0])
        attempts[0] += choose(lanes, 1, 0)
        fail(w, less(MOST_ATTEMPTS + divide(2 * clock.h, <real>w.context.max_step), attempts[0]), TOO_MANY_STEPS)
    return False


include "checkpoints.pxi"


cdef vec take_steps(Work* w, mask fresh) noexcept nogil:
    """Step to the next sample, and return its fraction θ of the last step."""
    cdef Control* c = &w.stepper.c
    cdef const Clock* clock = w.now.clock
    cdef vec attempts = wide(0), theta
    c.at_horizon = c.at_horizon & ~fresh
    c.reach = choose(c.at_horizon, clock.horizon, vmin(c.reach, clock.horizon))
    if w.context.by_samples:
        renew_probe(w, fresh & less(0, clock.since_start))
    if SWITCHES + EVENTS > 0 and any_lane(fresh):
        c.age = choose(fresh, 0, c.age)
        settle_at_sample(w, fresh)
    if w.context.tape != NULL and not FORWARD:
        step_within_budget(w)
    else:
        step_on(w, &attempts, -1)
    cross_before_sample(w)
    if MAGNIFIERS > 0:
        watch_sample(w)
    theta = choose(less(clock.h, c.reach), 1 - divide(c.reach - clock.h, c.last), 1)
    c.reach_lost = choose(c.at_horizon, 0, c.reach_lost)
    add(&c.reach, &c.reach_lost, -clock.h)  # a step may span thousands of samples
    c.restarting = equal(clock.horizon, clock.h)
    return theta


cdef void begin_control(Work* w) noexcept nogil:
    begin_accounts(w)
    w.stepper.c.at_knot = ~no_lanes()  # the history before the start is constant
    if not EXPLICIT:
        w.stepper.c.stiff = ~no_lanes()
        if not can_step_implicitly(w):
            fail(w, ~no_lanes(), OUT_OF_MEMORY)
    if w.context.probing:
        begin_probe(w)
