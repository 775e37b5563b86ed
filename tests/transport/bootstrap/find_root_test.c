/* Ranks that meet at a named host, among ports at which others listen. */
#include <string.h>
#include <sys/resource.h>

#include "common/sizes.h"
#include "tests/support/ports.h"
#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/bootstrap/scripted_peer.h"

static struct bootstrap_venue venue;

static void set_up(void)
{
    venue = (struct bootstrap_venue){
        .host = "127.0.0.1", .port_count = 4, .origin = "ORIGIN", .job = "job", .secret = "hush"};
    const uint16_t first = ports_reserve(venue.port_count);
    for (int i = 0; i < venue.port_count; i++)
        venue.ports[i] = first + i;
}

TestSuite(bootstrap_seek, .timeout = 60, .init = set_up);

static muster_status meet(struct seat *seat, const struct bootstrap_venue *at, int rank,
                          uint64_t timeout_ns)
{
    const struct bootstrap_config config = {.rank = rank, .ranks = 2, .timeout_ns = timeout_ns};
    return bootstrap_meet(&seat->bootstrap, at, &config, &seat->error);
}

static void *play_rank_1(void *unused)
{
    struct seat seat;
    CHECK_STATUS(&seat, meet(&seat, &venue, 1, PATIENT_NS), MUSTER_OK);
    CHECK_STATUS(&seat, barrier(&seat), MUSTER_OK);
    bootstrap_leave(seat.bootstrap);
    return unused;
}

static int await_caller(int listener)
{
    CHECK(wire_await(listener, POLLIN, WIRE_NEVER));
    return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

Test(bootstrap_seek, an_early_rank_passes_a_mute_an_echo_and_another_job)
{
    const int mute = ip_listen_at(&ip_loopback, &venue.ports[0]);
    const int echo = ip_listen_at(&ip_loopback, &venue.ports[1]);
    struct bootstrap_venue other = venue;
    struct seat bystander;
    other.job = "another";
    CHECK_STATUS(&bystander, meet(&bystander, &other, 0, PATIENT_NS), MUSTER_OK);

    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, play_rank_1, NULL), 0);
    const int caller = await_caller(echo);
    struct wire_reader knock = puppet_hear(caller, WIRE_KNOCK, NULL);
    struct wire_knock content;
    CHECK(wire_take(&knock, WIRE_KNOCK, &content, sizeof content));
    wire_reader_reset(&knock);
    puppet_say(caller, WIRE_PROOF, &(struct wire_proof){.seal = content.seal},
               sizeof(struct wire_proof));
    cr_assert(puppet_is_hung_up_on(caller), "a listener without the token was told more");

    struct seat seat;
    CHECK_STATUS(&seat, meet(&seat, &venue, 0, PATIENT_NS), MUSTER_OK);
    CHECK_STATUS(&seat, barrier(&seat), MUSTER_OK);
    pthread_join(thread, NULL);
    CHECK_STATUS(&bystander, bootstrap_status(bystander.bootstrap, &bystander.error), MUSTER_OK);
    bootstrap_leave(seat.bootstrap);
    bootstrap_leave(bystander.bootstrap);
    close(mute);
    close(echo);
}

Test(bootstrap_seek, a_missing_hub_another_secret_and_taken_ports_are_named)
{
    struct seat host;
    struct seat seat;
    venue.port_count = 1;
    CHECK_STATUS(&seat, meet(&seat, &venue, 1, 500 * NS_PER_MS), MUSTER_TIMEOUT);
    CHECK_TEXT(&seat, "for rank 0 at 127.0.0.1 (ORIGIN): 127.0.0.1 port %d (Connection refused)",
               venue.ports[0]);

    CHECK_STATUS(&host, meet(&host, &venue, 0, PATIENT_NS), MUSTER_OK);
    CHECK_STATUS(&seat, meet(&seat, &venue, 0, PATIENT_NS), MUSTER_SYSTEM);
    CHECK_TEXT(&seat, "cannot listen at port %d (ORIGIN): Address already in use", venue.ports[0]);

    venue.secret = "hush!";
    CHECK_STATUS(&seat, meet(&seat, &venue, 1, NS_PER_S), MUSTER_TIMEOUT);
    CHECK_TEXT(&seat, "another token listens). The id or MUSTER_JOB_TOKEN must be the same");
    cr_assert_null(strstr(seat.error.text, "hush"));
    bootstrap_leave(host.bootstrap);
}

Test(bootstrap_seek, a_hub_takes_the_most_ranks_in_one_exchange)
{
    enum { RANKS = BOOTSTRAP_MAX_RANKS, DESCRIPTORS = 2 * RANKS + 64 };
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, limit.rlim_max}) != 0)
        cr_skip_test("needs %d descriptors", DESCRIPTORS);
    const muster_id made = new_id();
    struct wire_id id;
    CHECK(bootstrap_id_read(&id, &made, NULL) == MUSTER_OK);
    static int sockets[RANKS];
    static uint32_t ranks[RANKS];
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        ranks[rank] = rank;
        sockets[rank] = puppet_join(&id, puppet_hello(rank, RANKS), NULL);
    }
    for (uint32_t rank = 0; rank < RANKS; rank++)
        puppet_say(sockets[rank], WIRE_SHARE, &rank, sizeof rank);
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        struct wire_reader result = puppet_hear(sockets[rank], WIRE_RESULT, NULL);
        CHECK(result.header.length == sizeof ranks && !memcmp(result.payload, ranks, sizeof ranks));
        wire_reader_reset(&result);
    }
}
