/* A raw rail: one queue pair or one socket between two NICs, with no bond above it. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "tools/links/link_trial.h"

#define SPIN_NS (100 * NS_PER_US)

/* One queue pair has been reported to reach its port's rate with writes of this size, and 70% with
 * 1 MiB. */
#define WRITE_BYTES (128 * KIB)

/* A frame's first word. */
enum raw_frame { RAW_FRAME_DATA, RAW_FRAME_LAST, RAW_FRAME_RECEIPT, RAW_FRAME_PING, RAW_FRAMES };

struct rail_conn {
    const struct peer_table *peer_table;
    const char *source; /* as the provider sees it */
    struct net_remote_range range;
    struct net_conn *conn;
    int socket; /* the provider's, over TCP */
    uint64_t unread[RAW_FRAMES];
    uint64_t moved_at, timeout_ns;
    muster_error failure;
    struct rail_conn *sibling; /* the next of a list; only their connections are used */
};

static void on_frame(void *context, struct net_conn *conn, const uint64_t words[FRAME_WORDS])
{
    struct rail_conn *end = context;
    end->unread[words[0] % RAW_FRAMES] += conn == end->conn;
}

/* A sibling that breaks is reported when it is measured itself. */
static void on_broken(void *context, struct net_conn *conn, const char *cause)
{
    struct rail_conn *end = context;
    if (conn == end->conn)
        error_format(&end->failure, "%s", cause);
}

static void port_changed(void *context, int nic, bool up)
{
    (void)context, (void)nic, (void)up;
}

static bool take_frame(struct rail_conn *end, enum raw_frame kind)
{
    const bool there = end->unread[kind] > 0;
    end->unread[kind] -= there;
    return there;
}

static muster_status progress(struct rail_conn *end, muster_error *error)
{
    const struct peer_table *peer_table = end->peer_table;
    const struct net_provider_events events = {end, on_frame, on_broken, port_changed};
    const uint64_t now = clock_now();
    for (const struct rail_conn *each = end; each; each = each->sibling)
        (void)peer_table->ops->push(each->conn);
    const bool moved = peer_table->ops->poll(peer_table->provider, &events);
    if (end->failure.text[0])
        return FAIL(error, MUSTER_PEER, "the connection broke: %s", end->failure.text);
    if (moved)
        end->moved_at = clock_now();
    else if (now - end->moved_at > end->timeout_ns)
        return FAIL(error, MUSTER_TIMEOUT, "nothing moved for %g s",
                    (double)end->timeout_ns / NS_PER_S);
    else if (now - end->moved_at > SPIN_NS && peer_table->rdma)
        sched_yield(); /* completions do not show in the descriptor */
    else if (now - end->moved_at > SPIN_NS)
        poll(&(struct pollfd){peer_table->provider->descriptor, POLLIN, 0}, 1, 10);
    return MUSTER_OK;
}

static bool try_send(struct rail_conn *end, enum raw_frame kind, uint64_t offset, uint64_t bytes)
{
    const struct net_frame frame = {
        {kind}, end->source + offset, offset, (uint32_t)bytes, .region = REGION_DATA};
    return end->peer_table->ops->send(end->conn, &frame);
}

static muster_status flush(struct rail_conn *end, muster_error *error)
{
    while (!end->peer_table->ops->push(end->conn))
        TRY(progress(end, error));
    return MUSTER_OK;
}

static muster_status time_latency(struct link_trial *trial, uint64_t ns[2], muster_error *error)
{
    struct rail_conn *end = trial->method_state;
    const uint64_t start = end->moved_at = clock_now();
    for (int step = 0; step < 2 * PINGS; step++)
        while (!(step % 2 == trial->end ? try_send(end, RAW_FRAME_PING, 0, PING_BYTES)
                                        : take_frame(end, RAW_FRAME_PING)))
            TRY(progress(end, error));
    if (trial->end == 0)
        ns[0] = ns[1] = (clock_now() - start) / 2 / PINGS;
    return flush(end, error);
}

static void send_more(struct rail_conn *end, uint64_t bytes, uint64_t *left)
{
    while (*left > 0) {
        const uint64_t offset = (bytes - *left % bytes) % bytes;
        const uint64_t length =
            size_min(bytes - offset, end->peer_table->rdma ? WRITE_BYTES : NET_MESSAGE_MAX_BYTES);
        if (!try_send(end, length == *left ? RAW_FRAME_LAST : RAW_FRAME_DATA, offset, length))
            return;
        *left -= length;

        /* Siblings keep this rail's pace, so they also stop if it stalls, and cannot hide that. */
        for (struct rail_conn *sibling = end->sibling; sibling; sibling = sibling->sibling)
            (void)try_send(sibling, RAW_FRAME_DATA, offset, length);
    }
}

