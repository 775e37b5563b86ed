/* The facts of real runs, from the benchmark's file back through the reader. */
#include "tools/readers/saved_run.h"

#include <string.h>
#include <time.h>

#include "formats/results.h"
#include "tests/support/command.h"
#include "tests/support/saved_results.h"

static struct saved_run saved;

static void clean_up(void)
{
    saved_run_free(&saved);
    command_clean_up();
}

TestSuite(read_json, .timeout = 120, .fini = clean_up);

static void run(int status, const char *variables, const char *options)
{
    command_run(0, "rm -f $TMPDIR/run.json");
    command_run(status, "%s " ALL_REDUCE_CPU " -b 64K -e 64K %s -J $TMPDIR/run.json", variables,
                options);
    json_t *document = json_load_file(saved_path("run.json"), 0, NULL);
    muster_error error;
    saved_run_free(&saved);
    cr_assert_eq(saved_run_from_json(&saved, document, &error), MUSTER_OK, "%s", error.text);
    cr_assert(saved.facts.is_complete);
    json_decref(document);
}

/* A bit for each rank that has such a fact. */
static unsigned ranks_with(enum fact_kind kind, int subkind)
{
    unsigned ranks = 0;
    for (const struct run_fact *at = saved.facts.list; at < saved.facts.list + saved.facts.count;
         at++)
        if (at->kind == kind && at->subkind == subkind && at->rank >= 0)
            ranks |= 1U << at->rank;
    return ranks;
}

static void require_transport(enum transport_kind kind, const char *ranks)
{
    cr_assert_eq(saved.paths.transports, 1U << kind);
    saved_json("run.json");
    saved_require("muster.transports.0.ranks", ranks);
}

static const struct run_fact *require(enum fact_kind kind, int subkind)
{
    const struct run_fact *found = saved_facts_find(&saved.facts, kind, subkind);
    cr_assert_not_null(found, "%s", saved_text("run.json"));
    return found;
}

Test(read_json, a_healthy_run_has_only_its_transports)
{
    run(0, "", "-g 3 -n 4");
    require_transport(TRANSPORT_HOST_MEMORY, "[0, 1, 2]");
    cr_assert(saved.facts.count == 0 && saved.by_muster && saved.has_summary);
    cr_assert(saved.device_count == 3 && strcmp(saved.devices[2].host, saved.host) == 0);
    cr_assert_lt(llabs((time_t)saved.rows->unix_us / 1000000 - time(NULL)), 100);
}

Test(read_json, what_a_setting_asked_for_degrades_nothing)
{
    run(0, "NCCL_SHM_DISABLE=1 NCCL_IB_DISABLE=1 NCCL_SOCKET_IFNAME=lo NCCL_RASP_DISABLE=1",
        "-g 2 -n 4");
    require_transport(TRANSPORT_TCP, "[0, 1]");
    cr_assert_eq(ranks_with(FACT_FALLBACK, FALLBACK_NO_RDMA), 3);
    require(FACT_FALLBACK, FALLBACK_NO_SHM);
    require(FACT_FALLBACK, FALLBACK_NO_FLIGHT_RECORDER);
    for (const struct run_fact *at = saved.facts.list; at < saved.facts.list + saved.facts.count;
         at++)
        cr_assert(at->source == SOURCE_SETTING && !at->degrades);
}

Test(read_json, a_nic_that_is_named_and_missing_degrades_the_run)
{
    run(1, "NCCL_SHM_DISABLE=1 NCCL_IB_HCA==no_such_nic NCCL_SOCKET_IFNAME=lo", "-g 2 -n 4");
    const struct run_fact *found = require(FACT_FALLBACK, FALLBACK_NO_RDMA);
    cr_assert(found->degrades && found->source == SOURCE_HARDWARE);
}

Test(read_json, wrong_data_has_its_rank_size_and_values)
{
    run(1, "MUSTER_FAULT=corrupt:2", "-g 3 -n 4");
    const struct run_fact *wrong = require(FACT_WRONG_DATA, IN_PLACE);
    cr_assert(wrong->rank == 2 && wrong->count == 1 && wrong->bytes == 65536 && wrong->unix_us);
    cr_assert(*wrong->expected && *wrong->found && strcmp(wrong->expected, wrong->found) != 0);
}

