/*
 * Two ends of the verbs provider in one process, over the fake or in the Soft-RoCE VM, and checked
 * traffic.
 */
#ifndef MUSTER_TESTS_TRANSPORT_NET_VERBS_PAIR_FIXTURE_VERBS_H
#define MUSTER_TESTS_TRANSPORT_NET_VERBS_PAIR_FIXTURE_VERBS_H

#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/temp_folder.h"
#include "tests/transport/net/verbs/fake_verbs.h"

/* A frame's slot is used again only after more frames than a conn can have under way. */
enum { FIXTURE_SLOTS = 128, FIXTURE_SLOT_BYTES = 8192, FIXTURE_RANGE_START = 4096 };
enum { FIXTURE_REGION_BYTES = FIXTURE_RANGE_START + 2 * FIXTURE_SLOTS * FIXTURE_SLOT_BYTES };

struct verbs_end {
    struct local_settings settings;
    struct log log;
    muster_error error;
    struct net_provider *provider;
    struct net_region regions[REGION_COUNT];
    struct net_remote_range range;
    int downs, ups;
};

/* One end of a conn. Frame number n is the same on every conn. */
struct test_conn {
    struct verbs_end *end;
    struct net_conn *net_conn;
    struct net_conn_info info;
    uint64_t sent, arrived;
    int breaks;
    char cause[128];
};

#define REQUIRE_OK(end, call) cr_assert_eq((call), MUSTER_OK, "%s", (end)->error.text)
#define REQUIRE_TEXT(text, words) \
    cr_assert_not_null(strstr(text, words), "no \"%s\" in: %s", words, text)

/* Over the fake if it has devices. The settings are the defaults, but for `devices` and setenv. */
muster_status end_open(struct verbs_end *end, const char *devices);

/* Host memory for the regions that have none yet. */
muster_status end_reg_mr(struct verbs_end *end);
void end_start(struct verbs_end *end, const char *devices);
void end_close(struct verbs_end *end);
bool end_poll(struct verbs_end *end);

/* All that it has logged. Valid until the next call. */
const char *end_log(const struct verbs_end *end);

muster_status test_conn_open(struct test_conn *conn, struct verbs_end *end, int nic);
void test_conn_start(struct test_conn *conn);

/* Opens and connects, but does not start. */
void test_conns_join(struct test_conn conns[2], struct verbs_end ends[2], int nic);
void test_conns_connect(struct test_conn conns[2], struct verbs_end ends[2], int nic);
void test_conns_close(struct test_conn conns[2]);

/* Queues frames up to number `until`, as far as there is room. */
void test_conn_send(struct test_conn *conn, uint64_t until);

/* Each conn sends that many more, and all must arrive intact and in order. */
void test_conns_exchange(struct test_conn conns[2], uint64_t forth, uint64_t back);

/* Polls both ends until the counter reaches a value. */
void ends_await(struct verbs_end ends[2], const int *counter, int value);

#endif
