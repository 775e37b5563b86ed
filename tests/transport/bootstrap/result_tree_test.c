/* Results that go down the tree, and who is named when a forwarder fails. */
#include <signal.h>

#include "common/error.h"
#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/bootstrap/scripted_peer.h"
#include "transport/bootstrap/result_tree.h"

TestSuite(bootstrap_result_tree, .timeout = 120);
TestSuite(forked_bootstrap_result_tree, .timeout = 120);

/* Rank 7 forwards to all others, rank 15 to one group and to rank 40, which is a group alone. */
enum { RANKS = 41, FIRST_FORWARDER = 7, FORWARDER = 15, WORDS = 16 };

#define SHORT_TIMEOUT_NS (3 * NS_PER_S)

static muster_status gather(struct test_rank *self, uint32_t round)
{
    uint32_t mine[WORDS], all[RANKS][WORDS];
    for (int i = 0; i < WORDS; i++)
        mine[i] = round << 16 | self->rank << 8 | i;
    const muster_status status =
        bootstrap_all_gather(self->bootstrap, mine, sizeof mine, all, &self->error);
    for (uint32_t i = 0; i < RANKS * WORDS && status == MUSTER_OK; i++)
        CHECK(all[i / WORDS][i % WORDS] == (round << 16 | i / WORDS << 8 | i % WORDS));
    return status;
}

Test(bootstrap_result_tree, every_rank_is_near_the_root_and_has_few_children)
{
    static const int sizes[] = {33, 40, 41, 47, 1000, 1024, 1025, BOOTSTRAP_MAX_RANKS};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int ranks = sizes[i];
        int *children = calloc(ranks, sizeof *children), from_root = 0;
        for (int rank = 0; rank < ranks; rank++) {
            const int parent = result_tree_parent(rank, ranks);
            int depth = 0;
            for (int at = rank; at != RESULT_TREE_ROOT; at = result_tree_parent(at, ranks))
                CHECK(at >= 0 && at < ranks && ++depth <= 8);
            from_root += parent == RESULT_TREE_ROOT;
            CHECK(parent == RESULT_TREE_ROOT || ++children[parent] <= WIRE_MAX_CHILDREN);
        }
        cr_expect(from_root == 1 && children[0] == 0, "%d ranks", ranks);
        free(children);
    }
}

/* The victim has contributed by then. The result comes only with rank 1's own contribution. */
static void stop_before_result(const struct test_rank *self, int victim)
{
    if (self->rank != 1)
        return;
    clock_sleep(300 * NS_PER_MS);
    kill(pid_of(victim), SIGSTOP);
}

struct later_signal {
    pid_t pid;
    int number;
    uint64_t after_ns;
};

static void *send_later(void *argument)
{
    const struct later_signal *later = argument;
    clock_sleep(later->after_ns);
    kill(later->pid, later->number);
    return NULL;
}

/* Stops the victim before a result, and sends it a signal while its children wait for it. */
static muster_status gather_with_signal(struct test_rank *self, int victim, int number,
                                        uint64_t after_ns)
{
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    stop_before_result(self, victim);
    struct later_signal later = {pid_of(victim), number, after_ns};
    pthread_t thread = 0;
    if (self->rank == 1)
        CHECK(pthread_create(&thread, NULL, send_later, &later) == 0);
    const muster_status status = gather(self, 1);
    if (self->rank == 1)
        pthread_join(thread, NULL);
    return status;
}

static void freeze_forwarder(struct test_rank *self)
{
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    stop_before_result(self, FORWARDER);
    CHECK_STATUS(self, gather(self, 1), MUSTER_TIMEOUT);
    CHECK_TEXT(self, "waited 3 s for rank %d (pid %d)", FORWARDER, pid_of(FORWARDER));
    CHECK(!strchr(self->error.text, ','));
    if (self->rank == 1)
        kill(pid_of(FORWARDER), SIGKILL);
}

Test(forked_bootstrap_result_tree, a_frozen_forwarder_is_named_and_its_children_are_not)
{
    run_processes(RANKS, SHORT_TIMEOUT_NS, freeze_forwarder, FORWARDER);
}

static void kill_forwarder(struct test_rank *self)
{
    CHECK_STATUS(self, gather_with_signal(self, FIRST_FORWARDER, SIGKILL, 200 * NS_PER_MS),
                 MUSTER_PEER);
    CHECK_TEXT(self, "rank %d (pid %d) is gone", FIRST_FORWARDER, pid_of(FIRST_FORWARDER));
}

Test(forked_bootstrap_result_tree, a_forwarder_that_dies_while_it_is_awaited_is_named)
{
    run_processes(RANKS, LONG_TIMEOUT_NS, kill_forwarder, FIRST_FORWARDER);
}

static void gather_twice(struct test_rank *self)
{
    CHECK_STATUS(self, gather(self, 1), MUSTER_OK);
    CHECK_STATUS(self, gather(self, 2), MUSTER_OK);
}

struct real_rank {
    pthread_t thread;
    struct test_rank self;
};

static void *run_real_rank(void *argument)
{
    struct test_rank *self = argument;
    gather_twice(self);
    bootstrap_leave(self->bootstrap);
    return NULL;
}

