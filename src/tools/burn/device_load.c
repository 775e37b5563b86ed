/* The load on one device. */
#include "tools/burn/device_load.h"

#include "common/clock.h"
#include "common/format.h"

enum { HOST_SIDE = 16, HOST_DEPTH = 64 };

/* No two GEMMs of one batch have the same shift. */
enum { MAX_BATCH = GEMM_SHIFTS / 2 };

static void set_shape(const struct device_load *load, enum gemm_format format, struct gemm *gemm)
{
    const bool on_gpu = load->device != &device_host;
    gemm->format = format;
    gemm->side = on_gpu ? gemm_traits(format).gpu_side : HOST_SIDE;
    gemm->depth = on_gpu ? gemm_traits(format).gpu_depth : HOST_DEPTH;
}

/* All formats use the same buffers. */
static muster_status allocate_buffers(struct device_load *load, muster_error *error)
{
    const struct device_ops *device = load->device;
    struct gemm *gemm = &load->gemm;
    uint64_t operand = 0, product = 0, vector = 0;
    for (enum gemm_format format = 0; format < GEMM_FORMATS; format++) {
        const struct gemm_traits traits = gemm_traits(format);
        set_shape(load, format, gemm);
        const uint64_t columns = gemm->side + GEMM_SHIFTS;
        operand = size_max(operand, columns * gemm->depth * traits.input_size);
        product = size_max(product, (uint64_t)gemm->side * gemm->side * traits.output_size);
        vector = size_max(vector, size_max(columns, gemm->depth) * sizeof(uint64_t));
    }
    TRY(device->allocate(&gemm->operands[GEMM_A], operand, error));
    TRY(device->allocate(&gemm->operands[GEMM_B], operand, error));
    TRY(device->allocate(&gemm->product, product, error));
    TRY(device->allocate((void **)&gemm->weighted_a, vector, error));
    TRY(device->allocate((void **)&gemm->checksums, vector, error));
    TRY(device->allocate((void **)&load->checks, sizeof *load->checks, error));
    const size_t pages = size_round_up(sizeof *load->checks, 64 * KIB);
    TRY(device_host.allocate((void **)&load->host_checks, pages, error));
    TRY(device->pin(load->host_checks, pages, &(void *){NULL}, error));
    load->is_pinned = true;
    return MUSTER_OK;
}

static muster_status copy_and_wait(const struct device_load *load, void *to, const void *from,
                                   size_t bytes, muster_error *error)
{
    TRY(load->device->copy(to, from, bytes, load->streams.compute, error));
    return device_wait(load->device, load->streams.compute, load->timeout_ns, error);
}

static muster_status flip_bit(const struct device_load *load, void *array, unsigned size,
                              const struct planted_error *planted, muster_error *error)
{
    uint8_t *byte = (uint8_t *)array + planted->index * size + planted->bit / 8;
    uint8_t *spare = (uint8_t *)load->host_checks->found;
    TRY(copy_and_wait(load, spare, byte, 1, error));
    *spare ^= (uint8_t)(1 << planted->bit % 8);
    return copy_and_wait(load, byte, spare, 1, error);
}

struct planted_error device_load_choose_error(const struct device_load *load, bool is_gemm,
                                              uint64_t seed)
{
    const struct gemm *gemm = &load->gemm;
    const uint64_t count = is_gemm ? (uint64_t)gemm->side * gemm->side : load->word_count;
    const unsigned bits = is_gemm ? 8 * gemm_traits(gemm->format).output_size : 64;
    return (struct planted_error){gemm_random(seed, 1) % count,
                                  (unsigned)(gemm_random(seed, 2) % bits)};
}

static muster_status begin_batch(const struct device_load *load, muster_error *error)
{
    TRY(load->device->fill(&load->checks->mismatches, 0, sizeof(struct mismatches),
                           load->streams.compute, error));
    return load->kernels->mark(load->state, 0, error);
}

