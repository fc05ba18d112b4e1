# Delays. The history of the delayed quantities is a ring buffer of the latest steps. Each step holds a polynomial
# through NODES equally spaced values. Step 0 has zero length, and its last node holds the initial values.
#
# Before the dynamics is evaluated, `recall` finds the step that each tap reads (see codegen/solvers/taps.py). A tap's
# place is that step's slot plus 1, or 0 if the tap reads the present value. θ is the fraction of the step at which it
# reads. If all lanes read the same stored node, it is copied with no interpolation.
#
# Delayed values are not stored on the tape. Instead the log keeps the values that each new node overwrote, so the
# adjoint and the tangent can rewind the ring and look them up again.

cdef enum Ring:
    OF_VALUES
    OF_PROBE
    OF_ADJOINTS


cdef inline vec* ring(Work* w, long which) noexcept nogil:
    return w.stepper.rings + w.context.history * which * NODES * REMEMBERED


cdef inline real* lane_of(const vec* vector, long lane) noexcept nogil:
    return <real*>vector + lane


cdef inline bint is_uniform(vec values) noexcept nogil:
    return not any_lane(unequal(values, lane_of(&values, 0)[0]))


cdef inline int64_t next_slot(vec slots, mask* left, mask* sharing) noexcept nogil:
    """Return the slot of the first lane in `left`, and move all lanes with that slot from `left` to `sharing`."""
    cdef vec marked = choose(left[0], slots, <real>-1)
    cdef long lane = 0
    while LANES > 1 and lane_of(&marked, lane)[0] < 0:
        lane += 1
    sharing[0] = equal(marked, lane_of(&marked, lane)[0])
    left[0] = left[0] & ~sharing[0]
    return <int64_t>lane_of(&marked, lane)[0]


cdef inline void node_weights(vec theta, vec* weights, vec* slopes) noexcept nogil:
    """Evaluate the Lagrange basis polynomials at θ, and their derivatives with respect to θ."""
    cdef vec x = theta * <real>(NODES - 1)
    cdef real scale
    cdef long m, k
    for m in range(NODES):
        weights[m], slopes[m], scale = wide(1), wide(0), 1
        for k in range(NODES):
            if k != m:
                slopes[m] = slopes[m] * (x - <real>k) + weights[m] * <real>(NODES - 1)
                weights[m] *= x - <real>k
                scale *= <real>(m - k)
        weights[m], slopes[m] = divide(weights[m], scale), divide(slopes[m], scale)


cdef inline double lag_of(Work* w, long tap, long lane) noexcept nogil:
    cdef const vec* lag = flat(w.v + STAGES) + LAGS + w.p.tap_lags[tap]
    return <double>lane_of(lag, lane)[0] + (<const double*>w.p.tap_fixed_lags)[tap]


cdef inline int64_t slot_before(Work* w, int64_t slot, int64_t steps) noexcept nogil:
    return slot - steps + w.context.history * (slot < steps)


cdef inline int64_t newest_slot(Work* w, long lane) noexcept nogil:
    return slot_before(w, <int64_t>lane_of(&w.stepper.c.slots, lane)[0], 1)


cdef inline bint steps_join(Work* w) noexcept nogil:
    """Whether a step shares its first node with the previous step, as it does if the quantities cannot jump."""
    return CONTINUOUS and w.context.clamps == NULL


cdef inline int64_t node_at(Work* w, int64_t slot, long node) noexcept nogil:
    if node == 0 and steps_join(w):
        slot, node = slot_before(w, slot, 1), NODES - 1
    return (slot * NODES + node) * REMEMBERED


cdef inline double time_blur(Work* w, long lane, double span, double now) noexcept nogil:
    """How far rounding may move a time `span` before `now`. The samples' own times are coarser far from 0."""
    return 8 * <double>rounding() * span + 1e-13 * now + 5e-16 * abs(<double>lane_of(&w.now.clock.t, lane)[0])


