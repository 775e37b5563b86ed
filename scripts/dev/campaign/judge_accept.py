"""Judges the runs of inject-accept: did muster accept name the faulty part, and nothing else?"""
from typing import Any, Iterable, Iterator

from dev.summary import Key, Samples, Summary

EXIT_STATUSES = {"PASS": 0, "FAIL": 1, "INCONCLUSIVE": 3}


def list_problems(run: Any, said: Any) -> Iterator[str]:
    if set(run["statuses"]) != {EXIT_STATUSES[run["verdict"]]}:
        yield f"the processes exited with {run['statuses']}"
    if said.get("verdict") != run["verdict"]:
        yield f"the verdict was {said.get('verdict')}: {said.get('summary')}"
    findings = said.get("findings", [])
    for part in run["must_name"]:
        if all(finding["part"] != part for finding in findings):
            yield f"no finding names {part}"
    for finding in findings:
        if finding["part"] not in run["must_name"] + run["may_name"] and not finding["in_doubt"]:
            yield f"it blames {finding['part']}"


def add_run(samples: Samples, run: Any, seconds: float, problems: list[str]) -> None:
    samples.add(Key("took_s", fault=run["kind"]), seconds)
    if not problems:
        samples.add(Key("took_s", fault=run["kind"], subset="right"), seconds)
        return
    samples.note("failure", f"run {run['number']} {run['kind']} {run['verdict']} {run['how']}")
    for problem in problems:
        samples.note("failure", f"  {problem}")


def add_runs(samples: Samples, runs: Iterable[Any]) -> None:
    for run in runs:
        said = run["accept"] or {}
        add_run(samples, run, said.get("seconds", 0), list(list_problems(run, said)))


def print_kinds(summary: Summary) -> tuple[bool, str]:
    print("\nkind                runs  right  longest (s)")
    total, wanted = 0, int(summary.note("wanted"))
    for key in sorted(key for key in summary.keys("took_s") if not key.subset):
        right = summary.runs(key._replace(subset="right"))
        total += right
        print(f"{key.fault:18}{summary.runs(key):6}{right:7}{summary.figures[key].most:13.0f}")
    print("", *summary.notes_named("failure"), sep="\n")
    return total == wanted, f"{total} of {wanted} runs were judged rightly"


def report(summary: Summary, timed: bool) -> tuple[bool, str]:
    print(f"muster accept on three to six hosts with two rails each, seed {summary.note('seed')}")
    return print_kinds(summary)
