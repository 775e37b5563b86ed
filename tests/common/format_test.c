/* Sizes as text. */
#include <criterion/criterion.h>

#include "common/format.h"

TestSuite(format, .timeout = 60);

Test(format, a_size_is_exact_or_has_four_digits)
{
    cr_expect_str_eq(format_size(0).text, "0 B");
    cr_expect_str_eq(format_size(64 * MIB).text, "64 MiB");
    cr_expect_str_eq(format_size(MIB + 4).text, "1048580 B");
    cr_expect_str_eq(format_size(3 * MIB / 2).text, "1536 KiB");
    cr_expect_str_eq(format_size(UINT64_MAX).text, "18446744073709551615 B");
    cr_expect_str_eq(format_bytes(1.5 * MIB, false).text, "1.5 MiB");
    cr_expect_str_eq(format_bytes(4.0 * GIB / 3, false).text, "1.333 GiB");
    cr_expect_str_eq(format_bytes(7.5, false).text, "7.5 B");
}
