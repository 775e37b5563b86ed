/* Sharing GPU memory and binding it to multicast, over the fake driver. */
#include "transport/p2p/multicast.h"

#include <string.h>

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/p2p/fake_gpus.h"
#include "transport/p2p/ipc_exchange.h"

enum { RANKS = 3 };

static struct fake_gpus *gpus;
static bool fabric;

static void start(void)
{
    gpus = fake_gpus_start();
}

TestSuite(multicast, .init = start, .fini = fake_gpus_stop, .timeout = 120);

static char *allocate(struct test_rank *self, size_t bytes)
{
    const struct ipc_memory any = ipc_memory_for(&fake_driver, false);
    void *memory = NULL;
    fake_driver.device->select(self->rank, NULL);
    CHECK_STATUS(self, any.ops->allocate(&any, &memory, bytes, &self->error), MUSTER_OK);
    return memory;
}

static void release(char *memory)
{
    const struct ipc_memory any = ipc_memory_for(&fake_driver, false);
    any.ops->release(&any, memory);
}

static muster_status bind_all(struct test_rank *self, struct multicast *multicast,
                              const char *memory)
{
    const struct ipc_memory ipc = ipc_memory_for(&fake_driver, fabric);
    *multicast = (struct multicast){0};
    struct layout layout;
    layout_make(&layout, NULL, self->ranks);
    return multicast_open(multicast, self->bootstrap, &layout, &ipc, memory, &self->error);
}

static muster_status share_all(struct test_rank *self, struct ipc_exchange *exchange, char *memory)
{
    const struct ipc_memory ipc = ipc_memory_for(&fake_driver, fabric);
    bool with[FAKE_GPUS];
    for (int peer = 0; peer < self->ranks; peer++)
        with[peer] = peer != self->rank;
    *exchange = (struct ipc_exchange){0};
    return ipc_exchange_open(exchange, self->bootstrap, &ipc, memory, 1, with, &self->error);
}

static void check_all_equal(struct test_rank *self, uint64_t mine)
{
    uint64_t all[FAKE_GPUS];
    CHECK_STATUS(self, bootstrap_all_gather(self->bootstrap, &mine, sizeof mine, all, &self->error),
                 MUSTER_OK);
    for (int rank = 0; rank < self->ranks; rank++)
        CHECK(all[rank] == mine);
}

static void run(int ranks, rank_body *body)
{
    const muster_id id = new_id();
    run_threads(&id, ranks, LONG_TIMEOUT_NS, body);
    fake_gpus_check_idle();
}

static void run_forked(int ranks, rank_body *body)
{
    run_processes(ranks, LONG_TIMEOUT_NS, body, NO_VICTIM);
    fake_gpus_check_idle();
}

/* The last rank's allocation is the shortest, and none is a whole number of units. */
static void share_and_bind_uneven_memory(struct test_rank *self)
{
    const size_t shortest = 2 * FAKE_BINDING_UNIT;
    char *memory = allocate(self, (self->ranks - self->rank) * FAKE_BINDING_UNIT + 1);
    char *inside = memory + 1000 * (size_t)self->rank;
    *inside = (char)('a' + self->rank);
    struct ipc_exchange exchange;
    CHECK_STATUS(self, share_all(self, &exchange, inside), MUSTER_OK);
    for (int peer = 0; peer < self->ranks; peer++)
        CHECK(peer == self->rank || *exchange.views[peer] == 'a' + peer);

    struct multicast multicast;
    CHECK_STATUS(self, bind_all(self, &multicast, inside), MUSTER_OK);
    const char *address = multicast_address(&multicast, memory + 16, shortest - 16);
    CHECK((uintptr_t)address % FAKE_OBJECT_UNIT == 16);
    check_all_equal(self, fake_multicast_place(address, memory + 16, shortest - 16));
    CHECK(!multicast_address(&multicast, memory + 16, shortest - 15));
    CHECK(!multicast_address(&multicast, memory - 1, 1));

    release(memory); /* which a user may do first */
    ipc_exchange_close(&exchange);
    multicast_close(&multicast);
}

