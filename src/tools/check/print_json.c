/* The JSON of `muster check`, which docs/reference/check.md describes. */
#include "formats/json_build.h"
#include "tools/check/print.h"

static const char *const reason_keys[CHECK_REASONS] = {
    [CHECK_NORMAL] = "normal",
    [CHECK_SLOW] = "slow",
    [CHECK_RUN_FAILED] = "run_failed",
    [CHECK_RUN_UNFINISHED] = "run_unfinished",
    [CHECK_HOST_MEMORY] = "host_memory",
    [CHECK_SHARED_GPU] = "shared_gpu",
    [CHECK_ONE_RANK] = "one_rank",
    [CHECK_UNLIKE_HOSTS] = "unlike_hosts",
    [CHECK_UNKNOWN_ENDING] = "unknown_ending",
    [CHECK_UNKNOWN_COLLECTIVE] = "unknown_collective",
    [CHECK_UNKNOWN_GPU] = "unknown_gpu",
    [CHECK_UNKNOWN_HOSTS] = "unknown_hosts",
    [CHECK_UNKNOWN_NICS] = "unknown_nics",
    [CHECK_NO_REFERENCE] = "no_reference",
    [CHECK_OTHER_ENGINE] = "other_engine",
    [CHECK_OTHER_TYPE] = "other_type",
    [CHECK_RANGE] = "range",
    [CHECK_STOPS_EARLY] = "stops_early",
    [CHECK_RING_SPEED] = "ring_speed",
    [CHECK_TOO_FAST] = "too_fast",
    [CHECK_IN_DOUBT] = "in_doubt",
};

static const char *const cause_keys[SLOW_CAUSES] = {
    [SLOW_BY_SOCKETS] = "sockets",     [SLOW_BY_NO_GPUDIRECT] = "no_gpudirect",
    [SLOW_BY_NO_MNNVL] = "no_mnnvl",   [SLOW_BY_NO_P2P] = "no_p2p",
    [SLOW_BY_NO_NVLS] = "no_nvls",     [SLOW_BY_FORCED_RING] = "forced_ring",
    [SLOW_BY_LINK_DOWN] = "link_down", [SLOW_BY_CLIFF] = "cliff",
};

static const char *const origin_keys[] = {[EXPECTED_BY_USER] = "user",
                                          [EXPECTED_AS_PUBLISHED] = "published",
                                          [EXPECTED_FROM_NICS] = "nics"};

static json_t *system_json(const struct system_spec *system)
{
    return json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o}", "gpu", json_text(system->gpu), "gpus_per_host",
        json_count_or_null(system->gpus_per_host), "hosts", json_count_or_null(system->hosts),
        "nvlink_hosts", json_count_or_null(system_nvlink_hosts(system)), "nics",
        json_count_or_null(system->nics), "nic_gbps", json_figure_or_null(system->nic_gbps));
}

static json_t *measured_json(const struct run_check *check)
{
    if (!check->type)
        return json_null();
    return json_pack("{s:s, s:s, s:s, s:o, s:f}", "type", check->type, "redop", check->op,
                     "placement", placement_keys[check->placement], "size",
                     json_count_or_null(check->speed.expected.bytes), "bus_bw",
                     check->speed.measured);
}

static json_t *expected_json(const struct run_check *check)
{
    const struct busbw_result *speed = &check->speed;
    const struct expected_busbw *expected = &speed->expected;
    if (expected->origin == EXPECTED_NOTHING)
        return json_null();
    return json_pack(
        "{s:f, s:f, s:f, s:f, s:f, s:o, s:s, s:o, s:b, s:o, s:o, s:o, s:o}", "bus_bw",
        expected->busbw, "percent", 100 * speed->measured / expected->busbw, "needed",
        expected->needed, "fails_below", expected->fails_below, "without_nvls",
        expected->without_nvls, "link_rate", json_figure_or_null(expected->link_rate), "origin",
        origin_keys[expected->origin], "source",
        json_text(
            expected_busbw_source_text(expected, &check->system, check->run->collective).text),
        "gate", !expected->is_range, "min_size", json_count_or_null(speed->first_bytes), "max_size",
        json_count_or_null(speed->last_bytes), "slow_from_size",
        json_count_or_null(speed->slow_from_bytes), "outlier_size",
        json_count_or_null(speed->outlier_bytes));
}

json_t *run_check_json(const struct run_check *check)
{
    const struct saved_run *run = check->run;
    json_t *causes = json_array();
    for (int cause = 0; cause < SLOW_CAUSES; cause++)
        if ((check->seen_causes | check->likely_causes) & 1U << cause)
            causes = json_appended(causes, json_pack("{s:s, s:b}", "kind", cause_keys[cause],
                                                     "seen", check->seen_causes & 1U << cause));
    return json_pack("{s:s, s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "source", run->source,
                     "verdict", verdict_names[check->verdict], "reason", reason_keys[check->reason],
                     "collective", json_text_or_null(run->collective), "engine",
                     json_text_or_null(run->engine), "system", system_json(&check->system),
                     "measured", measured_json(check), "expected", expected_json(check), "causes",
                     causes, "text", run_check_sentences(check));
}

json_t *reference_json(const struct reference *reference, bool is_users)
{
    json_t *points = json_array();
    for (const struct reference_point *point = reference->points; point->bytes; point++)
        points =
            json_appended(points, json_pack("{s:o, s:f}", "size", json_count_or_null(point->bytes),
                                            "bus_bw", point->busbw));
    return json_pack("{s:s, s:s, s:i, s:i, s:i, s:s, s:o, s:o, s:o, s:b, s:s}", "origin",
                     origin_keys[is_users ? EXPECTED_BY_USER : EXPECTED_AS_PUBLISHED], "gpu",
                     reference->gpu, "gpus_per_host", reference->gpus_per_host, "hosts",
                     reference->hosts, "max_hosts",
                     reference->max_hosts ? reference->max_hosts : reference->hosts, "collective",
                     reference->collective, "points", points, "without_nvls",
                     json_figure_or_null(reference->without_nvls), "tolerance_percent",
                     json_figure_or_null(100 * reference->tolerance), "gate", !reference->is_range,
                     "source", reference->source);
}
