/*
 * Finding the rails that have failed.
 *
 * A lane that brings pieces is always answered on, and a quiet one is probed. So whichever
 * direction is cut, one end waits on a lane and hears nothing. That alone blames no rail, because
 * the peer may be frozen or starved: the driver must find the far kernel or NIC silent too.
 *
 * Times are in rounds, eight to a period of NCCL_IB_TIMEOUT. A drop is found after at most 3 rounds
 * until a probe, 18 of silence and 1 to notice, which is less than three periods; and the NIC has
 * had two periods in which to repeat a lost packet.
 *
 * A rail that drops only large packets, or only those with data in one direction, is not silent.
 * There the driver alone shows that the peer takes nothing new. Congestion can look the same for a
 * while, so this is given more time.
 */
#include "common/sizes.h"
#include "transport/net/bond/internal.h"

enum {
    ROUNDS_PER_PERIOD = 8,
    BUSY_PROBE_ROUNDS = 2,
    IDLE_PROBE_ROUNDS = 32,
    SILENT_ROUNDS = 18,
    UNANSWERED_ROUNDS = 14, /* the driver is first asked a round or two into the silence */
    STUCK_ROUNDS = 24
};

#define LEAST_ROUND_NS NS_PER_MS
#define LEAST_STUCK_NS (3 * NS_PER_S)      /* in which TCP repeats a packet three times */
#define LONGEST_PAUSE_NS (125 * NS_PER_MS) /* between checks, which also drive the retries */

void bond_strand_broke(void *context, struct strand *strand, const char *cause)
{
    (void)context;
    const struct lane *lane = strand->owner;
    rail_doom(lane->rail, LOSS_BROKE, cause);
}

void bond_port_changed(void *context, int nic, bool up)
{
    struct bond *bond = context;
    const uint32_t bit = UINT32_C(1) << nic;
    if (up == !(bond->ports_down & bit))
        return;
    bond->ports_down ^= bit;
    for (struct bond_link *link = bond->first_link; link; link = link->next_link) {
        for (int i = 0; i < link->rail_count; i++) {
            struct rail *rail = &link->rails[i];
            if (rail->path.nics[link->end] != nic)
                continue;
            if (up) {
                rail->retries = 0;
                rail->retry_at = 0;
            } else {
                rail_doom(rail, LOSS_PORT_DOWN, NULL);
            }
        }
    }
}

static uint64_t pause_between_checks(uint64_t round)
{
    return round ? size_min(round, LONGEST_PAUSE_NS) : LONGEST_PAUSE_NS;
}

/*
 * A new lane must deliver all its padding in the time in which any other must deliver something.
 * Checks are counted, because the clock also runs while this process is stopped.
 */
static bool is_stuck(struct lane *lane, uint64_t unanswered, uint64_t round)
{
    const uint64_t limit = size_max(STUCK_ROUNDS * round, LEAST_STUCK_NS);
    const bool proving = lane->rail->state == RAIL_PROVING;
    lane->stuck_checks = unanswered > (proving ? 0 : limit) ? lane->stuck_checks + 1 : 0;
    return (uint64_t)lane->stuck_checks > (proving ? limit / pause_between_checks(round) : 1);
}

/* A TCP rail has carried its introduction. RDMA's went over IP. */
static bool passes_small_packets(const struct lane *lane)
{
    return lane->heard_at || !lane->rail->link->bond->config.rdma;
}

static enum loss find_loss(struct lane *lane, uint64_t round)
{
    const struct bond *bond = lane->rail->link->bond;
    const bool proving = lane->rail->state == RAIL_PROVING;
    const uint64_t waited = lane->waiting_since ? bond->now - lane->waiting_since : 0;
    if (!proving && (!round || (waited < round && lane->heard_at <= bond->checked_at)))
        return LOSS_NONE;
    const uint64_t unanswered = bond->config.ops->unanswered(lane->strand);
    /* The cut may have come after the last frame got through, so the driver needs another. */
    lane->owes_probe |= round && waited >= round && unanswered == 0;
    const bool silent =
        round && waited >= SILENT_ROUNDS * round && unanswered >= UNANSWERED_ROUNDS * round;
    if (!silent && !is_stuck(lane, unanswered, round))
        return LOSS_NONE;
    return (proving ? passes_small_packets(lane) : !silent) ? LOSS_NO_DATA : LOSS_SILENCE;
}

static bool is_stalled(const struct bond_link *link, uint64_t round)
{
    bool stalled = false;
    for (int i = 0; i < link->rail_count && !link->said_goodbye; i++) {
        const struct rail *rail = &link->rails[i];
        stalled |= rail->retiring;
        for (int j = 0; j < rail->lane_count && rail_is_live(rail); j++) {
            const uint64_t since = rail->lanes[j].waiting_since;
            stalled |= since && link->bond->now - since >= round;
        }
    }
    return stalled;
}

static bool was_used_lately(struct bond_link *link, uint64_t round)
{
    if (link->acked < link->queued || link->pieces_seen != link->queued + link->taken)
        link->used_at = link->bond->now;
    link->pieces_seen = link->queued + link->taken;
    return link->used_at && link->bond->now - link->used_at <= IDLE_PROBE_ROUNDS * round;
}

static void check_lane(struct lane *lane, bool busy, uint64_t round)
{
    struct rail *rail = lane->rail;
    const struct bond *bond = rail->link->bond;
    const uint64_t quiet = bond->now - lane->heard_at;
    lane->owes_ack |= lane->heard_piece;
    if (round && !lane->waiting_since)
        lane->owes_probe |= quiet >= (busy ? BUSY_PROBE_ROUNDS : IDLE_PROBE_ROUNDS) * round;
    const enum loss loss = rail->doomed ? LOSS_NONE : find_loss(lane, round);
    if (loss != LOSS_NONE)
        rail_doom(rail, loss, NULL);
    if (loss == LOSS_SILENCE)
        rail->silent_ns = quiet;
}

void bond_check_health(struct bond *bond)
{
    const uint64_t patience = bond->config.patience_ns;
    const uint64_t round = patience ? size_max(patience / ROUNDS_PER_PERIOD, LEAST_ROUND_NS) : 0;
    if (bond->now - bond->checked_at < pause_between_checks(round))
        return;
    /* A link may be idle only because another holds up the job. Their delays must not add up. */
    bool stalled = false;
    for (const struct bond_link *link = bond->first_link; link; link = link->next_link)
        stalled |= is_stalled(link, round);
    for (struct bond_link *link = bond->first_link; link; link = link->next_link) {
        const bool busy = was_used_lately(link, round) || stalled;
        for (int i = 0; i < link->rail_count && !link->said_goodbye; i++)
            for (int j = 0; j < link->rails[i].lane_count && rail_is_live(&link->rails[i]); j++)
                check_lane(&link->rails[i].lanes[j], busy, round);
        link->owes_words = true;
        link_wake_to_tend(link);
    }
    bond->checked_at = bond->now;
}
