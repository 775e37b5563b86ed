"""Judges the runs of inject-faults: did every survivor and muster analyze name the culprit?"""
import re
from typing import Any, Iterable, Iterator, NamedTuple

from dev.summary import Key, Samples, Summary

GRACE_MS = 5000


class Kind(NamedTuple):
    name: str
    cause: str = ""  # as muster analyze must call it
    words: str = ""  # what the diagnosis must say after the culprit's name


KINDS = {
    "kill": Kind("kill", "died", "is gone"),
    "stop": Kind("SIGSTOP", "frozen", "is alive but (stopped|frozen)"),
    "skip": Kind("skipped call", "absent", "is running, but never called it"),
    "mismatch": Kind("mismatched call", "mismatch", "called [a-z_]+ of"),
    "stall": Kind("stuck rank", "stuck", "(called|started) it, but .* no progress"),
    "link": Kind("dropped link", "link"),
    "slow": Kind("slow rank"),
    "healthy": Kind("healthy, under load"),
}


def names_culprit(run: Any, line: str) -> bool:
    culprit = run["culprit"]
    pattern = rf"cause: rank {culprit} \([^)]*\) {KINDS[run['kind']].words}"
    if run["kind"] == "link":
        pattern = (rf"cause.*(\(host{culprit}, [^)]*\), NIC rail|NIC rxe_{'ab-'[culprit]})"
                   ".* delivers nothing")
    return bool(re.match(pattern, line))


def analyzed(run: Any, name: str) -> list[Any]:
    return [each for communicator in (run["analysis"] or {}).get("communicators", [])
            for each in communicator.get(name) or []]


def wrong_diagnoses(run: Any, survivors: list[int]) -> Iterator[str]:
    """A host that is cut off may have several links, and so several causes."""
    for process in survivors:
        causes = [line for line in run["stderr"][process] if line.startswith("cause")]
        if not causes:
            yield f"process {process} named no cause"
        yield from (f"process {process} said: {line}" for line in causes
                    if not names_culprit(run, line))
    if not analyzed(run, "causes"):
        yield "muster analyze named no cause"
    yield from (f"muster analyze said: {cause['text']}" for cause in analyzed(run, "causes")
                if KINDS[run["kind"]].cause not in cause["kinds"]
                or not names_culprit(run, f"cause: {cause['text']}"))


def wrong_accusations(run: Any) -> Iterator[str]:
    """Of a run that ends normally. Only a slow rank may be named, and it must be."""
    lines = [line for line in run["comments"] if line.startswith("# Straggler")]
    lines += [line for stream in run["stderr"] for line in stream]
    right = [line for line in lines if run["kind"] == "slow"
             and line.startswith(f"# Straggler: rank {run['culprit']} (")]
    yield from (f"it said: {line}" for line in lines if line not in right)
    yield from (f"muster analyze said: {each['text']}"
                for each in analyzed(run, "causes") + analyzed(run, "stragglers"))
    if run["records_left"]:
        yield f"it left {run['records_left']} records behind"
    if run["kind"] == "slow" and not right:
        yield "no comment names the rank"


def list_problems(run: Any) -> Iterator[str]:
    survivors = [process for process in range(len(run["statuses"]))
                 if run["kind"] not in ("kill", "stop") or process != run["culprit"]]
    status = 3 if KINDS[run["kind"]].cause else 0
    if {run["statuses"][process] for process in survivors} != {status}:
        yield f"the processes exited with {run['statuses']}, not {status}"
    yield from wrong_diagnoses(run, survivors) if status else wrong_accusations(run)


def add_runs(samples: Samples, runs: Iterable[Any]) -> None:
    for run in runs:
        kind, problems = run["kind"], list(list_problems(run))
        late = bool(KINDS[kind].cause) and run["took_ms"] > 1000 * run["timeout"] + GRACE_MS
        subsets = {"": True, "rank 0": run["culprit"] == 0 and kind != "healthy",
                   "right": not problems, "right but late": late and not problems}
        for subset in (name for name, holds in subsets.items() if holds):
            samples.add(Key("took_ms", fault=kind, timeout=run["timeout"], subset=subset),
                        run["took_ms"])
        if problems or late:
            title = (f"run {run['number']}: {kind} {run['culprit']} of {run['shape']}: "
                     + " ".join(run["command"]))
            lines = problems + [f"it took {run['took_ms']} ms"] * late
            for line in title, *(f"  {line}" for line in lines):
                samples.note("failure" if problems else "late", line)


def report(summary: Summary, timed: bool) -> tuple[bool, str]:
    keys = sorted(key for key in summary.keys("took_ms") if not key.subset)
    print(f"Faults with {summary.note('transport')}, seed {summary.note('seed')}, "
          f"timeout {keys[0].timeout} s\n\nkind                  runs  rank 0  right  longest (s)")
    total, wanted = 0, int(summary.note("wanted"))
    for key in keys:
        at_rank_0, right, late = (summary.runs(key._replace(subset=subset))
                                  for subset in ("rank 0", "right", "right but late"))
        right -= late * timed
        total += right
        longest = f"{summary.figures[key].most / 1000:g}" if KINDS[key.fault].cause else "-"
        print(f"{KINDS[key.fault].name:20}{summary.runs(key):6}{at_rank_0:8}{right:7}{longest:>13}")
    print("", *summary.notes_named("failure"), *summary.notes_named("late") * timed, sep="\n")
    return total == wanted, f"{total} of {wanted} runs were judged rightly"
