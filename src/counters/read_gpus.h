/* Reading the GPUs' counters and Xids from NVML. Every call may hang with the driver. */
#ifndef MUSTER_COUNTERS_READ_GPUS_H
#define MUSTER_COUNTERS_READ_GPUS_H

#include "counters/counter_table.h"
#include "topology/probe/nvml.h"

struct watched_gpu {
    nvml_device *handle;
    struct counter_part part;
    int first, end;        /* its counters in the table, without those of Xids */
    bool asks_by_function; /* its NVLinks' counters are no fields */
    bool is_lost;
    struct tracked_counter *no_xid; /* never rises, and shows for how long Xids were watched */
};

/* Start from zeros, with the first two fields set. NVML must have been started. */
struct gpu_reader {
    const struct nvml *nvml;
    struct counter_table *table;
    nvml_event_set *events;
    int count;
    struct watched_gpu gpus[TOPOLOGY_MAX_GPUS];
};

/* Adds the counters that a GPU has, and a gap for each group that it lacks. Its links were read. */
void gpu_reader_add(struct gpu_reader *reader, const struct nvml_gpu *found, int index);

/* From now on, counts the Xids of the GPUs that have been added. */
void gpu_reader_listen(struct gpu_reader *reader);

/* Takes the Xids that have arrived. It is cheap, and waits for none. */
void gpu_reader_take_xids(struct gpu_reader *reader);

void gpu_reader_read(struct gpu_reader *reader);
void gpu_reader_close(struct gpu_reader *reader);

#endif
