/* The commands that reproduce a finding. They are pure functions of the JSON. */
#include "tools/evidence/reproduce.h"

#include <stdio.h>

#include "common/sizes.h"
#include "tools/evidence/inventory.h"
#include "tools/evidence/shell_line.h"
#include "tools/json_fields.h"
#include "tools/judge/blame.h"

/* With two healthy hosts beside it, a bad host can be told from the other end of its links. */
enum { PARTNERS = 2, MIN_RANKS_TO_COMPARE = 3 };

/* `host` is an entry of the inventory, or NULL for a command that starts with a launcher. */
static json_t *add_command(json_t *list, const char *tool, const json_t *host,
                           struct shell_line *line)
{
    return json_appended(list, json_pack("{s:s, s:O?, s:o}", "tool", tool, "host",
                                         json_object_get(host, "host"), "command",
                                         shell_line_finish(line)));
}

/* `start` is the tool's name and its fixed options. `word` follows them, unless it is NULL. */
static json_t *add_tool(json_t *list, const json_t *host, const char *start, const char *word)
{
    struct shell_line line = {0};
    shell_line_add(&line, "%s", start);
    if (word)
        shell_line_add_word(&line, word);
    return add_command(list, phrase("%.*s", (int)strcspn(start, " "), start).text, host, &line);
}

/* ---- Starting Muster on a set of hosts, which are indices into the inventory */

static struct host_set all_hosts(const struct reproduce_job *job)
{
    struct host_set set = {0};
    for (size_t i = 0; i < json_field_count(job->inventory, "hosts"); i++)
        host_set_add(&set, (int)i);
    return set;
}

static void add_host(struct host_set *set, const struct reproduce_job *job, const json_t *name)
{
    const json_t *wanted = inventory_find_host(job->inventory, json_string_value(name)), *host;
    for (int i = 0; (host = json_field_item(job->inventory, "hosts", (size_t)i)); i++)
        if (host == wanted)
            host_set_add(set, i);
}

static const char *find_setting(const struct reproduce_job *job, const char *start)
{
    const char *entry;
    for (size_t i = 0; (entry = json_string_value(json_field_item(job->inventory, "env", i))); i++)
        if (strncmp(entry, start, strlen(start)) == 0)
            return entry + strlen(start);
    return NULL;
}

/* The others belong to one process or one run, name files to write, or would hide the fault. */
static bool is_repeated(const char *entry, bool has_one_process)
{
    static const char *const others[] = {
        "NCCL_HOSTID=",           "NCCL_COMM_ID=",        "NCCL_DEBUG",       "NCCL_TESTS_",
        "NCCL_VERSION=",          "NCCL_TOPO_DUMP_FILE=", "MUSTER_CAUSE_FD=", "MUSTER_RECORD_DIR=",
        "MUSTER_ALLOW_DEGRADED=", "MUSTER_COUNTERS="};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (strncmp(entry, others[i], strlen(others[i])) == 0)
            return false;
    return strncmp(entry, "CUDA_", strlen("CUDA_")) != 0 ||
           (has_one_process && strstr(entry, "CUDA_VISIBLE_DEVICES=") == entry);
}

static void add_settings(struct shell_line *line, const struct reproduce_job *job)
{
    const bool has_one_process =
        json_field_count(job->inventory, "hosts") == 1 &&
        json_field_number(json_field_item(job->inventory, "hosts", 0), "processes") == 1;
    const char *entry;
    int count = 0;
    for (size_t i = 0; (entry = json_string_value(json_field_item(job->inventory, "env", i)));
         i++) {
        if (!is_repeated(entry, has_one_process))
            continue;
        if (count++ == 0)
            shell_line_add(line, "env");
        shell_line_add_word(line, entry);
    }
}

/*
 * Starts as many processes on each host as the job had, or one for each GPU. Returns the host if
 * that is a single process, which needs no launcher, and otherwise NULL.
 */
