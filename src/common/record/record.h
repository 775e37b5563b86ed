/*
 * The layout of a flight record: a file that one rank of one communicator keeps mapped.
 *
 * Users keep these files, so a change of the layout needs a new version, and a migration in
 * record_upgrade.c. What a diagnosis needs most comes first, because a file may be cut short. Times
 * are clock_now() of the rank's host, and numbers have that host's byte order.
 *
 * Each part has one writer, and other threads and processes read it meanwhile. So all parts are
 * whole words, and are copied with RECORD_PUT and RECORD_GET.
 */
#ifndef MUSTER_COMMON_RECORD_RECORD_H
#define MUSTER_COMMON_RECORD_RECORD_H

#include <stdatomic.h>
#include <string.h>

#include "common/exec/executor_status.h"
#include "common/hash.h"
#include "common/record/failover.h"
#include "common/types.h"

#define RECORD_MAGIC "MUSTERFR"

enum {
    RECORD_VERSION = 2,
    RECORD_MAX_RANKS = 16384,
    RECORD_METHODS = 32,
    RECORD_NICS = 32,
    RECORD_OUTAGES = 8,
    RECORD_FAILOVERS = 16,
    RECORD_SAMPLES = 2048,
    RECORD_LIVENESS_RANGES = 128,
    RECORD_CONNECTIONS = 512,
    RECORD_SIZE_CLASSES = 40
};

/* Values for what NCCL does not tell its profiler plug-in. */
enum {
    RECORD_NO_DEVICE = -2,
    RECORD_NO_JOB_RANK = UINT16_MAX,
    RECORD_ANY_PEER = UINT16_MAX,
    AWAIT_CONNECT = AWAIT_EXIT_BARRIER + 1 /* the call is blocked while NCCL connects the ranks */
};

enum record_flag {
    /* The profiler plug-in writes it. It has no failure, no operators and no table of ranks. */
    RECORD_FROM_NCCL = 1,

    /* `ranks` is only a capacity, and the bytes of a call that has shards are one shard's. */
    RECORD_RANKS_UNKNOWN = 2
};

/* Who and where a rank is. */
struct record_rank_info {
    char host[64];
    uint64_t pid_namespace; /* from host_pid_namespace */
    uint64_t process;       /* from host_process_hash */
    int32_t pid;
    int16_t device;
    uint16_t job_rank; /* before any split, which is how users know it */
};

/* The first bytes of the file. They never change. */
struct record_head {
    char magic[8];
    uint32_t version;
    uint32_t bytes; /* from record_size */
    uint64_t job;   /* the same for the ranks of one communicator */
    uint32_t rank;
    uint32_t ranks;
    uint64_t timeout_ns;
    uint64_t opened_ns;
    uint64_t opened_unix_s;

    /* How far its clock is ahead of the job's rank 0, modulo 2^64; with NCCL, of the wall clock. */
    uint64_t ahead_ns;
    struct record_rank_info rank_info;
    uint32_t flags;
    uint32_t hosts; /* of the communicator; 0 if not known */
    char gpu[48];   /* the model, as CUDA names it; may be empty */
    char name[48];  /* that the program has given to the communicator; may be empty */
};

static inline bool record_is_from_nccl(const struct record_head *head)
{
    return head->flags & RECORD_FROM_NCCL;
}

/* The first failure that the rank met or was told of. It ends the record. */
struct record_failure {
    uint64_t at_ns; /* 0 for none */
    uint64_t status;
    char text[256];
};

/* What the monitor thread updates. */
struct record_heartbeat {
    uint64_t beat_ns;
    uint64_t paused_ns;  /* how long the process did not run, just before its failure */
    uint64_t gpu_silent; /* the GPU did not answer when it was last asked for its timestamps */
    struct record_rank_info awaited_elsewhere; /* in another communicator; or zeros */
    uint64_t closed_ns; /* with NCCL: the program has closed the communicator, or called exit */
};

/* What a channel waits for. */
struct record_wait {
    uint64_t number; /* 0 if nothing */
    uint64_t since_ns;
    uint64_t seen_ns;
    uint16_t step;
    uint16_t peer;
    uint8_t operation;
    uint8_t awaited;
    uint8_t expired;
    uint8_t mismatch;
};

