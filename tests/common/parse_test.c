/* Values as people type them. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "common/parse.h"
#include "common/sizes.h"

TestSuite(parse, .timeout = 30);

static muster_error error;

static void require_invalid(muster_status status, const char *text)
{
    cr_assert_eq(status, MUSTER_INVALID, "'%s' was accepted", text);
    cr_assert_eq(strstr(error.text, "-x must be "), error.text, "%s", error.text);
    cr_assert_null(strchr(error.text, '\n'));
}

Test(parse, sizes_take_units_and_fractions)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {
        {"0", 0},
        {"010", 10},
        {"8B", 8},
        {"1k", 1024},
        {"1K", 1024},
        {"1.5M", 1572864},
        {".5kb", 512},
        {"0.1K", 102},
        {"2MiB", 2097152},
        {" 8 G\n", 8589934592},
        {"1e3", 1000},
        {"9007199254740993", 9007199254740993},
        {"9223372036854775807", INT64_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t bytes = 1;
        cr_assert_eq(parse_size("-x", cases[i].text, &bytes, &error), MUSTER_OK, "%s", error.text);
        cr_assert_eq(bytes, cases[i].bytes, "'%s'", cases[i].text);
    }
}

Test(parse, anything_else_is_no_size)
{
    static const char *const texts[] = {
        "",    " ",   "K",   "-1",          "-0.5K",  "1.5",
        "1T",  "1KK", "1Ki", "1iB",         "1K B",   "0x10",
        "inf", "nan", "1,5", "8589934592G", "1e5000", "9223372036854775808"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        uint64_t bytes = 7;
        require_invalid(parse_size("-x", texts[i], &bytes, &error), texts[i]);
        cr_assert_eq(bytes, 7);
    }
}

static int64_t integer(const char *text)
{
    int64_t value = 0;
    cr_assert_eq(parse_integer("-x", text, -5, 100, &value, &error), MUSTER_OK, "%s", error.text);
    return value;
}

Test(parse, integers_are_decimal_or_hexadecimal_and_never_octal)
{
    cr_assert_eq(integer("-5"), -5);
    cr_assert_eq(integer(" 100 "), 100);
    cr_assert_eq(integer("010"), 10);
    cr_assert_eq(integer("0X1f"), 31);
}

Test(parse, integers_must_be_whole_and_in_range)
{
    static const char *const texts[] = {"", "-6", "101", "1.0", "1e1", "1K", "0x", "1 2", "one"};
    int64_t value = 0;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        require_invalid(parse_integer("-x", texts[i], -5, 100, &value, &error), texts[i]);
    cr_assert_str_eq(error.text, "-x must be a whole number from -5 to 100, not 'one'");
    static const char beyond[] = "9223372036854775808";
    require_invalid(parse_integer("-x", beyond, 0, INT64_MAX, &value, &error), beyond);
}

Test(parse, numbers_are_finite_decimals_in_range)
{
    double value = 0;
    cr_assert_eq(parse_number("-x", "2.5e1", 0, 25, &value, &error), MUSTER_OK);
    cr_assert_eq(value, 25);
    static const char *const texts[] = {"", "-0.1", "25.1", "nan", "inf", "0x1p1", "1s", "1e999"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        require_invalid(parse_number("-x", texts[i], 0, 25, &value, &error), texts[i]);
}

Test(parse, a_choice_is_a_whole_word_in_either_case)
{
    static const char *const words[] = {"int8", "int", "half"};
    int index = 0;
    cr_assert_eq(parse_choice("-x", " INT ", words, 3, &index, &error), MUSTER_OK);
    cr_assert_eq(index, 1);
    require_invalid(parse_choice("-x", "int88", words, 3, &index, &error), "int88");
    require_invalid(parse_choice("-x", "hal", words, 3, &index, &error), "hal");
    cr_assert_str_eq(error.text, "-x must be int8, int or half, not 'hal'");
}

Test(parse, a_switch_is_0_or_1)
{
    bool on = false;
    cr_assert(parse_switch("-x", "1", &on, &error) == MUSTER_OK && on);
    cr_assert(parse_switch("-x", "0", &on, &error) == MUSTER_OK && !on);
    require_invalid(parse_switch("-x", "10", &on, &error), "10");
}

Test(parse, an_error_is_one_short_line_whatever_was_typed)
{
    char text[5000] = "a\nb\033";
    memset(text + 4, 'c', sizeof text - 5);
    bool on = false;
    require_invalid(parse_switch("-x", text, &on, &error), "a long text");
    cr_assert(strstr(error.text, "'a?b?ccc") && strstr(error.text, "ccc...'"));
    cr_assert_lt(strlen(error.text), 80);
}

Test(parse, an_empty_variable_is_unset)
{
    setenv("MUSTER_SAMPLE", "", 1);
    cr_assert_null(parse_environment("MUSTER_SAMPLE"));
    setenv("MUSTER_SAMPLE", "0", 1);
    cr_assert_str_eq(parse_environment("MUSTER_SAMPLE"), "0");
}
