/*
 * Finding what slows a job that is not stuck.
 *
 * A late rank spends longer between its operations than the other ranks, which spend that time
 * waiting inside their operations. Each rank measures this on its own clock.
 */
#ifndef MUSTER_ENGINE_DIAGNOSIS_STRAGGLER_H
#define MUSTER_ENGINE_DIAGNOSIS_STRAGGLER_H

#include "engine/diagnosis/format.h"

/* The timing of a rank's last operations. All zeros if there were too few. */
struct rank_pace {
    uint64_t gaps_ns[3]; /* quartiles of the time from an operation's end to the next start */
    uint64_t cycle_ns;   /* the median from one start to the next */
};

/* Uses at most that many of the record's last operations. */
struct rank_pace straggler_pace_of(const struct record *record, uint64_t operations);

struct late_rank {
    int rank; /* -1 for none */
    uint64_t late_ns;
};

struct late_rank straggler_find_rank(const struct rank_pace *paces, int ranks);

/* What a rank's NICs have sent. */
struct nic_traffic {
    uint64_t active_ns;
    struct record_nic nics[RECORD_NICS];
};

void straggler_read_traffic(struct nic_traffic *traffic, const struct record *record);

/* What has been sent between two readings of one rank. */
struct nic_traffic straggler_traffic_since(const struct nic_traffic *now,
                                           const struct nic_traffic *then);

struct slow_link {
    int rank; /* that sends; -1 for none */
    struct record_nic nic;
    uint64_t usual_ns; /* how long the median NIC is busy with as many bytes */
};

struct slow_link straggler_find_link(const struct nic_traffic *traffic_by_rank, int ranks);

muster_error straggler_describe_rank(const struct record_rank_info *rank_info, uint64_t late_ns);
muster_error straggler_describe_link(const struct record_rank_info *from,
                                     const struct record_rank_info *to,
                                     const struct slow_link *link);

#endif
