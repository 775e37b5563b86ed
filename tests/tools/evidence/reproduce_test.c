/* The commands that reproduce a finding: as they are written, and as a shell then runs them. */
#include <stdio.h>

#include "common/error.h"
#include "tests/support/command.h"
#include "tools/evidence/reproduce.h"
#include "tools/json_fields.h"

#define MPIRUN_ON(count, hosts) "mpirun --bind-to none -np " count " -H " hosts " muster links\n"
#define ALL_HOSTS MPIRUN_ON("48", "n0:8,n1:8,n2:8,n3:8,n4:8,n5:8")
#define LINK(from, to, more)                                                      \
    "'link':{'from':{'host':'" from "','part':'mlx5_2:1'},'to':{'host':'" to "'," \
    "'part':'mlx5_3:2'}," more "}"
#define SLOW_NIC                                                                            \
    "{'blame':'nic','problem':'slow','kind':'rail','methods':['raw'],'hosts':['n3']," LINK( \
        "n3", "n0", "'transport':'rdma','metric':'one_way'") "}"

TestSuite(reproduce, .timeout = 120, .fini = command_clean_up);

/* The JSON has ' in place of ". */
static json_t *parse(const char *text)
{
    char *copy = strdup(text);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *value = json_loads(copy, 0, NULL);
    free(copy);
    cr_assert(value, "%s", text);
    return value;
}

/* Of the first finding, in a job of six hosts. Each line is a command, after its host if any. */
static void require_commands(const char *inventory_text, const char *findings, const char *expected)
{
    json_t *hosts = json_array(), *ranks = json_array();
    for (int i = 0; i < 6; i++)
        hosts = json_appended(hosts, json_pack("{s:o, s:i, s:[{}, {}]}", "host",
                                               json_sprintf("n%d", i), "processes", 8, "gpus"));
    for (int i = 0; i < 48; i++)
        ranks = json_appended(ranks, json_pack("{s:o}", "host", json_sprintf("n%d", i / 8)));
    json_t *inventory = json_with(parse(inventory_text), "hosts", hosts);
    json_t *links =
        json_pack("{s:s, s:o, s:o}", "device", "gpu", "ranks", ranks, "findings", parse(findings));
    const struct reproduce_job job = {inventory, &(struct command_line){.command = &links_command}};
    json_t *list = reproduce_link_finding(&job, links, json_field_item(links, "findings", 0));
    muster_error all = {""};
    const json_t *entry;
    for (size_t i = 0; (entry = json_array_get(list, i)); i++)
        all =
            phrase("%s%s%s%s\n", all.text, json_field_text(entry, "host"),
                   *json_field_text(entry, "host") ? ": " : "", json_field_text(entry, "command"));
    cr_assert_str_eq(all.text, expected);
    json_decref(list);
    json_decref(links);
    json_decref(inventory);
}

Test(reproduce, a_bad_nic_needs_two_healthy_neighbours_and_one_queue_pair)
{
    require_commands(
        "{}", "[" SLOW_NIC ",{'hosts':['n2']}]",
        MPIRUN_ON(
            "24",
            "n1:8,n3:8,n4:8") "n0: ib_write_bw -d mlx5_3 -i 2 -F -D 10 -s 1048576 --report_gbits\n"
                              "n3: ib_write_bw -d mlx5_2 -i 1 -F -D 10 -s 1048576 --report_gbits "
                              "n0\n");
    require_commands(
        "{'slurm':true,'env':['NCCL_IB_GID_INDEX=3','NCCL_IB_HCA=^mlx5_9','NCCL_COMM_ID=n0:1',"
        "'CUDA_VISIBLE_DEVICES=0','MUSTER_COUNTERS=0']}",
        "[" SLOW_NIC "]",
        "srun --cpu-bind=none -N 3 -n 24 --ntasks-per-node=8 -w n2,n3,n4 env NCCL_IB_GID_INDEX=3 "
        "'NCCL_IB_HCA=^mlx5_9' muster links\n"
        "n0: ib_write_bw -d mlx5_3 -i 2 -F -D 10 -s 1048576 --report_gbits -x 3\n"
        "n3: ib_write_bw -d mlx5_2 -i 1 -F -D 10 -s 1048576 --report_gbits -x 3 n0\n");
}

