/* `muster plan`: how the engine would run a collective on some servers, and how fast. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "common/parse.h"
#include "engine/algorithms/rail_trees.h"
#include "tools/command.h"
#include "tools/judge/three_digits.h"
#include "tools/judge/thresholds/expected_busbw.h"
#include "tools/plan/forecast.h"
#include "tools/plan/server_preset.h"
#include "topology/gpu_model.h"
#include "topology/sources.h"

struct plan_report {
    const char *collective;
    struct scenario *scenario;
    struct forecast_query query;
    struct forecast forecast;
};

/* ---- Printing, as text and as JSON */

enum { NODES_SHOWN = 16 };

static const struct {
    const char *key;
    const char *words;
} resources[RESOURCE_COUNT] = {
    [RESOURCE_NVLINK] = {"nvlink", "a GPU's NVLinks"},
    [RESOURCE_PCIE] = {"pcie", "a GPU's PCIe link, to peers"},
    [RESOURCE_HOST_MEMORY] = {"host_memory", "a GPU's PCIe link, through host memory"},
    [RESOURCE_NIC] = {"nic", "a GPU's NIC"},
    [RESOURCE_HOST_NICS] = {"host_nics", "a host's NICs together"},
    [RESOURCE_PROXY] = {"proxy", "the proxy thread's rate of messages"},
    [RESOURCE_SLOTS] = {"slots", "the data that channels can have under way"},
    [RESOURCE_LATENCY] = {"latency", "latency"},
    [RESOURCE_GPU_MEMORY] = {"gpu_memory", "the GPU's own memory"},
};

static bool crosses_network(const struct scenario *scenario)
{
    return scenario->job_counts.islands > 1;
}

/* Across the network the trees join islands, and inside one they join its ranks. */
static int tree_nodes(const struct scenario *scenario)
{
    return crosses_network(scenario) ? scenario->job_counts.islands : scenario->job_counts.ranks;
}

static int parent_in_tree(const struct scenario *scenario, int tree, int node)
{
    const struct layout *layout = &scenario->link_map.layout;
    if (crosses_network(scenario))
        return rail_tree_node(tree_nodes(scenario), tree, node).parent;
    const int place = rail_tree_node(layout->ranks, tree, layout->ring_index_of[node]).parent;
    return place == NO_NODE ? NO_NODE : layout->ring[place];
}

/* Of the ranks of the first host, or of the first hosts that NVLink joins. */
static int ring_length(const struct scenario *scenario)
{
    return scenario->request.gpus * scenario->request.fabric_hosts;
}

static muster_error nics_of(const struct scenario *scenario, int gpu)
{
    const struct topology *topology = scenario->request.topology;
    muster_error list = {""};
    for (int i = 0; i < topology->port_count; i++) {
        const struct nic_port *port = &topology->ports[i];
        if (scenario->ports[gpu] >> i & 1)
            error_format(&list, "%s%s%s", list.text, list.text[0] ? "," : "",
                         port->name[0] || port->device == TOPOLOGY_NONE
                             ? port->name
                             : topology->devices[port->device].bus);
    }
    return list;
}

static void print_shapes(const struct scenario *scenario)
{
    const char *nodes = !crosses_network(scenario)                                ? "rank"
                        : scenario->job_counts.islands == scenario->request.hosts ? "host"
                                                                                  : "group";
    printf("Ring:        ranks");
    for (int place = 0; place < ring_length(scenario); place++)
        printf(" %d", scenario->link_map.layout.ring[place]);
    puts(ring_length(scenario) < scenario->job_counts.ranks ? ", and so on through the other hosts"
                                                            : "");
    if (crosses_network(scenario)) {
        printf("Rails:       %d, each with a ring and both trees\nNICs:       ",
               rail_count(&scenario->job_counts));
        for (int gpu = 0; gpu < scenario->request.gpus; gpu++)
            printf(" GPU%d=%s", gpu, nics_of(scenario, gpu).text);
        putchar('\n');
    }
    for (int tree = 0; tree < TREES; tree++) {
        printf("Tree %d:      %s>parent", tree, nodes);
        for (int node = 0; node < tree_nodes(scenario) && node < NODES_SHOWN; node++) {
            const int parent = parent_in_tree(scenario, tree, node);
            printf(parent == NO_NODE ? " %d>top" : " %d>%d", node, parent);
        }
        puts(tree_nodes(scenario) > NODES_SHOWN ? " ... (--json has all)" : "");
    }
}

