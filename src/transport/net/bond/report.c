/* What users are told of the link to a peer: its NIC pairs, its failovers and its failure. */
#include <string.h>

#include "common/format.h"
#include "common/list.h"
#include "transport/net/bond/internal.h"

/* A NIC pair may flap for days. Failovers beyond this count are only logged. */
enum { MAX_FAILOVERS = 1 << 16 };

#define NO_DATA "connected, but loses its data: a wrong MTU, or heavy loss"

const char *const bond_loss_causes[LOSS_KINDS] = {
    [LOSS_PORT_DOWN] = "port down", [LOSS_SILENCE] = "no answer", [LOSS_NO_DATA] = NO_DATA};

const char *bond_pair_nic_name(const struct bond_pair *pair, bool mine)
{
    const struct bond_peer *peer = pair->peer;
    const struct bond_config *config = &peer->bond->config;
    return config->nic_name(config->context, mine ? config->rank : peer->rank,
                            pair->spec.nics[mine ? peer->end : !peer->end]);
}

/* A conn also breaks when the peer closes it, and then the peer knows why. */
const char *bond_pair_cause(const struct bond_pair *pair)
{
    static const char *const at_the_peer[LOSS_KINDS] = {[LOSS_PORT_DOWN] = "port down at the peer",
                                                        [LOSS_SILENCE] =
                                                            "no answer, as seen by the peer",
                                                        [LOSS_NO_DATA] = NO_DATA};
    if (pair->loss <= LOSS_BROKE && at_the_peer[pair->peer_loss])
        return at_the_peer[pair->peer_loss];
    return pair->loss ? pair->cause : "the peer could not connect it";
}

void bond_pair_prepare_failover(struct bond_pair *pair, enum failover_kind kind)
{
    const struct bond *bond = pair->peer->bond;
    const bool restored = kind == FAILOVER_RESTORED;
    const bool used = pair->is_sender || !bond_pair_is_standby(pair);
    /* A NIC pair that passes small packets is known to be cabled. */
    const bool connected = kind == FAILOVER_LOST || pair->loss == LOSS_NO_DATA;
    pair->failover =
        (struct failover){.kind = kind,
                          .rank = bond->config.rank,
                          .peer = pair->peer->rank,
                          .degrades = !restored && (pair->spec.expected || (connected && used)),
                          .at_ns = restored ? bond->now : pair->failed_at,
                          .silent_ns = kind == FAILOVER_LOST ? pair->silent_ns : 0};
    SET_TEXT(pair->failover.nic, bond_pair_nic_name(pair, true));
    SET_TEXT(pair->failover.peer_nic, bond_pair_nic_name(pair, false));
    pair->has_failover = true;
}

static void store_failover(struct bond *bond, const struct failover *failover)
{
    pthread_mutex_lock(&bond->lock);
    if (bond->failover_count < MAX_FAILOVERS &&
        list_append(&bond->failovers, &bond->failover_count, failover, sizeof *failover, NULL) !=
            MUSTER_OK)
        bond_fail(bond, MUSTER_NO_MEMORY, "no memory to record a failover");
    pthread_mutex_unlock(&bond->lock);
}

/* Where rails are isolated, the same would be reported for most peers. */
static bool is_already_reported(const struct bond_pair *pair)
{
    struct bond *bond = pair->peer->bond;
    if (pair->failover.kind == FAILOVER_RESTORED)
        return pair->only_logged;
    if (!pair->spec.tentative || pair->was_up || pair->failover.degrades)
        return false;
    const uint32_t bit = UINT32_C(1) << pair->spec.nics[pair->peer->end];
    const bool told = bond->reported_isolated & bit;
    bond->reported_isolated |= bit;
    for (struct bond_peer *peer = bond->first_peer; peer && !told; peer = peer->next_peer)
        if (!peer->ready)
            bond_peer_wake_for_update(peer); /* it may await a tentative pair of this NIC */
    return told;
}

