/* Ranks that CUDA shows only their own GPUs. */
#include <stdlib.h>
#include <string.h>

#include "engine/api/comm_query.h"
#include "tests/engine/fake_cluster.h"

static void set_up(void)
{
    fake_cluster_start();
    for (int i = 0; i < FAKE_GPUS; i++)
        cluster->gpus->gpus[i].masked = true;
}

TestSuite(hidden_gpus, .init = set_up, .fini = fake_cluster_stop, .timeout = 300);

static void use_everything(struct test_rank *self, muster_comm *comm)
{
    CHECK(strcmp(fake_cluster_all_reduce(self, comm), "NVLS/zero-copy") == 0);
    CHECK(!comm->transports.proxy && !comm_query_degraded(comm));
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "All links use peer memory over NVLink");
}

Test(hidden_gpus, gpus_keep_nvlink_nvls_and_the_fabric)
{
    setenv("NCCL_ALGO", "NVLS", 1);
    cluster->gpus->gpus[1].masked = false;
    fake_cluster_run_processes(3, use_everything);
    fake_cluster_set_hosts("aabb");
    fake_cluster_run_processes(4, use_everything);
}

static const char *expected;

static void keep_the_note(struct test_rank *self, muster_comm *comm)
{
    CHECK_COMM(comm, muster_comm_status(comm));
    CHECK(!comm_query_degraded(comm) && !comm->link_map.hidden_peers);
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "All links use host shared memory, because %s", expected);
}

static void find_it_degraded(struct test_rank *self, muster_comm *comm)
{
    CHECK_COMM(comm, muster_comm_status(comm));
    bool recorded = false;
    struct fact_entry entry;
    for (int i = 0; fact_list_get(comm_query_facts(comm), i, &entry); i++)
        recorded |= entry.fact.degrades && entry.fact.subkind == FALLBACK_HIDDEN_GPU;
    CHECK(recorded && comm_query_degraded(comm) && !comm->link_map.hidden_peers);
    fake_cluster_read_notes(self, comm);
    CHECK_TEXT(self, "in place of NVLink, because a device cgroup hides the GPUs from each other "
                     "(give srun --gpu-bind=none or --gres-flags=allow-task-sharing");
}

Test(hidden_gpus, a_device_cgroup_that_keeps_ranks_off_nvlink_degrades_the_run)
{
    cluster->gpus->gpus[2].confined = true;
    fake_cluster_run_processes(3, find_it_degraded);
}

Test(hidden_gpus, nothing_is_tried_against_the_settings_or_without_nvlinks)
{
    cluster->gpus->gpus[1].confined = true;
    expected = "NCCL_P2P_DISABLE=1";
    setenv("NCCL_P2P_DISABLE", "1", 1);
    fake_cluster_run_processes(2, keep_the_note);
    unsetenv("NCCL_P2P_DISABLE");
    expected = "a rank cannot see";
    setenv("NCCL_P2P_LEVEL", "LOC", 1);
    fake_cluster_run_processes(2, keep_the_note);
    unsetenv("NCCL_P2P_LEVEL");
    cluster->topology.gpus[0].switch_links = cluster->topology.gpus[1].switch_links = 0;
    fake_cluster_run_processes(2, keep_the_note);
}

static void register_cuda_malloc(struct test_rank *self, muster_comm *parent)
{
    muster_comm *comm = NULL;
    CHECK_COMM(parent, muster_comm_split_begin(parent, 0, 0, &comm));
    CHECK_COMM(comm, muster_comm_end(comm));
    struct test_arena arena = arena_open(self, comm, true, 0);
    CHECK(strstr(fake_cluster_collective(comm, OPERATION_ALL_REDUCE, arena.memory, arena.memory),
                 expected));
    CHECK(!comm_query_degraded(comm));
    fake_cluster_read_notes(self, comm);
    CHECK(!strstr(self->error.text, "CUDA hides, so its data is staged: rank 1") ==
          !cluster->gpus->gpus[1].no_ipc);
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    arena_close(&arena);
    muster_comm_destroy(comm);
}

Test(hidden_gpus, a_window_from_cuda_malloc_is_staged_if_ipc_refuses_it)
{
    expected = "zero-copy";
    fake_cluster_run_processes(2, register_cuda_malloc);
    cluster->gpus->gpus[1].no_ipc = true;
    expected = "Simple";
    fake_cluster_run_processes(2, register_cuda_malloc);
}
