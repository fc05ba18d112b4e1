# How large an error each unit may have in a step, when no absolute tolerance is given.
#
# The error is relative to the unit's own magnitude, so units of measure and other units do not matter. Four cases
# would make that too strict:
#
# - A unit that changes sign is often near 0 by chance, so there it may have up to 30 times the error.
# - Rounding. Where a velocity is the difference of large terms, the error need not be smaller than their rounding.
# - A unit that has fallen to 1e-20 of its peak is lost, and is followed no further.
# - A unit that rises from 0, or from being lost, as a high power of the time is excused while it does so. Its later
#   growth usually dwarfs these errors.
#
# The last two are taken on credit. The unit keeps the errors as a debt, and `review` has the trial solved again if that
# mattered: with a floor under each rise if a debt is large for the unit's peak, and with no excuses, and then no
# losses, if a unit in debt grew exponentially by itself, since that multiplies the debt too. Neither is allowed where a
# logarithm, a quotient, a root or a reset magnifies it.

cdef enum Care:
    ON_CREDIT
    WITH_FLOORS
    NO_EXCUSES
    NO_LOSSES


cdef inline real least_error() noexcept nogil:
    """Near underflow, a velocity's terms have no relative accuracy."""
    return <real>1e-270 if sizeof(real) == sizeof(double) else <real>1e-32


cdef inline vec lost_below(Work* w, long i) noexcept nogil:
    return w.stepper.losing * w.stepper.c.peaks[i]


cdef inline mask is_young(Work* w, long i) noexcept nogil:
    """Whether the unit is 0 or lost, or still in its first rise from there."""
    return less_equal(0, w.stepper.c.streaks[i]) | equal(w.stepper.c.now.y[i], 0)


cdef mask young_lanes(Work* w) noexcept nogil:
    cdef mask young = no_lanes()
    cdef long i
    for i in range(STATE):
        young = young | is_young(w, i)
    return young


cdef inline vec floor_of(Work* w, long i) noexcept nogil:
    return choose(is_young(w, i), w.stepper.floors[i], 0)


cdef inline vec allowance(Work* w, long i, vec after) noexcept nogil:
    cdef vec size = at_least(vabs(w.stepper.c.now.y[i]), vabs(after))
    return w.stepper.slack[i] + <real>w.context.rtol * at_least(size, at_most(30 * size, w.stepper.c.swings[i]))


cdef void set_slack(Work* w, vec h, mask lanes) noexcept nogil:
    """Find the absolute part of each unit's allowance. Rounding is examined only where it may limit the steps."""
    cdef Stepper* s = &w.stepper
    cdef Values* sizes = w.tangents + STAGES
    cdef mask noisy = lanes & s.c.noisy
    cdef vec noise
    cdef long i
    for i in range(STATE):
        s.slack[i] = wide(<real>w.context.atol)
        if w.context.atol == 0:
            s.slack[i] = least_error() + <real>w.context.rtol * at_least(floor_of(w, i), lost_below(w, i))
        s.noise[i] = wide(0)
    if not any_lane(noisy):
        return
    stand(w, w.v)
    velocity(w, w.v)
    for i in range(STATE):
        flat(sizes)[ACTIVATIONS + i] = vabs(s.c.now.y[i])
    sizes.t, sizes.elapsed = vabs(w.v.t), s.c.reach
    magnitudes(&w.p, &w.now, w.v, sizes)
    s.c.noisy = s.c.noisy & ~lanes
    for i in range(STATE):
        noise = h * 16 * rounding() * flat(sizes)[VELOCITIES + i]
        s.noise[i] = choose(noisy & ~not_finite(noise), noise, 0)
        s.c.noisy = s.c.noisy | less(allowance(w, i, wide(0)), 10 * s.noise[i])


cdef inline void allow_noise(Work* w, long i, vec damping) noexcept nogil:
    w.stepper.slack[i] += divide(w.stepper.noise[i], damping)


