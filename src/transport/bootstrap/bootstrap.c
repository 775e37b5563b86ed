/*
 * A rank's side of the bootstrap. Callers write to the root; only the receiver thread reads from
 * it. The root times the all-gathers, since it alone knows who is missing. A rank's own deadlines
 * are later, and expire only when the root itself is stuck.
 */
#include "transport/bootstrap/bootstrap.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/format.h"
#include "common/threads.h"
#include "transport/bootstrap/find_root.h"
#include "transport/bootstrap/rank_sockets.h"
#include "transport/bootstrap/result_tree.h"
#include "transport/bootstrap/root_connection.h"
#include "transport/bootstrap/unique_id.h"

/* What a root that is alive may take to answer on an overloaded machine. */
#define GRACE_NS (WIRE_FAILURE_HOLD_NS + 2 * NS_PER_S)

struct bootstrap {
    struct bootstrap_config config;
    struct root_connection connection;
    pthread_t receiver;
    void (*notice)(void *context, const char *text);
    void *notice_context;
    atomic_bool exits_allowed;
    atomic_bool comparing; /* `history` is on its way to the root */
    struct wire_history history;
    struct log log;
    struct result_tree tree;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    struct wire_reader result;       /* has a payload while it waits for its caller */
    struct wire_forward_order order; /* for that result, if `has_order` */
    bool has_order;
    uint64_t root_time;
    uint64_t root_time_received_at; /* by this host's clock; 0 until the answer has come */
    atomic_bool disconnected;
    bool leaving;

    /* The first failure is recorded, and callers see it only once it has been published. */
    muster_status failure_status;
    uint64_t failed_at;
    muster_error failure;
    atomic_bool published;

    atomic_int queries; /* the ranks that are `queried` */
    struct {
        atomic_bool left, queried;
    } peers[]; /* by rank, for any thread */
};

static void record_failure(struct bootstrap *bootstrap, muster_status status, const char *text)
{
    if (bootstrap->failure_status != MUSTER_OK)
        return;
    bootstrap->failure_status = status;
    bootstrap->failed_at = clock_now();
    error_format(&bootstrap->failure, "%s", text);
}

static void publish_failure(struct bootstrap *bootstrap)
{
    if (atomic_exchange(&bootstrap->published, true))
        return;
    /* This acknowledges the failure to the root, and ends the receiver. */
    root_connection_shutdown(&bootstrap->connection);
    const struct bootstrap_config *config = &bootstrap->config;
    if (config->on_failure && !bootstrap->leaving)
        config->on_failure(config->context, bootstrap->failure_status, bootstrap->failure.text);
    pthread_cond_broadcast(&bootstrap->changed);
}

static void fail_because_of_root(struct bootstrap *bootstrap, muster_status status,
                                 const char *what)
{
    record_failure(bootstrap, status, phrase("%s %s", bootstrap->connection.root_name, what).text);
    publish_failure(bootstrap);
}

/* With the lock held. False once the deadline has passed. */
static bool await_change(struct bootstrap *bootstrap, uint64_t deadline)
{
    return condition_wait(&bootstrap->changed, &bootstrap->lock, deadline);
}

/* A message that cannot be sent ends the connection, which the receiver reports. */
static void send_to_root(struct bootstrap *bootstrap, enum wire_kind kind, const void *payload,
                         size_t length, uint64_t deadline)
{
    root_connection_send(&bootstrap->connection, &(struct wire_message){{kind, length}, payload},
                         deadline);
}

static bool accept_failure(struct bootstrap *bootstrap, const struct wire_reader *message)
{
    struct wire_failure failure;
    if (!wire_unpack(message, WIRE_JOB_FAILED, &failure, sizeof failure) ||
        failure.status == MUSTER_OK || failure.status > MUSTER_ABORTED)
        return false;
    failure.error.text[sizeof failure.error.text - 1] = '\0';
    record_failure(bootstrap, (muster_status)failure.status, failure.error.text);
    publish_failure(bootstrap);
    return true;
}

