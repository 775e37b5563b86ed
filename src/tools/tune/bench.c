/* One run. Process 0 gives the order, and each process starts a child. */
#include "tools/tune/bench.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"

struct order {
    struct job_facts facts;
    float limit_seconds;
    struct choice choice;
    int8_t verdict; /* negative while there are runs */
};

/* `file` is for the results, or NULL. */
static muster_status take_part(struct bench *bench, const struct order *order, const char *file,
                               struct errand *errand, muster_error *error)
{
    struct space space;
    char option[PATH_MAX + 2];
    space_init(&space, bench->operation, &order->facts);
    errand->arguments = bench->arguments;
    errand->limit_seconds = order->limit_seconds;
    errand->variables[0] = space_variables(&space, order->choice);
    /* A slow setting is no fault, so the gate has no say. */
    errand->variables[1] = (struct variables){1, {{.name = "NCCL_TESTS_MIN_BW"}}};
    snprintf(option, sizeof option, "-J%s", file ? file : "");
    bench->arguments[bench->argument_count] = file ? option : NULL;
    const muster_status status = errand_run(errand, &bench->crew, error);
    bench->arguments[bench->argument_count] = NULL;
    return status;
}

static muster_status lead(struct bench *bench, struct run *run, struct errand *errand,
                          struct reading *reading)
{
    struct order order = {bench->facts, (float)bench->limit_seconds, run->choice, -1};
    char file[PATH_MAX];
    TRY(errand_name_file(errand, "run.json", file, &run->reason));
    TRY(crew_share(&bench->crew, &order, sizeof order, &run->reason));
    TRY(take_part(bench, &order, file, errand, &run->reason));
    run->outcome = reading_take(reading, file, &run->reason);
    if (errand->state == ERRAND_PASSED || run->outcome == RUN_FAULTY)
        return MUSTER_OK;
    run->reason = errand->reason;
    run->outcome = errand->state == ERRAND_REFUSED  ? RUN_REFUSED
                   : errand->state == ERRAND_FAULTY ? RUN_FAULTY
                                                    : RUN_FAILED;
    return MUSTER_OK;
}

void bench_run(struct bench *bench, struct run *run, struct reading *reading)
{
    const uint64_t began = clock_now();
    struct errand errand = {0};
    if (lead(bench, run, &errand, reading) != MUSTER_OK) {
        run->outcome = RUN_ABANDONED;
        crew_abandon(&bench->crew, &run->reason);
    }
    errand_close(&errand);
    run->seconds = (double)(clock_now() - began) / NS_PER_S;
    for (char *letter = run->reason.text; *letter; letter++)
        if ((unsigned char)*letter < ' ')
            *letter = ' ';
}

void bench_dismiss(struct bench *bench, enum exit_status verdict)
{
    struct order order = {.verdict = (int8_t)verdict};
    (void)crew_share(&bench->crew, &order, sizeof order, NULL);
}

muster_status bench_follow(struct bench *bench, enum exit_status *verdict, muster_error *error)
{
    for (;;) {
        struct order order = {0};
        TRY(crew_share(&bench->crew, &order, sizeof order, error));
        if (order.verdict >= 0) {
            *verdict = (enum exit_status)order.verdict;
            return MUSTER_OK;
        }
        TRY(take_part(bench, &order, NULL, &(struct errand){0}, error));
    }
}
