/* The result of `muster check` as sentences, and as the JSON of docs/reference/check.md. */
#include "tools/check/print.h"

#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "common/sizes.h"
#include "formats/json_build.h"
#include "tools/judge/three_digits.h"
#include "topology/gpu_model.h"

static const char *const reason_sentences[CHECK_REASONS] = {
    [CHECK_HOST_MEMORY] = "It ran in host memory, which says nothing about GPUs.",
    [CHECK_SHARED_GPU] = "Its ranks share a GPU, so it did not measure the links between GPUs. If "
                         "several hosts have one name, give --hosts.",
    [CHECK_ONE_RANK] = "It has one rank, so it used no link. Run it with -g 8, or start a process "
                       "for each GPU from a build with MPI.",
    [CHECK_UNLIKE_HOSTS] = "Its hosts differ in the model or the number of their GPUs, and no "
                           "reference describes such a system.",
    [CHECK_UNKNOWN_ENDING] = "CSV does not say whether its run passed. Give the log or the JSON.",
    [CHECK_UNKNOWN_COLLECTIVE] = "Give the collective, as in --collective all_gather.",
    [CHECK_UNKNOWN_GPU] = "It does not name its GPUs. Give --gpu, --hosts and --gpus-per-host.",
    [CHECK_UNKNOWN_HOSTS] = "It does not list all its ranks. Give --hosts and --gpus-per-host.",
    [CHECK_UNKNOWN_NICS] = "Whether that is normal depends on the NICs, which a log does not show. "
                           "Give those of one host, as in --nics 8x400.",
    [CHECK_NO_REFERENCE] = "Add your own with --references; muster check --list shows the format.",
    [CHECK_OTHER_ENGINE] = "It measured MPI, and the published figures are NCCL's.",
    [CHECK_OTHER_TYPE] = "The references are for sums of floats, and other reductions can be "
                         "slower. Run it with -d float -o sum.",
    [CHECK_RANGE] = "That figure is only a guide, because systems of this kind differ with their "
                    "CPUs and slots. Add your own with --references.",
    [CHECK_STOPS_EARLY] = "The sweep stops too early to tell a healthy system from a slow one. Run "
                          "it up to 8 GiB or more, as with -b 8 -e 8G -f 2.",
    [CHECK_RING_SPEED] = "That is the speed of a healthy ring. If the run had NCCL_ALGO=Ring, give "
                         "--ring. If not, NVLS is off or the NICs are slow, and a log with "
                         "NCCL_DEBUG=INFO tells which.",
    [CHECK_TOO_FAST] = "That is more than any algorithm gets from these links, so the system is "
                       "not as described. Check --nics, which is in Gb/s, and --nvlink-hosts.",
    [CHECK_IN_DOUBT] = "That is too low to pass, but noise or a healthy system could explain it. "
                       "Repeat it with -N 3, or give it and a baseline to muster compare.",
};

static const char *const cause_sentences[SLOW_CAUSES] = {
    [SLOW_BY_SOCKETS] = "the hosts use TCP sockets, and not RDMA. Check NCCL_IB_HCA, "
                        "NCCL_IB_DISABLE and the network plugin.",
    [SLOW_BY_NO_GPUDIRECT] = "there is no GPUDirect RDMA, so data passes through host memory. "
                             "Check nvidia-peermem or DMA-BUF, and NCCL_NET_GDR_LEVEL.",
    [SLOW_BY_NO_MNNVL] = "the hosts do not use NVLink between them. Check nvidia-imex, or give "
                         "--nvlink-hosts if they are not in one NVLink domain.",
    [SLOW_BY_NO_P2P] = "GPUs in one host exchange data through host memory. Check their NVLinks, "
                       "and NCCL_P2P_DISABLE.",
    [SLOW_BY_NO_NVLS] = "there is no NVLS, the reduction inside the NVSwitches. Check the fabric "
                        "manager and NCCL_NVLS_ENABLE, or give --ring if a ring was meant.",
    [SLOW_BY_FORCED_RING] = "NCCL_ALGO forces a ring, which turns NVLS off. Unset it, or give "
                            "--ring if a ring was meant.",
    [SLOW_BY_LINK_DOWN] = "an NVLink or a NIC is down or slow. Run muster doctor.",
};

__attribute__((format(printf, 2, 3))) static void add_line(json_t **lines, const char *format, ...)
{
    char text[2 * sizeof(muster_error)];
    FORMAT_INTO(text, format);
    *lines = json_appended(*lines, json_text(text));
}

/* Sizes are cut to whole shards, so a large size is rounded. */
static struct formatted_text size_words(uint64_t bytes)
{
    return format_size(bytes < 32 * MIB ? bytes : (bytes / (MIB / 2) + 1) / 2 * MIB);
}

static void add_title(json_t **lines, const struct run_check *check)
{
    const struct system_spec *system = &check->system;
    muster_error hosts = {""}, where = {""};
    if (system->hosts > 1)
        error_format(&hosts, "%d hosts with ", system->hosts);
    if (system->gpu && system->gpus_per_host && !check->run->has_uneven_hosts)
        error_format(&where, " on %s%d x %s", hosts.text, system->gpus_per_host, system->gpu);
    add_line(lines, "%s: %s: %s%s", verdict_names[check->verdict], check->run->source,
             check->run->collective[0] ? check->run->collective : "a run", where.text);
}

