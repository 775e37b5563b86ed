/* Choosing verbs if every rank can use it, and otherwise TCP, with the reason for users. */
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "transport/net/peer_table.h"

struct provider_vote {
    uint8_t verbs_nics;
    uint8_t disabled, required;
    uint8_t degraded; /* this rank cannot use RDMA hardware that it has, or that a setting names */
    char host[HOST_NAME_SIZE];
    char reason[224]; /* why it has no verbs; or else the name of the missing NIC */
};

static void try_verbs(const struct network_config *config, struct net_provider **verbs,
                      struct provider_vote *vote)
{
    const struct local_settings *settings = config->settings;
    const struct net_provider_ops *ops = config->verbs ? config->verbs : &net_provider_verbs;
    muster_error why = {"this build has no verbs"};
    muster_status status = MUSTER_UNSUPPORTED;
    vote->disabled = settings->ib_disable != 0;
    vote->required = settings->net == NET_IB;
    if (vote->disabled)
        error_format(&why, "%s", settings_tcp_cause(settings));
    else if (ops)
        status = ops->open(verbs, settings, config->log, &why);
    if (status == MUSTER_OK) {
        vote->verbs_nics = (uint8_t)(*verbs)->nic_count;
        vote->degraded = (*verbs)->degraded;
        SET_TEXT(vote->reason, (*verbs)->missing);
        return;
    }
    *verbs = NULL;
    vote->degraded = !vote->disabled && (settings->ib_hca[0] || status != MUSTER_UNSUPPORTED);
    if (vote->degraded && settings->ib_hca[0])
        error_format(&why, "NCCL_IB_HCA=%.60s is set, but %s", settings->ib_hca, why.text);
    log_line(config->log, vote->degraded ? LOG_WARN : LOG_INFO, "no RDMA: %s", why.text);
    SET_TEXT(vote->reason, why.text);
}

static void count_votes(struct provider_vote *votes, int ranks, struct network_facts *facts)
{
    int against = -1, degraded = -1, alike = 0;
    uint64_t max_verbs = 0;
    for (int rank = ranks - 1; rank >= 0; rank--) {
        struct provider_vote *vote = &votes[rank];
        vote->host[sizeof vote->host - 1] = vote->reason[sizeof vote->reason - 1] = '\0';
        max_verbs = size_max(max_verbs, vote->verbs_nics);
        if (vote->degraded)
            degraded = rank;
        /* A rank that lacks RDMA is named before one that has switched it off. */
        if (!vote->verbs_nics && (against < 0 || !vote->disabled || votes[against].disabled))
            against = rank;
    }
    facts->rdma = against < 0;
    facts->degraded = degraded >= 0 || (!facts->rdma && max_verbs && !votes[against].disabled);
    facts->lacks_rdma = !facts->rdma && facts->degraded;
    if (!facts->rdma && degraded >= 0 && !votes[degraded].verbs_nics)
        against = degraded;
    for (int rank = 0; rank < ranks && !facts->rdma; rank++)
        alike += strcmp(votes[rank].reason, votes[against].reason) == 0;

    muster_error text = {"RDMA"};
    if (alike == ranks)
        error_format(&text, "TCP, because %s", votes[against].reason);
    else if (!facts->rdma)
        error_format(&text, "TCP, because of rank %d on %s: %s", against, votes[against].host,
                     votes[against].reason);
    else if (degraded >= 0)
        error_format(&text, "RDMA, but rank %d on %s cannot use %s, which NCCL_IB_HCA names",
                     degraded, votes[degraded].host, votes[degraded].reason);
    SET_TEXT(facts->transport, text.text);
}

static void record_votes(const struct provider_vote *votes, int ranks, struct fact_list *facts)
{
    bool any_verbs = false;
    for (int rank = 0; rank < ranks; rank++)
        any_verbs |= votes[rank].verbs_nics > 0;
    for (int rank = 0; rank < ranks; rank++) {
        const struct provider_vote *vote = &votes[rank];
        struct run_fact fact =
            run_fact_fault(FALLBACK_NO_RDMA, SOURCE_HARDWARE, rank, vote->reason);
        if (vote->verbs_nics) {
            fact.subkind = FALLBACK_NIC_MISSING;
            SET_TEXT(fact.nic, vote->reason);
            error_format(&fact.text, "NCCL_IB_HCA names %s, which cannot be used", fact.nic);
        } else if (vote->disabled || (!vote->degraded && !any_verbs)) {
            fact.degrades = false;
            fact.source = vote->disabled ? SOURCE_SETTING : SOURCE_UNSUPPORTED;
        }
        if (!vote->verbs_nics || vote->degraded)
            fact_list_add(facts, fact);
    }
}

static muster_status refuse_tcp_if_asked(const struct provider_vote *votes, int ranks,
                                         muster_error *error)
{
    bool required = false;
    const struct provider_vote *without = NULL;
    for (int rank = ranks - 1; rank >= 0; rank--) {
        required |= votes[rank].required;
        without = votes[rank].verbs_nics ? without : &votes[rank];
    }
    if (!required || !without)
        return MUSTER_OK;
    return FAIL(error, MUSTER_DEVICE,
                "NCCL_NET=IB requires RDMA, but rank %d on %s cannot use it, because %s",
                (int)(without - votes), without->host, without->reason);
}

muster_status net_select_provider(struct peer_table *peer_table,
                                  const struct network_config *config, struct network_facts *facts,
                                  muster_error *error)
{
    struct net_provider *tcp = NULL, *verbs = NULL;
    TRY(net_provider_tcp.open(&tcp, config->settings, config->log, error));
    struct provider_vote mine = {0};
    host_name(mine.host);
    try_verbs(config, &verbs, &mine);

    struct provider_vote *votes = calloc((size_t)peer_table->ranks, sizeof *votes);
    muster_status status =
        votes ? bootstrap_all_gather(config->bootstrap, &mine, sizeof mine, votes, error)
              : FAIL_MEMORY(error, "no memory to choose a transport");
    if (status == MUSTER_OK) {
        count_votes(votes, peer_table->ranks, facts);
        record_votes(votes, peer_table->ranks, config->facts);
        status = refuse_tcp_if_asked(votes, peer_table->ranks, error);
    }
    free(votes);

    peer_table->rdma = status == MUSTER_OK && facts->rdma && verbs;
    peer_table->ops = peer_table->rdma ? &net_provider_verbs : &net_provider_tcp;
    peer_table->provider = peer_table->rdma ? verbs : tcp;
    if (peer_table->rdma)
        net_provider_tcp.close(tcp);
    else if (verbs)
        net_provider_verbs.close(verbs);
    return status;
}
