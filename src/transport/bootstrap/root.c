/*
 * The bootstrap root relays all-gathers, and decides when and why a job has failed.
 *
 * The root dies with its process, and that process may exit as soon as its own ranks learn of a
 * failure or rank 0's goodbye is answered. Both are therefore held back until the ranks of other
 * processes have acknowledged the failure or the exit, and with it everything sent before.
 * Otherwise those ranks could lose a result, or blame rank 0 for another rank's fault.
 *
 * A large result goes down a tree of ranks (result_tree.h), and that takes two exchanges. The first
 * ends with each rank's order, and the second with the result for the ranks that still lack it. So
 * no rank goes on, and perhaps exits, while another rank depends on it.
 *
 * A rank whose path has failed comes back on a new connection (root_connection.h), which replaces
 * the old connection. The root then repeats all that the rank may have missed.
 */
#include "transport/bootstrap/root.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/format.h"
#include "common/threads.h"
#include "transport/bootstrap/result_tree.h"

#define CHECK_INTERVAL_NS (500 * NS_PER_MS)

/*
 * Departures are sent in batches, because at the end of a job all ranks leave at once. A batch
 * grows with the square of the ranks, so a larger job has fewer.
 */
#define DEPARTURES_NS (50 * NS_PER_MS)
#define DEPARTURES_NS_FOR_EACH_RANK (250 * NS_PER_US)

/* Ranks wait for their forwarders this long, or for half of the shortest timeout. */
#define FORWARDING_NS (30 * NS_PER_S)

enum { MAX_MISSES = 2 };

struct root_member {
    struct rank_socket *client;     /* NULL once it is gone */
    char name[WIRE_NAME_SIZE + 40]; /* "rank 1 (pid 12)"; empty until the rank joins */
    uint32_t ranks;
    uint64_t timeout_ns;
    bool may_exit;
    bool has_contributed;                /* in the current all-gather */
    bool wants_result;                   /* of its last all-gather */
    uint8_t misses;                      /* see count_misses */
    struct unique_id_location forwarder; /* without a port if it does not forward */
    struct wire_forward_order order;
};

struct root_gather {
    char *contributions; /* or the best candidate; NULL between all-gathers */
    size_t size;
    bool of_candidates;
    uint32_t bytes;
    uint32_t count;
    uint32_t wanted; /* by how many ranks */
    const struct root_member *first;
    const struct root_member *shortest_timeout;
    uint64_t start;
    uint64_t deadline;
};

/* The history hash of a collective, from the first rank that reported it. */
struct root_history {
    uint64_t collective;
    uint64_t hash;
    const struct root_member *member;
};

/* Starts zeroed, but for an all-gather whose deadline is CLOCK_NEVER. */
struct root_members {
    struct root_member *by_rank; /* for as many ranks as the first rank counts */
    uint32_t capacity;
    struct root_member outsider; /* stands for any rank beyond those, which fails the job */
    uint32_t joined;
    uint32_t absent; /* the ranks that had not joined when the root stopped waiting */
    uint32_t ranks;  /* the largest count that a rank gave */
    const struct root_member *first_joined;
    const struct root_member *first_departed;
    uint8_t left[BOOTSTRAP_MAX_RANKS / 8];
    struct root_history histories[2 * WIRE_HISTORIES]; /* by collective, modulo their number */

    struct root_gather gather;
    uint64_t results;
    char *result; /* of the previous all-gather, which may still be on its way */
    size_t result_size;
    bool result_is_candidate;
    bool forwarding; /* the ranks have orders for that result, and are yet to report */
};

struct bootstrap_root {
    struct rank_sockets sockets;
    struct root_members members;
    uint64_t process;
    uint64_t linger_ns;
    uint64_t linger_deadline; /* CLOCK_NEVER while it has clients */
    bool stopped_accepting;
    bool has_rank_zero;
    bool process_may_exit; /* a rank of the root's process has left */

    struct wire_failure failure;
    struct wire_failure too_late;
    uint64_t join_deadline;  /* CLOCK_NEVER if all ranks must come, and once it has passed */
    muster_error notice;     /* empty until it has been sent */
    uint64_t hold_deadline;  /* CLOCK_NEVER while nothing is held back */
    uint64_t departures_due; /* CLOCK_NEVER while all ranks know who has left */
    uint64_t next_check;     /* CLOCK_NEVER once all ranks have joined from this host */
};

