/* The thread that samples one GPU. */
#include "counters/gpu_sampler.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/threads.h"

#define START_TIMEOUT_NS (20 * NS_PER_S)
#define STOP_TIMEOUT_NS (2 * NS_PER_S)

struct gpu_sampler {
    struct nvml nvml;
    uint8_t uuid[16];
    uint64_t period_ns;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool stops, has_ended;
    muster_error failure;
    struct gpu_sample latest;
};

static void read_fields(const struct nvml *nvml, nvml_device *gpu, struct gpu_sample *sample)
{
    struct nvml_field fields[THROTTLES + 1] = {[THROTTLE_POWER_CAP].id = NVML_FIELD_POWER_CAP_NS,
                                               [THROTTLE_WARM].id = NVML_FIELD_WARM_NS,
                                               [THROTTLE_HOT].id = NVML_FIELD_HOT_NS,
                                               [THROTTLE_POWER_BRAKE].id =
                                                   NVML_FIELD_POWER_BRAKE_NS,
                                               [THROTTLES].id = NVML_FIELD_MEMORY_TEMPERATURE};
    if (nvml->fields(gpu, THROTTLES + 1, fields) != NVML_OK)
        return;

    /* A setting of power smoothing, which an older driver may give instead, is of another type. */
    for (int i = 0; i < THROTTLES; i++) {
        sample->has_throttled_ns[i] = fields[i].result == NVML_OK &&
                                      fields[i].type != NVML_UINT32 &&
                                      fields[i].type != NVML_DOUBLE;
        sample->throttled_ns[i] = sample->has_throttled_ns[i] ? nvml_field_value(&fields[i]) : 0;
    }
    if (fields[THROTTLES].result == NVML_OK)
        sample->memory_celsius = (int)nvml_field_value(&fields[THROTTLES]);
}

static struct gpu_sample read_sample(const struct nvml *nvml, nvml_device *gpu)
{
    struct gpu_sample sample = {0};
    unsigned value = 0;
    uint64_t wide = 0;
    sample.joules = nvml->energy(gpu, &wide) == NVML_OK ? (double)wide / 1000 : 0;
    sample.time_ns = clock_now();
    sample.watts = nvml->power(gpu, &value) == NVML_OK ? value / 1000.0 : 0;
    sample.watts_limit = nvml->power_limit(gpu, &value) == NVML_OK ? value / 1000.0 : 0;
    sample.celsius = nvml->temperature(gpu, NVML_SENSOR_GPU, &value) == NVML_OK ? (int)value : 0;
    sample.sm_mhz = nvml->clock_rate(gpu, NVML_CLOCK_SM, &value) == NVML_OK ? (int)value : 0;
    sample.memory_mhz =
        nvml->clock_rate(gpu, NVML_CLOCK_MEMORY, &value) == NVML_OK ? (int)value : 0;
    sample.has_clock_reasons = nvml->clock_reasons(gpu, &wide) == NVML_OK ||
                               nvml->old_clock_reasons(gpu, &wide) == NVML_OK;
    sample.clock_reasons = sample.has_clock_reasons ? wide : 0;
    read_fields(nvml, gpu, &sample);
    return sample;
}

static nvml_device *find_gpu(const struct nvml *nvml, const uint8_t wanted[16])
{
    unsigned count = 0;
    (void)nvml->count(&count);
    for (unsigned index = 0; index < count; index++) {
        nvml_device *gpu = NULL;
        uint8_t uuid[16];
        if (nvml->by_index(index, &gpu) != NVML_OK)
            continue;
        nvml_read_uuid(nvml, gpu, uuid);
        if (memcmp(uuid, wanted, sizeof uuid) == 0)
            return gpu;
    }
    return NULL;
}

static void *run_sampler(void *argument)
{
    struct gpu_sampler *sampler = argument;
    const struct nvml *nvml = &sampler->nvml;
    const nvml_result started = nvml->init();
    nvml_device *gpu = started == NVML_OK ? find_gpu(nvml, sampler->uuid) : NULL;
    for (bool stops = !gpu; !stops;) {
        const struct gpu_sample sample = read_sample(nvml, gpu);
        pthread_mutex_lock(&sampler->lock);
        sampler->latest = sample;
        pthread_cond_broadcast(&sampler->changed);
        while (!sampler->stops && condition_wait(&sampler->changed, &sampler->lock,
                                                 clock_add(sample.time_ns, sampler->period_ns)))
            continue;
        stops = sampler->stops;
        pthread_mutex_unlock(&sampler->lock);
    }
    if (started == NVML_OK)
        nvml->shutdown();
    pthread_mutex_lock(&sampler->lock);
    sampler->failure = started == NVML_OK
                           ? phrase("NVML does not show this GPU")
                           : phrase("NVML does not start: %s", nvml_result_text(started));
    sampler->has_ended = true;
    pthread_cond_broadcast(&sampler->changed);
    pthread_mutex_unlock(&sampler->lock);
    return NULL;
}

static muster_status await_first_sample(struct gpu_sampler *sampler, muster_error *error)
{
    const uint64_t deadline = clock_now() + START_TIMEOUT_NS;
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&sampler->lock);
    while (!sampler->latest.time_ns && status == MUSTER_OK)
        if (sampler->has_ended)
            status = FAIL(error, MUSTER_UNSUPPORTED, "%s", sampler->failure.text);
        else if (!condition_wait(&sampler->changed, &sampler->lock, deadline))
            status = FAIL(error, MUSTER_TIMEOUT, "NVML does not answer");
    pthread_mutex_unlock(&sampler->lock);
    return status;
}

muster_status gpu_sampler_start(struct gpu_sampler **sampler, const struct nvml *nvml,
                                const uint8_t uuid[16], uint64_t period_ns, muster_error *error)
{
    struct nvml loaded;
    *sampler = NULL;
    if (!nvml)
        TRY(nvml_load(&loaded, NVML_LIBRARY, error));
    struct gpu_sampler *made = malloc(sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "out of host memory");
    *made = (struct gpu_sampler){
        .nvml = nvml ? *nvml : loaded, .period_ns = period_ns, .lock = PTHREAD_MUTEX_INITIALIZER};
    memcpy(made->uuid, uuid, sizeof made->uuid);
    condition_open(&made->changed);
    muster_status status = thread_start(&made->thread, run_sampler, made, error);
    if (status != MUSTER_OK) {
        free(made);
        return status;
    }
    status = await_first_sample(made, error);
    if (status == MUSTER_OK)
        *sampler = made;
    else
        gpu_sampler_stop(made);
    return status;
}

struct gpu_sample gpu_sampler_latest(struct gpu_sampler *sampler)
{
    if (!sampler)
        return (struct gpu_sample){0};
    pthread_mutex_lock(&sampler->lock);
    const struct gpu_sample sample = sampler->latest;
    pthread_mutex_unlock(&sampler->lock);
    return sample;
}

void gpu_sampler_stop(struct gpu_sampler *sampler)
{
    if (!sampler)
        return;
    const uint64_t deadline = clock_now() + STOP_TIMEOUT_NS;
    pthread_mutex_lock(&sampler->lock);
    sampler->stops = true;
    pthread_cond_broadcast(&sampler->changed);
    while (!sampler->has_ended && condition_wait(&sampler->changed, &sampler->lock, deadline))
        continue;
    const bool has_ended = sampler->has_ended;
    pthread_mutex_unlock(&sampler->lock);
    if (!has_ended) {
        pthread_detach(sampler->thread);
        return;
    }
    pthread_join(sampler->thread, NULL);
    pthread_cond_destroy(&sampler->changed);
    free(sampler);
}
