# What delays add to error control: the error of the stored history, and steps that end where its features arrive.

cdef enum:
    MOST_SPANNED = 8  # a step reads at most this many stored steps, so it cannot miss what they were needed for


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


cdef vec to_delayed_knot(Work* w, vec h) noexcept nogil:
    """Shorten a step so that it ends where a delayed value jumps or bends. A pulse could fall between two stages."""
    cdef const double* ends
    cdef double lag, until, blur
    cdef real place, theta, rate
    cdef int64_t slot, newest, following
    cdef long tap, lane, spanned
    for lane in range(LANES):
        ends, newest = w.stepper.ends + lane, newest_slot(w, lane)
        for tap in range(TAPS):
            locate(w, tap, lane, 0, &place, &theta, &rate)
            slot, lag, spanned = <int64_t>place - 1, lag_of(w, tap, lane), 1
            blur = time_blur(w, lane, lag, ends[newest * LANES])
            while 0 <= slot != newest:
                until, following = ends[slot * LANES] + lag - ends[newest * LANES], (slot + 1) % w.context.history
                if until + blur >= <double>lane_of(&h, lane)[0]:
                    break
                if spanned == MOST_SPANNED or begins_at_knot(w, lane, following) or jumps_after(w, tap, lane, slot):
                    lane_of(&h, lane)[0] = <real>until
                slot, spanned = following, spanned + 1
    return h


cdef inline bint begins_at_knot(Work* w, long lane, int64_t slot) noexcept nogil:
    return lane_of(w.stepper.knots + slot, lane)[0] > 0


cdef inline bint follows_a_sliver(Work* w, long tap, long lane, int64_t slot) noexcept nogil:
    """Whether the step before this one is too short for a tap to stop in it."""
    cdef const double* ends = w.stepper.ends + lane
    cdef double end = ends[slot_before(w, slot, 1) * LANES], lag = lag_of(w, tap, lane)
    return end > 0 and 0 <= end - ends[slot_before(w, slot, 2) * LANES] < time_blur(w, lane, lag, end + lag)


cdef bint remembers(Work* w, int64_t stored) noexcept nogil:
    """Whether an exported run can go back to when it had stored this many steps. It fails if it cannot."""
    cdef int64_t history = w.context.history, oldest = w.stepper.c.stored[0] + 2 - history
    cdef double lag = 0
    cdef long tap
    for tap in range(TAPS):
        lag = max(lag, lag_of(w, tap, 0))
    if oldest <= 0 or oldest < stored and w.stepper.ends[oldest % history] < w.stepper.ends[(stored - 1) % history] - lag:
        return True
    fail(w, ~no_lanes(), FORGOTTEN)
    return False


cdef void mark_knot(Work* w, mask lanes) noexcept nogil:
    """Note whether the step that these lanes are about to store begins at a knot."""
    cdef Control* c = &w.stepper.c
    cdef mask left = lanes, sharing
    cdef vec* knot
    while any_lane(left):
        knot = w.stepper.knots + next_slot(c.slots, &left, &sharing)
        knot[0] = choose(sharing, choose(c.at_knot, 1, 0), knot[0])
    c.at_knot = c.at_knot & ~lanes


cdef void receive_knots(Work* w, mask lanes) noexcept nogil:
    """Account in the derivatives for what arrives through the delays at the start of this step.

    A jump that arrives later, because the lag is longer or its cause came later, leaves the old velocity in force for
    that long. The taps go back to their old values one at a time, since each has its own shift.
    """
    cdef Stepper* s = &w.stepper
    cdef Taps* taps = &w.now.taps
    cdef vec* change = s.scratch
    cdef vec chosen = choose(lanes, 1, 0), arrived, knotted = wide(0)
    cdef const vec* old
    cdef int64_t place
    cdef long tap, lane, n
    stand(w, w.v)
    velocity(w, w.v)
    for tap in range(TAPS):
        arrived = wide(0)
        for lane in range(LANES):
            place = <int64_t>lane_of(taps.places + tap, lane)[0]
            if lane_of(&chosen, lane)[0] == 0 or (place and lane_of(taps.thetas + tap, lane)[0] > 0):
                continue
            if place and begins_at_knot(w, lane, place - 1):
                lane_of(&knotted, lane)[0] = 1
            if steps_join(w) or not (TRAINED_LAGS or SWITCHES > 0):
                continue
            while place and follows_a_sliver(w, tap, lane, place - 1):
                place = slot_before(w, place - 1, 1) + 1
                lane_of(taps.places + tap, lane)[0] = <real>place
            old = ring(w, OF_VALUES) + w.p.tap_units[tap] - w.p.tap_starts[tap]
            old += node_at(w, slot_before(w, place - 1, 1) if place else newest_slot(w, lane), NODES - 1)
            for n in range(w.p.tap_starts[tap], w.p.tap_starts[tap + 1]):
                if lane_of(taps.values + n, lane)[0] != lane_of(old + n, lane)[0]:
                    lane_of(taps.values + n, lane)[0], lane_of(&arrived, lane)[0] = lane_of(old + n, lane)[0], 1
        if any_lane(less(0, arrived)):
            copy(change, flat(w.v) + VELOCITIES, STATE)
            dynamics(&w.p, &w.now, w.v)
            hold(w, flat(w.v) + VELOCITIES)
            for n in range(STATE):
                change[n] = choose(less(0, arrived), flat(w.v)[VELOCITIES + n] - change[n], 0)
            log_arrival(w, tap, less(0, arrived), change)
            s.direction, s.remembered = &s.probe, ring(w, OF_PROBE)
            arrival_tangent(w, tap, less(0, arrived), taps.places[tap], change, &s.c.probe)
    if w.context.by_samples:
        renew_probe(w, less(0, knotted))
