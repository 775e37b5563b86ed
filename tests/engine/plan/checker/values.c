/*
 * The plan checker's values: trees of folds over ranks' inputs. A hash table keeps one node for
 * each distinct tree, so comparing two trees is comparing two numbers.
 */
#include <stdlib.h>

#include "tests/engine/plan/checker/internal.h"

/* Narrow types are rounded where a step ends, so that is part of a value. */
enum ending { ENDS_NOTHING, ENDS_STEP, ENDS_COMPLETED };

/* An input has no parts. A lone source that is completed has only a left one. */
struct value_node {
    uint32_t left;
    uint32_t right;
    enum ending ending;
    struct site maker; /* the first step that made it */
    uint32_t inputs;
};

enum { NO_RANK = -1 };

static size_t most_nodes(const struct collective *collective)
{
    size_t nodes = value_of_input(collective->ranks);
    for (int rank = 0; rank < collective->ranks; rank++) {
        const struct plan *plan = &collective->plans[rank];
        nodes += plan->multicast ? collective->ranks : 0;
        for (int i = 0; i < plan->step_count; i++) {
            const struct step *step = &plan_steps(plan)[i];
            if (step->kind == STEP_REDUCE)
                nodes += size_max(step->sources - 1, step->completes != 0);
        }
    }
    return nodes;
}

muster_status values_open(struct values *values, const struct collective *collective,
                          muster_error *error)
{
    const size_t nodes = most_nodes(collective);
    size_t places = 1;
    while (places < nodes + nodes / 2)
        places *= 2;
    *values = (struct values){.nodes = calloc(nodes, sizeof *values->nodes),
                              .count = value_of_input(collective->ranks),
                              .table = calloc(places, sizeof *values->table),
                              .table_mask = places - 1,
                              .ranks = collective->ranks};
    return values->nodes && values->table ? MUSTER_OK
                                          : FAIL(error, MUSTER_NO_MEMORY, "out of memory");
}

void values_close(struct values *values)
{
    free(values->nodes);
    free(values->table);
}

static uint32_t inputs_in(const struct values *values, uint32_t value)
{
    return values->nodes[value].left ? values->nodes[value].inputs : value != 0;
}

static uint32_t intern(struct values *values, struct value_node node)
{
    const uint64_t key = (uint64_t)node.left << 32 | node.right << 2 | node.ending;
    size_t place = (key ^ key >> 29) * UINT64_C(0x9e3779b97f4a7c15) >> 32 & values->table_mask;
    for (; values->table[place]; place = (place + 1) & values->table_mask) {
        const struct value_node *known = &values->nodes[values->table[place]];
        if (known->left == node.left && known->right == node.right && known->ending == node.ending)
            return values->table[place];
    }
    node.inputs = inputs_in(values, node.left) + inputs_in(values, node.right);
    values->nodes[values->count] = node;
    return values->table[place] = values->count++;
}

muster_status values_reduce(struct values *values, struct site site, const struct step *step,
                            const uint32_t *sources, uint32_t *result, muster_error *error)
{
    *result = sources[0];
    if (step->sources == 1 && !step->completes)
        return MUSTER_OK;
    for (int i = 0; i < step->sources; i++) {
        const struct value_node *source = &values->nodes[sources[i]];
        if (source->ending == ENDS_COMPLETED)
            return FAIL_AT(error, site, "%s a value that rank %u, step %u has completed",
                           step->sources == 1 ? "again completes" : "reduces", source->maker.rank,
                           source->maker.step);
    }
    const int last = step->sources - 1;
    for (int i = 1; i < last; i++)
        *result = intern(values, (struct value_node){*result, sources[i], ENDS_NOTHING, site, 0});
    *result =
        intern(values, (struct value_node){*result, last > 0 ? sources[last] : 0,
                                           step->completes ? ENDS_COMPLETED : ENDS_STEP, site, 0});
    return MUSTER_OK;
}

void values_count_inputs(struct values *values, struct site site, const struct step *step,
                         const struct operand *operands, const uint32_t *sources)
{
    if (values->miscounted || (step->sources == 1 && !step->completes))
        return;
    uint32_t total = 0;
    for (int i = 0; i < step->sources; i++) {
        values->miscounted |= operands[i].inputs != inputs_in(values, sources[i]);
        total += operands[i].inputs;
    }
    values->miscounted |= step->inputs != total;
    values->miscounter = site;
}

/*
 * Marks the ranks in a value, and stops at the first that it meets again. Each waiting part holds
 * an input, so with more of them than ranks there is a repeat, and the surplus can be let go.
 */
static int find_repeat(const struct values *values, uint32_t value, bool *holds)
{
    uint32_t waiting[PLAN_MAX_RANKS + 1];
    size_t count = 0;
    for (uint32_t rank = 0; rank < values->ranks; rank++)
        holds[rank] = false;
    if (value)
        waiting[count++] = value;
    while (count > 0) {
        value = waiting[--count];
        for (; values->nodes[value].left; value = values->nodes[value].left)
            if (values->nodes[value].right && count < COUNT_OF(waiting))
                waiting[count++] = values->nodes[value].right;
        const uint32_t rank = value - value_of_input(0);
        if (holds[rank])
            return (int)rank;
        holds[rank] = true;
    }
    return NO_RANK;
}

/* Blames the fold whose two parts are each free of repeats. */
static muster_status refuse_repeat(const struct values *values, uint32_t value, muster_error *error)
{
    bool holds[PLAN_MAX_RANKS];
    for (;;) {
        const struct value_node *node = &values->nodes[value];
        if (find_repeat(values, node->left, holds) != NO_RANK)
            value = node->left;
        else if (find_repeat(values, node->right, holds) != NO_RANK)
            value = node->right;
        else
            return FAIL_AT(error, node->maker, "counts the contribution of rank %d twice",
                           find_repeat(values, value, holds));
    }
}

muster_status values_match(const struct values *values, uint32_t value, struct contributors wanted,
                           bool completed, struct site writer, muster_error *error)
{
    bool holds[PLAN_MAX_RANKS];
    if (find_repeat(values, value, holds) != NO_RANK)
        return refuse_repeat(values, value, error);
    for (uint32_t rank = 0; rank < values->ranks; rank++)
        if (holds[rank] != (rank - wanted.first < wanted.count))
            return FAIL_AT(error, writer, "writes a result %s contribution of rank %u",
                           holds[rank] ? "with the stray" : "without the", rank);
    if (completed && values->nodes[value].ending != ENDS_COMPLETED)
        return FAIL_AT(error, writer, "writes a result that no step has completed");
    return MUSTER_OK;
}