/* False for a message that makes no sense. */
static bool accept_message(struct bootstrap *bootstrap, struct wire_reader *message)
{
    bool accepted = false;
    pthread_mutex_lock(&bootstrap->lock);
    if (message->header.kind == WIRE_JOB_FAILED) {
        accepted = accept_failure(bootstrap, message);
    } else if (message->header.kind == WIRE_RESULT && !bootstrap->result.payload) {
        bootstrap->result = *message;
        message->payload = NULL;
        accepted = true;
    } else if (wire_unpack(message, WIRE_FORWARD_ORDER, &bootstrap->order,
                           sizeof bootstrap->order)) {
        accepted = bootstrap->has_order = result_tree_exists(bootstrap->config.ranks);
    } else if (message->header.kind == WIRE_HISTORY_ACK) {
        bootstrap->comparing = false;
        accepted = true;
    } else if (message->header.kind == WIRE_DEPARTURES) {
        accepted = message->header.length == size_divide_up(bootstrap->config.ranks, 8);
        for (int rank = 0; accepted && rank < bootstrap->config.ranks; rank++)
            if (message->payload[rank / 8] >> rank % 8 & 1)
                bootstrap->peers[rank].left = true;
    } else if (wire_unpack(message, WIRE_TIME, &bootstrap->root_time,
                           sizeof bootstrap->root_time)) {
        bootstrap->root_time_received_at = clock_now();
        accepted = true;
    }
    pthread_mutex_unlock(&bootstrap->lock);
    pthread_cond_broadcast(&bootstrap->changed);
    return accepted;
}

/* For a rank that can no longer receive. The root would take a bare close for a crash. */
static void fail_at_once(struct bootstrap *bootstrap, muster_status status, const char *text)
{
    record_failure(bootstrap, status, text);
    send_to_root(bootstrap, WIRE_RANK_FAILED, bootstrap->failure.text,
                 strlen(bootstrap->failure.text), 0);
    publish_failure(bootstrap);
}

static void end_connection(struct bootstrap *bootstrap, enum wire_progress cause, bool expected)
{
    muster_error error;
    pthread_mutex_lock(&bootstrap->lock);
    if (cause == WIRE_NO_MEMORY)
        fail_at_once(bootstrap, FAIL_MEMORY(&error, "no memory to receive a message"), error.text);
    else if (cause == WIRE_BROKEN && !expected)
        fail_at_once(bootstrap, MUSTER_PEER, bootstrap->connection.why_broken.text);
    else if (cause != WIRE_CLOSED && cause != WIRE_BROKEN)
        fail_because_of_root(bootstrap, MUSTER_PEER, "sent a message that makes no sense");
    else if (!expected && !bootstrap->exits_allowed)
        fail_because_of_root(bootstrap, MUSTER_PEER,
                             "is gone: it was killed, crashed or exited early");
    bootstrap->disconnected = true;
    pthread_cond_broadcast(&bootstrap->changed);
    pthread_mutex_unlock(&bootstrap->lock);
}

static void forward_notice(const struct bootstrap *bootstrap, const char *text)
{
    const muster_error notice = phrase("rank %d %s", bootstrap->config.rank, text);
    if (bootstrap->notice)
        bootstrap->notice(bootstrap->notice_context, notice.text);
}

static void *receive_from_root(void *argument)
{
    struct bootstrap *bootstrap = argument;
    const size_t limit = (size_t)bootstrap->config.ranks * BOOTSTRAP_MAX_BYTES;
    enum wire_progress progress = WIRE_COMPLETE;
    bool root_may_exit = false;
    for (bool understood = true; understood;) {
        struct wire_reader message = {0};
        progress = root_connection_receive(&bootstrap->connection, &message, limit);
        if (progress == WIRE_COMPLETE && message.header.kind == WIRE_ROOT_MAY_EXIT) {
            root_may_exit = true;
            send_to_root(bootstrap, WIRE_ROOT_MAY_EXIT_ACK, NULL, 0, clock_now() + GRACE_NS);
        } else if (progress == WIRE_COMPLETE && message.header.kind == WIRE_NOTICE) {
            forward_notice(bootstrap, message.payload);
        } else {
            understood = progress == WIRE_COMPLETE && accept_message(bootstrap, &message);
        }
        wire_reader_reset(&message);
    }
    end_connection(bootstrap, progress, root_may_exit);
    return NULL;
}