cdef vec state_error(Work* w, vec h, bint implicit) noexcept nogil:
    """The largest error in the step just tried, as a multiple of what the tolerance allows."""
    cdef const vec* errors = flat(w.v) + ESTIMATE
    cdef const vec* after = flat(w.v) + NEXT
    cdef magnitude worst = magnitude_of(wide(0))
    cdef mask excused
    cdef long i
    if w.context.atol == 0 and any_lane(young_lanes(w)):
        for i in range(STATE):
            excused = is_excused(w, i, h, implicit) if any_lane(is_young(w, i)) else no_lanes()
            worst = largest(worst, choose(excused, 0, divide(errors[i], allowance(w, i, after[i]))))
    else:
        for i in range(STATE):
            worst = largest(worst, divide(errors[i], allowance(w, i, after[i])))
    return as_number(worst)


cdef inline vec exponent(Work* w, long i, vec h, bint implicit) noexcept nogil:
    """The power of the time as which a young unit grows at the end of the step just tried."""
    return divide((w.stepper.c.rising_for + h) * last_slopes(w, implicit)[i], flat(w.v)[NEXT + i])


cdef mask is_excused(Work* w, long i, vec h, bint implicit) noexcept nogil:
    """The far end of a cascade has no right digit at first, so its exponent is unknown. It is excused too."""
    cdef Stepper* s = &w.stepper
    cdef vec power = exponent(w, i, h, implicit), doubt = s.c.debts[i] + vabs(flat(w.v)[ESTIMATE + i])
    cdef mask at_zero = equal(s.c.now.y[i], 0), excused
    excused = less(<real>2.5, power) | less(vabs(flat(w.v)[NEXT + i]), 100 * doubt)
    excused = excused & less(s.care, <real>NO_EXCUSES) & equal(s.floors[i], 0)
    excused = excused | at_zero & is_tiny(w, h) | is_near_resolution(w, h)
    if not implicit:  # the step must stay stable. A first step may get even the sign wrong, however short it is.
        excused = excused & (less(0, power) | at_zero & is_tiny(w, h))
    return excused & is_young(w, i) & ~(at_zero & unequal(flat(w.v)[VELOCITIES + i], 0) & equal(s.c.rising_for, 0))


cdef void keep_accounts(Work* w, vec h, mask lanes, bint implicit) noexcept nogil:
    """Update the peaks and the debts for a step that is about to be accepted."""
    cdef Control* c = &w.stepper.c
    cdef vec size
    cdef mask young, lost, rising = no_lanes(), watched = no_lanes(), fallen = no_lanes()
    cdef long i
    for i in range(STATE if w.context.atol == 0 else 0):
        watched = watched | is_watched(w, i)
    if any_lane(lanes & watched):
        watch_lost(w, h, lanes & watched, implicit)
    for i in range(STATE if w.context.atol == 0 else 0):
        size = at_least(vabs(c.now.y[i]), vabs(flat(w.v)[NEXT + i]))
        c.peaks[i] = choose(lanes, at_least(c.peaks[i], size), c.peaks[i])
        c.swings[i] = choose(lanes & less(c.now.y[i] * flat(w.v)[NEXT + i], 0), c.peaks[i], c.swings[i])
        young, lost = lanes & is_young(w, i), lanes & less_equal(size, lost_below(w, i))
        fallen = fallen | lanes & less(vabs(flat(w.v)[NEXT + i]), lost_below(w, i))
        if any_lane(young | lost):
            follow_rise(w, i, h, young, implicit)
            c.streaks[i], c.debts[i] = choose(lost, 0, c.streaks[i]), choose(lost, size, c.debts[i])
            rising = rising | ~lost & less_equal(0, c.streaks[i])
    if MAGNIFIERS > 0 and any_lane(fallen):
        c.magnified = c.magnified | fallen & is_magnified(w, flat(w.v) + NEXT, False)
    c.rising_for = choose(lanes, choose(rising, c.rising_for + h, 0), c.rising_for)


