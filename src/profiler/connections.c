/* Counting the steps of NCCL's network connections. */
#include "profiler/connections.h"

/* The bit at which each field of a key starts. Sends and receives have their own connections. */
enum { KEY_CHANNEL = 16, KEY_P2P = 24, KEY_USED = 25 };

/* A search ends at an unused entry, so some must remain. */
enum { MOST_USED = RECORD_CONNECTIONS * 7 / 8 };

static uint32_t load(const _Atomic uint32_t *counter)
{
    return atomic_load_explicit(counter, memory_order_relaxed);
}

/* One proxy thread serves a connection, so this needs no locked instruction. */
static void count_step(_Atomic uint32_t *counter)
{
    atomic_store_explicit(counter, load(counter) + 1, memory_order_relaxed);
}

struct handle connections_start_op(struct connections *connections, struct handle task,
                                   const struct nccl_proxy_op *proxy_op)
{
    const uint32_t key = (uint32_t)proxy_op->peer | (uint32_t)proxy_op->channel << KEY_CHANNEL |
                         (uint32_t)(task.kind != HANDLE_COLLECTIVE) << KEY_P2P | 1U << KEY_USED;
    size_t index = hash_word(HASH_START, key) % RECORD_CONNECTIONS;
    while (connections->entries[index].key && connections->entries[index].key != key)
        index = (index + 1) % RECORD_CONNECTIONS;
    struct connection *connection = &connections->entries[index];
    if (!connection->key && connections->count == MOST_USED)
        return (struct handle){0};
    connections->count += !connection->key;
    connection->key = key;
    /* Only sends need a serial, and consecutive ones must differ however many receives there are.
     */
    connection->proxy_ops += proxy_op->is_send != 0;
    return handle_make(task, HANDLE_PROXY_OP, index, connection->proxy_ops, 0);
}

void connections_note_step(struct connections *connections, struct handle step,
                           enum nccl_event_state state)
{
    struct connection *connection = &connections->entries[step.index % RECORD_CONNECTIONS];
    if (state == NCCL_STEP_RECV_WAIT) {
        count_step(&connection->posted);
    } else if (state == NCCL_STEP_RECV_FLUSH_WAIT) {
        count_step(&connection->arrived);
    } else if (state == NCCL_STEP_SEND_PEER_WAIT || state == NCCL_STEP_SEND_WAIT) {
        /* Data counts once it is ready: over a dead InfiniBand link, no send is ever cleared. */
        if (atomic_load_explicit(&connection->last_sent, memory_order_relaxed) != handle_pack(step))
            count_step(&connection->sent);
        atomic_store_explicit(&connection->last_sent, handle_pack(step), memory_order_relaxed);
    }
}

uint64_t connections_publish(const struct connections *connections, struct record_front *front)
{
    uint64_t steps = 0;
    for (size_t i = 0; connections->count > 0 && i < RECORD_CONNECTIONS; i++) {
        const struct connection *connection = &connections->entries[i];
        if (!connection->key)
            continue;
        const struct record_connection copy = {.sent = load(&connection->sent),
                                               .posted = load(&connection->posted),
                                               .arrived = load(&connection->arrived),
                                               .peer = (uint16_t)connection->key,
                                               .channel = (uint8_t)(connection->key >> KEY_CHANNEL),
                                               .is_p2p = connection->key >> KEY_P2P & 1};
        RECORD_PUT(front->connections[i], copy);
        steps += (uint64_t)copy.sent + copy.posted + copy.arrived;
    }
    return steps;
}

void connections_clear(struct connections *connections)
{
    for (size_t i = 0; i < RECORD_CONNECTIONS; i++) {
        struct connection *connection = &connections->entries[i];
        connection->sent = connection->posted = connection->arrived = 0;
        connection->last_sent = NULL;
        connection->key = 0;
    }
    connections->count = 0;
}
