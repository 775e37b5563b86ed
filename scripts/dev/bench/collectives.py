"""The main measurement of scripts/bench: each collective at each size, on Muster and its peer."""
import itertools
import sys
import time
from pathlib import Path
from typing import Any

from dev.bench import curves, targets
from dev.bench.configurations import FIRST_OF_SERIES, list_launchers, list_sweeps
from dev.bench.jobs import Launcher, Setup, Sweep, mps_if_shared, note_version, rows_by_size
from dev.bench.verdicts import Verdicts
from dev.summary import Key, Samples, Summary

NAMES = sorted(path.stem for path in Path(__file__).parents[3].glob("src/perf/benchmarks/*.c"))


def add_rows(samples: Samples, key: Key, sweep: Sweep, result: Any) -> None:
    note_version(samples, result)
    for size, row in rows_by_size(result, sweep.sizes):
        for placement in "out_of_place", "in_place":
            # A size that rounds to nothing is no result, and nor is a placement that is unchecked.
            if row["size"] and row[placement]["nwrong"] is not None:
                samples.add(key._replace(size=size, actual_size=row["size"],
                                         in_place=placement == "in_place"), row[placement]["time"])


def run_as_series(setup: Setup, samples: Samples, launchers: list[Launcher],
                  tasks: list[tuple[Key, Sweep]]) -> None:
    """On the GPUs of one host, starting takes longer than a sweep, so one job runs all sweeps."""
    seconds = setup.timeout * len({key for key, _ in tasks})
    for launcher in launchers:
        first, *results = launcher.run(setup.programs / "perf_series",
                                       [FIRST_OF_SERIES] + [sweep for _, sweep in tasks], seconds)
        samples.add(Key("start_ms", ranks=launcher.ranks, configuration=launcher.name),
                    first["results"][0]["muster"]["unix_us"] / 1000 - launcher.started * 1000)
        for (key, sweep), result in zip(tasks, results):
            add_rows(samples, key._replace(configuration=launcher.name), sweep, result)


def run_by_sweep(setup: Setup, samples: Samples, launchers: list[Launcher],
                 tasks: list[tuple[Key, Sweep]]) -> None:
    """A shared machine changes its speed within seconds, so compared sweeps follow each other."""
    for (key, sweep), launcher in itertools.product(tasks, launchers):
        [result] = launcher.run(setup.programs / f"{sweep.benchmark}_perf", [sweep], setup.timeout)
        add_rows(samples, key._replace(configuration=launcher.name), sweep, result)


def programs(gpus: int, over_tcp: bool, benchmarks: list[str]) -> list[str]:
    return ["perf_series"] if gpus and not over_tcp else [f"{name}_perf" for name in benchmarks]


def measure(setup: Setup, samples: Samples) -> None:
    run_all = run_as_series if setup.gpus and not setup.over_tcp else run_by_sweep
    for ranks in setup.rank_counts:
        tasks = [(Key("time_us", name, ranks, datatype, launch=launch), sweep)
                 for name, datatype, launch
                 in itertools.product(setup.benchmarks, setup.datatypes, setup.launches)
                 for sweep in list_sweeps(setup, name, datatype, launch)]
        with mps_if_shared(ranks, setup.gpus):
            for run in range(1, setup.runs + 1):
                start = time.monotonic()
                run_all(setup, samples, list_launchers(setup, ranks), tasks)
                print(f"{ranks} ranks, run {run} of {setup.runs}: {time.monotonic() - start:.0f} s",
                      file=sys.stderr)


def report(summary: Summary, verdicts: Verdicts) -> None:
    for curve in curves.read_curves(summary):
        curves.print_tables(curve)
        targets.judge(curve, summary, verdicts)
