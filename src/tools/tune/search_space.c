/* The values of each knob, by engine, collective and job. */
#include "tools/tune/search_space.h"

#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "engine/algorithms/algorithm.h"

enum { NCCL_WITH_NVLS = 21700, NCCL_WITH_NVLS_TREE = 21800 };
enum { NCCL_WITH_PAT = 22300, NCCL_WITH_PREFIXES = 22400 };

const char *const knob_names[KNOBS] = {"algorithm", "protocol", "channels", "buffer_size",
                                       "queue_pairs"};

const char *const tuned_variables[] = {"NCCL_ALGO",
                                       "NCCL_PROTO",
                                       "NCCL_MIN_NCHANNELS",
                                       "NCCL_MAX_NCHANNELS",
                                       "NCCL_MIN_CTAS",
                                       "NCCL_MAX_CTAS",
                                       "NCCL_BUFFSIZE",
                                       "NCCL_IB_QPS_PER_CONNECTION",
                                       NULL};

static const char *const prefixes[COLLECTIVE_COUNT] = {
    [OPERATION_ALL_REDUCE] = "allreduce",
    [OPERATION_ALL_GATHER] = "allgather",
    [OPERATION_REDUCE_SCATTER] = "reducescatter",
    [OPERATION_ALLTOALL] = "alltoall",
    [OPERATION_BROADCAST] = "broadcast",
    [OPERATION_REDUCE] = "reduce",
    [OPERATION_GATHER] = "gather",
    [OPERATION_SCATTER] = "scatter",
};

/* Adds a value, unless the user has it already. */
static void add_value(struct knob_range *range, const char *value)
{
    bool differs = false;
    for (int i = 0; i < VARIABLES_OF_A_KNOB && range->names[i]; i++) {
        const char *present = parse_environment(range->names[i]);
        differs |= strcmp(present ? present : "", value) != 0;
    }
    if (differs && range->count < MAX_VALUES)
        snprintf(range->values[range->count++], ENV_VALUE_SIZE, "%s", value);
}

static void add_number(struct knob_range *range, unsigned long long number)
{
    char text[24];
    snprintf(text, sizeof text, "%llu", number);
    add_value(range, text);
}

/* Other collectives keep what they have: a later entry overrides an earlier one for its own. */
static void add_word(struct knob_range *range, enum operation operation,
                     const struct tuned_job *job, const char *word)
{
    const char *present = parse_environment(range->names[0]);
    char text[ENV_VALUE_SIZE];
    if (job->nccl_version && job->nccl_version < NCCL_WITH_PREFIXES)
        snprintf(text, sizeof text, "%s", word);
    else
        snprintf(text, sizeof text, "%s%s%s:%s", present ? present : "", present ? ";" : "",
                 prefixes[operation], word);
    add_value(range, text);
}

/* Why a list such as NCCL_ALGO cannot be tuned, or NULL. */
static const char *why_list_is_not_tuned(const char *name, enum operation operation,
                                         const struct tuned_job *job)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789,;:^-_ ";
    const char *present = parse_environment(name);
    const bool by_messages = operation == OPERATION_ALLTOALL || operation == OPERATION_GATHER ||
                             operation == OPERATION_SCATTER;
    if (operation == OPERATION_P2P || (job->nccl_version && by_messages))
        return "the collective is made of sends and receives";
    if (present && (strlen(present) > ENV_VALUE_SIZE - 32 || present[strspn(present, plain)]))
        return "its present value is too long or too odd to add to";
    return NULL;
}

static void add_nccl_algorithms(struct knob_range *range, enum operation operation,
                                const struct tuned_job *job)
{
    const bool all_reduce = operation == OPERATION_ALL_REDUCE;
    if (operation >= OPERATION_BROADCAST)
        return;
    add_word(range, operation, job, "Ring");
    if (all_reduce)
        add_word(range, operation, job, "Tree");
    if (job->nccl_version >= NCCL_WITH_NVLS && !job->max_channels)
        add_word(range, operation, job, "NVLS");
    if (job->several_hosts && all_reduce && job->nccl_version >= NCCL_WITH_NVLS_TREE)
        add_word(range, operation, job, "NVLSTree");
    if (job->several_hosts && !all_reduce && job->nccl_version >= NCCL_WITH_PAT)
        add_word(range, operation, job, "PAT");
}

static bool muster_has(enum operation operation, enum algorithm_family family)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        if (algorithms[i]->operation == operation && algorithms[i]->family == family)
            return true;
    return false;
}

/* The engine itself refuses algorithms that do not suit the job's links, and says why. */
static void add_muster_algorithms(struct knob_range *range, enum operation operation,
                                  const struct tuned_job *job)
{
    static const char *const words[ALGORITHM_FAMILIES] = {
        [ALGORITHM_ONE_SHOT] = "one-shot", [ALGORITHM_TWO_SHOT] = "two-shot",
        [ALGORITHM_RING] = "Ring",         [ALGORITHM_TREE] = "Tree",
        [ALGORITHM_NVLS] = "NVLS",         [ALGORITHM_HIERARCHICAL] = "hierarchical",
        [ALGORITHM_NVLS_TREE] = "NVLSTree"};
    for (enum algorithm_family family = 0; family < ALGORITHM_FAMILIES; family++) {
        const bool needs_hosts = family == ALGORITHM_HIERARCHICAL ||
                                 (family == ALGORITHM_TREE && operation != OPERATION_ALL_REDUCE);
        const bool possible = NVLS_FAMILIES >> family & 1
                                  ? job->on_gpu && (family == ALGORITHM_NVLS || job->several_hosts)
                                  : job->several_hosts || !needs_hosts;
        if (possible && words[family] && muster_has(operation, family))
            add_word(range, operation, job, words[family]);
    }
    /* Across hosts, Ring is a ring on every rail. */
    if (job->several_hosts && muster_has(operation, ALGORITHM_RAIL_RINGS))
        add_word(range, operation, job, "single-ring");
}

