/*
 * verify_time: how long it takes to check a buffer, and to copy it. A line for each type and kind
 * of data gives the type, "sum" or "moved", and the two times in microseconds.
 */
#include <stdio.h>

#include "common/parse.h"
#include "common/types.h"
#include "tools/bench/device_timer.h"
#include "verifiable/verifiable.h"

enum { RANKS = 8 };

struct timed_check {
    const struct verifiable_ops *verifiable;
    void *scratch;
    struct span span;
};

static muster_status enqueue_check(const struct device_timer *timer, const void *context,
                                   muster_error *error)
{
    const struct timed_check *check = context;
    return check->verifiable->check(check->scratch, timer->from, &check->span, timer->stream,
                                    error);
}

static muster_status print_line(const struct device_timer *timer, struct timed_check *check,
                                muster_type type, bool reduced, muster_error *error)
{
    const struct pattern pattern = {1, 1, type, MUSTER_SUM, reduced, RANKS, false};
    check->span =
        (struct span){pattern, reduced ? SPAN_RESULT : 0, 0, timer->bytes / type_size(type)};
    TRY(check->verifiable->fill(timer->from, &check->span, timer->stream, error));
    TRY(device_timer_wait(timer, error));
    double check_ns = 0;
    double copy_ns = 0;
    TRY(device_timer_time(timer, enqueue_check, check, &check_ns, error));
    if (check->verifiable->verdict(check->scratch).wrong > 0)
        return FAIL(error, MUSTER_DEVICE, "correct %s data failed its check", type_names[type]);
    TRY(device_timer_time(timer, device_timer_copy, NULL, &copy_ns, error));
    printf("%s %s %.2f %.2f\n", type_names[type], reduced ? "sum" : "moved", check_ns / 1e3,
           copy_ns / 1e3);
    return MUSTER_OK;
}

static muster_status print_lines(const struct device_timer *timer, int device, muster_error *error)
{
    struct timed_check check = {.verifiable = &verifiable_cuda};
    if (device == MUSTER_HOST)
        check.verifiable = &verifiable_host;
    TRY(check.verifiable->open(&check.scratch, error));
    muster_status status = MUSTER_OK;
    for (int line = 0; line < 2 * TYPE_COUNT && status == MUSTER_OK; line++)
        status = print_line(timer, &check, (muster_type)(line / 2), line % 2 == 0, error);
    check.verifiable->close(check.scratch);
    return status;
}

int main(int argc, char **argv)
{
    int device = 0;
    uint64_t bytes = DEVICE_TIMER_BYTES;
    if (argc < 2 || argc > 3 || !device_timer_read_device(argv[1], &device) ||
        (argc == 3 && parse_size("", argv[2], &bytes, NULL) != MUSTER_OK) || bytes < KIB ||
        bytes > DEVICE_TIMER_BYTES) {
        fputs("usage: verify_time gpu|cpu [SIZE from 1K to 1G, the default]\n", stderr);
        return 2;
    }
    struct device_timer timer;
    muster_error error;
    muster_status status = device_timer_open(&timer, device, bytes, &error);
    if (status == MUSTER_OK)
        status = print_lines(&timer, device, &error);
    device_timer_close(&timer);
    if (status == MUSTER_OK)
        return 0;
    fprintf(stderr, "verify_time: %s\n", error.text);
    return 3;
}
