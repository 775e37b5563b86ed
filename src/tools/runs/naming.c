/*
 * Naming a run's collective. Its rows rule out most: by the ratio of busbw to algbw, and by
 * whether they have an operator, a root and a check in place. A command line in the log or the
 * file's name may choose among the rest, but never overrules the rows.
 */
#include "tools/runs/naming.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "common/error.h"
#include "perf/workload/shapes.h"
#include "tools/runs/reader.h"

/* A rare benchmark is never inferred from rows alone, and does not make them ambiguous. */
static bool is_rare(const struct benchmark *benchmark)
{
    return benchmark->operation == OPERATION_P2P && strcmp(benchmark->name, "sendrecv") != 0;
}

void naming_take_program(struct saved_run *run, const char *program)
{
    const char *slash = strrchr(program, '/');
    char name[sizeof run->collective + sizeof "_perf"];
    READER_COPY(name, slash ? slash + 1 : program);
    char *suffix = strstr(name, "_perf");
    if (suffix) {
        *suffix = '\0';
        READER_COPY(run->collective, name);
    }
}

unsigned naming_mentions(const char *text)
{
    char letters[1024];
    size_t used = 0;
    for (; *text && used + 1 < sizeof letters; text++) {
        const bool starts_v = tolower((unsigned char)text[1]) == 'v';
        if (isalpha((unsigned char)*text))
            letters[used++] = (char)tolower((unsigned char)*text);
        else if (starts_v) /* alltoall_v100 is not alltoallv */
            letters[used++] = ' ';
    }
    letters[used] = '\0';
    unsigned found = 0;
    for (int i = 0; i < BENCHMARK_COUNT; i++) {
        char name[32] = "";
        size_t length = 0;
        for (const char *letter = benchmark_table[i]->name; *letter; letter++)
            if (*letter != '_')
                name[length++] = *letter;
        for (char *at = letters; (at = strstr(at, name));) {
            memset(at, ' ', length);
            found |= 1U << i;
        }
    }
    return found;
}

/* If the number of ranks is unknown, it may be anything from 2 up. */
static bool factor_fits(double (*factor)(int ranks), const struct saved_half *half, int ranks)
{
    const double least = factor(ranks ? ranks : 2);
    const double most = factor(ranks ? ranks : INT32_MAX);
    const double rounding = 0.016 + 0.002 * half->algbw;
    return half->busbw >= least * half->algbw - rounding &&
           half->busbw <= most * half->algbw + rounding;
}

static unsigned kinds_that_fit(const struct saved_run *run, const struct naming_clues *clues)
{
    /* The fastest row has the most digits. A log may have only the half that is in place. */
    const struct saved_row *row = run->rows;
    const struct saved_half *half = row->halves;
    for (const struct saved_row *next = run->rows; next < run->rows + run->row_count; next++) {
        const struct saved_half *first = &next->halves[next->halves[0].time_us == 0];
        if (first->algbw > half->algbw) {
            row = next;
            half = first;
        }
    }
    const bool checked = clues->counts_wrong && row->halves[0].wrong != NOT_CHECKED_FOR_WRONG &&
                         row->halves[1].time_us > 0;
    const bool checked_in_place = row->halves[1].wrong != NOT_CHECKED_FOR_WRONG;
    unsigned fitting = 0;
    for (size_t i = 0; i < BENCHMARK_COUNT; i++) {
        const struct benchmark *kind = benchmark_table[i];
        /* The oldest logs count the shares into algbw already. */
        const bool may_be_whole = kind->bus_factor == factor_other_shares && !clues->counts_wrong;
        /* nccl-tests does not check an alltoall in place. */
        const bool checks_in_place =
            !kind->unchecked_in_place && kind->operation != OPERATION_ALLTOALL;
        if ((factor_fits(kind->bus_factor, half, run->group_ranks) ||
             (may_be_whole && factor_fits(factor_one, half, run->group_ranks))) &&
            (kind->shows_op || kind->reduces == (strcmp(row->op, "none") != 0)) &&
            kind->rooted == (row->root >= 0) && (!checked || checks_in_place == checked_in_place))
            fitting |= 1U << i;
    }
    return fitting;
}

bool naming_knows(const char *collective)
{
    return benchmark_find(collective) != NULL;
}

void naming_name_the_unnamed(struct saved_runs *runs, const char *collective)
{
    for (size_t i = 0; i < runs->count; i++)
        if (!runs->list[i].collective[0]) {
            READER_COPY(runs->list[i].collective, collective);
            runs->list[i].naming.text[0] = '\0';
        }
}

static bool choose(struct saved_run *run, unsigned set, const char *evidence)
{
    if (__builtin_popcount(set) != 1)
        return false;
    READER_COPY(run->collective, benchmark_table[__builtin_ctz(set)]->name);
    error_format(&run->naming, "it names no collective; taken for %s, from %s", run->collective,
                 evidence);
    return true;
}

void naming_infer(struct saved_run *run, const struct naming_clues *clues)
{
    if (run->collective[0] || run->row_count == 0)
        return;
    const unsigned fitting = kinds_that_fit(run, clues);
    unsigned common = 0;
    char names[128] = "";
    for (size_t i = 0; i < BENCHMARK_COUNT; i++)
        if (fitting & 1U << i && !is_rare(benchmark_table[i])) {
            const size_t used = strlen(names);
            snprintf(names + used, sizeof names - used, "%s%s", used ? " or " : "",
                     benchmark_table[i]->name);
            common |= 1U << i;
        }
    const char *slash = strrchr(clues->path, '/');
    if (!choose(run, fitting & clues->commanded, "a command line in it") &&
        !choose(run, fitting & naming_mentions(slash ? slash : clues->path), "the file's name") &&
        !choose(run, fitting & naming_mentions(clues->path), "the folder's name") &&
        !choose(run, common, "its figures"))
        error_format(&run->naming, "it names no collective, and its figures fit %s",
                     common ? names : "none");
}
