/*
 * The hardware's error counters, and what a rise of one means. A rise is plain bytes, and all that
 * is declared here is pure. docs/reference/counters.md describes each counter and its limits.
 */
#ifndef MUSTER_COUNTERS_COUNTER_H
#define MUSTER_COUNTERS_COUNTER_H

#include "common/error.h"
#include "common/host.h"
#include "topology/topology.h"

enum counter_group {
    COUNTERS_XID,
    COUNTERS_ECC,
    COUNTERS_NVLINK,
    COUNTERS_PCIE,
    COUNTERS_INFINIBAND,
    COUNTERS_ROCE,
    COUNTERS_ETHERNET,
    COUNTERS_TCP,
    COUNTER_GROUPS
};

/* Keys for JSON, such as "nvlink", and names for people, such as "NVLink". */
extern const char *const counter_group_keys[COUNTER_GROUPS];
extern const char *const counter_group_names[COUNTER_GROUPS];

enum counter_part_kind { COUNTER_PART_GPU, COUNTER_PART_NIC, COUNTER_PART_HOST };

struct counter_part {
    enum counter_part_kind kind;
    char name[40];         /* "GPU 3", as nvidia-smi numbers it; "mlx5_0:1"; "eth0"; or empty */
    char bus[BUS_ID_SIZE]; /* may be empty */
    uint8_t uuid[16];      /* of a GPU */
};

enum { COUNTER_KEY_SIZE = 40, COUNTER_ACTIVITY_SIZE = 40, COUNTER_NO_INDEX = -1 };

/* All that one counter of one part has risen by, from the first reading to the last. */
struct counter_rise {
    char host[HOST_NAME_SIZE];
    struct counter_part part;
    enum counter_group group;
    char counter[COUNTER_KEY_SIZE]; /* its key, such as "nvlink_replays" or "xid" */
    int index; /* the number of the NVLink or of the Xid; or COUNTER_NO_INDEX */

    uint64_t increase;
    uint64_t total;          /* what the counter showed last */
    bool is_at_least;        /* it has saturated or was reset, so some may be missing */
    double seconds;          /* for which it was watched */
    uint64_t from_us, to_us; /* it rose only between these times, since 1970 */
    char activity[COUNTER_ACTIVITY_SIZE]; /* during which it rose most */
    bool in_other_activities;
    uint64_t sent; /* of TCP's retransmissions: the segments that were sent meanwhile */

    /*
     * Other jobs share the host, so the rise of a part that the load may not have used is at most a
     * warning. The watch sets this for its GPUs, and its caller for the NICs that it knows to be
     * used.
     */
    bool is_used;
};

/* Counters that a host has, or ought to have, and that could not be read. */
struct counter_gap {
    char host[HOST_NAME_SIZE];
    struct counter_part part; /* the first that it is about */
    int other_parts;
    enum counter_group group; /* COUNTER_GROUPS for all that one driver gives */
    bool is_failure; /* the driver has stopped answering; otherwise it does not offer them */
    char reason[120];
};

enum counter_severity {
    COUNTER_NORMAL,  /* healthy hardware does this */
    COUNTER_WARNING, /* worth a look, but it does not prove a fault of the part */
    COUNTER_FAULT
};

enum counter_severity counter_rise_severity(const struct counter_rise *rise);

/* "NVLink 7 of GPU 3 replayed 412 times during all_reduce". It does not name the host. */
muster_error counter_rise_text(const struct counter_rise *rise);

/* What a healthy part stays within, such as "at most 2 in 60 s"; and what to do about the rise. */
muster_error counter_rise_limit(const struct counter_rise *rise);
const char *counter_rise_advice(const struct counter_rise *rise);

/* "NVLink counters of GPU 0 and 7 more parts: not supported". It does not name the host. */
muster_error counter_gap_text(const struct counter_gap *gap);

/* What was watched on one host, or on all hosts of a job. Start from zeros. */
struct counter_report {
    struct counter_rise *rises; /* normal ones too */
    struct counter_gap *gaps;
    int rise_count, gap_count;
    int counters_read[COUNTER_GROUPS]; /* at least twice; all zeros if nothing was watched */
};

bool counter_report_has_readings(const struct counter_report *report);

/* Sets `is_used` of each rise that it makes a difference to. */
void counter_report_mark_used(struct counter_report *report,
                              bool (*is_used)(const void *context, const struct counter_rise *rise),
                              const void *context);

/* The groups that were read, such as "Xid, ECC and PCIe". */
muster_error counter_report_groups(const struct counter_report *report);

void counter_report_free(struct counter_report *report);

#endif
