/* muster plan: how the engine would run a collective on some servers, and how fast. */
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "tools/command.h"
#include "tools/plan/print.h"
#include "tools/plan/server_preset.h"
#include "topology/sources.h"

enum { SERVER, TOPO, HOSTS, SIZE, GPUS, PLAIN, GPU_MODEL, NIC_RATE, NVLINK_HOSTS };

static const struct command_flag flags[] = {
    [SERVER] = {"server", "NAME",
                "a common server, such as hgx-h100 or gb200-nvl72, in place of this one", 0},
    [TOPO] = {"topo", "FILE", "NCCL's XML of a server, in place of this one", 0},
    [HOSTS] = {"hosts", "N", "so many such servers, up to 1024 (default 1, or a named rack)", 0},
    [SIZE] = {"size", "BYTES", "as in the benchmarks' size column (default 8G)", 0},
    [GPUS] = {"ngpus", "N", "the first so many GPUs of each (default all)", 'g'},
    [PLAIN] = {"plain", NULL, "buffers that are not registered, as with -R 0", 0},
    [GPU_MODEL] = {"gpu-model", "NAME", "such as H100, for a file that leaves out the NVLinks", 0},
    [NIC_RATE] = {"nic-rate", "GBIT", "of every NIC port, in Gb/s", 0},
    [NVLINK_HOSTS] = {"nvlink-hosts", "N", "hosts that share NVSwitches: 18 in an NVL72 rack", 0},
};

/* Leaves the value alone if the flag is absent. */
static muster_status read_count(const struct command_line *line, int flag, int most, int *value,
                                muster_error *error)
{
    muster_error label;
    int64_t number = *value;
    error_format(&label, "--%s", flags[flag].name);
    if (line->values[flag])
        TRY(parse_integer(label.text, line->values[flag], 1, most, &number, error));
    *value = (int)number;
    return MUSTER_OK;
}

static muster_status read_query(const struct command_line *line, struct plan_report *report,
                                muster_error *error)
{
    const char *names[OPERATION_COUNT];
    int operation = 0;
    memcpy(names, operation_names, sizeof names);
    names[OPERATION_P2P] = "sendrecv";
    TRY(parse_choice("the collective", line->operands[0], names, OPERATION_COUNT, &operation,
                     error));
    report->collective = names[operation];
    report->query = (struct forecast_query){operation, 8 * GIB, !line->values[PLAIN]};
    if (line->values[SIZE])
        TRY(parse_size("--size", line->values[SIZE], &report->query.bytes, error));
    if (report->query.bytes == 0 || report->query.bytes > KIB * GIB)
        return parse_invalid("--size", line->values[SIZE], "from 1 byte to 1024G", error);
    return MUSTER_OK;
}

static muster_status read_request(const struct command_line *line, struct scenario_request *request,
                                  muster_error *error)
{
    TRY(read_count(line, HOSTS, SCENARIO_MAX_HOSTS, &request->hosts, error));
    TRY(read_count(line, GPUS, TOPOLOGY_MAX_GPUS, &request->gpus, error));
    TRY(read_count(line, NVLINK_HOSTS, ISLAND_MAX_RANKS, &request->fabric_hosts, error));
    if (line->values[NIC_RATE])
        TRY(parse_number("--nic-rate", line->values[NIC_RATE], 0.1, 1e5, &request->nic_gbps,
                         error));
    request->nic_gbps /= 8;
    TRY(settings_read(&request->settings, INT32_MAX, error));
    return local_settings_read(&request->local, error);
}

static muster_status find_topology(const struct command_line *line,
                                   const struct local_settings *local, struct topology **topology,
                                   muster_error *error)
{
    if (line->values[SERVER] && (line->values[TOPO] || line->values[GPU_MODEL]))
        return FAIL(error, MUSTER_INVALID, "--server gives the whole server, so leave out --%s",
                    flags[line->values[TOPO] ? TOPO : GPU_MODEL].name);
    if (line->values[SERVER])
        return server_preset_build(topology, line->values[SERVER], error);
    TRY(line->values[TOPO]
            ? topology_read(topology, line->values[TOPO], error)
            : topology_probe(topology, &(struct probe_options){.overlay = local->topo_file},
                             error));
    return topology_assume_gpu_model(*topology, line->values[GPU_MODEL], error);
}

static enum exit_status run(const struct command_line *line)
{
    struct scenario_request request = {.hosts = 1};
    struct plan_report report = {0};
    struct topology *topology = NULL;
    struct scenario *scenario = NULL;
    muster_error error;
    muster_status status = read_query(line, &report, &error);
    if (status == MUSTER_OK)
        status = read_request(line, &request, &error);
    if (status == MUSTER_OK)
        status = find_topology(line, &request.local, &topology, &error);
    request.topology = topology;
    if (status == MUSTER_OK && line->values[SERVER] && !line->values[HOSTS])
        request.hosts = (int)size_max(topology->fabric_hosts, 1);
    if (status == MUSTER_OK)
        status = scenario_make(&scenario, &request, &error);
    report.scenario = scenario;
    if (status == MUSTER_OK)
        status = forecast_make(&report.forecast, scenario, report.query, &error);

    enum exit_status verdict = EXIT_PASSED;
    if (status != MUSTER_OK)
        verdict = command_fail(line, status, &error);
    else if (line->json)
        verdict =
            command_print_json(line, print_plan_json(&report, command_json(line, 1)), verdict);
    else
        print_plan_text(&report);
    free(scenario);
    free(topology);
    return verdict;
}

const struct subcommand plan_command = {
    .name = "plan",
    .operand = "COLLECTIVE",
    .summary = "Shows how a collective would run on some servers, and predicts its speed",
    .details =
        "COLLECTIVE is all_reduce, all_gather, reduce_scatter, alltoall, broadcast, reduce,\n"
        "gather, scatter or sendrecv. NCCL_* variables apply as in a run.\n\n"
        "Examples:\n"
        "  muster plan all_reduce\n"
        "  muster plan all_reduce --server hgx-h100 --hosts 4\n"
        "  muster plan all_gather --topo server.xml --hosts 64 --size 256M\n\n"
        "Exit status: 0 planned, 2 bad usage or input, 3 could not run.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
