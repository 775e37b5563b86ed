/* Watching the counters of fake servers. */
#include <criterion/criterion.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "counters/counter_json.h"
#include "counters/watch.h"
#include "tests/support/fake_server.h"
#include "tools/json_fields.h"

static struct fake_server *server;
static struct counter_watch_options options;
static struct counter_watch *watch;
static struct counter_report report;

static void clean_up(void)
{
    counter_watch_finish(watch, NULL, NULL);
    counter_report_free(&report);
    temp_folder_remove();
}

TestSuite(counter_watch, .timeout = 60, .fini = clean_up);

static void use_gpus(const char *name)
{
    server = fake_server_named(name);
    options = (struct counter_watch_options){
        .root = temp_folder_path(), .nvml = fake_nvml(server), .reads_all_gpus = true};
}

static struct fake_nic *use_nic(enum fake_nic_kind kind)
{
    server = fake_server(FAKE_INTEL, 1);
    struct fake_nic *nic = fake_plug_nic(server, NULL, 0, kind);
    options = (struct counter_watch_options){.root = fake_sysfs(server), .reads_network = true};
    fake_sysfs_add_counters(server);
    return nic;
}

static void start(void)
{
    counter_watch_finish(watch, NULL, NULL);
    cr_assert_eq(counter_watch_start(&watch, &options, NULL), MUSTER_OK);
    counter_watch_mark(watch, "all_reduce", false);
}

static bool always(const void *context, const struct counter_rise *rise)
{
    return context != rise;
}

static void read_and_begin(const char *activity)
{
    counter_watch_mark(watch, activity, false);
    cr_assert_eq(counter_watch_report(watch, &report, NULL), MUSTER_OK);
    counter_report_mark_used(&report, always, NULL);
}

static const struct counter_rise *expect_rise(enum counter_severity severity, const char *words)
{
    muster_error all = {""};
    for (int i = 0; i < report.rise_count; i++) {
        const muster_error text = counter_rise_text(&report.rises[i]);
        if (strstr(text.text, words) && counter_rise_severity(&report.rises[i]) == severity)
            return &report.rises[i];
        all = phrase("%s\n%d %s", all.text, counter_rise_severity(&report.rises[i]), text.text);
    }
    cr_assert_fail("no '%d %s' in:%s", severity, words, all.text);
    return NULL;
}

static void expect_gap(bool is_failure, const char *words)
{
    muster_error all = {""};
    for (int i = 0; i < report.gap_count; i++) {
        const muster_error text = counter_gap_text(&report.gaps[i]);
        if (strstr(text.text, words) && report.gaps[i].is_failure == is_failure)
            return;
        all = phrase("%s\n%s", all.text, text.text);
    }
    cr_assert_fail("no '%s' in:%s", words, all.text);
}

Test(counter_watch, old_errors_of_a_healthy_server_are_no_rise)
{
    use_gpus("h100");
    options.root = fake_sysfs(server);
    options.reads_network = true;
    fake_sysfs_add_counters(server);
    FAKE_LINK_FIELD(server->gpus[3].links[7], 162) = 9;
    fake_set_nic_counter(server->ports, "counters/link_downed", 4);
    fake_raise_xid(server, 2, 79);
    start();
    read_and_begin("the end");
    cr_assert_eq(report.rise_count + report.gap_count, 0);
    cr_assert_eq(report.counters_read[COUNTERS_NVLINK], 8 * 18 * 3);
    cr_assert_str_eq(counter_report_groups(&report).text,
                     "Xid, ECC, NVLink, PCIe, InfiniBand, RoCE, Ethernet and TCP");
}

Test(counter_watch, a_rise_names_its_link_its_activity_and_its_time_in_every_generation)
{
    static const struct {
        const char *server;
        int field;
        const char *words;
    } cases[] = {{"a100", 161, "NVLink 7 of GPU 3 replayed 412 times during all_gather"},
                 {"h100", 161, "NVLink 7 of GPU 3 replayed 412 times during all_gather"},
                 {"b200", 221, "NVLink 7 of GPU 3 had 412 symbol errors during all_gather"}};
    for (int i = 0; i < 3; i++) {
        use_gpus(cases[i].server);
        server->old_nvml = i == 0;
        start();
        const uint64_t before = clock_unix_us(clock_now());
        read_and_begin("all_gather");
        FAKE_LINK_FIELD(server->gpus[3].links[7], cases[i].field) = 412;
        read_and_begin("alltoall");
        const uint64_t after = clock_unix_us(clock_now());
        cr_assert_eq(counter_watch_finish(watch, &report, NULL), MUSTER_OK);
        watch = NULL;
        const struct counter_rise *rise = expect_rise(COUNTER_FAULT, cases[i].words);
        cr_assert(report.rise_count == 1 && report.gap_count == 0);
        cr_assert(before <= rise->from_us + 1000 && rise->from_us <= rise->to_us &&
                  rise->to_us <= after + 1000);
        json_t *json = counter_rise_json(rise);
        cr_assert_str_eq(json_field_text(json, "uuid"), phrase(FAKE_UUID_FORMAT, 4).text);
        cr_assert_str_eq(json_field_text(json, "bus"), server->gpus[3].device->bus);
        cr_assert_eq(json_field_number(json, "nvlink"), 7);
        json_decref(json);
    }
}

