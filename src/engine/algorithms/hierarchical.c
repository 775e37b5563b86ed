/*
 * Rail-aligned reduce-scatter, all-gather and all-reduce: every rail's ring carries an equal part,
 * and each byte enters an island once.
 *
 * Each island is the top of one wave, which travels both ways round the ring. That halves the hops,
 * and gives a channel two slots to have under way. An island takes the waves by their distance from
 * it. The hop inside the island is made for each wave apart, one wave out of step, so that it falls
 * into the time that the rail's next hop takes anyway.
 */
#include "engine/algorithms/rail_steps.h"

/* A series of waves, in the order in which they are spread. They are reduced in reverse. */
struct series {
    struct writer writer;
    int count;
    int parts; /* of an all-reduce, which take turns; 0 where the chunks are the ranks' shares */
};

/* The writer's own island first, then the one before it, the one after it, and so on outwards. */
static int top_of(const struct writer *writer, int turn)
{
    const int distance = turn % 2 ? -(turn + 1) / 2 : turn / 2;
    return rank_after(writer->island, distance, writer->layout->islands);
}

static int layer_count(const struct layout *layout)
{
    return (int)size_divide_up(layout->max_island_size, rail_count(layout));
}

/*
 * Shares travel in layers of one for each rail. The first layer has the holders' own. The others'
 * are dealt out in turn through the whole job, so that no rail gets all that are left over.
 */
static int share_on_rail(const struct layout *layout, int island, int layer, int rail)
{
    const int rails = rail_count(layout);
    const int shift = layer > 0 ? layout->first[island] % rails : 0;
    const int local_rank = layer * rails + rank_after(rail, -shift, rails);
    return local_rank < layout_island_size(layout, island) ? layout_rank(layout, island, local_rank)
                                                           : NOBODY;
}

/* Empty beyond the ends of the series. */
static struct wave wave_of(const struct series *series, int index)
{
    struct wave wave = {0};
    if (index < 0 || index >= series->count)
        return wave;
    const struct layout *layout = series->writer.layout;
    const int islands = layout->islands;
    const int rails = rail_count(layout);
    const int top =
        top_of(&series->writer, series->parts ? index / series->parts : index % islands);
    const struct branch branch = branch_of_ring(islands, series->writer.island, top);
    for (int rail = 0; rail < rails; rail++) {
        const int owner =
            series->parts ? NOBODY : share_on_rail(layout, top, index / islands, rail);
        const int chunk =
            series->parts ? (index % series->parts * islands + top) * rails + rail : owner;
        if (chunk != NOBODY)
            wave.loads[wave.count++] = (struct load){rail, chunk, owner, branch};
    }
    return wave;
}

/* With only two waves, the second is the one that has to fill the wait for the first. */
static int lag_of(const struct series *series)
{
    return series->count > 2;
}

/* A wave of an all-reduce has no owner: at its top it turns round, within the same step. */
static void reduce_or_turn(const struct writer *writer, const struct wave *wave)
{
    const struct load *load = wave_held(writer, wave);
    if (load && load->branch.parent == NOBODY && load->owner == NOBODY) {
        plan_reduce(writer->plan, true);
        load_from_below(writer, load);
        load_to_below(writer, load);
    } else {
        wave_reduce(writer, wave);
    }
}

static void reduce_series(const struct series *series)
{
    const int lag = lag_of(series);
    for (int index = series->count - 1; index >= -lag; index--) {
        const struct wave coming = wave_of(series, index);
        const struct wave due = wave_of(series, index + lag);
        wave_scatter(&series->writer, &coming);
        reduce_or_turn(&series->writer, &due);
        wave_hand_out(&series->writer, &due);
    }
}

/* The parts of an all-reduce come back in the order in which they turned. */
static int spread_index(const struct series *series, int turn)
{
    if (!series->parts || turn < 0)
        return turn;
    return turn + series->parts - 1 - 2 * (turn % series->parts);
}