/* The mismatches are then in `host_checks`. */
static muster_status end_batch(const struct device_load *load, double *seconds, muster_error *error)
{
    TRY(load->kernels->mark(load->state, 1, error));
    TRY(copy_and_wait(load, &load->host_checks->mismatches, &load->checks->mismatches,
                      sizeof(struct mismatches), error));
    return load->kernels->elapsed(load->state, seconds, error);
}

static double seconds_so_far(const struct device_load *load)
{
    return load->started_ns ? (double)(clock_now() - load->started_ns) / NS_PER_S : 0;
}

/* Finds the first wrong element of the column that the check has kept. */
static muster_status locate(const struct device_load *load, struct wrong_value *wrong,
                            muster_error *error)
{
    const struct check_memory *checks = load->host_checks;
    const uint32_t column = checks->mismatches.column;
    *wrong = (struct wrong_value){seconds_so_far(load), .column = column};
    TRY(load->kernels->recompute(load->state, &load->gemm, column + checks->mismatches.shift,
                                 load->checks, error));
    TRY(copy_and_wait(load, load->host_checks, load->checks, sizeof *checks, error));
    for (uint32_t row = 0; row < load->gemm.side && !wrong->is_located; row++) {
        const uint64_t expected = gemm_output_bits(load->gemm.format, checks->exact[row]);
        if (checks->found[row] != expected)
            *wrong = (struct wrong_value){wrong->seconds,    true, row, column, 0, expected,
                                          checks->found[row]};
    }
    return MUSTER_OK;
}

static muster_status with_name(int load, muster_status status, muster_error *error)
{
    return status == MUSTER_OK ? status
                               : FAIL(error, status, "%s: %s", load_names[load], error->text);
}

static muster_status multiply(struct device_load *load, int count,
                              const struct planted_error *planted, double *seconds,
                              muster_error *error)
{
    const struct gemm *gemm = &load->gemm;
    struct load_result *result = &load->results[gemm->format];
    TRY(begin_batch(load, error));
    for (int i = 0; i < count; i++) {
        load->shift = (load->shift + 1) % GEMM_SHIFTS;
        TRY(load->kernels->multiply(load->state, gemm, load->shift, error));
        if (planted && i == 0)
            TRY(flip_bit(load, gemm->product, gemm_traits(gemm->format).output_size, planted,
                         error));
        TRY(load->kernels->check(load->state, gemm, load->shift, load->checks, error));
    }
    TRY(end_batch(load, seconds, error));
    load->gemm_seconds[gemm->format] = *seconds / count;
    const uint64_t wrong = load->host_checks->mismatches.columns;
    const bool is_first = wrong > 0 && result->wrong == 0;
    result->checks += (uint64_t)count;
    result->wrong += wrong;
    return is_first ? locate(load, &result->first_wrong, error) : MUSTER_OK;
}

muster_status device_load_multiply(struct device_load *load, uint64_t span_ns,
                                   const struct planted_error *planted, int *count, double *seconds,
                                   muster_error *error)
{
    const enum gemm_format format = load->gemm.format;
    const double fitting = (double)span_ns / (load->gemm_seconds[format] * NS_PER_S + 1);
    *count = (int)fmin(fmax(fitting, 1), MAX_BATCH);
    return with_name((int)format, multiply(load, *count, planted, seconds, error), error);
}

muster_status device_load_prepare(struct device_load *load, enum gemm_format format, uint64_t seed,
                                  muster_error *error)
{
    struct gemm *gemm = &load->gemm;
    set_shape(load, format, gemm);
    gemm_set_seed(gemm, seed);
    TRY(load->device->fill(gemm->weighted_a, 0, gemm->depth * sizeof(uint64_t),
                           load->streams.compute, error));
    return with_name((int)format, load->kernels->prepare(load->state, gemm, error), error);
}

