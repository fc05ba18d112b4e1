# The LU factors of a large matrix, by loops over the tables that codegen/solvers/sparse_lu.py describes. A small
# matrix has its own code written out instead. Here each row of U is stored divided by its pivot, so that a solve has
# no product with a pivot to wait for.


cdef void eliminate_all(Work* w, Implicit* m, vec limit) noexcept nogil:
    cdef vec* row = m.scratch
    cdef vec scale, slope
    cdef long place, i, n, unit
    for place in range(UNKNOWNS):
        i = (place + SOLVED_FOR) % UNKNOWNS
        unit = m.lu_order[i]
        scale = m.known[unit] if unit < STATE else wide(1)
        for n in range(m.lu_starts[i], m.lu_starts[i + 1]):
            row[m.lu_columns[n]] = wide(0)
        for n in range(m.lu_early_starts[i], m.lu_early_starts[i + 1]):
            row[m.lu_early_columns[n]] = wide(0)
        for n in range(m.lu_partial_starts[i], m.lu_partial_starts[i + 1]):
            slope = scale * flat(&m.partials)[m.lu_partials[n]]
            row[m.lu_partial_columns[n]] -= entry_of(slope, limit if m.lu_partial_columns[n] != i else wide(REAL_INFINITY))
        row[i] += 1
        if unit < STATE:
            allow_noise(w, unit, vmax(vabs(row[i]), 1))
        for n in range(m.lu_early_starts[i], m.lu_early_starts[i + 1]):
            eliminate(m, m.lu_early_columns[n])
        for n in range(m.lu_starts[i], m.lu_diagonals[i]):
            eliminate(m, m.lu_columns[n])
        row[i] = divide(1, row[i])
        for n in range(m.lu_starts[i], m.lu_diagonals[i] + 1):
            m.matrix[n] = row[m.lu_columns[n]]
        for n in range(m.lu_diagonals[i] + 1, m.lu_starts[i + 1]):
            m.matrix[n] = row[m.lu_columns[n]] * row[i]


cdef inline void eliminate(Implicit* m, long column) noexcept nogil:
    cdef vec multiple = m.scratch[column]
    cdef long n
    m.scratch[column] = multiple * m.matrix[m.lu_diagonals[column]]
    for n in range(m.lu_diagonals[column] + 1, m.lu_starts[column + 1]):
        m.scratch[m.lu_columns[n]] = fused(-multiple, m.matrix[n], m.scratch[m.lu_columns[n]])


cdef inline vec minus_row(Implicit* m, vec entry, const vec* factors, long first, long end) noexcept nogil:
    """Subtract part of a row times the unknowns, in two sums so that one need not wait for the other."""
    cdef const vec* z = m.scratch
    cdef vec other = wide(0)
    while first + 1 < end:
        entry = fused(-factors[first], z[m.lu_columns[first]], entry)
        other = fused(-factors[first + 1], z[m.lu_columns[first + 1]], other)
        first += 2
    entry += other
    if first < end:
        entry = fused(-factors[first], z[m.lu_columns[first]], entry)
    return entry


cdef void substitute(Implicit* m, const vec* factors, vec* x) noexcept nogil:
    cdef vec* z = m.scratch
    cdef vec entry
    cdef long i
    for i in range(SOLVED_FOR):
        entry = x[m.lu_order[i]] if SOLVED_FOR == STATE or m.lu_order[i] < STATE else wide(0)
        z[i] = minus_row(m, entry, factors, m.lu_starts[i], m.lu_diagonals[i])
    for i in range(SOLVED_FOR - 1, -1, -1):
        z[i] = minus_row(m, z[i] * factors[m.lu_diagonals[i]], factors, m.lu_diagonals[i] + 1, m.lu_starts[i + 1])
        if SOLVED_FOR == STATE or m.lu_order[i] < STATE:
            x[m.lu_order[i]] = z[i]


cdef void substitute_transposed(Implicit* m, const vec* factors, vec* x) noexcept nogil:
    cdef vec* z = m.scratch
    cdef vec entry
    cdef long i, n
    for i in range(SOLVED_FOR):
        z[i] = x[m.lu_order[i]] if SOLVED_FOR == STATE or m.lu_order[i] < STATE else wide(0)
    for i in range(SOLVED_FOR):
        entry = z[i]
        z[i] = entry * factors[m.lu_diagonals[i]]
        for n in range(m.lu_diagonals[i] + 1, m.lu_starts[i + 1]):
            z[m.lu_columns[n]] = fused(-factors[n], entry, z[m.lu_columns[n]])
    for i in range(SOLVED_FOR - 1, -1, -1):
        entry = z[i]
        for n in range(m.lu_starts[i], m.lu_diagonals[i]):
            z[m.lu_columns[n]] = fused(-factors[n], entry, z[m.lu_columns[n]])
        if SOLVED_FOR == STATE or m.lu_order[i] < STATE:
            x[m.lu_order[i]] = entry