Test(multicast, eight_threads_bind_what_all_have)
{
    run(8, share_and_bind_uneven_memory);
    cr_assert_eq(gpus->objects_made, 1);
}

Test(multicast, eight_processes_bind_what_all_have)
{
    run_forked(8, share_and_bind_uneven_memory);
    cr_assert_eq(gpus->objects_made, 1);
}

Test(multicast, hosts_share_and_bind_by_fabric_handles)
{
    fabric = true;
    fake_gpus_spread(gpus, "aabbc");
    run_forked(5, share_and_bind_uneven_memory);
    cr_assert_eq(gpus->objects_made, 1);
}

/* Returns false once the victim's set-up has fewer calls than `call`. */
static bool fail_one_call(struct test_rank *self, char *memory, int victim, int call)
{
    struct fake_gpu *own = &gpus->gpus[self->rank];
    own->calls = 0;
    own->failed_call[0] = '\0';
    own->failing_call = self->rank == victim ? call : 0;
    struct ipc_exchange exchange;
    struct multicast multicast = {0};
    muster_status status = share_all(self, &exchange, memory);
    if (status == MUSTER_OK)
        status = bind_all(self, &multicast, memory);
    const bool failed = gpus->gpus[victim].failed_call[0];
    CHECK(failed == (status != MUSTER_OK) && failed == !multicast.address);
    if (failed)
        CHECK_TEXT(self, "rank %d: ", victim);
    check_all_equal(self, status);
    ipc_exchange_close(&exchange);
    multicast_close(&multicast);
    return failed;
}

static void fail_every_call(struct test_rank *self)
{
    char *memory = allocate(self, 1);
    for (int victim = 0; victim < self->ranks; victim++) {
        int call = 1;
        while (fail_one_call(self, memory, victim, call))
            call++;

        /* Two calls to offer and four for each peer; nine to bind, and one more for the creator. */
        CHECK(call - 1 == 2 + 4 * (self->ranks - 1) + 9 + (victim == 0));
    }
    release(memory);
}

Test(multicast, threads_agree_whichever_call_fails)
{
    run(RANKS, fail_every_call);
}

Test(multicast, processes_agree_whichever_call_fails)
{
    run_forked(RANKS, fail_every_call);
}

Test(multicast, hosts_agree_whichever_call_fails)
{
    fabric = true;
    fake_gpus_spread(gpus, "aab");
    run(RANKS, fail_every_call);
}

static void leave_before_joining(struct test_rank *self)
{
    char *memory = allocate(self, 1);
    struct multicast multicast;
    if (self->rank == 1) {
        bootstrap_fail(self->bootstrap, MUSTER_ABORTED, "gone");
    } else {
        CHECK_STATUS(self, bind_all(self, &multicast, memory), MUSTER_PEER);
        CHECK_TEXT(self, "rank 1: gone");
    }
    release(memory);
}

Test(multicast, nobody_waits_in_the_driver_for_a_rank_that_has_gone)
{
    run(RANKS, leave_before_joining);
}

static void use_up_the_switch(struct test_rank *self)
{
    char *memory = allocate(self, 1);
    struct multicast first;
    struct multicast second;
    CHECK_STATUS(self, bind_all(self, &first, memory), MUSTER_OK);
    CHECK_STATUS(self, bind_all(self, &second, memory), MUSTER_NO_MEMORY);
    multicast_close(&first);
    CHECK_STATUS(self, bind_all(self, &second, memory), MUSTER_OK);
    multicast_close(&second);
    release(memory);
}

Test(multicast, an_object_that_is_closed_makes_room_for_another)
{
    gpus->max_objects = 1;
    run(RANKS, use_up_the_switch);
}

