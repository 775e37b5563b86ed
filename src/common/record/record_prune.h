/* Removing the flight records of old jobs. */
#ifndef MUSTER_COMMON_RECORD_RECORD_PRUNE_H
#define MUSTER_COMMON_RECORD_RECORD_PRUNE_H

/* The usual folder is memory, and small in a container. */
enum { RECORDS_KEPT = 64 };

/*
 * Of this user's jobs whose processes have all ended, keeps the newest until they have RECORDS_KEPT
 * records between them, and the newest that met a failure. Removes the others whole.
 *
 * Only a process's first call does anything, since the cost grows with the number of records.
 */
void record_prune(const char *folder);

#endif