Test(read_json, a_late_rank_has_its_delay)
{
    run(0, "MUSTER_FAULT=slow:1:20000", "-g 2 -n 12 -w 0");
    const struct run_fact *late = require(FACT_STRAGGLER, STRAGGLER_RANK);
    cr_assert(late->rank == 1 && late->count == 2 && late->value > 10000, "%s", late->text.text);
}

Test(read_json, an_unfinished_run_has_its_transports_and_its_cause)
{
    run(3, "MUSTER_FAULT=mismatch:2:3", "-g 3");
    cr_assert(ranks_with(FACT_CAUSE, CAUSE_MISMATCH) == 4 &&
              !require(FACT_CAUSE, CAUSE_MISMATCH)->in_doubt);
    cr_assert_not(saved.has_summary);
    require_transport(TRANSPORT_HOST_MEMORY, "[0, 1, 2]");
    run(3, "MUSTER_FAULT=mismatch:1:3", "-g 2");
    cr_assert(ranks_with(FACT_CAUSE, CAUSE_MISMATCH) == 3 &&
              require(FACT_CAUSE, CAUSE_MISMATCH)->in_doubt);
    run(2, "MUSTER_FAULT=mismatch:1:3 NCCL_RASP_DISABLE=1", "-g 2");
    cr_assert_eq(require(FACT_CAUSE, CAUSE_UNKNOWN)->rank, -1);
}

Test(read_json, a_link_that_ends_the_start_is_the_cause)
{
    run(3, "MUSTER_FAULT=link:1", "-g 2 -T 4");
    const struct run_fact *link = require(FACT_CAUSE, CAUSE_LINK);
    cr_assert_eq(link->rank + link->peer, 1);
}

static muster_status read_text(const char *text, muster_error *error)
{
    json_t *document = json_loads(text, 0, NULL);
    saved_run_free(&saved);
    const muster_status status = saved_run_from_json(&saved, document, error);
    json_decref(document);
    return status;
}

Test(read_json, an_old_file_is_marked_and_an_unknown_name_is_refused)
{
    muster_error error;
    cr_assert_eq(
        read_text("{\"args\": [], \"muster\": {\"failovers\": [{\"event\": \"lost\", \"rank\": 1, "
                  "\"peer\": 0, \"nic\": \"a\", \"degrades\": true}]}}",
                  &error),
        MUSTER_OK);
    const struct run_fact *lost = saved.facts.list;
    cr_assert(!saved.facts.is_complete && saved.facts.count == 1 && lost->kind == FACT_FAILOVER);
    cr_assert(lost->degrades && lost->rank == 1 && lost->peer == 0 && *lost->nic == 'a');

    cr_assert_eq(
        read_text("{\"args\": [], \"muster\": {\"fallbacks\": [{\"kind\": \"new\"}]}}", &error),
        MUSTER_INVALID);
    cr_assert(strstr(error.text, "muster.fallbacks[0]") && strstr(error.text, "\"new\""));
}

Test(read_json, wrong_data_is_kept_when_another_row_cannot_be_read)
{
    muster_error error;
    cr_assert_eq(read_text("{\"results\": [{}, {\"size\": 8, \"type\": \"float\", "
                           "\"in_place\": {\"nwrong\": 2}}]}",
                           &error),
                 MUSTER_INVALID);
    cr_assert(saved.facts.count == 1 && saved.facts.list->kind == FACT_WRONG_DATA);
}

Test(read_json, every_name_is_in_the_manual)
{
    command_run(0, "cat docs/reference/output.md");
    for (enum fact_kind kind = 0; kind < FACT_FAILOVER; kind++) {
        for (int subkind = 0; subkind < run_fact_names[kind].count; subkind++) {
            char name[64];
            snprintf(name, sizeof name, "`%s`", run_fact_names[kind].subkinds[subkind]);
            cr_expect(strstr(command.out, name), "%s", name);
        }
    }
}