cdef inline long locate(
    Work* w, long tap, long lane, double ahead, real* place, real* theta, real* rate
) noexcept nogil:
    """Find where a lane reads the tap, at a time `ahead` of its last stored step, and return a Failure code.

    `rate` receives ∂θ/∂time, or 1 for the present.
    """
    cdef const double* ends = w.stepper.ends + lane
    cdef int64_t count = w.stepper.c.stored[lane], fewest = 0, back = min(count - 1, w.context.history - 2), middle
    cdef int64_t newest = newest_slot(w, lane), slot
    cdef double lag = lag_of(w, tap, lane), now = ends[newest * LANES] + ahead, blur, time, began, length, since
    place[0] = theta[0] = rate[0] = 0
    if not lag >= 0:
        return NEGATIVE_LAG
    # A lag of 0 reads the present. An Euler step begins at a stored node, which has the same value and its own slope.
    if not (count and (lag > 0 or STAGES == 1 and steps_join(w))):
        rate[0] = <real>(count > 0)
        return SOLVED
    # The value may jump exactly at the end of a step. Stages after the first must read the value before the jump.
    blur = time_blur(w, lane, lag + <double>lane_of(&w.now.clock.h, lane)[0], now)
    time = now - lag + (-blur if ahead > 0 else blur)
    if back < count - 1 and time < ends[slot_before(w, newest, back) * LANES]:
        return FORGOTTEN
    while fewest < back:  # bisect for the first step that ends after `time`, or else the last step
        middle = (fewest + back + 1) // 2
        if time < ends[slot_before(w, newest, middle) * LANES]:
            fewest = middle
        else:
            back = middle - 1
    slot = slot_before(w, newest, back)
    place[0], theta[0] = <real>(slot + 1), 1
    if back < count - 1:
        began = ends[slot_before(w, slot, 1) * LANES]
        since, length = now - lag - began, ends[slot * LANES] - began
        since = 0 if since <= 2 * blur else 1 if 0 <= length + 2 * blur - since <= 4 * blur else since / length
        theta[0] = <real>since
        rate[0] = <real>(1 / length if length > 0 else 0)
    return SOLVED


cdef inline void weigh(vec weight, vec* values, vec* window, long count, bint backward) noexcept nogil:
    """Compute window += weight × values, or its adjoint if `backward`."""
    cdef vec* into = values if backward else window
    cdef const vec* terms = window if backward else values
    cdef mask used = unequal(weight, 0)
    cdef long n
    for n in range(count if any_lane(used) else 0):
        into[n] += choose(used, weight * terms[n], 0)


cdef void read_tap(
    Work* w, long tap, const vec* weights, vec* stored, vec* present, vec* window, bint backward
) noexcept nogil:
    """Set the tap's part of the window to Σ weight × stored node. If `backward`, do the adjoint and clear it."""
    cdef long count = w.p.tap_starts[tap + 1] - w.p.tap_starts[tap], first = w.p.tap_units[tap], m
    cdef mask left = less(0, w.now.taps.places[tap]), sharing
    cdef int64_t slot
    window += w.p.tap_starts[tap]
    if not backward:
        clear(window, count)
    if present != NULL:
        weigh(choose(left, 0, 1), present + first, window, count, backward)
    while any_lane(left):
        slot = next_slot(w.now.taps.places[tap] - <real>1, &left, &sharing)
        for m in range(NODES):
            weigh(choose(sharing, weights[m], 0), stored + node_at(w, slot, m) + first, window, count, backward)
    if backward:
        clear(window, count)


cdef void find_taps(Work* w, vec ahead) noexcept nogil:
    cdef Control* c = &w.stepper.c
    cdef Taps* taps = &w.now.taps
    cdef vec faulty
    cdef real place, theta, rate
    cdef bint in_step = is_uniform(ahead) and is_uniform(w.now.clock.h), alike
    cdef long tap, lane, fault
    for lane in range(LANES):
        in_step = in_step and c.stored[0] == c.stored[lane] <= c.shared_steps
    taps.reads_present = False
    for tap in range(TAPS):
        alike = in_step and is_uniform(flat(w.v + STAGES)[LAGS + w.p.tap_lags[tap]])
        taps.nodes[tap] = -1
        for lane in range(1 if alike else LANES):
            fault = locate(w, tap, lane, <double>lane_of(&ahead, lane)[0], &place, &theta, &rate)
            taps.reads_present |= place == 0
            if alike:
                taps.places[tap], taps.thetas[tap], taps.rates[tap] = wide(place), wide(theta), wide(rate)
            else:
                lane_of(taps.places + tap, lane)[0], lane_of(taps.thetas + tap, lane)[0] = place, theta
                lane_of(taps.rates + tap, lane)[0] = rate
            if fault:
                faulty = wide(<real>alike)
                lane_of(&faulty, lane)[0] = 1
                fail(w, less(0, faulty), fault)
        if alike and place > 0 and (theta == 0 or theta == 1):
            taps.nodes[tap] = node_at(w, <int64_t>place - 1, <long>theta * (NODES - 1)) + w.p.tap_units[tap]


