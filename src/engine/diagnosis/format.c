/* How ranks, operations and times are written in a diagnosis. */
#include "engine/diagnosis/format.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/format.h"

enum { MOST_RANGES = 8 };

__attribute__((format(printf, 2, 3))) static void add(struct words *words, const char *format, ...)
{
    const size_t used = strlen(words->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words->text + used, sizeof words->text - used, format, arguments);
    va_end(arguments);
}

int crowd_size(const struct crowd *crowd)
{
    int size = 0;
    for (int rank = 0; rank < PLAN_MAX_RANKS; rank++)
        size += crowd->has[rank];
    return size;
}

int crowd_first(const struct crowd *crowd)
{
    const bool *first = memchr(crowd->has, true, sizeof crowd->has);
    return first ? (int)(first - crowd->has) : -1;
}

struct words words_for_rank(const struct record_seat *seat)
{
    struct words words = {""};
    add(&words, "rank %u", seat->job_rank);
    if (seat->pid && seat->device != MUSTER_HOST)
        add(&words, " (%s, GPU %d, pid %d)", seat->host, seat->device, seat->pid);
    else if (seat->pid)
        add(&words, " (%s, pid %d)", seat->host, seat->pid);
    return words;
}

struct words words_for_ranks(const struct record_seat *seats, const struct crowd *crowd)
{
    struct crowd known = {0};
    for (int rank = 0; rank < PLAN_MAX_RANKS; rank++)
        if (crowd->has[rank])
            known.has[seats[rank].job_rank % PLAN_MAX_RANKS] = true;
    struct words words = {""};
    int left = crowd_size(&known);
    add(&words, left == 1 ? "rank" : "ranks");
    for (int first = 0, ranges = 0; left > 0 && ranges < MOST_RANGES; ranges++) {
        while (!known.has[first])
            first++;
        int end = first;
        while (end < PLAN_MAX_RANKS && known.has[end])
            end++;
        left -= end - first;
        add(&words, "%s %d", ranges == 0 ? "" : left > 0 ? "," : " and", first);
        if (end - first > 1)
            add(&words, "-%d", end - 1);
        first = end;
    }
    if (left > 0)
        add(&words, " and %d more", left);
    return words;
}

struct words words_for_crowd(const struct record_seat *seats, const struct crowd *crowd)
{
    const struct record_seat *first = &seats[crowd_first(crowd)];
    if (crowd_size(crowd) == 1)
        return words_for_rank(first);
    bool one_host = first->pid != 0;
    bool one_process = one_host;
    for (int rank = 0; rank < PLAN_MAX_RANKS; rank++) {
        one_host &= !crowd->has[rank] || strcmp(seats[rank].host, first->host) == 0;
        one_process &= !crowd->has[rank] || seats[rank].process == first->process;
    }
    struct words words = words_for_ranks(seats, crowd);
    if (one_host && one_process)
        add(&words, " (%s, pid %d)", first->host, first->pid);
    else if (one_host)
        add(&words, " (%s)", first->host);
    return words;
}

struct words words_for_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    size_t unit = 0;
    for (; unit + 1 < COUNT_OF(units) && bytes > 0 && bytes % KIB == 0; unit++)
        bytes /= KIB;
    struct words words = {""};
    add(&words, "%" PRIu64 " %s", bytes, units[unit]);
    return words;
}

struct words words_for_time(uint64_t ns)
{
    struct words words = {""};
    if (ns >= 10 * NS_PER_S)
        add(&words, "%.0f s", (double)ns / NS_PER_S);
    else if (ns >= 995 * NS_PER_MS)
        add(&words, "%.2g s", (double)(size_min(ns, 9900 * NS_PER_MS)) / NS_PER_S);
    else if (ns >= 995 * NS_PER_US)
        add(&words, "%.3g ms", (double)ns / NS_PER_MS);
    else
        add(&words, "%.3g us", (double)ns / NS_PER_US);
    return words;
}

struct words words_for_arguments(const struct record_call *call)
{
    const enum operation operation = call->operation;
    struct words words = {""};
    add(&words, "%s of %" PRIu64 " bytes", operation_names[operation], call->bytes);
    if (operation == OPERATION_ALL_REDUCE || operation == OPERATION_REDUCE_SCATTER ||
        operation == OPERATION_REDUCE)
        add(&words, ", %s %s", type_names[call->type], op_names[call->op]);
    if (operation >= OPERATION_BROADCAST && operation != OPERATION_P2P)
        add(&words, ", root %u", call->root);
    return words;
}
