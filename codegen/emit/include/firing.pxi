# Decides which units of the events fire, and applies their resets and spikes.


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
