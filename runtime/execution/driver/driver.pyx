# cython: language_level=3, cdivision=True, auto_pickle=False, emit_code_comments=False
#
# The driver holds everything that is the same for every network. It is built once per machine, and calls kernels of any
# precision and any number of lanes through interface.pxi.

from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport INFINITY, NAN, exp, fabs, isfinite, pow, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

cdef extern from "Python.h" nogil:
    ctypedef struct PyThreadState
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState*)
    int PyErr_CheckSignals()
    void* PyThread_allocate_lock()
    int PyThread_acquire_lock_timed(void*, long long microseconds, int interruptible)
    void PyThread_release_lock(void*)

cdef extern from "rounding.h" nogil:
    unsigned long long enter_kernel()
    void leave_kernel(unsigned long long)

include "interface.pxi"

cdef extern from "threads.h" nogil:
    int64_t peek(const int64_t*)
    int64_t bump(int64_t*)
    bint swap(int64_t*, int64_t expected, int64_t wanted)
    void back_off(int64_t spins)
    double seconds()
    bint start_thread(void* (*work)(void*) noexcept nogil, void* argument)

ctypedef fused real:
    float
    double

include "job.pxi"
include "worker.pxi"
include "blocks.pxi"
include "parameters.pxi"
include "endings.pxi"
include "products.pxi"
include "runs.pxi"
include "gradients.pxi"
include "optimizers.pxi"
include "training.pxi"
include "priors.pxi"
include "crew.pxi"
include "calls.pxi"


cdef public int64_t memory_needed(void* job) noexcept nogil:
    cdef Worker measuring
    return lay_out(<Job*>job, &measuring, (<Job*>job).bound.history, NULL, 0)


cdef public int64_t perform(void* call, void** buffers) noexcept nogil:
    """The entry for C, on any thread. It returns a Verdict."""
    return perform_call(<Call*>call, buffers, NULL)


cdef public int64_t perform_for_python(void* call, void** buffers) noexcept nogil:
    """The same, for a caller that holds the GIL. If a signal's handler raises an exception, the call ends early."""
    cdef PyThreadState* python = PyEval_SaveThread()
    cdef int64_t verdict = perform_call(<Call*>call, buffers, python)
    PyEval_RestoreThread(python)
    return verdict


cdef public void forget_helpers() noexcept nogil:
    """A forked process has none of its parent's threads."""
    memset(helpers, 0, sizeof(helpers))
