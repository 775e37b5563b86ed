/* Starting and testing NVLS. Ranks decide from the same facts, and all fall back together. */
#include "engine/init/nvls.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "engine/algorithms/nvls.h"
#include "engine/comm.h"
#include "engine/init/transport_facts.h"

#define REMEDY "look at the Fabric Manager and the NVSwitches, or set NCCL_NVLS_ENABLE=0"

/* What a rank knows of its own GPU. */
struct nvls_capability {
    bool multicast;
    bool kernels;
    bool switched;
    bool unswitched; /* both are false if its NVLinks are not known */
};

static struct nvls_capability own_capability(const muster_comm *comm)
{
    const int index = comm->host.gpu;
    const struct gpu *gpu = index == TOPOLOGY_NONE ? NULL : &comm->host.topology->gpus[index];
    const bool known = gpu && gpu->links_known;
    return (struct nvls_capability){
        comm->device.driver->has(GPU_HAS_MULTICAST), comm->device.executor->can_multicast,
        known && gpu->switch_links > 0, known && gpu->switch_links == 0};
}

static bool is_requested(const struct settings *settings)
{
    return settings->nvls == FEATURE_ON ||
           selection_ever_names(&settings->algorithms, ALGORITHM_NVLS) ||
           selection_ever_names(&settings->algorithms, ALGORITHM_NVLS_TREE);
}

static muster_status check_gpus(const muster_comm *comm, const struct nvls_capability *gpus,
                                muster_error *why)
{
    for (int rank = 0; rank < comm->ranks; rank++) {
        if (!gpus[rank].multicast)
            return FAIL(why, MUSTER_UNSUPPORTED,
                        "the driver offers rank %d no multicast, which needs a Hopper or later "
                        "GPU, NVSwitches and their Fabric Manager",
                        rank);
        if (gpus[rank].unswitched && comm->settings.nvls != FEATURE_ON)
            return FAIL(why, MUSTER_UNSUPPORTED, "rank %d has no NVLink to an NVSwitch", rank);
        if (!gpus[rank].kernels)
            return FAIL(why, MUSTER_UNSUPPORTED,
                        "the kernels of rank %d were built for GPUs before sm_90", rank);
    }
    return MUSTER_OK;
}

static muster_status check_links(const struct link_map *map, muster_error *why)
{
    const struct layout *layout = &map->layout;
    for (int rank = 0; rank < layout->ranks; rank++) {
        if (layout_local_ranks(layout, rank) == 1)
            return FAIL(why, MUSTER_UNSUPPORTED, "rank %d reaches all others by the network", rank);
        for (int i = layout->local_rank_of[rank] + 1; i < layout_local_ranks(layout, rank); i++) {
            const int peer = layout_local_peer(layout, rank, i);
            const enum p2p_type type = link_map_p2p_type(map, rank, peer);
            if (type != P2P_TYPE_NVLINK)
                return FAIL(why, MUSTER_UNSUPPORTED, "ranks %d and %d %s", rank, peer,
                            type == P2P_TYPE_SAME_GPU ? "share a GPU" : "do not use NVLink");
        }
    }
    return MUSTER_OK;
}

/* MUSTER_INVALID if a setting rules NVLS out. */
static muster_status check_job(const muster_comm *comm, const struct nvls_capability *gpus,
                               muster_error *why)
{
    if (comm->settings.nvls == FEATURE_OFF)
        return FAIL(why, MUSTER_INVALID, "NCCL_NVLS_ENABLE=0");
    TRY(check_links(&comm->link_map, why));
    TRY(check_gpus(comm, gpus, why));
    if (comm->link_map.layout.max_island_size == 2 && !is_requested(&comm->settings))
        return FAIL(why, MUSTER_UNSUPPORTED, "two ranks are faster without it");
    if (!methods_want_multicast(&comm->methods))
        return FAIL(why, MUSTER_INVALID,
                    "NCCL_ALGO, NCCL_PROTO or the topology leaves no use for it");
    return MUSTER_OK;
}

/* On hardware that never had NVLS, its absence needs no note. */
static bool is_expected(const muster_comm *comm, const struct nvls_capability *gpus)
{
    bool expected = is_requested(&comm->settings) || comm->settings.fault == FAULT_NVLS;
    for (int rank = 0; rank < comm->ranks; rank++)
        expected |= gpus[rank].switched || (gpus[rank].multicast && !gpus[rank].unswitched);
    return expected;
}

