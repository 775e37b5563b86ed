/*
 * The life of a rail: started, proved, lost and retired.
 *
 * A rail is up once each lane has carried padding both ways, so a rail that passes only small
 * packets, or few of them, never takes a piece.
 *
 * A piece that seems lost may have landed, or may yet land, so nothing is sent again on a guess.
 * An end that loses a rail closes its strands, forgets the pieces that came by it and still await
 * their turn, and says FRAME_CLOSED. The other end does the same, and answers. Like every frame,
 * these say how many pieces were taken. So whoever hears one knows that its pieces beyond that
 * count which went by the rail are gone for good, and sends exactly those again.
 *
 * The frame states a fact that stays true. It can therefore go by all live rails at once, and by
 * each that starts before the answer comes; copies, and two that cross, do no harm. Where no
 * other rail is left, it goes by the next generation of the same rail.
 */
#include <stdio.h>
#include <unistd.h>

#include "common/sizes.h"
#include "transport/net/bond/internal.h"

#define FIRST_RETRY_NS (250 * NS_PER_MS)
enum { MOST_RETRY_DOUBLINGS = 4 };

/* Frames of padding for each lane. A rail that has failed must show more, if it can be spared. */
enum { FIRST_PADDING = 8, RETURN_PADDING = 64 };

/* A rail that keeps failing within this time of its return stays out as long, and then longer. */
#define FLAP_NS (60 * NS_PER_S)
enum { FLAPS_TO_HOLD = 4, MOST_HOLD_DOUBLINGS = 4 };

/* Time for the answer to a goodbye to leave, before its strand is closed. */
#define LINGER_NS (100 * NS_PER_MS)

static uint32_t bit_of(const struct rail *rail)
{
    return UINT32_C(1) << (rail - rail->link->rails);
}

static void discard(const struct bond *bond, struct strand *strand, int socket)
{
    bond->config.ops->strand_close(strand);
    close(socket);
}

void rail_drop_fresh(struct rail *rail)
{
    for (int i = 0; i < rail->lane_count; i++) {
        struct lane *lane = &rail->lanes[i];
        if (lane->fresh)
            discard(rail->link->bond, lane->fresh, lane->fresh_socket);
        lane->fresh = NULL;
    }
    rail->fresh_count = 0;
}

void rail_close_strands(struct rail *rail)
{
    for (int i = 0; i < rail->lane_count; i++) {
        if (rail->lanes[i].strand)
            rail->link->bond->config.ops->strand_close(rail->lanes[i].strand);
        rail->lanes[i].strand = NULL;
    }
}

void rail_doom(struct rail *rail, enum loss loss, const char *cause)
{
    /* A port that goes down also breaks strands, and is the better explanation. */
    if (rail->doomed ? loss != LOSS_PORT_DOWN : !rail_is_live(rail) && rail->state != RAIL_DIALLING)
        return;
    const struct bond_config *config = &rail->link->bond->config;
    rail->doomed = true;
    rail->doomed_at = config->clock(config->context);
    rail->silent_ns = 0;
    link_wake_to_tend(rail->link);
    /* The cause of a loss says more than those of the failed calls that follow it. */
    if (rail->was_up && rail->state != RAIL_UP && loss != LOSS_PORT_DOWN)
        return;
    rail->loss = loss;
    snprintf(rail->cause, sizeof rail->cause, "%s", cause ? cause : loss_causes[loss]);
}

static void count_flap(struct rail *rail)
{
    const uint64_t now = rail->link->bond->now;
    rail->flaps = now - rail->up_at < FLAP_NS ? rail->flaps + 1 : 1;
    rail->held_until = 0;
    if (rail->flaps >= FLAPS_TO_HOLD)
        rail->held_until =
            now + (FLAP_NS << size_min(rail->flaps - FLAPS_TO_HOLD, MOST_HOLD_DOUBLINGS));
}