static void add_speed(json_t **lines, const struct run_check *check)
{
    const struct busbw_result *speed = &check->speed;
    const struct expected_busbw *expected = &speed->expected;
    const muster_error source =
        expected_busbw_source(expected, &check->system, check->run->collective);
    if (expected->origin == EXPECTED_NOTHING) {
        add_line(lines, "It reaches %s GB/s at %s, but %s.", three_digits(speed->measured).text,
                 size_words(expected->bytes).text,
                 check->reason == CHECK_STOPS_EARLY ? "no reference has so small a size"
                                                    : source.text);
        return;
    }
    muster_error which = {""}, gate = {""};
    if (check->verdict != VERDICT_PASS && check->other_placement_passes)
        error_format(&which, ", %s,", curve_placement_name(check->placement));
    if (strcmp(check->type, "float") != 0 ||
        (strcmp(check->op, "sum") != 0 && strcmp(check->op, "none") != 0))
        error_format(&which, " of %s %s%s", check->type, check->op, which.text);
    if (!expected->is_range)
        error_format(&gate, " A pass needs %s.", three_digits(expected->needed).text);
    add_line(lines, "%s GB/s at %s%s is %s%% of the expected %s.%s",
             three_digits(speed->measured).text, size_words(expected->bytes).text, which.text,
             three_digits(100 * speed->measured / expected->busbw).text,
             three_digits(expected->busbw).text, gate.text);
    if (check->reason == CHECK_SLOW && speed->slow_from_bytes < expected->bytes)
        add_line(lines, "It is too slow from %s to %s.", size_words(speed->slow_from_bytes).text,
                 size_words(expected->bytes).text);
    if (speed->outlier_bytes)
        add_line(lines, "It is too slow at %s alone, which may be noise.",
                 size_words(speed->outlier_bytes).text);
    add_line(lines, "The reference is %s.", source.text);
}

static void add_above_link_rate(json_t **lines, const struct run_check *check)
{
    const struct expected_busbw *expected = &check->speed.expected;
    if (expected->link_rate == 0 || check->speed.measured <= expected->link_rate ||
        check->reason == CHECK_TOO_FAST)
        return;
    const bool by_nics = expected->origin == EXPECTED_FROM_NICS;
    const bool is_alltoall = strcmp(check->run->collective, "alltoall") == 0;
    add_line(lines, "busbw is above the %s GB/s of %s, because %s.",
             three_digits(expected->link_rate).text,
             !by_nics      ? "a GPU's NVLinks"
             : is_alltoall ? "one GPU's NICs"
                           : "the NICs",
             !by_nics ? "it counts the bytes of a ring, and NVLS sends fewer"
             : is_alltoall
                 ? "it also counts the bytes that go by NVLink"
                 : "it counts the bytes of a ring, and a tree or a hierarchy sends fewer");
}

static void add_causes(json_t **lines, const struct run_check *check)
{
    for (int cause = 0; cause < SLOW_BY_CLIFF; cause++) {
        if (check->seen_causes & 1U << cause)
            add_line(lines, "The run shows that %s", cause_sentences[cause]);
        if (check->likely_causes & 1U << cause)
            add_line(lines, "The likely cause is that %s", cause_sentences[cause]);
    }
    if (check->seen_causes & 1U << SLOW_BY_CLIFF)
        add_line(lines, "The curve has a cliff. It %s.",
                 curve_shape_cliff_text(&check->shape).text);
    if (check->reason == CHECK_SLOW && !check->seen_causes && !check->likely_causes)
        add_line(lines,
                 "The figures point to no single cause. muster doctor and muster links look for "
                 "the slow part.");
}

/* Returns a list of sentences, of which the first names the run. */
static json_t *sentences_json(const struct run_check *check)
{
    const struct saved_run *run = check->run;
    json_t *lines = json_array();
    add_title(&lines, check);
    if (run->end != RUN_PASSED)
        add_line(&lines, "The run %s: %s.", run->end == RUN_FAILED ? "failed" : "did not finish",
                 run->reason.text);
    if (check->type && check->reason != CHECK_ONE_RANK)
        add_speed(&lines, check);
    add_above_link_rate(&lines, check);
    if (run->naming_note.text[0])
        add_line(&lines, "Note: %s.", run->naming_note.text);
    if (run->group_note.text[0])
        add_line(&lines, "Note: %s.", run->group_note.text);
    if (reason_sentences[check->reason])
        add_line(&lines, "%s", reason_sentences[check->reason]);
    if (check->reason == CHECK_NO_REFERENCE && !gpu_model_of_name(check->system.gpu))
        add_line(&lines, "If the driver does not give the GPU's real model, give --gpu.");
    add_causes(&lines, check);
    return lines;
}

/* ---- JSON */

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
        json_text(expected_busbw_source(expected, &check->system, check->run->collective).text),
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
                     causes, "text", sentences_json(check));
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
