# Stands in for schedule.pxi in a network without scheduled events.

cdef inline void round_margins(Work* w, Values* frame, const vec* rates) noexcept nogil: pass
cdef inline bint is_prompt(Work* w, long n) noexcept nogil: return False
cdef inline void cross_before_sample(Work* w) noexcept nogil: pass
cdef inline void settle_at_switch(Work* w, mask lanes) noexcept nogil: pass
cdef inline mask take_turns(Work* w, mask lanes) noexcept nogil: return lanes
cdef inline void open_trial(Work* w) noexcept nogil: pass
