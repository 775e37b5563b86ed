/* One instant on two hosts, against a bootstrap root whose clock is far behind. */
#include <criterion/criterion.h>

#include "perf/measure/clock_sync.h"
#include "perf/rank.h"
#include "tests/transport/bootstrap/scripted_peer.h"

#define BEHIND_NS (UINT64_C(1) << 60)
#define LATE_NS (1000 * NS_PER_S)

static struct unique_id id;

/* It answers for rank 0 too, which by its own clock arrives much later. */
static void *fake_bootstrap_root(void *listener)
{
    const int socket = scripted_admit(&id, *(int *)listener);
    struct wire_reader message = {0};
    while (wire_read_until(socket, &message, 64, CLOCK_NEVER) == WIRE_COMPLETE &&
           message.header.kind != WIRE_GOODBYE) {
        const uint64_t now = clock_now() - BEHIND_NS;
        uint64_t arrivals[2][2] = {{now + LATE_NS, 0}};
        if (wire_unpack(&message, WIRE_CONTRIBUTION, arrivals[1], sizeof arrivals[1]))
            scripted_send(socket, WIRE_RESULT, arrivals, sizeof arrivals);
        else
            scripted_send(socket, WIRE_TIME, &now, sizeof now);
        wire_reader_reset(&message);
    }
    wire_reader_reset(&message);
    close(socket);
    return NULL;
}

Test(perf_clocks, the_last_arrival_is_given_in_the_local_clock, .timeout = 60)
{
    static struct rank_info rank_infos[] = {{.net_namespace = 1}, {.net_namespace = 2}};
    static struct job job = {.ranks = 2, .rank_infos = rank_infos};
    struct rank rank = {.job = &job, .index = 1};
    const struct bootstrap_config config = {1, 2, .timeout_ns = 30 * NS_PER_S};
    int listener = scripted_listen(&id);
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, fake_bootstrap_root, &listener), 0);
    cr_assert_eq(bootstrap_join(&rank.bootstrap, (muster_id *)&id, &config, NULL), MUSTER_OK);
    clock_sync_choose_leaders(&job);

    uint64_t last = 0;
    const uint64_t before = clock_now();
    cr_assert_eq(clock_sync_barrier(&rank, &last), MUSTER_OK, "%s", rank.error.text);
    const uint64_t after = clock_now();
    cr_assert(last >= before + LATE_NS && last <= after + LATE_NS + (after - before));
    bootstrap_leave(rank.bootstrap);
    pthread_join(thread, NULL);
    free(rank.gathered);
}
