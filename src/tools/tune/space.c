/* The values of each knob, by engine, collective and job. */
#include "tools/tune/space.h"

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
static void offer(struct knob_range *range, const char *value)
{
    bool differs = false;
    for (int i = 0; i < VARIABLES_OF_A_KNOB && range->names[i]; i++) {
        const char *present = parse_environment(range->names[i]);
        differs |= strcmp(present ? present : "", value) != 0;
    }
    if (differs && range->count < MOST_VALUES)
        snprintf(range->values[range->count++], VARIABLE_SIZE, "%s", value);
}

static void offer_number(struct knob_range *range, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%llu", (unsigned long long)number);
    offer(range, text);
}

/* Other collectives keep what they have: a later entry overrides an earlier one for its own. */
static void offer_word(struct knob_range *range, enum operation operation,
                       const struct job_facts *facts, const char *word)
{
    const char *present = parse_environment(range->names[0]);
    char text[VARIABLE_SIZE];
    if (facts->nccl_version && facts->nccl_version < NCCL_WITH_PREFIXES)
        snprintf(text, sizeof text, "%s", word);
    else
        snprintf(text, sizeof text, "%s%s%s:%s", present ? present : "", present ? ";" : "",
                 prefixes[operation], word);
    offer(range, text);
}

/* Why a list such as NCCL_ALGO cannot be tuned, or NULL. */
static const char *list_obstacle(const char *name, enum operation operation,
                                 const struct job_facts *facts)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789,;:^-_ ";
    const char *present = parse_environment(name);
    const bool by_messages = operation == OPERATION_ALLTOALL || operation == OPERATION_GATHER ||
                             operation == OPERATION_SCATTER;
    if (operation == OPERATION_P2P || (facts->nccl_version && by_messages))
        return "the collective is made of sends and receives";
    if (present && (strlen(present) > VARIABLE_SIZE - 32 || present[strspn(present, plain)]))
        return "its present value is too long or too odd to add to";
    return NULL;
}

static void offer_nccl_algorithms(struct knob_range *range, enum operation operation,
                                  const struct job_facts *facts)
{
    const bool all_reduce = operation == OPERATION_ALL_REDUCE;
    if (operation >= OPERATION_BROADCAST)
        return;
    offer_word(range, operation, facts, "Ring");
    if (all_reduce)
        offer_word(range, operation, facts, "Tree");
    if (facts->nccl_version >= NCCL_WITH_NVLS && !facts->most_channels)
        offer_word(range, operation, facts, "NVLS");
    if (facts->several_hosts && all_reduce && facts->nccl_version >= NCCL_WITH_NVLS_TREE)
        offer_word(range, operation, facts, "NVLSTree");
    if (facts->several_hosts && !all_reduce && facts->nccl_version >= NCCL_WITH_PAT)
        offer_word(range, operation, facts, "PAT");
}

static bool muster_has(enum operation operation, enum algorithm_family family)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        if (algorithms[i]->operation == operation && algorithms[i]->family == family)
            return true;
    return false;
}

/* The engine itself refuses those that do not suit the job's links, and says why. */
static void offer_muster_algorithms(struct knob_range *range, enum operation operation,
                                    const struct job_facts *facts)
{
    static const char *const words[ALGORITHM_FAMILIES] = {
        [ALGORITHM_ONE_SHOT] = "one-shot", [ALGORITHM_TWO_SHOT] = "two-shot",
        [ALGORITHM_RING] = "Ring",         [ALGORITHM_TREE] = "Tree",
        [ALGORITHM_NVLS] = "NVLS",         [ALGORITHM_HIERARCHICAL] = "hierarchical"};
    for (enum algorithm_family family = 0; family < ALGORITHM_FAMILIES; family++) {
        const bool needs_hosts = family == ALGORITHM_HIERARCHICAL ||
                                 (family == ALGORITHM_TREE && operation != OPERATION_ALL_REDUCE);
        const bool possible =
            family == ALGORITHM_NVLS ? facts->on_gpu : facts->several_hosts || !needs_hosts;
        if (possible && muster_has(operation, family))
            offer_word(range, operation, facts, words[family]);
    }
    /* Across hosts, Ring leaves the choice between this and hierarchical open. */
    if (facts->several_hosts && muster_has(operation, ALGORITHM_HIERARCHICAL))
        offer_word(range, operation, facts, "single-ring");
}

/* Each of these returns why the knob is left alone, or NULL. */

static const char *range_algorithms(struct knob_range *range, enum operation operation,
                                    const struct job_facts *facts)
{
    range->names[0] = "NCCL_ALGO";
    const char *obstacle = list_obstacle(range->names[0], operation, facts);
    if (obstacle)
        return obstacle;
    offer(range, "");
    if (facts->nccl_version)
        offer_nccl_algorithms(range, operation, facts);
    else
        offer_muster_algorithms(range, operation, facts);
    return range->count ? NULL : "the engine has only one";
}

