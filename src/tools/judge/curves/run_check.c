/*
 * Judging a saved run for `muster check`: finding its system, comparing both placements with the
 * expected busbw, and looking for the cause of a low speed.
 */
#include "tools/judge/curves/run_check.h"

#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "topology/gpu_model.h"

/* No algorithm sends less than half of the bytes that busbw counts. */
static const double MAX_GAIN = 2.1;

/* Fractions of the expected busbw. Runs without GPUDirect reach about a third of it. */
static const double SOCKETS_FRACTION = 0.1, NO_P2P_FRACTION = 0.25, HALF = 0.5;

static muster_status describe_system(struct system_spec *system, const struct saved_run *run,
                                     const struct system_spec *given, muster_error *error)
{
    *system = *given;
    const struct gpu_model *model = gpu_model_of_name(run->gpu);
    if (model && given->gpu && gpu_model_of_name(given->gpu) != model)
        return FAIL(error, MUSTER_INVALID, "--gpu says %.40s, but '%s' ran on %s", given->gpu,
                    run->source, run->gpu);
    if (model || (!given->gpu && run->gpu[0]))
        system->gpu = run->gpu;

    /* Containers on several hosts can have one name, and their GPUs then seem to be shared. */
    const bool trusts_names = !(run->shares_gpu && given->hosts && !strcmp(run->engine, "nccl"));
    if (run->group_hosts && trusts_names)
        system->hosts = run->group_hosts;
    const int ranks = run->group_ranks;
    if (ranks && !system->hosts && system->gpus_per_host)
        system->hosts = (ranks - 1) / system->gpus_per_host + 1;
    if (ranks && system->hosts)
        system->gpus_per_host = ranks / system->hosts;
    if (given->hosts && given->hosts != system->hosts)
        return FAIL(error, MUSTER_INVALID, "--hosts says %d, but '%s' ran on %d", given->hosts,
                    run->source, system->hosts);
    if (ranks && (given->hosts || given->gpus_per_host) &&
        system->hosts * (given->gpus_per_host ? given->gpus_per_host : system->gpus_per_host) !=
            ranks)
        return FAIL(error, MUSTER_INVALID, "the %d ranks of '%s' do not fit %s", ranks, run->source,
                    given->gpus_per_host ? "--gpus-per-host" : "--hosts");
    system->has_nvswitch = run->paths.transports & 1U << TRANSPORT_NVLS;
    return MUSTER_OK;
}

/* Returns CHECK_NORMAL if the run's speed can be judged. */
static enum run_check_reason why_not_judged(const struct saved_run *run,
                                            const struct system_spec *system)
{
    const bool names_differ_from_hosts = system->hosts != run->group_hosts;
    if (run->end != RUN_PASSED)
        return run->end == RUN_FAILED ? CHECK_RUN_FAILED : CHECK_RUN_UNFINISHED;
    if (run->lacks_verdict)
        return CHECK_UNKNOWN_ENDING;
    if (run->in_host_memory)
        return CHECK_HOST_MEMORY;
    if ((run->shares_gpu && !names_differ_from_hosts) ||
        run->paths.transports & 1U << TRANSPORT_SAME_GPU)
        return CHECK_SHARED_GPU;
    if (run->group_ranks == 1 || system->hosts * system->gpus_per_host == 1)
        return CHECK_ONE_RANK;
    if (run->has_mixed_gpus || run->has_uneven_hosts)
        return CHECK_UNLIKE_HOSTS;
    if (!run->collective[0])
        return CHECK_UNKNOWN_COLLECTIVE;
    if (!system->gpu)
        return CHECK_UNKNOWN_GPU;
    return system->hosts && system->gpus_per_host ? CHECK_NORMAL : CHECK_UNKNOWN_HOSTS;
}

static bool crosses_network(const struct system_spec *system)
{
    return system->hosts > system_nvlink_hosts(system);
}

/* NCCL's maintainers advise a ring to test a network. Inside a server, a ring only hides NVLS. */
static bool may_use_nvls(const struct run_check *check, bool ring)
{
    const struct saved_paths *paths = &check->run->paths;
    if (ring || (paths->is_first_release && paths->has_plain_buffers))
        return false;
    return !crosses_network(&check->system) || !(paths->forces_ring || paths->is_first_release);
}

/* The references are for sums of floats. Other reductions may be limited by arithmetic. */
static bool has_usual_type(const struct curve *curve)
{
    return strcmp(curve->op, "none") == 0 ||
           (strcmp(curve->op, "sum") == 0 &&
            (strstr(curve->type, "float") || strcmp(curve->type, "half") == 0));
}

