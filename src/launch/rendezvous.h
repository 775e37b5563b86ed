/* Where the processes of a job meet when no MPI hands out an id. */
#ifndef MUSTER_LAUNCH_RENDEZVOUS_H
#define MUSTER_LAUNCH_RENDEZVOUS_H

#include "launch/launcher.h"

enum { RENDEZVOUS_TEXT_SIZE = 256 };

/* `place` points into the rest, so this cannot be copied. */
struct rendezvous {
    struct bootstrap_rendezvous place;
    char host[BOOTSTRAP_HOST_SIZE];
    char job[RENDEZVOUS_TEXT_SIZE];
};

/* The environment names a place, whether or not it makes sense. */
bool rendezvous_is_configured(const struct launch *launch);

/* From NCCL_COMM_ID, or else Slurm's step, or else MASTER_ADDR and MASTER_PORT. */
muster_status rendezvous_read(struct rendezvous *rendezvous, const struct launch *launch,
                              const struct local_settings *settings, muster_error *error);

#endif
