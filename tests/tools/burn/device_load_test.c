/* The checks of products and of memory find each wrong bit, and say where it is. */
#include "tools/burn/device_load.h"

#include <criterion/criterion.h>

#include "common/clock.h"
#include "tests/support/gpu.h"

#define MUST(call) cr_assert_eq(call, MUSTER_OK, "%s", error.text)

static struct load_result results[LOADS];
static struct device_load load;
static muster_error error;

static void open_on(int device)
{
    load = (struct device_load){.timeout_ns = 60 * NS_PER_S, .results = results};
    MUST(device_lookup(device, &load.device, &error));
    MUST(load.device->select(device, &error));
    MUST(device_load_open(&load, &error));
    MUST(device_load_take_memory(&load, 100000, &error));
}

static void open_on_host(void)
{
    open_on(MUSTER_HOST);
}

static void close_load(void)
{
    if (load.kernels)
        device_load_close(&load);
}

TestSuite(burn_load, .init = open_on_host, .fini = close_load, .timeout = 60);
TestSuite(gpu_burn_load, .init = require_gpu, .fini = close_load, .timeout = 120);

static void multiply(const struct planted_error *planted)
{
    MUST(device_load_multiply(&load, 0, planted, &(int){0}, &(double){0}, &error));
}

static void require_found(enum gemm_format format, const struct planted_error *planted)
{
    const struct wrong_value *wrong = &results[format].first_wrong;
    cr_assert_eq(results[format].wrong, 0, "%s", wrong_value_text(format, wrong).text);
    multiply(planted);
    cr_assert_eq(results[format].wrong, 1, "%s, bit %u", load_names[format], planted->bit);
    cr_assert(wrong->is_located);
    cr_assert_eq(wrong->row, planted->index % load.gemm.side);
    cr_assert_eq(wrong->column, planted->index / load.gemm.side);
    cr_assert_eq(wrong->expected ^ wrong->found, UINT64_C(1) << planted->bit);
    results[format].wrong = 0;
}

/* The first two places are the product's first element and its last. */
static void require_every_bit_of_products(void)
{
    for (enum gemm_format format = 0; format < GEMM_FORMATS; format++) {
        cr_assert_neq(results[format].state, LOAD_INCOMPLETE, "%s", results[format].reason);
        const unsigned bits =
            results[format].state == LOAD_RUNS ? 8 * gemm_traits(format).output_size : 0;
        for (unsigned bit = 0; bit < bits; bit++) {
            MUST(device_load_prepare(&load, format, bit, &error));
            const uint64_t last = (uint64_t)load.gemm.side * load.gemm.side - 1;
            const uint64_t index =
                bit < 2 ? bit * last : device_load_choose_error(&load, true, bit).index;
            require_found(format, &(struct planted_error){index, bit});
        }
    }
}

/* Each sweep starts at another place, so most of them cross the end of the memory. */
static void require_every_bit_of_memory(void)
{
    struct load_result *result = &results[LOAD_MEMORY];
    for (unsigned bit = 0; bit < 64; bit++) {
        const struct planted_error planted = {bit * (load.word_count - 1) / 63, bit};
        MUST(device_load_sweep(&load, 777, NULL, &(double){0}, &error));
        cr_assert_eq(result->wrong, 0);
        MUST(device_load_sweep(&load, load.word_count, &planted, &(double){0}, &error));
        cr_assert_eq(result->wrong, 1);
        cr_assert_eq(result->first_wrong.offset, 8 * planted.index);
        cr_assert_eq(result->first_wrong.expected ^ result->first_wrong.found, UINT64_C(1) << bit);
        result->wrong = 0;
    }
}

Test(burn_load, each_wrong_bit_is_found_at_its_place)
{
    require_every_bit_of_products();
    require_every_bit_of_memory();
}

Test(gpu_burn_load, each_wrong_bit_is_found_at_its_place)
{
    open_on(0);
    require_every_bit_of_products();
    require_every_bit_of_memory();
}

Test(burn_load, the_sign_of_a_zero_counts)
{
    for (uint64_t seed = 0;; seed++) {
        MUST(device_load_prepare(&load, GEMM_FP8, seed, &error));
        for (uint32_t row = 0; row < load.gemm.side; row++) {
            if (gemm_dot(&load.gemm, row, (load.shift + 1) % GEMM_SHIFTS, 0, 1) == 0) {
                require_found(GEMM_FP8, &(struct planted_error){row, 31});
                return;
            }
        }
    }
}

/* Checks the product as it lies in memory. */
static uint64_t count_wrong_columns(uint32_t shift)
{
    load.checks->mismatches.columns = 0;
    MUST(load.kernels->check(load.state, &load.gemm, shift, load.checks, &error));
    return load.checks->mismatches.columns;
}

Test(burn_load, an_old_product_and_errors_that_keep_the_plain_sum_are_found)
{
    MUST(device_load_prepare(&load, GEMM_INT8, 0, &error));
    multiply(NULL);
    cr_assert_eq(count_wrong_columns(load.shift), 0);
    cr_assert_eq(count_wrong_columns(load.shift + 1), load.gemm.side);
    int32_t *product = load.gemm.product;
    product[3] += 5;
    product[4] -= 5;
    cr_assert_eq(count_wrong_columns(load.shift), 1);
}

Test(burn_load, the_answer_does_not_come_from_the_operands_in_memory)
{
    MUST(device_load_prepare(&load, GEMM_BF16, 0, &error));
    ((uint16_t *)load.gemm.operands[GEMM_A])[5 * load.gemm.depth + 9] ^= 0x8000;
    multiply(NULL);
    cr_assert_eq(results[GEMM_BF16].wrong, load.gemm.side);
    cr_assert_eq(results[GEMM_BF16].first_wrong.row, 5);
}

Test(burn_load, a_wrong_checksum_blames_no_element)
{
    MUST(device_load_prepare(&load, GEMM_FP32, 0, &error));
    load.gemm.checksums[load.shift + 1 + 7]++;
    multiply(NULL);
    cr_assert_eq(results[GEMM_FP32].wrong, 1);
    cr_assert(!results[GEMM_FP32].first_wrong.is_located);
    cr_assert_eq(results[GEMM_FP32].first_wrong.column, 7);
}

Test(burn_load, every_bit_of_memory_holds_both_values)
{
    const uint64_t before = load.sweep.words[42];
    MUST(device_load_sweep(&load, load.word_count, NULL, &(double){0}, &error));
    cr_assert_eq(load.sweep.words[42], ~before);
    cr_assert_neq(load.sweep.words[43], ~before);
}
