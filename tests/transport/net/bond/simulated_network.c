/* The simulated world of the bond's tests. */
#include "tests/transport/net/bond/simulated_network.h"

#include <string.h>

#include "tests/transport/bootstrap/job_fixture.h"

enum { DEPTH = 12, HEAD_BYTES = 64, SMALL_MTU = 1000 };

struct fake_strand {
    struct strand base;
    struct side *side;
    struct fake_strand *far;
    int rail;
    bool started, closed, reset, broken;
    uint64_t owed_since;

    /* What it sends. No count exceeds the next. */
    unsigned reported, landed, pushed, queued;
    struct {
        struct frame frame;
        uint64_t due;
        char *copy; /* of the source, once that may no longer be read */
    } frames[DEPTH];
};

static bool is_cut(const struct side *from, int rail)
{
    const struct side *sides = from->world->sides;
    return from->dropping[rail] || sides[0].port_down[rail] || sides[1].port_down[rail];
}

static bool is_cut_either_way(const struct world *world, int rail)
{
    return is_cut(&world->sides[0], rail) || is_cut(&world->sides[1], rail);
}

static bool has_data(const struct frame *frame)
{
    return frame->length > 0 && frame->region != REGION_PADDING;
}

static void fake_start(struct strand *base, int socket)
{
    (void)socket;
    ((struct fake_strand *)base)->started = true;
}

static void fake_close(struct strand *base)
{
    struct fake_strand *strand = (struct fake_strand *)base;
    CHECK(!strand->closed);
    strand->closed = true;
    for (unsigned i = strand->landed; i != strand->pushed; i++) {
        const struct frame *frame = &strand->frames[i % DEPTH].frame;
        if (has_data(frame))
            strand->frames[i % DEPTH].copy =
                memcpy(malloc(frame->length), frame->source, frame->length);
    }
}

static bool fake_send(struct strand *base, const struct frame *frame)
{
    struct fake_strand *strand = (struct fake_strand *)base;
    CHECK(strand->started && !strand->closed);
    if (strand->broken || strand->queued - strand->reported == DEPTH)
        return false;
    strand->frames[strand->queued++ % DEPTH].frame = *frame;
    strand->side->bytes_sent[strand->rail] += has_data(frame) ? frame->length : 0;
    strand->side->frames_sent++;
    return true;
}

static bool fake_push(struct strand *base)
{
    struct fake_strand *strand = (struct fake_strand *)base;
    struct world *world = strand->side->world;
    CHECK(!strand->closed);
    for (; strand->pushed != strand->queued; strand->pushed++) {
        if (dice_one_in(&world->dice, 16))
            return false;
        strand->frames[strand->pushed % DEPTH].due =
            world->now + dice_below(&world->dice, WORLD_LATENCY_NS);
        if (!strand->owed_since)
            strand->owed_since = world->now;
    }
    return true;
}

static uint64_t fake_unanswered(struct strand *base)
{
    const struct fake_strand *strand = (struct fake_strand *)base;
    return strand->owed_since ? strand->side->world->now - strand->owed_since : 0;
}

/* As a NIC does, whether or not the far process runs. The source is read as late as possible. */
static void land(struct fake_strand *strand)
{
    const struct world *world = strand->side->world;
    const struct fake_strand *far = strand->far;
    const struct cargo *cargo = &far->side->cargo;
    const uint32_t dropping_from = strand->side->dropping_from[strand->rail];
    if (far->closed || is_cut(strand->side, strand->rail))
        return;
    for (; strand->landed != strand->pushed; strand->landed++) {
        const struct frame *frame = &strand->frames[strand->landed % DEPTH].frame;
        const char *copy = strand->frames[strand->landed % DEPTH].copy;
        if (strand->frames[strand->landed % DEPTH].due > world->now)
            break;
        if (dropping_from > 0 && HEAD_BYTES + frame->length >= dropping_from)
            return;
        if (has_data(frame))
            memcpy(cargo->regions[frame->region].start +
                       cargo->grants[strand->side->rank].start[frame->region] + frame->offset,
                   copy ? copy : frame->source, frame->length);
    }
    if (!is_cut(far->side, strand->rail))
        strand->owed_since = strand->landed == strand->pushed ? 0 : world->now;
}

