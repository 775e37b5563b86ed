/* muster links on generated B300 hosts, whose GPUs have two ports each. */
#include <criterion/criterion.h>

#include "tests/support/temp_folder.h"
#include "tests/verdicts/cluster.h"
#include "tools/json_fields.h"

static struct cluster cluster;

static void clean_up(void)
{
    cluster_release(&cluster);
    temp_folder_remove();
}

TestSuite(verdicts_links, .fini = clean_up, .timeout = 120);

/* Two leaves of two hosts. Their trunk carries this fraction of what all their ports could send. */
static json_t *measure_behind_trunk(double fraction)
{
    const struct server_kind *kind = server_kinds;
    const struct fault_type *type = fault_types;
    while (strcmp(kind->name, "b300") != 0)
        kind++;
    while (type->effect != TRUNK_SLOW)
        type++;
    temp_folder_parent = "/dev/shm";
    cluster = (struct cluster){
        .server = server_of_kind(kind), .hosts = 4, .leaf_hosts = 2, .gpus = 8, .fault_count = 1};
    cluster.faults[0] = (struct planted_fault){.kind = type, .fraction = fraction};
    cluster.faults[0].part.ports = cluster.server->rails;
    host_set_add(&cluster.faults[0].part.hosts, 0);
    host_set_add(&cluster.faults[0].part.hosts, 1);
    return simulate_links(&cluster, BEFORE_LOAD, false);
}

Test(verdicts_links, a_trunk_that_carries_one_port_of_each_gpu_and_not_both_is_named)
{
    json_t *document = measure_behind_trunk(0.64);
    const json_t *finding = json_field_item(document, "findings", 0);
    cr_expect_eq(json_field_count(document, "findings"), 1);
    cr_expect(json_field_is(finding, "blame", "trunk") &&
              json_field_is(finding, "problem", "congested"));
    json_decref(document);
}

Test(verdicts_links, a_trunk_that_carries_all_ports_passes)
{
    json_t *document = measure_behind_trunk(1);
    cr_expect(document && json_field_count(document, "findings") == 0);
    json_decref(document);
}
