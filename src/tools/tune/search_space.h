/* Which settings are worth a try, and the variables that make them. */
#ifndef MUSTER_TOOLS_TUNE_SEARCH_SPACE_H
#define MUSTER_TOOLS_TUNE_SEARCH_SPACE_H

#include "common/types.h"
#include "launch/child_process.h"
#include "tools/tune/search.h"

/* What a run of the baseline has shown. Plain numbers, which process 0 hands to the others. */
struct tuned_job {
    int32_t nccl_version; /* as 22707; 0 for Muster */
    int16_t ranks;
    int16_t max_channels; /* that fit, where NCCL's ranks share a GPU; otherwise 0 */
    bool on_gpu;
    bool several_hosts;
    bool rdma;
    bool efa; /* AWS's network may carry NCCL's traffic */
};

enum { VARIABLES_OF_A_KNOB = 4 };

_Static_assert(KNOBS - 1 + VARIABLES_OF_A_KNOB <= MAX_ENV_CHANGES,
               "only the channels have several");

struct knob_range {
    const char *not_tuned_reason; /* why it has no values */
    int count;
    char values[MAX_VALUES][ENV_VALUE_SIZE];
    const char *names[VARIABLES_OF_A_KNOB]; /* all take the same value */
};

struct search_space {
    struct knob_range knobs[KNOBS];
};

extern const char *const knob_names[KNOBS];

/* The variables that make the baseline, up to a NULL. */
extern const char *const tuned_variables[];

/* Reads the environment. `operation` is OPERATION_P2P for sends and receives. */
void search_space_init(struct search_space *space, enum operation operation,
                       const struct tuned_job *job);

struct env_changes search_space_variables(const struct search_space *space,
                                          struct knob_choice choice);

/* A choice in one line, for people. */
muster_error search_space_choice_text(const struct search_space *space, struct knob_choice choice);

#endif
