/* What the files of the diagnosis share. Each `blame_` function adds the causes of its own kind. */
#ifndef MUSTER_ENGINE_DIAGNOSIS_DIAGNOSIS_INTERNAL_H
#define MUSTER_ENGINE_DIAGNOSIS_DIAGNOSIS_INTERNAL_H

#include "engine/diagnosis/diagnosis.h"

struct inquiry {
    const struct evidence *evidence;
    struct diagnosis *diagnosis;
    uint64_t longest_wait_ns;
    bool timed_out;
    bool stalled; /* that, or a wait has grown too long to be normal */
    bool failed;
};

/* The testimony of a rank that was running when its record ended; or NULL. */
static inline const struct testimony *witness_of(const struct inquiry *inquiry, int rank)
{
    const struct evidence *evidence = inquiry->evidence;
    return evidence->presences[rank] == PRESENCE_ANSWERS ? evidence->testimonies[rank] : NULL;
}

static inline struct words name_of(const struct inquiry *inquiry, int rank)
{
    return words_for_rank(&inquiry->evidence->seats[rank]);
}

static inline struct words names_of(const struct inquiry *inquiry, const struct crowd *crowd)
{
    return words_for_crowd(inquiry->evidence->seats, crowd);
}

/* Picks the verb for a crowd. */
static inline const char *as_many(const struct crowd *crowd, const char *one, const char *several)
{
    return crowd_size(crowd) == 1 ? one : several;
}

#define KIND(kind) (1U << CAUSE_##kind)

/* Among the kinds: any one of the ranks may be at fault. */
#define ANY_OF_THEM (1U << CAUSE_KINDS)

/* Does nothing for an empty crowd. Returns the cause, or NULL if it is not listed. */
struct cause *inquiry_add(struct inquiry *inquiry, unsigned kinds, const struct crowd *ranks,
                          const char *format, ...) __attribute__((format(printf, 4, 5)));

void blame_mismatches(struct inquiry *inquiry);
void blame_outages(struct inquiry *inquiry);
void blame_roots(struct inquiry *inquiry);

#endif
