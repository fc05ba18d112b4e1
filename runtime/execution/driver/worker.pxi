# One thread's memory, and access to numbers of either precision.

cdef enum:
    MOST_LANES = 16

cdef struct Block:  # the trials that share a vector, one per lane
    int64_t trial[MOST_LANES]
    int64_t member[MOST_LANES]
    int64_t length[MOST_LANES]
    const double* times[MOST_LANES]
    uint64_t keys[MOST_LANES]  # each lane's random key for the noise
    int64_t used  # the number of lanes in use per member
    int64_t shortest
    int64_t longest
    int64_t first  # the samples to run
    int64_t last
    int64_t index
    int64_t batch_number

cdef struct Cursor:  # a stream that varies by sample
    char** now
    char* gathered
    int64_t step

cdef struct Crew:  # what the threads of one call share
    const Call* call
    Job* job  # the job that they run together, or NULL
    int64_t taken  # how many shares of the members have begun
    int64_t returned  # how many helpers have finished
    int64_t stop

cdef struct Worker:
    Kernel kernel
    Crew* crew
    PyThreadState* python  # set on the calling thread, which lets Python handle signals
    int64_t countdown  # how many times `is_stopped` may be asked before it reads the clock
    int64_t patience
    double clock
    double signals_due
    Job* job
    Block block
    Score scores[MOST_LANES]
    int64_t vector  # the size of a vector in bytes
    int64_t meetings
    void* memory  # allocated if the history of the delays outgrows what the caller supplied
    unsigned long long callers_rounding
    int64_t gathered_from
    int64_t gathered_to
    int64_t clocks_shared  # the trials' length, if the gathered clocks can be reused for any block of that length
    int64_t clocks_from
    int64_t clocks_to
    int64_t cursor_count
    # These point into the worker's memory.
    Context* work  # the kernel's memory
    Cursor* cursors  # the first cursor is the clock's
    char** gathered
    char* spare_clock
    char* tape
    char* saved  # checkpoints, or sensitivities
    double* gradients  # the block's gradients of the shared values
    double* row_gradients  # by slot and lane
    double* own_times
    char* prior_memory


ctypedef const int32_t** (*Lend)(int64_t* stop) noexcept nogil


cdef inline double load(bint is_double, const void* values, int64_t n) noexcept nogil:
    return (<const double*>values)[n] if is_double else (<const float*>values)[n]


cdef inline void store(bint is_double, void* values, int64_t n, double value) noexcept nogil:
    if is_double:
        (<double*>values)[n] = value
    else:
        (<float*>values)[n] = <float>value


cdef inline void fill(bint is_double, void* values, int64_t first, int64_t count, double value) noexcept nogil:
    cdef int64_t n
    if is_double:
        for n in range(first, first + count):
            (<double*>values)[n] = value
    else:
        for n in range(first, first + count):
            (<float*>values)[n] = <float>value


cdef inline int64_t real_size(Job* job) noexcept nogil:
    return 8 if job.net.is_double else 4


cdef inline double in_lane(Job* job, Worker* w, int64_t offset, int64_t lane) noexcept nogil:
    return load(job.net.is_double, w.kernel.values, offset * w.kernel.lanes + lane)


cdef inline char* activations(Job* job, Worker* w) noexcept nogil:
    return w.kernel.values + job.net.activations_at * w.vector


cdef inline char* state_of(Job* job, int64_t member) noexcept nogil:
    return job.ensemble.states + (job.now.group + member) * job.ensemble.state_size * real_size(job)


cdef inline int64_t shared_count(Job* job) noexcept nogil:
    """The length of a block's gradient. Masked weights add to its last entry."""
    return job.packing.trained - job.packing.first_shared + 1


cdef inline bint varies(const Stream* stream) noexcept nogil:
    return stream.sample_step or stream.early != NULL


cdef inline bint wants_gradient(Job* job) noexcept nogil:
    return job.task == GRADIENT or job.task == TRAIN


cdef inline int64_t checkpoint_size(Job* job, Worker* w) noexcept nogil:
    return job.net.state * w.vector + w.kernel.control_size


cdef inline int64_t sensitivity_size(Job* job, Worker* w) noexcept nogil:
    return (job.net.state + 2 + w.kernel.carried) * w.vector


cdef void* reserve(char* memory, int64_t* size, int64_t wanted) noexcept nogil:
    cdef int64_t at = size[0]
    size[0] += (wanted + 63) // 64 * 64
    return NULL if memory == NULL else memory + at


