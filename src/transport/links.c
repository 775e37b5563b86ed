/* A rank's links with every other rank of its host. */
#include "transport/links.h"

#include "common/error.h"

static enum arena_kind arena_for(const struct wiring *wiring, int rank, int peer)
{
    return reach_is_peer(wiring->reach[rank][peer]) ? ARENA_GPU : ARENA_HOST;
}

/* How many of the ranks below `end` have their ports in this arena of `owner`. */
static size_t peers_below(const struct wiring *wiring, int owner, enum arena_kind kind, int end)
{
    size_t count = 0;
    for (int peer = 0; peer < end; peer++)
        count += peer != owner && arena_for(wiring, owner, peer) == kind;
    return count;
}

static size_t bytes_per_peer(const struct link_geometry *geometry)
{
    return (size_t)LANE_COUNT * geometry->channels * geometry->port_bytes;
}

static muster_status open_arena(struct links *links, const struct wiring *wiring,
                                enum arena_kind kind, const struct link_geometry *geometry,
                                muster_error *error)
{
    const int rank = bootstrap_config(links->bootstrap)->rank;
    const size_t bytes = peers_below(wiring, rank, kind, wiring->ranks) * bytes_per_peer(geometry);
    struct arena *arena = &links->arenas[kind];
    arena->ops = kind == ARENA_GPU               ? &shareable_gpu
                 : links->device == &device_host ? &shareable_host
                                                 : &shareable_pinned;
    if (bytes > 0)
        TRY(arena->ops->allocate(&arena->memory, bytes, error));
    if (bytes > 0 && kind == ARENA_GPU) /* host memory comes cleared */
        TRY(links->device->fill(arena->memory, 0, bytes, links->stream, error));

    bool with[HOST_MAX_RANKS];
    for (int peer = 0; peer < wiring->ranks; peer++)
        with[peer] =
            peer == rank ? bytes > 0 && kind == ARENA_HOST : arena_for(wiring, rank, peer) == kind;
    return share_open(&arena->share, links->bootstrap, arena->ops, arena->memory, bytes, with,
                      error);
}

static struct link find_link(const struct links *links, const struct wiring *wiring, int peer,
                             size_t stride)
{
    const int rank = bootstrap_config(links->bootstrap)->rank;
    if (peer == rank)
        return (struct link){0};
    const enum arena_kind kind = arena_for(wiring, rank, peer);
    const struct arena *arena = &links->arenas[kind];
    char *own = kind == ARENA_GPU ? arena->memory : arena->share.views[rank];
    return (struct link){
        .inbox = own + peers_below(wiring, rank, kind, peer) * stride,
        .outbox = arena->share.views[peer] + peers_below(wiring, peer, kind, rank) * stride,
    };
}

static muster_status write_tables(struct links *links, const struct wiring *wiring,
                                  struct endpoint *endpoint, muster_error *error)
{
    struct link table[HOST_MAX_RANKS];
    for (int peer = 0; peer < wiring->ranks; peer++)
        table[peer] = find_link(links, wiring, peer, bytes_per_peer(&endpoint->geometry));

    const size_t cursors = (size_t)LANE_COUNT * endpoint->geometry.channels * wiring->ranks;
    const size_t halted_at = sizeof table + cursors * sizeof(struct cursor);
    const size_t bytes = halted_at + (1 + CLAIM_COUNTERS) * sizeof(uint32_t);
    const struct device_ops *device = links->device;
    TRY(device->allocate((void **)&links->tables, bytes, error));
    TRY(device->fill(links->tables, 0, bytes, links->stream, error));
    TRY(device->copy(links->tables, table, wiring->ranks * sizeof *table, links->stream, error));
    endpoint->links = (struct link *)links->tables;
    endpoint->cursors = (struct cursor *)(links->tables + sizeof table);
    endpoint->halted = (uint32_t *)(links->tables + halted_at);
    endpoint->claims = endpoint->halted + 1;
    return device_wait(device, links->stream, bootstrap_config(links->bootstrap)->timeout_ns,
                       error);
}

muster_status links_open(struct links *links, const struct wiring *wiring,
                         struct endpoint *endpoint, muster_error *error)
{
    for (int kind = 0; kind < ARENA_COUNT; kind++)
        TRY(open_arena(links, wiring, kind, &endpoint->geometry, error));
    TRY(write_tables(links, wiring, endpoint, error));

    /* No rank may send until every rank's ports are clear. */
    return bootstrap_barrier(links->bootstrap, error);
}

void links_close(struct links *links)
{
    for (int kind = 0; kind < ARENA_COUNT; kind++) {
        struct arena *arena = &links->arenas[kind];
        share_close(&arena->share);
        if (arena->memory)
            arena->ops->release(arena->memory);
        arena->memory = NULL;
    }
    if (links->tables)
        links->device->release(links->tables);
    links->tables = NULL;
}
