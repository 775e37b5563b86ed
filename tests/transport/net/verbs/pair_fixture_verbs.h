/* Two ends of the verbs driver in one process, over the fake or in the guest, and checked traffic.
 */
#ifndef MUSTER_TESTS_TRANSPORT_NET_VERBS_PAIR_FIXTURE_VERBS_H
#define MUSTER_TESTS_TRANSPORT_NET_VERBS_PAIR_FIXTURE_VERBS_H

#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/temp_folder.h"
#include "tests/transport/net/verbs/fake_verbs.h"

/* A frame's slot is used again only after more frames than a strand can have under way. */
enum { RIG_SLOTS = 32, RIG_SLOT_BYTES = 8192, RIG_GRANT_START = 4096 };
enum { RIG_REGION_BYTES = RIG_GRANT_START + 2 * RIG_SLOTS * RIG_SLOT_BYTES };

struct end {
    struct local_settings settings;
    struct log log;
    muster_error error;
    struct driver_base *driver;
    struct region regions[REGION_COUNT];
    struct grant grant;
    int downs, ups;
};

/* One end of a strand. Frame number n is the same on every strand. */
struct lane {
    struct end *end;
    struct strand *strand;
    struct strand_card card;
    uint64_t sent, arrived;
    int breaks;
    char cause[128];
};

#define REQUIRE_OK(end, call) cr_assert_eq((call), MUSTER_OK, "%s", (end)->error.text)
#define REQUIRE_TEXT(text, words) \
    cr_assert_not_null(strstr(text, words), "no \"%s\" in: %s", words, text)

/* Over the fake if it has devices. The settings are the defaults, but for `devices` and setenv. */
muster_status end_open(struct end *end, const char *devices);

/* Host memory for the regions that have none yet. */
muster_status end_enrol(struct end *end);
void end_start(struct end *end, const char *devices);
void end_close(struct end *end);
bool end_poll(struct end *end);

/* All that it has logged. Valid until the next call. */
const char *end_log(const struct end *end);

muster_status lane_open(struct lane *lane, struct end *end, int nic);
void lane_start(struct lane *lane);

/* Opens and joins, but does not start. */
void lanes_join(struct lane lanes[2], struct end ends[2], int nic);
void lanes_connect(struct lane lanes[2], struct end ends[2], int nic);
void lanes_close(struct lane lanes[2]);

/* Queues frames up to number `until`, as far as there is room. */
void lane_send(struct lane *lane, uint64_t until);

/* Each lane sends that many more, and all must arrive intact and in order. */
void lanes_exchange(struct lane lanes[2], uint64_t forth, uint64_t back);

/* Polls both ends until the counter reaches a value. */
void ends_await(struct end ends[2], const int *counter, int value);

#endif