/* A segment that the peer reported as a duplicate was late, and not lost. */
static muster_status count_segments(struct link_trial *trial, muster_error *error)
{
    struct tcp_info info = {0};
    if (getsockopt(((struct rail_conn *)trial->method_state)->socket, IPPROTO_TCP, TCP_INFO, &info,
                   &(socklen_t){sizeof info}) != 0)
        return FAIL_ERRNO(error, "cannot read TCP's counters");
    trial->directions[trial->end].segments = info.tcpi_data_segs_out;
    trial->directions[trial->end].resent =
        info.tcpi_total_retrans - size_min(info.tcpi_dsack_dups, info.tcpi_total_retrans);
    return MUSTER_OK;
}

static muster_status time_batch(struct link_trial *trial, const struct message_batch *batch,
                                uint64_t ns[2], muster_error *error)
{
    struct rail_conn *end = trial->method_state;
    bool sending = batch->directions[trial->end], receiving = batch->directions[!trial->end];
    uint64_t left = sending ? batch->bytes * batch->count : 0;
    const uint64_t start = end->moved_at = clock_now();
    for (;;) {
        if (receiving && end->unread[RAW_FRAME_LAST] && try_send(end, RAW_FRAME_RECEIPT, 0, 0))
            receiving = !take_frame(end, RAW_FRAME_LAST);
        if (sending && take_frame(end, RAW_FRAME_RECEIPT)) {
            ns[trial->end] = clock_now() - start;
            sending = false;
        }
        if (!sending && !receiving)
            break;
        send_more(end, batch->bytes, &left);
        TRY(progress(end, error));
    }
    TRY(flush(end, error));
    return trial->counts_segments ? count_segments(trial, error) : MUSTER_OK;
}

static muster_status open_end(struct link_trial *trial, uint64_t destination,
                              struct net_conn_info *conn_info, muster_error *error)
{
    const struct rank_state *state = trial->state;
    const bool is_distant =
        state->nic_memory.regions[REGION_DATA].on_gpu && !trial->link->gpu_direct[trial->end];
    TRY(link_trial_use_buffer(trial, is_distant ? &state->nic_mirror : &state->nic_buffer, error));
    struct rail_conn *end = trial->method_state = malloc(sizeof *end);
    if (!end)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    *end = (struct rail_conn){.peer_table = &state->peer_table,
                              .source = state->nic_memory.regions[REGION_DATA].start,
                              .range = {.start[REGION_DATA] = destination * trial->bytes,
                                        .bytes[REGION_DATA] = trial->bytes},
                              .timeout_ns = links_job_link_timeout(state->job)};
    return end->peer_table->ops->conn_open(end->peer_table->provider,
                                           state->graph.nics[trial->link->nics[trial->end]].index,
                                           &end->range, &end->conn, conn_info, error);
}

/* `destination` is the part of the buffer that it receives into. */
static muster_status open_conn(struct link_trial *trial, uint64_t destination, muster_error *error)
{
    const struct peer_table *peer_table = &trial->state->peer_table;
    struct net_conn_info conn_info = {0};
    TRY(control_socket_swap(trial, open_end(trial, destination, &conn_info, error), &conn_info,
                            sizeof conn_info, error));
    struct net_conn *conn = ((struct rail_conn *)trial->method_state)->conn;
    int socket = -1;
    muster_status status = peer_table->ops->conn_connect(conn, &conn_info, error);
    if (status == MUSTER_OK && !peer_table->rdma)
        status = control_socket_connect(trial, true, &socket, error);
    ((struct rail_conn *)trial->method_state)->socket = socket;
    trial->counts_segments = !peer_table->rdma;
    conn->use_io_thread = false;
    if (status == MUSTER_OK)
        peer_table->ops->conn_start(conn, socket);
    return control_socket_swap(trial, status, NULL, 0, error);
}

static void close_ends(struct rail_conn *end)
{
    for (struct rail_conn *next; end; end = next) {
        next = end->sibling;
        if (end->conn)
            end->peer_table->ops->conn_close(end->conn);
        free(end);
    }
}

static muster_status open_rail(struct link_trial *trial, muster_error *error)
{
    const struct link_graph *graph = &trial->state->graph;
    TRY(open_conn(trial, 1, error));
    struct rail_conn *last = trial->method_state;
    struct link_trial other = *trial;
    for (other.link = NULL;
         !trial->alone && (other.link = link_graph_next_sibling(graph, trial->link, other.link));) {
        muster_error reported_elsewhere;
        other.method_state = NULL;
        if (open_conn(&other, 2, &reported_elsewhere) == MUSTER_OK) {
            last->sibling = other.method_state;
            last = other.method_state;
        } else {
            close_ends(other.method_state);
        }
    }
    return MUSTER_OK;
}

static void close_rail(struct link_trial *trial)
{
    close_ends(trial->method_state);
}

const struct link_trial_ops method_raw_net = {open_rail, time_latency, time_batch, close_rail};
