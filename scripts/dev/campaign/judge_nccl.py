"""Judges the runs of inject_nccl.py: did `muster analyze --watch` name the culprit alone?"""
import json
import re
import shutil
import signal
from pathlib import Path
from typing import Any, Iterable, Iterator

from dev.command import complain
from dev.summary import Key, Samples, Summary

LIMIT_MS = 15000

# Each fault's name, and what muster analyze may call it. A rank that skips a call makes its next
# call in the place of that one.
KINDS: dict[str, tuple[str, set[str]]] = {
    "kill": ("kill", {"died"}),
    "stop": ("SIGSTOP", {"frozen"}),
    "skip": ("skipped call", {"absent", "mismatch"}),
    "mismatch": ("mismatched call", {"mismatch"}),
    "link": ("silent link", {"link"}),
    "slow": ("slow rank", set()),
    "healthy": ("healthy", set()),
    "checkpoint": ("healthy, with a pause", set()),
}


def read_analysis(folder: Path) -> Any:
    try:
        return json.loads((folder / "analysis.json").read_text())
    except ValueError:
        return None


def is_right_cause(run: Any, cause: Any) -> bool:
    """A link has two ends, and the culprit must be one of them."""
    ranks = set(cause["ranks"])
    return bool(not cause["in_doubt"] and KINDS[run["kind"]][1] & set(cause["kinds"])
                and run["culprit"] in ranks and len(ranks) <= 1 + (run["kind"] == "link"))


def wrong_findings(run: Any, analysis: Any) -> Iterator[str]:
    causes, stragglers = analysis["causes"], analysis["stragglers"]
    yield from (f"muster analyze said: {cause['text']}" for cause in causes
                if not is_right_cause(run, cause))
    yield from (f"muster analyze said: {each['text']}" for each in stragglers
                if (run["kind"], run["culprit"]) != ("slow", each["rank"]))
    if run["culprit"] >= 0 and not causes + stragglers:
        yield "muster analyze named nobody"
    if run["watch_status"] != int(run["culprit"] >= 0):
        yield f"muster analyze exited with status {run['watch_status']}"


def list_problems(run: Any) -> Iterator[str]:
    folder = Path(run["folder"])
    log = "".join(path.read_text(errors="replace") for path in folder.glob("rank-*.log"))
    if "is loaded as NCCL's profiler plug-in" not in log:
        yield "NCCL did not load the plug-in"
    if set(re.findall(r" via (P2P|NET)/", log)) != {"NET" if run["link"] == "sockets" else "P2P"}:
        yield f"NCCL did not link the ranks by {run['link']} alone"
    if run["culprit"] >= 0 and run["took_ms"] is None:
        yield "the job did not come to its fault"
    if run["failed"] or not KINDS[run["kind"]][1] and set(run["statuses"]) != {0}:
        yield f"the processes exited with {run['statuses']}"
    analysis = read_analysis(folder)
    yield from wrong_findings(run, analysis) if analysis else ["muster analyze gave no answer"]


def add_runs(samples: Samples, runs: Iterable[Any]) -> None:
    """Removes the folder of each run that is right and in time."""
    for run in runs:
        problems, took_ms = list(list_problems(run)), run["took_ms"] or 0
        late = took_ms > LIMIT_MS
        subsets = {"": True, "sub-group": run["in_group"], "untimed": not run["timed"],
                   "right": not problems, "right but late": late and not problems}
        for subset in (name for name, holds in subsets.items() if holds):
            samples.add(Key("took_ms", configuration=run["link"], fault=run["kind"], subset=subset),
                        took_ms)
        title = (f"run {run['number']}: {run['kind']} over {run['link']}"
                 + ", untimed" * (not run["timed"])
                 + f", rank {run['culprit']}, call {run['call']}" * (run["culprit"] >= 0))
        # Killing a client of MPS may be why later runs fail.
        killed = run["statuses"].count(-signal.SIGKILL) - (run["kind"] == "kill")
        complain(f"{title}: {'; '.join(problems) or 'right'}, {took_ms} ms after the fault; the "
                 f"job took {run['seconds']} s"
                 + f", and {killed} ranks were killed" * (killed > 0))
        if run["repeated"]:
            samples.note("repeated", f"{title} was repeated, because its job failed")
        if problems or late:
            lines = problems + [f"it took {took_ms} ms"] * late
            for line in title, *(f"  {line}" for line in lines):
                samples.note("failure" if problems else "late", line)
        elif not killed:
            shutil.rmtree(run["folder"])


def report(summary: Summary, timed: bool) -> tuple[bool, str]:
    print(f"Faults on NCCL, seed {summary.note('seed')}, --stall {summary.note('stall')}\n\n"
          "kind                   link     runs  sub-group  untimed  right  longest (s)")
    total, wanted = 0, int(summary.note("wanted"))
    for key in sorted((key for key in summary.keys("took_ms") if not key.subset),
                      key=lambda key: (list(KINDS).index(key.fault), key)):
        in_group, untimed, right, late = (
            summary.runs(key._replace(subset=subset))
            for subset in ("sub-group", "untimed", "right", "right but late"))
        right -= late * timed
        total += right
        longest = f"{summary.figures[key].most / 1000:g}" if summary.figures[key].most else "-"
        print(f"{KINDS[key.fault][0]:23}{key.configuration:8}{summary.runs(key):5}{in_group:11}"
              f"{untimed:9}{right:7}{longest:>13}")
    print("", *summary.notes_named("repeated"), *summary.notes_named("failure"),
          *summary.notes_named("late") * timed, sep="\n")
    return total == wanted, f"{total} of {wanted} runs were judged rightly"
