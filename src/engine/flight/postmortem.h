/* Coordinating a postmortem: gathering and diagnosing the ranks' snapshots after a failure. */
#ifndef MUSTER_ENGINE_FLIGHT_POSTMORTEM_H
#define MUSTER_ENGINE_FLIGHT_POSTMORTEM_H

#include "engine/diagnosis/diagnosis.h"
#include "transport/bootstrap/direct_query.h"

/* Plain bytes, which are sent to all ranks that have answered, without the unused causes. */
struct postmortem_result {
    struct liveness_range liveness[RECORD_LIVENESS_RANGES];
    uint64_t coordinator;
    char failure[256];                   /* that the coordinator met */
    char diagnosis[DIAGNOSIS_TEXT_SIZE]; /* empty if the evidence shows nothing wrong */
    uint32_t cause_count;
    struct fact_entry causes[MAX_CAUSES + 1];
};

/*
 * A rank that has not answered within POSTMORTEM_NS is silent. On a busy machine a healthy rank is
 * slow too, so late answers and delays of the coordinator extend that deadline. Once the deadline
 * lies beyond postmortem_longest_ns, the postmortem ends there and concludes nothing from a missing
 * answer.
 */
#define POSTMORTEM_NS (1200 * NS_PER_MS)

static inline uint64_t postmortem_longest_ns(uint32_t ranks)
{
    return 3 * NS_PER_S + ranks * NS_PER_MS;
}

/* Start with postmortem_clock_start. */
struct postmortem_clock {
    uint64_t opened_at;
    uint64_t polled_at;
    uint64_t deadline;
    int answers;
};

struct postmortem_clock postmortem_clock_start(uint64_t now);

/* Updates the deadline after a poll, which ended at `now` with so many answers in all. */
void postmortem_clock_update(struct postmortem_clock *clock, uint64_t now, int answers);

/* Start from zeros. */
struct postmortem {
    struct direct_query *query; /* NULL unless the postmortem is running */
    struct postmortem_clock clock;
    const struct record *record;
    struct snapshot *own;
};

/* All arguments must outlive the postmortem. False if memory runs out. */
bool postmortem_open(struct postmortem *postmortem, const struct record *record,
                     struct snapshot *own, const struct unique_id *ids,
                     const struct local_settings *settings);

enum postmortem_state {
    POSTMORTEM_RUNNING,
    POSTMORTEM_YIELDED, /* to the postmortem of a lower rank */
    POSTMORTEM_CONCLUDED
};

/* Never blocks. Closes the postmortem unless it returns POSTMORTEM_RUNNING. */
enum postmortem_state postmortem_advance(struct postmortem *postmortem,
                                         struct postmortem_result *result);

/* Ends the postmortem without a result. It need not be running. */
void postmortem_close(struct postmortem *postmortem);

#endif
