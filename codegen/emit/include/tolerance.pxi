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
# mattered: with a floor under each unit if a debt is large for the unit's peak, and with no excuses, and then no
# losses, if a unit in debt grew exponentially, since that multiplies the debt too.

cdef enum Care:
    ON_CREDIT
    WITH_FLOORS
    NO_EXCUSES
    NO_LOSSES


cdef inline real least_error() noexcept nogil:
    """Near underflow, a velocity's terms have no relative accuracy."""
    return <real>1e-270 if sizeof(real) == sizeof(double) else <real>1e-32


cdef inline vec lost_below(Work* w, long i) noexcept nogil:
    """If a later run may go on from this one's end, nothing may be lost: that run could not come back to mend it."""
    if w.context.continued:
        return wide(0)
    return choose(less(w.stepper.care, <real>NO_LOSSES), <real>1e-20 * w.stepper.c.peaks[i], 0)


cdef inline mask is_young(Work* w, long i) noexcept nogil:
    """Whether the unit is 0 or lost, or still in its first rise from there."""
    return less_equal(0, w.stepper.c.streaks[i]) | equal(w.stepper.c.now.y[i], 0)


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
            s.slack[i] = least_error() + <real>w.context.rtol * at_least(s.floors[i], lost_below(w, i))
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
    cdef vec worst = wide(0), size
    cdef long i
    for i in range(STATE):
        size = divide(vabs(errors[i]), allowance(w, i, after[i]))
        if w.context.atol == 0 and any_lane(is_young(w, i)):
            size = choose(is_excused(w, i, h, implicit), 0, size)
        worst = vmax(worst, size)
    return worst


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
    if not implicit:  # the step must stay stable
        excused = excused & less(0, power)
    return excused & is_young(w, i) & ~(at_zero & unequal(flat(w.v)[VELOCITIES + i], 0) & equal(s.c.rising_for, 0))


cdef void keep_accounts(Work* w, vec h, mask lanes, bint implicit) noexcept nogil:
    """Update the peaks and the debts for a step that is about to be accepted."""
    cdef Control* c = &w.stepper.c
    cdef vec size
    cdef mask young, lost, rising = no_lanes(), any_lost = no_lanes()
    cdef long i
    for i in range(STATE if w.context.atol == 0 else 0):
        size = at_least(vabs(c.now.y[i]), vabs(flat(w.v)[NEXT + i]))
        c.peaks[i] = choose(lanes, at_least(c.peaks[i], size), c.peaks[i])
        c.swings[i] = choose(lanes & less(c.now.y[i] * flat(w.v)[NEXT + i], 0), c.peaks[i], c.swings[i])
        young, lost = lanes & is_young(w, i), lanes & less_equal(size, lost_below(w, i))
        if any_lane(young | lost):
            follow_rise(w, i, h, young, lost, implicit)
            c.streaks[i], c.debts[i] = choose(lost, 0, c.streaks[i]), choose(lost, size, c.debts[i])
            any_lost = any_lost | lost & less(0, size)
            rising = rising | ~lost & less_equal(0, c.streaks[i])
    if (IMPLICIT or SWITCHING) and implicit and any_lane(any_lost):
        c.multiplied = c.multiplied | any_lost & suppresses_growth(w, h)
    c.rising_for = choose(lanes, choose(rising, c.rising_for + h, 0), c.rising_for)


cdef mask suppresses_growth(Work* w, vec h) noexcept nogil:
    """A long implicit step damps even what should grow. The lost units then head outward, but do not get there."""
    cdef vec share, before = wide(0), after = wide(0), growth = wide(0)
    cdef long i
    for i in range(STATE):
        share = divide(1, lost_below(w, i))
        share = choose(less(share * at_least(vabs(w.stepper.c.now.y[i]), vabs(flat(w.v)[NEXT + i])), 1), share, 0)
        before += square(share * w.stepper.c.now.y[i])
        after += square(share * flat(w.v)[NEXT + i])
        growth += (share * flat(w.v)[NEXT + i]) * (share * last_slopes(w, True)[i])
    return less(2 * after, h * growth) & less(after, 100 * before)


cdef void follow_rise(Work* w, long i, vec h, mask young, mask lost, bint implicit) noexcept nogil:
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
    c.multiplied = c.multiplied | less(2, streak) & less(10 * own, c.debts[i]) | steady & lost & less(2, h * last)
    # An oscillation that grows again has no steady rate. It shows as a lost unit that turns while it is still low.
    c.multiplied = c.multiplied | settled & less(0, c.debts[i]) & less(size, <real>1e8 * lost_below(w, i))
    c.streaks[i] = choose(less(2, streak) | settled, <real>-1, choose(young, streak, c.streaks[i]))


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
    cdef Stepper* s = &(<Work*>work).stepper
    s.care = wide(<real>ON_CREDIT)
    clear(s.floors, STATE)


cdef bint review(void* work) noexcept nogil:
    """After a run, raise the care of the lanes that need it, and return whether any must be solved again."""
    cdef Work* w = <Work*>work
    cdef Stepper* s = &w.stepper
    cdef mask owing = no_lanes(), strict
    cdef long i
    for i in range(STATE):
        owing = owing | less(30 * (<real>w.context.rtol * s.c.peaks[i] + least_error()), s.c.debts[i])
    strict = (s.c.multiplied | owing & less(0, s.c.failure)) & less(s.care, <real>NO_LOSSES)
    owing = owing & ~strict & equal(s.care, <real>ON_CREDIT)
    for i in range(STATE):
        s.floors[i] = choose(owing, <real>1e-3 * s.c.peaks[i], choose(strict, 0, s.floors[i]))
    s.care = choose(strict, vmax(s.care + 1, <real>NO_EXCUSES), choose(owing, <real>WITH_FLOORS, s.care))
    return any_lane(strict | owing)
