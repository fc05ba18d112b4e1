# Delayed spikes. A route is a connection that delays its spikes, and a sender is one source unit of one route.
#
# A spike waits in a ring as a flight, which serves all the lanes in which its unit fired in one operation. A sender's
# delays are in rising order (see solvers/spike_timing.py), so each lane need only count those that have passed.
# A run that overfills the ring fails as FORGOTTEN, and the driver then repeats it with a larger one.
#
# Each slot of the ring has one derivative. With error control it is the shift in the time of the spike, which the
# arrival inherits. With fixed steps it is that of the spike's amount, and a unit that did not fire sends the amount 0.


cdef inline int64_t flight_slots(Work* w) noexcept nogil:
    return w.context.history * FLIGHT_ROOM


cdef inline int64_t flight_slot(Work* w, int64_t place) noexcept nogil:
    """The slot that is so many places after the oldest flight."""
    place += w.stepper.c.oldest_flight
    return place if place < flight_slots(w) else place - flight_slots(w)


cdef inline vec due_time(Work* w, const Flight* flight, long passed) noexcept nogil:
    cdef long at = w.p.sender_firsts[flight.sender] + passed
    if at >= w.p.sender_firsts[flight.sender + 1]:
        return wide(REAL_INFINITY)
    return flight.begun + <real>(<const double*>w.p.sender_delays)[at]


cdef void send(Work* w, mask lanes) noexcept nogil:
    """Start a flight on each route on which a unit that fires has connections."""
    cdef const vec* sending = flat(w.v) + (ARMED if SURROGATES and w.context.probing else FIRING)
    cdef const vec* delays = flat(w.v + STAGES) + LAGS + ROUTE_LAGS
    cdef long route, sender, unit = next_spike(sending, 0, EVENTS)
    for route in range(ROUTES):
        fail(w, lanes & ~less_equal(0, delays[route]), NEGATIVE_LAG)
    while unit < EVENTS:
        for route in range(ROUTES):
            sender = w.p.route_senders[route] + unit - w.p.route_units[route]
            if w.p.route_senders[route] <= sender < w.p.route_senders[route + 1]:
                if w.p.sender_firsts[sender] < w.p.sender_firsts[sender + 1]:
                    launch(w, lanes & less(0, sending[unit]), route, sender, unit, w.stepper.c.reach + delays[route])
        unit = next_spike(sending, unit + 1, EVENTS)


cdef void launch(Work* w, mask lanes, long route, long sender, long unit, vec begun) noexcept nogil:
    cdef Stepper* s = &w.stepper
    cdef int64_t slot = flight_slot(w, s.c.flying)
    cdef Flight* flight = s.flights + slot
    if s.c.flying == flight_slots(w):
        fail(w, lanes, FORGOTTEN)
        return
    s.c.flying += 1
    flight.route, flight.sender = route, sender
    flight.begun, flight.passed, flight.amount = begun, wide(0), flat(w.v)[FIRING + unit]
    flight.due = choose(lanes, due_time(w, flight, 0), REAL_INFINITY)
    s.c.next_due = at_most(s.c.next_due, flight.due)
    if CONTROLLED + SURROGATES > 0:
        log_flight(w, SEND, lanes, wide(0), slot, unit)
    if CONTROLLED and w.context.probing:
        flight_tangent(SEND, lanes, wide(0), s.probe_sent + slot, unit, &s.c.probe)


cdef void land(Work* w, mask lanes, vec until) noexcept nogil:
    """List the spikes that are due in these lanes. Those with their own shifts come one at a time, if they can."""
    cdef Stepper* s = &w.stepper
    cdef Flight* flight
    cdef vec count = wide(0)
    cdef mask due
    cdef int64_t n, slot
    w.now.arrivals, w.now.arrival_count, s.c.next_due = s.arrivals, 0, wide(REAL_INFINITY)
    for n in range(s.c.flying):
        slot = flight_slot(w, n)
        flight = s.flights + slot
        due = lanes & less_equal(flight.due, until)
        if any_lane(due):
            list_arrivals(w, slot, due, until)
            if CONTROLLED:
                count += choose(due, 1, 0)
                inherit_shift(w, slot, due, choose(due, divide(1, count), 0))
                lanes = lanes if TOGETHER else lanes & ~due
        s.c.next_due = at_most(s.c.next_due, flight.due)
    drop_flights(w)