/* What the rank has sent by one NIC. */
struct record_nic {
    char name[NIC_NAME_SIZE]; /* empty until it is used */
    uint64_t bytes;
    uint64_t unacked_ns; /* time in which the far kernel or NIC had not acknowledged data */
    uint64_t busy_ns;    /* the part of that time in which the network itself delayed the data */

    /* The far end of the NIC pair that was busy for longest. */
    uint64_t peer;
    char peer_nic[NIC_NAME_SIZE];
};

/* The data that a rank has given to one NIC and taken from it. No record holds this. */
struct nic_bytes {
    char name[NIC_NAME_SIZE];
    uint64_t sent;
    uint64_t received;
};

static inline bool nic_bytes_has_traffic(const struct nic_bytes nics[RECORD_NICS], const char *name)
{
    for (const struct nic_bytes *nic = nics; nic < nics + RECORD_NICS; nic++)
        if ((nic->sent || nic->received) && strncmp(nic->name, name, sizeof nic->name) == 0)
            return true;
    return false;
}

/* A network link that delivers nothing. */
struct record_outage {
    uint64_t silent_ns; /* 0 for none */
    uint32_t peer;
    uint32_t given_up;
    char nics[64]; /* of its silent NIC pairs, with commas */
    char peer_nics[64];
    char cause[64];
};

struct record_network {
    uint64_t written_ns; /* when the proxy last wrote here */
    uint64_t active_ns;  /* time in which a large amount of data was under way */
    uint64_t samples;
    uint64_t failovers;
    struct record_outage outages[RECORD_OUTAGES];
    struct record_nic nics[RECORD_NICS];
};

/* The bytes that a NIC was given in a span of time. */
struct record_sample {
    uint64_t end_ns;
    uint64_t bytes;
    uint32_t span_ns;
    uint32_t nic;
};

/* The state of a rank in a postmortem. A later value overrides an earlier value. */
enum liveness {
    LIVENESS_UNKNOWN,
    LIVENESS_UNREACHABLE,
    LIVENESS_RECORD_ENDS, /* only muster analyze finds this */
    LIVENESS_SILENT,      /* its host answers, but the rank does not */
    LIVENESS_GONE,
    LIVENESS_RUNNING,
    LIVENESS_STOPPED,
    LIVENESS_CLOSED, /* it has closed the communicator; only muster analyze finds this */
    LIVENESS_KINDS
};

/* Consecutive ranks that were found in the same state. */
struct liveness_range {
    uint16_t first;
    uint16_t count; /* 0 for an unused entry */
    uint32_t liveness;
};

/* The network steps of one of NCCL's connections, modulo 2^32. An unused entry is all zeros. */
struct record_connection {
    uint32_t sent;
    uint32_t posted; /* receives */
    uint32_t arrived;
    uint16_t peer;
    uint8_t channel;
    uint8_t is_p2p;
};

/* The sends and receives that the rank has called with one peer; with NCCL, that it has started. */
struct record_messages {
    uint32_t sends;
    uint32_t receives;
};

enum call_flag {
    CALL_CAPTURED = 1, /* into a graph */
    CALL_GROUPED = 2,  /* submitted together with the call before it */
    CALL_UNTIMED = 4 /* NCCL does not report its kernel, so it starts and ends when it is called */
};

/* One operation. A group's sends and receives are one operation, with the sum of their bytes. */
struct record_call {
    uint64_t number;
    uint64_t collectives; /* how many so far, including this one */
    uint64_t history;     /* a hash of the arguments of all those collectives */
    uint64_t bytes;
    uint64_t called_ns; /* 0 in host memory, where it starts at once */
    uint16_t root;
    uint8_t operation;
    uint8_t type;
    uint8_t op;
    uint8_t method;
    uint8_t flags;
    uint8_t unused;
    uint64_t check; /* see record_call_checksum */
};

struct record_method {
    char name[32];
};

