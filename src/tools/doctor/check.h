/* The checks, and how they report. A check judges the facts, and touches no device. */
#ifndef MUSTER_TOOLS_DOCTOR_CHECK_H
#define MUSTER_TOOLS_DOCTOR_CHECK_H

#include "tools/doctor/facts.h"

struct check_ctx {
    const struct doctor_host *host;
    const struct doctor_facts *facts;
    struct doctor_findings *findings;
    const char *check;
    bool out_of_memory;
};

void check_report(struct check_ctx *ctx, enum doctor_outcome outcome, const char *subject,
                  const char *fix, const char *evidence, ...) __attribute__((format(printf, 5, 6)));

/* Attaches the last finding to the GPU or port of that name. A report does so for its subject. */
void check_set_part(struct check_ctx *ctx, const char *name);

/* Reports only if the check has reported nothing else. */
void check_report_default(struct check_ctx *ctx, enum doctor_outcome outcome, const char *evidence,
                          ...) __attribute__((format(printf, 3, 4)));

/* False if a variable's value may be a secret. People pass the output around. */
bool check_may_show(const char *name, const char *value);

/* Adds to a list with commas, which ends in "..." once it is long. */
void check_list_add(muster_error *list, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

enum { VARIABLE_NAME_SIZE = 64 };

/* Whether a name is unknown, but close to a known name, which goes into `meant`. */
bool misspelling_find(const char *name, char meant[VARIABLE_NAME_SIZE]);

typedef void check(struct check_ctx *ctx);
check check_driver, check_cuda, check_gpus, check_ecc, check_throttling;
check check_xids, check_counters;
check check_nvlink, check_fabric_manager;
check check_pcie, check_acs, check_iommu;
check check_ports, check_gids, check_mtu, check_neighbours, check_gpudirect, check_interface;
check check_memlock, check_limits, check_settings;

#endif
