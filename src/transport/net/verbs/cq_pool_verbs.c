/*
 * Pools of conns, each with a CQ and an MR for its conns. A port starts with one small pool, and
 * adds a larger pool when all are full: not every NIC can resize a CQ, and a CQ that overflows is
 * lost.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "transport/net/verbs/internal_verbs.h"

enum {
    FIRST_POOL_CONNS = 16,
    POOL_GROWTH = 4,
    CQE_BYTES = 64,

    /* When a QP fails, every WR completes, signalled or not. */
    CQES_PER_CONN = VERBS_SEND_DEPTH + VERBS_RECEIVE_DEPTH + VERBS_FLUSHES_PER_CONN
};

static void free_pool(struct verbs_cq_pool *pool)
{
    const struct verbs_library *library = &pool->port->provider->library;
    verbs_release_flush_qp(pool->port, &pool->flush_qp);
    if (pool->cq)
        library->destroy_cq(pool->cq);
    if (pool->mr)
        library->dereg_mr(pool->mr);
    if (pool->conn_memory != MAP_FAILED)
        munmap(pool->conn_memory, pool->conn_memory_bytes);
    free(pool);
}

static muster_status create_cq_and_mr(struct verbs_cq_pool *pool, muster_error *error)
{
    const struct verbs_port *port = pool->port;
    const struct verbs_library *library = &port->provider->library;
    pool->conn_memory_bytes = (size_t)pool->size * sizeof *pool->conn_memory;
    pool->conn_memory = mmap(NULL, pool->conn_memory_bytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool->conn_memory == MAP_FAILED)
        return FAIL_ERRNO(error, "cannot allocate rings for %s", port->name);

    const int cqes = pool->size * CQES_PER_CONN;
    const uint64_t locked = pool->conn_memory_bytes + (uint64_t)cqes * CQE_BYTES;
    pool->mr = library->reg_mr(port->pd, pool->conn_memory, pool->conn_memory_bytes,
                               (uintptr_t)pool->conn_memory,
                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!pool->mr)
        return verbs_fail_to_lock(port, "register its rings", locked, error);
    pool->cq = library->create_cq(port->context, cqes, pool->port, NULL, 0);
    if (!pool->cq)
        return verbs_fail_to_lock(port, "create a completion queue", locked, error);

    for (int i = 0; i < pool->size; i++) {
        pool->conns[i].pool = pool;
        pool->conns[i].memory = &pool->conn_memory[i];
    }
    return MUSTER_OK;
}

static muster_status add_pool(struct verbs_port *port, int size, muster_error *error)
{
    const int fitting = port->max_cqe / CQES_PER_CONN;
    size = size < VERBS_POOL_MAX_CONNS ? size : VERBS_POOL_MAX_CONNS;
    size = size < fitting ? size : fitting > 0 ? fitting : 1;
    struct verbs_cq_pool *pool = calloc(1, sizeof *pool + (size_t)size * sizeof *pool->conns);
    if (!pool)
        return FAIL_MEMORY(error, "no memory for %d connections of %s", size, port->name);
    pool->port = port;
    pool->size = size;
    const muster_status status = create_cq_and_mr(pool, error);
    if (status != MUSTER_OK) {
        free_pool(pool);
        return status;
    }
    pool->next = port->provider->pools;
    port->provider->pools = pool;
    return MUSTER_OK;
}

static muster_status find_free_conn(struct verbs_port *port, struct verbs_conn **conn,
                                    muster_error *error)
{
    int next_size = FIRST_POOL_CONNS;
    for (struct verbs_cq_pool *pool = port->provider->pools; pool; pool = pool->next) {
        if (pool->port != port)
            continue;
        for (int i = 0; i < pool->size && pool->taken < pool->size; i++) {
            *conn = &pool->conns[i];
            if ((*conn)->pool_state == CONN_FREE)
                return MUSTER_OK;
        }
        if (pool->size * POOL_GROWTH > next_size)
            next_size = pool->size * POOL_GROWTH;
    }
    TRY(add_pool(port, next_size, error));
    *conn = &port->provider->pools->conns[0];
    return MUSTER_OK;
}

muster_status verbs_pool_acquire(struct verbs_port *port, struct verbs_conn **conn,
                                 muster_error *error)
{
    pthread_mutex_lock(&port->provider->pool_lock);
    const muster_status status = find_free_conn(port, conn, error);
    if (status == MUSTER_OK) {
        (*conn)->pool_state = CONN_IN_USE;
        (*conn)->pool->taken++;
    }
    pthread_mutex_unlock(&port->provider->pool_lock);
    return status;
}

void verbs_pool_release(struct verbs_conn *conn)
{
    struct verbs_cq_pool *pool = conn->pool;
    conn->pool_state = CONN_CLOSED;
    pool->has_closed = true;
}

void verbs_pool_begin_poll(struct verbs_cq_pool *pool)
{
    if (!pool->has_closed)
        return;
    pool->has_closed = false;
    pool->draining = true;
    for (int i = 0; i < pool->size; i++)
        if (pool->conns[i].pool_state == CONN_CLOSED)
            pool->conns[i].pool_state = CONN_DRAINING;
}

void verbs_pool_end_poll(struct verbs_cq_pool *pool)
{
    if (!pool->draining || !pool->drained)
        return;
    pool->draining = false;
    for (int i = 0; i < pool->size; i++) {
        struct verbs_conn *conn = &pool->conns[i];
        if (conn->pool_state == CONN_DRAINING) {
            memset(&conn->state, 0, sizeof conn->state);
            conn->reuses++;
            conn->pool_state = CONN_FREE;
            pool->taken--;
        }
    }
}

void verbs_pools_free(struct verbs_provider *provider)
{
    for (struct verbs_cq_pool *pool = provider->pools, *next; pool; pool = next) {
        next = pool->next;
        free_pool(pool);
    }
    provider->pools = NULL;
}
