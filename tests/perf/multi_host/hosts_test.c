/* The real programs on the hosts of scripts/netns-bed, and a sample of scripts/campaign. */
#include <string.h>

#include "tests/support/command.h"
#include "tests/support/temp_folder.h"

#define CAMPAIGN "scripts/campaign --prebuilt \"$BUILD\" --output \"$TMPDIR/record\" --untimed"

static void require_namespaces(void)
{
    command_run(0, "sh -c 'scripts/netns-bed -n 1 -r 1 run true; echo $?'");
    if (strcmp(command.out, "77\n") == 0) {
        temp_folder_remove();
        cr_skip_test("this machine cannot make network namespaces");
    }
}

TestSuite(hosts, .init = require_namespaces, .fini = command_clean_up, .timeout = 240);
TestSuite(slow_hosts, .init = require_namespaces, .fini = command_clean_up, .timeout = 240);

/* Runs the scenario of hosts.bash that has the test's name. */
#define SCENARIO(suite, name, bed)                                                                 \
    Test(suite, name)                                                                              \
    {                                                                                              \
        command_run(0,                                                                             \
                    "scripts/netns-bed " bed " run bash tests/perf/multi_host/hosts.bash " #name); \
    }

SCENARIO(hosts, every_benchmark_is_right_on_even_hosts, "-n 2")
SCENARIO(hosts, every_benchmark_is_right_on_uneven_hosts, "-n 3")
SCENARIO(hosts, every_rail_carries_a_share, "-r 3")
SCENARIO(hosts, rings_load_every_nic_equally, "-n 3")
SCENARIO(hosts, a_two_phase_alltoall_keeps_to_the_rails, "-n 3")
SCENARIO(hosts, a_stalled_rank_is_named_under_rings_and_two_phases, "-n 3")
SCENARIO(slow_hosts, a_dead_link_is_named_under_rings_and_two_phases, "-n 3")
SCENARIO(hosts, the_log_shows_links_rings_and_trees, "")
SCENARIO(hosts, a_failover_is_told_and_fails_the_run, "")
SCENARIO(hosts, an_allowed_failover_is_still_told_and_the_repaired_rail_carries_data, "")
SCENARIO(hosts, rails_fail_one_after_another_down_to_the_last, "-r 4")
SCENARIO(hosts, without_a_rail_the_link_is_named, "")
SCENARIO(hosts, without_bonding_a_lost_rail_ends_the_job, "")
SCENARIO(hosts, a_killed_peer_is_no_failover, "-n 3")
SCENARIO(hosts, a_stopped_peer_is_no_failover, "")
SCENARIO(hosts, a_slow_link_is_named, "-n 3")
SCENARIO(hosts, strays_disturb_nothing, "")
SCENARIO(hosts, an_unplugged_interface_is_told_from_an_unused_one, "-n 3")
SCENARIO(hosts, links_names_an_interface_that_is_down_on_few_or_on_most_hosts, "-n 3")
SCENARIO(hosts, a_container_bridge_as_the_only_interface_is_named_by_both_ranks, "")
SCENARIO(hosts, settings_that_ask_for_absent_rdma_are_named, "")
SCENARIO(slow_hosts, rails_that_are_faulty_from_the_start_are_named_by_a_short_run, "-r 4")
SCENARIO(slow_hosts, a_rail_that_stops_carrying_data_one_way_is_left, "")
SCENARIO(slow_hosts, a_short_outage_of_all_rails_is_survived, "")

/*
 * These need about half a minute of one core, and a busy machine may give them a fifth of a core.
 * So their limit is long, and a hang is left to the benchmark's own -T, which counts from the last
 * progress.
 */
static void run_large_check(const char *bed, const char *name)
{
    command_timeout_seconds = 540;
    command_run(0, "scripts/netns-bed %s run bash tests/perf/multi_host/hosts.bash %s", bed, name);
}

Test(slow_hosts, eight_hosts_of_eight_processes_pass, .timeout = 560)
{
    run_large_check("-n 8 -r 1", "eight_hosts_of_eight_processes_pass");
}

Test(slow_hosts, sixty_four_hosts_pass, .timeout = 560)
{
    run_large_check("-n 64 -r 1", "sixty_four_hosts_pass");
}

Test(slow_hosts, a_sample_of_the_campaign_passes)
{
    command_run(0, CAMPAIGN " --seed 1 --cuts 8");
    REQUIRE(strstr(command.out, "passed: 8 of 8 cuts survived"));
}

Test(slow_hosts, a_fault_of_each_kind_is_blamed_on_its_culprit)
{
    command_run(0, CAMPAIGN " --seed 1 --faults 7 --healthy 2");
    REQUIRE(strstr(command.out, "passed: 9 of 9 runs"));
}

/* The campaign takes its kinds of fault in turn, so the run's number chooses one. */
static void require_accept_is_right(const char *runs)
{
    command_run(0, CAMPAIGN " --accept %s", runs);
    REQUIRE(strstr(command.out, "passed: 1 of 1 runs"));
}

Test(slow_hosts, accept_names_a_choked_trunk)
{
    require_accept_is_right("--first 2 --faults 1");
}

Test(slow_hosts, accept_names_a_nic_that_slows_down_during_the_soak)
{
    require_accept_is_right("--first 5 --faults 1");
}

Test(slow_hosts, accept_names_a_nic_that_loses_packets)
{
    require_accept_is_right("--first 17 --faults 1");
}

Test(slow_hosts, accept_passes_healthy_hosts)
{
    require_accept_is_right("--first 14 --healthy 1");
}

Test(slow_hosts, wrong_data_fails_the_campaign)
{
    command_run(1, "MUSTER_FAULT=corrupt:1 " CAMPAIGN " --seed 1 --cuts 1");
    REQUIRE(strstr(command.out, "#wrong is not 0") && strstr(command.out, "FAILED: 0 of 1 cuts"));
}
