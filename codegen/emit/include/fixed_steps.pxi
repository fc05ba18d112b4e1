# The operations of a fixed-step solver. Event conditions are tested after each step.

ctypedef char Probe  # only error control needs a probe


cdef vec take_steps(Work* w, mask lanes) noexcept nogil:
    cdef Control* c = &w.stepper.c
    cdef mask moving = lanes & less(0, w.now.clock.h)
    cdef vec until
    cdef long n
    for n in range(SUBSTEPS):
        if is_stopped(w):
            break
        if REMEMBERED > 0 and not steps_join(w):
            store_node(w, moving, 0, wide(1), c.reach, NULL)
        set_out(w, TAKE_STEP)
        w.v.h = w.now.clock.h
        draw(w, n)
        step(w, &w.p, &w.now, w.v)
        commit(w, TAKE_STEP, lanes)
        if REMEMBERED > 0:
            store_step(w, moving, 1, w.now.clock.h)
        c.reach = <real>(n + 1) * w.now.clock.h
        if EVENTS > 0:
            test_conditions(w)
            # With a surrogate gradient, units that do not fire have a nonzero derivative too.
            if any_lane(note_firing(w, lanes)) or SURROGATES:
                fire(w, lanes)
        if ROUTES > 0:  # a delay is rounded to the nearest step
            until = c.reach + <real>0.499 * w.now.clock.h
            if any_lane(lanes & less_equal(c.next_due, until)):
                land(w, lanes & onward(w), until)
                jump(w, DELIVER, lanes)
    c.reach = wide(0)
    return wide(1)


cdef void test_conditions(Work* w) noexcept nogil:
    stand(w, w.v)
    conditions(&w.p, &w.now, w.v)


cdef void test_afresh(Work* w, mask lanes) noexcept nogil:
    """Test the conditions where the state has been set, so that no Mod counts as having wrapped round."""
    test_conditions(w)
    if WRAPPING > 0:
        note_wraps(w, lanes)
        test_conditions(w)


cdef void note_first_conditions(Work* w) noexcept nogil:
    """Record which conditions hold at the start, so that their events do not fire then."""
    test_afresh(w, ~no_lanes())
    copy(w.stepper.c.held, flat(w.v) + HOLDS, EVENTS)


cdef inline void prepare_stepping(Work* w) noexcept nogil: pass
cdef inline void step_again(Work* w, const Entry* entry) noexcept nogil: pass
cdef inline void begin_control(Work* w) noexcept nogil: pass
cdef inline void call_implicit(Work* w, long request, const void* argument) noexcept nogil: pass
cdef inline void give_credit(void* work) noexcept nogil: pass
cdef inline bint review(void* work) noexcept nogil: return False
cdef inline void push_probe(Work* w, long operation) noexcept nogil: pass
cdef inline void remember_probe(Work* w, mask lanes, long node, vec theta) noexcept nogil: pass
cdef inline void keep_probe(Work* w, long operation, mask lanes) noexcept nogil: pass
