"""The targets and goals for the speed of the collectives. curves.py derives the named values."""
import math

from dev.bench.curves import Curve
from dev.bench.jobs import GIB, MIB
from dev.bench.verdicts import Verdicts
from dev.summary import Key, Summary

NOT_SLOWER = 1 / 1.03
WITH_TARGETS = ("all_gather", "reduce_scatter", "broadcast", "reduce", "alltoall", "sendrecv")


def at_least(curve: Curve, name: str, bound: float, text: str, first: int = 0,
             last: float = math.inf) -> tuple[bool, str]:
    value, where = curve.lowest(name, first, last)
    found = f"{value:.1f}%" if name == "limit" else f"{value:.3f}x"
    return value >= bound, f"{curve.title}, {text}: {found} ({where})"


def mean_at_least(curve: Curve, name: str, bound: float) -> tuple[bool, str]:
    mean = curve.mean(name)
    return mean >= bound, f"{curve.title}, {name}, geometric mean of {bound}x: {mean:.3f}x"


def memory_limit(curve: Curve, percent: int) -> tuple[bool, str]:
    return at_least(curve, "limit", percent,
                    f"registered, {percent}% of the memory limit at 1 GiB", GIB)


def judge_gpu(curve: Curve, verdicts: Verdicts) -> None:
    benchmark, ranks, target = curve.key.benchmark, curve.key.ranks, verdicts.target
    plain = at_least(curve, "plain", NOT_SLOWER, "plain, not slower than NCCL -R 0")
    if benchmark == "all_reduce":
        target(*at_least(curve, "registered", NOT_SLOWER,
                         "registered, not slower than NCCL's better mode"))
        if ranks == 8:
            target(*mean_at_least(curve, "registered", 1.5))
        if curve.gpus == 1:
            target(*memory_limit(curve, 95 if ranks == 8 else 90))
        if curve.gpus == 1 and ranks != 8:
            verdicts.goal(*memory_limit(curve, 94))
        target(*plain)
        target(*at_least(curve, "plain", 1.3, "plain, 1.3x at 1 GiB", GIB))
    elif benchmark in WITH_TARGETS and ranks == 8:
        target(*at_least(curve, "same_mode", NOT_SLOWER, "registered, not slower than NCCL -R 2"))
        target(*mean_at_least(curve, "registered", 1.25))
        if curve.gpus == 1 and benchmark not in ("broadcast", "reduce"):
            target(*memory_limit(curve, 85))
        target(*plain)
    if ranks == 8:
        verdicts.goal(*mean_at_least(curve, "registered", 2))
        verdicts.goal(*mean_at_least(curve, "plain", 2))
    if ranks == 8 and benchmark == "all_reduce":
        verdicts.goal(*at_least(curve, "registered", 3, "3x NCCL's better mode at 8 B", last=8))


def judge_start(curve: Curve, summary: Summary, verdicts: Verdicts) -> None:
    """Each engine starts in its default buffer mode."""
    muster, nccl = (summary.median(Key("start_ms", ranks=8, configuration=name)) / 1000
                    for name in ("muster-registered", "nccl-plain"))
    verdicts.goal(muster <= nccl / 2, f"{curve.title}, the first row in half of NCCL's time: "
                  f"{muster:.2f} s and {nccl:.2f} s")


def judge_cpu(curve: Curve, verdicts: Verdicts) -> None:
    if curve.key.benchmark == "all_reduce":
        verdicts.target(*at_least(curve, "registered", 2, "2x Open MPI from 1 MiB up", MIB))
        ratio, where = curve.lowest("registered", last=8)
        verdicts.target(1 / ratio <= 1.5, f"{curve.title}, at most 1.5x Open MPI's time at 8 B: "
                        f"{1 / ratio:.3f}x its time ({where})")
    verdicts.goal(*at_least(curve, "both", NOT_SLOWER, "not slower than Open MPI at any size"))


def judge_tcp(curve: Curve, verdicts: Verdicts) -> None:
    if curve.gpus:
        verdicts.target(*at_least(curve, "tcp", 2, "2x NCCL's sockets at 256 MiB", 256 * MIB))
        verdicts.target(*at_least(curve, "tcp", NOT_SLOWER,
                                  "not slower than NCCL's sockets at 8 B", last=8))
    else:
        verdicts.target(*at_least(curve, "tcp", 1.3, "1.3x Open MPI's TCP from 1 MiB up", MIB))


def judge(curve: Curve, summary: Summary, verdicts: Verdicts) -> None:
    if curve.over_tcp:
        if (curve.key.benchmark, curve.key.ranks) == ("all_reduce", 2):
            judge_tcp(curve, verdicts)
    elif curve.gpus:
        judge_gpu(curve, verdicts)
        if curve.key == Key("time_us", "all_reduce", 8, "float", launch="stream"):
            judge_start(curve, summary, verdicts)
    elif curve.key.ranks == 2:
        judge_cpu(curve, verdicts)