static uint64_t gather_deadline(const struct bootstrap_config *config)
{
    return clock_add(clock_now() + GRACE_NS, config->timeout_ns);
}

static muster_status check_config(const struct bootstrap_config *config, muster_error *error)
{
    if (config->ranks < 1 || config->ranks > BOOTSTRAP_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID, "a job has 1 to %d ranks, not %d", BOOTSTRAP_MAX_RANKS,
                    config->ranks);
    if (config->rank < 0 || config->rank >= config->ranks)
        return FAIL(error, MUSTER_INVALID, "there is no rank %d in a job of %d ranks", config->rank,
                    config->ranks);
    if (config->timeout_ns == 0)
        return FAIL(error, MUSTER_INVALID, "the timeout must be more than zero");
    return MUSTER_OK;
}

static void destroy(struct bootstrap *bootstrap)
{
    log_line(&bootstrap->log, LOG_TRACE,
             "bootstrap of %d ranks: %" PRIu64 " bytes with the root, %" PRIu64 " in the tree",
             bootstrap->config.ranks, wire_bytes_moved(bootstrap->connection.socket),
             bootstrap->tree.bytes_moved);
    log_close(&bootstrap->log);
    result_tree_close(&bootstrap->tree);
    root_connection_close(&bootstrap->connection);
    wire_reader_reset(&bootstrap->result);
    pthread_cond_destroy(&bootstrap->changed);
    pthread_mutex_destroy(&bootstrap->lock);
    free(bootstrap);
}

/* In a small job only a trace has lines. The communicator's log warns of bad settings. */
static void open_log(struct bootstrap *bootstrap)
{
    struct local_settings settings = bootstrap->connection.settings;
    settings.ignored = 0;
    if (settings.debug == LOG_TRACE || result_tree_exists(bootstrap->config.ranks))
        log_open(&bootstrap->log, &settings, bootstrap->config.rank);
}

static void open_tree(struct bootstrap *bootstrap)
{
    struct result_tree *tree = &bootstrap->tree;
    *tree =
        (struct result_tree){bootstrap, &bootstrap->connection.settings, .log = &bootstrap->log};
    result_tree_open(tree, &bootstrap->connection.id);
    if (tree->listens)
        send_to_root(bootstrap, WIRE_FORWARDER, &tree->children.id.location,
                     sizeof tree->children.id.location, gather_deadline(&bootstrap->config));
}

static muster_status join_found_root(struct bootstrap **bootstrap, struct find_root_search *search,
                                     const struct bootstrap_rendezvous *rendezvous,
                                     const struct bootstrap_config *config, muster_error *error)
{
    struct bootstrap *joined = calloc(1, sizeof *joined + config->ranks * sizeof *joined->peers);
    if (!joined)
        return FAIL_MEMORY(error, "no memory for the bootstrap");
    muster_status status =
        root_connection_open(&joined->connection, &search->dialer, &search->settings, config,
                             gather_deadline(config), error);
    if (status != MUSTER_OK) {
        free(joined);
        return status;
    }
    joined->config = *config;
    joined->notice = rendezvous ? rendezvous->notice : NULL;
    joined->notice_context = rendezvous ? rendezvous->context : NULL;
    pthread_mutex_init(&joined->lock, NULL);
    condition_open(&joined->changed);
    open_log(joined);
    open_tree(joined);
    muster_error cause;
    status = thread_start(&joined->receiver, receive_from_root, joined, &cause);
    if (status == MUSTER_OK) {
        *bootstrap = joined;
        return MUSTER_OK;
    }
    send_to_root(joined, WIRE_RANK_FAILED, cause.text, strlen(cause.text), 0);
    destroy(joined);
    return FAIL(error, status, "%s", cause.text);
}

/*
 * Nothing tells apart the ranks of two jobs that have one rendezvous, so ranks at the first job's
 * root may belong to the second job. The second rank 0 therefore joins that root, which fails its
 * job.
 */
