/* Reference reductions, against which the data is tested. */
#include "tests/verifiable/reference.h"

#include <math.h>

#include "common/exec/plan.h"
#include "common/types.h"

static const struct {
    int precision;
    int bias;
    double largest;
} floats[TYPE_COUNT] = {
    [MUSTER_HALF] = {11, 15, 65504},
    [MUSTER_FLOAT] = {24, 127, 0x1.fffffep127},
    [MUSTER_DOUBLE] = {53, 1023, 0x1.fffffffffffffp1023},
    [MUSTER_BFLOAT16] = {8, 127, 0x1.fep127},
    [MUSTER_F8E4M3] = {4, 7, 448},
    [MUSTER_F8E5M2] = {3, 15, 57344},
};

/* The type decides which field is in use. */
struct number {
    double real;
    uint64_t whole; /* sign-extended */
};

bool reference_is_float(muster_type type)
{
    return floats[type].precision > 0;
}

static bool is_signed(muster_type type)
{
    return type == MUSTER_INT8 || type == MUSTER_INT32 || type == MUSTER_INT64;
}

static uint64_t top_bit(muster_type type)
{
    return UINT64_C(1) << (8 * type_size(type) - 1);
}

static uint64_t wrap(muster_type type, uint64_t value)
{
    const uint64_t mask = 2 * top_bit(type) - 1;
    return is_signed(type) && (value & top_bit(type)) ? value | ~mask : value & mask;
}

double reference_round(muster_type type, double value)
{
    if (value == 0 || !isfinite(value))
        return value;
    const int exponent = (int)fmax(ilogb(value), 1 - floats[type].bias);
    const double unit = ldexp(1, exponent - floats[type].precision + 1);
    const double rounded = nearbyint(value / unit) * unit;
    return fabs(rounded) > floats[type].largest ? copysign(INFINITY, value) : rounded;
}

static double round_and_flush(muster_type type, double value)
{
    const double rounded = reference_round(type, value);
    return fabs(rounded) < ldexp(1, 1 - floats[type].bias) ? 0 : rounded;
}

/* NaN reads as an infinity, which the tests reject too. */
double reference_value(muster_type type, uint64_t bits)
{
    const int point = floats[type].precision - 1;
    const uint64_t magnitude = bits & (top_bit(type) - 1);
    const int exponent = (int)(magnitude >> point);
    const double fraction = ldexp((double)(magnitude - ((uint64_t)exponent << point)), -point);
    const double value = exponent == 0 ? ldexp(fraction, 1 - floats[type].bias)
                                       : ldexp(1 + fraction, exponent - floats[type].bias);
    return reference_round(type, bits & top_bit(type) ? -value : value);
}

bool reference_is_normal(muster_type type, uint64_t bits)
{
    return isnormal(round_and_flush(type, reference_value(type, bits)));
}

static uint64_t encode(muster_type type, double value)
{
    if (!isfinite(value))
        return top_bit(type) - 1;
    if (value == 0)
        return 0;
    const int point = floats[type].precision - 1;
    const int exponent = ilogb(value);
    const uint64_t mantissa = (uint64_t)ldexp(ldexp(fabs(value), -exponent) - 1, point);
    return (value < 0 ? top_bit(type) : 0) | (uint64_t)(exponent + floats[type].bias) << point |
           mantissa;
}

static double combine_reals(muster_op op, double a, double b)
{
    if (op == MUSTER_MAX || op == MUSTER_MIN)
        return op == MUSTER_MAX ? fmax(a, b) : fmin(a, b);
    return op == MUSTER_PROD ? a * b : a + b;
}

