/* The isolation on fleets with known faults, and a sample of scripts/campaign --isolation. */
#include <string.h>

#include "tests/fleets/fleet.h"
#include "tests/support/command.h"
#include "tests/support/temp_folder.h"

static struct fleet fleet;
static struct isolation isolation;

static void clean_up(void)
{
    isolation_close(&isolation);
    command_clean_up();
}

TestSuite(isolation, .timeout = 120, .fini = clean_up);

static void plant(enum fleet_fault_kind kind, int where, uint64_t rails, double level)
{
    fleet.faults[fleet.fault_count++] = (struct fleet_fault){kind, where, rails, level, .round = 3};
}

static void simulate(void)
{
    isolation_close(&isolation);
    fleet_simulate(&fleet, &isolation);
}

static void require_exactly_the_faults(void)
{
    simulate();
    cr_assert_eq(isolation.finding_count, fleet.fault_count, "%d findings",
                 isolation.finding_count);
    for (int i = 0; i < fleet.fault_count; i++)
        cr_assert_eq(fleet_score_fault(&fleet, &fleet.faults[i], &isolation), FLEET_NAMED_EXACTLY,
                     "%s", fleet_fault_names[fleet.faults[i].kind]);
}

Test(isolation, a_dead_host_a_slow_nic_and_a_choked_trunk_are_told_apart)
{
    for (int has_layout = 0; has_layout < 2; has_layout++) {
        fleet_make(&fleet, 200, 16, 8);
        fleet.has_layout = has_layout;
        plant(FLEET_HOST_DOWN, 7, 0xff, 0);
        plant(FLEET_SLOW_NIC, 50, 4, 0.5);
        plant(FLEET_CHOKED_LEAF_TRUNK, 3, 4, 0.5);
        require_exactly_the_faults();
    }
}

Test(isolation, the_layout_tells_a_leaf_from_its_hosts_and_a_pod_from_its_leaves)
{
    fleet_make(&fleet, 256, 16, 4);
    fleet.pod_size = 64;
    plant(FLEET_SLOW_LEAF, 1, 2, 0.5);
    plant(FLEET_CHOKED_POD_TRUNK, 2, 8, 0.5);
    plant(FLEET_DEAD_NIC, 200, 1, 0);
    plant(FLEET_HOST_DIES_LATER, 77, 15, 0);
    require_exactly_the_faults();
}

Test(isolation, without_a_layout_a_leaf_that_lies_in_both_halves_is_named)
{
    fleet_make(&fleet, 72, 16, 2);
    fleet.has_layout = false;
    fleet.blocking = 2;
    plant(FLEET_CHOKED_LEAF_TRUNK, 2, 3, 0.25);
    require_exactly_the_faults();
}

Test(isolation, a_dead_trunk_explains_the_pair_that_has_crossed_it)
{
    fleet_make(&fleet, 6, 3, 2);
    plant(FLEET_CHOKED_LEAF_TRUNK, 0, 2, 0);
    require_exactly_the_faults();
}

Test(isolation, rounds_grow_as_the_logarithm_of_the_hosts)
{
    int rounds[2];
    for (int i = 0; i < 2; i++) {
        fleet_make(&fleet, i ? MAX_FLEET_HOSTS : MAX_FLEET_HOSTS / 16, 16, 2);
        for (int host = 3; host < fleet.hosts; host += 100)
            plant(host == 3 ? FLEET_HANGS_COLLECTIVES : FLEET_SLOW_HOST, host, 3, 0.5);
        require_exactly_the_faults();
        rounds[i] = isolation.rounds;
    }
    cr_assert_leq(rounds[1], rounds[0] + 4, "%d and %d rounds", rounds[0], rounds[1]);
}

/* Without a layout, and in random order. */
static void make_shuffled(int hosts, int leaf_size, int rails)
{
    fleet_make(&fleet, hosts, leaf_size, rails);
    fleet.has_layout = false;
    for (int host = 0; host < hosts; host++) {
        const int other = (int)rng_below(&fleet.rng, host + 1);
        fleet.place[host] = fleet.place[other];
        fleet.place[other] = host;
    }
}

Test(isolation, pairs_that_slow_each_other_are_not_blamed_and_hide_no_slow_nic)
{
    for (int i = 0; i < 4; i++) {
        make_shuffled(300, 16, 4);
        fleet.is_hashed = i % 2;
        fleet.blocking = fleet.is_hashed ? 1 : 2;
        if (i >= 2)
            plant(FLEET_SLOW_NIC, 50, 4, 0.5);
        require_exactly_the_faults();
    }
}

Test(isolation, in_random_order_a_choked_trunk_is_not_blamed_on_its_hosts)
{
    make_shuffled(200, 16, 2);
    plant(FLEET_CHOKED_LEAF_TRUNK, 3, 3, 0.125);
    simulate();
    cr_assert_geq(fleet_score_fault(&fleet, fleet.faults, &isolation), FLEET_NAMED_LOOSELY);
    for (int i = 0; i < isolation.finding_count; i++)
        cr_assert_eq(isolation.findings[i].blame, BLAME_TRUNK);
}

/* The list takes turns between two leaves, so only the pairs or the second pass cross the trunk. */
Test(isolation, a_choked_trunk_that_the_first_bisection_does_not_cross_does_not_pass)
{
    for (int run = 1; run <= 8; run *= 8) {
        fleet_make(&fleet, 32, 16, 1);
        fleet.has_layout = false;
        for (int host = 0; host < fleet.hosts; host++)
            fleet.place[host] = host / run % 2 * 16 + host / (2 * run) * run + host % run;
        plant(FLEET_CHOKED_LEAF_TRUNK, 0, 1, 0.5);
        simulate();
        cr_assert_geq(fleet_score_fault(&fleet, fleet.faults, &isolation), FLEET_NAMED_LOOSELY,
                      "runs of %d hosts", run);
    }
}

