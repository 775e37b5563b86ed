/* The command line of `muster accept`. */
#include "tools/accept/options.h"

#include <inttypes.h>
#include <string.h>

#include "common/error.h"
#include "common/hash.h"
#include "common/parse.h"
#include "common/settings/settings.h"
#include "common/sizes.h"
#include "tools/report/out_folder.h"
#include "transport/bootstrap/bootstrap.h"

enum {
    QUICK,
    SOAK,
    EXPECT_GPUS,
    EXPECT_NICS,
    MIN_BUSBW,
    BASELINE,
    OUT,
    REPLACE,
    PROMETHEUS,
    TIME_LIMIT,
    GPUS,
    MAX_BYTES,
    TIMEOUT,
    DEVICE,
    OVERSUBSCRIBE,
    ENGINE,
    TOLERANCE,
    NIC_GBPS,
    REFERENCES
};

enum { MIN_LAST_SIZE = 64 << 10 };

const enum operation sweep_collectives[SWEEP_COUNT] = {
    OPERATION_ALL_REDUCE, OPERATION_ALL_GATHER, OPERATION_REDUCE_SCATTER, OPERATION_ALLTOALL};

const struct command_flag accept_flags[ACCEPT_FLAG_COUNT] = {
    [QUICK] = {"quick", NULL, "fewer sizes and repeats, for a check before each job", 0},
    [SOAK] = {"soak", "SECONDS", "then run checked collectives and muster burn for so long", 0},
    [EXPECT_GPUS] = {"expect-gpus", "N", "of each host; every GPU on its PCI bus", 0},
    [EXPECT_NICS] = {"expect-nics", "N", "working ports of each host; as many as any other has", 0},
    [MIN_BUSBW] = {"min-busbw", "GBPS", "for all_reduce's plateau; or a list, as 460,alltoall=320",
                   0},
    [BASELINE] = {"baseline", "FILE", "runs of an identical server, of which 95% are needed", 0},
    [OUT] = {"out", "DIR", "also write accept.json, junit.xml and report.html there", 0},
    [REPLACE] = {"replace", NULL, "replace an earlier result in --out, once this one is whole", 0},
    [PROMETHEUS] = {"prometheus", "FILE", "also write gauges for node_exporter there", 0},
    [TIME_LIMIT] = {"time-limit", "SECONDS", "end within this time, even if a step hangs", 0},
    [GPUS] = {"ngpus", "N", "ranks of each process; its share of the host's GPUs", 'g'},
    [MAX_BYTES] = {"maxbytes", "SIZE", "the sweeps' last size; 8G, or 4G with --quick", 'e'},
    [TIMEOUT] = {"timeout", "SECONDS", "without progress, that end a step; 30", 'T'},
    [DEVICE] = {"device", "gpu|cpu", "cpu tests host memory and the network, and no GPU; gpu", 0},
    [OVERSUBSCRIBE] = {"oversubscribe", NULL, "let ranks share a GPU, eight unless -g says", 0},
    [ENGINE] = {"engine", "muster|nccl", "nccl judges without Muster's engine, as on EFA; muster",
                0},
    [TOLERANCE] = {"tolerance", "PERCENT",
                   "how much slower a link may be; 10, or 15 for PCIe and TCP", 0},
    [NIC_GBPS] = {"nic-gbps", "GBIT", "the expected Gb/s of each rail; an RDMA port's own", 0},
    [REFERENCES] = {"references", "FILE", "your own figures, as for muster check", 0},
};

static muster_status read_min_busbw_item(struct accept_options *options, char *item,
                                         muster_error *error)
{
    const char *names[SWEEP_COUNT];
    for (int i = 0; i < SWEEP_COUNT; i++)
        names[i] = operation_names[sweep_collectives[i]];
    int index = 0;
    char *equals = strchr(item, '=');
    if (equals) {
        *equals = '\0';
        TRY(parse_choice("a collective in --min-busbw", item, names, SWEEP_COUNT, &index, error));
    }
    if (options->min_busbw[index] > 0)
        return FAIL(error, MUSTER_INVALID,
                    "--min-busbw has two figures for %s; write a fraction with a point",
                    names[index]);
    return parse_number("--min-busbw", equals ? equals + 1 : item, 1e-6, 1e9,
                        &options->min_busbw[index], error);
}

