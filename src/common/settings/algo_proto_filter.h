/* NCCL_ALGO and NCCL_PROTO: lists such as "ring;allreduce:^tree", which narrow the choice. */
#ifndef MUSTER_COMMON_SETTINGS_ALGO_PROTO_FILTER_H
#define MUSTER_COMMON_SETTINGS_ALGO_PROTO_FILTER_H

#include <stdbool.h>

#include "common/exec/plan.h"
#include "common/types.h"

enum algorithm_family {
    ALGORITHM_ONE_SHOT,
    ALGORITHM_TWO_SHOT,
    ALGORITHM_RING,
    ALGORITHM_TREE,
    ALGORITHM_HIERARCHICAL,
    ALGORITHM_NVLS,
    ALGORITHM_RAIL_RINGS,
    ALGORITHM_NVLS_TREE,
    ALGORITHM_FAMILIES
};

/* By operation, with a bit for each family or protocol. All zeros leaves the choice open. */
struct selection {
    uint8_t banned[OPERATION_COUNT];
    uint8_t named[OPERATION_COUNT]; /* a choice that runs only on request must be named */
    bool own_list[OPERATION_COUNT]; /* the list had the operation's name as a prefix */
};

/* `name` is the variable's name. Both leave `selection` unchanged when they fail. */
muster_status selection_read_algorithms(const char *name, const char *text,
                                        struct selection *selection, muster_error *error);
muster_status selection_read_protocols(const char *name, const char *text,
                                       struct selection *selection, muster_error *error);

static inline bool selection_allows(const struct selection *selection, enum operation operation,
                                    int choice)
{
    return !(selection->banned[operation] >> choice & 1);
}

static inline bool selection_names(const struct selection *selection, enum operation operation,
                                   int choice)
{
    return selection->named[operation] >> choice & 1;
}

/* NVLS works inside one island and NVLSTree across several, so a list that names one allows both.
 */
enum { NVLS_FAMILIES = 1 << ALGORITHM_NVLS | 1 << ALGORITHM_NVLS_TREE };

static inline bool selection_names_nvls(const struct selection *selection, enum operation operation)
{
    return selection->named[operation] & NVLS_FAMILIES;
}

/* Whether the list of any collective names the choice. */
bool selection_ever_names(const struct selection *selection, int choice);

#endif