static void offer_cuda_malloc(struct test_rank *self)
{
    void *memory = NULL;
    fake_driver.device->select(self->rank, NULL);
    fake_driver.device->allocate(&memory, FAKE_OBJECT_UNIT, NULL);
    *(int *)memory = self->rank;
    struct ipc_exchange exchange;
    struct multicast multicast;
    CHECK_STATUS(self, share_all(self, &exchange, memory), fabric ? MUSTER_UNSUPPORTED : MUSTER_OK);
    const int next = (self->rank + 1) % self->ranks;
    CHECK(fabric || *(int *)exchange.views[next] == next);
    CHECK_STATUS(self, bind_all(self, &multicast, memory), MUSTER_UNSUPPORTED);
    CHECK_TEXT(self, "cudaMalloc");
    ipc_exchange_close(&exchange);
    fake_driver.device->release(memory);
}

Test(multicast, memory_from_cuda_malloc_is_shared_on_its_host_and_never_bound)
{
    run(RANKS, offer_cuda_malloc);
    run_forked(RANKS, offer_cuda_malloc);
    fabric = true;
    fake_gpus_spread(gpus, "aab");
    run(RANKS, offer_cuda_malloc);
    cr_assert_eq(gpus->objects_made, 0);
}

/* Whether it can be exported as a fabric handle; it always can as a descriptor. */
static bool allocation_has_fabric_handle(size_t expected_bytes)
{
    struct test_rank self = {0};
    char *memory = allocate(&self, 1);
    const struct ipc_memory far = ipc_memory_for(&fake_driver, true);
    struct ipc_handle handle;
    memset(memory, 1, expected_bytes);
    const muster_status status = far.ops->export(&far, memory, &handle, NULL);
    cr_assert(status == MUSTER_OK || status == MUSTER_UNSUPPORTED);
    cr_assert_eq(handle.bytes, expected_bytes);
    release(memory);
    fake_gpus_check_idle();
    return status == MUSTER_OK;
}

Test(multicast, memory_gets_what_its_machine_has)
{
    struct fake_gpu *gpu = &gpus->gpus[0];
    cr_assert_not(allocation_has_fabric_handle(FAKE_BINDING_UNIT));
    gpu->imex_channel = true;
    cr_assert(allocation_has_fabric_handle(FAKE_BINDING_UNIT));

    gpu->calls = 0;
    gpu->failing_call = 3;
    cr_assert_not(allocation_has_fabric_handle(FAKE_BINDING_UNIT));
    cr_assert_str_eq(gpu->failed_call, "create");

    *gpu = (struct fake_gpu){0};
    cr_assert_not(allocation_has_fabric_handle(FAKE_MEMORY_UNIT));
}

/* The last host cannot export its memory if it lacks the channel, nor import without the daemon. */
static void share_where_imex_works(struct test_rank *self)
{
    const struct ipc_memory ipc = ipc_memory_for(&fake_driver, true);
    const int last = self->ranks - 1;
    struct ipc_exchange exchange = {0};
    muster_error failures[FAKE_GPUS] = {0};
    bool with[FAKE_GPUS];
    for (int peer = 0; peer < self->ranks; peer++)
        with[peer] = peer != self->rank;
    char *memory = allocate(self, 1);
    *memory = (char)(1 + self->rank);
    CHECK_STATUS(self,
                 ipc_exchange_open_each(&exchange, self->bootstrap, &ipc, memory, 1, with, failures,
                                        &self->error),
                 MUSTER_OK);
    if (self->rank == last)
        CHECK(!exchange.views[0] && *failures[0].text &&
              !*failures[last].text == gpus->gpus[last].imex_channel);
    else
        CHECK(*exchange.views[!self->rank] == 1 + !self->rank && !*failures[!self->rank].text &&
              !*failures[self->rank].text);
    ipc_exchange_close(&exchange);
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    release(memory);
}

Test(multicast, a_host_without_imex_loses_only_its_own_mappings_in_a_lenient_exchange)
{
    fake_gpus_spread(gpus, "abc");
    gpus->gpus[RANKS - 1].imex_daemon = false;
    run_processes(RANKS, LONG_TIMEOUT_NS, share_where_imex_works, NO_VICTIM);
    gpus->gpus[RANKS - 1].imex_channel = false;
    run_processes(RANKS, LONG_TIMEOUT_NS, share_where_imex_works, NO_VICTIM);
    fake_gpus_check_idle();
}