/* Collective; all ranks return the same status, and must call nvls_stop. */
static muster_status open_scratch(muster_comm *comm, muster_error *error)
{
    const struct methods *methods = &comm->methods;
    const struct ipc_memory ipc = window_ipc_memory(comm);
    struct scratch scratch = {.slots = methods->scratch_slots,
                              .slot_bytes = methods->scratch_slot_bytes};
    const size_t bytes = scratch_offset(&scratch, methods->model.scratch_channels, 0);
    muster_window *window = comm->nvls.scratch = calloc(1, sizeof *window);
    muster_status status = window ? MUSTER_OK : FAIL_MEMORY(error, "out of memory");
    if (window) {
        window->comm = comm;
        window->bytes = bytes;
        status = ipc.ops->allocate(&ipc, (void **)&window->memory, bytes, error);
    }
    const muster_status agreed = bootstrap_agree(comm->bootstrap, status, error);
    if (!window || agreed != MUSTER_OK)
        return agreed;
    TRY(window_map(window, error));
    if (comm->device.driver)
        TRY(window_bind(window, error));
    scratch.own = window->memory;
    scratch.multicast = multicast_address(&window->multicast, window->memory, bytes);
    scratch.of_rank = window->exchange.views;
    if (comm->device.driver && !scratch.multicast)
        status = FAIL(error, MUSTER_DEVICE, "the driver has bound only a part of the scratch");
    comm->device.executor->endpoint.scratch = scratch;
    return bootstrap_agree(comm->bootstrap, status, error);
}

void nvls_stop(muster_comm *comm)
{
    muster_window *window = comm->nvls.scratch;
    if (!window)
        return;
    const struct ipc_memory ipc = window_ipc_memory(comm);
    window_close(window);
    if (window->memory)
        ipc.ops->release(&ipc, window->memory);
    free(window);
    comm->nvls.scratch = NULL;
    comm->device.executor->endpoint.scratch = (struct scratch){0};
}

/*
 * The start-up test of NVLS. A multicast object that the driver has set up without complaint can
 * still be misrouted in the switches. So each island runs an all_reduce that passes through the
 * start of every slot of the scratch, and with that through every page.
 */
struct nvls_selftest {
    struct plan plan;
    float *values;
    char *on_device; /* the input, then the output, then the plan's image */
};

enum { SLICE_BYTES = 256 };

/* Never zero, so that every rank counts; and small enough for the sum to be exact in any order. */
static float pattern_value(int rank, size_t index)
{
    const uint64_t key = (uint64_t)rank << 32 | index;
    return (float)(1 + (key * UINT64_C(0x9e3779b97f4a7c15) >> 48));
}

static size_t chunk_bytes(const muster_comm *comm)
{
    return (size_t)comm->methods.model.scratch_channels * SLICE_BYTES;
}

static size_t buffer_bytes(const muster_comm *comm)
{
    return chunk_bytes(comm) * comm->methods.scratch_slots;
}

/* The output starts as zeros. */
static muster_status upload_test(struct nvls_selftest *test, muster_comm *comm, muster_error *error)
{
    const struct layout *layout = &comm->link_map.layout;
    struct plan_builder builder = {comm->rank, comm->ranks, .layout = layout};
    nvls_island_all_reduce(&builder, nvls_scratch_shape(layout));
    TRY(plan_finish(&builder, &test->plan, error));

    const size_t count = buffer_bytes(comm) / sizeof(float);
    const size_t bytes = 2 * buffer_bytes(comm) + plan_image_bytes(&test->plan);
    test->values = calloc(1, bytes);
    if (!test->values)
        return FAIL_MEMORY(error, "out of memory");
    for (size_t i = 0; i < count; i++)
        test->values[i] = pattern_value(comm->rank, i);
    if (comm->settings.fault == FAULT_NVLS && comm->settings.fault_rank == comm->rank)
        test->values[count - 1] = 0;
    memcpy(test->values + 2 * count, test->plan.image, plan_image_bytes(&test->plan));
    TRY(comm->device.ops->allocate((void **)&test->on_device, bytes, error));
    return comm_copy(comm, test->on_device, test->values, bytes, error);
}

/* Collective; all ranks return the same status. */
static muster_status open_test(struct nvls_selftest *test, muster_comm *comm, muster_error *error)
{
    TRY(open_scratch(comm, error));
    return bootstrap_agree(comm->bootstrap, upload_test(test, comm, error), error);
}

