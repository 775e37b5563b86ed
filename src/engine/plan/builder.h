/* Writing a plan, step by step. The builder remembers an error, and plan_finish reports it. */
#ifndef MUSTER_ENGINE_PLAN_BUILDER_H
#define MUSTER_ENGINE_PLAN_BUILDER_H

#include "common/exec/layout.h"
#include "muster.h"

/* An operand as algorithms write it, with a rank where the plan has an index. */
struct operand_ref {
    enum operand_kind kind;
    int rank; /* or a slot of scratch */
    int chunk;
};

/* Start from zeros, and set `rank` and `ranks`. Set `chunks` if the plan omits the last chunk. */
struct plan_builder {
    int rank;
    int ranks;
    int chunks;

    /* For the algorithm that writes the plan. */
    const struct layout *layout;
    int root;

    bool zero_copy;
    bool multicast; /* set it where only other ranks of the island multicast on the buffers */
    const char *error_text;
    struct step *steps;
    size_t step_count;
    struct operand *operands;
    size_t operand_count;
    uint32_t peers[PLAN_MAX_PEERS];
    int peer_count;
    int island_peers;
};

/* A rank's buffers; they are local operands when the rank is the builder's own. */
static inline struct operand_ref plan_input(int rank, int chunk)
{
    return (struct operand_ref){OPERAND_PEER_INPUT, rank, chunk};
}

static inline struct operand_ref plan_output(int rank, int chunk)
{
    return (struct operand_ref){OPERAND_PEER_OUTPUT, rank, chunk};
}

static inline struct operand_ref plan_link(int rank, int chunk)
{
    return (struct operand_ref){OPERAND_LINK, rank, chunk};
}

static inline struct operand_ref plan_scratch(int slot, int chunk)
{
    return (struct operand_ref){OPERAND_SCRATCH, slot, chunk};
}

static inline struct operand_ref plan_all_buffers(int chunk)
{
    return (struct operand_ref){OPERAND_ALL_BUFFERS, 0, chunk};
}

static inline struct operand_ref plan_all_scratch(int slot, int chunk)
{
    return (struct operand_ref){OPERAND_ALL_SCRATCH, slot, chunk};
}

/* Each opens a step, to which the following operands belong. A step without operands is dropped. */
void plan_copy(struct plan_builder *builder);
void plan_reduce(struct plan_builder *builder, bool completes);
void plan_nvls(struct plan_builder *builder, bool completes);

/* The steps that follow come after the island's signals; or the signals follow the steps so far. */
void plan_await_island(struct plan_builder *builder);
void plan_signal_island(struct plan_builder *builder);

/* A source is one rank's input or a final result, unless it is the partial result of `inputs`. */
void plan_from(struct plan_builder *builder, struct operand_ref source);
void plan_from_partial(struct plan_builder *builder, struct operand_ref source, int inputs);
void plan_to(struct plan_builder *builder, struct operand_ref destination);
void plan_pair(struct plan_builder *builder, struct operand_ref source,
               struct operand_ref destination);

/* Adds the rank's own input and every link as sources, in rank order, so all ranks round alike. */
void plan_from_all(struct plan_builder *builder, int chunk);

/* Makes the island's ranks the first peers. Barriers, signals and multicast need that. */
void plan_add_island(struct plan_builder *builder);

/* The same, and makes the plan zero-copy. In its barriers the ranks agree about windows. */
void plan_add_barriers(struct plan_builder *builder);

/* Frees what the builder holds, whether or not it succeeds. */
muster_status plan_finish(struct plan_builder *builder, struct plan *plan, muster_error *error);
void plan_free(struct plan *plan);

/* All zeros unless the code for a fixed shape would do exactly what the plan does. */
struct fixed_shape fixed_shape_of(const struct plan *plan, int rank, int ranks);

#endif
