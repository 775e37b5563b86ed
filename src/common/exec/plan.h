/*
 * The layout of a plan: what one rank does in one collective, whatever the message size.
 *
 * Buffers are cut into equal chunks, and a plan is a list of steps over chunk numbers. An executor
 * runs the whole list on one slice of every chunk, then again on the next slice. Steps never
 * mention waiting, because it follows from their operands:
 *
 * - A link as a source waits for the next slot from that peer. As a destination it waits for a free
 *   slot, of which a link has FIFO_DEPTH. A step first waits for all its operands, then moves data,
 *   then publishes all that it sent. It may use a link at most once in each direction.
 * - Under Simple, a slot's credit is returned at the end of the step that read it. Under LL and
 *   LL128 it is returned when the reader's next step with that link as a source starts to wait.
 * - A zero-copy plan names peers' buffers, and uses no links. It runs between an entry barrier and
 *   an exit barrier with all its peers. It may have no steps.
 * - A copy of a chunk onto itself, as in an in-place call, touches nothing in a zero-copy plan.
 * - A multicast plan is a zero-copy plan with every rank, of one reducing step from one source to
 *   one destination. Where no switch can run it, executors run its unicast plan.
 * - A plan may consist of variants: staged plans with equal chunks, such as the rings of the rails.
 *   Each slice is run by one variant, and all ranks take the same variant for it.
 * - Each source of a reduction says how many ranks' inputs it holds. See common/exec/average.h.
 */
#ifndef MUSTER_COMMON_EXEC_PLAN_H
#define MUSTER_COMMON_EXEC_PLAN_H

#include <stdbool.h>
#include <stdint.h>

#include "common/sizes.h"

enum {
    PLAN_MAX_RANKS = 1024,
    PLAN_MAX_PEERS = 135, /* the rest of the largest island, and a few across the network */
    STEP_MAX_WIDTH = PLAN_MAX_PEERS + 1, /* sources, and also destinations, of one step */
    PLAN_MAX_CHUNKS = 2 * PLAN_MAX_RANKS,
    FIFO_DEPTH = 4
};

enum protocol { PROTOCOL_LL, PROTOCOL_SIMPLE, PROTOCOL_LL128, PROTOCOL_COUNT };

/* The protocols of every link. LL128 is only for plans, on request, and never crosses a network. */
enum { BASIC_PROTOCOLS = PROTOCOL_LL128 };

enum operand_kind {
    OPERAND_INPUT, /* only ever a source, like a peer's input */
    OPERAND_OUTPUT,
    OPERAND_PEER_INPUT,
    OPERAND_PEER_OUTPUT,
    OPERAND_LINK,

    /* Multicast, in zero-copy plans. */
    OPERAND_ALL_INPUTS, /* a step's only source: the reduction of that chunk of every input */
    OPERAND_ALL_OUTPUTS /* a step's only destination: that chunk of every output */
};

struct operand {
    uint32_t peer : 8; /* an index into the plan's peers; unused for local buffers */
    uint32_t kind : 3;
    uint32_t inputs : 10; /* how many inputs a source holds: 1, unless it is a partial result */
    uint32_t chunk : 11;  /* for a link, the chunk that the slot carries, which gives its length */
};

enum step_kind {
    STEP_REDUCE, /* reduces the sources in their order, and writes that to every destination */
    STEP_COPY    /* copies source i to destination i, all at once */
};

/* Whichever step reads an input, a peer's too, applies its owner's scalar under mulsum. */
struct step {
    uint8_t kind;
    uint8_t completes; /* this reduction yields the final value, so avg divides here */
    uint8_t sources;
    uint8_t destinations;
    uint32_t first_operand : 16;    /* the sources, then the destinations */
    uint32_t inputs : 15;           /* how many inputs its sources hold together */
    uint32_t receives_from_all : 1; /* its sources include the link from every other rank */
};

/*
 * The shape of a plan among a few ranks that only sends parts of its input, and then receives into
 * its output. `sends` and `receives` have bit r for rank r. Both are 0 for any other plan.
 */
enum { ONE_SHOT_RANKS = 8 };
struct one_shot_shape {
    uint8_t sends;
    uint8_t receives;
    uint8_t own_chunk;         /* of both buffers, unless they are scattered or gathered */
    bool scatters_input : 1;   /* rank r is sent chunk r */
    bool gathers_output : 1;   /* what rank r sends becomes chunk r */
    bool copies_own_chunk : 1; /* the rank's own chunk goes from its input to its output */
    bool reduces : 1;          /* no copies: the own chunk is reduced over all ranks, in order */
};

/* The image is steps, operands and peers in one block without pointers, which a GPU can copy. */
struct plan {
    const void *image;
    uint16_t step_count;
    uint16_t operand_count;
    uint16_t chunks;
    uint16_t unicast_bytes; /* the size of the unicast plan's image, which ends this image */
    uint8_t peer_count;
    uint8_t variants; /* if it is not 0, the image is only an array of so many plans */
    bool zero_copy;
    bool multicast; /* the plan has multicast operands */
    struct one_shot_shape one_shot;
};

PORTABLE bool plan_is_one_shot(const struct plan *plan)
{
    return plan->one_shot.sends || plan->one_shot.receives;
}

PORTABLE const struct plan *plan_variants(const struct plan *plan)
{
    return (const struct plan *)plan->image;
}

/* Each variant has an equal group of channels. Too few channels take variants that lie far apart.
 */
PORTABLE uint32_t plan_variant_of_channel(uint32_t variants, uint32_t channel, uint32_t channels)
{
    return channel * variants / channels;
}

PORTABLE const struct step *plan_steps(const struct plan *plan)
{
    return (const struct step *)plan->image;
}

PORTABLE const struct operand *plan_operands(const struct plan *plan)
{
    return (const struct operand *)(plan_steps(plan) + plan->step_count);
}

/* The rank of each peer. */
PORTABLE const uint32_t *plan_peers(const struct plan *plan)
{
    return (const uint32_t *)(plan_operands(plan) + plan->operand_count);
}

PORTABLE uint32_t plan_image_bytes(const struct plan *plan)
{
    return (uint32_t)(plan->step_count * sizeof(struct step) +
                      plan->operand_count * sizeof(struct operand) +
                      plan->peer_count * sizeof(uint32_t) + plan->unicast_bytes);
}

/* The fallback of a multicast plan: every rank's buffer replaces each multicast operand. */
PORTABLE struct plan plan_unicast(const struct plan *plan)
{
    struct plan unicast = *plan;
    unicast.image = plan_peers(plan) + plan->peer_count;
    unicast.operand_count = unicast.unicast_bytes = 0;
    unicast.operand_count =
        (plan->unicast_bytes - plan_image_bytes(&unicast)) / sizeof(struct operand);
    unicast.multicast = false;
    return unicast;
}

#endif
