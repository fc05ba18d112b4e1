# Ends steps at the landmarks of the forcing, so that no kink or pulse in time falls between two stages.
#
# codegen/solvers/landmarks.py collects the arguments of the forcing's nonlinear functions. Each is divided into zones,
# and a landmark is a time at which an argument enters another zone or turns round. Between landmarks every part of the
# forcing is monotonic, so the two ends of a step show whether it holds one. An argument may also turn twice and end
# as it began, so one that bends much within a step is examined inside the step too.

cdef enum:
    PARTS = 8  # into which such a step is divided


cdef inline vec zone(long n, vec argument, vec rate, vec span) noexcept nogil:
    """The zones are the two signs, the levels at which an exponential saturates, or the quarters of a period."""
    cdef vec heading = choose(less(<real>1e-9 * vabs(argument), vabs(rate) * span), vsign(rate), 0)
    if n < SIGNED:
        argument = vsign(argument)
    elif n < LEVELLED:
        argument = vfloor(divide(4 * argument, vabs(argument) + 8))
    else:
        argument = vfloor(argument * <real>0.6366197723675814)
    return choose(is_number(argument), 3 * argument + heading, 0)


cdef void recall_rates(Work* w) noexcept nogil:
    """Set the derivatives of the values just recalled to their slopes in time, or to 0 where those are only rounding."""
    cdef Taps* taps = &w.now.taps
    cdef vec[NODES] weights, slopes
    cdef mask clear_of_rounding
    cdef long tap, n
    for tap in range(TAPS):
        node_weights(taps.thetas[tap], weights, slopes)
        read_tap(w, tap, slopes, ring(w, OF_VALUES), NULL, taps.derivatives, False)
        for n in range(w.p.tap_starts[tap], w.p.tap_starts[tap + 1]):
            clear_of_rounding = less(<real>(256 * rounding()) * vabs(taps.values[n]), vabs(taps.derivatives[n]))
            taps.derivatives[n] = choose(clear_of_rounding, taps.derivatives[n] * taps.rates[tap], 0)


cdef void find_zones(Work* w, vec ahead, vec* zones, bint at_start) noexcept nogil:
    cdef Values* frame = w.v + STAGES
    cdef Values* dot = w.tangents + STAGES
    cdef long n
    set_time(w, frame, w.stepper.c.reach + ahead)
    for n in range(STATE * CLOCKS):
        flat(frame)[ACTIVATIONS + n] = w.stepper.c.now.y[n] + ahead * flat(dot)[ACTIVATIONS + n]
    if DELAYED_LANDMARKS:
        frame.into_step = wide(0) if at_start else ahead  # 0 reads the value after a jump that arrives now
        recall(w, frame, True)
        recall_rates(w)
    landmarks(&w.p, &w.now, frame)
    landmark_rates(&w.p, &w.now, frame, dot)
    if DELAYED_LANDMARKS:
        clear(w.now.taps.derivatives, WINDOW)
    for n in range(LANDMARKS):
        zones[n] = zone(n, flat(frame)[ARGUMENTS + n], flat(dot)[ARGUMENTS + n], w.now.clock.span)


cdef mask passes_landmark(Work* w, vec ahead, long count) noexcept nogil:
    """Whether any of the first `count` arguments is in another zone at this time than at the step's start."""
    cdef vec* zones = w.stepper.zones
    cdef mask passed = no_lanes()
    cdef long n
    find_zones(w, ahead, zones + LANDMARKS, False)
    for n in range(count):
        passed = passed | unequal(zones[n], zones[LANDMARKS + n])
    return passed


cdef vec look_inside(Work* w, vec h, vec blur, mask lanes) noexcept nogil:
    """Return an earlier time than h that is past a landmark, or h. The arguments at h must have just been computed.

    The cubic through an argument's values and rates shows whether it bends, and where it may have turned back.
    """
    cdef const vec* outset = w.stepper.outset
    cdef vec first, last, rise, square_term, linear_term, theta, turn = wide(1), found = h
    cdef mask bent = no_lanes(), bends, turns
    cdef long n
    for n in range(LANDMARKS):
        first, last = h * outset[LANDMARKS + n], h * flat(w.tangents + STAGES)[ARGUMENTS + n]
        rise = flat(w.v + STAGES)[ARGUMENTS + n] - outset[n]
        square_term, linear_term = 3 * (first + last) - 6 * rise, 6 * rise - 4 * first - 2 * last  # of the slope, in θ
        bends = less((vabs(first) + vabs(last)) / 4 + <real>(64 * rounding()) * vabs(outset[n]), vabs(square_term))
        theta = divide(-linear_term, 2 * square_term)
        turns = bends & less(0, theta) & less(theta, turn) & less(vsign(first) * (first + linear_term * theta / 2), 0)
        bent, turn = bent | bends, choose(turns, theta, turn)
    lanes = lanes & bent & less(64 * blur, h)
    for n in range(PARTS if any_lane(lanes) else 0):
        theta = turn if n == 0 else wide(<real>n / PARTS)
        turns = lanes & less(theta * h, found) & less(blur, theta * h)
        if any_lane(turns):
            found = choose(turns & passes_landmark(w, theta * h, LANDMARKS), theta * h, found)
    return found


cdef vec to_landmark(Work* w, vec h, mask lanes) noexcept nogil:
    """Shorten a step so that it ends at the next landmark."""
    cdef Values* dot = w.tangents + STAGES
    cdef vec now = vabs(w.now.clock.t) + w.stepper.c.reach if TIMED_LANDMARKS else w.stepper.c.reach
    cdef vec blur = rounding() * (8 * now + h), before = blur, after = h, middle
    cdef mask searching, passed, unsure, found
    cdef long rounds
    stand(w, w.v + STAGES)
    if CLOCKS:
        velocity(w, w.v + STAGES)
        copy(flat(dot) + ACTIVATIONS, flat(w.v + STAGES) + VELOCITIES, STATE)
    dot.t = dot.elapsed = wide(1)
    find_zones(w, before, w.stepper.zones, True)
    copy(w.stepper.outset, flat(w.v + STAGES) + ARGUMENTS, LANDMARKS)
    copy(w.stepper.outset + LANDMARKS, flat(dot) + ARGUMENTS, LANDMARKS)
    unsure = lanes & less(before, after)
    found = unsure & passes_landmark(w, after, LANDMARKS)
    for rounds in range(PARTS):  # bisection finds a landmark, but it may not be the first
        middle = look_inside(w, after if rounds == 0 else before, blur, unsure)
        passed = unsure & less(middle, after if rounds == 0 else before)
        searching = unsure = passed | found if rounds == 0 else passed
        before, after, found = choose(passed, blur, before), choose(passed, middle, after), found | passed
        if not any_lane(unsure):
            break
        while any_lane(searching):
            middle = (before + after) / 2
            passed = passes_landmark(w, middle, LANDMARKS)
            before, after = choose(searching & ~passed, middle, before), choose(searching & passed, middle, after)
            searching = searching & less(2 * blur, after - before)
        find_zones(w, before, w.stepper.zones + LANDMARKS, False)
    # At a kink the slopes jump. So that every stage sees one side, a step ends before it, and a tiny one crosses it.
    if KINKS > 0 and any_lane(found):
        after = choose(passes_landmark(w, after, KINKS) & less(8 * blur, before), before - 4 * blur, after)
    return choose(found, vmin(after + blur, h), h)
