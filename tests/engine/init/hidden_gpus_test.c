/* Ranks that CUDA shows only their own GPUs. */
#include <stdlib.h>
#include <string.h>

#include "engine/api/inspect.h"
#include "tests/engine/rack.h"

static void set_up(void)
{
    rack_start();
    for (int i = 0; i < FAKE_GPUS; i++)
        rack->gpus->gpus[i].masked = true;
}

TestSuite(hidden, .init = set_up, .fini = rack_stop, .timeout = 300);

static void use_everything(struct seat *seat, muster_comm *comm)
{
    CHECK(strcmp(rack_all_reduce(seat, comm), "NVLS/zero-copy") == 0);
    CHECK(!comm->proxy && !inspect_degraded(comm));
    rack_read_notes(seat, comm);
    CHECK_TEXT(seat, "All links use peer memory over NVLink");
}

Test(hidden, gpus_keep_nvlink_nvls_and_the_fabric)
{
    setenv("NCCL_ALGO", "NVLS", 1);
    rack->gpus->gpus[1].masked = false;
    rack_run_processes(3, use_everything);
    rack_spread("aabb");
    rack_run_processes(4, use_everything);
}

static const char *expected;

static void keep_the_note(struct seat *seat, muster_comm *comm)
{
    CHECK_COMM(comm, muster_comm_status(comm));
    CHECK(!inspect_degraded(comm) && !comm->wiring.hidden_peers);
    rack_read_notes(seat, comm);
    CHECK_TEXT(seat, "All links use host shared memory, because %s", expected);
}

static void find_it_degraded(struct seat *seat, muster_comm *comm)
{
    CHECK_COMM(comm, muster_comm_status(comm));
    bool recorded = false;
    struct fact_entry entry;
    for (int i = 0; fact_list_get(inspect_facts(comm), i, &entry); i++)
        recorded |= entry.fact.degrades && entry.fact.subkind == FALLBACK_HIDDEN_GPU;
    CHECK(recorded && inspect_degraded(comm) && !comm->wiring.hidden_peers);
    rack_read_notes(seat, comm);
    CHECK_TEXT(seat, "in place of NVLink, because a device cgroup hides the GPUs from each other "
                     "(give srun --gpu-bind=none or --gres-flags=allow-task-sharing");
}

Test(hidden, a_device_cgroup_that_keeps_ranks_off_nvlink_degrades_the_run)
{
    rack->gpus->gpus[2].confined = true;
    rack_run_processes(3, find_it_degraded);
}

Test(hidden, nothing_is_tried_against_the_settings_or_without_nvlinks)
{
    rack->gpus->gpus[1].confined = true;
    expected = "NCCL_P2P_DISABLE=1";
    setenv("NCCL_P2P_DISABLE", "1", 1);
    rack_run_processes(2, keep_the_note);
    unsetenv("NCCL_P2P_DISABLE");
    expected = "a rank cannot see";
    setenv("NCCL_P2P_LEVEL", "LOC", 1);
    rack_run_processes(2, keep_the_note);
    unsetenv("NCCL_P2P_LEVEL");
    rack->topology.gpus[0].switch_links = rack->topology.gpus[1].switch_links = 0;
    rack_run_processes(2, keep_the_note);
}

static void register_cuda_malloc(struct seat *seat, muster_comm *parent)
{
    muster_comm *comm = NULL;
    CHECK_COMM(parent, muster_comm_split_begin(parent, 0, 0, &comm));
    CHECK_COMM(comm, muster_comm_end(comm));
    struct test_arena arena = arena_open(seat, comm, true, 0);
    CHECK(
        strstr(rack_collective(comm, OPERATION_ALL_REDUCE, arena.memory, arena.memory), expected));
    CHECK(!inspect_degraded(comm));
    rack_read_notes(seat, comm);
    CHECK(!strstr(seat->error.text, "CUDA hides, so its data is staged: rank 1") ==
          !rack->gpus->gpus[1].no_ipc);
    CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
    arena_close(&arena);
    muster_comm_destroy(comm);
}

Test(hidden, a_window_from_cuda_malloc_is_staged_if_ipc_refuses_it)
{
    expected = "zero-copy";
    rack_run_processes(2, register_cuda_malloc);
    rack->gpus->gpus[1].no_ipc = true;
    expected = "Simple";
    rack_run_processes(2, register_cuda_malloc);
}
