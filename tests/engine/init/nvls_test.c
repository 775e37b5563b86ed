/* NVLS in the engine, on fake GPUs: when it is used, when not, and what is said. */
#include <stdlib.h>
#include <string.h>

#include "engine/api/comm_create.h"
#include "engine/api/comm_query.h"
#include "tests/engine/fake_cluster.h"

TestSuite(nvls, .init = fake_cluster_start, .fini = fake_cluster_stop, .timeout = 300);

static bool is_nvls(const char *method)
{
    return strcmp(method, "NVLS/zero-copy") == 0;
}

static bool is_on_scratch(const char *method)
{
    return strcmp(method, "NVLS/Simple") == 0;
}

static bool is_zero_copy(const char *method)
{
    return strcmp(method, "two-shot/zero-copy") == 0;
}

/* Whether the last work would have gone through the switch, which it must only at equal places. */
static bool keys_agree(struct test_rank *self)
{
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    bool all = true;
    const struct switch_use *own = &cluster->uses[self->rank];
    for (const struct switch_use *use = cluster->uses; use < cluster->uses + self->ranks; use++) {
        CHECK((use->key == own->key) == (use->input == own->input && use->output == own->output));
        all &= use->key == own->key && use->count == own->count;
    }
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    return all;
}

static void reduce_in_the_switch(struct test_rank *self, muster_comm *comm)
{
    CHECK(cluster->uses[self->rank].count == 1 && keys_agree(self));
    CHECK(is_nvls(fake_cluster_all_reduce(self, comm)));
    CHECK(cluster->uses[self->rank].count == 2 && keys_agree(self));
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "NVLS passed its pattern test");
    CHECK(!comm_query_nvls_note(comm, 1) && !comm_query_degraded(comm));
}

Test(nvls, is_chosen_by_eight_threads_and_by_eight_processes)
{
    fake_cluster_run_processes(8, reduce_in_the_switch);
    fake_cluster_run_threads(8, reduce_in_the_switch);
    cr_assert_eq(cluster->gpus->objects_made, 4);
}

Test(nvls, is_tried_on_request_and_where_the_links_are_not_known)
{
    setenv("NCCL_ALGO", "NVLS", 1);
    fake_cluster_run_threads(2, reduce_in_the_switch);
    cluster->topology.gpus[1].switch_links = 0;
    cluster->topology.gpus[1].links_known = cluster->topology.gpus[1].links_counted = false;
    fake_cluster_run_threads(3, reduce_in_the_switch);
}