static enum run_check_reason find_reason(const struct run_check *check, const struct curve *curve,
                                         const struct user_references *references)
{
    const struct busbw_result *speed = &check->speed;
    const struct expected_busbw *expected = &speed->expected;
    const struct saved_run *run = check->run;
    const struct expected_busbw plateau =
        expected_busbw_at(references, &check->system, run->collective, UINT64_MAX, true);
    if (!curve_uses_links(curve))
        return CHECK_ONE_RANK;
    if (plateau.origin == EXPECTED_NOTHING)
        return CHECK_NO_REFERENCE;
    if (strcmp(run->engine, "mpi") == 0 && plateau.origin != EXPECTED_BY_USER)
        return CHECK_OTHER_ENGINE;
    if (plateau.is_range && speed->sizes > 0)
        return CHECK_RANGE;
    if (expected->link_rate > 0 && speed->measured > MAX_GAIN * expected->link_rate)
        return CHECK_TOO_FAST;
    if (speed->verdict == VERDICT_PASS)
        return CHECK_NORMAL;
    if (speed->sizes > 0 && !has_usual_type(curve) && speed->measured > HALF * expected->busbw)
        return CHECK_OTHER_TYPE;
    if (speed->verdict == VERDICT_FAIL) {
        const bool may_be_forced = speed->matches_ring && crosses_network(&check->system) &&
                                   !run->paths.shows_settings &&
                                   !(run->paths.fallbacks & 1U << FALLBACK_NO_NVLS);
        return may_be_forced && expected_busbw_judge(references, &check->system, run->collective,
                                                     curve, false)
                                        .verdict != VERDICT_FAIL
                   ? CHECK_RING_SPEED
                   : CHECK_SLOW;
    }
    if (expected->assumes_nics)
        return CHECK_UNKNOWN_NICS;
    const bool is_small = expected->bytes < 8 * GIB - GIB &&
                          (expected->is_estimate || expected->busbw < 0.95 * plateau.busbw);
    return is_small && speed->outlier_bytes != expected->bytes ? CHECK_STOPS_EARLY : CHECK_IN_DOUBT;
}

static enum verdict verdict_of(enum run_check_reason reason)
{
    return reason == CHECK_NORMAL           ? VERDICT_PASS
           : reason <= CHECK_RUN_UNFINISHED ? VERDICT_FAIL
                                            : VERDICT_INCONCLUSIVE;
}

static double fraction_of(const struct busbw_result *speed)
{
    return speed->expected.busbw > 0 ? speed->measured / speed->expected.busbw : 0;
}

/* Keeps the worst of a placement's curves in `check`, and gives that placement's verdict. */
static enum verdict judge_curves(struct run_check *check, const struct curves *curves,
                                 enum curve_placement placement,
                                 const struct run_check_options *options)
{
    bool has_usual = false;
    for (size_t i = 0; i < curves->count; i++)
        has_usual |= has_usual_type(&curves->list[i]);
    enum verdict verdict = VERDICT_SKIPPED;
    for (const struct curve *curve = curves->list; curve < curves->list + curves->count; curve++) {
        struct run_check one = *check;
        one.type = curve->type;
        one.op = curve->op;
        one.placement = placement;
        one.shape = curve_shape_of(curve);
        one.speed =
            expected_busbw_judge(options->references, &check->system, check->run->collective, curve,
                                 may_use_nvls(check, options->ring));
        one.reason = find_reason(&one, curve, options->references);
        one.verdict = verdict_of(one.reason);
        if (has_usual && !has_usual_type(curve) && one.verdict != VERDICT_FAIL)
            continue;
        verdict = verdict_worse(verdict, one.verdict);
        if (!check->type || one.verdict > check->verdict ||
            (one.verdict == check->verdict && fraction_of(&one.speed) < fraction_of(&check->speed)))
            *check = one;
    }
    return verdict;
}

