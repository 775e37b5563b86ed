/* A rank that comes back to the hub on a new connection, at each point of an exchange. */
#include <string.h>

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/bootstrap/scripted_peer.h"

static struct wire_id id;
static int first;  /* rank 0's connection */
static int second; /* rank 1's */

static void set_up(void)
{
    const muster_id made = new_id();
    CHECK(bootstrap_id_read(&id, &made, NULL) == MUSTER_OK);
    first = puppet_join(&id, puppet_hello(0, 2), NULL);
    second = puppet_join(&id, puppet_hello(1, 2), NULL);
}

TestSuite(bootstrap_return, .timeout = 60, .init = set_up);

static struct wire_hello returning(uint64_t generation, uint64_t results)
{
    struct wire_hello hello = puppet_hello(1, 2);
    hello.generation = generation;
    hello.results = results;
    return hello;
}

static void require_result(int socket, const char *expected)
{
    struct wire_reader result = puppet_hear(socket, WIRE_RESULT, NULL);
    cr_assert_str_eq(result.payload, expected);
    wire_reader_reset(&result);
}

/* The hub has then dealt with all that was said before. */
static void settle(int socket)
{
    puppet_say(socket, WIRE_ASK_TIME, NULL, 0);
    puppet_skip(socket, WIRE_TIME, NULL);
}

/* A share that had been counted twice would show here. */
static void require_clean_exchange(void)
{
    settle(second);
    puppet_say(first, WIRE_SHARE, "y", 1);
    settle(first);
    puppet_say(second, WIRE_SHARE, "z", 1);
    require_result(first, "yz");
    require_result(second, "yz");
}

static void return_with_share(void)
{
    struct wire_hello hello = returning(1, 0);
    hello.repeats = true;
    second = puppet_join(&id, hello, NULL);
    puppet_say(second, WIRE_SHARE, "b", 1);
}

static void finish_exchange(void)
{
    settle(second);
    puppet_say(first, WIRE_SHARE, "a", 1);
    require_result(first, "ab");
    require_result(second, "ab");
    require_clean_exchange();
}

Test(bootstrap_return, a_share_that_broke_off_is_taken_afresh)
{
    const struct wire_header torn = {WIRE_SHARE, 1};
    const int former = second;
    CHECK(send(second, &torn, sizeof torn, 0) == sizeof torn);
    return_with_share();
    CHECK(puppet_is_hung_up_on(former));
    finish_exchange();
}

Test(bootstrap_return, a_share_that_had_arrived_counts_once)
{
    puppet_say(second, WIRE_SHARE, "b", 1);
    settle(second);
    return_with_share();
    finish_exchange();
}

Test(bootstrap_return, a_lost_result_is_repeated_and_a_received_one_is_not)
{
    puppet_say(first, WIRE_SHARE, "a", 1);
    puppet_say(second, WIRE_SHARE, "b", 1);
    require_result(first, "ab");
    return_with_share();
    require_result(second, "ab");
    require_clean_exchange();
    second = puppet_join(&id, returning(2, 2), NULL);
    require_clean_exchange();
}

Test(bootstrap_return, a_rank_that_only_deposits_is_sent_no_shares)
{
    puppet_say(first, WIRE_SHARE, "a", 1);
    puppet_say(second, WIRE_DEPOSIT, "b", 1);
    require_result(first, "ab");
    require_result(second, "");
    second = puppet_join(&id, returning(1, 0), NULL);
    require_result(second, "");
    require_clean_exchange();
}

Test(bootstrap_return, an_overtaken_hello_and_one_from_another_process_are_turned_away)
{
    second = puppet_join(&id, returning(2, 0), NULL);
    struct wire_hello other = returning(3, 0);
    other.process++;
    CHECK(puppet_is_hung_up_on(puppet_greet(&id, returning(1, 0), NULL)));
    CHECK(puppet_is_hung_up_on(puppet_greet(&id, other, NULL)));
    require_clean_exchange();
}

Test(bootstrap_return, a_lost_failure_is_repeated)
{
    puppet_say(first, WIRE_FAIL, "fire", 4);
    puppet_skip(first, WIRE_FAILURE, NULL);
    struct wire_reader news =
        puppet_hear(puppet_join(&id, returning(1, 0), NULL), WIRE_FAILURE, NULL);
    struct wire_failure failure;
    CHECK(wire_take(&news, WIRE_FAILURE, &failure, sizeof failure));
    cr_assert_str_eq(failure.error.text, "rank 0: fire");
    wire_reader_reset(&news);
}
