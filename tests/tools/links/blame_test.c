/* Which part is named for which fault, on made-up clusters. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/tools/links/cluster.h"

TestSuite(links_blame, .timeout = 60, .fini = cluster_free);

static void require_finding(int index, enum problem problem, enum blame blame, const char *part)
{
    cr_assert_gt(cluster_findings.count, index);
    const struct mesh_finding *finding = &cluster_findings.list[index];
    cr_assert(finding->problem == problem && finding->blame == blame &&
                  strcmp(finding->part, part) == 0,
              "wanted %s, found: %s", part, finding->text.text);
}

static void require_only(int hosts, cluster_fault *fault, enum problem problem, enum blame blame,
                         const char *part)
{
    cluster_build(hosts, 8, -1);
    cr_assert_eq(cluster_measure(fault),
                 problem == PROBLEM_UNMEASURED ? EXIT_UNFINISHED : EXIT_TEST_FAILED, "%s", part);
    require_finding(0, problem, blame, part);
    cr_assert_eq(cluster_findings.count, 1, "also: %s", cluster_findings.list[1].text.text);
}

static bool touches(const struct crossing *at, enum tie_kind kind, int host, int place)
{
    return at->kind == kind && ((at->from_host == host && at->from_place == place) ||
                                (at->to_host == host && at->to_place == place));
}

static void no_fault(struct crossing *at)
{
    (void)at;
}

static void disturbed_by_neighbours(struct crossing *at)
{
    if (!at->alone && touches(at, TIE_RAIL, 1, 1))
        at->share = 0.4;
}

Test(links_blame, noise_and_what_goes_away_when_measured_alone_accuse_nobody)
{
    for (int hosts = 1; hosts <= 9; hosts += 4) {
        cluster_build(hosts, 8, -1);
        cr_assert_eq(cluster_measure(no_fault), EXIT_PASSED);
    }
    cluster_build(4, 8, -1);
    cr_assert_eq(cluster_measure(disturbed_by_neighbours), EXIT_PASSED);
}

static void gpu_without_four_of_its_nvlinks(struct crossing *at)
{
    at->share = touches(at, TIE_PAIR, 0, 5) ? 14.0 / 18 : 1;
}

static void gpu_in_a_narrow_slot(struct crossing *at)
{
    at->share = touches(at, TIE_HOST, 0, 2) ? 0.5 : 1;
}

static void gpu_that_damages_what_it_sends(struct crossing *at)
{
    at->wrong = at->kind == TIE_PAIR && at->from_place == 7;
}

Test(links_blame, a_gpu_is_named_and_not_its_seven_peers)
{
    require_only(1, gpu_without_four_of_its_nvlinks, PROBLEM_SLOW, BLAME_GPU, "node0 GPU 5");
    require_only(1, gpu_in_a_narrow_slot, PROBLEM_SLOW, BLAME_GPU, "node0 GPU 2");
    require_only(1, gpu_that_damages_what_it_sends, PROBLEM_WRONG, BLAME_GPU, "node0 GPU 7");
}

static void nic_that_sends_at_half_speed(struct crossing *at)
{
    at->share = at->kind == TIE_RAIL && at->from_host == 2 && at->from_place == 3 ? 0.5 : 1;
}

static void nic_that_answers_late(struct crossing *at)
{
    at->extra_us = touches(at, TIE_RAIL, 0, 0) ? 100 : 0;
}

static void nic_that_delivers_nothing(struct crossing *at)
{
    at->status = touches(at, TIE_RAIL, 1, 6) ? MUSTER_TIMEOUT : MUSTER_OK;
}

Test(links_blame, a_nic_is_named_among_four_hosts_or_thirty_two)
{
    for (int hosts = 4; hosts <= 32; hosts *= 8) {
        require_only(hosts, nic_that_sends_at_half_speed, PROBLEM_SLOW, BLAME_NIC, "node2 ib3");
        require_only(hosts, nic_that_answers_late, PROBLEM_SLOW, BLAME_NIC, "node0 ib0");
        require_only(hosts, nic_that_delivers_nothing, PROBLEM_DEAD, BLAME_NIC, "node1 ib6");
    }
}

Test(links_blame, a_nic_that_one_host_lacks_is_dead)
{
    cluster_build(4, 8, 2 * 8 + 5);
    cr_assert_eq(cluster_measure(no_fault), EXIT_TEST_FAILED);
    require_finding(0, PROBLEM_DEAD, BLAME_NIC, "node2 ib5");
    cr_assert_eq(cluster_findings.count, 1);
}

static void host_with_slow_rails(struct crossing *at)
{
    at->share = at->kind == TIE_RAIL && (at->from_host == 3 || at->to_host == 3) ? 0.6 : 1;
}

static void one_slow_pair(struct crossing *at)
{
    at->share = at->kind == TIE_PAIR && at->from_place == 6 && at->to_place == 1 ? 0.7 : 1;
}

Test(links_blame, a_whole_host_and_a_single_link_are_told_apart_from_their_parts)
{
    require_only(6, host_with_slow_rails, PROBLEM_SLOW, BLAME_HOST, "node3");
    require_only(1, one_slow_pair, PROBLEM_SLOW, BLAME_LINK, "node0 GPU 6 to node0 GPU 1");
}

static void nic_of_two_hosts(struct crossing *at)
{
    at->share = touches(at, TIE_RAIL, 1, 4) ? 0.5 : 1;
}

Test(links_blame, between_two_hosts_neither_end_is_singled_out)
{
    require_only(2, nic_of_two_hosts, PROBLEM_SLOW, BLAME_LINK, "node0 ib4 to node1 ib4");
    cr_assert(strstr(cluster_findings.list[0].text.text, "cannot be told apart"));
}

static void two_faults(struct crossing *at)
{
    nic_that_delivers_nothing(at);
    gpu_without_four_of_its_nvlinks(at);
}

Test(links_blame, two_faults_give_two_findings)
{
    cluster_build(4, 8, -1);
    cr_assert_eq(cluster_measure(two_faults), EXIT_TEST_FAILED);
    require_finding(0, PROBLEM_DEAD, BLAME_NIC, "node1 ib6");
    require_finding(1, PROBLEM_SLOW, BLAME_GPU, "node0 GPU 5");
    cr_assert_eq(cluster_findings.count, 2);
}

static void half_duplex_everywhere(struct crossing *at)
{
    at->both_ways_share = at->kind == TIE_PAIR ? 0.5 : 1;
}

Test(links_blame, links_that_all_collapse_both_ways_fail_without_a_sound_one_to_compare)
{
    require_only(1, half_duplex_everywhere, PROBLEM_SLOW, BLAME_HOST, "node0");
}

static void all_slots_a_generation_down(struct crossing *at)
{
    at->share = at->kind == TIE_HOST ? 0.5 : 1;
}

Test(links_blame, slots_that_are_all_slow_fail_against_their_nominal_rate)
{
    cluster_build(1, 8, -1);
    cr_assert_eq(cluster_measure(all_slots_a_generation_down), EXIT_TEST_FAILED);
    cr_assert(strstr(cluster_findings.list[0].text.text, "its PCIe link is made for 63"));
}

static void nic_that_flaps(struct crossing *at)
{
    at->status = !at->alone && touches(at, TIE_RAIL, 1, 6) ? MUSTER_PEER : MUSTER_OK;
}

Test(links_blame, a_nic_that_fails_and_then_works_does_not_pass)
{
    require_only(4, nic_that_flaps, PROBLEM_UNMEASURED, BLAME_NIC, "node1 ib6");
    cr_assert(strstr(cluster_findings.list[0].text.text, "though not when tried again"));
}

Test(links_blame, nor_does_one_in_the_wrong_subnet)
{
    cluster_stray_nic = 1 * 8 + 2;
    require_only(4, no_fault, PROBLEM_UNMEASURED, BLAME_NIC, "node1 ib2");
}

static void slow_only_through_the_engine(struct crossing *at)
{
    at->share = at->method == BY_ENGINE && touches(at, TIE_PAIR, 0, 4) ? 0.5 : 1;
}

static void no_memory(struct crossing *at)
{
    at->status = touches(at, TIE_HOST, 0, 1) ? MUSTER_NO_MEMORY : MUSTER_OK;
}

Test(links_blame, what_is_not_the_hardwares_is_not_put_down_to_it)
{
    require_only(1, slow_only_through_the_engine, PROBLEM_SLOW, BLAME_GPU, "node0 GPU 4");
    cr_assert_not(cluster_findings.list[0].methods[BY_RAW]);
    require_only(1, no_memory, PROBLEM_UNMEASURED, BLAME_GPU, "node0 GPU 1");
}
