# Locates switches under error control, and fires the events that they trigger.
#
# Each comparison, sign or floor in the dynamics or in an event has a margin, which is its switching function. A step
# sees only the mode: the sign or floor that the margin had at the last switch. Steps approach the next switch from the
# near side.

cdef enum:
    MOST_ROUNDS = 100 + EVENTS + 10000 * (SCHEDULED > 0)  # the limit on rounds of events that trigger each other at one instant


cdef inline vec true_mode(long n, vec margin) noexcept nogil:
    return vsign(margin) if n < SIGNS else vfloor(margin)


cdef inline mask has_switched(Work* w, long n, vec margin) noexcept nogil:
    return is_number(margin) & unequal(true_mode(n, margin), w.stepper.c.modes[n])


cdef const vec* look(Work* w, Values* frame) noexcept nogil:
    """Compute a frame's margins and conditions, and return the margins' rates of change."""
    cdef Values* dot = w.tangents + STAGES
    velocity(w, frame)
    conditions(&w.p, &w.now, frame)
    copy(flat(dot) + ACTIVATIONS, flat(frame) + VELOCITIES, STATE)
    dot.t = dot.elapsed = wide(1)
    margin_rates(&w.p, &w.now, frame, dot)
    round_margins(w, frame, flat(dot) + MARGINS)
    return flat(dot) + MARGINS


cdef inline vec time_to_zero(vec distance, vec rate, vec curvature) noexcept nogil:
    """The earliest time at which the distance could reach 0, if all its recent curvature bends it toward 0."""
    cdef vec root = vsqrt(rate * rate + 2 * curvature * distance)
    return choose(less(rate, 0), divide(2 * distance, root - rate), divide(rate + root, curvature))


cdef vec time_to_switch(Work* w, const vec* curvatures) noexcept nogil:
    cdef Control* c = &w.stepper.c
    cdef vec soonest = choose(less(0, c.cap), c.cap, w.now.clock.span), time, other, mode, margin, rate
    cdef long n
    for n in range(SWITCHES):
        mode, margin, rate = c.modes[n], c.margins[n], c.rates[n]
        if n < SIGNS:
            time = time_to_zero(mode * margin, mode * rate, curvatures[n])
            time = choose(equal(mode, 0), choose(equal(rate, 0), soonest, 0), time)
        else:
            time = time_to_zero(margin - mode, rate, curvatures[n])
            other = time_to_zero(mode + 1 - margin, -rate, curvatures[n])
            time = choose(less(other, time) | ~is_number(time), other, time)
        soonest = choose(less(time, soonest), time, soonest)
    return soonest


cdef vec switch_tolerance(Work* w, vec to_switch, mask lanes) noexcept nogil:
    """How far past a switch a step aims. This grows if rounding keeps the steps from reaching the switch."""
    cdef Control* c = &w.stepper.c
    cdef vec pad = <real>(w.context.rtol / 1e4) * vmin(c.wanted, c.age + to_switch)
    cdef vec scale = vabs(w.now.clock.t) + c.reach + w.now.clock.h if TIMED else c.wanted
    pad = (pad + <real>(4 * rounding()) * scale) * vmax(c.padding, 1)
    c.padding = choose(lanes, choose(less(to_switch, pad), 2 * vmax(c.padding, 1), c.padding), c.padding)
    return pad


cdef void measure_curvatures(Work* w, Values* end, const vec* rates, vec h, vec pad) noexcept nogil:
    """Estimate each margin's largest curvature in the step just tried, from its cubic Hermite interpolant.

    A margin may oscillate even where the state is smooth, so its distance from the cubic at one interior point also
    counts. In a very short step the values differ by little more than rounding, so only the rates are used.
    """
    cdef Stepper* s = &w.stepper
    cdef Control* c = &s.c
    cdef vec* a = flat(end) + ACTIVATIONS
    cdef real theta = <real>0.382
    cdef vec defect, miss, found
    cdef long i, n
    copy(s.margins, flat(end) + MARGINS, SWITCHES)
    for i in range(STATE):
        a[i] = cubic(theta, c.now.y[i], a[i], h * flat(w.v)[VELOCITIES + i], h * flat(end)[VELOCITIES + i])
    set_time(w, end, c.reach + theta * h)
    conditions(&w.p, &w.now, end)
    for n in range(SWITCHES):
        defect = s.margins[n] - c.margins[n] - h * (rates[n] + c.rates[n]) / 2
        miss = flat(end)[MARGINS + n] - cubic(theta, c.margins[n], s.margins[n], h * c.rates[n], h * rates[n])
        found = choose(less(100 * pad, h), divide(6 * vabs(defect) + 32 * vabs(miss), h), 0)
        found = divide(found + vabs(rates[n] - c.rates[n]), h)
        s.curvatures[n] = choose(not_finite(found), c.curvatures[n], found)


cdef inline vec cubic(real theta, vec first, vec last, vec first_slope, vec last_slope) noexcept nogil:
    cdef real rest = 1 - theta
    cdef vec rise = last - first
    return first + theta * (rise + rest * (rest * (first_slope - rise) + theta * (rise - last_slope)))


