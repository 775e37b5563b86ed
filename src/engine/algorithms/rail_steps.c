/* The steps from which plans across islands are made. */
#include "engine/algorithms/rail_steps.h"

_Static_assert(ISLAND_MAX_RANKS - 1 + MOST_NET_PEERS <= PLAN_MAX_PEERS, "a holder names them all");

struct writer writer_for(struct plan_builder *plan, const struct layout *layout, int rank)
{
    return (struct writer){plan, layout, rank, layout->island_of[rank], layout->seat_of[rank]};
}

const struct load *wave_held(const struct writer *writer, const struct wave *wave)
{
    for (int i = 0; i < wave->count; i++)
        if (wave->loads[i].rail == writer->seat)
            return &wave->loads[i];
    return NULL;
}

struct place rail_link(const struct writer *writer, const struct load *load, int island)
{
    return link_with(layout_rank(writer->layout, island, load->rail), load->chunk);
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
        const struct load *load = &wave->loads[(writer->seat + 1 + i) % wave->count];
        const bool owned = is_owner(load, writer->rank);
        if (load->rail == writer->seat || (whose == OWN_LOADS && !owned))
            continue;
        const struct place holder = rail_link(writer, load, writer->island);
        const struct place input = input_of(writer->rank, load->chunk);
        const struct place output = output_of(writer->rank, load->chunk);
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
    for (int seat = 0; seat < layout_size(writer->layout, writer->island); seat++) {
        const int mate = layout_rank(writer->layout, writer->island, seat);
        plan_from(writer->plan, (mate == writer->rank ? input_of : link_with)(mate, load->chunk));
    }
    for (int i = 0; i < load->branch.child_count; i++)
        plan_from_partial(writer->plan, rail_link(writer, load, load->branch.children[i]),
                          subtree_ranks(writer->layout, load->branch.subtrees[i]));
}

/* Where a holder's load comes from on its way down, and goes to on its way up. */
static struct place above(const struct writer *writer, const struct load *load,
                          struct place own_buffer)
{
    if (load->branch.parent != NOBODY)
        return rail_link(writer, load, load->branch.parent);
    return load->owner == writer->rank ? own_buffer : link_with(load->owner, load->chunk);
}

void wave_reduce(const struct writer *writer, const struct wave *wave)
{
    const struct load *load = wave_held(writer, wave);
    if (!load)
        return;
    plan_reduce(writer->plan, load->branch.parent == NOBODY);
    load_from_below(writer, load);
    plan_to(writer->plan, above(writer, load, output_of(writer->rank, load->chunk)));
}

static void load_to_mates(const struct writer *writer, const struct load *load)
{
    const int size = layout_size(writer->layout, writer->island);
    for (int distance = 1; distance < size; distance++) {
        const int seat = rank_after(writer->seat, distance, size);
        const int mate = layout_rank(writer->layout, writer->island, seat);
        if (!is_owner(load, mate))
            plan_to(writer->plan, link_with(mate, load->chunk));
    }
}

/* A step publishes only when all of it is done, so the island's copies must not hold up a child. */
void load_to_below(const struct writer *writer, const struct load *load)
{
    for (int i = 0; i < load->branch.child_count; i++)
        plan_to(writer->plan, rail_link(writer, load, load->branch.children[i]));
    if (load->branch.child_count == 0)
        load_to_mates(writer, load);
    plan_to(writer->plan, output_of(writer->rank, load->chunk));
}

void wave_forward(const struct writer *writer, const struct wave *wave)
{
    const struct load *load = wave_held(writer, wave);
    if (!load)
        return;
    plan_reduce(writer->plan, false);
    plan_from(writer->plan, above(writer, load, input_of(writer->rank, load->chunk)));
    load_to_below(writer, load);
}

void wave_spread(const struct writer *writer, const struct wave *wave)
{
    const struct load *load = wave_held(writer, wave);
    if (!load || load->branch.child_count == 0)
        return;
    const bool handed_in =
        load->branch.parent == NOBODY && load->owner != NOBODY && load->owner != writer->rank;
    if (layout_size(writer->layout, writer->island) == 1 + handed_in)
        return;
    plan_reduce(writer->plan, false);
    plan_from(writer->plan, output_of(writer->rank, load->chunk));
    load_to_mates(writer, load);
}

bool waves_apply(const struct layout *layout)
{
    return layout->islands > 1 && layout->largest <= ISLAND_MAX_RANKS;
}

bool waves_apply_on_several_rails(const struct layout *layout)
{
    return waves_apply(layout) && rail_count(layout) > 1;
}

/* A trip names the island's ranks once, the holders twice, and a few places on the rail. */
bool waves_fit(const struct layout *layout, int trips)
{
    return waves_apply(layout) &&
           trips * (layout->largest + 2 * rail_count(layout) + 6) < UINT16_MAX;
}

struct effort effort_of_waves(const struct layout *layout, int rails, int net_hops)
{
    return (struct effort){.chunks = rails,
                           .hops = net_hops + (layout->largest > 1 ? 2 : 0),
                           .peers = layout->largest - 1,
                           .traffic = (layout->largest + rails - 2.0) / rails,
                           .passes = 2,
                           .net_hops = net_hops};
}
