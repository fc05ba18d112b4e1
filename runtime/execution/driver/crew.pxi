# The threads and the memory that run a call's job. Both are kept for the next call.

cdef enum:
    MOST_HELPERS = 256
    MOST_KEPT = 256 << 20  # larger arenas go back to the system
    IDLE_MICROSECONDS = 200_000  # a helper ends after waiting this long for work

cdef enum:
    ABSENT
    IDLE
    BUSY

cdef struct Helper:
    int64_t state
    void* alarm  # a lock that is released to wake the thread
    Crew* crew
    int64_t number
    int64_t* arena

cdef Helper helpers[MOST_HELPERS]
cdef int64_t spare_arenas[MOST_HELPERS]  # their addresses. An arena begins with its size.


cdef inline bint is_stopped(void* worker) noexcept nogil:
    cdef Worker* w = <Worker*>worker
    w.countdown -= 1
    if w.countdown < 0:
        watch_signals(w)
    return peek(&w.crew.stop)


cdef void watch_signals(Worker* w) noexcept nogil:
    """Read the clock about once a millisecond, and let Python run its signal handlers twenty times a second."""
    cdef double now = seconds()
    w.countdown = w.patience = min(4 * w.patience + 3, 1023) if now - w.clock < 2.5e-4 else w.patience // 2
    w.clock = now
    if w.signals_due == 0:
        w.signals_due = now + 0.05
    if w.python != NULL and now > w.signals_due and not peek(&w.crew.stop):
        leave_kernel(w.callers_rounding)
        PyEval_RestoreThread(w.python)
        if PyErr_CheckSignals():
            bump(&w.crew.stop)
        PyEval_SaveThread()
        enter_kernel()
        w.signals_due = 0


cdef void wait_for(Worker* w, const int64_t* counter, int64_t least) noexcept nogil:
    cdef int64_t spins = 0
    while peek(counter) < least:
        spins += 1
        back_off(spins)
        is_stopped(w)


cdef int64_t* take_arena(int64_t size) noexcept nogil:
    cdef int64_t* arena
    cdef int64_t n, spare
    for n in range(MOST_HELPERS):
        spare = peek(&spare_arenas[n])
        if spare and swap(&spare_arenas[n], spare, 0):
            if (<int64_t*>spare)[0] >= size:
                return <int64_t*>spare
            free(<void*>spare)
            break
    arena = <int64_t*>malloc(size + 64)
    if arena != NULL:
        arena[0] = size
    return arena


cdef void keep_arena(int64_t* arena, int64_t wanted) noexcept nogil:
    """Keep an arena for the next call. If the log outgrew it, keep one of the `wanted` size instead."""
    cdef int64_t n
    if arena[0] < wanted <= MOST_KEPT:
        free(arena)
        arena = take_arena(wanted)
    for n in range(MOST_HELPERS if arena != NULL and arena[0] <= MOST_KEPT else 0):
        if swap(&spare_arenas[n], 0, <int64_t>arena):
            return
    free(arena)


cdef Helper* hire(int64_t memory) noexcept nogil:
    """Reserve a helper and its memory. Return NULL if either is refused: fewer threads give the same result."""
    cdef Helper* helper
    cdef int64_t* arena = take_arena(memory)
    cdef int64_t n
    for n in range(MOST_HELPERS if arena != NULL else 0):
        helper = &helpers[n]
        if not swap(&helper.state, IDLE, BUSY):
            if not swap(&helper.state, ABSENT, BUSY):
                continue
            if helper.alarm == NULL:
                helper.alarm = PyThread_allocate_lock()
            if helper.alarm != NULL:
                PyThread_acquire_lock_timed(helper.alarm, 0, False)
            if helper.alarm == NULL or not start_thread(serve, helper):
                swap(&helper.state, BUSY, ABSENT)
                break
        helper.arena = arena
        return helper
    free(arena)
    return NULL


cdef void* serve(void* own) noexcept nogil:
    cdef Helper* helper = <Helper*>own
    cdef Crew* crew
    cdef Worker w
    while True:
        if PyThread_acquire_lock_timed(helper.alarm, IDLE_MICROSECONDS, False):
            crew = helper.crew
            join(&w, crew, NULL)
            work(&w, helper.number, helper.arena)
            swap(&helper.state, BUSY, IDLE)
            bump(&crew.returned)
        elif swap(&helper.state, IDLE, ABSENT):
            return NULL


cdef void join(Worker* w, Crew* crew, PyThreadState* python) noexcept nogil:
    memset(w, 0, sizeof(Worker))
    w.crew, w.python, w.callers_rounding = crew, python, enter_kernel()


cdef Job* take_share(Job* own, const Call* call, int64_t index) noexcept nogil:
    """A job's progress is kept in a copy, so that it can be run again."""
    cdef int64_t row = index * call.job.plan.together
    own[0] = call.job[0]
    own.now.group = index * call.share
    own.ensemble.member_count = min(own.ensemble.member_count, own.now.group + call.share)
    if row:
        own.results.scores += row
        own.results.gradients += row * (own.packing.trained + 1)
        own.training.order += row * own.bound.trials * (own.training.order != NULL)
    return own


cdef void work(Worker* w, int64_t number, int64_t* arena) noexcept nogil:
    """Take part in the crew's job, or else take shares of the members until none is left."""
    cdef Crew* crew = w.crew
    cdef Job own
    cdef Job* job = crew.job
    cdef int64_t index, size, wanted = 0
    while True:
        if crew.job == NULL:
            index = bump(&crew.taken) - 1
            if index * crew.call.share >= crew.call.job.ensemble.member_count or peek(&crew.stop):
                break
            job = take_share(&own, crew.call, index)
        size = lay_out(job, w, job.bound.history, <char*>((<size_t>arena + 64) // 64 * 64), arena[0])
        if job == &own or number == 0:
            lead(job, w)
        else:
            assist(job, w, number)
        if not <char*>arena < w.work.log <= <char*>arena + 64 + arena[0]:
            wanted = size + w.work.log_size
        release(w)
        if job != &own:
            break
    keep_arena(arena, wanted)


cdef bint run_job(const Call* call, PyThreadState* python) noexcept nogil:
    """Run the call's job on this thread and its helpers. Return False if it was stopped, or had no memory."""
    cdef Helper* hired[MOST_HELPERS]
    cdef Crew crew = Crew(call, NULL, 0, 0, 0)
    cdef Worker w
    cdef Job shared
    cdef int64_t n, count = 0, memory = lay_out(call.job, &w, call.job.bound.history, NULL, 0)
    cdef int64_t* arena = take_arena(memory)
    if arena == NULL:
        return False
    while count < call.threads - 1:
        hired[count] = hire(memory)
        if hired[count] == NULL:
            break
        count += 1
    if call.share >= call.job.ensemble.member_count:
        crew.job = take_share(&shared, call, 0)
        shared.now.helpers = count
    for n in range(count):
        hired[n].crew, hired[n].number = &crew, n + 1
        PyThread_release_lock(hired[n].alarm)
    join(&w, &crew, python)
    work(&w, 0, arena)
    wait_for(&w, &crew.returned, count)
    leave_kernel(w.callers_rounding)
    return not crew.stop
