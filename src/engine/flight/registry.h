/* All flight records of this process: for waits across communicators, and for its exit. */
#ifndef MUSTER_ENGINE_FLIGHT_REGISTRY_H
#define MUSTER_ENGINE_FLIGHT_REGISTRY_H

#include "common/record/record.h"

struct registry_entry {
    const struct record *record;

    /* For a process that exits without destroying its communicator. */
    void (*at_exit)(void *context, int exit_status, uint64_t deadline);
    void *context;

    _Atomic uint64_t waits_until; /* its record may show a long wait until then */
    struct registry_entry *next;
};

void registry_add(struct registry_entry *entry);

/* The entry need not have been added. */
void registry_remove(struct registry_entry *entry);

/* Call it after the waits in a record have changed. */
void registry_note_waits(const struct record *record, uint64_t now);

/* Whom the rank of this record has long been waiting for in another communicator; or zeros. */
struct record_rank_info registry_awaited(const struct record *own, uint64_t now);

#endif
