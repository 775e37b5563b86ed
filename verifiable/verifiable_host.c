/* Filling and checking host memory, in the caller's thread. */
#include <stdlib.h>

#include "common/error.h"
#include "verifiable/vectors.h"

static muster_status host_open(void **scratch, muster_error *error)
{
    *scratch = calloc(1, sizeof(struct wrong_elements));
    return *scratch ? MUSTER_OK : FAIL_MEMORY(error, "no memory for a verdict");
}

/* The generator is passed by value, or every store to memory would force it to be read again. */
SPECIALISED void write_all(struct generator generator, unsigned size, void *memory, uint64_t flip)
{
    for (uint64_t vector = 0; vector < generator.vectors; vector++)
        vector_write(&generator, size, memory, vector, flip);
}

static muster_status write_span(void *memory, const struct span *span, uint64_t flip,
                                muster_error *error)
{
    struct generator generator;
    TRY(generator_prepare(&generator, memory, span, error));
    if (generator.size == 1)
        write_all(generator, 1, memory, flip);
    else if (generator.size == 2)
        write_all(generator, 2, memory, flip);
    else if (generator.size == 4)
        write_all(generator, 4, memory, flip);
    else
        write_all(generator, 8, memory, flip);
    return MUSTER_OK;
}

static muster_status host_fill(void *memory, const struct span *span, void *stream,
                               muster_error *error)
{
    (void)stream;
    return write_span(memory, span, FLIP_NONE, error);
}

static muster_status host_poison(void *memory, const struct span *span, void *stream,
                                 muster_error *error)
{
    (void)stream;
    return write_span(memory, span, FLIP_TO_POISON, error);
}

SPECIALISED struct wrong_elements check_all(struct generator generator, unsigned size,
                                            const void *memory)
{
    struct wrong_elements verdict = {0};
    for (uint64_t vector = 0; vector < generator.vectors; vector++)
        vector_check(&generator, size, memory, vector, &verdict);
    return verdict;
}

static muster_status host_check(void *scratch, const void *memory, const struct span *span,
                                void *stream, muster_error *error)
{
    (void)stream;
    struct generator generator;
    TRY(generator_prepare(&generator, memory, span, error));
    struct wrong_elements *verdict = scratch;
    if (generator.size == 1)
        *verdict = check_all(generator, 1, memory);
    else if (generator.size == 2)
        *verdict = check_all(generator, 2, memory);
    else if (generator.size == 4)
        *verdict = check_all(generator, 4, memory);
    else
        *verdict = check_all(generator, 8, memory);
    return MUSTER_OK;
}

static struct wrong_elements host_verdict(void *scratch)
{
    return *(const struct wrong_elements *)scratch;
}

const struct verifiable_ops verifiable_host = {
    .open = host_open,
    .close = free,
    .fill = host_fill,
    .poison = host_poison,
    .check = host_check,
    .verdict = host_verdict,
};
