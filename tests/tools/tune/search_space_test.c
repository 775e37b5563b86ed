/* Which settings are tried. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "tools/tune/search_space.h"

static void unset_baseline(void)
{
    for (int i = 0; tuned_variables[i]; i++)
        unsetenv(tuned_variables[i]);
}

TestSuite(tune_space, .timeout = 30, .init = unset_baseline);

static const struct tuned_job muster = {.on_gpu = true};
static const struct tuned_job nccl = {.nccl_version = 22707, .on_gpu = true};

static struct search_space space;

/* `wanted` lists the values, with - for unsetting, or is part of the reason why there are none. */
static void require_values(enum operation operation, struct tuned_job job, enum knob knob,
                           const char *wanted)
{
    search_space_init(&space, operation, &job);
    const struct knob_range *range = &space.knobs[knob];
    muster_error list = {""};
    for (int i = 0; i < range->count; i++)
        error_format(&list, "%s%s%s", list.text, i ? " " : "",
                     *range->values[i] ? range->values[i] : "-");
    cr_assert_eq(range->count == 0, range->not_tuned_reason != NULL);
    if (range->not_tuned_reason)
        cr_assert_not_null(strstr(range->not_tuned_reason, wanted), "%s", range->not_tuned_reason);
    else
        cr_assert_str_eq(list.text, wanted, "%s", list.text);
}

Test(tune_space, algorithms_follow_from_the_engine_the_collective_and_the_hosts)
{
    struct tuned_job cluster = nccl;
    cluster.several_hosts = true;
    require_values(
        OPERATION_ALL_REDUCE, muster, KNOB_ALGORITHM,
        "allreduce:one-shot allreduce:two-shot allreduce:Ring allreduce:Tree allreduce:NVLS");
    require_values(OPERATION_ALL_REDUCE, (struct tuned_job){.several_hosts = true}, KNOB_ALGORITHM,
                   "allreduce:one-shot allreduce:two-shot allreduce:Ring allreduce:Tree "
                   "allreduce:hierarchical allreduce:single-ring");
    require_values(OPERATION_ALL_REDUCE, cluster, KNOB_ALGORITHM,
                   "allreduce:Ring allreduce:Tree allreduce:NVLS allreduce:NVLSTree");
    require_values(OPERATION_REDUCE_SCATTER, cluster, KNOB_ALGORITHM,
                   "reducescatter:Ring reducescatter:NVLS reducescatter:PAT");
    require_values(OPERATION_BROADCAST, nccl, KNOB_ALGORITHM, "only one");
    require_values(OPERATION_ALLTOALL, nccl, KNOB_PROTOCOL, "sends and receives");
    require_values(OPERATION_P2P, muster, KNOB_ALGORITHM, "sends and receives");
}

Test(tune_space, an_nccl_without_prefixes_gets_bare_names)
{
    setenv("NCCL_ALGO", "Tree", 1);
    require_values(OPERATION_ALL_REDUCE, (struct tuned_job){.nccl_version = 21605}, KNOB_ALGORITHM,
                   "- Ring");
}

Test(tune_space, other_collectives_keep_what_the_user_has_set)
{
    setenv("NCCL_ALGO", "^Tree", 1);
    require_values(OPERATION_ALL_GATHER, nccl, KNOB_ALGORITHM,
                   "- ^Tree;allgather:Ring ^Tree;allgather:NVLS");
    setenv("NCCL_ALGO", "Ring'", 1);
    require_values(OPERATION_ALL_GATHER, nccl, KNOB_ALGORITHM, "too odd");
}

Test(tune_space, nccl_is_never_led_into_ll128)
{
    require_values(OPERATION_REDUCE, muster, KNOB_PROTOCOL, "reduce:Simple reduce:LL reduce:LL128");
    setenv("NCCL_PROTO", "Simple", 1);
    require_values(OPERATION_REDUCE, nccl, KNOB_PROTOCOL,
                   "Simple;reduce:Simple Simple;reduce:LL Simple;reduce:LL,Simple");
    require_values(OPERATION_REDUCE, (struct tuned_job){.nccl_version = 22707, .efa = true},
                   KNOB_PROTOCOL, "EFA");
}

Test(tune_space, channels_fit_a_shared_gpu_and_move_the_variables_that_override_them)
{
    struct tuned_job shared = nccl;
    shared.max_channels = 16;
    require_values(OPERATION_ALL_REDUCE, shared, KNOB_CHANNELS, "16 8 4 2");
    setenv("NCCL_MAX_CTAS", "8", 1);
    require_values(OPERATION_ALL_REDUCE, nccl, KNOB_CHANNELS, "- 64 32 16 8 4 2");
    cr_assert_str_eq(
        search_space_choice_text(&space, (struct knob_choice){{[KNOB_CHANNELS] = 3}}).text,
        "NCCL_MIN_NCHANNELS=32 NCCL_MAX_NCHANNELS=32 NCCL_MAX_CTAS=32");
}

Test(tune_space, queue_pairs_are_tried_only_over_rdma_and_not_at_their_present_value)
{
    require_values(OPERATION_ALL_REDUCE, muster, KNOB_QUEUE_PAIRS, "RDMA");
    setenv("NCCL_IB_QPS_PER_CONNECTION", "4", 1);
    require_values(OPERATION_ALL_REDUCE, (struct tuned_job){.rdma = true}, KNOB_QUEUE_PAIRS,
                   "- 2 8");
}

Test(tune_space, every_variable_fits_at_once)
{
    setenv("NCCL_MIN_CTAS", "1", 1);
    setenv("NCCL_MAX_CTAS", "1", 1);
    search_space_init(&space, OPERATION_ALL_REDUCE,
                      &(struct tuned_job){.on_gpu = true, .rdma = true});
    const struct env_changes variables =
        search_space_variables(&space, (struct knob_choice){{1, 1, 2, 1, 1}});
    cr_assert_eq(variables.count, KNOBS - 1 + VARIABLES_OF_A_KNOB);
}
