/* What users are told of a link: its rails, its failovers and its end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "transport/net/bond/internal.h"

/* Those of a rail that flaps for days are only logged from here on. */
enum { MOST_FAILOVERS = 1 << 16 };

#define NO_DATA "connected, but loses its data: a wrong MTU, or heavy loss"

const char *const loss_causes[LOSS_KINDS] = {
    [LOSS_PORT_DOWN] = "port down", [LOSS_SILENCE] = "no answer", [LOSS_NO_DATA] = NO_DATA};

const char *rail_nic(const struct rail *rail, bool mine)
{
    const struct bond_link *link = rail->link;
    const struct bond_config *config = &link->bond->config;
    return config->nic_name(config->context, mine ? config->rank : link->peer,
                            rail->path.nics[mine ? link->end : !link->end]);
}

/* A strand also breaks when the peer closes it, and then the peer knows why. */
const char *rail_cause(const struct rail *rail)
{
    static const char *const at_the_peer[LOSS_KINDS] = {[LOSS_PORT_DOWN] = "port down at the peer",
                                                        [LOSS_SILENCE] =
                                                            "no answer, as seen by the peer",
                                                        [LOSS_NO_DATA] = NO_DATA};
    if (rail->loss <= LOSS_BROKE && at_the_peer[rail->peer_loss])
        return at_the_peer[rail->peer_loss];
    return rail->loss ? rail->cause : "the peer could not connect it";
}

void rail_draft_news(struct rail *rail, enum failover_kind kind)
{
    const struct bond *bond = rail->link->bond;
    const bool restored = kind == FAILOVER_RESTORED;
    const bool used = rail->carries || !rail_stands_by(rail);
    /* A rail that passes small packets shows that it leads somewhere. */
    const bool connected = kind == FAILOVER_LOST || rail->loss == LOSS_NO_DATA;
    rail->news =
        (struct failover){.kind = kind,
                          .rank = bond->config.rank,
                          .peer = rail->link->peer,
                          .degrades = !restored && (rail->path.expected || (connected && used)),
                          .at_ns = restored ? bond->now : rail->doomed_at,
                          .silent_ns = kind == FAILOVER_LOST ? rail->silent_ns : 0};
    snprintf(rail->news.nic, sizeof rail->news.nic, "%s", rail_nic(rail, true));
    snprintf(rail->news.peer_nic, sizeof rail->news.peer_nic, "%s", rail_nic(rail, false));
    rail->has_news = true;
}

static void keep(struct bond *bond, const struct failover *news)
{
    pthread_mutex_lock(&bond->lock);
    if (bond->failover_count == bond->failover_capacity && bond->failover_count < MOST_FAILOVERS) {
        const int capacity = bond->failover_capacity ? 2 * bond->failover_capacity : 16;
        struct failover *grown = realloc(bond->failovers, (size_t)capacity * sizeof *grown);
        if (grown) {
            bond->failovers = grown;
            bond->failover_capacity = capacity;
        } else {
            bond_fail(bond, MUSTER_NO_MEMORY, "no memory to record a failover");
        }
    }
    if (bond->failover_count < bond->failover_capacity)
        bond->failovers[bond->failover_count++] = *news;
    pthread_mutex_unlock(&bond->lock);
}

/* Where rails are isolated, most links would say the same. */
static bool is_old_news(const struct rail *rail)
{
    struct bond *bond = rail->link->bond;
    if (!rail->path.tentative || rail->was_up || rail->news.degrades)
        return false;
    const uint32_t bit = UINT32_C(1) << rail->path.nics[rail->link->end];
    const bool told = bond->told_isolated & bit;
    bond->told_isolated |= bit;
    return told;
}

