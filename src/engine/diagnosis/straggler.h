/*
 * What slows down a job that is not stuck.
 *
 * A rank that arrives late is one that spends longer between its operations than the others, who
 * spend that time waiting inside theirs. Each measures this on its own clock.
 */
#ifndef MUSTER_ENGINE_DIAGNOSIS_STRAGGLER_H
#define MUSTER_ENGINE_DIAGNOSIS_STRAGGLER_H

#include "engine/diagnosis/format.h"

/* Of a rank's last operations. All zeros if there were too few. */
struct pace {
    uint64_t
        gaps_ns[3];    /* the quartiles of the time from the end of one to the start of the next */
    uint64_t cycle_ns; /* the median from one start to the next */
};

/* Takes at most that many of the record's last operations. */
struct pace pace_of(const struct record *record, uint64_t operations);

struct latecomer {
    int rank; /* -1 for none */
    uint64_t late_ns;
};

struct latecomer straggler_find_rank(const struct pace *paces, int ranks);

/* What a rank's NICs have sent. */
struct traffic_log {
    uint64_t active_ns;
    struct record_nic nics[RECORD_NICS];
};

void traffic_log_of(struct traffic_log *log, const struct record *record);

/* What has been sent between two logs of one rank. */
struct traffic_log traffic_log_since(const struct traffic_log *now, const struct traffic_log *then);

struct slow_link {
    int rank; /* that sends; -1 for none */
    struct record_nic nic;
    uint64_t usual_ns; /* for which the median NIC is busy with as many bytes */
};

struct slow_link straggler_find_link(const struct traffic_log *logs, int ranks);

muster_error straggler_describe_rank(const struct record_seat *seat, uint64_t late_ns);
muster_error straggler_describe_link(const struct record_seat *from, const struct record_seat *to,
                                     const struct slow_link *link);

#endif
