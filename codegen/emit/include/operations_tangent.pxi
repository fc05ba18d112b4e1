# The tangent of operations.pxi. It replays the log of one sample from its start.

ctypedef Parameters ParameterTangents

include "operations.pxi"
include "forward.pxi"


cdef void arrive_tangent(Work* w, const Values* v, vec* vectors, int32_t requests) noexcept nogil:
    """The values have already advanced to the next sample, so rewind the delays' ring. The replay advances it again."""
    cdef const Entry* entry
    cdef int64_t at = w.stepper.top if w.stepper.end and REMEMBERED > 0 else 0
    while at:  # the first entry is the mark
        entry = <const Entry*>(w.context.log + at)
        if entry.operation == REMEMBER:
            wind(w, entry.lanes, <Node*>(entry + 1), True)
        at = entry.previous
    if AT_START and w.stepper.opening:
        replay(w, vectors, 0, w.stepper.opening)
    if only_observes(requests):
        observe_tangent(&w.p, &w.now, v, &w.p_dot, w.derivatives)
    else:
        w.stepper.direction, w.stepper.remembered = &w.p_dot, vectors + CARRIED
        recall_tangent(w, v, w.derivatives)
        velocity_tangent(w, v, w.derivatives)


cdef inline void advance_tangent(Work* w, const Values* v, vec* vectors) noexcept nogil:
    replay(w, vectors, w.stepper.opening, w.stepper.end)


cdef void replay(Work* w, vec* vectors, int64_t at, int64_t end) noexcept nogil:
    cdef Stepper* s = &w.stepper
    cdef Carried* carried = <Carried*>vectors
    cdef vec* activations = flat(w.derivatives) + ACTIVATIONS
    cdef const Entry* entry
    cdef Node* node
    cdef vec* sent = vectors + CARRIED + w.context.history * NODES * REMEMBERED
    s.direction, s.stride, s.remembered, s.replaying = &w.p_dot, LOGGED, vectors + CARRIED, True
    while at < end and not is_stopped(w):
        entry = <const Entry*>(w.context.log + at)
        if entry.operation == RESTART:
            restart(carried, activations, entry.lanes)
        elif entry.operation == INTERPOLATE:
            interpolate(activations, carried, entry.lanes, entry.theta)
        elif entry.operation == REMEMBER:
            node = <Node*>(entry + 1)
            node_tangent(w, entry.lanes, node.number, entry.theta, <const Values*>(node + 1), carried)
            wind(w, entry.lanes, node, False)
        elif entry.operation == ARRIVAL:
            arrival_tangent(w, entry.place, entry.lanes, entry.theta, flat(entry + 1), carried)
        elif ROUTES > 0 and (entry.operation == SEND or entry.operation == INHERIT):
            flight_tangent(entry.operation, entry.lanes, entry.theta, sent + entry.place, entry.unit, carried)
        elif entry.operation != MARK:
            if ROUTES > 0 and entry.operation == DELIVER:
                recall_arrivals(w, entry, sent)
            operation_tangent(w, entry.operation, logged_frame(entry), carried)
            store_outputs(w, entry.operation, w.tangents, carried, entry.lanes, False)
        at += entry.size
