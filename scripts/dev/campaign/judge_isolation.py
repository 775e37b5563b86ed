"""Counts fleet_campaign's scores: how often does muster fleet run misjudge a generated fleet?"""
from typing import Any, Iterable

from dev.summary import Key, Samples, Summary

# What the user gives. The last cannot load every uplink fully, and has no targets.
LAYOUT, RACK_ORDER, SHUFFLED = "with the layout", "in rack order", "in random order"
SIZES = 16, 128, 1024, 2000
NAMINGS = "exactly", "loosely", "not named"

# Percentages: of the fleets, for each kind of mistake; and of the serious faults.
MOST_MISTAKES = 0.5
LEAST_NAMED = 99


def add_runs(samples: Samples, runs: Iterable[Any]) -> None:
    for run in runs:
        given = LAYOUT if run["layout"] else SHUFFLED if run["shuffled"] else RACK_ORDER
        serious = [fault for fault in run["faults"] if fault["named"] != "not serious"]
        mistakes = {"false PASS": serious and not run["findings"],
                    "false alarm": not run["faults"] and run["findings"],
                    "false blame": any(finding["false"] for finding in run["findings"])}
        subsets = {"": True, "healthy": not run["faults"], "serious": serious, **mistakes}
        for subset in filter(subsets.get, subsets):
            samples.add(Key("fleets", configuration=given, subset=subset))
        for fault in serious:
            samples.add(Key("faults", configuration=given, fault=fault["kind"],
                            subset=fault["named"]))
        size = min(size for size in SIZES if run["hosts"] <= size)
        samples.add(Key("rounds", size=size, subset="faulty" if run["faults"] else "healthy"),
                    run["rounds"])
        if given != SHUFFLED and any(mistakes.values()):
            names = ", ".join(filter(mistakes.get, mistakes))
            samples.note("failure", f"fleet {run['number']}: {names}")


def count_faults(summary: Summary, given: str, naming: str, fault: str = "") -> int:
    return sum(summary.runs(key) for key in summary.keys("faults")
               if (key.configuration, key.subset) == (given, naming) and fault in ("", key.fault))


def print_share(name: str, some: int, total: int, target: float) -> bool:
    """A target above 50% is a minimum, any other is a maximum, and a negative one is none."""
    percent = 100 * some / total if total else max(target, 0)
    met = target < 0 or (percent >= target if target > 50 else percent <= target)
    print(f"  {name:44}{some:6} of {total:6} {percent:7.2f}%" +
          (f"  at {'least' if target > 50 else 'most'} {target}%: {'met' if met else 'MISSED'}"
           if target >= 0 else ""))
    return met


def print_shares(summary: Summary, given: str) -> int:
    """Returns the number of targets that are missed."""
    def fleets(subset: str) -> int:
        return summary.runs(Key("fleets", configuration=given, subset=subset))

    exactly, loosely, unnamed = (count_faults(summary, given, naming) for naming in NAMINGS)
    faults = exactly + loosely + unnamed
    print(f"\n{given}")
    return sum(not print_share(name, some, total, -1 if given == SHUFFLED else target)
               for name, some, total, target in (
        ("PASS with a serious fault", fleets("false PASS"), fleets("serious"), MOST_MISTAKES),
        ("no PASS for a healthy fleet", fleets("false alarm"), fleets("healthy"), MOST_MISTAKES),
        ("a healthy part is named without doubt", fleets("false blame"), fleets(""), MOST_MISTAKES),
        ("a serious fault is named", exactly + loosely, faults, LEAST_NAMED),
        ("  exactly, and without doubt", exactly, faults, -1)))


def report(summary: Summary, timed: bool) -> tuple[bool, str]:
    givens = LAYOUT, RACK_ORDER, SHUFFLED
    print(f"{summary.note('wanted')} generated fleets, seed {summary.note('seed')}")
    print(*summary.notes_named("failure"), sep="\n")
    print(f"\n{'exactly/loosely/not named':26}", *(f"{given:>16}" for given in givens))
    for fault in sorted({key.fault for key in summary.keys("faults")}):
        print(f"{fault:26}", *("/".join(str(count_faults(summary, given, naming, fault))
                                        for naming in NAMINGS).rjust(16) for given in givens))
    print("\nhosts up to  state    fleets  rounds: median  most")
    for key in sorted(summary.keys("rounds")):
        figures = summary.figures[key]
        print(f"{key.size:11}  {key.subset:8}{figures.runs:7}"
              f"{figures.median:16.0f}{figures.most:6.0f}")
    missed = sum(print_shares(summary, given) for given in givens)
    return missed == 0, f"missed targets: {missed}"
