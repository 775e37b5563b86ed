/* What each NIC carried during a measurement, as the sum over the ranks of its host. */
#include "perf/measure/nic_rates.h"

#include <jansson.h>
#include <stdlib.h>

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

/* `indexes` maps a host and a NIC's name to its result. Returns NULL if memory runs out. */
static struct nic_rate *find_rate(const struct job *job, json_t *indexes, struct nic_rate *results,
                                  int rank, const char *name)
{
    char key[NIC_NAME_SIZE + 16];
    snprintf(key, sizeof key, "%d %s", job->rank_places[rank].first_of_host, name);
    const json_t *index = json_object_get(indexes, key);
    if (index)
        return &results[json_integer_value(index)];
    struct nic_rate *rate = &results[json_object_size(indexes)];
    *rate = (struct nic_rate){.host = job->rank_infos[rank].host, .first_rank = rank};
    SET_TEXT(rate->name, name);
    return json_object_set_new_nocheck(indexes, key, json_integer(rate - results)) == 0 ? rate
                                                                                        : NULL;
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

    json_t *indexes = json_object();
    struct nic_rate *rate = results;
    for (int i = 0; rate && i < job->ranks * rates->most; i++) {
        if (all[i].sent == 0 && all[i].received == 0)
            continue;
        all[i].name[NIC_NAME_SIZE - 1] = '\0';
        rate = find_rate(job, indexes, results, (int)(i / rates->most), all[i].name);
        if (rate) {
            rate->ranks++;
            rate->sent_bytes += (double)all[i].sent / operations;
            rate->received_bytes += (double)all[i].received / operations;
        }
    }
    measurement->nics = results;
    measurement->nic_count = (int)json_object_size(indexes);
    json_decref(indexes);
    return rate ? MUSTER_OK : FAIL_MEMORY(&rank->error, "out of host memory");
}

void nic_rates_close(struct nic_rates *rates)
{
    for (int placement = 0; placement < PLACEMENTS; placement++)
        free(rates->results[placement]);
}
