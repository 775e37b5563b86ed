"""--benchmark overlap: the report of a GEMM beside a collective, which torch_job.py measures."""
import itertools

from dev.bench import ratios
from dev.bench.verdicts import Verdicts
from dev.bench.workloads import BUFFERS, OVERLAP_COLLECTIVES
from dev.summary import Key, Summary

PARTS = ("collective_us", "gemm_us", "overlap_us")


def report(summary: Summary, verdicts: Verdicts) -> None:
    for ranks, blocks in dict.fromkeys((key.ranks, key.blocks)
                                       for key in summary.keys("overlap_us")):
        title = f"overlap, {ranks} ranks, {blocks} SMs"
        print(f"\n{title}: 256 MiB of bfloat16, out of place, median times in us")
        print(" " * 26 + "".join(f"{name:>10}{'GEMM':>10}{'both':>10}"
                                 for name in ("Muster", "NCCL")) + "  ratio")
        found = {}
        for name, buffers in itertools.product(OVERLAP_COLLECTIVES, BUFFERS):
            muster, nccl = ([ratios.median(summary, Key(part, name, ranks, configuration=library,
                                                        buffers=buffers, blocks=blocks))
                             for part in PARTS] for library in ("muster", "nccl"))
            where = f"{name}, {buffers}"
            found[where] = nccl[-1] / muster[-1]
            print(f"{where:>26}" + "".join(f"{time:10.0f}" for time in muster + nccl)
                  + f"{found[where]:7.2f}")
        verdicts.target(*ratios.not_slower(f"{title}, both end no later than with NCCL", found))
