/* Which part is named for which fault, on synthetic clusters. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "tests/tools/links/fake_cluster.h"
#include "tools/judge/links/link_counters.h"

TestSuite(link_blame, .timeout = 60, .fini = cluster_free);

static void require_finding(int index, enum link_problem problem, enum blame blame,
                            const char *part)
{
    cr_assert_gt(cluster_judgement.findings.count, index);
    const struct link_finding *finding = &cluster_judgement.findings.list[index];
    cr_assert(finding->problem == problem && finding->blame == blame &&
                  strcmp(finding->part.text, part) == 0,
              "wanted %s, found: %s", part, finding->text.text);
}

static void require_only(int hosts, cluster_fault *fault, enum link_problem problem,
                         enum blame blame, const char *part)
{
    cluster_build(hosts, 8, -1);
    cr_assert_eq(cluster_measure(fault),
                 problem == PROBLEM_UNMEASURED ? VERDICT_INCONCLUSIVE : VERDICT_FAIL, "%s", part);
    require_finding(0, problem, blame, part);
    cr_assert_eq(cluster_judgement.findings.count, 1, "also: %s",
                 cluster_judgement.findings.list[1].text.text);
}

static void require_words(const char *words, bool in_doubt)
{
    const struct link_finding *first = cluster_judgement.findings.list;
    const muster_error all = phrase("%s %s", first->text.text, first->advice.text);
    cr_assert(strstr(all.text, words) && first->in_doubt == in_doubt, "%s", all.text);
}

static bool touches(const struct fake_direction *at, enum link_kind kind, int host, int local_rank)
{
    return at->kind == kind && ((at->from_host == host && at->from_local_rank == local_rank) ||
                                (at->to_host == host && at->to_local_rank == local_rank));
}

static void no_fault(struct fake_direction *at)
{
    (void)at;
}

static void disturbed_once(struct fake_direction *at)
{
    if (at->tries == 0 &&
        (touches(at, LINK_RAIL, 1, 1) || (at->from_host + at->to_local_rank) % 7 == 0))
        at->rate_fraction = 0.4;
}

/* As when a switch hashes two flows onto one uplink. */
static void one_link_meets_another(struct fake_direction *at)
{
    if (!at->alone && touches(at, LINK_RAIL, 1, 1) && touches(at, LINK_RAIL, 2, 1))
        at->rate_fraction = 0.5;
}

Test(link_blame, noise_and_a_collision_of_flows_blame_no_part)
{
    for (int hosts = 1; hosts <= 9; hosts += 4) {
        cluster_build(hosts, 8, -1);
        cr_assert_eq(cluster_measure(no_fault), VERDICT_PASS);
    }
    cluster_build(4, 8, -1);
    cr_assert_eq(cluster_measure(disturbed_once), VERDICT_PASS);
    cluster_build(4, 8, -1);
    cr_assert_eq(cluster_measure(one_link_meets_another), VERDICT_PASS);
}

static void gpu_without_four_of_its_nvlinks(struct fake_direction *at)
{
    at->rate_fraction = touches(at, LINK_GPU_PAIR, 0, 5) ? 14.0 / 18 : 1;
}

static void gpu_in_a_narrow_slot(struct fake_direction *at)
{
    at->rate_fraction = touches(at, LINK_HOST_MEMORY, 0, 2) ? 0.5 : 1;
}

static void gpu_that_damages_what_it_sends(struct fake_direction *at)
{
    at->wrong = at->kind == LINK_GPU_PAIR && at->from_local_rank == 7;
}

Test(link_blame, a_gpu_is_named_and_not_its_seven_peers)
{
    require_only(1, gpu_without_four_of_its_nvlinks, PROBLEM_SLOW, BLAME_GPU, "node0 GPU 5");
    require_only(1, gpu_in_a_narrow_slot, PROBLEM_SLOW, BLAME_GPU, "node0 GPU 2");
    require_only(1, gpu_that_damages_what_it_sends, PROBLEM_WRONG, BLAME_GPU, "node0 GPU 7");
}

