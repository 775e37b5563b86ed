/*
 * A round: calls that all ranks make back to back, each with its own buffers between guard bands.
 * It is filled, launched and checked as a whole, so no rank touches data while another one waits.
 */
#ifndef MUSTER_TESTS_ENGINE_ROUND_H
#define MUSTER_TESTS_ENGINE_ROUND_H

#include "tests/engine/team.h"
#include "tests/support/rng.h"

enum call_kind {
    CALL_COLLECTIVE,
    CALL_SHIFT, /* each rank sends to the one `distance` ahead, and receives from the one behind */
    CALL_RELAY  /* the maximum of an all-reduce's results, which shows if it starts too soon */
};

enum placing { PLACE_ALIGNED, PLACE_SHIFTED_ALIKE, PLACE_SCATTERED, PLACINGS };

/* Sets of ranks have bit r % 64 for rank r. */
#define ALL_RANKS UINT64_MAX

struct call {
    enum call_kind kind;
    muster_type type;
    muster_op op;
    size_t count; /* of one share, where there are shares */
    enum operation operation;
    int root;
    enum placing placing;
    bool in_place;
    bool joins;             /* the previous call's group */
    uint64_t plain_inputs;  /* the ranks that keep this buffer outside the window */
    uint64_t plain_outputs; /* in place, both buffers */
    int distance;
    bool uneven;        /* the size of a message depends on its sender, and some send nothing */
    const char *method; /* what the engine must choose, or NULL */
};

enum { ROUND_MAX_CALLS = 160 };

/* Start from zeros, with `team` set, and `end` to leave the arenas' first bytes to another. */
struct round {
    struct team *team;
    size_t end;
    uint64_t number; /* chooses the data; round_fill counts it up */
    int count;
    struct call calls[ROUND_MAX_CALLS];
    size_t starts[ROUND_MAX_CALLS];
};

/* Fails if the arenas are full. A relay takes its type and count from the call before it. */
void round_add(struct round *round, struct call call);

/* Adds up to `calls` random calls of at most `largest` bytes, while there is room for them. */
void round_draw(struct round *round, struct dice *dice, int calls, size_t largest);

void round_fill(struct round *round);
void round_launch(struct round *round);
void round_check(struct round *round);

/* Makes all of one player's calls, inside a group that the caller holds open. */
void round_post(struct round *round, const struct player *player);

/* Fills, launches, checks and empties a round. */
void round_play(struct round *round);

/* A team's body, whose context is an array of calls that ends with a count of zero. */
team_body play_calls;

/* A team's body, whose context is this. Each stream of the seed gives other calls. */
struct random_rounds {
    uint64_t stream;
    int rounds;
    int calls;
    size_t largest;
};

team_body play_random_rounds;

#endif
