# Scheduled events: those with a delay or a priority, or that may fire at the start.
#
# They take effect one at a time, once no ordinary event fires. A trigger that must wait in a queue is an ordinary event,
# and these are the last QUEUES units. A sample records the state after the scheduled events of its own time, so their
# switches are crossed before it. Times that differ only by rounding count as equal.

cdef enum SwitchKind:
    ORDINARY
    PROMPT  # a scheduled event reads it
    EQUALITY  # such an event asks whether its margin is 0


cdef inline vec same_time(Work* w, vec elapsed) noexcept nogil:
    """The rounding error of a time, also of one that a state variable counts."""
    cdef vec scale = vmax(vabs(w.now.clock.t), w.now.clock.since_start) + elapsed
    return <real>((32 if sizeof(real) == sizeof(double) else 8) * rounding()) * scale


cdef inline vec nearest_boundary(long n, vec margin) noexcept nogil:
    return wide(0) if n < SIGNS else vfloor(margin + <real>0.5)


cdef void round_margins(Work* w, Values* frame, const vec* rates) noexcept nogil:
    """Put a margin on its boundary if it is there but for rounding. Then `t >= 1` holds, and `t > 1` does not."""
    cdef vec* margins = flat(frame) + MARGINS
    cdef vec boundary, reach, blur = same_time(w, frame.elapsed)
    cdef long n
    for n in range(SWITCHES):
        if w.p.switch_kinds[n] != ORDINARY:
            boundary, reach = nearest_boundary(n, margins[n]), blur * vabs(rates[n])
            margins[n] = choose(less(vabs(margins[n] - boundary), reach) & ~not_finite(reach), boundary, margins[n])


cdef inline bint is_prompt(Work* w, long n) noexcept nogil:
    return w.p.switch_kinds[n] != ORDINARY


cdef void cross_before_sample(Work* w) noexcept nogil:
    """Cross the prompt switches that lie at the next sample."""
    cdef Control* c = &w.stepper.c
    cdef mask lanes
    cdef long n
    while not is_stopped(w):
        lanes = no_lanes()
        for n in range(SWITCHES):
            if is_prompt(w, n):
                lanes = lanes | has_switched(w, n, c.margins[n])
        lanes = lanes & onward(w) & c.pending & less_equal(c.reach, w.now.clock.h + same_time(w, w.now.clock.h))
        if not any_lane(lanes):
            return
        cross(w, lanes, True)


cdef void settle_at_switch(Work* w, mask lanes) noexcept nogil:
    """Settle the events of the switches just crossed. A step ends a little past them, but the resets read their time."""
    cdef Stepper* s = &w.stepper
    cdef Control* c = &s.c
    cdef const vec* v = flat(w.v)
    cdef vec late = wide(0)
    cdef mask touching = no_lanes()
    cdef long n
    for n in range(SWITCHES):
        late += times(v[PULLS + n], c.margins[n] - nearest_boundary(n, c.margins[n]))
        s.touching[n] = no_lanes()
        if w.p.switch_kinds[n] == EQUALITY:
            s.touching[n] = lanes & ~s.waiting[n] & less(c.modes[n] * c.margins[n], 0)
            c.modes[n], s.waiting[n] = choose(s.touching[n], 0, c.modes[n]), s.waiting[n] | s.touching[n]
            touching = touching | s.touching[n]
    s.late = choose(less(0, late), vmin(late, c.last), 0)
    if any_lane(touching):  # a margin that has passed 0 was 0 for an instant
        settle(w, lanes)
        for n in range(SWITCHES):
            s.waiting[n] = s.waiting[n] & ~s.touching[n]
    settle(w, lanes)
    s.late = wide(0)


cdef mask take_turns(Work* w, mask lanes) noexcept nogil:
    """Of the scheduled events that wait, let one fire. Return the lanes in which any unit fires."""
    cdef Control* c = &w.stepper.c
    cdef vec* v = flat(w.v)
    cdef vec best = wide(<real>-1), top = wide(0), turns
    cdef mask busy = no_lanes(), chosen
    cdef long n, m, unit
    for n in range(SCHEDULED):
        unit = w.p.scheduled_units[n]
        turns = c.turns[n] + v[FIRING + unit]
        c.turns[n] = choose(lanes, turns if w.p.persistent[n] else v[HOLDS + unit] * vmin(turns, 1), c.turns[n])
        v[FIRING + unit] = wide(0)
    for n in range(EVENTS):
        busy = busy | less(0, v[FIRING + n])
    for n in range(QUEUES):
        chosen = less(0, v[FIRING + EVENTS - QUEUES + n])
        fail(w, chosen & equal(v[FAULTS + n], 1), NEGATIVE_LAG)
        fail(w, chosen & equal(v[FAULTS + n], 2), QUEUE_FULL)
    for n in range(SCHEDULED):
        chosen = lanes & ~busy & less(0, c.turns[n]) & (less(best, 0) | less(top, v[RANKS + n]))
        best, top = choose(chosen, <real>n, best), choose(chosen, v[RANKS + n], top)
    for n in range(SCHEDULED):
        chosen = equal(best, <real>n)
        v[FIRING + w.p.scheduled_units[n]] = choose(chosen, 1, 0)
        c.turns[n] -= choose(chosen, 1, 0)
        for m in range(SCHEDULED if any_lane(chosen) else 0):
            if w.p.clashes[n * SCHEDULED + m]:
                fail(w, chosen & less(0, c.turns[m]) & equal(v[RANKS + m], top), TIED)
    return busy | less_equal(0, best)


cdef void open_trial(Work* w) noexcept nogil:
    """Fire the events of the start, before its sample. The log shows this as an interval in which no time passes."""
    cdef Control* c = &w.stepper.c
    cdef long n
    log_operation(w, MARK, ~no_lanes(), wide(0))
    log_operation(w, RESTART, ~no_lanes(), wide(0))
    restart(&c.now, flat(w.v) + ACTIVATIONS, ~no_lanes())
    note_first_conditions(w)
    for n in range(EVENTS):
        if w.p.at_start[n]:
            c.held[n] = wide(0)
    settle(w, ~no_lanes())
    log_operation(w, INTERPOLATE, ~no_lanes(), wide(1))
    copy(flat(w.v) + ACTIVATIONS, c.now.y, STATE)
    c.opened, w.stepper.opening = True, w.stepper.end
