/*
 * Typed facts about a run: its transports, fallbacks, stragglers, failovers, wrong data and causes
 * of failure. The engine and the harness make them, the file of -J holds them, and
 * tools/readers/read_json.c reads them back. docs/reference/output.md explains each name.
 */
#ifndef MUSTER_COMMON_RUN_FACT_RUN_FACT_H
#define MUSTER_COMMON_RUN_FACT_RUN_FACT_H

#include "common/record/failover.h"
#include "muster.h"

/* Each kind has its own enum for `subkind`. */
enum fact_kind {
    FACT_TRANSPORT, /* enum transport_kind */
    FACT_FALLBACK,  /* enum fallback_kind */
    FACT_STRAGGLER, /* enum straggler_kind */
    FACT_CAUSE,     /* enum cause_kind */
    FACT_FAILOVER,  /* enum failover_kind */
    FACT_WRONG_DATA /* enum placement, of formats/results.h */
};

/* A way by which a rank is linked to at least one other rank of its group. */
enum transport_kind {
    TRANSPORT_SAME_GPU,
    TRANSPORT_NVLINK,
    TRANSPORT_MNNVL, /* NVLink between hosts */
    TRANSPORT_NVLS,  /* it passed its test */
    TRANSPORT_PCIE,
    TRANSPORT_HOST_MEMORY,
    TRANSPORT_GPUDIRECT_RDMA,
    TRANSPORT_RDMA, /* from and to host memory */
    TRANSPORT_TCP,
    TRANSPORT_KINDS
};

enum fallback_kind {
    /* Between hosts. */
    FALLBACK_NO_RDMA,        /* TCP is used because of this rank */
    FALLBACK_NO_GPUDIRECT,   /* RDMA is used, but this rank's GPU stages in host memory */
    FALLBACK_PORT_DOWN,      /* a NIC of this rank's host is down or faulty */
    FALLBACK_NIC_MISSING,    /* a NIC that NCCL_IB_HCA names cannot be used */
    FALLBACK_POORER_RAILS,   /* its host has fewer or slower rails than the host of `peer` */
    FALLBACK_NO_STANDBY_NIC, /* a standby NIC refuses its GPU's memory, or lacks its mirror */
    FALLBACK_OTHER_NIC,      /* it sends to `peer` by a NIC that is not its own */
    FALLBACK_DISTANT_NIC,    /* its link to `peer`, and maybe others, stage in host memory */
    FALLBACK_BOOTSTRAP_PATH, /* its connection to rank 0 fell silent, and took another path */

    /* Between GPUs. */
    FALLBACK_NVLINKS_DOWN,     /* `value` of its GPU's NVLinks are up, and `count` should be */
    FALLBACK_NOT_IN_FABRIC,    /* its GPU has not joined the NVSwitch fabric */
    FALLBACK_LINK_TEST_FAILED, /* peer memory between it and `peer` failed the pattern test */
    FALLBACK_NO_P2P,           /* its GPU reaches some others through host memory */
    FALLBACK_HIDDEN_GPU,       /* the same, because it cannot see their GPUs */
    FALLBACK_NO_SHM,           /* the network replaces shared memory inside its host */

    FALLBACK_NO_NVLS,          /* NVLS was not set up, though the GPUs might have it */
    FALLBACK_NVLS_TEST_FAILED, /* it was set up, and failed Muster's pattern test */
    FALLBACK_WINDOW_NO_NVLS,   /* a window is not bound to NVLS */
    FALLBACK_WINDOW_STAGED,    /* peers cannot map a registered buffer */

    FALLBACK_NO_MNNVL,           /* no NVLink between hosts, though they have it or were asked to */
    FALLBACK_MNNVL_TEST_FAILED,  /* `count` of its links to other hosts failed Muster's test */
    FALLBACK_OUTSIDE_MNNVL,      /* some hosts share an NVLink domain, but this rank's joins none */
    FALLBACK_SETTING_NOT_MET,    /* such as an algorithm or a number of channels */
    FALLBACK_NO_TOPOLOGY,        /* it could not find out its host's topology, or bind to it */
    FALLBACK_NO_FLIGHT_RECORDER, /* so stragglers and causes are not looked for */
    FALLBACK_KINDS
};

enum straggler_kind {
    STRAGGLER_RANK, /* it arrives `value` microseconds late, in `count` measurements */
    STRAGGLER_LINK, /* from `rank` to `peer`; it takes `value` times as long as the median NIC */
    STRAGGLER_KINDS
};

enum cause_kind {
    CAUSE_DIED,
    CAUSE_FROZEN,
    CAUSE_ABSENT,   /* it never called the operation */
    CAUSE_MISMATCH, /* the ranks' calls do not fit together */
    CAUSE_STUCK,    /* it called the operation, and its GPU or thread makes no progress */
    CAUSE_LINK,     /* it delivers nothing */
    CAUSE_UNKNOWN,  /* too little is known about the rank that others wait for, or there is none */
    CAUSE_NO_RAIL,  /* a network link has lost all its rails, or never connected one */
    CAUSE_KINDS
};

/* Who or what reported the fact. */
enum fact_source {
    SOURCE_MUSTER,      /* only Muster's own code or test observed it */
    SOURCE_HARDWARE,    /* the driver or the hardware reported a fault */
    SOURCE_SETTING,     /* a setting asked for it */
    SOURCE_UNSUPPORTED, /* the system, the job or the build lacks what it needs; nothing failed */
    SOURCE_KINDS
};

/* Plain bytes, so that ranks can exchange it. A fact about several ranks is repeated for each. */
struct run_fact {
    enum fact_kind kind;
    int subkind;
    enum fact_source source;
    bool degrades;  /* the benchmark fails for it, unless it has --allow_degraded */
    bool in_doubt;  /* of a cause: several kinds fit, or only one of its ranks may be at fault */
    unsigned fits;  /* of a cause: a bit for each enum cause_kind that fits, `subkind` included */
    int rank, peer; /* as numbered in the whole job; -1 for none */
    char nic[2 * NIC_NAME_SIZE]; /* empty if not known; several are joined by commas */
    char peer_nic[2 * NIC_NAME_SIZE];
    int driver_error; /* CUDA's code, such as 802; or 0 */
    double value;
    uint64_t count;
    uint64_t unix_us; /* when it was first seen */

    /* For wrong data, `rank` is the first rank that has any, and `count` covers all ranks. */
    uint64_t bytes; /* the row's size */
    char expected[64];
    char found[64];

    muster_error text; /* for people only */
};

/* The JSON key under "muster" that holds a kind, and the name of each subkind. */
struct fact_names {
    const char *key;
    const char *const *subkinds;
    int count;
};

/* Wrong data has no entry: it is part of the rows. */
extern const struct fact_names run_fact_names[FACT_WRONG_DATA];
extern const char *const run_fact_source_names[SOURCE_KINDS];
extern const char *const cause_names[CAUSE_KINDS];
extern const char *const failover_kind_names[];

#endif