static void move_buffers_about(struct test_rank *self, muster_comm *comm)
{
    struct test_arena one = arena_open(self, comm, false, 0);
    struct test_arena other = arena_open(self, comm, false, 0);
    char *low = one.memory;
    char *high = one.memory + ARENA_BYTES / 2;
    const size_t own = 16 * (size_t)self->rank;
    const size_t shard = self->rank * (BUFFER_COUNT * sizeof(float) / self->ranks);
    const struct {
        enum operation operation;
        char *input, *output;
        bool through_switch;
    } cases[] = {
        {OPERATION_ALL_REDUCE, low, other.memory + 48, true},
        {OPERATION_ALL_REDUCE, low + own, high, false},
        {OPERATION_ALL_REDUCE, low, high + own, false},
        {OPERATION_ALL_REDUCE, high, self->rank ? low : other.memory, false},
        {OPERATION_ALL_REDUCE, self->rank ? low : high, self->rank ? high : low, false},
        {OPERATION_ALL_GATHER, low + own, high, true},
        {OPERATION_ALL_GATHER, high + shard, high, true},
        {OPERATION_ALL_GATHER, low, high + own, false},
        {OPERATION_REDUCE_SCATTER, low, high + own, true},
        {OPERATION_REDUCE_SCATTER, low, low + shard, true},
        {OPERATION_REDUCE_SCATTER, low + own, high, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        CHECK(is_nvls(
            fake_cluster_collective(comm, cases[i].operation, cases[i].input, cases[i].output)));
        CHECK(cluster->uses[self->rank].count == (int)i + 2);
        CHECK(keys_agree(self) == cases[i].through_switch);
    }
    arena_close(&one);
    arena_close(&other);
}

Test(nvls, keys_are_equal_exactly_where_the_places_are)
{
    setenv("NCCL_ALGO", "NVLS", 1);
    fake_cluster_run_threads(3, move_buffers_about);
}

/* What the next body must find. */
static const char *expected_note;
static bool expected_degraded;

static void require_no_nvls(struct test_rank *self, muster_comm *comm)
{
    const int uses = cluster->uses[self->rank].count;
    CHECK(!is_nvls(fake_cluster_all_reduce(self, comm)) && cluster->uses[self->rank].count == uses);
    CHECK(comm_query_degraded(comm) == expected_degraded);
    fake_cluster_read_notes(self, comm);
    if (expected_note)
        CHECK_TEXT(self, "No NVLS: %s", expected_note);
    else
        CHECK(!comm_query_nvls_note(comm, 0));
    CHECK(!expected_degraded || strstr(self->error.text, "Fabric Manager"));
}

static void expect_none(int ranks, const char *note)
{
    expected_note = note;
    fake_cluster_run_threads(ranks, require_no_nvls);
}

static void expect_none_with(const char *variable, const char *value, const char *note)
{
    setenv(variable, value, 1);
    expect_none(3, note);
    unsetenv(variable);
}

Test(nvls, a_switched_server_says_why_it_runs_without)
{
    expect_none(2, "two ranks are faster without it");
    expect_none_with("NCCL_NVLS_ENABLE", "0", "NCCL_NVLS_ENABLE=0");
    expect_none_with("NCCL_ALGO", "Ring", "NCCL_ALGO, NCCL_PROTO or the topology");
    expect_none_with("NCCL_P2P_DISABLE", "1", "ranks 0 and 1 do not use NVLink");
    cluster->old_kernels = true;
    expect_none(3, "the kernels of rank 0 were built for GPUs before sm_90");
    cluster->old_kernels = false;
    cluster->gpus->gpus[2].multicast = false;
    expect_none(3, "the driver offers rank 2 no multicast");
    cr_assert_eq(cluster->gpus->objects_made, 0);
}

Test(nvls, hardware_that_never_had_it_says_nothing_unless_asked)
{
    expect_none(1, NULL);
    for (int i = 0; i < 3; i++) {
        cluster->topology.gpus[i].switch_links = 0;
        memset(cluster->topology.gpus[i].peer_links, 6, 3);
    }
    expect_none(3, NULL);
    for (int i = 0; i < 3; i++)
        cluster->gpus->gpus[i].multicast = false;
    expect_none_with("NCCL_NVLS_ENABLE", "1", "the driver offers rank 0 no multicast");
    cr_assert_eq(cluster->gpus->objects_made, 0);
}

Test(nvls, all_fall_back_when_it_fails_on_one_rank)
{
    expected_degraded = true;
    expect_none_with("MUSTER_FAULT", "nvls:1", "its pattern test failed on rank 0: it got ");
    cluster->fault = SWITCH_MISROUTES;
    expect_none(3, "its pattern test failed on rank 2: it got ");
    cluster->fault = SWITCH_STALLS;
    expect_none(3, "its pattern test failed on rank 0: it waited in vain for rank 1");
    cluster->gpus->gpus[1].fabric_manager = false;
    expect_none(3, "its set-up failed on rank 1: cannot bind memory");
}

Test(nvls, a_fabric_that_is_not_ready_gets_one_more_chance)
{
    cluster->gpus->gpus[1].unready_binds = 1;
    fake_cluster_run_threads(8, reduce_in_the_switch);
    cr_assert_eq(cluster->gpus->objects_made, 3);
    cluster->gpus->gpus[1].unready_binds = 2;
    expected_degraded = true;
    expect_none(3, "its set-up failed on rank 1: cannot bind memory: system not yet");
}

static void use_odd_buffers(struct test_rank *self, muster_comm *comm)
{
    struct test_arena arena = arena_open(self, comm, false, 0);
    char *low = arena.memory;
    char *high = arena.memory + ARENA_BYTES / 2;
    CHECK(is_on_scratch(fake_cluster_collective(comm, OPERATION_ALL_REDUCE, low + 4, high)));
    CHECK(is_on_scratch(fake_cluster_collective(comm, OPERATION_ALL_GATHER, low, high + 8)));
    CHECK(cluster->uses[self->rank].count == 1);
    arena_close(&arena);
}

Test(nvls, misaligned_buffers_pass_through_scratch)
{
    setenv("NCCL_ALGO", "NVLS", 1);
    fake_cluster_run_threads(3, use_odd_buffers);
}

static void find_it_failed(struct test_rank *self, muster_comm *comm)
{
    CHECK(muster_comm_status(comm) == (self->rank == 2 ? MUSTER_DEVICE : MUSTER_PEER));
    CHECK(strstr(muster_comm_error(comm), "the pattern test of NVLS: an illegal memory access"));
    CHECK(strstr(muster_comm_error(comm), "NCCL_NVLS_ENABLE=0"));
}

Test(nvls, a_test_that_ruins_a_gpu_fails_the_job_and_names_the_way_out)
{
    cluster->fault = SWITCH_CRASHES;
    fake_cluster_run_threads(3, find_it_failed);
}

static void be_refused(struct test_rank *self, muster_comm *comm)
{
    (void)self;
    float value = 1;
    CHECK(muster_all_reduce(comm, &value, &value, 1, MUSTER_FLOAT, MUSTER_SUM, NULL, NULL) ==
          MUSTER_DEVICE);
    CHECK(strstr(muster_comm_error(comm), "only NVLS. No NVLS: its set-up failed on rank 1"));
}

Test(nvls, a_job_that_allows_nothing_else_is_told_of_the_fault)
{
    setenv("NCCL_ALGO", "NVLS", 1);
    cluster->gpus->gpus[1].fabric_manager = false;
    fake_cluster_run_threads(3, be_refused);
}

static int victim;

/* Calls before those of NVLS belong to the links, without which there is no job. */
static void survive_or_fail_together(struct test_rank *self, muster_comm *comm)
{
    const bool lives = muster_comm_status(comm) == MUSTER_OK;
    const uint8_t own = lives ? 1 + comm_query_degraded(comm) + 2 * comm->methods.multicast : 0;
    uint8_t all[FAKE_GPUS];
    CHECK_STATUS(self, bootstrap_all_gather(self->bootstrap, &own, 1, all, &self->error),
                 MUSTER_OK);
    CHECK(all[0] == own && own != 1 && own != 4);
    fake_cluster_read_notes(self, comm);
    if (own == 2)
        CHECK_TEXT(self, "No NVLS: its set-up failed on rank %d: ", victim);
    if (self->rank == victim)
        expected_degraded = own == 2;
    int value = 1;
    if (lives)
        CHECK_COMM(
            comm, muster_all_reduce(comm, &value, &value, 1, MUSTER_INT32, MUSTER_SUM, NULL, NULL));
    CHECK(value == (lives ? self->ranks : 1));
}

/* Each round has a cluster of its own, so a leak shows in the round that made it. */
static bool fail_call(int call)
{
    fake_cluster_stop();
    fake_cluster_start();
    cluster->gpus->gpus[victim].failing_call = call;
    fake_cluster_run_threads(3, survive_or_fail_together);
    return cluster->gpus->gpus[victim].failed_call[0];
}

Test(nvls, ranks_agree_whichever_call_of_the_start_up_fails)
{
    for (victim = 0; victim < 2; victim++) {
        int fallbacks = 0;
        for (int call = 1; fail_call(call); call++)
            fallbacks += expected_degraded;

        /* Five calls to allocate, ten to map the peers, nine to bind, and one more to create. */
        cr_assert_eq(fallbacks, 24 + (victim == 0));
    }
}

static void register_what_cannot_be_bound(struct test_rank *self, muster_comm *comm)
{
    struct test_arena odd = arena_open(self, comm, self->rank == 1, 0);
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "A window is not bound to NVLS: rank 1: memory from cudaMalloc");
    CHECK(comm->methods.windows_unbound);
    CHECK(
        is_zero_copy(fake_cluster_collective(comm, OPERATION_ALL_REDUCE, odd.memory, odd.memory)));

    struct test_arena good = arena_open(self, comm, false, 0);
    CHECK(is_nvls(fake_cluster_collective(comm, OPERATION_ALL_REDUCE, good.memory, good.memory)));
    CHECK(is_on_scratch(
        fake_cluster_collective(comm, OPERATION_ALL_REDUCE, good.memory, odd.memory)));
    CHECK(cluster->uses[self->rank].count == 2 && !comm_query_degraded(comm));
    arena_close(&good);
    CHECK(comm->methods.windows_unbound);
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    arena_close(&odd);
}

