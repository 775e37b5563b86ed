/* The simulated network of the bond's tests. */
#include "tests/transport/net/bond/simulated_network.h"

#include <string.h>

#include "tests/transport/bootstrap/job_fixture.h"

enum { DEPTH = 12, HEAD_BYTES = 64, SMALL_MTU = 1000 };

struct fake_conn {
    struct net_conn base;
    struct simulated_rank *side;
    struct fake_conn *far;
    int rail;
    bool started, closed, reset, broken;
    uint64_t owed_since;

    /* What it sends. No count exceeds the next. */
    unsigned reported, landed, pushed, queued;
    struct {
        struct net_frame frame;
        uint64_t due;
        char *copy; /* of the source, once that may no longer be read */
    } frames[DEPTH];
};

static bool is_cut(const struct simulated_rank *from, int rail)
{
    const struct simulated_rank *sides = from->simulation->sides;
    return from->dropping[rail] || sides[0].port_down[rail] || sides[1].port_down[rail];
}

static bool is_cut_either_way(const struct simulated_network *simulation, int rail)
{
    return is_cut(&simulation->sides[0], rail) || is_cut(&simulation->sides[1], rail);
}

static bool has_data(const struct net_frame *frame)
{
    return frame->length > 0 && frame->region != REGION_PADDING;
}

static void fake_start(struct net_conn *base, int socket)
{
    (void)socket;
    ((struct fake_conn *)base)->started = true;
}

static void fake_close(struct net_conn *base)
{
    struct fake_conn *conn = (struct fake_conn *)base;
    CHECK(!conn->closed);
    conn->closed = true;
    for (unsigned i = conn->landed; i != conn->pushed; i++) {
        const struct net_frame *frame = &conn->frames[i % DEPTH].frame;
        if (has_data(frame))
            conn->frames[i % DEPTH].copy =
                memcpy(malloc(frame->length), frame->source, frame->length);
    }
}

static bool fake_send(struct net_conn *base, const struct net_frame *frame)
{
    struct fake_conn *conn = (struct fake_conn *)base;
    CHECK(conn->started && !conn->closed);
    if (conn->broken || conn->queued - conn->reported == DEPTH)
        return false;
    conn->frames[conn->queued++ % DEPTH].frame = *frame;
    conn->side->bytes_sent[conn->rail] += has_data(frame) ? frame->length : 0;
    conn->side->frames_sent++;
    return true;
}

static bool fake_push(struct net_conn *base)
{
    struct fake_conn *conn = (struct fake_conn *)base;
    struct simulated_network *simulation = conn->side->simulation;
    CHECK(!conn->closed);
    for (; conn->pushed != conn->queued; conn->pushed++) {
        if (rng_one_in(&simulation->rng, 16))
            return false;
        conn->frames[conn->pushed % DEPTH].due =
            simulation->now + rng_below(&simulation->rng, SIMULATION_LATENCY_NS);
        if (!conn->owed_since)
            conn->owed_since = simulation->now;
    }
    return true;
}

static uint64_t fake_unacked_ns(struct net_conn *base)
{
    const struct fake_conn *conn = (struct fake_conn *)base;
    return conn->owed_since ? conn->side->simulation->now - conn->owed_since : 0;
}

/* As a NIC does, whether or not the far process runs. The source is read as late as possible. */
static void land(struct fake_conn *conn)
{
    const struct simulated_network *simulation = conn->side->simulation;
    const struct fake_conn *far = conn->far;
    const struct checked_traffic *traffic = &far->side->traffic;
    const uint32_t dropping_from = conn->side->dropping_from[conn->rail];
    if (far->closed || is_cut(conn->side, conn->rail))
        return;
    for (; conn->landed != conn->pushed; conn->landed++) {
        const struct net_frame *frame = &conn->frames[conn->landed % DEPTH].frame;
        const char *copy = conn->frames[conn->landed % DEPTH].copy;
        if (conn->frames[conn->landed % DEPTH].due > simulation->now)
            break;
        if (dropping_from > 0 && HEAD_BYTES + frame->length >= dropping_from)
            return;
        if (has_data(frame))
            memcpy(traffic->regions[frame->region].start +
                       traffic->ranges[conn->side->rank].start[frame->region] + frame->offset,
                   copy ? copy : frame->source, frame->length);
    }
    if (!is_cut(far->side, conn->rail))
        conn->owed_since = conn->landed == conn->pushed ? 0 : simulation->now;
}