/* All ranks but one, which the test plays. They wait 3 s for it at most. */
static void start_real_ranks(struct real_rank ranks[RANKS], const muster_id *id, int scripted)
{
    for (int rank = 0; rank < RANKS; rank++)
        if (rank != scripted)
            test_rank_join(&ranks[rank].self, id, rank, RANKS, SHORT_TIMEOUT_NS);
    for (int rank = 0; rank < RANKS; rank++)
        CHECK(rank == scripted ||
              pthread_create(&ranks[rank].thread, NULL, run_real_rank, &ranks[rank].self) == 0);
}

static void finish_real_ranks(struct real_rank ranks[RANKS], int scripted, int socket)
{
    scripted_send(socket, WIRE_GOODBYE, NULL, 0);
    for (int rank = 0; rank < RANKS; rank++)
        if (rank != scripted)
            pthread_join(ranks[rank].thread, NULL);
    close(socket);
}

static struct wire_forward_order contribute(int socket, int rank, uint32_t round)
{
    uint32_t mine[WORDS];
    for (int i = 0; i < WORDS; i++)
        mine[i] = round << 16 | rank << 8 | i;
    scripted_send(socket, WIRE_CONTRIBUTION, mine, sizeof mine);
    struct wire_forward_order order;
    struct wire_reader message = scripted_receive(socket, WIRE_FORWARD_ORDER, NULL);
    CHECK(wire_unpack(&message, WIRE_FORWARD_ORDER, &order, sizeof order));
    wire_reader_reset(&message);
    scripted_skip(socket, WIRE_RESULT, NULL);
    return order;
}

static void report(int socket)
{
    scripted_send(socket, WIRE_CONTRIBUTION_ONLY, NULL, 0);
    scripted_skip(socket, WIRE_RESULT, NULL);
}

/* Its port accepts connections and never answers, as behind a firewall that drops the data. */
Test(bootstrap_result_tree, the_root_serves_the_children_of_a_silent_forwarder_from_then_on)
{
    static struct real_rank ranks[RANKS];
    const muster_id made = new_id();
    struct unique_id id, silent;
    CHECK(unique_id_read(&id, &made, NULL) == MUSTER_OK);
    const int listener = scripted_listen(&silent);
    const int socket = scripted_join(&id, scripted_hello(FIRST_FORWARDER, RANKS), NULL);
    scripted_send(socket, WIRE_FORWARDER, &silent.location, sizeof silent.location);
    start_real_ranks(ranks, &made, FIRST_FORWARDER);
    for (uint32_t round = 1; round <= 2; round++) {
        const struct wire_forward_order order = contribute(socket, FIRST_FORWARDER, round);
        cr_expect_eq(order.parent, RESULT_TREE_ROOT);
        cr_expect_eq(order.child_count, round == 1 ? 11 : 0);
        report(socket);
    }
    finish_real_ranks(ranks, FIRST_FORWARDER, socket);
    close(listener);
}

/* Rank 8 is a child of rank 15. */
Test(bootstrap_result_tree, a_forwarder_refuses_any_secret_but_its_own)
{
    enum { CHILD = 8 };
    static struct real_rank ranks[RANKS];
    const muster_id made = new_id();
    struct unique_id id;
    CHECK(unique_id_read(&id, &made, NULL) == MUSTER_OK);
    const int socket = scripted_join(&id, scripted_hello(CHILD, RANKS), NULL);
    start_real_ranks(ranks, &made, CHILD);
    const struct wire_forward_order order = contribute(socket, CHILD, 1);
    cr_assert_eq(order.parent, FORWARDER);

    const struct bootstrap *member = ranks[0].self.bootstrap;
    const struct secret secrets[] = {id.secret,
                                     bootstrap_secret(member, "result tree", FIRST_FORWARDER),
                                     bootstrap_secret(member, "result tree", FORWARDER)};
    for (size_t i = 0; i < COUNT_OF(secrets); i++) {
        struct dialer *dialer = calloc(1, sizeof *dialer);
        dialer->secret = secrets[i];
        dialer_add(dialer, &ip_loopback, order.parent_location.port, NULL, NULL);
        const bool admitted = dialer_run(dialer, socket_until(clock_now() + 30 * NS_PER_S));
        cr_expect_eq(admitted, i == 2);
        const struct wire_hello hello = {.results = order.number, .rank = CHILD, .ranks = RANKS};
        if (admitted) {
            const int child = dialer_finish(dialer, &hello, sizeof hello);
            scripted_skip(child, WIRE_RESULT, NULL);
            close(child);
        }
        dialer_close(dialer);
        free(dialer);
    }

    /* It claims to have missed that result, so that it need not fetch the second. */
    scripted_send(socket, WIRE_CONTRIBUTION, NULL, 0);
    scripted_skip(socket, WIRE_RESULT, NULL);
    cr_expect_eq(contribute(socket, CHILD, 2).parent, RESULT_TREE_ROOT);
    report(socket);
    finish_real_ranks(ranks, CHILD, socket);
}

Test(bootstrap_result_tree, a_job_whose_forwarders_find_no_port_gets_its_results_from_the_root)
{
    const muster_id id = new_id();
    struct unique_id taken;
    const int listener = scripted_listen(&taken);
    setenv("MUSTER_PORT_RANGE", phrase("%u-%u", taken.location.port, taken.location.port).text, 1);
    run_threads(&id, RANKS, LONG_TIMEOUT_NS, gather_twice);
    close(listener);
}
