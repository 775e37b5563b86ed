/* Flight records of version 1, which had tables for 1,024 ranks whatever the job's size. */
#ifndef MUSTER_COMMON_RECORD_RECORD_UPGRADE_H
#define MUSTER_COMMON_RECORD_RECORD_UPGRADE_H

#include "common/record/record_file.h"

enum {
    RECORD_V1_BYTES = 324424,
    RECORD_V1_MAX_RANKS = 1024,
    RECORD_V1_HEAD_BYTES = offsetof(struct record_head, flags)
};

/* Converts the start of a record in place, up to its heartbeat. */
void record_upgrade_start(struct record_front *front);

/* `old` has RECORD_V1_BYTES, of which the file held `bytes`. `record` has the converted head. */
struct record_extent record_upgrade(struct record *record, const void *old, size_t bytes);

#endif