static void lose(struct rail *rail)
{
    struct bond_link *link = rail->link;
    const bool up = rail->state == RAIL_UP;
    if (!rail->reported && !rail->has_news)
        rail_draft_news(rail, up ? FAILOVER_LOST : FAILOVER_UNREACHABLE);
    rail_close_strands(rail);
    link_forget(link, rail);
    if (up) {
        count_flap(rail);
        rail->retiring = true;
        link->lost_at = link->bond->now;
    }
    rail->state = RAIL_DOWN;
    rail->doomed = rail->carries = false;
    rail->closed = rail->generation;
    rail->asking = true;
    rail->retry_at = link->bond->now + (FIRST_RETRY_NS << rail->retries);
    rail->retries += rail->retries < MOST_RETRY_DOUBLINGS;
    for (int i = 0; i < link->rail_count; i++)
        link->rails[i].to_tell |= bit_of(rail);
    link->owes_words = true;
}

static void start(struct rail *rail)
{
    struct bond_link *link = rail->link;
    const int padding =
        rail->closed > 0 && link_has_rail(link, RAIL_UP) ? RETURN_PADDING : FIRST_PADDING;
    link->joined = true;
    rail->state = RAIL_PROVING;
    rail->generation = rail->fresh_generation;
    rail->fresh_count = 0;
    rail->to_tell = 0;
    for (int i = 0; i < link->rail_count; i++)
        if (link->rails[i].asking)
            rail->to_tell |= bit_of(&link->rails[i]);
    for (int i = 0; i < rail->lane_count; i++) {
        struct lane *lane = &rail->lanes[i];
        const int socket = lane->fresh_socket;
        *lane = (struct lane){.rail = rail,
                              .strand = lane->fresh,
                              .outstanding = lane->outstanding,
                              .owes_ack = true,
                              .owed_padding = link->said_goodbye ? 0 : padding,
                              .owes_probe = true,
                              .owes_goodbye = link->said_goodbye};
        lane->strand->owner = lane;
        lane->strand->for_bulk = link->threaded && i > 0;
        link->bond->config.ops->strand_start(lane->strand, socket);
    }
    link->owes_words = true;
}

static void come_up(struct rail *rail)
{
    rail_publish_news(rail);
    if (rail->reported) {
        rail_draft_news(rail, FAILOVER_RESTORED);
        rail_publish_news(rail);
    }
    rail->state = RAIL_UP;
    rail->retries = 0;
    rail->was_up = true;
    rail->up_at = rail->link->bond->now;
    rail->peer_loss = LOSS_NONE;
    for (int i = 0; i < rail->lane_count; i++)
        rail->lanes[i].stuck_checks = 0;
    if (!rail->link->up_at)
        rail->link->up_at = rail->link->bond->now;
    rail->link->last_try = false;
}

static bool is_proved(const struct rail *rail)
{
    bool proved = rail->state == RAIL_PROVING && !rail->retiring;
    for (int i = 0; i < rail->lane_count; i++)
        proved &= rail->lanes[i].echoed;
    return proved;
}

static void advance(struct rail *rail)
{
    const bool all_fresh = rail->fresh_count == rail->lane_count;
    if (rail->peer_closed >= rail->generation || (all_fresh && rail_is_live(rail)))
        rail_doom(rail, LOSS_BROKE, "closed by the peer");
    if (rail->doomed)
        lose(rail);
    if (rail->peer_closed >= rail->closed && rail->peer_closed > 0) {
        rail->closed = rail->peer_closed;
        rail->asking = false;
        if (rail->retiring)
            link_resend(rail->link, rail);
        rail->retiring = false;
        if (rail->state == RAIL_UNTRIED)
            rail->state = RAIL_DOWN;
    }
    if (is_proved(rail))
        come_up(rail);
    if (rail->fresh_generation <= rail->closed)
        rail_drop_fresh(rail);
    else if (all_fresh)
        start(rail);
}

static bool is_undecided(const struct rail *rail)
{
    const bool dialled = rail->state != RAIL_UNTRIED || rail_is_needed(rail);
    return rail->path.expected && dialled && !rail->was_up && (rail->closed == 0 || rail->asking);
}