static bool fake_poll(struct net_provider *provider, const struct net_provider_events *events)
{
    struct simulated_rank *side = (struct simulated_rank *)provider;
    struct simulated_network *simulation = side->simulation;
    bool moved = false;
    for (int rail = 0; rail < simulation->nic_pairs.count; rail++)
        events->port_changed(events->context, rail, !side->port_down[rail]);
    for (int i = 0; i < simulation->conn_count; i++) {
        struct fake_conn *conn = simulation->conns[i], *far = conn->far;
        if (conn->side != side || !conn->started || conn->closed || conn->broken)
            continue;
        for (; far->reported != far->landed && !rng_one_in(&simulation->rng, 8); moved = true)
            events->arrived(events->context, &conn->base,
                            far->frames[far->reported++ % DEPTH].frame.words);
        /* What came before a close is read before it. */
        conn->broken = conn->reset && (!far->closed || far->reported == far->landed);
        if (conn->broken)
            events->broke(events->context, &conn->base, "reset");
    }
    return moved;
}

static struct fake_conn *new_conn(struct simulated_network *simulation, int rank, int rail)
{
    struct fake_conn *conn = calloc(1, sizeof *conn);
    CHECK(conn && simulation->conn_count < SIMULATION_MAX_CONNS);
    conn->side = &simulation->sides[rank];
    conn->rail = rail;
    return simulation->conns[simulation->conn_count++] = conn;
}

/* A cut NIC pair may still seem to connect, as under verbs, and to one end or to both. */
static void complete(struct simulated_network *simulation, struct connect_request request)
{
    struct bond *lower = simulation->sides[0].bond, *higher = simulation->sides[1].bond;
    if (request.kind == CONNECT_WAKEUP) {
        bond_connect(lower, 1, request.wants_standby);
        bond_connect_ended(higher, &request, NULL);
        return;
    }
    const bool fails =
        is_cut_either_way(simulation, request.pair_index) && !rng_one_in(&simulation->rng, 3);
    const int conns =
        fails ? (int)rng_below(&simulation->rng, (uint64_t)request.conns + 1) : request.conns;
    struct connect_request answer = request;
    answer.peer = 0;
    for (int conn_index = 0; conn_index < conns; conn_index++) {
        struct fake_conn *near = new_conn(simulation, 0, request.pair_index);
        near->far = new_conn(simulation, 1, request.pair_index);
        near->far->far = near;
        bond_add_conn(higher, &answer, conn_index, &near->far->base, -1);
        if (fails && conn_index == conns - 1)
            fake_close(&near->base);
        else
            bond_add_conn(lower, &request, conn_index, &near->base, -1);
    }
    if (fails)
        bond_connect_ended(lower, &request, "unreachable");
}

static void start_connect(void *context, const struct connect_request *request)
{
    struct simulated_network *simulation = ((struct simulated_rank *)context)->simulation;
    int vacant = 0;
    while (simulation->requests[vacant].due)
        CHECK(++vacant < SIMULATION_MAX_REQUESTS);
    simulation->requests[vacant].connect = *request;
    simulation->requests[vacant].due =
        simulation->now + rng_below(&simulation->rng, 4 * SIMULATION_LATENCY_NS);
}

static uint64_t read_clock(void *context)
{
    return ((struct simulated_rank *)context)->simulation->now;
}

static void find_pairs(void *context, int peer, struct nic_pair_list *pair_list)
{
    (void)peer;
    *pair_list = ((struct simulated_rank *)context)->simulation->nic_pairs;
}

static const char *get_nic_name(void *context, int rank, int nic)
{
    (void)context;
    static const char *const names[2][SIMULATION_MAX_RAILS] = {{"a0", "a1", "a2", "a3"},
                                                               {"b0", "b1", "b2", "b3"}};
    return names[rank][nic];
}

static muster_status get_job_status(void *context, muster_error *error)
{
    (void)context, (void)error;
    return MUSTER_OK;
}

static void send_message(void *context, int peer, const struct net_message *message)
{
    bond_send(((struct simulated_rank *)context)->bond, peer, message);
}

