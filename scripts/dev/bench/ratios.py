"""Judges ratios of a peer's time to Muster's. A job that failed leaves NaN, which meets nothing."""
import math
import statistics

from dev.bench.targets import NOT_SLOWER
from dev.summary import Key, Summary


def median(summary: Summary, key: Key) -> float:
    return summary.median(key) if summary.runs(key) else math.nan


def not_slower(title: str, ratios: dict[str, float]) -> tuple[bool, str]:
    """The keys of `ratios` say where each was measured."""
    if missing := [where for where, ratio in ratios.items() if math.isnan(ratio)]:
        return False, f"{title}: not measured ({missing[0]})"
    worst = min(ratios, key=ratios.__getitem__)
    return ratios[worst] >= NOT_SLOWER, f"{title}: {ratios[worst]:.3f}x ({worst})"


def mean_at_least(title: str, ratios: dict[str, float], bound: float) -> tuple[bool, str]:
    mean = math.exp(statistics.fmean(map(math.log, ratios.values())))
    found = "not measured" if math.isnan(mean) else f"{mean:.3f}x"
    return mean >= bound, f"{title}, geometric mean of {bound}x: {found}"
