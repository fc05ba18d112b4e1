# Error control. Each lane chooses its own step sizes from the error estimate of an embedded Runge-Kutta pair.
#
# At an equilibrium the state has no error, although its sensitivities still change. The tolerance therefore also
# applies to one tangent, called the probe, whose direction perturbs every parameter.

ctypedef Parameters Probe

cdef enum:
    MOST_ATTEMPTS = 100000  # between two samples


cdef inline real scattered(long n) noexcept nogil:
    """Quasi-random numbers of either sign and of size 0.5 to 1.5, so that the probe's components do not cancel."""
    return <real>((0.5 + n * 0.6180339887498949 % 1) * (1 if n * 0.7548776662466927 % 1 < 0.5 else -1))


cdef void prepare_stepping(Work* w) noexcept nogil:
    cdef const real* values = <const real*>&w.p
    cdef real* probe = <real*>&w.stepper.probe
    cdef long slot, n, width, at = 0
    for slot in range(ROWS + SLOTS):
        width, at = LANES if slot < ROWS else WEIGHT_LANES, FIRST_WEIGHT * LANES if slot == ROWS else at
        for n in range(at, at + width):
            probe[n] = scattered(slot) * (values[n] if values[n] else 1)
        at += width
    prepare_tangent(&w.p, &w.stepper.probe)


cdef inline real least_perturbation(Work* w) noexcept nogil:
    return w.context.atol / w.context.rtol if w.context.atol else rounding() * rounding() * rounding()


cdef void begin_probe(Work* w) noexcept nogil:
    """The probe also perturbs the initial state, because model.vjp returns its gradient.

    An initial value of 0 gets a perturbation that is too small to mask the others.
    """
    cdef vec size
    cdef long i
    start_tangent(&w.p, &w.now, w.v, &w.stepper.probe, w.tangents)
    for i in range(STATE):
        size = choose(equal(flat(w.v)[ACTIVATIONS + i], 0), least_perturbation(w), flat(w.v)[ACTIVATIONS + i])
        w.stepper.c.probe.y[i] = flat(w.tangents)[STARTS + i] + scattered(i) * size


cdef void renew_probe(Work* w, mask lanes) noexcept nogil:
    """The sensitivity to each sample of an input is a new transient, so the probe begins one at every sample."""
    cdef Control* c = &w.stepper.c
    cdef vec size
    cdef long n, i, first = 0
    for n in range(VARIABLES):
        size = vmax(c.probe_peaks[n] * <real>0.6, least_perturbation(w))
        for i in range(first, first + w.context.starts[n].units):
            c.probe.y[i] = choose(lanes, scattered(i + STATE * (w.context.sample % 64)) * size, c.probe.y[i])
        first += w.context.starts[n].units


cdef void push_probe(Work* w, long operation) noexcept nogil:
    cdef Stepper* s = &w.stepper
    s.direction, s.stride, s.stage_factors = &s.probe, VALUES, s.factors + FACTORS
    s.remembered = ring(w, OF_PROBE)
    operation_tangent(w, operation, w.v, &s.c.probe)
    clear(w.now.taps.derivatives, WINDOW)  # the adjoint adds to these, also after a replay from a checkpoint


cdef void remember_probe(Work* w, mask lanes, long node, vec theta) noexcept nogil:
    w.stepper.direction, w.stepper.remembered = &w.stepper.probe, ring(w, OF_PROBE)
    node_tangent(w, lanes, node, theta, w.v, &w.stepper.c.probe)


cdef void keep_probe(Work* w, long operation, mask lanes) noexcept nogil:
    """Commit the probe. In a chaotic run it may overflow, and it then restarts from zero."""
    cdef Carried* probe = &w.stepper.c.probe
    cdef mask broken
    cdef long n
    store_outputs(w, operation, w.tangents, probe, lanes, False)
    broken = broken_lanes(probe.y, STATE)
    for n in range(STATE if any_lane(broken) else 0):
        probe.y[n] = choose(broken, 0, probe.y[n])
    for n in range(VARIABLES if any_lane(broken) else 0):
        w.stepper.c.probe_peaks[n] = choose(broken, 0, w.stepper.c.probe_peaks[n])


cdef vec scaled_size(Work* w, const vec* errors, const vec* after, bint of_probe, mask tiny) noexcept nogil:
    """The largest error, as a multiple of the error that the tolerance allows.

    Without an absolute tolerance, the error is relative to the variable's magnitude, or to a thousandth of its peak if
    that is larger. A variable that has always been 0 has no scale yet, so its error is ignored in a `tiny` step.
    """
    cdef Control* c = &w.stepper.c
    cdef const vec* before = flat(c.probe.y) if of_probe else flat(c.now.y)
    cdef real relative = <real>w.context.rtol * (10 if of_probe else 1), absolute = <real>w.context.atol
    cdef vec worst = wide(0), peak, floor, allowed
    cdef mask excused
    cdef long n, i, first = 0, end
    for n in range(VARIABLES):
        end = first + w.context.starts[n].units
        peak = c.probe_peaks[n] if of_probe else c.peaks[n]
        excused = tiny & equal(peak + absolute, 0)
        for i in range(first, end):
            peak = vmax(peak, vabs(after[i]))
        floor = peak if of_probe else wide(0) if absolute > 0 else <real>1e-3 * peak
        for i in range(first, end):
            allowed = absolute + relative * vmax(vmax(vabs(before[i]), vabs(after[i])), floor)
            worst = vmax(worst, choose(equal(errors[i], 0) | excused, 0, divide(vabs(errors[i]), allowed)))
        first = end
    return worst


