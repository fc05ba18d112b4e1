# At an equilibrium the state has no error, although its sensitivities still change. Where derivatives are wanted, the
# tolerance therefore also applies to one tangent, called the probe, whose direction perturbs every parameter.

ctypedef Parameters Probe


cdef inline real scattered(long n) noexcept nogil:
    """Quasi-random numbers of either sign and of size 0.5 to 1.5, so that the probe's components do not cancel."""
    cdef double size = n * 0.6180339887498949, sign = n * 0.7548776662466927  # whose fractions count: fmod is slow
    return <real>((0.5 + (size - <int64_t>size)) * (1 if sign - <int64_t>sign < 0.5 else -1))


cdef inline long first_unit(Work* w, long variable) noexcept nogil:
    return variable if VARIABLES == STATE else w.p.firsts[variable]


cdef void prepare_stepping(Work* w) noexcept nogil:
    cdef const real* values = <const real*>&w.p
    cdef real* probe = <real*>&w.stepper.probe
    cdef long slot, n, width, at = 0
    if not w.context.probing:
        return
    for slot in range(ROWS + SLOTS):
        width, at = LANES if slot < ROWS else WEIGHT_LANES, FIRST_WEIGHT * LANES if slot == ROWS else at
        for n in range(at, at + width):
            probe[n] = scattered(slot) * (values[n] if values[n] else 1)
        at += width
    prepare_tangent(&w.p, &w.stepper.probe)


cdef inline real least_perturbation(Work* w) noexcept nogil:
    return w.context.atol / w.context.rtol if w.context.atol else rounding() * rounding() * rounding()


cdef void begin_probe(Work* w) noexcept nogil:
    start_tangent(&w.p, &w.now, w.v, &w.stepper.probe, w.tangents)
    copy(w.stepper.c.probe.y, flat(w.tangents) + STARTS, STATE)
    copy(w.stepper.c.now.y, flat(w.v) + ACTIVATIONS, STATE)
    perturb_state(w, ~no_lanes())


cdef void perturb_state(Work* w, mask lanes) noexcept nogil:
    """The probe also perturbs the initial state, for the gradient of model.vjp, and so that no mode is unseen.

    Its numbers differ from the parameters', or it might point along an equilibrium and have no error to control.
    An initial value of 0 gets a perturbation that is too small to mask the others.
    """
    cdef vec size
    cdef long i, n
    for i in range(STATE):
        size = choose(equal(w.stepper.c.now.y[i], 0), least_perturbation(w), w.stepper.c.now.y[i])
        w.stepper.c.probe.y[i] += choose(lanes, scattered(ROWS + SLOTS + i) * size, 0)
    for n in range(VARIABLES):
        w.stepper.c.probe_peaks[n] = probe_peak(w, n, w.stepper.c.probe.y)


cdef void renew_probe(Work* w, mask lanes) noexcept nogil:
    """The sensitivity to each sample of an input is a new transient, so the probe begins one at every sample."""
    cdef Control* c = &w.stepper.c
    cdef vec size
    cdef long n, i
    for n in range(VARIABLES):
        size = vmax(c.probe_peaks[n] * <real>0.6, least_perturbation(w))
        for i in range(first_unit(w, n), first_unit(w, n + 1)):
            c.probe.y[i] = choose(lanes, scattered(ROWS + SLOTS + i + STATE * (w.context.sample % 64)) * size, c.probe.y[i])


cdef void push_probe(Work* w, long operation) noexcept nogil:
    cdef Stepper* s = &w.stepper
    s.direction, s.stride, s.remembered, s.replaying = &s.probe, VALUES, ring(w, OF_PROBE), False
    operation_tangent(w, operation, w.v, &s.c.probe)
    clear(w.now.taps.derivatives, WINDOW)  # the adjoint adds to these, also after a replay from a checkpoint


cdef void remember_probe(Work* w, mask lanes, long node, vec theta) noexcept nogil:
    w.stepper.direction, w.stepper.remembered = &w.stepper.probe, ring(w, OF_PROBE)
    node_tangent(w, lanes, node, theta, w.v, &w.stepper.c.probe)


cdef void keep_probe(Work* w, long operation, mask lanes) noexcept nogil:
    """Commit the probe. In a chaotic run it may overflow, and it then restarts from zero."""
    cdef Control* c = &w.stepper.c
    cdef mask broken
    cdef vec stir
    cdef long n, i
    store_outputs(w, operation, w.tangents, &c.probe, lanes, False)
    broken = broken_lanes(c.probe.y, STATE)
    for i in range(STATE if any_lane(broken) else 0):
        c.probe.y[i] = choose(broken, 0, c.probe.y[i])
    for n in range(VARIABLES):
        c.probe_peaks[n] = choose(broken, 0, choose(lanes, probe_peak(w, n, c.probe.y), c.probe_peaks[n]))
        # At exact rest, a mode in which the steps are unstable would not grow, though its adjoint would. So stir them all.
        for i in range(first_unit(w, n), first_unit(w, n + 1)):
            stir = c.probe_peaks[n] if VARIABLES == STATE else at_most(own_scale(w, i, wide(0)), c.probe_peaks[n])
            c.probe.y[i] += choose(lanes, <real>(2e-4 * w.context.rtol * (i % 7 + 1)) * stir, 0)


cdef inline vec probe_peak(Work* w, long variable, const vec* probe) noexcept nogil:
    """The probe's scale for a state variable: its largest magnitude so far in any of the units."""
    cdef magnitude peak = magnitude_of(w.stepper.c.probe_peaks[variable])
    cdef long i
    for i in range(first_unit(w, variable), first_unit(w, variable + 1)):
        peak = largest(peak, probe[i])
    return as_number(peak)


cdef inline vec own_scale(Work* w, long i, vec after) noexcept nogil:
    """The probe's scale for one unit of several, so that a trace unit does not hide behind the others."""
    cdef Control* c = &w.stepper.c
    return at_least(at_least(c.peaks[i], vabs(c.now.y[i])), at_least(vabs(c.probe.y[i]), vabs(after)))


cdef vec probe_error(Work* w, const vec* errors, const vec* after) noexcept nogil:
    """The probe's largest error, as a multiple of what it is allowed."""
    cdef magnitude worst = magnitude_of(wide(0))
    cdef vec peak, own
    cdef long n, i
    for n in range(VARIABLES):
        peak = probe_peak(w, n, after)
        for i in range(first_unit(w, n), first_unit(w, n + 1)):
            own = peak
            if VARIABLES < STATE and w.context.atol == 0:
                own = choose(is_young(w, i), peak, at_most(30 * own_scale(w, i, after[i]), peak))
            own = <real>w.context.atol + <real>(10 * w.context.rtol) * own + w.stepper.slack[i]
            worst = largest(worst, divide(errors[i], own))
    return choose(not_finite(as_number(worst)), 0, as_number(worst))
