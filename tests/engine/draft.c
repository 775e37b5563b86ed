/* Collectives for the checker's tests. */
#include "tests/engine/draft.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

static struct plan *new_plans(int ranks)
{
    struct plan *plans = calloc(ranks, sizeof *plans);
    cr_assert_not_null(plans);
    return plans;
}

static struct draft as_all_reduce(struct plan *plans, int ranks)
{
    const size_t outputs = (size_t)ranks * plans[0].chunks;
    struct contributors *goal = calloc(outputs, sizeof *goal);
    cr_assert_not_null(goal);
    for (size_t i = 0; i < outputs; i++)
        goal[i].count = ranks;
    return (struct draft){{ranks, plans, goal, .reduces = true, .in_place = true}, plans, goal};
}

struct draft draft_algorithm(const struct algorithm *algorithm, int ranks)
{
    struct plan *plans = new_plans(ranks);
    muster_error error;
    for (int rank = 0; rank < ranks; rank++)
        if (algorithm_plan(algorithm, rank, ranks, &plans[rank], &error) != MUSTER_OK)
            cr_assert_fail("%s", error.text);
    return as_all_reduce(plans, ranks);
}

static struct place read_place(const char *text)
{
    const int rank = text[1] - '0';
    const int chunk = text[2] - '0';
    if (text[0] == 'l')
        return link_with(rank, chunk);
    return text[0] == 'i' ? input_of(rank, chunk) : output_of(rank, chunk);
}

/* Returns where the next rank's plan starts. */
static const char *read_plan(const char *text, int rank, struct plan *plan)
{
    struct plan_builder builder = {.rank = rank};
    bool sources = true;
    for (; *text && *text != '|'; text++) {
        if (*text == 'C')
            plan_copy(&builder);
        else if (*text == 'R' || *text == 'F')
            plan_reduce(&builder, *text == 'F');
        else if (strchr("iol", *text))
            (sources ? plan_from : plan_to)(&builder, read_place(text));
        if (strchr("CRF>", *text))
            sources = *text != '>';
    }
    muster_error error;
    cr_assert_eq(plan_finish(&builder, plan, &error), MUSTER_OK, "%s", error.text);
    return text + (*text == '|');
}

struct draft draft_text(const char *text)
{
    int ranks = 1;
    for (const char *at = text; *at; at++)
        ranks += *at == '|';
    struct plan *plans = new_plans(ranks);
    uint16_t chunks = 0;
    for (int rank = 0; rank < ranks; rank++) {
        text = read_plan(text, rank, &plans[rank]);
        chunks = size_max(chunks, plans[rank].chunks);
    }
    for (int rank = 0; rank < ranks; rank++)
        plans[rank].chunks = chunks;
    return as_all_reduce(plans, ranks);
}

void draft_free(struct draft *draft)
{
    for (int rank = 0; rank < draft->collective.ranks; rank++)
        plan_free(&draft->plans[rank]);
    free(draft->plans);
    free(draft->goal);
}
