/* The methods that a job may use, each with its cost. select_algorithm.h chooses among them. */
#ifndef MUSTER_ENGINE_TUNING_METHODS_H
#define MUSTER_ENGINE_TUNING_METHODS_H

#include "common/exec/work.h"
#include "engine/algorithms/algorithm.h"
#include "engine/tuning/link_model.h"

/* What sets a method's rate. */
enum rate_limit { LIMIT_ISLAND, LIMIT_NIC, LIMIT_HOST_NICS, LIMIT_PROXY, LIMIT_SLOTS };

/* An algorithm, with a data path. */
struct method {
    int algorithm;         /* an index into `algorithms` */
    int pipelined_variant; /* equals `algorithm` if there is none */
    int data_path;
    enum rate_limit limit;
    double latency_us;
    double us_per_byte; /* beyond those that the latency covers */
    double covered_bytes;
    uint64_t one_shot_bytes; /* up to here the one-shot kernel runs it, at the following rate */
    double one_shot_us_per_byte;
    uint32_t max_channels;
    uint32_t min_slice;
    uint32_t max_slice;
    bool is_fallback; /* the settings exclude it, but buffers outside windows need it */
};

static inline double methods_time_us(const struct method *method, uint64_t bytes)
{
    if (bytes <= method->one_shot_bytes)
        return method->latency_us + (double)bytes * method->one_shot_us_per_byte;
    const double beyond = (double)bytes - method->covered_bytes;
    return method->latency_us + (beyond > 0 ? beyond * method->us_per_byte : 0);
}

struct methods {
    struct link_model model;
    struct fifo_sizes sizes;
    int ranks;
    struct selection algorithms;
    struct selection protocols;
    int rails;
    uint32_t scratch_slots; /* of each channel */
    uint32_t scratch_slot_bytes;
    bool multicast;       /* every rank has it, with scratch, and it has passed its test */
    bool windows_unbound; /* there are windows, but multicast reaches none of them */

    /*
     * The methods that the layout, the links and the settings allow, by collective. Each pair of an
     * algorithm and a data path comes at most once.
     */
    struct method allowed[ALGORITHM_COUNT * DATA_PATH_COUNT];
    int starts[COLLECTIVE_COUNT + 1];
    bool as_p2p[COLLECTIVE_COUNT];                  /* it has no plan across islands */
    struct method direct_alltoall[BASIC_PROTOCOLS]; /* its costs as sends across islands */
    struct fifo_sizes shard_sizes;                  /* of the links that those sends take */
    struct method p2p[DATA_PATH_COUNT];             /* the costs of a send inside an island */
    struct fifo_sizes p2p_sizes; /* of the link to a neighbour, which those costs are for */
    uint64_t max_ll_bytes;       /* the longest such send that LL may carry */

    const struct plan *plans[ALGORITHM_COUNT]; /* by root; their images are on the device */
};

/* Fills in everything except the plans. */
void methods_init(struct methods *methods, const struct link_model *model,
                  const struct layout *layout, const struct settings *settings);

/* Whether the links and the settings leave any method that would use multicast. */
bool methods_want_multicast(const struct methods *methods);

/* Whether they leave a method of this algorithm, or of any algorithm of this family. */
bool methods_use(const struct methods *methods, const struct algorithm *algorithm);
bool methods_use_family(const struct methods *methods, enum algorithm_family family);

/* Helpers of select_algorithm.c and select_p2p.c. */
static inline enum protocol methods_protocol(int path)
{
    return path < DATA_PATH_ZERO_COPY ? (enum protocol)path : PROTOCOL_SIMPLE;
}

static inline bool methods_is_zero_copy(int path)
{
    return path == DATA_PATH_ZERO_COPY || path == DATA_PATH_MULTICAST;
}

double methods_us_per_byte(const struct methods *methods, const struct fifo_sizes *sizes, int path,
                           const struct algo_cost *cost);
uint64_t methods_align(uint64_t bytes);
uint32_t methods_channels(uint32_t most, uint64_t bytes, uint32_t min_slice);
uint32_t methods_slice(uint64_t bytes, uint32_t channels, uint32_t max_slice);

#endif