cdef void list_arrivals(Work* w, int64_t slot, mask lanes, vec until) noexcept nogil:
    """Lanes that have passed the same delays share an arrival, up to the first delay that one has yet to pass."""
    cdef Flight* flight = w.stepper.flights + slot
    cdef Arrival* arrival
    cdef mask sharing
    cdef vec due
    cdef long n
    while any_lane(lanes):
        if w.now.arrival_count == flight_slots(w):
            fail(w, lanes, FORGOTTEN)
            return
        arrival = w.now.arrivals + w.now.arrival_count
        w.now.arrival_count += 1
        arrival.first = next_slot(flight.passed, &lanes, &sharing)
        arrival.end = arrival.first + 1
        for n in range(1, 5):  # a few are counted without branches, which the CPU could not predict
            arrival.end += not any_lane(sharing & less(until, due_time(w, flight, arrival.first + n)))
        due = due_time(w, flight, arrival.end)
        while not any_lane(sharing & less(until, due)):
            arrival.end += 1
            due = due_time(w, flight, arrival.end)
        arrival.sender, arrival.slot, arrival.lanes = flight.sender, slot, sharing
        arrival.amount = choose(sharing, flight.amount, 0)
        flight.passed, flight.due = choose(sharing, <real>arrival.end, flight.passed), choose(sharing, due, flight.due)
        lanes = lanes | sharing & less_equal(due, until)


cdef void inherit_shift(Work* w, int64_t slot, mask lanes, vec share) noexcept nogil:
    """Spikes that arrive together have the mean of their shifts. `share` is this one's part in the mean so far."""
    cdef Stepper* s = &w.stepper
    cdef vec* shares = flat(w.v) + SHARES
    cdef long route
    for route in range(ROUTES):
        shares[route] += share * (<real>(route == s.flights[slot].route) - shares[route])
    log_flight(w, INHERIT, lanes, share, slot, 0)
    if w.context.probing:
        flight_tangent(INHERIT, lanes, share, s.probe_sent + slot, 0, &s.c.probe)


cdef void drop_flights(Work* w) noexcept nogil:
    cdef Control* c = &w.stepper.c
    while c.flying and not any_lane(onward(w) & less(w.stepper.flights[c.oldest_flight].due, REAL_INFINITY)):
        c.oldest_flight, c.flying = flight_slot(w, 1), c.flying - 1


cdef void age_flights(Work* w) noexcept nogil:
    """Count the times from the next sample, so that they stay accurate in a long run."""
    cdef vec gap = <real>SUBSTEPS * w.now.clock.h
    cdef Flight* flight
    cdef int64_t n
    drop_flights(w)
    w.stepper.c.next_due -= gap
    for n in range(w.stepper.c.flying):
        flight = w.stepper.flights + flight_slot(w, n)
        flight.begun, flight.due = flight.begun - gap, flight.due - gap


cdef inline void log_flight(Work* w, long operation, mask lanes, vec share, int64_t slot, long unit) noexcept nogil:
    cdef vec* kept
    if w.context.tape != NULL:
        kept = log_entry(w, operation, lanes, share)
        if kept != NULL:
            (<Entry*>kept - 1).place, (<Entry*>kept - 1).unit = slot, unit


cdef inline void flight_tangent(
    long operation, mask lanes, vec share, vec* sent, long unit, Carried* carried
) noexcept nogil:
    if operation == SEND:
        sent[0] = carried.fired[unit] if SURROGATES else carried.shift
    else:
        carried.shift = choose(lanes, times(1 - share, carried.shift) + share * sent[0], carried.shift)


cdef inline void flight_adjoint(Work* w, const Entry* entry) noexcept nogil:
    cdef Carried* carried = &w.stepper.derivative
    cdef vec* sent = w.stepper.sent_adjoints + entry.place
    if entry.operation == INHERIT:
        sent[0] += times(entry.theta, carried.shift)
        carried.shift = times(1 - entry.theta, carried.shift)
        return
    if SURROGATES:
        carried.fired[entry.unit] += sent[0]
    else:
        carried.shift += sent[0]
    sent[0] = wide(0)


cdef void recall_arrivals(Work* w, const Entry* entry, const vec* sent) noexcept nogil:
    """Take the list from the log, with the amounts' tangents from `sent`, or else with adjoints of 0."""
    cdef Arrival* arrival
    cdef int64_t n
    w.now.arrivals, w.now.arrival_count = <Arrival*>(<char*>entry + entry_size(DELIVER)), entry.place
    for n in range(entry.place * SURROGATES):
        arrival = w.now.arrivals + n
        arrival.derivative = wide(0) if sent == NULL else choose(arrival.lanes, sent[arrival.slot], 0)


cdef void arrivals_adjoint(Work* w) noexcept nogil:
    cdef const Arrival* arrival
    cdef int64_t n
    for n in range(w.now.arrival_count * SURROGATES):
        arrival = w.now.arrivals + n
        w.stepper.sent_adjoints[arrival.slot] += choose(arrival.lanes, arrival.derivative, 0)
