/* All flight records of this process, for what no single communicator can know or do. */
#ifndef MUSTER_ENGINE_FLIGHT_REGISTRY_H
#define MUSTER_ENGINE_FLIGHT_REGISTRY_H

#include "common/record/record.h"

struct resident {
    const struct record *record;

    /* For a process that exits without destroying its communicator. */
    void (*at_exit)(void *context, int exit_status, uint64_t deadline);
    void *context;

    _Atomic uint64_t waits_until; /* its record may show a long wait until then */
    struct resident *next;
};

void household_join(struct resident *resident);

/* It need not have joined. */
void household_leave(struct resident *resident);

/* After the waits in a record have changed. */
void household_note_waits(const struct record *record, uint64_t now);

/* Whom the rank of this record has long been waiting for in another communicator; or zeros. */
struct record_seat household_awaited(const struct record *own, uint64_t now);

#endif