Test(nvls, a_window_from_cuda_malloc_gets_the_best_of_the_other_methods)
{
    fake_cluster_run_threads(6, register_what_cannot_be_bound);
}

static void register_a_second_window(struct test_rank *self, muster_comm *comm)
{
    struct test_arena first = arena_open(self, comm, false, 0);
    cluster->gpus->gpus[self->rank].fabric_manager = !expected_degraded || self->rank != 2;
    CHECK(is_on_scratch(fake_cluster_all_reduce(self, comm)));
    CHECK(is_nvls(fake_cluster_collective(comm, OPERATION_ALL_REDUCE, first.memory, first.memory)));
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "%s", expected_note);
    CHECK(comm_query_degraded(comm) == expected_degraded);
    arena_close(&first);
}

Test(nvls, a_full_switch_is_no_fault_but_a_failing_one_is)
{
    setenv("NCCL_ALGO", "NVLS", 1);
    cluster->gpus->max_objects = 2;
    expected_note = "the switches may have no multicast object left";
    fake_cluster_run_threads(3, register_a_second_window);
    cluster->gpus->max_objects = 3;
    expected_note = "A window is not bound to NVLS: rank 2: cannot bind memory";
    expected_degraded = true;
    fake_cluster_run_threads(3, register_a_second_window);
}

