/*
 * burn_targets: what the checks of `muster burn` cost, and whether they find single wrong bits.
 *
 * In each run and format, it times a plain loop of GEMMs on normally distributed data, and then the
 * burn's checked loop. It prints "rate FORMAT" and the TFLOP/s and watts of each loop. Then it
 * plants errors, and prints "planted LOAD", how many it found at their place, and their number.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/parse.h"
#include "tools/bench/device_timer.h"
#include "tools/burn/cublaslt.h"
#include "tools/burn/device_load.h"
#include "tools/burn/sensors.h"

enum { ERRORS_PER_LOAD = 25, RANDOM_BYTES = 1000008, PLAIN_BATCH = 3 };

/* The clocks follow a new load within the first part of a loop, which is not timed. */
#define GPU_LOOP_NS (500 * NS_PER_MS)
#define HOST_LOOP_NS (5 * NS_PER_MS)
#define TURN_NS (300 * NS_PER_MS)
#define BATCH_NS (10 * NS_PER_MS)

struct experiment {
    struct device_load load;
    struct load_result results[LOADS];
    struct gpu_sampler *sampler;
    uint64_t seed, prepared_ns;
};

/* A sum of four uniform numbers is close to normal. Every bit of the mantissa is random. */
static uint64_t normal_input(enum gemm_format format, uint64_t index)
{
    const uint64_t word = gemm_random(1, index), low_bits = gemm_random(2, index);
    int64_t sum = 0;
    for (int i = 0; i < 4; i++)
        sum += (int16_t)(word >> 16 * i);
    const int64_t smallest = 1 << 9;
    const int fraction_bits = format == GEMM_INT8 ? 8 : gemm_traits(format).fraction_bits;
    const uint64_t mantissa = (UINT64_C(1) << fraction_bits) - 1;
    return gemm_encode(format, llabs(sum) < smallest ? smallest : sum, -15) ^ (low_bits & mantissa);
}

/* The data repeats, but out of step with the columns and between the operands. */
static muster_status write_random_operands(const struct device_load *load, muster_error *error)
{
    static uint64_t random[RANDOM_BYTES / sizeof(uint64_t)];
    const struct gemm *gemm = &load->gemm;
    const unsigned size = gemm_traits(gemm->format).input_size;
    const uint64_t bytes = (uint64_t)gemm->side * gemm->depth * size;
    for (uint64_t operand = GEMM_A; operand <= GEMM_B; operand++) {
        char *memory = gemm->operands[operand];
        const uint64_t first = size_min(bytes, sizeof random);
        for (uint64_t i = 0; i < first / size; i++)
            gemm_store(random, size, i, normal_input(gemm->format, 2 * i + operand));
        TRY(load->device->copy(memory, random, first, load->streams.compute, error));
        for (uint64_t done = first; done < bytes; done *= 2)
            TRY(load->device->copy(memory + done, memory, size_min(done, bytes - done),
                                   load->streams.compute, error));
        TRY(device_wait(load->device, load->streams.compute, load->timeout_ns, error));
    }
    return MUSTER_OK;
}

static muster_status prepare(struct experiment *experiment, enum gemm_format format,
                             muster_error *error)
{
    experiment->prepared_ns = clock_now();
    return device_load_prepare(&experiment->load, format, experiment->seed++, error);
}

static muster_status run_batch(struct experiment *experiment, bool is_checked, int *count,
                               muster_error *error)
{
    struct device_load *load = &experiment->load;
    if (is_checked && clock_now() - experiment->prepared_ns > TURN_NS)
        TRY(prepare(experiment, load->gemm.format, error));
    if (is_checked)
        return device_load_multiply(load, BATCH_NS, NULL, count, &(double){0}, error);
    for (*count = 0; *count < PLAIN_BATCH; ++*count)
        TRY(load->kernels->multiply(load->state, &load->gemm, 0, error));
    return device_wait(load->device, load->streams.compute, load->timeout_ns, error);
}

/* The energy counter moves in steps, so the power is that between two of its steps. */
static muster_status print_loop(struct experiment *experiment, bool is_checked, muster_error *error)
{
    const uint64_t span = experiment->load.device == &device_host ? HOST_LOOP_NS : GPU_LOOP_NS;
    int count = 0;
    for (const uint64_t end = clock_now() + span / 5; clock_now() < end;)
        TRY(run_batch(experiment, is_checked, &count, error));
    struct gpu_sample first = {0}, last = gpu_sampler_latest(experiment->sampler);
    const uint64_t start = clock_now();
    double work = 0;
    do {
        TRY(run_batch(experiment, is_checked, &count, error));
        work += count * device_load_gemm_work(&experiment->load);
        const struct gpu_sample now = gpu_sampler_latest(experiment->sampler);
        last = now.joules != last.joules ? now : last;
        first = !first.time_ns && last.time_ns > start ? last : first;
    } while (clock_now() - start < span - span / 5);
    printf(" %.6g %.1f", load_rate(0, work, (double)(clock_now() - start) / NS_PER_S),
           sensors_mean_watts(&first, &last));
    return MUSTER_OK;
}