static muster_status reserve_rendezvous(struct find_root_search *search,
                                        const struct bootstrap_rendezvous *rendezvous,
                                        const struct bootstrap_config *config, muster_error *error)
{
    const muster_status status = find_root_reserve_rendezvous(search, rendezvous, error);
    const struct bootstrap_config second = {.ranks = config->ranks, .timeout_ns = GRACE_NS};
    struct bootstrap *joined = NULL;
    if (search->dialer.winner && join_found_root(&joined, search, NULL, &second, NULL) == MUSTER_OK)
        bootstrap_leave(joined);
    return status;
}

/* Given both, the rendezvous says where the root is, and the id gives the secret. */
static muster_status join(struct bootstrap **bootstrap, const struct unique_id *id,
                          const struct bootstrap_rendezvous *rendezvous,
                          const struct bootstrap_config *config,
                          const _Atomic muster_status *caller_status, muster_error *error)
{
    TRY(check_config(config, error));
    TRY(host_prepare(error));
    struct find_root_search *search = calloc(1, sizeof *search);
    if (!search)
        return FAIL_MEMORY(error, "no memory for the bootstrap");
    search->rank = config->rank;
    search->caller_status = caller_status;
    search->dialer.secret = id ? id->secret : find_root_secret(rendezvous);
    search->dialer.max_segment = UNIQUE_ID_MAX_SEGMENT;
    search->deadline =
        rendezvous ? clock_add(clock_now(), config->timeout_ns) : gather_deadline(config);
    if (rendezvous && rendezvous->join_ns && config->rank != 0)
        search->deadline = clock_add(clock_now(), rendezvous->join_ns);
    muster_status status = MUSTER_OK;
    if (config->settings)
        search->settings = *config->settings;
    else
        status = local_settings_read(&search->settings, error);
    if (status == MUSTER_OK && !id && config->rank == 0)
        status = reserve_rendezvous(search, rendezvous, config, error);
    if (status == MUSTER_OK)
        status = rendezvous ? find_root_by_rendezvous(search, rendezvous, error)
                            : find_root_by_id(search, id, error);
    if (status == MUSTER_OK)
        status = join_found_root(bootstrap, search, rendezvous, config, error);
    errno = status == MUSTER_OK ? 0 : rank_sockets_shortage(search->dialer.targets[0].port);
    if (errno != 0)
        status =
            FAIL_ERRNO(error, "this process cannot accept the connection of rank %d", config->rank);
    dialer_close(&search->dialer);
    free(search);
    return status;
}

muster_status bootstrap_join(struct bootstrap **bootstrap, const muster_id *id,
                             const struct bootstrap_config *config, muster_error *error)
{
    struct unique_id content;
    *bootstrap = NULL;
    TRY(unique_id_read(&content, id, error));
    return join(bootstrap, &content, NULL, config, NULL, error);
}

muster_status bootstrap_join_named(struct bootstrap **bootstrap, const muster_id *id,
                                   const struct bootstrap_config *config,
                                   const _Atomic muster_status *caller_status, muster_error *error)
{
    struct unique_id content;
    *bootstrap = NULL;
    TRY(unique_id_read(&content, id, error));
    const struct bootstrap_rendezvous rendezvous = {.host = unique_id_host(&content),
                                                    .ports = {content.location.port},
                                                    .port_count = 1,
                                                    .origin = "NCCL_COMM_ID"};
    return join(bootstrap, &content, &rendezvous, config, caller_status, error);
}

muster_status bootstrap_join_rendezvous(struct bootstrap **bootstrap,
                                        const struct bootstrap_rendezvous *rendezvous,
                                        const struct bootstrap_config *config, muster_error *error)
{
    *bootstrap = NULL;
    return join(bootstrap, NULL, rendezvous, config, NULL, error);
}

/* One turn of a wait for the root, with the lock held. `in_time` is what the last turn returned. */
static bool await_root(struct bootstrap *bootstrap, bool in_time, uint64_t deadline)
{
    if (bootstrap->disconnected)
        fail_because_of_root(bootstrap, MUSTER_PEER, "left the job while this rank waits for it");
    else if (!in_time)
        fail_because_of_root(bootstrap, MUSTER_TIMEOUT, "does not answer: it is stopped or stuck");
    return !bootstrap->published && await_change(bootstrap, deadline);
}

