/* A communicator's flight recorder: its record, and the threads and the port that go with it. */
#ifndef MUSTER_ENGINE_RECORDER_H
#define MUSTER_ENGINE_RECORDER_H

#include "common/record/record_file.h"
#include "engine/flight/call_log.h"
#include "engine/flight/monitor.h"
#include "engine/flight/registry.h"
#include "engine/peer_exit_check.h"

/* All zeros while it is off. */
struct recorder {
    struct record_file file;
    struct call_log call_log;
    struct timestamp_thread *timestamp_thread;
    _Atomic(struct monitor *) monitor;
    struct registry_entry registry_entry;
    struct peer_exit_check peer_exits;
    uint64_t compared_operation; /* see call_mismatch_check_run */
    struct unique_id *ids;
    muster_error note; /* why the first incomplete recorder is incomplete; may be empty */
};

/* Collective, once the ranks' settings are known to agree, and before the network is opened. */
muster_status recorder_open(muster_comm *comm, muster_error *error);

/* Lets a postmortem end, and stops the threads. */
void recorder_stop(struct recorder *recorder);

/* Call it once nothing can fail the communicator. The file stays if a cause was found. */
void recorder_close(struct recorder *recorder);

#endif