static const json_t *add_launcher(struct shell_line *line, const struct reproduce_job *job,
                                  const struct host_set *set, bool for_each_gpu)
{
    const bool in_slurm = json_is_true(json_object_get(job->inventory, "slurm"));
    const json_t *host, *last = NULL;
    char *names = NULL;
    size_t size = 0;
    int total = 0;
    FILE *stream = open_memstream(&names, &size);
    for (int i = 0; stream && (host = json_field_item(job->inventory, "hosts", (size_t)i)); i++) {
        if (!host_set_has(set, i))
            continue;
        const int processes = for_each_gpu ? (int)json_field_count(host, "gpus")
                                           : (int)json_field_number(host, "processes");
        fprintf(stream, "%s%s", last ? "," : "", json_field_text(host, "host"));
        if (!in_slurm)
            fprintf(stream, ":%d", processes);
        total += processes;
        last = host;
    }
    line->out_of_memory |= !stream || fclose(stream) != 0;
    if (total > 1 && !line->out_of_memory) {
        const int hosts = host_set_count(set);
        if (in_slurm)
            shell_line_add(line, "srun --cpu-bind=none -N %d -n %d --ntasks-per-node=%d -w", hosts,
                           total, (total + hosts - 1) / hosts);
        else
            shell_line_add(line, "mpirun --bind-to none -np %d -H", total);
        shell_line_add_word(line, names);
    }
    free(names);
    return total > 1 ? NULL : last;
}

/* Returns a list with the job's own command. */
static json_t *repeat_on(const struct reproduce_job *job, const struct host_set *set)
{
    struct shell_line line = {0};
    const json_t *host = add_launcher(&line, job, set, false);
    add_settings(&line, job);
    shell_line_add_command(&line, job->line, false);
    return add_command(json_array(), "muster", host, &line);
}

json_t *reproduce_whole_job(const struct reproduce_job *job)
{
    const struct host_set set = all_hosts(job);
    return repeat_on(job, &set);
}

json_t *reproduce_benchmark(const struct reproduce_job *job, const json_t *run)
{
    const struct host_set set = all_hosts(job);
    struct shell_line line = {0};
    const json_t *host = add_launcher(&line, job, &set, false);
    add_settings(&line, job);
    const char *word;
    for (size_t i = 0; (word = json_string_value(json_field_item(run, "args", i))); i++)
        if (strncmp(word, "-J", 2) != 0)
            shell_line_add_word(&line, i == 0 ? basename(word) : word);
    return add_command(json_array(), "muster", host, &line);
}

/* ---- The doctor's findings */

/* `name` is "mlx5_0:1" for an RDMA port, and otherwise an interface. */
static json_t *add_port_state(json_t *list, const json_t *host, const char *name)
{
    const char *colon = strrchr(name, ':');
    return colon ? add_tool(list, host, "ibv_devinfo -v -d",
                            phrase("%.*s", (int)(colon - name), name).text)
                 : add_tool(list, host, "ethtool", name);
}

json_t *reproduce_doctor_finding(const struct reproduce_job *job, const json_t *finding)
{
    static const struct {
        const char *check, *for_gpu, *for_host;
    } tools[] = {{"driver", NULL, "nvidia-smi"},
                 {"cuda", NULL, "dcgmi diag -r 1"},
                 {"gpus", "nvidia-smi -q -i", "nvidia-smi -L"},
                 {"ecc", "nvidia-smi -q -d ECC,ROW_REMAPPER -i", NULL},
                 {"throttling", "nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER -i", NULL},
                 {"nvlink", "nvidia-smi nvlink -s -i", "nvidia-smi nvlink -s"},
                 {"fabric-manager", "nvidia-smi -q -i", "nvidia-smi -q"},
                 {"pcie", "lspci -vv -s", NULL}};
    const json_t *host = inventory_find_host(job->inventory, json_field_text(finding, "host"));
    const char *gpu = json_field_text(finding, "gpu"), *nic = json_field_text(finding, "nic");
    struct shell_line line = {0};
    add_settings(&line, job);
    shell_line_add(&line, "muster doctor");
    json_t *list = add_command(json_array(), "muster", host, &line);
    if (*nic)
        return add_port_state(list, host, nic);
    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        const char *start = *gpu ? tools[i].for_gpu : tools[i].for_host;
        if (start && json_field_is(finding, "check", tools[i].check))
            list = add_tool(list, host, start, *gpu ? gpu : NULL);
    }
    return list;
}

