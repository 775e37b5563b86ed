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
 * - A step may await a signal from every other rank of its island, and may send one to each. A
 *   signal is a slot without data. It follows all that its sender has done in the plan so far.
 * - A zero-copy plan names the buffers of its island's ranks. It runs between an entry barrier and
 *   an exit barrier with those ranks. It uses links only to other islands, and may have no steps.
 * - A copy of a chunk onto itself, as in an in-place call, touches nothing in a zero-copy plan.
 * - Under Simple, a plan that interleaves takes a channel's slices in pairs, and runs each step on
 *   both before the next step. So one slice has work to do while the other's data is in flight.
 * - A plan may consist of variants: staged plans with equal chunks, such as the rings of the rails.
 *   Each slice is run by one variant, and all ranks take the same variant for it.
 * - Each channel has slots of scratch, which the engine owns. A plan may touch another rank's
 * scratch only after a signal from that rank, and must send it a signal afterwards, which that rank
 *   awaits. All this happens within each slice, so slices and operations cannot disturb each other.
 * - Plans with barriers, signals or scratch run only under Simple.
 * - Each source of a reduction says how many ranks' inputs it holds. See common/exec/average.h.
 */
#ifndef MUSTER_COMMON_EXEC_PLAN_H
#define MUSTER_COMMON_EXEC_PLAN_H

#include <stdbool.h>
#include <stdint.h>

#include "common/sizes.h"

enum {
    PLAN_MAX_RANKS = 16384,
    PLAN_MAX_PEERS = 135, /* the rest of the largest island, and a few across the network */
    STEP_MAX_WIDTH = PLAN_MAX_PEERS + 1, /* sources, and also destinations, of one step */
    PLAN_MAX_CHUNKS = 2 * PLAN_MAX_RANKS,
    PLAN_MAX_STEPS = UINT16_MAX,
    PLAN_MAX_OPERANDS = (1 << 23) - 1,
    PLAN_MAX_SCRATCH_SLOTS = 256,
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
    OPERAND_SCRATCH,

    /*
     * Multicast, over all ranks of the island. A source is the reduction of what they all hold, and
     * a destination is written in them all.
     */
    OPERAND_ALL_BUFFERS, /* as a source their inputs, and as a destination their outputs */
    OPERAND_ALL_SCRATCH
};

/* Only an average reads the second word. */
struct operand {
    uint32_t peer : 8; /* an index into the plan's peers, or a slot of scratch */
    uint32_t kind : 3;
    uint32_t chunk : 21; /* for a slot, the chunk that it carries, which gives its length */
    uint32_t inputs;     /* how many inputs a source holds: 1, unless it is a partial result */
};

enum step_kind {
    STEP_REDUCE, /* reduces the sources in their order, and writes that to every destination */
    STEP_COPY,   /* copies source i to destination i, all at once; it may have none */

    /*
     * Has one source and one destination, of which one or both are multicast. It moves whole
     * vectors of 16 bytes. Slots have room for that. A plan that is not zero-copy has no other
     * operands in such a step, and a zero-copy plan runs only on buffers that are made of whole
     * vectors.
     */
    STEP_NVLS
};

/* Whichever step reads an input, a peer's too, applies its owner's scalar under mulsum. */
struct step {
    uint8_t sources;
    uint8_t destinations;
    uint16_t inputs; /* how many inputs its sources hold together */
    uint8_t kind : 2;
    uint8_t completes : 1; /* this reduction yields the final value, so avg divides here */
    uint8_t awaits_island : 1;
    uint8_t signals_island : 1;
    uint8_t receives_from_all : 1; /* it takes a slot from every other rank of the job */
    uint32_t first_operand : 23;   /* the sources, then the destinations */
};

/*
 * The shape of a plan among a few ranks, which a GPU runs without interpreting its steps. A
 * one-shot only sends parts of its input, and then receives into its output. A two-shot also sends
 * its result. A zero-copy plan has one step, on the own chunk of one or all inputs and outputs.
 * `sends` and `receives` have bit r for rank r. Both are 0 for any other plan.
 */
enum { FIXED_SHAPE_RANKS = 8, FIXED_SHAPE_SLICE_BYTES = 4 * KIB /* the most, under LL */ };
struct fixed_shape {
    uint8_t sends;
    uint8_t receives;
    uint8_t own_chunk;         /* of both buffers, unless they are scattered or gathered */
    bool scatters_input : 1;   /* rank r is sent chunk r */
    bool gathers_output : 1;   /* what rank r sends becomes chunk r */
    bool copies_own_chunk : 1; /* the rank's own chunk goes from its input to its output */
    bool reduces : 1;          /* no copies: the own chunk is reduced over all ranks, in order */
    bool result_to_all : 1;    /* the own chunk of the output also goes to every other rank */
};

/* The image is steps, operands and peers in one block without pointers, which a GPU can copy. */
struct plan {
    const void *image;
    uint16_t step_count;
    uint16_t chunks;
    uint32_t operand_count : 23;
    uint32_t scratch_slots : 9; /* how many it needs */
    uint8_t peer_count;
    uint8_t variants;     /* if it is not 0, the image is only an array of so many plans */
    uint8_t island_peers; /* its first peers, which its barriers, signals and multicast reach */
    bool zero_copy : 1;
    bool multicast : 1; /* some plan of its island has OPERAND_ALL_BUFFERS */
    bool has_links : 1; /* for data or for signals */
    bool interleaves : 1;
    struct fixed_shape shape;
};

PORTABLE bool plan_has_fixed_shape(const struct plan *plan)
{
    return plan->shape.sends || plan->shape.receives;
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
                      plan->peer_count * sizeof(uint32_t));
}

/*
 * Executors number a step's signals after its operands: first those that it awaits, and then those
 * that it sends.
 */
PORTABLE uint32_t step_signal_count(const struct plan *plan, const struct step *step)
{
    return (step->awaits_island + step->signals_island) * plan->island_peers;
}

struct step_signal {
    uint32_t peer; /* an index into the plan's peers */
    bool awaited;
};

PORTABLE struct step_signal step_signal_at(const struct plan *plan, const struct step *step,
                                           uint32_t number)
{
    const bool first = number < plan->island_peers;
    const struct step_signal signal = {first ? number : number - plan->island_peers,
                                       first && step->awaits_island};
    return signal;
}

#endif
