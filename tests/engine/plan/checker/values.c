/*
 * The plan checker's values: trees of folds over ranks' inputs. A hash table keeps one node for
 * each distinct tree, so comparing two trees is comparing two numbers.
 */
#include <stdlib.h>

#include "tests/engine/plan/checker/internal.h"

/* Low-precision types are rounded where a step ends, so that is part of a value. */
enum value_ending { ENDS_NOTHING, ENDS_STEP, ENDS_COMPLETED };

/* An input has no parts. A single source that is completed has only a left part. */
struct value_node {
    uint32_t left;
    uint32_t right;
    enum value_ending ending;
    struct step_id made_at; /* the first step that made it */
    uint32_t inputs;
};

enum { NO_RANK = -1 };

static size_t max_nodes(const struct checker_collective *collective)
{
    size_t nodes = value_of_input(collective->ranks);
    for (int rank = 0; rank < collective->ranks; rank++) {
        const struct plan *plan = &collective->plans[rank];
        for (int i = 0; i < plan->step_count; i++) {
            const struct step *step = &plan_steps(plan)[i];
            nodes += step->kind == STEP_NVLS ? plan->island_peers + 1 : 0;
            if (step->kind == STEP_REDUCE)
                nodes += size_max(step->sources - 1, step->completes != 0);
        }
    }
    return nodes;
}

muster_status values_open(struct checker_values *values,
                          const struct checker_collective *collective, muster_error *error)
{
    const size_t nodes = max_nodes(collective);
    size_t buckets = 1;
    while (buckets < nodes + nodes / 2)
        buckets *= 2;
    *values = (struct checker_values){.nodes = calloc(nodes, sizeof *values->nodes),
                                      .count = value_of_input(collective->ranks),
                                      .table = calloc(buckets, sizeof *values->table),
                                      .table_mask = buckets - 1,
                                      .ranks = collective->ranks};
    return values->nodes && values->table ? MUSTER_OK
                                          : FAIL(error, MUSTER_NO_MEMORY, "out of memory");
}

void values_close(struct checker_values *values)
{
    free(values->nodes);
    free(values->table);
}

static uint32_t inputs_in(const struct checker_values *values, uint32_t value)
{
    return values->nodes[value].left ? values->nodes[value].inputs : value != 0;
}

static uint32_t intern(struct checker_values *values, struct value_node node)
{
    const uint64_t key = (uint64_t)node.left << 32 | node.right << 2 | node.ending;
    size_t bucket = (key ^ key >> 29) * UINT64_C(0x9e3779b97f4a7c15) >> 32 & values->table_mask;
    for (; values->table[bucket]; bucket = (bucket + 1) & values->table_mask) {
        const struct value_node *known = &values->nodes[values->table[bucket]];
        if (known->left == node.left && known->right == node.right && known->ending == node.ending)
            return values->table[bucket];
    }
    node.inputs = inputs_in(values, node.left) + inputs_in(values, node.right);
    values->nodes[values->count] = node;
    return values->table[bucket] = values->count++;
}

muster_status values_reduce(struct checker_values *values, struct step_id step_at,
                            const struct step *step, const uint32_t *sources, uint32_t *result,
                            muster_error *error)
{
    *result = sources[0];
    if (step->sources == 1 && !step->completes)
        return MUSTER_OK;
    for (int i = 0; i < step->sources; i++) {
        const struct value_node *source = &values->nodes[sources[i]];
        if (source->ending == ENDS_COMPLETED)
            return FAIL_AT(error, step_at, "%s a value that rank %u, step %u has completed",
                           step->sources == 1 ? "again completes" : "reduces", source->made_at.rank,
                           source->made_at.step);
    }
    const int last = step->sources - 1;
    for (int i = 1; i < last; i++)
        *result =
            intern(values, (struct value_node){*result, sources[i], ENDS_NOTHING, step_at, 0});
    *result = intern(values,
                     (struct value_node){*result, last > 0 ? sources[last] : 0,
                                         step->completes ? ENDS_COMPLETED : ENDS_STEP, step_at, 0});
    return MUSTER_OK;
}

void values_count_inputs(struct checker_values *values, struct step_id step_at,
                         const struct step *step, const struct operand *operands,
                         const uint32_t *sources)
{
    if (values->miscounted || (step->sources == 1 && !step->completes))
        return;
    uint32_t total = 0;
    for (int i = 0; i < step->sources; i++) {
        values->miscounted |= operands[i].inputs != inputs_in(values, sources[i]);
        total += operands[i].inputs;
    }
    values->miscounted |= step->inputs != total;
    values->miscounted_at = step_at;
}

/*
 * Marks the ranks in a value, and stops at the first rank that occurs twice. Each waiting part
 * holds an input, so more parts than ranks imply a repeat, and the surplus can be dropped.
 */
static int find_repeat(const struct checker_values *values, uint32_t value, bool *contains)
{
    uint32_t waiting[PLAN_MAX_RANKS + 1];
    size_t count = 0;
    for (uint32_t rank = 0; rank < values->ranks; rank++)
        contains[rank] = false;
    if (value)
        waiting[count++] = value;
    while (count > 0) {
        value = waiting[--count];
        for (; values->nodes[value].left; value = values->nodes[value].left)
            if (values->nodes[value].right && count < COUNT_OF(waiting))
                waiting[count++] = values->nodes[value].right;
        const uint32_t rank = value - value_of_input(0);
        if (contains[rank])
            return (int)rank;
        contains[rank] = true;
    }
    return NO_RANK;
}

/* Blames the fold whose two parts are each free of repeats. */
static muster_status fail_repeat(const struct checker_values *values, uint32_t value,
                                 muster_error *error)
{
    bool contains[PLAN_MAX_RANKS];
    for (;;) {
        const struct value_node *node = &values->nodes[value];
        if (find_repeat(values, node->left, contains) != NO_RANK)
            value = node->left;
        else if (find_repeat(values, node->right, contains) != NO_RANK)
            value = node->right;
        else
            return FAIL_AT(error, node->made_at, "counts the contribution of rank %d twice",
                           find_repeat(values, value, contains));
    }
}

muster_status values_match(const struct checker_values *values, uint32_t value,
                           struct contributors wanted, bool completed, struct step_id writer,
                           muster_error *error)
{
    bool contains[PLAN_MAX_RANKS];
    if (find_repeat(values, value, contains) != NO_RANK)
        return fail_repeat(values, value, error);
    for (uint32_t rank = 0; rank < values->ranks; rank++)
        if (contains[rank] != (rank - wanted.first < wanted.count))
            return FAIL_AT(error, writer, "writes a result %s contribution of rank %u",
                           contains[rank] ? "with the stray" : "without the", rank);
    if (completed && values->nodes[value].ending != ENDS_COMPLETED)
        return FAIL_AT(error, writer, "writes a result that no step has completed");
    return MUSTER_OK;
}