static void nic_that_sends_at_half_speed(struct fake_direction *at)
{
    at->rate_fraction =
        at->kind == LINK_RAIL && at->from_host == 2 && at->from_local_rank == 3 ? 0.5 : 1;
}

static void nic_that_answers_late(struct fake_direction *at)
{
    at->extra_us = touches(at, LINK_RAIL, 0, 0) ? 100 : 0;
}

static void nic_that_delivers_nothing(struct fake_direction *at)
{
    at->status = touches(at, LINK_RAIL, 1, 6) ? MUSTER_TIMEOUT : MUSTER_OK;
}

Test(link_blame, a_nic_is_named_among_four_hosts_or_thirty_two)
{
    for (int hosts = 4; hosts <= 32; hosts *= 8) {
        require_only(hosts, nic_that_sends_at_half_speed, PROBLEM_SLOW, BLAME_NIC, "node2 ib3");
        require_only(hosts, nic_that_answers_late, PROBLEM_SLOW, BLAME_NIC, "node0 ib0");
        require_only(hosts, nic_that_delivers_nothing, PROBLEM_DEAD, BLAME_NIC, "node1 ib6");
    }
}

Test(link_blame, a_nic_that_one_host_lacks_is_dead)
{
    cluster_build(4, 8, 2 * 8 + 5);
    cr_assert_eq(cluster_measure(no_fault), VERDICT_FAIL);
    require_finding(0, PROBLEM_DEAD, BLAME_NIC, "node2 ib5");
    cr_assert_eq(cluster_judgement.findings.count, 1);
}

static void host_with_slow_rails(struct fake_direction *at)
{
    at->rate_fraction = at->kind == LINK_RAIL && (at->from_host == 3 || at->to_host == 3) ? 0.6 : 1;
}

static void one_slow_pair(struct fake_direction *at)
{
    at->rate_fraction =
        at->kind == LINK_GPU_PAIR && at->from_local_rank == 6 && at->to_local_rank == 1 ? 0.7 : 1;
}

Test(link_blame, a_whole_host_and_a_single_link_are_told_apart_from_their_parts)
{
    require_only(6, host_with_slow_rails, PROBLEM_SLOW, BLAME_HOST, "node3");
    require_only(1, one_slow_pair, PROBLEM_SLOW, BLAME_LINK, "node0 GPU 6 to node0 GPU 1");
}

static void nic_of_two_hosts(struct fake_direction *at)
{
    at->rate_fraction = touches(at, LINK_RAIL, 1, 4) ? 0.5 : 1;
}

Test(link_blame, between_two_hosts_neither_end_is_singled_out)
{
    require_only(2, nic_of_two_hosts, PROBLEM_SLOW, BLAME_LINK, "node0 ib4 to node1 ib4");
    require_words("Either end may be at fault", true);
}

static void two_faults(struct fake_direction *at)
{
    nic_that_delivers_nothing(at);
    gpu_without_four_of_its_nvlinks(at);
}

Test(link_blame, two_faults_give_two_findings)
{
    cluster_build(4, 8, -1);
    cr_assert_eq(cluster_measure(two_faults), VERDICT_FAIL);
    require_finding(0, PROBLEM_DEAD, BLAME_NIC, "node1 ib6");
    require_finding(1, PROBLEM_SLOW, BLAME_GPU, "node0 GPU 5");
    cr_assert_eq(cluster_judgement.findings.count, 2);
}

static void half_duplex_everywhere(struct fake_direction *at)
{
    at->both_ways_fraction = at->kind == LINK_GPU_PAIR ? 0.5 : 1;
}

Test(link_blame, links_that_all_collapse_both_ways_fail_without_a_healthy_link_to_compare)
{
    require_only(1, half_duplex_everywhere, PROBLEM_SLOW, BLAME_HOST, "node0");
}

static void all_slots_a_generation_down(struct fake_direction *at)
{
    at->rate_fraction = at->kind == LINK_HOST_MEMORY ? 0.5 : 1;
}

Test(link_blame, slots_that_are_all_slow_fail_against_their_nominal_rate)
{
    cluster_build(1, 8, -1);
    cr_assert_eq(cluster_measure(all_slots_a_generation_down), VERDICT_FAIL);
    require_words("below its rated speed to host memory", false);
}