/* ---- The findings of a burn */

/* dcgmi loads all GPUs of the host, which heats the bad GPU as the burn did. */
json_t *reproduce_burn_finding(const struct reproduce_job *job, const json_t *finding)
{
    static const struct {
        const char *problem, *dcgmi_test;
        bool needs_peers;
    } problems[] = {
        {"wrong_gemm", "diagnostic", false},    {"wrong_memory", "memtest", false},
        {"slow_gemm", "diagnostic", true},      {"slow_memory", "memory_bandwidth", true},
        {"throttled", "targeted_power", false}, {"unfinished", "diagnostic", false}};
    const json_t *name = json_field_item(finding, "hosts", 0);
    const json_t *host = inventory_find_host(job->inventory, json_string_value(name));
    for (size_t i = 0; host && i < COUNT_OF(problems); i++) {
        if (!json_field_is(finding, "problem", problems[i].problem))
            continue;
        struct host_set set = {0};
        add_host(&set, job, name);
        if (find_setting(job, "MUSTER_FAULT=") ||
            (problems[i].needs_peers && json_field_count(host, "gpus") < MIN_RANKS_TO_COMPARE))
            set = all_hosts(job);
        json_t *list = repeat_on(job, &set);
        return *json_field_text(finding, "bus")
                   ? add_tool(list, host, "dcgmi diag -v -r", problems[i].dcgmi_test)
                   : list;
    }
    return reproduce_whole_job(job);
}

/* ---- Counters */

static json_t *counter_commands(const json_t *host, const json_t *rise)
{
    const char *bus = json_field_text(rise, "bus"), *name = json_field_text(rise, "part");
    const char *colon = strrchr(name, ':');
    const bool is_gpu = json_field_is(rise, "part_kind", "gpu") && *bus;
    json_t *list = json_array();
    if (json_field_is(rise, "group", "xid"))
        return add_tool(list, host, "journalctl -k -g Xid", NULL);
    if (json_field_is(rise, "group", "ecc") && is_gpu)
        return add_tool(list, host, "nvidia-smi -q -d ECC,ROW_REMAPPER -i", bus);
    if (json_field_is(rise, "group", "nvlink") && is_gpu)
        return add_tool(list, host, "nvidia-smi nvlink -e -i", bus);
    if (json_field_is(rise, "group", "pcie") && *bus)
        return add_tool(list, host, is_gpu ? "nvidia-smi -q -i" : "lspci -vv -s", bus);
    if (json_field_is(rise, "group", "ethernet") && *name && !colon)
        return add_tool(list, host, "ip -s -s link show dev", name);
    if (!colon)
        return list;
    const muster_error device = phrase("%.*s", (int)(colon - name), name);
    const long port = strtol(colon + 1, NULL, 10);
    return json_field_is(rise, "group", "infiniband")
               ? add_tool(list, host, phrase("perfquery -P %ld -C", port).text, device.text)
               : add_tool(list, host, "rdma statistic show link",
                          phrase("%s/%ld", device.text, port).text);
}

json_t *reproduce_add_counter(json_t *list, const json_t *inventory, const json_t *rise)
{
    if (json_field_is(rise, "severity", "normal"))
        return list;
    json_t *more =
        counter_commands(inventory_find_host(inventory, json_field_text(rise, "host")), rise);
    bool is_new = true;
    for (size_t i = 0; i < json_array_size(list); i++)
        is_new &= !json_equal(json_array_get(list, i), json_array_get(more, 0));
    list = json_unless_failed(list, is_new && json_array_extend(list, more));
    json_decref(more);
    return list;
}

