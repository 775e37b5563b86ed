"""--benchmark types: every datatype and operator against float sum, in Muster's all_reduce."""
import itertools

from dev.bench.configurations import FIRST_OF_SERIES, list_launchers, make_sweep
from dev.bench.jobs import MIB, Setup, mps_if_shared, note_version
from dev.bench.verdicts import Verdicts
from dev.summary import Key, Samples, Summary

MODES = ("registered", "plain")


def measure(setup: Setup, samples: Samples) -> None:
    sweep = make_sweep(setup, "all_reduce", [128 * MIB], 5, "-d all -o all")
    for ranks in setup.rank_counts:
        launchers = [each for each in list_launchers(setup, ranks) if "muster" in each.name]
        with mps_if_shared(ranks, setup.gpus):
            for launcher in launchers * setup.runs:
                _, result = launcher.run(setup.programs / "perf_series", [FIRST_OF_SERIES, sweep],
                                         setup.timeout)
                note_version(samples, result)
                for row in result["results"]:
                    key = Key("type_time_us", "all_reduce", ranks, row["type"], row["redop"],
                              configuration=launcher.name, size=sweep.sizes[0])
                    samples.add(key, row["out_of_place"]["time"])
                    samples.add(key._replace(in_place=True), row["in_place"]["time"])


def report(summary: Summary, verdicts: Verdicts) -> None:
    keys = summary.keys("type_time_us")
    for ranks, mode in itertools.product(dict.fromkeys(key.ranks for key in keys), MODES):
        times = {f"{key.datatype} {key.operator}":
                 (summary.median(key) + summary.median(key._replace(in_place=True))) / 2
                 for key in keys if not key.in_place
                 and (key.ranks, key.configuration) == (ranks, f"muster-{mode}")}
        title, base = f"types, {ranks} ranks, {mode}", times["float sum"]
        print(f"\n{title}: all_reduce of 128 MiB, median times in us")
        for name, time in times.items():
            print(f"{name:>16} {time:11.2f} {time / base:7.2f}")
        worst = max(times, key=times.__getitem__)
        verdicts.goal(times[worst] / base <= 1.15, f"{title}, within 15% of float sum: "
                      f"{times[worst] / base:.3f}x its time ({worst})")
