/* Allocating and mapping a rank's FIFO links with every other rank of its island. */
#include "transport/p2p/link_table.h"

#include <stdlib.h>

#include "common/error.h"

/* An arena has a block for each peer, with each traffic class's fifo_ctrls and Simple buffers. */
struct link_table_setup {
    struct link_table *links;
    const struct link_map *link_map;
    const struct link_sizes *by_distance;
    int rank;
};

static bool uses_arena(const struct link_map *link_map, int rank, int peer, enum arena_kind kind)
{
    return peer != rank && layout_same_island(&link_map->layout, rank, peer) &&
           p2p_type_is_peer_memory(link_map_p2p_type(link_map, rank, peer)) == (kind == ARENA_GPU);
}

static const struct fifo_sizes *sizes_between(const struct link_table_setup *setup, int rank,
                                              int peer)
{
    const struct layout *layout = &setup->link_map->layout;
    const int distance = abs(layout->local_rank_of[rank] - layout->local_rank_of[peer]);
    return setup->by_distance[distance].classes;
}

static size_t traffic_classes_below(const struct fifo_sizes *traffic_classes, int end)
{
    size_t bytes = 0;
    for (const struct fifo_sizes *traffic_class = traffic_classes;
         traffic_class < traffic_classes + end; traffic_class++)
        bytes += fifo_ctrl_size(traffic_class, traffic_class->channels) +
                 fifo_simple_size(traffic_class, traffic_class->channels);
    return bytes;
}

/* The bytes that the local ranks below `end` have in this arena of `owner`. */
static size_t peers_below(const struct link_table_setup *setup, int owner, enum arena_kind kind,
                          int end)
{
    size_t bytes = 0;
    for (int local_rank = 0; local_rank < end; local_rank++) {
        const int peer = layout_local_peer(&setup->link_map->layout, owner, local_rank);
        if (uses_arena(setup->link_map, owner, peer, kind))
            bytes += traffic_classes_below(sizes_between(setup, owner, peer), TRAFFIC_CLASS_COUNT);
    }
    return bytes;
}

static muster_status open_arena(const struct link_table_setup *setup, enum arena_kind kind,
                                muster_error *error)
{
    struct link_table *links = setup->links;
    const struct layout *layout = &setup->link_map->layout;
    const int local_ranks = layout_island_size(layout, layout->island_of[setup->rank]);
    const size_t bytes = peers_below(setup, setup->rank, kind, local_ranks);
    struct link_arena *arena = &links->arenas[kind];
    struct ipc_memory *ipc = &arena->ipc;
    *ipc = ipc_memory_for(links->driver, link_map_spans_hosts(setup->link_map, setup->rank));
    if (links->driver && kind == ARENA_HOST)
        ipc->ops = &ipc_memory_pinned;
    if (bytes > 0)
        TRY(ipc->ops->allocate(ipc, &arena->memory, bytes, error));
    if (bytes > 0 && kind == ARENA_GPU) /* host memory comes cleared */
        TRY(links->device->fill(arena->memory, 0, bytes, links->stream, error));
    links->device_bytes += kind == ARENA_GPU ? bytes : 0;

    bool with[layout->ranks];
    for (int peer = 0; peer < layout->ranks; peer++)
        with[peer] = uses_arena(setup->link_map, setup->rank, peer, kind);
    with[setup->rank] = bytes > 0 && kind == ARENA_HOST;
    return ipc_exchange_open(&arena->exchange, links->bootstrap, ipc, arena->memory, bytes, with,
                             error);
}

/* The FIFOs that `owner` keeps for `writer`. */
static struct fifo_view find_fifos(const struct link_table_setup *setup, enum arena_kind kind,
                                   int owner, int writer, enum traffic_class traffic_class)
{
    const struct link_arena *arena = &setup->links->arenas[kind];
    char *start =
        owner == setup->rank && kind == ARENA_GPU ? arena->memory : arena->exchange.views[owner];
    const struct fifo_sizes *classes = sizes_between(setup, owner, writer);
    start += peers_below(setup, owner, kind, setup->link_map->layout.local_rank_of[writer]) +
             traffic_classes_below(classes, traffic_class);
    const struct fifo_sizes *sizes = &classes[traffic_class];
    return (struct fifo_view){(struct fifo_ctrl *)start,
                              start + fifo_ctrl_size(sizes, sizes->channels)};
}

static void fill_table(const struct link_table_setup *setup, enum arena_kind kind)
{
    const int ranks = setup->link_map->layout.ranks;
    for (int peer = 0; peer < ranks; peer++)
        for (int traffic_class = 0; traffic_class < TRAFFIC_CLASS_COUNT; traffic_class++)
            if (uses_arena(setup->link_map, setup->rank, peer, kind))
                setup->links->table[traffic_class * ranks + peer] = (struct fifo_link){
                    .local_fifo = find_fifos(setup, kind, setup->rank, peer, traffic_class),
                    .remote_fifo = find_fifos(setup, kind, peer, setup->rank, traffic_class),
                    .sizes = sizes_between(setup, setup->rank, peer)[traffic_class],
                };
}