cdef inline mask is_watched(Work* w, long i) noexcept nogil:
    """Whether the unit is lost, or has not yet risen far from there."""
    cdef vec size = vabs(w.stepper.c.now.y[i])
    return less(0, size) & less(size, choose(is_young(w, i), <real>1e12, 1) * lost_below(w, i) + floor_of(w, i))


cdef vec joint_rate(Work* w, const vec* state, const vec* slopes, vec* size) noexcept nogil:
    """The relative rate at which the watched units move away from 0, and the square of their distance from it."""
    cdef vec share, growth = wide(0)
    cdef long i
    size[0] = wide(0)
    for i in range(STATE):
        share = choose(is_watched(w, i), divide(1, <real>1e6 * lost_below(w, i) + floor_of(w, i)), 0)
        size[0] += square(share * state[i])
        growth += (share * state[i]) * (share * slopes[i])
    return divide(growth, size[0])


cdef const vec* slopes_at(Work* w, const vec* state, vec ahead, bint without_watched) noexcept nogil:
    cdef Values* frame = w.v + STAGES
    cdef long i
    stand(w, frame)
    for i in range(STATE):
        flat(frame)[ACTIVATIONS + i] = choose(is_watched(w, i), 0, state[i]) if without_watched else state[i]
    set_time(w, frame, w.stepper.c.reach + ahead)
    velocity(w, frame)
    return flat(frame) + VELOCITIES


cdef mask by_themselves(Work* w, const vec* state, vec ahead, vec rate, mask lanes) noexcept nogil:
    """The lanes in which most of this rate would go if the watched units were 0."""
    cdef vec size
    if not any_lane(lanes):
        return lanes
    return lanes & less(2 * joint_rate(w, state, slopes_at(w, state, ahead, True), &size), rate)


cdef void watch_lost(Work* w, vec h, mask lanes, bint implicit) noexcept nogil:
    """Notice lost units that grow by themselves.

    A rise that something else drives is a power of the time: its rate falls, and it has grown by more than its last
    rate explains. An implicit step may damp what should grow, and its stages do not resolve such small units.
    """
    cdef Control* c = &w.stepper.c
    cdef const vec* end = flat(w.v) + NEXT
    cdef const vec* slopes = last_slopes(w, implicit)
    cdef vec before, after, last, growth, fall = divide(h, 4 * (w.now.clock.since_start + c.reach + h))
    cdef vec first = joint_rate(w, c.now.y, flat(w.v) + VELOCITIES, &before)
    cdef mask growing
    if (IMPLICIT or SWITCHING) and implicit:
        last = joint_rate(w, c.now.y, slopes_at(w, c.now.y, h / 2, False), &before)
        growing = lanes & less(2 + vmax(2 * h * first, 0), h * last)
        c.multiplied = c.multiplied | by_themselves(w, c.now.y, h / 2, last, growing)
        slopes = slopes_at(w, end, h, False)
    last = joint_rate(w, end, slopes, &after)
    growing = lanes & less(0, last) & less(after, 2 * before * vexp(2 * h * last))
    growing = by_themselves(w, end, h, last, growing & (less(first * (1 - fall), last) | less(2, h * last)))
    growth = choose(growing, c.regrowth + h * last, 0)
    c.regrowth, w.stepper.lost_rate = choose(lanes, growth, c.regrowth), last


cdef inline vec doubt_of(Work* w, long i) noexcept nogil:
    """A thousandth of the debt of a unit that is still rising. The estimates that make up a debt are far too large."""
    return choose(less(vabs(w.stepper.c.now.y[i]), w.stepper.c.peaks[i]), 0, <real>1e-3 * w.stepper.c.debts[i])


