/* Collectives for the checker's tests. */
#include "tests/engine/plan/plan_fixture.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

static struct plan *new_plans(int ranks)
{
    struct plan *plans = calloc(ranks, sizeof *plans);
    cr_assert_not_null(plans);
    return plans;
}

static struct plan_fixture as_all_reduce(struct plan *plans, int ranks)
{
    const size_t outputs = (size_t)ranks * size_max(plans[0].chunks, 1);
    struct contributors *goal = calloc(outputs, sizeof *goal);
    cr_assert_not_null(goal);
    for (size_t i = 0; i < outputs; i++)
        goal[i].count = ranks;
    return (struct plan_fixture){
        {ranks, plans, goal, .reduces = true, .in_place = true}, plans, goal};
}

/* Written from the collectives' definitions, and not from the engine's table of them. */
static struct contributors goal_of(enum operation operation, int rank, int ranks, int root,
                                   int chunk)
{
    const struct contributors all = {0, ranks}, none = {0, 0}, of_root = {root, 1},
                              of_chunk = {chunk, 1};
    switch (operation) {
    case OPERATION_ALL_GATHER:
    case OPERATION_ALLTOALL:
        return of_chunk;
    case OPERATION_REDUCE_SCATTER:
        return chunk == rank ? all : none;
    case OPERATION_BROADCAST:
        return of_root;
    case OPERATION_REDUCE:
        return rank == root ? all : none;
    case OPERATION_GATHER:
        return rank == root ? of_chunk : none;
    case OPERATION_SCATTER:
        return chunk == rank ? of_root : none;
    default:
        return all;
    }
}

struct layout islands_of(const char *text)
{
    const bool round_robin = *text == '~';
    int room[PLAN_MAX_RANKS];
    int islands = 0;
    int ranks = 0;
    for (char *at = (char *)text + round_robin; *at; at += *at == ',') {
        const int count = (int)strtol(at, &at, 10);
        const int size = (int)strtol(at + 1, &at, 10);
        ranks += count * size;
        cr_assert(size > 0 && ranks <= PLAN_MAX_RANKS, "%s", text);
        for (int i = 0; i < count; i++)
            room[islands++] = size;
    }
    if (islands == 0)
        abort();
    int keys[PLAN_MAX_RANKS];
    for (int rank = 0, island = 0; rank < ranks; rank++, island += round_robin) {
        while (room[island % islands] == 0)
            island++;
        keys[rank] = island % islands;
        room[island % islands]--;
    }
    struct layout layout;
    layout_make(&layout, keys, ranks);
    return layout;
}

struct plan_fixture plan_fixture_algorithm(const struct algorithm *algorithm, int ranks, int root)
{
    const struct layout layout = one_island(ranks);
    return plan_fixture_across(algorithm, &layout, root);
}

struct plan_fixture plan_fixture_across(const struct algorithm *algorithm,
                                        const struct layout *layout, int root)
{
    const int ranks = layout->ranks;
    struct plan *plans = new_plans(ranks);
    muster_error error;
    for (int rank = 0; rank < ranks; rank++)
        if (algorithm_plan(algorithm, layout, rank, root, &plans[rank], &error) != MUSTER_OK)
            cr_assert_fail("%s", error.text);
    struct plan_fixture fixture = as_all_reduce(plans, ranks);
    const int chunks = plans[0].chunks;
    for (int rank = 0; rank < ranks; rank++)
        for (int chunk = 0; chunk < chunks; chunk++)
            fixture.goal[rank * chunks + chunk] =
                goal_of(algorithm->operation, rank, ranks, root, chunk);
    fixture.collective.reduces = collective_buffers(algorithm->operation).reduces;
    fixture.collective.transposes = algorithm->operation == OPERATION_ALLTOALL;
    fixture.collective.in_place =
        !fixture.collective.transposes || !plans[0].zero_copy; /* see work_swaps */
    return fixture;
}

static struct operand_ref parse_operand(const char *text)
{
    const int rank = text[1] - '0';
    const int chunk = text[2] - '0';
    if (text[0] == 's' || text[0] == 'm')
        return (text[0] == 's' ? plan_scratch : plan_all_scratch)(rank, chunk);
    if (text[1] == '*')
        return plan_all_buffers(chunk);
    if (text[0] == 'l')
        return plan_link(rank, chunk);
    return text[0] == 'i' ? plan_input(rank, chunk) : plan_output(rank, chunk);
}

