/*
 * Reference reductions, against which the data is tested. They use the machine's own floating
 * point, and know nothing of how the data is made.
 */
#ifndef MUSTER_TESTS_VERIFIABLE_REFERENCE_H
#define MUSTER_TESTS_VERIFIABLE_REFERENCE_H

#include "verifiable/verifiable.h"

enum reference_order {
    ORDER_RANKS,
    ORDER_RING,       /* backwards, from a rank that depends on the element */
    ORDER_TREE,       /* pairs of neighbours */
    ORDER_EVEN_FIRST, /* gathers the factors that the order of ranks lets cancel */
    ORDER_COUNT
};

struct reference_style {
    enum reference_order order;
    bool wide;        /* partial results stay in float, not in a narrower type */
    bool premultiply; /* avg scales each input by 1/n, rounded to the type */
    bool
        adds_first; /* avg scales only the sum; with neither, inputs are scaled by a power of two */
    bool saturate;  /* sums of 8-bit integers do not wrap, except under avg, which MPI lacks */
};

bool reference_is_float(muster_type type);
bool reference_is_normal(muster_type type, uint64_t bits);
double reference_value(muster_type type, uint64_t bits);

/* To nearest, ties to even, with denormals. */
double reference_round(muster_type type, double value);

/*
 * Reduces one element of `count` contributions, where `owners` gives the rank whose scalar applies
 * to each. Denormal inputs and results are flushed to zero.
 */
uint64_t reference_reduce(const struct pattern *pattern, struct reference_style style,
                          const uint64_t *inputs, const int *owners, int count, uint64_t index);

#endif