Test(counter_watch, xids_and_memory_errors_count_only_on_the_jobs_gpus)
{
    use_gpus("h100");
    options.reads_all_gpus = false;
    options.gpu_count = 1;
    nvml_device *gpu = NULL;
    options.nvml->init();
    options.nvml->by_index(5, &gpu);
    nvml_read_uuid(options.nvml, gpu, options.gpus[0]);
    start();
    fake_raise_xid(server, 4, 48);
    fake_raise_xid(server, 5, 31);
    fake_raise_xid(server, 5, 119);
    fake_raise_xid(server, 5, 31);
    server->gpus[4].uncorrected = server->gpus[5].uncorrected = 1;
    server->gpus[5].corrected = server->gpus[5].fields[94] = 3;
    read_and_begin("the end");
    expect_rise(COUNTER_WARNING, "GPU 5 reported Xid 31 (a kernel used a bad address) 2 times");
    expect_rise(COUNTER_FAULT, "GPU 5 reported Xid 119");
    expect_rise(COUNTER_FAULT, "GPU 5 had 1 uncorrectable memory error during");
    expect_rise(COUNTER_NORMAL, "GPU 5 corrected 3 memory errors");
    expect_rise(COUNTER_NORMAL, "GPU 5 replayed 3 PCIe packets");
    cr_assert_eq(report.rise_count, 5);
}

Test(counter_watch, a_counter_may_wrap_be_reset_or_read_as_zero_for_a_while)
{
    const struct fake_nic *nic = use_nic(FAKE_INFINIBAND);
    fake_set_nic_counter(nic, "hw_counters/packet_seq_err", UINT32_MAX - 9);
    fake_set_nic_counter(nic, "counters/symbol_error", 5000);
    fake_set_nic_counter(nic, "counters/link_downed", 7);
    start();
    fake_set_nic_counter(nic, "hw_counters/packet_seq_err", 5);
    read_and_begin("all_gather");
    expect_rise(COUNTER_NORMAL, "mlx5_0:1 had 15 sequence errors");
    cr_assert_eq(report.gap_count, 0);

    fake_set_nic_counter(nic, "counters/symbol_error", 100);
    fake_set_nic_counter(nic, "counters/link_downed", 0);
    read_and_begin("alltoall");
    read_and_begin("alltoall");
    fake_set_nic_counter(nic, "counters/symbol_error", 400);
    fake_set_nic_counter(nic, "counters/link_downed", 7);
    read_and_begin("the end");
    expect_rise(COUNTER_FAULT, "had at least 400 symbol errors, most of all during alltoall");
    expect_gap(false, "InfiniBand counters of mlx5_0:1: they were reset");
    cr_assert_eq(report.rise_count, 2);
}

Test(counter_watch, a_full_counter_is_unchecked_and_one_that_fills_is_a_fault)
{
    const struct fake_nic *nic = use_nic(FAKE_INFINIBAND);
    fake_set_nic_counter(nic, "counters/link_downed", 255);
    start();
    fake_set_nic_counter(nic, "counters/port_rcv_errors", 65535);
    read_and_begin("the end");
    expect_gap(false, "link_downed has stopped at its highest value");
    struct counter_rise rise =
        *expect_rise(COUNTER_FAULT, "received at least 65535 damaged packets");
    rise.seconds = 86400;
    rise.from_us = rise.to_us - 86400 * US_PER_S;
    cr_assert_eq(counter_rise_severity(&rise), COUNTER_FAULT);
    rise.total = rise.increase = 65534;
    cr_assert_eq(counter_rise_severity(&rise), COUNTER_WARNING);
}

Test(counter_watch, congestion_and_other_jobs_are_never_a_fault_but_a_bad_cable_is)
{
    const struct fake_nic *nic = use_nic(FAKE_ROCE);
    options.forks = true;
    start();
    fake_set_nic_counter(nic, "hw_counters/rnr_nak_retry_err", 1000000);
    fake_set_nic_counter(nic, "hw_counters/local_ack_timeout_err", 1000000);
    fake_set_nic_counter(nic, "carrier_changes", 2);
    fake_set_nic_counter(nic, "aer_dev_fatal", 1);
    fake_set_tcp_counters(1000000, 5000);
    read_and_begin("the end");
    expect_rise(COUNTER_WARNING, "found a receiver not ready 1000000 times");
    expect_rise(COUNTER_WARNING, "acknowledgement timeouts");
    expect_rise(COUNTER_FAULT, "mlx5_0:1 went down or up 2 times");
    expect_rise(COUNTER_FAULT, "mlx5_0:1 had 1 fatal PCIe error");
    expect_rise(COUNTER_NORMAL, "TCP retransmitted 5000 segments of 1000000");

    fake_set_tcp_counters(1100000, 50000);
    cr_assert_eq(counter_watch_finish(watch, &report, NULL), MUSTER_OK);
    watch = NULL;
    expect_rise(COUNTER_WARNING, "TCP retransmitted 50000 segments");
    expect_rise(COUNTER_WARNING, "the test may not have used it");
    cr_assert_eq(wait(NULL), -1);
}

