/* Presiding over a postmortem: pooling the ranks' snapshots, and making a result of them. */
#ifndef MUSTER_ENGINE_FLIGHT_POSTMORTEM_H
#define MUSTER_ENGINE_FLIGHT_POSTMORTEM_H

#include "engine/diagnosis/diagnosis.h"
#include "transport/bootstrap/direct_query.h"

/* Plain bytes, which go to all who have testified. */
struct postmortem_result {
    uint8_t liveness[PLAN_MAX_RANKS];
    uint64_t coordinator;
    char failure[256];                   /* that the coordinator met */
    char diagnosis[DIAGNOSIS_TEXT_SIZE]; /* empty if the evidence shows nothing wrong */
    struct fact_entry causes[MAX_CAUSES + 1];
    uint32_t cause_count;
};

/*
 * A rank that has not answered within POSTMORTEM_NS is silent. On a busy machine a sound rank is
 * slow too, so late answers and delays of the coordinator put that deadline off. Once it lies
 * beyond LONGEST_POSTMORTEM_NS, the postmortem ends there and concludes nothing from a missing
 * answer.
 */
#define POSTMORTEM_NS (1200 * NS_PER_MS)
#define LONGEST_POSTMORTEM_NS (3 * NS_PER_S)

/* Start with postmortem_clock_start. */
struct postmortem_clock {
    uint64_t opened_at;
    uint64_t polled_at;
    uint64_t deadline;
    int answers;
};

struct postmortem_clock postmortem_clock_start(uint64_t now);

/* Takes note of a look at the calls, which has ended at `now` with so many answers in all. */
void postmortem_clock_update(struct postmortem_clock *clock, uint64_t now, int answers);

/* Start from zeros. */
struct postmortem {
    struct direct_query *hearing; /* NULL unless it is in session */
    struct postmortem_clock clock;
    const struct record *record;
    const struct snapshot *own;
};

/* All that it is given must outlive it. False without memory. */
bool postmortem_open(struct postmortem *postmortem, const struct record *record,
                     const struct snapshot *own, const struct unique_id *ids,
                     const struct local_settings *settings);

enum postmortem_state {
    POSTMORTEM_RUNNING,
    POSTMORTEM_YIELDED, /* to that of a lower rank */
    POSTMORTEM_CONCLUDED
};

/* Never blocks, and closes it unless it goes on. */
enum postmortem_state postmortem_advance(struct postmortem *postmortem,
                                         struct postmortem_result *result);

/* Without a result. It need not be in session. */
void postmortem_close(struct postmortem *postmortem);

#endif
