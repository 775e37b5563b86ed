/*
 * What real jobs give away to someone who records their traffic (tests/mocks/wiretap.c).
 *
 * Most of a job's secrets are random, so the test does not know them. It tries every 16 bytes of
 * the recording as the secret of every recorded challenge.
 */
#include "transport/socket/handshake.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/command.h"
#include "tests/support/ports.h"
#include "tests/support/temp_folder.h"
#include "transport/bootstrap/find_root.h"

#define TOKEN "hush-hush"

enum { CHALLENGE_BYTES = offsetof(struct handshake_message, payload) };

static char recording[1 << 20];
static size_t recorded;

TestSuite(handshake, .timeout = 120, .fini = command_clean_up);

/* Counts the challenges whose secret is among these bytes. */
static int count_exposed(const char *bytes, size_t size)
{
    const struct handshake_header header = {
        HANDSHAKE_CHALLENGE, CHALLENGE_BYTES - 8, {HANDSHAKE_MAGIC, HANDSHAKE_VERSION}};
    int exposed = 0;
    for (const char *at = recording;
         (at = memmem(at, (size_t)(recording + recorded - at), &header, sizeof header)); at++) {
        struct handshake handshake = {0};
        memcpy(&handshake.message, at, CHALLENGE_BYTES);
        for (size_t i = 0; i + sizeof handshake.secret <= size; i++) {
            /* Most of the traffic is zeros, and the last key need not be tried again. */
            if (i > 0 && memcmp(&handshake.secret, bytes + i, sizeof handshake.secret) == 0)
                continue;
            memcpy(&handshake.secret, bytes + i, sizeof handshake.secret);
            exposed += handshake_verify(&handshake);
        }
    }
    return exposed;
}

/* Two processes, each with its number in $r. */
static void require_nothing_exposed(const char *line)
{
    char path[512], job[32];
    const uint16_t port = ports_reserve(1);
    snprintf(path, sizeof path, "%s/recording", temp_folder_path());
    command_run(0,
                "NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 WORLD_SIZE=2 NCCL_COMM_ID=127.0.0.1:%u "
                "MUSTER_JOB_TOKEN=" TOKEN " MOCK_WIRETAP=%s sh -c 'for r in 0 1; do (env RANK=$r "
                "LD_PRELOAD=\"$BUILD/mocks/libwiretap.so\" %s; "
                "echo exit $? >&2) & done; wait'",
                port, path, line);
    REQUIRE(occurrences(command.err, "exit 0\n") == 2);
    REQUIRE(strstr(command.err, "replay to a bootstrap root: refused") &&
            strstr(command.err, "replay to a peer: refused"));
    REQUIRE(occurrences(command.err, "replay to") == occurrences(command.err, ": refused"));

    FILE *file = fopen(path, "r");
    cr_assert_not_null(file);
    recorded = fread(recording, 1, sizeof recording, file);
    fclose(file);
    cr_assert_lt(recorded, sizeof recording);
    cr_assert_null(memmem(recording, recorded, TOKEN, strlen(TOKEN)));
    cr_assert_eq(count_exposed(recording, recorded), 0);

    /* The search would have found a secret: it recognises the one that follows from the token. */
    snprintf(job, sizeof job, "port %u", port);
    const struct secret known =
        find_root_secret(&(struct bootstrap_rendezvous){.job = job, .secret = TOKEN});
    cr_assert_geq(count_exposed((const char *)&known, sizeof known), 2);
}

Test(handshake, a_recording_of_the_bootstrap_and_the_network_admits_nobody)
{
    require_nothing_exposed("NCCL_HOSTID=$r NCCL_TESTS_SPLIT=\"MOD 1\" " ALL_REDUCE_CPU
                            " -b 8 -e 8 -n 1 -w 0");
}

Test(handshake, a_recording_of_muster_links_admits_nobody)
{
    require_nothing_exposed("muster links --quick --device cpu");
}
