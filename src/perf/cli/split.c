/* Reading and applying the rule that groups processes. */
#include "perf/cli/split.h"

#include <string.h>
#include <strings.h>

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

static struct split_position locate_in_group(int64_t rule, int process, int processes)
{
    struct split_position place = {.group = apply(rule, process)};
    for (int other = processes - 1; other >= 0; other--) {
        if (apply(rule, other) != place.group)
            continue;
        place.first = other;
        place.position += other < process;
        place.size++;
    }
    return place;
}

struct split_position split_locate(const struct options *options, int process, int processes)
{
    const int64_t rule = options->split_mask != OPTION_UNSET ? options->split_mask : options->split;
    struct split_position place = locate_in_group(rule, process, processes);
    place.smallest = place.size;
    for (int other = 0; other < processes; other++) {
        const struct split_position theirs = locate_in_group(rule, other, processes);
        place.groups += theirs.first == other;
        if (theirs.size < place.smallest)
            place.smallest = theirs.size;
    }
    return place;
}
