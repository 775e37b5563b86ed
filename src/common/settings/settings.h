/* The environment variables that the engine reads, each declared once. */
#ifndef MUSTER_COMMON_SETTINGS_SETTINGS_H
#define MUSTER_COMMON_SETTINGS_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/settings/algo_proto_filter.h"

enum fault_kind {
    FAULT_NONE,
    FAULT_CORRUPT,  /* the rank damages one element of every result */
    FAULT_LINK,     /* the rank sends a wrong pattern in the first test of its links */
    FAULT_NVLS,     /* likewise in the test of NVLS */
    FAULT_COMPUTE,  /* in `muster burn`, it flips one bit of a product in every round */
    FAULT_MEMORY,   /* likewise one bit of its memory */
    FAULT_DEVICE,   /* likewise, its device reports an error in the third round */
    FAULT_STALL,    /* it makes no progress in one operation */
    FAULT_SKIP,     /* it skips one operation */
    FAULT_MISMATCH, /* it calls one operation with half the count */
    FAULT_SLOW      /* it is late for every operation */
};

enum log_level { LOG_NONE, LOG_VERSION, LOG_WARN, LOG_INFO, LOG_TRACE };

/* From near to far. As a limit, PCI_LOC allows nothing. */
enum pci_distance { PCI_LOC, PCI_PIX, PCI_PXB, PCI_PHB, PCI_SYS };

/* How far apart two GPUs may be for peer memory. From P2P_PIX on, in pci_distance's order. */
enum p2p_level { P2P_DEFAULT, P2P_LOC, P2P_NVL, P2P_PIX, P2P_PXB, P2P_PHB, P2P_SYS };

/* NCCL's 0, 1 and 2, but with the default first. */
enum feature { FEATURE_AUTO, FEATURE_OFF, FEATURE_ON };

/* NCCL_NET. */
enum net_choice { NET_ANY, NET_IB, NET_SOCKET };

/* NCCL_IB_ADDR_RANGE. */
struct address_range {
    uint8_t version; /* of IP; 0 when unset */
    uint8_t prefix;
    uint8_t bytes[16];
};

/* The settings that may differ between ranks. A text is empty when its variable is unset. */
struct local_settings {
    char socket_ifname[256];
    char ib_hca[1024];
    char host_id[256];
    char debug_file[1024];
    char topo_file[1024];
    char topo_dump_file[1024];
    char record_dir[1024];
    int ignore_affinity;
    int debug;          /* enum log_level */
    int socket_threads; /* -1 to choose */
    int net;            /* enum net_choice */
    int ib_disable;     /* NCCL_NET=Socket sets it too */
    int ib_gid_index;   /* -1 to choose */
    int ib_family;      /* the IP version of RoCE's GID; 0 for either */
    struct address_range ib_range;
    int ib_qps; /* 0 to choose */
    int ib_ece; /* enum feature, like the next two */
    int ib_relaxed_ordering;
    int dma_buf;
    int ib_tc;
    int ib_sl;
    int ib_pkey;    /* an index into the port's table */
    int cross_nic;  /* 0 pairs only the NICs of one rail */
    int ib_timeout; /* an exponent from 0 to 31; see settings_ib_timeout_ns */
    int ib_retry_count;
    int gdr_level;     /* enum pci_distance */
    int no_bonding;    /* NCCL_NET_PLUGIN=none: the loss of any rail ends the job */
    int ports[2];      /* the lowest and highest to listen at; zeros for any */
    int root_anywhere; /* has no variable: the id may have been made in any process */
    uint64_t ignored;  /* a bit for each entry of settings_table that setting_is_ignored */
};

/* The setting behind `ib_disable`, for messages. */
static inline const char *settings_tcp_cause(const struct local_settings *settings)
{
    return settings->net == NET_SOCKET ? "NCCL_NET=Socket" : "NCCL_IB_DISABLE=1";
}

/* One period of NCCL_IB_TIMEOUT in nanoseconds, which times TCP too; 0 means for ever. */
static inline uint64_t settings_ib_timeout_ns(const struct local_settings *settings)
{
    return settings->ib_timeout ? UINT64_C(4096) << settings->ib_timeout : 0;
}

/*
 * Reads the environment. A variable that is unset gets its default, and so does a value that NCCL
 * would ignore too (see setting_is_ignored). Any other bad value is MUSTER_INVALID.
 */
muster_status local_settings_read(struct local_settings *settings, muster_error *error);

/* The settings that all ranks must agree on. Plain numbers, so that ranks can compare them. */
struct settings {
    int p2p_disable;
    int shm_disable;
    int pxn_disable;
    int p2p_level;    /* enum p2p_level */
    int nvls;         /* enum feature */
    int mnnvl;        /* likewise */
    int buffer_bytes; /* 0 when unset, like the next five */
    int min_channels, max_channels;
    int min_ctas, max_ctas;
    int nvls_channels;
    struct selection algorithms;
    struct selection protocols;
    int no_recorder;
    int shrinkable; /* has no variable; see engine/init/shrink.h */
    int fault;      /* enum fault_kind */
    int fault_rank;
    int fault_detail; /* the operation's number, or by how many microseconds it is late */
};

/* Of the two names for each bound, the stricter wins. 0 for no bound. */
static inline int settings_min_channels(const struct settings *settings)
{
    return (int)size_max(settings->min_channels, settings->min_ctas);
}

static inline int settings_max_channels(const struct settings *settings)
{
    const int one = settings->max_channels, other = settings->max_ctas;
    return (int)(one && other ? size_min : size_max)(one, other);
}

enum setting_scope {
    SETTING_SHARED,   /* in struct settings */
    SETTING_LOCAL,    /* in struct local_settings */
    SETTING_LENIENT,  /* likewise, and a bad value leaves the default */
    SETTING_LAUNCHER, /* read only for a rendezvous at a named address */
    SETTING_PRELOAD,  /* only libmuster-nccl reads it */
    SETTING_COUNTERS  /* only the watch of the error counters reads it */
};

struct setting {
    const char *name;
    const char *help;
    enum setting_scope scope;
    size_t offset; /* of its value in the scope's struct */
    size_t size;
    /* Leaves the value alone when it fails. */
    muster_status (*read)(const struct setting *setting, const char *text, void *value,
                          muster_error *error);
    int low; /* of a number */
    int high;
};

/* Ends with an entry whose name is NULL. */
extern const struct setting settings_table[];

/* For an unknown name, the entry that ends the table. */
const struct setting *settings_find(const char *name);

/* MUSTER_INVALID if `text`, which may be NULL, is a bad value for the variable. */
muster_status setting_check(const struct setting *setting, const char *text, muster_error *error);

/* The variable is set, but to something that leaves its default in force. */
bool setting_is_ignored(const struct setting *setting);

/* Whether NCCL reads the leading digits of the variable as a number. */
bool setting_takes_number(const struct setting *setting);

/* Reads the environment for a job of `ranks`. A bad value is MUSTER_INVALID. */
muster_status settings_read(struct settings *settings, int ranks, muster_error *error);

/* The name of a variable in which two ranks differ, or NULL. */
const char *settings_difference(const struct settings *a, const struct settings *b);

#endif