/* What NCCL reaches on a healthy system of this kind, in GB/s; 0 if no reference tells. */
static double find_reference(const struct plan_report *report, muster_error *source)
{
    const struct scenario *scenario = report->scenario;
    const struct scenario_request *request = &scenario->request;
    const struct gpu_model *model = topology_gpu_model(request->topology, 0);
    uint64_t ports = 0;
    for (int gpu = 0; gpu < request->gpus; gpu++)
        ports |= scenario->ports[gpu];
    const int nics = __builtin_popcountll(ports);
    const struct system_spec system = {
        .gpu = model ? model->name : request->topology->gpus[0].name,
        .gpus_per_host = request->gpus,
        .hosts = request->hosts,
        .nvlink_hosts = request->fabric_hosts,
        .nics = nics,
        .nic_gbps = nics ? 8 * scenario->network.host_gbps / request->fabric_hosts / nics : 0,
        .has_only_tcp = crosses_network(scenario) && !scenario->network.rdma,
        .has_nvswitch = request->topology->gpus[0].switch_links > 0};
    const bool without_nvls =
        request->settings.nvls == FEATURE_OFF || report->forecast.runs_rail_rings;
    const struct expected_busbw expected =
        expected_busbw_at(NULL, &system, report->collective, report->query.bytes, !without_nvls);
    *source = expected_busbw_source(&expected, &system, report->collective);
    return expected.busbw;
}

static void print_text(const struct plan_report *report)
{
    const struct scenario *scenario = report->scenario;
    const struct topology *topology = scenario->request.topology;
    const struct forecast *forecast = &report->forecast;
    printf("%s of %s in %s buffers, %d x %d GPUs\n%s\n\n", report->collective,
           format_bytes(report->query.bytes, false).text,
           report->query.registered ? "registered" : "plain", scenario->request.hosts,
           scenario->request.gpus, topology_describe(topology).text);
    printf("Method:      %s, %u channel%s\n", forecast->method, forecast->channels,
           forecast->channels == 1 ? "" : "s");
    print_shapes(scenario);
    const char *label = "Bytes:";
    for (int resource = 0; resource < LINK_RESOURCES; resource++) {
        if (forecast->bytes[resource] > 0) {
            printf("%-12s %s over %s\n", label, format_bytes(forecast->bytes[resource], false).text,
                   resources[resource].words);
            label = "";
        }
    }
    printf("Bottleneck:  %s\n", resources[forecast->bottleneck].words);
    printf("Prediction:  %.1f us, algbw %.2f GB/s, busbw %.2f GB/s (from a model; not measured)\n",
           forecast->microseconds, forecast->algorithm_bandwidth, forecast->bus_bandwidth);
    muster_error source;
    const double reference = find_reference(report, &source);
    if (reference > 0)
        printf("Reference:   busbw %s GB/s with NCCL, from %s\n", three_digits(reference).text,
               source.text);
    if (scenario->notes.count + topology->caveat_count > 0)
        putchar('\n');
    for (int i = 0; i < scenario->notes.count; i++)
        puts(scenario->notes.lines[i]);
    for (int i = 0; i < topology->caveat_count; i++)
        puts(topology->caveats[i]);
}

static json_t *shapes_json(const struct scenario *scenario)
{
    json_t *ring = json_array(), *trees = json_array(), *nics = json_array();
    for (int place = 0; place < ring_length(scenario); place++)
        ring = json_appended(ring, json_integer(scenario->link_map.layout.ring[place]));
    for (int tree = 0; tree < TREES; tree++) {
        json_t *parents = json_array();
        for (int node = 0; node < tree_nodes(scenario); node++)
            parents = json_appended(parents, json_integer(parent_in_tree(scenario, tree, node)));
        trees = json_appended(trees, parents);
    }
    for (int gpu = 0; gpu < scenario->request.gpus && crosses_network(scenario); gpu++)
        nics = json_appended(nics, json_text(nics_of(scenario, gpu).text));
    return json_pack("{s:o, s:o, s:i, s:o}", "ring", ring, "trees", trees, "rails",
                     crosses_network(scenario) ? rail_count(&scenario->job_counts) : 0, "nics",
                     nics);
}