/*
 * A link waits for all its first rails, or a short run would end before a dead one is reported. The
 * wait has no deadline of its own, since only a driver can tell a dead rail from a slow process.
 */
static void settle(struct bond_link *link)
{
    if (link->settled || !link->up_at)
        return;
    for (int i = 0; i < link->rail_count; i++)
        if (is_undecided(&link->rails[i]))
            return;
    link->settled = true;
    link_announce(link);
}

/* Returns how many are still missing. */
static int enlist(struct bond_link *link, int missing, bool any)
{
    for (int i = 0; i < link->rail_count && missing > 0; i++) {
        struct rail *rail = &link->rails[i];
        if (!rail->carries && rail->state == RAIL_UP && (any || rail->path.stands_in[link->end])) {
            rail->carries = true;
            missing--;
        }
    }
    return missing;
}

/* This end's own rails, and a stand-in for each that has failed or is not worth waiting for. */
static void choose_carriers(struct bond_link *link)
{
    int missing = 0;
    for (int i = 0; i < link->rail_count; i++) {
        struct rail *rail = &link->rails[i];
        const bool own = rail->path.sends[link->end];
        rail->carries = own && rail->state == RAIL_UP;
        missing += own && !rail->carries && (rail->closed > 0 || rail->path.tentative);
    }
    enlist(link, enlist(link, missing, false), true);
}

/* After a goodbye, from either end, nothing that befalls a rail is a failure. */
static void wind_down(struct bond_link *link)
{
    const bool over = link->left_at && link->bond->now - link->left_at >= LINGER_NS;
    for (int i = 0; i < link->rail_count; i++) {
        struct rail *rail = &link->rails[i];
        if (rail->doomed || over) {
            rail_close_strands(rail);
            rail->state = RAIL_DOWN;
            rail->doomed = rail->carries = false;
        }
        rail->retiring = false;
        if (over)
            rail_drop_fresh(rail);
        else if (rail->fresh_count == rail->lane_count && !rail_is_live(rail) &&
                 rail->fresh_generation > rail->closed)
            start(rail);
        /* Asks for no answer, and claims no closing that has not happened. */
        rail->to_tell = 0;
    }
}

void link_tend(struct bond_link *link)
{
    if (link->said_goodbye) {
        wind_down(link);
        link->needs_tending = false;
        return;
    }
    for (int i = 0; i < link->rail_count; i++)
        advance(&link->rails[i]);
    link->needs_tending = false;
    settle(link);
    if (link->settled)
        choose_carriers(link);
    link_transmit(link);
    for (int i = 0; i < link->rail_count; i++)
        if (!link->rails[i].asking)
            rail_publish_news(&link->rails[i]);
    link_make_calls(link);
    link_check_stranded(link);
}

static struct rail *rail_called(struct bond_link *link, const struct call *call, int lane)
{
    if (!link || call->pair_index >= link->rail_count)
        return NULL;
    struct rail *rail = &link->rails[call->pair_index];
    if (call->nic != rail->path.nics[link->end] || lane >= rail->lane_count ||
        call->generation <= rail->closed || call->generation < rail->fresh_generation)
        return NULL;
    if (call->generation > rail->fresh_generation)
        rail_drop_fresh(rail);
    rail->fresh_generation = call->generation;
    const bool started = rail_is_live(rail) && rail->generation == call->generation;
    return started || rail->lanes[lane].fresh ? NULL : rail;
}

void bond_take_strand(struct bond *bond, const struct call *call, int lane, struct strand *strand,
                      int socket)
{
    struct rail *rail = rail_called(bond_link(bond, call->peer), call, lane);
    if (!rail) {
        discard(bond, strand, socket);
        return;
    }
    rail->lanes[lane].fresh = strand;
    rail->lanes[lane].fresh_socket = socket;
    rail->fresh_count++;
    link_wake_to_tend(rail->link);
}