/*
 * NCCL obeys a request for LL128 where that corrupts data, perhaps too rarely for a trial to show.
 * So it is never named, nor let in by a list with ^, nor by unsetting what the user has set.
 */
static const char *range_protocols(struct knob_range *range, enum operation operation,
                                   const struct job_facts *facts)
{
    range->names[0] = "NCCL_PROTO";
    const char *obstacle = list_obstacle(range->names[0], operation, facts);
    if (obstacle)
        return obstacle;
    if (facts->efa)
        return "on EFA, setting NCCL_PROTO turns off the plug-in's choice of what is safe";
    if (!facts->nccl_version)
        offer(range, "");
    offer_word(range, operation, facts, "Simple");
    offer_word(range, operation, facts, "LL");
    if (facts->on_gpu)
        offer_word(range, operation, facts, facts->nccl_version ? "LL,Simple" : "LL128");
    return NULL;
}

static const char *range_channels(struct knob_range *range, const struct job_facts *facts)
{
    static const char *const overriding[] = {"NCCL_MIN_CTAS", "NCCL_MAX_CTAS"};
    int names = 0;
    range->names[names++] = "NCCL_MIN_NCHANNELS";
    range->names[names++] = "NCCL_MAX_NCHANNELS";
    for (size_t i = 0; i < COUNT_OF(overriding); i++)
        if (parse_environment(overriding[i]))
            range->names[names++] = overriding[i];
    if (!facts->on_gpu)
        return "the ranks are not on GPUs";
    offer(range, "");
    /* Blocks that do not all fit on a shared GPU wait for each other for ever. */
    for (int channels = 64; channels >= 2; channels /= 2)
        if (!facts->most_channels || channels <= facts->most_channels)
            offer_number(range, (uint64_t)channels);
    return range->count ? NULL : "a rank's share of the GPU holds only one";
}

static const char *range_buffers(struct knob_range *range, const struct job_facts *facts)
{
    /* NCCL's default is 4 MiB. */
    static const uint64_t nccl[] = {MIB, 2 * MIB, 8 * MIB, 16 * MIB};
    static const uint64_t muster[COUNT_OF(nccl)] = {64 * KIB, 256 * KIB, MIB, 2 * MIB};
    range->names[0] = "NCCL_BUFFSIZE";
    offer(range, "");
    for (size_t i = 0; i < COUNT_OF(nccl); i++)
        offer_number(range, facts->nccl_version ? nccl[i] : muster[i]);
    return NULL;
}

static const char *range_queue_pairs(struct knob_range *range, const struct job_facts *facts)
{
    range->names[0] = "NCCL_IB_QPS_PER_CONNECTION";
    if (!facts->rdma)
        return "no link uses RDMA";
    offer(range, "");
    for (uint64_t pairs = 2; pairs <= 8; pairs *= 2)
        offer_number(range, pairs);
    return NULL;
}

void space_init(struct space *space, enum operation operation, const struct job_facts *facts)
{
    struct knob_range *knobs = space->knobs;
    memset(space, 0, sizeof *space);
    knobs[KNOB_ALGORITHM].left_alone = range_algorithms(&knobs[KNOB_ALGORITHM], operation, facts);
    knobs[KNOB_PROTOCOL].left_alone = range_protocols(&knobs[KNOB_PROTOCOL], operation, facts);
    knobs[KNOB_CHANNELS].left_alone = range_channels(&knobs[KNOB_CHANNELS], facts);
    knobs[KNOB_BUFFER].left_alone = range_buffers(&knobs[KNOB_BUFFER], facts);
    knobs[KNOB_QUEUE_PAIRS].left_alone = range_queue_pairs(&knobs[KNOB_QUEUE_PAIRS], facts);
}

struct variables space_variables(const struct space *space, struct choice choice)
{
    struct variables variables = {0};
    for (enum knob knob = 0; knob < KNOBS; knob++) {
        const struct knob_range *range = &space->knobs[knob];
        for (int i = 0; choice.values[knob] && i < VARIABLES_OF_A_KNOB && range->names[i]; i++) {
            struct variable *variable = &variables.list[variables.count++];
            variable->name = range->names[i];
            memcpy(variable->value, range->values[choice.values[knob] - 1], VARIABLE_SIZE);
        }
    }
    return variables;
}

muster_error space_spell(const struct space *space, struct choice choice)
{
    const struct variables variables = space_variables(space, choice);
    muster_error line = {"the baseline"};
    for (int i = 0; i < variables.count; i++) {
        const struct variable *variable = &variables.list[i];
        error_format(&line, "%s%s%s%s%s", i ? line.text : "", i ? " " : "", variable->name,
                     *variable->value ? "=" : " unset", variable->value);
    }
    return line;
}
