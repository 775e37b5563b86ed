/* Variables that are refused, ignored, misspelt, or that hold a server back. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/parse.h"
#include "common/sizes.h"

#include "tools/doctor/facts.h"
#include "tools/doctor/names.h"

enum harms { HARMS_ANY, HARMS_GPUS, HARMS_SWITCHES, HARMS_RDMA };

/* A value is suspect if it is one of the words, or a number from `low` to `high`. */
static const struct suspect {
    const char *name;
    enum harms harms;
    const char *words;
    int64_t low, high;
    const char *effect;
} suspects[] = {
    {"NCCL_P2P_DISABLE", HARMS_GPUS, "", 1, 1, "keeps GPUs off NVLink and peer access"},
    {"NCCL_P2P_LEVEL", HARMS_GPUS, ",LOC,", 0, 0, "keeps GPUs off NVLink and peer access"},
    {"NCCL_SHM_DISABLE", HARMS_GPUS, "", 1, 1,
     "sends through the network where peer access is off"},
    {"NCCL_NVLS_ENABLE", HARMS_SWITCHES, "", 0, 0,
     "costs large all_reduces a quarter of their rate"},
    {"NCCL_ALGO", HARMS_ANY, ",Ring,Tree,", 1, 0, "forces one algorithm on every size"},
    {"NCCL_ALGO", HARMS_ANY, ",Collnet,CollnetChain,CollnetDirect,PAT,", 1, 0,
     "leaves Muster no algorithm for all_reduce"},
    {"NCCL_PROTO", HARMS_ANY, ",LL,", 1, 0, "halves the rate of large messages"},
    {"NCCL_PROTO", HARMS_ANY, ",LL128,", 1, 0,
     "is safe only on NVLink: elsewhere Muster refuses it, and NCCL can corrupt data"},
    {"NCCL_BUFFSIZE", HARMS_ANY, "", 1, 256 * KIB, "is too small to keep a link busy"},
    {"NCCL_MAX_NCHANNELS", HARMS_SWITCHES, "", 1, 8, "leaves too few channels to fill NVLink"},
    {"NCCL_MAX_CTAS", HARMS_SWITCHES, "", 1, 8, "leaves too few channels to fill NVLink"},
    {"NCCL_IB_DISABLE", HARMS_RDMA, "", 1, INT64_MAX, "uses TCP, though RDMA ports are active"},
    {"NCCL_NET", HARMS_RDMA, ",Socket,", 1, 0, "has NCCL use TCP, though RDMA ports are active"},
    {"NCCL_NET_GDR_LEVEL", HARMS_RDMA, ",LOC,", 0, 0, "turns GPUDirect RDMA off"},
    {"NCCL_IB_TIMEOUT", HARMS_ANY, ",0,", 32, INT64_MAX,
     "waits for ever: it is an exponent from 1 to 31, for 4.096 us x 2^value"},
    {"NCCL_IB_TIMEOUT", HARMS_ANY, "", 25, 31,
     "takes from a quarter of an hour to a day to notice a dead link: it is an exponent"},
    {"NCCL_IB_TIMEOUT", HARMS_ANY, "", 1, 13, "takes a moment's congestion for a dead link"},
    {"NCCL_IB_RETRY_CNT", HARMS_ANY, "", 0, 1, "takes a lost packet for a dead link"},
    {"NCCL_DEBUG", HARMS_ANY, ",TRACE,", 1, 0, "writes so much that it slows jobs down"},
    {"MUSTER_FAULT", HARMS_ANY, NULL, 1, 0, "is a drill, which makes runs fail"},
    {"CUDA_LAUNCH_BLOCKING", HARMS_GPUS, "", 1, 1, "can deadlock kernels that wait for each other"},
};

/* Returns whether it is in force. */
static bool judge_value(struct visit *visit, const struct setting *setting, const char *value)
{
    union {
        struct settings shared;
        struct local_settings local;
    } scratch = {0};
    muster_error why;
    if (!setting->read ||
        setting->read(setting, value, (char *)&scratch + setting->offset, &why) == MUSTER_OK)
        return true;

    /* NCCL loads any plug-in by its name. */
    if (strcmp(setting->name, "NCCL_NET_PLUGIN") == 0)
        return false;
    const bool lenient = setting->scope == SETTING_LENIENT;
    visit_report(visit, lenient ? OUTCOME_WARNING : OUTCOME_FAULT, setting->name,
                 "correct or unset it", "Muster %s: %s",
                 lenient ? "ignores it" : "refuses to start",
                 chart_may_show(setting->name, value) ? why.text : setting->help);
    return false;
}

static bool is_harmed(const struct chart *chart, enum harms harms)
{
    bool rdma = false;
    for (int i = 0; i < chart->port_count; i++)
        rdma |= chart->ports[i].active;
    return harms == HARMS_ANY || (harms == HARMS_RDMA && rdma) ||
           (chart->gpu_count > 1 &&
            (harms == HARMS_GPUS || (harms == HARMS_SWITCHES && chart_has_switches(chart))));
}

static bool is_suspect(const struct suspect *suspect, const char *value)
{
    char word[32];
    int64_t number = 0;
    snprintf(word, sizeof word, ",%s,", value);
    return !suspect->words || strcasestr(suspect->words, word) ||
           parse_integer("", value, suspect->low, suspect->high, &number, NULL) == MUSTER_OK;
}

static void judge_variable(struct visit *visit, const char *name, const char *value)
{
    for (const struct setting *setting = settings_table; setting->name; setting++)
        if (strcmp(setting->name, name) == 0 && !judge_value(visit, setting, value))
            return;
    for (const struct suspect *suspect = suspects; suspect < suspects + COUNT_OF(suspects);
         suspect++)
        if (strcmp(suspect->name, name) == 0 && is_harmed(visit->chart, suspect->harms) &&
            is_suspect(suspect, value))
            visit_report(visit, OUTCOME_WARNING, name,
                         "unset it, unless that is what you want to test", "%.40s %s",
                         chart_may_show(name, value) ? value : "its value", suspect->effect);
    char meant[NAME_SIZE];
    if (names_correct(name, meant)) {
        muster_error fix;
        error_format(&fix, "rename it to %s", meant);
        visit_report(visit, OUTCOME_WARNING, name, fix.text,
                     "it looks like a misspelling of %s, and would then do nothing", meant);
    }
}

void check_settings(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    int count = 0;
    for (char **entry = environ; entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        char name[NAME_SIZE];
        if (!equals || !equals[1])
            continue;
        snprintf(name, sizeof name, "%.*s", (int)(equals - *entry), *entry);
        count += strncmp(name, "NCCL_", 5) == 0 || strncmp(name, "MUSTER_", 7) == 0;
        judge_variable(visit, name, equals + 1);
    }
    const char *file = chart->settings.topo_file;
    if (*chart->no_topology.text)
        visit_report(visit, OUTCOME_FAULT, "NCCL_TOPO_FILE", "correct or unset it",
                     "Muster refuses to start: %s",
                     chart_may_show("NCCL_TOPO_FILE", file) ? chart->no_topology.text
                                                            : "it cannot use the file");
    visit_conclude(visit, OUTCOME_OK,
                   "nothing suspicious among the NCCL_ and MUSTER_ variables: %d set", count);
}