cdef void note_peaks(Work* w) noexcept nogil:
    cdef Control* c = &w.stepper.c
    cdef long n, i, first = 0
    for n in range(VARIABLES):
        for i in range(first, first + w.context.starts[n].units):
            c.peaks[n] = vmax(c.peaks[n], vabs(c.now.y[i]))
            c.probe_peaks[n] = vmax(c.probe_peaks[n], vabs(c.probe.y[i]))
        first += w.context.starts[n].units


cdef vec storing_error(Work* w, vec h) noexcept nogil:
    """Estimate the interpolation error of the delayed quantities in the step just tried, from fifth differences."""
    cdef Stepper* s = &w.stepper
    cdef Values* frame = w.v + STAGES
    cdef vec* differences = s.differences
    cdef vec* peaks = differences + REMEMBERED
    cdef vec worst = wide(0), allowed
    cdef real theta, power, binomial = 1
    cdef long node, m, i
    clear(differences, REMEMBERED)
    copy(peaks, s.c.delayed_peaks, REMEMBERED)
    for node in range(6):
        theta, power = <real>node / 5, 1
        stand(w, frame)
        set_time(w, frame, s.c.reach + theta * h)
        for m in range(DEGREE):
            power *= theta
            for i in range(STATE):
                flat(frame)[ACTIVATIONS + i] += power * flat(w.v)[DENSE + m * STATE + i]
        remember(&w.p, &w.now, frame)
        for i in range(REMEMBERED):
            differences[i] += binomial * flat(frame)[PRESENT + i]
            peaks[i] = vmax(peaks[i], vabs(flat(frame)[PRESENT + i]))
        binomial *= <real>(node - 5) / <real>(node + 1)
    for i in range(REMEMBERED):
        allowed = 10 * (<real>w.context.atol + <real>w.context.rtol * peaks[i])
        worst = vmax(worst, choose(equal(differences[i], 0), 0, divide(vabs(differences[i]), allowed)))
    return worst


cdef bint jumps_after(Work* w, long tap, long lane, int64_t slot) noexcept nogil:
    """Whether the tap's values differ by more than the tolerance between this stored step's end and the next's start."""
    cdef const vec* before = ring(w, OF_VALUES) + node_at(w, slot, NODES - 1)
    cdef const vec* after = ring(w, OF_VALUES) + node_at(w, (slot + 1) % w.context.history, 0)
    cdef vec excess
    cdef long n, first = w.p.tap_units[tap]
    for n in range(first, first + w.p.tap_starts[tap + 1] - w.p.tap_starts[tap]):
        excess = vabs(after[n] - before[n]) - <real>w.context.rtol * w.stepper.c.delayed_peaks[n]
        if lane_of(&excess, lane)[0] > <real>w.context.atol:
            return True
    return False


cdef vec to_delayed_jump(Work* w, vec h) noexcept nogil:
    """Shorten a step so that it ends where a delayed value jumps. Otherwise a pulse could fall between two stages."""
    cdef const double* ends
    cdef double lag, until, blur
    cdef real place, theta, rate
    cdef int64_t slot, newest
    cdef long tap, lane
    for lane in range(LANES):
        ends, newest = w.stepper.ends + lane, newest_slot(w, lane)
        for tap in range(TAPS):
            locate(w, tap, lane, 0, &place, &theta, &rate)
            slot, lag = <int64_t>place - 1, lag_of(w, tap, lane)
            blur = time_blur(w, lane, lag, ends[newest * LANES])
            while 0 <= slot != newest:
                until = ends[slot * LANES] + lag - ends[newest * LANES]
                if until + blur >= <double>lane_of(&h, lane)[0]:
                    break
                if jumps_after(w, tap, lane, slot):
                    lane_of(&h, lane)[0] = <real>until
                slot = (slot + 1) % w.context.history
    return h


