/* The inventory of fake servers: what is read, what differs, and which part a finding names. */
#include <criterion/criterion.h>

#include "tests/support/fake_server.h"
#include "tools/evidence/evidence.h"
#include "tools/evidence/inventory.h"
#include "tools/json_fields.h"

#define REQUIRE_TEXT(object, key, text) cr_assert_str_eq(json_field_text(object, key), text)

static struct fake_server *server;
static const char *root;
static json_t *hosts;

static void set_up(void)
{
    temp_folder_parent = "/dev/shm";
    server = fake_hgx_h100();
    root = fake_sysfs(server);
    hosts = json_array();
    temp_folder_write("sys/class/dmi/id/bios_version", "1.6.7   \n");
    temp_folder_write("sys/class/infiniband/mlx5_2/node_guid", "a088:c203:0001:0002\n");
    for (int i = 0; i < 8; i++) {
        temp_folder_write(phrase("sys/class/infiniband/mlx5_%d/fw_ver", i).text, "28.39.1002\n");
        temp_folder_write(phrase("sys/class/infiniband/mlx5_%d/board_id", i).text, "MT_838\n");
    }
}

static void clean_up(void)
{
    json_decref(hosts);
    temp_folder_remove();
}

TestSuite(inventory, .init = set_up, .fini = clean_up, .timeout = 60);

static void add_process(const char *host)
{
    json_t *seen = inventory_host_read(root, fake_nvml(server));
    hosts = inventory_add_process(hosts, json_with(seen, "host", json_string(host)));
    cr_assert(hosts);
}

/* The sentences of all differences, one after the other. */
static muster_error differences_text(void)
{
    json_t *differences = inventory_differences(hosts);
    muster_error all = {""};
    for (size_t i = 0; i < json_array_size(differences); i++)
        all = phrase("%s%s", all.text,
                     inventory_difference_text(json_array_get(differences, i)).text);
    json_decref(differences);
    return all;
}

Test(inventory, a_server_gives_its_parts_and_what_cannot_be_read_is_null)
{
    add_process("a");
    const json_t *host = json_array_get(hosts, 0), *gpu = json_field_item(host, "gpus", 3);
    REQUIRE_TEXT(host, "bios", "1.6.7");
    REQUIRE_TEXT(host, "kernel", "6.8.0-generic");
    REQUIRE_TEXT(host, "driver", server->driver_version);
    cr_assert(json_is_null(json_object_get(host, "serial")));
    cr_assert_eq(json_field_count(host, "gpus"), 8);
    REQUIRE_TEXT(gpu, "bus", server->gpus[3].device->bus);
    REQUIRE_TEXT(gpu, "uuid", phrase(FAKE_UUID_FORMAT, 4).text);
    cr_assert(*json_field_text(gpu, "serial") && *json_field_text(gpu, "vbios"));
    const json_t *nic = json_field_item(host, "nics", 2);
    REQUIRE_TEXT(nic, "name", "mlx5_2:1");
    REQUIRE_TEXT(nic, "bus", server->ports[2].device->bus);
    REQUIRE_TEXT(nic, "guid", "a088:c203:0001:0002");
    REQUIRE_TEXT(nic, "firmware", "28.39.1002");
}

Test(inventory, a_driver_that_fails_leaves_the_gpus_of_the_bus)
{
    server->init_result = NVML_VERSION_MISMATCH;
    add_process("a");
    const json_t *host = json_array_get(hosts, 0), *gpu = json_field_item(host, "gpus", 7);
    REQUIRE_TEXT(host, "driver", server->driver_version);
    REQUIRE_TEXT(gpu, "bus", server->gpus[7].device->bus);
    cr_assert(json_is_null(json_object_get(gpu, "serial")));
}

Test(inventory, tasks_that_each_see_one_gpu_add_up_to_their_host)
{
    for (int task = 0; task < 8; task++) {
        for (int gpu = 0; gpu < 8; gpu++)
            server->gpus[gpu].hidden = gpu != task;
        add_process("a");
    }
    const json_t *host = json_array_get(hosts, 0);
    cr_assert(json_array_size(hosts) == 1 && json_field_number(host, "processes") == 8);
    cr_assert(json_field_count(host, "gpus") == 8 && json_field_count(host, "nics") == 9);
    for (int gpu = 0; gpu < 8; gpu++)
        REQUIRE_TEXT(json_field_item(host, "gpus", gpu), "uuid",
                     phrase(FAKE_UUID_FORMAT, gpu + 1).text);
}