Test(counter_watch, what_cannot_be_read_is_unchecked)
{
    use_gpus("rtx_4090");
    server->no_events = true;
    options.root = fake_sysfs(server);
    options.reads_network = true;
    start();
    read_and_begin("the end");
    expect_gap(
        false,
        phrase("Xid counters of GPU 0 and %d more: not supported", server->gpu_count - 1).text);
    expect_gap(false, "ECC counters of GPU 0");
    expect_gap(false, "TCP counters: the kernel does not show them");
    cr_assert_str_eq(counter_report_groups(&report).text, "PCIe");

    options.gpu_count = 1;
    options.reads_all_gpus = false;
    start();
    read_and_begin("the end");
    expect_gap(false, "NVML does not show every GPU");
}

Test(counter_watch, a_gpu_that_is_lost_keeps_its_xid)
{
    use_gpus("h100");
    start();
    fake_raise_xid(server, 6, 79);
    server->gpus[6].failure = NVML_GPU_IS_LOST;
    read_and_begin("the end");
    expect_rise(COUNTER_FAULT, "GPU 6 reported Xid 79");
    expect_gap(true, "the counters of GPU 6: the GPU has fallen off the bus");
    cr_assert_eq(report.gap_count, 1);
}

Test(counter_watch, a_hung_driver_ends_no_reading_but_its_own)
{
    const struct fake_nic *nic = use_nic(FAKE_ETHERNET);
    fake_plug_gpu(server, NULL, 0, "NVIDIA L40S", 89);
    options.nvml = fake_nvml(server);
    options.reads_all_gpus = true;
    options.timeout_ns = NS_PER_S;
    start();
    server->hangs = true;
    fake_raise_xid(server, 0, 119);
    fake_set_nic_counter(nic, "statistics/rx_crc_errors", 9000);
    for (int i = 0; i < 100; i++) /* only the first waits, or the suite's time would run out */
        read_and_begin("alltoall");
    expect_gap(true, "NVML has not answered for 1 s");
    expect_rise(COUNTER_FAULT, "Xid 119");
    expect_rise(COUNTER_FAULT, "eth0 received 9000 damaged frames during all_reduce");

    server->hangs = false;
    while (report.gaps[0].is_failure)
        read_and_begin("the end");
    expect_gap(false, "NVML took more than 1 s");
}

Test(counter_watch, a_child_that_hangs_in_a_file_is_ended)
{
    use_nic(FAKE_ETHERNET);
    const muster_error path = phrase("%s/proc/net/snmp", options.root);
    cr_assert(unlink(path.text) == 0 && mkfifo(path.text, 0600) == 0);
    options.forks = true;
    options.timeout_ns = 100 * NS_PER_MS;
    start();
    cr_assert_eq(counter_watch_finish(watch, &report, NULL), MUSTER_OK);
    watch = NULL;
    expect_gap(true, "a NIC's driver has not answered");
    cr_assert_eq(wait(NULL), -1);
}

Test(counter_watch, only_a_long_activity_is_read_while_it_runs)
{
    const struct fake_nic *nic = use_nic(FAKE_EFA);
    options.period_ns = NS_PER_MS;
    start();
    fake_set_nic_counter(nic, "hw_counters/rx_drops", 3);
    clock_sleep(50 * NS_PER_MS);
    cr_assert(counter_watch_report(watch, &report, NULL) == MUSTER_OK && report.rise_count == 0);
    counter_watch_mark(watch, "the burn", true);
    fake_set_nic_counter(nic, "hw_counters/rx_drops", 10);
    while (report.rise_count == 0 || report.rises->increase < 10)
        cr_assert_eq(counter_watch_report(watch, &report, NULL), MUSTER_OK);
    expect_rise(COUNTER_WARNING, "dropped 10 packets, most of all during the burn");
}

Test(counter_watch, a_variable_turns_it_off)
{
    muster_error error;
    use_gpus("h100");
    setenv("MUSTER_COUNTERS", "0", 1);
    start();
    read_and_begin("the end");
    cr_assert(!watch && !counter_report_has_readings(&report));
    setenv("MUSTER_COUNTERS", "never", 1);
    cr_assert_eq(counter_watch_start(&watch, &options, &error), MUSTER_INVALID);
    cr_assert(strstr(error.text, "MUSTER_COUNTERS"));
}