/* A warp that runs a plan of fixed shape may read the entries of this many peers. */
enum { MIN_TABLE_ENTRIES = 32 };

static size_t table_entries(int ranks)
{
    return size_max((size_t)TRAFFIC_CLASS_COUNT * ranks, MIN_TABLE_ENTRIES);
}

/* See endpoint_cursor. */
static size_t cursor_count(const struct link_table_setup *setup)
{
    const struct layout *layout = &setup->link_map->layout;
    const size_t channels = setup->by_distance->classes[TRAFFIC_COLLECTIVE].channels;
    return TRAFFIC_CLASS_COUNT * channels * layout_local_ranks(layout, setup->rank);
}

static void place_cursors(const struct link_table_setup *setup, struct fifo_cursor *next)
{
    const struct layout *layout = &setup->link_map->layout;
    for (int local_rank = 0; local_rank < layout_local_ranks(layout, setup->rank); local_rank++) {
        const int peer = layout_local_peer(layout, setup->rank, local_rank);
        for (int traffic_class = 0; traffic_class < TRAFFIC_CLASS_COUNT; traffic_class++) {
            struct fifo_link *link = &setup->links->table[traffic_class * layout->ranks + peer];
            link->cursors = next;
            next += link->sizes.channels;
        }
    }
}

static muster_status allocate_tables(const struct link_table_setup *setup,
                                     struct endpoint *endpoint, muster_error *error)
{
    struct link_table *links = setup->links;
    const struct layout *layout = &setup->link_map->layout;
    const size_t cursors_at =
        size_round_up(table_entries(layout->ranks) * sizeof(struct fifo_link), 256);
    const size_t call_hashes_at = cursors_at + cursor_count(setup) * sizeof(struct fifo_cursor);
    const size_t halted_at = call_hashes_at + MAX_CHANNELS * sizeof(uint64_t);
    const size_t bytes = halted_at + (1 + SLICE_COUNTERS) * sizeof(uint32_t);
    TRY(links->device->allocate((void **)&links->tables, bytes, error));
    links->device_bytes += bytes;
    endpoint->links = (struct fifo_link *)links->tables;
    endpoint->cursors = (struct fifo_cursor *)(links->tables + cursors_at);
    if (layout->islands > 1) {
        place_cursors(setup, endpoint->cursors);
        endpoint->cursors = NULL;
    }
    endpoint->call_hashes = (uint64_t *)(links->tables + call_hashes_at);
    endpoint->halted = (uint32_t *)(links->tables + halted_at);
    endpoint->slice_counters = endpoint->halted + 1;
    return links->device->fill(links->tables, 0, bytes, links->stream, error);
}

muster_status link_table_upload(struct link_table *links, size_t first, size_t count,
                                muster_error *error)
{
    TRY(links->device->copy((struct fifo_link *)links->tables + first, links->table + first,
                            count * sizeof *links->table, links->stream, error));
    return device_wait(links->device, links->stream, bootstrap_config(links->bootstrap)->timeout_ns,
                       error);
}

muster_status link_table_open(struct link_table *links, const struct link_map *link_map,
                              const struct link_sizes *by_distance, struct endpoint *endpoint,
                              muster_error *error)
{
    const struct link_table_setup setup = {links, link_map, by_distance,
                                           bootstrap_config(links->bootstrap)->rank};
    endpoint->sizes = by_distance->classes[TRAFFIC_COLLECTIVE];
    const size_t entries = (size_t)TRAFFIC_CLASS_COUNT * link_map->layout.ranks;
    links->table = calloc(entries, sizeof *links->table);
    if (!links->table)
        return FAIL_MEMORY(error, "out of memory");
    for (int kind = 0; kind < ARENA_COUNT; kind++) {
        TRY(open_arena(&setup, kind, error));
        fill_table(&setup, kind);
    }
    TRY(allocate_tables(&setup, endpoint, error));
    TRY(link_table_upload(links, 0, entries, error));

    /* No rank may send until every rank's FIFOs are clear. */
    return bootstrap_barrier(links->bootstrap, error);
}

void link_table_close(struct link_table *links)
{
    for (int kind = 0; kind < ARENA_COUNT; kind++) {
        struct link_arena *arena = &links->arenas[kind];
        ipc_exchange_close(&arena->exchange);
        if (arena->memory)
            arena->ipc.ops->release(&arena->ipc, arena->memory);
        arena->memory = NULL;
    }
    if (links->tables)
        links->device->release(links->tables);
    free(links->table);
    links->tables = NULL;
    links->table = NULL;
    links->device_bytes = 0;
}