Test(inventory, the_few_that_differ_are_named_even_if_they_come_first)
{
    temp_folder_write("proc/sys/kernel/osrelease", "5.15.0\n");
    temp_folder_write("sys/class/infiniband/mlx5_5/fw_ver", "28.36.1010\n");
    add_process("a");
    temp_folder_write("proc/sys/kernel/osrelease", "6.8.0\n");
    temp_folder_write("sys/class/infiniband/mlx5_5/fw_ver", "28.39.1002\n");
    add_process("b");

    /* Neither an unknown value nor the firmware of another kind of card is a difference. */
    temp_folder_write("sys/class/dmi/id/bios_version", "");
    temp_folder_write("sys/class/infiniband/mlx5_7/board_id", "MT_224\n");
    temp_folder_write("sys/class/infiniband/mlx5_7/fw_ver", "22.41.1000\n");
    add_process("c");
    cr_assert_str_eq(differences_text().text,
                     "a: kernel is 5.15.0, and 2 others have 6.8.0."
                     "a mlx5_5:1: NIC firmware is 28.36.1010, and 22 others have 28.39.1002.");
}

Test(inventory, one_odd_gpu_is_named_on_a_single_host)
{
    server->gpus[5].vbios = "96.00.61.00.01";
    add_process("a");
    const muster_error expected =
        phrase("a %s: VBIOS is 96.00.61.00.01, and 7 others have ", server->gpus[5].device->bus);
    cr_assert(strstr(differences_text().text, expected.text), "%s", differences_text().text);
}

static json_t *rise_of(const char *host, int gpu, const char *severity)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:s}", "host", host, "part_kind", "gpu", "bus",
                     server->gpus[gpu].device->bus, "group", "nvlink", "severity", severity);
}

Test(inventory, a_finding_gets_the_identity_and_the_counters_of_its_own_part)
{
    add_process("a");
    server->first_gpu_id = 100;
    add_process("b");
    const char *bus = server->gpus[3].device->bus;
    json_t *document = evidence_add_to_findings(
        json_pack("{s:{s:O}, s:{s:[o, o, o, o]}, s:[{s:s, s:[s], s:s#, s:[]}, "
                  "{s:s, s:[s], s:[s], s:[]}, {s:s, s:[s], s:[]}]}",
                  "inventory", "hosts", hosts, "counters", "rises", rise_of("a", 3, "fault"),
                  rise_of("b", 2, "fault"), rise_of("b", 3, "normal"), rise_of("b", 3, "fault"),
                  "findings", "blame", "gpu", "hosts", "b", "bus", bus, (int)strlen(bus) - 2,
                  "reproduce", "blame", "nic", "hosts", "a", "devices", "mlx5_2:1", "reproduce",
                  "blame", "host", "hosts", "b", "reproduce"),
        NULL);
    const json_t *gpu = json_field_item(document, "findings", 0),
                 *nic = json_field_item(document, "findings", 1);
    REQUIRE_TEXT(json_field_item(gpu, "identity", 0), "uuid", phrase(FAKE_UUID_FORMAT, 104).text);
    REQUIRE_TEXT(json_field_item(gpu, "identity", 1), "bios", "1.6.7");
    cr_assert_eq(json_field_count(gpu, "counters"), 2);
    REQUIRE_TEXT(json_field_item(gpu, "counters", 0), "severity", "fault");
    cr_assert_eq(json_field_count(gpu, "reproduce"), 1);
    REQUIRE_TEXT(json_field_item(gpu, "reproduce", 0), "command",
                 phrase("nvidia-smi nvlink -e -i %s", bus).text);
    REQUIRE_TEXT(json_field_item(nic, "identity", 0), "guid", "a088:c203:0001:0002");
    cr_assert_eq(json_field_count(nic, "counters"), 0);
    cr_assert_eq(json_field_count(json_field_item(document, "findings", 2), "counters"), 3);
    json_decref(document);
}
