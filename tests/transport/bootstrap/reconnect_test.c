/* A rank that comes back to the root on a new connection, at each point of an all-gather. */
#include <string.h>

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/bootstrap/scripted_peer.h"

static struct unique_id id;
static int first;  /* rank 0's connection */
static int second; /* rank 1's */

static void set_up(void)
{
    const muster_id made = new_id();
    CHECK(unique_id_read(&id, &made, NULL) == MUSTER_OK);
    first = scripted_join(&id, scripted_hello(0, 2), NULL);
    second = scripted_join(&id, scripted_hello(1, 2), NULL);
}

TestSuite(bootstrap_reconnect, .timeout = 60, .init = set_up);

static struct wire_hello reconnect_hello(uint64_t generation, uint64_t results)
{
    struct wire_hello hello = scripted_hello(1, 2);
    hello.generation = generation;
    hello.results = results;
    return hello;
}

static void require_result(int socket, const char *expected)
{
    struct wire_reader result = scripted_receive(socket, WIRE_RESULT, NULL);
    cr_assert_str_eq(result.payload, expected);
    wire_reader_reset(&result);
}

/* The root has then dealt with all that was sent before. */
static void round_trip(int socket)
{
    scripted_send(socket, WIRE_TIME_REQUEST, NULL, 0);
    scripted_skip(socket, WIRE_TIME, NULL);
}

/* A contribution that had been counted twice would show here. */
static void require_clean_gather(void)
{
    round_trip(second);
    scripted_send(first, WIRE_CONTRIBUTION, "y", 1);
    round_trip(first);
    scripted_send(second, WIRE_CONTRIBUTION, "z", 1);
    require_result(first, "yz");
    require_result(second, "yz");
}

static void reconnect_and_contribute(void)
{
    struct wire_hello hello = reconnect_hello(1, 0);
    hello.repeats = true;
    second = scripted_join(&id, hello, NULL);
    scripted_send(second, WIRE_CONTRIBUTION, "b", 1);
}

static void finish_gather(void)
{
    round_trip(second);
    scripted_send(first, WIRE_CONTRIBUTION, "a", 1);
    require_result(first, "ab");
    require_result(second, "ab");
    require_clean_gather();
}

Test(bootstrap_reconnect, a_contribution_that_was_cut_short_is_taken_again)
{
    const struct wire_header partial = {WIRE_CONTRIBUTION, 1};
    const int previous = second;
    CHECK(send(second, &partial, sizeof partial, 0) == sizeof partial);
    reconnect_and_contribute();
    CHECK(scripted_was_closed(previous));
    finish_gather();
}

Test(bootstrap_reconnect, a_contribution_that_had_arrived_counts_once)
{
    scripted_send(second, WIRE_CONTRIBUTION, "b", 1);
    round_trip(second);
    reconnect_and_contribute();
    finish_gather();
}

Test(bootstrap_reconnect, a_lost_result_is_repeated_and_a_received_one_is_not)
{
    scripted_send(first, WIRE_CONTRIBUTION, "a", 1);
    scripted_send(second, WIRE_CONTRIBUTION, "b", 1);
    require_result(first, "ab");
    reconnect_and_contribute();
    require_result(second, "ab");
    require_clean_gather();
    second = scripted_join(&id, reconnect_hello(2, 2), NULL);
    require_clean_gather();
}

Test(bootstrap_reconnect, a_rank_that_only_contributes_is_sent_an_empty_result)
{
    scripted_send(first, WIRE_CONTRIBUTION, "a", 1);
    scripted_send(second, WIRE_CONTRIBUTION_ONLY, "b", 1);
    require_result(first, "ab");
    require_result(second, "");
    second = scripted_join(&id, reconnect_hello(1, 0), NULL);
    require_result(second, "");
    require_clean_gather();
}

Test(bootstrap_reconnect, an_overtaken_hello_and_one_from_another_process_are_refused)
{
    second = scripted_join(&id, reconnect_hello(2, 0), NULL);
    struct wire_hello other = reconnect_hello(3, 0);
    other.process++;
    CHECK(scripted_was_closed(scripted_send_hello(&id, reconnect_hello(1, 0), NULL)));
    CHECK(scripted_was_closed(scripted_send_hello(&id, other, NULL)));
    require_clean_gather();
}

Test(bootstrap_reconnect, a_lost_failure_is_repeated)
{
    scripted_send(first, WIRE_RANK_FAILED, "fire", 4);
    scripted_skip(first, WIRE_JOB_FAILED, NULL);
    struct wire_reader message =
        scripted_receive(scripted_join(&id, reconnect_hello(1, 0), NULL), WIRE_JOB_FAILED, NULL);
    struct wire_failure failure;
    CHECK(wire_unpack(&message, WIRE_JOB_FAILED, &failure, sizeof failure));
    cr_assert_str_eq(failure.error.text, "rank 0: fire");
    wire_reader_reset(&message);
}
