"""--benchmark profiler: what the profiler plug-in costs a step of DDP and of FSDP on NCCL."""
import itertools
import math

from dev.bench.verdicts import Verdicts
from dev.bench.workloads import PARALLELISMS
from dev.summary import Key, Summary

LIMIT = 0.01


def report(summary: Summary, verdicts: Verdicts) -> None:
    print("\nprofiler: the time of a step in ms, as median (least to most)")
    rank_counts = dict.fromkeys(key.ranks for key in summary.keys("plugin_step_ms"))
    for ranks, name in itertools.product(rank_counts, PARALLELISMS):
        keys = [Key("plugin_step_ms", name, ranks, configuration=each)
                for each in ("nccl", "profiled")]
        for key in filter(summary.runs, keys):
            runs, median, least, most = summary.figures[key]
            print(f"{ranks} ranks {name:>4} {key.configuration:>8} {median:8.2f} "
                  f"({least:.2f} to {most:.2f}) in {runs} runs")
        title = f"profiler, {ranks} ranks, {name.upper()}, costs under 1% or within the noise"
        if not all(map(summary.runs, keys)):
            verdicts.target(False, f"{title}: not measured")
            continue
        plain, profiled = map(summary.median, keys)
        errors = [summary.figures[key._replace(measurement="plugin_error_ms")].median
                  for key in keys]
        cost, noise = profiled / plain - 1, 2 * math.hypot(*errors) / plain
        verdicts.target(cost < max(LIMIT, noise),
                        f"{title}: {cost:+.2%}, with a noise of {noise:.2%}")