/* Returns where the next rank's plan starts. */
static const char *parse_plan(const char *text, int rank, int ranks, struct plan *plan)
{
    const struct layout layout = one_island(ranks);
    struct plan_builder builder = {.rank = rank, .ranks = ranks, .layout = &layout};
    bool sources = true;
    for (; *text && *text != '|'; text++) {
        if (*text == 'E')
            plan_add_barriers(&builder);
        else if (*text == 'I')
            plan_add_island(&builder);
        else if (*text == 'W' || *text == 'S')
            (*text == 'W' ? plan_await_island : plan_signal_island)(&builder);
        else if (*text == 'N' || *text == 'M')
            plan_nvls(&builder, *text == 'N');
        else if (*text == 'C')
            plan_copy(&builder);
        else if (*text == 'R' || *text == 'F')
            plan_reduce(&builder, *text == 'F');
        else if (strchr("iolsm", *text) && text[3] == 'x')
            plan_from_partial(&builder, parse_operand(text), text[4] - '0');
        else if (strchr("iolsm", *text))
            (sources ? plan_from : plan_to)(&builder, parse_operand(text));
        if (strchr("CRFNM>", *text))
            sources = *text != '>';
    }
    muster_error error;
    cr_assert_eq(plan_finish(&builder, plan, &error), MUSTER_OK, "%s", error.text);
    return text + (*text == '|');
}

struct plan_fixture plan_fixture_parse(const char *text)
{
    int ranks = 1;
    for (const char *at = text; *at; at++)
        ranks += *at == '|';
    struct plan *plans = new_plans(ranks);
    uint16_t chunks = 0;
    for (int rank = 0; rank < ranks; rank++) {
        text = parse_plan(text, rank, ranks, &plans[rank]);
        chunks = size_max(chunks, plans[rank].chunks);
    }
    for (int rank = 0; rank < ranks; rank++)
        plans[rank].chunks = chunks;
    return as_all_reduce(plans, ranks);
}

void plan_fixture_free(struct plan_fixture *fixture)
{
    for (int rank = 0; rank < fixture->collective.ranks; rank++)
        plan_free(&fixture->plans[rank]);
    free(fixture->plans);
    free(fixture->goal);
}

double plan_fixture_passes(const struct plan_fixture *fixture)
{
    size_t most = 0;
    for (int rank = 0; rank < fixture->collective.ranks; rank++) {
        size_t chunks = 0;
        for (int i = 0; i < fixture->plans[rank].operand_count; i++) {
            const uint8_t kind = plan_operands(&fixture->plans[rank])[i].kind;
            chunks += kind <= OPERAND_OUTPUT || kind == OPERAND_ALL_BUFFERS;
        }
        most = size_max(most, chunks);
    }
    return (double)most / fixture->plans[0].chunks;
}

void plan_fixture_prove_sequence(const struct layout *layout, int length, struct rng *rng)
{
    struct plan_fixture fixtures[2 * ALGORITHM_COUNT];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(fixtures); i++)
        if (algorithms[i / 2]->applies(layout))
            fixtures[count++] =
                plan_fixture_across(algorithms[i / 2], layout, (int)rng_below(rng, layout->ranks));

    struct checker_operation *operations = calloc(length, sizeof *operations);
    cr_assert_not_null(operations);
    for (int i = 0; i < length; i++) {
        operations[i].collective = &fixtures[rng_below(rng, count)].collective;
        operations[i].protocol = rng_below(rng, PROTOCOL_COUNT);
        operations[i].slices = 1 + rng_below(rng, FIFO_DEPTH + 2);
    }
    muster_error error;
    cr_expect_eq(checker_prove_sequence(operations, length, &error), MUSTER_OK,
                 "seed %lu, %d ranks in %d islands: %s", rng_seed(), layout->ranks, layout->islands,
                 error.text);
    free(operations);
    while (count > 0)
        plan_fixture_free(&fixtures[--count]);
}