/* ---- The table of ranks, and their all-gathers */

static struct root_member *member_at(struct root_members *members, uint32_t rank)
{
    return rank < members->capacity ? &members->by_rank[rank] : &members->outsider;
}

/* Names the rank's host too, if `on_other_host`. */
static muster_status add_member(struct root_members *members, const struct wire_hello *hello,
                                bool on_other_host, muster_error *error)
{
    struct root_member added = {.ranks = hello->ranks, .timeout_ns = hello->timeout_ns};
    snprintf(added.name, sizeof added.name, "rank %u (pid %d%s%s)", hello->rank, hello->pid,
             on_other_host ? " on " : "", on_other_host ? hello->host : "");
    struct root_member *member = member_at(members, hello->rank);
    if (*member->name && member != &members->outsider)
        return FAIL(
            error, MUSTER_INVALID,
            "rank %u joined twice, as %s and as %s; if these are of two jobs, give each job "
            "its own port or MUSTER_JOB_TOKEN",
            hello->rank, member->name, added.name);
    *member = added;
    members->joined++;
    members->ranks = size_max(members->ranks, member->ranks);
    if (!members->by_rank)
        return FAIL_MEMORY(error, "rank 0 has no memory for a job of %u ranks", member->ranks);
    if (!members->first_joined)
        members->first_joined = member;
    const struct root_member *earlier = members->first_joined;
    if (member->ranks != earlier->ranks)
        return FAIL(error, MUSTER_INVALID,
                    "ranks disagree on the size of the job: %s counts %u ranks, %s %u",
                    earlier->name, earlier->ranks, member->name, member->ranks);
    return MUSTER_OK;
}

static bool all_joined(const struct root_members *members)
{
    return members->joined > 0 && members->joined >= members->ranks;
}

/* An all-gather needs every rank, so it cannot end once a rank has left. */
static muster_status check_gather_can_end(const struct root_members *members, muster_error *error)
{
    if (members->first_departed && members->gather.contributions)
        return FAIL(error, MUSTER_PEER, "%s left the job while %s waits for it",
                    members->first_departed->name, members->gather.first->name);
    return MUSTER_OK;
}

static bool can_forward_to(const struct root_members *members, uint32_t rank, int parent)
{
    return parent != RESULT_TREE_ROOT && members->by_rank[parent].forwarder.port != 0 &&
           members->by_rank[rank].misses < MAX_MISSES;
}

static void write_orders(struct root_members *members)
{
    const uint64_t limit_ns =
        size_min(members->gather.shortest_timeout->timeout_ns / 2, FORWARDING_NS);
    for (uint32_t rank = 0; rank < members->ranks; rank++)
        members->by_rank[rank].order =
            (struct wire_forward_order){members->results, limit_ns, .parent = RESULT_TREE_ROOT};
    for (uint32_t rank = 0; rank < members->ranks; rank++) {
        struct root_member *child = &members->by_rank[rank];
        const int parent = result_tree_parent((int)rank, (int)members->ranks);
        if (!*child->name || !can_forward_to(members, rank, parent))
            continue;
        struct wire_forward_order *parents = &members->by_rank[parent].order;
        parents->children[parents->child_count++] = rank;
        child->order.parent = parent;
        child->order.parent_location = members->by_rank[parent].forwarder;
        child->wants_result = false;
    }
}

/*
 * A rank that cannot reach its forwarder must not make every later all-gather wait, so the root
 * serves it from then on. If the forwarder lacked the result too, the rank gets a second chance.
 */
static void count_misses(struct root_members *members)
{
    for (uint32_t rank = 0; rank < members->ranks; rank++) {
        struct root_member *child = &members->by_rank[rank];
        if (child->wants_result && child->order.parent != RESULT_TREE_ROOT)
            child->misses += members->by_rank[child->order.parent].wants_result ? 1 : MAX_MISSES;
    }
}

