/* Communicators on fake GPUs. */
#include "tests/engine/fake_cluster.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/error.h"
#include "common/exec/executor_status.h"
#include "engine/api/comm_query.h"

struct fake_cluster *cluster;

static fake_cluster_body *current_body;
static bool in_processes;
static struct executor_ops fake_executor;
static _Thread_local char *byte_to_corrupt;

static muster_status open_executor(struct executor **executor, muster_error *error)
{
    TRY(executor_cpu.open(executor, error));
    (*executor)->can_multicast = !cluster->old_kernels;
    return MUSTER_OK;
}

static void fake_stall(struct executor *executor, int gpu)
{
    const struct endpoint *endpoint = &executor->endpoint;
    for (uint32_t peer = 0; peer < endpoint->ranks; peer++)
        if (endpoint_link(endpoint, peer, TRAFFIC_COLLECTIVE)->sizes.channels > 0)
            endpoint_cursor(endpoint, peer, TRAFFIC_COLLECTIVE, 0)->entries_sent += gpu;
    *endpoint->halted = 1;
    executor_status_set_stall(executor->exec_status, &(struct stall){.peer = 1});
}

static struct switch_use use_of(const struct endpoint *endpoint, const struct work *work, int count)
{
    const struct scratch *scratch = &endpoint->scratch;
    const struct multicast_view *view = &work->multicast;
    if (!work->sliced.plan.multicast)
        return (struct switch_use){
            count, .input = fake_multicast_place(scratch->multicast, scratch->own,
                                                 scratch_offset(scratch, work->channels, 0))};
    return (struct switch_use){
        count, view->key,
        view->input ? fake_multicast_place(view->input, work->input, work->bytes) : 0,
        view->output ? fake_multicast_place(view->output, work->output, work->bytes) : 0};
}

/* The CPU executor does the switch's part with the peers' buffers, and uses no such address. */
static muster_status submit(struct executor *executor, const struct executor_batch *batch,
                            muster_error *error)
{
    const struct work *work = batch->works;
    if (batch->work_count == 0 ||
        !(work->sliced.plan.multicast ? work->multicast.key : work->sliced.plan.scratch_slots))
        return executor_cpu.submit(executor, batch, error);
    const int gpu = fake_driver.device->current();
    const bool last = gpu + 1 == cluster->topology.gpu_count;
    if (cluster->fault ==
        SWITCH_CRASHES) /* the others then wait for its first message, and touch nothing */
        return last ? FAIL(error, MUSTER_DEVICE, "an illegal memory access")
                    : executor_cpu.submit(executor, batch, error);
    cluster->uses[gpu] = use_of(&executor->endpoint, work, cluster->uses[gpu].count + 1);
    if (cluster->fault == SWITCH_MISROUTES && last)
        byte_to_corrupt = work->output + 2;
    if (cluster->fault == SWITCH_STALLS)
        fake_stall(executor, gpu);
    return executor_cpu.submit(executor, batch, error);
}

static enum executor_progress advance(struct executor *executor)
{
    const enum executor_progress progress = executor_cpu.advance(executor);
    if (progress == PROGRESS_DONE && byte_to_corrupt) {
        *byte_to_corrupt ^= 1;
        byte_to_corrupt = NULL;
    }
    return progress;
}

void fake_cluster_start(void)
{
    fake_executor = executor_cpu;
    fake_executor.open = open_executor;
    fake_executor.submit = submit;
    fake_executor.advance = advance;
    setenv("NCCL_PROTO", "Simple", 1); /* a GPU's LL slots are too large for the CPU executor */
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);

    cluster =
        mmap(NULL, sizeof *cluster, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(cluster != MAP_FAILED);
    cluster->gpus = fake_gpus_start();
    struct topology *topology = &cluster->topology;
    cluster->platform = (struct comm_platform){fake_driver.device, &fake_executor, &fake_driver,
                                               .topology = topology};
    topology->node_count = 1;
    for (int i = 0; i < FAKE_GPUS; i++) {
        topology->devices[i] = (struct pci_device){.kind = PCI_KIND_GPU, .parent = TOPOLOGY_NONE};
        snprintf(topology->devices[i].bus, BUS_ID_SIZE, "0000:%02x:00.0", i + 1);
        topology->gpus[i] = (struct gpu){i,
                                         .capability = 90,
                                         .links_known = true,
                                         .switch_links = 18,
                                         .nvlink_gbps = 25,
                                         .links_counted = true};
    }
}

void fake_cluster_stop(void)
{
    fake_gpus_stop();
    munmap(cluster, sizeof *cluster);
}

void fake_cluster_set_hosts(const char *hosts)
{
    fake_gpus_spread(cluster->gpus, hosts);
    for (int i = 0; i < FAKE_GPUS; i++)
        cluster->topology.gpus[i].fabric = (struct fabric_id){{[15] = 1}, 7};
}

