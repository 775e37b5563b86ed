/*
 * Finding ranks whose calls differ although no data shows it: each waits for the other, or for data
 * under another protocol. In a long wait a rank sends its latest call hashes to the bootstrap root,
 * which compares them with the hashes of the other waiting ranks.
 */
#ifndef MUSTER_ENGINE_CALL_MISMATCH_CHECK_H
#define MUSTER_ENGINE_CALL_MISMATCH_CHECK_H

#include "common/record/record.h"
#include "transport/bootstrap/bootstrap.h"

/* For the monitor's thread, after each heartbeat. `compared` is the last operation that it sent. */
void call_mismatch_check_run(const struct record *record, struct bootstrap *bootstrap,
                             uint64_t *compared);

#endif