/* ---- The findings of `muster links` */

static void add_named_hosts(struct host_set *set, const struct reproduce_job *job,
                            const json_t *finding)
{
    for (size_t i = 0; i < json_field_count(finding, "hosts"); i++)
        add_host(set, job, json_field_item(finding, "hosts", i));
    for (size_t i = 0; i < json_field_count(finding, "other_hosts"); i++)
        add_host(set, job, json_field_item(finding, "other_hosts", i));
}

static int count_ranks(const json_t *links, const json_t *host)
{
    int count = 0;
    for (size_t i = 0; i < json_field_count(links, "ranks"); i++)
        count += json_equal(json_object_get(json_field_item(links, "ranks", i), "host"), host);
    return count;
}

static bool is_inside_host(const json_t *finding)
{
    return json_field_is(finding, "kind", "pair") || json_field_is(finding, "kind", "host");
}

/*
 * Chooses few hosts that still show the fault. A fault of something that hosts share needs the load
 * of them all. MUSTER_FAULT names a rank, which would get another number in a smaller job.
 */
static struct host_set choose_hosts(const struct reproduce_job *job, const json_t *links,
                                    const json_t *finding)
{
    const bool is_gpu = json_field_is(finding, "blame", "gpu");
    const bool is_local = is_gpu || json_field_is(finding, "blame", "nic") ||
                          json_field_is(finding, "blame", "host") ||
                          json_field_is(finding, "blame", "link");
    struct host_set set = {0}, suspects = {0};
    add_named_hosts(&set, job, finding);
    if (!is_local || host_set_count(&set) == 0 || json_field_is(finding, "kind", "mnnvl") ||
        json_field_is(finding, "problem", "congested") || find_setting(job, "MUSTER_FAULT="))
        return all_hosts(job);
    if (is_gpu && is_inside_host(finding) &&
        count_ranks(links, json_field_item(finding, "hosts", 0)) >= MIN_RANKS_TO_COMPARE)
        return set;
    for (size_t i = 0; i < json_field_count(links, "findings"); i++)
        add_named_hosts(&suspects, job, json_field_item(links, "findings", i));

    /* A host's neighbours in the job's order probably share its switch. */
    const int hosts = (int)json_field_count(job->inventory, "hosts");
    int first = 0, partners = 0;
    while (!host_set_has(&set, first))
        first++;
    for (int step = 2; step < 2 * hosts && partners < PARTNERS; step++) {
        const int host = first + (step % 2 ? step / 2 : -step / 2);
        if (host >= 0 && host < hosts && !host_set_has(&suspects, host)) {
            host_set_add(&set, host);
            partners++;
        }
    }
    return partners == PARTNERS ? set : all_hosts(job);
}

static const json_t *host_at(const struct reproduce_job *job, const json_t *end)
{
    return inventory_find_host(job->inventory, json_field_text(end, "host"));
}

/* The server comes first, and receives. `server` is NULL in the server's own command. */
static json_t *add_perftest(json_t *list, const struct reproduce_job *job, const json_t *link,
                            const json_t *end, const json_t *server)
{
    const bool is_latency = json_field_is(link, "metric", "latency_us");
    const char *tool = is_latency ? "ib_write_lat" : "ib_write_bw";
    const char *name = json_field_text(end, "part"), *colon = strchrnul(name, ':');
    const char *gid = find_setting(job, "NCCL_IB_GID_INDEX=");
    struct shell_line line = {0};
    shell_line_add(&line, "%s -d", tool);
    shell_line_add_word(&line, phrase("%.*s", (int)(colon - name), name).text);
    shell_line_add(&line, "-i %ld -F -D 10", *colon ? strtol(colon + 1, NULL, 10) : 1);
    if (!is_latency)
        shell_line_add(&line, "-s 1048576 --report_gbits%s",
                       json_field_is(link, "metric", "both_ways") ? " -b" : "");
    if (gid && *gid != '-')
        shell_line_add(&line, "-x %ld", strtol(gid, NULL, 0));
    if (server)
        shell_line_add_word(&line, json_field_text(host_at(job, server), "host"));
    return add_command(list, tool, host_at(job, end), &line);
}