void rail_publish_news(struct rail *rail)
{
    static const char *const verbs[] = {[FAILOVER_LOST] = "lost",
                                        [FAILOVER_RESTORED] = "restored",
                                        [FAILOVER_UNREACHABLE] = "unreachable"};
    struct bond *bond = rail->link->bond;
    struct failover *news = &rail->news;
    if (!rail->has_news)
        return;
    rail->has_news = false;
    news->port_down = news->kind != FAILOVER_RESTORED &&
                      (rail->loss == LOSS_PORT_DOWN || rail->peer_loss == LOSS_PORT_DOWN);
    rail->reported = news->kind != FAILOVER_RESTORED;
    const char *cause = rail->reported ? rail_cause(rail) : "it carries data again";
    muster_error text;
    error_format(&text, "%s", cause);
    if (news->kind == FAILOVER_LOST && rail->held_until > bond->now)
        error_format(&text, "%.80s; it keeps failing, and stays out for %.0f s", cause,
                     (double)(rail->held_until - bond->now) / NS_PER_S);
    snprintf(news->cause, sizeof news->cause, "%.*s", (int)sizeof news->cause - 1, text.text);
    char moved[64] = "";
    if (news->kind == FAILOVER_LOST) {
        news->switch_ns = bond->config.clock(bond->config.context) - news->at_ns;
        snprintf(moved, sizeof moved, "; switched in %.3f ms", (double)news->switch_ns / NS_PER_MS);
    }
    const bool old = is_old_news(rail);
    log_line(bond->config.log, old ? LOG_INFO : LOG_WARN, "link %d-%d: rail %s-%s %s: %s%s",
             news->rank, news->peer, news->nic, news->peer_nic, verbs[news->kind], text.text,
             moved);
    if (old)
        return;
    keep(bond, news);
    bond_record_failover(bond, news);
}

bool bond_failover(struct bond *bond, int index, struct failover *failover)
{
    pthread_mutex_lock(&bond->lock);
    const bool exists = index >= 0 && index < bond->failover_count;
    if (exists)
        *failover = bond->failovers[index];
    pthread_mutex_unlock(&bond->lock);
    return exists;
}

void link_announce(struct bond_link *link)
{
    const struct bond_config *config = &link->bond->config;
    log_line(config->log, LOG_INFO, "link %d-%d: connected by %s", config->rank, link->peer,
             config->transport);
    for (int i = 0; i < link->rail_count; i++) {
        const struct rail *rail = &link->rails[i];
        static const char *const roles[2][2] = {{"stands by", "receives"},
                                                {"sends", "sends and receives"}};
        log_line(config->log, LOG_INFO, "link %d-%d: rail %s-%s %s, %d connection%s", config->rank,
                 link->peer, rail_nic(rail, true), rail_nic(rail, false),
                 roles[rail->path.sends[link->end]][rail->path.sends[!link->end]], rail->lane_count,
                 rail->lane_count == 1 ? "" : "s");
    }
}

static const char *advice_for(const struct bond_link *link)
{
    bool connects = link->up_at;
    for (int i = 0; i < link->rail_count; i++)
        connects |= link->rails[i].loss == LOSS_NO_DATA || link->rails[i].peer_loss == LOSS_NO_DATA;
    if (connects)
        return "";
    if (link->bond->config.rdma && link->joined)
        return ". IP works but RDMA does not: check NCCL_IB_PKEY, NCCL_IB_GID_INDEX and "
               "NCCL_IB_HCA";
    return ". Check the firewall (MUSTER_PORT_RANGE sets the ports) and NCCL_SOCKET_IFNAME";
}

void link_fail(struct bond_link *link, const char *what)
{
    struct bond *bond = link->bond;
    muster_error text;
    const muster_status job = bond->config.job_status(bond->config.context, &text);
    if (job != MUSTER_OK) {
        bond_fail(bond, job, "%s", text.text);
        return;
    }
    link->given_up = true;
    bond_record(bond);
    error_format(&text, "the link between rank %d and rank %d %s", bond->config.rank, link->peer,
                 what);
    enum { MOST_LISTED_BYTES = 380 }; /* so that the advice fits, however many rails there are */
    char joint = ':';
    int unlisted = 0;
    for (int i = 0; i < link->rail_count; i++) {
        const struct rail *rail = &link->rails[i];
        if (rail->closed == 0 || rail->state == RAIL_UP)
            continue;
        muster_error longer;
        error_format(&longer, "%s%c %s-%s: %s", text.text, joint, rail_nic(rail, true),
                     rail_nic(rail, false), rail_cause(rail));
        if (joint == ':' || strlen(longer.text) <= MOST_LISTED_BYTES)
            text = longer;
        else
            unlisted++;
        joint = ';';
    }
    if (unlisted > 0)
        error_format(&text, "%s; and %d more", text.text, unlisted);
    if (joint == ':')
        error_format(&text, "%s: %s", text.text,
                     link->knock == KNOCK_FAILED ? link->knock_failure.text
                                                 : "the peer was asked to connect, and has not");
    bond_fail(bond, MUSTER_DEVICE, "%s%s", text.text, advice_for(link));
}
