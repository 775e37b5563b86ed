/* One rank of a network under test. */
#include "tests/transport/net/rank_fixture.h"

#include <poll.h>
#include <pthread.h>
#include <string.h>

#include "common/sizes.h"

static void send_parcel(void *context, int peer, const struct parcel *parcel)
{
    const struct station *station = context;
    network_send(station->network, peer, parcel);
}

void station_init(struct station *station, struct seat *seat)
{
    *station = (struct station){.seat = seat,
                                .host = (uint64_t)seat->rank,
                                .cargo = {.rank = seat->rank,
                                          .ranks = seat->ranks,
                                          .slot_bytes = seat->ranks > 4 ? 4 * KIB : 128 * KIB,
                                          .send = send_parcel,
                                          .context = station}};
    CHECK_STATUS(seat, local_settings_read(&station->settings, &seat->error), MUSTER_OK);
}

void station_open(struct station *station)
{
    struct seat *seat = station->seat;
    log_open(&station->log, &station->settings, seat->rank);
    cargo_create(&station->cargo);
    const struct network_config config = {.bootstrap = seat->bootstrap,
                                          .settings = &station->settings,
                                          .log = &station->log,
                                          .host = station->host,
                                          .deliver = cargo_deliver,
                                          .context = &station->cargo};
    CHECK_STATUS(seat, network_open(&station->network, &config, &station->facts, &seat->error),
                 MUSTER_OK);
}

void station_start(struct station *station)
{
    struct seat *seat = station->seat;
    for (enum region_kind kind = 0; kind < REGION_COUNT; kind++)
        CHECK_STATUS(
            seat,
            network_enrol(station->network, kind, &station->cargo.regions[kind], &seat->error),
            MUSTER_OK);
    CHECK_STATUS(seat, network_start(station->network, station->cargo.grants, &seat->error),
                 MUSTER_OK);
}

void station_ready(struct station *station, struct seat *seat)
{
    station_init(station, seat);
    station->settings.ib_disable = 1;
    strcpy(station->settings.socket_ifname, "=lo");
    station_open(station);
    station_start(station);
}

muster_status station_step(struct station *station)
{
    cargo_pump(&station->cargo);
    if (!network_progress(station->network))
        poll(&(struct pollfd){network_descriptor(station->network), POLLIN, 0}, 1, 1);
    return network_status(station->network, &station->seat->error);
}

void station_finish(struct station *station)
{
    while (!cargo_is_done(&station->cargo) || !network_is_flushed(station->network))
        CHECK_STATUS(station->seat, station_step(station), MUSTER_OK);
}

void station_exchange(struct station *station, uint64_t parcels)
{
    for (int peer = 0; peer < station->seat->ranks; peer++) {
        if (peer == station->seat->rank)
            continue;
        station->cargo.flows[peer].to_send += parcels;
        station->cargo.flows[peer].to_receive += parcels;
    }
    station_finish(station);
}

static void *wait_at_barrier(void *argument)
{
    struct seat *seat = argument;
    CHECK(bootstrap_barrier(seat->bootstrap, NULL) == MUSTER_OK);
    return NULL;
}

void station_meet(struct station *station)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, wait_at_barrier, station->seat) == 0);
    while (pthread_tryjoin_np(thread, NULL) != 0)
        CHECK_STATUS(station->seat, station_step(station), MUSTER_OK);
}

muster_status station_await_failure(struct station *station)
{
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK)
        status = station_step(station);
    return status;
}

int station_failovers(struct station *station, enum failover_kind kind, struct failover *last)
{
    int count = 0;
    struct failover failover;
    for (int i = 0; network_failover(station->network, i, &failover); i++) {
        if (failover.kind != (int32_t)kind)
            continue;
        count++;
        if (last)
            *last = failover;
    }
    return count;
}

void station_close(struct station *station, bool graceful)
{
    network_close(station->network, graceful);
    cargo_destroy(&station->cargo);
    log_close(&station->log);
}