static uint64_t combine_wholes(const struct pattern *pattern, bool saturate, uint64_t a, uint64_t b)
{
    const bool less = is_signed(pattern->type) ? (int64_t)a < (int64_t)b : a < b;
    if (pattern->op == MUSTER_MAX || pattern->op == MUSTER_MIN)
        return less == (pattern->op == MUSTER_MIN) ? a : b;
    if (pattern->op == MUSTER_PROD)
        return wrap(pattern->type, a * b);
    if (!saturate || pattern->op == MUSTER_AVG || type_size(pattern->type) > 1)
        return wrap(pattern->type, a + b);
    const double lowest = is_signed(pattern->type) ? INT8_MIN : 0;
    return (uint64_t)(int64_t)fmin(fmax((double)(int64_t)(a + b), lowest), lowest + UINT8_MAX);
}

static struct number combine(const struct pattern *pattern, struct reference_style style,
                             struct number a, struct number b)
{
    if (!reference_is_float(pattern->type))
        return (struct number){.whole = combine_wholes(pattern, style.saturate, a.whole, b.whole)};
    const muster_type kept =
        style.wide && pattern->type != MUSTER_DOUBLE ? MUSTER_FLOAT : pattern->type;
    return (struct number){.real =
                               round_and_flush(kept, combine_reals(pattern->op, a.real, b.real))};
}

/* What inputs are divided by before they are added, unless they are premultiplied. */
static double early_divisor(const struct pattern *pattern, struct reference_style style)
{
    return pattern->op == MUSTER_AVG && !style.adds_first ? exp2(ceil(log2(pattern->ranks))) : 1;
}

static struct number load(const struct pattern *pattern, struct reference_style style,
                          uint64_t bits, int owner)
{
    const muster_type type = pattern->type;
    const bool scaled = pattern->op == MUSTER_MULSUM;
    if (!reference_is_float(type))
        return (struct number){
            .whole = wrap(type, scaled ? bits * verifiable_scalar(pattern, owner) : bits)};
    double value = round_and_flush(type, reference_value(type, bits));
    if (scaled)
        value *= reference_value(type, verifiable_scalar(pattern, owner));
    if (pattern->op == MUSTER_AVG && style.premultiply)
        value *= reference_round(type, 1.0 / pattern->ranks);
    else
        value /= early_divisor(pattern, style);
    return (struct number){.real = round_and_flush(type, value)};
}

static uint64_t store(const struct pattern *pattern, struct reference_style style,
                      struct number total)
{
    const muster_type type = pattern->type;
    const int divisor = pattern->op == MUSTER_AVG ? pattern->ranks : 1;
    if (reference_is_float(type))
        return encode(
            type, round_and_flush(
                      type, total.real /
                                (style.premultiply ? 1 : divisor / early_divisor(pattern, style))));
    const uint64_t quotient =
        is_signed(type) ? (uint64_t)((int64_t)total.whole / divisor) : total.whole / divisor;
    return quotient & (2 * top_bit(type) - 1);
}

static int nth_in_order(enum reference_order order, int nth, int count, uint64_t index)
{
    const int evens = (count + 1) / 2;
    if (order == ORDER_RING)
        return (int)((index + count - nth) % count);
    if (order == ORDER_EVEN_FIRST)
        return nth < evens ? 2 * nth : 2 * (nth - evens) + 1;
    return nth;
}

uint64_t reference_reduce(const struct pattern *pattern, struct reference_style style,
                          const uint64_t *inputs, const int *owners, int count, uint64_t index)
{
    struct number numbers[PLAN_MAX_RANKS + 1];
    numbers[0] = (struct number){0};
    for (int nth = 0; nth < count; nth++) {
        const int at = nth_in_order(style.order, nth, count, index);
        numbers[nth] = load(pattern, style, inputs[at], owners[at]);
    }
    if (style.order != ORDER_TREE) {
        for (int i = 1; i < count; i++)
            numbers[0] = combine(pattern, style, numbers[0], numbers[i]);
        return store(pattern, style, numbers[0]);
    }
    for (int reach = 1; reach < count; reach *= 2)
        for (int i = 0; i + reach < count; i += 2 * reach)
            numbers[i] = combine(pattern, style, numbers[i], numbers[i + reach]);
    return store(pattern, style, numbers[0]);
}
