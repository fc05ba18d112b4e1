# Advances from one sample to the next in SUBSTEPS equal steps, for networks whose state never jumps.

cdef enum:
    RECORDED = STAGES  # the number of frames that are written to the tape at a time
    FRAMES = STAGES
    TANGENT_FRAMES = 0

cdef struct Stepper:
    char nothing

include "sample.pxi"


cdef inline void set_time(Work* w, Values* frame, vec elapsed) noexcept nogil:
    frame.t = w.now.clock.t + elapsed
    frame.t_switch = frame.t + w.now.clock.margin


cdef void evaluate(Work* w, long stage) noexcept nogil:
    dynamics(&w.p, &w.now, w.v + stage)
    hold(w, flat(w.v + stage) + VELOCITIES)


cdef inline void arrive(Work* w, int32_t requests) noexcept nogil:
    set_time(w, w.v, wide(0))
    evaluate(w, 0)


cdef inline void advance(Work* w, int32_t requests) noexcept nogil:
    """The first step reuses the evaluation of the dynamics that `arrive` made at the sample."""
    cdef long n
    for n in range(SUBSTEPS):
        if n:
            if is_stopped(w):
                return
            set_time(w, w.v, <real>n * w.now.clock.h)
            evaluate(w, 0)
        draw(w, n)
        step(w, &w.p, &w.now, w.v)


cdef inline void begin_stepping(Work* w) noexcept nogil: pass
cdef inline void prepare_stepping(Work* w) noexcept nogil: pass
cdef inline void implicit_method(void* work, long request, const void* argument) noexcept nogil: pass


cdef inline void describe_stepping(Kernel* kernel, Work* w) noexcept nogil:
    kernel.clock_fields = CLOCK_ONWARD