struct record_front {
    struct record_head head;
    struct record_failure failure;
    struct record_heartbeat heartbeat;
    uint64_t calls;
    uint64_t collectives;
    struct record_wait waits[MAX_CHANNELS];
    struct record_network network;
    struct record_method methods[RECORD_METHODS];
    struct liveness_range liveness[RECORD_LIVENESS_RANGES];
    struct record_connection connections[RECORD_CONNECTIONS];
};

/* The operations of one kind and size class that have ended. */
struct record_total {
    uint64_t count;
    uint64_t bytes;
    uint64_t ns;
    uint64_t fastest_bytes; /* these two are of the operation with the highest rate */
    uint64_t fastest_ns;
};

/* Sums since the record was opened. Size class n holds sizes above 2^(n-1), up to 2^n bytes. */
struct record_totals {
    uint64_t through; /* the last operation that has been added, or was missed */
    uint64_t first_start_ns, last_end_ns;
    struct record_total of[OPERATION_COUNT][RECORD_SIZE_CLASSES];
};

/* In the rings, item n lies at n modulo their length. */
struct record {
    struct record_front front;
    struct record_totals totals;
    struct timestamp timestamps[TIMESTAMP_COUNT];
    struct record_call calls[TIMESTAMP_COUNT];
    struct failover failovers[RECORD_FAILOVERS];
    struct record_sample samples[RECORD_SAMPLES];
    struct record_messages messages[]; /* by rank; record_rank_infos follows it */
};

static inline size_t record_size(const struct record_head *head)
{
    const size_t rank_info = record_is_from_nccl(head) ? 0 : sizeof(struct record_rank_info);
    return sizeof(struct record) + head->ranks * (sizeof(struct record_messages) + rank_info);
}

/* By rank. Only the engine's records have this table. */
static inline struct record_rank_info *record_rank_infos(const struct record *record)
{
    return (struct record_rank_info *)&record->messages[record->front.head.ranks];
}

static inline void record_put(void *place, const void *value, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof(uint64_t); i++) {
        uint64_t word;
        memcpy(&word, (const char *)value + i * sizeof word, sizeof word);
        atomic_store_explicit((_Atomic uint64_t *)place + i, word, memory_order_relaxed);
    }
}

static inline void record_get(void *value, const void *place, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof(uint64_t); i++) {
        const uint64_t word =
            atomic_load_explicit((const _Atomic uint64_t *)place + i, memory_order_relaxed);
        memcpy((char *)value + i * sizeof word, &word, sizeof word);
    }
}

#define RECORD_PUT(place, ...)                         \
    do {                                               \
        const __typeof__(place) value_ = __VA_ARGS__;  \
        record_put(&(place), &value_, sizeof(value_)); \
    } while (0)

#define RECORD_GET(value, place) record_get(&(value), &(place), sizeof(value))

static inline uint64_t record_word(const uint64_t *place)
{
    return atomic_load_explicit((const _Atomic uint64_t *)place, memory_order_relaxed);
}

/* Detects a call that was damaged, or was read while it was overwritten. */
static inline uint64_t record_call_checksum(const struct record_call *call)
{
    uint64_t hash = 1;
    for (size_t at = 0; at < offsetof(struct record_call, check); at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, (const char *)call + at, sizeof word);
        hash = hash_word(hash, word);
    }
    return hash;
}

bool record_call_is_valid(const struct record_call *call);

/* An operation and its times, which are 0 until it has started or ended. */
struct record_op {
    struct record_call call;
    uint64_t start_ns;
    uint64_t end_ns;
};

/* False if the record does not hold that operation. Times after a failure are left out. */
bool record_get_op(const struct record *record, uint64_t number, struct record_op *op_entry);

/*
 * Adds the operations that have ended since the last call to the totals, in their order. Only one
 * thread may call it. It misses the operations that have left the ring meanwhile.
 */
void record_update_totals(struct record *record);

/* `liveness` is by rank. If the ranges are too few, the last ranks stay unknown. */
void record_pack_liveness(struct liveness_range ranges[RECORD_LIVENESS_RANGES],
                          const uint8_t *liveness, uint32_t ranks);

/* Makes any bytes safe to use as a record_front: ends its texts, and drops values out of range. */
void record_sanitize_front(struct record_front *front);

/* Likewise for a text of `size` bytes. */
void record_sanitize_text(char *text, size_t size);

#endif
