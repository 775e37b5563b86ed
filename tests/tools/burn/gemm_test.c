/* At a GPU's sizes, the inputs keep every sum within its accumulator. */
#include "tools/burn/gemm.h"

#include <criterion/criterion.h>

/* A sum is its terms' root sum of squares times a number that is close to normal. */
Test(burn_gemm, sums_stay_far_below_what_each_accumulator_holds)
{
    static const struct {
        double limit, deviations;
    } accumulators[GEMM_FORMATS] = {{0x1p53, 90}, {0x1p24, 20}, {0x1p24, 20}, {0x1p24, 20},
                                    {0x1p24, 20}, {0x1p14, 9},  {0x1p31, 182}};
    for (enum gemm_format format = 0; format < GEMM_FORMATS; format++) {
        struct gemm gemm = {format, .depth = gemm_traits(format).gpu_depth};
        int widest[2] = {0};
        for (uint32_t seed = 0; seed < 60; seed++) {
            gemm_set_seed(&gemm, seed);
            double sum = 0, squares = 0;
            for (uint32_t k = 0; k < gemm.depth; k++) {
                const double term = (double)(gemm_input(&gemm, GEMM_A, seed, k) *
                                             gemm_input(&gemm, GEMM_B, seed, k));
                sum += term;
                squares += term * term;
            }
            cr_assert_lt(accumulators[format].deviations * sqrt(squares),
                         accumulators[format].limit, "format %d", format);
            cr_assert_lt(fabs(sum), 5 * sqrt(squares), "the signs are not independent");
            for (int operand = 0; operand < 2; operand++)
                widest[operand] = (int)fmax(widest[operand], gemm.bits[operand]);
        }
        cr_assert_eq(widest[GEMM_A], gemm_traits(format).input_bits);
        cr_assert_eq(widest[GEMM_B], gemm_traits(format).input_bits);
    }
}

Test(burn_gemm, the_largest_and_smallest_inputs_have_their_standard_bits)
{
    cr_assert_eq(gemm_encode(GEMM_FP8, -16, 4), 0xf8);
    cr_assert_eq(gemm_encode(GEMM_FP8, 1, -4), 0x18);
    cr_assert_eq(gemm_encode(GEMM_FP16, 2048, 4), 0x7800);
    cr_assert_eq(gemm_encode(GEMM_FP16, -2047, 0), 0xe7ff);
    cr_assert_eq(gemm_encode(GEMM_BF16, 255, -1), 0x42ff);
    cr_assert_eq(gemm_encode(GEMM_FP64, -3, -1), UINT64_C(0xbff8000000000000));
    cr_assert_eq(gemm_encode(GEMM_INT8, -128, 3), 0x80);
}