/* What the root has sent at the end of an exchange. */
struct root_answer {
    struct wire_reader result;
    bool has_order;
    struct wire_forward_order order;
};

/* A result that came before a failure still counts: other ranks may have acted on it. */
static muster_status exchange(struct bootstrap *bootstrap, enum wire_kind kind, const void *payload,
                              size_t length, struct root_answer *answer, muster_error *error)
{
    TRY(bootstrap_status(bootstrap, error));
    const uint64_t deadline = gather_deadline(&bootstrap->config);
    send_to_root(bootstrap, kind, payload, length, deadline);
    pthread_mutex_lock(&bootstrap->lock);
    for (bool in_time = true; !bootstrap->result.payload && !bootstrap->published;)
        in_time = await_root(bootstrap, in_time, deadline);
    *answer = (struct root_answer){bootstrap->result, bootstrap->has_order, bootstrap->order};
    bootstrap->result = (struct wire_reader){0};
    bootstrap->has_order = false;
    pthread_mutex_unlock(&bootstrap->lock);
    return answer->result.payload ? MUSTER_OK : bootstrap_status(bootstrap, error);
}

static muster_status refuse_result(struct bootstrap *bootstrap, muster_error *error)
{
    pthread_mutex_lock(&bootstrap->lock);
    fail_because_of_root(bootstrap, MUSTER_PEER, "sent a result of the wrong size");
    pthread_mutex_unlock(&bootstrap->lock);
    return bootstrap_status(bootstrap, error);
}

static muster_status take_result(struct bootstrap *bootstrap, struct wire_reader *result, void *all,
                                 size_t length, muster_error *error)
{
    const bool fits = result->header.length == length;
    if (fits && length > 0)
        memcpy(all, result->payload, length);
    wire_reader_reset(result);
    return fits ? MUSTER_OK : refuse_result(bootstrap, error);
}

static muster_status forward_result(struct bootstrap *bootstrap, struct root_answer *answer,
                                    void *all, size_t length, muster_error *error)
{
    const bool from_root = answer->order.parent == RESULT_TREE_ROOT;
    TRY(take_result(bootstrap, &answer->result, all, from_root ? length : 0, error));
    const bool has_result = result_tree_forward(&bootstrap->tree, &answer->order, all, length);
    TRY(exchange(bootstrap, has_result ? WIRE_CONTRIBUTION_ONLY : WIRE_CONTRIBUTION, NULL, 0,
                 answer, error));
    return take_result(bootstrap, &answer->result, all, has_result ? 0 : length, error);
}

/* The last rank shows whether all ranks want a result, or only rank 0. */
static void trace(const struct bootstrap *bootstrap, const char *operation, size_t bytes)
{
    if (bootstrap->config.rank == bootstrap->config.ranks - 1)
        log_line(&bootstrap->log, LOG_TRACE, "bootstrap of %d ranks: %s of %zu bytes",
                 bootstrap->config.ranks, operation, bytes);
}

muster_status bootstrap_all_gather(struct bootstrap *bootstrap, const void *mine, size_t bytes,
                                   void *all, muster_error *error)
{
    TRY(bootstrap_status(bootstrap, error));
    if (bytes > BOOTSTRAP_MAX_BYTES)
        return FAIL(error, MUSTER_INVALID, "an all-gather takes at most %d bytes a rank, not %zu",
                    BOOTSTRAP_MAX_BYTES, bytes);
    const size_t length = all ? bytes * bootstrap->config.ranks : 0;
    struct root_answer answer;
    TRY(exchange(bootstrap, all ? WIRE_CONTRIBUTION : WIRE_CONTRIBUTION_ONLY, mine, bytes, &answer,
                 error));
    trace(bootstrap, all ? "all-gather" : "gather", bytes);
    return answer.has_order ? forward_result(bootstrap, &answer, all, length, error)
                            : take_result(bootstrap, &answer.result, all, length, error);
}

muster_status bootstrap_barrier(struct bootstrap *bootstrap, muster_error *error)
{
    return bootstrap_all_gather(bootstrap, NULL, 0, NULL, error);
}

struct candidate_message {
    struct wire_candidate head;
    char data[BOOTSTRAP_MAX_BYTES - sizeof(struct wire_candidate)];
};

