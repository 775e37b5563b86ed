/*
 * Watching the counters around a load. Other threads do the reading, so a driver that hangs holds
 * a caller no longer than the timeout, and becomes a gap in the report.
 *
 *     counter_watch_start_job(&watch, group, my_ranks, count, timeout, error);
 *     counter_watch_mark(watch, "all_reduce", false);
 *     ... the load ...
 *     counter_watch_finish(watch, &report, error);
 *     counter_report_gather(&report, group, error);
 *
 * With MUSTER_COUNTERS=0 the watch is NULL. Every call accepts that, and the report stays empty.
 */
#ifndef MUSTER_COUNTERS_WATCH_H
#define MUSTER_COUNTERS_WATCH_H

#include "counters/counter.h"
#include "launch/process_group.h"

struct counter_watch;
struct nvml;

struct counter_watch_options {
    const char *root;        /* goes before /sys and /proc; NULL for this machine */
    const struct nvml *nvml; /* NULL loads the driver's */
    bool reads_network;      /* the host's NICs and TCP */
    bool reads_all_gpus;     /* that NVML shows; otherwise those of `gpus` */
    int gpu_count;
    uint8_t gpus[TOPOLOGY_MAX_GPUS][16]; /* UUIDs */

    /*
     * Child processes read, so that this process can exit even if the driver never returns. Not for
     * a process that uses CUDA or verbs.
     */
    bool forks;
    uint64_t period_ns, timeout_ns; /* zeros give 10 s and 20 s */
};

/* Returns after the first reading. What cannot be read is no failure. */
muster_status counter_watch_start(struct counter_watch **watch,
                                  const struct counter_watch_options *options, muster_error *error);

/*
 * Collective. Each process watches the GPUs of its own `ranks`, and one on each host the network.
 * A reading gets at most a third of the time for which the other processes wait for this one.
 */
muster_status counter_watch_start_job(struct counter_watch **watch, struct process_group *group,
                                      const struct rank_info *ranks, int count,
                                      double peers_wait_seconds, muster_error *error);

/*
 * Reads the counters, which may take a second, and then gives later rises to the `activity`: words
 * that follow "during". Only a long activity is also read while it runs, once in each period.
 */
void counter_watch_mark(struct counter_watch *watch, const char *activity, bool is_long);

/* Replaces the report with what has been read so far. It waits for no driver. Any thread may call.
 */
muster_status counter_watch_report(struct counter_watch *watch, struct counter_report *report,
                                   muster_error *error);

/* Frees the watch. Unless the report is NULL, a last reading first replaces the report. */
muster_status counter_watch_finish(struct counter_watch *watch, struct counter_report *report,
                                   muster_error *error);

/* Collective. The report of process 0 gains those of the other processes. */
muster_status counter_report_gather(struct counter_report *report, struct process_group *group,
                                    muster_error *error);

/* The same among the `count` members of a bootstrap. A single member needs no bootstrap. */
muster_status counter_report_exchange(struct counter_report *report, struct bootstrap *bootstrap,
                                      int member, int count, muster_error *error);

/* Adds the report of other processes. */
muster_status counter_report_add(struct counter_report *report, const struct counter_report *other,
                                 muster_error *error);

#endif
