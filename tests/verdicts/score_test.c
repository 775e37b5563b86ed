/* The scoring of verdict_campaign counts each kind of mistake, and does not count right answers. */
#include "tests/verdicts/score.h"

#include <criterion/criterion.h>

#include "tests/support/temp_folder.h"

static struct cluster generated;

static const struct fault_type *type_named(const char *name)
{
    const struct fault_type *type = fault_types;
    while (strcmp(type->name, name) != 0)
        type++;
    return type;
}

/* H100 servers, with that fault at half the rate in mlx5_0 of node1. */
static void plant(int hosts, const char *name)
{
    temp_folder_parent = "/dev/shm";
    cluster_release(&generated);
    generated = (struct cluster){.server = server_of_kind(&server_kinds[1]),
                                 .hosts = hosts,
                                 .leaf_hosts = 4,
                                 .gpus = 8,
                                 .has_nccl = true,
                                 .fault_count = name != NULL};
    if (!name)
        return;
    struct planted_fault *fault = generated.faults;
    *fault = (struct planted_fault){.kind = type_named(name), .fraction = 0.5};
    host_set_add(&fault->part.hosts, 1);
    fault->part.ports = UINT64_C(1) << server_find_port(generated.server, "mlx5_0");
    json_decref(simulate_links(&generated, BEFORE_LOAD, false));
}

static void clean_up(void)
{
    cluster_release(&generated);
    temp_folder_remove();
}

TestSuite(verdicts_score, .fini = clean_up, .timeout = 120);

#define FINDING(blame, hosts, device, doubt)                                \
    "{\"blame\":\"" blame "\",\"hosts\":[" hosts "],\"devices\":[\"" device \
    "\"],\"in_doubt\":" #doubt "}"
#define NODE(number) "\"node" #number "\""

/* `mistakes` has a bit for each. */
static enum fault_result require(const char *verdict, const char *findings, unsigned mistakes)
{
    json_t *document = json_loads(
        phrase("{\"verdict\":\"%s\",\"findings\":[%s]}", verdict, findings).text, 0, NULL);
    cr_assert(document);
    const struct cluster_score score = score_cluster(&generated, document);
    json_decref(document);
    for (int i = 0; i < MISTAKES; i++)
        cr_assert_eq(score.mistakes[i], mistakes >> i & 1, "mistake %d in %s", i, findings);
    return score.faults[0].result;
}

Test(verdicts_score, wrong_verdicts_count)
{
    plant(4, NULL);
    require("PASS", "", 0);
    require("INCONCLUSIVE", "", 1 << FALSE_ALARM);
    plant(4, "NIC: slow");
    require("PASS", "", 1 << FALSE_PASS | 1 << MISSED_PART);
    plant(4, "engine: slow");
    require("INCONCLUSIVE", FINDING("engine", "", "", true), 0);
    require("FAIL", FINDING("engine", "", "", true), 1 << ENGINE_FAILS);
}

Test(verdicts_score, only_the_faulty_part_counts_as_named)
{
    const unsigned both = 1 << MISSED_PART | 1 << HEALTHY_PART;
    plant(4, "NIC: slow");
    cr_assert_eq(require("FAIL", FINDING("nic", NODE(1), "mlx5_0:1", false), 0), NAMED_EXACTLY);
    cr_assert_eq(require("FAIL", FINDING("nic", NODE(1), "mlx5_0:1", true), 0), NAMED_LOOSELY);
    require("FAIL", FINDING("nic", NODE(2), "mlx5_0:1", false), both);
    require("FAIL", FINDING("nic", NODE(1), "mlx5_3:1", false), both);
    require("FAIL", FINDING("gpu", NODE(1), "GPU 0", false), both);
    require("FAIL", FINDING("host", NODE(1), "", false), both);
    require("FAIL", FINDING("switch", NODE(0) "," NODE(1), "mlx5_0:1", false), both);
    require("FAIL", FINDING("rail", "", "mlx5_0:1", true), 1 << MISSED_PART);
    plant(2, "NIC: slow");
    cr_assert_eq(require("FAIL", "", 0), EITHER_END);
    require("FAIL", FINDING("nic", NODE(0), "mlx5_0:1", false), 1 << HEALTHY_PART);
}
