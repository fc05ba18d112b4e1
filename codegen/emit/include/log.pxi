# The log of a run's operations, which the adjoint and the tangent replay. It is kept only while there is a tape.

from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memmove

cdef extern from "pages.h" nogil:
    void prefer_large_pages(char*, int64_t)

cdef struct Entry:  # the header of a log entry, which its frames follow
    mask lanes
    vec theta
    int64_t operation
    int64_t previous
    int64_t size
    int64_t place  # an ARRIVAL's tap, whose places are in `theta`; a flight's slot; or a number of arrivals or attempts
    int64_t unit  # that sends a flight


cdef inline void log_operation(Work* w, long operation, mask lanes, vec theta) noexcept nogil:
    if w.context.tape != NULL:
        log_entry(w, operation, lanes, theta)


cdef void log_frames(Work* w, long operation, mask lanes) noexcept nogil:
    """Log an operation with its frames. The other lanes are logged as taking a step of size 0."""
    cdef vec* kept
    cdef Entry* entry
    cdef long n, i, stages = IMPLICIT_STAGES if operation == IMPLICIT_STEP else STAGES
    if w.context.tape != NULL:
        kept = log_entry(w, operation, lanes, wide(0))
        if kept != NULL and not is_step(operation):
            copy(kept, flat(w.v), KEPT_OUTSIDE_STEPS)
        elif kept != NULL:
            w.v.h = choose(lanes, w.v.h, 0)
            for n in range(stages):
                for i in range(LOGGED):
                    kept[n * LOGGED + i] = choose(lanes, flat(w.v + n)[FIRST_LOGGED + i], flat(w.v)[FIRST_LOGGED + i])
            for i in range(w.stepper.factor_count if operation == IMPLICIT_STEP else 0):
                kept[stages * LOGGED + i] = choose(lanes, w.stepper.factors[i], 0)
        if ROUTES > 0 and operation == DELIVER and kept != NULL:
            entry = <Entry*>kept - 1
            entry.place = w.now.arrival_count
            memmove(<char*>entry + entry_size(DELIVER), w.now.arrivals, entry.place * sizeof(Arrival))
        if IN_PLACE and kept != NULL:
            log_overwritten(w, kept, FIRST_LOGGED * is_step(operation), KEPT if is_step(operation) else KEPT_OUTSIDE_STEPS)


cdef inline void log_overwritten(Work* w, vec* kept, long first, long end) noexcept nogil:
    """Put back the activations from before the operation, if they are among the values from `first` to `end`."""
    if first <= ACTIVATIONS < end:
        copy(kept + ACTIVATIONS - first, w.stepper.c.now.y, STATE)


cdef inline const Values* logged_frame(const Entry* entry) noexcept nogil:
    """The first frame. A step's entry lacks the values before FIRST_LOGGED."""
    return <const Values*>(flat(entry + 1) - FIRST_LOGGED * is_step(entry.operation))


cdef inline const vec* logged_factors(const Values* v) noexcept nogil:
    return flat(v) + FIRST_LOGGED + IMPLICIT_STAGES * LOGGED


cdef void log_arrival(Work* w, long tap, mask lanes, const vec* change) noexcept nogil:
    cdef vec* kept = log_entry(w, ARRIVAL, lanes, w.now.taps.places[tap]) if w.context.tape != NULL else NULL
    if kept != NULL:
        (<Entry*>kept - 1).place = tap
        copy(kept, change, STATE)


cdef void log_node(Work* w, mask lanes, vec theta) noexcept nogil:
    """Log the node that storing has just pushed out of the ring, and the frame that the new one came from."""
    cdef Node* node
    if w.context.tape != NULL:
        node = <Node*>log_entry(w, REMEMBER, lanes, theta)
        if node != NULL:
            node[0] = w.stepper.node
            copy(flat(node + 1), flat(w.v), KEPT_OUTSIDE_STEPS)


cdef inline int64_t entry_size(long operation) noexcept nogil:
    """The size of an entry in bytes, without the factors of an implicit step, a list of arrivals or a checkpoint."""
    cdef int64_t vectors = (STAGES if operation == TAKE_STEP else IMPLICIT_STAGES) * LOGGED
    if not is_step(operation):
        vectors = STATE if operation == ARRIVAL else KEPT_OUTSIDE_STEPS * (operation >= IMPULSE)
    return (sizeof(Entry) + sizeof(Node) * (operation == REMEMBER) + vectors * sizeof(vec) + 63) // 64 * 64


cdef inline int64_t bytes_a_step() noexcept nogil:
    """The bytes that an explicit step adds to the log."""
    return entry_size(TAKE_STEP) + NODES * entry_size(REMEMBER) * (TAPS > 0)


cdef vec* log_entry(Work* w, long operation, mask lanes, vec theta) noexcept nogil:
    """Append an entry to the log, and return the space for its values, or NULL if memory has run out."""
    cdef Stepper* s = &w.stepper
    cdef int64_t size = entry_size(operation)
    cdef Entry* entry
    if operation == IMPLICIT_STEP:
        size += (s.factor_count * sizeof(vec) + 63) // 64 * 64
    if operation == CHECKPOINT:
        size += (sizeof(Clock) + control_size(w.context.history) + 63) // 64 * 64
    if ROUTES > 0 and operation == DELIVER:
        size += (w.now.arrival_count * sizeof(Arrival) + 63) // 64 * 64
    if s.end + size > w.context.log_size and not grow_log(w, (s.end + size) // 2 * 3):
        fail(w, ~no_lanes(), OUT_OF_MEMORY)
        return NULL
    entry = <Entry*>(w.context.log + s.end)
    entry.lanes, entry.theta, entry.operation, entry.previous, entry.size = lanes, theta, operation, s.top, size
    s.top, s.end = s.end, s.end + size
    return flat(entry + 1)


cdef bint grow_log(Work* w, int64_t size) noexcept nogil:
    """A large block grows in place, without a copy. The log moves only if that changes its alignment."""
    cdef Stepper* s = &w.stepper
    cdef int64_t offset = w.context.log - <char*>s.memory if s.memory != NULL else 0
    cdef char* memory = <char*>realloc(s.memory, size + 64) if size <= w.context.most_logged else NULL
    cdef char* log = <char*>((<size_t>memory + 63) // 64 * 64)
    if memory == NULL:
        return False
    prefer_large_pages(memory, size + 64)
    if s.memory == NULL or log != memory + offset:
        memmove(log, w.context.log if s.memory == NULL else memory + offset, s.end)
    s.memory, w.context.log, w.context.log_size = memory, log, size
    return True


cdef void release(void* work) noexcept nogil:
    free((<Work*>work).stepper.memory)
    free((<Work*>work).stepper.implicit_memory)
