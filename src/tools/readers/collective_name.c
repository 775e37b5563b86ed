/*
 * Finding the collective of a run. Its rows rule out most collectives: by the ratio of busbw to
 * algbw, and by whether they have an operator, a root and a check in place. A command line in the
 * log or the file's name may choose among the rest, but never overrules the rows.
 */
#include "tools/readers/collective_name.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "perf/workload/shapes.h"
#include "tools/readers/reader.h"

/* A rare benchmark is never inferred from rows alone, and does not make them ambiguous. */
static bool is_rare(const struct benchmark *benchmark)
{
    return benchmark->operation == OPERATION_P2P && strcmp(benchmark->name, "sendrecv") != 0;
}

void collective_name_from_program(struct saved_run *run, const char *program)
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

unsigned collective_name_mentions(const char *text)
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
static bool factor_fits(double (*factor)(int ranks), const struct row_figures *figures, int ranks)
{
    const double min = factor(ranks ? ranks : 2);
    const double max = factor(ranks ? ranks : INT32_MAX);
    const double rounding = 0.016 + 0.002 * figures->algbw;
    return figures->busbw >= min * figures->algbw - rounding &&
           figures->busbw <= max * figures->algbw + rounding;
}

static unsigned kinds_that_fit(const struct saved_run *run,
                               const struct collective_name_clues *clues)
{
    /* The fastest row has the most digits. A log may have only the in-place columns. */
    const struct saved_row *row = run->rows;
    const struct row_figures *figures = row->placements;
    for (const struct saved_row *next = run->rows; next < run->rows + run->row_count; next++) {
        const struct row_figures *first = &next->placements[next->placements[0].time_us == 0];
        if (first->algbw > figures->algbw) {
            row = next;
            figures = first;
        }
    }
    const bool checked = clues->counts_wrong && row->placements[0].wrong != WRONG_NOT_CHECKED &&
                         row->placements[1].time_us > 0;
    const bool checked_in_place = row->placements[1].wrong != WRONG_NOT_CHECKED;
    unsigned fitting = 0;
    for (size_t i = 0; i < BENCHMARK_COUNT; i++) {
        const struct benchmark *kind = benchmark_table[i];
        /* The oldest logs already include the bus factor in algbw. */
        const bool may_be_whole = kind->bus_factor == factor_other_shards && !clues->counts_wrong;
        /* nccl-tests does not check an alltoall in place. */
        const bool checks_in_place =
            !kind->unchecked_in_place && kind->operation != OPERATION_ALLTOALL;
        if ((factor_fits(kind->bus_factor, figures, run->group_ranks) ||
             (may_be_whole && factor_fits(factor_one, figures, run->group_ranks))) &&
            (kind->shows_op || kind->reduces == (strcmp(row->op, "none") != 0)) &&
            kind->rooted == (row->root >= 0) && (!checked || checks_in_place == checked_in_place))
            fitting |= 1U << i;
    }
    return fitting;
}

muster_status collective_name_check(const char *name, const char *collective, muster_error *error)
{
    return !collective || benchmark_find(collective)
               ? MUSTER_OK
               : parse_invalid(name, collective, "a collective, such as all_gather", error);
}

void collective_name_set_default(struct saved_runs *runs, const char *collective)
{
    for (size_t i = 0; collective && i < runs->count; i++)
        if (!runs->list[i].collective[0]) {
            READER_COPY(runs->list[i].collective, collective);
            runs->list[i].naming_note.text[0] = '\0';
        }
}

static bool choose(struct saved_run *run, unsigned set, const char *facts)
{
    if (__builtin_popcount(set) != 1)
        return false;
    READER_COPY(run->collective, benchmark_table[__builtin_ctz(set)]->name);
    error_format(&run->naming_note, "it names no collective; taken for %s, from %s",
                 run->collective, facts);
    return true;
}

void collective_name_infer(struct saved_run *run, const struct collective_name_clues *clues)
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
    if (!choose(run, fitting & clues->command_mentions, "a command line in it") &&
        !choose(run, fitting & collective_name_mentions(slash ? slash : clues->path),
                "the file's name") &&
        !choose(run, fitting & collective_name_mentions(clues->path), "the folder's name") &&
        !choose(run, common, "its figures"))
        error_format(&run->naming_note, "it names no collective, and its figures fit %s",
                     common ? names : "none");
}
