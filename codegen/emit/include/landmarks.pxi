# Ends steps at the landmarks of the forcing, so that no kink or pulse in time falls between two stages.
#
# codegen/solvers/landmarks.py collects the arguments of the forcing's nonlinear functions. Each is divided into zones,
# and a landmark is a time at which an argument enters another zone or turns round. Between landmarks every part of the
# forcing is monotonic, so the two ends of a step show whether it holds one.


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


cdef void find_zones(Work* w, vec ahead, vec* zones) noexcept nogil:
    cdef Values* frame = w.v + STAGES
    cdef Values* dot = w.tangents + STAGES
    cdef long n
    set_time(w, frame, w.stepper.c.reach + ahead)
    for n in range(STATE * CLOCKS):
        flat(frame)[ACTIVATIONS + n] = w.stepper.c.now.y[n] + ahead * flat(dot)[ACTIVATIONS + n]
    landmarks(&w.p, &w.now, frame)
    landmark_rates(&w.p, &w.now, frame, dot)
    for n in range(LANDMARKS):
        zones[n] = zone(n, flat(frame)[ARGUMENTS + n], flat(dot)[ARGUMENTS + n], w.now.clock.span)


cdef mask passes_landmark(Work* w, vec ahead, long count) noexcept nogil:
    """Whether any of the first `count` arguments is in another zone at this time than at the step's start."""
    cdef vec* zones = w.stepper.zones
    cdef mask passed = no_lanes()
    cdef long n
    find_zones(w, ahead, zones + LANDMARKS)
    for n in range(count):
        passed = passed | unequal(zones[n], zones[LANDMARKS + n])
    return passed


cdef vec to_landmark(Work* w, vec h, mask lanes) noexcept nogil:
    """Shorten a step so that it ends at the next landmark."""
    cdef Values* dot = w.tangents + STAGES
    cdef vec blur = rounding() * (8 * (vabs(w.now.clock.t) + w.stepper.c.reach) + h), before = blur, after = h, middle
    cdef mask searching, passed
    stand(w, w.v + STAGES)
    if CLOCKS:
        velocity(w, w.v + STAGES)
        copy(flat(dot) + ACTIVATIONS, flat(w.v + STAGES) + VELOCITIES, STATE)
    dot.t = dot.elapsed = wide(1)
    find_zones(w, before, w.stepper.zones)
    searching = lanes = lanes & less(before, after) & passes_landmark(w, after, LANDMARKS)
    while any_lane(searching):
        middle = (before + after) / 2
        passed = passes_landmark(w, middle, LANDMARKS)
        before, after = choose(searching & ~passed, middle, before), choose(searching & passed, middle, after)
        searching = searching & less(2 * blur, after - before)
    # At a kink the slopes jump. So that every stage sees one side, a step ends before it, and a tiny one crosses it.
    if KINKS > 0 and any_lane(lanes):
        after = choose(passes_landmark(w, after, KINKS) & less(8 * blur, before), before - 4 * blur, after)
    return choose(lanes, vmin(after + blur, h), h)