cdef vec try_step(Work* w, vec h, mask lanes) noexcept nogil:
    """Compute a step in the frames, and return its error as a multiple of the tolerance, or NaN if it failed."""
    cdef Stepper* s = &w.stepper
    cdef mask tiny = less_equal(h, (<real>1e-7 + 64 * rounding()) * w.now.clock.horizon)
    cdef vec size, of_probe
    stand(w, w.v)
    w.v.h, s.moving, s.diverged = choose(lanes, h, 0), lanes, no_lanes()
    step(w, &w.p, &w.now, w.v)
    if w.context.probing:
        push_probe(w, TAKE_STEP)
    # An implicit step damps the stiff components of its error, so the estimate is filtered in the same way.
    solve_stage(w, s.factors + (STAGES - 1) * FACTORS, flat(w.v) + ESTIMATE, False)
    size = scaled_size(w, flat(w.v) + ESTIMATE, flat(w.v) + NEXT, False, tiny)
    if w.context.probing:
        solve_stage(w, s.factors + (STAGES - 1) * FACTORS, flat(w.tangents) + ESTIMATE, False)
        of_probe = scaled_size(w, flat(w.tangents) + ESTIMATE, flat(w.tangents) + NEXT, True, tiny)
        size = vmax(size, choose(tiny | not_finite(of_probe), 0, of_probe))
    if REMEMBERED > 0:
        size = vmax(size, choose(tiny, 0, storing_error(w, h)))
    return choose(s.diverged | broken_lanes(flat(w.v) + NEXT, STATE), REAL_NAN, size)


cdef void attempt(Work* w, mask lanes) noexcept nogil:
    """Try one step in these lanes. Accept it where it is accurate and does not overshoot a switch."""
    cdef Control* c = &w.stepper.c
    cdef vec left = w.now.clock.horizon - c.reach, h, to_switch, pad = wide(0), size, growth
    cdef mask ends, accurate, accepted
    # With switches, the first step is short, so that the curvature of their margins is measured early enough.
    c.wanted = choose(lanes & equal(c.wanted, 0), (<real>1e-5 if SWITCHES > 0 else <real>1e-2) * left, c.wanted)
    h = shortest_lag(w, vmin(c.wanted, <real>w.context.max_step))
    if SWITCHES > 0:
        to_switch = time_to_switch(w, c.curvatures)
        pad = switch_tolerance(w, to_switch, lanes)
        h = vmin(h, to_switch + pad)
    if REMEMBERED > 0 and not steps_join(w):
        h = to_delayed_jump(w, vmin(h, left))
    ends = less_equal(left, h)
    h = choose(ends, left, h)
    note_peaks(w)
    size = try_step(w, h, lanes)
    accepted = accurate = lanes & less_equal(size, 1)
    if SWITCHES > 0:
        accepted = accurate & ~overshoots(w, h, pad, accurate)

    growth = vmin(vmax(<real>0.9 * vpow_positive(size, <real>-1 / (ESTIMATE_ORDER + 1)), <real>0.2), 5)
    growth = choose(is_number(growth), growth, <real>0.2)
    # A step that was shortened for another reason says little about the error of a longer one.
    c.wanted = choose(lanes & (less(growth, 1) | less(c.wanted, growth * h)), growth * h, c.wanted)
    fail(w, lanes & ~accurate & less_equal(h, rounding() * (4 * c.reach + rounding() * left)), STEP_VANISHED)
    if any_lane(accepted):
        commit(w, TAKE_STEP, accepted)
        if REMEMBERED > 0:
            blend(c.delayed_peaks, w.stepper.differences + REMEMBERED, REMEMBERED, accepted)
            store_step(w, accepted, 0, h)
        c.reach = choose(accepted, choose(ends, w.now.clock.horizon, c.reach + h), c.reach)
        c.at_horizon = c.at_horizon | accepted & ends
        c.last = choose(accepted, h, c.last)
        c.age += choose(accepted, h, 0)
        c.steps += choose(accepted, 1, 0)


cdef vec take_steps(Work* w, mask fresh) noexcept nogil:
    """Step until every lane reaches or passes the next sample. Return that sample's fraction θ of the last step."""
    cdef Control* c = &w.stepper.c
    cdef const Clock* clock = w.now.clock
    cdef vec attempts = wide(0), theta
    cdef mask lanes
    c.at_horizon = c.at_horizon & ~fresh
    c.reach = choose(c.at_horizon, clock.horizon, vmin(c.reach, clock.horizon))
    if w.context.by_samples:
        renew_probe(w, fresh & less(0, clock.since_start))
    if SWITCHES + EVENTS > 0 and any_lane(fresh):
        c.age = choose(fresh, 0, c.age)
        settle(w, fresh)
    while not w.context.stop[0]:
        lanes = onward(w) & c.pending & less_equal(c.reach, clock.h)
        if SWITCHES > 0 and any_lane(lanes):
            cross(w, lanes)
            continue
        lanes = onward(w) & less(c.reach, clock.h)
        if not any_lane(lanes):
            break
        attempt(w, lanes)
        attempts += choose(lanes, 1, 0)
        fail(w, less(MOST_ATTEMPTS + divide(2 * clock.h, <real>w.context.max_step), attempts), TOO_MANY_STEPS)
    theta = choose(less(clock.h, c.reach), 1 - divide(c.reach - clock.h, c.last), 1)
    c.reach_lost = choose(c.at_horizon, 0, c.reach_lost)
    add(&c.reach, &c.reach_lost, -clock.h)  # a step may span thousands of samples
    c.restarting = equal(clock.horizon, clock.h)
    return theta
