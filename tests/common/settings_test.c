/* The environment variables of the engine. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "common/settings.h"
#include "common/sizes.h"

static muster_error error;

static void unset_all(void)
{
    for (const struct setting *setting = settings_table; setting->name; setting++)
        unsetenv(setting->name);
}

TestSuite(settings, .timeout = 30, .init = unset_all);

static struct settings read_with(const char *name, const char *value)
{
    struct settings settings;
    memset(&settings, 0xff, sizeof settings);
    setenv(name, value, 1);
    cr_assert_eq(settings_read(&settings, 4, &error), MUSTER_OK, "%s", error.text);
    unsetenv(name);
    return settings;
}

Test(settings, an_empty_value_leaves_the_default)
{
    const struct settings defaults = {0};
    for (const struct setting *setting = settings_table; setting->name; setting++) {
        const struct settings read = read_with(setting->name, "");
        cr_assert_null(settings_difference(&defaults, &read), "%s", setting->name);
    }
}

Test(settings, each_variable_fills_its_field)
{
    cr_assert_eq(read_with("NCCL_P2P_DISABLE", "1").p2p_disable, 1);
    cr_assert_eq(read_with("NCCL_SHM_DISABLE", "1").shm_disable, 1);
    cr_assert_eq(read_with("NCCL_MAX_CTAS", "16").max_channels, 16);
    cr_assert_eq(read_with("MUSTER_ALGO", "Two-Shot").algorithm, ALGORITHM_TWO_SHOT);
    cr_assert_eq(read_with("MUSTER_PROTO", "ll").protocol, CHOOSE_LL);
    cr_assert_eq(read_with("MUSTER_FAULT", "corrupt:0").fault, FAULT_CORRUPT);
    const struct settings link = read_with("MUSTER_FAULT", "link:3");
    cr_assert(link.fault == FAULT_LINK && link.fault_rank == 3);
}

Test(settings, a_bad_value_is_refused_by_name)
{
    static const char *const mistakes[][2] = {
        {"NCCL_P2P_DISABLE", "true"},   {"NCCL_SHM_DISABLE", "-1"},
        {"NCCL_MAX_CTAS", "0"},         {"NCCL_MAX_CTAS", "4294967297"},
        {"MUSTER_ALGO", "fastest"},     {"MUSTER_PROTO", "L"},
        {"MUSTER_FAULT", "corrupt"},    {"MUSTER_FAULT", "corrupt:"},
        {"MUSTER_FAULT", "link:-1"},    {"MUSTER_FAULT", "link:4"},
        {"MUSTER_FAULT", "corrupt:1x"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        struct settings settings;
        setenv(mistakes[i][0], mistakes[i][1], 1);
        cr_assert_eq(settings_read(&settings, 4, &error), MUSTER_INVALID, "%s", mistakes[i][1]);
        cr_assert_not_null(strstr(error.text, mistakes[i][0]), "%s", error.text);
        unsetenv(mistakes[i][0]);
    }
}

Test(settings, a_difference_names_its_variable)
{
    static const char *const pairs[][3] = {
        {"NCCL_P2P_DISABLE", "0", "1"},
        {"NCCL_SHM_DISABLE", "0", "1"},
        {"NCCL_MAX_CTAS", "8", "16"},
        {"MUSTER_ALGO", "auto", "ring"},
        {"MUSTER_PROTO", "LL", "Simple"},
        {"MUSTER_FAULT", "link:1", "link:2"},
        {"MUSTER_FAULT", "link:1", "corrupt:1"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        const struct settings a = read_with(pairs[i][0], pairs[i][1]);
        const struct settings b = read_with(pairs[i][0], pairs[i][2]);
        cr_assert_null(settings_difference(&a, &a));
        cr_assert_str_eq(settings_difference(&a, &b), pairs[i][0]);
    }
}
