/*
 * A bond whose peer says anything at any time: frames with any words, conns of any generation,
 * breaks and pauses. It may fail, but must not crash, leak, or use a conn that it has closed.
 */
#include <stdlib.h>

#include "common/sizes.h"
#include "transport/net/bond/bond.h"
#include "transport/net/bond/internal.h"

enum { RAILS = 3, CONNS = 2 };

struct fuzz_conn {
    struct net_conn base;
    struct fuzz_conn **slot; /* that points at it once it is started */
};

struct fuzz_provider {
    struct net_provider provider;
    const uint8_t *next, *end;
    uint64_t now;
    struct fuzz_conn *started[RAILS * CONNS];
};

static uint8_t take(struct fuzz_provider *fuzzer)
{
    return fuzzer->next < fuzzer->end ? *fuzzer->next++ : 0;
}

/* Mostly small, since a word that is far out of range fails the bond at once. */
static uint64_t take_word(struct fuzz_provider *fuzzer)
{
    const uint64_t byte = take(fuzzer);
    if (byte < 192)
        return byte < 160 ? byte % 2 : byte % 16;
    return (UINT64_C(2) << (byte - 192)) - take(fuzzer);
}

static void start(struct net_conn *conn, int socket)
{
    (void)socket;
    struct fuzz_conn *fuzzed = (struct fuzz_conn *)conn;
    *fuzzed->slot = fuzzed;
}

static void release(struct net_conn *conn)
{
    struct fuzz_conn *fuzzed = (struct fuzz_conn *)conn;
    if (*fuzzed->slot == fuzzed)
        *fuzzed->slot = NULL;
    free(fuzzed);
}

static bool push(struct net_conn *conn)
{
    const struct fuzz_conn *fuzzed = (struct fuzz_conn *)conn;
    if (*fuzzed->slot != fuzzed)
        abort();
    return true;
}

static bool discard_frame(struct net_conn *conn, const struct net_frame *frame)
{
    (void)frame;
    return push(conn);
}

static uint64_t unacked_ns(struct net_conn *conn)
{
    return push(conn) ? UINT64_MAX : 0;
}

static bool poll_input(struct net_provider *provider, const struct net_provider_events *events)
{
    struct fuzz_provider *fuzzer = (struct fuzz_provider *)provider;
    struct fuzz_conn *fuzzed = fuzzer->started[take(fuzzer) % COUNT_OF(fuzzer->started)];
    uint64_t words[FRAME_WORDS] = {take(fuzzer) % (FRAME_GOODBYE + 2)};
    for (int i = WORD_ACK; i < FRAME_WORDS; i++)
        words[i] = take_word(fuzzer);
    if (fuzzed && words[WORD_KIND] == 0)
        events->broke(events->context, &fuzzed->base, "broke");
    else if (fuzzed)
        events->arrived(events->context, &fuzzed->base, words);
    return fuzzed != NULL;
}

static uint64_t read_clock(void *context)
{
    return ((struct fuzz_provider *)context)->now;
}

static void find_pairs(void *context, int peer, struct nic_pair_list *pair_list)
{
    (void)context, (void)peer;
    *pair_list = (struct nic_pair_list){.count = RAILS, .conns = {1, CONNS, 1}};
    pair_list->pairs[0] = pair_list->pairs[1] =
        (struct nic_pair){.sends = {true, true}, .expected = true};
}

static const char *get_nic_name(void *context, int rank, int nic)
{
    (void)context, (void)rank, (void)nic;
    return "nic";
}

static muster_status get_job_status(void *context, muster_error *error)
{
    (void)context, (void)error;
    return MUSTER_OK;
}

static void ignore_request(void *context, const struct connect_request *request)
{
    (void)context, (void)request;
}

static void ignore_message(void *context, int peer, struct net_tag tag)
{
    (void)context, (void)peer, (void)tag;
}

static void offer_conn(struct fuzz_provider *fuzzer, struct bond *bond, int peer)
{
    struct connect_request request = {
        .kind = CONNECT_PAIR, .peer = peer, .pair_index = take(fuzzer) % (RAILS + 1)};
    request.generation = (uint32_t)take_word(fuzzer);
    const int conn_index = take(fuzzer) % CONNS;
    struct fuzz_conn *fuzzed = calloc(1, sizeof *fuzzed);
    if (!fuzzed)
        abort();
    fuzzed->slot = &fuzzer->started[request.pair_index % RAILS * CONNS + conn_index];
    bond_add_conn(bond, &request, conn_index, &fuzzed->base, -1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct net_provider_ops ops = {.conn_start = start,
                                                .conn_close = release,
                                                .send = discard_frame,
                                                .push = push,
                                                .unacked_ns = unacked_ns,
                                                .poll = poll_input};
    static const struct log log;
    struct fuzz_provider fuzzer = {.next = data, .end = data + size, .now = NS_PER_S};
    const int peer = take(&fuzzer) % 2;
    const struct bond_config config = {.ops = &ops,
                                       .provider = &fuzzer.provider,
                                       .log = &log,
                                       .transport = "fuzz",
                                       .rank = !peer,
                                       .ranks = 2,
                                       .retry_period_ns = NS_PER_S,
                                       .timeout_ns = 60 * NS_PER_S,
                                       .deliver = ignore_message,
                                       .context = &fuzzer,
                                       .clock = read_clock,
                                       .nic_pairs = find_pairs,
                                       .nic_name = get_nic_name,
                                       .job_status = get_job_status,
                                       .connect = ignore_request};
    struct bond *bond = NULL;
    if (bond_create(&bond, &config, NULL) != MUSTER_OK)
        abort();
    while (fuzzer.next < fuzzer.end) {
        const uint8_t action = take(&fuzzer) % 8;
        if (action == 0)
            offer_conn(&fuzzer, bond, peer);
        else if (action == 1)
            bond_send(bond, peer, &(struct net_message){0});
        else if (action == 2)
            fuzzer.now += take(&fuzzer) * (10 * NS_PER_MS);
        else
            bond_progress(bond);
    }
    bond_destroy(bond);
    return 0;
}
