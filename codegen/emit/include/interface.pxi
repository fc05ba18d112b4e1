# The interface between a kernel, which is built for each network, and the driver, which is built once.
# A kernel processes one sample of one block of trials. The driver supplies the data and loops over the samples.

from libc.stdint cimport int32_t, int64_t, uint64_t

cdef enum Request:  # flags for what to compute at the current sample, or what to differentiate
    ARRIVE = 1  # apply the clamps, and compute the velocity
    READOUT = 2
    ERROR = 4
    TALLY = 8  # add to the running sums
    MEANS = 16  # add to the adjoints of the means
    ENDING = 32
    STEP = 64  # advance to the next sample

cdef enum ClockField:
    CLOCK_T
    CLOCK_H  # the length of one substep; 0 from a trial's last sample onward
    CLOCK_WEIGHT  # this sample's weight in the loss
    CLOCK_GAP  # the duration that this sample represents; 0 if it is the trial's only sample
    CLOCK_MARGIN  # the offset into a step at which conditions on time are evaluated
    CLOCK_ONWARD  # 1 if there is a next sample. This and later fields exist only in kernels that log operations.
    CLOCK_SAMPLED  # 0 at a start time that precedes the first sample
    CLOCK_INTERVAL  # the time from this sample to the next
    CLOCK_HORIZON  # the time to the next sample at which the data jumps
    CLOCK_SINCE_START
    CLOCK_SPAN  # the trial's duration
    CLOCK_RESTING  # 1 if the trial runs to its steady state before the next sample
    CLOCK_FIELDS

cdef enum Failure:  # exported C returns these, plus 2
    SOLVED
    STEP_VANISHED
    TOO_MANY_STEPS
    CHATTER
    CASCADE
    NEGATIVE_LAG
    FORGOTTEN
    OUT_OF_MEMORY
    UNSETTLED
    QUEUE_FULL
    TIED

cdef struct Stream:  # data, a clamp or an initial state, read in place from the trials' array
    const void* values  # NULL if the trials have none
    int64_t is_double
    int64_t trial_step  # in entries; 0 if all trials share it
    int64_t sample_step  # 0 if constant in time
    int64_t units
    int64_t ahead  # 1 to read the next sample
    const double* early  # NULL, or each trial's values at the sample `early_at`, before it is equilibrated or just after
    int64_t early_at

cdef struct Context:  # filled in by the driver, at the start of the kernel's memory
    const Stream* clamps  # one for each state variable, or NULL if the trials have none at all
    const Stream* starts
    const int32_t** tables
    const uint64_t* keys  # each lane's random key, or NULL if there is no noise
    char* tape  # where the current sample is recorded, or NULL
    int64_t sample
    double rtol
    double atol  # 0 if each variable's scale comes from the run
    double max_step
    int64_t probing  # whether error control also applies to a tangent
    int64_t lossless  # whether every unit must be followed down to underflow
    int64_t by_samples  # whether the gradient by each sample of an input is wanted
    char* log  # the log's initial buffer, which is replaced if the log outgrows `log_size` bytes
    int64_t log_size
    int64_t most_logged
    int64_t budget  # the bytes that the log should keep to
    int64_t history  # the number of past steps that are kept for delays
    void (*report)(void* reader, int64_t unit, const void* firing, const void* elapsed) noexcept nogil  # or NULL
    const int32_t** (*lend)(void* reader) noexcept nogil  # the implicit method's `describe` and then its tables, or NULL
    bint (*is_stopped)(void* reader) noexcept nogil  # long loops ask this, which also lets Python see Ctrl-C
    void* reader

ctypedef void (*Action)(void* work) noexcept nogil
ctypedef void (*ImplicitMethod)(void* work, long request, const void* argument) noexcept nogil
ctypedef void (*Describe)(void* kernel, void* work) noexcept nogil

cdef struct Kernel:
    int64_t history  # as in Context. The driver sets this member, and the kernel sets the rest.
    int64_t size  # bytes of memory that the kernel needs
    int64_t skew  # how far past a cache line that memory begins, so that its frames begin on one
    int64_t lanes
    int64_t weight_lanes  # 1 if all lanes share the weights
    int64_t clock_fields
    int64_t control_size  # bytes in a checkpoint, in addition to the activations
    int64_t logged  # bytes that a sample usually adds to the log
    int64_t carried  # vectors in a sensitivity, in addition to those of the activations and the loss
    # Pointers into the kernel's memory
    char* control  # starts with each lane's step count, Failure code and time of failure
    char** now  # the clock, and then each stream
    char* values
    char* derivatives  # adjoints or tangents, laid out as the values are
    char* parameters
    char* parameter_tangents
    char* gradient
    int64_t* used_lanes  # the number of lanes that are not idle
    char* share  # the weight of each lane's loss in the total
    char* loss
    # Values
    void (
        *interleave)(void* into, const void* values, bint is_double, const int64_t* starts, int64_t count
    ) noexcept nogil
    bint (*all_finite)(const void* vectors, int64_t count) noexcept nogil
    Action prepare  # called after the parameters have changed
    Action begin  # set the block's initial state
    void (*sample)(void* work, int32_t requests) noexcept nogil
    Action open_sums
    Action close_sums  # compute the means and the loss
    Action weigh_sums  # compute ∂loss/∂sum
    Action give_credit  # called before the first run of a block. This and the next are NULL for even steps.
    bint (*review)(void* work) noexcept nogil  # whether the block that has just run must be solved again
    ImplicitMethod implicit  # all that a library sets if it only lends its implicit method
    Action release  # free what the kernel has allocated; NULL if it never allocates
    # Adjoints
    void (*sample_adjoint)(void* work, int32_t requests) noexcept nogil
    Action begin_adjoint
    Action complete_gradient
    # Tangents. `carried` holds the activations' sensitivity, then the loss's sensitivity as a compensated sum.
    Action prepare_tangent
    void (*begin_tangent)(void* work, void* carried) noexcept nogil
    void (*sample_tangent)(void* work, void* carried, int32_t requests) noexcept nogil