enum { CANDIDATE_MAX_BYTES = sizeof((struct candidate_message *)NULL)->data };

/* `data` is NULL on a rank that has none to give. */
static muster_status send_candidate(struct bootstrap *bootstrap, struct wire_candidate candidate,
                                    const void *data, struct root_answer *answer,
                                    muster_error *error)
{
    struct candidate_message mine;
    mine.head = candidate;
    mine.head.rank = bootstrap->config.rank;
    if (data)
        memcpy(mine.data, data, candidate.bytes);
    return exchange(bootstrap, WIRE_CANDIDATE, &mine,
                    sizeof mine.head + (data ? candidate.bytes : 0), answer, error);
}

/*
 * Replaces the candidate and `data` with those of the best rank. Only a rank that `gives` sends its
 * data, and the data of any other rank is zeros.
 */
static muster_status choose_best(struct bootstrap *bootstrap, struct wire_candidate *candidate,
                                 void *data, bool gives, muster_error *error)
{
    const size_t bytes = candidate->bytes;
    struct root_answer answer;
    TRY(send_candidate(bootstrap, *candidate, gives ? data : NULL, &answer, error));
    struct candidate_message best;
    const bool has_data = answer.result.header.length > sizeof best.head;
    TRY(take_result(bootstrap, &answer.result, &best, sizeof best.head + (has_data ? bytes : 0),
                    error));
    trace(bootstrap, "reduction", has_data ? bytes : 0);
    *candidate = best.head;
    if (has_data && data)
        memcpy(data, best.data, bytes);
    else if (data)
        memset(data, 0, bytes);
    return MUSTER_OK;
}

muster_status bootstrap_max(struct bootstrap *bootstrap, int64_t *value, muster_error *error)
{
    struct wire_candidate candidate = {.key = *value};
    TRY(choose_best(bootstrap, &candidate, NULL, false, error));
    *value = candidate.key;
    return MUSTER_OK;
}

muster_status bootstrap_agree(struct bootstrap *bootstrap, muster_status status,
                              muster_error *error)
{
    /* A rank that has only seen another fail knows less about the cause. */
    enum { SUCCEEDED, SAW_FAILURE, FAILED };
    struct wire_failure failure = {.status = status};
    struct wire_candidate candidate = {.key = status == MUSTER_OK     ? SUCCEEDED
                                              : status == MUSTER_PEER ? SAW_FAILURE
                                                                      : FAILED,
                                       .bytes = sizeof failure};
    if (status != MUSTER_OK)
        SET_TEXT(failure.error.text, error->text);
    TRY(choose_best(bootstrap, &candidate, &failure, status != MUSTER_OK, error));
    if (candidate.key == SUCCEEDED)
        return MUSTER_OK;
    failure.error.text[sizeof failure.error.text - 1] = '\0';
    return FAIL(error, (muster_status)failure.status, REMOTE_ERROR_TAG "%s", (int)candidate.rank,
                failure.error.text);
}

muster_status bootstrap_broadcast(struct bootstrap *bootstrap, int root, void *data, size_t bytes,
                                  muster_error *error)
{
    const bool gives = bootstrap->config.rank == root;
    for (size_t done = 0; done < bytes; done += CANDIDATE_MAX_BYTES) {
        struct wire_candidate candidate = {.key = gives,
                                           .bytes = size_min(bytes - done, CANDIDATE_MAX_BYTES)};
        TRY(choose_best(bootstrap, &candidate, (char *)data + done, gives, error));
    }
    return MUSTER_OK;
}

muster_status bootstrap_scatter(struct bootstrap *bootstrap, const void *all, void *mine,
                                size_t bytes, muster_error *error)
{
    if (bytes == 0 || bytes > CANDIDATE_MAX_BYTES)
        return FAIL(error, MUSTER_INVALID, "a scatter takes 1 to %d bytes a rank, not %zu",
                    CANDIDATE_MAX_BYTES, bytes);
    const size_t rank = bootstrap->config.rank, ranks = bootstrap->config.ranks;
    for (size_t first = 0, count = 0; first < ranks; first += count) {
        count = size_min(CANDIDATE_MAX_BYTES / bytes, ranks - first);
        const struct wire_candidate candidate = {
            .key = rank == 0, .bytes = count * bytes, .first_rank = first, .part_bytes = bytes};
        struct root_answer answer;
        TRY(send_candidate(bootstrap, candidate,
                           rank == 0 ? (const char *)all + first * bytes : NULL, &answer, error));
        TRY(take_result(bootstrap, &answer.result, mine,
                        rank >= first && rank < first + count ? bytes : 0, error));
    }
    trace(bootstrap, "scatter", bytes);
    return MUSTER_OK;
}

