// Medians and other quantiles, for the modes that measure and for the benchmarks in tools/.
#ifndef STATISTICS_H
#define STATISTICS_H

#include "base/common.h"

static inline int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline void sort_doubles(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
}

// Returns the value below which this share of the sorted values lies.
static inline double quantile(const double *sorted, size_t count, double share) {
    double place = share * (double)(count - 1);
    size_t below = (size_t)place, above = MIN(below + 1, count - 1);
    return sorted[below] + (sorted[above] - sorted[below]) * (place - (double)below);
}

// Leaves the values sorted.
static inline double median_of(double *values, size_t count) {
    sort_doubles(values, count);
    return quantile(values, count, 0.5);
}

#endif
