/*
 * A list of calls that all ranks make back to back, each with its own buffers between guard bands.
 * It is filled, launched and checked as a whole, so no rank touches data while another rank waits.
 */
#ifndef MUSTER_TESTS_ENGINE_CALL_LIST_H
#define MUSTER_TESTS_ENGINE_CALL_LIST_H

#include "tests/engine/test_job.h"
#include "tests/support/rng.h"

enum connect_kind {
    CALL_COLLECTIVE,
    CALL_SHIFT, /* each rank sends to the one `distance` ahead, and receives from the one behind */
    CALL_DEPENDENT /* the maximum of an all-reduce's results, which shows if it starts too soon */
};

enum call_placement { PLACE_ALIGNED, PLACE_SHIFTED_ALIKE, PLACE_SCATTERED, PLACEMENT_COUNT };

/* Sets of ranks have bit r % 64 for rank r. */
#define ALL_RANKS UINT64_MAX

struct test_call {
    enum connect_kind kind;
    muster_type type;
    muster_op op;
    size_t count; /* of one shard, where there are shards */
    enum operation operation;
    int root;
    enum call_placement placement;
    bool in_place;
    bool same_group;        /* as the previous call */
    uint64_t plain_inputs;  /* the ranks that keep this buffer outside the window */
    uint64_t plain_outputs; /* in place, both buffers */
    int distance;
    bool uneven;        /* the size of a message depends on its sender, and some send nothing */
    const char *method; /* what the engine must choose, or NULL */
};

enum { CALL_LIST_MAX_CALLS = 160 };

/* Start from zeros, with `job` set, and `end` to leave the arenas' first bytes to another. */
struct call_list {
    struct test_job *job;
    size_t end;
    uint64_t number; /* chooses the data; call_list_fill counts it up */
    int count;
    struct test_call calls[CALL_LIST_MAX_CALLS];
    size_t starts[CALL_LIST_MAX_CALLS];
};

/* Fails if the arenas are full. A dependent call takes the previous call's type and count. */
void call_list_add(struct call_list *list, struct test_call call);

/* Adds up to `calls` random calls of at most `largest` bytes, while there is room for them. */
void call_list_add_random(struct call_list *list, struct rng *rng, int calls, size_t largest);

void call_list_fill(struct call_list *list);
void call_list_launch(struct call_list *list);
void call_list_check(struct call_list *list);

/* Makes all of one rank's calls, inside a group that the caller holds open. */
void call_list_post(struct call_list *list, const struct job_rank *self);

/* Fills, launches, checks and empties a list. */
void call_list_run(struct call_list *list);

/* A job's body, whose context is an array of calls that ends with a count of zero. */
test_job_body call_list_run_array;

/* A job's body, whose context is this. Each stream of the seed gives other calls. */
struct random_lists {
    uint64_t stream;
    int lists;
    int calls;
    size_t largest;
};

test_job_body call_list_run_random;

#endif
