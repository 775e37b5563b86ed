/*
 * What each NIC carried during a measurement. All ranks call these. The counters are read only
 * while no operation runs anywhere, so the timed iterations do nothing for them.
 */
#ifndef MUSTER_PERF_MEASURE_NIC_RATES_H
#define MUSTER_PERF_MEASURE_NIC_RATES_H

#include "common/record/record.h"
#include "formats/results.h"

struct rank;

/* Start from zeros. */
struct nic_rates {
    bool stopped; /* a run without an end gives them only for its first sweep */
    int64_t most; /* NICs of any rank; 0 where nothing is counted */
    struct nic_bytes totals[RECORD_NICS];
    struct nic_bytes last[RECORD_NICS];   /* between the last two samples */
    struct nic_rate *results[PLACEMENTS]; /* of rank 0, from malloc */
};

/* Waits until all ranks have ended their operations, and takes the first sample. */
muster_status nic_rates_begin(struct rank *rank);

/* Call it after an all-gather that followed the operations. */
void nic_rates_sample(struct rank *rank);

/* Gives rank 0's measurement, which must have its time, the rates between the last two samples. */
muster_status nic_rates_combine(struct rank *rank, enum placement placement, double operations,
                                struct measurement *measurement);

void nic_rates_close(struct nic_rates *rates);

#endif
