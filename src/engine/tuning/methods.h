/* The ways to run a collective or a p2p op, and the choice among them. */
#ifndef MUSTER_ENGINE_TUNING_METHODS_H
#define MUSTER_ENGINE_TUNING_METHODS_H

#include "common/exec/work.h"
#include "engine/algorithms/algorithm.h"
#include "engine/tuning/link_model.h"

/* What sets a method's rate. */
enum rate_limit { LIMIT_ISLAND, LIMIT_NIC, LIMIT_HOST_NICS, LIMIT_PROXY, LIMIT_SLOTS };

/* An algorithm, with a way to move its data. */
struct method {
    int algorithm;         /* indices into `algorithms` */
    int pipelined_variant; /* the same, if it has none */
    int data_path;
    enum rate_limit limit;
    double latency_us;
    double us_per_byte; /* beyond those that the latency covers */
    double covered_bytes;
    uint64_t one_shot_bytes; /* up to here a kernel of fixed shape runs it, within the latency */
    uint32_t min_slice;
    uint32_t max_slice;
    bool is_fallback; /* the settings exclude it, but buffers outside windows need it */
};

static inline double methods_time_us(const struct method *method, uint64_t bytes)
{
    const double beyond = (double)bytes - method->covered_bytes;
    return method->latency_us +
           (beyond > 0 && bytes > method->one_shot_bytes ? beyond * method->us_per_byte : 0);
}

enum { MOST_METHODS = 16 };

/* Slices start on whole cache lines, except those of a message too small for that to matter. */
enum { SLICE_ALIGNMENT = 512 };

struct methods {
    struct link_model model;
    struct fifo_sizes sizes;
    int ranks;
    struct selection algorithms;
    struct selection protocols;
    bool multicast; /* every rank has it, and it has passed its test */

    /* Those that the layout, links and settings allow. */
    struct method allowed[COLLECTIVE_COUNT][MOST_METHODS];
    int counts[COLLECTIVE_COUNT];
    bool as_p2p[COLLECTIVE_COUNT];      /* it has no plan across islands */
    struct method p2p[DATA_PATH_COUNT]; /* the prices of a send inside an island */

    const struct plan *plans[ALGORITHM_COUNT]; /* by root; their images are on the device */
};

/* Fills in all but the plans, which choosing needs only for their number of chunks. */
void methods_init(struct methods *methods, const struct link_model *model,
                  const struct layout *layout, const struct settings *settings);

/* Whether the links and the settings leave any method that would use multicast. */
bool methods_want_multicast(const struct methods *methods);

/*
 * For a work's operation, size, type and operator. `windows` says whether the communicator has any,
 * which all ranks agree on; whether the buffers lie in them must not matter, because only their own
 * rank knows. NULL if the settings leave none, and select_algorithm_explain_none then says why.
 */
const struct method *select_algorithm_fastest(const struct methods *methods, bool windows,
                                              const struct work *work);
muster_status select_algorithm_explain_none(const struct methods *methods, bool windows,
                                            const struct work *work, muster_error *error);

/* Such as "two-shot/LL". */
const char *select_algorithm_name(const struct method *method);

/* Set the route, channels and protocol of a work or p2p op, and return the name, or NULL. */
const char *select_algorithm(const struct methods *methods, bool windows, struct work *work);
const char *select_p2p(const struct methods *methods, bool windows, const struct fifo_sizes *link,
                       bool remote, struct p2p_op *op);

/* What the two choices share. */
static inline enum protocol methods_protocol(int path)
{
    return path < DATA_PATH_ZERO_COPY ? (enum protocol)path : PROTOCOL_SIMPLE;
}

void estimate_p2p(struct methods *methods);
double methods_us_per_byte(const struct methods *methods, int path, const struct algo_cost *cost);
uint32_t methods_max_slice(const struct methods *methods, int path, int slots_at_once);
uint32_t methods_channels(const struct methods *methods, uint64_t bytes, uint32_t min_slice);
uint32_t methods_slice(uint64_t bytes, uint32_t channels, uint32_t max_slice);

#endif
