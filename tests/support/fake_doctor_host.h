/*
 * A fake server, as `muster doctor` and the topology's probe see it:
 *
 *     struct doctor_host host = fake_doctor_host();
 *     fake_doctor_host_set_server(&host, fake_server_named("h100"));
 *     doctor_run_checks(&host, &findings, &error);
 *     topology_probe(&topology, &(struct probe_options){host.root, host.nvml}, &error);
 */
#ifndef MUSTER_TESTS_SUPPORT_FAKE_DOCTOR_HOST_H
#define MUSTER_TESTS_SUPPORT_FAKE_DOCTOR_HOST_H

#include "tests/support/fake_server.h"
#include "tools/doctor/doctor.h"

/* With generous limits, and as yet no server. */
struct doctor_host fake_doctor_host(void);

/* Call it again after a change that sysfs or libibverbs would show. */
void fake_doctor_host_set_server(struct doctor_host *host, const struct fake_server *shown);

/* For the function above. Its address is NULL in a build without verbs. */
const struct verbs_library *fake_doctor_host_verbs(const struct fake_server *server)
    __attribute__((weak));

#endif
