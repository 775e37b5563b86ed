/*
 * Inputs whose reduction is known exactly, and checks of outputs against it.
 *
 * Every value is a pure function of the pattern, the rank and the element's index. Nothing here
 * shares arithmetic with the engine, so a fault there cannot hide itself.
 */
#ifndef MUSTER_VERIFIABLE_H
#define MUSTER_VERIFIABLE_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

#ifdef __cplusplus
extern "C" {
#endif

struct pattern {
    uint64_t seed;
    uint64_t iteration;
    muster_type type;
    muster_op op; /* ignored unless `reduced` */
    bool reduced; /* false for data that is only moved */
    int ranks;
    bool sum_fits; /* for a backend that averages floats by adding first: no sum overflows */
};

/* As a span's `rank`: the reduction of all ranks' inputs. */
enum { SPAN_RESULT = -1 };

/* The most elements in one span. Its first index may be any 64-bit number. */
#define VERIFIABLE_MAX_COUNT ((UINT64_C(1) << 48) - 1)

/* `count` elements, from index `first`, of one rank's input or of the result. */
struct span {
    struct pattern pattern;
    int rank;
    uint64_t first;
    uint64_t count;
};

struct wrong_elements {
    uint64_t wrong; /* elements; the fields below describe the first of them */
    uint64_t index; /* counted from the start of the span */
    uint64_t expected;
    uint64_t found; /* both as the element's bits */
};

/* One table for host memory and one for the current GPU. Memory needs only element alignment. */
struct verifiable_ops {
    /* Loads kernels and allocates, so that the calls below never synchronise the device. */
    muster_status (*open)(void **scratch, muster_error *error);
    void (*close)(void *scratch);

    /* Asynchronous. Poison is a value that fails the check, for every element of the span. */
    muster_status (*fill)(void *memory, const struct span *span, void *stream, muster_error *error);
    muster_status (*poison)(void *memory, const struct span *span, void *stream,
                            muster_error *error);

    /* Asynchronous. The verdict can be read once the stream is idle, until the next check. */
    muster_status (*check)(void *scratch, const void *memory, const struct span *span, void *stream,
                           muster_error *error);
    struct wrong_elements (*verdict)(void *scratch);
};

extern const struct verifiable_ops verifiable_host;

/* The address of this table is NULL in a build without CUDA. */
extern const struct verifiable_ops verifiable_cuda __attribute__((weak));

/* False if the type is too narrow for exact inputs: an average of f8e4m3 over more than 1,024
 * ranks. */
bool verifiable_supports(const struct pattern *pattern);

/* The bytes to keep on each side of an output, to catch writes outside it. Fill, then check. */
struct span verifiable_guard(uint64_t seed, uint64_t bytes);

/* The bits of `rank`'s scalar for mulsum, in the low bytes. Only the pattern's type matters. */
uint64_t verifiable_scalar(const struct pattern *pattern, int rank);

/* Whether the reduction can round at all, so that its result may depend on its order. */
bool verifiable_can_be_inexact(const struct pattern *pattern);

/* For such a pattern: the bits of an input that makes it depend on the order. It has no check. */
uint64_t verifiable_inexact_input(const struct pattern *pattern, int rank, uint64_t index);

/* An element's value and bits as text, such as "1.5 (0x3fc00000)". */
void verifiable_format(muster_type type, uint64_t bits, char *text, size_t size);

#ifdef __cplusplus
}
#endif

#endif
