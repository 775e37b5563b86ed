/*
 * The switches' layout. ibnetdiscover.txt is what ibnetdiscover printed for a fabric of ibsim: four
 * hosts, a leaf for each rail of each two hosts, and two spines, of which one has a storage host.
 */
#include "tools/fleet/run/switch_layout.h"

#include <criterion/criterion.h>

#include "common/sizes.h"
#include "formats/text_file.h"
#include "tests/support/temp_folder.h"

#define IBNETDISCOVER "tests/tools/fleet/ibnetdiscover.txt"

static struct host_list hosts;
static struct switch_layout layout;
static muster_error error;

static void clean_up(void)
{
    host_list_free(&hosts);
    switch_layout_free(&layout);
    layout = (struct switch_layout){0};
    temp_folder_remove();
}

TestSuite(switch_layout, .timeout = 20, .fini = clean_up);

static muster_status read_text(const char *host_text, const char *text)
{
    host_list_free(&hosts);
    switch_layout_free(&layout);
    layout = (struct switch_layout){0};
    temp_folder_write("layout", text);
    cr_assert_eq(host_list_parse(&hosts, host_text, &error), MUSTER_OK);
    return switch_layout_read(&layout, phrase("%s/layout", temp_folder_path()).text, &hosts,
                              &error);
}

/* Each host's domain as a digit, or '-' if it has none; and a space after each level. */
static void require_domains(const char *host_text, const char *text, const char *expected)
{
    muster_error seen = {""};
    cr_assert_eq(read_text(host_text, text), MUSTER_OK, "%s", error.text);
    for (int i = 0; i < layout.levels * hosts.count; i++) {
        const int domain = layout.domains[i / hosts.count][i % hosts.count];
        seen = phrase("%s%c%s", seen.text, domain == NO_HOST ? '-' : '0' + domain,
                      (i + 1) % hosts.count ? "" : " ");
    }
    cr_assert_str_eq(seen.text, expected);
}

static void require_names(int level, int host, const char *nic, const char *expected)
{
    struct host_set set = {0};
    host_set_add(&set, host);
    json_t *nics = json_pack("[s]", nic), *names = switch_layout_names(&layout, level, &set, nics);
    char *text = json_dumps(names, 0);
    cr_assert_str_eq(text, expected);
    free(text);
    json_decref(names);
    json_decref(nics);
}

static char *load_fixture(void)
{
    char *text = NULL;
    cr_assert_eq(text_file_load(IBNETDISCOVER, MIB, &text, &error), MUSTER_OK, "%s", error.text);
    return text;
}

Test(switch_layout, topology_conf_gives_leaves_and_the_switches_above)
{
    require_domains("n[0-8]",
                    "# two pods\nSwitchName=l0 Nodes=n[0,2],other[1-9] LinkSpeed=400\n"
                    "switchname = l1  nodes=\"n1,n3\"\nSwitchName=l2 \\\n Nodes=n[4-5] # new\n"
                    "SwitchName=l3 Nodes=n6.example.org,n7\nSwitchName=a1 Switches=l[0-1]\n"
                    "SwitchName=a2 Switches=l[0-1]\nSwitchName=b Switches=l[2-3]\n"
                    "SwitchName=core Switches=a[1-2],b\n",
                    "01014466- 00004444- ");
    require_names(0, 3, "mlx5_0", "[\"l1\"]");
    require_names(1, 3, "mlx5_0", "[\"a1\", \"a2\"]");
}

Test(switch_layout, blocks_and_the_output_of_scontrol_are_read_too)
{
    require_domains(
        "n[0-3]", "BlockName=b1 Nodes=n[0-1]\nBlockName=b2 Nodes=n[2-3]\nBlockSizes=2\n", "0022 ");
    require_domains("n[0-3].example.org",
                    "SwitchName=l0 Level=0 LinkSpeed=1 Nodes=n[0-2]\nSwitchName=l1 Level=0 "
                    "LinkSpeed=1 Nodes=n3\n"
                    "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[0-3] Switches=l[0-1]\n",
                    "0003 ");
}

Test(switch_layout, ibnetdiscover_gives_a_leaf_for_each_rail)
{
    char *text = load_fixture();
    require_domains("gpu[01-05]", text, "0022- ");
    require_names(0, 2, "mlx5_1", "[\"leaf-u2-r1 (S-0000000000200003)\"]");
    require_names(0, 2, "ibp24s0",
                  "[\"leaf-u2-r1 (S-0000000000200003)\", \"leaf-u2-r0 (S-0000000000200002)\"]");

    /* A port that is down is absent from the file. */
    strstr(text, "gpu04 mlx5_0")[0] = 'x';
    require_domains("gpu[01-04]", text, "0022 ");
    free(text);
}

Test(switch_layout, a_bad_file_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"# nothing\n", "describes no switch"},
        {"SwitchName=l0 Nodes=n[0-1\n", "line 1: a ']' is missing"},
        {"\nSwitchName=l0 Node=n0\n", "line 2: 'Node=n0' is no setting"},
        {"SwitchName=l0\u00a0Nodes=n0\n", "line 1: column 14 is not plain ASCII"},
        {"SwitchName=l0\n", "needs SwitchName, and Nodes or Switches"},
        {"SwitchName=l0 Nodes=n0 Nodes=n1\n", "Nodes must have one value"},
        {"SwitchName=l0 Nodes=\"n0\n", "a closing quote"},
        {"SwitchName=l0 Nodes=n0\nSwitchName=l0 Nodes=n1\n", "line 2: line 1 has described"},
        {"SwitchName=l0 Nodes=n0\nSwitchName=s Switches=l[0-1]\n", "names the switch l1 but"},
        {"SwitchName=l0 Nodes=m[0-1]\n", "none of the fleet's hosts, such as n0"},
        {"SW 2 1 0x0002c9 4x NDR - CA 5 1 0x0002ca ( 'l0' - 'n0 mlx5_0' )\n",
         "not the plain output"},
        {"switchguid=0x1\nSwitch 8 \"S-1\" # \"l0\"\n[1] \"H-2\"[1] # \"n0 ml",
         "line 3: a node's id"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_eq(read_text("n[0-1]", cases[i][0]), MUSTER_INVALID, "%s", cases[i][0]);
        cr_assert(strstr(error.text, cases[i][1]), "%s: %s", cases[i][0], error.text);
    }
    char *text = load_fixture();
    *strstr(text, "switchguid=0x200005") = '\0';
    cr_assert_eq(read_text("gpu01", text), MUSTER_INVALID);
    cr_assert(strstr(error.text, "is the file whole?"), "%s", error.text);
    free(text);
}
