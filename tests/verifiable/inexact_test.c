/* The inputs of -B must make a change of order show, even in a library with wide accumulators. */
#include <criterion/criterion.h>
#include <math.h>

#include "common/types.h"
#include "tests/verifiable/reference.h"
#include "verifiable/verifiable.h"

enum { ELEMENTS = 1024 };

/* With `rotated`, rank 0 comes last, as when a ring starts at its next rank. */
static double reduce(const struct pattern *pattern, uint64_t index, bool rotated)
{
    double total = pattern->op == MUSTER_PROD;
    for (int turn = 0; turn < pattern->ranks; turn++) {
        const int rank = (turn + rotated) % pattern->ranks;
        const uint64_t bits = verifiable_inexact_input(pattern, rank, index);
        double value = (double)reference_value(pattern->type, bits);
        cr_assert(reference_is_normal(pattern->type, bits));
        if (pattern->op == MUSTER_MULSUM)
            value *= (double)reference_value(pattern->type, verifiable_scalar(pattern, rank));
        total = pattern->op == MUSTER_PROD ? total * value : total + value;
        total = pattern->type == MUSTER_DOUBLE ? total : (float)total;
    }
    return total;
}

/* A difference counts only if it is large enough to stay in a narrow type. */
static int count_differences(const struct pattern *pattern)
{
    const bool is_narrow = type_size(pattern->type) < sizeof(float);
    int differences = 0;
    for (uint64_t index = 0; index < ELEMENTS; index++) {
        const double one = reduce(pattern, index, false), other = reduce(pattern, index, true);
        differences += fabs(one - other) > (is_narrow ? fabs(one) / 4 : 0);
    }
    return differences;
}

Test(verifiable_inexact, another_order_changes_many_elements, .timeout = 60)
{
    static const muster_type types[] = {MUSTER_HALF, MUSTER_FLOAT, MUSTER_DOUBLE, MUSTER_BFLOAT16,
                                        MUSTER_F8E5M2};
    static const muster_op ops[] = {MUSTER_SUM, MUSTER_MULSUM, MUSTER_PROD};
    for (size_t i = 0; i < COUNT_OF(types) * COUNT_OF(ops); i++) {
        for (int ranks = 3; ranks <= 8; ranks += 5) {
            const struct pattern pattern = {1, 0, types[i / 3], ops[i % 3], true, ranks, false};
            cr_assert(verifiable_can_be_inexact(&pattern));
            const int differences = count_differences(&pattern);
            if (pattern.op != MUSTER_PROD || type_size(pattern.type) >= sizeof(float))
                cr_expect_gt(differences, ELEMENTS / 8, "%s %s, %d ranks: %d",
                             type_names[pattern.type], op_names[pattern.op], ranks, differences);
        }
    }
}