static void run_rank(struct test_rank *self)
{
    muster_id own = {0};
    muster_id ids[FAKE_GPUS];
    if (self->rank == 0)
        own = new_id();
    CHECK_STATUS(self, bootstrap_all_gather(self->bootstrap, &own, sizeof own, ids, &self->error),
                 MUSTER_OK);
    if (in_processes)
        setenv("NCCL_HOSTID", (char[]){(char)('a' + cluster->gpus->gpus[self->rank].host), 0}, 1);

    const muster_config config = {sizeof config, self->rank, self->ranks, self->rank, 60};
    muster_comm *comm = NULL;
    CHECK_STATUS(self,
                 comm_create_on_platform(&cluster->platform, &comm, ids, &config, &self->error),
                 MUSTER_OK);
    (void)muster_comm_end(comm);
    fake_driver.device->select(self->rank, NULL);
    current_body(self, comm);
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    muster_comm_destroy(comm);
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
}

static void prepare(int ranks, fake_cluster_body *body, bool processes)
{
    cluster->topology.device_count = cluster->topology.gpu_count = ranks;
    memset(cluster->uses, 0, sizeof cluster->uses);
    current_body = body;
    in_processes = processes;
}

void fake_cluster_run_threads(int ranks, fake_cluster_body *body)
{
    prepare(ranks, body, false);
    const muster_id id = new_id();
    run_threads(&id, ranks, LONG_TIMEOUT_NS, run_rank);
    fake_gpus_check_idle();
}

void fake_cluster_run_processes(int ranks, fake_cluster_body *body)
{
    prepare(ranks, body, true);
    run_processes(ranks, LONG_TIMEOUT_NS, run_rank, NO_VICTIM);
    fake_gpus_check_idle();
}

void fake_cluster_read_notes(struct test_rank *self, const muster_comm *comm)
{
    const char *note = NULL;
    error_format(&self->error, "%s", "");
    for (int i = 0; (note = comm_query_nvls_note(comm, i)); i++)
        error_format(&self->error, "%s%s\n", self->error.text, note);
    for (int i = 0; (note = comm_query_note(comm, i)); i++)
        error_format(&self->error, "%s%s\n", self->error.text, note);
}

struct test_arena arena_open(struct test_rank *self, muster_comm *comm, bool legacy, size_t skipped)
{
    const struct ipc_memory any = ipc_memory_for(&fake_driver, false);
    void *memory = NULL;
    CHECK_STATUS(self,
                 legacy ? fake_driver.device->allocate(&memory, ARENA_BYTES, &self->error)
                        : any.ops->allocate(&any, &memory, ARENA_BYTES, &self->error),
                 MUSTER_OK);
    struct test_arena arena = {memory, legacy, NULL};
    CHECK_COMM(comm, muster_window_begin(comm, arena.memory + skipped, ARENA_BYTES - skipped,
                                         &arena.window));
    CHECK_COMM(comm, muster_window_end(arena.window));
    return arena;
}

void arena_close(struct test_arena *arena)
{
    const struct ipc_memory any = ipc_memory_for(&fake_driver, false);
    muster_window_destroy(arena->window);
    if (arena->legacy)
        fake_driver.device->release(arena->memory);
    else
        any.ops->release(&any, arena->memory);
}

const char *fake_cluster_collective(muster_comm *comm, enum operation operation, char *input,
                                    char *output)
{
    const size_t ranks = comm->ranks;
    const size_t shard = BUFFER_COUNT / ranks;
    const bool gathers = operation == OPERATION_ALL_GATHER;
    const bool scatters = operation == OPERATION_REDUCE_SCATTER;
    float *from = (float *)input;
    float *to = (float *)output;
    for (size_t i = 0; i < (gathers ? shard : shard * ranks); i++)
        from[i] = (float)((gathers ? comm->rank * shard : (size_t)comm->rank) + i);
    CHECK_COMM(comm, gathers    ? muster_all_gather(comm, from, to, shard * sizeof *to, NULL)
                     : scatters ? muster_reduce_scatter(comm, from, to, shard, MUSTER_FLOAT,
                                                        MUSTER_SUM, NULL, NULL)
                                : muster_all_reduce(comm, from, to, shard * ranks, MUSTER_FLOAT,
                                                    MUSTER_SUM, NULL, NULL));
    for (size_t i = 0; i < (scatters ? shard : shard * ranks); i++) {
        const size_t index = i + (scatters ? comm->rank * shard : 0);
        const size_t expected = gathers ? index : ranks * index + ranks * (ranks - 1) / 2;
        CHECK(to[i] == (float)expected);
    }
    return comm_query_last_method(comm);
}

const char *fake_cluster_all_reduce(struct test_rank *self, muster_comm *comm)
{
    struct test_arena arena = arena_open(self, comm, false, 0);
    const char *method =
        fake_cluster_collective(comm, OPERATION_ALL_REDUCE, arena.memory, arena.memory);
    arena_close(&arena);
    return method;
}
