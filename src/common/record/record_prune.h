/* Removing the flight records of old jobs. */
#ifndef MUSTER_COMMON_RECORD_RECORD_PRUNE_H
#define MUSTER_COMMON_RECORD_RECORD_PRUNE_H

/* The default folder is in memory, and is small in a container. */
enum { RECORDS_KEPT = 64 };

/*
 * Considers this user's jobs whose processes have all ended. Keeps the newest jobs until they have
 * RECORDS_KEPT records in all, and the newest job that met a failure. Removes the other jobs whole.
 *
 * Only a process's first call does anything, since the cost grows with the number of records.
 */
void record_prune(const char *folder);

#endif