static void all_nvlinks_at_three_quarters_of_nominal(struct fake_direction *at)
{
    at->rate_fraction = at->kind == LINK_GPU_PAIR ? 0.9 : 1;
}

Test(link_blame, nvlink_before_hopper_must_come_nearer_to_its_nominal_rate)
{
    cluster_build(1, 8, -1);
    cr_assert_eq(cluster_measure(all_nvlinks_at_three_quarters_of_nominal), VERDICT_PASS);
    cluster_build(1, 8, -1);
    for (int i = 0; i < cluster_graph.link_count; i++)
        cluster_graph.links[i].is_before_hopper = true;
    cr_assert_eq(cluster_measure(all_nvlinks_at_three_quarters_of_nominal), VERDICT_FAIL);
}

static void slow_host_memory_and_a_slow_nic(struct fake_direction *at)
{
    at->rate_fraction = at->kind == LINK_HOST_MEMORY && at->from_host == 1 ? 0.5
                        : touches(at, LINK_RAIL, 1, 5)                     ? 0.7
                                                                           : 1;
}

Test(link_blame, slow_host_memory_does_not_hide_a_slow_nic)
{
    cluster_build(4, 8, -1);
    for (int i = 0; i < cluster_graph.link_count; i++)
        cluster_graph.links[i].gpu_direct[0] = cluster_graph.links[i].gpu_direct[1] = true;
    cr_assert_eq(cluster_measure(slow_host_memory_and_a_slow_nic), VERDICT_FAIL);
    cr_assert_eq(cluster_judgement.findings.count, 2);
    require_finding(1, PROBLEM_SLOW, BLAME_NIC, "node1 ib5");
}

static void nic_that_flaps(struct fake_direction *at)
{
    at->status = !at->alone && touches(at, LINK_RAIL, 1, 6) ? MUSTER_PEER : MUSTER_OK;
}

Test(link_blame, a_nic_that_fails_and_then_works_does_not_pass)
{
    require_only(4, nic_that_flaps, PROBLEM_UNMEASURED, BLAME_NIC, "node1 ib6");
    cr_assert(strstr(cluster_judgement.findings.list[0].text.text, "though not when tried again"));
}

Test(link_blame, nor_does_one_in_the_wrong_subnet)
{
    cluster_stray_nic = 1 * 8 + 2;
    require_only(4, no_fault, PROBLEM_UNMEASURED, BLAME_NIC, "node1 ib2");
}

static void slow_only_through_the_engine(struct fake_direction *at)
{
    at->rate_fraction = at->method == METHOD_ENGINE && touches(at, LINK_GPU_PAIR, 0, 4) ? 0.5 : 1;
}

static void no_memory(struct fake_direction *at)
{
    at->status = touches(at, LINK_HOST_MEMORY, 0, 1) ? MUSTER_NO_MEMORY : MUSTER_OK;
}

Test(link_blame, the_hardware_is_not_blamed_for_other_faults)
{
    require_only(1, slow_only_through_the_engine, PROBLEM_SLOW, BLAME_GPU, "node0 GPU 4");
    require_words("may be a fault in Muster's engine", false);
    require_only(1, no_memory, PROBLEM_UNMEASURED, BLAME_GPU, "node0 GPU 1");
}

static void a_third_of_the_hosts_slow(struct fake_direction *at)
{
    at->rate_fraction =
        at->kind == LINK_RAIL && (at->from_host % 3 == 1 || at->to_host % 3 == 1) ? 0.25 : 1;
}

Test(link_blame, slow_hosts_are_named_though_most_links_touch_them)
{
    cluster_uses_tcp = true;
    require_only(3, a_third_of_the_hosts_slow, PROBLEM_SLOW, BLAME_HOST, "node1");
    require_words("% slower than the other hosts", false);
    cluster_build(6, 8, -1);
    cr_assert_eq(cluster_measure(a_third_of_the_hosts_slow), VERDICT_FAIL);
    require_finding(0, PROBLEM_SLOW, BLAME_HOST, "node1");
    require_finding(1, PROBLEM_SLOW, BLAME_HOST, "node4");
    cr_assert_eq(cluster_judgement.findings.count, 2);
}

