# Keeps the log within the memory budget, however many steps lie between two samples. The driver's own checkpoints are
# at samples.
#
# Once the log is nearly full, a stretch of steps is logged only as a checkpoint. When the adjoint comes to that entry,
# it takes those steps again, and they are logged in its place.


cdef void step_within_budget(Work* w) noexcept nogil:
    cdef char* tape = w.context.tape
    cdef vec attempts = wide(0)
    cdef int64_t excess, stretch = 2  # a checkpoint is as large as a step or two
    while step_on(w, &attempts, stretch):
        w.context.tape, excess = tape, w.stepper.end - w.context.budget // 4 * 3
        # If the checkpoints themselves fill the budget, stretches grow, and memory goes as the root of the steps.
        stretch = 16 + max(w.context.budget // 8, excess) // (bytes_a_step() + w.stepper.factor_count * sizeof(vec))
        if excess > 0:
            log_checkpoint(w, attempts, stretch)
            w.context.tape = NULL
    w.context.tape = tape


cdef void log_checkpoint(Work* w, vec attempts, int64_t stretch) noexcept nogil:
    cdef Clock* clock = <Clock*>log_entry(w, CHECKPOINT, ~no_lanes(), attempts)
    if clock != NULL:
        (<Entry*>clock - 1).place = stretch
        clock[0] = w.now.clock[0]  # a run to rest has a clock of its own
        memmove(clock + 1, &w.stepper.c, control_size(w.context.history))


cdef void step_again(Work* w, const Entry* entry) noexcept nogil:
    cdef const Clock* given = w.now.clock
    cdef Clock clock = (<const Clock*>(entry + 1))[0]
    cdef vec attempts = entry.theta
    memmove(&w.stepper.c, <const Clock*>(entry + 1) + 1, control_size(w.context.history))
    w.now.clock = &clock
    step_on(w, &attempts, entry.place)
    w.now.clock = given
    if any_lane(equal(w.stepper.c.failure, <real>OUT_OF_MEMORY)):
        w.stepper.derivative.y[0] = wide(REAL_NAN)
