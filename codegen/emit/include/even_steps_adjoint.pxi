# The adjoint of even_steps.pxi.

ctypedef char ParameterTangents  # this kernel has none

include "even_steps.pxi"
include "adjoint.pxi"


cdef void evaluate_adjoint(Work* w, const Values* v, long stage) noexcept nogil:
    velocity_adjoint(w, taped(v, stage), w.derivatives + stage)


cdef inline void advance_adjoint(Work* w, const Values* v) noexcept nogil:
    cdef long n
    for n in range(SUBSTEPS - 1, -1, -1):
        step_adjoint(w, &w.p, &w.now, taped(v, n * STAGES), w.derivatives, &w.g)
        if n:
            if is_stopped(w):
                return
            evaluate_adjoint(w, taped(v, n * STAGES), 0)


cdef inline void arrive_adjoint(Work* w, const Values* v, int32_t requests) noexcept nogil:
    evaluate_adjoint(w, v, 0)


cdef inline void before_arrive_adjoint(Work* w, const Values* v, int32_t requests) noexcept nogil: pass
cdef inline void opening_adjoint(Work* w, const Values* v) noexcept nogil: pass
cdef inline void begin_sweep_back(Work* w) noexcept nogil: pass
