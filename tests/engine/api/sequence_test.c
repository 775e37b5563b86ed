/* Long runs of calls on one communicator. Built with narrow flags, they wrap them many times. */
#include "tests/engine/round.h"

TestSuite(fifo_sequence, .timeout = 240);
TestSuite(gpu_fifo_sequence, .timeout = 120);

/* More slots than a cycle of 6-bit flags has. */
enum { SHORT_CALLS = 70 };

/*
 * Short calls leave most of each slot as a long call wrote it. Their number varies, so that some
 * long call meets those lines again under the very flag that they were written with.
 */
static void play_long_after_short(struct team *team, const void *context)
{
    (void)context;
    struct round round = {.team = team};
    for (int shorts = SHORT_CALLS - 12; shorts < SHORT_CALLS; shorts++) {
        for (int i = 0; i <= shorts; i++) {
            struct call call = {.type = MUSTER_INT32, .count = i == 0 ? 256 : 1, .distance = 1};
            round_add(&round, call);
            call.kind = CALL_SHIFT;
            round_add(&round, call);
        }
        round_play(&round);
    }
}

TEST_ON_BOTH(fifo_sequence, lines_that_short_messages_skip_are_never_taken_for_new_data)
{
    for (int hosts = 1; hosts <= 2; hosts++)
        team_run(&(struct team_config){.gpu = gpu,
                                       .ranks = 2,
                                       .arena_bytes = MIB,
                                       .algorithm = "one-shot",
                                       .protocol = "LL",
                                       .hosts = hosts > 1 ? "ab" : NULL},
                 play_long_after_short, NULL);
}

TEST_ON_BOTH(fifo_sequence, mixed_calls_and_sizes_stay_exact)
{
    static const char *const protocols[] = {NULL, "LL", "Simple"};
    for (size_t i = 0; i < COUNT_OF(protocols); i++) {
        const struct random_rounds rounds = {100 + i, 12, 48, gpu ? 4 * MIB : 64 * KIB};
        team_run(&(struct team_config){.gpu = gpu,
                                       .ranks = 4 - (int)i,
                                       .style = TEAM_THREADS,
                                       .window = WINDOW_MUSTER_ALLOC,
                                       .arena_bytes = 24 * rounds.largest,
                                       .protocol = protocols[i],
                                       .channels = i == 0 ? NULL : "4"},
                 play_random_rounds, &rounds);
    }
}
