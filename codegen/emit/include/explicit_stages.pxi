# This kernel has no implicit method.

cdef inline void implicit_method(void* work, long request, const void* argument) noexcept nogil: pass
