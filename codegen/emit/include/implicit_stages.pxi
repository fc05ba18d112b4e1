# The stages of a diagonally implicit method. Each solves D = f(A + γ h D) for D, where the step supplies A.
#
# A step factors M = I − γ h J once, with the Jacobian at its start. Newton's method iterates on those factors, and so
# do the tangent and the adjoint of each stage. M is factored without pivoting, so that all lanes share one sparsity
# pattern. If that fails, the step is rejected, and the shorter step brings M closer to I.

cdef enum:
    MOST_ITERATIONS = 10


cdef void implicit_method(void* work, long request, const void* argument) noexcept nogil:
    cdef Work* w = <Work*>work
    if request == OPEN:
        open_implicit(w)
        w.stepper.implicit_cost = IMPLICIT_COST if w.stepper.implicit != NULL else -1
    elif request == COMPUTE:
        implicit_step(w, &w.p, &w.now, w.v)
    elif request == DAMP:
        solve(w, implicit_of(w).matrix, flat(argument), False)
    elif request == TEST_GROWTH:
        w.stepper.amplifying = is_amplifying(w, flat(argument), flat(argument) + STATE)
    elif request == PUSH:
        implicit_step_tangent(w, &w.p, &w.now, <const Values*>argument, w.stepper.direction, w.tangents)
    else:
        implicit_step_adjoint(w, &w.p, &w.now, <const Values*>argument, w.derivatives, &w.g)


cdef inline Implicit* implicit_of(Work* w) noexcept nogil:
    return <Implicit*>w.stepper.implicit


cdef inline bint refactors() noexcept nogil:
    """Factors that would take most of the log are left out of it, and the adjoint computes them again."""
    return not FORWARD and FACTORS > 4000 and FACTORS > IMPLICIT_STAGES * LOGGED


