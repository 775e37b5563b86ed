"""The parts of scripts/bench-rails: what each keeps of a run of run-rails, and its targets."""
import re
from typing import Any, Callable, NamedTuple

from dev.bench.verdicts import Verdicts
from dev.command import RunError
from dev.summary import Key, Samples, Summary

ONE_RAIL, TWO_RAILS = (Key("tcp_mb_per_s", configuration=name) for name in ("1 rail", "2 rails"))
MUSTER, WRITE_BW = (Key("verbs_mb_per_s", configuration=name) for name in ("muster", "ib_write_bw"))


def rate_of(result: Any) -> float:
    """In place, because out of place a broadcast's root also copies its buffer."""
    [row] = result["results"]
    return float(row["size"] / row["in_place"]["time"])


def add_rails(samples: Samples, run: Any) -> None:
    samples.add(ONE_RAIL if run["rails"] == 1 else TWO_RAILS, rate_of(run["results"]))


def add_verbs(samples: Samples, run: Any) -> None:
    if all(each["kind"] != "rdma" for each in run["results"]["muster"]["transports"]):
        raise RunError("Muster did not use RDMA")
    samples.add(MUSTER, rate_of(run["results"]))
    size = str(run["results"]["results"][0]["size"])
    rows = [line.split() for line in run["ib_write_bw"] if line.split()[:1] == [size]]
    if not rows:
        raise RunError("ib_write_bw printed no result")
    samples.add(WRITE_BW, float(rows[0][3]) * 125)  # from Gb/s


def add_growth(samples: Samples, run: Any) -> None:
    """Each figure is the worst rank's."""
    lines = [line.split() for stream in run["stderr"] for line in stream]
    used = [[float(word) for word in words[1:]] for words in lines if words[:1] == ["used"]]
    peaks = [float(words[1]) for words in lines if words[:1] == ["peak"]]
    ranks = len(run["statuses"])
    samples.add(Key("wall_s", ranks=ranks), max(wall for wall, _, _ in used))
    samples.add(Key("cpu_s", ranks=ranks), max(user + system for _, user, system in used))
    samples.add(Key("memory_kib", ranks=ranks), max(peaks))


def add_scale(samples: Samples, run: Any) -> None:
    """The figures are of all processes together. Memory that they share counts for each."""
    lines = [line.split() for stream in run["stderr"] for line in stream]
    used = [[float(word) for word in words[1:]] for words in lines if words[:1] == ["used"]]
    ranks = len(run["results"]["config"]["devices"])
    [row] = run["results"]["results"]
    through_rank_0 = 0
    for line in run["traffic"]:
        counts = re.search(r"\[(\d+)\].* (\d+) bytes with the root, (\d+) in the tree", line)
        if not counts:
            raise RunError(f"a log has an unknown line: {line}")
        through_rank_0 += int(counts[2]) + (int(counts[3]) if counts[1] == "0" else 0)
    figures = {"scale_wrong": row["out_of_place"]["nwrong"] + row["in_place"]["nwrong"],
               "scale_processes": len(used),
               "scale_wall_s": max(wall for wall, _, _, _ in used),
               "scale_cpu_s": sum(user + system for _, user, system, _ in used),
               "scale_memory_kib": sum(peak for _, _, _, peak in used),
               "scale_rank_0_bytes": through_rank_0}
    for name, value in figures.items():
        samples.add(Key(name, ranks=ranks), value)


def report_rails(summary: Summary, verdicts: Verdicts) -> None:
    one, two = summary.median(ONE_RAIL), summary.median(TWO_RAILS)
    print(f"all_reduce over rate-limited TCP: {one:.1f} MB/s on one rail, {two:.1f} on two\n")
    verdicts.target(two >= 1.8 * one, f"two rails give 1.8x one: {two / one:.2f}x")


def report_verbs(summary: Summary, verdicts: Verdicts) -> None:
    ours, theirs = summary.median(MUSTER), summary.median(WRITE_BW)
    print(f"One Soft-RoCE rail: {ours:.1f} MB/s by broadcast, {theirs:.1f} by ib_write_bw\n")
    verdicts.target(ours >= 0.8 * theirs, f"80% of ib_write_bw: {ours / theirs:.1%}")


def report_growth(summary: Summary, verdicts: Verdicts) -> None:
    cores, costs = int(summary.note("cores")), {}
    print(f"Starting, one small all_reduce and ending, for the worst rank, on {cores} cores:")
    print("ranks   wall (s)   per turn on a core (s)   CPU (s)   peak memory (MiB)")
    for ranks in 8, 16, 32, 64:
        wall, cpu, memory = (summary.median(Key(name, ranks=ranks))
                             for name in ("wall_s", "cpu_s", "memory_kib"))
        # Processes that outnumber the cores wait for their turn, which is no cost of a rank.
        own = wall * min(cores / ranks, 1)
        costs[ranks] = {"the time of a rank": own, "its CPU time": cpu, "its memory": memory}
        print(f"{ranks:5} {wall:10.2f} {own:24.3f} {cpu:9.3f} {memory / 1024:19.1f}")
    print()
    for name in costs[8]:
        ratio = costs[64][name] / costs[8][name]
        verdicts.target(ratio <= 8, f"{name} grows at most 8x from 8 to 64 ranks: {ratio:.2f}x")


def report_scale(summary: Summary, verdicts: Verdicts) -> None:
    for key in summary.keys("scale_wrong"):
        ranks = key.ranks
        wrong, processes, wall, cpu, memory, moved = (
            summary.figures[Key(f"scale_{name}", ranks=ranks)].most
            for name in ("wrong", "processes", "wall_s", "cpu_s", "memory_kib", "rank_0_bytes"))
        print(f"{ranks} ranks in {processes:.0f} processes, on {summary.note('cores')} cores: "
              f"{wall:.0f} s, {cpu:.0f} s of CPU time, at most {memory / 2**20:.1f} GiB, and "
              f"{moved / 1e6:.1f} MB of the bootstrap through rank 0\n")
        verdicts.target(ranks >= 2048 and wrong == 0,
                        f"2,048 ranks pass: {ranks} ranks, {wrong:.0f} wrong values")


class Part(NamedTuple):
    transport: str
    hosts: int
    packages: list[str]
    add_run: Callable[[Samples, Any], None]
    measurement: str  # a summary that has such rows gets the report
    report: Callable[[Summary, Verdicts], None]


PARTS = {
    "rails": Part("tcp", 2, [], add_rails, ONE_RAIL.measurement, report_rails),
    "verbs": Part("verbs", 2, ["perftest"], add_verbs, MUSTER.measurement, report_verbs),
    "growth": Part("tcp", 16, ["time"], add_growth, "wall_s", report_growth),
    "scale": Part("tcp", 1, ["time"], add_scale, "scale_wrong", report_scale),
}