struct secret bootstrap_secret(const struct bootstrap *bootstrap, const char *purpose, int rank)
{
    const struct secret of_purpose =
        secret_derive(&bootstrap->connection.id.secret, purpose, strlen(purpose));
    return secret_derive(&of_purpose, &rank, sizeof rank);
}

muster_status bootstrap_all_gather_ids(struct bootstrap *bootstrap, const void *mine, void *all,
                                       muster_error *error)
{
    muster_id masked;
    bootstrap_mask_id(bootstrap, memcpy(&masked, mine, sizeof masked));
    TRY(bootstrap_all_gather(bootstrap, &masked, sizeof masked, all, error));
    for (int rank = 0; rank < bootstrap->config.ranks; rank++)
        bootstrap_mask_id(bootstrap, (muster_id *)all + rank);
    return MUSTER_OK;
}

muster_status bootstrap_broadcast_id(struct bootstrap *bootstrap, int root, muster_id *id,
                                     muster_error *error)
{
    bootstrap_mask_id(bootstrap, id);
    const muster_status status = bootstrap_broadcast(bootstrap, root, id, sizeof *id, error);
    bootstrap_mask_id(bootstrap, id);
    return status;
}

muster_status bootstrap_clock_offset(struct bootstrap *bootstrap, uint64_t *offset_ns,
                                     muster_error *error)
{
    enum { ROUND_TRIPS = 8 };
    const uint64_t deadline = gather_deadline(&bootstrap->config);
    uint64_t shortest = CLOCK_NEVER;
    for (int trip = 0; trip < ROUND_TRIPS && !bootstrap->published; trip++) {
        const uint64_t asked = clock_now();
        send_to_root(bootstrap, WIRE_TIME_REQUEST, NULL, 0, deadline);
        pthread_mutex_lock(&bootstrap->lock);
        for (bool in_time = true; !bootstrap->root_time_received_at && !bootstrap->published;)
            in_time = await_root(bootstrap, in_time, deadline);
        if (bootstrap->root_time_received_at - asked < shortest) {
            shortest = bootstrap->root_time_received_at - asked;
            *offset_ns = asked + shortest / 2 - bootstrap->root_time;
        }
        bootstrap->root_time_received_at = 0;
        pthread_mutex_unlock(&bootstrap->lock);
    }
    return bootstrap_status(bootstrap, error);
}

struct ip_address bootstrap_root_address(const struct bootstrap *bootstrap)
{
    return bootstrap->connection.first_address;
}

unsigned bootstrap_reconnects(const struct bootstrap *bootstrap)
{
    return bootstrap->connection.reconnects;
}

void bootstrap_fail_async(struct bootstrap *bootstrap, muster_status status, const char *text)
{
    pthread_mutex_lock(&bootstrap->lock);
    record_failure(bootstrap, status == MUSTER_OK ? MUSTER_ABORTED : status, text);
    pthread_mutex_unlock(&bootstrap->lock);
    const char *failure_text = bootstrap->failure.text;
    send_to_root(bootstrap, WIRE_RANK_FAILED, failure_text, strlen(failure_text),
                 bootstrap->failed_at + GRACE_NS);
}

void bootstrap_fail_locally(struct bootstrap *bootstrap, muster_status status, const char *text)
{
    if (!bootstrap)
        return;
    pthread_mutex_lock(&bootstrap->lock);
    record_failure(bootstrap, status, text);
    publish_failure(bootstrap);
    pthread_mutex_unlock(&bootstrap->lock);
}

/*
 * The receiver publishes the failure when the root has passed it on. Any earlier, and this process
 * could exit with the root in it before the other ranks have been told.
 */