static unsigned find_seen_causes(const struct run_check *check)
{
    static const unsigned link_faults = 1U << FALLBACK_PORT_DOWN | 1U << FALLBACK_NIC_MISSING |
                                        1U << FALLBACK_POORER_RAILS | 1U << FALLBACK_NVLINKS_DOWN |
                                        1U << FALLBACK_NOT_IN_FABRIC |
                                        1U << FALLBACK_LINK_TEST_FAILED;
    static const unsigned no_mnnvl =
        1U << FALLBACK_NO_MNNVL | 1U << FALLBACK_MNNVL_TEST_FAILED | 1U << FALLBACK_OUTSIDE_MNNVL;
    static const unsigned no_nvls =
        1U << FALLBACK_NO_NVLS | 1U << FALLBACK_NVLS_TEST_FAILED | 1U << FALLBACK_WINDOW_NO_NVLS;
    const struct saved_paths *paths = &check->run->paths;
    const struct expected_busbw *expected = &check->speed.expected;
    const bool has_hosts = check->system.hosts > 1,
               gains = expected->without_nvls < expected->busbw;
    const bool in_rack = system_nvlink_hosts(&check->system) > 1;
    const bool uses_network =
        crosses_network(&check->system) || (in_rack && paths->fallbacks & no_mnnvl);
    const bool shown[SLOW_CAUSES] = {
        [SLOW_BY_SOCKETS] =
            has_hosts && (paths->transports & 1U << TRANSPORT_TCP ||
                          (uses_network && paths->fallbacks & 1U << FALLBACK_NO_RDMA)),
        [SLOW_BY_NO_GPUDIRECT] = has_hosts && paths->fallbacks & 1U << FALLBACK_NO_GPUDIRECT,
        [SLOW_BY_NO_MNNVL] = in_rack && paths->fallbacks & no_mnnvl,
        [SLOW_BY_NO_P2P] = expected->busbw > 0 && !expected->is_range &&
                           paths->fallbacks & (1U << FALLBACK_NO_P2P | 1U << FALLBACK_HIDDEN_GPU),
        [SLOW_BY_NO_NVLS] = gains && paths->fallbacks & no_nvls,
        [SLOW_BY_FORCED_RING] = gains && paths->forces_ring,
        [SLOW_BY_LINK_DOWN] = paths->fallbacks & link_faults,
        [SLOW_BY_CLIFF] = check->shape.has_cliff};
    unsigned causes = 0;
    for (int cause = 0; cause < SLOW_CAUSES; cause++)
        causes |= (unsigned)shown[cause] << cause;

    /* A run at normal speed lost nothing by a fallback, but a link that is down needs repair. */
    return check->verdict == VERDICT_PASS ? causes & 1U << SLOW_BY_LINK_DOWN : causes;
}

/* Guesses the cause from the speed, if the file shows no cause and does not rule the guess out. */
static unsigned find_likely_causes(const struct run_check *check)
{
    const unsigned transports = check->run->paths.transports;
    const bool has_gpudirect = transports & 1U << TRANSPORT_GPUDIRECT_RDMA;
    const double fraction = fraction_of(&check->speed);
    if (check->seen_causes ||
        (check->reason != CHECK_SLOW && check->reason != CHECK_UNKNOWN_NICS) ||
        check->other_placement_passes)
        return 0;
    if (check->speed.matches_ring && check->reason == CHECK_SLOW)
        return 1U << SLOW_BY_NO_NVLS;
    if (check->system.hosts == 1)
        return fraction < NO_P2P_FRACTION ? 1U << SLOW_BY_NO_P2P : 0;
    if (system_nvlink_hosts(&check->system) > 1)
        return fraction < HALF && check->reason == CHECK_SLOW &&
                       !(transports & 1U << TRANSPORT_MNNVL)
                   ? 1U << SLOW_BY_NO_MNNVL
                   : 0;
    if (has_gpudirect || check->speed.expected.bytes < check->speed.last_bytes)
        return 0;
    if (check->reason == CHECK_UNKNOWN_NICS)
        return fraction < SOCKETS_FRACTION / 4 ? 1U << SLOW_BY_SOCKETS : 0;
    return fraction < SOCKETS_FRACTION ? 1U << SLOW_BY_SOCKETS
           : fraction < HALF           ? 1U << SLOW_BY_NO_GPUDIRECT
                                       : 0;
}

muster_status run_check_make(struct run_check *check, const struct saved_run *run,
                             const struct run_check_options *options, muster_error *error)
{
    *check = (struct run_check){.run = run};
    TRY(describe_system(&check->system, run, &options->system, error));
    check->reason = why_not_judged(run, &check->system);
    check->verdict = verdict_of(check->reason);
    if (check->reason != CHECK_NORMAL)
        return MUSTER_OK;

    /* This stands if all rows have the size 0. */
    check->reason = CHECK_STOPS_EARLY;
    check->verdict = VERDICT_INCONCLUSIVE;
    enum verdict verdicts[PLACEMENTS];
    for (enum curve_placement placement = CURVE_OUT_OF_PLACE; placement <= CURVE_IN_PLACE;
         placement++) {
        struct curves curves;
        TRY(curves_make(&curves, run, placement, error));
        verdicts[placement] = judge_curves(check, &curves, placement, options);
        curves_free(&curves);
    }
    check->other_placement_passes = verdicts[!check->placement] == VERDICT_PASS;
    check->seen_causes = find_seen_causes(check);
    check->likely_causes = find_likely_causes(check);
    return MUSTER_OK;
}
