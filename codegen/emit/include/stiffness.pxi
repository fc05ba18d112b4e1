# The solver "auto": each lane goes over to implicit steps where stability limits its explicit ones, and back where the
# implicit steps do not repay their cost.
#
# The kernel has no implicit code. The first lane that needs it borrows a second library, which Python builds from the
# same network, and which works on this kernel's memory.

cdef enum:
    VOTES = 15  # steps that must look stiff, with no six in a row between them that do not
    EARLY_STEPS = 50  # until then, the fast growth of a unit that rises from 0 could be taken for stiffness
    TRIAL_STEPS = 64  # implicit steps between two checks of whether they pay


cdef vec fastest_rate(Work* w, const Values* frames, bint of_probe, vec* own_rate) noexcept nogil:
    """Estimate the Jacobian's dominant eigenvalue from the last two stages, which have the same time."""
    cdef const vec* last = flat(frames + STAGES - 1)
    cdef const vec* other = flat(frames + STAGES - 2)
    cdef vec slopes = wide(0), distance = wide(0), weight
    cdef mask rising
    cdef long n, i
    for n in range(VARIABLES):
        for i in range(first_unit(w, n), first_unit(w, n + 1)):
            if w.context.probing and of_probe:
                weight = divide(1, w.stepper.slack[i] + w.stepper.c.probe_peaks[n])
            else:
                rising = is_young(w, i) & less_equal(lost_below(w, i), vabs(w.stepper.c.now.y[i]))
                rising = rising & less(w.stepper.c.steps, <real>EARLY_STEPS)
                weight = choose(rising & equal(<real>w.context.atol, 0), 0, divide(1, allowance(w, i, last[ACTIVATIONS + i])))
                own_rate[0] = vmax(own_rate[0], <real>w.context.rtol * weight * vabs(last[VELOCITIES + i]))
            slopes = vmax(slopes, weight * vabs(last[VELOCITIES + i] - other[VELOCITIES + i]))
            distance = vmax(distance, weight * vabs(last[ACTIVATIONS + i] - other[ACTIVATIONS + i]))
    return choose(less(0, distance), divide(slopes, distance), 0)


cdef void watch_explicit(Work* w, vec h, mask lanes, vec attempts) noexcept nogil:
    """A step looks stiff at the edge of stability. At a fine tolerance, stiffness shortens the steps well before that."""
    cdef Control* c = &w.stepper.c
    cdef const Clock* clock = w.now.clock
    cdef vec room = shortest_lag(w, (clock.horizon - c.reach) / 10), rate, own_rate = wide(0)
    cdef vec to_come = vmax(clock.span - clock.since_start, clock.horizon)  # an exported run knows only this interval
    cdef mask stiff
    lanes = lanes & less(30 * h, room) & less(1000 * h, to_come - c.reach)
    if not any_lane(lanes):
        return
    rate = fastest_rate(w, w.v, False, &own_rate)
    if w.context.probing:
        rate = vmax(rate, fastest_rate(w, w.tangents, True, &own_rate))
    stiff = lanes & (less(2, h * rate) | less(<real>0.05, h * rate) & less(30 * own_rate, rate) & less(2000, attempts + 10 * c.steps))
    c.calm = choose(stiff, 0, c.calm + choose(lanes, 1, 0))
    c.votes = choose(stiff, c.votes + 1, choose(lanes & less(5, c.calm), 0, c.votes))
    stiff = stiff & less_equal(<real>VOTES * (1 + c.patience), c.votes)
    if any_lane(stiff) and can_step_implicitly(w):
        c.stiff, c.votes, c.covered = c.stiff | stiff, choose(stiff, 0, c.votes), choose(stiff, 0, c.covered)
        c.stable_step = choose(stiff, h, c.stable_step)


cdef void watch_implicit(Work* w, vec h, mask accepted, mask lanes) noexcept nogil:
    cdef Control* c = &w.stepper.c
    cdef vec gain
    c.votes, c.covered = c.votes + choose(lanes, 1, 0), c.covered + choose(accepted, h, 0)
    lanes = lanes & less_equal(<real>TRIAL_STEPS, c.votes)
    gain = divide(c.covered, w.stepper.implicit_cost * c.votes * c.stable_step)
    c.stiff = c.stiff & ~(lanes & less(gain, 1))
    c.patience = choose(lanes & less(gain, 1), vmin(2 * c.patience + 1, 63), c.patience)
    c.patience = choose(lanes & less(10, gain), 0, c.patience)
    c.votes, c.covered = choose(lanes, 0, c.votes), choose(lanes, 0, c.covered)


cdef bint can_step_implicitly(Work* w) noexcept nogil:
    """Prepare the implicit method when it is first needed. Its factors may be too large."""
    cdef Stepper* s = &w.stepper
    cdef const int32_t** loan
    cdef Kernel lender
    if s.implicit_cost == 0:
        s.implicit_cost = -1
        if not IMPLICIT:
            loan = w.context.lend(w.context.reader)
            if loan == NULL:
                return False
            (<Describe>loan[0])(&lender, NULL)
            s.lent, w.context.tables = lender.implicit, loan + 1
        call_implicit(w, OPEN, NULL)
    return s.implicit_cost > 0


cdef inline void call_implicit(Work* w, long request, const void* argument) noexcept nogil:
    if IMPLICIT:
        implicit_method(w, request, argument)
    elif SWITCHING:
        w.stepper.lent(w, request, argument)
