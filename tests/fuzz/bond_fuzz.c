/*
 * A bond whose peer says anything at any time: frames with any words, strands of any generation,
 * breaks and pauses. It may fail, but must not crash, leak, or use a strand that it has closed.
 */
#include <stdlib.h>

#include "common/sizes.h"
#include "transport/net/bond/bond.h"
#include "transport/net/bond/frame_header.h"

enum { RAILS = 3, LANES = 2 };

struct puppet {
    struct strand base;
    struct puppet **slot; /* that points at it once it is started */
};

struct stage {
    struct driver_base driver;
    const uint8_t *next, *end;
    uint64_t now;
    struct puppet *started[RAILS * LANES];
};

static uint8_t take(struct stage *stage)
{
    return stage->next < stage->end ? *stage->next++ : 0;
}

/* Mostly small, since a word that is far out of range ends the story. */
static uint64_t take_word(struct stage *stage)
{
    const uint64_t byte = take(stage);
    if (byte < 192)
        return byte < 160 ? byte % 2 : byte % 16;
    return (UINT64_C(2) << (byte - 192)) - take(stage);
}

static void start(struct strand *strand, int socket)
{
    (void)socket;
    struct puppet *puppet = (struct puppet *)strand;
    *puppet->slot = puppet;
}

static void release(struct strand *strand)
{
    struct puppet *puppet = (struct puppet *)strand;
    if (*puppet->slot == puppet)
        *puppet->slot = NULL;
    free(puppet);
}

static bool push(struct strand *strand)
{
    const struct puppet *puppet = (struct puppet *)strand;
    if (*puppet->slot != puppet)
        abort();
    return true;
}

static bool swallow(struct strand *strand, const struct frame *frame)
{
    (void)frame;
    return push(strand);
}

static uint64_t unanswered(struct strand *strand)
{
    return push(strand) ? UINT64_MAX : 0;
}

static bool speak(struct driver_base *driver, const struct driver_events *events)
{
    struct stage *stage = (struct stage *)driver;
    struct puppet *puppet = stage->started[take(stage) % COUNT_OF(stage->started)];
    uint64_t words[FRAME_WORDS] = {take(stage) % (FRAME_GOODBYE + 2)};
    for (int i = WORD_ACK; i < FRAME_WORDS; i++)
        words[i] = take_word(stage);
    if (puppet && words[WORD_KIND] == 0)
        events->broke(events->context, &puppet->base, "broke");
    else if (puppet)
        events->arrived(events->context, &puppet->base, words);
    return puppet != NULL;
}

static uint64_t read_clock(void *context)
{
    return ((struct stage *)context)->now;
}

static void find_route(void *context, int peer, struct net_route *route)
{
    (void)context, (void)peer;
    *route = (struct net_route){.count = RAILS, .lanes = {1, LANES, 1}};
    route->paths[0] = route->paths[1] = (struct path){.sends = {true, true}, .expected = true};
}

static const char *name_nic(void *context, int rank, int nic)
{
    (void)context, (void)rank, (void)nic;
    return "nic";
}

static muster_status ask_job(void *context, muster_error *error)
{
    (void)context, (void)error;
    return MUSTER_OK;
}

static void ignore_call(void *context, const struct call *call)
{
    (void)context, (void)call;
}

static void ignore_parcel(void *context, int peer, struct notice notice)
{
    (void)context, (void)peer, (void)notice;
}

static void offer_strand(struct stage *stage, struct bond *bond, int peer)
{
    struct call call = {.kind = CALL_RAIL, .peer = peer, .pair_index = take(stage) % (RAILS + 1)};
    call.generation = (uint32_t)take_word(stage);
    const int lane = take(stage) % LANES;
    struct puppet *puppet = calloc(1, sizeof *puppet);
    if (!puppet)
        abort();
    puppet->slot = &stage->started[call.pair_index % RAILS * LANES + lane];
    bond_take_strand(bond, &call, lane, &puppet->base, -1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct driver_ops ops = {.strand_start = start,
                                          .strand_close = release,
                                          .send = swallow,
                                          .push = push,
                                          .unanswered = unanswered,
                                          .poll = speak};
    static const struct log log;
    struct stage stage = {.next = data, .end = data + size, .now = NS_PER_S};
    const int peer = take(&stage) % 2;
    const struct bond_config config = {.ops = &ops,
                                       .driver = &stage.driver,
                                       .log = &log,
                                       .transport = "fuzz",
                                       .rank = !peer,
                                       .ranks = 2,
                                       .patience_ns = NS_PER_S,
                                       .timeout_ns = 60 * NS_PER_S,
                                       .deliver = ignore_parcel,
                                       .context = &stage,
                                       .clock = read_clock,
                                       .route = find_route,
                                       .nic_name = name_nic,
                                       .job_status = ask_job,
                                       .call = ignore_call};
    struct bond *bond = NULL;
    if (bond_create(&bond, &config, NULL) != MUSTER_OK)
        abort();
    while (stage.next < stage.end) {
        const uint8_t action = take(&stage) % 8;
        if (action == 0)
            offer_strand(&stage, bond, peer);
        else if (action == 1)
            bond_send(bond, peer, &(struct parcel){0});
        else if (action == 2)
            stage.now += take(&stage) * (10 * NS_PER_MS);
        else
            bond_progress(bond);
    }
    bond_destroy(bond);
    return 0;
}
