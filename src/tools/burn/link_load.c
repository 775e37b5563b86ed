/* The load on the links. */
#include "tools/burn/link_load.h"

#include "common/format.h"
#include "engine/api/comm_control.h"
#include "engine/api/comm_create.h"
#include "engine/api/comm_query.h"
#include "perf/run/gpu_assignment.h"

/* On NVLink, an all_reduce of this size lasts about as long as a GEMM. Its ranks divide a GPU's. */
#define GPU_BYTES (512 * MIB)
#define HOST_BYTES (256 * KIB)

static muster_status with_comm_error(const struct link_load *load, muster_status status,
                                     muster_error *error)
{
    return status == MUSTER_OK ? status
                               : FAIL(error, status, "links: %s", muster_comm_error(load->comm));
}

static muster_status connect_ranks(struct link_load *load, struct bootstrap *bootstrap,
                                   muster_error *error)
{
    const struct links_job *job = load->job;
    const muster_config config = {sizeof config, load->rank, job->ranks,
                                  job->rank_infos[load->rank].device, job->options.timeout_seconds};
    muster_id id = {0};
    if (load->rank == 0)
        TRY(bootstrap_create_id_with(&job->local, job->group.one_host, &id, error));
    TRY(bootstrap_broadcast_id(bootstrap, 0, &id, error));
    TRY(comm_create_load_kernels(NULL, config.device, bootstrap, &job->watchdog->progress, error));
    TRY(comm_create_with_settings(NULL, &job->settings, &job->local, &load->comm, &id, &config,
                                  error));
    load->abortable = load->comm;
    return with_comm_error(load, muster_comm_end(load->comm), error);
}

muster_status link_load_open(struct link_load *load, struct bootstrap *bootstrap,
                             muster_error *error)
{
    const struct links_job *job = load->job;
    const bool on_gpu = job->device != &device_host;
    const int sharing = gpu_assignment_max_ranks_on_device(job->rank_infos, job->ranks);
    load->bytes = on_gpu ? size_round_up(GPU_BYTES / (uint64_t)sharing, MIB) : HOST_BYTES;
    load->verifier = on_gpu ? &verifiable_cuda : &verifiable_host;
    TRY(load->verifier->open(&load->scratch, error));
    TRY(job->device->allocate(&load->input, load->bytes, error));
    TRY(job->device->allocate(&load->output, load->bytes, error));
    TRY(connect_ranks(load, bootstrap, error));
    comm_control_bind_thread(load->comm);
    return MUSTER_OK;
}

void link_load_close(struct link_load *load)
{
    if (!atomic_exchange(&load->abortable, NULL))
        return;
    muster_comm_destroy(load->comm);
    load->job->device->release(load->output);
    load->job->device->release(load->input);
    load->verifier->close(load->scratch);
}

void link_load_abort(struct link_load *load)
{
    muster_comm *comm = atomic_exchange(&load->abortable, NULL);
    if (comm)
        muster_comm_abort(comm);
}

muster_status link_load_begin(struct link_load *load, muster_error *error)
{
    const struct pattern pattern = {1,    load->result->checks, MUSTER_FLOAT, MUSTER_SUM,
                                    true, load->job->ranks,     false};
    const struct span input = {pattern, load->rank, 0, load->bytes / sizeof(float)};
    const struct span output = {pattern, SPAN_RESULT, 0, input.count};
    load->began_ns = clock_now();
    TRY(load->verifier->fill(load->input, &input, load->stream, error));
    TRY(with_comm_error(load,
                        muster_all_reduce(load->comm, load->input, load->output, input.count,
                                          MUSTER_FLOAT, MUSTER_SUM, NULL, load->stream),
                        error));
    return load->verifier->check(load->scratch, load->output, &output, load->stream, error);
}

/* The engine goes on without a link that fails, which then gets no load. */
static void note_fallback(const struct link_load *load)
{
    struct load_result *result = load->result;
    struct failover failover;
    if (comm_query_degraded(load->comm))
        SET_TEXT(result->reason, "a link or NVLS failed its first test, and the engine fell back");
    else if (comm_query_failover(load->comm, 0, &failover))
        SET_TEXT(result->reason, "a NIC failed, and the engine moved its traffic to another NIC");
    else
        return;
    result->state = LOAD_INCOMPLETE;
}

muster_status link_load_poll(struct link_load *load, double seconds, bool *is_done,
                             muster_error *error)
{
    const struct links_job *job = load->job;
    struct load_result *result = load->result;
    const uint64_t ns = clock_now() - load->began_ns;
    TRY(job->device->stream_query(load->stream, is_done, error));
    TRY(with_comm_error(load, muster_comm_status(load->comm), error));
    if (!*is_done)
        return ns > links_job_timeout(job)
                   ? FAIL(error, MUSTER_TIMEOUT, "links: the GPU did not finish an all_reduce")
                   : MUSTER_OK;
    const struct wrong_elements verdict = load->verifier->verdict(load->scratch);
    if (verdict.wrong > 0 && result->wrong == 0)
        result->first_wrong =
            (struct wrong_value){seconds, true, .offset = verdict.index * sizeof(float),
                                 .expected = verdict.expected, .found = verdict.found};
    result->wrong += verdict.wrong;
    result->checks++;
    result->work += 2.0 * (double)load->bytes * (job->ranks - 1) / job->ranks;
    result->seconds += (double)ns / NS_PER_S;
    note_fallback(load);
    return MUSTER_OK;
}