static void register_from_inside(struct test_rank *self, muster_comm *comm)
{
    struct test_arena arena = arena_open(self, comm, false, 1001 * (size_t)self->rank);
    char *buffer = arena.memory + FAKE_BINDING_UNIT + 16;
    CHECK(is_nvls(fake_cluster_collective(comm, OPERATION_ALL_REDUCE, buffer, buffer)));
    CHECK(cluster->uses[self->rank].count == 2 && keys_agree(self));
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "A window starts at different offsets");
    arena_close(&arena);
}

Test(nvls, windows_may_start_anywhere_in_their_allocations)
{
    setenv("NCCL_ALGO", "NVLS", 1);
    fake_cluster_run_threads(3, register_from_inside);
}

static const char *all_reduce_plain(muster_comm *comm)
{
    char *memory = malloc(ARENA_BYTES);
    const char *method = fake_cluster_collective(comm, OPERATION_ALL_REDUCE, memory, memory);
    free(memory);
    return method;
}

static void reduce_plain_buffers(struct test_rank *self, muster_comm *comm)
{
    const struct scratch *scratch = &comm->device.executor->endpoint.scratch;
    CHECK(scratch->own == comm->nvls.scratch->memory && scratch->slots == 16);
    CHECK(is_on_scratch(all_reduce_plain(comm)));
    CHECK(cluster->uses[self->rank].count == 2 && keys_agree(self));
}

Test(nvls, serves_plain_buffers_through_the_scratch_that_it_has_tested)
{
    fake_cluster_run_threads(8, reduce_plain_buffers);
    cr_assert_eq(cluster->gpus->objects_made, 1);
}

static void reduce_across_hosts(struct test_rank *self, muster_comm *comm)
{
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "NVLS passed its pattern test");
    CHECK(!strcmp(all_reduce_plain(comm), "NVLSTree/Simple"));
    CHECK(!strcmp(fake_cluster_all_reduce(self, comm), "NVLSTree/zero-copy"));
    CHECK(cluster->uses[self->rank].count == 3 && !comm_query_degraded(comm));

    /* One host's buffers lie at different places, so it alone falls back to scratch. */
    struct test_arena arena = arena_open(self, comm, false, 0);
    char *buffer = arena.memory + (self->rank == self->ranks - 1 ? 16 : 0);
    fake_cluster_collective(comm, OPERATION_ALL_REDUCE, buffer, buffer);
    arena_close(&arena);
}

Test(nvls, each_host_of_a_job_has_its_own_objects_whatever_its_size)
{
    setenv("NCCL_ALGO", "NVLSTree", 1);
    fake_gpus_spread(cluster->gpus, "abaaba");
    fake_cluster_run_processes(6, reduce_across_hosts);
    cr_assert_eq(cluster->gpus->objects_made, 2 * 3);
}