static void finish_gather(struct root_members *members)
{
    const struct root_gather *gather = &members->gather;
    for (uint32_t rank = 0; rank < members->ranks; rank++)
        members->by_rank[rank].has_contributed = false;
    if (members->forwarding) {
        count_misses(members);
        free(gather->contributions);
    } else {
        free(members->result);
        members->result = gather->contributions;
        members->result_size = gather->size;
        members->result_is_candidate = gather->of_candidates;
    }
    members->forwarding = !members->forwarding && !gather->of_candidates &&
                          gather->wanted == gather->count &&
                          result_tree_carries((int)members->ranks, gather->bytes);
    if (members->forwarding)
        write_orders(members);
    members->results++;
    members->gather = (struct root_gather){.deadline = CLOCK_NEVER};
}

/* From now on, ranks that have not joined contribute zeros to every all-gather. */
static void mark_absent(struct root_members *members)
{
    members->absent = members->ranks - members->joined;
    if (members->gather.contributions && members->gather.count == members->joined)
        finish_gather(members);
}

static void keep_if_best(struct root_gather *gather, const struct wire_reader *message)
{
    const struct wire_candidate *best = (const void *)gather->contributions;
    const struct wire_candidate *candidate = (const void *)message->payload;
    if (gather->count > 0 && (candidate->key < best->key ||
                              (candidate->key == best->key && candidate->rank > best->rank)))
        return;
    gather->size = message->header.length;
    memcpy(gather->contributions, candidate, gather->size);
}

static bool is_well_formed(const struct wire_reader *contribution, uint32_t rank)
{
    const struct wire_candidate *candidate = (const void *)contribution->payload;
    const uint32_t length = contribution->header.length;
    return contribution->header.kind != WIRE_CANDIDATE ||
           (length >= sizeof *candidate && candidate->rank == rank &&
            candidate->bytes <= BOOTSTRAP_MAX_BYTES &&
            length - sizeof *candidate <= candidate->bytes);
}

/* The last contribution ends the all-gather, and counts one more result. */
static muster_status store_contribution(struct root_members *members, uint32_t rank,
                                        const struct wire_reader *contribution, muster_error *error)
{
    struct root_gather *gather = &members->gather;
    struct root_member *member = &members->by_rank[rank];
    const bool is_candidate = contribution->header.kind == WIRE_CANDIDATE;
    const uint32_t bytes = is_candidate ? ((struct wire_candidate *)contribution->payload)->bytes
                                        : contribution->header.length;
    if (!gather->contributions) {
        gather->size =
            is_candidate ? sizeof(struct wire_candidate) + bytes : (size_t)member->ranks * bytes;
        gather->contributions = calloc(1, gather->size + 1);
        if (!gather->contributions)
            return FAIL_MEMORY(error, "rank 0 has no memory to relay an all-gather");
        gather->of_candidates = is_candidate;
        gather->bytes = bytes;
        gather->first = gather->shortest_timeout = member;
        gather->start = clock_now();
    }
    if (is_candidate != gather->of_candidates)
        return FAIL(error, MUSTER_INVALID,
                    "ranks are out of step: %s is in an all-gather, and %s in a reduction",
                    (is_candidate ? gather->first : member)->name,
                    (is_candidate ? member : gather->first)->name);
    if (bytes != gather->bytes)
        return FAIL(error, MUSTER_INVALID,
                    "ranks are out of step: in one all-gather %s gave %u bytes, %s %u",
                    gather->first->name, gather->bytes, member->name, bytes);
    TRY(check_gather_can_end(members, error));

    if (is_candidate)
        keep_if_best(gather, contribution);
    else
        memcpy(gather->contributions + (size_t)rank * bytes, contribution->payload, bytes);
    member->has_contributed = true;
    member->wants_result = contribution->header.kind != WIRE_CONTRIBUTION_ONLY;
    gather->wanted += member->wants_result;
    const uint64_t deadline = clock_add(clock_now(), member->timeout_ns);
    if (deadline < gather->deadline) {
        gather->deadline = deadline;
        gather->shortest_timeout = member;
    }
    if (++gather->count + members->absent == member->ranks)
        finish_gather(members);
    return MUSTER_OK;
}

/* Appends the ranks that have not contributed to the text. */
static void list_missing(const struct root_members *members, muster_error *text)
{
    enum { MOST_NAMED = 8 };
    uint32_t absent = 0;
    for (uint32_t rank = 0; rank < members->gather.first->ranks; rank++) {
        const struct root_member *member = &members->by_rank[rank];
        if (member->has_contributed || (members->absent && !*member->name) || ++absent > MOST_NAMED)
            continue;
        const char *comma = absent > 1 ? "," : "";
        if (*member->name)
            error_format(text, "%s%s %s", text->text, comma, member->name);
        else
            error_format(text, "%s%s rank %u (never joined)", text->text, comma, rank);
    }
    if (absent > MOST_NAMED)
        error_format(text, "%s and %u more", text->text, absent - MOST_NAMED);
}

