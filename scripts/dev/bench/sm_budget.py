"""--benchmark sm-budget: large collectives with few SMs for each rank, on Muster and on NCCL."""
import itertools
import re
from functools import partial
from typing import Callable

from dev.bench import ratios
from dev.bench.collectives import add_rows
from dev.bench.configurations import list_launchers, make_sweep, with_variables
from dev.bench.jobs import MIB, JobError, Launcher, Setup, note_once, run_each
from dev.bench.verdicts import Verdicts
from dev.bench.workloads import BUFFERS
from dev.summary import Key, Samples, Summary

NAMES = ("all_reduce", "all_gather", "reduce_scatter", "alltoall")
BUDGETS = (2, 4, 8)
SIZE = 256 * MIB

# With these variables, NCCL logs how many channels it has. It launches a block for each.
LOG_CHANNELS = ["NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT"]
CHANNELS = r"(\d+) coll channels,.* (\d+) p2p channels, (\d+) p2p channels per peer"
FEWER = "NCCL uses fewer SMs in"


def check_channels(samples: Samples, launcher: Launcher, blocks: int) -> None:
    found = re.search(CHANNELS, launcher.output)
    if not found:
        raise JobError("NCCL did not log its channels", launcher.name)
    note_once(samples, "nccl", f"{launcher.ranks} ranks, {blocks} SMs: {found[0]}")
    collective, p2p, per_peer = map(int, found.groups())
    if (collective, p2p) != (blocks, blocks):
        raise JobError(f"NCCL has {found[0]}", launcher.name)
    # Without NVLink, NCCL gives each peer two channels, and no setting changes that.
    if per_peer * launcher.ranks < blocks:
        note_once(samples, FEWER, f"{launcher.ranks} ranks, alltoall, {blocks} SMs")


def run_job(setup: Setup, samples: Samples, launcher: Launcher, blocks: int) -> None:
    engine, buffers = launcher.name.split("-")
    variables = [f"NCCL_MIN_CTAS={blocks}", f"NCCL_MAX_CTAS={blocks}"]
    if engine == "nccl":
        variables += [f"NCCL_MIN_P2P_NCHANNELS={blocks}", *LOG_CHANNELS]
    launcher = with_variables(launcher, f"{launcher.name}, {blocks} SMs", variables)
    sweeps = [make_sweep(setup, name, [SIZE], 3, f"-N {setup.runs} -T 10") for name in NAMES]
    results = launcher.run_library(engine, setup.programs / "perf_series", sweeps, setup.timeout)
    if engine == "nccl":
        check_channels(samples, launcher, blocks)
    for sweep, result in zip(sweeps, results):
        add_rows(samples, Key("budget_us", sweep.benchmark, launcher.ranks, configuration=engine,
                              buffers=buffers, blocks=blocks), sweep, result)


def measure(setup: Setup, samples: Samples) -> None:
    for ranks in setup.rank_counts:
        jobs: list[Callable[[], None]] = [
            partial(run_job, setup, samples, launcher, blocks) for blocks in BUDGETS
            for launcher in list_launchers(setup, ranks) if not launcher.name.endswith("-wide")]
        run_each(jobs, ranks, setup.gpus, samples)


def report_mode(summary: Summary, verdicts: Verdicts, ranks: int, buffers: str) -> None:
    title = f"sm-budget, {ranks} ranks, {buffers}"
    print(f"\n{title}: 256 MiB, median times in us, out of place and then in place")
    print(f"{'SMs':>18}" + f"{'Muster':>11}{'NCCL':>11}{'ratio':>7}" * 2)
    found = {}
    for name, blocks in itertools.product(NAMES, BUDGETS):
        line = f"{name:>14} {blocks:3}"
        # NCCL has no alltoall in place.
        for in_place in [False] if name == "alltoall" else [False, True]:
            muster, nccl = (ratios.median(summary, Key(
                "budget_us", name, ranks, configuration=engine, buffers=buffers, blocks=blocks,
                size=SIZE, actual_size=SIZE, in_place=in_place)) for engine in ("muster", "nccl"))
            found[f"{name}, {blocks} SMs{', in place' * in_place}"] = nccl / muster
            line += f"{muster:11.1f}{nccl:11.1f}{nccl / muster:7.2f}"
        print(line)
    verdicts.target(*ratios.not_slower(f"{title}, not slower than NCCL", found))
    equal = {where: ratio for where, ratio in found.items()
             if f"{ranks} ranks, {where}" not in summary.notes_named(FEWER)}
    verdicts.target(*ratios.mean_at_least(title, equal, 1.25))


def report(summary: Summary, verdicts: Verdicts) -> None:
    rank_counts = dict.fromkeys(key.ranks for key in summary.keys("budget_us"))
    for ranks, buffers in itertools.product(rank_counts, BUFFERS):
        report_mode(summary, verdicts, ranks, buffers)
