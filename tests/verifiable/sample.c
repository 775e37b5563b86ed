/* A range of every rank's input in host memory. */
#include "tests/verifiable/sample.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "common/exec/plan.h"

void for_each_reduction(const int *rank_counts, void (*visit)(const struct pattern *pattern))
{
    uint64_t seed = 0;
    for (const int *ranks = rank_counts; *ranks; ranks++)
        for (int type = 0; type < TYPE_COUNT; type++)
            for (int op = 0; op < OP_COUNT; op++)
                visit(&(struct pattern){
                    .seed = seed++, .type = type, .op = op, .reduced = true, .ranks = *ranks});
}

uint64_t element_get(muster_type type, const void *memory, uint64_t index)
{
    uint64_t bits = 0;
    memcpy(&bits, (const uint8_t *)memory + index * type_size(type), type_size(type));
    return bits;
}

void element_set(muster_type type, void *memory, uint64_t index, uint64_t bits)
{
    memcpy((uint8_t *)memory + index * type_size(type), &bits, type_size(type));
}

/* Criterion reports every assertion to its runner, which is too slow for these inner loops. */
static void require_ok(muster_status status, const muster_error *error)
{
    if (status != MUSTER_OK)
        cr_assert_fail("%s", error->text);
}

void fill_on_host(void *memory, const struct span *span)
{
    muster_error error;
    require_ok(verifiable_host.fill(memory, span, NULL, &error), &error);
}

struct wrong_elements check_on_host(const void *memory, const struct span *span)
{
    muster_error error;
    void *scratch = NULL;
    require_ok(verifiable_host.open(&scratch, &error), &error);
    require_ok(verifiable_host.check(scratch, memory, span, NULL, &error), &error);
    const struct wrong_elements verdict = verifiable_host.verdict(scratch);
    verifiable_host.close(scratch);
    return verdict;
}

struct sample sample_create(const struct pattern *pattern, uint64_t first, uint64_t count)
{
    struct sample sample = {.result = {*pattern, SPAN_RESULT, first, count},
                            .bytes = count * type_size(pattern->type)};
    sample.inputs = calloc(pattern->ranks + 1, sample.bytes);
    cr_assert_not_null(sample.inputs);
    sample.output = sample_input(&sample, pattern->ranks);
    for (int rank = 0; rank < pattern->ranks; rank++)
        fill_on_host(sample_input(&sample, rank), &(struct span){*pattern, rank, first, count});
    return sample;
}

void sample_destroy(struct sample *sample)
{
    free(sample->inputs);
}

uint8_t *sample_input(const struct sample *sample, int rank)
{
    return sample->inputs + rank * sample->bytes;
}

struct wrong_elements sample_reduce(struct sample *sample, struct reference_style style,
                                    int dropped, int doubled)
{
    const struct pattern *pattern = &sample->result.pattern;
    int owners[PLAN_MAX_RANKS + 1];
    int count = 0;
    for (int rank = 0; rank < pattern->ranks; rank++)
        if (rank != dropped)
            owners[count++] = rank;
    if (doubled != NO_RANK)
        owners[count++] = doubled;

    uint64_t inputs[PLAN_MAX_RANKS + 1];
    for (uint64_t index = 0; index < sample->result.count; index++) {
        for (int i = 0; i < count; i++)
            inputs[i] = element_get(pattern->type, sample_input(sample, owners[i]), index);
        element_set(pattern->type, sample->output, index,
                    reference_reduce(pattern, style, inputs, owners, count, index));
    }
    return check_on_host(sample->output, &sample->result);
}
