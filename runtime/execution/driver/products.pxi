# The normal equations of least squares, summed sample by sample so that the Jacobian is never stored.


cdef void add_products(Job* job, Worker* w, const char* tangents, int64_t k, int64_t direction) noexcept nogil:
    """Add one column of J, from `tangents`. The outputs hold the residuals r. A sample's columns must come in order."""
    cdef const Output* output
    cdef double* columns
    cdef double* column
    cdef double* products
    cdef double total
    cdef int64_t n, o, i, at, other, trial, count = job.packing.direction_count, size = job.results.residual_count
    for n in range(w.block.used):
        if not job.bound.lead_in <= k < w.block.length[n]:
            continue
        trial = w.block.trial[n]
        columns = job.results.columns + trial * count * size
        products = job.results.products + trial * (count + 1) * count
        column, total = columns + direction * size, 0
        for o in range(job.results.output_count):
            output = job.results.outputs + o
            at = trial * output.trial_step + (k - job.bound.lead_in) * output.sample_step
            for i in range(output.units):
                column[i] = load(job.net.is_double, tangents, (output.offset + i) * w.kernel.lanes + n)
                total += column[i] * load(job.net.is_double, output.values, at + i)
            column += output.units
        products[count * count + direction] += total
        column = columns + direction * size
        for other in range(direction + 1):
            total = 0
            for i in range(size):
                total += column[i] * columns[other * size + i]
            products[direction * count + other] += total
            products[other * count + direction] = products[direction * count + other]
