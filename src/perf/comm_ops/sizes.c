/* The sweep and the resizing, which give the same numbers as in nccl-tests. */
#include "perf/comm_ops/sizes.h"

#include <math.h>

#include "common/error.h"
#include "common/sizes.h"

int comm_sizes_next(const struct comm_ops_options *options, int job_ranks, int ranks)
{
    const int first =
        (int)size_min(options->first_ranks ? options->first_ranks : job_ranks, job_ranks);
    const int last = (int)size_min(size_max(options->last_ranks, 1), job_ranks);
    if (ranks == 0)
        return first;
    if (options->sweep == 0 || ranks == last)
        return 0;
    const double step = options->sweep;
    if (first < last) {
        const double next = fmax(round(step < 0 ? ranks - step : ranks * step), ranks + 1);
        return next <= last ? (int)next : 0;
    }
    const double next = fmin(round(step < 0 ? ranks + step : ranks / step), ranks - 1);
    return next >= last ? (int)next : 0;
}

int comm_sizes_smaller(const struct comm_ops_options *options, int ranks)
{
    return (int)fmax(ceil(options->resize > 0 ? ranks / options->resize : ranks + options->resize),
                     0);
}

bool comm_sizes_can_test(const struct comm_ops_options *options, int ranks)
{
    const int smaller = comm_sizes_smaller(options, ranks);
    if (options->op == COMM_INIT)
        return true;
    return options->op == COMM_SPLIT ? ranks > 1 : smaller > 0 && smaller < ranks;
}

muster_status comm_sizes_check(const struct comm_ops_options *options, int job_ranks,
                               muster_error *error)
{
    if (options->op == COMM_SPLIT && options->share && options->aborts)
        return FAIL(error, MUSTER_INVALID,
                    "split cannot take both -S (--share) and -a (--abort): aborting a communicator "
                    "that shares would abort its parent");
    for (int ranks = 0; (ranks = comm_sizes_next(options, job_ranks, ranks));)
        if (comm_sizes_can_test(options, ranks))
            return MUSTER_OK;
    const int first = comm_sizes_next(options, job_ranks, 0);
    if (first == 1)
        return FAIL(error, MUSTER_INVALID,
                    "%s needs at least two ranks, so the run would test nothing; -g, mpirun or -b "
                    "gives more",
                    comm_op_names[options->op]);
    return FAIL(error, MUSTER_INVALID,
                "-r (--resize) makes %d ranks of %d, so %s would test nothing",
                comm_sizes_smaller(options, first), first, comm_op_names[options->op]);
}