/* Each of these returns why the knob is not tuned, or NULL. */

static const char *list_algorithms(struct knob_range *range, enum operation operation,
                                   const struct tuned_job *job)
{
    range->names[0] = "NCCL_ALGO";
    const char *reason = why_list_is_not_tuned(range->names[0], operation, job);
    if (reason)
        return reason;
    add_value(range, "");
    if (job->nccl_version)
        add_nccl_algorithms(range, operation, job);
    else
        add_muster_algorithms(range, operation, job);
    return range->count ? NULL : "the engine has only one";
}

/*
 * NCCL obeys a request for LL128 where that corrupts data, perhaps too rarely for a test to show.
 * So LL128 is never named, and never allowed by a list with ^ or by unsetting the user's value.
 */
static const char *list_protocols(struct knob_range *range, enum operation operation,
                                  const struct tuned_job *job)
{
    range->names[0] = "NCCL_PROTO";
    const char *reason = why_list_is_not_tuned(range->names[0], operation, job);
    if (reason)
        return reason;
    if (job->efa)
        return "on EFA, setting NCCL_PROTO turns off the plug-in's choice of what is safe";
    if (!job->nccl_version)
        add_value(range, "");
    add_word(range, operation, job, "Simple");
    add_word(range, operation, job, "LL");
    if (job->on_gpu)
        add_word(range, operation, job, job->nccl_version ? "LL,Simple" : "LL128");
    return NULL;
}

static const char *list_channels(struct knob_range *range, const struct tuned_job *job)
{
    static const char *const overriding[] = {"NCCL_MIN_CTAS", "NCCL_MAX_CTAS"};
    int names = 0;
    range->names[names++] = "NCCL_MIN_NCHANNELS";
    range->names[names++] = "NCCL_MAX_NCHANNELS";
    for (size_t i = 0; i < COUNT_OF(overriding); i++)
        if (parse_environment(overriding[i]))
            range->names[names++] = overriding[i];
    if (!job->on_gpu)
        return "the ranks are not on GPUs";
    add_value(range, "");
    /* Blocks that do not all fit on a shared GPU wait for each other for ever. */
    for (int channels = 64; channels >= 2; channels /= 2)
        if (!job->max_channels || channels <= job->max_channels)
            add_number(range, (uint64_t)channels);
    return range->count ? NULL : "a rank's share of the GPU holds only one";
}

static const char *list_buffer_sizes(struct knob_range *range, const struct tuned_job *job)
{
    /* NCCL's default is 4 MiB. */
    static const uint64_t nccl[] = {MIB, 2 * MIB, 8 * MIB, 16 * MIB};
    static const uint64_t muster[COUNT_OF(nccl)] = {64 * KIB, 256 * KIB, MIB, 2 * MIB};
    range->names[0] = "NCCL_BUFFSIZE";
    add_value(range, "");
    for (size_t i = 0; i < COUNT_OF(nccl); i++)
        add_number(range, job->nccl_version ? nccl[i] : muster[i]);
    return NULL;
}

static const char *list_queue_pairs(struct knob_range *range, const struct tuned_job *job)
{
    range->names[0] = "NCCL_IB_QPS_PER_CONNECTION";
    if (!job->rdma)
        return "no link uses RDMA";
    add_value(range, "");
    for (uint64_t pairs = 2; pairs <= 8; pairs *= 2)
        add_number(range, pairs);
    return NULL;
}

void search_space_init(struct search_space *space, enum operation operation,
                       const struct tuned_job *job)
{
    struct knob_range *knobs = space->knobs;
    memset(space, 0, sizeof *space);
    knobs[KNOB_ALGORITHM].not_tuned_reason =
        list_algorithms(&knobs[KNOB_ALGORITHM], operation, job);
    knobs[KNOB_PROTOCOL].not_tuned_reason = list_protocols(&knobs[KNOB_PROTOCOL], operation, job);
    knobs[KNOB_CHANNELS].not_tuned_reason = list_channels(&knobs[KNOB_CHANNELS], job);
    knobs[KNOB_BUFFER].not_tuned_reason = list_buffer_sizes(&knobs[KNOB_BUFFER], job);
    knobs[KNOB_QUEUE_PAIRS].not_tuned_reason = list_queue_pairs(&knobs[KNOB_QUEUE_PAIRS], job);
}

struct env_changes search_space_variables(const struct search_space *space,
                                          struct knob_choice choice)
{
    struct env_changes variables = {0};
    for (enum knob knob = 0; knob < KNOBS; knob++) {
        const struct knob_range *range = &space->knobs[knob];
        for (int i = 0; choice.values[knob] && i < VARIABLES_OF_A_KNOB && range->names[i]; i++) {
            struct env_variable *variable = &variables.list[variables.count++];
            variable->name = range->names[i];
            memcpy(variable->value, range->values[choice.values[knob] - 1], ENV_VALUE_SIZE);
        }
    }
    return variables;
}

muster_error search_space_choice_text(const struct search_space *space, struct knob_choice choice)
{
    const struct env_changes variables = search_space_variables(space, choice);
    muster_error line = {"the baseline"};
    for (int i = 0; i < variables.count; i++) {
        const struct env_variable *variable = &variables.list[i];
        error_format(&line, "%s%s%s%s%s", i ? line.text : "", i ? " " : "", variable->name,
                     *variable->value ? "=" : " unset", variable->value);
    }
    return line;
}
