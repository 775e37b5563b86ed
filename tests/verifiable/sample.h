/* A range of every rank's input in host memory, to reduce correctly or wrongly and then check. */
#ifndef MUSTER_TESTS_VERIFIABLE_SAMPLE_H
#define MUSTER_TESTS_VERIFIABLE_SAMPLE_H

#include "common/types.h"
#include "tests/verifiable/reference.h"

/* Names a pattern in an assertion's message. */
#define PATTERN_FORMAT "%s %s of %d ranks"
#define PATTERN_WORDS(pattern)                                                          \
    type_names[(pattern)->type], (pattern)->reduced ? op_names[(pattern)->op] : "copy", \
        (pattern)->ranks

struct sample {
    struct span result;
    size_t bytes;    /* of one rank */
    uint8_t *inputs; /* rank after rank */
    uint8_t *output;
};

enum { NO_RANK = -1 };

/* Calls `visit` with every type and operator at each of the rank counts, which end with 0. */
void for_each_reduction(const int *rank_counts, void (*visit)(const struct pattern *pattern));

uint64_t element_get(muster_type type, const void *memory, uint64_t index);
void element_set(muster_type type, void *memory, uint64_t index, uint64_t bits);

/* These assert that the call succeeds. */
void fill_on_host(void *memory, const struct span *span);
struct wrong_elements check_on_host(const void *memory, const struct span *span);

struct sample sample_create(const struct pattern *pattern, uint64_t first, uint64_t count);
void sample_destroy(struct sample *sample);
uint8_t *sample_input(const struct sample *sample, int rank);

/* Reduces into the output, without one rank and with another twice, and checks it. */
struct wrong_elements sample_reduce(struct sample *sample, struct reference_style style,
                                    int dropped, int doubled);

#endif
