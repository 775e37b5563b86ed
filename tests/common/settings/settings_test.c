/* The environment variables of the engine. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "common/host.h"
#include "common/settings/settings.h"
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
    cr_assert_eq(read_with("NCCL_MAX_CTAS", "16").max_ctas, 16);
    cr_assert_eq(read_with("NCCL_BUFFSIZE", "8388608").buffer_bytes, 8 * MIB);
    cr_assert_eq(read_with("NCCL_NVLS_ENABLE", "0").nvls, FEATURE_OFF);
    cr_assert_eq(read_with("NCCL_NVLS_ENABLE", "2").nvls, FEATURE_AUTO);
    cr_assert_eq(read_with("NCCL_MNNVL_ENABLE", "1").mnnvl, FEATURE_ON);
    static const char *const levels[] = {"LOC", "NVL", "PIX", "PXB", "PHB", "SYS"};
    for (int i = 0; i < 6; i++) {
        static const int numbered[] = {P2P_LOC, P2P_PIX, P2P_PXB, P2P_PHB, P2P_SYS, P2P_SYS};
        cr_assert_eq(read_with("NCCL_P2P_LEVEL", levels[i]).p2p_level, P2P_LOC + i);
        cr_assert_eq(read_with("NCCL_P2P_LEVEL", (char[]){'0' + i, 0}).p2p_level, numbered[i]);
    }
    cr_assert_eq(read_with("MUSTER_FAULT", "corrupt:0").fault, FAULT_CORRUPT);
    const struct settings link = read_with("MUSTER_FAULT", "link:3");
    cr_assert(link.fault == FAULT_LINK && link.fault_rank == 3);
}

Test(settings, the_stricter_of_two_bounds_on_channels_wins)
{
    const struct settings both = {
        .min_channels = 2, .min_ctas = 4, .max_channels = 8, .max_ctas = 16};
    cr_expect(settings_min_channels(&both) == 4 && settings_max_channels(&both) == 8);
    cr_expect_eq(settings_max_channels(&(struct settings){.max_ctas = 16}), 16);
}

Test(settings, lists_follow_nccls_grammar)
{
    struct selection read =
        read_with("NCCL_ALGO", "Ring, PAT;allreduce:^tree;ALL_GATHER:nvls;").algorithms;
    cr_expect(selection_allows(&read, OPERATION_REDUCE, ALGORITHM_RING) &&
              selection_names(&read, OPERATION_REDUCE, ALGORITHM_RAIL_RINGS) &&
              !selection_allows(&read, OPERATION_REDUCE, ALGORITHM_HIERARCHICAL) &&
              !selection_allows(&read, OPERATION_REDUCE, ALGORITHM_ONE_SHOT));
    cr_expect_eq(read.banned[OPERATION_ALL_REDUCE], 1 << ALGORITHM_TREE);
    cr_expect_eq(read.named[OPERATION_ALL_GATHER], 1 << ALGORITHM_NVLS);
    cr_expect(read.own_list[OPERATION_ALL_GATHER] && !read.own_list[OPERATION_REDUCE_SCATTER]);

    read = read_with("NCCL_PROTO", "^LL").protocols;
    cr_expect(!selection_ever_names(&read, PROTOCOL_LL128), "leaving one out asks for no other");
    read = read_with("NCCL_PROTO", "reduce:^ll,simple").protocols;
    cr_expect(selection_names(&read, OPERATION_REDUCE, PROTOCOL_LL128));
    cr_expect_eq(read.banned[OPERATION_REDUCE_SCATTER], 0);
}

Test(settings, a_bad_value_is_refused_by_name)
{
    static const char *const mistakes[][2] = {
        {"NCCL_P2P_DISABLE", "true"},     {"NCCL_SHM_DISABLE", "-1"},
        {"NCCL_MAX_CTAS", "0"},           {"NCCL_MAX_CTAS", "4294967297"},
        {"NCCL_ALGO", "fastest"},         {"NCCL_PROTO", "L"},
        {"MUSTER_FAULT", "corrupt"},      {"MUSTER_FAULT", "corrupt:"},
        {"MUSTER_FAULT", "link:-1"},      {"MUSTER_FAULT", "link:4"},
        {"MUSTER_FAULT", "corrupt:1x"},   {"NCCL_P2P_LEVEL", "far"},
        {"NCCL_BUFFSIZE", "0"},           {"NCCL_NVLS_ENABLE", "3"},
        {"NCCL_ALGO", "ring;tree"},       {"NCCL_ALGO", "allreduce:"},
        {"NCCL_ALGO", "everything:ring"}, {"NCCL_ALGO", "^"},
        {"NCCL_ALGO", "ring,,tree"},      {"NCCL_ALGO", "rings"},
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
        {"NCCL_ALGO", "tree", "ring"},
        {"NCCL_PROTO", "LL", "Simple"},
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

static struct local_settings local_with(const char *name, const char *value)
{
    struct local_settings settings;
    unset_all();
    setenv(name, value, 1);
    cr_assert_eq(local_settings_read(&settings, &error), MUSTER_OK, "%s", error.text);
    return settings;
}

static const char *ignored_variable(void)
{
    const struct setting *setting = settings_table;
    while (setting->name && !setting_is_ignored(setting))
        setting++;
    return setting->name;
}

#define AT(field) offsetof(struct local_settings, field)

Test(settings, network_variables_take_what_nccl_takes_and_leave_the_default_for_the_rest)
{
    static const struct {
        const char *name;
        const char *text;
        size_t offset;
        int value;
        bool ignored;
    } cases[] = {
        {"NCCL_IB_DISABLE", "2", AT(ib_disable), 1, false},
        {"NCCL_IB_DISABLE", "true", AT(ib_disable), 0, true},
        {"NCCL_IB_GID_INDEX", "3", AT(ib_gid_index), 3, false},
        {"NCCL_IB_GID_INDEX", "256", AT(ib_gid_index), -1, true},
        {"NCCL_IB_QPS_PER_CONNECTION", "128", AT(ib_qps), 128, false},
        {"NCCL_IB_QPS_PER_CONNECTION", "0", AT(ib_qps), 0, true},
        {"NCCL_IB_ECE_ENABLE", "0", AT(ib_ece), FEATURE_OFF, false},
        {"NCCL_IB_ADDR_FAMILY", "ipv6", AT(ib_family), 0, true},
        {"NCCL_IB_ADDR_RANGE", "10.0.0.0", AT(ib_range), 0, true},
        {"NCCL_IB_ADDR_RANGE", "10.0.0.0/33", AT(ib_range), 0, true},
        {"NCCL_IB_ADDR_RANGE", "10.0.0/8", AT(ib_range), 0, true},
        {"NCCL_IB_TC", "0x6a", AT(ib_tc), 106, false},
        {"NCCL_IB_SL", "5", AT(ib_sl), 5, false},
        {"NCCL_IB_TIMEOUT", "", AT(ib_timeout), 18, false},
        {"NCCL_IB_TIMEOUT", "31", AT(ib_timeout), 31, false},
        {"NCCL_IB_TIMEOUT", "2000", AT(ib_timeout), 0, false},
        {"NCCL_IB_RETRY_CNT", "0", AT(ib_retry_count), 0, false},
        {"NCCL_IB_RETRY_CNT", "13", AT(ib_retry_count), 7, true},
        {"NCCL_NET_GDR_LEVEL", "PHB", AT(gdr_level), PCI_PHB, false},
        {"NCCL_NET_GDR_LEVEL", "1", AT(gdr_level), PCI_PIX, false},
        {"NCCL_NET_GDR_LEVEL", "10", AT(gdr_level), PCI_SYS, false},
        {"NCCL_NET_GDR_LEVEL", "far", AT(gdr_level), PCI_PXB, true},
        {"NCCL_NET_PLUGIN", "none", AT(no_bonding), 1, false},
        {"NCCL_NET_PLUGIN", "soft-bonding", AT(no_bonding), 0, false},
        {"NCCL_NET_PLUGIN", "ofi", AT(no_bonding), 0, true},
        {"NCCL_DEBUG", "info", AT(debug), LOG_INFO, false},
        {"NCCL_DEBUG", "debug", AT(debug), LOG_NONE, true},
        {"MUSTER_PORT_RANGE", "7-65535", AT(ports[0]), 7, false},
        {"MUSTER_PORT_RANGE", "7-65535", AT(ports[1]), 65535, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct local_settings read = local_with(cases[i].name, cases[i].text);
        int value = 0;
        memcpy(&value, (const char *)&read + cases[i].offset, sizeof value);
        cr_assert_eq(value, cases[i].value, "%s=%s", cases[i].name, cases[i].text);
        cr_assert_eq(ignored_variable() != NULL, cases[i].ignored, "%s", cases[i].text);
    }
}

Test(settings, a_bad_port_range_and_an_overlong_text_are_refused)
{
    static const char *const ranges[] = {"5", "5-", "-5", "0-9", "9-8", "1-65536", "1-2-3", "a-b"};
    struct local_settings settings;
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        setenv("MUSTER_PORT_RANGE", ranges[i], 1);
        cr_assert_eq(local_settings_read(&settings, &error), MUSTER_INVALID, "%s", ranges[i]);
        cr_assert_not_null(strstr(error.text, "MUSTER_PORT_RANGE must be LOW-HIGH"));
    }
    char text[sizeof settings.host_id + 1] = "";
    memset(text, 'x', sizeof text - 1);
    settings = local_with("NCCL_HOSTID", text + 1);
    cr_assert_str_eq(settings.host_id, text + 1);
    setenv("NCCL_HOSTID", text, 1);
    cr_assert_eq(local_settings_read(&settings, &error), MUSTER_INVALID);
}

Test(settings, a_host_id_replaces_the_identity_of_the_host)
{
    const struct local_settings a = local_with("NCCL_HOSTID", "a");
    const struct local_settings b = local_with("NCCL_HOSTID", "b");
    const struct local_settings unset = local_with("NCCL_HOSTID", "");
    cr_assert_neq(host_hash(&a), host_hash(&b));
    cr_assert_neq(host_hash(&a), host_hash(&unset));
    cr_assert_eq(host_hash(&a), host_hash(&(struct local_settings){.host_id = "a"}));
}
