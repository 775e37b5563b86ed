/* Loading the kernels, which may take a driver longer than the job's timeout. */
#include "common/error.h"
#include "tests/engine/fake_cluster.h"

TestSuite(load_kernels, .init = fake_cluster_start, .fini = fake_cluster_stop, .timeout = 120);

#define TIMEOUT_NS (2 * NS_PER_S)

static atomic_int loaded;

/* GPU 1 has to compile the kernels, and the others find them in their cache. */
static muster_status open_slowly(struct executor **executor, muster_error *error)
{
    if (fake_driver.device->current() == 1)
        clock_sleep(TIMEOUT_NS * 5 / 4);
    loaded++;
    return executor_cpu.open(executor, error);
}

static muster_status refuse(struct executor **executor, muster_error *error)
{
    (void)executor;
    return FAIL(error, MUSTER_DEVICE, "no kernel image");
}

static muster_status load_with(struct test_rank *self, __typeof__(refuse) *open,
                               atomic_uint *progress)
{
    struct executor_ops ops = executor_cpu;
    struct comm_platform platform = cluster->platform;
    ops.open = open;
    platform.executor_ops = &ops;
    return comm_create_load_kernels(&platform, self->rank, self->bootstrap, progress, &self->error);
}

static void load_slowly(struct test_rank *self)
{
    atomic_uint progress = 0;
    CHECK_STATUS(self, load_with(self, open_slowly, &progress), MUSTER_OK);
    CHECK(loaded == self->ranks && progress > 0);
}

Test(load_kernels, ranks_wait_beyond_their_timeout_for_a_gpu_that_compiles)
{
    const muster_id id = new_id();
    run_threads(&id, 3, TIMEOUT_NS, load_slowly);
}

static void fail_to_load(struct test_rank *self)
{
    atomic_uint progress = 0;
    CHECK_STATUS(self, load_with(self, refuse, &progress), MUSTER_DEVICE);
    CHECK_TEXT(self, "no kernel image");
}

Test(load_kernels, a_failure_keeps_its_cause)
{
    const muster_id id = new_id();
    run_threads(&id, 1, LONG_TIMEOUT_NS, fail_to_load);
}
