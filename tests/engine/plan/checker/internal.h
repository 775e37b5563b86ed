/* What the plan checker's files share. */
#ifndef MUSTER_TESTS_ENGINE_PLAN_CHECKER_INTERNAL_H
#define MUSTER_TESTS_ENGINE_PLAN_CHECKER_INTERNAL_H

#include "common/error.h"
#include "tests/engine/plan/checker/checker.h"

/* A step of some rank. */
struct step_id {
    uint16_t rank;
    uint16_t step;
};

#define FAIL_AT(error, step_at, format, ...)                                                \
    FAIL(error, MUSTER_INVALID, "rank %u, step %u " format, (step_at).rank, (step_at).step, \
         ##__VA_ARGS__)

static inline uint16_t last_step(const struct plan *plan)
{
    return size_max(plan->step_count, 1) - 1;
}

static inline bool operand_is_input(const struct operand *operand, bool source)
{
    return operand->kind == OPERAND_INPUT || operand->kind == OPERAND_PEER_INPUT ||
           (operand->kind == OPERAND_ALL_BUFFERS && source);
}

static inline bool operand_is_multicast(const struct operand *operand)
{
    return operand->kind == OPERAND_ALL_BUFFERS || operand->kind == OPERAND_ALL_SCRATCH;
}

static inline bool operand_is_scratch(const struct operand *operand)
{
    return operand->kind == OPERAND_SCRATCH || operand->kind == OPERAND_ALL_SCRATCH;
}

static inline bool operand_is_local(const struct operand *operand)
{
    return operand->kind == OPERAND_INPUT || operand->kind == OPERAND_OUTPUT ||
           operand->kind == OPERAND_SCRATCH;
}

/* The owner of a buffer, or the other end of a link, in the plan of `rank`. Not for multicast. */
static inline uint32_t operand_rank(const struct operand *operand, const struct plan *plan,
                                    uint32_t rank)
{
    return operand_is_local(operand) ? rank : plan_peers(plan)[operand->peer];
}

/* well_formed.c: what can be seen in each plan alone. All that follows relies on it. */
muster_status checker_well_formed(const struct checker_collective *collective, muster_error *error);

/*
 * run.c: checker_prove_sequence, which also yields the most hops of any operation. Given a
 * layout, a slot counts as a hop only between islands.
 */
muster_status checker_run(const struct checker_operation *operations, int count,
                          const struct layout *layout, int *hops, muster_error *error);

/*
 * values.c: symbolic values. Two are the same number exactly when they fold the same ranks'
 * inputs in the same order, in steps that end at the same places. Zero is no value.
 */
struct checker_values {
    struct value_node *nodes;
    uint32_t count;
    uint32_t *table;
    size_t table_mask;
    uint32_t ranks;
    bool miscounted; /* a step is wrong about how many inputs its sources hold */
    struct step_id miscounted_at;
};

/* Start from zeros, and close whether or not it succeeds. */
muster_status values_open(struct checker_values *values,
                          const struct checker_collective *collective, muster_error *error);
void values_close(struct checker_values *values);

static inline uint32_t value_of_input(uint32_t rank)
{
    return rank + 1;
}

muster_status values_reduce(struct checker_values *values, struct step_id step_at,
                            const struct step *step, const uint32_t *sources, uint32_t *result,
                            muster_error *error);

/* Only notes a fault, since a lost or doubled contribution is then the better explanation. */
void values_count_inputs(struct checker_values *values, struct step_id step_at,
                         const struct step *step, const struct operand *operands,
                         const uint32_t *sources);

/* Checks a value that `writer` left in an output. */
muster_status values_match(const struct checker_values *values, uint32_t value,
                           struct contributors wanted, bool completed, struct step_id writer,
                           muster_error *error);

/* scratch.c: one slice's use of every rank's scratch, and the signals that order it. */
struct checker_scratch {
    const struct checker_collective *collective;
    uint32_t slots;
    struct slot_state *slot_states;
    struct scratch_pair *pairs; /* NULL if no plan has scratch */
};

/* Start from zeros, and close whether or not it succeeds. */
muster_status scratch_open(struct checker_scratch *scratch,
                           const struct checker_collective *collective, muster_error *error);
void scratch_close(struct checker_scratch *scratch);

/* `rank` has received what `sender` sent. */
void scratch_hear(struct checker_scratch *scratch, uint32_t rank, struct step_id sender);

/* Reads `*value` from the operand's slot in the scratch of `owner`, or writes it there. */
muster_status scratch_access(struct checker_scratch *scratch, struct step_id step_at,
                             const struct operand *operand, uint32_t owner, bool writes,
                             uint32_t *value, muster_error *error);

/* After the last step of every rank. */
muster_status scratch_released(const struct checker_scratch *scratch, muster_error *error);

/* buffers.c: one slice of every rank's buffers, and who has touched it. */
struct checker_buffers {
    const struct checker_collective *collective;
    uint32_t chunks;
    struct chunk_state *chunk_states;
    struct checker_scratch scratch;
    struct checker_values values;
};

/* Start from zeros, and close whether or not it succeeds. */
muster_status buffers_open(struct checker_buffers *buffers,
                           const struct checker_collective *collective, muster_error *error);
void buffers_close(struct checker_buffers *buffers);

/* `carried` has a value for each operand. The caller sets the source links', and gets the rest. */
muster_status buffers_run_step(struct checker_buffers *buffers, struct step_id step_at,
                               uint32_t *carried, muster_error *error);
muster_status buffers_reach_goal(const struct checker_buffers *buffers, muster_error *error);

#endif