void bootstrap_fail(struct bootstrap *bootstrap, muster_status status, const char *text)
{
    bootstrap_fail_async(bootstrap, status, text);
    const uint64_t deadline = bootstrap->failed_at + GRACE_NS;
    pthread_mutex_lock(&bootstrap->lock);
    for (bool in_time = true; in_time && !bootstrap->published && !bootstrap->disconnected;)
        in_time = await_change(bootstrap, deadline);
    publish_failure(bootstrap);
    pthread_mutex_unlock(&bootstrap->lock);
}

muster_status bootstrap_status(struct bootstrap *bootstrap, muster_error *error)
{
    if (!bootstrap->published)
        return MUSTER_OK;
    /* The lock is free again once the failure callback has returned. */
    pthread_mutex_lock(&bootstrap->lock);
    const muster_status status =
        FAIL(error, bootstrap->failure_status, "%s", bootstrap->failure.text);
    pthread_mutex_unlock(&bootstrap->lock);
    return status;
}

bool bootstrap_compare_history(struct bootstrap *bootstrap, const struct wire_history *history)
{
    if (bootstrap->disconnected || atomic_exchange(&bootstrap->comparing, true))
        return false;
    bootstrap->history = *history;
    send_to_root(bootstrap, WIRE_HISTORY, &bootstrap->history, sizeof *history,
                 clock_now() + GRACE_NS);
    return true;
}

void bootstrap_allow_exits(struct bootstrap *bootstrap)
{
    bootstrap->exits_allowed = true;
    send_to_root(bootstrap, WIRE_MAY_EXIT, NULL, 0, gather_deadline(&bootstrap->config));
}

void bootstrap_withdraw(struct bootstrap *bootstrap)
{
    send_to_root(bootstrap, WIRE_WITHDRAW, NULL, 0, clock_now() + GRACE_NS);
}

bool bootstrap_has_left(struct bootstrap *bootstrap, int rank)
{
    const bool left = bootstrap->peers[rank].left;
    if (atomic_exchange(&bootstrap->peers[rank].queried, !left) != !left)
        bootstrap->queries += left ? -1 : 1;
    return left;
}

int bootstrap_take_departure_query(struct bootstrap *bootstrap, int from)
{
    for (int rank = from; rank < bootstrap->config.ranks && bootstrap->queries > 0; rank++) {
        atomic_bool *queried = &bootstrap->peers[rank].queried;
        if (*queried && atomic_exchange(queried, false)) {
            bootstrap->queries--;
            return rank;
        }
    }
    return -1;
}

void bootstrap_mark_departed(struct bootstrap *bootstrap, int rank)
{
    bootstrap->peers[rank].left = true;
}

bool bootstrap_root_is_gone(const struct bootstrap *bootstrap)
{
    return bootstrap->disconnected;
}

void bootstrap_leave(struct bootstrap *bootstrap)
{
    if (!bootstrap)
        return;
    const bool is_held =
        bootstrap->config.rank == 0 || bootstrap->connection.id.location.pid == getpid();
    const uint64_t hold = is_held ? WIRE_EXIT_HOLD_NS : 0;
    /* A goodbye that is lost with its path would look like the loss of a host. */
    const uint64_t reconnect_ns = bootstrap->connection.remote ? WIRE_SILENCE_NS : 0;
    const uint64_t deadline = clock_now() + hold + reconnect_ns + GRACE_NS;
    pthread_mutex_lock(&bootstrap->lock);
    bootstrap->leaving = true;
    pthread_mutex_unlock(&bootstrap->lock);

    send_to_root(bootstrap, WIRE_GOODBYE, NULL, 0, deadline);

    pthread_mutex_lock(&bootstrap->lock);
    for (bool in_time = true; in_time && !bootstrap->disconnected;)
        in_time = await_change(bootstrap, deadline);
    pthread_mutex_unlock(&bootstrap->lock);
    root_connection_shutdown(&bootstrap->connection);
    pthread_join(bootstrap->receiver, NULL);
    destroy(bootstrap);
}

const struct bootstrap_config *bootstrap_config(const struct bootstrap *bootstrap)
{
    return &bootstrap->config;
}
