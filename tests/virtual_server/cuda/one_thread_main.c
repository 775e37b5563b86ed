/*
 * One thread drives all GPUs through NCCL's interface, as many programs do. A GPU that is not the
 * rank's own is current during each call, and no call may change the current GPU.
 */
#include <cuda_runtime_api.h>

#include "muster.h"
#include "nccl/api.h"
#include "tests/support/check.h"
#include "tests/virtual_server/profile.h"

enum { LARGE = 8 << 20, SMALL = 64, BYTES = 2 * LARGE * (int)sizeof(float) };

#define CUDA(call) CHECK((call) == cudaSuccess)
#define NCCL(call)                    \
    ((call) == NCCL_SUCCESS ? (void)0 \
                            : check_failed(__FILE__, __LINE__, #call, ncclGetLastError(0)))

static int gpus;
static cudaStream_t streams[VIRTUAL_MAX_GPUS];
static float values[LARGE];

static void check_current(int gpu)
{
    int current = -1;
    CUDA(cudaGetDevice(&current));
    CHECK(current == gpu);
}

/* Each buffer has an input of LARGE elements, and then an output. */
static void fill(float *const *buffers, int count)
{
    for (int gpu = 0; gpu < gpus; gpu++) {
        for (int i = 0; i < count; i++)
            values[i] = (float)(gpu + 1);
        CUDA(cudaMemcpyAsync(buffers[gpu], values, count * sizeof(float), cudaMemcpyDefault,
                             streams[gpu]));
        CUDA(cudaStreamSynchronize(streams[gpu]));
    }
}

static void expect(float *const *buffers, int gpu, int count, int expected)
{
    CUDA(cudaMemcpyAsync(values, buffers[gpu] + LARGE, count * sizeof(float), cudaMemcpyDefault,
                         streams[gpu]));
    CUDA(cudaStreamSynchronize(streams[gpu]));
    for (int i = 0; i < count; i++)
        CHECK(values[i] == (float)expected);
}

/* Each communicator joins `size` neighbouring GPUs. */
static void run(nccl_comm *const *comms, int size, float *const *buffers, int count)
{
    fill(buffers, count);
    CUDA(cudaSetDevice(gpus - 1));
    NCCL(ncclGroupStart());
    for (int gpu = 0; gpu < gpus; gpu++)
        NCCL(ncclAllReduce(buffers[gpu], buffers[gpu] + LARGE, count, MUSTER_FLOAT, MUSTER_SUM,
                           comms[gpu], streams[gpu]));
    NCCL(ncclGroupEnd());
    check_current(gpus - 1);
    for (int gpu = 0; gpu < gpus; gpu++)
        expect(buffers, gpu, count, gpu / size * size * size + size * (size + 1) / 2);

    NCCL(ncclGroupStart());
    for (int gpu = 0; gpu < gpus; gpu++) {
        NCCL(ncclSend(buffers[gpu], count, MUSTER_FLOAT, (gpu + size - 1) % size, comms[gpu],
                      streams[gpu]));
        NCCL(ncclRecv(buffers[gpu] + LARGE, count, MUSTER_FLOAT, (gpu + 1) % size, comms[gpu],
                      streams[gpu]));
    }
    NCCL(ncclGroupEnd());
    check_current(gpus - 1);
    for (int gpu = 0; gpu < gpus; gpu++)
        expect(buffers, gpu, count, gpu / size * size + (gpu + 1) % size + 1);
}

static void run_in_windows(nccl_comm *const *comms, float *const *buffers)
{
    nccl_window *windows[VIRTUAL_MAX_GPUS] = {0};
    NCCL(ncclGroupStart());
    for (int gpu = 0; gpu < gpus; gpu++)
        NCCL(ncclCommWindowRegister(comms[gpu], buffers[gpu], BYTES, &windows[gpu], 0));
    NCCL(ncclGroupEnd());
    run(comms, gpus, buffers, LARGE);
    for (int gpu = 0; gpu < gpus; gpu++)
        NCCL(ncclCommWindowDeregister(comms[gpu], windows[gpu]));
    check_current(gpus - 1);
}

int main(void)
{
    nccl_comm *comms[VIRTUAL_MAX_GPUS] = {0};
    nccl_comm *pairs[VIRTUAL_MAX_GPUS] = {0};
    float *plain[VIRTUAL_MAX_GPUS] = {0};
    float *shareable[VIRTUAL_MAX_GPUS] = {0};
    CUDA(cudaGetDeviceCount(&gpus));
    CHECK(gpus > 0 && gpus <= VIRTUAL_MAX_GPUS && gpus % 2 == 0);
    for (int gpu = 0; gpu < gpus; gpu++) {
        CUDA(cudaSetDevice(gpu));
        CUDA(cudaStreamCreateWithFlags(&streams[gpu], cudaStreamNonBlocking));
        CUDA(cudaMalloc((void **)&plain[gpu], BYTES));
        NCCL(ncclMemAlloc((void **)&shareable[gpu], BYTES));
    }
    NCCL(ncclCommInitAll(comms, gpus, NULL));
    check_current(gpus - 1);
    run(comms, gpus, plain, SMALL);
    run(comms, gpus, plain, LARGE);
    run_in_windows(comms, shareable);
    run_in_windows(comms, plain);

    NCCL(ncclGroupStart());
    for (int gpu = 0; gpu < gpus; gpu++)
        NCCL(ncclCommSplit(comms[gpu], gpu / 2, gpu, &pairs[gpu], NULL));
    NCCL(ncclGroupEnd());
    run(pairs, 2, plain, LARGE);

    for (int gpu = 0; gpu < gpus; gpu++) {
        NCCL(ncclCommDestroy(pairs[gpu]));
        NCCL(ncclCommDestroy(comms[gpu]));
        NCCL(ncclMemFree(shareable[gpu]));
    }
    check_current(gpus - 1);
    return 0;
}