cdef mask overshoots(Work* w, vec h, vec reached, vec pad, mask lanes) noexcept nogil:
    """Return the lanes whose trial step goes too far past a switch, or may have crossed one and returned.

    For the other lanes, record the margins at the end of the step.
    """
    cdef Control* c = &w.stepper.c
    cdef Values* ahead = w.v + STAGES
    cdef const vec* margins = w.stepper.margins
    cdef const vec* rates
    cdef vec first = h, boundary, time
    cdef mask crossed = no_lanes(), stuck = no_lanes(), switched, too_far, unsure
    cdef long n
    stand(w, ahead)
    copy(flat(ahead) + ACTIVATIONS, flat(w.v) + NEXT, STATE)
    set_time(w, ahead, reached)
    rates = look(w, ahead)
    measure_curvatures(w, ahead, rates, h, pad)
    for n in range(SWITCHES):
        switched = has_switched(w, n, margins[n])
        boundary = wide(0) if n < SIGNS else c.modes[n] + choose(less(c.modes[n], margins[n]), 1, 0)
        time = h * divide(boundary - c.margins[n], margins[n] - c.margins[n])
        first, crossed = choose(switched & less(time, first), vmax(time, 0), first), crossed | switched
    too_far = lanes & less(2 * pad, h - first)
    unsure = lanes & ~too_far & less(time_to_switch(w, w.stepper.curvatures) + pad, <real>0.7 * h)
    # The secant estimate may overshoot repeatedly from one side, so it is halved after a second miss.
    first = vmax(choose(less(0, c.cap), <real>0.5 * first, first), rounding() * pad)
    c.cap = choose(lanes, choose(too_far, first, 0), c.cap)
    blend(c.curvatures, w.stepper.curvatures, SWITCHES, lanes & ~too_far)
    lanes = lanes & ~too_far & ~unsure
    c.pending = c.pending | lanes & crossed
    for n in range(SWITCHES):  # near a switch, a step may be too short to change the margin at all
        boundary = wide(0) if n < SIGNS else vfloor(margins[n] + <real>0.5)
        stuck = stuck | equal(margins[n], c.margins[n]) & less(vabs(margins[n] - boundary), 64 * h * vabs(rates[n]))
    c.padding = choose(lanes & stuck, 2 * vmax(c.padding, 1), c.padding)
    c.padding = choose(lanes & (crossed | less_equal(c.wanted, h)), 1, c.padding)
    blend(c.margins, margins, SWITCHES, lanes)
    blend(c.rates, rates, SWITCHES, lanes)
    return too_far | unsure


cdef void cross(Work* w, mask lanes, bint only_prompt) noexcept nogil:
    """Cross the switches that these lanes have reached.

    By the implicit function theorem, a switch's time shifts by −δmargin / rate. Simultaneous switches each have their
    own shift, so they are crossed one at a time, unless their order would change the result.
    """
    cdef Stepper* s = &w.stepper
    cdef Control* c = &s.c
    cdef vec* v = flat(w.v)
    cdef const vec* rates
    cdef vec count = wide(0)
    cdef mask switched, chosen, left = no_lanes()
    cdef long n
    stand(w, w.v)
    rates = look(w, w.v)
    for n in range(SWITCHES):
        switched = lanes & has_switched(w, n, v[MARGINS + n])
        chosen = switched if TOGETHER else switched & equal(count, 0)
        if SCHEDULED > 0 and only_prompt and not is_prompt(w, n):
            chosen = no_lanes()
        s.waiting[n] = switched & ~chosen
        v[PULLS + n] = choose(chosen & unequal(rates[n], 0), divide(1, rates[n]), 0)
        count, left = count + choose(chosen, 1, 0), left | s.waiting[n]
    for n in range(SWITCHES):
        v[PULLS + n] = divide(v[PULLS + n], vmax(count, 1))
    if SCHEDULED > 0:
        blend(c.margins, v + MARGINS, SWITCHES, lanes)
    jump(w, ENTER, lanes)
    for n in range(SWITCHES):
        note_turn(w, n, lanes & ~s.waiting[n] & has_switched(w, n, v[MARGINS + n]))
    if SCHEDULED > 0:
        settle_at_switch(w, lanes)
    else:
        settle(w, lanes)
    jump(w, LEAVE, lanes)
    for n in range(SWITCHES):
        s.waiting[n] = no_lanes()
    if DELAYS_FORCING:
        c.at_knot = c.at_knot | lanes
    c.pending, c.age = c.pending & ~lanes | left, choose(lanes, 0, c.age)


cdef inline vec next_arrival(Work* w) noexcept nogil:
    """When a delayed spike next arrives. One that is due at the next sample waits until after it."""
    cdef vec due = w.stepper.c.next_due
    return choose(less(due, before_sample(w)), due, vmax(due, w.now.clock.h))