/* Fails if a rank has given another history for one of these collectives. */
static muster_status add_history(struct root_members *members, const struct root_member *member,
                                 const struct wire_history *history, muster_error *error)
{
    for (uint64_t back = size_min(history->count, WIRE_HISTORIES); back-- > 0;) {
        const struct root_history given = {history->latest - back, history->hashes[back], member};
        struct root_history *known =
            &members->histories[given.collective % COUNT_OF(members->histories)];
        if (!known->member || known->collective != given.collective)
            *known = given;
        if (known->hash != given.hash)
            return FAIL(error, MUSTER_INVALID,
                        "%s and %s differ in the count, type, operator, root or kind of their "
                        "collective #%" PRIu64 ", or of an earlier one",
                        known->member->name, member->name, given.collective);
    }
    return MUSTER_OK;
}

/* ---- Serving the clients */

static struct rank_socket *first_client(const struct bootstrap_root *root)
{
    return TAILQ_FIRST(&root->sockets.clients);
}

static struct rank_socket *next_client(const struct rank_socket *client)
{
    return TAILQ_NEXT(client, link);
}

static bool has_failed(const struct bootstrap_root *root)
{
    return root->failure.status != MUSTER_OK;
}

static bool is_in_other_process(const struct bootstrap_root *root, const struct rank_socket *client)
{
    return client->hello.process != root->process;
}

static bool is_on_other_host(const struct bootstrap_root *root, const struct rank_socket *client)
{
    return client->hello.net_namespace != root->sockets.id.location.net_namespace;
}

static struct root_member *member_of(struct bootstrap_root *root, const struct rank_socket *client)
{
    return member_at(&root->members, client->hello.rank);
}

static void drop(struct bootstrap_root *root, struct rank_socket *client)
{
    if (member_of(root, client)->client == client)
        member_of(root, client)->client = NULL;
    rank_sockets_drop(&root->sockets, client);
}

static void send_failure(struct bootstrap_root *root, struct rank_socket *client)
{
    if (!client->failure_sent)
        rank_sockets_send(&root->sockets, client, WIRE_JOB_FAILED, &root->failure,
                          sizeof root->failure);
    client->failure_sent = true;
}

static void fail_job(struct bootstrap_root *root, muster_status status, const muster_error *error)
{
    if (has_failed(root))
        return;
    root->failure.status = status;
    SET_TEXT(root->failure.error.text, error->text);
    root->members.gather.deadline = CLOCK_NEVER;
    root->hold_deadline = clock_now() + WIRE_FAILURE_HOLD_NS;
    for (struct rank_socket *client = first_client(root); client; client = next_client(client))
        if (is_in_other_process(root, client))
            send_failure(root, client);
}

static bool all_have_acked(const struct bootstrap_root *root)
{
    for (struct rank_socket *client = first_client(root); client; client = next_client(client))
        if (is_in_other_process(root, client) && !client->leaving &&
            (has_failed(root) || !client->acked_exit))
            return false;
    return true;
}

static void release_held(struct bootstrap_root *root)
{
    root->hold_deadline = CLOCK_NEVER;
    struct rank_socket *next = NULL;
    for (struct rank_socket *client = first_client(root); client; client = next) {
        next = next_client(client);
        if (client->leaving)
            drop(root, client);
        else if (has_failed(root))
            send_failure(root, client);
    }
}

/* Of a candidate that is scattered, a rank gets its own part or nothing. */
static size_t find_result(const struct root_members *members, uint32_t rank, const char **result)
{
    const struct wire_candidate *best = (const void *)members->result;
    *result = members->result;
    if (!members->result_is_candidate || best->part_bytes == 0)
        return members->result_size;
    const uint64_t start = sizeof *best + (uint64_t)(rank - best->first_rank) * best->part_bytes;
    if (rank < best->first_rank || start + best->part_bytes > members->result_size)
        return 0;
    *result += start;
    return best->part_bytes;
}