static void spread_series(const struct series *series)
{
    const int lag = lag_of(series);
    for (int turn = 0; turn < series->count + lag; turn++) {
        const struct wave due = wave_of(series, spread_index(series, turn));
        const struct wave passed = wave_of(series, spread_index(series, turn - lag));
        wave_hand_in(&series->writer, &due);
        if (turn >= series->parts)
            wave_forward(&series->writer, &due);
        wave_spread(&series->writer, &due);
        wave_collect(&series->writer, &passed);
    }
}

static struct series shares_of(struct plan_builder *plan, const struct layout *layout, int rank)
{
    return (struct series){writer_for(plan, layout, rank), layer_count(layout) * layout->islands,
                           0};
}

static void reduce_scatter(struct plan_builder *plan, const struct layout *layout, int rank,
                           int root)
{
    (void)root;
    const struct series series = shares_of(plan, layout, rank);
    reduce_series(&series);
}

static void all_gather(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)root;
    const struct series series = shares_of(plan, layout, rank);
    spread_series(&series);
}

/* The cost's chunks say how many parts there are. */
static void all_reduce(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)root;
    const int waves = plan->chunks / rail_count(layout);
    const struct series series = {writer_for(plan, layout, rank), waves, waves / layout->islands};
    reduce_series(&series);
    spread_series(&series);
}

/* Two islands have only one direction, so they take as many parts as a link can hold and answer. */
static int long_parts(const struct layout *layout)
{
    return layout->islands == 2 ? FIFO_DEPTH - 1 : 2;
}

static struct algo_cost shares_effort(const struct layout *layout)
{
    const int rails = rail_count(layout);
    const int ranks = layout->ranks;
    const int hops = layer_count(layout) * (layout->islands / 2);
    struct algo_cost effort = effort_of_waves(layout, rails, hops);
    effort.chunks = ranks;
    effort.hops = hops + (layout->max_island_size > 1) + (layout->max_island_size > rails);
    effort.traffic = (layout->max_island_size - 1.0) * (double)size_divide_up(ranks, rails) / ranks;
    effort.passes = 1 + 1.0 / rails;
    effort.net_traffic = (double)size_divide_up(ranks - layout->min_island_size, rails) / ranks;
    effort.host_traffic = (double)(ranks - layout->min_island_size) / ranks;
    effort.overlapped = true;
    return effort;
}

static struct algo_cost all_reduce_effort(const struct layout *layout)
{
    const int islands = layout->islands;
    struct algo_cost effort = effort_of_waves(layout, rail_count(layout), islands / 2 * 2);
    effort.chunks *= islands;
    effort.host_traffic = 2.0 * (islands - 1) / islands;
    effort.net_traffic = effort.host_traffic / rail_count(layout);
    effort.overlapped = true;
    return effort;
}

static struct algo_cost long_effort(const struct layout *layout)
{
    struct algo_cost effort = all_reduce_effort(layout);
    effort.chunks *= long_parts(layout);
    return effort;
}

/* These leave out jobs in which one large island stands among very many small ones. */
static bool shares_fit(const struct layout *layout)
{
    return waves_fit(layout, layer_count(layout) * layout->islands);
}

static bool all_reduce_fits(const struct layout *layout)
{
    return waves_fit(layout, 2 * long_parts(layout) * layout->islands);
}

const struct algorithm all_reduce_hierarchical = {
    OPERATION_ALL_REDUCE, ALGORITHM_HIERARCHICAL,       false, all_reduce_fits, all_reduce,
    all_reduce_effort,    &all_reduce_hierarchical_long};
const struct algorithm all_reduce_hierarchical_long = {OPERATION_ALL_REDUCE,
                                                       ALGORITHM_HIERARCHICAL,
                                                       false,
                                                       all_reduce_fits,
                                                       all_reduce,
                                                       long_effort,
                                                       NULL};
const struct algorithm all_gather_hierarchical = {
    OPERATION_ALL_GATHER, ALGORITHM_HIERARCHICAL, false, shares_fit,
    all_gather,           shares_effort,          NULL};
const struct algorithm reduce_scatter_hierarchical = {
    OPERATION_REDUCE_SCATTER, ALGORITHM_HIERARCHICAL, false, shares_fit,
    reduce_scatter,           shares_effort,          NULL};