static bool crosses_trunk(const struct fake_direction *at)
{
    return at->kind == LINK_RAIL && (at->from_host < 3) != (at->to_host < 3);
}

static void narrow_trunk(struct fake_direction *at)
{
    at->rate_fraction = crosses_trunk(at) && !at->alone ? 0.33 : 1;
}

static void dead_trunk_of_one_rail(struct fake_direction *at)
{
    at->status = crosses_trunk(at) && at->from_local_rank == 2 ? MUSTER_TIMEOUT : MUSTER_OK;
}

Test(link_blame, a_trunk_is_named_by_the_two_sets_of_hosts)
{
    require_only(6, narrow_trunk, PROBLEM_CONGESTED, BLAME_TRUNK,
                 "the trunk between (node0, node1 and node2) and (node3, node4 and node5)");
    require_words("slow together, good alone", false);
    require_only(32, dead_trunk_of_one_rail, PROBLEM_DEAD, BLAME_TRUNK,
                 "the trunk on the rail of ib2 between (node0, node1 and node2) and (the 29 hosts "
                 "from node3 to node31)");
}

static void slow_rail(struct fake_direction *at)
{
    at->rate_fraction = at->kind == LINK_RAIL && at->from_local_rank == 1 ? 0.6 : 1;
}

static void slow_rail_with_a_slower_nic(struct fake_direction *at)
{
    slow_rail(at);
    at->rate_fraction = touches(at, LINK_RAIL, 2, 1) ? 0.2 : at->rate_fraction;
}

static void slow_leaf(struct fake_direction *at)
{
    slow_rail(at);
    at->rate_fraction = at->from_host < 8 || at->to_host < 8 ? at->rate_fraction : 1;
}

Test(link_blame, a_rail_or_a_switch_is_named_and_not_its_nics)
{
    require_only(4, slow_rail, PROBLEM_SLOW, BLAME_RAIL, "the rail of ib1");
    require_only(32, slow_leaf, PROBLEM_SLOW, BLAME_SWITCH,
                 "the switch of the 8 hosts from node0 to node7 on the rail of ib1");
    cluster_build(6, 8, -1);
    cr_assert_eq(cluster_measure(slow_rail_with_a_slower_nic), VERDICT_FAIL);
    require_finding(0, PROBLEM_SLOW, BLAME_RAIL, "the rail of ib1");
    require_finding(1, PROBLEM_SLOW, BLAME_NIC, "node2 ib1");
}

static void nic_a_quarter_slow(struct fake_direction *at)
{
    at->rate_fraction = touches(at, LINK_RAIL, 2, 1) ? 0.75 : 1;
}

static void nic_that_loses_a_packet_in_a_hundred(struct fake_direction *at)
{
    at->resent = touches(at, LINK_RAIL, 2, 1) ? 10 : 0;
}

Test(link_blame, a_mild_fault_is_named_unless_the_tolerance_allows_it)
{
    cluster_uses_tcp = true;
    require_only(4, nic_a_quarter_slow, PROBLEM_SLOW, BLAME_NIC, "node2 ib1");
    require_words("Gb/s). Check its cable and switch port.", false);
    require_only(4, nic_that_loses_a_packet_in_a_hundred, PROBLEM_LOSSY, BLAME_NIC, "node2 ib1");
    cluster_limits.tolerance = 0.3;
    cluster_build(4, 8, -1);
    cr_assert_eq(cluster_measure(nic_a_quarter_slow), VERDICT_PASS);
}

static void all_rails_at_240_of_400(struct fake_direction *at)
{
    at->rate_fraction = at->kind == LINK_RAIL ? 30.0 / 48 : 1;
}