static void send_result(struct bootstrap_root *root, struct rank_socket *client)
{
    const struct root_member *member = member_of(root, client);
    const char *result = NULL;
    const size_t size =
        member->wants_result ? find_result(&root->members, client->hello.rank, &result) : 0;
    if (root->members.forwarding)
        rank_sockets_send(&root->sockets, client, WIRE_FORWARD_ORDER, &member->order,
                          sizeof member->order);
    rank_sockets_send(&root->sockets, client, WIRE_RESULT, result, size);
}

/* A rank of this process may exit, and so end the root, as soon as it has its result. */
static void send_results(struct bootstrap_root *root)
{
    for (int remote = 1; remote >= 0; remote--)
        for (struct rank_socket *client = first_client(root); client; client = next_client(client))
            if (!client->leaving && is_in_other_process(root, client) == remote)
                send_result(root, client);
}

static void schedule_departures(struct bootstrap_root *root)
{
    const uint64_t wait =
        size_max(DEPARTURES_NS, root->members.ranks * DEPARTURES_NS_FOR_EACH_RANK);
    root->departures_due = size_min(root->departures_due, clock_now() + wait);
}

static void send_departures(struct bootstrap_root *root)
{
    root->departures_due = CLOCK_NEVER;
    for (struct rank_socket *client = first_client(root); client; client = next_client(client)) {
        if (rank_sockets_is_sending(client, WIRE_DEPARTURES))
            schedule_departures(root);
        else if (!client->leaving && !has_failed(root))
            rank_sockets_send(&root->sockets, client, WIRE_DEPARTURES, root->members.left,
                              size_divide_up(client->hello.ranks, 8));
    }
}

static muster_status record_departure(struct bootstrap_root *root, const struct rank_socket *client,
                                      muster_error *error)
{
    if (!root->members.first_departed)
        root->members.first_departed = member_of(root, client);
    root->members.left[client->hello.rank / 8] |= 1 << client->hello.rank % 8;
    schedule_departures(root);
    return check_gather_can_end(&root->members, error);
}

static void welcome(struct bootstrap_root *root, struct rank_socket *client)
{
    if (is_on_other_host(root, client))
        socket_keep_alive(client->socket);
    root->next_check = size_min(root->next_check, clock_now() + CHECK_INTERVAL_NS);
    rank_sockets_send(&root->sockets, client, WIRE_WELCOME, NULL, 0);
    if (client->hello.generation > 0 && client->hello.results < root->members.results)
        send_result(root, client);
    if (root->members.first_departed)
        schedule_departures(root);
    if (has_failed(root))
        send_failure(root, client);
    else if (root->process_may_exit)
        rank_sockets_send(&root->sockets, client, WIRE_ROOT_MAY_EXIT, NULL, 0);
}

static void stop_waiting_for_joins(struct bootstrap_root *root)
{
    const uint64_t results = root->members.results;
    root->join_deadline = CLOCK_NEVER;
    if (!has_failed(root))
        mark_absent(&root->members);
    if (root->members.results > results)
        send_results(root);
}

/* As a client that is leaving, the rank can neither take part in the job nor fail it. */
static void reject_late_rank(struct bootstrap_root *root, struct rank_socket *client)
{
    client->leaving = client->failure_sent = true;
    rank_sockets_send(&root->sockets, client, WIRE_WELCOME, NULL, 0);
    rank_sockets_send(&root->sockets, client, WIRE_JOB_FAILED, &root->too_late,
                      sizeof root->too_late);
}

static muster_status admit(struct bootstrap_root *root, struct rank_socket *client,
                           muster_error *error)
{
    struct root_members *members = &root->members;
    if (members->joined == 0) {
        members->by_rank = calloc(client->hello.ranks, sizeof *members->by_rank);
        members->capacity = members->by_rank ? client->hello.ranks : 0;
    }
    struct root_member *member = member_of(root, client);
    const bool is_new = !*member->name;
    root->has_rank_zero |= client->hello.rank == 0 && !is_in_other_process(root, client);
    welcome(root, client);
    const muster_status status =
        add_member(members, &client->hello, is_on_other_host(root, client), error);
    if (is_new)
        member->client = client;
    return status;
}

