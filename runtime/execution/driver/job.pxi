# The request that Python passes to the driver. interface.py parses these enums and structs, so keep one member per
# line, each an int64_t, a double, a pointer or a part of a Job. Offsets within the kernel's structs count vectors.

cdef enum Task:
    SIMULATE
    JACOBIANS
    SENSITIVITIES
    SCORE
    GRADIENT
    TRAIN
    UPDATE  # one training step, with a gradient that the caller supplies

cdef enum Weighting:
    BY_TIME
    BY_SAMPLES
    AT_LAST_SAMPLE

cdef enum Rule:
    SGD
    DELTA_BAR_DELTA
    ADAM

cdef enum Status:
    RUNNING
    MET
    DIVERGED
    INTERRUPTED

cdef enum Ending:
    ENDED_BY_SAMPLES
    ENDED_BY_SETTLED
    ENDED_BY_TIME
    ENDED_BY_DISTANCE
    ENDED_BY_ERROR

cdef struct Output:  # an array that receives some of the kernel's vectors
    void* values  # NULL if they are only checked for being finite
    int64_t offset
    int64_t units
    int64_t trial_step  # in entries
    int64_t sample_step  # 0 to keep the last sample, or, for adjoints, the sum over the samples
    int64_t stream  # if not 0, the vectors are those of this stream, counted from 1
    int64_t unchecked  # whether they may be infinite or NaN without ending the trial
    int64_t ahead  # for adjoints, 1 if the kernel read the next sample
    int64_t early  # for adjoints, whether a trial that is equilibrated read other values at first

cdef struct Sums:  # where the kernel sums one parameter's gradient
    int64_t vectors_before
    int64_t weights_before
    int64_t in_lanes
    int64_t first_slot
    int64_t count

cdef struct RowSlot:  # one value of a parameter that has a row for each subject or trial
    int64_t place  # its index in the packed vector, for row 0
    int64_t row_step
    const int64_t* rows  # the row of each trial

cdef struct Direction:  # a trained value, for forward sensitivities
    int64_t row_slot  # -1 if all trials share the value
    int64_t place
    int64_t first  # its range in Packing.direction_slots
    int64_t end

cdef struct Score:
    double loss
    double unmet  # units that miss the goal

cdef struct Outcome:  # how one trial of a simulation went. The first four are the solver's
    double steps
    double failure
    double failed_at
    double failed_after
    int64_t fault  # -1, or sample * value_count + offset of its first value that is not finite
    int64_t ending

cdef struct Firing:
    int64_t trial
    int64_t unit  # numbered consecutively across all events; -1 withdraws the trial's earlier firings
    double time

cdef struct Member:  # one set of weights in training
    int64_t seed
    int64_t status
    int64_t epoch
    int64_t updates
    int64_t updates_before  # the number of updates when this epoch began
    int64_t updates_earlier  # the number when the previous epoch began

cdef struct Network:  # what the kernel is, and where it keeps its values
    void* describe
    int64_t is_double
    int64_t forward  # whether the kernel has tangents instead of adjoints
    int64_t substeps
    int64_t taped  # vectors on the tape per sample
    int64_t state
    int64_t value_count
    int64_t activations_at
    int64_t velocities_at
    int64_t error_at
    int64_t speed_at
    int64_t unmet_at
    int64_t weights_at  # in Parameters
    int64_t weighting
    int64_t sums_trials  # whether the loss is the sum over trials instead of the mean
    int64_t nesting  # the depth to which dm.over_time is nested
    const int32_t** tables
    int64_t events  # units that can fire
    double rtol
    double atol
    double max_step
    int64_t lossless
    int64_t noisy
    int64_t by_samples
    int64_t values_only  # the steps need not be fine enough for derivatives
    void* lend  # a function that returns the implicit method; see Context
    int64_t most_logged

cdef struct Packing:  # the parameters. A packed vector is [rows, shared trained values, 0, fixed values]
    int64_t first_shared
    int64_t trained  # the number of trained values, which is also the index of the 0
    int64_t slots  # the number of weight slots in Parameters
    const int32_t* sources  # each slot's index in the packed vector
    int64_t in_order  # whether the slots are exactly the shared values, in order
    const Sums* sums
    int64_t sums_count
    const Direction* directions
    int64_t direction_count
    const int32_t* direction_slots
    const int64_t* borrowed  # in the job of a prior, each value's index in the packed vector of the user's network

