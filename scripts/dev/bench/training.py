"""--benchmark training: the report of the DDP and FSDP steps that torch_job.py measures."""
import itertools

from dev.bench.verdicts import Verdicts
from dev.bench.workloads import PARALLELISMS
from dev.summary import Key, Summary


def report(summary: Summary, verdicts: Verdicts) -> None:
    print("\ntraining: the time of a step in ms, as median (least to most)")
    rank_counts = dict.fromkeys(key.ranks for key in summary.keys("step_ms"))
    for ranks, name in itertools.product(rank_counts, PARALLELISMS):
        keys = [Key("step_ms", name, ranks, configuration=each) for each in ("muster", "nccl")]
        for key in filter(summary.runs, keys):
            _, median, least, most = summary.figures[key]
            print(f"{ranks} ranks {name:>4} {key.configuration:>6} {median:8.2f} "
                  f"({least:.2f} to {most:.2f})")
        title = f"training, {ranks} ranks, {name.upper()}, 1.1x NCCL"
        if not all(map(summary.runs, keys)):
            verdicts.target(False, f"{title}: not measured")
            continue
        ratio = summary.median(keys[1]) / summary.median(keys[0])
        muster, nccl = (summary.figures[key] for key in keys)
        apart = muster.most < nccl.least or nccl.most < muster.least
        verdicts.target(ratio >= 1.1 and apart,
                        f"{title}: {ratio:.3f}x{'' if apart else ', but the spreads overlap'}")