/* A hello can be overtaken by a later hello, or by the rank's goodbye. */
static void admit_reconnected(struct bootstrap_root *root, struct rank_socket *client)
{
    struct rank_socket *previous = member_of(root, client)->client;
    if (!previous || previous->leaving || previous->hello.process != client->hello.process ||
        previous->hello.generation >= client->hello.generation) {
        drop(root, client);
        return;
    }
    drop(root, previous);
    member_of(root, client)->client = client;
    welcome(root, client);
}

static muster_status add_contribution(struct bootstrap_root *root, const struct rank_socket *client,
                                      const struct wire_reader *contribution, muster_error *error)
{
    TRY(store_contribution(&root->members, client->hello.rank, contribution, error));
    if (!root->members.gather.contributions)
        send_results(root);
    return MUSTER_OK;
}

static muster_status report_missing(const struct bootstrap_root *root, muster_error *error)
{
    const struct root_member *waiter = root->members.gather.shortest_timeout;
    error_format(error, "%s waited %g s for", waiter->name, (double)waiter->timeout_ns / NS_PER_S);
    list_missing(&root->members, error);
    return MUSTER_TIMEOUT;
}

/*
 * The answer to a goodbye is to drop the client. For rank 0, release_held does that later. So it
 * does for all ranks of this process, if an NCCL program has made the id in another process than
 * rank 0's.
 */
static muster_status handle_goodbye(struct bootstrap_root *root, struct rank_socket *sender,
                                    muster_error *error)
{
    const muster_status status = record_departure(root, sender, error);
    if (sender->hello.rank != 0 && (root->has_rank_zero || is_in_other_process(root, sender))) {
        drop(root, sender);
        return status;
    }
    sender->leaving = true;
    root->process_may_exit = true;
    root->hold_deadline = clock_now() + WIRE_EXIT_HOLD_NS;
    for (struct rank_socket *client = first_client(root); client; client = next_client(client))
        if (!client->leaving)
            rank_sockets_send(&root->sockets, client, WIRE_ROOT_MAY_EXIT, NULL, 0);
    return status;
}

static muster_status report_bad_message(const struct root_member *member,
                                        const struct wire_header *header, muster_error *error)
{
    return FAIL(error, MUSTER_PEER, "%s sent a message that makes no sense (kind %u, %u bytes)",
                member->name, header->kind, header->length);
}

static muster_status dispatch_message(struct bootstrap_root *root, struct rank_socket *client,
                                      const struct wire_reader *message, muster_error *error)
{
    const uint32_t kind = message->header.kind;
    struct root_member *member = member_of(root, client);
    if (has_failed(root) || client->leaving)
        return MUSTER_OK;
    if (wire_is_contribution(kind) && client->hello.repeats) {
        client->hello.repeats = false;
        if (member->has_contributed || client->hello.results < root->members.results)
            return MUSTER_OK;
    }
    if (wire_is_contribution(kind) && !member->has_contributed &&
        is_well_formed(message, client->hello.rank) &&
        !rank_sockets_is_sending(client, WIRE_RESULT))
        return add_contribution(root, client, message, error);
    if (kind == WIRE_RANK_FAILED)
        return FAIL(error, MUSTER_PEER, REMOTE_ERROR_TAG "%s", (int)client->hello.rank,
                    message->payload);
    if (kind == WIRE_GOODBYE)
        return handle_goodbye(root, client, error);
    if (kind == WIRE_WITHDRAW)
        return record_departure(root, client, error);
    if (wire_unpack(message, WIRE_FORWARDER, &member->forwarder, sizeof member->forwarder))
        return MUSTER_OK;
    if (kind == WIRE_MAY_EXIT) {
        member->may_exit = true;
        return MUSTER_OK;
    }
    if (kind == WIRE_TIME_REQUEST && !rank_sockets_is_sending(client, WIRE_TIME)) {
        client->time = clock_now();
        rank_sockets_send(&root->sockets, client, WIRE_TIME, &client->time, sizeof client->time);
        return MUSTER_OK;
    }
    struct wire_history history;
    if (wire_unpack(message, WIRE_HISTORY, &history, sizeof history) &&
        !rank_sockets_is_sending(client, WIRE_HISTORY_ACK)) {
        rank_sockets_send(&root->sockets, client, WIRE_HISTORY_ACK, NULL, 0);
        return add_history(&root->members, member, &history, error);
    }
    if (kind != WIRE_ROOT_MAY_EXIT_ACK)
        return report_bad_message(member, &message->header, error);
    client->acked_exit = true;
    return MUSTER_OK;
}