cdef void watch_sample(Work* w) noexcept nogil:
    """Notice a sample so early in a rise that the unit is inaccurate, where the loss or an output magnifies that."""
    cdef mask early = no_lanes()
    cdef long i
    for i in range(STATE):
        early = early | less(<real>w.context.rtol * vabs(w.stepper.c.now.y[i]), doubt_of(w, i))
    early = early & onward(w) & less(w.stepper.care, <real>NO_EXCUSES)
    if any_lane(early):
        w.stepper.c.multiplied = w.stepper.c.multiplied | early & is_magnified(w, w.stepper.c.now.y, True)


cdef mask is_magnified(Work* w, const vec* state, bint of_debts) noexcept nogil:
    """Whether the doubts of the rising units matter, or else whether it matters how large the lost units are."""
    cdef Values* frame = w.v + STAGES
    cdef vec* without = flat(w.tangents + STAGES) + MAGNIFIED
    cdef vec value
    cdef mask found = no_lanes(), lost
    cdef long i, raised
    stand(w, frame)
    for raised in range(2):
        for i in range(STATE):
            lost = less(vabs(state[i]), lost_below(w, i))
            value = choose(lost, <real>raised * lost_below(w, i), state[i])
            flat(frame)[ACTIVATIONS + i] = state[i] + <real>raised * doubt_of(w, i) if of_debts else value
        copy(without, flat(frame) + MAGNIFIED, MAGNIFIERS)
        magnified(&w.p, &w.now, frame)
    for i in range(MAGNIFIERS):
        found = found | less(<real>w.context.rtol * vabs(without[i]), vabs(flat(frame)[MAGNIFIED + i] - without[i]))
    return found


cdef void follow_rise(Work* w, long i, vec h, mask young, bint implicit) noexcept nogil:
    """The relative rate of a power of the time falls as 1 / t. If it is steady, the growth is exponential."""
    cdef Control* c = &w.stepper.c
    cdef vec after = flat(w.v)[NEXT + i], size = vabs(after), error = vabs(flat(w.v)[ESTIMATE + i])
    cdef vec first = divide(flat(w.v)[VELOCITIES + i], c.now.y[i]), last = divide(last_slopes(w, implicit)[i], after)
    cdef vec fall = divide(h, 4 * (w.now.clock.since_start + c.reach + h))
    cdef vec own = <real>w.context.rtol * size + w.stepper.noise[i], streak
    cdef mask fast = less(<real>2.5, exponent(w, i, h, implicit)), steady, settled
    c.debts[i] += choose(young & less(own, error), error, 0)
    steady = young & fast & less(first * (1 - fall), last) & less(last, 2 * first)
    streak = choose(steady & less(c.debts[i], 1000 * own), c.streaks[i] + 1, 0)
    settled = young & ~fast & less(100 * c.debts[i], size)
    # An oscillation that grows again has no steady rate. It shows as a lost unit that turns while it is still low.
    c.multiplied = c.multiplied | settled & less(0, c.debts[i]) & less(size, <real>1e8 * lost_below(w, i))
    c.streaks[i] = choose(settled, <real>-1, choose(young, streak, c.streaks[i]))


