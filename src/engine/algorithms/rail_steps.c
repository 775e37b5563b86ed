/* The steps from which plans across islands are made. */
#include "engine/algorithms/rail_steps.h"

_Static_assert(ISLAND_MAX_RANKS - 1 + MAX_NET_PEERS <= PLAN_MAX_PEERS, "a holder names them all");

struct writer writer_for(struct plan_builder *plan, const struct layout *layout, int rank)
{
    return (struct writer){plan, layout, rank, layout->island_of[rank],
                           layout->local_rank_of[rank]};
}

const struct load *wave_held(const struct writer *writer, const struct wave *wave)
{
    for (int i = 0; i < wave->count; i++)
        if (wave->loads[i].rail == writer->local_rank)
            return &wave->loads[i];
    return NULL;
}

struct operand_ref rail_link(const struct writer *writer, const struct load *load, int island)
{
    return plan_link(layout_rank(writer->layout, island, load->rail), load->chunk);
}

static bool is_owner(const struct load *load, int rank)
{
    return load->branch.parent == NOBODY && load->owner == rank;
}

enum whose { ALL_LOADS, OWN_LOADS };
enum heading { TO_HOLDERS, FROM_HOLDERS };

/* Each rank starts with a different holder, so that none is everyone's first target. */
static void copy_with_holders(const struct writer *writer, const struct wave *wave,
                              enum heading heading, enum whose whose)
{
    plan_copy(writer->plan);
    for (int i = 0; i < wave->count; i++) {
        const struct load *load = &wave->loads[(writer->local_rank + 1 + i) % wave->count];
        const bool owned = is_owner(load, writer->rank);
        if (load->rail == writer->local_rank || (whose == OWN_LOADS && !owned))
            continue;
        const struct operand_ref holder = rail_link(writer, load, writer->island);
        const struct operand_ref input = plan_input(writer->rank, load->chunk);
        const struct operand_ref output = plan_output(writer->rank, load->chunk);
        if (heading == TO_HOLDERS)
            plan_pair(writer->plan, input, holder);
        else /* What an owner has handed in does not come back to it. */
            plan_pair(writer->plan, whose == ALL_LOADS && owned ? input : holder, output);
    }
}

void wave_scatter(const struct writer *writer, const struct wave *wave)
{
    copy_with_holders(writer, wave, TO_HOLDERS, ALL_LOADS);
}

void wave_hand_in(const struct writer *writer, const struct wave *wave)
{
    copy_with_holders(writer, wave, TO_HOLDERS, OWN_LOADS);
}

void wave_collect(const struct writer *writer, const struct wave *wave)
{
    copy_with_holders(writer, wave, FROM_HOLDERS, ALL_LOADS);
}

void wave_hand_out(const struct writer *writer, const struct wave *wave)
{
    copy_with_holders(writer, wave, FROM_HOLDERS, OWN_LOADS);
}

void load_from_below(const struct writer *writer, const struct load *load)
{
    for (int local_rank = 0; local_rank < layout_island_size(writer->layout, writer->island);
         local_rank++) {
        const int mate = layout_rank(writer->layout, writer->island, local_rank);
        plan_from(writer->plan, (mate == writer->rank ? plan_input : plan_link)(mate, load->chunk));
    }
    for (int i = 0; i < load->branch.child_count; i++)
        plan_from_partial(writer->plan, rail_link(writer, load, load->branch.children[i]),
                          subtree_ranks(writer->layout, load->branch.subtrees[i]));
}

/* Where a holder's load comes from on its way down, and goes to on its way up. */
static struct operand_ref above(const struct writer *writer, const struct load *load,
                                struct operand_ref own_buffer)
{
    if (load->branch.parent != NOBODY)
        return rail_link(writer, load, load->branch.parent);
    return load->owner == writer->rank ? own_buffer : plan_link(load->owner, load->chunk);
}

void wave_reduce(const struct writer *writer, const struct wave *wave)
{
    const struct load *load = wave_held(writer, wave);
    if (!load)
        return;
    plan_reduce(writer->plan, load->branch.parent == NOBODY);
    load_from_below(writer, load);
    plan_to(writer->plan, above(writer, load, plan_output(writer->rank, load->chunk)));
}

static void load_to_mates(const struct writer *writer, const struct load *load)
{
    const int size = layout_island_size(writer->layout, writer->island);
    for (int distance = 1; distance < size; distance++) {
        const int local_rank = rank_after(writer->local_rank, distance, size);
        const int mate = layout_rank(writer->layout, writer->island, local_rank);
        if (!is_owner(load, mate))
            plan_to(writer->plan, plan_link(mate, load->chunk));
    }
}

/* A step publishes only when all of it is done, so the island's copies must not hold up a child. */
void load_to_below(const struct writer *writer, const struct load *load)
{
    for (int i = 0; i < load->branch.child_count; i++)
        plan_to(writer->plan, rail_link(writer, load, load->branch.children[i]));
    if (load->branch.child_count == 0)
        load_to_mates(writer, load);
    plan_to(writer->plan, plan_output(writer->rank, load->chunk));
}

void wave_forward(const struct writer *writer, const struct wave *wave)
{
    const struct load *load = wave_held(writer, wave);
    if (!load)
        return;
    plan_reduce(writer->plan, false);
    plan_from(writer->plan, above(writer, load, plan_input(writer->rank, load->chunk)));
    load_to_below(writer, load);
}

void wave_spread(const struct writer *writer, const struct wave *wave)
{
    const struct load *load = wave_held(writer, wave);
    if (!load || load->branch.child_count == 0)
        return;
    const bool handed_in =
        load->branch.parent == NOBODY && load->owner != NOBODY && load->owner != writer->rank;
    if (layout_island_size(writer->layout, writer->island) == 1 + handed_in)
        return;
    plan_reduce(writer->plan, false);
    plan_from(writer->plan, plan_output(writer->rank, load->chunk));
    load_to_mates(writer, load);
}

bool waves_apply(const struct layout *layout)
{
    return layout->islands > 1 && layout->max_island_size <= ISLAND_MAX_RANKS;
}

bool waves_apply_on_several_rails(const struct layout *layout)
{
    return waves_apply(layout) && rail_count(layout) > 1;
}

/* A trip names the island's ranks once, the holders twice, and a few places on the rail. */
bool waves_fit(const struct layout *layout, int trips)
{
    return waves_apply(layout) &&
           trips * (layout->max_island_size + 2 * rail_count(layout) + 6) < UINT16_MAX;
}

struct algo_cost effort_of_waves(const struct layout *layout, int rails, int net_hops)
{
    return (struct algo_cost){.chunks = rails,
                              .hops = net_hops + (layout->max_island_size > 1 ? 2 : 0),
                              .peers = layout->max_island_size - 1,
                              .traffic = (layout->max_island_size + rails - 2.0) / rails,
                              .passes = 2,
                              .net_hops = net_hops};
}
