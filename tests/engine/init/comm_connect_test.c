/* The secrets of the ids that a communicator's ranks exchange, as seen on rank 1's connection. */
#include <string.h>

#include "common/error.h"
#include "engine/api/comm_create.h"
#include "engine/comm.h"
#include "tests/support/ports.h"
#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/bootstrap/scripted_peer.h"

enum { RANKS = 2 };

static struct local_settings local;
static muster_comm *comms[RANKS];
static int relay_listener;
static uint16_t root_port;
static char recording[1 << 20];
static size_t recorded;

static void set_up(void)
{
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    cr_assert_eq(local_settings_read(&local, NULL), MUSTER_OK);
}

TestSuite(engine_id_secrets, .timeout = 60, .init = set_up);

/* Passes one connection on to the bootstrap root until either end closes it, and records it. */
static void *relay(void *unused)
{
    struct dialer wait_for_root = {.persistent = true};
    dialer_add(&wait_for_root, &ip_loopback, root_port, NULL, NULL);
    while (!wait_for_root.targets[0].has_connected)
        (void)dialer_run(&wait_for_root, socket_until(clock_now() + NS_PER_MS));
    dialer_close(&wait_for_root);

    CHECK(socket_await(relay_listener, POLLIN, socket_until(CLOCK_NEVER)));
    struct pollfd ends[2] = {{accept(relay_listener, NULL, NULL), POLLIN, 0},
                             {scripted_connect(root_port), POLLIN, 0}};
    for (ssize_t count = 1; count > 0 && poll(ends, 2, -1) > 0; recorded += count > 0 ? count : 0) {
        const int from = ends[1].revents != 0;
        count = recv(ends[from].fd, recording + recorded, sizeof recording - recorded, 0);
        if (count > 0)
            (void)send(ends[!from].fd, recording + recorded, count, MSG_NOSIGNAL);
    }
    close(ends[0].fd);
    close(ends[1].fd);
    return unused;
}

/* Rank 1 gets the id with the relay's port. */
static pthread_t connect_through_relay(const muster_id *id)
{
    struct unique_id relayed;
    memcpy(&relayed, id, sizeof relayed);
    root_port = relayed.location.port;
    relayed.location.port = 0;
    relay_listener = ip_listen_at(&ip_loopback, &relayed.location.port);
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, relay, NULL), 0);

    struct settings settings;
    cr_assert_eq(settings_read(&settings, RANKS, NULL), MUSTER_OK);
    settings.shrinkable = true;
    for (int rank = 0; rank < RANKS; rank++) {
        const muster_config config = {sizeof config, rank, RANKS, MUSTER_HOST, 0};
        cr_assert_eq(comm_create_with_settings(NULL, &settings, &local, &comms[rank],
                                               rank ? (const muster_id *)&relayed : id, &config,
                                               NULL),
                     MUSTER_OK);
    }
    for (int rank = 0; rank < RANKS; rank++)
        cr_assert_eq(muster_comm_end(comms[rank]), MUSTER_OK, "%s", muster_comm_error(comms[rank]));
    return thread;
}

/* Ends the job. Each id's location must have been seen, which shows that the id passed here. */
static void require_masked(pthread_t relay_thread, const struct unique_id *ids, int count)
{
    for (int rank = RANKS - 1; rank >= 0; rank--)
        muster_comm_destroy(comms[rank]);
    pthread_join(relay_thread, NULL);
    for (int i = 0; i < count; i++) {
        cr_assert_neq(ids[i].location.port, 0);
        cr_assert_not_null(memmem(recording, recorded, &ids[i].location, sizeof ids[i].location));
        cr_assert_null(memmem(recording, recorded, &ids[i].secret, sizeof ids[i].secret),
                       "the secret of id %d was sent", i);
    }
}

Test(engine_id_secrets, the_ids_of_monitors_and_of_standby_roots_are_masked)
{
    muster_id id;
    cr_assert_eq(bootstrap_create_loopback_id(&id, NULL), MUSTER_OK);
    const pthread_t thread = connect_through_relay(&id);
    const struct unique_id *monitors = comms[1]->recorder.ids;
    const struct unique_id *roots = comms[1]->shrink.standby_roots;
    const struct unique_id ids[] = {monitors[0], monitors[1], roots[0], roots[1]};
    require_masked(thread, ids, 2 * RANKS);
}

Test(engine_id_secrets, the_id_that_follows_a_rendezvous_at_nccl_comm_id_is_masked)
{
    muster_id named;
    setenv("NCCL_COMM_ID", phrase("127.0.0.1:%u", ports_reserve(1)).text, 1);
    cr_assert_eq(bootstrap_create_named_id(&local, &named, NULL), MUSTER_OK);
    const pthread_t thread = connect_through_relay(&named);
    struct unique_id id;
    memcpy(&id, &comms[1]->id, sizeof id);
    require_masked(thread, &id, 1);
}