static bool fake_poll(struct driver_base *driver, const struct driver_events *events)
{
    struct side *side = (struct side *)driver;
    struct world *world = side->world;
    bool moved = false;
    for (int rail = 0; rail < world->route.count; rail++)
        events->port_changed(events->context, rail, !side->port_down[rail]);
    for (int i = 0; i < world->strand_count; i++) {
        struct fake_strand *strand = world->strands[i], *far = strand->far;
        if (strand->side != side || !strand->started || strand->closed || strand->broken)
            continue;
        for (; far->reported != far->landed && !dice_one_in(&world->dice, 8); moved = true)
            events->arrived(events->context, &strand->base,
                            far->frames[far->reported++ % DEPTH].frame.words);
        /* What came before a close is read before it. */
        strand->broken = strand->reset && (!far->closed || far->reported == far->landed);
        if (strand->broken)
            events->broke(events->context, &strand->base, "reset");
    }
    return moved;
}

static struct fake_strand *new_strand(struct world *world, int rank, int rail)
{
    struct fake_strand *strand = calloc(1, sizeof *strand);
    CHECK(strand && world->strand_count < WORLD_MAX_STRANDS);
    strand->side = &world->sides[rank];
    strand->rail = rail;
    return world->strands[world->strand_count++] = strand;
}

/* A cut rail may still seem to connect, as under verbs, and to one end or to both. */
static void complete(struct world *world, struct call call)
{
    struct bond *lower = world->sides[0].bond, *higher = world->sides[1].bond;
    if (call.kind == CALL_KNOCK) {
        bond_connect(lower, 1);
        bond_call_ended(higher, &call, NULL);
        return;
    }
    const bool fails = is_cut_either_way(world, call.pair_index) && !dice_one_in(&world->dice, 3);
    const int lanes = fails ? (int)dice_below(&world->dice, (uint64_t)call.lanes + 1) : call.lanes;
    struct call answer = call;
    answer.peer = 0;
    for (int lane = 0; lane < lanes; lane++) {
        struct fake_strand *near = new_strand(world, 0, call.pair_index);
        near->far = new_strand(world, 1, call.pair_index);
        near->far->far = near;
        bond_take_strand(higher, &answer, lane, &near->far->base, -1);
        if (fails && lane == lanes - 1)
            fake_close(&near->base);
        else
            bond_take_strand(lower, &call, lane, &near->base, -1);
    }
    if (fails)
        bond_call_ended(lower, &call, "unreachable");
}

static void place_call(void *context, const struct call *call)
{
    struct world *world = ((struct side *)context)->world;
    int vacant = 0;
    while (world->calls[vacant].due)
        CHECK(++vacant < WORLD_MAX_CALLS);
    world->calls[vacant].call = *call;
    world->calls[vacant].due = world->now + dice_below(&world->dice, 4 * WORLD_LATENCY_NS);
}

static uint64_t read_clock(void *context)
{
    return ((struct side *)context)->world->now;
}

static void find_route(void *context, int peer, struct net_route *route)
{
    (void)peer;
    *route = ((struct side *)context)->world->route;
}

static const char *name_nic(void *context, int rank, int nic)
{
    (void)context;
    static const char *const names[2][WORLD_MAX_RAILS] = {{"a0", "a1", "a2", "a3"},
                                                          {"b0", "b1", "b2", "b3"}};
    return names[rank][nic];
}

static muster_status ask_job(void *context, muster_error *error)
{
    (void)context, (void)error;
    return MUSTER_OK;
}