void simulation_create(struct simulated_network *simulation)
{
    simulation->now = NS_PER_S;
    simulation->ops = (struct net_provider_ops){.conn_start = fake_start,
                                                .conn_close = fake_close,
                                                .send = fake_send,
                                                .push = fake_push,
                                                .unacked_ns = fake_unacked_ns,
                                                .poll = fake_poll};
    for (int rank = 0; rank < 2; rank++) {
        struct simulated_rank *side = &simulation->sides[rank];
        *side = (struct simulated_rank){.simulation = simulation, .rank = rank};
        side->traffic = (struct checked_traffic){.rank = rank,
                                                 .ranks = 2,
                                                 .slot_bytes = simulation->slot_bytes,
                                                 .send = send_message,
                                                 .context = side};
        traffic_create(&side->traffic);
        const struct bond_config config = {.ops = &simulation->ops,
                                           .provider = &side->provider,
                                           .log = &simulation->log,
                                           .transport = "simulation",
                                           .rdma = true,
                                           .rank = rank,
                                           .ranks = 2,
                                           .retry_period_ns = SIMULATION_PERIOD_NS,
                                           .retries =
                                               SIMULATION_OUTAGE_NS / SIMULATION_PERIOD_NS - 1,
                                           .timeout_ns = 20 * NS_PER_S,
                                           .no_bonding = simulation->no_bonding,
                                           .dials_by_own_nic = simulation->dials_by_own_nic[rank],
                                           .deliver = traffic_deliver,
                                           .deliver_context = &side->traffic,
                                           .context = side,
                                           .clock = read_clock,
                                           .nic_pairs = find_pairs,
                                           .nic_name = get_nic_name,
                                           .job_status = get_job_status,
                                           .connect = start_connect};
        CHECK(bond_create(&side->bond, &config, NULL) == MUSTER_OK);
    }
}

void simulation_destroy(struct simulated_network *simulation)
{
    for (int rank = 0; rank < 2; rank++) {
        bond_destroy(simulation->sides[rank].bond);
        traffic_destroy(&simulation->sides[rank].traffic);
    }
    for (int i = 0; i < simulation->conn_count; i++) {
        CHECK(simulation->conns[i]->closed);
        for (int j = 0; j < DEPTH; j++)
            free(simulation->conns[i]->frames[j].copy);
        free(simulation->conns[i]);
    }
}

void simulation_run(struct simulated_network *simulation, uint64_t span)
{
    for (const uint64_t end = simulation->now + span; simulation->now < end;) {
        simulation->now += 1 + rng_below(&simulation->rng, NS_PER_MS);
        for (int i = 0; i < SIMULATION_MAX_REQUESTS; i++) {
            if (simulation->requests[i].due && simulation->requests[i].due <= simulation->now) {
                simulation->requests[i].due = 0;
                complete(simulation, simulation->requests[i].connect);
            }
        }
        for (int i = 0; i < simulation->conn_count; i++)
            land(simulation->conns[i]);
        for (struct simulated_rank *side = simulation->sides; side < simulation->sides + 2;
             side++) {
            if (simulation->now < side->frozen_until)
                continue;
            traffic_send(&side->traffic);
            bond_progress(side->bond);
        }
    }
}

void simulation_inject(struct simulated_network *simulation, int rail, int end,
                       enum simulated_fault fault)
{
    struct simulated_rank *side = &simulation->sides[end];
    side->port_down[rail] |= fault == PORT_DOWN;
    side->dropping[rail] |= fault == DROP || fault == DROP_OUTGOING;
    simulation->sides[!end].dropping[rail] |= fault == DROP;
    if (fault > RESET)
        side->dropping_from[rail] = fault == DROP_OUTGOING_FRAMES ? HEAD_BYTES : SMALL_MTU;
    if (fault == DROP_LARGE)
        simulation->sides[!end].dropping_from[rail] = SMALL_MTU;
    for (int i = 0; i < simulation->conn_count && fault == RESET; i++)
        simulation->conns[i]->reset |=
            simulation->conns[i]->side == side && simulation->conns[i]->rail == rail;
}

void simulation_repair(struct simulated_network *simulation, int rail)
{
    for (struct simulated_rank *side = simulation->sides; side < simulation->sides + 2; side++) {
        side->port_down[rail] = side->dropping[rail] = false;
        side->dropping_from[rail] = 0;
    }
}