static muster_status read_min_busbw(struct accept_options *options, const char *text,
                                    muster_error *error)
{
    muster_error copy = phrase("%s", text);
    for (char *rest = copy.text; rest;)
        TRY(read_min_busbw_item(options, strsep(&rest, ","), error));
    return MUSTER_OK;
}

const struct saved_run *accept_options_baseline(const struct accept_options *options,
                                                enum operation operation, bool of_nccl)
{
    const char *engine = of_nccl ? "nccl" : "muster";
    const struct saved_run *found = NULL;
    for (size_t i = 0; i < options->baseline.count; i++) {
        const struct saved_run *run = &options->baseline.list[i];
        if (strcmp(run->collective, operation_names[operation]) == 0 && run->row_count > 0 &&
            (!found || (strcmp(found->engine, engine) != 0 && strcmp(run->engine, engine) == 0)))
            found = run;
    }
    return found;
}

const struct saved_run *accept_options_any_baseline(const struct accept_options *options)
{
    const struct saved_run *found = NULL;
    for (int i = 0; i < SWEEP_COUNT && !found; i++)
        found = accept_options_baseline(options, sweep_collectives[i], options->only_nccl);
    return found;
}

static muster_status read_baseline(struct accept_options *options, const char *path,
                                   muster_error *error)
{
    TRY(saved_runs_read(&options->baseline, path, error));
    for (int i = 0; i < SWEEP_COUNT; i++) {
        const struct saved_run *run =
            accept_options_baseline(options, sweep_collectives[i], options->only_nccl);
        if (run && run->end != RUN_PASSED)
            return FAIL(error, MUSTER_INVALID, "--baseline: %.200s did not pass: %.200s",
                        run->source, run->reason.text);
        if (run && strcmp(run->acceptance, "FAIL") == 0)
            return FAIL(error, MUSTER_INVALID,
                        "--baseline: %.200s did not pass: its verdict is FAIL", path);
    }
    return accept_options_any_baseline(options)
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--baseline: '%.200s' holds no run that is known to be of all_reduce, "
                      "all_gather, reduce_scatter or alltoall",
                      path);
}

static muster_status read_count(const struct command_line *line, int flag, int64_t min,
                                int64_t *count, muster_error *error)
{
    const muster_error name = phrase("--%s", accept_flags[flag].name);
    *count = NOT_GIVEN;
    return line->values[flag] ? parse_integer(name.text, line->values[flag], min,
                                              BOOTSTRAP_MAX_RANKS, count, error)
                              : MUSTER_OK;
}

/* MUSTER_DEVICE is ignored, because a variable must not make a GPU server pass on its CPUs. */
static muster_status read_devices(struct accept_options *options, const char *const *values,
                                  muster_error *error)
{
    static const char *const devices[] = {"gpu", "cpu"};
    const char *sharing = parse_environment("MUSTER_OVERSUBSCRIBE");
    static const char *const engines[] = {"muster", "nccl"};
    int device = 0, engine = 0;
    if (values[ENGINE])
        TRY(parse_choice("--engine", values[ENGINE], engines, COUNT_OF(engines), &engine, error));
    if (values[DEVICE])
        TRY(parse_choice("--device", values[DEVICE], devices, COUNT_OF(devices), &device, error));
    if (sharing)
        TRY(parse_switch("MUSTER_OVERSUBSCRIBE", sharing, &options->oversubscribe, error));
    options->on_cpu = device == 1;
    options->only_nccl = engine == 1;
    if (options->on_cpu && options->only_nccl)
        return FAIL(error, MUSTER_INVALID, "--engine nccl runs only on GPUs, not --device cpu");
    options->oversubscribe |= values[OVERSUBSCRIBE] != NULL;
    if (options->on_cpu && options->expected_gpus > 0)
        return FAIL(error, MUSTER_INVALID,
                    "--device cpu tests no GPU, so it cannot meet --expect-gpus");
    return MUSTER_OK;
}