static struct work make_work(const struct nvls_selftest *test, const muster_comm *comm)
{
    struct work work = {.sliced = {test->plan, chunk_bytes(comm), .slice_bytes = SLICE_BYTES},
                        .input = test->on_device,
                        .output = test->on_device + buffer_bytes(comm),
                        .bytes = buffer_bytes(comm),
                        .channels = comm->methods.model.scratch_channels,
                        .operation = OPERATION_ALL_REDUCE,
                        .type = MUSTER_FLOAT,
                        .op = MUSTER_SUM,
                        .protocol = PROTOCOL_SIMPLE};
    work.sliced.plan.image = work.output + work.bytes;
    return work;
}

/* After a failure on any rank, the links must be reopened. */
static muster_status check_sums(struct nvls_selftest *test, muster_comm *comm, muster_error *error)
{
    const struct layout *layout = &comm->link_map.layout;
    const struct stall *stall = executor_status_stall(comm->device.executor->exec_status);
    if (stall)
        return FAIL(error, MUSTER_TIMEOUT, "it waited in vain for rank %u", stall->peer);
    const size_t bytes = buffer_bytes(comm);
    TRY(comm_copy(comm, test->values, test->on_device + bytes, bytes, error));
    for (size_t i = 0; i < bytes / sizeof(float); i++) {
        float sum = 0;
        for (int local_rank = 0; local_rank < layout_local_ranks(layout, comm->rank); local_rank++)
            sum += pattern_value(layout_local_peer(layout, comm->rank, local_rank), i);
        if (test->values[i] == sum)
            continue;
        const int owner =
            (int)(i * sizeof(float) / chunk_bytes(comm)) % nvls_scratch_shape(layout).width;
        return FAIL(error, MUSTER_DEVICE, "it got %.9g for %.9g in the shard of rank %d",
                    test->values[i], sum, layout_local_peer(layout, comm->rank, owner));
    }
    return MUSTER_OK;
}

static void close_test(struct nvls_selftest *test, const muster_comm *comm)
{
    comm->device.ops->release(test->on_device);
    free(test->values);
    plan_free(&test->plan);
}

static void fall_back(muster_comm *comm, enum fallback_kind kind, const muster_error *reason)
{
    struct nvls *nvls = &comm->nvls;
    nvls->failed = nvls->degraded = true;
    error_format(&nvls->note, "No NVLS: its %s failed on %s; " REMEDY,
                 kind == FALLBACK_NO_NVLS ? "set-up" : "pattern test", reason->text);
    nvls->failure = transport_facts_driver_failure(
        comm, run_fact_fault(kind, SOURCE_MUSTER, -1, nvls->note.text));
}

/* A fallback in which nothing has failed. The note must already say why. */
static struct run_fact fallback_fact(const muster_comm *comm, enum fact_source source)
{
    return run_fact_make(FACT_FALLBACK, FALLBACK_NO_NVLS, source, -1, "%s", comm->nvls.note.text);
}

/* Leaves `passed` set if the test is ready to run. */
static muster_status prepare_selftest(muster_comm *comm, struct nvls_selftest *test,
                                      muster_error *error)
{
    struct nvls *nvls = &comm->nvls;
    if (comm->ranks == 1 || nvls->failed) /* as it has in the parent */
        return MUSTER_OK;
    const struct nvls_capability own = own_capability(comm);
    struct nvls_capability gpus[comm->ranks];
    TRY(bootstrap_all_gather(comm->bootstrap, &own, sizeof own, gpus, error));
    muster_error reason;
    const muster_status fit = check_job(comm, gpus, &reason);
    const enum fact_source source = fit == MUSTER_INVALID ? SOURCE_SETTING : SOURCE_UNSUPPORTED;
    if (fit != MUSTER_OK && is_expected(comm, gpus)) {
        error_format(&nvls->note, "No NVLS: %s", reason.text);
        fact_list_add(&comm->facts, fallback_fact(comm, source));
    }
    if (fit != MUSTER_OK)
        return MUSTER_OK;
    (void)comm->device.driver->take_error();
    const muster_status status = open_test(test, comm, &reason);
    nvls->passed = status == MUSTER_OK;
    if (status == MUSTER_NO_MEMORY) { /* no fault of the hardware, so a child may try again */
        error_format(&nvls->note,
                     "No NVLS: GPU memory or the switches' multicast objects ran out on %s",
                     reason.text);
        transport_facts_driver_failure(comm, fallback_fact(comm, SOURCE_MUSTER));
    } else if (!nvls->passed) {
        fall_back(comm, FALLBACK_NO_NVLS, &reason);
    }
    return bootstrap_status(comm->bootstrap, error);
}