static muster_status handle_message(struct bootstrap_root *root, struct rank_socket *client,
                                    muster_error *error)
{
    /* The message is moved out of the client, which a goodbye frees. */
    struct wire_reader message = client->reader;
    client->reader = (struct wire_reader){0};
    const muster_status status = dispatch_message(root, client, &message, error);
    wire_reader_reset(&message);
    return status;
}

static muster_status explain_loss(struct bootstrap_root *root,
                                  const struct rank_sockets_event *event, muster_error *error)
{
    const struct root_member *member = member_of(root, event->client);
    if (event->client->leaving)
        return MUSTER_OK;
    if (event->cause == WIRE_OVERSIZED)
        return report_bad_message(member, &event->client->reader.header, error);
    if (event->cause == WIRE_NO_MEMORY)
        return FAIL_MEMORY(error, "rank 0 has no memory for a message from %s", member->name);
    if (member->may_exit)
        return record_departure(root, event->client, error);
    return FAIL(error, MUSTER_PEER, "%s is gone: it was killed, crashed or exited early",
                member->name);
}

static muster_status handle(struct bootstrap_root *root, const struct rank_sockets_event *event,
                            muster_error *error)
{
    muster_status status = MUSTER_OK;
    switch (event->kind) {
    case RANK_SOCKETS_IDLE:
    case RANK_SOCKETS_PROGRESS:
        break;
    case RANK_SOCKETS_ADMITTED:
        if (event->client->hello.generation > 0)
            admit_reconnected(root, event->client);
        else if (root->members.absent > 0)
            reject_late_rank(root, event->client);
        else
            return admit(root, event->client, error);
        break;
    case RANK_SOCKETS_MESSAGE:
        return handle_message(root, event->client, error);
    case RANK_SOCKETS_LOST:
        status = explain_loss(root, event, error);
        /* The rank is alive, and would take a bare close for the death of rank 0. */
        if (status == MUSTER_NO_MEMORY) {
            fail_job(root, status, error);
            send_failure(root, event->client);
        }
        drop(root, event->client);
        break;
    case RANK_SOCKETS_SHORTAGE:
        root->stopped_accepting = true;
        if (all_joined(&root->members) || root->members.absent > 0)
            break;
        return FAIL_ERRNO(error, "rank 0 (pid %d) has accepted %u ranks and cannot accept more",
                          (int)getpid(), root->members.joined);
    }
    return status;
}

static void send_waiting_notice(struct bootstrap_root *root)
{
    const struct root_gather *gather = &root->members.gather;
    if (*root->notice.text || has_failed(root) || !gather->contributions ||
        clock_now() - gather->start < WIRE_NOTICE_NS)
        return;
    error_format(&root->notice, "is waiting for");
    list_missing(&root->members, &root->notice);
    for (struct rank_socket *client = first_client(root); client; client = next_client(client))
        rank_sockets_send(&root->sockets, client, WIRE_NOTICE, root->notice.text,
                          strlen(root->notice.text));
}

/* Finds what brings no event: ranks that have not started, and hosts that have vanished. */
static void check_clients(struct bootstrap_root *root)
{
    bool needed = !all_joined(&root->members) && root->members.absent == 0;
    if (needed)
        send_waiting_notice(root);
    struct rank_socket *next = NULL;
    for (struct rank_socket *client = first_client(root); client; client = next) {
        next = next_client(client);
        if (!is_on_other_host(root, client) || client->leaving)
            continue;
        needed = true;
        socket_ignore_peer_if_stuck(client->socket);
        const uint64_t silence_ns = socket_silence_ns(client->socket);
        /* The root waits a second longer, so that the rank reports the outage and not a close. */
        if (silence_ns <= clock_add(client->hello.outage_ns, NS_PER_S))
            continue;
        muster_error error;
        error_format(&error,
                     "%s has been out of reach for %.0f s: its host is down, or no path to it is "
                     "left",
                     member_of(root, client)->name, (double)silence_ns / NS_PER_S);
        drop(root, client);
        fail_job(root, MUSTER_PEER, &error);
    }
    root->next_check = needed && first_client(root) ? clock_now() + CHECK_INTERVAL_NS : CLOCK_NEVER;
}