cdef void recall(Work* w, const Values* frame, bint afresh) noexcept nogil:
    """Look up a frame's delayed values. If not `afresh`, the frame already has its present values from before."""
    cdef Taps* taps = &w.now.taps
    cdef vec[NODES] weights, slopes
    cdef mask failed
    cdef long tap, n
    if TAPS == 0:
        return
    find_taps(w, frame.into_step)
    failed = less(0, w.stepper.c.failure)
    if afresh and taps.reads_present:
        remember(&w.p, &w.now, <Values*>frame)
    for tap in range(TAPS):
        if taps.nodes[tap] >= 0 and not TRAINED_LAGS:
            n = w.p.tap_starts[tap]
            copy(taps.values + n, ring(w, OF_VALUES) + taps.nodes[tap], w.p.tap_starts[tap + 1] - n)
        else:
            node_weights(taps.thetas[tap], weights, slopes)
            read_tap(w, tap, weights, ring(w, OF_VALUES), flat(frame) + PRESENT, taps.values, False)
        if TRAINED_LAGS:
            for n in range(NODES):
                slopes[n] *= taps.rates[tap]
            read_tap(w, tap, slopes, ring(w, OF_VALUES), NULL, taps.slopes, False)
    if TRAINED_LAGS and taps.reads_present and not afresh:
        add_present_slopes(w, frame)
    for n in range(WINDOW if any_lane(failed) else 0):
        taps.values[n] = choose(failed, REAL_NAN, taps.values[n])


cdef void add_present_slopes(Work* w, const Values* frame) noexcept nogil:
    """Where a lag is 0, the delayed value's slope is the quantity's rate of change along the trajectory."""
    cdef Taps* taps = &w.now.taps
    cdef Values* dot = w.tangents + STAGES
    cdef vec weight
    cdef long tap, first
    copy(flat(dot) + ACTIVATIONS, flat(frame) + VELOCITIES, STATE)
    dot.t = dot.elapsed = wide(1)
    present_rates(&w.p, &w.now, frame, dot)
    for tap in range(TAPS):
        weight, first = choose(equal(taps.places[tap], 0), taps.rates[tap], 0), w.p.tap_starts[tap]
        weigh(weight, flat(dot) + PRESENT + w.p.tap_units[tap], taps.slopes + first, w.p.tap_starts[tap + 1] - first, False)


cdef void move_shift(Work* w, mask lanes, vec places, vec* stored, vec* shift, bint backward) noexcept nogil:
    """Add the shift of the switch with which the step at each place began, or do the adjoint of that."""
    cdef mask sharing
    cdef int64_t slot
    lanes = lanes & less(0, places)
    while SWITCHES > 0 and any_lane(lanes):
        slot = next_slot(places - <real>1, &lanes, &sharing)
        weigh(choose(sharing, 1, 0), stored + node_at(w, slot, 0) + REMEMBERED - 1, shift, 1, backward)


cdef void recall_derivative(Work* w, vec* stored, Values* frame, bint backward) noexcept nogil:
    """The tangent of the last `recall`, or its adjoint. `recall` is linear in the stored and the present values."""
    cdef vec[NODES] weights, slopes
    cdef Taps* taps = &w.now.taps
    cdef vec* node
    cdef long tap, n
    for tap in range(TAPS):
        if backward and taps.nodes[tap] >= 0:
            node = stored + taps.nodes[tap] - w.p.tap_starts[tap]
            for n in range(w.p.tap_starts[tap], w.p.tap_starts[tap + 1]):
                node[n], taps.derivatives[n] = node[n] + taps.derivatives[n], wide(0)
        else:
            node_weights(taps.thetas[tap], weights, slopes)
            read_tap(w, tap, weights, stored, flat(frame) + PRESENT, taps.derivatives, backward)