cdef mask receive(Work* w) noexcept nogil:
    """Deliver delayed spikes that are due, at a time that shifts as a switch's does. Return the lanes that had any."""
    cdef Control* c = &w.stepper.c
    cdef vec until = c.reach + sample_blur(w)
    cdef mask lanes = onward(w) & ~c.pending & less(c.next_due, before_sample(w)) & less_equal(c.next_due, until)
    if not any_lane(lanes):
        return lanes
    land(w, lanes, until)
    clear(flat(w.v) + PULLS, SWITCHES)
    jump(w, ENTER, lanes)
    clear(flat(w.v) + SHARES, ROUTES)
    jump(w, DELIVER, lanes)
    settle(w, lanes)
    jump(w, LEAVE, lanes)
    if DELAYS_FORCING:
        c.at_knot = c.at_knot | lanes
    c.age = choose(lanes, 0, c.age)
    return lanes


cdef void note_turn(Work* w, long n, mask switched) noexcept nogil:
    """Detect chattering: a margin that crosses back and forth in almost no time would keep the run from ending."""
    cdef Control* c = &w.stepper.c
    cdef vec heading = vsign(true_mode(n, flat(w.v)[MARGINS + n]) - c.modes[n]), now = w.now.clock.since_start + c.reach
    cdef mask turns = switched & less(0, heading) & less(c.headings[n], 0)
    cdef real least = <real>(5e-7 if sizeof(real) == sizeof(double) else 1e-5)
    fail(w, turns & less(0, c.turned_at[n]) & less(now - c.turned_at[n], least * w.now.clock.span), CHATTER)
    c.turned_at[n] = choose(turns, now, c.turned_at[n])
    c.headings[n] = choose(switched, heading, c.headings[n])


cdef void update_modes(Work* w, mask lanes) noexcept nogil:
    """Update the modes until none changes, because one margin may depend on another's mode."""
    cdef Control* c = &w.stepper.c
    cdef const vec* margins = flat(w.v) + MARGINS
    cdef const vec* rates
    cdef mask changed = lanes, switched
    cdef long n
    while any_lane(changed):
        stand(w, w.v)
        rates, changed = look(w, w.v), no_lanes()
        for n in range(SWITCHES):
            switched = lanes & ~w.stepper.waiting[n] & has_switched(w, n, margins[n])
            c.modes[n], changed = choose(switched, true_mode(n, margins[n]), c.modes[n]), changed | switched
        blend(c.margins, margins, SWITCHES, lanes)
        blend(c.rates, rates, SWITCHES, lanes)


cdef void test_afresh(Work* w, mask lanes) noexcept nogil:
    """Test the conditions where the state has been set, so that no Mod counts as having wrapped round."""
    update_modes(w, lanes)
    if WRAPPING > 0:
        note_wraps(w, lanes)
        update_modes(w, lanes)


cdef void settle(Work* w, mask lanes) noexcept nogil:
    """Fire the events whose conditions have become true, and then any that their jumps trigger."""
    cdef long rounds
    for rounds in range(MOST_ROUNDS):
        update_modes(w, lanes)
        lanes = note_firing(w, lanes)
        if not any_lane(lanes) or is_stopped(w):
            return
        fire(w, lanes)
    fail(w, lanes, CASCADE)


cdef inline vec sample_blur(Work* w) noexcept nogil:
    """How far rounding may part a sample from a switch that has the same time."""
    return <real>(4 * rounding()) * (vabs(w.now.clock.t) + w.now.clock.h if TIMED else w.now.clock.h)


cdef inline vec before_sample(Work* w) noexcept nogil:
    """A switch that comes later than this waits until after the next sample."""
    return w.now.clock.h - vmin(sample_blur(w), w.now.clock.h / 4)


cdef void settle_at_sample(Work* w, mask lanes) noexcept nogil:
    """Fire the events that the data, a clamp or an impulse has triggered.

    A switch whose margin did not jump was reached by the flow, so its time can shift. It is left pending, for `cross`.
    """
    cdef Stepper* s = &w.stepper
    cdef Control* c = &s.c
    cdef const vec* margins = flat(w.v) + MARGINS
    cdef vec blur = 2 * sample_blur(w)
    cdef mask near = c.pending, reached = no_lanes()
    cdef long n
    for n in range(SWITCHES):
        near = near | has_switched(w, n, c.margins[n] + blur * c.rates[n])
    if SWITCHES > 0 and any_lane(lanes & near):
        stand(w, w.v)
        look(w, w.v)
        for n in range(SWITCHES):
            s.waiting[n] = lanes & near & has_switched(w, n, margins[n])
            s.waiting[n] = s.waiting[n] & less_equal(vabs(margins[n] - c.margins[n]), 2 * blur * vabs(c.rates[n]))
            reached = reached | s.waiting[n]
    settle(w, lanes)
    for n in range(SWITCHES):
        s.waiting[n] = no_lanes()
    c.pending = c.pending & ~lanes | reached


cdef void note_first_conditions(Work* w) noexcept nogil:
    """Record which conditions hold at the start, so that their events do not fire then."""
    if SWITCHES + EVENTS > 0:
        test_afresh(w, ~no_lanes())
        copy(w.stepper.c.held, flat(w.v) + HOLDS, EVENTS)