/* The leaf has more hosts than there are quiet rounds. */
Test(isolation, in_random_order_equally_slow_nics_are_in_doubt_and_fail_only_with_proof)
{
    make_shuffled(512, 64, 1);
    plant(FLEET_SLOW_LEAF, 3, 1, 0.5);
    simulate();
    cr_assert_eq(fleet_score_fault(&fleet, fleet.faults, &isolation), FLEET_NAMED_LOOSELY);
    int failed = 0, unproven = 0;
    for (int i = 0; i < isolation.finding_count; i++) {
        const struct fleet_finding *finding = &isolation.findings[i];
        cr_assert(finding->in_doubt && !(finding->is_unproven && finding->outcome == VERDICT_FAIL));
        failed += finding->outcome == VERDICT_FAIL;
        unproven += finding->is_unproven;
    }
    cr_assert(failed > 0 && unproven > 0, "%d and %d", failed, unproven);
    cr_assert_leq(isolation.rounds, 5 * 9, "%d rounds", isolation.rounds);
}

Test(isolation, without_a_layout_hosts_that_slow_collectives_are_blamed_in_rounds_of_their_own)
{
    make_shuffled(64, 16, 2);
    plant(FLEET_SLOWS_COLLECTIVES, 3, 3, 0.5);
    plant(FLEET_SLOWS_COLLECTIVES, 43, 3, 0.5);
    require_exactly_the_faults();
    cr_assert_neq(isolation.findings[0].job.round, isolation.findings[1].job.round);
}

Test(isolation, a_fault_of_all_collectives_is_one_finding_and_blames_no_host)
{
    fleet_make(&fleet, 32, 8, 2);
    for (int host = 0; host < fleet.hosts; host++)
        plant(FLEET_SLOWS_COLLECTIVES, host, 3, 0.5);
    simulate();
    cr_assert_eq(isolation.finding_count, 1);
    cr_assert(isolation.findings->blame == BLAME_FABRIC &&
              host_set_count(isolation.findings->hosts) == fleet.hosts);
}

Test(isolation, no_job_has_more_ranks_than_the_limit)
{
    fleet_make(&fleet, 300, 20, 2);
    fleet.max_ranks = 1024;
    plant(FLEET_CHOKED_LEAF_TRUNK, 0, 1, 0.25);
    require_exactly_the_faults();
    cr_assert_eq(fleet.largest_job, 1024 / 8);
    cr_assert(isolation.notes[NOTE_SPLIT_JOB]);
}

Test(isolation, between_two_hosts_either_end_may_be_at_fault)
{
    fleet_make(&fleet, 2, 16, 2);
    plant(FLEET_SLOW_NIC, 1, 1, 0.5);
    simulate();
    cr_assert(isolation.finding_count == 1 && isolation.findings->blame == BLAME_LINK &&
              isolation.findings->in_doubt);
}

Test(isolation, a_dead_nic_in_every_pair_does_not_pass_for_other_names)
{
    fleet_make(&fleet, 4, 16, 4);
    plant(FLEET_DEAD_NIC, 0, 1, 0);
    plant(FLEET_DEAD_NIC, 3, 2, 0);
    require_exactly_the_faults();
}

Test(isolation, a_host_without_any_partner_does_not_pass)
{
    fleet_make(&fleet, 2, 16, 2);
    plant(FLEET_HOST_DOWN, 0, 3, 0);
    simulate();
    cr_assert(isolation.finding_count == 2 && isolation.findings[1].symptom == SYMPTOM_UNTESTED);
}

Test(isolation, if_no_host_starts_no_host_is_blamed)
{
    fleet_make(&fleet, 3, 16, 2);
    for (int host = 0; host < 3; host++)
        plant(FLEET_HOST_DOWN, host, 3, 0);
    simulate();
    cr_assert(isolation.finding_count == 1 && isolation.findings->blame == BLAME_SOFTWARE &&
              isolation.findings->outcome == VERDICT_INCONCLUSIVE);
}

Test(isolation, if_all_hosts_are_lost_later_none_fails)
{
    fleet_make(&fleet, 4, 2, 2);
    for (int host = 0; host < 4; host++)
        plant(FLEET_HOST_DIES_LATER, host, 3, 0);
    simulate();
    cr_assert_eq(isolation.finding_count, 4);
    for (int i = 0; i < 4; i++)
        cr_assert_eq(isolation.findings[i].outcome, VERDICT_INCONCLUSIVE);
}

Test(isolation, the_score_notices_a_wrong_part)
{
    fleet_make(&fleet, 32, 8, 2);
    plant(FLEET_SLOW_NIC, 5, 1, 0.5);
    require_exactly_the_faults();
    cr_assert_not(fleet_is_false_blame(&fleet, isolation.findings));
    fleet.faults[0].where = 6;
    cr_assert(fleet_is_false_blame(&fleet, isolation.findings));
    cr_assert_eq(fleet_score_fault(&fleet, fleet.faults, &isolation), FLEET_NOT_NAMED);
}

Test(isolation, a_sample_of_generated_fleets_meets_the_targets)
{
    command_run(0,
                "scripts/campaign --prebuilt \"$BUILD\" --isolation 600 --hosts 100 --output "
                "%s/summary.csv",
                temp_folder_path());
    REQUIRE(strstr(command.out, "PASS with a serious fault "));
}
