/* Sampling a fake GPU. */
#include <criterion/criterion.h>

#include "common/clock.h"
#include "counters/gpu_sampler.h"
#include "tests/support/fake_server.h"

TestSuite(gpu_sampler, .timeout = 60);

static const uint8_t second_gpu[16] = {0,    0,    0,    2,    0x11, 0x11, 0x22, 0x22,
                                       0x33, 0x33, 0x44, 0x44, 0x55, 0x55, 0x66, 0x66};

Test(gpu_sampler, it_gives_the_figures_of_the_gpu_with_that_uuid)
{
    struct fake_server *server = fake_hgx_h100();
    struct fake_gpu *gpu = &server->gpus[1];
    struct gpu_sampler *sampler = NULL;
    gpu->watts = 690;
    gpu->millijoules = 1500;
    gpu->clock_reasons = NVML_CLOCKS_HOT;
    gpu->fields[74] = 5;
    gpu->fields[270] = UINT64_C(1) << 40;
    cr_assert_eq(gpu_sampler_start(&sampler, fake_nvml(server), second_gpu, NS_PER_MS, NULL),
                 MUSTER_OK);
    const struct gpu_sample first = gpu_sampler_latest(sampler);
    cr_assert(first.watts == 690 && first.watts_limit == 700 && first.joules == 1.5);
    cr_assert(first.celsius == 35 && first.memory_celsius == 40);
    cr_assert(first.sm_mhz == 1980 && first.memory_mhz == 2619);
    cr_assert(first.clock_reasons == NVML_CLOCKS_HOT &&
              first.throttled_ns[THROTTLE_POWER_CAP] == 5);
    cr_assert_eq(first.throttled_ns[THROTTLE_HOT], UINT64_C(1) << 40);
    while (gpu_sampler_latest(sampler).time_ns == first.time_ns)
        clock_sleep(NS_PER_MS);
    gpu_sampler_stop(sampler);

    server->old_nvml = true;
    cr_assert_eq(gpu_sampler_start(&sampler, fake_nvml(server), second_gpu, NS_PER_S, NULL),
                 MUSTER_OK);
    const struct gpu_sample old = gpu_sampler_latest(sampler);
    cr_assert(old.has_clock_reasons && !old.has_throttled_ns[THROTTLE_HOT]);
    gpu_sampler_stop(sampler);
}

Test(gpu_sampler, it_says_why_it_cannot_start)
{
    struct fake_server *server = fake_hgx_h100();
    struct gpu_sampler *sampler = NULL;
    muster_error error;
    server->gpus[1].hidden = true;
    cr_assert_eq(gpu_sampler_start(&sampler, fake_nvml(server), second_gpu, NS_PER_S, &error),
                 MUSTER_UNSUPPORTED);
    cr_assert_str_eq(error.text, "NVML does not show this GPU");
    cr_assert_eq(gpu_sampler_latest(sampler).time_ns, 0);
}
