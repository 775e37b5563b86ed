/* One rank of a network under test. */
#include "tests/transport/net/rank_fixture.h"

#include <poll.h>
#include <pthread.h>
#include <string.h>

#include "common/sizes.h"

static void send_message(void *context, int peer, const struct net_message *message)
{
    const struct rank_fixture *fixture = context;
    network_send(fixture->network, peer, message);
}

void fixture_init(struct rank_fixture *fixture, struct test_rank *self)
{
    *fixture =
        (struct rank_fixture){.self = self,
                              .host = (uint64_t)self->rank,
                              .traffic = {.rank = self->rank,
                                          .ranks = self->ranks,
                                          .slot_bytes = self->ranks > 4 ? 4 * KIB : 128 * KIB,
                                          .send = send_message,
                                          .context = fixture}};
    CHECK_STATUS(self, local_settings_read(&fixture->settings, &self->error), MUSTER_OK);
}

void fixture_open(struct rank_fixture *fixture)
{
    struct test_rank *self = fixture->self;
    log_open(&fixture->log, &fixture->settings, self->rank);
    traffic_create(&fixture->traffic);
    const struct network_config config = {.bootstrap = self->bootstrap,
                                          .settings = &fixture->settings,
                                          .log = &fixture->log,
                                          .host = fixture->host,
                                          .deliver = traffic_deliver,
                                          .context = &fixture->traffic};
    CHECK_STATUS(self, network_open(&fixture->network, &config, &fixture->facts, &self->error),
                 MUSTER_OK);
}

void fixture_start(struct rank_fixture *fixture)
{
    struct test_rank *self = fixture->self;
    for (enum net_region_kind kind = 0; kind < REGION_COUNT; kind++)
        CHECK_STATUS(
            self,
            network_reg_mr(fixture->network, kind, &fixture->traffic.regions[kind], &self->error),
            MUSTER_OK);
    CHECK_STATUS(self, network_start(fixture->network, fixture->traffic.ranges, &self->error),
                 MUSTER_OK);
}

void fixture_ready(struct rank_fixture *fixture, struct test_rank *self)
{
    fixture_init(fixture, self);
    fixture->settings.ib_disable = 1;
    strcpy(fixture->settings.socket_ifname, "=lo");
    fixture_open(fixture);
    fixture_start(fixture);
}

muster_status fixture_step(struct rank_fixture *fixture)
{
    traffic_send(&fixture->traffic);
    if (!network_progress(fixture->network))
        poll(&(struct pollfd){network_descriptor(fixture->network), POLLIN, 0}, 1, 1);
    return network_status(fixture->network, &fixture->self->error);
}

void fixture_finish(struct rank_fixture *fixture)
{
    while (!traffic_is_done(&fixture->traffic) || !network_is_flushed(fixture->network))
        CHECK_STATUS(fixture->self, fixture_step(fixture), MUSTER_OK);
}

void fixture_exchange(struct rank_fixture *fixture, uint64_t messages)
{
    for (int peer = 0; peer < fixture->self->ranks; peer++) {
        if (peer == fixture->self->rank)
            continue;
        fixture->traffic.flows[peer].to_send += messages;
        fixture->traffic.flows[peer].to_receive += messages;
    }
    fixture_finish(fixture);
}

static void *wait_at_barrier(void *argument)
{
    struct test_rank *self = argument;
    CHECK(bootstrap_barrier(self->bootstrap, NULL) == MUSTER_OK);
    return NULL;
}

void fixture_barrier(struct rank_fixture *fixture)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, wait_at_barrier, fixture->self) == 0);
    while (pthread_tryjoin_np(thread, NULL) != 0)
        CHECK_STATUS(fixture->self, fixture_step(fixture), MUSTER_OK);
}

muster_status fixture_await_failure(struct rank_fixture *fixture)
{
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK)
        status = fixture_step(fixture);
    return status;
}

int fixture_failovers(struct rank_fixture *fixture, enum failover_kind kind, struct failover *last)
{
    int count = 0;
    struct failover failover;
    for (int i = 0; network_failover(fixture->network, i, &failover); i++) {
        if (failover.kind != (int32_t)kind)
            continue;
        count++;
        if (last)
            *last = failover;
    }
    return count;
}

void fixture_close(struct rank_fixture *fixture, bool graceful)
{
    network_close(fixture->network, graceful);
    traffic_destroy(&fixture->traffic);
    log_close(&fixture->log);
}
