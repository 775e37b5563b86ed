"""--benchmark between-kernels: all_reduce after a kernel that writes its input, less that kernel.

This file measures through NCCL's C interface. torch_job.py measures under PyTorch.
"""
import itertools
import math
import statistics
from functools import partial
from typing import Callable

from dev.bench import pytorch, ratios
from dev.bench.configurations import list_launchers, with_variables
from dev.bench.curves import size_name
from dev.bench.jobs import Launcher, Setup, Sweep, note_version, rows_by_size, run_each
from dev.bench.verdicts import Verdicts
from dev.bench.workloads import (BETWEEN_SIZES, BUFFERS, GRAPH_OPERATIONS, LAUNCHES, REPLAYS,
                                 SYMMETRIC_KERNELS, symmetric_blocks)
from dev.summary import Key, Samples, Summary

ITERATIONS = {"stream": f"-n {GRAPH_OPERATIONS * REPLAYS}",
              "graph": f"-n {GRAPH_OPERATIONS} -G {REPLAYS}"}
WHERE = {"stream": "on a stream", "graph": "in a graph"}


def run_job(setup: Setup, samples: Samples, launcher: Launcher, library: str) -> None:
    buffers = launcher.name.removeprefix("nccl-")
    variables = [f"MUSTER_NCCL_LIB={setup.programs / pytorch.LIBRARY}"] * (library == "muster")
    launcher = with_variables(launcher, f"{library}-{buffers} from C", variables)
    options = f"-f 4 -d bfloat16 -w 5 -c 1 -N {setup.runs} -T 10"
    sweeps = [Sweep(name, BETWEEN_SIZES, f"{options} {ITERATIONS[launch]}".split())
              for launch in LAUNCHES for name in ("fill_all_reduce", "fill")]
    results = launcher.run_library("libmuster-nccl" if library == "muster" else "nccl",
                                   setup.programs / "perf_series", sweeps, setup.timeout)
    note_version(samples, results[0])
    for launch, both, alone in zip(LAUNCHES, results[0::2], results[1::2]):
        for (size, row), placement in itertools.product(rows_by_size(both, BETWEEN_SIZES),
                                                        ("out_of_place", "in_place")):
            kernel = statistics.median(each[placement]["time"] for each in alone["results"]
                                       if each["size"] == size)
            samples.add(Key("between_us", ranks=launcher.ranks, launch=launch, buffers=buffers,
                            configuration=f"{library}-c", size=size,
                            in_place=placement == "in_place"), row[placement]["time"] - kernel)


def measure(setup: Setup, samples: Samples) -> None:
    for ranks in setup.rank_counts:
        launchers = {each.name: each for each in list_launchers(setup, ranks)}
        jobs: list[Callable[[], None]] = [
            partial(run_job, setup, samples, launchers[f"nccl-{buffers}"], library)
            for buffers in BUFFERS for library in ("muster", "nccl")]
        run_each(jobs, ranks, setup.gpus, samples)


def print_row(name: str, values: list[float]) -> None:
    print(f"{name:>42}" + "".join(f"{'-':>9}" if math.isnan(value) else f"{value:9.2f}"
                                  for value in values))


def compare_with_nccl(summary: Summary, key: Key, interface: str, name: str) -> dict[str, float]:
    muster, nccl = ([ratios.median(summary, key._replace(configuration=f"{library}-{interface}",
                                                         size=size)) for size in BETWEEN_SIZES]
                    for library in ("muster", "nccl"))
    found = {size_name(size): theirs / ours
             for size, ours, theirs in zip(BETWEEN_SIZES, muster, nccl)}
    print_row(f"{name}: Muster", muster)
    print_row("NCCL", nccl)
    print_row("ratio", list(found.values()))
    return found


def compare_with_symmetric(summary: Summary, key: Key) -> dict[str, float]:
    """At each size, PyTorch's faster kernel against Muster with that kernel's number of blocks."""
    pairs: dict[int, list[tuple[float, float, str]]] = {size: [] for size in BETWEEN_SIZES}
    for kernel in SYMMETRIC_KERNELS:
        keys = [key._replace(size=size, blocks=symmetric_blocks(kernel, size, key.ranks))
                for size in BETWEEN_SIZES]
        theirs = [ratios.median(summary, each._replace(configuration=f"pytorch-{kernel}",
                                                       in_place=kernel == "two-shot"))
                  for each in keys]
        ours = [ratios.median(summary, each._replace(configuration="muster-pytorch"))
                for each in keys]
        print_row(f"PyTorch's {kernel}, {'in' if kernel == 'two-shot' else 'out of'} place", theirs)
        print_row("Muster, in place, with no more blocks", ours)
        print(f"{'blocks':>42}" + "".join(f"{each.blocks:9}" for each in keys))
        for each, peer, muster in zip(keys, theirs, ours):
            if f"{kernel}, {key.ranks} ranks, {each.size} bytes" not in summary.notes_named(
                    "does not fit"):
                pairs[each.size].append((peer, muster, f"{size_name(each.size)}, {kernel}"))
    # A time that is missing counts as the fastest, so that the target is missed.
    best = [min(each, key=lambda pair: 0 if math.isnan(pair[0]) else pair[0])
            for each in pairs.values() if each]
    return {where: peer / muster for peer, muster, where in best}


def report_mode(summary: Summary, verdicts: Verdicts, key: Key) -> None:
    title = f"between-kernels, {key.ranks} ranks, {key.buffers}, {WHERE[key.launch]}"
    print(f"\n{title}: all_reduce of bfloat16, median times in us")
    print(" " * 42 + "".join(f"{size_name(size):>9}" for size in BETWEEN_SIZES))
    for name, in_place in ("from C, out of place", False), ("from C, in place", True):
        found = compare_with_nccl(summary, key._replace(in_place=in_place), "c", name)
        verdicts.goal(*ratios.not_slower(f"{title}, {name}, not slower than NCCL", found))
    found = compare_with_nccl(summary, key, "pytorch", "under PyTorch, in place")
    judge = verdicts.target if key.buffers == "plain" else verdicts.goal
    judge(*ratios.not_slower(f"{title}, under PyTorch, not slower than NCCL", found))
    if key.launch == "graph":
        judge(*ratios.mean_at_least(f"{title}, under PyTorch", found, 2.5))
    if key.buffers == "registered":
        verdicts.target(*ratios.not_slower(f"{title}, not slower than PyTorch's symmetric memory",
                                           compare_with_symmetric(summary, key)))


def report(summary: Summary, verdicts: Verdicts) -> None:
    rank_counts = dict.fromkeys(key.ranks for key in summary.keys("between_us"))
    for ranks, buffers, launch in itertools.product(rank_counts, BUFFERS, LAUNCHES):
        report_mode(summary, verdicts, Key("between_us", ranks=ranks, launch=launch,
                                           buffers=buffers, in_place=True))