/* Adds to a command's JSON. Returns NULL, and frees `document`, if memory runs out. */
static json_t *report_json(const struct plan_report *report)
{
    const struct scenario *scenario = report->scenario;
    const struct topology *topology = scenario->request.topology;
    const struct forecast *forecast = &report->forecast;
    json_t *bytes = json_object(), *notes = json_array();
    for (int resource = 0; resource < LINK_RESOURCES; resource++)
        bytes = json_with(bytes, resources[resource].key,
                          json_integer((json_int_t)(forecast->bytes[resource] + 0.5)));
    for (int i = 0; i < scenario->notes.count; i++)
        notes = json_appended(notes, json_text(scenario->notes.lines[i]));
    for (int i = 0; i < topology->caveat_count; i++)
        notes = json_appended(notes, json_text(topology->caveats[i]));
    json_t *document =
        json_pack("{s:s, s:I, s:b, s:i, s:i, s:o, s:s, s:i}", "collective", report->collective,
                  "size", (json_int_t)report->query.bytes, "registered", report->query.registered,
                  "hosts", scenario->request.hosts, "gpus", scenario->request.gpus, "server",
                  json_text(topology_describe(topology).text), "method", forecast->method,
                  "channels", (int)forecast->channels);
    document = json_merged(document, shapes_json(scenario));
    muster_error source;
    const double busbw = find_reference(report, &source);
    json_t *reference =
        busbw > 0 ? json_pack("{s:f, s:o}", "bus_bw", busbw, "source", json_text(source.text))
                  : json_null();
    return json_merged(document,
                       json_pack("{s:o, s:s, s:{s:f, s:f, s:f}, s:o, s:o}", "bytes", bytes,
                                 "bottleneck", resources[forecast->bottleneck].key, "prediction",
                                 "time_us", forecast->microseconds, "alg_bw",
                                 forecast->algorithm_bandwidth, "bus_bw", forecast->bus_bandwidth,
                                 "notes", notes, "reference", reference));
}

/* ---- The command */

enum { SERVER, TOPO, HOSTS, SIZE, GPUS, PLAIN, GPU_MODEL, NIC_RATE, NVLINK_HOSTS };

static const struct command_flag flags[] = {
    [SERVER] = {"server", "NAME",
                "a common server, such as hgx-h100 or gb200-nvl72, in place of this one", 0},
    [TOPO] = {"topo", "FILE", "NCCL's XML of a server, in place of this one", 0},
    [HOSTS] = {"hosts", "N", "so many such servers, up to 16384 (default 1, or a named rack)", 0},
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
    int64_t number = *value;
    if (line->values[flag])
        TRY(parse_integer(phrase("--%s", flags[flag].name).text, line->values[flag], 1, most,
                          &number, error));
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
        TRY(parse_number("--nic-rate", line->values[NIC_RATE], 0.1, 1e5, &request->nic_gbyte_s,
                         error));
    request->nic_gbyte_s /= 8;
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

/* The caller frees `*topology` and `report->scenario`, also after a failure. */
static muster_status make_report(const struct command_line *line, struct plan_report *report,
                                 struct topology **topology, muster_error *error)
{
    struct scenario_request request = {.hosts = 1};
    TRY(read_query(line, report, error));
    TRY(read_request(line, &request, error));
    TRY(find_topology(line, &request.local, topology, error));
    request.topology = *topology;
    if (line->values[SERVER] && !line->values[HOSTS])
        request.hosts = (int)size_max(request.topology->fabric_hosts, 1);
    TRY(scenario_make(&report->scenario, &request, error));
    return forecast_make(&report->forecast, report->scenario, report->query, error);
}

static enum exit_status run(const struct command_line *line)
{
    struct plan_report report = {0};
    struct topology *topology = NULL;
    muster_error error;
    const muster_status status = make_report(line, &report, &topology, &error);
    enum exit_status verdict = EXIT_PASSED;
    if (status != MUSTER_OK)
        verdict = command_fail(line, status, &error);
    else if (line->json)
        verdict = command_print_json(line, report_json(&report), verdict);
    else
        print_text(&report);
    scenario_free(report.scenario);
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
