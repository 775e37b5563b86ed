/* Running the doctor on fake servers. A suite needs `.init = doctor_fixture_open, .fini =
 * doctor_fixture_close`. */
#ifndef MUSTER_TESTS_TOOLS_DOCTOR_FIXTURE_H
#define MUSTER_TESTS_TOOLS_DOCTOR_FIXTURE_H

#include <criterion/criterion.h>

#include "tests/support/fake_doctor_host.h"

#define DOCTOR_SUITE(name) \
    TestSuite(name, .timeout = 60, .init = doctor_fixture_open, .fini = doctor_fixture_close)

/* It starts as a healthy server's. */
struct doctor_fixture {
    struct fake_server *server;
    struct doctor_host host;
    struct doctor_findings findings;
};

extern struct doctor_fixture fixture;

void doctor_fixture_open(void);
void doctor_fixture_close(void);

/* Writes the server's files. Changes that only NVML or CUDA would show do not need it again. */
void use_server(struct fake_server *server);

void run_doctor(void);

/* The last run has this finding: its subject starts so, and its evidence or fix has the
 * words. */
void expect(const char *check, enum doctor_outcome outcome, const char *subject, const char *words);

/* Runs the doctor. That finding is there, and every warning or fault is of its check. */
void expect_only(const char *check, enum doctor_outcome outcome, const char *subject,
                 const char *words);

/* Runs the doctor, and finds no warning and no fault. */
void expect_healthy(void);

/* How many findings of a check are warnings or faults. */
int count_problems(const char *check);

/* `gpus` cards of one product below one switch, or else each below the CPU. No NIC, no NVLink. */
struct fake_server *card_server(int gpus, uint16_t product, bool switched);

/* Two Grace CPUs and four GPUs of a rack, without NICs. */
struct fake_server *rack_tray(void);

#endif
