/* All that `muster accept` measures. Process 0 holds it, and the judge is a pure function of it. */
#ifndef MUSTER_TOOLS_ACCEPT_ACCEPTANCE_H
#define MUSTER_TOOLS_ACCEPT_ACCEPTANCE_H

#include "common/host.h"
#include "counters/counter.h"
#include "tools/accept/options.h"
#include "tools/doctor/doctor.h"
#include "tools/json_fields.h"
#include "tools/judge/curves/curve.h"
#include "topology/topology.h"

/* The GPUs and NICs of one host. Plain bytes, which the first process of each host sends. */
struct host_inventory {
    char host[HOST_NAME_SIZE];
    char host_id[HOST_NAME_SIZE]; /* NCCL_HOSTID, by which `muster links` names it; or empty */
    int processes;
    int nics; /* that a job would find */
    char nic_names[160];
    char failure[200]; /* why it could not be taken; or empty */

    /* host_inventory_from_topology sets the rest. */
    int gpus_on_bus, gpus_visible;
    char gpu[64]; /* the first GPU's model, or else its name */
    bool has_nvswitch, is_rack_tray;
    int bridge_links;        /* NVLinks that are up between its cards; -1 unless all are counted */
    bool has_near_nics;      /* each GPU has an RDMA NIC near enough for GPUDirect */
    struct fabric_id fabric; /* of its GPUs; zeros unless they all have the same */
    int gpu_nics;            /* the different RDMA ports that its GPUs send by */
    int efa_nics;
    uint32_t efa_mbps;
};

void host_inventory_from_topology(struct host_inventory *inventory,
                                  const struct topology *topology);

/* One run of a benchmark; or all the runs of one collective in a soak. */
struct accept_run {
    bool was_started;
    bool was_refused;     /* it could not start, for a reason that says nothing about the server */
    json_t *document;     /* which accept.json repeats; NULL if it left none */
    muster_error failure; /* why it did not finish; or empty */

    /* These are read from the document. */
    struct saved_run saved; /* of a soak, only the facts of all its runs */
    struct curves curves;
};

enum run_series { SERIES_MUSTER, SERIES_NCCL, SERIES_SOAK, SERIES_COUNT };
enum accept_phase { BEFORE_LOAD, AFTER_LOAD, PHASES };

/* The rate of the soak's largest size, as the median over a second or more. */
struct soak_point {
    int collective; /* an index into sweep_collectives */
    uint64_t bytes, unix_us;
    double busbw;
};

/* Start from zeros, except for the options. */
struct acceptance {
    struct accept_options options;
    time_t started;
    double seconds;
    muster_error stop_reason; /* why later steps were not taken; or empty */
    muster_error save_error;  /* why the files of --out could not be written; or empty */

    struct host_inventory *hosts;
    int host_count;
    char only_host[HOST_NAME_SIZE]; /* of a single process, even if it was never examined */
    int ranks;
    const int *absent; /* the launcher's numbers of the processes that never came */
    int absent_count;
    struct topology *topology; /* of the first host; may be NULL */
    json_t *inventory;         /* see tools/evidence/inventory.h; may be NULL */

    json_t *doctor; /* faults and warnings, with their hosts */
    bool doctor_ran[PHASES];
    muster_error doctor_failure; /* on some host */
    json_t *links[PHASES];       /* NULL if it left no document */
    muster_error links_failure[PHASES];
    struct counter_report counters;
    bool has_nccl;
    struct accept_run runs[SERIES_COUNT][SWEEP_COUNT];

    uint64_t soak_began_us;
    bool soak_finished;
    json_t *soaks;             /* the `muster` part of each of its runs */
    struct soak_point *points; /* by time */
    int point_count;

    json_t *burn; /* the JSON of `muster burn`; NULL if it left none */
    muster_error burn_failure;
};

/* Keeps a fault or a warning of the doctor, unless that host already has the same finding. */
void acceptance_add_finding(struct acceptance *acceptance, const char *host,
                            const struct doctor_finding *finding, enum accept_phase phase);

/* Both take over the document, which may be NULL. Set the run's `failure` first. */
void accept_run_read(struct accept_run *run, json_t *document);
muster_status acceptance_add_soak(struct acceptance *acceptance, int collective, json_t *document,
                                  muster_error *error);

/* After the last step: tells the counters' rises which GPUs and NICs the steps have used. */
void acceptance_mark_used_parts(struct acceptance *acceptance);

/* Returns NULL unless the run finished and has rows. */
static inline const struct curve *accept_run_curve(const struct accept_run *run)
{
    return run->curves.count > 0 && !*run->failure.text ? run->curves.list : NULL;
}

/* The series of the engine that --engine names. */
static inline enum run_series acceptance_series(const struct acceptance *acceptance)
{
    return acceptance->options.only_nccl ? SERIES_NCCL : SERIES_MUSTER;
}

/* A figure that `muster links` gave before the load, for one kind of link; or 0. */
static inline double acceptance_link_figure(const struct acceptance *acceptance, const char *kind,
                                            const char *key)
{
    const json_t *kinds = json_object_get(acceptance->links[BEFORE_LOAD], "kinds");
    return json_field_number(json_object_get(kinds, kind), key);
}

/* The first run that lists its ranks' devices; or NULL. */
const struct saved_run *acceptance_first_run(const struct acceptance *acceptance);

/* The device of a rank in that run. Its texts are empty if it is not known. */
const struct saved_device *acceptance_device(const struct acceptance *acceptance, int rank);

/* Counts the different GPUs of that host that have run a rank. A NULL host stands for all hosts. */
int acceptance_gpus_used(const struct acceptance *acceptance, const char *host);

/* Whether every rank has its own GPU, so that the figures measure the links between GPUs. */
bool acceptance_measures_links(const struct acceptance *acceptance);

/* Whether the network is AWS's EFA, which only NCCL can use. */
bool acceptance_has_efa(const struct acceptance *acceptance);

/* Whether the hosts are trays that NVLink ought to join. */
bool acceptance_expects_mnnvl(const struct acceptance *acceptance);

/* These count the hosts in one host's NVLink domain, itself included, and in the largest domain. */
int acceptance_domain_size(const struct acceptance *acceptance, const struct host_inventory *host);
int acceptance_largest_domain(const struct acceptance *acceptance);

/* Whether the collectives cross a network of TCP, whose rate depends on the CPUs. */
bool acceptance_crosses_tcp(const struct acceptance *acceptance);

void acceptance_free(struct acceptance *acceptance);

#endif
