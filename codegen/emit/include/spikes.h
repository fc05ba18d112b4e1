/* Finds the units that fire, and arranges their weights (see codegen/emit/spikes.py). */
#ifndef DYNAMOLD_SPIKES_H
#define DYNAMOLD_SPIKES_H

#include "lanes.h"

#define QUIET_STRIPS 8

/* Whether no bit is set in so many strips, which need not be aligned. */
INLINE int is_quiet(const vec *values, int strips) {
    typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
    words found = {0};
    uint64_t any = 0;
    UNROLL for (int n = 0; n < strips; n++) found |= ((const words *)values)[n];
    UNROLL for (int n = 0; n < VECTOR_BYTES / 8; n++) any |= found[n];
    return !any;
}

/* The first unit from `unit` on that fires in some lane, or `count` if there is none. */
static __attribute__((noinline, unused)) long next_spike(const vec *fired, long unit, long count) {
    const long each = STRIP / LANES;
    while (unit + QUIET_STRIPS * each <= count && is_quiet(fired + unit, QUIET_STRIPS)) unit += QUIET_STRIPS * each;
    while (unit < count && !any_lane(unequal(fired[unit], 0))) unit++;
    return unit;
}

static __attribute__((noinline, unused)) void reorder(weight *to, const weight *from, const int32_t *order, long count) {
    for (long n = 0; n < count; n++) to[n] = from[order[n]];
}

static __attribute__((noinline, unused)) void by_columns(weight *to, const weight *from, long rows, long columns) {
    for (long first = 0; first < rows; first += 16) /* so that both sides use whole cache lines */
        for (long j = 0; j < columns; j++)
            for (long i = first; i < first + 16 && i < rows; i++) to[j * rows + i] = from[i * columns + j];
}

#endif
