/* What each NIC carried during a measurement, as the sum over the ranks of its host. */
#include "perf/measure/nic_rates.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "perf/rank.h"

muster_status nic_rates_begin(struct rank *rank)
{
    const struct backend *backend = rank->job->backend;
    struct nic_rates *rates = &rank->nic_rates;
    rates->most = 0;
    if (rates->stopped || !backend->uses_network || !backend->uses_network(rank->session))
        return MUSTER_OK;
    rates->most = backend->nic_bytes(rank->session, rates->totals);
    TRY(rank_all_max(rank, &rates->most));
    nic_rates_sample(rank);
    return MUSTER_OK;
}

void nic_rates_sample(struct rank *rank)
{
    struct nic_rates *rates = &rank->nic_rates;
    if (rates->most == 0)
        return;
    struct nic_bytes now[RECORD_NICS];
    const int count = rank->job->backend->nic_bytes(rank->session, now);
    for (int i = 0; i < count; i++) {
        rates->last[i] = now[i];
        rates->last[i].sent -= rates->totals[i].sent;
        rates->last[i].received -= rates->totals[i].received;
        rates->totals[i] = now[i];
    }
}

static bool is_same_nic(const struct job *job, const struct nic_rate *rate, int rank,
                        const char *name)
{
    const struct rank_info *first = &job->rank_infos[rate->first_rank];
    const struct rank_info *other = &job->rank_infos[rank];
    return first->machine == other->machine && strcmp(first->host, other->host) == 0 &&
           strcmp(rate->name, name) == 0;
}

muster_status nic_rates_combine(struct rank *rank, enum placement placement, double operations,
                                struct measurement *measurement)
{
    const struct job *job = rank->job;
    struct nic_rates *rates = &rank->nic_rates;
    if (rates->most == 0)
        return MUSTER_OK;
    TRY(rank_gather(rank, rates->last, rates->most * sizeof *rates->last));
    struct nic_bytes *all = rank->gathered;
    if (!all)
        return MUSTER_OK;
    free(rates->results[placement]);
    struct nic_rate *results = rates->results[placement] =
        calloc(job->ranks * rates->most, sizeof *results);
    if (!results)
        return FAIL_MEMORY(&rank->error, "out of host memory");

    int count = 0;
    for (int i = 0; i < job->ranks * rates->most; i++) {
        if (all[i].sent == 0 && all[i].received == 0)
            continue;
        const int owner = (int)(i / rates->most);
        all[i].name[NIC_NAME_SIZE - 1] = '\0';
        struct nic_rate *rate = results;
        while (rate < results + count && !is_same_nic(job, rate, owner, all[i].name))
            rate++;
        if (rate == results + count) {
            results[count++] =
                (struct nic_rate){.host = job->rank_infos[owner].host, .first_rank = owner};
            SET_TEXT(rate->name, all[i].name);
        }
        rate->ranks++;
        rate->sent_bytes += (double)all[i].sent / operations;
        rate->received_bytes += (double)all[i].received / operations;
    }
    measurement->nics = results;
    measurement->nic_count = count;
    return MUSTER_OK;
}

void nic_rates_close(struct nic_rates *rates)
{
    for (int placement = 0; placement < PLACEMENTS; placement++)
        free(rates->results[placement]);
}
