# The kinds of operation, and the memory that the solver keeps between them.

cdef enum Operation:
    MARK  # marks the start of a sample's entries in the log
    RESTART  # copy the sample's activations into the solver
    INTERPOLATE  # interpolate the sample's activations from the solver's last step
    SEND  # a delayed spike sets out
    INHERIT  # its arrival takes over the shift in its time
    CHECKPOINT  # stands for steps that are not logged
    IMPULSE
    TAKE_STEP
    IMPLICIT_STEP
    ENTER  # advance the state by the shift (the perturbation) in the time of a located switch
    RESET
    SPIKE
    DELIVER  # delayed spikes
    LEAVE  # move the state back by the same shift, with the new velocity
    REMEMBER  # store the delayed quantities at one node of a step
    ARRIVAL  # a jump arrives through a delay, which changes only the derivatives

cdef enum ImplicitRequest:
    OPEN
    COMPUTE  # a step, in the frames
    DAMP  # the stiff components of an error estimate, as the step damps those of the error
    TEST_GROWTH  # whether the step's growth would multiply an error
    PUSH  # the step's tangent
    PULL  # its adjoint

cdef enum:
    RECORDED = 1
    FRAMES = STAGES + 1  # the last frame is for looking ahead
    TANGENT_FRAMES = FRAMES
    CARRIED = STATE * (1 + DEGREE) + 1 + EVENTS * SURROGATES

cdef struct Carried:  # the differentiable state that passes from one operation to the next
    vec y[STATE]  # the activations at the solver's current time, which may be past the sample
    vec dense[DEGREE * STATE]  # the last step's dense-output polynomial
    vec shift
    vec fired[EVENTS * SURROGATES]

cdef struct Node:  # the delayed quantities at one time. In the log, it sits between a REMEMBER and its frame.
    vec values[REMEMBERED]
    double ends[LANES]  # the time at which the step ends
    int64_t number
    int64_t ends_step

cdef struct Flight:  # a delayed spike on its way. Times are relative to the current sample.
    vec begun  # when it was sent, plus the route's lag
    vec due  # when it reaches its next connection, or infinity
    vec passed  # how many of the sender's delays have passed
    vec amount
    int32_t route
    int32_t sender

cdef struct Control:  # everything that a checkpoint must hold, apart from the activations
    vec steps  # the driver reads these four
    vec failure
    vec failed_at  # the time since the last sample
    vec failed_after  # that sample's time
    Carried now
    Carried probe
    vec reach  # the time of `y`, relative to the current sample
    vec reach_lost  # to rounding
    vec last  # the size of the last accepted step
    vec wanted  # the next step size that the error estimate proposes
    vec cap  # a limit on the next step, if the last attempt overshot a switch
    vec padding  # scales how far past a switch a step aims; doubles while steps fall short
    vec age  # the time since a switch or a restart
    vec wanted_between  # the size up to which an implicit step's dense output is accurate
    vec peaks[STATE]  # these five belong to tolerance.pxi
    vec swings[STATE]  # the peak when the unit last changed sign
    vec debts[STATE]
    vec streaks[STATE]  # a young unit's steps of steady growth in a row, or -1 if it is not young
    vec rising_for  # how long there have been young units that rise
    vec votes  # these five belong to stiffness.pxi
    vec calm
    vec patience
    vec covered
    vec stable_step
    vec regrowth  # the logarithm of how far the lost units have grown by themselves
    vec probe_peaks[VARIABLES]
    vec delayed_peaks[REMEMBERED]
    vec modes[SWITCHES]  # each margin's sign or floor, which the dynamics uses until the next located switch
    vec margins[SWITCHES]
    vec rates[SWITCHES]
    vec curvatures[SWITCHES]
    vec headings[SWITCHES]  # the direction in which each mode last changed
    vec turned_at[SWITCHES]
    vec held[EVENTS]  # 1 where an event's condition held when last tested
    vec turns[SCHEDULED]  # how often each scheduled event is still to take effect at this instant
    vec wraps[WRAPPING]  # how often each Mod in a condition had wrapped round by then
    vec slots  # the slot of the ring that will receive each lane's next step
    vec next_due  # the earliest of all flights
    mask at_horizon
    mask restarting
    mask retrying  # the last attempt was rejected
    mask noisy  # rounding may limit the next step
    mask multiplied  # a debt has grown exponentially
    mask magnified  # a lost unit has mattered
    mask stiff  # the steps are implicit
    mask at_knot  # a delayed quantity may bend at `reach`
    mask pending  # a switch lies at `reach`
    int64_t opened  # the events of the start have fired
    int64_t started
    int64_t oldest_flight
    int64_t flying
    int64_t stored[LANES]  # the number of steps stored for delays
    int64_t shared_steps  # how many of those steps were identical in all lanes, before the lanes parted
    int64_t parted

cdef struct Stepper:
    Carried derivative
    vec sample_derivative[STATE]
    vec scratch[3 * STATE]
    vec slack[STATE]  # the absolute part of the tolerance in the step being tried
    vec noise[STATE]  # what rounding adds to it
    vec floors[STATE]  # these three outlast a run, for the next run of the same trials
    vec care
    vec losing  # the fraction of its peak below which a unit is lost
    vec zones[2 * LANDMARKS]
    vec outset[2 * LANDMARKS]  # the arguments and their rates at the start of the step
    vec differences[2 * REMEMBERED]
    vec margins[SWITCHES]  # of the step just tried
    vec curvatures[SWITCHES]
    mask waiting[SWITCHES]
    mask touching[SWITCHES]  # these two belong to schedule.pxi
    vec late
    Node node
    mask moving
    mask diverged
    vec lost_rate  # at which the lost units grew in the last step
    mask amplifying  # the answer to TEST_GROWTH
    Clock resting_clock  # these two belong to resting.pxi
    vec before_round[2 * STATE]
    Probe probe  # a direction that perturbs every parameter
    # Inputs to the derivative of an evaluation
    const Parameters* direction
    vec* remembered
    int64_t stride
    bint replaying
    bint evaluated  # frame 0 already has the velocity at the start of the next step
    # The implicit method
    ImplicitMethod lent
    void* implicit  # its working memory
    void* implicit_memory  # the same, before it was aligned
    const vec* factors
    int64_t factor_count
    real implicit_cost  # of one step, in explicit steps; 0 until the method is opened, and -1 if it cannot be
    # The flights and the history of the delayed quantities follow Control in memory, so a checkpoint holds them too.
    Flight* flights
    vec* probe_sent
    double* ends
    vec* knots  # 1 where a step begins at a knot
    vec* rings
    vec* sent_adjoints
    Arrival* arrivals
    # The log
    void* memory  # allocated if the log outgrows the buffer that the driver supplied
    int64_t top
    int64_t end
    int64_t opening  # where the entries of the events at the start end
    Control c
