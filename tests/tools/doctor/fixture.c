/* Running the doctor on fake servers. */
#include "tests/tools/doctor/fixture.h"

#include <stdio.h>
#include <string.h>

struct doctor_fixture fixture;

void doctor_fixture_open(void)
{
    clearenv();
    fixture = (struct doctor_fixture){.host = fake_doctor_host()};
}

void doctor_fixture_close(void)
{
    free(fixture.findings.list);
    temp_folder_remove();
}

void use_server(struct fake_server *server)
{
    fixture.server = server;
    fake_sysfs(server);
    fake_doctor_host_set_server(&fixture.host, server);
}

void run_doctor(void)
{
    muster_error error;
    free(fixture.findings.list);
    cr_assert_eq(doctor_run_checks(&fixture.host, &fixture.findings, &error), MUSTER_OK, "%s",
                 error.text);
    for (int i = 0; i < fixture.findings.count; i++) {
        const struct doctor_finding *finding = &fixture.findings.list[i];
        if (!*finding->evidence || (finding->outcome >= OUTCOME_WARNING && !*finding->fix))
            cr_assert_fail("%s lacks its evidence or fix", finding->check);
    }
}

static const char *all_findings_text(void)
{
    static char text[1 << 16];
    size_t used = 0;
    for (int i = 0; i < fixture.findings.count && used < sizeof text - 1024; i++) {
        const struct doctor_finding *finding = &fixture.findings.list[i];
        used += snprintf(text + used, 1024, "\n%d %s %s: %s", finding->outcome, finding->check,
                         finding->subject, finding->evidence);
    }
    return text;
}

void expect(const char *check, enum doctor_outcome outcome, const char *subject, const char *words)
{
    for (int i = 0; i < fixture.findings.count; i++) {
        const struct doctor_finding *finding = &fixture.findings.list[i];
        if (strcmp(finding->check, check) == 0 && finding->outcome == outcome &&
            strncmp(finding->subject, subject, strlen(subject)) == 0 &&
            (strstr(finding->evidence, words) || strstr(finding->fix, words)))
            return;
    }
    cr_assert_fail("no '%d %s %s: %s' in%s", outcome, check, subject, words, all_findings_text());
}

int count_problems(const char *check)
{
    int count = 0;
    for (int i = 0; i < fixture.findings.count; i++)
        count += fixture.findings.list[i].outcome >= OUTCOME_WARNING &&
                 strcmp(fixture.findings.list[i].check, check) == 0;
    return count;
}

/* A build without verbs rightly warns of every RDMA port. */
static void expect_no_others(const char *check)
{
    const int *totals = fixture.findings.totals;
    cr_assert_eq(totals[OUTCOME_WARNING] + totals[OUTCOME_FAULT],
                 count_problems(check) + (fake_doctor_host_verbs ? 0 : count_problems("ports")),
                 "%s", all_findings_text());
}

void expect_only(const char *check, enum doctor_outcome outcome, const char *subject,
                 const char *words)
{
    run_doctor();
    expect(check, outcome, subject, words);
    expect_no_others(outcome >= OUTCOME_WARNING ? check : "");
}

void expect_healthy(void)
{
    run_doctor();
    expect_no_others("");
}

struct fake_server *card_server(int gpus, uint16_t product, bool switched)
{
    struct fake_server *server = fake_server(FAKE_AMD, 1);
    struct fake_function *above = switched ? fake_plug_switch(server, NULL, 0) : NULL;
    for (int i = 0; i < gpus; i++)
        fake_plug_gpu(server, above, 0, "NVIDIA card", 90)->device->product = product;
    return server;
}

struct fake_server *rack_tray(void)
{
    struct fake_server *server = fake_server(FAKE_GRACE, 2);
    server->iommu = "DMA";
    for (int i = 0; i < 4; i++) {
        struct fake_gpu *gpu = fake_plug_gpu(server, NULL, i / 2, "NVIDIA GB200", 100);
        fake_add_nvlinks(gpu, 18, FAKE_SWITCH);
        gpu->device->product = 0x2941;
        gpu->device->now = (struct fake_pci_link){4, 1};
        gpu->c2c_count = 5;
        gpu->c2c_mbps = 44712;
        gpu->fabric = (struct nvml_fabric){{1, 2, 3}, NVML_OK, 32766, NVML_FABRIC_COMPLETED};
        gpu->fabric_health = 0xaa;
    }
    return server;
}
