/* Variables that are refused, ignored, misspelt, or that hold a server back. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/parse.h"
#include "common/sizes.h"
#include "tools/doctor/check.h"

enum affected_servers { AFFECTS_ANY, AFFECTS_GPUS, AFFECTS_SWITCHES, AFFECTS_RDMA };

/* A value is suspect if it is one of the words, or a number from `low` to `high`. */
static const struct suspect_value {
    const char *name;
    enum affected_servers affects;
    const char *words;
    int64_t low, high;
    const char *effect;
} suspects[] = {
    {"NCCL_P2P_DISABLE", AFFECTS_GPUS, "", 1, 1, "keeps GPUs off NVLink and peer access"},
    {"NCCL_P2P_LEVEL", AFFECTS_GPUS, ",LOC,", 0, 0, "keeps GPUs off NVLink and peer access"},
    {"NCCL_SHM_DISABLE", AFFECTS_GPUS, "", 1, 1,
     "sends through the network where peer access is off"},
    {"NCCL_NVLS_ENABLE", AFFECTS_SWITCHES, "", 0, 0,
     "costs large all_reduces a quarter of their rate"},
    {"NCCL_ALGO", AFFECTS_ANY, ",Ring,Tree,", 1, 0, "forces one algorithm on every size"},
    {"NCCL_ALGO", AFFECTS_ANY, ",Collnet,CollnetChain,CollnetDirect,PAT,", 1, 0,
     "leaves Muster no algorithm for all_reduce"},
    {"NCCL_PROTO", AFFECTS_ANY, ",LL,", 1, 0, "halves the rate of large messages"},
    {"NCCL_PROTO", AFFECTS_ANY, ",LL128,", 1, 0,
     "is safe only on NVLink: elsewhere Muster refuses it, and NCCL can corrupt data"},
    {"NCCL_BUFFSIZE", AFFECTS_ANY, "", 1, 256 * KIB, "is too small to keep a link busy"},
    {"NCCL_MAX_NCHANNELS", AFFECTS_SWITCHES, "", 1, 8, "leaves too few channels to fill NVLink"},
    {"NCCL_MAX_CTAS", AFFECTS_SWITCHES, "", 1, 8, "leaves too few channels to fill NVLink"},
    {"NCCL_IB_DISABLE", AFFECTS_RDMA, "", 1, INT64_MAX, "uses TCP, though RDMA ports are active"},
    {"NCCL_NET", AFFECTS_RDMA, ",Socket,", 1, 0, "has NCCL use TCP, though RDMA ports are active"},
    {"NCCL_NET_GDR_LEVEL", AFFECTS_RDMA, ",LOC,", 0, 0, "turns GPUDirect RDMA off"},
    {"NCCL_IB_TIMEOUT", AFFECTS_ANY, ",0,", 32, INT64_MAX,
     "waits for ever: it is an exponent from 1 to 31, for 4.096 us x 2^value"},
    {"NCCL_IB_TIMEOUT", AFFECTS_ANY, "", 25, 31,
     "takes from a quarter of an hour to a day to notice a dead link: it is an exponent"},
    {"NCCL_IB_TIMEOUT", AFFECTS_ANY, "", 1, 13, "takes a moment's congestion for a dead link"},
    {"NCCL_IB_RETRY_CNT", AFFECTS_ANY, "", 0, 1, "takes a lost packet for a dead link"},
    {"NCCL_DEBUG", AFFECTS_ANY, ",TRACE,", 1, 0, "writes so much that it slows jobs down"},
    {"MUSTER_FAULT", AFFECTS_ANY, NULL, 1, 0, "injects a fault, which makes runs fail"},
    {"CUDA_LAUNCH_BLOCKING", AFFECTS_GPUS, "", 1, 1,
     "can deadlock kernels that wait for each other"},
};

/* Returns whether a job would take the value. */
static bool judge_value(struct check_ctx *ctx, const struct setting *setting, const char *value)
{
    muster_error why;
    if (setting_check(setting, value, &why) == MUSTER_OK)
        return true;

    /* NCCL loads any plug-in by its name. */
    if (strcmp(setting->name, "NCCL_NET_PLUGIN") == 0)
        return false;
    const bool lenient = setting->scope == SETTING_LENIENT;
    check_report(ctx, lenient ? OUTCOME_WARNING : OUTCOME_FAULT, setting->name,
                 "correct or unset it", "Muster %s: %s",
                 lenient ? "ignores it" : "refuses to start",
                 check_may_show(setting->name, value) ? why.text : setting->help);
    return false;
}

static bool is_affected(const struct doctor_facts *facts, enum affected_servers affects)
{
    bool rdma = false;
    for (int i = 0; i < facts->port_count; i++)
        rdma |= facts->ports[i].active;
    return affects == AFFECTS_ANY || (affects == AFFECTS_RDMA && rdma) ||
           (facts->gpu_count > 1 && (affects == AFFECTS_GPUS ||
                                     (affects == AFFECTS_SWITCHES && facts_has_switches(facts))));
}

static bool is_suspect(const struct suspect_value *suspect, const char *value)
{
    char word[32];
    int64_t number = 0;
    snprintf(word, sizeof word, ",%s,", value);
    return !suspect->words || strcasestr(suspect->words, word) ||
           parse_integer("", value, suspect->low, suspect->high, &number, NULL) == MUSTER_OK;
}

static void judge_variable(struct check_ctx *ctx, const char *name, const char *value)
{
    if (!judge_value(ctx, settings_find(name), value))
        return;
    for (const struct suspect_value *suspect = suspects; suspect < suspects + COUNT_OF(suspects);
         suspect++)
        if (strcmp(suspect->name, name) == 0 && is_affected(ctx->facts, suspect->affects) &&
            is_suspect(suspect, value))
            check_report(ctx, OUTCOME_WARNING, name,
                         "unset it, unless that is what you want to test", "%.40s %s",
                         check_may_show(name, value) ? value : "its value", suspect->effect);
    char meant[VARIABLE_NAME_SIZE];
    if (misspelling_find(name, meant))
        check_report(ctx, OUTCOME_WARNING, name, phrase("rename it to %s", meant).text,
                     "it looks like a misspelling of %s, and would then do nothing", meant);
}

void check_settings(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    int count = 0;
    for (char **entry = environ; entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        char name[VARIABLE_NAME_SIZE];
        if (!equals || !equals[1])
            continue;
        snprintf(name, sizeof name, "%.*s", (int)(equals - *entry), *entry);
        count += strncmp(name, "NCCL_", 5) == 0 || strncmp(name, "MUSTER_", 7) == 0;
        judge_variable(ctx, name, equals + 1);
    }
    const char *file = facts->settings.topo_file;
    if (*facts->topo_file_error.text)
        check_report(ctx, OUTCOME_FAULT, "NCCL_TOPO_FILE", "correct or unset it",
                     "Muster refuses to start: %s",
                     check_may_show("NCCL_TOPO_FILE", file) ? facts->topo_file_error.text
                                                            : "it cannot use the file");
    check_report_default(ctx, OUTCOME_OK,
                         "nothing suspicious among the NCCL_ and MUSTER_ variables: %d set", count);
}