static json_t *add_iperf(json_t *list, const struct reproduce_job *job, const json_t *link)
{
    const json_t *from = json_object_get(link, "from"), *to = json_object_get(link, "to");
    struct shell_line line = {0};
    list = add_tool(list, host_at(job, to), "iperf3 -s -1 -B", json_field_text(to, "address"));
    shell_line_add(&line, "iperf3 -t 5%s --connect-timeout 5000 -B",
                   json_field_is(link, "metric", "both_ways") ? " --bidir" : "");
    shell_line_add_word(&line, json_field_text(from, "address"));
    shell_line_add(&line, "-c");
    shell_line_add_word(&line, json_field_text(to, "address"));
    return add_command(list, "iperf3", host_at(job, from), &line);
}

static json_t *add_rail_tools(json_t *list, const struct reproduce_job *job, const json_t *link)
{
    const json_t *from = json_object_get(link, "from"), *to = json_object_get(link, "to");
    if (!json_field_is(link, "transport", "rdma"))
        return json_field_is(link, "metric", "latency_us") ? list : add_iperf(list, job, link);
    return add_perftest(add_perftest(list, job, link, to, NULL), job, link, from, to);
}

/* nvbandwidth measures all GPUs, so its table has healthy figures beside the bad ones. */
static json_t *add_nvbandwidth(json_t *list, const struct reproduce_job *job, const json_t *finding)
{
    const json_t *link = json_object_get(finding, "link");
    struct host_set set = {0};
    struct shell_line line = {0};
    const json_t *host = host_at(job, json_object_get(link, "from"));
    if (json_field_is(finding, "kind", "mnnvl")) {
        add_host(&set, job, json_object_get(json_object_get(link, "from"), "host"));
        add_host(&set, job, json_object_get(json_object_get(link, "to"), "host"));
        host = add_launcher(&line, job, &set, true);
    }
    shell_line_add(&line, "nvbandwidth -t %s",
                   json_field_is(finding, "kind", "mnnvl")
                       ? "multinode_device_to_device_memcpy_write_ce"
                   : json_field_is(finding, "kind", "host")
                       ? "host_to_device_memcpy_ce device_to_host_memcpy_ce"
                       : "device_to_device_memcpy_write_ce "
                         "device_to_device_bidirectional_memcpy_write_ce");
    return add_command(list, "nvbandwidth", host, &line);
}

json_t *reproduce_link_finding(const struct reproduce_job *job, const json_t *links,
                               const json_t *finding)
{
    const struct host_set set = choose_hosts(job, links, finding);
    const json_t *link = json_object_get(finding, "link");
    const char *method = json_string_value(json_field_item(finding, "methods", 0));
    const char *nic = json_string_value(json_field_item(finding, "devices", 0));
    json_t *list = repeat_on(job, &set);
    if (!json_is_object(link) && nic && json_field_is(finding, "blame", "nic"))
        return add_port_state(list,
                              inventory_find_host(job->inventory, json_string_value(json_field_item(
                                                                      finding, "hosts", 0))),
                              nic);

    /* No other tool uses the engine, or loads many rails at once. Those for rails check no data. */
    if (!json_is_object(link) || !method || strcmp(method, "raw") != 0 ||
        json_field_is(finding, "problem", "congested"))
        return list;
    if (json_field_is(finding, "kind", "rail"))
        return json_field_is(finding, "problem", "wrong") ? list : add_rail_tools(list, job, link);
    return json_field_is(links, "device", "gpu") ? add_nvbandwidth(list, job, finding) : list;
}