static muster_status print_rates(struct experiment *experiment, enum gemm_format format,
                                 muster_error *error)
{
    printf("rate %s", load_names[format]);
    TRY(prepare(experiment, format, error));
    TRY(write_random_operands(&experiment->load, error));
    TRY(print_loop(experiment, false, error));
    TRY(prepare(experiment, format, error));
    TRY(print_loop(experiment, true, error));
    putchar('\n');
    return MUSTER_OK;
}

static muster_status plant_error(struct experiment *experiment, int kind, bool *is_found,
                                 muster_error *error)
{
    struct device_load *load = &experiment->load;
    const bool is_gemm = kind < GEMM_FORMATS;
    if (is_gemm)
        TRY(prepare(experiment, (enum gemm_format)kind, error));
    const struct planted_error planted =
        device_load_choose_error(load, is_gemm, experiment->seed++);
    TRY(is_gemm ? device_load_multiply(load, 0, &planted, &(int){0}, &(double){0}, error)
                : device_load_sweep(load, load->word_count, &planted, &(double){0}, error));
    struct load_result *result = &experiment->results[kind];
    const struct wrong_value *wrong = &result->first_wrong;
    const uint64_t index = is_gemm ? (uint64_t)wrong->column * load->gemm.side + wrong->row
                                   : wrong->offset / sizeof(uint64_t);
    *is_found = result->wrong == 1 && wrong->is_located && index == planted.index &&
                (wrong->expected ^ wrong->found) == UINT64_C(1) << planted.bit;
    result->wrong = 0;
    return MUSTER_OK;
}

/* The wrong values so far were not planted. */
static muster_status print_planted(struct experiment *experiment, int kind, muster_error *error)
{
    struct load_result *result = &experiment->results[kind];
    if (result->state != LOAD_RUNS) {
        printf("%s %s %s\n", result->state == LOAD_ABSENT ? "absent" : "untested", load_names[kind],
               result->reason);
        return MUSTER_OK;
    }
    if (result->wrong > 0)
        printf("alarm %s %s, and %llu more\n", load_names[kind],
               wrong_value_text(kind, &result->first_wrong).text,
               (unsigned long long)result->wrong - 1);
    result->wrong = 0;
    int found = 0;
    for (int i = 0; i < ERRORS_PER_LOAD; i++) {
        bool is_found = false;
        TRY(plant_error(experiment, kind, &is_found, error));
        found += is_found;
    }
    printf("planted %s %d %d\n", load_names[kind], found, ERRORS_PER_LOAD);
    return MUSTER_OK;
}

static muster_status measure(struct experiment *experiment, int64_t runs, muster_error *error)
{
    struct device_load *load = &experiment->load;
    uint64_t available = 0;
    for (int i = 0; i < runs * GEMM_FORMATS; i++)
        if (experiment->results[i % GEMM_FORMATS].state == LOAD_RUNS)
            TRY(print_rates(experiment, (enum gemm_format)(i % GEMM_FORMATS), error));
    experiment->seed = 0; /* the loops have taken a number of seeds that depends on their speed */
    TRY(load->device->available(&available, error));
    TRY(device_load_take_memory(load, load->device == &device_host ? MIB : available / 20 * 19,
                                error));
    for (int kind = 0; kind <= LOAD_MEMORY; kind++)
        TRY(print_planted(experiment, kind, error));
    return MUSTER_OK;
}

static muster_status run(int device, int64_t runs, muster_error *error)
{
    struct experiment experiment = {.load = {.timeout_ns = 60 * NS_PER_S}};
    struct device_load *load = &experiment.load;
    struct device_info info;
    load->results = experiment.results;
    TRY(device_lookup(device, &load->device, error));
    TRY(load->device->select(device, error));
    TRY(load->device->describe(device, &info, error));
    if (device != MUSTER_HOST)
        TRY(gpu_sampler_start(&experiment.sampler, NULL, info.uuid, 5 * NS_PER_MS, error));
    muster_status status = device_load_open(load, error);
    if (status == MUSTER_OK)
        status = measure(&experiment, runs, error);
    device_load_close(load);
    gpu_sampler_stop(experiment.sampler);
    return status;
}

int main(int argc, char **argv)
{
    int device = 0;
    int64_t runs = 0;
    if (argc != 3 || !device_timer_read_device(argv[1], &device) ||
        parse_integer("", argv[2], 0, 99, &runs, NULL) != MUSTER_OK) {
        fputs("usage: burn_targets gpu|cpu RUNS\n", stderr);
        return 2;
    }
    muster_error error;
    cublaslt_clear_environment();
    if (run(device, runs, &error) == MUSTER_OK)
        return 0;
    fprintf(stderr, "burn_targets: %s\n", error.text);
    return 3;
}
