/* Presiding over an inquest: pooling the ranks' testimonies, and making a ruling of them. */
#ifndef MUSTER_ENGINE_FLIGHT_POSTMORTEM_H
#define MUSTER_ENGINE_FLIGHT_POSTMORTEM_H

#include "engine/diagnosis/diagnosis.h"
#include "transport/bootstrap/direct_query.h"

/* Plain bytes, which go to all who have testified. */
struct ruling {
    uint8_t presences[PLAN_MAX_RANKS];
    uint64_t presider;
    char failure[256];                   /* that the presider met */
    char diagnosis[DIAGNOSIS_TEXT_SIZE]; /* empty if the evidence shows nothing wrong */
    struct fact_entry causes[MOST_CAUSES + 1];
    uint32_t cause_count;
};

/*
 * A rank that has not answered within INQUEST_NS is silent. On a busy machine a sound rank is slow
 * too, so late answers and delays of the presider put that deadline off. Once it lies beyond
 * LONGEST_INQUEST_NS, the inquest ends there and concludes nothing from a missing answer.
 */
#define INQUEST_NS (1200 * NS_PER_MS)
#define LONGEST_INQUEST_NS (3 * NS_PER_S)

/* Start with inquest_clock_start. */
struct inquest_clock {
    uint64_t opened_at;
    uint64_t looked_at;
    uint64_t deadline;
    int answers;
};

struct inquest_clock inquest_clock_start(uint64_t now);

/* Takes note of a look at the calls, which has ended at `now` with so many answers in all. */
void inquest_clock_look(struct inquest_clock *clock, uint64_t now, int answers);

/* Start from zeros. */
struct inquest {
    struct direct_query *hearing; /* NULL unless it is in session */
    struct inquest_clock clock;
    const struct record *record;
    const struct testimony *own;
};

/* All that it is given must outlive it. False without memory. */
bool inquest_open(struct inquest *inquest, const struct record *record, const struct testimony *own,
                  const struct unique_id *ids, const struct local_settings *settings);

enum inquest_state {
    INQUEST_GOES_ON,
    INQUEST_YIELDED, /* to that of a lower rank */
    INQUEST_CONCLUDED
};

/* Never blocks, and closes it unless it goes on. */
enum inquest_state inquest_advance(struct inquest *inquest, struct ruling *ruling);

/* Without a ruling. It need not be in session. */
void inquest_close(struct inquest *inquest);

#endif
