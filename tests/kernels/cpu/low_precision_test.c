/*
 * The low-precision conversions agree with the formats' definitions, at every value and boundary.
 */
#include <criterion/criterion.h>
#include <float.h>
#include <math.h>

#include "common/sizes.h"
#include "kernels/cpu/low_precision.h"

TestSuite(low_precision, .timeout = 60);

/* Written from IEEE 754 and the OCP 8-bit specification, with nothing taken from low_precision.h.
 */
static const struct definition {
    const char *name;
    const struct low_precision_format *format; /* NULL for bfloat16 */
    int fraction_bits;
    int bias;
    uint32_t sign;
    double largest;
    bool has_infinity;
    bool saturates;
} definitions[] = {
    {"half", &format_half, 10, 15, 0x8000, 65504, true, false},
    {"bfloat16", NULL, 7, 127, 0x8000, 0x1.fep127, true, false},
    {"e4m3", &format_e4m3, 3, 7, 0x80, 448, false, true},
    {"e5m2", &format_e5m2, 2, 15, 0x80, 57344, true, true},
};

/* As if the exponent had no upper limit. */
static double value_of(const struct definition *type, uint32_t code)
{
    const uint32_t binade = 1U << type->fraction_bits;
    const int exponent = (int)(code / binade);
    const double fraction = (double)(code % binade) / binade;
    return exponent == 0 ? ldexp(fraction, 1 - type->bias)
                         : ldexp(1 + fraction, exponent - type->bias);
}

static float widen(const struct definition *type, uint32_t code)
{
    return type->format ? low_precision_widen(*type->format, code) : bfloat16_widen(code);
}

static uint32_t round_to(const struct definition *type, float value)
{
    return type->format ? low_precision_round(*type->format, value) : bfloat16_round(value);
}

static bool widens_correctly(const struct definition *type, uint32_t code)
{
    const uint32_t magnitude = code & (type->sign - 1);
    double expected = value_of(type, magnitude);
    const float found = widen(type, code);
    if (expected > type->largest) {
        if (!type->has_infinity || value_of(type, magnitude - 1) > type->largest)
            return isnan(found);
        expected = INFINITY;
    }
    return fabsf(found) == expected && !signbit(found) == (code < type->sign);
}

Test(low_precision, every_code_widens_to_its_value)
{
    for (const struct definition *type = definitions; type < definitions + COUNT_OF(definitions);
         type++)
        for (uint32_t code = 0; code < 2 * type->sign; code++)
            if (!widens_correctly(type, code))
                cr_assert_fail("%s %#x became %a", type->name, code, widen(type, code));
}

static void expect_rounding(const struct definition *type, float value, uint32_t code)
{
    if (round_to(type, value) != code || round_to(type, -value) != (code | type->sign))
        cr_assert_fail("%s: %a and its negative became %#x and %#x, not %#x", type->name, value,
                       round_to(type, value), round_to(type, -value), code);
}

/* Floats have more bits than any of these types, so each halfway point is a float. */
static uint32_t expect_nearest_even(const struct definition *type)
{
    for (uint32_t code = 0;; code++) {
        const bool last = value_of(type, code) == type->largest;
        const uint32_t above = last && type->saturates ? code : code + 1;
        const float value = (float)value_of(type, code);
        const float halfway = (float)((value + value_of(type, code + 1)) / 2);
        expect_rounding(type, nextafterf(value, 0), code);
        expect_rounding(type, value, code);
        expect_rounding(type, nextafterf(value, INFINITY), code);
        expect_rounding(type, nextafterf(halfway, 0), code);
        expect_rounding(type, halfway, code % 2 == 0 ? code : above);
        expect_rounding(type, nextafterf(halfway, INFINITY), above);
        if (last)
            return above;
    }
}

Test(low_precision, floats_round_to_nearest_even_and_then_overflow_or_saturate)
{
    for (size_t i = 0; i < COUNT_OF(definitions); i++) {
        const struct definition *type = &definitions[i];
        const uint32_t beyond = expect_nearest_even(type);
        for (int exponent = ilogb(type->largest) + 1; exponent < FLT_MAX_EXP; exponent++)
            expect_rounding(type, ldexpf(1, exponent), beyond);
        for (int exponent = -149; exponent < -type->bias - type->fraction_bits; exponent++)
            expect_rounding(type, ldexpf(1, exponent), 0);
        expect_rounding(type, FLT_MAX, beyond);
        expect_rounding(type, INFINITY, beyond);
    }
}

Test(low_precision, a_nan_stays_a_nan_whatever_its_payload)
{
    static const uint32_t nans[] = {0x7f800001, 0x7fc00000, 0x7fffffff, 0xff800001, 0xffffffff};
    for (size_t i = 0; i < COUNT_OF(definitions); i++)
        for (size_t k = 0; k < COUNT_OF(nans); k++)
            cr_expect(isnan(widen(&definitions[i], round_to(&definitions[i], float_from(nans[k])))),
                      "%s loses the NaN %#x", definitions[i].name, nans[k]);
}