uint64_t root_deadline(const struct bootstrap_root *root)
{
    return size_min(size_min(size_min(root->members.gather.deadline, root->hold_deadline),
                             size_min(root->next_check, root->departures_due)),
                    size_min(root->join_deadline, root->linger_deadline));
}

void root_handle_event(struct bootstrap_root *root, const struct rank_sockets_event *event)
{
    muster_error error;
    muster_status status = handle(root, event, &error);
    const uint64_t now = clock_now();
    if (status == MUSTER_OK && now >= root->join_deadline)
        stop_waiting_for_joins(root);
    if (status == MUSTER_OK && root->members.gather.shortest_timeout &&
        now >= root->members.gather.deadline)
        status = report_missing(root, &error);
    if (status != MUSTER_OK)
        fail_job(root, status, &error);
    if (now >= root->next_check)
        check_clients(root);
    if (now >= root->departures_due)
        send_departures(root);
    if (root->hold_deadline != CLOCK_NEVER && (now >= root->hold_deadline || all_have_acked(root)))
        release_held(root);
    if (first_client(root))
        root->linger_deadline = CLOCK_NEVER;
    else
        root->linger_deadline = size_min(root->linger_deadline, clock_add(now, root->linger_ns));
}

bool root_serve(struct bootstrap_root *root, uint64_t deadline)
{
    const struct rank_sockets_event event =
        rank_sockets_wait(&root->sockets, size_min(deadline, root_deadline(root)));
    root_handle_event(root, &event);
    return event.kind != RANK_SOCKETS_IDLE;
}

bool root_add_client(struct bootstrap_root *root, struct rank_sockets *from,
                     struct rank_socket *client)
{
    if (!rank_sockets_move(from, &root->sockets, client))
        return false;
    root_handle_event(
        root, &(struct rank_sockets_event){.kind = RANK_SOCKETS_ADMITTED, .client = client});
    return true;
}

int root_poller(const struct bootstrap_root *root)
{
    return root->sockets.poller;
}

bool root_is_finished(const struct bootstrap_root *root)
{
    return !first_client(root) && (all_joined(&root->members) || root->members.absent > 0 ||
                                   root->stopped_accepting || clock_now() >= root->linger_deadline);
}

static void *run_root(void *root)
{
    while (!root_is_finished(root))
        root_serve(root, CLOCK_NEVER);
    root_close(root);
    return NULL;
}

muster_status root_open(struct bootstrap_root **root, const struct unique_id *id, int listener,
                        uint64_t linger_ns, muster_error *error)
{
    struct bootstrap_root *opened = calloc(1, sizeof *opened);
    if (!opened) {
        if (listener >= 0)
            close(listener);
        return FAIL_MEMORY(error, "no memory for the bootstrap root");
    }
    opened->process = host_process_hash();
    opened->linger_ns = linger_ns;
    opened->linger_deadline = clock_add(clock_now(), linger_ns);
    opened->members.gather.deadline = opened->hold_deadline = opened->next_check =
        opened->departures_due = opened->join_deadline = CLOCK_NEVER;
    const muster_status status = rank_sockets_open(&opened->sockets, id, listener, error);
    if (status == MUSTER_OK)
        *root = opened;
    else
        free(opened);
    return status;
}

void root_close(struct bootstrap_root *root)
{
    rank_sockets_close(&root->sockets);
    free(root->members.gather.contributions);
    free(root->members.result);
    free(root->members.by_rank);
    free(root);
}

muster_status root_start(const struct unique_id *id, int listener, uint64_t linger_ns,
                         uint64_t join_ns, muster_error *error)
{
    struct bootstrap_root *root = NULL;
    TRY(root_open(&root, id, listener, linger_ns, error));
    root->join_deadline = join_ns ? clock_add(clock_now(), join_ns) : CLOCK_NEVER;
    root->too_late.status = FAIL(
        &root->too_late.error, MUSTER_ABORTED,
        "this process came too late: the others waited %g s for it, and have gone on without it",
        (double)join_ns / NS_PER_S);
    pthread_t thread;
    const muster_status status = thread_start(&thread, run_root, root, error);
    if (status == MUSTER_OK)
        pthread_detach(thread);
    else
        root_close(root);
    return status;
}
