/* How ranks, operations and times are written in a diagnosis. */
#include "engine/diagnosis/format.h"

#include <inttypes.h>

#include "common/clock.h"

enum { MAX_RANGES = 8 };

__attribute__((format(printf, 2, 3))) static void add(struct formatted_text *result,
                                                      const char *format, ...)
{
    const size_t used = strlen(result->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result->text + used, sizeof result->text - used, format, arguments);
    va_end(arguments);
}

int rank_set_size(const struct rank_set *set)
{
    int size = 0;
    for (int rank = -1; (rank = rank_set_next(set, rank + 1)) >= 0;)
        size++;
    return size;
}

int rank_set_next(const struct rank_set *set, int from)
{
    const bool *next = memchr(set->has + from, true, sizeof set->has - (size_t)from);
    return next ? (int)(next - set->has) : -1;
}

struct formatted_text format_rank(const struct record_rank_info *rank_info)
{
    struct formatted_text result = {""};
    if (rank_info->job_rank == RECORD_NO_JOB_RANK)
        return (struct formatted_text){"an unknown rank"};
    add(&result, "rank %u", rank_info->job_rank);
    if (rank_info->pid && rank_info->device >= 0)
        add(&result, " (%s, GPU %d, pid %d)", rank_info->host, rank_info->device, rank_info->pid);
    else if (rank_info->pid)
        add(&result, " (%s, pid %d)", rank_info->host, rank_info->pid);
    return result;
}

struct formatted_text format_rank_numbers(const struct record_rank_info *rank_infos,
                                          const struct rank_set *set)
{
    bool known[UINT16_MAX + 1] = {0};
    int left = 0, unknown = 0;
    for (int rank = -1; (rank = rank_set_next(set, rank + 1)) >= 0;) {
        const uint16_t job_rank = rank_infos[rank].job_rank;
        unknown += job_rank == RECORD_NO_JOB_RANK;
        left += job_rank != RECORD_NO_JOB_RANK && !known[job_rank];
        known[job_rank] = job_rank != RECORD_NO_JOB_RANK;
    }
    struct formatted_text result = {""};
    if (left == 0) {
        add(&result, "%d unknown rank%s", unknown, unknown == 1 ? "" : "s");
        return result;
    }
    add(&result, left == 1 ? "rank" : "ranks");
    for (int first = 0, ranges = 0; left > 0 && ranges < MAX_RANGES; ranges++) {
        while (!known[first])
            first++;
        int end = first;
        while (known[end])
            end++;
        left -= end - first;
        add(&result, "%s %d", ranges == 0 ? "" : left > 0 ? "," : " and", first);
        if (end - first > 1)
            add(&result, "-%d", end - 1);
        first = end;
    }
    if (left + unknown > 0)
        add(&result, " and %d more", left + unknown);
    return result;
}

struct formatted_text format_rank_set(const struct record_rank_info *rank_infos,
                                      const struct rank_set *set)
{
    const struct record_rank_info *first = &rank_infos[rank_set_first(set)];
    if (rank_set_size(set) == 1)
        return format_rank(first);
    bool one_host = first->pid != 0;
    bool one_process = one_host;
    for (int rank = -1; (rank = rank_set_next(set, rank + 1)) >= 0;) {
        one_host &= strcmp(rank_infos[rank].host, first->host) == 0;
        one_process &= rank_infos[rank].process == first->process;
    }
    struct formatted_text result = format_rank_numbers(rank_infos, set);
    if (one_host && one_process)
        add(&result, " (%s, pid %d)", first->host, first->pid);
    else if (one_host)
        add(&result, " (%s)", first->host);
    return result;
}

struct formatted_text format_duration(uint64_t ns)
{
    struct formatted_text result = {""};
    if (ns >= 10 * NS_PER_S)
        add(&result, "%.0f s", (double)ns / NS_PER_S);
    else if (ns >= 995 * NS_PER_MS)
        add(&result, "%.2g s", (double)(size_min(ns, 9900 * NS_PER_MS)) / NS_PER_S);
    else if (ns >= 995 * NS_PER_US)
        add(&result, "%.3g ms", (double)ns / NS_PER_MS);
    else
        add(&result, "%.3g us", (double)ns / NS_PER_US);
    return result;
}

struct formatted_text format_call(const struct record_call *call, bool has_operator)
{
    const enum operation operation = call->operation;
    struct formatted_text result = {""};
    add(&result, "%s of %" PRIu64 " bytes", operation_names[operation], call->bytes);
    if (operation == OPERATION_ALL_REDUCE || operation == OPERATION_REDUCE_SCATTER ||
        operation == OPERATION_REDUCE)
        add(&result, ", %s%s%s", type_names[call->type], has_operator ? " " : "",
            has_operator ? op_names[call->op] : "");
    if (operation >= OPERATION_BROADCAST && operation != OPERATION_P2P)
        add(&result, ", root %u", call->root);
    return result;
}
