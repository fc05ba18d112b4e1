# The tangent of even_steps.pxi.

ctypedef Parameters ParameterTangents

include "even_steps.pxi"
include "forward.pxi"


cdef void evaluate_tangent(Work* w, const Values* v, long stage) noexcept nogil:
    velocity_tangent(w, taped(v, stage), w.derivatives + stage)


cdef inline void arrive_tangent(Work* w, const Values* v, vec* carried, int32_t requests) noexcept nogil:
    evaluate_tangent(w, v, 0)


cdef inline void advance_tangent(Work* w, const Values* v, vec* carried) noexcept nogil:
    cdef long n
    for n in range(SUBSTEPS):
        if n:
            if is_stopped(w):
                return
            evaluate_tangent(w, taped(v, n * STAGES), 0)
        step_tangent(w, &w.p, &w.now, taped(v, n * STAGES), &w.p_dot, w.derivatives)
