/* One test with each outcome, for the tests of scripts/test. */
#include <criterion/criterion.h>
#include <stdlib.h>

Test(good, passes)
{
    cr_assert(true);
}

Test(good, skips)
{
    cr_skip_test("needs a unicorn");
}

Test(slow_good, passes)
{
    cr_assert(true);
}

Test(bad, fails)
{
    cr_assert(false, "the reason");
}

Test(bad, crashes)
{
    abort();
}

Test(bad, leaks)
{
    static void *volatile kept;
    for (int i = 0; i < 100; i++)
        kept = malloc(64);
    cr_assert_not_null(kept);
}

Test(gpu_sanitized, passes)
{
    cr_assert(true);
}