Test(link_blame, rdma_is_compared_with_its_ports_rate_and_tcp_only_with_a_given_rate)
{
    require_only(4, all_rails_at_240_of_400, PROBLEM_SLOW, BLAME_FABRIC, "the network");
    require_words("against 400 Gb/s", false);
    cluster_uses_tcp = true;
    cluster_build(4, 8, -1);
    cr_assert_eq(cluster_measure(all_rails_at_240_of_400), VERDICT_PASS);
    cluster_limits.nic_gbyte_s = 50;
    require_only(4, all_rails_at_240_of_400, PROBLEM_SLOW, BLAME_FABRIC, "the network");
}

static void port_with_a_small_mtu(struct fake_direction *at)
{
    nic_that_delivers_nothing(at);
    at->passes_small = true;
}

Test(link_blame, a_port_that_passes_only_small_messages_has_the_wrong_mtu)
{
    require_only(4, port_with_a_small_mtu, PROBLEM_MTU, BLAME_NIC, "node1 ib6");
    require_words("the same MTU", false);
}

static void one_gpu_with_its_bus_to_itself(struct fake_direction *at)
{
    at->both_ways_fraction = at->kind == LINK_HOST_MEMORY && at->from_local_rank != 0 ? 0.63 : 1;
}

Test(link_blame, copies_to_and_from_host_memory_at_once_may_differ_between_gpus)
{
    cluster_build(4, 8, -1);
    cr_assert_eq(cluster_measure(one_gpu_with_its_bus_to_itself), VERDICT_PASS);
}

static void slow_network_and_one_spike(struct fake_direction *at)
{
    all_rails_at_240_of_400(at);
    at->rate_fraction =
        at->tries == 0 && touches(at, LINK_HOST_MEMORY, 1, 1) ? 0.5 : at->rate_fraction;
}

static void two_gpus_behind_a_narrow_uplink(struct fake_direction *at)
{
    at->rate_fraction =
        touches(at, LINK_HOST_MEMORY, 0, 2) || touches(at, LINK_HOST_MEMORY, 0, 3) ? 0.5 : 1;
}

static void gpu_that_seldom_corrupts(struct fake_direction *at)
{
    at->wrong = at->kind == LINK_GPU_PAIR && at->method == METHOD_RAW && at->from_local_rank == 4 &&
                at->to_local_rank + at->tries == 1;
}

Test(link_blame, a_spike_a_shared_uplink_and_rare_wrong_data_do_not_mislead)
{
    require_only(4, slow_network_and_one_spike, PROBLEM_SLOW, BLAME_FABRIC, "the network");
    require_only(1, two_gpus_behind_a_narrow_uplink, PROBLEM_SLOW, BLAME_SWITCH,
                 "the PCIe switch of node0 GPU 2, GPU 3");
    require_only(1, gpu_that_seldom_corrupts, PROBLEM_WRONG, BLAME_GPU, "node0 GPU 4");
}

Test(link_blame, a_flap_is_a_finding_on_a_rail_and_a_note_on_another_port)
{
    struct counter_rise rises[2] = {{"node1",
                                     {.kind = COUNTER_PART_NIC, .name = "storage0"},
                                     COUNTERS_INFINIBAND,
                                     "link_downed",
                                     COUNTER_NO_INDEX,
                                     .increase = 1}};
    rises[1] = rises[0];
    snprintf(rises[1].part.name, sizeof rises[1].part.name, "ib3");
    struct counter_report report = {rises, .rise_count = 1};
    cluster_build(3, 8, -1);
    cr_assert_eq(cluster_measure(no_fault), VERDICT_PASS);
    cr_assert_eq(link_counters_judge(&cluster_judgement, &cluster_graph, &report, NULL), MUSTER_OK);
    cr_assert_eq(cluster_judgement.verdict, VERDICT_PASS);
    cr_assert(strstr(cluster_graph.notes[cluster_graph.note_count - 1].text, "storage0 went down"));
    report.rise_count = 2;
    cr_assert_eq(link_counters_judge(&cluster_judgement, &cluster_graph, &report, NULL), MUSTER_OK);
    cr_assert_eq(cluster_judgement.verdict, VERDICT_FAIL);
    require_finding(0, PROBLEM_ERRORS, BLAME_NIC, "node1 ib3");
    cr_assert(host_set_has(&cluster_judgement.findings.list->hosts[0], 1));
}
