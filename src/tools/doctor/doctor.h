/* Checking a server's health without running anything on it. */
#ifndef MUSTER_TOOLS_DOCTOR_DOCTOR_H
#define MUSTER_TOOLS_DOCTOR_DOCTOR_H

#include "topology/probe/nvml.h"
#include "transport/socket/ip.h"

enum doctor_outcome {
    OUTCOME_OK,
    OUTCOME_NOT_APPLICABLE,
    OUTCOME_UNCHECKED,
    OUTCOME_WARNING,
    OUTCOME_FAULT,
    OUTCOMES
};

struct doctor_finding {
    const char *check; /* its id, which scripts rely on */
    enum doctor_outcome outcome;
    char subject[96];   /* the part or variable; empty for the server as a whole */
    char evidence[512]; /* what was seen */
    char fix[256];      /* or how to check it; empty if there is nothing to do */

    /* If it is about one GPU or one port: the GPU's bus id, or the port's name. */
    char gpu[20], nic[32];
};

/* At least one for each check, in the order of the checks. Free `list`. */
struct doctor_findings {
    struct doctor_finding *list;
    int count;
    int totals[OUTCOMES];
};

/* Of CUDA's driver interface. Each returns a CUresult. */
struct cuda_calls {
    int (*init)(unsigned flags);
    int (*version)(int *version);
    int (*count)(int *count);
    int (*attribute)(int *value, int attribute, int device);
};

struct verbs_library;

/* The host that is checked. Settings come from the environment. */
struct doctor_host {
    const char *root; /* goes before every path */

    /* NULL loads this machine's. */
    const struct nvml *nvml;
    const struct cuda_calls *cuda;
    const struct verbs_library *verbs;
    __typeof__(ip_interfaces) *interfaces;

    int build_cuda_version; /* CUDA's version, as 12040; 0 in a build without it */
    int cores;
    uint64_t lockable_bytes, open_files, shared_memory_bytes; /* UINT64_MAX for no limit */

    /* For each step, such as asking about one GPU. `on_slow_step` may be NULL. */
    uint64_t timeout_ns;
    void (*on_slow_step)(const char *step);
};

/* This machine, and this process's limits. */
struct doctor_host doctor_this_host(void);

/*
 * Fails only if it cannot run the checks at all. Drivers are asked in child processes, so call it
 * before starting threads or CUDA.
 */
muster_status doctor_run_checks(const struct doctor_host *host, struct doctor_findings *findings,
                                muster_error *error);

#endif
