/*
 * Places for strands. A port starts with one small pool, and adds a larger one when all are full:
 * not every NIC can resize a completion queue, and one that overflows is lost.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "transport/net/verbs/internal_verbs.h"

enum {
    FIRST_POOL = 16,
    GROWTH = 4,
    COMPLETION_BYTES = 64,

    /* When a queue pair fails, every request completes, signalled or not. One is a flush. */
    STRAND_COMPLETIONS = VERBS_SEND_DEPTH + VERBS_RECEIVE_DEPTH + 1
};

static void free_pool(struct verbs_pool *pool)
{
    const struct verbs_library *library = &pool->port->driver->library;
    if (pool->completions)
        library->destroy_cq(pool->completions);
    if (pool->mr)
        library->dereg_mr(pool->mr);
    if (pool->mailboxes != MAP_FAILED)
        munmap(pool->mailboxes, pool->mailbox_bytes);
    free(pool);
}

static muster_status equip(struct verbs_pool *pool, muster_error *error)
{
    const struct verbs_port *port = pool->port;
    const struct verbs_library *library = &port->driver->library;
    pool->mailbox_bytes = (size_t)pool->size * sizeof *pool->mailboxes;
    pool->mailboxes =
        mmap(NULL, pool->mailbox_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool->mailboxes == MAP_FAILED)
        return FAIL_ERRNO(error, "cannot allocate rings for %s", port->name);

    const int completions = pool->size * STRAND_COMPLETIONS;
    const uint64_t locked = pool->mailbox_bytes + (uint64_t)completions * COMPLETION_BYTES;
    pool->mr = library->reg_mr(port->domain, pool->mailboxes, pool->mailbox_bytes,
                               (uintptr_t)pool->mailboxes,
                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!pool->mr)
        return verbs_fail_to_lock(port, "register its rings", locked, error);
    pool->completions = library->create_cq(port->context, completions, NULL, NULL, 0);
    if (!pool->completions)
        return verbs_fail_to_lock(port, "create a completion queue", locked, error);

    for (int i = 0; i < pool->size; i++) {
        pool->strands[i].pool = pool;
        pool->strands[i].mailbox = &pool->mailboxes[i];
    }
    return MUSTER_OK;
}

static muster_status add_pool(struct verbs_port *port, int size, muster_error *error)
{
    const int fitting = port->most_completions / STRAND_COMPLETIONS;
    size = size < VERBS_POOL_MOST ? size : VERBS_POOL_MOST;
    size = size < fitting ? size : fitting > 0 ? fitting : 1;
    struct verbs_pool *pool = calloc(1, sizeof *pool + (size_t)size * sizeof *pool->strands);
    if (!pool)
        return FAIL_MEMORY(error, "no memory for %d connections of %s", size, port->name);
    pool->port = port;
    pool->size = size;
    const muster_status status = equip(pool, error);
    if (status != MUSTER_OK) {
        free_pool(pool);
        return status;
    }
    pool->next = port->driver->pools;
    port->driver->pools = pool;
    return MUSTER_OK;
}

static muster_status find_place(struct verbs_port *port, struct verbs_strand **strand,
                                muster_error *error)
{
    int next_size = FIRST_POOL;
    for (struct verbs_pool *pool = port->driver->pools; pool; pool = pool->next) {
        if (pool->port != port)
            continue;
        for (int i = 0; i < pool->size; i++) {
            *strand = &pool->strands[i];
            if ((*strand)->place == PLACE_FREE)
                return MUSTER_OK;
        }
        if (pool->size * GROWTH > next_size)
            next_size = pool->size * GROWTH;
    }
    TRY(add_pool(port, next_size, error));
    *strand = &port->driver->pools->strands[0];
    return MUSTER_OK;
}

muster_status verbs_pool_take(struct verbs_port *port, struct verbs_strand **strand,
                              muster_error *error)
{
    pthread_mutex_lock(&port->driver->taking);
    const muster_status status = find_place(port, strand, error);
    if (status == MUSTER_OK)
        (*strand)->place = PLACE_TAKEN;
    pthread_mutex_unlock(&port->driver->taking);
    return status;
}

void verbs_pool_return(struct verbs_strand *strand)
{
    struct verbs_pool *pool = strand->pool;
    strand->place = PLACE_CLOSED;
    pool->has_closed = true;
}

void verbs_pool_begin_poll(struct verbs_pool *pool)
{
    if (!pool->has_closed)
        return;
    pool->has_closed = false;
    pool->draining = true;
    for (int i = 0; i < pool->size; i++)
        if (pool->strands[i].place == PLACE_CLOSED)
            pool->strands[i].place = PLACE_DRAINING;
}

void verbs_pool_end_poll(struct verbs_pool *pool)
{
    if (!pool->draining || !pool->drained)
        return;
    pool->draining = false;
    for (int i = 0; i < pool->size; i++) {
        struct verbs_strand *strand = &pool->strands[i];
        if (strand->place == PLACE_DRAINING) {
            memset(&strand->flow, 0, sizeof strand->flow);
            strand->place = PLACE_FREE;
        }
    }
}

void verbs_pools_free(struct verbs_driver *driver)
{
    for (struct verbs_pool *pool = driver->pools, *next; pool; pool = next) {
        next = pool->next;
        free_pool(pool);
    }
    driver->pools = NULL;
}
