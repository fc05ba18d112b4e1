# The adjoint of an implicit stage, which runs the rounds of its tangent backward.


cdef void solve_stage_adjoint(Work* w, const Values* v, long stage) noexcept nogil:
    cdef Implicit* m = implicit_of(w)
    cdef vec* bar = flat(w.derivatives + stage)
    cdef vec gamma_h = diagonal() * v.h
    cdef mask going = less(0, v.h)
    cdef long i, rounds = 0
    if refactors() and stage == IMPLICIT_STAGES - 1:
        recall(w, v, False)
        factor(w, v, logged_factors(v)[0])
    recall(w, taped(v, stage), False)
    for i in range(STATE):
        m.known[i], m.slope[i] = bar[ACTIVATIONS + i], bar[VELOCITIES + i]
    while any_lane(going):
        clear(bar, VALUES * (rounds > 0))
        for i in range(STATE):
            bar[ACTIVATIONS + i], bar[VELOCITIES + i] = wide(0), choose(going, m.slope[i], 0)
        solve(w, flat(m.matrix) if refactors() else logged_factors(v), bar + VELOCITIES, True)
        for i in range(STATE):
            m.slope[i] -= bar[VELOCITIES + i]
        stage_adjoint(w, v, stage)
        for i in range(STATE):
            m.known[i] += bar[ACTIVATIONS + i]
            m.slope[i] += gamma_h * bar[ACTIVATIONS + i]
        rounds += 1
        going = going & less(<real>rounds, taped(v, stage).rounds)
    copy(bar + ACTIVATIONS, m.known, STATE)
    copy(bar + VELOCITIES, m.slope, STATE)  # that of the prediction
    if stage == 1:
        recall(w, v, False)