cdef int64_t lay_out(Job* job, Worker* w, int64_t history, char* memory, int64_t room) noexcept nogil:
    """Return the number of bytes that a worker needs. If `memory` is given, partition it. The log gets spare room."""
    cdef const Stream* stream
    cdef char* part
    cdef char* absent
    cdef int64_t size = 0, n, kept, taped = 0, saved = 0, own_times = job.bound.samples * (job.bound.step_distance > 0)
    memset(&w.kernel, 0, sizeof(Kernel))
    w.kernel.history, w.cursor_count, w.gathered_to, w.clocks_shared = history, 0, 0, 0
    (<Describe>job.net.describe)(&w.kernel, NULL)
    w.job, w.vector, w.block.index = job, w.kernel.lanes * real_size(job), -1
    if job.net.forward and job.task != SCORE:
        taped, saved = 1, job.packing.direction_count * sensitivity_size(job, w)
    elif wants_gradient(job):
        taped, saved = job.plan.segment, (job.bound.samples // job.plan.segment + 1) * checkpoint_size(job, w)
    w.work = <Context*>(<char*>reserve(memory, &size, w.kernel.skew + w.kernel.size) + w.kernel.skew)
    w.cursors = <Cursor*>reserve(memory, &size, (job.bound.stream_count + 1) * sizeof(Cursor))
    w.gathered = <char**>reserve(memory, &size, job.bound.stream_count * sizeof(char*))
    w.spare_clock = <char*>reserve(memory, &size, CLOCK_FIELDS * w.vector)
    w.tape = <char*>reserve(memory, &size, taped * job.net.taped * w.vector)
    w.saved = <char*>reserve(memory, &size, saved)
    w.gradients = <double*>reserve(memory, &size, wants_gradient(job) * job.plan.together * shared_count(job) * 8)
    w.row_gradients = <double*>reserve(memory, &size, job.bound.row_slot_count * w.kernel.lanes * 8)
    w.own_times = <double*>reserve(memory, &size, own_times * w.kernel.lanes * 8)
    w.prior_memory = <char*>reserve(memory, &size, memory_for_priors(job))
    absent = <char*>reserve(memory, &size, job.bound.absent_units * w.vector)
    part = <char*>reserve(memory, &size, job.plan.segment * w.kernel.clock_fields * w.vector)
    if memory != NULL:
        memset(w.work, 0, w.kernel.size)
        (<Describe>job.net.describe)(&w.kernel, w.work)
        w.work.starts = job.bound.streams + job.bound.stream_count - job.bound.variables
        w.work.clamps = w.work.starts - job.bound.variables if job.bound.clamped else NULL
        w.work.tables, w.work.is_stopped = job.net.tables, is_stopped
        w.work.rtol, w.work.atol, w.work.max_step = job.net.rtol, job.net.atol, job.net.max_step
        w.work.history, w.work.by_samples, w.work.reader = history, job.net.by_samples, w
        w.work.probing, w.work.lossless, w.work.lend = not job.net.values_only, job.net.lossless, lend
        w.work.keys = &w.block.keys[0] if job.net.noisy else NULL
        add_cursor(w, w.kernel.now, part, w.kernel.clock_fields)
        fill(job.net.is_double, absent, 0, job.bound.absent_units * w.kernel.lanes, NAN)
    for n in range(job.bound.stream_count):
        stream, part = job.bound.streams + n, absent
        if stream.values != NULL:
            kept = job.plan.segment if varies(stream) else 1
            part = <char*>reserve(memory, &size, kept * stream.units * w.vector)
        if memory != NULL:
            w.gathered[n] = w.kernel.now[n + 1] = part
            if varies(stream):
                add_cursor(w, w.kernel.now + n + 1, part, stream.units)
    if memory != NULL:
        w.work.log, w.work.log_size, w.work.most_logged = memory + size, room - size, job.net.most_logged
        w.work.budget = job.plan.budget
    return size + taped * w.kernel.logged


cdef void add_cursor(Worker* w, char** now, char* gathered, int64_t units) noexcept nogil:
    cdef Cursor* cursor = w.cursors + w.cursor_count
    cursor.now, cursor.gathered, cursor.step = now, gathered, units * w.vector
    w.cursor_count += 1


cdef const int32_t** lend(void* worker) noexcept nogil:
    """Ask Python for the implicit method, which it may have to build."""
    cdef Worker* w = <Worker*>worker
    cdef const int32_t** loan
    leave_kernel(w.callers_rounding)
    loan = NULL if peek(&w.crew.stop) else (<Lend>w.job.net.lend)(&w.crew.stop)
    enter_kernel()
    return loan


cdef void release(Worker* w) noexcept nogil:
    if w.kernel.release != NULL:
        w.kernel.release(w.work)
    free(w.memory)
    w.memory = NULL


cdef bint grow_history(Job* job, Worker* w) noexcept nogil:
    """If a delay looked back over more steps than are kept, move to memory that keeps more. Return whether it did."""
    cdef Worker measuring
    cdef int64_t n, size, history = 2 * w.kernel.history
    cdef bint forgotten = False
    cdef void* memory
    for n in range(w.kernel.lanes if history else 0):
        forgotten |= load(job.net.is_double, w.kernel.control, w.kernel.lanes + n) == <double>FORGOTTEN
    size = lay_out(job, &measuring, history, NULL, 0) if forgotten else 0
    memory = malloc(size + 64) if forgotten and size <= job.net.most_logged else NULL
    if memory == NULL:
        return False
    release(w)
    w.memory = memory
    lay_out(job, w, history, <char*>((<size_t>memory + 63) // 64 * 64), size)
    load_weights(job, w)
    w.kernel.give_credit(w.work)
    return True


cdef bint is_solved(Job* job, Worker* w) noexcept nogil:
    """Called after a block's first run. If it returns False, the block begins again."""
    return w.kernel.review == NULL or is_stopped(w) or not (grow_history(job, w) or w.kernel.review(w.work))