static muster_status sweep_words(struct device_load *load, uint64_t words,
                                 const struct planted_error *planted, double *seconds,
                                 muster_error *error)
{
    struct memory_sweep *sweep = &load->sweep;
    struct load_result *result = &load->results[LOAD_MEMORY];
    if (planted)
        TRY(flip_bit(load, sweep->words, sizeof(uint64_t), planted, error));
    TRY(begin_batch(load, error));
    for (words = size_round_up(words, 2); words > 0; words -= sweep->count) {
        sweep->count = size_min(words, load->word_count - sweep->first);
        TRY(load->kernels->sweep(load->state, sweep, load->checks, error));
        sweep->first = (sweep->first + sweep->count) % load->word_count;
        sweep->pass += sweep->first == 0;
    }
    TRY(end_batch(load, seconds, error));
    const struct mismatches *found = &load->host_checks->mismatches;
    if (found->words > 0 && result->wrong == 0)
        result->first_wrong = (struct wrong_value){
            seconds_so_far(load), true, .offset = found->word * sizeof(uint64_t),
            .expected = found->expected, .found = found->found};
    result->wrong += found->words;
    result->checks = sweep->pass - 1;
    return MUSTER_OK;
}

muster_status device_load_sweep(struct device_load *load, uint64_t words,
                                const struct planted_error *planted, double *seconds,
                                muster_error *error)
{
    return with_name(LOAD_MEMORY, sweep_words(load, words, planted, seconds, error), error);
}

muster_status device_load_take_memory(struct device_load *load, uint64_t bytes, muster_error *error)
{
    load->word_count = bytes / 16 * 2;
    TRY(with_name(LOAD_MEMORY, load->device->allocate((void **)&load->sweep.words, bytes, error),
                  error));
    return device_load_sweep(load, load->word_count, NULL, &(double){0}, error);
}

/* The first GEMM also loads its kernel, so the second gives the time. */
static muster_status warm_up(struct device_load *load, enum gemm_format format, muster_error *error)
{
    set_shape(load, format, &load->gemm);
    TRY(with_name((int)format, load->kernels->plan(load->state, &load->gemm, error), error));
    TRY(device_load_prepare(load, format, UINT64_MAX - 1 - format, error));
    TRY(device_load_multiply(load, 0, NULL, &(int){0}, &(double){0}, error));
    return device_load_multiply(load, 0, NULL, &(int){0}, &(double){0}, error);
}

static muster_status open_format(struct device_load *load, enum gemm_format format,
                                 muster_error *error)
{
    struct load_result *result = &load->results[format];
    const int needed = gemm_traits(format).first_capability;
    if (load->kernels->capability(load->state) < needed) {
        result->state = LOAD_ABSENT;
        snprintf(result->reason, sizeof result->reason, "it needs compute capability %d.%d",
                 needed / 10, needed % 10);
        return MUSTER_OK;
    }
    const muster_status status = warm_up(load, format, error);
    if (status != MUSTER_UNSUPPORTED)
        return status;
    result->state = LOAD_INCOMPLETE;
    SET_TEXT(result->reason, error->text + strlen(load_names[format]) + strlen(": "));
    return MUSTER_OK;
}

muster_status device_load_open(struct device_load *load, muster_error *error)
{
    load->kernels = load->device == &device_host ? &burn_kernels_host : &burn_kernels_cuda;
    TRY(load->kernels->open(&load->state, &load->streams, error));
    TRY(allocate_buffers(load, error));
    for (enum gemm_format format = 0; format < GEMM_FORMATS; format++)
        TRY(open_format(load, format, error));
    return MUSTER_OK;
}

void device_load_close(struct device_load *load)
{
    const struct gemm *gemm = &load->gemm;
    void *const buffers[] = {gemm->operands[GEMM_A], gemm->operands[GEMM_B], gemm->product,
                             gemm->weighted_a,       gemm->checksums,        load->checks,
                             load->sweep.words};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        load->device->release(buffers[i]);
    if (load->is_pinned)
        load->device->unpin(load->host_checks);
    device_host.release(load->host_checks);
    load->kernels->close(load->state);
}
