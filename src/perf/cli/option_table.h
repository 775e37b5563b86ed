/* Every option and variable of the benchmarks, declared once, for parsing and for --help. */
#ifndef MUSTER_PERF_CLI_OPTION_TABLE_H
#define MUSTER_PERF_CLI_OPTION_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum option_kind {
    OPTION_FLAG,        /* takes no value; its variable is 0 or 1 */
    OPTION_INTEGER,     /* from `low` to `high` */
    OPTION_NUMBER,      /* the same, with fractions */
    OPTION_SIZE,        /* bytes */
    OPTION_WORD,        /* one of `high` words */
    OPTION_WORD_OR_ALL, /* the same, or "all", which is stored as `high` */
    OPTION_RANK,        /* an integer, or "all", which is stored as OPTION_UNSET like -1 */
    OPTION_SPLIT,       /* an operator and a number */
    OPTION_MASK,        /* hexadecimal */
    OPTION_PATH,        /* kept as it is */
    OPTION_ELSEWHERE,   /* a variable that is read where it is used */
    OPTION_UNSUPPORTED  /* nccl-tests has it; only its default is accepted */
};

struct option_entry {
    const char *name;     /* the long form; NULL for a variable alone */
    const char *variable; /* NULL for an option alone */
    const char *help;     /* of an absent option: what is missing */
    const char *hint;     /* follows the refusal of a value */
    const char *initial;  /* the default, as a user would type it */
    const char *const *words;
    size_t offset; /* in struct options */
    int64_t low;
    int64_t high;
    enum option_kind kind;
    char letter;
    bool per_process; /* processes of one job may differ in it */
};

enum { OPTION_TABLE_CAPACITY = 64, OPTION_MAX_TIMEOUT = 1000000 };

extern const struct option_entry option_table[];
extern const int option_count;

#endif