static void cross_hosts_without_nvls(struct test_rank *self, muster_comm *comm)
{
    require_no_nvls(self, comm);
    CHECK(!comm->nvls.scratch && !strcmp(all_reduce_plain(comm), "hierarchical/Simple"));
    CHECK(!strcmp(fake_cluster_all_reduce(self, comm), "hierarchical/zero-copy"));
}

static void expect_none_across(const char *hosts, const char *note)
{
    expected_note = note;
    fake_gpus_spread(cluster->gpus, hosts);
    fake_cluster_run_processes((int)strlen(hosts), cross_hosts_without_nvls);
}

Test(nvls, all_hosts_run_without_it_if_one_lacks_it_or_fails)
{
    setenv("NCCL_ALGO", "NVLSTree,hierarchical", 1);
    expect_none_across("aaab", "rank 3 reaches all others by the network");
    expected_degraded = true;
    cluster->fault = SWITCH_MISROUTES;
    expect_none_across("aabb", "its pattern test failed on rank 3: it got ");
    cluster->gpus->gpus[2].fabric_manager = false;
    expect_none_across("aabb", "its set-up failed on rank 2: cannot bind memory");
}

/* Ranks 0 to 2 form one group, and the rest another. */
static muster_comm *split(struct test_rank *self, muster_comm *comm)
{
    muster_comm *child = NULL;
    CHECK_COMM(comm, muster_comm_split_begin(comm, self->rank >= 3, 0, &child));
    CHECK_COMM(child, muster_comm_end(child));
    return child;
}

static void split_by_host(struct test_rank *self, muster_comm *comm)
{
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "NVLS passed");
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    cluster->fault = SWITCH_MISROUTES;
    muster_comm *child = split(self, comm);
    const bool sound = self->rank < 3;
    fake_cluster_read_notes(self, child);
    CHECK_TEXT(self, "%s", sound ? "NVLS passed" : "its pattern test failed on rank 2");
    CHECK(comm_query_degraded(child) == !sound && !comm_query_degraded(comm));
    CHECK(!sound || is_nvls(fake_cluster_all_reduce(self, child)));
    muster_comm_destroy(child);
}

Test(nvls, the_groups_of_a_split_each_take_their_own_test)
{
    setenv("NCCL_ALGO", "NVLS", 1);
    fake_gpus_spread(cluster->gpus, "aaabbb");
    fake_cluster_run_processes(6, split_by_host);
}

static void split_without_rank_1(struct test_rank *self, muster_comm *comm)
{
    muster_comm *child = NULL;
    CHECK_COMM(comm, comm_create_split(comm, self->rank == 1 ? NULL : &(int){0}, 0, NULL, &child));
    CHECK_COMM(child, muster_comm_end(child));
    CHECK(self->rank == 1 || is_nvls(fake_cluster_all_reduce(self, child)));
    muster_comm_destroy(child);
    CHECK(is_nvls(fake_cluster_all_reduce(self, comm)));
}

Test(nvls, a_rank_without_a_colour_stays_in_step_with_the_test_of_the_others)
{
    setenv("NCCL_ALGO", "NVLS", 1);
    fake_cluster_run_threads(4, split_without_rank_1);
}

static void split_after_a_failure(struct test_rank *self, muster_comm *comm)
{
    muster_comm *child = split(self, comm);
    require_no_nvls(self, child);
    muster_comm_destroy(child);
}

Test(nvls, a_child_does_not_trust_what_failed_its_parent)
{
    cluster->fault = SWITCH_MISROUTES;
    expected_note = "its pattern test failed on rank 3";
    expected_degraded = true;
    fake_cluster_run_threads(4, split_after_a_failure);
    cr_assert_eq(cluster->gpus->objects_made, 1);
}

static void split_when_there_is_room(struct test_rank *self, muster_comm *comm)
{
    require_no_nvls(self, comm);
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    if (self->rank == 0)
        cluster->gpus->max_objects = 1;
    muster_comm *child = split(self, comm);
    CHECK(child->nvls.passed == (self->rank < 3) && !comm_query_degraded(child));
    muster_comm_destroy(child);
}

Test(nvls, a_switch_that_is_full_at_the_start_degrades_neither_job_nor_child)
{
    cluster->gpus->max_objects = 0;
    expected_note = "GPU memory or the switches' multicast objects ran out on rank 0";
    fake_cluster_run_threads(4, split_when_there_is_room);
}