cdef struct Bound:  # the trials
    const Stream* streams  # data, then a clamp for each state variable, then a start for each
    int64_t stream_count
    int64_t variables
    int64_t absent_units  # the most units that the kernel reads from any stream that the trials lack
    int64_t trials
    int64_t samples
    const double* times
    int64_t times_step
    const int64_t* lengths  # NULL if every trial has all the samples
    const double* trial_weights  # in the mean over trials; NULL if they are all 1
    int64_t lead_in  # the samples before the first, for t0 and equilibration; `samples` counts them, and `lengths` does not
    const int64_t* rests  # for each trial, the two samples from which it runs to rest; NULL without steady states
    const int32_t* breaks  # for each sample, the next one at which the data jumps; NULL if it may jump at any
    int64_t breaks_step
    int64_t history  # the number of past steps that are kept for delays, until more are needed
    const RowSlot* row_slots
    int64_t row_slot_count
    void* priors  # the Job of a prior that the loss includes, whose own `priors` is the next; or NULL
    int64_t clamped
    int64_t self_ending  # whether any of the next five applies
    double end_speed
    double end_time
    double end_distance
    double end_error
    double step_distance

cdef struct Ensemble:  # a member's state is [packed parameters, two moments, what online learning carries over]
    Member* members
    int64_t member_count
    char* states
    char* snapshots  # each member's state at the start of its latest even epoch and its latest odd epoch
    int64_t state_size
    int64_t moments_at
    int64_t carried_at

cdef struct Plan:  # how the work is divided
    int64_t lanes_each  # how many lanes a member takes
    int64_t together  # how many members share a vector
    int64_t segment  # how many samples the tape holds
    int64_t budget  # in bytes, for each thread

cdef struct Training:  # what TRAIN and UPDATE need
    int64_t first_epoch
    int64_t end_epoch
    int64_t batch
    int64_t window  # the steps between updates online, otherwise 0
    int64_t* order  # each member's order of the trials, as for `scores`; NULL if they are not shuffled
    int64_t rule
    const double* constants
    const double* schedule  # the factor on the rate in each epoch; NULL if it is 1
    double clip
    const void* lower
    const void* upper
    const char* moving  # for each trained value, whether it may change; NULL if all may
    const char* logarithmic  # for each trained value, whether it is updated on a log scale; NULL if none is
    double enough  # a loss at which training stops
    int64_t seeks_goal
    double* losses
    int64_t losses_step

cdef struct Results:  # where the results go
    Score* scores  # for each share of the members, one for each that shares the lanes
    double* gradients  # for each such member, one entry per trained value and a spare entry for masked weights
    double* trial_losses  # for one member, each trial's loss; or NULL
    const Output* outputs  # the values of a run, or their sensitivities
    int64_t output_count
    int64_t scoring
    int64_t* found_lengths
    double* found_times
    Outcome* outcomes
    Firing* firings
    int64_t most_firings
    int64_t* firing_count  # keeps counting after `firings` is full
    void* jacobians
    double* products  # for each trial, JᵀJ and then Jᵀr; NULL unless the outputs are residuals
    double* columns  # for each trial, room for one sample's J
    int64_t residual_count  # the number of residuals at one sample
    const Output* data_adjoints  # float64, from Gradient
    int64_t data_adjoint_count
    const Output* start_adjoints  # float64, from the adjoints of the values
    int64_t start_adjoint_count
    const double* end_adjoints  # given for each trial's last sample, one for each unit of the state
    int64_t end_adjoints_at  # the values that they belong to

cdef struct Position:  # the driver's own. Only `epoch`, which seeds the noise, may be given
    int64_t group  # the first of the members that share the lanes
    int64_t group_size
    int64_t epoch
    int64_t batch_number
    int64_t batch_first
    int64_t batch_size
    int64_t blocks
    int64_t window_first
    int64_t carried
    int64_t helpers  # how many other threads share each batch
    int64_t arrivals
    int64_t merged
    int64_t finished

cdef struct Job:
    int64_t task
    Network net
    Packing packing
    Bound bound
    Ensemble ensemble
    Plan plan
    Training training
    Results results
    Position now

cdef struct Copy:  # moves one array between a caller's buffer and the memory that the jobs use
    int64_t buffer
    int64_t size  # the buffer's number of entries
    int64_t is_double
    void* own
    int64_t count
    int64_t own_is_double
    const int64_t* places  # each own entry's index in the buffer; NULL if they are in order

cdef enum Verdict:
    SUCCEEDED
    FAILED  # the run was not finite
    ABORTED  # by an exception in Python, or for lack of memory

cdef struct Call:  # a prepared request, which can be performed many times
    Job* job
    int64_t threads
    int64_t share  # how many members a thread takes at a time. If that is all of them, the threads share each batch.
    Call* first  # a call to perform before this one, or NULL
    int64_t busy
    # A layer's arguments and results
    const Copy* copies
    int64_t copies_in
    int64_t copy_count
    # An objective's vector
    const int64_t* places  # each entry's index in the packed parameters
    const char* logarithms  # whether each entry is a logarithm
    int64_t entries