void bond_pair_publish_failover(struct bond_pair *pair)
{
    static const char *const verbs[] = {[FAILOVER_LOST] = "lost",
                                        [FAILOVER_RESTORED] = "restored",
                                        [FAILOVER_UNREACHABLE] = "unreachable"};
    struct bond *bond = pair->peer->bond;
    struct failover *failover = &pair->failover;
    if (!pair->has_failover)
        return;
    pair->has_failover = false;
    failover->port_down = failover->kind != FAILOVER_RESTORED &&
                          (pair->loss == LOSS_PORT_DOWN || pair->peer_loss == LOSS_PORT_DOWN);
    pair->reported = failover->kind != FAILOVER_RESTORED;
    const char *cause = pair->reported ? bond_pair_cause(pair) : "it carries data again";
    muster_error text = phrase("%s", cause);
    if (failover->kind == FAILOVER_LOST && pair->held_until > bond->now)
        error_format(&text, "%.80s; it keeps failing, and stays out for %.0f s", cause,
                     (double)(pair->held_until - bond->now) / NS_PER_S);
    SET_TEXT(failover->cause, text.text);
    char moved[64] = "";
    if (failover->kind == FAILOVER_LOST) {
        failover->switch_ns = bond->config.clock(bond->config.context) - failover->at_ns;
        snprintf(moved, sizeof moved, "; switched in %.3f ms",
                 (double)failover->switch_ns / NS_PER_MS);
    }
    const bool old = pair->only_logged = is_already_reported(pair);
    log_line(bond->config.log, old ? LOG_INFO : LOG_WARN, "link %d-%d: rail %s-%s %s: %s%s",
             failover->rank, failover->peer, failover->nic, failover->peer_nic,
             verbs[failover->kind], text.text, moved);
    if (old)
        return;
    store_failover(bond, failover);
    bond_record_failover(bond, failover);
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

void bond_peer_log_pairs(struct bond_peer *peer)
{
    const struct bond_config *config = &peer->bond->config;
    log_line(config->log, LOG_INFO, "link %d-%d: connected by %s", config->rank, peer->rank,
             config->transport);
    for (int i = 0; i < peer->pair_count; i++) {
        const struct bond_pair *pair = &peer->pairs[i];
        static const char *const roles[2][2] = {{"stands by", "receives"},
                                                {"sends", "sends and receives"}};
        log_line(config->log, LOG_INFO, "link %d-%d: rail %s-%s %s, %d connection%s", config->rank,
                 peer->rank, bond_pair_nic_name(pair, true), bond_pair_nic_name(pair, false),
                 roles[pair->spec.sends[peer->end]][pair->spec.sends[!peer->end]], pair->conn_count,
                 pair->conn_count == 1 ? "" : "s");
    }
}

static const char *advice_for(const struct bond_peer *peer)
{
    bool connects = peer->up_at;
    for (int i = 0; i < peer->pair_count; i++)
        connects |= peer->pairs[i].loss == LOSS_NO_DATA || peer->pairs[i].peer_loss == LOSS_NO_DATA;
    if (connects)
        return "";
    if (peer->bond->config.rdma && peer->was_connected)
        return ". IP works but RDMA does not: check NCCL_IB_PKEY, NCCL_IB_GID_INDEX, "
               "NCCL_IB_HCA and NCCL_CROSS_NIC";
    return ". Check the firewall (MUSTER_PORT_RANGE sets the ports) and NCCL_SOCKET_IFNAME";
}

void bond_peer_fail(struct bond_peer *peer, const char *what)
{
    struct bond *bond = peer->bond;
    muster_error text;
    const muster_status job = bond->config.job_status(bond->config.context, &text);
    if (job != MUSTER_OK) {
        bond_fail(bond, job, "%s", text.text);
        return;
    }
    peer->given_up = true;
    bond_record(bond);
    error_format(&text, "the link between rank %d and rank %d %s", bond->config.rank, peer->rank,
                 what);
    enum { MAX_LISTED_BYTES = 380 }; /* so that the advice fits, however many NIC pairs there are */
    char separator = ':';
    int unlisted = 0;
    for (int i = 0; i < peer->pair_count; i++) {
        const struct bond_pair *pair = &peer->pairs[i];
        if (pair->closed == 0 || pair->state == PAIR_UP)
            continue;
        muster_error longer =
            phrase("%s%c %s-%s: %s", text.text, separator, bond_pair_nic_name(pair, true),
                   bond_pair_nic_name(pair, false), bond_pair_cause(pair));
        if (separator == ':' || strlen(longer.text) <= MAX_LISTED_BYTES)
            text = longer;
        else
            unlisted++;
        separator = ';';
    }
    if (unlisted > 0)
        error_format(&text, "%s; and %d more", text.text, unlisted);
    if (separator == ':')
        error_format(&text, "%s: %s", text.text,
                     peer->wakeup == WAKEUP_FAILED ? peer->wakeup_failure.text
                                                   : "the peer was asked to connect, and has not");
    bond_fail(bond, MUSTER_DEVICE, "%s%s", text.text, advice_for(peer));
}
