/*
 * TCP between network namespaces, whose rails are really cut. Each test runs itself again inside
 * scripts/netns-bed, where its ranks bootstrap over the bed's loopback and then move to their
 * hosts.
 */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/transport/net/cut_scenarios.h"

TestSuite(net_cuts, .timeout = 120);

enum { BED_IMPOSSIBLE = 77 };

/* The bed's switches are in the namespace of its first process. */
#define BED "nsenter --net=/proc/1/ns/net netns-bed "

static void run_in_namespaces(const char *options, rank_body *body)
{
    if (getenv("NETNS_BED_HOSTS")) {
        setenv("NCCL_SOCKET_IFNAME", "lo", 1);
        const muster_id id = new_id();
        run_threads(&id, 2, LONG_TIMEOUT_NS, body);
        return;
    }
    char program[PATH_MAX], name[256];
    cr_assert_not_null(realpath("/proc/self/exe", program));
    snprintf(name, sizeof name, "net_cuts/%s", criterion_current_test->name);
    /* Criterion tells its workers by that variable. */
    unsetenv("BXFI_MAP");

    /* It also names a socket in /tmp by its pid, which is the same in every bed. */
    char *const words[] = {"sh",
                           "-c",
                           "exec flock -o /tmp scripts/netns-bed $0 run \"$1\" -j1 --filter \"$2\"",
                           (char *)options,
                           program,
                           name,
                           NULL};
    pid_t bed;
    int status = -1;
    cr_assert_eq(posix_spawnp(&bed, "sh", NULL, NULL, words, environ), 0);
    cr_assert_eq(waitpid(bed, &status, 0), bed);
    if (WIFEXITED(status) && WEXITSTATUS(status) == BED_IMPOSSIBLE)
        cr_skip_test("this machine cannot make network namespaces");
    cr_assert_eq(status, 0);
}

/* With a period of 4.096 us x 2^`timeout`. */
static void enter_namespace(struct rank_fixture *fixture, struct test_rank *self, int timeout)
{
    const int host = open(self->rank ? "/run/netns/host1" : "/run/netns/host0", O_RDONLY);
    CHECK(host >= 0 && setns(host, CLONE_NEWNET) == 0);
    close(host);
    fixture_init(fixture, self);
    fixture->settings.ib_disable = 1;
    fixture->settings.ib_timeout = timeout;
    strcpy(fixture->settings.socket_ifname, "rail");
    fixture_open(fixture);
    fixture_start(fixture);
}

static void check_loss(struct rank_fixture *fixture, const char *command, const char *nic,
                       const char *cause)
{
    const struct failover event = scenario_await_failover(fixture, command, FAILOVER_LOST);
    CHECK(strcmp(event.nic, nic) == 0 && strcmp(event.peer_nic, nic) == 0 && event.degrades);
    check_text(__FILE__, __LINE__, event.cause, "%s", cause);
}

/* With NCCL_IB_TIMEOUT=0 silence is never a failure, so only the kernel's events can do this. */
static void lose_ports(struct test_rank *self)
{
    struct rank_fixture fixture;
    enter_namespace(&fixture, self, 0);
    scenario_begin(&fixture);
    check_loss(&fixture, BED "cut 0 0 down", "rail0", "port down");
    check_loss(&fixture, BED "cut 1 1 cable", "rail1", "port down");
    scenario_await_failover(&fixture, BED "repair 0 0", FAILOVER_RESTORED);
    check_loss(&fixture, BED "cut 1 2 down", "rail2", "port down");
    scenario_end(&fixture);
    fixture_close(&fixture, true);
}

Test(net_cuts, ports_go_down_one_after_another_and_a_repaired_one_takes_over)
{
    run_in_namespaces("-r 3", lose_ports);
}

Test(net_cuts, the_same_holds_over_ipv6)
{
    run_in_namespaces("-r 3 -6", lose_ports);
}

Test(net_cuts, the_same_holds_with_io_threads)
{
    setenv("NCCL_SOCKET_NTHREADS", "2", 1);
    run_in_namespaces("-r 3", lose_ports);
}

static void lose_packets(struct test_rank *self)
{
    struct rank_fixture fixture;
    enter_namespace(&fixture, self, 15);
    scenario_begin(&fixture);
    check_loss(&fixture, BED "cut 0 0 drop", "rail0", "no answer");
    check_loss(&fixture, BED "cut 0 1 drop-in", "rail1", "no answer");
    check_loss(&fixture, BED "cut 0 2 drop-out", "rail2", "no answer");
    scenario_await_failover(&fixture, BED "repair 0 2", FAILOVER_RESTORED);
    scenario_end(&fixture);
    fixture_close(&fixture, true);
}

Test(net_cuts, silent_drops_in_either_direction_are_survived)
{
    run_in_namespaces("-r 4", lose_packets);
}

static void lose_last_rail(struct test_rank *self)
{
    struct rank_fixture fixture;
    enter_namespace(&fixture, self, 15);
    scenario_begin(&fixture);
    scenario_command(&fixture, BED "cut 1 0 drop");
    CHECK_STATUS(self, fixture_await_failure(&fixture), MUSTER_DEVICE);
    CHECK_TEXT(self, "rank %d and rank %d has no rail left: rail0-rail0: no answer", self->rank,
               !self->rank);
    CHECK_STATUS(self, barrier(self),
                 MUSTER_OK); /* a link to a rank that has left is not at fault */
    fixture_close(&fixture, true);
}

Test(net_cuts, the_loss_of_the_last_rail_names_the_link)
{
    run_in_namespaces("-r 1", lose_last_rail);
}

static void freeze_then_lose(struct test_rank *self)
{
    struct rank_fixture fixture;
    enter_namespace(&fixture, self, 14);
    scenario_begin(&fixture);
    fixture_barrier(&fixture);
    if (self->rank == 1)
        clock_sleep(15 * settings_ib_timeout_ns(&fixture.settings));
    fixture_barrier(&fixture);
    CHECK(fixture_failovers(&fixture, FAILOVER_LOST, NULL) == 0);
    check_loss(&fixture, BED "cut 1 1 drop", "rail1", "no answer");
    scenario_end(&fixture);
    fixture_close(&fixture, true);
}

Test(net_cuts, a_frozen_peer_costs_no_rail_but_a_drop_does)
{
    run_in_namespaces("-r 2", freeze_then_lose);
}

/* The rank that has something to send gets through, but the one that must dial does not. */
static void hit_firewall(struct test_rank *self)
{
    struct rank_fixture fixture;
    enter_namespace(&fixture, self, 18);
    scenario_command(&fixture, BED "on 1 nft 'add table inet wall; add chain inet wall in "
                                   "{ type filter hook input priority 0; }; add rule inet wall in "
                                   "tcp flags == syn reject with tcp reset'");
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    if (self->rank == 1) {
        fixture.traffic.flows[0].to_send = 1;
        while (self->failures == 0)
            fixture_step(&fixture);
    } else {
        CHECK_STATUS(self, fixture_await_failure(&fixture), MUSTER_DEVICE);
        CHECK_TEXT(self, "rail0-rail0: cannot connect to rank 1 at 10.77.0.2 port ");
        CHECK_TEXT(self, "rail1-rail1: cannot connect to rank 1 at 10.77.1.2 port ");
        bootstrap_fail(self->bootstrap, MUSTER_DEVICE, self->error.text);
    }
    fixture_close(&fixture, false);
}

Test(net_cuts, a_firewall_in_one_direction_is_named_by_the_rank_that_meets_it)
{
    run_in_namespaces("-r 2", hit_firewall);
}