cdef void judge_growth(Work* w, mask lanes) noexcept nogil:
    """After a step, act on steady rises and on lost units that grow, unless the Jacobian shows that they are only driven."""
    cdef Control* c = &w.stepper.c
    cdef vec* spans = w.stepper.scratch
    cdef vec* sizes = w.stepper.scratch + STATE
    cdef vec rate, own
    cdef mask steady = no_lanes(), regrown = lanes & less(2, c.regrowth), driven = no_lanes(), testable, ends
    cdef long i
    for i in range(STATE):
        steady = steady | lanes & less(2, c.streaks[i])
    if not any_lane(steady | regrown):
        return
    testable = (steady | regrown) & (c.stiff | less(0, c.stable_step))  # others may have no Jacobian's code
    if (IMPLICIT or SWITCHING) and TAPS == 0 and any_lane(testable):
        for i in range(STATE):
            rate = divide(1 - divide(flat(w.v)[ACTIVATIONS + i], c.now.y[i]), w.v.h)
            spans[i] = choose(steady & less(0, rate), vmin(divide(2, rate), 2 * c.rising_for), 0)
            sizes[i] = choose(regrown & is_watched(w, i), c.peaks[i], 0)
            spans[i] = choose(less(0, sizes[i]), vmax(spans[i], divide(2, w.stepper.lost_rate)), spans[i])
        call_implicit(w, TEST_GROWTH, spans)
        driven = testable & ~w.stepper.amplifying
    c.multiplied = c.multiplied | regrown & ~driven
    c.regrowth = choose(regrown, 0, c.regrowth)
    for i in range(STATE):
        ends = lanes & less(2, c.streaks[i]) & ~driven
        own = <real>w.context.rtol * vabs(c.now.y[i]) + w.stepper.noise[i]
        c.multiplied = c.multiplied | ends & less(10 * own, c.debts[i])
        c.streaks[i] = choose(ends, <real>-1, choose(steady & driven, vmin(c.streaks[i], 0), c.streaks[i]))


cdef inline mask is_near_resolution(Work* w, vec h) noexcept nogil:
    """Whether the step is so short that the time could not resolve a much shorter one."""
    cdef real most = <real>(1e4 if sizeof(real) == sizeof(double) else 64)
    return less(h, most * rounding() * (vabs(w.now.clock.t) + w.stepper.c.reach))


cdef void rejuvenate(Work* w, mask lanes) noexcept nogil:
    """A unit that grows tenfold even in such a step was as good as 0, and begins a new rise."""
    cdef Control* c = &w.stepper.c
    cdef mask reborn
    cdef long i
    for i in range(STATE if any_lane(lanes) else 0):
        reborn = lanes & less(10 * vabs(c.now.y[i]), vabs(flat(w.v)[NEXT + i])) & ~is_young(w, i)
        c.streaks[i] = choose(reborn, 0, c.streaks[i])


cdef void begin_accounts(Work* w) noexcept nogil:
    cdef long i
    for i in range(STATE):
        w.stepper.c.streaks[i] = wide(<real>-1)


cdef void give_credit(void* work) noexcept nogil:
    cdef Work* w = <Work*>work
    cdef Stepper* s = &w.stepper
    s.care = wide(<real>ON_CREDIT)
    # A later run may go on from this one's end, and a delay may bring a lost value to a logarithm.
    s.losing = wide(<real>(0 if w.context.lossless or MAGNIFIERS * TAPS > 0 else 1e-20))
    clear(s.floors, STATE)


cdef bint review(void* work) noexcept nogil:
    """After a run, raise the care of the lanes that need it, and return whether any must be solved again."""
    cdef Work* w = <Work*>work
    cdef Stepper* s = &w.stepper
    cdef mask owing = no_lanes(), strict
    cdef long i
    for i in range(STATE):
        owing = owing | less(30 * (<real>w.context.rtol * s.c.peaks[i] + least_error()), s.c.debts[i])
    strict = (s.c.multiplied | owing & (less(0, s.c.failure) | equal(s.care, <real>WITH_FLOORS))) & less(s.care, <real>NO_LOSSES)
    owing = owing & ~strict & equal(s.care, <real>ON_CREDIT)
    for i in range(STATE):
        s.floors[i] = choose(owing, <real>1e-3 * s.c.peaks[i], choose(strict, 0, s.floors[i]))
    s.care = choose(strict, vmax(s.care + 1, <real>NO_EXCUSES), choose(owing, <real>WITH_FLOORS, s.care))
    s.losing = choose(s.c.magnified | equal(s.care, <real>NO_LOSSES), 0, s.losing)
    return any_lane(strict | owing | s.c.magnified)
