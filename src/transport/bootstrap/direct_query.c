/* Querying every rank's monitor without the bootstrap root. */
#include "transport/bootstrap/direct_query.h"

#include <stdlib.h>
#include <sys/socket.h>

/* Time for a rank's other addresses to answer, when one address has refused. */
#define REFUSAL_NS (400 * NS_PER_MS)

/* A rank that has had less time to answer is not counted as silent or unreachable. */
#define MIN_QUERY_NS (600 * NS_PER_MS)

/* Few, so that a rank that is about to yield to a lower rank has not yet dialed a whole job. */
enum { DIALS_PER_CALL = 32 };

struct rank_query {
    struct dialer *dialer; /* while it dials */
    uint64_t started_at;
    int socket; /* once it is admitted; or -1 */
    struct wire_reader reply;
    enum liveness liveness;
    bool done;
};

struct direct_query {
    const struct unique_id *ids;
    struct unique_id_local_interfaces interfaces;
    struct wire_hello hello;
    int ranks, started, replies;
    size_t reply_limit;
    struct rank_query peers[];
};

struct direct_query *direct_query_open(const struct unique_id *ids,
                                       const struct local_settings *settings,
                                       const struct wire_hello *hello, size_t reply_limit)
{
    const int rank = (int)hello->rank, ranks = (int)hello->ranks;
    struct direct_query *query =
        calloc(1, sizeof *query + (size_t)ranks * sizeof(struct rank_query));
    if (!query)
        return NULL;
    *query = (struct direct_query){ids, {.settings = settings}, *hello, ranks, 0, 0, reply_limit};
    for (int other = 0; other < ranks; other++)
        query->peers[other] = (struct rank_query){
            .socket = -1, .done = other == rank || ids[other].location.port == 0};
    return query;
}

static void stop_dialing(struct rank_query *peer)
{
    if (peer->dialer)
        dialer_close(peer->dialer);
    free(peer->dialer);
    peer->dialer = NULL;
}

static void finish(struct rank_query *peer, enum liveness liveness)
{
    stop_dialing(peer);
    peer->liveness = liveness;
    peer->done = true;
}

static void start_dialing(struct direct_query *query, struct rank_query *peer,
                          const struct unique_id *id)
{
    peer->dialer = peer->done ? NULL : calloc(1, sizeof *peer->dialer);
    peer->done = !peer->dialer;
    if (peer->done)
        return;
    peer->started_at = clock_now();
    unique_id_add_targets(peer->dialer, id, &query->interfaces);
}

static void send_hello(const struct direct_query *query, struct rank_query *peer)
{
    peer->socket = dialer_finish(peer->dialer, &query->hello, sizeof query->hello);
    peer->liveness = LIVENESS_SILENT;
    stop_dialing(peer);
}

static void progress_dialing(const struct direct_query *query, struct rank_query *peer)
{
    const struct dialer *dialer = peer->dialer;
    const struct unique_id *id = &query->ids[peer - query->peers];
    if (dialer_run(peer->dialer, socket_until(0)))
        send_hello(query, peer);
    else if (dialer_awaits_response(dialer))
        peer->liveness = LIVENESS_SILENT;
    else if (dialer_shortage(dialer))
        finish(peer, LIVENESS_UNKNOWN);
    else if (dialer_was_refused(dialer) &&
             (!dialer_is_trying(dialer) || clock_now() - peer->started_at > REFUSAL_NS))
        finish(peer,
               unique_id_leads_to_own_host(dialer, id, NULL) ? LIVENESS_UNKNOWN : LIVENESS_GONE);
    else if (!dialer_is_trying(dialer))
        finish(peer, LIVENESS_UNREACHABLE);
    else
        peer->liveness = LIVENESS_UNREACHABLE;
}

static void progress_reply(struct direct_query *query, struct rank_query *peer)
{
    const enum wire_progress progress = wire_read(peer->socket, &peer->reply, query->reply_limit);
    const bool replied = progress == WIRE_COMPLETE && peer->reply.header.kind == WIRE_CONTRIBUTION;
    query->replies += replied;
    if (replied)
        finish(peer, LIVENESS_RUNNING);
    else if (progress != WIRE_PENDING)
        finish(peer, progress == WIRE_CLOSED ? LIVENESS_GONE : LIVENESS_UNKNOWN);
}

bool direct_query_progress(struct direct_query *query)
{
    for (int dials = 0; dials < DIALS_PER_CALL && query->started < query->ranks; query->started++) {
        dials += !query->peers[query->started].done;
        start_dialing(query, &query->peers[query->started], &query->ids[query->started]);
    }
    bool done = query->started == query->ranks;
    for (struct rank_query *peer = query->peers; peer < query->peers + query->started; peer++) {
        if (peer->dialer)
            progress_dialing(query, peer);
        else if (!peer->done)
            progress_reply(query, peer);
        done &= peer->done;
    }
    return done;
}

struct wire_reader *direct_query_reply(struct direct_query *query, int rank)
{
    struct rank_query *peer = &query->peers[rank];
    return peer->liveness == LIVENESS_RUNNING ? &peer->reply : NULL;
}

int direct_query_reply_count(const struct direct_query *query)
{
    return query->replies;
}

enum liveness direct_query_liveness(const struct direct_query *query, int rank)
{
    const struct rank_query *peer = &query->peers[rank];
    const bool too_early = !peer->done && clock_now() - peer->started_at < MIN_QUERY_NS;
    return too_early ? LIVENESS_UNKNOWN : peer->liveness;
}

/* The socket's buffer must take all of it at once. */
static void send_result(int socket, const void *result, size_t bytes)
{
    const int room = (int)(2 * bytes);
    if (bytes > BOOTSTRAP_MAX_BYTES)
        (void)setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    (void)wire_write(socket, &(struct wire_message){{WIRE_RESULT, bytes}, result}, &(size_t){0});
}

void direct_query_close(struct direct_query *query, const void *result, size_t bytes)
{
    for (int rank = 0; query && rank < query->ranks; rank++) {
        struct rank_query *peer = &query->peers[rank];
        if (result && peer->socket >= 0)
            send_result(peer->socket, result, bytes);
        if (peer->socket >= 0)
            socket_close(peer->socket);
        stop_dialing(peer);
        wire_reader_reset(&peer->reply);
    }
    free(query);
}