/* The burn takes half the time. In host memory it tests little, so there it is short. */
static muster_status read_soak(struct accept_options *options, const char *text,
                               muster_error *error)
{
    double seconds = 0;
    TRY(parse_number("--soak", text, 0.1, 1e7, &seconds, error));
    options->burn_seconds = options->on_cpu && seconds > 1 ? 0.5 : seconds / 2;
    options->soak_seconds = seconds - options->burn_seconds;
    return MUSTER_OK;
}

muster_status accept_options_read_limit(const struct command_line *line, double *seconds,
                                        muster_error *error)
{
    const char *text = line->values[TIME_LIMIT];
    *seconds = 0;
    return text ? parse_number("--time-limit", text, 1, 1e8, seconds, error) : MUSTER_OK;
}

const char *accept_options_metrics_path(const struct command_line *line)
{
    return line->values[PROMETHEUS];
}

/* A baseline that each check replaced would follow a slow decline. */
static muster_status read_periodic(struct accept_options *options, const struct command_line *line,
                                   muster_error *error)
{
    const char *baseline = line->values[BASELINE];
    TRY(accept_options_read_limit(line, &options->limit_seconds, error));
    if (options->limit_seconds > 0 &&
        options->limit_seconds <= options->soak_seconds + options->burn_seconds)
        return FAIL(error, MUSTER_INVALID, "--time-limit must be longer than --soak");
    options->replaces = line->values[REPLACE] != NULL;
    if (options->replaces && !options->out)
        return FAIL(error, MUSTER_INVALID, "--replace needs --out");
    if (!options->replaces || !baseline)
        return MUSTER_OK;
    char result[PATH_MAX];
    snprintf(result, sizeof result, "%s/accept.json", options->out);
    return out_folder_is_same(baseline, options->out) || out_folder_is_same(baseline, result)
               ? FAIL(error, MUSTER_INVALID,
                      "--replace would replace the --baseline; copy it first")
               : MUSTER_OK;
}

muster_status accept_options_read(struct accept_options *options, const struct command_line *line,
                                  bool is_process_0, muster_error *error)
{
    const char *const *values = line->values;
    *options = (struct accept_options){
        .quick = values[QUICK], .timeout_seconds = 30, .out = values[OUT], .line = line};
    TRY(read_count(line, EXPECT_GPUS, 1, &options->expected_gpus, error));
    TRY(read_count(line, EXPECT_NICS, 0, &options->expected_nics, error));
    TRY(read_count(line, GPUS, 1, &options->gpus, error));
    TRY(read_devices(options, values, error));
    if (values[SOAK])
        TRY(read_soak(options, values[SOAK], error));
    TRY(read_periodic(options, line, error));
    if (values[TIMEOUT])
        TRY(parse_number("--timeout", values[TIMEOUT], 0.1, 1e5, &options->timeout_seconds, error));
    if (values[MAX_BYTES])
        TRY(parse_size("--maxbytes", values[MAX_BYTES], &options->max_bytes, error));
    if (values[MAX_BYTES] && options->max_bytes < MIN_LAST_SIZE)
        return FAIL(error, MUSTER_INVALID, "--maxbytes must be at least 64K");
    if (values[MIN_BUSBW])
        TRY(read_min_busbw(options, values[MIN_BUSBW], error));
    TRY(link_limits_read(&options->links, values[TOLERANCE], values[NIC_GBPS], error));
    struct settings settings;
    TRY(local_settings_read(&options->local, error));
    TRY(settings_read(&settings, BOOTSTRAP_MAX_RANKS, error));
    options->without_mnnvl = settings.mnnvl == FEATURE_OFF;
    if (is_process_0 && values[REFERENCES])
        TRY(user_references_read(&options->references, values[REFERENCES], error));
    return is_process_0 && values[BASELINE] ? read_baseline(options, values[BASELINE], error)
                                            : MUSTER_OK;
}

void accept_options_free(struct accept_options *options)
{
    saved_runs_free(&options->baseline);
    user_references_free(&options->references);
}

uint64_t accept_options_digest(const struct accept_options *options)
{
    return hash_text(HASH_START, phrase("%d %d %d %d %g %g %" PRId64 " %" PRIu64, options->quick,
                                        options->on_cpu, options->oversubscribe, options->only_nccl,
                                        options->soak_seconds, options->timeout_seconds,
                                        options->gpus, options->max_bytes)
                                     .text);
}