static void send_parcel(void *context, int peer, const struct parcel *parcel)
{
    bond_send(((struct side *)context)->bond, peer, parcel);
}

void world_create(struct world *world)
{
    world->now = NS_PER_S;
    world->ops = (struct driver_ops){.strand_start = fake_start,
                                     .strand_close = fake_close,
                                     .send = fake_send,
                                     .push = fake_push,
                                     .unanswered = fake_unanswered,
                                     .poll = fake_poll};
    for (int rank = 0; rank < 2; rank++) {
        struct side *side = &world->sides[rank];
        *side = (struct side){.world = world, .rank = rank};
        side->cargo = (struct cargo){.rank = rank,
                                     .ranks = 2,
                                     .slot_bytes = world->slot_bytes,
                                     .send = send_parcel,
                                     .context = side};
        cargo_create(&side->cargo);
        const struct bond_config config = {.ops = &world->ops,
                                           .driver = &side->driver,
                                           .log = &world->log,
                                           .transport = "simulation",
                                           .rdma = true,
                                           .rank = rank,
                                           .ranks = 2,
                                           .patience_ns = WORLD_PATIENCE_NS,
                                           .retries = WORLD_OUTAGE_NS / WORLD_PATIENCE_NS - 1,
                                           .timeout_ns = 20 * NS_PER_S,
                                           .no_bonding = world->no_bonding,
                                           .deliver = cargo_deliver,
                                           .deliver_context = &side->cargo,
                                           .context = side,
                                           .clock = read_clock,
                                           .route = find_route,
                                           .nic_name = name_nic,
                                           .job_status = ask_job,
                                           .call = place_call};
        CHECK(bond_create(&side->bond, &config, NULL) == MUSTER_OK);
    }
}

void world_destroy(struct world *world)
{
    for (int rank = 0; rank < 2; rank++) {
        bond_destroy(world->sides[rank].bond);
        cargo_destroy(&world->sides[rank].cargo);
    }
    for (int i = 0; i < world->strand_count; i++) {
        CHECK(world->strands[i]->closed);
        for (int j = 0; j < DEPTH; j++)
            free(world->strands[i]->frames[j].copy);
        free(world->strands[i]);
    }
}

void world_run(struct world *world, uint64_t span)
{
    for (const uint64_t end = world->now + span; world->now < end;) {
        world->now += 1 + dice_below(&world->dice, NS_PER_MS);
        for (int i = 0; i < WORLD_MAX_CALLS; i++) {
            if (world->calls[i].due && world->calls[i].due <= world->now) {
                world->calls[i].due = 0;
                complete(world, world->calls[i].call);
            }
        }
        for (int i = 0; i < world->strand_count; i++)
            land(world->strands[i]);
        for (struct side *side = world->sides; side < world->sides + 2; side++) {
            if (world->now < side->frozen_until)
                continue;
            cargo_pump(&side->cargo);
            bond_progress(side->bond);
        }
    }
}

void world_harm(struct world *world, int rail, int end, enum fault fault)
{
    struct side *side = &world->sides[end];
    side->port_down[rail] |= fault == PORT_DOWN;
    side->dropping[rail] |= fault == DROP || fault == DROP_OUTGOING;
    world->sides[!end].dropping[rail] |= fault == DROP;
    if (fault > RESET)
        side->dropping_from[rail] = fault == DROP_OUTGOING_FRAMES ? HEAD_BYTES : SMALL_MTU;
    if (fault == DROP_LARGE)
        world->sides[!end].dropping_from[rail] = SMALL_MTU;
    for (int i = 0; i < world->strand_count && fault == RESET; i++)
        world->strands[i]->reset |=
            world->strands[i]->side == side && world->strands[i]->rail == rail;
}

void world_mend(struct world *world, int rail)
{
    for (struct side *side = world->sides; side < world->sides + 2; side++) {
        side->port_down[rail] = side->dropping[rail] = false;
        side->dropping_from[rail] = 0;
    }
}
