/* Creating the flight record of a rank of NCCL, with what its process knows of itself. */
#ifndef MUSTER_PROFILER_OPEN_RECORD_H
#define MUSTER_PROFILER_OPEN_RECORD_H

#include "common/record/record_file.h"

/* What NCCL says of a communicator. In version 3, `ranks` and `hosts` are 0. */
struct comm_identity {
    uint64_t id;
    const char *name; /* may be NULL */
    int hosts, ranks, rank;
};

/* Describes the process, and the calling thread's GPU. Not for a callback of a CUDA stream. */
void open_record_describe_self(struct record_head *head);

/* `head` is from that function. Unlike the engine's records, this one always has a file. */
muster_status open_record(struct record_file *file, struct record_head head,
                          const struct comm_identity *comm, muster_error *error);

#endif