cdef void open_implicit(Work* w) noexcept nogil:
    cdef Stepper* s = &w.stepper
    s.implicit_memory = malloc(sizeof(Implicit) + 64) if sizeof(Implicit) <= w.context.most_logged else NULL
    if s.implicit_memory != NULL:
        s.implicit = <void*>((<size_t>s.implicit_memory + 63) // 64 * 64)
        s.factors, s.factor_count = implicit_of(w).matrix, FACTORS
        if refactors():
            s.factors, s.factor_count = &implicit_of(w).limit, 1
        point_at_tables(implicit_of(w), w.context.tables)


cdef void solve_stage(Work* w, long stage) noexcept nogil:
    """Run Newton's method from the slope that the step predicts."""
    cdef Stepper* s = &w.stepper
    cdef Implicit* m = implicit_of(w)
    cdef Values* frame = w.v + stage
    cdef vec* a = flat(frame) + ACTIVATIONS
    cdef vec* d = flat(frame) + VELOCITIES
    cdef vec gamma_h = diagonal() * w.v.h, size, previous = wide(0), rate
    cdef mask going = s.moving & ~s.diverged
    cdef long i, iteration
    if stage == 1:
        m.limit = slope_limit(w, gamma_h)
        factor(w, w.v, m.limit)
        m.rate = wide(1)
    copy(flat(frame) + MODES, s.c.modes, SWITCHES)
    for i in range(STATE):
        m.known[i], m.slope[i] = a[i], d[i]
    for iteration in range(MOST_ITERATIONS):
        for i in range(STATE):
            a[i] = choose(going, m.known[i] + gamma_h * m.slope[i], a[i])
        velocity(w, frame)
        correct(w, m.matrix, d, going)
        size = correction_size(w, d, gamma_h, False)
        if iteration > 2 and w.context.atol == 0 and any_lane(young_lanes(w)):
            size = correction_size(w, d, gamma_h, True)
        rate = divide(size, previous) if iteration else 4 * m.rate + <real>0.01
        m.rate, previous = choose(going & is_number(rate), vmin(rate, 1), m.rate), size
        s.diverged = s.diverged | going & not_finite(size)
        going = going & ~s.diverged & less(<real>0.03, size * vmin(vmax(2 * m.rate, <real>0.001), 1))
        if not any_lane(going):
            break
    s.diverged = s.diverged | going
    copy(d, m.slope, STATE)


cdef inline vec correction_size(Work* w, const vec* d, vec gamma_h, bint without_young) noexcept nogil:
    """Each iteration takes a rise from 0 only one unit further along a nonlinear cascade, so young units may be left out."""
    cdef Implicit* m = implicit_of(w)
    cdef magnitude worst = magnitude_of(wide(0))
    cdef vec part
    cdef long i
    for i in range(STATE):
        part = divide(gamma_h * d[i], allowance(w, i, m.known[i] + gamma_h * m.slope[i]))
        worst = largest(worst, choose(is_young(w, i) & ~is_watched(w, i), 0, part) if without_young else part)
    return as_number(worst)


cdef void correct(Work* w, const vec* factors, vec* d, mask lanes) noexcept nogil:
    """Replace the velocity `d` with the Newton correction to the slope, and apply it in these lanes."""
    cdef vec* slope = implicit_of(w).slope
    cdef long i
    for i in range(STATE):
        d[i] -= slope[i]
    solve(w, factors, d, False)
    for i in range(STATE):
        slope[i] += choose(lanes, d[i], 0)


cdef void solve_stage_tangent(Work* w, const Values* v, long stage) noexcept nogil:
    """The probe iterates until it has converged. Each replay takes as many rounds, so the two gradients agree."""
    cdef Stepper* s = &w.stepper
    cdef Implicit* m = implicit_of(w)
    cdef Values* frame = <Values*>(flat(v) + stage * s.stride)
    cdef const vec* factors = logged_factors(v) if s.replaying else flat(m.matrix)
    cdef vec* a = flat(w.tangents + stage) + ACTIVATIONS
    cdef vec* d = flat(w.tangents + stage) + VELOCITIES
    cdef vec gamma_h = diagonal() * v.h, size, previous = wide(0)
    cdef mask going = less(0, v.h) if s.replaying else s.moving & ~s.diverged
    cdef long i, rounds
    for i in range(STATE):
        m.known[i], m.slope[i] = a[i], d[i]
        a[i] += gamma_h * d[i]
    for rounds in range(1, MOST_ITERATIONS + 1):
        evaluate_tangent(w, v, stage)
        correct(w, factors, d, going)
        for i in range(STATE):
            a[i], d[i] = m.known[i] + gamma_h * m.slope[i], gamma_h * d[i]
        if s.replaying:
            going = going & less(<real>rounds, frame.rounds)
        else:
            frame.rounds = choose(going, <real>rounds, frame.rounds)
            size = probe_error(w, d, a)
            going = going & less(<real>0.03, size * vmin(2 * divide(size, previous), 1))
            previous = size
        if not any_lane(going):
            break
    if not s.replaying:
        s.diverged = s.diverged | going & ~is_tiny(w, v.h)
    copy(d, m.slope, STATE)


cdef vec slope_limit(Work* w, vec gamma_h) noexcept nogil:
    """If a unit is about to leap from almost 0, a root's slope there says nothing of the step, and its rounding would
    swamp the adjoint. So M's largest entries are then left out.
    """
    cdef const vec* y = w.stepper.c.now.y
    cdef mask leaping = no_lanes()
    cdef long i
    for i in range(STATE):
        leaping = leaping | less(<real>1e10 * vabs(y[i]), vabs(gamma_h * flat(w.v)[VELOCITIES + i])) & unequal(y[i], 0)
    return choose(leaping, <real>1e8, REAL_INFINITY)


cdef void factor(Work* w, const Values* v, vec limit) noexcept nogil:
    """Compute the LU factors of M, storing the reciprocals of U's diagonal."""
    cdef Implicit* m = implicit_of(w)
    cdef long i
    jacobian(&w.p, &w.now, v, &m.partials)
    for i in range(STATE):
        m.known[i] = diagonal() * v.h
    hold(w, m.known)
    eliminate_all(w, m, limit)


cdef mask is_amplifying(Work* w, const vec* spans, const vec* sizes) noexcept nogil:
    """Whether, at the step's end, errors could grow e-fold within the units' `spans` S. It overwrites the factors.

    Where small amounts only feed one another, they could exactly if I − S J has a negative pivot. Units with `sizes`
    may also turn about 0, and then the inverse of that matrix takes some of those sizes below 0.
    """
    cdef Implicit* m = implicit_of(w)
    cdef mask found = no_lanes()
    cdef long i
    jacobian(&w.p, &w.now, w.v + IMPLICIT_STAGES - 1, &m.partials)
    copy(m.known, spans, STATE)
    copy(m.slope, sizes, STATE)
    hold(w, m.known)
    eliminate_all(w, m, wide(REAL_INFINITY))
    substitute(m, m.matrix, m.slope)
    for i in range(UNKNOWNS):
        found = found | ~less(0, m.matrix[m.lu_diagonals[i]])
    for i in range(STATE):
        found = found | less(0, sizes[i]) & ~less(0, m.slope[i])
    return found


cdef inline vec entry_of(vec slope, vec limit) noexcept nogil:
    return choose(less(vabs(slope), limit), slope, 0)


cdef inline void solve(Work* w, const vec* factors, vec* x, bint transposed) noexcept nogil:
    """Replace x with M⁻¹ x, or with M⁻ᵀ x if `transposed`. The entries of clamped units are zeroed first."""
    hold(w, x)
    if transposed:
        substitute_transposed(implicit_of(w), factors, x)
    else:
        substitute(implicit_of(w), factors, x)
