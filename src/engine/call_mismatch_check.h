/*
 * Finding ranks whose calls differ although no data shows it: each waits for the other, or for data
 * under another protocol. In a long wait a rank sends its latest histories to the hub, which
 * compares them with those of the other ranks that wait.
 */
#ifndef MUSTER_ENGINE_CALL_MISMATCH_CHECK_H
#define MUSTER_ENGINE_CALL_MISMATCH_CHECK_H

#include "muster.h"

/* For the flight recorder's thread, after it has copied the waits into the record. */
void call_mismatch_check_run(muster_comm *comm);

#endif
