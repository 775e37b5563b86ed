/* The costs and the FIFO sizes of each class of link. All is pure, so all ranks decide alike. */
#ifndef MUSTER_ENGINE_TUNING_LINK_MODEL_H
#define MUSTER_ENGINE_TUNING_LINK_MODEL_H

#include "common/exec/fifo_link.h"
#include "common/settings/settings.h"
#include "transport/net/network.h"
#include "transport/p2p/link_map.h"

/*
 * A data path is a protocol through the FIFOs, zero-copy through peers' buffers, multicast on their
 * buffers, or multicast on scratch.
 */
enum {
    DATA_PATH_LL128 = PROTOCOL_LL128,
    DATA_PATH_ZERO_COPY,
    DATA_PATH_MULTICAST,
    DATA_PATH_SCRATCH,
    DATA_PATH_COUNT
};

struct data_path_model {
    double hop_us;
    double gbps;         /* what a rank can send round the ring, in GB/s; 0 where not allowed */
    uint32_t min_slice;  /* below this, another channel costs more than it gains */
    uint32_t step_bytes; /* the most that a channel has under way: over all links, or per buffer */
    double covered_rounds; /* how many rounds of slices the hops' time already includes */
    double pass_overhead;  /* extra time of passes over its own buffers, as a fraction */

    /* For the kernels of fixed shape. Both are 0 where they have not been measured. */
    uint32_t fixed_slice;  /* a round of such slices takes little more than the hops' time */
    double fixed_saves_us; /* against the general kernel, in a plan of two hops */
};

/* Between islands, where every data path sends by a protocol. */
struct net_model {
    double hop_us[PROTOCOL_COUNT];
    double gbps[PROTOCOL_COUNT]; /* what one rank can send; 0 where the protocol is not allowed */
    double host_gbps;            /* what all ranks of an island can send together */
    double slot_us;              /* what a rank's proxy spends on each slot */
    double cross_rail_penalty;   /* the extra time for data between two rails, as a fraction */
    uint32_t channels;           /* that keep a NIC busy */
    uint32_t slot_bytes;         /* 0 in a job without a network */
    uint32_t budget_bytes;       /* a rank's budget for the Simple slots of one p2p traffic class */
};

struct link_model {
    struct net_model net;
    struct data_path_model paths[DATA_PATH_COUNT];
    double local_gbps; /* what one rank can read plus write in its own buffers */
    double sm_gbps;    /* what one channel can read plus write; 0 if that sets no limit */
    double overlap; /* the part of an interleaved plan's extra copies that the links' time hides */
    double fan_out; /* the factor on a path's rate when every rank sends to every other */
    uint32_t channels;
    uint32_t multicast_channels; /* at most `channels`, like the next */
    uint32_t scratch_channels;
    uint32_t min_channels;       /* that the user asked for */
    uint32_t budget_bytes;       /* a rank's budget for the Simple slots of one traffic class */
    uint32_t min_p2p_slot_bytes; /* for Simple; links for p2p ops give up channels to keep it */
    uint32_t ll_slot_bytes;
    uint32_t ll128_slot_bytes;     /* 0 unless it is asked for, and safe */
    uint32_t requested_slot_bytes; /* for Simple, from NCCL_BUFFSIZE; 0 to choose */
    uint32_t step_scale; /* the factor by which steps have grown, because channels are few */
    bool bulk_loads;
    bool in_host_memory;
    bool may_be_compact;
    bool is_compact; /* the NICs set the rate of every collective, so smaller FIFOs will do */
};

/* How the ranks share the GPUs. */
struct gpu_sharing {
    int ranks_per_gpu; /* the most ranks on one GPU */
    int blocks;        /* the fewest SMs that any rank has to itself */
};

/* A job takes the class of its worst link, and the rates of its slowest. */
struct link_model link_model_for(const struct link_map *map, struct gpu_sharing gpu_sharing,
                                 const struct settings *settings);

/* What Simple gets of the link between two ranks on different GPUs of an island, in GB/s. */
double link_model_pair_gbps(const struct link_map *map, int rank, int peer);

/* For a job of several islands. */
void link_model_add_network(struct link_model *model, const struct layout *layout, bool on_gpu,
                            const struct network_facts *facts);

/* The FIFO sizes of the collective traffic class, for all links but those of the next function. */
struct fifo_sizes link_model_collective_fifos(const struct link_model *model,
                                              const struct layout *layout);

/* For the links along a rail that only the two-phase alltoall uses. They are never larger. */
struct fifo_sizes link_model_rail_fifos(const struct link_model *model,
                                        const struct layout *layout);

/* The size of a slot of scratch, if each channel has so many. */
uint32_t link_model_scratch_slot(const struct link_model *model, const struct layout *layout,
                                 uint32_t slots);

/*
 * The sizes of a p2p traffic class: for local ranks that lie `distance` apart in an island of
 * `island_size`, and for ranks of two islands that lie `distance` apart in the job.
 */
struct fifo_sizes link_model_island_fifos(const struct link_model *model,
                                          const struct layout *layout,
                                          enum traffic_class traffic_class, int distance,
                                          int island_size);
struct fifo_sizes link_model_network_fifos(const struct link_model *model,
                                           const struct layout *layout,
                                           enum traffic_class traffic_class, int distance);

#endif
