/* The rendezvous address: where processes find process 0 if MPI does not hand out an id. */
#ifndef MUSTER_LAUNCH_RENDEZVOUS_H
#define MUSTER_LAUNCH_RENDEZVOUS_H

#include "launch/launcher.h"

enum { RENDEZVOUS_TEXT_SIZE = 256 };

/* `address` points into the rest, so this cannot be copied. */
struct rendezvous {
    struct bootstrap_rendezvous address;
    char host[BOOTSTRAP_HOST_SIZE];
    char job[RENDEZVOUS_TEXT_SIZE];
};

/* True if the environment names a rendezvous address, valid or not. */
bool rendezvous_is_configured(const struct launch *launch);

/* From NCCL_COMM_ID, or else Slurm's step, or else MASTER_ADDR and MASTER_PORT. */
muster_status rendezvous_read(struct rendezvous *rendezvous, const struct launch *launch,
                              const struct local_settings *settings, muster_error *error);

#endif