/* A bad multicast address ruins the GPU's context, and then nothing is left to fall back on. */
static muster_status run_selftest(muster_comm *comm, struct nvls_selftest *test,
                                  muster_error *error)
{
    muster_status status = MUSTER_OK;
    if (comm->nvls.passed) {
        const struct work work = make_work(test, comm);
        const struct executor_batch batch = {
            .works = &work, .work_count = 1, .stream = comm->device.stream};
        status = progress_run_selftest(comm, &batch, error);
    }
    comm->device.executor->endpoint.timeout_ns = comm->timeout_ns;
    if (status == MUSTER_OK)
        return MUSTER_OK;
    error_format(error, "the pattern test of NVLS: %s; " REMEDY, error->text);
    fact_list_add(&comm->facts,
                  run_fact_fault(FALLBACK_NVLS_TEST_FAILED, SOURCE_MUSTER, -1, error->text));
    return status;
}

static muster_status check_selftest(muster_comm *comm, struct nvls_selftest *test,
                                    muster_error *error)
{
    struct nvls *nvls = &comm->nvls;
    if (!test->values || !nvls->passed)
        return MUSTER_OK;
    muster_error reason;
    (void)comm->device.driver->take_error(); /* drops that of a first attempt */
    nvls->passed =
        bootstrap_agree(comm->bootstrap, check_sums(test, comm, &reason), &reason) == MUSTER_OK;
    TRY(bootstrap_status(comm->bootstrap, error));
    if (!nvls->passed) {
        fall_back(comm, FALLBACK_NVLS_TEST_FAILED, &reason);
        return transports_reopen(comm, error);
    }
    error_format(&nvls->note, "NVLS passed its pattern test");
    for (int rank = 0; rank < comm->ranks; rank++)
        transport_facts_add(&comm->facts, TRANSPORT_NVLS, rank);
    return MUSTER_OK;
}

/* The communicator's own ranks may be waiting for this rank elsewhere, so they are told first. */
static muster_status end_stage(muster_comm *comm, struct bootstrap *barrier_group,
                               muster_status status, muster_error *error)
{
    if (status != MUSTER_OK)
        async_error_raise(&comm->async_error, status, error->text);
    return bootstrap_agree(barrier_group, status, error);
}

/* The CPU executor emulates the switch, on request. There is nothing to test. */
static muster_status start_in_host_memory(muster_comm *comm, muster_error *error)
{
    if (comm->settings.fault == FAULT_NVLS)
        error_format(&comm->nvls.note, "No NVLS in host memory, so no fault is injected");
    comm->methods.multicast = methods_want_multicast(&comm->methods);
    return comm->methods.multicast ? open_scratch(comm, error) : MUSTER_OK;
}

muster_status nvls_await_others(muster_comm *comm, struct bootstrap *barrier_group,
                                muster_error *error)
{
    enum { STAGES = 3 }; /* the calls of end_stage in nvls_start */
    for (int stage = 0; stage < STAGES && comm->device.driver; stage++)
        TRY(end_stage(comm, barrier_group, MUSTER_OK, error));
    return MUSTER_OK;
}

muster_status nvls_start(muster_comm *comm, struct bootstrap *barrier_group, muster_error *error)
{
    if (!comm->device.driver)
        return start_in_host_memory(comm, error);
    struct nvls_selftest test = {0};
    muster_status status =
        end_stage(comm, barrier_group, prepare_selftest(comm, &test, error), error);
    if (status == MUSTER_OK)
        status = end_stage(comm, barrier_group, run_selftest(comm, &test, error), error);
    if (status != MUSTER_OK) {
        close_test(&test, comm);
        return status;
    }
    status = check_selftest(comm, &test, error);
    close_test(&test, comm);

    const struct nvls *nvls = &comm->nvls;
    comm->methods.multicast = nvls->passed;
    if (!nvls->passed)
        nvls_stop(comm);
    if (status == MUSTER_OK && nvls->note.text[0])
        log_line(&comm->log, nvls->failed ? LOG_WARN : LOG_INFO, "%s", nvls->note.text);
    return end_stage(comm, barrier_group, status, error);
}
