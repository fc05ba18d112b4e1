# cython: language_level=3, cdivision=True, auto_pickle=False, emit_code_comments=False
#
# The driver holds everything that is the same for every network. It is built once per machine, and calls kernels of any
# precision and any number of lanes through interface.pxi.

from libc.math cimport NAN, fabs, isfinite, pow, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

cdef extern from "rounding.h" nogil:
    unsigned long long enter_kernel()
    void leave_kernel(unsigned long long)

include "interface.pxi"

cdef extern from "threads.h" nogil:
    int64_t peek(const int64_t*)
    int64_t bump(int64_t*)
    void wait_for(const int64_t*, int64_t)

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


cdef public int64_t memory_needed(void* job) noexcept nogil:
    cdef Worker measuring
    return lay_out(<Job*>job, &measuring, (<Job*>job).history, NULL)


cdef public void run(void* job, void* memory, int64_t worker) noexcept nogil:
    """Run a job. Each of its workers calls this once, from its own thread and with its own memory."""
    cdef Worker w
    memset(&w, 0, sizeof(Worker))
    w.callers_rounding = enter_kernel()
    lay_out(<Job*>job, &w, (<Job*>job).history, <char*>memory)
    if worker:
        assist(<Job*>job, &w, worker)
    else:
        lead(<Job*>job, &w)
    release(&w)
    leave_kernel(w.callers_rounding)