Test(reproduce, a_gpu_needs_only_its_host_and_a_shared_part_needs_all_hosts)
{
    require_commands(
        "{}",
        "[{'blame':'gpu','kind':'host','methods':['raw'],'hosts':['n4']," LINK(
            "n4", "n4", "'metric':'one_way'") "}]",
        MPIRUN_ON("8",
                  "n4:8") "n4: nvbandwidth -t host_to_device_memcpy_ce device_to_host_memcpy_ce\n");
    require_commands("{}",
                     "[{'blame':'host','kind':'mnnvl','methods':['raw'],'hosts':['n4']," LINK(
                         "n4", "n1", "'metric':'one_way'") "}]",
                     ALL_HOSTS "mpirun --bind-to none -np 4 -H n1:2,n4:2 nvbandwidth -t "
                               "multinode_device_to_device_memcpy_write_ce\n");
    require_commands("{}",
                     "[{'blame':'trunk','problem':'congested','kind':'rail','methods':['raw'],"
                     "'hosts':['n0','n1']," LINK("n0", "n5", "'transport':'rdma'") "}]",
                     ALL_HOSTS);
}

Test(reproduce, a_gpu_that_fails_a_burn_is_burnt_again_with_its_own_host)
{
    json_t *inventory = parse("{'hosts':[{'host':'a','processes':1},{'host':'b','processes':1}]}");
    json_t *finding = parse("{'problem':'wrong_memory','hosts':['b'],'bus':'0000:1b:00'}");
    json_t *list = reproduce_burn_finding(
        &(struct reproduce_job){inventory, &(struct command_line){.command = &burn_command}},
        finding);
    json_t *expected = parse("[{'tool':'muster','host':'b','command':'muster burn'},"
                             "{'tool':'dcgmi','host':'b','command':'dcgmi diag -v -r memtest'}]");
    cr_assert(json_equal(list, expected));
    json_decref(json_pack("[o, o, o, o]", inventory, finding, list, expected));
}

Test(reproduce, a_fault_of_the_doctor_needs_only_the_doctor_on_its_host)
{
    json_t *inventory = parse("{'hosts':[{'host':'a','processes':8},{'host':'b','processes':8}]}");
    json_t *finding = parse("{'check':'nvlink','host':'b','gpu':'0000:1b:00.0'}");
    json_t *list = reproduce_doctor_finding(&(struct reproduce_job){inventory, NULL}, finding);
    json_t *expected =
        parse("[{'tool':'muster','host':'b','command':'muster doctor'},"
              "{'tool':'nvidia-smi','host':'b','command':'nvidia-smi nvlink -s -i 0000:1b:00.0'}]");
    cr_assert(json_equal(list, expected));
    json_decref(json_pack("[o, o, o, o]", inventory, finding, list, expected));
}

static void run_printed_command(int status)
{
    command_run(status, "sh -c 'jq -r .findings[0].reproduce[0].command $TMPDIR/found.json | "
                        "env -u MUSTER_FAULT sh'");
}

Test(reproduce, the_printed_command_shows_the_fault_again_and_holds_no_secret)
{
    command_run(1, "MUSTER_FAULT=corrupt:2 NCCL_A=\"it's \\$(a b)\" MUSTER_JOB_TOKEN=hunter2 "
                   "sh -c 'muster links --quick --device cpu -g 4 --json >$TMPDIR/found.json'");
    run_printed_command(1);
    REQUIRE(strstr(command.out, " rank 2 corrupts data on 3 links (") && !*command.err);
    command_run(1, "grep hunter2 $TMPDIR/found.json");

    command_run(1, "sh -c 'muster accept --device cpu --quick -e 64K --min-busbw alltoall=100000 "
                   "--json --out $TMPDIR/token=hunter2 >$TMPDIR/found.json'");
    command_run(0, "jq -r .inventory.command $TMPDIR/found.json");
    REQUIRE(strstr(command.out, "muster accept --quick --min-busbw alltoall=100000 --out HIDDEN "));
    run_printed_command(0);
    REQUIRE(strstr(command.out, "concluded: alltoall_perf") && strstr(command.out, " 65536 "));
}