cdef void exchange(Work* w, mask lanes, long node, vec* stored, vec* values, bint keep) noexcept nogil:
    """Swap `values` with a node of the next step that each lane will store. If not `keep`, the node gets zeros."""
    cdef mask sharing
    cdef vec* held
    cdef long n
    if not keep:
        clear(values, REMEMBERED)
    while any_lane(lanes):
        held = stored + (next_slot(w.stepper.c.slots, &lanes, &sharing) * NODES + node) * REMEMBERED
        for n in range(REMEMBERED):
            held[n], values[n] = choose(sharing, values[n], held[n]), choose(sharing, held[n], values[n])


cdef void wind(Work* w, mask lanes, Node* node, bint backward) noexcept nogil:
    """Store a node in the ring, and leave the overwritten values in `node`. If `backward`, undo that."""
    cdef Control* c = &w.stepper.c
    cdef vec chosen = choose(lanes, 1, 0)
    cdef double* end
    cdef long lane
    if not backward:
        exchange(w, lanes, node.number, ring(w, OF_VALUES), node.values, True)
    for lane in range(LANES if node.ends_step else 0):
        if lane_of(&chosen, lane)[0] > 0:
            end = w.stepper.ends + (c.stored[lane] - backward) % w.context.history * LANES + lane
            end[0], node.ends[lane] = node.ends[lane], end[0]
            c.stored[lane] += -1 if backward else 1
            lane_of(&c.slots, lane)[0] = <real>(c.stored[lane] % w.context.history)
    if backward:
        exchange(w, lanes, node.number, ring(w, OF_VALUES), node.values, True)


cdef void store_node(Work* w, mask lanes, long number, vec theta, vec elapsed, const vec* length) noexcept nogil:
    """Store the delayed quantities at fraction θ of the last step. Only the step's last node is given `length`."""
    cdef Control* c = &w.stepper.c
    cdef Node* node = &w.stepper.node
    cdef long lane
    stand(w, w.v)
    interpolate(flat(w.v) + ACTIVATIONS, &c.now, lanes, theta)
    set_time(w, w.v, elapsed)
    if number and c.started:
        w.v.t_switch -= 2 * w.now.clock.margin
    remember(&w.p, &w.now, w.v)
    if w.context.probing:
        remember_probe(w, lanes, number, theta)
    copy(node.values, flat(w.v) + PRESENT, REMEMBERED)
    node.number, node.ends_step = number, length != NULL
    if length != NULL:
        for lane in range(LANES):
            node.ends[lane] = w.stepper.ends[newest_slot(w, lane) * LANES + lane] if c.stored[lane] else 0
            node.ends[lane] += <double>lane_of(length, lane)[0]
        c.parted = c.parted or any_lane(~lanes) or not is_uniform(length[0])
        c.shared_steps += not c.parted
    wind(w, lanes, node, False)
    log_node(w, lanes, theta)


cdef void store_step(Work* w, mask lanes, long first, vec h) noexcept nogil:
    """Store the nodes of the step just taken from `reach`, starting with node `first`."""
    cdef real theta
    cdef long node
    for node in range(1 if steps_join(w) else first, NODES):
        theta = <real>node / (NODES - 1)
        store_node(w, lanes, node, wide(theta), w.stepper.c.reach + theta * h, &h if node == NODES - 1 else NULL)


cdef vec shortest_lag(Work* w, vec at_most) noexcept nogil:
    """The shortest nonzero lag, or `at_most` if that is shorter."""
    cdef vec lag
    cdef long tap
    for tap in range(TAPS):
        lag = flat(w.v + STAGES)[LAGS + w.p.tap_lags[tap]] + <real>(<const double*>w.p.tap_fixed_lags)[tap]
        at_most = choose(less(0, lag), vmin(at_most, lag), at_most)
    return at_most
