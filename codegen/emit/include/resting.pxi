# Runs a trial on to its steady state, before its start or after its last finite time.
#
# The run goes on in rounds, each four times as long as the last, until neither the state nor the probe moves. Its steps
# are logged like any others. Near rest they are implicit and far longer than any time scale, and the derivative of such
# a step is that of the implicit function theorem. The earlier steps carry the derivative along the directions in which
# that theorem says nothing: conserved totals, and shares that an irreversible branch has fixed.

cdef enum:
    MOST_RESTING_ROUNDS = 40
    MOST_PROBE_ROUNDS = 12  # in which only the probe moves. In the end, rounding would stop even one that has no limit.


cdef void come_to_rest(Work* w, mask lanes) noexcept nogil:
    """The driver gives these lanes an interval of length 0, and the rounds take place within it."""
    cdef Stepper* s = &w.stepper
    cdef Control* c = &s.c
    cdef const Clock* given = w.now.clock
    cdef Context context = w.context
    cdef vec length = choose(less(0, given.span), given.span, 1), before = wide(REAL_NAN), size, overdue = wide(0)
    cdef mask going = lanes, fresh = lanes
    cdef long rounds
    s.resting_clock, w.now.clock, w.context.report = given[0], &s.resting_clock, NULL
    for rounds in range(MOST_RESTING_ROUNDS):
        s.resting_clock.h, s.resting_clock.onward = choose(going, length, 0), choose(going, 1, 0)
        s.resting_clock.horizon = choose(lanes, s.resting_clock.h, given.horizon)
        s.resting_clock.span = s.resting_clock.since_start + length
        copy(s.before_round, c.now.y, STATE)
        copy(s.before_round + STATE, c.probe.y, STATE)
        c.at_horizon = c.at_horizon & ~lanes
        if can_step_implicitly(w):  # at exact rest, nothing would show that an explicit step is unstable
            c.stiff = c.stiff | going
        take_steps(w, fresh)
        s.resting_clock.t += s.resting_clock.h
        s.resting_clock.since_start += s.resting_clock.h
        size = movement(w, length, going, &overdue)
        fail(w, going & less(<real>MOST_PROBE_ROUNDS, overdue), UNSETTLED)
        # A slow drift is small in one round, but four times as large in the next.
        going = onward(w) & (~(less(before, 1) & less(size, vmax(2 * before, <real>1e-5))) | nears_switch(w, length))
        before, length, fresh = size, 4 * length, no_lanes()
        if not any_lane(going) or is_stopped(w):
            break
    fail(w, going, UNSETTLED)
    c.failure = choose(lanes & equal(c.failure, <real>TOO_MANY_STEPS), <real>UNSETTLED, c.failure)
    if w.context.probing:
        perturb_state(w, lanes)
    c.wanted, c.wanted_between = choose(lanes, 0, c.wanted), choose(lanes, 0, c.wanted_between)
    for rounds in range(SWITCHES):
        c.turned_at[rounds] = choose(lanes, 0, c.turned_at[rounds])
    w.now.clock, w.context.report = given, context.report


cdef vec movement(Work* w, vec length, mask lanes, vec* overdue) noexcept nogil:
    """How far the last round has moved the state or the probe, beyond rounding, in tenths of their tolerances."""
    cdef Stepper* s = &w.stepper
    cdef vec size = wide(0), drift = wide(0), allowed, moved
    cdef mask astray = no_lanes()
    cdef long i
    s.c.noisy = s.c.noisy | lanes
    set_slack(w, length, lanes)
    for i in range(STATE):
        allowed = allowance(w, i, s.before_round[i]) + <real>(1e-6 * w.context.rtol) * s.c.peaks[i]
        moved = vabs(s.c.now.y[i] - s.before_round[i])
        size, drift = vmax(size, divide(moved - s.noise[i], allowed)), vmax(drift, divide(s.noise[i], allowed))
        astray = astray | less(moved, s.noise[i]) & less(allowed * <real>(1 + 1e-4 / w.context.rtol), moved)
        s.before_round[STATE + i] -= s.c.probe.y[i]
    if w.context.probing:
        moved = probe_error(w, s.before_round + STATE, s.c.probe.y) - vmin(drift, 100) - <real>0.01  # for the stirring
        overdue[0], size = choose(less(size, 1) & less(1, moved), overdue[0] + 1, 0), vmax(size, moved)
    fail(w, lanes & astray, UNSETTLED)  # the rounds have become so long that rounding moves a conserved total
    return 10 * size


cdef mask nears_switch(Work* w, vec length) noexcept nogil:
    """A state at rest may yet be moved by a switch in time."""
    cdef mask near = no_lanes()
    cdef long n
    for n in range(SIGNS):
        near = near | less(vabs(w.stepper.c.margins[n]), -<real>1e4 * length * w.stepper.c.modes[n] * w.stepper.c.rates[n])
    return near
