/* Reading and applying the rule that groups processes. */
#include "perf/cli/split.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/error.h"
#include "common/parse.h"

enum split_operator { SPLIT_AND, SPLIT_OR, SPLIT_MOD, SPLIT_DIV, SPLIT_OPERATORS };

/* A rule is its operand times SPLIT_OPERATORS, plus its operator. So 0 makes one group. */
static int64_t make_rule(int kind, int64_t operand)
{
    return operand * SPLIT_OPERATORS + kind;
}

static int apply(int64_t rule, int process)
{
    const int operand = (int)(rule / SPLIT_OPERATORS);
    switch (rule % SPLIT_OPERATORS) {
    case SPLIT_OR:
        return process | operand;
    case SPLIT_MOD:
        return process % operand;
    case SPLIT_DIV:
        return process / operand;
    default:
        return process & operand;
    }
}

/* Masks such as 0xffffffff are in use; no process has a rank with the top bit. */
static bool read_operand(const char *text, int base, int kind, int64_t *rule)
{
    const bool divides = kind == SPLIT_MOD || kind == SPLIT_DIV;
    uint64_t operand = 0;
    if (!parse_digits(text, base, &operand) || operand > (divides ? INT32_MAX : UINT32_MAX) ||
        (divides && operand == 0))
        return false;
    *rule = make_rule(kind, (int64_t)(operand & INT32_MAX));
    return true;
}

muster_status split_parse(const char *name, const char *text, int64_t *rule, muster_error *error)
{
    static const char *const spellings[] = {"AND", "OR", "MOD", "DIV", "&", "|", "%", "/"};
    const char *start = text + strspn(text, " \t");
    for (int i = 0; i < 2 * SPLIT_OPERATORS; i++) {
        const size_t length = strlen(spellings[i]);
        if (strncasecmp(start, spellings[i], length) == 0 &&
            read_operand(start + length, 10, i % SPLIT_OPERATORS, rule))
            return MUSTER_OK;
    }
    return parse_invalid(
        name, text, "AND or OR and a mask, or MOD or DIV and a number above 0, such as 'MOD 8'",
        error);
}

muster_status split_parse_mask(const char *name, const char *text, int64_t *rule,
                               muster_error *error)
{
    if (read_operand(text, 16, SPLIT_AND, rule))
        return MUSTER_OK;
    return parse_invalid(name, text, "a hexadecimal number of up to 32 bits, such as 0x7", error);
}

static int64_t rule_of(const struct options *options)
{
    return options->split_mask != OPTION_UNSET ? options->split_mask : options->split;
}

/* The lowest process of a process's group. */
static int first_of_group(int64_t rule, int process)
{
    const int operand = (int)(rule / SPLIT_OPERATORS);
    switch (rule % SPLIT_OPERATORS) {
    case SPLIT_OR:
        return process & ~operand;
    case SPLIT_DIV:
        return process - process % operand;
    default:
        return apply(rule, process);
    }
}

bool split_shares_group(const struct options *options, int process, int other)
{
    return apply(rule_of(options), process) == apply(rule_of(options), other);
}

muster_status split_locate(const struct options *options, int process, int processes,
                           struct split_position *place, muster_error *error)
{
    const int64_t rule = rule_of(options);
    int *sizes = calloc((size_t)processes, sizeof *sizes); /* by a group's first process */
    if (!sizes)
        return FAIL_MEMORY(error, "out of host memory");
    *place = (struct split_position){apply(rule, process), first_of_group(rule, process),
                                     .smallest = processes};
    for (int other = 0; other < processes; other++) {
        if (other == process)
            place->position = sizes[place->first];
        sizes[first_of_group(rule, other)]++;
    }
    place->size = sizes[place->first];
    for (int first = 0; first < processes; first++) {
        place->groups += sizes[first] > 0;
        if (sizes[first] > 0 && sizes[first] < place->smallest)
            place->smallest = sizes[first];
        if (sizes[first] > place->largest)
            place->largest = sizes[first];
    }
    free(sizes);
    return MUSTER_OK;
}
